"""Describes shapes so that those of one graph at different sizes are equal."""

from collections.abc import Hashable, Sequence

from imgpipe.graph.types import Shape

# Back ends may treat a shorter side in a way of its own.
SHORTEST_FREE_SIDE = 16


def relative_shape(shape: Shape, base: Sequence[int]) -> Hashable:
    """Gives a shape without its frames, and with its rows and columns counted from `base`.

    A single row or column is broadcast, and does not grow.
    """
    rows = shape.height - base[0] if shape.height > 1 else None
    columns = shape.width - base[1] if shape.width > 1 else None
    return shape.results, shape.channels, rows, columns
