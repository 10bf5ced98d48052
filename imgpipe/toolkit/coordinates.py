"""Gives the coordinates of pixels, as images that broadcast."""

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import UINT8, Range, Shape, narrowest_type
from imgpipe.toolkit.image import Image

# Coordinates along a longer axis are counted up as they are needed, rather than held.
_LONGEST_HELD = 1 << 22


def counted_up(image: Image, axis: int) -> Image:
    """Gives an image that holds 0, 1, 2 and so on along one axis of this one, and has length 1 along the others."""
    count = image.shape[axis]
    shape, numbers = Shape().resized(axis, count), Range(0, count - 1)
    if count <= _LONGEST_HELD:
        dtype = narrowest_type(numbers)
        node: Node = build.source(shape, dtype, np.arange(count, dtype=dtype).reshape(shape), numbers)
    else:
        ones = build.source(shape, UINT8, np.broadcast_to(np.ones((), UINT8), shape), Range(1, 1))
        node = build.apply("sub", build.sweep(ones, "sum", axis, running=True), build.scalar(1))
    return image.holding(node)._replace(alpha=None, channels=None)
