"""Writes a group of fused nodes as the steps of one pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from imgpipe.backends.cpu import correlate, maps, neighbours, ranks, resample, sweeps
from imgpipe.backends.cpu.rows import Plane, Rows
from imgpipe.backends.cpu.steps import Area, Pass, Row, Step
from imgpipe.backends.schedule import Ref, value_bytes
from imgpipe.graph.borders import MODES
from imgpipe.graph.moves import Extend, Join, Remap
from imgpipe.graph.neighbours import Bilateral, Lookup, Mosaic, Rank, Ridges
from imgpipe.graph.nodes import Node
from imgpipe.graph.resampling import Resample
from imgpipe.graph.types import CHANNEL, RESULT, DType, X, Y
from imgpipe.graph.values import Map, Scalar, Sweep
from imgpipe.graph.windows import Correlate, Window

_MOST_WOVEN = 4
_CACHE_LINE, _FEWEST_TURNED = 64, 16
# In the units of `Node.cost`, for a value that comes from memory or goes there.
_COST_OF_MOVING = 2


def lower(root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref) -> Pass:
    return _Lowering(root, members, leaves, out).lowered()


class _Lowering(Rows):
    """Channels that are treated alike stay interleaved, or else are an outer loop. Otherwise each has its own steps."""

    def __init__(self, root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref) -> None:
        super().__init__()
        self._root, self._members, self._leaves, self._out = root, members, leaves, out
        channels = out.shape.channels
        alike = {
            axis: all(node.shape[axis] == out.shape[axis] and node.treats_alike(axis) for node in members) for axis in (RESULT, CHANNEL)
        }
        has_lanes = alike[CHANNEL] and out.has_lanes(channels) and all(map(self._suits_lanes, [*members, *leaves]))
        self.lanes = channels if has_lanes else 1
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
        if isinstance(node, Resample):
            return node.shape.channels <= _MOST_WOVEN
        if isinstance(node, Rank):
            return not ranks.slides(node)
        return not (isinstance(node, Window) and node.stride[1] > 1) and not (
            isinstance(node, Sweep) and node.axis == X
        )

    def lowered(self) -> Pass:
        out = self._out
        results = range(1 if self._loops[RESULT] else out.shape.results)
        channels = range(1 if self._loops[CHANNEL] or self.lanes > 1 else out.shape.channels)
        # The library takes the last steps for the stores, so all rows are made first.
        stores = [store for result in results for store in self._stores([(result, channel) for channel in channels])]
        self.steps += stores
        outer = tuple(size if is_loop else 1 for size, is_loop in zip(out.shape, self._loops, strict=False))
        moved = sum(ref.shape.size for ref in (out, *self._leaves.values()))
        work = sum(node.cost for node in self._members) + _COST_OF_MOVING * moved
        swept = {node.axis for node in self._members if isinstance(node, Sweep)}
        block_rows = max((node.block[0] for node in self._members if isinstance(node, Window)), default=1)
        return Pass(
            self.steps,
            Area(outer, out.shape.height, out.shape.width, self.lanes, work, (Y in swept, X in swept), block_rows),
        )

    def _stores(self, planes: list[Plane]) -> list[Step]:
        dtype = self._out.dtype
        if not (1 < len(planes) <= _MOST_WOVEN and self._out.has_lanes(len(planes)) and dtype.itemsize <= 8):
            return list(map(self._store, planes))
        rows = [self.ring(self._root, plane, dtype) for plane in planes]
        order = sorted(range(len(rows)), key=lambda channel: -rows[channel].step.number)
        bits, memory = np.dtype(f"u{dtype.itemsize}"), self._memory(self._out, planes[0])
        return [Step(0, f"interleave{len(rows)}", bits, [rows[c] for c in order], bytes(order), memory=memory)]

    def _store(self, plane: Plane) -> Step:
        """A store converts, so a last change of type needs no step. A last map can store by itself."""
        (node, inner_plane), memory = self._resolved(self._root, plane), self._memory(self._out, plane)
        saturates = isinstance(node, Map) and node.op == "saturate" and self.computes(node)
        row = maps.before_saturation(self, node, inner_plane) if saturates else self.row(node, inner_plane)  # type: ignore[arg-type]
        if (
            row.step.can_store
            and row == Row(row.step)
            and row.dtype == self._out.dtype
            and self._out.has_lanes(self.lanes)
        ):
            return replace(row.step, memory=memory)
        return Step(0, "copy", self._out.dtype, [row], memory=memory)

    def _memory(self, ref: Ref, plane: Plane) -> tuple[int, ...]:
        strides = ref.broadcast(ref.shape).strides
        offset = ref.offset + plane[0] * strides[RESULT] + plane[1] * strides[CHANNEL]
        outer = [stride if is_loop else 0 for stride, is_loop in zip(strides, self._loops, strict=False)]
        return ref.slot, offset, *outer, *strides[Y:]

    def _resolved(self, node: Node, plane: Plane) -> tuple[Node, Plane]:
        """Choosing among results and channels, and broadcasting them, takes no step."""
        while True:
            result = plane[0] if node.shape.results > 1 else 0
            channel = plane[1] if node.shape.channels > 1 else 0
            if node in self._leaves or not isinstance(node, Remap | Join):
                return node, (result, channel)
            if isinstance(node, Remap):
                plane = (
                    node.starts[RESULT] + result * node.steps[RESULT],
                    node.starts[CHANNEL] + channel * node.steps[CHANNEL],
                )
                node = node.inputs[0]
            elif isinstance(joined := node, Join):
                index = result if joined.axis == RESULT else channel
                (need,) = joined.needs(joined.axis, (index, index + 1))
                node, start = need.node, need.span[0]
                plane = (start, channel) if joined.axis == RESULT else (result, start)

    def row(self, node: Node, plane: Plane) -> Row:
        node, plane = self._resolved(node, plane)
        if node not in self._leaves:
            return self.shared((node, plane), lambda: ROW_BY_ROW[type(node)](self, node, plane))
        return self.shared((node, plane), lambda: self._read(node, plane))

    def _read(self, leaf: Node, plane: Plane) -> Row:
        ref = self._leaves[leaf]
        row = self.step(None, ref.dtype, [], memory=self._memory(ref, plane))
        if leaf is not self._root or not ref.is_turned:
            return row
        count = 1 << max(_CACHE_LINE // abs(ref.strides[Y]), _FEWEST_TURNED).bit_length() - 1
        return self.step("turn", ref.dtype, [row], option=count, early_rows=count - 1, frame=(ref.shape.height, 0))

    def ring(self, node: Node, plane: Plane, dtype: DType) -> Row:
        node, plane = self._resolved(node, plane)
        if isinstance(node, Extend) and self.computes(node) and not node.only_crops:
            return self.shared((node, plane, dtype), lambda: _border(self, node, plane, dtype))
        return self.converted(self.row(node, plane), dtype)

    def splat(self, node: Node, plane: Plane, dtype: DType) -> Row | None:
        node, plane = self._resolved(node, plane)
        if isinstance(node, Scalar):
            return self.constant(node.value, dtype)
        if self.computes(node) or node.shape.width > 1 or (self.lanes > 1 and node.shape.channels > 1):
            return None
        return self.step("fill", dtype, [self.row(node, plane)], is_splat=True, stride=(int(node.shape.height > 1), 1))

    def in_memory(self, node: Node, plane: Plane) -> Row | None:
        node, plane = self._resolved(node, plane)
        return None if self.computes(node) else self.row(node, plane)

    def items_apart(self, row: Row) -> float:
        return 1 if row.step.has_ring or self.lanes > 1 else row.step.memory[-1] / row.dtype.itemsize

    def computes(self, node: Node) -> bool:
        return node not in self._leaves and not isinstance(node, Scalar)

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


def _border(rows: Rows, node: Extend, plane: Plane, dtype: DType) -> Row:
    (inner,) = node.inputs
    row = rows.row(inner, plane)
    if row.top or row.left:  # the loop counts from the frame's own corner
        row = rows.step("copy", row.dtype, [row]) if row.step.has_ring else rows.moved_memory(row)
    with np.errstate(all="ignore"):
        fill = value_bytes(node.value if node.exact else np.array(node.value).astype(node.dtype), dtype)
    options = {"table": fill, "option": MODES.index(node.mode), "frame": inner.shape[Y:]}
    bordered = rows.step("border", dtype, [row.shifted(-node.top, -node.left)], **options)
    # Others may read beyond a crop, or broadcast a row, and must not find this border there.
    if min(node.widths) >= 0 and min(inner.shape[Y:]) > 1 and rows.in_memory(inner, plane):
        rows.inside_borders.setdefault((row, dtype), bordered.shifted(node.top, node.left))
    return bordered


def _extend(rows: Rows, node: Extend, plane: Plane) -> Row:
    if node.only_crops:
        return rows.row(node.inputs[0], plane).shifted(-node.top, -node.left)
    return rows.ring(node, plane, rows.natural_type(node, plane))


ROW_BY_ROW: dict[type, Callable[[Rows, Any, Plane], Row]] = {
    Extend: _extend,
    Map: maps.lower,
    Correlate: correlate.lower,
    Rank: ranks.lower,
    Bilateral: neighbours.bilateral,
    Ridges: neighbours.ridges,
    Mosaic: neighbours.mosaic,
    Lookup: neighbours.lookup,
    Resample: resample.lower,
    Sweep: sweeps.lower,
}
