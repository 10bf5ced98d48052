"""Reads records of version 1, which had one line for each input, in one file for each shard."""

import contextlib
import functools
import mmap
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from imgpipe.storage.journal import lines_in

_PREFIX, _SUFFIX = ".imgpipe-record", ".jsonl"
_OUTPUT_TIME = re.compile(rb'"outputs": \{[^\n]*?": "\d+:(\d+)"')
_FIRST_REACH = 1 << 14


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
        return [name for name in os.listdir(self._top) if name.startswith(f"{_PREFIX}-") and name.endswith(_SUFFIX)]

    def _names(self) -> Iterator[str]:
        yield _PREFIX + _SUFFIX
        with contextlib.suppress(OSError):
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


def _lines_with(record: str, stamp: str) -> bytes:
    """Gives the lines that have this stamp. They are nearly in the order of time, so it starts to look there."""
    try:
        with open(record, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            middle, reach, wanted = _place_of(data, int(stamp.rpartition(":")[2])), _FIRST_REACH, f'"{stamp}"'.encode()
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
