"""Graphs that are the same at every size, so that one of them can stand for all."""

from collections.abc import Hashable, Sequence

from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Shape, Y

# Back ends may treat a shorter side in a way of its own.
SHORTEST_FREE_SIDE = 16


def relative_shape(shape: Shape, base: Sequence[int]) -> Hashable:
    """With rows and columns counted from `base`. A single row or column is broadcast, and does not grow."""
    rows = shape.height - base[0] if shape.height > 1 else None
    columns = shape.width - base[1] if shape.width > 1 else None
    return shape.results, shape.channels, rows, columns


def size_free_signature(nodes: Sequence[Node], source: Node) -> Hashable | None:
    """Equal for two graphs that differ only in their source's size. None if some node does not just follow that."""
    is_short = any(1 < side < SHORTEST_FREE_SIDE for node in nodes for side in node.shape[Y:])
    if is_short or not all(node.follows_size for node in nodes):
        return None
    position = {node: index for index, node in enumerate(nodes)}
    return tuple(
        (
            type(node),
            tuple(map(position.get, node.inputs)),
            node.shape.frames,
            relative_shape(node.shape, source.shape[Y:]),
            node.dtype,
            node.range,
            node.key,
        )
        for node in nodes
    )


def grown(nodes: Sequence[Node], more_rows: int, more_columns: int) -> dict[Node, Node]:
    """For each node of such a graph, which have to come after their inputs, the same at another size."""
    new: dict[Node, Node] = {}
    for node in nodes:
        frames, results, channels, height, width = node.shape
        height, width = height + more_rows if height > 1 else 1, width + more_columns if width > 1 else 1
        inputs = tuple([new[inner] for inner in node.inputs])
        new[node] = node.at_size(Shape(frames, results, channels, height, width), inputs)
    return new
