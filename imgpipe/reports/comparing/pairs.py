"""Reads the region of two inputs that is to be compared, side by side and a box at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.graph.types import Array, Box, Shape, X, Y, box_shape, replaced, whole, within
from imgpipe.machine import tasks
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.storage.boxes import Reader
from imgpipe.storage.scans import boxes, for_boxes

# With fewer values, starting a thread takes about as long as decoding them.
_WORTH_A_THREAD = 1 << 19


class Side(NamedTuple):
    """Holds the readers of one of the two inputs."""

    values: Reader
    known: Reader | None = None
    """0 for each hex word that has x or z bits."""


class Region(NamedTuple):
    """Says which pixels to compare: those in a box, given as x, y, width and height, and where a mask is not 0."""

    box: tuple[int, int, int, int] | None = None
    mask: Reader | None = None


class Patch(NamedTuple):
    """Holds one box of both inputs. Its arrays are (N, H, W, C), and flags that would all be true are None."""

    box: Box
    a: Array
    b: Array
    is_wanted: Array | None
    is_known_in_a: Array | None
    is_known_in_b: Array | None

    @property
    def is_measurable(self) -> Array | None:
        """Tells which values are wanted, and known on both sides."""
        flags = [each for each in (self.is_wanted, self.is_known_in_a, self.is_known_in_b) if each is not None]
        return np.logical_and.reduce(flags) if flags else None


class Pair:
    """Reads two inputs of one `shape`, of which the `box` is to be compared."""

    def __init__(self, a: Side, b: Side, region: Region, threads: int) -> None:
        shape = self.shape = a.values.shape
        _check_shapes(shape, b.values.shape, region.mask.shape if region.mask else shape)
        x, y, width, height = region.box or (0, 0, shape.width, shape.height)
        if x + width > shape.width or y + height > shape.height:
            raise UsageError(
                f"--box ends at {x + width},{y + height}, outside {shape.width}x{shape.height}; give X,Y,W,H"
            )
        self.box = replaced(replaced(whole(shape), Y, (y, y + height)), X, (x, x + width))
        self._values = for_boxes(a.values), for_boxes(b.values)
        self._flags = [each and for_boxes(each) for each in (region.mask, a.known, b.known)]
        self._threads = threads if shape.size >= _WORTH_A_THREAD else 1

    def patches(self, overlap: tuple[int, int] = (0, 0)) -> Iterator[Patch]:
        """Yields patches that cover the `box`. Each shares `overlap` rows and columns with the next."""
        full = box_shape(self.box)
        for piece in boxes(full._replace(height=full.height - overlap[0], width=full.width - overlap[1])):
            grown = (slice(each.start, each.stop + more) for each, more in zip(piece[Y:], overlap, strict=True))
            yield self._patch(within(self.box, (*piece[:Y], *grown)))

    def _patch(self, box: Box) -> Patch:
        a, b = tasks.each_result(lambda reader: _as_pixels(reader.read(box)), self._values, self._threads)
        return Patch(box, a, b, *(_flags(each, box) if each else None for each in self._flags))


def _check_shapes(a: Shape, b: Shape, mask: Shape) -> None:
    if a != b:
        is_turned = (a.width, a.height) == (b.height, b.width) != (b.width, b.height)
        remedy = "width and height are swapped" if is_turned else "check --size, --channels, --frames and the border"
        raise DataError(f"the shapes differ: ({a}) against ({b}); {remedy}")
    if mask[Y:] != a[Y:] or any(size not in (1, full) for size, full in zip(mask, a, strict=True)):
        raise UsageError(f"the mask is {mask}, and the images are {a}; give one of their size")


def _as_pixels(values: Array) -> Array:
    """Gives a view of values with the five axes as (N, H, W, C)."""
    return np.moveaxis(values[:, 0], 1, 3)


def _flags(mask: Reader, box: Box) -> Array:
    """Tells where a mask is not 0 in a box, as (N, H, W, C). The mask repeats along its axes of length 1."""
    own = tuple(span if size > 1 else slice(0, 1) for span, size in zip(box, mask.shape, strict=True))
    return _as_pixels(np.broadcast_to(mask.read(own) != 0, box_shape(box)))
