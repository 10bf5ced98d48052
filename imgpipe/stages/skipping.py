"""Averages and ranks of only those values that are not NaN."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.depth import DeepRank
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.nodes import ordered
from imgpipe.graph.types import FLOAT64, FRAME, Array
from imgpipe.graph.validity import Validity
from imgpipe.graph.windows import Correlate
from imgpipe.stages import fills, missing, statistics
from imgpipe.stages.filtering import correlate
from imgpipe.stages.image import Image
from imgpipe.stages.kinds import Fills

# A sum of weights below this may be only the rounding of a Fourier transform in float64.
_LEAST_TRANSFORMED_WEIGHT = 1e-12
# Where weights of both signs leave less than this, a quotient by their sum would mostly magnify differences.
_LEAST_SIGNED_WEIGHT = 0.1

# Takes an image, and the fill of its border.
Linear = Callable[[Image, Fills], Image]
Change = Callable[[float], float]


def may_have_nan(image: Image, fill: Fills = 0) -> bool:
    return not image.node.range.finite or bool(np.isnan(fill).any())


def _apart(image: Image) -> tuple[Image, Image]:
    """The values with 0 for NaN, and 1 for those that are present."""
    if image.node.exact:
        return image, image.holding(build.apply("at_least", image.node, image.node))
    values, is_missing = missing.taken_apart(image)
    zero = build.scalar(0 if values.node.exact else 0.0)
    flags = Validity.of(is_missing, image.shape).missing
    present = image.holding(build.apply("sub", build.scalar(1), flags))._replace(alpha=None)
    return values.following(keys.where(is_missing, zero, values.node)), present


def weighed(work: Linear, image: Image, fill: Fills = 0, *, averages: bool = True, is_careful: bool = False) -> Image:
    """Scales the weights of what is present to a sum of 1. Unless it `averages`, they stay as they are.

    The result is NaN where nothing is left, and if it `is_careful` also where negative weights cancel the others.
    """
    values, present = _apart(image)
    counted = fills.changed(fill, lambda each: int(not math.isnan(each)))
    weights, least = work(present, counted), 0.0
    earlier = set(ordered(present.node))
    filters = [node for node in ordered(weights.node) if isinstance(node, Correlate) and node not in earlier]
    if any(not node.exact and not node.is_box and node.block != (1, 1) for node in filters):
        values, present = (each._replace(precision=FLOAT64) for each in (values, present))
        weights, least = work(present, counted), _LEAST_TRANSFORMED_WEIGHT
    sums = work(values, fills.changed(fill, lambda each: 0 if math.isnan(each) else each))
    result = sums / weights if averages else sums
    has_signs = is_careful and weights.range.low < 0
    is_enough = weights.above(_LEAST_SIGNED_WEIGHT) if has_signs else abs(weights).above(least)
    is_empty = build.apply("sub", build.scalar(1), is_enough.node)
    return missing.blanked(result, is_empty)


def ranked(image: Image, footprint: Array, ranks: Array, axis: int = FRAME) -> Image:
    """Number ranks[n] of the n values that are present, in each window that fits. Any depth lies along `axis`."""
    footprint = footprint.reshape(-1, *footprint.shape[-2:])
    values, is_missing = missing.taken_apart(image)
    if not values.node.exact:
        return image.following(keys.values_like(DeepRank.of(keys.keys(image.node), footprint, axis, ranks), image.node))
    absent = build.scalar(values.node.range.high + 1)
    found = DeepRank.of(keys.where(is_missing, absent, values.node), footprint, axis, ranks)
    return missing.blanked(values.following(found), build.apply("equal", found, absent))


def percentile(image: Image, footprint: Array, share: Fraction, *, skips: bool) -> Image:
    """As NumPy's percentile, or its nanpercentile, of each window that fits. Of two classes it takes the upper."""
    total = int(footprint.sum())
    places = np.maximum(np.arange(total + 1) - 1, 0) * share.numerator
    if not skips or image.node.range.finite:
        rank, rest = divmod(int(places[-1]), share.denominator)
        low = image.following(Rank.of(image.node, footprint, rank))
        if not rest:
            return low
        high = image.following(Rank.of(image.node, footprint, rank + 1))
        if image.has_classes:
            return high
        part = image.holding(build.scalar(rest), share.denominator)
        return (low + high) / 2 if share == Fraction(1, 2) else statistics.between(low, high, part)
    low, high = (
        ranked(image, footprint, each // share.denominator) for each in (places, places + share.denominator - 1)
    )
    if image.has_classes:
        return high
    if share == Fraction(1, 2):
        return (low + high) / 2
    counts = correlate(_apart(image)[1], footprint.astype(int), border="valid")
    place = build.apply("mul", (counts - 1).node, build.scalar(share.numerator))
    rests = build.apply("floor_mod", place, build.scalar(share.denominator))
    return statistics.between(low, high, image.holding(rests, share.denominator))
