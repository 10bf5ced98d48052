"""Checks values while they are computed, where a node's range cannot tell beforehand whether they fit a type."""

from collections.abc import Callable, Hashable

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import INT128, Array, PixelType, is_integer, stored, type_range
from imgpipe.messages.errors import DataError
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.missing import flags_of, zeroed

_LOOK_AT_RANGE = "a look for values that would saturate"


def looked_at(values: Node, name: str, look: Callable[..., None], *settings: Hashable) -> Node:
    """Gives the same values, and shows them to `look` as they are computed.

    look(device, some of the values, *settings) may give a note, or raise. The `name` is for --explain.
    """
    schedule = Whole((), bytes_a_value=values.dtype.itemsize + 1)
    function = ArrayFunction(name, look, schedule, cost=2, settings=settings, in_place=True, reproducible=True)
    return ArrayWork.of(function, [values], values.dtype, values.range)


def with_room_for_labels(image: Image, pixel_type: PixelType) -> Image:
    """Gives the same classes, with a check that raises if one is too large for this type to tell from the next."""
    if not is_integer(pixel_type) and not image.node.exact and np.can_cast(image.node.dtype, stored(pixel_type)):
        return image
    most = type_range(pixel_type).high if is_integer(pixel_type) else 2 ** (np.finfo(stored(pixel_type)).nmant + 1)
    if not image.has_classes or image.range.high <= most:
        return image
    image = zeroed(image, flags_of(image))
    return image._replace(node=looked_at(image.node, "a look at the count of objects", _check_count, pixel_type, most))


def _check_count(device: ArrayDevice, numbers: Array, pixel_type: PixelType, most: int) -> None:
    if (numbers > most).any():
        raise DataError(
            f"there are more objects than {pixel_type} can number, or a class is above {most}; "
            "give a wider type, or for objects --min-area"
        )


def with_room_for_values(image: Image, pixel_type: PixelType, remedy: str) -> Image:
    """Gives the same values, with a check that raises if one of them would saturate in this type."""
    low, high = type_range(pixel_type).ends
    slack = 0.5 if is_integer(pixel_type) and not image.is_whole else 0
    if low - slack <= image.range.low and image.range.high <= high + slack:
        return image
    image = zeroed(image, flags_of(image))
    values = image.plain(image.precision)
    if values.dtype == INT128:  # arrays have no such type
        flags = image.above(high).combine("max", (image * -1).above(-low)).node
        is_outside = looked_at(flags, _LOOK_AT_RANGE, _check_range, 0, 0, pixel_type, remedy)
        # The flags are all 0 unless the check raises. Adding them only keeps the check in the graph.
        return image.holding(build.bounded(build.apply("add", values, is_outside), values.range))
    settings = low - slack, high + slack, pixel_type, remedy
    return image.holding(looked_at(values, _LOOK_AT_RANGE, _check_range, *settings))


def _check_range(
    device: ArrayDevice, values: Array, low: float, high: float, pixel_type: PixelType, remedy: str
) -> None:
    if values.dtype.kind == "f":
        # A float type holds infinities, so they pass. The ends may be too large for the values' own type.
        values = values if is_integer(pixel_type) else device.xp.where(device.xp.isinf(values), 0, values)
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    else:
        least, most = type_range(values.dtype).ends
        low, high = max(low, least), min(high, most)
    if ((values < low) | (values > high)).any():
        least, most = type_range(pixel_type).ends
        raise DataError(f"some values lie outside {pixel_type}'s {least:.10g}..{most:.10g}; {remedy}")
