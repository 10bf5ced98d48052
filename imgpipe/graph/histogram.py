"""Defines the primitive that counts values."""

from collections.abc import Hashable, Iterator

from imgpipe.graph import build
from imgpipe.graph.cells import ByCells
from imgpipe.graph.nodes import Node, node_class
from imgpipe.graph.types import INT32, UINT8, UINT16, Range, X, Y, ceil_div

# Values below this are counted as they are. Of others, this many bits are counted at a time, for this many starts.
MOST_BINS, DIGIT_BITS, MOST_STARTS = 1 << 16, 11, 8
_CELL_VALUES, _VALUES_A_BIN = 1 << 19, 32


@node_class
class Histogram(ByCells):
    """Counts the values of each cell. Column v has the count of the value v.

    With starts for a second input, it has a result for each, whose column v counts the values whose `keys`, shifted
    right by `shift`, are that start plus v. NaN is not counted, and neither are infinities if it `skips_infinite`.
    Any two starts are equal, or differ by the number of columns or more.
    """

    shift: int
    skips_infinite: bool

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
        axis, length = cls.cells_of(whole, max(_CELL_VALUES, _VALUES_A_BIN * bins))
        shape = whole._replace(results=results, height=ceil_div(whole[axis], length), width=bins)
        most = min(length, whole[axis]) * whole[X + Y - axis]
        return cls(inputs, shape, INT32, Range(0, most), axis, length, shift, skips_infinite)

    @property
    def is_of_digits(self) -> bool:
        """Tells whether it counts digits of keys from some starts, rather than the values themselves."""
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
