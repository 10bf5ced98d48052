"""Declares `project`, which combines many frames into one."""

import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Literal, NamedTuple

from imgpipe.graph import build, keys
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FLOAT64
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods.binning import as_sum
from imgpipe.toolkit import skipping, statistics
from imgpipe.toolkit.declare import Effective, Given, Reads, stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.options import Nan
from imgpipe.toolkit.stacks import Along, across_frames, check_has_frames

FAMILY = "Frames and channels"

_AS_ESTIMATE = Keeps.AS_CHOICE & ~Keeps.VALUES  # it may lie between two values
_KEPT_BY_OP = {
    "mean": Keeps.AS_AVERAGE,
    "sum": Keeps.AS_FILTER | Keeps.UNIT,
    "std": Keeps.AS_FILTER | Keeps.UNIT,
    "min": Keeps.AS_CHOICE,
    "max": Keeps.AS_CHOICE,
    "median": _AS_ESTIMATE,
    "percentile": _AS_ESTIMATE,
    "clipped": _AS_ESTIMATE,
}
_FOR_PERCENTILES = Effective(lambda given: given["op"] == "percentile", "without --op percentile")
_FOR_CLIPPING = Effective(lambda given: given["op"] == "clipped", "without --op clipped")


class _Reducer(NamedTuple):
    """Says how the values of all frames at one pixel become one value."""

    op: str
    share: Fraction = Fraction(1, 2)
    """The percentile, as a share of 1."""
    sigma: float = 0
    """The standard deviations from the median beyond which `clipped` leaves values out."""
    skips: bool = False
    """Whether NaN is left out."""


def _given(image: Image, given: Given) -> Content | None:
    if given["op"] in ("mean", "sum", "std", "clipped"):
        return Content.NUMBERS
    return image.content if image.has_classes else None


@stage(
    "--op max",
    example_input="stack.tif",
    averages=lambda given: given["op"] == "mean" or None,
    keeps=lambda given: _KEPT_BY_OP[given["op"]] | Keeps.DETAIL,
    gives=_given,
    reads=Reads.WHOLE,
)
def project(
    image: Image,
    *,
    op: Annotated[
        Literal["mean", "sum", "min", "max", "median", "std", "percentile", "clipped"],
        "A sum gives int64 or float64. clipped is the mean of what astropy's sigma_clip leaves.",
    ] = "mean",
    percentile: Annotated[float | None, _FOR_PERCENTILES, "Which one, from 0 to 100, as in NumPy."] = None,
    sigma: Annotated[float, _FOR_CLIPPING, "Leave out what lies so many standard deviations from the median."] = 3,
    along: Along = None,
    nan: Nan = None,
) -> Image:
    """Make one frame of all frames.

    The median of an even count is the mean of the middle two, and std divides by the count. NaN in any frame gives NaN,
    but clipped leaves out all that is not finite. Alpha is projected too, and beside a sum or std averaged.
    """
    if op == "percentile" and percentile is None:
        raise UsageError("--op percentile needs --percentile, from 0 to 100")
    if op == "clipped" and sigma <= 0:
        raise UsageError(f"--sigma must be above 0, not {sigma}")
    share = statistics.share_of(percentile if op == "percentile" and percentile is not None else 50)
    reducer = _Reducer(op, share, sigma, nan == "skip")

    def work(stack: Image, axis: int) -> Image:
        check_has_frames(stack, axis)
        alpha = stack.alpha and _projected(stack.alpha, axis, _Reducer("mean") if op in ("sum", "std") else reducer)
        return _projected(stack._replace(alpha=None), axis, reducer)._replace(alpha=alpha)

    return across_frames(image, along, work, lambda count: None)


def _projected(image: Image, axis: int, reducer: _Reducer) -> Image:
    op, count, skips = reducer.op, image.shape[axis], reducer.skips and skipping.may_have_nan(image)
    if op in ("min", "max"):
        # NaN sorts to the end that wins, or if it is skipped to the end that loses.
        chosen = build.sweep(keys.keys(image.node, nan_first=(op == "min") != skips), op, axis)
        return image.following(keys.values_like(chosen, image.node))
    if op in ("mean", "sum"):
        result = _total(image, axis, averages=op == "mean", skips=skips)
        return result if op == "mean" else result.typed(as_sum(image).pixel_type)
    if op == "std":
        return _spread(image, functools.partial(_total, axis=axis, averages=True, skips=skips))
    if count > limits.RANKED_FRAMES:
        raise UsageError(f"ranking {count} frames is past the limit of {limits.RANKED_FRAMES}; select some first")
    if op == "clipped":
        return skipping.clipped_mean(image, axis, reducer.sigma)
    return skipping.percentile(image, axis, reducer.share, skips=skips)


def _total(image: Image, axis: int, *, averages: bool, skips: bool) -> Image:
    """Gives the sum along an axis, or if it `averages` the mean. If it `skips`, NaN is left out."""

    def summed(pixels: Image, fill: object = 0) -> Image:
        return pixels.following(build.sweep(pixels.node, "sum", axis))

    if skips:
        return skipping.weighed(summed, image, averages=averages)
    return summed(image) / image.shape[axis] if averages else summed(image)


def _spread(image: Image, mean_of: Callable[[Image], Image]) -> Image:
    """Gives the standard deviation. Integers of up to 32 bits are read once, for their squares; others twice."""
    if image.node.exact and image.node.range.peak < 1 << 32:
        mean = mean_of(image)
        variance = mean_of(image * image) - mean * mean
    else:
        image = image.holding(image.real(FLOAT64))
        apart = image - mean_of(image)
        variance = mean_of(apart * apart)
    return variance.holding(build.apply("sqrt", variance.real(FLOAT64), dtype=FLOAT64))
