"""Collects the row steps of a pass. A primitive's lowering asks here for its inputs' rows, and adds its own steps."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cpu.steps import Memory, Plane, Row, RowStep
from imgpipe.graph.borders import MODES
from imgpipe.graph.moves import Extend, Join, Remap
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, FLOAT32, FLOAT64, INT16, INT32, INT64, INT128, RESULT, Array, DType, X, Y
from imgpipe.graph.values import Scalar
from imgpipe.graph.windows import Window

# Adds the steps for one plane of a node, and gives their rows.
Lowering = Callable[["Rows", Any, Plane], Row]
_Value = TypeVar("_Value")

# The types that the library computes in, from the fastest, with the bits of the whole numbers that are exact in each.
_WHOLE_BITS = {INT16: 15, FLOAT32: 24, INT32: 31, FLOAT64: 53, INT64: 63, INT128: 127}
# A transposed array is read so many rows at a time that each cache line is used up.
_CACHE_LINE, _FEWEST_TURNED = 64, 16


def holds(dtype: DType, peak: float) -> bool:
    """Tells whether the library computes in this type, and whole numbers up to `peak` are exact in it."""
    return peak < 1 << _WHOLE_BITS.get(dtype, 0) and dtype in _WHOLE_BITS


def whole_type(peak: float, *, floats: bool) -> DType:
    """Gives the fastest type for whole numbers up to `peak`, which may be a float type if `floats` allows.

    Processors multiply floats faster than wide integers.
    """
    return next((dtype for dtype in _WHOLE_BITS if holds(dtype, peak) and (floats or dtype.kind != "f")), INT128)


class Rows:
    """Holds the row steps of one pass so far, and adds those for a node when its rows are first asked for.

    The pass reads `leaves` from memory, and a row has `lanes` interleaved channels. A step's rows lie in memory or in
    its ring, a small buffer of its latest rows. A splat is a row that has one value for all its columns.
    """

    def __init__(self, root: Node, leaves: dict[Node, Ref], lanes: int, lowerings: Mapping[type, Lowering]) -> None:
        self._root, self._leaves, self._lowerings = root, leaves, lowerings
        self.lanes = lanes
        self.steps: list[RowStep] = []
        self._inside_borders: dict[tuple[Row, DType], Row] = {}
        """Rows of memory that a border has converted, which then serve others too, as in sharpen."""
        self._shared: dict[Hashable, Any] = {}

    def computes(self, node: Node) -> bool:
        """Tells whether the pass computes a node, rather than reads it."""
        return node not in self._leaves and not isinstance(node, Scalar)

    def resolved(self, node: Node, plane: Plane) -> tuple[Node, Plane]:
        """Gives the node and plane that a plane really comes from.

        Choosing among results and channels, or broadcasting them, takes no row step.
        """
        while True:
            result = plane[0] if node.shape.results > 1 else 0
            channel = plane[1] if node.shape.channels > 1 else 0
            if node in self._leaves:
                return node, (result, channel)
            match node:
                case Remap(starts=starts, steps=steps):
                    plane = starts[RESULT] + result * steps[RESULT], starts[CHANNEL] + channel * steps[CHANNEL]
                    node = node.inputs[0]
                case Join(axis=axis):
                    index = result if axis == RESULT else channel
                    (need,) = node.needs(axis, (index, index + 1))
                    node, plane = need.node, (need.span[0], channel) if axis == RESULT else (result, need.span[0])
                case _:
                    return node, (result, channel)

    def row(self, node: Node, plane: Plane) -> Row:
        """Gives a node's rows in any type that holds the values, and perhaps in memory, which few loops may read."""
        node, plane = self.resolved(node, plane)
        if node in self._leaves:
            return self.shared((node, plane), lambda: self._read(node, plane))
        return self.shared((node, plane), lambda: self._lowerings[type(node)](self, node, plane))

    def ring(self, node: Node, plane: Plane, dtype: DType) -> Row:
        """Gives a node's rows in a ring of this type, which has room to finish a vector."""
        node, plane = self.resolved(node, plane)
        if isinstance(node, Extend) and self.computes(node) and not node.only_crops:
            return self.shared((node, plane, dtype), lambda: self._border(node, plane, dtype))
        return self.converted(self.row(node, plane), dtype)

    def splat(self, node: Node, plane: Plane, dtype: DType) -> Row | None:
        """Gives a node's rows as splats if each of them has just one value, and otherwise None."""
        node, plane = self.resolved(node, plane)
        if isinstance(node, Scalar):
            return self.constant(node.value, dtype)
        if self.computes(node) or node.shape.width > 1 or (self.lanes > 1 and node.shape.channels > 1):
            return None
        row_stride = 1 if node.shape.height > 1 else 0
        return self.step("fill", dtype, [self.row(node, plane)], is_splat=True, stride=(row_stride, 1))

    def in_memory(self, node: Node, plane: Plane) -> Row | None:
        """Gives a node's rows if the pass reads them, and None if it computes them."""
        node, plane = self.resolved(node, plane)
        return None if self.computes(node) else self.row(node, plane)

    def items_apart(self, row: Row) -> float:
        """Gives how far apart a row's items lie: 1 is side by side."""
        memory = row.step.memory
        return 1 if memory is None or self.lanes > 1 else memory.column_bytes / row.dtype.itemsize

    def natural_type(self, node: Node, plane: Plane) -> DType:
        """Gives the type in which `row` would give a node's values."""
        node, plane = self.resolved(node, plane)
        while isinstance(node, Extend) and node not in self._leaves:
            if node.mode == "constant" and not node.only_crops and node.value:
                return node.dtype
            node, plane = self.resolved(node.inputs[0], plane)
        return node.dtype if isinstance(node, Scalar) else self.row(node, plane).dtype

    def without_unread_border(self, node: Window, plane: Plane) -> Row | None:
        """Gives a window's input without its border if the window never reaches that, as in binning, or else None."""
        inner = node.inputs[0]
        if not isinstance(inner, Extend) or inner in self._leaves or max(inner.top, inner.left) > 0:
            return None
        for axis, offset in ((Y, inner.top), (X, inner.left)):
            if node.needs(axis, (0, node.shape[axis]))[0].span[1] - offset > inner.inputs[0].shape[axis]:
                return None
        return self.row(inner.inputs[0], plane).shifted(-inner.top, -inner.left)

    def memory(self, array: int, ref: Ref, plane: Plane) -> Memory:
        """Describes one plane of `ref`, which is array number `array` of the pass."""
        return Memory(array, plane, ref.strides[X] if ref.shape.width > 1 else 0)

    def _read(self, leaf: Node, plane: Plane) -> Row:
        ref, array = self._leaves[leaf], 1 + list(self._leaves).index(leaf)
        row = self.step(None, ref.dtype, [], memory=self.memory(array, ref, plane))
        if leaf is not self._root or not ref.is_turned:
            return row
        wanted = max(_CACHE_LINE // abs(ref.strides[Y]), _FEWEST_TURNED)
        count = 1 << (wanted.bit_length() - 1)
        return self.step("turn", ref.dtype, [row], option=count, early_rows=count - 1, frame=(ref.shape.height, 0))

    def _border(self, node: Extend, plane: Plane, dtype: DType) -> Row:
        (inner,) = node.inputs
        row = self._from_corner(self.row(inner, plane))
        with np.errstate(all="ignore"):
            fill = value_bytes(node.value if node.exact else np.array(node.value).astype(node.dtype), dtype)
        options = {"table": fill, "option": MODES.index(node.mode), "frame": inner.shape[Y:]}
        bordered = self.step("border", dtype, [row.shifted(-node.top, -node.left)], can_store=True, **options)
        # Others may read beyond a crop, or broadcast a row, and must not find this border there.
        if min(node.widths) >= 0 and min(inner.shape[Y:]) > 1 and self.in_memory(inner, plane):
            self._inside_borders.setdefault((row, dtype), bordered.shifted(node.top, node.left))
        return bordered

    def _from_corner(self, row: Row) -> Row:
        """Gives the same rows with no shift, since a border's loop counts from the frame's own corner."""
        if not (row.top or row.left):
            return row
        if (memory := row.step.memory) is None:
            return self.step("copy", row.dtype, [row])
        moved = memory._replace(top=memory.top + row.top, left=memory.left + row.left)
        return self.step(None, row.dtype, [], memory=moved)

    def step(self, loop: str | None, dtype: DType, inputs: list[Row], **fields: Any) -> Row:
        """Adds a `RowStep` with these fields, and gives its rows."""
        self.steps.append(RowStep(len(self.steps), loop, dtype, inputs, **fields))
        return Row(self.steps[-1])

    def shared(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """Gives what `make` gives, which is called only once for each key in this pass."""
        if key not in self._shared:
            self._shared[key] = make()
        value: _Value = self._shared[key]
        return value

    def operand(self, node: Node, plane: Plane, dtype: DType) -> Row:
        """Gives a node's rows in this type for a map: as a splat, as memory with items side by side, or in a ring."""
        row = self.splat(node, plane, dtype) or self.in_memory(node, plane)
        is_ready = row and row.dtype == dtype and self.items_apart(row) == 1
        return row if row and is_ready else self.ring(node, plane, dtype)

    def converted(self, row: Row, dtype: DType, stride: int = 1) -> Row:
        """Gives every `stride`-th column of these rows, in a ring of this type."""
        if row.dtype == dtype and row.step.has_ring and stride == 1:
            return row
        if stride == 1 and (whole := self._inside_borders.get((Row(row.step, row.plane), dtype))):
            return whole.shifted(row.top, row.left)
        return self.shared((row, dtype, stride), lambda: self.step("copy", dtype, [row], stride=(1, stride)))

    def private(self, node: Window, plane: Plane, dtype: DType) -> Row:
        """Gives one channel of a window's input, if need be in a ring of its own.

        Another channel may be computed from this one, which must not replace rows that are in use.
        """
        values = self.ring(node.inputs[0], plane, dtype)
        is_safe = values.step.loop == "border" or not node.couples_channels
        return values if is_safe else self.shared((node, plane, "own"), lambda: self.step("copy", dtype, [values]))

    def again(self, row: Row) -> Row | None:
        """Gives the same rows in a ring of their own if they come straight from memory, and otherwise None."""
        if not row.step.inputs or any(each.step.has_ring for each in row.step.inputs):
            return None
        return self._repeated(row)

    def scaled(self, row: Row, factor: float) -> Row | None:
        """Gives the same weighted sum with each weight times `factor`, or None if the row is no weighted sum."""
        step = row.step
        if step.loop == "copy" and step.inputs[0].dtype == row.dtype:
            picked = self.scaled(step.inputs[0], factor)
            return picked and self._repeated(row, inputs=[picked])
        if step.loop not in ("weigh0", "weigh1", "mix", "finite mosaic"):
            return None
        table = (np.frombuffer(step.table, row.dtype) * factor).tobytes()
        return self._repeated(row, loop="weigh1" if step.loop == "weigh0" else step.loop, table=table)

    def _repeated(self, row: Row, **changes: Any) -> Row:
        self.steps.append(replace(row.step, number=len(self.steps), **changes))
        return row._replace(step=self.steps[-1])

    def constant(self, value: float, dtype: DType) -> Row:
        """Adds a row step whose rows have this value everywhere."""
        return self.step("fill", dtype, [], table=value_bytes(value, dtype), is_splat=True, stride=(0, 1))

    def mapped(self, op: str, a: Row, b: Row, table: bytes = b"") -> Row:
        """Adds the row step `a op b`.

        A loop asks for its latest input first, so `option` says if the two are swapped.
        """
        is_reversed = a.step.number < b.step.number
        return self.step(
            op, a.dtype, [b, a] if is_reversed else [a, b], table=table, option=is_reversed, can_store=True
        )

    def weighed(self, inputs: list[Row], weights: Array, stride: int = 1) -> Row:
        """Adds a row step of weighted sums.

        `weights` has a row for each input, and a column for each plane it makes.
        """
        dtype, count = inputs[0].dtype, weights.shape[1]
        loop = "weigh0" if count == 1 and (weights == 1).all() else f"weigh{count}"
        return self.step(loop, dtype, inputs, table=value_bytes(weights, dtype), stride=(stride, 1), planes=count)


def extended(rows: Rows, node: Extend, plane: Plane) -> Row:
    """Gives the rows of an `Extend`. A crop is only a shift, and a border is made in the type of its input."""
    if node.only_crops:
        return rows.row(node.inputs[0], plane).shifted(-node.top, -node.left)
    return rows.ring(node, plane, rows.natural_type(node, plane))
