"""Stages that change the range, type or colour of values."""

import math
from typing import Annotated, Literal

from imgpipe.errors import UsageError
from imgpipe.graph import build
from imgpipe.graph.types import CHANNEL, FLOAT64, RESULT, UINT8, DType, Range, X, Y, is_integer, white
from imgpipe.stages import kinds
from imgpipe.stages.declare import Effective, Given, stage
from imgpipe.stages.image import Image
from imgpipe.stages.rounding import clamping, to_pixels

_FOR_INTEGERS = Effective(lambda given: is_integer(given["to"]), "on floats; give --to an integer type")


def _explain_clamp(image: Image, given: Given) -> str:
    return clamping(image, given["to"], *_limits(given["to"], given["min_"], given["max_"]))


def _limits(to: DType, low: float | None, high: float | None) -> tuple[float | None, float | None]:
    return (low and math.ceil(low), high and math.floor(high)) if is_integer(to) else (low, high)


@stage("--to uint8 --round half-up", explains=_explain_clamp)
def clamp(
    image: Image,
    *,
    to: Annotated[DType, kinds.TYPE, "The type of the result."] = UINT8,
    min_: Annotated[float | None, "The lowest value. Default: the type's."] = None,
    max_: Annotated[float | None, "The highest value. Default: the type's."] = None,
    round_: Annotated[
        Literal["nearest", "half-up", "trunc", "floor"],
        _FOR_INTEGERS,
        "How to round to an integer type; nearest sends ties to even.",
    ] = "nearest",
) -> Image:
    """Round, saturate and set the type.

    NaN becomes 0 in an integer type.
    """
    low, high = _limits(to, min_, max_)
    if low is not None and high is not None and low > high:
        raise UsageError(f"no {to} value lies between --min {min_} and --max {max_}")
    for op, bound in (("max", low), ("min", high)):
        if bound is not None:
            if not image.node.exact and abs(bound) > 1 << 24:
                image = image.holding(image.real(FLOAT64))
            image = image.combine(op, bound)
    return image.holding(to_pixels(image, to, round_)).typed(to)


@stage()
def gray(image: Image) -> Image:
    """Turn RGB into grey by BT.601: 0.299 R + 0.587 G + 0.114 B.

    Grey input passes unchanged.
    """
    if image.shape.channels == 1:
        return image
    if image.shape.channels != 3:
        raise UsageError(f"needs 3 colour channels, not {image.shape.channels}; check --channels and --layout")
    red, green, blue = (image.pick(CHANNEL, channel, channel + 1) for channel in range(3))
    if not image.node.exact:
        return red * 0.299 + green * 0.587 + blue * 0.114
    return (red * 299 + green * 587 + blue * 114) / 1000


@stage("--level 100")
def threshold(
    image: Image,
    *,
    level: Annotated[float | None, "Values above this pass. Default: half of the type's white."] = None,
    high: Annotated[float | None, "What they become. Default: white, the type's maximum or 1.0 for floats."] = None,
    invert: Annotated[bool, "Swap the two outcomes."] = False,
) -> Image:
    """Turn values above a level into white, and all others (NaN too) into 0."""
    top = white(image.pixel_type)
    level = top / 2 if level is None else level
    if image.node.exact:
        numerator, denominator = level.as_integer_ratio()
        values, level = image.holding(image.node), numerator * image.denominator // denominator
    else:  # a float32 comparison would round the level first
        values = image.holding(image.real(FLOAT64))
    above = image.holding(build.saturate(values.combine("above", level).node, UINT8))
    return (above * -1 + 1 if invert else above) * (top if high is None else high)


@stage()
def normalize(image: Image) -> Image:
    """Stretch each frame's range to 0..255, and set the type to uint8.

    The channels of a frame share one range, which leaves out NaN and infinities. A flat frame becomes 0.
    """
    image = image.holding(image.node)  # the scale cancels out
    if image.node.range.peak > 1e300:
        image = image * 2.0**-10  # leaves room for 255 times a difference
    finite, count = image.node if image.node.range.finite else image.apply("finite_or_nan").node, image.shape.results
    both = build.join([build.sweep(finite, op, X) for op in ("min", "max")], RESULT)
    lowest, highest = build.pick(both, RESULT, 0, count), build.pick(both, RESULT, count, 2 * count)
    for axis in (Y, CHANNEL):
        lowest, highest = build.sweep(lowest, "min", axis), build.sweep(highest, "max", axis)
    values, low, high = (image.holding(node) for node in (image.node, lowest, highest))
    if not image.node.exact:
        low, high = (bound.holding(bound.real(FLOAT64)) for bound in (low, high))
    stretched = ((values - low) * 255).apply("div_or_zero", high - low)
    alpha = image.alpha
    if alpha is not None and alpha.pixel_type != UINT8:
        alpha = (alpha * 255 / white(alpha.pixel_type)).typed(UINT8)
    # Ranges do not know that values lie between their own minimum and maximum.
    node = build.bounded(stretched.node, Range(0.0, 255.0, image.node.range.finite))
    return stretched.holding(node).typed(UINT8)._replace(alpha=alpha)
