"""Makes the smaller scales of an output from its boxes as they are written, for any format.

Each scale is gathered into cells. A whole cell goes to its writer, and halved, to the next scale. The cells do not
depend on how the job is cut, and the CPU halves them beside any device, so a result always gets the same scales.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.backends.cpu import Cpu
from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.scales import CELL_ROWS, Pyramid, cell_size, scale_shapes
from imgpipe.graph import layout as layouts
from imgpipe.graph.resampling import Scaling
from imgpipe.graph.types import (
    CHANNEL,
    FRAME,
    UINT8,
    Array,
    Box,
    Shape,
    X,
    Y,
    as_stored,
    box_shape,
    ceil_div,
    replaced,
    spans,
    whole,
)
from imgpipe.machine import memory
from imgpipe.machine.tasks import for_each
from imgpipe.pipeline.halving import Halving, Stretch, halving_graph
from imgpipe.storage.boxes import Writer
from imgpipe.storage.cells import Cell, Cells

# Half of these bytes are for the largest scale's unfinished cells, a quarter for those of the next, and so on.
_HELD_BYTES = 128 << 20
# Where scales share their edges, a new pixel may reach this far back from the two that it mostly covers.
_MARGIN = 2
# A later round's parts make up to this many scales, from about this many values.
_SCALES_A_ROUND, _VALUES_A_PART = 3, 1 << 26


class PyramidWriter(Writer):
    """Takes the boxes of an output's largest scale, and writes all scales up to the number `last`."""

    def __init__(self, pyramid: Pyramid, output: Output, last: int | None = None) -> None:
        self._pyramid, self._output = pyramid, output
        self.layout, self.grain = pyramid.scales[0].layout, cell_size(output.shape, output.dtype)
        with_mask = output.shape.resized(CHANNEL, output.shape.channels + output.metadata.has_mask)
        self._shapes = scale_shapes(with_mask)[: None if last is None else last + 1]
        self._cells = [self._cells_of(number) for number in range(len(self._shapes))]
        self._halving = Halving(
            UINT8 if output.dtype.kind == "b" else output.dtype,
            chooses=output.is_discrete,
            has_alpha=output.has_alpha,
            has_mask=output.metadata.has_mask,
        )

    def _cells_of(self, number: int) -> Cells:
        """Makes the cells that gather the scale with this number."""
        shape = self._shapes[number]
        has_margin = self._pyramid.shares_edges and number + 1 < len(self._shapes)
        above, left = (_MARGIN if has_margin and size % 2 else 0 for size in shape[Y:])
        most_bytes = memory.cache_bytes(_HELD_BYTES) >> (number + 1)
        return Cells(shape, self._output.dtype, self.layout, self.grain, (above, left), most_bytes)

    def write(self, box: Box, values: Array) -> None:
        self._add(0, box, values)

    def write_mask(self, box: Box, is_valid: Array) -> None:
        channels = self._output.shape.channels
        self._add(0, replaced(box, CHANNEL, (channels, channels + 1)), is_valid.astype(self._output.dtype))

    def go_on_from(self, number: int, box: Box) -> None:
        """Makes the smaller scales of a box of this scale, which has been written already."""
        stored = self._pyramid.stored[number]
        boxes = (
            (slice(frame, frame + 1), *box[1:Y], slice(top, min(top + CELL_ROWS, box[Y].stop)), slice(*columns))
            for frame in range(box[FRAME].start, box[FRAME].stop)
            for top in range(box[Y].start, box[Y].stop, CELL_ROWS)
            for columns in spans(stored.shape.width, self.grain[1])
        )
        for_each(lambda each: self._halve(number, Cell(each, each, stored.read(each))), boxes, self._output.threads)

    def _add(self, number: int, box: Box, values: Array) -> None:
        """Adds values to a scale. Each cell that is then whole is written, and halved into the next scale."""
        for cell in self._cells[number].completed_by(box, values):
            self._pyramid.scales[number].write(cell.box, cell.values_in(cell.box))
            if number + 1 < len(self._shapes):
                self._halve(number, cell)

    def _halve(self, number: int, cell: Cell) -> None:
        """Adds the half of a cell of this scale to the next scale."""
        shape, how = self._shapes[number], self._halving
        values = cell.values.view(how.dtype)
        how = _with_marks_among(values, how, self._output.metadata.nodata)
        box = (*cell.box[:Y], *(slice(span.start // 2, ceil_div(span.stop, 2)) for span in cell.box[Y:]))
        new = box_shape(box)
        shares_edges = self._pyramid.shares_edges and bool(shape.height % 2 or shape.width % 2)
        if shares_edges and not how.chooses:
            down, across = (_scaling(shape[axis], box[axis], cell.held[axis].start) for axis in (Y, X))
            how = how._replace(stretch=Stretch(new.height, new.width, (down, across)))
        else:
            for axis in (Y, X):
                repeated = shape[axis] // 2 if shares_edges and shape[axis] % 2 else shape[axis] - 1
                values = _in_pairs(values, axis, cell.held[axis].start, box[axis], repeated)
        half = layouts.empty(new, how.dtype, self.layout)
        Cpu().run(halving_graph(Shape(*values.shape), how), [values], half, 1)
        self._add(number + 1, box, half.view(self._output.dtype))

    def finish(self, frames: int) -> None:
        assert all(cells.are_all_whole for cells in self._cells)
        self._pyramid.scales[0].finish(frames)

    def close(self) -> None:
        self._pyramid.scales[0].close()


def _with_marks_among(values: Array, how: Halving, nodata: float | None) -> Halving:
    """Has a halving heed only those marks of missing pixels that these values, or their means, may have."""
    if nodata is None and how.dtype.kind != "f":
        return how
    if math.isnan(highest := values.max().item()):
        return how._replace(skips_nan=True, nodata=None if nodata is None or math.isnan(nodata) else nodata)
    if nodata is not None and values.min().item() <= as_stored(how.dtype, nodata) <= highest:
        return how._replace(nodata=nodata)
    return how


def _scaling(size: int, new: slice, start: int) -> Scaling:
    """Gives the means for some `new` pixels of a halved axis, from values that begin at `start`."""
    if size % 2:
        return Scaling("area", size, ceil_div(size, 2), new.start, start)
    count = new.stop - new.start
    return Scaling("area", 2 * count, count)  # the same anywhere, so that cells share their program


def _in_pairs(values: Array, axis: int, start: int, new: slice, repeated: int) -> Array:
    """Gives two rows or columns for each `new` one, from values that begin at `start`.

    One is `repeated` to make an odd size even: the middle one if the edges have to stay, and otherwise the last.
    """
    first, end = 2 * new.start, 2 * new.stop
    runs = [(first, min(end, repeated + 1)), (max(first - 1, repeated), end - 1)]
    everything = whole(Shape(*values.shape))
    pieces = [values[replaced(everything, axis, (a - start, b - start))] for a, b in runs if a < b]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis)


class Round(NamedTuple):
    """Describes parts that each read one of the `boxes` of scale `first`, and make the later scales up to `last`."""

    first: int
    last: int
    boxes: list[Box]


def last_scale_of_parts(shape: Shape, rows: int) -> int:
    """Gives the number of the smallest scale in which parts of this many `rows` share no cell."""
    last = len(scale_shapes(shape)) - 1
    return last if rows >= shape.height else max(n for n in range(last + 1) if rows % (CELL_ROWS << n) == 0)


def later_rounds(shape: Shape, written: int) -> Iterator[Round]:
    """Yields the rounds that make the scales after the number `written`."""
    shapes, rows = scale_shapes(shape), CELL_ROWS << _SCALES_A_ROUND
    while written + 1 < len(shapes):
        own = shapes[written]
        frames = ceil_div(_VALUES_A_PART, own._replace(frames=1, height=min(own.height, rows)).size)
        cuts = itertools.product(spans(own.frames, frames), spans(own.height, rows))
        last = written + last_scale_of_parts(own, rows)
        yield Round(written, last, [replaced(replaced(whole(own), FRAME, group), Y, band) for group, band in cuts])
        written = last
