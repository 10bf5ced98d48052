"""Defines the primitives that see a frame as a grid of tiles: their histograms, and a blend of their curves."""

from collections.abc import Hashable, Iterator

from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.types import INT32, RESULT, Range, Span, X, Y, ceil_div

# A row of cells has about this many values, or this many for each of its counts.
_VALUES_A_ROW, _VALUES_A_COUNT = 1 << 21, 8


@node_class
class TileCounts(Node):
    """Counts the values of each tile, cell by cell.

    Column v counts the value v. Its results are the columns of tiles, and its rows their cells from the top down.

    A cell is `length` rows of a tile, or what is left of it, so that a strip need not hold a whole row of tiles.
    """

    tile: tuple[int, int]
    length: int
    skipped: int = 0
    """How many cells of the first tile a cut has left out."""

    schedule = BY_STRIPS
    reproducible = True

    @classmethod
    def of(cls, node: Node, tile: tuple[int, int], bins: int) -> "TileCounts":
        """Makes the node, for one result of uint8 or uint16 that is made of whole tiles."""
        down, across = (size // side for size, side in zip(node.shape[Y:], tile, strict=True))
        length = min(ceil_div(max(_VALUES_A_ROW, _VALUES_A_COUNT * bins * across), node.shape.width), tile[0])
        shape = node.shape._replace(results=across, height=down * ceil_div(tile[0], length), width=bins)
        return cls((node,), shape, INT32, Range(0, length * tile[1]), tile, length)

    @property
    def cells_a_tile(self) -> int:
        return ceil_div(self.tile[0], self.length)

    @property
    def key(self) -> Hashable:
        return self.tile, self.length, self.skipped

    @property
    def cost(self) -> float:
        return self.inputs[0].shape.size * 10

    @property
    def finished_first(self) -> tuple[Node, ...]:
        return (self,)

    def details(self) -> Iterator[str]:
        yield f"histograms of tiles of {self.tile[1]}x{self.tile[0]}"

    def covering(self, axis: int, span: Span) -> Span:
        return (0, self.shape[axis]) if axis in (RESULT, X) else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        (inner,) = self.inputs
        if axis in (RESULT, X):
            return [Need.along(inner, axis, (0, inner.shape[axis]))]
        return (
            [Need.along(inner, Y, (self._top(span[0]), self._top(span[1])))] if axis == Y else self._aligned(axis, span)
        )

    def _top(self, cell: int) -> int:
        """Gives the input's row at which a cell starts."""
        tiles, within = divmod(cell + self.skipped, self.cells_a_tile)
        return tiles * self.tile[0] + (within - self.skipped) * self.length

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        skipped = (self.skipped + span[0]) % self.cells_a_tile if axis == Y else self.skipped
        return self._resized(axis, span, pieces, skipped=skipped)


@node_class
class TileCurves(Node):
    """Takes each value through the curves of the four nearest tiles, and blends those bilinearly.

    Its second input has the curves, with the columns of tiles as results. Entry n is a curve's value where
    (value + offset) x scale is n + 1. A curve starts at 0, and is straight between its entries.
    """

    tile: tuple[int, int]
    scale: float
    offset: float
    corner: tuple[int, int] = (0, 0)
    """Where a cut lies in the frame."""

    schedule = BY_STRIPS
    reproducible = False

    @property
    def is_stepped(self) -> bool:
        """Tells whether each value has an entry of its own."""
        return self.inputs[0].exact and self.scale == self.offset == 1

    @property
    def key(self) -> Hashable:
        return self.tile, self.scale, self.offset, self.corner

    @property
    def cost(self) -> float:
        return self.shape.size * 40

    @property
    def stored(self) -> tuple[Node, ...]:
        return self.inputs[:1]

    @property
    def finished_first(self) -> tuple[Node, ...]:
        return self.inputs[1:]

    def needs(self, axis: int, span: Span) -> list[Need]:
        values, curves = self._aligned(axis, span)
        return [
            values,
            Need.along(curves.node, axis, (0, curves.node.shape[axis])) if axis in (RESULT, Y, X) else curves,
        ]

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        top, left = (own + span[0] if along == axis else own for own, along in zip(self.corner, (Y, X), strict=True))
        return self._resized(axis, span, pieces, corner=(top, left))
