"""Compares two inputs value by value, and guesses at the cause of a difference."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from imgpipe.errors import DataError, UsageError
from imgpipe.graph.types import FRAME, Array, Box, PixelType, Shape, X, Y, box_shape, type_range
from imgpipe.reports.inspection import json_number
from imgpipe.storage.boxes import Reader
from imgpipe.storage.scans import boxes, for_boxes

_WIDEST_BORDER = 32
_SHIFTS = {(0, 1): "right", (0, -1): "left", (1, 0): "down", (-1, 0): "up"}
_SHIFTS |= {(y, x): f"{_SHIFTS[y, 0]} and {_SHIFTS[0, x]}" for y in (1, -1) for x in (1, -1)}


class Region(NamedTuple):
    """The part to compare: a box by its corner and size, and where a mask is not 0."""

    box: tuple[int, int, int, int] | None = None
    mask: Reader | None = None

    def boxes(self, shape: Shape) -> Iterator[Box]:
        x, y, width, height = self.box or (0, 0, shape.width, shape.height)
        if x + width > shape.width or y + height > shape.height:
            raise UsageError(
                f"--box ends at {x + width},{y + height}, outside {shape.width}x{shape.height}; give X,Y,W,H"
            )
        own = self.mask.shape if self.mask else shape
        if own[Y:] != shape[Y:] or any(size not in (1, full) for size, full in zip(own, shape, strict=True)):
            raise UsageError(f"the mask is {own}, and the images are {shape}; give one of their size")
        for box in boxes(shape._replace(height=height, width=width)):
            yield (*box[:Y], slice(y + box[Y].start, y + box[Y].stop), slice(x + box[X].start, x + box[X].stop))

    def counts(self, box: Box) -> Array | None:
        """Which values of a box do, as (N, H, W, C)."""
        if self.mask is None:
            return None
        own = tuple(part if size > 1 else slice(0, 1) for part, size in zip(box, self.mask.shape, strict=True))
        return np.moveaxis(np.broadcast_to(self.mask.read(own) != 0, box_shape(box))[:, 0], 1, 3)


def distance(a: Array, b: Array) -> Array:
    """|a - b| as float64. NaN equals NaN, and is infinitely far from all else."""
    if a.dtype.kind != "f" != b.dtype.kind and max(a.itemsize, b.itemsize) == 8:
        result = np.zeros(a.shape)
        unequal = a != b  # float64 cannot tell large neighbours apart
        result[unequal] = np.abs(a[unequal].astype(object) - b[unequal].astype(object))
        return result
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.result_type(a, np.float64)) - b)
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(np.isnan(gap), np.inf, gap))


def compare(
    a: Reader, b: Reader, tolerance: float, picture: Array | None, pixel_type: PixelType, region: Region
) -> dict[str, Any]:
    """If there is a `picture` (H, W, 3), differing pixels of any frame are painted red on a dimmed copy of `a`."""
    if a.shape != b.shape:
        turned = (a.shape.width, a.shape.height) == (b.shape.height, b.shape.width) != (b.shape.width, b.shape.height)
        remedy = "width and height are swapped" if turned else "check --size, --channels, --frames and the border"
        raise DataError(f"the shapes differ: ({a.shape}) against ({b.shape}); {remedy}")
    found, a, b = _Findings(a.shape, tolerance), for_boxes(a), for_boxes(b)
    region = region._replace(mask=region.mask and for_boxes(region.mask))
    for box in region.boxes(a.shape):
        left, right = (np.moveaxis(each.read(box)[:, 0], 1, 3) for each in (a, b))
        differs = found.add(box, left, right, region.counts(box))
        if picture is not None:
            _paint(picture[box[Y:]], left[0] if box[FRAME].start == 0 else None, differs)
    if not found.compared:
        raise DataError("the mask leaves no value to compare; it has to be nonzero where pixels count")
    white = found.peak if a.dtype.kind == "f" else type_range(pixel_type).high - type_range(pixel_type).low
    psnr = _psnr(white, found.squares / found.compared) if found.squares else math.inf
    facts = {"equal": not found.count, "values": found.compared, "differing": found.count, "tolerance": tolerance}
    return facts | {"first": found.first, "worst": found.worst, "psnr": json_number(psnr), "hint": found.hint()}


class _Findings:
    """What the boxes so far have shown."""

    def __init__(self, shape: Shape, tolerance: float) -> None:
        self._shape, self._tolerance = shape, tolerance
        self.compared = self.count = 0
        self.squares = self.peak = 0.0
        self.first: dict[str, Any] | None = None
        self.worst: dict[str, Any] | None = None
        self._depth = 0
        """How far from the nearest edge the differences reach."""
        self._most_telling: tuple[int, Array, Array] | None = None
        """The box with the most differences: their count, and both its values."""

    def add(self, box: Box, left: Array, right: Array, counts: Array | None) -> Array:
        """Takes (N, H, W, C) values, and gives the pixels that differ in any frame or channel."""
        self.compared += left.size if counts is None else int(counts.sum())
        if left.dtype.kind == "f":
            self.peak = max(self.peak, float(np.abs(left[np.isfinite(left)]).max(initial=0)))
        if np.array_equal(left, right):
            return np.zeros(left.shape[1:3], bool)
        gap = distance(left, right) if counts is None else np.where(counts, distance(left, right), 0)
        with np.errstate(over="ignore"):
            self.squares += float(np.square(gap).sum())
        differs = gap > self._tolerance
        pixels = np.asarray(differs.any((0, 3)))
        if count := int(differs.sum()):
            self.count += count
            self.first = self.first or _place(box, left, right, gap, int(differs.argmax()))
            if self.worst is None or gap.max() > float(self.worst["difference"]):
                self.worst = _place(box, left, right, gap, int(gap.argmax()))
            if self._most_telling is None or count > self._most_telling[0]:
                self._most_telling = count, left, right
            self._depth = max(self._depth, self._depth_of(box, pixels))
        return pixels

    def _depth_of(self, box: Box, pixels: Array) -> int:
        each_axis = zip(np.nonzero(pixels), box[Y:], self._shape[Y:], strict=True)
        inward = [np.minimum(at + part.start, size - 1 - at - part.start) for at, part, size in each_axis if size > 1]
        return int(np.min(inward, 0).max()) + 1 if inward else 1

    def hint(self) -> str | None:
        if self._most_telling is None or self.worst is None:
            return None
        if found := _hint(*self._most_telling[1:], self._tolerance):
            return found
        shortest_side = min((size for size in self._shape[Y:] if size > 1), default=0)
        if self._depth <= min(_WIDEST_BORDER, shortest_side // 4):
            return f"only the border differs, to a depth of {self._depth}; check the border mode"
        return "no value is off by more than 1; check the rounding mode" if self.worst["difference"] == 1 else None


def _psnr(white: float, mean_square: float) -> float:
    if mean_square == math.inf or not white:
        return -math.inf
    return 20 * math.log10(white) - 10 * math.log10(mean_square)


def _place(box: Box, a: Array, b: Array, gap: Array, flat_index: int) -> dict[str, Any]:
    at = frame, y, x, channel = tuple(map(int, np.unravel_index(flat_index, gap.shape)))
    place = {"frame": box[0].start + frame, "x": box[4].start + x, "y": box[3].start + y, "channel": channel}
    return place | {
        name: json_number(values[at].real.item()) for name, values in (("a", a), ("b", b), ("difference", gap))
    }


def _hint(a: Array, b: Array, tolerance: float) -> str | None:
    """`a` and `b` are (N, H, W, C), and are where most values differ."""

    def match(one: Array, other: Array) -> bool:
        return one.size > 0 and not (distance(one, other) > tolerance).any()

    if b.itemsize > 1 and match(a, b.byteswap()):
        return "the bytes of each value are swapped; check --endian"
    if b.shape[3] >= 3 and match(a[..., :3], b[..., 2::-1]):
        return "the first and third channels are swapped, as between RGB and BGR"
    if b.dtype.kind in "if" and match(a, -b):
        return "the signs are opposite; check --flip"
    # A filter's border does not move with the picture, so the rim is left out.
    rim_y, rim_x = (min(max(size // 4, 1), 3) if size > 2 else 0 for size in a.shape[1:3])
    height, width = a.shape[1] - 2 * rim_y, a.shape[2] - 2 * rim_x

    def inner(values: Array, y: int = 0, x: int = 0) -> Array:
        return values[:, rim_y + y : rim_y + y + height, rim_x + x : rim_x + x + width]

    for (y, x), direction in _SHIFTS.items() if not match(inner(a), inner(b)) else ():
        if abs(y) <= rim_y and abs(x) <= rim_x and match(inner(a), inner(b, y, x)):
            return f"the second is the first shifted one pixel {direction}; check the anchor and --offset"
    return None


def _paint(picture: Array, frame: Array | None, differs: Array) -> None:
    if frame is not None:
        grey = np.nan_to_num(frame.real.astype(np.float64), posinf=0, neginf=0).mean(2)
        white = 255 if frame.itemsize == 1 else np.abs(grey).max() or 1
        picture[...] = (np.abs(grey) / white * 110)[..., None]
    picture[differs] = 255, 0, 0
