"""Declares `clahe`, which evens out local contrast. A tile here is a rectangle with a histogram of its own."""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.tiles import TileCounts, TileCurves
from imgpipe.graph.types import FLOAT32, FLOAT64, RESULT, UINT8, UINT16, Range, X, Y, is_integer, type_range
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.stages.colour import plain_luma
from imgpipe.toolkit import kinds, statistics
from imgpipe.toolkit.collapsing import is_scaled_to_white
from imgpipe.toolkit.coordinates import counted_up
from imgpipe.toolkit.declare import Reads, stage
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.rounding import to_whole
from imgpipe.toolkit.sharing import shared_axes

FAMILY = "Restoring"

# Up to this many channels and results of a frame go side by side.
_MOST_PLANES = 16
_ZERO, _HALF = build.scalar(0.0), build.scalar(0.5)


@stage("--clip 3", keeps=Keeps.AS_FILTER, reads=Reads.WHOLE)
def clahe(
    image: Image,
    *,
    tiles: Annotated[tuple[int, int], kinds.SQUARE, "How many tiles lie across and down."] = (8, 8),
    clip: Annotated[float, "No bin may hold more than so many times its even share. 0 is no limit."] = 2,
    bins: Annotated[int, kinds.STEP, "They divide the range of values evenly."] = 256,
) -> Image:
    """Even out local contrast, by contrast-limited adaptive histogram equalisation.

    It spreads values over 0..white, or if white is not known over their own range in each frame or volume. On grey
    uint8 it is within one level of OpenCV's. Deeper types go between bins, and so keep their gradations. On RGB, the
    change of gray is added to each channel; other channels go by themselves. NaN stays, and is not counted.
    """
    if clip < 0:
        raise UsageError(f"--clip must be 0 or more, not {clip}")
    most = limits.HISTOGRAM_BINS if image.node.range.finite else limits.HISTOGRAM_BINS - 1
    if not 2 <= bins <= most:
        raise UsageError(f"--bins must be from 2 to {most}, not {bins}")
    if tiles[0] * tiles[1] * bins > limits.TILE_BINS:
        raise UsageError(
            f"{tiles[0]}x{tiles[1]} tiles of {bins} bins are past the limit of 2^24; --tiles is their number"
        )
    if max(image.shape[-2:]) > limits.WARPED_SIDE:
        raise UsageError(f"{image.shape} is past the limit of 2^24 a side")
    grey = plain_luma(image) if image.is_rgb else image
    if is_scaled_to_white(image) and (image.pixel_type.kind != "i" or image.range.low >= 0):
        equalised = _each_equalised(grey, tiles, clip, bins)
    else:
        equalised = _within_range_of(image, grey, bins - 1, lambda levels: _each_equalised(levels, tiles, clip, bins))
    return image + (equalised - grey) if image.is_rgb else equalised


def _within_range_of(image: Image, grey: Image, top: int, work: Callable[[Image], Image]) -> Image:
    """Stretches `grey` from the image's own range to the levels 0..`top`, does the work, and scales it back."""
    ends = statistics.extremes(image.node, shared_axes(image, "volume"))
    # Halves, since the whole range of a float type would overflow.
    low, high = (build.apply("mul", image.following(end).real(FLOAT64), _HALF, dtype=FLOAT64) for end in ends)
    values = grey.real(grey.precision)
    dtype, is_finite = max(values.dtype, FLOAT32), values.range.finite
    low, span = (build.saturate(each, dtype) for each in (low, build.apply("sub", high, low, dtype=FLOAT64)))
    above_low = build.apply("sub", build.apply("mul", values, _HALF, dtype=dtype), low, dtype=dtype)
    shares = build.apply("div", above_low, keys.where(keys.equal(span, _ZERO), _HALF, span), dtype=dtype)
    levels = build.bounded(
        build.apply("mul", shares, build.scalar(float(top)), dtype=dtype), Range(0.0, float(top), is_finite)
    )
    done = (work(grey.holding(levels).typed(UINT16)._replace(maximum=top)) / top).real(dtype)
    halves = build.apply("add", build.apply("mul", done, span, dtype=dtype), low, dtype=dtype)
    found = build.apply("scale", halves, build.scalar(2.0), dtype=dtype)
    return grey.holding(build.bounded(found, build.fitted(image.range, dtype)))


def _each_equalised(grey: Image, tiles: tuple[int, int], clip: float, bins: int) -> Image:
    """Equalises every result and channel of a grey image by itself."""
    if math.prod(planes := grey.shape[RESULT:Y]) > _MOST_PLANES and math.prod(tiles) * bins > math.prod(grey.shape[Y:]):
        # The counts outweigh the pixels then, and strips can only share them out by frames.
        frames = grey.following(build.regroup(grey.node, math.prod(grey.shape[:Y])))
        found = _equalised(frames, tiles, clip, bins)
        return found.following(build.regroup(found.node, grey.shape.frames, *planes))
    results = [_equalised(grey.pick(RESULT, at, at + 1), tiles, clip, bins) for at in range(grey.shape.results)]
    return join(results, RESULT)


def _equalised(image: Image, tiles: tuple[int, int], clip: float, bins: int) -> Image:
    """Equalises an image with one result: counts each tile's values, and takes pixels through the tiles' curves."""
    (across, down), (height, width), top = tiles, image.shape[-2:], image.white
    # As in OpenCV, both sides grow unless both divide evenly.
    right, bottom = (across - width % across, down - height % down) if width % across or height % down else (0, 0)
    tile = (height + bottom) // down, (width + right) // across
    # A whole number stands for the stretch up to the next one.
    offset = 1 if is_integer(image.pixel_type) else 0
    values = _for_tile_curves(image)
    indices = _bin_numbers(image.holding(values), top + offset, bins)
    padded = build.extend(indices, (0, right, 0, bottom), "reflect")
    cells = TileCounts.of(padded, tile, max(int(indices.range.high) + 1, bins))
    counts = build.pick(cells, X, 0, bins)
    if (count := cells.cells_a_tile) > 1:
        counts = build.correlate(counts, np.ones((1, 1, count, 1), int), FLOAT32, stride=(count, 1))
    shares = _cumulative_shares(image.holding(counts), clip, None if cells.shape.width > bins else tile[0] * tile[1])
    dtype = values.dtype if not values.exact else FLOAT32
    curves = build.bounded(build.cast((shares * top).real(dtype), dtype), Range(0.0, float(top)))
    found = Range(0.0, float(top), values.range.finite)
    return image.holding(TileCurves((values, curves), values.shape, dtype, found, tile, bins / (top + offset), offset))


def _for_tile_curves(image: Image) -> Node:
    """Gives the image's values in a type that the back ends take for `TileCurves`: uint8, uint16 or a float."""
    if image.is_whole and image.precision == FLOAT32:
        for dtype in (UINT8, UINT16):
            if type_range(dtype).holds(image.node.range):
                return build.cast(image.node, dtype)
    return image.real(image.precision)


def _bin_numbers(image: Image, span: float, bins: int) -> Node:
    """Gives the bin of each value, where `bins` equal ones cover 0..`span`. NaN gets the number after the last."""
    if image.node.exact:
        scaled = image if span == bins else image.holding(to_whole(image * bins / span, "floor"))
    else:
        # A fraction of an integer type counts as the level that it rounds to.
        scaled = (image + 0.5 if is_integer(image.pixel_type) else image) * (bins / span)
        scaled = scaled.apply("floor").combine("max", 0)
    numbers = scaled.combine("min", bins - 1).node if scaled.node.range.high >= bins else scaled.node
    last = bins - 1
    if not image.node.range.finite:
        numbers, last = keys.where(statistics.is_present(image.node), numbers, build.scalar(float(bins))), bins
    dtype = UINT8 if last < 256 else UINT16
    return numbers if numbers.dtype == dtype else build.bounded(build.saturate(numbers, dtype), Range(0, last))


def _cumulative_shares(counts: Image, clip: float, area: int | None) -> Image:
    """Clips each tile's counts, and gives for each bin the share of the pixels that lie in it or below.

    What is clipped is shared out as OpenCV does: evenly, and the rest to every n-th bin. `area` is the number of pixels
    in a tile, or None if NaN makes that differ between tiles.
    """

    def summed(image: Image, *, running: bool = False) -> Image:
        return image.holding(build.sweep(image.node, "sum", X, running=running))

    def whole(op: str, a: Image, b: Image) -> Image:
        return a.holding(build.apply(op, a.node, b.node))

    bins, numbers = counts.constant(counts.shape.width), counted_up(counts, X)
    total = summed(counts) if area is None else counts.constant(area)
    share = min(clip / counts.shape.width, 1)
    if share and area is not None:
        counts = counts.combine("min", max(int(share * area), 1))
    elif share:
        counts = counts.combine("min", total.holding(to_whole(total * share, "floor")).combine("max", 1))
    running = summed(counts, running=True)
    clipped = total - running.pick(X, counts.shape.width - 1, counts.shape.width)
    clipped = clipped.holding(build.bounded(clipped.node, Range(0, total.node.range.high)))
    each, rest = (whole(op, clipped, bins) for op in ("floor_div", "floor_mod"))
    gap = whole("floor_div", bins, rest.combine("max", 1)).combine("max", 1)
    shared = each * (numbers + 1) + (whole("floor_div", numbers, gap) + 1).combine("min", rest)
    if area is not None:
        return (running + shared) / area
    # A tile with nothing in it changes nothing.
    is_empty = total.combine("equal", 0)
    return (running + shared + is_empty * (numbers + 1)) / (total + is_empty * bins)
