"""Finds Li's level and the triangle's from a histogram, as scikit-image does."""

import math

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.histogram import MOST_BINS
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import FLOAT64, INT64, UINT16, Array, Range, X
from imgpipe.toolkit import missing, statistics
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.sharing import Axes

# The triangle takes fractional values in this many bins.
_TRIANGLE_BINS = 256
# Li's iteration settles in a few dozen rounds.
_MOST_ROUNDS = 1000


def above_level(image: Image, method: str, axes: Axes) -> Image:
    """Gives 1 where a value is above the level that li or triangle finds for the values along these `axes`."""
    known, is_nan = (image, None) if image.node.exact else missing.taken_apart(image)
    if known.is_whole and known.range.high - known.range.low < MOST_BINS:
        levels, left_out = missing.zeroed(known - int(known.range.low), is_nan).node, is_nan
        levels = build.bounded(levels, Range(0, int(known.range.high - known.range.low)))
    else:
        levels, left_out = _in_fine_bins(image, axes, is_whole=known.is_whole)
    counts = build.saturate(statistics.counts_of(levels, left_out, axes), INT64)
    schedule, settings = Whole((X,), bytes_a_value=32), (method, known.is_whole)
    function = ArrayFunction(
        f"the {method} level", _find_levels, schedule, cost=20, settings=settings, reproducible=True
    )
    level = ArrayWork.of(function, [counts], INT64, Range(0, MOST_BINS), counts.shape._replace(width=1))
    above = image.holding(build.apply("above", levels, level))
    if known.is_whole or image.node.range.finite:
        return above
    return above.combine("max", image.holding(keys.equal(image.node, build.scalar(math.inf))))


def _in_fine_bins(image: Image, axes: Axes, *, is_whole: bool) -> tuple[Node, Node | None]:
    """Gives each value's bin among 2^16 from the least up, and the flags of those that are not finite, in bin 0."""
    values = image.holding(image.node)
    low, high = (values.holding(each) for each in statistics.extremes(values.node, axes))
    # Halves keep the differences of the largest floats finite.
    values, low, high = (
        each if each.node.exact else each.holding(build.cast(each.node, FLOAT64)) * 0.5 for each in (values, low, high)
    )
    apart, span = (each.holding(each.real(FLOAT64)) for each in (values - low, high - low))
    if is_whole:  # a bin holds one number, as long as there is room
        span = span.combine("max", MOST_BINS if values.node.exact else MOST_BINS / 2)
    bins = (apart.apply("div_or_zero", span) * MOST_BINS).apply("floor").node
    if image.node.range.finite:
        return build.saturate(bins, UINT16), None
    left_out = missing.is_nan(build.apply("finite_or_nan", values.node, dtype=FLOAT64))
    return build.saturate(keys.where(left_out, build.scalar(0.0), bins), UINT16), left_out


def _find_levels(device: ArrayDevice, out: Array, counts: Array, method: str, is_whole: bool) -> None:
    """Writes each histogram's level to `out`. The host works them out, so that all devices agree."""
    counts, levels = device.on_host(counts), np.zeros(out.shape, INT64)
    for place in np.ndindex(out.shape[:X]):
        if not len(used := np.flatnonzero(counts[place])):
            continue
        own, levels[place] = counts[place][used[0] : used[-1] + 1], used[0]
        if len(own) > 1:
            levels[place] += _li(own) if method == "li" else _triangle(own) if is_whole else _coarse_triangle(own)
    out[...] = device.xp.asarray(levels)


def _li(counts: Array) -> int:
    """Gives Li's level: it moves to the logarithmic mean of the two sides' means, until it stays within half a bin."""
    below, sums = counts.cumsum(), (counts * np.arange(len(counts))).cumsum()
    level = sums[-1] / below[-1]
    for _ in range(_MOST_ROUNDS):
        at = min(int(level), len(counts) - 2)
        dark, bright = sums[at] / below[at], (sums[-1] - sums[at]) / (below[-1] - below[at])
        if not dark:
            break
        before, level = level, (bright - dark) / math.log(bright / dark)
        if abs(level - before) <= 0.5:
            break
    return int(level)


def _triangle(counts: Array) -> int:
    """Gives the bin that lies furthest below the line from the peak to the end of the longer tail."""
    peak, last = int(counts.argmax()), len(counts) - 1
    falls = peak < last - peak
    tail = counts[:peak:-1] if falls else counts[:peak]
    found = int((float(counts[peak]) * np.arange(len(tail)) - float(len(tail)) * tail).argmax())
    return last - found if falls else found


def _coarse_triangle(counts: Array) -> int:
    """Finds the triangle's level among fewer, wider bins, and gives the fine bin in the middle of that one."""
    width = MOST_BINS // _TRIANGLE_BINS
    return _triangle(np.add.reduceat(counts, np.arange(0, len(counts), width))) * width + width // 2 - 1
