"""Builds v[dx, dy], and the weighted sums of such neighbours, which run as one filter."""

import math
from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph.provenance import Keeps
from imgpipe.pipeline.expressions.constants import Number, is_number
from imgpipe.pipeline.expressions.values import Value
from imgpipe.toolkit import fills
from imgpipe.toolkit.filtering import correlate, extend
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.stacks import across_frames, as_rows

# Neighbours up to this far away are all cut out of one copy with a border.
SHARED_REACH = 16
# A filter is worth it for this many neighbours, with up to this many taps for each.
_FEWEST_TERMS, _MOST_TAPS_A_TERM = 2, 5
_LARGEST_TAP = 1 << 31


class Weighted(NamedTuple):
    """Holds a sum of the neighbours of `base`, with a weight for each (dx, dy). `value` computes it term by term."""

    value: Value
    base: Value
    weights: Mapping[tuple[int, int], Number]


def weighted(op: str, operands: list[Any]) -> tuple[Value, Mapping[tuple[int, int], Number]] | None:
    """Gives the base and the weights of an operation's result if that is still a weighted sum, and otherwise None."""
    sums = [Weighted(each, each, {(0, 0): 1}) if isinstance(each, Value) else each for each in operands]
    operation: list[Any] = [op, *sums]
    match operation:
        case "+" | "-", Weighted() as a, Weighted() as b if a.base is b.base:
            sign, places = 1 if op == "+" else -1, {*a.weights, *b.weights}
            return a.base, {at: a.weights.get(at, 0) + sign * b.weights.get(at, 0) for at in places}
        case "negative", Weighted() as a:
            return _scaled(a, -1)
        case ("*", Weighted() as a, factor) | ("*", factor, Weighted() as a) if is_number(factor):
            return _scaled(a, factor)
        case "/", Weighted() as a, divisor if is_number(divisor) and divisor:
            return _scaled(a, Fraction(1) / divisor)
    return None


def _scaled(terms: Weighted, factor: Number) -> tuple[Value, Mapping[tuple[int, int], Number]] | None:
    if not 1 / _LARGEST_TAP < math.fabs(factor) < _LARGEST_TAP:
        return None
    if isinstance(factor, float) and (factor * 1024).is_integer():
        factor = Fraction(factor)
    weights = {at: weight * factor for at, weight in terms.weights.items()}
    are_simple = all(
        math.fabs(each) < _LARGEST_TAP and getattr(each, "denominator", 1) < _LARGEST_TAP for each in weights.values()
    )
    return (terms.base, weights) if are_simple else None


def _identity(image: Image) -> Hashable:
    return image.node, image.denominator, image.exponent


class Neighbours:
    """Builds the neighbours of one expression. They share their borders, and equal sums share one filter."""

    def __init__(self, border: str, fill: Fills) -> None:
        self._border, self._fill = border, fill
        self._padded: dict[Hashable, Image] = {}
        self._filtered: dict[Hashable, Value] = {}

    def shifted(self, value: Value, offsets: tuple[int, int, int], reach: int) -> Value:
        """Gives `value[dx, dy, dz]`. `reach` is how far the other wanted neighbours of this value lie."""
        if not any(offsets):
            return value
        image = self._shifted(value.image._replace(alpha=None), offsets, reach, self._fill)
        image = image._replace(alpha=value.image.alpha, kept=image.kept & ~Keeps.DETAIL)
        return value._replace(image=image, missing=value.missing and self._shifted(value.missing, offsets, reach, 0))

    def _shifted(self, image: Image, offsets: tuple[int, int, int], reach: int, fill: Fills) -> Image:
        (dx, dy, dz), border = offsets, self._border

        def in_depth(own: Image, own_fill: float) -> Image:
            def work(stack: Image, axis: int) -> Image:
                return as_rows(stack, axis, lambda rows: extend(rows, (0, 0, -dz, dz), border, own_fill))

            return across_frames(own, None, work, lambda count: [range(count)])

        if isinstance(fill, tuple) and image.shape.channels == 1 and image.channels:
            fill = fill[image.channels[0]]
        fill = fills.for_image(fill[: image.shape.channels], image) if isinstance(fill, tuple) else fill
        if dz:
            image, reach = fills.each_with_its_own(image, fill, in_depth), 0
        if max(abs(dx), abs(dy)) > reach:
            return extend(image, (-dx, dx, -dy, dy), border, fill)
        if (key := (_identity(image), reach, fill)) not in self._padded:
            self._padded[key] = extend(image, (reach,) * 4, border, fill)
        return extend(self._padded[key], (-reach - dx, dx - reach, -reach - dy, dy - reach), "replicate")

    def summed(self, terms: Weighted) -> Value:
        """Gives a weighted sum: as one filter where that is quicker and gives the same, and otherwise term by term."""
        if len(terms.weights) < _FEWEST_TERMS:
            return terms.value
        key = _identity(terms.value.image)
        if key not in self._filtered:
            self._filtered[key] = self._as_filter(terms) or terms.value
        return self._filtered[key]

    def _as_filter(self, terms: Weighted) -> Value | None:
        image, weights = terms.base.image, terms.weights
        (left, right), (top, bottom) = ((min(*each, 0), max(*each, 0)) for each in zip(*weights, strict=True))
        count = (right - left + 1) * (bottom - top + 1)
        # A tap of 0 would pass on the NaN of a pixel that the sum does not name.
        is_finite = image.node.range.finite and not isinstance(self._fill, tuple) and math.isfinite(self._fill)
        if isinstance(self._fill, tuple) or count > len(weights) * (_MOST_TAPS_A_TERM if is_finite else 1):
            return None
        is_exact = image.node.exact and not any(isinstance(each, float) for each in weights.values())
        divisor = math.lcm(*(Fraction(each).denominator for each in weights.values())) if is_exact else 1
        if divisor * max(map(math.fabs, weights.values())) >= _LARGEST_TAP or not (is_finite or all(weights.values())):
            return None
        taps = np.zeros((bottom - top + 1, right - left + 1))
        for (dx, dy), weight in weights.items():
            taps[dy - top, dx - left] = weight * divisor
        sums = correlate(image, taps, border=self._border, value=self._fill, anchor=(-left, -top))
        sums = sums if divisor == 1 else sums / divisor
        return terms.value._replace(image=sums._replace(kept=terms.value.image.kept))
