"""Open files, whose errors carry their names."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from imgpipe.errors import DataError
from imgpipe.graph.types import Array

# Past this, what has to be held goes to a temporary file.
HELD_BYTES = 1 << 26


@contextlib.contextmanager
def named_errors(name: str, *, unless_named: bool = False) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if unless_named and (error.filename or not error.errno):
            raise
        raise OSError(error.errno, error.strerror, name) from None


class Sink:
    """Takes bytes in order: stdout, a pipe or a device."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.stream = stream
        self.name = name

    def append(self, data: Array | bytes) -> None:
        rest = memoryview(data)  # type: ignore[arg-type]
        with named_errors(self.name):
            while rest:
                rest = rest[os.write(self.stream.fileno(), rest) :]


class File(Sink):
    """A sink that also reads and writes at any place, from several threads at once."""

    @property
    def length(self) -> int:
        return os.fstat(self.stream.fileno()).st_size

    def read_at(self, offset: int, data: Array) -> None:
        while len(data):
            count = os.preadv(self.stream.fileno(), [data.data], offset)
            if not count:
                raise DataError(f"{self.name} became shorter while it was read; run again when it is complete")
            data, offset = data[count:], offset + count

    def write_at(self, offset: int, data: Array) -> None:
        with named_errors(self.name):
            while len(data):
                count = os.pwrite(self.stream.fileno(), data.data, offset)
                data, offset = data[count:], offset + count

    def copy_to(self, sink: Sink) -> None:
        offset = 0
        while chunk := os.pread(self.stream.fileno(), 1 << 22, offset):
            sink.append(chunk)
            offset += len(chunk)


def files_under(folder: str) -> list[str]:
    return sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def temporary_file() -> File:
    """It is closed, and so removed, with its last reference."""
    import tempfile
    import weakref

    file = File(tempfile.TemporaryFile(buffering=0), f"a temporary file in {tempfile.gettempdir()} (TMPDIR)")  # noqa: SIM115
    weakref.finalize(file, file.stream.close)
    return file
