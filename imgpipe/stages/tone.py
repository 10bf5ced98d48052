"""Declares the stages that change the type of values, or map each through a curve."""

import math
from typing import Annotated, Literal

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.content import Content
from imgpipe.graph.neighbours import Lookup
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.taps import canonical
from imgpipe.graph.types import (
    FLOAT32,
    FLOAT64,
    INT64,
    UINT8,
    Array,
    PixelType,
    Range,
    X,
    is_integer,
    narrowest_type,
    type_range,
    white,
)
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.toolkit import kinds
from imgpipe.toolkit.checks import looked_at, with_room_for_labels
from imgpipe.toolkit.collapsing import has_collapsed
from imgpipe.toolkit.declare import Effective, Given, Reads, stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.rounding import clamping, to_pixels, to_whole
from imgpipe.toolkit.whites import rescaled

FAMILY = "Tone and type"

_FOR_INTEGERS = Effective(lambda given: is_integer(given["to"] or UINT8), "on floats; give --to an integer type")
_LONGEST_CURVE = 1 << 16
# Up to this power, the error of a GPU's quick logarithm stays below 3e-6 of the result.
_STEEPEST_QUICK_CURVE = 16
# Floats whose white is 1 stay this near to 0, even after sharpening or as the length of a gradient.
_FARTHEST_FLOAT = 5.0
_SCALE_FIRST = "first scale them with normalize --to float32, or depth --from uint8 --to float32"


def _clamped_type(image: Image, to: PixelType | None) -> PixelType:
    return to or (image.pixel_type if image.pixel_type.kind == "u" else UINT8)


def _explain_clamp(image: Image, given: Given) -> str:
    """Says for --explain what `clamp` does to the values."""
    to = _clamped_type(image, given["to"])
    if given["wrap"] and is_integer(to):
        return "wrapped into {}..{}".format(*type_range(to).ends)
    return clamping(image, to, *_limits(to, given["min_"], given["max_"]))


def _in_a_set_type(image: Image, given: Given) -> Content:
    """Gives what an image holds once a stage has set its type: numbers then need no more room."""
    return Content.PICTURE if image.content is Content.NUMBERS else image.content


def _limits(to: PixelType, low: float | None, high: float | None) -> tuple[float | None, float | None]:
    """Gives --min and --max, rounded inwards if the type holds whole numbers."""
    return (low and math.ceil(low), high and math.floor(high)) if is_integer(to) else (low, high)


def _kept_by_clamp(given: Given) -> Keeps:
    return Keeps.AS_CURVE if given["wrap"] else Keeps.AS_CURVE | Keeps.UNIT | Keeps.SCALE


@stage(
    "--to uint8 --round half-up",
    explains=_explain_clamp,
    keeps=_kept_by_clamp,
    gives=_in_a_set_type,
    saturates=True,
    reads=Reads.PIXEL,
)
def clamp(
    image: Image,
    *,
    to: Annotated[
        PixelType | None, kinds.TYPE, "The type of the result. Default: an unsigned input's own, or else uint8."
    ] = None,
    min_: Annotated[float | None, "The lowest value. Default: the type's."] = None,
    max_: Annotated[float | None, "The highest value. Default: the type's."] = None,
    round_: Annotated[
        Literal["nearest", "half-up", "trunc", "floor"],
        _FOR_INTEGERS,
        "How to round to an integer type; nearest sends ties to even.",
    ] = "nearest",
    wrap: Annotated[bool, _FOR_INTEGERS, "Keep the low bits, as hardware does, rather than saturate."] = False,
) -> Image:
    """Round, saturate and set the type.

    NaN becomes 0 in an integer type.
    """
    to = _clamped_type(image, to)
    low, high = _limits(to, min_, max_)
    if low is not None and high is not None and low > high:
        raise UsageError(f"no {to} value lies between --min {min_} and --max {max_}")
    if high is None and not wrap:
        image = with_room_for_labels(image, to)
    for op, bound in (("max", low), ("min", high)):
        if bound is not None:
            if not image.node.exact and abs(bound) > 1 << 24:
                image = image.holding(image.real(FLOAT64))
            image = image.combine(op, bound)
    if wrap and is_integer(to):
        first, last = map(int, type_range(to).ends)
        offsets = (image.holding(to_whole(image, round_)) - first).node
        image = image.holding(build.apply("floor_mod", offsets, build.scalar(last - first + 1))) + first
    pixels = image.holding(to_pixels(image, to, round_))
    return pixels if str(to) == str(image.pixel_type) else pixels.typed(to)


def _read_by_curve(image: Image, given: Given) -> Reads:
    """Asks for 0 in the place of missing floats, since `_near_white` would refuse a marker such as -9999."""
    return Reads.NONZERO if image.validity and not is_integer(image.pixel_type) else Reads.PIXEL


def _near_white(image: Image, remedy: str) -> Image:
    """Gives the image with a check that fails, once pixels are read, on floats whose white cannot be 1."""
    if is_integer(image.pixel_type) or image.white != 1 or image.range.peak <= _FARTHEST_FLOAT:
        return image
    values = image.plain(image.precision)
    dtype = FLOAT64 if values.exact else max(values.dtype, FLOAT32)
    sizes = build.apply("abs", build.apply("finite_or_nan", values, dtype=dtype), dtype=dtype)
    # Only the peak of each row is looked at, which then leaves a 0 to take away from that row.
    zeros = looked_at(build.sweep(sizes, "max", X), "a look for floats far outside 0..1", _check_peaks, remedy)
    return image.holding(
        build.bounded(build.apply("sub", values, zeros, dtype=dtype), build.fitted(values.range, dtype))
    )


def _check_peaks(device: ArrayDevice, peaks: Array, remedy: str) -> None:
    """Refuses peaks far above 1, and otherwise sets them all to 0."""
    if (peaks > _FARTHEST_FLOAT).any():
        raise DataError(f"white is 1 for floats, but some of these lie far outside 0..1; {remedy}")
    peaks[...] = 0


@stage("--to uint16", keeps=Keeps.AS_CURVE | Keeps.MIXTURES, gives=_in_a_set_type, reads=_read_by_curve)
def depth(
    image: Image,
    *,
    to: Annotated[PixelType, kinds.TYPE, "The type of the result."] = UINT8,
    from_: Annotated[PixelType | None, kinds.TYPE, "The type whose white the values have. Default: their own."] = None,
) -> Image:
    """Scale white to white: 16 bits to 8, say, or to floats from 0 to 1.

    Alpha is scaled too. Without --from, floats that lie far outside 0..1 are refused.
    """
    if not from_ and is_integer(to) and white(to) <= image.white and has_collapsed(image):
        raise UsageError(
            f"these numbers span only a few levels of {image.pixel_type}, as a ratio does; "
            "give --from float32 if their white is 1, or use normalize"
        )
    remedy = "give --from the type whose white they have, or use normalize"
    return rescaled(image if from_ else _near_white(image, remedy), to, from_)


@stage(keeps=Keeps.AS_CURVE, reads=_read_by_curve)
def invert(image: Image) -> Image:
    """Make a negative: white - value.

    Floats that lie far outside 0..1 are refused.
    """
    return image.constant(image.white) - _near_white(image, _SCALE_FIRST)


@stage("--power 1/2.2", keeps=Keeps.AS_CURVE, reads=_read_by_curve)
def gamma(image: Image, *, power: Annotated[float, "Below 1 brightens, and above 1 darkens."]) -> Image:
    """Apply a power curve: white x (value / white)^power.

    Negative values become 0, and NaN stays. Floats that lie far outside 0..1 are refused.
    """
    if power <= 0:
        raise UsageError(f"--power must be above 0, not {power}")
    image = _near_white(image, _SCALE_FIRST)
    top, highest = float(image.white), max(image.range.high, 0)
    with np.errstate(over="ignore"):
        values = Range(0.0, float(top * np.float64(highest / top) ** power), image.node.range.finite)
    dtype = build.float_type(values, image.precision) if values.finite else image.precision
    if image.is_whole and highest < _LONGEST_CURVE and values.high < math.inf:
        curve = top * (np.arange(int(highest) + 1) / top) ** power
        return image.holding(Lookup.of(_index(image, len(curve)), curve.astype(dtype)[None]))
    node = image.real(dtype)
    raising = "power" if power <= _STEEPEST_QUICK_CURVE else "pow"
    for op, number in (("mul", 1 / top), ("max", 0), (raising, power), ("mul", top)):
        node = build.apply(op, node, build.scalar(float(number)), dtype=max(node.dtype, dtype))
    return image.holding(build.bounded(node, build.fitted(values, node.dtype)))


def _index(image: Image, length: int) -> Node:
    """Gives the values as indices into a table of this length: rounded, and held to its ends."""
    index = to_pixels(image, narrowest_type(Range(0, length - 1)))
    index = build.apply("max", index, build.scalar(0)) if index.range.low < 0 else index
    return build.apply("min", index, build.scalar(length - 1)) if index.range.high >= length else index


def _kept_by_table(given: Given) -> Keeps:
    """Gives what `lut` keeps. A table with several columns may colour a grey image, whose channels are then new."""
    has_columns = min(np.atleast_2d(given["table"]).shape) > 1
    return Keeps.AS_CURVE & ~Keeps.CHANNELS if has_columns else Keeps.AS_CURVE


def _given_by_table(image: Image, given: Given) -> Content | None:
    """Gives `NUMBERS` if the table's entries lie outside the image's type, or are fractions of 1."""
    table = given["table"]
    entries = Range(table.min().item(), table.max().item(), bool(np.isfinite(table).all()))
    are_fractions = entries.peak <= 1 and bool((table % 1).any())
    return Content.NUMBERS if are_fractions or not image.can_hold(entries) else None


@stage("--table 0,0,64,128,255", keeps=_kept_by_table, gives=_given_by_table, reads=Reads.PIXEL)
def lut(
    image: Image, table: Annotated[Array, kinds.MATRIX, "One row of entries, or a column for each output channel."]
) -> Image:
    """Replace each value with that entry of a table, counted from 0.

    Values are rounded, and held to the table's ends. NaN stays. Several columns colour a grey image, or else each
    serves its own channel.
    """
    entries, channels = np.atleast_2d(table), image.shape.channels
    columns = entries if len(entries) == 1 else entries.T
    if entries.ndim > 2 or (channels > 1 and len(columns) not in (1, channels)):
        raise UsageError(
            f"the table has the shape {entries.shape}, but the image has {channels} channels; "
            "give one row, or a column for each channel"
        )
    is_past_int64 = columns.dtype.kind == "u" and columns.max() > type_range(INT64).high
    found = Lookup.of(
        _index(image, columns.shape[1]), np.array(columns, order="C") if is_past_int64 else canonical(columns)
    )
    if not image.node.range.finite:
        missing = keys.is_nan(keys.keys(image.node))
        found = keys.where(missing, build.cast(image.node, FLOAT64), found)
        found = build.bounded(found, Range(float(columns.min()), float(columns.max()), False))
    return image.holding(found)
