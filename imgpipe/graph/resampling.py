"""Defines the primitive that changes a frame's scale."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.taps import MOST_FLOAT32_TAPS
from imgpipe.graph.types import FLOAT64, INT64, Array, DType, Range, Span, Y, ceil_div
from imgpipe.machine import cache

# No method's weights add up to more than this in size, along one axis.
GAIN = 1.6
_MILESTONE = 1 << 12
# Means of pixels may stand in for them as long as they are still shrunk this many times, which keeps aliasing slight.
_LEAST_SHRINKING = 2


def cubic(x: Array) -> Array:
    """Gives the weight of Keys' cubic at distances of up to 2."""
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


# How far each reaches, and its value at a distance below that.
_SHAPES: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "linear": (1, lambda x: 1 - x),
    "cubic": (2, cubic),
    "lanczos": (3, lambda x: np.where(x % 1 == 0, x == 0, np.sinc(x) * np.sinc(x / 3))),
}


def _centres(first: float, step: float, count: int) -> Array:
    """Gives the centres of `count` pixels by adding up steps, as Pillow does.

    The rounding of those sums decides where a centre lies just between two pixels.
    """
    return np.cumsum(np.r_[first, np.full(count - 1, step)])


@cache.kept
def _milestones(before: int, after: int) -> list[float]:
    """Gives every `_MILESTONE`-th centre, from which the others follow."""
    found = [0.5 * (before / after)]
    for _ in range((after - 1) // _MILESTONE):
        found.append(float(_centres(found[-1], before / after, _MILESTONE + 1)[-1]))
    return found


def _nearest(before: int, after: int, start: int, stop: int) -> Array:
    """Gives the nearest input pixel for each of the result's from `start` up to `stop`."""
    number, skipped = divmod(start, _MILESTONE)
    centres = _centres(_milestones(before, after)[number], before / after, skipped + stop - start)[skipped:]
    return np.asarray(np.minimum(centres.astype(INT64), before - 1))


class Scaling(NamedTuple):
    """Describes how `before` pixels become `after` along one axis.

    A cut gives those from `first` on, and reads from pixel `origin` on.
    """

    method: str
    before: int
    after: int
    first: int = 0
    origin: int = 0
    pattern: tuple[int, ...] = ()
    """The places, in each run of `before` input pixels, that are copied in turn. Empty for other scalings."""
    unit: int = 1
    """How many of the `before` pixels each one that it reads is the mean of. Those at the ends may have fewer."""
    lead: int = 0
    """How many pixels fewer than `unit` the first mean has."""

    @classmethod
    def repeating(cls, pattern: tuple[int, ...], period: int) -> "Scaling":
        """Makes a scaling that copies the places of `pattern` from each run of `period` pixels."""
        return cls("nearest", period, len(pattern), pattern=pattern)

    @property
    def read(self) -> int:
        """Gives how many pixels the whole input has."""
        return ceil_div(self.before, self.unit)

    @property
    def taps(self) -> int:
        """Gives how many input pixels each of the result's is made from."""
        if self.method == "nearest" or self.before == self.after:
            return 1
        scale = self.before / self.after
        if self.method == "area":
            straddles = self.before % self.after > 0
            return min(math.ceil(scale) + 1 if straddles else math.ceil(scale), self.before)
        return min(math.ceil(2 * _SHAPES[self.method][0] * max(scale, 1) / self.unit), self.read)

    def starts(self, start: int, stop: int) -> Array:
        """Gives the first pixel under each window from `start` up to `stop`. These numbers never fall."""
        if self.pattern:
            periods, turns = np.divmod(np.arange(self.first + start, self.first + stop), self.after)
            return np.asarray(periods * self.before + np.array(self.pattern)[turns] - self.origin)
        if self.method == "nearest":
            return _nearest(self.before, self.after, self.first + start, self.first + stop) - self.origin
        # Lengths count in 1 / (2 x after) of a pixel, so they are whole.
        centres = (2 * np.arange(self.first + start, self.first + stop, dtype=INT64) + 1) * self.before
        if self.before == self.after:
            behind = 0
        elif self.method == "area":
            behind = self.before
        else:
            behind = 2 * _SHAPES[self.method][0] * max(self.before, self.after)
            behind -= (self.unit + 2 * self.lead) * self.after
        firsts = np.maximum((centres - behind) // (2 * self.after * self.unit), 0)
        return np.asarray(np.minimum(firsts, self.read - self.taps) - self.origin)

    def weights(self, count: int) -> Array:
        """Gives a row of weights for each of the first `count` windows."""
        if self.taps == 1:
            return np.ones((count, 1))
        centres = (2 * np.arange(self.first, self.first + count, dtype=INT64)[:, None] + 1) * self.before
        pixels = self.starts(0, count)[:, None] + self.origin + np.arange(self.taps)
        lefts = np.maximum(pixels * self.unit - self.lead, 0)
        rights = np.minimum((pixels + 1) * self.unit - self.lead, self.before)
        distances = np.abs((lefts + rights) * self.after - centres)
        if self.method in _SHAPES:
            (support, shape), scaled = _SHAPES[self.method], distances / (2 * max(self.before, self.after))
            weights = np.where(scaled < support, shape(scaled), 0) * (rights - lefts)
        else:  # the overlap of two pixels
            weights = np.clip(self.before + self.after - distances, 0, 2 * min(self.before, self.after))
        return weights / weights.sum(1, keepdims=True)  # type: ignore[no-any-return]


@node_class
class Resample(Node):
    """Resizes by weighted sums down the columns and along the rows, times `factor`. A weight of zero takes no part."""

    scalings: tuple[Scaling, Scaling]
    factor: float

    schedule = BY_STRIPS

    def reads_rows_in_order(self, inner: Node) -> bool:
        return False

    @classmethod
    def of(cls, node: Node, method: str, height: int, width: int, precision: DType, factor: float = 1) -> Node:
        """Makes the node that resizes to this height and width. It sums in `precision` where that is safe."""
        scalings = Scaling(method, node.shape.height, height), Scaling(method, node.shape.width, width)
        shape = build.checked(node.shape._replace(height=height, width=width))
        if method == "nearest":
            return cls((node,), shape, node.dtype, node.range, scalings, 1)
        low, high = (float(end) * factor for end in node.range.ends)
        overshoot = (GAIN**2 - 1) * (high / 2 - low / 2) if method in ("cubic", "lanczos") else 0
        values = Range(low - overshoot, high + overshoot, node.range.finite)
        is_long = max(each.taps for each in scalings) > MOST_FLOAT32_TAPS
        dtype = FLOAT64 if is_long else build.float_type(values.join(node.range), precision)
        return cls((node,), shape, dtype, build.fitted(values, dtype), scalings, factor)

    @property
    def copies(self) -> bool:
        """Tells whether it only copies pixels, and weighs none."""
        return self.scalings[0].method == "nearest"

    @property
    def largest_unit(self) -> int:
        """Gives the side of the largest squares of its input whose means give nearly the same result."""
        if self.scalings[0].method not in _SHAPES:
            return 1
        return min(each.before // (_LEAST_SHRINKING * each.after) for each in self.scalings)

    def of_means(self, unit: int, leads: tuple[int, int]) -> "Resample":
        """Gives the same change of scale for a new source, which has the means of squares of `unit` pixels a side."""
        down, across = (each._replace(unit=unit, lead=lead) for each, lead in zip(self.scalings, leads, strict=True))
        (old,) = self.inputs
        means = build.source(old.shape._replace(height=down.read, width=across.read), old.dtype, values=old.range)
        return replace(self, inputs=(means,), scalings=(down, across))

    @property
    def starts(self) -> list[Array]:
        """Gives the first row, and the first column, under each window."""
        return [each.starts(0, count) for each, count in zip(self.scalings, self.shape[Y:], strict=True)]

    @property
    def factors(self) -> tuple[float, float]:
        """Splits `factor` between the two passes. Either may come first, and a power of two rounds nothing."""
        first = 2.0 ** (math.log2(self.factor) // 2)
        return first, self.factor / first

    def weights(self, axis: int) -> Array:
        """Gives a row of weights for each place along Y or X, times that axis's share of `factor`."""
        return self.scalings[axis - Y].weights(self.shape[axis]) * self.factors[axis - Y]

    @property
    def key(self) -> Hashable:
        return self.scalings, self.factor

    @property
    def cost(self) -> float:
        down, across = self.scalings
        return self.inputs[0].shape.size + self.shape.size * (down.taps * across.read / across.after + 5 * across.taps)

    @property
    def table_entries(self) -> int:
        return sum((each.taps + 1) * count for each, count in zip(self.scalings, self.shape[Y:], strict=True))

    @property
    def reproducible(self) -> bool:
        return self.copies

    def details(self) -> Iterator[str]:
        down, across = self.scalings
        yield f"{down.method} to {across.after}x{down.after}, with {across.taps}x{down.taps} taps"

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis < Y:
            return self._aligned(axis, span)
        scaling = self.scalings[axis - Y]
        first, last = (int(scaling.starts(at, at + 1)[0]) for at in (span[0], span[1] - 1))
        return [Need.along(self.inputs[0], axis, (first, last + scaling.taps))]

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        scalings = list(self.scalings)
        if axis >= Y:
            old, start = scalings[axis - Y], self.needs(axis, span)[0].span[0]
            scalings[axis - Y] = old._replace(first=old.first + span[0], origin=old.origin + start)
        return self._resized(axis, span, pieces, scalings=tuple(scalings))
