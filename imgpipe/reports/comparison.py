"""Compares two inputs value by value, and guesses at the cause of a difference."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from imgpipe.errors import DataError, UsageError
from imgpipe.graph.types import Array, Box, PixelType, Shape, X, Y, box_shape, type_range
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
    shape, a, b = a.shape, for_boxes(a), for_boxes(b)
    region = region._replace(mask=region.mask and for_boxes(region.mask))
    count, squares, peak, depth = 0, 0.0, 0.0, 0
    first = worst = telling = None
    compared = 0
    for box in region.boxes(shape):
        left, right = (np.moveaxis(each.read(box)[:, 0], 1, 3) for each in (a, b))
        counts = region.counts(box)
        compared += left.size if counts is None else int(counts.sum())
        peak = max(peak, float(np.abs(left[np.isfinite(left)]).max(initial=0))) if a.dtype.kind == "f" else 0
        if picture is None and np.array_equal(left, right):
            continue
        gap = distance(left, right) if counts is None else np.where(counts, distance(left, right), 0)
        differs = gap > tolerance
        with np.errstate(over="ignore"):
            squares += float(np.square(gap).sum())
        if picture is not None:
            _paint(picture[box[3:]], left[0] if box[0].start == 0 else None, np.asarray(differs.any((0, 3))))
        if not (found := int(differs.sum())):
            continue
        count += found
        first = first or _place(box, left, right, gap, int(differs.argmax()))
        if worst is None or gap.max() > float(worst["difference"]):
            worst = _place(box, left, right, gap, int(gap.argmax()))
        if telling is None or found > telling[0]:
            telling = found, left, right
        rows, columns = np.nonzero(differs.any((0, 3)))
        rows, columns = rows + box[3].start, columns + box[4].start
        inward = [
            np.minimum(at, size - 1 - at) for at, size in ((rows, shape.height), (columns, shape.width)) if size > 1
        ]
        depth = max(depth, int(np.min(inward, 0).max()) + 1 if inward else 1)
    if not compared:
        raise DataError("the mask leaves no value to compare; it has to be nonzero where pixels count")
    white = peak if a.dtype.kind == "f" else type_range(pixel_type).high - type_range(pixel_type).low
    psnr = _psnr(white, squares / compared) if squares else math.inf
    hint = _hint(telling[1], telling[2], tolerance) if telling else None
    if count and not hint and depth <= min(_WIDEST_BORDER, min((n for n in shape[3:] if n > 1), default=0) // 4):
        hint = f"only the border differs, to a depth of {depth}; check the border mode"
    if worst and not hint and worst["difference"] == 1:
        hint = "no value is off by more than 1; check the rounding mode"
    facts = {"equal": not count, "values": compared, "differing": count, "tolerance": tolerance}
    return facts | {"first": first, "worst": worst, "psnr": json_number(psnr), "hint": hint}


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
