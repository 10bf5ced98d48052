"""Declares the stages that compare values with levels, which may come from the image itself."""

import math
from fractions import Fraction
from typing import Annotated

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.histogram import MOST_BINS
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import (
    FLOAT64,
    UINT8,
    UINT16,
    PixelType,
    Range,
    is_integer,
    type_range,
    white,
)
from imgpipe.messages.errors import UsageError
from imgpipe.stages.colour import luma
from imgpipe.stages.smoothing import pool
from imgpipe.toolkit import kinds, missing, statistics
from imgpipe.toolkit.collapsing import is_scaled_to_white
from imgpipe.toolkit.declare import Effective, Given, Reads, stage
from imgpipe.toolkit.filtering import centre
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.options import Border, Fill
from imgpipe.toolkit.relative import Percent
from imgpipe.toolkit.rounding import to_pixels, to_whole
from imgpipe.toolkit.sharing import Axes, Per, shared_axes
from imgpipe.toolkit.whites import alpha_as

FAMILY = "Tone and type"

_FOR_WINDOWS = Effective(lambda given: given["window"] is not None, "without --window")
_FOR_FOUND = Effective(
    lambda given: isinstance(given["level"], str | None) and given["window"] is None, "on a level that is not found"
)


def _read_by_threshold(image: Image, given: Given) -> Reads:
    if given["window"]:
        return Reads.LIKENESS
    return Reads.WHOLE if isinstance(_level_for(image, given["level"]), str) else Reads.PIXEL


def _level_for(image: Image, level: float | Percent | str | None) -> float | str:
    """Gives the level as a number, or the name of the method that is to find it."""
    if isinstance(level, Percent):
        return level.of(image.white)
    if level is not None:
        return level
    return image.white / 2 if is_scaled_to_white(image) else "otsu"


def _given_by_threshold(image: Image, given: Given) -> Content:
    """Gives `MASK` if the image's type can hold --high, and otherwise `NUMBERS`."""
    high = given["high"]
    is_pixel = high is None or (
        image.can_hold(Range(high, high)) and (high % 1 == 0 or not is_integer(image.pixel_type))
    )
    return Content.MASK if is_pixel else Content.NUMBERS


@stage(
    "--level 100",
    keeps=lambda given: Keeps.AS_FILTER if given["window"] else Keeps.AS_CURVE,
    gives=_given_by_threshold,
    reads=_read_by_threshold,
)
def threshold(
    image: Image,
    *,
    level: Annotated[
        float | Percent | str | None,
        kinds.LEVEL,
        "Values above this pass: a number, or a percentage of white; otsu, li or triangle finds it. "
        "Default: half of a known white, or otsu.",
    ] = None,
    high: Annotated[float | None, "What they become. Default: white, the type's maximum or 1.0 for floats."] = None,
    invert: Annotated[bool, "Swap the two outcomes."] = False,
    window: Annotated[tuple[int, int] | None, kinds.SQUARE, "Take the mean of this window for the level."] = None,
    margin: Annotated[float, _FOR_WINDOWS, "Lower that level by so much."] = 0,
    border: Annotated[Border, _FOR_WINDOWS] = "replicate",
    value: Fill = 0,
    per: Annotated[Per, _FOR_FOUND, "What shares one level. Without a Z axis, a volume is a frame."] = "volume",
) -> Image:
    """Turn values above a level into white, and all others (NaN too) into 0.

    RGB goes through gray, unless the level is a number. Other channels have one level each. For pixels of up to 16
    bits, Otsu's method takes the values rounded, after scaling any fractions up to their type's range, and for others
    256 steps between the least and the greatest. Li's suits dim objects, and the triangle a few on much background.
    """
    if window is not None and level is not None:
        raise UsageError("--window sets the level itself; give only one of --window and --level, and see --margin")
    if image.is_rgb and not isinstance(level, int | float | Percent):
        image, value = luma(image)._replace(channels=None), _grey_fill(value)
    if window is not None:
        mean = pool(image, window=window, border=border, value=value)
        widths = tuple(side for size in window for side in (size // 2, (size - 1) // 2))
        image, level = centre(image, widths, border) - mean, -margin
    level = _level_for(image, level)
    above = _above_found(image, level, per) if isinstance(level, str) else image.above(level)
    passed = above * -1 + 1 if invert else above
    mask = passed * (white(image.pixel_type) if high is None else high)
    return mask._replace(maximum=None, is_stretched=True) if high is None else mask


def _grey_fill(value: Fills) -> Fills:
    """Gives the grey of a border's colour, followed by any fill of alpha."""
    if not isinstance(value, tuple):
        return value
    red, green, blue, *alpha = value
    return (299 * red + 587 * green + 114 * blue) / 1000, *alpha


def _spread_out(image: Image) -> Image:
    """Scales up fractions that fill only some of their type's range, so that rounding merges none of them."""
    span = image.range.high - image.range.low
    if image.is_whole or not span:
        return image
    type_span = type_range(image.pixel_type).high - type_range(image.pixel_type).low
    factor = math.floor(max(type_span, white(UINT8)) / span * (1 + 1e-9))
    return image * factor if factor > 1 else image


def _above_found(image: Image, method: str, per: Per) -> Image:
    """Gives 1 where a value is above the level that the method finds, and elsewhere 0."""
    if method == "otsu":
        return _above_otsu(image, per)
    from imgpipe.stages.methods.histogram_levels import above_level

    return above_level(image, method, shared_axes(image, per))


def _above_otsu(image: Image, per: Per) -> Image:
    is_narrow = is_integer(image.pixel_type) and image.pixel_type.itemsize <= 2
    levels = image.holding(to_whole(_spread_out(image))) if is_narrow and image.node.range.finite else None
    if levels is None or levels.range.high - levels.range.low >= MOST_BINS:
        levels = image.holding(to_pixels(normalize(image._replace(alpha=None), per=per), UINT8))
    if not type_range(UINT16).holds(levels.node.range):
        levels -= int(levels.node.range.low)
    left_out = None if image.node.range.finite else missing.is_nan(image.node)
    counts = statistics.counts_of(levels.node, left_out, shared_axes(image, per))
    return levels.combine("above", levels.holding(statistics.otsu_level(counts)))


@stage(keeps=Keeps.AS_CURVE, gives=Content.PICTURE, reads=Reads.WHOLE)
def normalize(
    image: Image,
    *,
    clip: Annotated[float, "Let this percentage of the values saturate at each end."] = 0,
    to: Annotated[PixelType, kinds.TYPE, "The type of the result."] = UINT8,
    per: Annotated[Per, "What shares one range. Without a Z axis, a volume is a frame."] = "volume",
) -> Image:
    """Stretch the range of values to 0..white of a type, which for floats is 1.

    RGB shares one range, and other channels have one each. It leaves out NaN and infinities. A flat frame becomes 0.
    """
    if not 0 <= clip < 50:
        raise UsageError(f"--clip is a percentage for each end, so it must be from 0 to below 50, not {clip}")
    return _stretched(image, clip, to, shared_axes(image, per))


def _stretched(image: Image, clip: float, to: PixelType, axes: Axes) -> Image:
    """Stretches the values that lie along `axes` together to 0..white of the type `to`, as `normalize` says."""
    image, top = image.holding(image.node), white(to)  # the scale cancels out
    if image.node.range.peak > 1e300:
        image = image * 2.0 ** -(int(top).bit_length() + 2)  # leaves room for white times a difference
    share = Fraction(clip).limit_denominator(10**6) / 100
    ends = statistics.percentiles(image.node, share, axes) if clip else statistics.extremes(image.node, axes)
    low, high = (image.holding(node if node.exact else build.cast(node, FLOAT64)) for node in ends)
    values = image.combine("max", low).combine("min", high) if clip else image
    stretched = ((values - low) * top).apply("div_or_zero", high - low)
    # Ranges do not know that values lie between their own minimum and maximum.
    node = build.bounded(stretched.node, Range(0.0, float(top), image.node.range.finite))
    return stretched.holding(node).typed(to)._replace(alpha=alpha_as(image, to), is_stretched=True)
