"""Finds values of given ranks exactly, by counting the digits of their keys from the highest down.

All ranks share each round over the values, and a round is a sum of histograms, so it may be cut anywhere.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.histogram import DIGIT_BITS, MOST_BINS, MOST_STARTS, Histogram
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, INT32, INT64, RESULT, DType, Range, Shape, X, exact_type, spans
from imgpipe.toolkit.operations import whole_op
from imgpipe.toolkit.sharing import Axes, count_along, swept


class Place(NamedTuple):
    """Names the value just below a share of the way through the sorted ones, or the one just above."""

    share: Fraction
    is_above: bool


class Selected(NamedTuple):
    """Holds the values that were found at some places in the sorted order."""

    values: list[Node]
    """One for each place. They are NaN where no value takes part."""
    last: Node
    """The rank of the greatest value that takes part, or 0."""


def selected(node: Node, places: Sequence[Place], axes: Axes, *, skips_infinite: bool = False) -> Selected:
    """Gives the values at these places, over the columns and these further `axes`. NaN takes no part."""
    if (count := node.shape.results) > 1:  # the places need that axis
        pieces = (build.pick(node, RESULT, at, at + 1) for at in range(count))
        values, lasts = zip(
            *(selected(each, places, axes, skips_infinite=skips_infinite) for each in pieces), strict=True
        )
        last = lasts[0] if node.range.finite else build.join(list(lasts), RESULT)
        return Selected([build.join(list(each), RESULT) for each in zip(*values, strict=True)], last)
    search = _Search(node, axes, skips_infinite)
    distinct, found = list(dict.fromkeys(places)), dict[Place, Node]()
    for start, stop in spans(len(distinct), MOST_STARTS):
        together = search.values(distinct[start:stop])
        found |= {place: build.pick(together, RESULT, at, at + 1) for at, place in enumerate(distinct[start:stop])}
    return Selected([found[place] for place in places], search.last)


def _along_results(numbers: Sequence[int]) -> Node:
    shape = Shape(results=len(numbers))
    return build.source(shape, INT64, np.array(numbers, INT64).reshape(shape), Range(min(numbers), max(numbers)))


class _Search:
    """Searches a node's values for ranks, a digit at a time. It counts the first digit once, for any ranks."""

    def __init__(self, node: Node, axes: Axes, skips_infinite: bool) -> None:
        self._model, self._axes, self._skips_infinite = node, axes, skips_infinite
        ordered = keys.keys(node)
        low, high = map(int, ordered.range.ends)
        self._ordered, self._shift = ordered, 0
        if high - low < MOST_BINS:
            self._start = low
            self._counts = swept(Histogram.of(whole_op("sub", node, low) if low else node), "sum", axes)
        else:
            self._key_type: DType = (
                ordered.dtype
                if ordered.dtype in (INT32, INT64)
                else max(exact_type(ordered.range), INT32, key=lambda each: each.itemsize)
            )
            self._values = build.cast(node, self._key_type if node.exact else max(node.dtype, FLOAT32))
            self._shift = (high - low).bit_length() - DIGIT_BITS
            self._start = low >> self._shift
            start = build.saturate(whole_op("add", _along_results([0]), self._start), self._key_type)
            self._counts = self._counted(start, self._shift, (high >> self._shift) - self._start + 1)
        self._running = build.sweep(self._counts, "sum", X, running=True)
        if node.range.finite:
            self.last: Node = build.scalar(count_along(node, (X, *axes)) - 1)
        else:
            bins, most = self._counts.shape.width, count_along(node, (X, *axes))
            last = whole_op("max", whole_op("sub", build.pick(self._running, X, bins - 1, bins), 1), 0)
            self.last = build.bounded(last, Range(0, most - 1))

    def _counted(self, starts: Node, shift: int, bins: int) -> Node:
        """Gives, for each of the `starts`, a histogram of the keys less their `shift` low bits, from that start on."""
        counts = Histogram.of_digits(self._values, starts, shift, bins, skips_infinite=self._skips_infinite)
        return swept(counts, "sum", self._axes)

    def values(self, places: Sequence[Place]) -> Node:
        """Gives the values at these places, as one result for each."""
        numerators, denominators = zip(*(place.share.as_integer_ratio() for place in places), strict=True)
        raises = [(place.share.denominator - 1) * place.is_above for place in places]
        scaled = whole_op("add", whole_op("mul", self.last, _along_results(numerators)), _along_results(raises))
        ranks = build.bounded(
            whole_op("floor_div", scaled, _along_results(denominators)), Range(0, self.last.range.high)
        )
        counts, running, shift = self._counts, self._running, self._shift
        starts: Node = build.scalar(self._start)
        while True:
            is_below = whole_op("at_least", ranks, running)
            found = whole_op("add", starts, whole_op("min", build.sweep(is_below, "sum", X), counts.shape.width - 1))
            if not shift:
                break
            below = build.sweep(whole_op("mul", is_below, counts), "sum", X)
            ranks = build.bounded(whole_op("sub", ranks, below), ranks.range)
            bits = min(shift, DIGIT_BITS)
            starts, shift = build.saturate(whole_op("mul", found, 1 << bits), self._key_type), shift - bits
            counts = self._counted(starts, shift, 1 << bits)
            running = build.sweep(counts, "sum", X, running=True)
        chosen = build.bounded(build.saturate(found, self._ordered.dtype), self._ordered.range)
        return keys.values_like(chosen, self._model)
