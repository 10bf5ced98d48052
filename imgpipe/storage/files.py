"""Reads and writes the bytes of open files, and puts a file's name into its errors."""

import contextlib
import errno
import io
import mmap
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from imgpipe.graph.types import Array
from imgpipe.machine import system
from imgpipe.messages.errors import DataError

# Past this many bytes, what has to be held goes to a temporary file.
HELD_BYTES = 1 << 26
_COPIED_BYTES = 1 << 22


class named_errors:
    """Gives each system error within its context the name of a file.

    With `unless_named`, an error that has a file name already, or no number, stays as it is. This is a class because a
    small file enters a dozen such contexts, and a generator would be slower.
    """

    def __init__(self, name: str, *, unless_named: bool = False) -> None:
        self._name, self._unless_named = name, unless_named

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, OSError) or (self._unless_named and (error.filename or not error.errno)):
            return
        raise OSError(error.errno, error.strerror, self._name) from None


def is_device_or_pipe(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


class Sink:
    """Writes bytes in order, as stdout, a pipe or a device takes them. `name` is for messages."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.stream = stream
        self.name = name

    def append(self, data: Array | bytes) -> None:
        rest = memoryview(data)  # type: ignore[arg-type]
        try:
            while rest:
                rest = rest[os.write(self.stream.fileno(), rest) :]
        except OSError as error:
            number = errno.EPIPE if system.is_broken_pipe(error) and not isinstance(self, File) else error.errno
            raise OSError(number, error.strerror, self.name) from None


class File(Sink):
    """Reads and writes at any place of a file, from several threads at once. It also serves as a sink."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        super().__init__(stream, name)
        self._places = system.at_any_place(stream)

    @property
    def length(self) -> int:
        return os.fstat(self.stream.fileno()).st_size

    def bytes_at(self, offset: int, count: int) -> bytes:
        """Reads `count` bytes from an offset, or fewer if the file ends first."""
        buffer, filled = memoryview(bytearray(max(min(count, self.length - offset), 0))), 0
        while filled < len(buffer) and (more := self._places.read(buffer[filled:], offset + filled)):
            filled += more
        return bytes(buffer[:filled])

    def read_at(self, offset: int, data: Array) -> None:
        """Fills an array of bytes from an offset, and refuses a file that ends first."""
        while len(data):
            count = self._places.read(data.data, offset)
            if not count:
                raise DataError(f"{self.name} became shorter while it was read; run again when it is complete")
            data, offset = data[count:], offset + count

    def write_at(self, offset: int, data: Array) -> None:
        with named_errors(self.name):
            while len(data):
                count = self._places.write(data.data, offset)
                data, offset = data[count:], offset + count

    def mapped(self, offset: int, length: int) -> mmap.mmap:
        """Maps some bytes for reading, from a multiple of `mmap.ALLOCATIONGRANULARITY` on."""
        return self._places.mapped(offset, length)

    def copy_to(self, sink: Sink) -> None:
        buffer, length = np.empty(_COPIED_BYTES, np.uint8), self.length
        for offset in range(0, length, _COPIED_BYTES):
            self.read_at(offset, piece := buffer[: length - offset])
            sink.append(piece)

    def own_stream(self) -> BinaryIO:
        """Gives a stream with a position of its own, for a library that reads the file."""
        return io.BufferedReader(_Cursor(self))


class _Cursor(io.RawIOBase):
    """Reads a `File` as a stream, without moving the position of the file's descriptor."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.length)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._file.bytes_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def files_under(folder: str) -> list[str]:
    """Lists the paths of all files in a folder and its subfolders, sorted."""
    return sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def entries_in(folder: str, *, with_subfolders: bool) -> Iterator[os.DirEntry[str]]:
    """Lists a folder only as far as it is asked to, and follows no link. A missing folder is empty."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            if with_subfolders and entry.is_dir(follow_symlinks=False):
                yield from entries_in(entry.path, with_subfolders=True)


def temporary_file() -> File:
    """Makes a temporary file, which is closed, and so removed, with its last reference."""
    import tempfile
    import weakref

    file = File(tempfile.TemporaryFile(buffering=0), f"a temporary file in {tempfile.gettempdir()} (TMPDIR)")  # noqa: SIM115
    weakref.finalize(file, file.stream.close)
    return file
