"""What the lowering of each primitive can ask for: its inputs' rows, in the type that it wants, and new steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from imgpipe.backends.cpu.steps import Row, Step
from imgpipe.backends.schedule import value_bytes
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, INT16, INT32, INT64, INT128, Array, DType
from imgpipe.graph.windows import Window

# A result and a channel.
Plane = tuple[int, int]
_Value = TypeVar("_Value")

_WHOLE_BITS = {INT16: 15, FLOAT32: 24, INT32: 31, FLOAT64: 53, INT64: 63, INT128: 127}


def holds(dtype: DType, peak: float) -> bool:
    """Whether the library computes in this type, and whole numbers up to `peak` are exact in it."""
    return peak < 1 << _WHOLE_BITS.get(dtype, 0) and dtype in _WHOLE_BITS


def whole_type(peak: float, *, floats: bool) -> DType:
    """The fastest type for whole numbers up to `peak`. Processors multiply `floats` faster than wide integers."""
    return next((dtype for dtype in _WHOLE_BITS if holds(dtype, peak) and (floats or dtype.kind != "f")), INT128)


class Rows(ABC):
    lanes: int
    """How many interleaved channels a row has."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.inside_borders: dict[tuple[Row, DType], Row] = {}
        """Rows of memory that a border has converted, which then serve others too, as in sharpen."""
        self._shared: dict[Hashable, Any] = {}

    @abstractmethod
    def row(self, node: Node, plane: Plane) -> Row:
        """In any type that holds the values, and perhaps in memory, which few loops may read."""

    @abstractmethod
    def ring(self, node: Node, plane: Plane, dtype: DType) -> Row:
        """In this type, and with room to finish a vector."""

    @abstractmethod
    def splat(self, node: Node, plane: Plane, dtype: DType) -> Row | None:
        """If it has one value for each row."""

    @abstractmethod
    def in_memory(self, node: Node, plane: Plane) -> Row | None:
        """If the pass reads it."""

    @abstractmethod
    def items_apart(self, row: Row) -> float:
        """1 if its items lie side by side."""

    @abstractmethod
    def computes(self, node: Node) -> bool:
        """Whether it is a node of this pass, rather than one that the pass reads."""

    @abstractmethod
    def natural_type(self, node: Node, plane: Plane) -> DType:
        """That of `row`."""

    @abstractmethod
    def without_unread_border(self, node: Window, plane: Plane) -> Row | None:
        """The input of a window that never reaches its border, as in binning."""

    def step(self, loop: str | None, dtype: DType, inputs: list[Row], **fields: Any) -> Row:
        self.steps.append(Step(len(self.steps), loop, dtype, inputs, **fields))
        return Row(self.steps[-1])

    def shared(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        if key not in self._shared:
            self._shared[key] = make()
        value: _Value = self._shared[key]
        return value

    def operand(self, node: Node, plane: Plane, dtype: DType) -> Row:
        """In this type, for a map: a splat, memory whose items lie side by side, or a ring."""
        row = self.splat(node, plane, dtype) or self.in_memory(node, plane)
        is_ready = row and row.dtype == dtype and self.items_apart(row) == 1
        return row if row and is_ready else self.ring(node, plane, dtype)

    def converted(self, row: Row, dtype: DType, stride: int = 1) -> Row:
        """Every `stride`-th column, in a ring of this type."""
        if row.dtype == dtype and row.step.has_ring and stride == 1:
            return row
        if stride == 1 and (whole := self.inside_borders.get((Row(row.step, row.plane), dtype))):
            return whole.shifted(row.top, row.left)
        return self.shared((row, dtype, stride), lambda: self.step("copy", dtype, [row], stride=(1, stride)))

    def private(self, node: Window, plane: Plane, dtype: DType) -> Row:
        """One channel of a window's input. Another may be computed from it, which must not replace rows in use."""
        values = self.ring(node.inputs[0], plane, dtype)
        is_safe = values.step.loop == "border" or not node.couples_channels
        return values if is_safe else self.shared((node, plane, "own"), lambda: self.step("copy", dtype, [values]))

    def again(self, row: Row) -> Row | None:
        """The same rows in a ring of their own, if they come straight from memory."""
        if not row.step.inputs or any(each.step.has_ring for each in row.step.inputs):
            return None
        return self._repeated(row)

    def scaled(self, row: Row, factor: float) -> Row | None:
        """If it is a weighted sum: the same with each weight times `factor`."""
        if row.step.loop not in ("weigh1", "mosaic"):
            return None
        return self._repeated(row, table=(np.frombuffer(row.step.table, row.dtype) * factor).tobytes())

    def _repeated(self, row: Row, **changes: Any) -> Row:
        self.steps.append(replace(row.step, number=len(self.steps), **changes))
        return row._replace(step=self.steps[-1])

    def constant(self, value: float, dtype: DType) -> Row:
        return self.step("fill", dtype, [], table=value_bytes(value, dtype), is_splat=True, stride=(0, 1))

    def moved_memory(self, row: Row) -> Row:
        """The same view of memory, with its corner at the origin."""
        slot, offset, *outer, down, across = row.step.memory
        return self.step(
            None, row.dtype, [], memory=(slot, offset + row.top * down + row.left * across, *outer, down, across)
        )

    def mapped(self, op: str, a: Row, b: Row, table: bytes = b"") -> Row:
        is_reversed = a.step.number < b.step.number
        return self.step(
            op, a.dtype, [b, a] if is_reversed else [a, b], table=table, option=is_reversed, can_store=True
        )

    def weighed(self, inputs: list[Row], weights: Array, stride: int = 1) -> Row:
        """`weights` has a row for each input, and a column for each plane of the result."""
        dtype, count = inputs[0].dtype, weights.shape[1]
        loop = "weigh0" if count == 1 and (weights == 1).all() else f"weigh{count}"
        return self.step(loop, dtype, inputs, table=value_bytes(weights, dtype), stride=(stride, 1), planes=count)
