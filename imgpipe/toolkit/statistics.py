"""Finds a frame's extremes, mean, percentiles and Otsu's level, as nodes that broadcast over it."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, INT64, RESULT, UINT8, UINT16, Range, Shape, X, Y
from imgpipe.graph.values import Scalar
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.selection import Place, selected
from imgpipe.toolkit.sharing import Axes, count_along, swept


def _op(name: str, *operands: Node | float) -> Node:
    nodes = [each if isinstance(each, Node) else build.scalar(each) for each in operands]
    found = build.apply(name, *nodes, dtype=None if all(node.exact for node in nodes) else FLOAT64)
    if all(isinstance(node, Scalar) for node in nodes):
        return build.scalar(nodes[0].range.low % nodes[1].range.low if name == "floor_mod" else found.range.low)
    return found


def _finite(node: Node) -> Node:
    return node if node.range.finite else build.apply("finite_or_nan", node, dtype=max(node.dtype, FLOAT32))


def extremes(node: Node, axes: Axes) -> tuple[Node, Node]:
    """Gives the least and the greatest finite value, over the columns and these further `axes`."""
    finite, count = _finite(node), node.shape.results
    both = build.join([build.sweep(finite, op, X) for op in ("min", "max")], RESULT)
    lows, highs = (build.pick(both, RESULT, first, first + count) for first in (0, count))
    return swept(lows, "min", axes), swept(highs, "max", axes)


def running_counts(values: Node, axes: Axes) -> Node:
    """Gives, in column v, how many of these whole numbers are at most v."""
    return build.sweep(swept(Histogram.of(values), "sum", axes), "sum", X, running=True)


def _present_count(node: Node, axes: Axes) -> Node:
    """Counts the values that are not NaN."""
    if node.range.finite:
        return build.scalar(count_along(node, (X, *axes)))
    return swept(is_present(node), "sum", (X, *axes))


def is_present(node: Node) -> Node:
    """Gives 1 where floats are not NaN, and elsewhere 0."""
    flags = build.saturate(build.apply("equal", node, node, dtype=max(node.dtype, FLOAT32)), UINT8)
    return build.bounded(flags, Range(0, 1))


def percentiles(node: Node, share: Fraction, axes: Axes) -> tuple[Node, Node]:
    """Gives the finite value that has this share of the others below it, and the one that has it above."""
    low, high = selected(node, [Place(share, False), Place(1 - share, True)], axes, skips_infinite=True).values
    return low, high


def share_of(percent: float) -> Fraction:
    """Gives a percentile as an exact share from 0 to 1, and refuses one outside 0 to 100."""
    if not 0 <= percent <= 100:
        raise UsageError(f"a percentile must be from 0 to 100, not {percent}")
    return Fraction(percent).limit_denominator(10**6) / 100


def between(low: Image, high: Image, share: Image) -> Image:
    """Gives the value that lies this `share` of the way from `low` to `high`."""
    found = low + (high - low) * share
    if low.node.range.finite:
        return found
    # The difference from an infinity is of no use.
    is_low = share.combine("equal", 0).combine("max", low.combine("equal", high))
    return low.where(is_low, (low + high).where(low.combine("equal", -math.inf), found))


def each_percentile(image: Image, percents: Sequence[float], axes: Axes) -> list[Image]:
    """Gives percentiles as NumPy's nanpercentile does, over the columns and these further `axes`."""
    shares = list(map(share_of, percents))
    found, last = selected(image.node, [Place(share, side) for share in shares for side in (False, True)], axes)

    def one(share: Fraction, below: Node, above: Node) -> Image:
        rest = _op("floor_mod", _op("mul", last, share.numerator), share.denominator)
        if rest.range.high == 0:
            return image.following(below)
        ends = map(image.following, (below, above))
        low, high = (each if each.node.exact else each.holding(each.real(FLOAT64)) for each in ends)
        return between(low, high, image.holding(rest, share.denominator))

    return list(map(one, shares, found[::2], found[1::2]))


def without_nan(image: Image) -> Image:
    """Gives the image with 0 in the place of NaN."""
    if image.node.range.finite:
        return image
    return image.following(keys.where(is_present(image.node), image.node, build.scalar(0.0)))


def _mean(image: Image) -> Image:
    sums = image.following(swept(without_nan(image).node, "sum", (X, Y)))
    return sums / image.holding(_present_count(image.node, (Y,)))


def _std(image: Image) -> Image:
    """Gives each frame's standard deviation.

    It squares the differences from the mean, since squares of large values would drown their spread.
    """
    values, mean = (each.holding(each.real(FLOAT64)) for each in (image, _mean(image)))
    apart = values - mean
    squares = apart * apart
    if not image.node.range.finite:
        squares = squares.holding(keys.where(is_present(image.node), squares.node, build.scalar(0.0)))
    variance = image.holding(swept(squares.node, "sum", (X, Y))) / image.holding(_present_count(image.node, (Y,)))
    return image.holding(build.apply("sqrt", variance.real(FLOAT64), dtype=FLOAT64))


def _extreme(op: str, image: Image) -> Image:
    return image.following(swept(image.node, op, (X, Y)))


# Each gives one value for each frame and channel, and leaves NaN out.
SUMMARIES: dict[str, Callable[[Image], Image]] = {
    "mean": _mean,
    "std": _std,
    "min": functools.partial(_extreme, "min"),
    "max": functools.partial(_extreme, "max"),
}


def _bin_numbers(bins: int) -> Node:
    shape = Shape(width=bins)
    return build.source(shape, INT64, np.arange(bins, dtype=INT64).reshape(shape), Range(0, bins - 1))


def counts_of(values: Node, left_out: Node | None, axes: Axes) -> Node:
    """Gives the histogram of whole numbers below 65536. Those with the flags `left_out` are 0, and are not counted."""
    counts = swept(Histogram.of(values), "sum", axes)
    if left_out is None:
        return counts
    extra = _op("mul", _op("equal", _bin_numbers(counts.shape.width), 0), swept(left_out, "sum", (X, *axes)))
    return build.bounded(_op("sub", counts, extra), Range(0, counts.range.high))


def otsu_level(counts: Node) -> Node:
    """Gives the first level of a histogram that gives the two sides the most variance between them."""
    levels = _bin_numbers(bins := counts.shape.width)
    below, moments = (build.sweep(each, "sum", X, running=True) for each in (counts, _op("mul", counts, levels)))
    count, moment = (build.pick(each, X, bins - 1, bins) for each in (below, moments))
    gap = build.cast(_op("sub", _op("mul", moments, count), _op("mul", moment, below)), FLOAT64)
    variance = _op("div_or_zero", _op("mul", gap, gap), _op("mul", below, _op("sub", count, below)))
    is_less = build.saturate(_op("above", build.sweep(variance, "max", X), variance), UINT16)
    return build.sweep(_op("add", levels, _op("mul", is_less, bins)), "min", X)
