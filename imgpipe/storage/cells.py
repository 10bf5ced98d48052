"""Gathers boxes that come in any order and size into the cells of a fixed grid, each as soon as it is whole."""

import itertools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Box, DType, Shape, X, Y, box_shape, ceil_div, whole
from imgpipe.storage.boxes import InMemory
from imgpipe.storage.files import File, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry


class Cell(NamedTuple):
    """Holds one cell of one frame, with all its channels."""

    box: Box
    held: Box
    """The box that `values` cover: `box`, with the margin above it and to its left."""
    values: Array

    def values_in(self, box: Box) -> Array:
        """Gives the values of some rows and columns of the frame."""
        rows, columns = _relative(box, self.held)[Y:]
        return self.values[..., rows, columns]


class _Unfinished:
    """Holds a cell that has been begun, and counts the values that it still lacks."""

    def __init__(self, buffer: InMemory | FlatFile) -> None:
        self.buffer, self.lacking = buffer, buffer.shape.size


class Cells:
    """Gathers boxes into cells. Any thread may add boxes, each value once.

    Past `most_bytes`, unfinished cells wait in a temporary file.
    """

    def __init__(
        self, shape: Shape, dtype: DType, layout: str, size: tuple[int, int], margin: tuple[int, int], most_bytes: int
    ) -> None:
        """Lays a grid of cells, each of `size` rows and columns, over `shape`.

        A cell also comes with `margin` rows above it and columns to its left.
        """
        self._shape, self._dtype, self._layout, self._size, self._margin = shape, dtype, layout, size, margin
        self._free_bytes, self._lock = most_bytes, threading.Lock()
        self._unfinished: dict[tuple[int, int, int], _Unfinished] = {}
        self._file: File | None = None
        self._free_offsets: list[int] = []
        largest = shape._replace(frames=1, height=size[0] + margin[0], width=size[1] + margin[1])
        self._new_offsets = itertools.count(0, largest.size * dtype.itemsize)

    def completed_by(self, box: Box, values: Array) -> Iterator[Cell]:
        """Takes the values of a box, and yields the cells that are now whole. Those may be views of the values."""
        frames, everything = range(box[FRAME].start, box[FRAME].stop), whole(self._shape)
        for frame, rows, columns in itertools.product(frames, self._spans(box, Y), self._spans(box, X)):
            planes = (slice(frame, frame + 1), *everything[1:Y])
            own, held = ((*planes, *spans) for spans in zip(rows, columns, strict=True))
            shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, held, strict=True))
            piece = values[_relative(shared, box)]
            if shared == held:
                yield Cell(own, held, piece)
            elif (gathered := self._added(own, held, _relative(shared, held), piece)) is not None:
                yield Cell(own, held, gathered)

    def _spans(self, box: Box, axis: int) -> list[tuple[slice, slice]]:
        """Gives the span of each cell that needs some of a box, without its margin and with it."""
        size, margin, end = self._size[axis - Y], self._margin[axis - Y], self._shape[axis]
        numbers = range(box[axis].start // size, ceil_div(min(box[axis].stop + margin, end), size))
        own = [slice(number * size, min((number + 1) * size, end)) for number in numbers]
        return [(span, slice(max(span.start - margin, 0), span.stop)) for span in own]

    def _added(self, own: Box, held: Box, place: Box, piece: Array) -> Array | None:
        """Puts a piece into its place in a cell. Gives the cell's values if that piece was the last."""
        key = own[FRAME].start, own[Y].start, own[X].start
        with self._lock:
            if (cell := self._unfinished.get(key)) is None:
                cell = self._unfinished[key] = _Unfinished(self._new_buffer(box_shape(held)))
        cell.buffer.write(place, piece)
        with self._lock:
            cell.lacking -= piece.size
            if cell.lacking:
                return None
            del self._unfinished[key]
        values = cell.buffer.read_all()
        with self._lock:
            if isinstance(cell.buffer, FlatFile):
                self._free_offsets.append(cell.buffer.geometry.offset)
            else:
                self._free_bytes += values.nbytes
        if isinstance(cell.buffer, InMemory):
            return values
        np.copyto(arranged := layouts.empty(cell.buffer.shape, self._dtype, self._layout), values)
        return arranged

    def _new_buffer(self, shape: Shape) -> InMemory | FlatFile:
        """Makes room for an unfinished cell: in memory while `most_bytes` allow, and otherwise in the file."""
        if (size := shape.size * self._dtype.itemsize) <= self._free_bytes:
            self._free_bytes -= size
            return InMemory(layouts.empty(shape, self._dtype, self._layout))
        self._file = self._file or temporary_file()
        offset = self._free_offsets.pop() if self._free_offsets else next(self._new_offsets)
        # Channels may come one by one, so each lies by itself.
        return FlatFile(self._file, Geometry.of(shape, self._dtype, "nkchw", offset))

    @property
    def are_all_whole(self) -> bool:
        """Tells whether every cell that was begun has all its values."""
        return not self._unfinished


def _relative(inner: Box, outer: Box) -> Box:
    """Counts a box from the corner of another."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
