"""Defines the primitives that sum up a plane cell by cell.

A cell is some of a plane's rows, or some of its columns if it is very wide. These are not the cells of a montage.
"""

from collections.abc import Hashable, Iterator

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.types import INT64, Shape, Span, X, Y, ceil_div, round_up, type_range

# A cell of columns is made of runs of this many, which keeps their alignment.
_RUN = 16
_SUMMED_VALUES = 1 << 17


@node_class
class ByCells(Node):
    """Gives a row for each cell of a plane of its first input. A cell is `length` rows or columns, by `axis`.

    Any other input has one value for each plane.
    """

    axis: int
    length: int

    schedule = BY_STRIPS

    @staticmethod
    def cells_of(shape: Shape, values: int) -> tuple[int, int]:
        """Gives the axis and the length of cells that have about this many `values`."""
        axis, breadth = (X, shape.height) if shape.width > max(build.LONG_LINE, shape.height) else (Y, shape.width)
        return axis, round_up(ceil_div(values, breadth), _RUN if axis == X else 1)

    @property
    def key(self) -> Hashable:
        return self.axis, self.length

    def covering(self, axis: int, span: Span) -> Span:
        return (0, self.shape.width) if axis == X else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis < Y:
            return self._aligned(axis, span)
        (inner, *others), (start, stop) = self.inputs, span if axis == Y else (0, self.shape.height)
        cells = Need.along(inner, self.axis, (start * self.length, min(stop * self.length, inner.shape[self.axis])))
        return [cells, *(Need.along(each, axis, (0, 1)) for each in others)]


@node_class
class CellMoments(ByCells):
    """Gives the extremes, sums and counts of each cell.

    The columns are the least and the greatest value, the sums of value - least and of its square, the count of the
    values that are not NaN, and the count of those that are. All six are int64. The sums are taken to float64, and
    they and the extremes of floats are given as keys: integers of the same order (graph/keys.py).
    """

    is_exact: bool
    """Whether the sums are taken as integers, and rounded only at the end."""

    WORDS = 6  # the columns of the result

    @classmethod
    def of(cls, node: Node) -> Node:
        """Makes the node, for float32, float64, or integers that int64 holds."""
        axis, length = cls.cells_of(node.shape, _SUMMED_VALUES)
        shape = node.shape._replace(height=ceil_div(node.shape[axis], length), width=cls.WORDS)
        most = min(length, node.shape[axis]) * node.shape[X + Y - axis]
        is_exact = node.exact and int(node.range.high - node.range.low) ** 2 * most < 1 << 60
        node = build.cast(node, INT64) if node.dtype.itemsize > 8 else node
        return cls((node,), shape, INT64, type_range(INT64), axis, length, is_exact)

    @property
    def key(self) -> Hashable:
        return self.axis, self.length, self.is_exact

    @property
    def reproducible(self) -> bool:
        return self.is_exact

    @property
    def cost(self) -> float:
        return self.inputs[0].shape.size * 4

    def details(self) -> Iterator[str]:
        yield "extremes and sums"
