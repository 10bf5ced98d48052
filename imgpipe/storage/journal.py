"""Journals: files with one JSON object a line, of which a crash may tear the last."""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from imgpipe import system
from imgpipe.storage.atomic import make_folder

Line = dict[str, Any]

_PAGE_BYTES = 1 << 14
_DIGITS = 8


def lines_in(data: bytes) -> list[Line]:
    """Parses a journal, and passes over torn lines."""
    lines = []
    for text in data.splitlines():
        with contextlib.suppress(ValueError):
            lines.append(json.loads(text))
    return [line for line in lines if isinstance(line, dict)]


def as_bytes(line: Line) -> bytes:
    return json.dumps(line).encode() + b"\n"


def _digits(key: str) -> str:
    return f"{zlib.crc32(key.encode(errors='backslashreplace')):0{_DIGITS}x}"


class KeyedJournal:
    """A folder of small journals, its pages, in which the lines with one `key` are found without reading the rest.

    A key's first page is named by the first hex digit of its CRC-32. Once that page is full it never changes, and
    lines go to the page named by two digits, and so on. Pages are hidden files. Any number of processes may use it,
    of all the users who share the folder around it.
    """

    def __init__(self, folder: str, umask: int | None, still_needed: Callable[[list[Line]], list[Line]]) -> None:
        """`still_needed` picks the lines to keep from a page that is about to be full."""
        self.folder, self._umask, self._still_needed = folder, umask, still_needed
        self._full: set[str] = set()
        self._young: set[str] = set()
        """Pages that it has seen half empty. The lines that came since are too recent to be outdated."""

    def _pages(self, key: str) -> Iterator[str]:
        digits = _digits(key)
        return (f"{self.folder}{os.sep}.{digits[:count]}.jsonl" for count in range(1, _DIGITS + 1))

    def find(self, key: str) -> list[Line]:
        """Gives the lines with this key, from the newest to the oldest."""
        start, found = as_bytes({"key": key}).removesuffix(b"}\n") + b",", []
        for page in self._pages(key):
            try:
                with self._locked(page, os.O_RDONLY) as descriptor:
                    data = os.read(descriptor, 2 * _PAGE_BYTES)
            except OSError:
                break
            end = 0
            while (place := data.find(start, end)) >= 0 and (end := data.find(b"\n", place)) >= 0:
                found += lines_in(data[place:end])
            if len(data) < _PAGE_BYTES:
                break
        return found[::-1]

    def add(self, key: str, fields: Line) -> None:
        data = as_bytes({"key": key, **fields})
        for page in self._pages(key):
            if page not in self._full:
                with self._locked(page, os.O_RDWR) as descriptor:
                    if (size := os.lseek(descriptor, 0, os.SEEK_END)) < _PAGE_BYTES:
                        self._append(page, descriptor, size, data)
                        return
                self._full.add(page)

    def _append(self, page: str, descriptor: int, size: int, data: bytes) -> None:
        os.lseek(descriptor, max(size - 1, 0), os.SEEK_SET)
        if os.read(descriptor, 1) not in (b"", b"\n"):  # a torn line
            data = b"\n" + data
        if size < _PAGE_BYTES // 2:
            self._young.add(page)
        elif size + len(data) >= _PAGE_BYTES and page not in self._young:
            self._thin_out(descriptor, size)
        os.write(descriptor, data)

    def _thin_out(self, descriptor: int, size: int) -> None:
        """Writes a page again without the lines that are outdated, if that frees half of it."""
        os.lseek(descriptor, 0, os.SEEK_SET)
        kept = b"".join(map(as_bytes, self._still_needed(lines_in(os.read(descriptor, size)))))
        if len(kept) <= size // 2:
            os.lseek(descriptor, 0, os.SEEK_SET)
            os.write(descriptor, kept)
            os.ftruncate(descriptor, len(kept))

    def turn(self, key: str) -> contextlib.AbstractContextManager[int]:
        """Waits until no one else has a turn for this key, and keeps them waiting meanwhile."""
        return self._locked(f"{self.folder}{os.sep}.{_digits(key)[0]}.lock", os.O_RDWR)

    @contextlib.contextmanager
    def _locked(self, path: str, access: int) -> Iterator[int]:
        flags = access | system.BINARY | system.NO_LINK
        try:
            descriptor = os.open(path, flags)
        except FileNotFoundError:
            if access == os.O_RDONLY:
                raise
            descriptor = self._created(path, flags)
        lock = None
        try:
            lock = system.lock_until_closed(descriptor, path, only_reads=access == os.O_RDONLY)
            yield descriptor
        finally:
            if lock:
                lock.close()
            os.close(descriptor)

    def _created(self, path: str, flags: int) -> int:
        make_folder(self.folder, self._umask)
        descriptor = os.open(path, flags | os.O_CREAT, 0o666)
        if self._umask is not None:
            with contextlib.suppress(OSError):
                os.chmod(path, 0o666 & ~self._umask)
        for each in (self.folder, path):
            system.share_with_writers(each, os.path.dirname(self.folder) or ".")
        return descriptor
