"""Reads records of version 1, which had one line for each input, in one file for each shard."""

import functools
import itertools
import mmap
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from imgpipe.storage.files import entries_in
from imgpipe.storage.journal import lines_in

_PREFIX, _SUFFIX = ".imgpipe-record", ".jsonl"
_OUTPUT_TIME = re.compile(rb'"outputs": \{[^\n]*?": "\d+:(\d+)"')
_FIRST_REACH = 1 << 14
_MOST_LISTED, _MOST_SHARDS = 10_000, 2048
# A file that is so much newer than a record is not in it.
_LATER_NS = 2 * 10**9


class OldResult(NamedTuple):
    input: str
    input_stamp: str
    outputs: dict[str, str]
    """The stamp of each, by its name within the folder that was asked about."""


class OldRecords:
    """Those that may know the files of a folder. With --recursive, they lie so many `levels` above it."""

    def __init__(self, folder: str, levels: int) -> None:
        self._top = os.path.normpath(os.path.join(folder, *[os.pardir] * levels))
        self._below = os.path.join(os.path.relpath(folder, self._top), "") if levels else ""

    @functools.cached_property
    def _of_shards(self) -> list[str]:
        """Finds the records of shards. In a very full folder it tries their names, which is quicker than listing."""
        listed = list(itertools.islice(entries_in(self._top, with_subfolders=False), _MOST_LISTED))
        if len(listed) < _MOST_LISTED:
            return [each.name for each in listed if each.name.startswith(f"{_PREFIX}-") and each.name.endswith(_SUFFIX)]
        counts = (
            count
            for count in range(1, _MOST_SHARDS + 1)
            if self._has_shard(count - 1, count) or self._has_shard(0, count)
        )
        return [_shard_name(index, count) for count in counts for index in range(count)]

    def _has_shard(self, index: int, count: int) -> bool:
        return os.path.exists(os.path.join(self._top, _shard_name(index, count)))

    def _names(self) -> Iterator[str]:
        yield _PREFIX + _SUFFIX
        yield from self._of_shards

    def result_with(self, name: str, stamp: str) -> OldResult | None:
        """Finds the result that has this output, with this stamp."""
        for record in self._names():
            for line in lines_in(_lines_with(os.path.join(self._top, record), stamp)):
                path, input_stamp, outputs = (line.get(key) for key in ("input", "stamp", "outputs"))
                if isinstance(path, str) and isinstance(input_stamp, str) and isinstance(outputs, dict):
                    own = {each.removeprefix(self._below): old for each, old in outputs.items()}
                    if own.get(name) == stamp:
                        return OldResult(path, input_stamp, own)
        return None


def _shard_name(index: int, count: int) -> str:
    return f"{_PREFIX}-{index}-of-{count}{_SUFFIX}"


def _lines_with(record: str, stamp: str) -> bytes:
    """Gives the lines that have this stamp. They are nearly in the order of time, so it starts to look there."""
    try:
        with open(record, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if (time_ns := int(stamp.rpartition(":")[2])) > os.fstat(file.fileno()).st_mtime_ns + _LATER_NS:
                return b""
            middle, reach, wanted = _place_of(data, time_ns), _FIRST_REACH, f'"{stamp}"'.encode()
            while True:
                start = data.rfind(b"\n", 0, max(middle - reach, 0)) + 1
                end = data.find(b"\n", middle + reach) + 1 or len(data)
                if data.find(wanted, start, end) >= 0:
                    return b"\n".join(line for line in data[start:end].splitlines() if wanted in line)
                if end - start == len(data):
                    return b""
                reach *= 8
    except (OSError, ValueError):  # it is missing, or empty
        return b""


def _place_of(data: mmap.mmap, time_ns: int) -> int:
    """Finds, by halving, roughly where the outputs of this time were recorded."""
    low, high = 0, len(data)
    while high - low > _FIRST_REACH:
        middle = (low + high) // 2
        found = _OUTPUT_TIME.search(data[middle : middle + _FIRST_REACH // 4])
        low, high = (middle, high) if found and int(found[1]) < time_ns else (low, middle)
    return low
