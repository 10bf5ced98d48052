"""Keeps journals: files with one JSON object a line, of which a crash may tear the last."""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from imgpipe.machine import system
from imgpipe.storage.atomic import make_folder

Line = dict[str, Any]

_PAGE_BYTES = 1 << 14
# So many full pages stay in memory: all whose names have one digit or two.
_KEPT_PAGES = 16 + 256
_FLAGS = system.BINARY | system.NO_LINK
# How each line of a page starts. No text in a line can look like this, so it is found even after a torn one.
_START = b'{"key": '
_START_WITH_KEY = rb'\{"key": "[^"\\]*(?:\\.[^"\\]*)*", '


def lines_in(data: bytes) -> list[Line]:
    """Parses a journal, and passes over torn lines."""
    lines = []
    for text in filter(None, data.splitlines()):
        with contextlib.suppress(ValueError):
            lines.append(json.loads(text))
    return [line for line in lines if isinstance(line, dict)]


def as_bytes(line: Line) -> bytes:
    """Gives one line of a journal, with its newline."""
    return json.dumps(line).encode() + b"\n"


def _start_of_line(key: str) -> bytes:
    return b"%b%b, " % (_START, json.dumps(key).encode())


def _digits(key: str) -> str:
    """Gives the eight hex digits from which the names of a key's pages are made."""
    return f"{zlib.crc32(key.encode(errors='backslashreplace')):08x}"


class _Locked:
    """Holds an open file of a journal under a lock. A `with` statement gets its descriptor, and closes it."""

    def __init__(self, descriptor: int, path: str, *, only_reads: bool = False) -> None:
        self._descriptor = descriptor
        self._lock = system.lock_until_closed(descriptor, path, only_reads=only_reads)

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *failure: object) -> None:
        if self._lock:
            self._lock.close()
        os.close(self._descriptor)


def _read(page: str) -> bytes:
    """Gives a page's bytes, or none if it cannot be read."""
    try:
        with _Locked(os.open(page, os.O_RDONLY | _FLAGS), page, only_reads=True) as descriptor:
            return os.read(descriptor, 2 * _PAGE_BYTES)
    except OSError:
        return b""


class KeyedJournal:
    """Finds the lines with one key without reading the rest, in a folder of small journals: its *pages*.

    A key's first page is named by the first hex digit of its CRC-32. Once that page is full it never changes, and
    lines go to the page named by two digits, and so on. Pages are hidden files. Any number of processes may use it,
    of all the users who share the folder around it.
    """

    def __init__(self, folder: str, umask: int | None, still_needed: Callable[[list[Line]], list[Line]]) -> None:
        """Opens nothing yet. `still_needed` picks the lines to keep from a page that is about to be full."""
        self.folder, self._umask, self._still_needed = folder, umask, still_needed
        self._full: set[str] = set()
        self._read_full: dict[str, dict[bytes, list[bytes]]] = {}
        self._young: set[str] = set()
        """The pages that were seen half empty. The lines that came since are too recent to be outdated."""

    def _pages(self, key: str) -> Iterator[str]:
        """Yields the paths of the pages that may hold a key, in the order in which they fill."""
        digits = _digits(key)
        for count in range(1, len(digits) + 1):
            yield f"{self.folder}{os.sep}.{digits[:count]}.jsonl"

    def find(self, key: str) -> list[Line]:
        """Gives the lines with this key, from the newest to the oldest."""
        start, found = _start_of_line(key), []
        for page in self._pages(key):
            if (by_start := self._read_full.get(page)) is None:
                data = _read(page)
                if len(data) < _PAGE_BYTES:
                    found += [start + rest.partition(b"\n")[0] for rest in data.split(start)[1:]]
                    break
                by_start = self._keep(page, data)
            found += by_start.get(start, ())
        return lines_in(b"\n".join(reversed(found)))

    def _keep(self, page: str, data: bytes) -> dict[bytes, list[bytes]]:
        """Sorts the lines of a full page by how they start, and keeps that, since the page never changes."""
        by_start: dict[bytes, list[bytes]] = {}
        for line in data.replace(_START, b"\n" + _START).splitlines():
            if start := re.match(_START_WITH_KEY, line):
                by_start.setdefault(start[0], []).append(line)
        if len(self._read_full) < _KEPT_PAGES:
            self._read_full[page] = by_start
        return by_start

    def add(self, fields: Line, *keys: str) -> None:
        """Adds a line with these fields under each key."""
        rest = as_bytes(fields).removeprefix(b"{")
        for key in keys:
            for page in self._pages(key):
                if page not in self._full and self._appended(page, _start_of_line(key) + rest):
                    break

    def _appended(self, page: str, data: bytes) -> bool:
        """Adds a line to a page, unless the page is full, and tells whether it did."""
        with self._opened(page) as descriptor:
            if (size := os.lseek(descriptor, 0, os.SEEK_END)) >= _PAGE_BYTES:
                self._full.add(page)
                return False
            if size < _PAGE_BYTES // 2:
                self._young.add(page)
            elif size + len(data) >= _PAGE_BYTES and page not in self._young:
                self._thin_out(descriptor, size)
            os.write(descriptor, data)
        return True

    def _thin_out(self, descriptor: int, size: int) -> None:
        """Writes a page again without the lines that are outdated, if that frees half of it."""
        os.lseek(descriptor, 0, os.SEEK_SET)
        lines = lines_in(os.read(descriptor, size).replace(_START, b"\n" + _START))
        kept = b"".join(map(as_bytes, self._still_needed(lines)))
        if len(kept) <= size // 2:
            os.lseek(descriptor, 0, os.SEEK_SET)
            os.write(descriptor, kept)
            os.ftruncate(descriptor, len(kept))

    def locked(self, key: str) -> contextlib.AbstractContextManager[int]:
        """Takes the lock for this key, waiting for it if need be, and gives a context that lets go of it."""
        return self._opened(f"{self.folder}{os.sep}.{_digits(key)[0]}.lock")

    def _opened(self, path: str) -> _Locked:
        try:
            descriptor = os.open(path, os.O_RDWR | _FLAGS)
        except FileNotFoundError:
            descriptor = self._created(path)
        return _Locked(descriptor, path)

    def _created(self, path: str) -> int:
        """Creates a file of the journal, for all who may write beside its folder, and gives the descriptor."""
        make_folder(self.folder, self._umask)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | _FLAGS, 0o666)
        if self._umask is not None:
            with contextlib.suppress(OSError):
                os.chmod(path, 0o666 & ~self._umask)
        for each in (self.folder, path):
            system.share_with_writers(each, os.path.dirname(self.folder) or ".")
        return descriptor
