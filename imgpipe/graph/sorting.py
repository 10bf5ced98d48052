"""Defines the primitive that sorts each pixel's values along one axis, and sums them up."""

import math
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.types import FLOAT64, Range, Span


class Summary(NamedTuple):
    """Says what is taken from sorted integers. With a `sigma` it is their clipped mean, and otherwise two ranks."""

    absent: int | None
    """The integer that stands for an absent value, if any may be. It is above all others."""
    skips: bool = True
    """Whether ranks are those of the values that are present. Otherwise one absent value makes both absent."""
    is_of_floats: bool = False
    """Whether the integers are the `keys` of floats."""
    share: Fraction = Fraction(1, 2)
    sigma: float = 0


@node_class
class Sorted(Node):
    """Sorts the integers along `axis`, and gives their `Summary`."""

    axis: int
    summary: Summary

    schedule = BY_STRIPS

    @classmethod
    def ranks(cls, node: Node, axis: int, share: Fraction, absent: int | None, *, skips: bool) -> Node:
        """Gives two places along the axis: the values just below and just above this share of the way through."""
        summary = Summary(absent, skips, share=share)
        return cls((node,), node.shape.resized(axis, 2), node.dtype, node.range, axis, summary)

    @classmethod
    def clipped_mean(cls, node: Node, axis: int, sigma: float, model: Node, absent: int | None) -> Node:
        """Gives the mean of what astropy's sigma_clip leaves. `node` has the `keys` of the values of `model`."""
        summary = Summary(absent, is_of_floats=not model.exact, sigma=sigma)
        values = Range(float(model.range.low), float(model.range.high), finite=False)
        return cls((node,), node.shape.resized(axis, 1), FLOAT64, values, axis, summary)

    @property
    def count(self) -> int:
        """Gives how many values are sorted for each pixel."""
        return self.inputs[0].shape[self.axis]

    @property
    def fields(self) -> tuple[int, ...]:
        """Gives the integers of a `SortedSummary` in kernels/shared/sorted_lines.h."""
        absent, skips, is_of_floats, share, _ = self.summary
        return absent is not None, skips, is_of_floats, share.numerator, share.denominator

    @property
    def absent(self) -> bytes:
        """Gives the mark of an absent value, whose first bytes are that mark in any narrower type."""
        return (self.summary.absent or 0).to_bytes(16, "little", signed=True)

    @property
    def key(self) -> Hashable:
        return self.axis, self.summary

    @property
    def cost(self) -> float:
        (inner,) = self.inputs
        sorting = (8 + math.log2(self.count) ** 2 / 4) * max(inner.dtype.itemsize, 2) / max(self.dtype.itemsize, 2)
        return inner.shape.size * (sorting + (20 if self.summary.sigma else 0))

    @property
    def reproducible(self) -> bool:
        return self.exact

    @property
    def stored(self) -> tuple[Node, ...]:
        return self.inputs

    def treats_alike(self, axis: int) -> bool:
        return axis != self.axis

    def details(self) -> Iterator[str]:
        sigma, share = self.summary.sigma, self.summary.share
        which = f"the mean within {sigma:.6g} sigma" if sigma else f"percentile {float(100 * share):.6g}"
        yield f"{which} of {self.count} sorted values"

    def covering(self, axis: int, span: Span) -> Span:
        return (0, self.shape[axis]) if axis == self.axis else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        return self._aligned(axis, (0, self.count) if axis == self.axis else span)
