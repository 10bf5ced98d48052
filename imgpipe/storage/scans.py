"""Has each chunk of a file decoded about once, whichever way the work runs across the chunks."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from imgpipe.graph.types import FRAME, Array, Box, Shape, X, Y, box_shape, ceil_div, narrowed, spans, whole
from imgpipe.machine import memory
from imgpipe.storage.boxes import Chunking, Extent, Reader

_AXES = (FRAME, Y, X)
_BOX_VALUES = 1 << 20
# Chunks may be decoded so many times on average. Keeping them would cost about as much as the excess.
_MOST_DECODES = 1.5
_BLOCK_BYTES = 8 << 20
# The most memory for a scan box by box. Reports make those, and have no --memory to bound them.
_BUDGET_FOR_BOXES = 1 << 28


class Level(NamedTuple):
    """One of the nested loops of a scan: how many turns it takes in all, and the boxes that a typical one reads."""

    turns: int
    boxes: list[Box]


def _box_steps(shape: Shape) -> Extent:
    pixels = max(_BOX_VALUES // shape.channels, 1)
    return max(pixels // (shape.height * shape.width), 1), max(pixels // shape.width, 1), pixels


def boxes(shape: Shape) -> Iterator[Box]:
    """Small boxes that cover `shape`, in the order of frames, rows and columns."""
    frame_step, row_step, column_step = _box_steps(shape)
    for frames in spans(shape.frames, frame_step):
        for rows in spans(shape.height, row_step):
            for columns in spans(shape.width, column_step):
                yield narrowed(narrowed(narrowed(whole(shape), FRAME, frames), Y, rows), X, columns)


def for_boxes(reader: Reader) -> Reader:
    """The same values, to be read in the order of `boxes`."""
    levels = [Level(1, [whole(reader.shape)])]
    for axis, step in zip(_AXES, _box_steps(reader.shape), strict=True):
        turns, (box,) = levels[-1]
        if step < reader.shape[axis]:
            levels.append(Level(turns * ceil_div(reader.shape[axis], step), [narrowed(box, axis, (0, step))]))
    with memory.limited(min(memory.asked() or _BUDGET_FOR_BOXES, _BUDGET_FOR_BOXES)):
        return for_scan(reader, levels)


def scanned(reader: Reader) -> Iterator[tuple[Box, Array]]:
    """All of its values, a box at a time."""
    reader = for_boxes(reader)
    return ((box, reader.read(box)) for box in boxes(reader.shape))


def keeps_enough(chunking: Chunking | None, shape: Shape, levels: Sequence[Level]) -> bool:
    """Tells whether the chunks that a scan needs again are still in memory by then."""
    return chunking is None or _pixels_to_keep(chunking.extent, shape, levels) <= chunking.kept_pixels


def for_scan(reader: Reader, levels: Sequence[Level]) -> Reader:
    """The reader itself, or one that keeps more of its decoded chunks. The first level is the whole scan."""
    if reader.chunking is None or keeps_enough(reader.chunking, reader.shape, levels):
        return reader
    blocks = _grown(reader.chunking.extent, reader, box_shape(levels[-1].boxes[0]))
    # Threads are at different turns of the scan.
    return reader.spilled(blocks, 2 * max(_pixels_to_keep(blocks, reader.shape, levels), math.prod(blocks)))


def _grown(chunk: Extent, reader: Reader, strip: Shape) -> Extent:
    """Whole chunks, added along the axes on which a strip would otherwise take the most blocks."""
    sizes = dict(zip(_AXES, chunk, strict=True))
    most_pixels = _BLOCK_BYTES // (reader.shape.channels * reader.dtype.itemsize)
    while 2 * math.prod(sizes.values()) <= most_pixels:
        axis = max(_AXES, key=lambda axis: strip[axis] / sizes[axis])
        if sizes[axis] >= strip[axis]:
            break
        sizes[axis] *= 2
    return min(sizes[FRAME], reader.shape.frames), min(sizes[Y], reader.shape.height), min(sizes[X], reader.shape.width)


def _pixels_to_keep(chunk: Extent, shape: Shape, levels: Sequence[Level]) -> int:
    """Keeping what one turn of a loop reads has each chunk decoded once in each turn of the loop around it."""

    def pixels(level: Level, advancing: Sequence[int] = ()) -> int:
        return sum(_pixels_decoded(chunk, shape, box, advancing) for box in level.boxes)

    def is_frugal(level: Level) -> bool:
        return level.turns * pixels(level) <= _MOST_DECODES * pixels(levels[0])

    if is_frugal(levels[-1]):
        return 0
    outer, inner = next(pair for pair in zip(levels[-2::-1], levels[::-1], strict=False) if is_frugal(pair[0]))
    advancing = [axis for axis in _AXES if any(box[axis] != outer.boxes[0][axis] for box in inner.boxes)]
    return pixels(inner, advancing)


def _pixels_decoded(chunk: Extent, shape: Shape, box: Box, advancing: Sequence[int]) -> int:
    """In the chunks under a box. Along an `advancing` axis, a later box may straddle one more."""
    pixels = 1
    for axis, size in zip(_AXES, chunk, strict=True):
        start, stop = box[axis].start, box[axis].stop
        count = ceil_div(stop - start - 1, size) + 1 if axis in advancing else ceil_div(stop, size) - start // size
        pixels *= size * min(count, ceil_div(shape[axis], size))
    return pixels
