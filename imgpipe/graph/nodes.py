"""The primitives. Nodes are frozen and compare by identity; the functions in `build` make them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from imgpipe.graph.types import Array, DType, Range, Shape, is_integer


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    inputs: tuple["Node", ...]
    shape: Shape
    dtype: DType
    range: Range

    @property
    def exact(self) -> bool:
        return is_integer(self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Source(Node):
    """Values from outside: a stage's own small `data`, or, without that, whatever the caller feeds in."""

    data: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(Node):
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Extend(Node):
    """The input placed at (`left`, `top`) of a frame of this node's size. Negative positions crop."""

    top: int
    left: int
    mode: str
    value: float

    @property
    def only_crops(self) -> bool:
        inner = self.inputs[0].shape
        return inner.height - self.shape.height >= -self.top >= 0 and inner.width - self.shape.width >= -self.left >= 0


@dataclass(frozen=True, eq=False, repr=False)
class Correlate(Node):
    """Valid cross-correlation with `taps` of shape (K, C, R, S); steps are (y, x).

    If it `mixes`, C channels become K. Otherwise C is 1, and each result of the input becomes K results.
    """

    taps: Array
    mixes: bool
    stride: tuple[int, int]
    dilation: tuple[int, int]

    @property
    def reach(self) -> tuple[int, int]:
        """How many more rows and columns than one a window spans."""
        return (self.taps.shape[2] - 1) * self.dilation[0], (self.taps.shape[3] - 1) * self.dilation[1]


@dataclass(frozen=True, eq=False, repr=False)
class Map(Node):
    """An entry of `ops.OPS`, or `saturate`, which rounds to nearest and clips to this node's type.

    Axes of length one broadcast.
    """

    op: str


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Node):
    """An entry of `ops.REDUCTIONS` along one axis: its last value, or all of them if `running`."""

    op: str
    axis: int
    running: bool


@dataclass(frozen=True, eq=False, repr=False)
class Pick(Node):
    """Every `step`-th channel or result, from `start`."""

    axis: int
    start: int
    step: int

    @property
    def index(self) -> tuple[slice, ...]:
        stop = self.start + self.step * self.shape[self.axis]
        return (slice(None),) * self.axis + (slice(self.start, stop, self.step),)


@dataclass(frozen=True, eq=False, repr=False)
class Join(Node):
    """The inputs end to end along `axis`. Other axes of length one broadcast."""

    axis: int


def ordered(root: Node) -> list[Node]:
    """Every node under `root`, each after its inputs."""
    done: dict[Node, None] = {}
    pending = [root]
    while pending:
        waiting = [node for node in pending[-1].inputs if node not in done]
        if waiting:
            pending.extend(reversed(waiting))
        else:
            done[pending.pop()] = None
    return list(done)


def sources(root: Node) -> list[Source]:
    """The sources under `root`, in the order in which back ends take their arrays."""
    return [node for node in ordered(root) if isinstance(node, Source)]


def rewrite(root: Node, substitutes: Mapping[Node, Node]) -> Node:
    """`root` with some nodes replaced by others of the same shape and type."""
    new = dict(substitutes)
    for node in ordered(root):
        if node not in new:
            inputs = tuple(new[inner] for inner in node.inputs)
            new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
    return new[root]


def signature(root: Node) -> Hashable:
    """Equal for two graphs that do the same to their sources, as long as both are alive."""
    position: dict[Node, int] = {}
    parts: list[tuple[Any, ...]] = []
    for node in ordered(root):
        fields = {**vars(node), "inputs": tuple(position[inner] for inner in node.inputs), "data": None}
        if isinstance(node, Correlate):
            small = node.taps.size <= 4096
            fields["taps"] = (node.taps.shape, node.taps.dtype, node.taps.tobytes()) if small else id(node.taps)
        if "value" in fields:
            fields["value"] = repr(fields["value"])  # NaN equals itself, and -0.0 differs from 0.0
        position[node] = len(parts)
        parts.append((type(node), *fields.values()))
    return tuple(parts)
