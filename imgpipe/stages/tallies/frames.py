"""The tables with rows for each frame and channel."""

import functools

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.nodes import Node
from imgpipe.graph.tables import Columns, Table
from imgpipe.graph.types import FLOAT64, FRAME, RESULT, UINT16, Array, Box, Range, X, Y
from imgpipe.notes import note
from imgpipe.stages import missing, statistics
from imgpipe.stages.image import Image
from imgpipe.stages.tallies import moments, whole_bins
from imgpipe.stages.tallies.moments import Coding, Moments, Tally, as_words, floats_of
from imgpipe.stages.tallies.places import Places, with_all_channels

# The results of a row of pixels: its least and greatest value, the two `Moments.powers`, and its count.
_OF_A_ROW = 5


def table(given: Image, percents: tuple[float, ...], is_per_stack: bool) -> Table:
    """The device sums up each row of pixels. Percentiles need passes of their own, and then follow each row."""
    image = with_all_channels(given)
    places, (coding, node) = Places.of(image, None if is_per_stack else ()), Coding.of(image)
    low, high = (build.sweep(node, op, X) for op in ("min", "max"))
    powers = [build.cast(build.sweep(each, "sum", X), FLOAT64) for each in _powers(node, low)]
    count = _width_of(node, low) if node.range.finite else build.sweep(statistics.is_present(node), "sum", X)
    found = statistics.each_percentile(image, percents, (Y, FRAME) if is_per_stack else (Y,)) if percents else []
    parts = [low, high, *powers, count, *(each.real(FLOAT64) for each in found)]
    names = *places.names, *moments.NAMES, *(f"p{percent:.10g}" for percent in percents)
    summary = functools.partial(_FrameTally, places, coding, image.shape.width, len(percents))
    return Table(names, build.join(list(map(as_words, parts)), RESULT), summary)


def _width_of(node: Node, like: Node) -> Node:
    zeros = build.saturate(build.apply("above", like, like, dtype=None if like.exact else like.dtype), UINT16)
    return build.apply("add", zeros, build.scalar(node.shape.width))


def _powers(node: Node, low: Node) -> tuple[Node, Node]:
    if node.exact:
        apart = build.bounded(build.apply("sub", node, low), Range(0, node.range.high - node.range.low))
        # Squares of wider ones would need slow sums of 128 bits.
        apart = apart if apart.range.high < 1 << 20 else build.cast(apart, FLOAT64)
    else:
        apart = build.apply("sub", node, low, dtype=FLOAT64)
        if not node.range.finite:
            apart = keys.where(build.apply("equal", apart, apart, dtype=FLOAT64), apart, build.scalar(0.0))
    return apart, build.apply("mul", apart, apart, dtype=None if apart.exact else FLOAT64)


class _FrameTally(Tally):
    def __init__(self, places: Places, coding: Coding, width: int, percentiles: int) -> None:
        super().__init__()
        self._places, self._coding, self._width = places, coding, width
        self._percentiles = np.empty((percentiles, places.total))

    def moments_of(self, box: Box, values: Array) -> Moments:
        numbers = self._places.numbers(range(box[FRAME].start, box[FRAME].stop))
        parts = np.stack(np.split(values[..., 0], _OF_A_ROW + len(self._percentiles), RESULT))
        self._percentiles[:, numbers] = floats_of(parts[_OF_A_ROW:, ..., 0])
        low, high, first, second, count = parts[:_OF_A_ROW].reshape(_OF_A_ROW, -1)
        return Moments(
            numbers.repeat(values.shape[Y]),
            self._coding.decoded(low),
            self._coding.decoded(high),
            floats_of(np.stack([first, second])),
            np.stack([count, self._width - count]),
        )

    def columns_of(self, total: Moments) -> Columns:
        numbers = total.groups
        return [*self._places.columns(numbers), *total.columns(self._coding), *self._percentiles[:, numbers]]


def histogram(given: Image, bins: int, is_per_stack: bool) -> Table:
    """Counts values in equal bins: with whole edges for whole numbers, and otherwise those of numpy.histogram."""
    image, axes = with_all_channels(given), (Y, FRAME) if is_per_stack else (Y,)
    places = Places.of(image, None if is_per_stack else ())
    known, is_missing = (image, None) if image.node.exact else missing.taken_apart(image)
    if known.is_whole and Coding.of(known)[0].real is None:
        return whole_bins.table(known, is_missing, bins, axes, places)
    values = image.holding(image.real(FLOAT64))
    low, high = (values.holding(each) for each in statistics.extremes(values.node, axes))
    margin = low.combine("equal", high) * 0.5
    low, high = low - margin, high + margin
    step = high / bins - low / bins if values.range.peak > 1e300 else (high - low) / bins
    # The guess may be off by one, where a value is within rounding of an edge.
    guess = ((values - low) / step).apply("floor").combine("min", bins - 1)
    index = guess - (guess * step + low).combine("above", values) + values.combine("at_least", (guess + 1) * step + low)
    is_finite = abs(values).combine("above", -1) - abs(values).combine("equal", np.inf)
    numbers = build.saturate(keys.where(is_finite.node, index.combine("min", bins - 1).node, build.scalar(0.0)), UINT16)
    counts = statistics.swept(Histogram.of(build.bounded(numbers, Range(0, bins - 1))), "sum", axes)
    sums = (
        statistics.swept(build.bounded(build.saturate(each, UINT16), Range(0, 1)), "sum", (X, *axes))
        for each in (is_finite.node, statistics.is_present(values.node))
    )
    parts = build.join(list(map(as_words, (low.node, step.node, high.node, *sums, counts))), X)
    return Table.of((*places.names, "low", "high", "count"), parts, functools.partial(_bins, places))


def _bins(places: Places, words: Array) -> Columns:
    numbers = places.numbers(range(len(words))).ravel()
    words = words.reshape(len(numbers), -1)[numbers.argsort()]
    (low, step, high), (finite, present), counts = floats_of(words[:, :3]).T, words[:, 3:5].T, words[:, 5:]
    counts[:, 0] -= counts.sum(1) - finite  # all others were put there
    if (present > finite).any():
        note("infinite", "the histogram leaves out infinite values; hold them to a range first, with min and max")
    edges = np.c_[np.arange(counts.shape[1]) * step[:, None] + low[:, None], high]
    return [
        *places.columns(np.arange(len(numbers)).repeat(counts.shape[1])),
        *map(np.ravel, (edges[:, :-1], edges[:, 1:], counts)),
    ]
