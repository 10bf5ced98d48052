"""Has each chunk of a file decoded about once, whichever way the work runs across the chunks.

A *scan* reads boxes in nested loops, such as over frames and then over rows. If it comes back to chunks that the reader
no longer keeps, it gets a reader that keeps more of them (spill.py).
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from imgpipe.graph.types import FRAME, Array, Box, Shape, X, Y, box_shape, ceil_div, narrowed, spans, whole
from imgpipe.machine import memory
from imgpipe.storage.boxes import Chunking, Extent, Reader

_AXES = (FRAME, Y, X)
_BOX_VALUES = 1 << 20
# Chunks may be decoded this many times on average. Keeping them would cost about as much as the excess.
_MOST_DECODES = 1.5
_SLAB_BYTES = 8 << 20
# The most memory for a scan box by box. Reports make those, and have no --memory to bound them.
_BUDGET_FOR_BOXES = 1 << 28


class Level(NamedTuple):
    """Describes one of a scan's nested loops: its rounds in the whole scan, and the boxes that a typical one reads."""

    rounds: int
    boxes: list[Box]


def _box_extent(shape: Shape) -> Extent:
    """Gives the most frames, rows and columns in each of the `boxes` of a shape."""
    pixels = max(_BOX_VALUES // shape.channels, 1)
    return max(pixels // (shape.height * shape.width), 1), max(pixels // shape.width, 1), pixels


def boxes(shape: Shape) -> Iterator[Box]:
    """Yields small boxes that cover `shape`, in the order of frames, rows and columns."""
    most_frames, most_rows, most_columns = _box_extent(shape)
    for frames in spans(shape.frames, most_frames):
        for rows in spans(shape.height, most_rows):
            for columns in spans(shape.width, most_columns):
                yield narrowed(narrowed(narrowed(whole(shape), FRAME, frames), Y, rows), X, columns)


def for_boxes(reader: Reader) -> Reader:
    """Gives a reader of the same values that suits being read in the order of `boxes`."""
    levels = [Level(1, [whole(reader.shape)])]
    for axis, size in zip(_AXES, _box_extent(reader.shape), strict=True):
        rounds, (box,) = levels[-1]
        if size < reader.shape[axis]:
            levels.append(Level(rounds * ceil_div(reader.shape[axis], size), [narrowed(box, axis, (0, size))]))
    with memory.limited(min(memory.asked() or _BUDGET_FOR_BOXES, _BUDGET_FOR_BOXES)):
        return for_scan(reader, levels)


def scanned(reader: Reader) -> Iterator[tuple[Box, Array]]:
    """Yields all values of a reader, a small box at a time, each with its box."""
    reader = for_boxes(reader)
    return ((box, reader.read(box)) for box in boxes(reader.shape))


def keeps_enough(chunking: Chunking | None, shape: Shape, levels: Sequence[Level]) -> bool:
    """Tells whether the chunks that a scan needs again are still in memory by then."""
    return chunking is None or _pixels_to_keep(chunking.extent, shape, levels) <= chunking.kept_pixels


def for_scan(reader: Reader, levels: Sequence[Level]) -> Reader:
    """Gives the reader itself, or one that keeps more decoded chunks if the scan needs that.

    `levels` go from the whole scan to its innermost loop.
    """
    if reader.chunking is None or keeps_enough(reader.chunking, reader.shape, levels):
        return reader
    slab = _grown(reader.chunking.extent, reader, box_shape(levels[-1].boxes[0]))
    # Threads are at different rounds of the scan.
    return reader.spilled(slab, 2 * max(_pixels_to_keep(slab, reader.shape, levels), math.prod(slab)))


def _grown(chunk: Extent, reader: Reader, strip: Shape) -> Extent:
    """Gives the size of a slab: whole chunks, added along the axes on which a strip would cross the most slabs."""
    sizes = dict(zip(_AXES, chunk, strict=True))
    most_pixels = _SLAB_BYTES // (reader.shape.channels * reader.dtype.itemsize)
    while 2 * math.prod(sizes.values()) <= most_pixels:
        axis = max(_AXES, key=lambda axis: strip[axis] / sizes[axis])
        if sizes[axis] >= strip[axis]:
            break
        sizes[axis] *= 2
    return min(sizes[FRAME], reader.shape.frames), min(sizes[Y], reader.shape.height), min(sizes[X], reader.shape.width)


def _pixels_to_keep(chunk: Extent, shape: Shape, levels: Sequence[Level]) -> int:
    """Gives the number of decoded pixels to keep, so that a scan decodes its chunks few enough times.

    Keeping what one round of a loop reads has each chunk decoded once in each round of the loop around it.
    """

    def pixels(level: Level, advancing: Sequence[int] = ()) -> int:
        return sum(_pixels_decoded(chunk, shape, box, advancing) for box in level.boxes)

    def is_frugal(level: Level) -> bool:
        return level.rounds * pixels(level) <= _MOST_DECODES * pixels(levels[0])

    if is_frugal(levels[-1]):
        return 0
    outer, inner = next(pair for pair in zip(levels[-2::-1], levels[::-1], strict=False) if is_frugal(pair[0]))
    advancing = [axis for axis in _AXES if any(box[axis] != outer.boxes[0][axis] for box in inner.boxes)]
    return pixels(inner, advancing)


def _pixels_decoded(chunk: Extent, shape: Shape, box: Box, advancing: Sequence[int]) -> int:
    """Counts the pixels in the chunks under a box. Along an `advancing` axis, a later box may straddle one more."""
    pixels = 1
    for axis, size in zip(_AXES, chunk, strict=True):
        start, stop = box[axis].start, box[axis].stop
        count = ceil_div(stop - start - 1, size) + 1 if axis in advancing else ceil_div(stop, size) - start // size
        pixels *= size * min(count, ceil_div(shape[axis], size))
    return pixels
