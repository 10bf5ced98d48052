"""Applies the operations of `graph.ops` to any mix of nodes and plain numbers."""

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32


def float_op(name: str, *operands: Node | float) -> Node:
    """Applies an operation in float32."""
    nodes = (each if isinstance(each, Node) else build.scalar(float(each)) for each in operands)
    return build.apply(name, *nodes, dtype=FLOAT32)


def whole_op(name: str, *operands: Node | float) -> Node:
    """Applies an operation to whole numbers, in the type that the range of its result needs."""
    return build.apply(name, *(each if isinstance(each, Node) else build.scalar(each) for each in operands))
