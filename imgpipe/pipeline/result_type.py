"""Chooses the type of a chain's result. The stages say what it holds, and the output what types there are."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import (
    FLOAT32,
    FLOAT64,
    FRAME,
    INT64,
    PIXEL_TYPES,
    DType,
    PixelType,
    Range,
    X,
    Y,
    is_integer,
    replaced,
    type_range,
    white,
    whole,
)
from imgpipe.graph.values import Source
from imgpipe.messages.errors import UsageError
from imgpipe.storage.boxes import Reader
from imgpipe.toolkit import collapsing
from imgpipe.toolkit.image import Image

_SAMPLE_SIDE = 64


class Room(NamedTuple):
    """Describes the room that an output has for numbers."""

    types: tuple[str, ...] = PIXEL_TYPES
    """The types that it can take in the place of the input's."""
    is_picture: bool = False
    """Whether it keeps the input's type for as long as the result does not collapse in that."""
    marks_alpha: bool = False
    """Whether it says which channel is alpha, whose white then has to be that of the new type."""


def result_type(image: Image, room: Room, source: Source, operands: Mapping[Source, Reader]) -> PixelType:
    """Gives the type for a result whose type nobody asked for. `source` is the input of its graph."""
    own = image.pixel_type
    if image.content is not Content.NUMBERS or not is_integer(own):
        return own
    if image.is_whole and type_range(own).holds(image.node.range):
        return own
    if room.is_picture and not _collapses(image, source, operands):
        return own
    if not room.types:
        raise UsageError(
            f"the result is fractions that round to a few levels of {own}; write .tiff or .npy, give --out-dtype "
            "float32, or end with normalize. --out-dtype same rounds them all the same"
        )
    types = [np.dtype(name) for name in room.types]
    return (image.is_whole and _whole_type(image, types)) or _float_type(image, types)


def _whole_type(image: Image, types: list[DType]) -> DType | None:
    """Gives the narrowest integer type that holds the values. Of two, it takes the one with the input's sign."""
    own, values = image.pixel_type, image.node.range
    holding = [each for each in types if is_integer(each) and type_range(each).holds(values)]
    if not holding and own.itemsize == 8 and INT64 in types:
        # No type is wider, and float64 would round what these are most likely to hold.
        return INT64 if own.kind == "i" or values.low < 0 else np.dtype(np.uint64)
    return min(holding, key=lambda each: (each.itemsize, each.kind != own.kind), default=None)


def _float_type(image: Image, types: list[DType]) -> DType:
    """Gives float32, unless the values are computed in float64, or are too large for less."""
    values = image.range
    is_too_large = image.is_whole or (values.finite and values.peak > type_range(FLOAT32).high)
    return FLOAT64 if FLOAT64 in types and (image.precision == FLOAT64 or is_too_large) else FLOAT32


def _collapses(image: Image, source: Source, operands: Mapping[Source, Reader]) -> bool:
    """Tells whether the result collapses in its own type, going by the typical values of its operands."""
    if image.is_whole or not source.exact:
        return False
    likely: dict[Node, Range] = {}
    if collapsing.has_quotient(image.node):
        typical = {node: level for node, values in operands.items() if (level := _typical(values)) is not None}
        likely = {node: Range(level, level) for node, level in typical.items()}
        if (brightest := max(typical.values(), default=0)) >= collapsing.BRIGHT:
            likely[source] = Range(0.0, min(2 * brightest, source.range.high))
    return collapsing.collapses(image, min(source.range.high, white(image.pixel_type)), likely)


def _typical(values: Reader) -> float | None:
    """Gives the median of the first frame's middle. It gives None for an array on a GPU, rather than wait for it."""
    if not values.is_on_host:
        return None
    box = replaced(whole(values.shape), FRAME, (0, 1))
    for axis in (Y, X):
        start = max(values.shape[axis] - _SAMPLE_SIDE, 0) // 2
        box = replaced(box, axis, (start, min(start + _SAMPLE_SIDE, values.shape[axis])))
    sample = np.sort(values.read(box), None)
    middle = float(sample[sample.size // 2])
    return middle if np.isfinite(middle) else None
