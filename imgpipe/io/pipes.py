"""Reads from pipes and writes to them."""

import os
import select
import threading
from typing import BinaryIO

import numpy as np

from imgpipe.graph.types import Array
from imgpipe.io import stored
from imgpipe.io.stored import File

_CHUNK = 1 << 20


class Pipe:
    """A stream that can be read once. `head` holds bytes that were taken from it and are still to be read."""

    def __init__(self, stream: BinaryIO, head: bytes) -> None:
        self._stream = stream
        self.head = head

    def read_into(self, buffer: Array, at_least: int | None = None) -> int:
        """Fills `buffer`, but after `at_least` bytes waits for no more. Gives the count."""
        count = min(len(self.head), len(buffer))
        buffer[:count], self.head = np.frombuffer(self.head, np.uint8, count), self.head[count:]
        while count < len(buffer):
            if at_least is not None and count >= at_least and not select.select([self._stream], [], [], 0)[0]:
                break
            more = os.readv(self._stream.fileno(), [buffer[count:].data])
            if not more:
                break
            count += more
        return count

    def read(self, size: int) -> bytes:
        buffer = np.empty(size, np.uint8)
        return buffer[: self.read_into(buffer)].tobytes()

    def hold(self, most: int) -> tuple[Array | File, int]:
        """Up to `most` bytes and their count: in memory if they are few, else in a temporary file."""
        buffer = np.empty(min(most, stored.HELD_BYTES), np.uint8)
        count = (
            self.read_into(buffer, None) if most <= stored.HELD_BYTES else self.read_into(buffer[: len(buffer) // 4])
        )
        if most <= stored.HELD_BYTES or count < len(buffer) // 4:
            return buffer[:count], count
        file = File.temporary()
        file.write_at(0, buffer[:count])
        while more := self.read_into(buffer[: min(_CHUNK, most - count)]):
            file.write_at(count, buffer[:more])
            count += more
        return file, count

    def skip(self, most: int) -> int:
        buffer, count = np.empty(_CHUNK, np.uint8), 0
        while more := self.read_into(buffer[: min(_CHUNK, most - count)]):
            count += more
        return count


class Turns:
    """Lets threads pass in the order of their positions."""

    def __init__(self) -> None:
        self.position = 0
        self._abandoned = False
        self._changed = threading.Condition()

    def wait(self, position: int) -> bool:
        """False if that turn will never come."""
        with self._changed:
            self._changed.wait_for(lambda: self.position == position or self._abandoned)
            return not self._abandoned

    def advance(self, count: int) -> None:
        with self._changed:
            self.position += count
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()


def write_all(stream: BinaryIO, name: str, data: Array | bytes) -> None:
    rest = memoryview(data)  # type: ignore[arg-type]
    try:
        while rest:
            rest = rest[os.write(stream.fileno(), rest) :]
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None
