"""Writes a group of fused nodes as the steps of one pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe.backends.cpu import correlate, maps, sweeps
from imgpipe.backends.cpu.rows import Plane, Rows
from imgpipe.backends.cpu.steps import Area, Pass, Row
from imgpipe.backends.schedule import Ref, value_bytes
from imgpipe.graph.borders import MODES
from imgpipe.graph.moves import Extend, Join, Remap
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, RESULT, DType, X, Y
from imgpipe.graph.values import Map, Scalar, Sweep
from imgpipe.graph.windows import Correlate, Window

_MOST_WOVEN = 4


def lower(root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref) -> Pass:
    return _Lowering(root, members, leaves, out).lowered()


class _Lowering(Rows):
    """Channels that are treated alike stay interleaved, or else are an outer loop. Otherwise each has its own steps."""

    def __init__(self, root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref) -> None:
        super().__init__()
        self._root, self._members, self._leaves, self._out = root, members, leaves, out
        self._known: dict[tuple[Node, Plane, DType | None, bool], Row] = {}
        channels = out.shape.channels
        alike = {
            axis: all(_treats_alike(node, axis, out.shape[axis]) for node in members) for axis in (RESULT, CHANNEL)
        }
        has_lanes = alike[CHANNEL] and out.has_lanes(channels) and all(map(self._suits_lanes, [*members, *leaves]))
        self._lanes = channels if has_lanes else 1
        # Interleaved channels are taken together, while their rows are in the cache.
        woven = 1 < channels <= _MOST_WOVEN and any(ref.has_lanes(channels) for ref in (out, *leaves.values()))
        self._loops = True, alike[RESULT], alike[CHANNEL] and not has_lanes and not woven

    def _suits_lanes(self, node: Node) -> bool:
        if node in self._leaves:
            is_one_value = node.shape.channels == node.shape.width == 1
            in_maps = node is not self._root and all(
                isinstance(user, Map) for user in self._members if node in user.inputs
            )
            return (is_one_value and in_maps) or (
                node.shape.width > 1 and self._leaves[node].has_lanes(self._out.shape.channels)
            )
        return not (isinstance(node, Window) and node.stride[1] > 1) and not (
            isinstance(node, Sweep) and node.axis == X
        )

    def lowered(self) -> Pass:
        root, out = self._root, self._out
        results = range(1 if self._loops[RESULT] else out.shape.results)
        channels = range(1 if self._loops[CHANNEL] or self._lanes > 1 else out.shape.channels)
        # The library takes the last steps for the stores, so all rows are made first.
        stores = [store for result in results for store in self._stores([(result, channel) for channel in channels])]
        for loop, dtype, inputs, plane, table in stores:
            self.step(loop, dtype, inputs, memory=self._memory(out, plane), table=table)
        outer = tuple(size if is_loop else 1 for size, is_loop in zip(out.shape, self._loops, strict=False))
        work = sum(node.cost for node in self._members) + 2 * sum(
            ref.shape.size for ref in (out, *self._leaves.values())
        )
        swept = root.axis if isinstance(root, Sweep) else None
        return Pass(
            self.steps, Area(outer, out.shape.height, out.shape.width, self._lanes, work, (swept == Y, swept == X))
        )

    def _stores(self, planes: list[Plane]) -> list[tuple[str, DType, list[Row], Plane, bytes]]:
        """The loop, type, inputs, place and table of each."""
        dtype = self._out.dtype
        if not (1 < len(planes) <= _MOST_WOVEN and self._out.has_lanes(len(planes)) and dtype.itemsize <= 8):
            return [("copy", dtype, [self._to_store(plane)], plane, b"") for plane in planes]
        rows = [self.ring(self._root, plane, dtype) for plane in planes]
        order = sorted(range(len(rows)), key=lambda channel: -rows[channel].step.number)
        return [
            (
                f"interleave{len(rows)}",
                np.dtype(f"u{dtype.itemsize}"),
                [rows[c] for c in order],
                planes[0],
                bytes(order),
            )
        ]

    def _to_store(self, plane: Plane) -> Row:
        """The store converts, so a last change of type needs no step."""
        node, plane = self._resolved(self._root, plane)
        if isinstance(node, Map) and node.op == "saturate" and node not in self._leaves:
            return maps.before_saturation(self, node, plane)
        return self.row(node, plane)

    def _memory(self, ref: Ref, plane: Plane) -> tuple[int, ...]:
        strides = ref.broadcast(ref.shape).strides
        offset = ref.offset + plane[0] * strides[RESULT] + plane[1] * strides[CHANNEL]
        outer = [stride if is_loop else 0 for stride, is_loop in zip(strides, self._loops, strict=False)]
        return ref.slot, offset, *outer, *strides[Y:]

    def _resolved(self, node: Node, plane: Plane) -> tuple[Node, Plane]:
        """Choosing among results and channels, and broadcasting them, takes no step."""
        while True:
            result, channel = (
                index if node.shape[axis] > 1 else 0 for axis, index in zip((RESULT, CHANNEL), plane, strict=True)
            )
            if node in self._leaves or not isinstance(node, Remap | Join):
                return node, (result, channel)
            if isinstance(node, Remap):
                plane = (
                    node.starts[RESULT] + result * node.steps[RESULT],
                    node.starts[CHANNEL] + channel * node.steps[CHANNEL],
                )
                node = node.inputs[0]
            elif isinstance(node, Join):
                index = result if node.axis == RESULT else channel
                ((inner, _, (start, _)),) = node.needs(node.axis, (index, index + 1))
                node, plane = inner, (start, channel) if node.axis == RESULT else (result, start)

    def row(self, node: Node, plane: Plane) -> Row:
        node, plane = self._resolved(node, plane)
        key = node, plane, None, False
        if key not in self._known:
            if node in self._leaves:
                self._known[key] = self.step(None, node.dtype, [], memory=self._memory(self._leaves[node], plane))
            else:
                self._known[key] = _PRIMITIVES[type(node)](self, node, plane)
        return self._known[key]

    def ring(self, node: Node, plane: Plane, dtype: DType, *, may_splat: bool = False) -> Row:
        node, plane = self._resolved(node, plane)
        splats = may_splat and (
            isinstance(node, Scalar)
            or (node in self._leaves and node.shape.width == 1 and (self._lanes == 1 or node.shape.channels == 1))
        )
        key = node, plane, dtype, splats
        if key not in self._known:
            if isinstance(node, Scalar):
                self._known[key] = self.constant(node.value, dtype)
            elif splats:
                stride = int(node.shape.height > 1)
                self._known[key] = self.step("fill", dtype, [self.row(node, plane)], is_splat=True, stride=(stride, 1))
            elif isinstance(node, Extend) and node not in self._leaves and not node.only_crops:
                self._known[key] = _border(self, node, plane, dtype)
            else:
                self._known[key] = self.converted(self.row(node, plane), dtype)
        return self._known[key]

    def computes(self, node: Node) -> bool:
        return node not in self._leaves

    def natural_type(self, node: Node, plane: Plane) -> DType:
        node, plane = self._resolved(node, plane)
        while isinstance(node, Extend) and node not in self._leaves:
            if node.mode == "constant" and not node.only_crops and node.value:
                return node.dtype
            node, plane = self._resolved(node.inputs[0], plane)
        return node.dtype if isinstance(node, Scalar) else self.row(node, plane).dtype

    def without_unread_border(self, node: Window, plane: Plane) -> Row | None:
        inner = node.inputs[0]
        if not isinstance(inner, Extend) or inner in self._leaves or max(inner.top, inner.left) > 0:
            return None
        for axis, offset in ((Y, inner.top), (X, inner.left)):
            if node.needs(axis, (0, node.shape[axis]))[0].span[1] - offset > inner.inputs[0].shape[axis]:
                return None
        return self.row(inner.inputs[0], plane).shifted(-inner.top, -inner.left)


def _treats_alike(node: Node, axis: int, size: int) -> bool:
    if node.shape[axis] != size or (isinstance(node, Correlate) and node.mixes and axis == CHANNEL):
        return False
    if isinstance(node, Remap):
        return not node.changes(axis)
    if isinstance(node, Join):
        return node.axis != axis
    return isinstance(node, Map) or node.inputs[0].shape[axis] == size


def _border(rows: Rows, node: Extend, plane: Plane, dtype: DType) -> Row:
    (inner,) = node.inputs
    row = rows.row(inner, plane)
    if row.top or row.left:  # the loop counts from the frame's own corner
        row = rows.step("copy", row.dtype, [row]) if row.step.has_ring else rows.moved_memory(row)
    with np.errstate(all="ignore"):
        fill = value_bytes(node.value if node.exact else np.array(node.value).astype(node.dtype), dtype)
    options = {"table": fill, "option": MODES.index(node.mode), "frame": inner.shape[Y:]}
    return rows.step("border", dtype, [row.shifted(-node.top, -node.left)], **options)


def _extend(rows: Rows, node: Extend, plane: Plane) -> Row:
    if node.only_crops:
        return rows.row(node.inputs[0], plane).shifted(-node.top, -node.left)
    return rows.ring(node, plane, rows.natural_type(node, plane))


_PRIMITIVES: dict[type, Callable[[Rows, Any, Plane], Row]] = {
    Extend: _extend,
    Map: maps.lower,
    Correlate: correlate.lower,
    Sweep: sweeps.lower,
}
