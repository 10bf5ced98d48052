"""Makes the histogram of whole numbers. Its edges are whole, so that each bin stands for equally many of them."""

import functools

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.nodes import Node
from imgpipe.graph.tables import Columns, Table
from imgpipe.graph.types import FLOAT64, INT64, UINT16, Array, Range, X, is_integer, type_range
from imgpipe.stages.methods.tallies.moments import as_words
from imgpipe.stages.methods.tallies.places import Places
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.operations import whole_op
from imgpipe.toolkit.sharing import swept

# An edge may have 65 bits, so it travels as two words, of which the second has this many.
_LOW_BITS = 32


def table(image: Image, is_missing: Node | None, bins: int, axes: tuple[int, ...], places: Places) -> Table:
    """Gives the table of a histogram, with the narrowest bins that hold all values.

    They start at the least value, or lower if they would then end past the type: 256 bins of uint8 are its levels.
    """
    node, (least, most) = image.node, image.node.range.ends

    def filled(fill: Node) -> Node:
        return node if is_missing is None else keys.where(is_missing, fill, node)

    high = swept(filled(build.scalar(least)), "max", (X, *axes))
    low = whole_op("min", swept(filled(build.scalar(most)), "min", (X, *axes)), high)
    width = whole_op("add", whole_op("floor_div", whole_op("max", whole_op("sub", high, low), 0), bins), 1)
    start, held = low, type_range(image.pixel_type)
    if is_integer(image.pixel_type) and held.holds(node.range):
        start = whole_op(
            "max", whole_op("min", low, whole_op("sub", held.high + 1, whole_op("mul", width, bins))), held.low
        )
    numbers = whole_op("sub", filled(start), start)
    if most - least >= bins:
        numbers = whole_op("floor_div", numbers, width)
    numbers = build.bounded(build.saturate(numbers, UINT16), Range(0, bins - 1))
    counts = swept(Histogram.of(numbers), "sum", axes)
    missing = whole_op("above", low, high)  # none
    if is_missing is not None:
        flags = whole_op("max", is_missing, whole_op("above", node, most))  # with one for each value, if they broadcast
        missing = swept(build.bounded(flags, Range(0, 1)), "sum", (X, *axes))
    halves = [whole_op(op, each, 1 << _LOW_BITS) for each in (start, width) for op in ("floor_div", "floor_mod")]
    words = build.join(list(map(as_words, (*halves, missing, counts))), X)
    return Table.of((*places.names, "low", "high", "count"), words, functools.partial(_columns, places))


def _columns(places: Places, words: Array) -> Columns:
    """Turns the words of `table` into its columns: the place, the two edges and the count of each bin."""
    numbers = places.numbers(range(len(words))).ravel()
    words = words.reshape(len(numbers), -1)[numbers.argsort()]
    starts, widths = ((words[:, [at]].astype(object) << _LOW_BITS) + words[:, [at + 1]] for at in (0, 2))
    missing, counts = words[:, 4], words[:, 5:]
    counts[:, 0] -= missing  # they were put there
    bins = counts.shape[1]
    if max(np.abs(starts).max(), widths.max() * bins) < 1 << 62:
        edges = starts.astype(INT64) + widths.astype(INT64) * np.arange(bins + 1)
    else:
        edges = (starts + widths * np.arange(bins + 1).astype(object)).astype(FLOAT64)
    return [
        *places.columns(np.arange(len(numbers)).repeat(bins)),
        *map(np.ravel, (edges[:, :-1], edges[:, 1:], counts)),
    ]
