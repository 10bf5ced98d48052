"""Decides how an output marks its missing pixels, and writes those marks into the result's graph.

The choice follows from what the values can be, or at most from a look at the input, so a job runs once and can go
in parts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import (
    CHANNEL,
    INT16,
    INT32,
    INT64,
    UINT8,
    Array,
    DType,
    Range,
    as_stored,
    can_hold,
    is_integer,
    type_range,
)
from imgpipe.machine import cache
from imgpipe.messages.notes import note
from imgpipe.toolkit.checks import looked_at

# By the bytes of a value: a type with room for one more.
_WIDER = {1: INT16, 2: INT32, 4: INT64}
# Computed floats often equal a small number, such as 0 or 1. A large one is as good as free.
_SMALLEST_FREE_FLOAT = 256
_ONLY_MOVED = Keeps.VALUES | Keeps.DETAIL


class Marking(NamedTuple):
    """Says how a file marks missing pixels. With neither a value nor a mask, they are NaN in floats and otherwise 0."""

    nodata: float | None = None
    has_mask: bool = False
    wider_type: DType | None = None
    """A type that takes the place of the result's, since that has no value to spare."""
    loss: str = ""
    """If the file cannot state the marks: the note to give once a pixel turns out to be missing."""


class Unmarked(NamedTuple):
    """Holds what is known of a result with missing pixels."""

    dtype: DType
    values: Range
    content: Content
    kept: Keeps
    is_placed: bool
    """Whether it is a map or an image of the sky, whose readers heed a nodata value."""
    may_widen: bool
    """Whether a wider type may take the place of `dtype`, to make room for a nodata value."""
    reaches: Callable[[float], bool] | None = None
    """Tells whether any of the input's values is at or beyond an end of the type, if they can be read ahead."""


def for_plain_format(result: Unmarked, old: Marking, name: str) -> Marking:
    """Gives the marking for a format that states none. Whole numbers keep the input's nodata value if they can."""
    if not is_integer(result.dtype) or old == Marking():
        return Marking()
    loss = f"{name} cannot mark missing pixels, so they pass for values; write .tiff"
    return Marking(old.nodata if _is_held(result.dtype, old) else None, loss=loss)


def for_marking_format(result: Unmarked, old: Marking, *, holds_mask: bool) -> Marking:
    """Gives the marking for a format that states a nodata value. That is the input's, `old`, wherever it will do."""
    if old.has_mask and holds_mask:
        return old
    is_held = _is_held(result.dtype, old)
    if not is_integer(result.dtype):
        is_free = is_held and (Keeps.VALUES in result.kept or abs(old.nodata or 0) >= _SMALLEST_FREE_FLOAT)
        return Marking(old.nodata if is_free else math.nan)
    # An average of valid values is hardly ever the nodata value, but for overshoot, which saturates anyway.
    if is_held and (Keeps.SCALE in result.kept or not _may_equal(result.values, old.nodata or 0)):
        return Marking(old.nodata)
    if (spare := _spare_value(result)) is not None:
        return Marking(spare)
    if holds_mask:
        return Marking(has_mask=True)
    if old == Marking() and not result.is_placed:
        loss = f"{result.dtype} has no value to spare for empty pixels, so they are a plain 0; give --out-dtype float32"
        return Marking(loss=loss) if (end := _unused_end(result)) is None else Marking(end)
    if result.may_widen and result.content is not Content.PICTURE and result.dtype.itemsize in _WIDER:
        wider = _WIDER[result.dtype.itemsize]
        return Marking(type_range(wider).low, wider_type=wider)
    return Marking(old.nodata if is_held else _ends(result.dtype)[0])


def _is_held(dtype: DType, marking: Marking) -> bool:
    """Tells whether a marking has a nodata value, and this type can hold it."""
    return marking.nodata is not None and can_hold(dtype, marking.nodata)


def _may_equal(values: Range, nodata: float) -> bool:
    return values.low <= nodata <= values.high


def _ends(dtype: DType) -> tuple[float, float]:
    """Gives the ends of a type, with the usual nodata value first: the lowest if it has a sign, else the highest."""
    low, high = type_range(dtype).ends
    return (low, high) if low else (high, low)


def _spare_value(result: Unmarked) -> float | None:
    """Gives a value of the result's type that none of its pixels can have, if there is one."""
    low, high = result.values.ends
    if result.dtype.kind == "b":
        return None
    spare = next((end for end in _ends(result.dtype) if not _may_equal(result.values, end)), None)
    is_two_valued = result.content is Content.MASK and high - low > 3
    return (low + high) // 2 if spare is None and is_two_valued else spare


def _unused_end(result: Unmarked) -> float | None:
    """Gives an end of the type that no pixel of the input has, for what a warp left empty, if there is sure to be one.

    The low end is preferred, since programs that heed no nodata value then show a dark edge rather than a white one.
    """
    has_levels = result.content not in (Content.CLASSES, Content.MASK) and result.dtype.kind != "b"
    if not (has_levels and result.reaches and Keeps.SCALE in result.kept):
        return None
    return next((end for end in type_range(result.dtype).ends if not result.reaches(end)), None)


@cache.kept
def with_marks(pixels: Node, flags: Node, colours: int, marking: Marking, kept: Keeps) -> Node:
    """Gives the pixels as a file stores them. Any channel after this many `colours` is alpha, which gets no marks."""
    pixels = build.cast(pixels, marking.wider_type or pixels.dtype)
    marked = _marked(build.pick(pixels, CHANNEL, 0, colours), flags, marking, kept)
    if colours == pixels.shape.channels:
        return marked
    return build.join([marked, build.pick(pixels, CHANNEL, colours, colours + 1)], CHANNEL)


def _marked(pixels: Node, flags: Node, marking: Marking, kept: Keeps) -> Node:
    """Fills the missing pixels. A valid one that equals the nodata value moves to the next value."""
    dtype, is_moved = pixels.dtype, _ONLY_MOVED in kept
    values = build.saturate(pixels, UINT8) if dtype.kind == "b" else pixels
    if marking.loss:
        flags = looked_at(flags, "a look for missing pixels", _note_lost, marking.loss)
    if marking.nodata is not None:
        nodata = as_stored(values.dtype, marking.nodata)
        fill: Node = build.scalar(nodata)
        if not (is_moved or marking.loss) and _may_equal(values.range, nodata):
            values = keys.where(keys.equal(values, fill), build.scalar(_next_to(values.dtype, nodata)), values)
    elif is_integer(dtype) or marking.has_mask:
        fill = values if is_moved else build.scalar(0)  # what was only moved is copied, even where it is missing
    else:
        fill = build.scalar(math.nan)
    marked = keys.where(flags, fill, values)
    return build.cast(marked, dtype) if dtype.kind == "b" else build.saturate(marked, dtype)


def _next_to(dtype: DType, value: float) -> float:
    """Gives the value of this type that lies next to another, on the side of 0."""
    if is_integer(dtype):
        return value - 1 if value > 0 else value + 1
    nearer: float = np.nextafter(dtype.type(value), dtype.type(0 if value else 1)).item()
    return nearer


def _note_lost(device: ArrayDevice, flags: Array, loss: str) -> None:
    if flags.any():
        note("lost validity", loss)
