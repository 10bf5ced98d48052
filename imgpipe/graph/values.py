"""Defines the primitives that bring values in, or work on them one by one or along a line."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from imgpipe.graph.nodes import Need, Node, node_class, ordered
from imgpipe.graph.ops import OPS
from imgpipe.graph.schedules import BY_STRIPS, WithCarry
from imgpipe.graph.types import DType, Span, replaced, whole


@node_class
class _Pointwise(Node):
    """Takes each value from the same place of its inputs, whose axes of length one broadcast."""

    schedule = BY_STRIPS
    is_laborious = False
    follows_size = True

    def needs(self, axis: int, span: Span) -> list[Need]:
        return self._aligned(axis, span)


@node_class
class Source(_Pointwise):
    """Brings in values from outside: a stage's own small `data`, or, without that, whatever the caller feeds in."""

    data: Any = None

    key = None
    cost = 0
    reproducible = True

    @property
    def follows_size(self) -> bool:  # type: ignore[override]
        return self.data is None or self.shape.height == self.shape.width == 1

    @property
    def stored(self) -> tuple[Node, ...]:
        return (self,)

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        """Cuts its own `data` too, so that a cutout is complete without the whole graph."""
        data = None if self.data is None else self.data[replaced(whole(self.shape), axis, span)]
        return self._resized(axis, span, pieces, data=data)


@node_class
class Scalar(_Pointwise):
    """Gives one number, which broadcasts to any shape."""

    value: float

    cost = 0
    reproducible = True

    @property
    def key(self) -> Hashable:
        return repr(self.value)  # NaN equals itself, and -0.0 differs from 0.0


@node_class
class Map(_Pointwise):
    """Applies the pointwise operation that `op` names in `ops.OPS`."""

    op: str

    @property
    def key(self) -> Hashable:
        return self.op

    @property
    def cost(self) -> float:
        return self.shape.size * OPS[self.op].cost

    @property
    def reproducible(self) -> bool:
        return self.exact or OPS[self.op].rounds_alike

    def repeats_frame_of(self, inner: Node) -> bool:
        return inner.shape.frames == 1 < self.shape.frames

    def reads_rows_in_order(self, inner: Node) -> bool:
        return not self._broadcasts(inner)

    def treats_alike(self, axis: int) -> bool:
        return True

    @property
    def reinterprets(self) -> DType | None:
        """Gives the type whose bits it takes, if it makes keys or values of them."""
        kind = {"key": "f", "low_key": "f", "unkey": "i"}.get(self.op)
        return np.dtype(f"{kind}{self.dtype.itemsize}") if kind else None


@node_class
class Sweep(Node):
    """Takes a sum, min or max along one axis: its last value, or all if `running`. min and max pass over NaN."""

    op: str
    axis: int
    running: bool
    in_order: bool
    """Whether values are added one after another, so that a line can be cut anywhere and give the same bytes."""

    @property
    def schedule(self) -> WithCarry:
        return WithCarry(self.axis, self.running, self.in_order)

    @property
    def key(self) -> Hashable:
        return self.op, self.axis, self.running, self.in_order

    @property
    def cost(self) -> float:
        return self.inputs[0].shape.size * (8 if self.running else 1)

    @property
    def reproducible(self) -> bool:
        return self.exact

    def covering(self, axis: int, span: Span) -> Span:
        return (0, span[1]) if axis == self.axis else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        takes_all = axis == self.axis and not self.running
        return self._aligned(axis, (0, self.inputs[0].shape[axis]) if takes_all else span)


def sources(root: Node) -> list[Source]:
    """Gives the sources under `root`, in the order in which back ends take their arrays."""
    return [node for node in ordered(root) if isinstance(node, Source)]
