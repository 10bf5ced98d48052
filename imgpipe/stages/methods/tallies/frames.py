"""Makes the tables with rows for each frame and channel: their statistics, and their histograms."""

import functools

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.cells import CellMoments
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.tables import Columns, Table
from imgpipe.graph.types import FLOAT64, FRAME, RESULT, UINT16, Array, Box, Range, X, Y
from imgpipe.messages.notes import note
from imgpipe.stages.methods.tallies import moments, whole_bins
from imgpipe.stages.methods.tallies.moments import Coding, Moments, Tally, as_words, floats_of
from imgpipe.stages.methods.tallies.places import Places, with_all_channels
from imgpipe.toolkit import missing, statistics
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.sharing import swept


def table(given: Image, percents: tuple[float, ...], is_per_stack: bool) -> Table:
    """Gives the table of the count, extremes, mean, spread and percentiles of each frame or stack, by channel.

    The device sums up each cell of pixels. Percentiles read the image again, and travel after each cell's sums.
    """
    image = with_all_channels(given)
    places, (coding, node) = Places.of(image, None if is_per_stack else ()), Coding.of(image)
    cells = CellMoments.of(node)
    sums = [build.swap(build.pick(cells, RESULT, at, at + 1), RESULT, X) for at in range(node.shape.results)]
    found = statistics.each_percentile(image, percents, (Y, FRAME) if is_per_stack else (Y,)) if percents else []
    words = [*sums, *(as_words(each.real(FLOAT64)) for each in found)]
    names = *places.names, *moments.NAMES, *(f"p{percent:.10g}" for percent in percents)
    summary = functools.partial(_FrameTally, places, coding, len(percents))
    return Table(names, build.join(words, RESULT), summary)


class _FrameTally(Tally):
    """Merges the sums of the cells of each frame or stack into one row for each channel."""

    def __init__(self, places: Places, coding: Coding, percentiles: int) -> None:
        super().__init__()
        self._places, self._coding = places, coding
        self._percentiles = np.empty((percentiles, places.total))

    def moments_of(self, box: Box, values: Array) -> Moments:
        numbers = self._places.numbers(range(box[FRAME].start, box[FRAME].stop))
        frames, results, channels, cells, _ = values.shape
        results //= CellMoments.WORDS + len(self._percentiles)
        sums, found = np.split(values[..., 0], [results * CellMoments.WORDS], RESULT)
        self._percentiles[:, numbers] = floats_of(
            found[..., 0].reshape(frames, len(self._percentiles), results, channels).swapaxes(0, 1)
        )
        words = np.moveaxis(sums.reshape(frames, results, -1, channels, cells), 2, 0).reshape(CellMoments.WORDS, -1)
        low, high = self._coding.decoded(words[:2])
        return Moments(numbers.repeat(cells), low, high, floats_of(words[2:4]), words[4:])

    def columns_of(self, total: Moments) -> Columns:
        numbers = total.rows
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
    bin_width = high / bins - low / bins if values.range.peak > 1e300 else (high - low) / bins
    # The guess may be off by one, where a value is within rounding of an edge.
    guess = ((values - low) / bin_width).apply("floor").combine("min", bins - 1)
    index = (
        guess
        - (guess * bin_width + low).combine("above", values)
        + values.combine("at_least", (guess + 1) * bin_width + low)
    )
    is_finite = abs(values).combine("above", -1) - abs(values).combine("equal", np.inf)
    numbers = build.saturate(keys.where(is_finite.node, index.combine("min", bins - 1).node, build.scalar(0.0)), UINT16)
    counts = swept(Histogram.of(build.bounded(numbers, Range(0, bins - 1))), "sum", axes)
    sums = (
        swept(build.bounded(build.saturate(each, UINT16), Range(0, 1)), "sum", (X, *axes))
        for each in (is_finite.node, statistics.is_present(values.node))
    )
    words = build.join(list(map(as_words, (low.node, bin_width.node, high.node, *sums, counts))), X)
    return Table.of((*places.names, "low", "high", "count"), words, functools.partial(_bins, places))


def _bins(places: Places, words: Array) -> Columns:
    """Turns the words of `histogram` into its columns: the place, the two edges and the count of each bin."""
    numbers = places.numbers(range(len(words))).ravel()
    words = words.reshape(len(numbers), -1)[numbers.argsort()]
    (low, bin_width, high), (finite, present), counts = floats_of(words[:, :3]).T, words[:, 3:5].T, words[:, 5:]
    counts[:, 0] -= counts.sum(1) - finite  # all others were put there
    if (present > finite).any():
        note("infinite", "the histogram leaves out infinite values; hold them to a range first, with min and max")
    edges = np.c_[np.arange(counts.shape[1]) * bin_width[:, None] + low[:, None], high]
    return [
        *places.columns(np.arange(len(numbers)).repeat(counts.shape[1])),
        *map(np.ravel, (edges[:, :-1], edges[:, 1:], counts)),
    ]
