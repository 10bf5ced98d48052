"""Defines what every primitive states about itself, and walks over graphs of them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar, dataclass_transform

from imgpipe.graph.schedules import Schedule, Whole
from imgpipe.graph.types import FRAME, DType, Range, Shape, Span, X, Y, is_integer

_Class = TypeVar("_Class")


class Need(NamedTuple):
    """Names a box of a node's values. Along the axes that `box` does not name, it has all of them."""

    node: "Node"
    box: tuple[tuple[int, Span], ...]

    @classmethod
    def along(cls, node: "Node", axis: int, span: Span) -> "Need":
        """Makes a need that narrows only one axis."""
        return cls(node, ((axis, span),))

    @property
    def axis(self) -> int:
        """Gives the first axis that it narrows."""
        return self.box[0][0]

    @property
    def span(self) -> Span:
        """Gives its span along the first axis that it narrows."""
        return self.box[0][1]


@dataclass_transform(eq_default=False, frozen_default=True)
def node_class(cls: type[_Class]) -> type[_Class]:
    """Makes a dataclass of a kind of node.

    Only mypy holds it frozen. Python's own check would make both the class and each node far slower to create.
    """
    return dataclass(eq=False, repr=False)(cls)


@node_class
class Node(ABC):
    """Describes one operation of a graph, with the shape, type and range of its values.

    Nodes are frozen and compare by identity. The functions in `build` make them.
    """

    inputs: tuple["Node", ...]
    shape: Shape
    dtype: DType
    range: Range

    @property
    def exact(self) -> bool:
        """Tells whether its values are integers."""
        return is_integer(self.dtype)

    # Every primitive has to state these.

    @property
    @abstractmethod
    def schedule(self) -> Schedule:
        """Says how it runs on an input that is larger than memory."""

    @property
    @abstractmethod
    def key(self) -> Hashable:
        """Gives all that decides its values, other than its class, inputs, shape, type and range."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """Estimates how many vector operations it takes, counted for each value of its own or its input."""

    @property
    @abstractmethod
    def reproducible(self) -> bool:
        """Tells whether every device gives the same bytes from the same inputs."""

    @abstractmethod
    def needs(self, axis: int, span: Span) -> list[Need]:
        """Gives the boxes of its inputs from which this span of its own values is computed."""

    # Some primitives are cut in other ways than these.

    def covering(self, axis: int, span: Span) -> Span:
        """Gives the least span around this one that it can be restricted to."""
        is_whole = isinstance(schedule := self.schedule, Whole) and axis in schedule.axes
        return (0, self.shape[axis]) if is_whole else span

    def restricted(self, axis: int, span: Span, pieces: tuple["Node", ...]) -> "Node":
        """Gives a node for this span alone, whose inputs are the `pieces` that it needs."""
        return self._resized(axis, span, pieces)

    # These guide the size of strips and what is stored between them. They never change a result.

    @property
    def least_strip(self) -> tuple[int, int]:
        """Gives the rows and columns of which a strip should have a multiple."""
        return 1, 1

    @property
    def least_frames(self) -> int:
        """Gives how many of its frames it computes together."""
        return 1

    @property
    def stored(self) -> tuple["Node", ...]:
        """Gives the nodes whose values have to lie in memory for it, rather than flow past in rows."""
        return ()

    @property
    def finished_first(self) -> tuple["Node", ...]:
        """Gives the nodes, among itself and its inputs, that sum up a frame.

        They are finished first, since each band of rows would compute them again.
        """
        return ()

    @property
    def working_bytes(self) -> int:
        """Gives the most bytes that it may hold at once."""
        return self.shape.size * self.dtype.itemsize

    @property
    def table_entries(self) -> int:
        """Gives the length of the tables that a back end makes for it, if they grow with its size."""
        return 0

    @property
    def is_laborious(self) -> bool:
        """Tells whether storing its values costs less than computing them again."""
        return self.cost > self.shape.size

    @property
    def may_skip_values(self) -> bool:
        """Tells whether it may leave much of its input unread, as a crop does."""
        return False

    def repeats_frame_of(self, inner: "Node") -> bool:
        """Tells whether it uses the one frame of this input for each of its own."""
        return False

    # These tell whether it can follow a stream of frames, or of rows.

    @property
    def reorders_frames(self) -> bool:
        """Tells whether it may pick, join or move frames, so that a frame's number is not that in its input."""
        return False

    def reads_rows_in_order(self, inner: "Node") -> bool:
        """Tells whether it asks for each row of this input about once, from the top down."""
        return True

    def treats_alike(self, axis: int) -> bool:
        """Tells whether it does the same to each result or channel (`axis`), and to each by itself."""
        return self.inputs[0].shape[axis] == self.shape[axis]

    @property
    def follows_size(self) -> bool:
        """Tells whether it does just the same on an input with more rows or columns, and gives as many more.

        A window with a stride gives one more for each stride.
        """
        return False

    def details(self) -> Iterator[str]:
        """Yields its lines for --explain."""
        yield from ()

    def _aligned(self, axis: int, span: Span) -> list[Need]:
        """Gives the needs along an axis on which each value comes from the same place, or from a broadcast one."""
        return [Need.along(inner, axis, span if inner.shape[axis] > 1 else (0, 1)) for inner in self.inputs]

    def _resized(self, axis: int, span: Span, pieces: tuple["Node", ...], **changes: Any) -> Self:
        """Gives a copy that has the length of this span, with the `pieces` as its inputs."""
        return replace(self, inputs=pieces, shape=self.shape.resized(axis, span[1] - span[0]), **changes)

    def _broadcasts(self, inner: "Node") -> bool:
        """Tells whether it stretches this input along frames, rows or columns."""
        return any(inner.shape[axis] != self.shape[axis] for axis in (FRAME, Y, X))


def ordered(root: Node, *, is_leaf: Callable[[Node], bool] | None = None) -> list[Node]:
    """Lists `root` and every node under it, each after its inputs. What lies under a leaf is left out."""
    if is_leaf is not None:
        return _walked(root, is_leaf)
    # Every layer asks for this list. The root stays out of what it keeps, or it would refer to itself.
    if (under := vars(root).get("_under")) is None:
        under = vars(root)["_under"] = _walked(root, lambda node: False)[:-1]
    return [*under, root]


def _walked(root: Node, is_leaf: Callable[[Node], bool]) -> list[Node]:
    done: dict[Node, None] = {}
    pending = [root]
    while pending:
        inputs = () if is_leaf(pending[-1]) else pending[-1].inputs
        if waiting := [node for node in inputs if node not in done]:
            pending.extend(reversed(waiting))
        else:
            done[pending.pop()] = None
    return list(done)


def users_in(nodes: list[Node]) -> dict[Node, set[Node]]:
    """Gives, for each node, those of these nodes that have it as an input."""
    users: dict[Node, set[Node]] = defaultdict(set)
    for node in nodes:
        for inner in node.inputs:
            users[inner].add(node)
    return users


def is_reproducible(root: Node) -> bool:
    """Tells whether every device gives the same bytes for a whole graph."""
    return all(node.reproducible for node in ordered(root))


def signature(root: Node) -> Hashable:
    """Gives a value that is equal for two graphs that do the same to their sources, as long as both are alive."""
    position = {node: index for index, node in enumerate(ordered(root))}
    return tuple(
        (type(node), tuple(map(position.get, node.inputs)), node.shape, node.dtype, node.range, node.key)
        for node in position
    )
