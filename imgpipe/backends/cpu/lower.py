"""Writes a group of fused nodes as the steps of one pass. Groups that differ only in size share those steps."""

import itertools
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cpu import correlate, maps, neighbours, ranks, resample, sweeps
from imgpipe.backends.cpu.passes import Pass
from imgpipe.backends.cpu.recipes import Looping, Recipe
from imgpipe.backends.cpu.rows import Lowering, Rows, extended
from imgpipe.backends.cpu.steps import Plane, Row, RowStep
from imgpipe.graph.depth import DeepRank
from imgpipe.graph.moves import Extend, Join
from imgpipe.graph.neighbours import Bilateral, Lookup, Mosaic, Rank, Ridges
from imgpipe.graph.nodes import Node
from imgpipe.graph.patches import PatchMeans
from imgpipe.graph.resampling import Resample
from imgpipe.graph.schedules import WithCarry
from imgpipe.graph.sizes import SHORTEST_FREE_SIDE, relative_shape
from imgpipe.graph.types import CHANNEL, RESULT, Shape, X, Y
from imgpipe.graph.values import Map, Sweep
from imgpipe.graph.windows import Correlate, Window
from imgpipe.machine import cache, heap

ROW_BY_ROW: dict[type, Lowering] = {
    Extend: extended,
    Map: maps.lower,
    Correlate: correlate.lower,
    Rank: ranks.lower,
    DeepRank: ranks.deep,
    Bilateral: neighbours.bilateral,
    PatchMeans: neighbours.patch_means,
    Ridges: neighbours.ridges,
    Mosaic: neighbours.mosaic,
    Lookup: neighbours.lookup,
    Resample: resample.lower,
    Sweep: sweeps.lower,
}

# The library has loops that interleave up to so many channels.
_MOST_WOVEN = 4
# In the units of `Node.cost`, for a value that comes from memory or goes there.
_COST_OF_MOVING = 2
_RECIPES_BETWEEN_TRIMS = 16
_recipes_made = itertools.count(1)


def lower(root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref) -> Pass:
    """The `members` are computed from the `leaves`, which lie in memory, and `root` is stored in `out`."""
    arrays = [out, *leaves.values()]
    work = sum(map(ranks.work, members)) + _COST_OF_MOVING * sum(ref.shape.size for ref in arrays)
    return Pass(_recipe(_Group(root, members, leaves, out)).with_tables(members, out.shape[Y:]), arrays, work)


class _Group:
    """As the key of a cache, it equals the groups that have the same steps."""

    def __init__(self, root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref) -> None:
        self.root, self.members, self.leaves, self.out = root, members, leaves, out
        is_free = all(node.follows_size for node in members) and not any(ref.is_turned for ref in leaves.values())
        # Sizes count from the output's, so they stay the same when all grow by as much.
        self._base = [size if is_free and size >= SHORTEST_FREE_SIDE else 0 for size in out.shape[Y:]]
        # Changes of scale get their tables later, and maps ask only whether a side is broadcast.
        self._is_any_size = bool(members) and all(type(node) in (Resample, Map, Join) for node in members)
        position = {node: index for index, node in enumerate([*leaves, *members], 1)}  # scalars have none
        self._key = (
            None if self._is_any_size else tuple(size > 0 for size in self._base),
            self._of_array(out),
            *((self._of_values(node), self._of_array(ref)) for node, ref in leaves.items()),
            *(
                (
                    type(node),
                    self._of_values(node),
                    resample.Form.of(node) if type(node) is Resample else node.key,
                    *(position.get(each) or each.key for each in node.inputs),
                )
                for node in members
            ),
        )
        self._hash = hash(self._key)

    def _of_shape(self, shape: Shape) -> Hashable:
        return relative_shape(shape, shape[Y:] if self._is_any_size else self._base)

    def _of_values(self, node: Node) -> Hashable:
        return node.dtype, node.range, self._of_shape(node.shape)

    def _of_array(self, ref: Ref) -> Hashable:
        return ref.dtype, self._of_shape(ref.shape), ref.weave, _has_pixels(ref)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Group) and self._key == other._key


@cache.kept
def _recipe(group: _Group) -> Recipe:
    # Where all strips differ, their recipes settle in freed strips, and later strips cannot use what is left of those.
    if next(_recipes_made) % _RECIPES_BETWEEN_TRIMS == 0:
        heap.give_back_freed()
    looping, shape = _looping(group), group.out.shape
    rows = Rows(group.root, group.leaves, looping.lanes, ROW_BY_ROW)
    results = range(1 if looping.outer[RESULT] else shape.results)
    channels = range(1 if looping.outer[CHANNEL] or looping.lanes > 1 else shape.channels)
    # The library takes the last steps for the stores, so all rows are made first.
    stores = [store for result in results for store in _stores(rows, group, [(result, each) for each in channels])]
    return Recipe([*rows.steps, *stores], looping, shape[Y:], group.members)


def _looping(group: _Group) -> Looping:
    """Channels that are treated alike stay interleaved, or else are an outer loop. Otherwise each has its own steps."""
    out, members, channels = group.out, group.members, group.out.shape.channels
    results_alike, channels_alike = (
        all(node.shape[axis] == out.shape[axis] and node.treats_alike(axis) for node in members)
        for axis in (RESULT, CHANNEL)
    )
    has_lanes = out.has_lanes(channels) and all(
        node.shape.channels == channels
        and (node.treats_alike(CHANNEL) or type(node) is Correlate)
        and _takes_lanes(node)
        for node in members
    )
    has_lanes = has_lanes and all(_gives_lanes(group, leaf) for leaf in group.leaves)
    # Interleaved channels are taken together, while their rows are in the cache.
    is_woven = 1 < channels <= _MOST_WOVEN and any(ref.has_lanes(channels) for ref in (out, *group.leaves.values()))
    swept = {schedule.axis for node in members if isinstance(schedule := node.schedule, WithCarry)}
    return Looping(
        outer=(True, results_alike, channels_alike and not has_lanes and not is_woven),
        lanes=channels if has_lanes else 1,
        whole=(Y in swept, X in swept),
        block_rows=max((node.least_strip[0] for node in members), default=1),
    )


def _takes_lanes(node: Node) -> bool:
    """Whether its loop can work on a row of interleaved channels."""
    match node:
        case Resample():
            return node.shape.channels <= _MOST_WOVEN
        case Rank() | DeepRank():
            return not ranks.slides(node)
        case Correlate():
            return correlate.takes_lanes(node)
        case Window():
            return node.stride[1] == 1
        case Sweep():
            # Floats are added along a row in an order that must not depend on how they are stored.
            return node.axis != X or (node.shape.channels == 3 and (node.exact or node.running or node.op != "sum"))
    return True


def _has_pixels(ref: Ref) -> bool:
    """Tells whether it has several channels, which lie side by side and in order."""
    return ref.shape.channels > 1 and ref.strides[CHANNEL] == ref.dtype.itemsize


def _gives_lanes(group: _Group, leaf: Node) -> bool:
    """Whether it lies interleaved, or is one value a row that only maps use."""
    ref, channels = group.leaves[leaf], group.out.shape.channels
    if leaf is group.root and _has_pixels(ref) and ref.shape.channels == channels:
        is_mirrored = ref.dtype == group.out.dtype and ref.strides[X] == -channels * ref.dtype.itemsize
        if is_mirrored or ref.is_turned:  # a plain copy moves whole pixels
            return True
    if leaf.shape.width > 1:
        return ref.has_lanes(channels)
    users = [user for user in group.members if leaf in user.inputs]
    return leaf.shape.channels == 1 and leaf is not group.root and all(isinstance(user, Map) for user in users)


def _stores(rows: Rows, group: _Group, planes: list[Plane]) -> list[RowStep]:
    """One step that interleaves these planes if the library can, and otherwise a step for each."""
    out = group.out
    if not (1 < len(planes) <= _MOST_WOVEN and out.has_lanes(len(planes)) and out.dtype.itemsize <= 8):
        return [_store(rows, group, plane) for plane in planes]
    channels = [rows.ring(group.root, plane, out.dtype) for plane in planes]
    order = sorted(range(len(planes)), key=lambda channel: -channels[channel].step.number)
    bits, inputs = np.dtype(f"u{out.dtype.itemsize}"), [channels[channel] for channel in order]
    return [RowStep(0, f"interleave{len(planes)}", bits, inputs, bytes(order), memory=rows.memory(0, out, planes[0]))]


def _store(rows: Rows, group: _Group, plane: Plane) -> RowStep:
    """A store converts, so a last change of type needs no step. A last map can store by itself."""
    out, (node, inner_plane) = group.out, rows.resolved(group.root, plane)
    if isinstance(node, Map) and node.op == "saturate" and rows.computes(node):
        row = maps.before_saturation(rows, node, inner_plane)
    else:
        row = rows.row(node, inner_plane)
    memory = rows.memory(0, out, plane)
    if row.step.can_store and row == Row(row.step) and row.dtype == out.dtype and out.has_lanes(rows.lanes):
        return replace(row.step, memory=memory)
    return RowStep(0, "copy", out.dtype, [row], memory=memory)
