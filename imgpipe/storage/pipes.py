"""Reads and writes pipes, whose bytes pass once and in order."""

import threading
from typing import BinaryIO

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Box, X, box_shape, replaced
from imgpipe.machine import system
from imgpipe.machine.tasks import Turnstile
from imgpipe.storage import files
from imgpipe.storage.boxes import InMemory, Writer
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry, scratch

_CHUNK = 1 << 20


class Pipe:
    """Reads a stream in order. `head` holds bytes that were taken from the stream and are still to be read."""

    def __init__(self, stream: BinaryIO) -> None:
        system.widen_pipe(stream)
        self._stream = stream
        self.head = b""

    def read_into(self, buffer: Array, at_least: int | None = None) -> int:
        """Fills `buffer`, and gives the number of bytes read. After `at_least` bytes it waits for no more."""
        count = min(len(self.head), len(buffer))
        buffer[:count], self.head = np.frombuffer(self.head, np.uint8, count), self.head[count:]
        while count < len(buffer):
            if at_least is not None and count >= at_least and system.would_wait(self._stream):
                break
            more = self._stream.readinto(buffer[count:].data)  # type: ignore[attr-defined]
            if not more:
                break
            count += more
        return count

    def read(self, size: int, at_least: int | None = None) -> bytes:
        """Reads up to `size` bytes. After `at_least` bytes it waits for no more."""
        buffer = np.empty(size, np.uint8)
        return buffer[: self.read_into(buffer, at_least)].tobytes()

    def hold(self, most: int) -> tuple[Array | File, int]:
        """Reads up to `most` bytes, and gives them and their count: in memory if few, or else in a temporary file."""
        buffer = np.empty(most if most <= files.HELD_BYTES else files.HELD_BYTES // 4, np.uint8)
        count = self.read_into(buffer)
        if count == most or count < len(buffer):
            return buffer[:count], count
        return self.spool(most - count, buffer)

    def spool(self, most: int, first: Array | bytes = b"") -> tuple[File, int]:
        """Copies `first` and up to `most` more bytes into a temporary file, and gives the file and its length."""
        file, buffer = temporary_file(), np.empty(_CHUNK, np.uint8)
        file.append(first)
        while count := self.read_into(buffer[:most]):
            file.append(buffer[:count])
            most -= count
        return file, file.length

    def skip(self, most: int) -> int:
        """Drops up to `most` bytes, and gives their count."""
        buffer, count = np.empty(_CHUNK, np.uint8), 0
        while more := self.read_into(buffer[: most - count]):
            count += more
        return count


class InOrder(Writer):
    """Writes boxes that come in any order to a sink, in the order of their bytes.

    A box that is one run of bytes waits for its turn. Others are gathered until their frames are whole. With `gathers`,
    only boxes of whole frames wait.
    """

    def __init__(self, sink: Sink, geometry: Geometry, *, gathers: bool = False) -> None:
        self._gathers = gathers
        self._sink = sink
        self._geometry = geometry._replace(offset=0)
        self.layout = geometry.layout
        self._turns = Turnstile()
        self._lock = threading.Lock()
        self._gathered: dict[int, tuple[InMemory | FlatFile, int]] = {}
        slowest = next((axis for axis in self.layout if geometry.shape[layouts.AXES.index(axis)] > 1), "n")
        self._by_frames = slowest == "n"

    def write(self, box: Box, values: Array) -> None:
        geometry = self._geometry
        may_wait = box_shape(box)[1:] == geometry.shape[1:] if self._gathers else self._spans_lines(box)
        if may_wait and geometry.run_bytes(box_shape(box))[0] == values.nbytes:
            offset, data = next(geometry.runs(box, values.astype(geometry.dtype, copy=False)))
            if self._turns.wait(offset):
                self._sink.append(data)
                self._turns.advance(len(data))
        else:
            self._gather(box, values)

    def _spans_lines(self, box: Box) -> bool:
        """Tells whether a box has whole rows, or belongs to a signal, where any piece of the one row is a run.

        The boxes of a frame must all wait or all be gathered.
        """
        shape = self._geometry.shape
        return bool(box[X].stop - box[X].start == shape.width or shape.height == 1)

    def _gather(self, box: Box, values: Array) -> None:
        """Holds a box until its frames are whole, and then writes those frames in their turn."""
        shape = self._geometry.shape
        first, unit = (box[FRAME].start, shape.resized(FRAME, len(values))) if self._by_frames else (0, shape)
        with self._lock:
            if first not in self._gathered:
                self._gathered[first] = scratch(unit, self._geometry.dtype, self.layout), 0
            held, count = self._gathered.pop(first)
            held.write(replaced(box, FRAME, (box[FRAME].start - first, box[FRAME].stop - first)), values)
            if count + values.size < unit.size:
                self._gathered[first] = held, count + values.size
                return
        if self._turns.wait(first * self._geometry.strides[FRAME]):
            if isinstance(held, FlatFile):
                held.file.copy_to(self._sink)
            else:
                self._sink.append(layouts.in_layout(held.array, self.layout).reshape(-1).view(np.uint8))
            self._turns.advance(unit.size * values.itemsize)

    def abandon(self) -> None:
        self._turns.abandon()


def flat_writer(sink: Sink, geometry: Geometry) -> Writer:
    """Gives a writer of values that follow a header which has been written already."""
    return FlatFile(sink, geometry) if isinstance(sink, File) else InOrder(sink, geometry)
