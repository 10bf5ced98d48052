"""Finds a frame's extremes, percentiles and Otsu's level, as nodes that broadcast over it."""

import functools
import math
from fractions import Fraction

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, INT64, RESULT, UINT16, Range, Shape, X

BINS = 1 << 16
_DIGIT_BITS = 16


def _op(name: str, *operands: Node | float) -> Node:
    nodes = [each if isinstance(each, Node) else build.scalar(each) for each in operands]
    return build.apply(name, *nodes, dtype=None if all(node.exact for node in nodes) else FLOAT64)


def _swept(node: Node, op: str, axes: tuple[int, ...]) -> Node:
    return functools.reduce(lambda lines, axis: build.sweep(lines, op, axis), axes, node)


def _finite(node: Node) -> Node:
    return node if node.range.finite else build.apply("finite_or_nan", node, dtype=max(node.dtype, FLOAT32))


def extremes(node: Node, axes: tuple[int, ...]) -> tuple[Node, Node]:
    """Over the rows and these further `axes`, and without NaN and infinities."""
    finite, count = _finite(node), node.shape.results
    both = build.join([build.sweep(finite, op, X) for op in ("min", "max")], RESULT)
    lows, highs = (build.pick(both, RESULT, first, first + count) for first in (0, count))
    return _swept(lows, "min", axes), _swept(highs, "max", axes)


def _running_counts(values: Node, axes: tuple[int, ...]) -> Node:
    return build.sweep(_swept(Histogram.of(values), "sum", axes), "sum", X, running=True)


def percentiles(node: Node, share: Fraction, axes: tuple[int, ...]) -> tuple[Node, Node]:
    """The values that have this share of the others below them, and above them. Both go 16 bits at a time."""
    ordered = keys.keys(_finite(node))
    if node.range.finite:
        last: Node = build.scalar(math.prod(node.shape[axis] for axis in (X, *axes)) - 1)
    else:
        last = _op("sub", _swept(_op("sub", 1, keys.is_nan(ordered)), "sum", (X, *axes)), 1)
    outside = _op("floor_div", _op("mul", last, share.numerator), share.denominator)
    offsets = _op("sub", ordered, ordered.range.low) if ordered.range.low else ordered
    highest = (int(offsets.range.high).bit_length() - 1) // _DIGIT_BITS * _DIGIT_BITS
    first, *later = range(highest, -1, -_DIGIT_BITS) or [0]

    def leading(shift: int) -> Node:
        return _op("floor_div", offsets, 1 << shift) if shift else offsets

    def digit(counts: Node, rank: Node) -> Node:
        below = build.sweep(_op("above", _op("add", rank, 1), counts), "sum", X)
        return _op("min", below, counts.shape.width - 1)

    def value(rank: Node) -> Node:
        found = digit(first_counts, rank)
        for shift in later:  # values with other leading digits fall into the first bin or the last
            start = _op("mul", found, BINS)
            counts = _running_counts(build.saturate(_op("sub", leading(shift), start), UINT16), axes)
            found = _op("add", start, digit(counts, rank))
        return keys.values_like(build.saturate(_op("add", found, ordered.range.low), ordered.dtype), node)

    first_counts = _running_counts(leading(first), axes)
    return value(outside), value(_op("sub", last, outside))


def otsu_level(values: Node, axes: tuple[int, ...]) -> Node:
    """For whole numbers below `BINS`: the first level that gives the two sides the most variance between them."""
    counts = _swept(Histogram.of(values), "sum", axes)
    bins, shape = counts.shape.width, Shape(width=counts.shape.width)
    levels = build.source(shape, INT64, np.arange(bins, dtype=INT64).reshape(shape), Range(0, bins - 1))
    below, moments = (build.sweep(each, "sum", X, running=True) for each in (counts, _op("mul", counts, levels)))
    count, moment = (build.pick(each, X, bins - 1, bins) for each in (below, moments))
    gap = build.cast(_op("sub", _op("mul", moments, count), _op("mul", moment, below)), FLOAT64)
    variance = _op("div_or_zero", _op("mul", gap, gap), _op("mul", below, _op("sub", count, below)))
    is_less = build.saturate(_op("above", build.sweep(variance, "max", X), variance), UINT16)
    return build.sweep(_op("add", levels, _op("mul", is_less, bins)), "min", X)
