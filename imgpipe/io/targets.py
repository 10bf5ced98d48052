"""Takes the strips of a result, from any thread and in any order, and puts their bytes where they belong."""

import threading
from collections.abc import Sequence
from typing import BinaryIO, Protocol

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.regions import Box, box_shape, narrowed, spans, whole
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Array
from imgpipe.io.destination import Piece
from imgpipe.io.pipes import Turns, write_all
from imgpipe.io.stored import File, FileArray, Geometry, Values, scratch, write_box


class Target(Protocol):
    @property
    def layout(self) -> str:
        """The order in memory in which `write` wants its values."""

    def write(self, box: Box, values: Array) -> None: ...

    def abandon(self) -> None:
        """Some strip will never come, so nothing may wait for it."""


class InMemory:
    def __init__(self, array: Array) -> None:
        self.array = array
        self.layout = layouts.memory_order(array)

    def write(self, box: Box, values: Array) -> None:
        self.array[box] = values

    def abandon(self) -> None:
        pass


class InFiles:
    """Files of one geometry, each with its own results and channels."""

    def __init__(self, files: Sequence[tuple[File, Piece]], geometry: Geometry) -> None:
        self._files = files
        self._geometry = geometry
        apart = "".join(name for name, axis in (("k", RESULT), ("c", CHANNEL)) if geometry.shape[axis] == 1)
        self.layout = apart + "".join(axis for axis in geometry.layout if axis not in apart)

    def write(self, box: Box, values: Array) -> None:
        inside = (box[FRAME], *whole(self._geometry.shape)[1:3], *box[3:])
        for file, piece in self._files:
            write_box(file, self._geometry, inside, values[:, piece.results, piece.channels])

    def abandon(self) -> None:
        pass


def target_for(values: Values) -> Target:
    if isinstance(values, FileArray):
        return InFiles([(values.file, Piece(None, slice(None), slice(None)))], values.geometry)
    return InMemory(values)


class InStream:
    """Strips that are one run of bytes wait for their turn. Others are gathered until their frame is whole."""

    def __init__(self, stream: BinaryIO, name: str, geometry: Geometry) -> None:
        self._stream, self._name, self._geometry = stream, name, geometry
        self.layout = geometry.layout
        self._turns = Turns()
        self._lock = threading.Lock()
        self._gathered: dict[int, tuple[Values, int]] = {}
        slowest = next((axis for axis in self.layout if geometry.shape[layouts.AXES.index(axis)] > 1), "n")
        self._unit = geometry.shape.resized(FRAME, 1) if slowest == "n" else geometry.shape

    def write(self, box: Box, values: Array) -> None:
        runs = self._geometry.runs(box, values.astype(self._geometry.dtype, copy=False))
        offset, data = next(runs)
        if len(data) == values.nbytes:
            self._send(offset, data)
            return
        first = box[FRAME].start // self._unit.frames * self._unit.frames
        with self._lock:
            if first not in self._gathered:
                self._gathered[first] = scratch(self._unit, self._geometry.dtype, self.layout), 0
            held, count = self._gathered.pop(first)
            inside = narrowed(whole(self._unit), FRAME, (box[FRAME].start - first, box[FRAME].stop - first))
            target_for(held).write((inside[FRAME], *box[1:]), values)
            count += box_shape(box).size
            if count < self._unit.size:
                self._gathered[first] = held, count
                return
        start = first * self._geometry.strides[FRAME]
        if not isinstance(held, FileArray):
            self._send(start, layouts.in_layout(held, self.layout).reshape(-1).view(np.uint8))
            return
        for low, high in spans(held.geometry.end, 1 << 22):
            chunk = np.empty(high - low, np.uint8)
            held.file.read_at(low, chunk)
            self._send(start + low, chunk)
        held.file.stream.close()

    def _send(self, offset: int, data: Array) -> None:
        if self._turns.wait(offset):
            write_all(self._stream, self._name, data)
            self._turns.advance(len(data))

    def abandon(self) -> None:
        self._turns.abandon()
