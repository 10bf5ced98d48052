"""Averages and ranks only those values that are not NaN."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.sorting import Sorted
from imgpipe.graph.types import FLOAT32, FLOAT64, FRAME, Array
from imgpipe.graph.validity import Validity
from imgpipe.graph.windows import Correlate
from imgpipe.toolkit import fills, missing, statistics
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills

# A sum of weights below this may be only the rounding of a Fourier transform in float64.
_LEAST_TRANSFORMED_WEIGHT = 1e-12
# Where weights of both signs leave less than this, a quotient by their sum would mostly magnify differences.
_LEAST_SIGNED_WEIGHT = 0.1

# A linear filter. It takes an image, and the fill of its border.
Linear = Callable[[Image, Fills], Image]


def may_have_nan(image: Image, fill: Fills = 0) -> bool:
    return not image.node.range.finite or bool(np.isnan(fill).any())


def _apart(image: Image) -> tuple[Image, Image]:
    """Gives the values with 0 in the place of NaN, and an image that is 1 where a value is present."""
    if image.node.exact:
        return image, image.holding(build.apply("at_least", image.node, image.node))
    values, is_missing = missing.taken_apart(image)
    zero = build.scalar(0 if values.node.exact else 0.0)
    flags = Validity.of(is_missing, image.shape).missing
    present = image.holding(build.apply("sub", build.scalar(1), flags))._replace(alpha=None)
    return values.following(keys.where(is_missing, zero, values.node)), present


def weighed(work: Linear, image: Image, fill: Fills = 0, *, averages: bool = True, is_careful: bool = False) -> Image:
    """Applies a linear filter to the values that are present. If it `averages`, their weights are scaled to a sum of 1.

    The result is NaN where nothing is left, and if it `is_careful` also where negative weights cancel the others.
    """
    values, present = _apart(image)
    counted = fills.changed(fill, lambda each: int(not math.isnan(each)))
    weights, least = work(present, counted), 0.0
    earlier = set(ordered(present.node))
    filters = [node for node in ordered(weights.node) if isinstance(node, Correlate) and node not in earlier]
    if any(not node.exact and not node.is_box and node.grain != (1, 1) for node in filters):
        values, present = (each._replace(precision=FLOAT64) for each in (values, present))
        weights, least = work(present, counted), _LEAST_TRANSFORMED_WEIGHT
    sums = work(values, fills.changed(fill, lambda each: 0 if math.isnan(each) else each))
    result = sums / weights if averages else sums
    has_signs = is_careful and weights.range.low < 0
    is_enough = weights.above(_LEAST_SIGNED_WEIGHT) if has_signs else abs(weights).above(least)
    is_empty = build.apply("sub", build.scalar(1), is_enough.node)
    return missing.blanked(result, is_empty)


def _chosen(image: Image, choose: Callable[[Node, int], Node]) -> Image:
    """Chooses values by their order. `choose` takes integers in that order, and the one above them that marks NaN."""
    values, integers, absent = _as_integers(image)
    found = choose(integers, absent)
    if not values.node.exact:
        return image.following(keys.values_like(found, image.node))
    return missing.blanked(values.following(found), build.apply("equal", found, build.scalar(absent)))


def _as_integers(image: Image) -> tuple[Image, Node, int]:
    """Gives the values, integers in their order, and the integer that marks NaN."""
    values, is_missing = missing.taken_apart(image)
    if not values.node.exact:
        return image, (integers := keys.keys(image.node)), int(integers.range.high)
    absent = int(values.node.range.high) + 1
    return values, keys.where(is_missing, build.scalar(absent), values.node), absent


def ranked(image: Image, footprint: Array, ranks: Array, axis: int = FRAME) -> Image:
    """Gives, for each window that fits, the value of rank ranks[n] among the n that are present.

    Any depth of the footprint lies along `axis`.
    """
    footprint = footprint.reshape(-1, *footprint.shape[-2:])
    return _chosen(image, lambda integers, absent: DeepRank.of(integers, footprint, axis, ranks))


def percentile(image: Image, axis: int, share: Fraction, *, skips: bool) -> Image:
    """Gives NumPy's percentile, or its nanpercentile, along an axis. Of two classes it takes the upper."""
    if image.node.range.finite:
        both = Sorted.ranks(keys.keys(image.node), axis, share, None, skips=False)
        pair, skips = image.following(keys.values_like(both, image.node)), False
    else:
        pair = _chosen(image, lambda integers, absent: Sorted.ranks(integers, axis, share, absent, skips=skips))
    low, high = (pair.following(build.pick(pair.node, axis, place, place + 1)) for place in (0, 1))
    rests: Node = build.scalar((image.shape[axis] - 1) * share.numerator % share.denominator)
    if image.has_classes or not (skips or rests.range.high):
        return high
    if share == Fraction(1, 2):
        return (low + high) / 2
    if skips:
        last = build.apply("sub", build.sweep(_apart(image)[1].node, "sum", axis), build.scalar(1))
        place = build.apply("mul", last, build.scalar(share.numerator))
        rests = build.apply("floor_mod", place, build.scalar(share.denominator))
    return statistics.between(low, high, image.holding(rests, share.denominator))


def clipped_mean(image: Image, axis: int, sigma: float) -> Image:
    """Gives the mean of the finite values along an axis that astropy's sigma_clip leaves."""
    if image.node.range.finite:
        return image.following(Sorted.clipped_mean(keys.keys(image.node), axis, sigma, image.node, None))
    if not missing.taken_apart(image)[0].node.exact:
        image = image.following(build.apply("finite_or_nan", image.node, dtype=max(image.node.dtype, FLOAT32)))
    values, integers, absent = _as_integers(image)
    return values.following(Sorted.clipped_mean(integers, axis, sigma, values.node, absent))
