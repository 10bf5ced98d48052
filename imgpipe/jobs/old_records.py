"""Reads records of version 1, which had one line for each input, in one file for each shard."""

import contextlib
import functools
import itertools
import json
import mmap
import os
from typing import NamedTuple

from imgpipe.storage.files import entries_in
from imgpipe.storage.journal import as_bytes

_PREFIX, _SUFFIX = ".imgpipe-record", ".jsonl"
_FIRST_REACH = 1 << 14
_MOST_LISTED, _MOST_SHARDS = 10_000, 2048
# A file that is this much newer than a record is not in it.
_LATER_NS = 2 * 10**9


class OldResult(NamedTuple):
    """Holds one line of an old record: an input, and the outputs that were made from it."""

    input: str
    input_stamp: str
    outputs: dict[str, str]
    """The stamp of each output, by its name within the folder that was asked about."""


class OldRecords:
    """Searches the old records that may know a folder's files. With --recursive, they lie `levels` folders above."""

    def __init__(self, folder: str, levels: int) -> None:
        self._top = os.path.normpath(os.path.join(folder, *[os.pardir] * levels))
        self._below = os.path.join(os.path.relpath(folder, self._top), "") if levels else ""
        self._latest = 0
        """Where the latest line was found. A batch asks for its lines nearly in their order."""

    @functools.cached_property
    def _records(self) -> list[str]:
        """Finds the records' paths.

        In a very full folder it tries the names of shards, which is quicker than listing.
        """
        names = [each.name for each in itertools.islice(entries_in(self._top, with_subfolders=False), _MOST_LISTED)]
        if len(names) == _MOST_LISTED:
            counts = [count for count in range(1, _MOST_SHARDS + 1) if self._has_shards(count)]
            names = [_PREFIX + _SUFFIX, *(_shard_name(index, count) for count in counts for index in range(count))]
        return [os.path.join(self._top, name) for name in names if name.startswith(_PREFIX) and name.endswith(_SUFFIX)]

    def _has_shards(self, count: int) -> bool:
        """Tells whether a run in `count` shards has left the record of its first or last shard."""
        return any(os.path.exists(os.path.join(self._top, _shard_name(index, count))) for index in (0, count - 1))

    def result_with(self, name: str, stamp: str) -> OldResult | None:
        """Finds the result that has this output, with this stamp."""
        wanted = as_bytes({self._below + name: stamp}).strip(b"{}\n")
        for record in self._records:
            # A record may be missing or empty, and a line torn.
            with contextlib.suppress(OSError, ValueError, KeyError, AttributeError), open(record, "rb") as file:
                if int(stamp.rpartition(":")[2]) <= os.fstat(file.fileno()).st_mtime_ns + _LATER_NS:
                    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                        line = json.loads(self._line_with(data, wanted))
                    outputs = {each.removeprefix(self._below): old for each, old in line["outputs"].items()}
                    return OldResult(str(line["input"]), str(line["stamp"]), outputs)
        return None

    def _line_with(self, data: mmap.mmap, wanted: bytes) -> bytes:
        """Finds the line with the `wanted` bytes, ever further from the latest line found. It is empty if none has."""
        middle, reach = self._latest, _FIRST_REACH
        while (place := data.find(wanted, max(middle - reach, 0), middle + reach)) < 0:
            if reach > middle + len(data):
                return b""
            reach *= 8
        self._latest = place
        return data[data.rfind(b"\n", 0, place) + 1 : data.find(b"\n", place)]


def _shard_name(index: int, count: int) -> str:
    return f"{_PREFIX}-{index}-of-{count}{_SUFFIX}"
