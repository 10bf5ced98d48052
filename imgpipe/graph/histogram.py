"""The primitive that counts values."""

from collections.abc import Hashable, Iterator

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.types import INT32, UINT8, UINT16, Range, Span, X, Y, ceil_div, round_up

# Values below this are counted as they are. Of others, so many bits are counted at a time, for so many starts.
MOST_BINS, DIGIT_BITS, MOST_STARTS = 1 << 16, 11, 8
# A cell of columns is made of runs of so many, which keeps their alignment.
_RUN = 16
_CELL_VALUES, _VALUES_A_BIN = 1 << 19, 32


@node_class
class Histogram(Node):
    """Column v counts the value v. Each row is for one cell of a plane: `length` of its rows or columns (`axis`).

    With starts for a second input, it has a result for each, whose column v counts the values whose `keys`, shifted
    right by `shift`, are that start plus v. NaN is not counted, and neither are infinities if it `skips_infinite`.
    """

    axis: int
    length: int
    shift: int
    skips_infinite: bool

    schedule = BY_STRIPS
    reproducible = True

    @classmethod
    def of(cls, node: Node) -> Node:
        """Counts a node's values, which have to lie from 0 to 65535."""
        bins = int(node.range.high) + 1
        return cls._in_cells((build.cast(node, UINT8 if bins <= 256 else UINT16),), node.shape.results, bins)

    @classmethod
    def of_digits(cls, node: Node, starts: Node, shift: int, bins: int, *, skips_infinite: bool) -> Node:
        """Counts one result of floats or signed integers of 4 bytes or more. The starts have the type of its keys."""
        return cls._in_cells((node, starts), starts.shape.results, bins, shift, skips_infinite)

    @classmethod
    def _in_cells(
        cls, inputs: tuple[Node, ...], results: int, bins: int, shift: int = 0, skips_infinite: bool = False
    ) -> Node:
        whole = inputs[0].shape
        axis, breadth = (X, whole.height) if whole.width > max(build.LONG_LINE, whole.height) else (Y, whole.width)
        length = round_up(ceil_div(max(_CELL_VALUES, _VALUES_A_BIN * bins), breadth), _RUN if axis == X else 1)
        shape = whole._replace(results=results, height=ceil_div(whole[axis], length), width=bins)
        most = min(length, whole[axis]) * breadth
        return cls(inputs, shape, INT32, Range(0, most), axis, length, shift, skips_infinite)

    @property
    def is_of_digits(self) -> bool:
        return len(self.inputs) > 1

    @property
    def key(self) -> Hashable:
        return self.axis, self.length, self.shift, self.skips_infinite

    @property
    def cost(self) -> float:
        return self.inputs[0].shape.size * (10 + self.shape.results * self.is_of_digits)

    def repeats_frame_of(self, inner: Node) -> bool:
        return inner.shape.frames == 1 < self.shape.frames

    def details(self) -> Iterator[str]:
        yield f"a histogram of {self.shape.width} bins"

    def covering(self, axis: int, span: Span) -> Span:
        return (0, self.shape.width) if axis == X else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis < Y:
            return self._aligned(axis, span)
        (inner, *starts), (start, stop) = self.inputs, span if axis == Y else (0, self.shape.height)
        cells = Need.along(inner, self.axis, (start * self.length, min(stop * self.length, inner.shape[self.axis])))
        return [cells, *(Need.along(each, axis, (0, 1)) for each in starts)]
