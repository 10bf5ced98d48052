"""Reads and writes values that lie in a file as they would in memory. A *run* is an unbroken stretch of bytes."""

import functools
import itertools
import mmap
import operator
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Box, DType, Shape, X, Y, box_shape, narrowed, replaced, spans, whole
from imgpipe.machine import memory
from imgpipe.storage import files
from imgpipe.storage.boxes import Empty, InMemory, Reader, Writer
from imgpipe.storage.files import File, temporary_file

# Many runs shorter than this are picked from a mapping, since each read would cost a system call.
_SHORT_RUN_BYTES = 256
_MANY_RUNS = 4096
_MAPPED_BYTES = 1 << 24
# Of a file that lies column by column, this many rows are read together.
_ROWS_OF_COLUMNS = 2048
_START = operator.attrgetter("start")


class Geometry(NamedTuple):
    """Says where each value lies, between the bytes `offset` and `end` of a file.

    `layout` names all five axes. `strides` are in bytes, in the order of a `Shape`'s axes.
    """

    shape: Shape
    dtype: DType
    layout: str
    strides: tuple[int, ...]
    offset: int
    end: int

    @classmethod
    @functools.lru_cache(maxsize=16)
    def of(cls, shape: Shape, dtype: DType, layout: str, offset: int = 0, pitch: int | None = None) -> "Geometry":
        """Lays values out from `offset` on. Rows start `pitch` bytes apart, if that is given.

        Axes that `layout` leaves out become the slowest.
        """
        layout = "".join(axis for axis in layouts.AXES if axis not in layout) + layout
        strides, size = {}, dtype.itemsize
        for axis in reversed(layout):
            strides[axis] = pitch or size if axis == "h" else size
            size = strides[axis] * shape[layouts.AXES.index(axis)]
        return cls(shape, dtype, layout, tuple(strides[axis] for axis in layouts.AXES), offset, offset + size)

    def start(self, box: Box) -> int:
        """Gives the offset of a box's first value."""
        return self.offset + sum(map(operator.mul, map(_START, box), self.strides))

    @functools.lru_cache(maxsize=16)  # noqa: B019
    def run_bytes(self, shape: tuple[int, ...]) -> tuple[int, list[int]]:
        """Gives the bytes in each run of a box of this shape, and the axes along which runs repeat, slowest first."""
        axes, length = [layouts.AXES.index(axis) for axis in self.layout], self.dtype.itemsize
        while axes and (shape[axes[-1]] == 1 or self.strides[axes[-1]] == length):
            length *= shape[axes.pop()]
        return length, axes

    def runs(self, box: Box, values: Array) -> Iterator[tuple[int, Array]]:
        """Yields the file offset and the bytes of each run of a box's `values`.

        The bytes are a view, if the values are contiguous in this layout.
        """
        length, axes = self.run_bytes(values.shape)
        start = self.start(box)
        flat = np.ascontiguousarray(layouts.in_layout(values, self.layout)).reshape(-1).view(np.uint8)
        if not axes:
            return iter([(start, flat)])
        offsets = [range(0, values.shape[axis] * self.strides[axis], self.strides[axis]) for axis in axes]
        return zip((start + sum(each) for each in itertools.product(*offsets)), flat.reshape(-1, length), strict=True)


class FlatFile(Reader, Writer):
    """Reads and writes any box of the values that lie in a file as a `Geometry` says."""

    is_random_access = takes_any_box = True

    def __init__(self, file: File, geometry: Geometry) -> None:
        self.file, self.geometry = file, geometry
        self.shape = geometry.shape
        self.dtype = geometry.dtype.newbyteorder("=")
        self.layout = geometry.layout
        if geometry.strides[Y] < geometry.strides[X]:
            self.grain = (_ROWS_OF_COLUMNS, 1)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = empty(box_shape(box), self.dtype, self.layout)
        length, axes = self.geometry.run_bytes(values.shape)
        if length < _SHORT_RUN_BYTES and values.nbytes > _MANY_RUNS * length:
            self._pick(box, values, next(axis for axis in axes if values.shape[axis] > 1))
            return values
        for offset, data in self.geometry.runs(box, values):
            self.file.read_at(offset, data)
        if not self.geometry.dtype.isnative:  # a cast is several times as quick as `byteswap`
            flat = layouts.in_layout(values, self.layout).reshape(-1)
            flat[...] = flat.view(self.geometry.dtype)
        return values

    def _pick(self, box: Box, values: Array, slowest: int) -> None:
        """Copies a box into `values` from a mapping of the file.

        It maps a little of the `slowest` axis at a time, since mapped pages count as this process's memory.
        """
        geometry = self.geometry
        for span in spans(values.shape[slowest], max(_MAPPED_BYTES // geometry.strides[slowest], 1)):
            piece = narrowed(box, slowest, span)
            first = geometry.start(piece)
            end = geometry.start(tuple(slice(each.stop - 1, None) for each in piece)) + values.itemsize
            page = first - first % mmap.ALLOCATIONGRANULARITY
            with self.file.mapped(page, end - page) as mapped:
                values[replaced(whole(box_shape(box)), slowest, span)] = np.ndarray(
                    box_shape(piece), geometry.dtype, mapped, first - page, geometry.strides
                )

    def write(self, box: Box, values: Array) -> None:
        for offset, data in self.geometry.runs(box, values.astype(self.geometry.dtype, copy=False)):
            self.file.write_at(offset, data)


def flat_reader(held: File | Array, geometry: Geometry) -> Reader:
    """Gives a reader of the values in a file, or in an array of bytes."""
    if isinstance(held, File):
        return FlatFile(held, geometry)
    values: Array = np.ndarray(geometry.shape, geometry.dtype, held, geometry.offset, geometry.strides)
    return InMemory(values.astype(geometry.dtype.newbyteorder("="), copy=not values.flags.aligned))


def scratch(shape: Shape, dtype: DType, layout: str) -> InMemory | FlatFile:
    """Makes room for values of any size: in memory if they are few, and otherwise in a temporary file."""
    if shape.size * dtype.itemsize <= min(files.HELD_BYTES, (memory.asked() or sys.maxsize) // 4):
        return InMemory(layouts.empty(shape, dtype, layout))
    return in_temporary_file(shape, dtype, layout)


def in_temporary_file(shape: Shape, dtype: DType, layout: str) -> FlatFile:
    """Makes room for values in a new temporary file."""
    return FlatFile(temporary_file(), Geometry.of(shape, dtype, layout))
