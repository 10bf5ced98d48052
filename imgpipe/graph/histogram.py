"""The primitive that counts values."""

from collections.abc import Hashable, Iterator

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.types import INT32, UINT8, UINT16, Range, Span, X, Y, ceil_div, round_up

# A histogram's cells are made of whole tiles of so many rows and columns.
COUNTED_TILE = (64, 256)
_CELL_VALUES, _VALUES_A_BIN = 1 << 19, 32


@node_class
class Histogram(Node):
    """Column v counts the value v. Each row is for one cell of a plane: `length` of its rows or columns (`axis`)."""

    axis: int
    length: int

    schedule = BY_STRIPS
    reproducible = True

    @classmethod
    def of(cls, node: Node) -> Node:
        """Counts a node's values, which have to lie from 0 to 65535."""
        bins = int(node.range.high) + 1
        node = build.cast(node, UINT8 if bins <= 256 else UINT16)
        height, width = node.shape[Y:]
        axis, breadth = (X, height) if width > max(build.LONG_LINE, height) else (Y, width)
        length = round_up(ceil_div(max(_CELL_VALUES, _VALUES_A_BIN * bins), breadth), COUNTED_TILE[axis - Y])
        shape = node.shape._replace(height=ceil_div(node.shape[axis], length), width=bins)
        return cls((node,), shape, INT32, Range(0, min(length, node.shape[axis]) * breadth), axis, length)

    @property
    def key(self) -> Hashable:
        return self.axis, self.length

    @property
    def cost(self) -> float:
        return self.inputs[0].shape.size * 10

    def details(self) -> Iterator[str]:
        yield f"a histogram of {self.shape.width} bins"

    def covering(self, axis: int, span: Span) -> Span:
        return (0, self.shape.width) if axis == X else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis < Y:
            return self._aligned(axis, span)
        (inner,), (start, stop) = self.inputs, span if axis == Y else (0, self.shape.height)
        return [Need.along(inner, self.axis, (start * self.length, min(stop * self.length, inner.shape[self.axis])))]
