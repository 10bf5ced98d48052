"""Describes the scales of a pyramid, as all formats have them. jobs/pyramid.py computes their values."""

from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.graph.types import DType, Shape, ceil_div
from imgpipe.storage.boxes import Reader, Writer

SMALLEST_SIDE = 512
CELL_ROWS = 256
_CELL_BYTES = 1 << 21


class Pyramid(NamedTuple):
    """Holds the writers of an output that is open for all its scales."""

    scales: Sequence[Writer]
    """A writer for each scale, from the largest, whose `finish` and `close` serve all. Each takes one cell of one frame
    at a time, with any mask as one more channel."""
    shares_edges: bool = False
    """Whether readers take all scales to cover just the same area. Otherwise each pixel covers two by two of the scale
    before it, and after an odd size the last ones reach over the edge."""
    stored: Sequence[Reader] = ()
    """Reads what has been written of each scale, if the format takes parts."""


def halved(shape: Shape) -> Shape:
    """Gives the shape of the next scale. An odd size is rounded up, so that no pixel is left out."""
    return shape._replace(height=ceil_div(shape.height, 2), width=ceil_div(shape.width, 2))


def scale_shapes(shape: Shape) -> list[Shape]:
    """Gives the shapes of all scales, from this one down to the first that has no side over 512."""
    is_last = max(shape.height, shape.width) <= SMALLEST_SIDE
    return [shape] if is_last else [shape, *scale_shapes(halved(shape))]


def cell_size(shape: Shape, dtype: DType) -> tuple[int, int]:
    """Gives the rows and columns in which every scale is written. They are powers of two, and hold whole tiles."""
    return CELL_ROWS, max(power_of_two_within(_CELL_BYTES // (CELL_ROWS * shape.channels * dtype.itemsize)), CELL_ROWS)


def power_of_two_within(count: int) -> int:
    """Gives the largest power of two that is no more than a count, or else 1."""
    return 1 << (max(count, 1).bit_length() - 1)
