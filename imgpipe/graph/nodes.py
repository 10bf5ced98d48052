"""What every primitive states about itself, and walks over graphs of them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from imgpipe.graph.types import DType, Range, Shape, Span, is_integer


class Need(NamedTuple):
    node: "Node"
    axis: int
    span: Span


@dataclass(frozen=True, eq=False, repr=False)
class Node(ABC):
    """Nodes are frozen and compare by identity; the functions in `build` make them."""

    inputs: tuple["Node", ...]
    shape: Shape
    dtype: DType
    range: Range

    @property
    def exact(self) -> bool:
        return is_integer(self.dtype)

    @property
    @abstractmethod
    def key(self) -> Hashable:
        """What, beside the fields above, decides its values."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """About how many vector operations it takes, counted for each value of its own or its input."""

    @property
    @abstractmethod
    def reproducible(self) -> bool:
        """Whether every device gives the same bytes from the same inputs."""

    @property
    def table_entries(self) -> int:
        """The length of the tables that a back end makes for it, if they grow with its size."""
        return 0

    @abstractmethod
    def details(self) -> Iterator[str]:
        """Lines for --explain."""

    @abstractmethod
    def needs(self, axis: int, span: Span) -> list[Need]:
        """The pieces of its inputs that a span is computed from."""

    @abstractmethod
    def restricted(self, axis: int, span: Span, pieces: tuple["Node", ...]) -> "Node":
        """A node for that span alone, on those pieces."""

    def covering(self, axis: int, span: Span) -> Span:
        """The least span around this one that it can be restricted to."""
        return span

    def _aligned(self, axis: int, span: Span) -> list[Need]:
        """The needs along an axis on which each value comes from the same place, or from a broadcast one."""
        return [Need(inner, axis, span if inner.shape[axis] > 1 else (0, 1)) for inner in self.inputs]

    def _resized(self, axis: int, span: Span, pieces: tuple["Node", ...], **changes: Any) -> Self:
        return replace(self, inputs=pieces, shape=self.shape.resized(axis, span[1] - span[0]), **changes)


def ordered(root: Node, *, is_leaf: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under `root`, each after its inputs. What lies under a leaf is left out."""
    done: dict[Node, None] = {}
    pending = [root]
    while pending:
        inputs = () if is_leaf and is_leaf(pending[-1]) else pending[-1].inputs
        if waiting := [node for node in inputs if node not in done]:
            pending.extend(reversed(waiting))
        else:
            done[pending.pop()] = None
    return list(done)


def users_in(nodes: list[Node]) -> dict[Node, set[Node]]:
    users: dict[Node, set[Node]] = defaultdict(set)
    for node in nodes:
        for inner in node.inputs:
            users[inner].add(node)
    return users


def is_reproducible(root: Node) -> bool:
    return all(node.reproducible for node in ordered(root))


def signature(root: Node) -> Hashable:
    """Equal for two graphs that do the same to their sources, as long as both are alive."""
    position = {node: index for index, node in enumerate(ordered(root))}
    return tuple(
        (type(node), tuple(map(position.get, node.inputs)), node.shape, node.dtype, node.range, node.key)
        for node in position
    )
