"""Looks at values as they pass, for what their range cannot tell beforehand."""

from collections.abc import Callable, Hashable

import numpy as np

from imgpipe.errors import DataError
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import Array, PixelType, is_integer, stored, type_range
from imgpipe.stages.image import Image


def looked_at(values: Node, name: str, look: Callable[..., None], *settings: Hashable) -> Node:
    """The same values. look(device, some of them, *settings) may give a note, or raise."""
    schedule = Whole((), bytes_a_value=values.dtype.itemsize + 1)
    function = ArrayFunction(name, look, schedule, cost=2, settings=settings, in_place=True, reproducible=True)
    return ArrayWork.of(function, [values], values.dtype, values.range)


def with_room_for_labels(image: Image, pixel_type: PixelType) -> Image:
    """Objects that shared the greatest number would be counted as one."""
    most = type_range(pixel_type).high if is_integer(pixel_type) else 2 ** (np.finfo(stored(pixel_type)).nmant + 1)
    if image.objects_span is None or image.range.high <= most:
        return image
    return image._replace(node=looked_at(image.node, "a look at the count of objects", _check_count, pixel_type, most))


def _check_count(device: ArrayDevice, numbers: Array, pixel_type: PixelType, most: int) -> None:
    if (numbers > most).any():
        raise DataError(f"there are more objects than {pixel_type} can number; give a wider type, or --min-area")
