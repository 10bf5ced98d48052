"""Writes fused nodes as the row steps of one pass. Passes that differ only in size share those steps."""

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
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.moves import Extend, Join, Remap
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
from imgpipe.machine.tasks import core_count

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

# The library has loops that interleave up to this many channels.
_MOST_WOVEN = 4
# In the units of `Node.cost`, for a value that comes from memory or goes there.
_COST_OF_MOVING = 2
# Pointwise passes take rows together up to this many columns. Any that do so leave each core this many rows.
_POINTWISE_ROW, _ROWS_A_CORE = 2048, 4
_RECIPES_BETWEEN_TRIMS = 16
_recipes_made = itertools.count(1)


def lower(root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref) -> Pass:
    """Gives the pass that computes `members` from `leaves`, which lie in memory, and stores `root` in `out`."""
    arrays = [out, *leaves.values()]
    work = sum(map(ranks.work, members)) + _COST_OF_MOVING * sum(ref.shape.size for ref in arrays)
    recipe = _recipe(fusion := _Fusion(root, members, leaves, out))
    # A `Pass` has each step's frame grow as much as the output does, which is too little before a stride.
    if recipe.frames and fusion.strides and recipe.size != out.shape[Y:]:
        recipe = _recipe(_Fusion(root, members, leaves, out, may_grow=False))
    if all(type(node) in (Map, Join, Remap) for node in members):
        arrays = with_longer_rows(arrays, _POINTWISE_ROW)
    return Pass(recipe.with_tables(members, out.shape[Y:]), arrays, work)


def with_longer_rows(arrays: list[Ref], widest: int) -> list[Ref]:
    """Views arrays with several rows as one of up to `widest` columns, since short rows spend their time on calls.

    They stay as they are unless each has the first one's size, with no gaps between its rows, or is a single pixel.
    """
    height, width = size = arrays[0].shape[Y:]
    most = min(widest // width, height // (_ROWS_A_CORE * core_count())) if width > 1 else 1
    count = next((each for each in range(most, 1, -1) if height % each == 0), 1)
    planes = [ref for ref in arrays if ref.shape[Y:] != (1, 1)]
    if count == 1 or any(ref.shape[Y:] != size or ref.strides[Y] != width * ref.strides[X] for ref in planes):
        return arrays

    def longer(ref: Ref) -> Ref:
        rows = ref.along(Y, 0, height // count, count)
        return rows._replace(shape=rows.shape.resized(X, width * count))

    return [longer(ref) if ref in planes else ref for ref in arrays]


def _strides_before(members: list[Node]) -> dict[Node, tuple[int, int]] | None:
    """Gives how many rows and columns of each node make one of the output, or None if a node's users differ in that.

    It is empty if no member has a stride.
    """
    own: dict[Node, tuple[int, int]] = {
        node: node.stride for node in members if isinstance(node, Window) and node.stride != (1, 1)
    }
    strides: dict[Node, tuple[int, int]] = {}
    for node in reversed(members) if own else ():
        later, more = strides.get(node, (1, 1)), own.get(node, (1, 1))
        total = later[0] * more[0], later[1] * more[1]
        if any(strides.setdefault(inner, total) != total for inner in node.inputs):
            return None
    return strides


class _Fusion:
    """Holds the nodes and arrays of one pass. As a cache's key, it equals all others that have the same row steps."""

    def __init__(
        self, root: Node, members: list[Node], leaves: dict[Node, Ref], out: Ref, *, may_grow: bool = True
    ) -> None:
        self.root, self.members, self.leaves, self.out = root, members, leaves, out
        strides = _strides_before(members)
        is_free = may_grow and strides is not None and all(node.follows_size for node in members)
        is_free, self.strides = is_free and not any(ref.is_turned for ref in leaves.values()), strides or {}
        # Sizes count from the output's, times any stride, so they stay the same when all grow together.
        self._base = [size if is_free and size >= SHORTEST_FREE_SIDE else 0 for size in out.shape[Y:]]
        # Changes of scale get their tables later, and maps ask only whether a side is broadcast.
        self._is_any_size = bool(members) and all(type(node) in (Resample, Map, Join) for node in members)
        position = {node: index for index, node in enumerate([*leaves, *members], 1)}  # scalars have none
        self._key = (
            None if self._is_any_size else tuple(size > 0 for size in self._base),
            self._of_array(out, root),
            *((self._of_values(node), self._of_array(ref, node)) for node, ref in leaves.items()),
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

    def _of_shape(self, shape: Shape, node: Node) -> Hashable:
        """Describes the shape of a node, or of the array in which it lies."""
        if self._is_any_size:
            return relative_shape(shape, shape[Y:])
        down, across = self.strides.get(node, (1, 1))
        return relative_shape(shape, (down * self._base[0], across * self._base[1]))

    def _of_values(self, node: Node) -> Hashable:
        return node.dtype, node.range, self._of_shape(node.shape, node)

    def _of_array(self, ref: Ref, node: Node) -> Hashable:
        return ref.dtype, self._of_shape(ref.shape, node), ref.weave, _has_pixels(ref)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fusion) and self._key == other._key


@cache.kept
def _recipe(fusion: _Fusion) -> Recipe:
    """Writes the row steps of a pass, and packs them for the library."""
    # Where all strips differ, their recipes settle in freed strips, and later strips cannot use what is left of those.
    if next(_recipes_made) % _RECIPES_BETWEEN_TRIMS == 0:
        heap.give_back_freed()
    looping, shape = _looping(fusion), fusion.out.shape
    rows = Rows(fusion.root, fusion.leaves, looping.lanes, ROW_BY_ROW)
    results = range(1 if looping.outer[RESULT] else shape.results)
    channels = range(1 if looping.outer[CHANNEL] or looping.lanes > 1 else shape.channels)
    # The library takes the last steps for the stores, so all rows are made first.
    stores = [store for result in results for store in _stores(rows, fusion, [(result, each) for each in channels])]
    return Recipe([*rows.steps, *stores], looping, shape[Y:], fusion.members)


def _looping(fusion: _Fusion) -> Looping:
    """Decides how a pass goes through its output.

    Channels that are treated alike stay interleaved, or else are an outer loop. Otherwise each has its own row steps.
    """
    out, members, channels = fusion.out, fusion.members, fusion.out.shape.channels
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
    has_lanes = has_lanes and all(_gives_lanes(fusion, leaf) for leaf in fusion.leaves)
    # Interleaved channels are taken together, while their rows are in the cache.
    is_woven = 1 < channels <= _MOST_WOVEN and any(ref.has_lanes(channels) for ref in (out, *fusion.leaves.values()))
    swept = {schedule.axis for node in members if isinstance(schedule := node.schedule, WithCarry)}
    return Looping(
        outer=(True, results_alike, channels_alike and not has_lanes and not is_woven),
        lanes=channels if has_lanes else 1,
        whole=(Y in swept, X in swept),
        block_rows=max((node.least_strip[0] for node in members), default=1),
    )


def _takes_lanes(node: Node) -> bool:
    """Tells whether a node's loop can work on a row of interleaved channels."""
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
    """Tells whether an array has several channels, which lie side by side and in order."""
    return ref.shape.channels > 1 and ref.strides[CHANNEL] == ref.dtype.itemsize


def _gives_lanes(fusion: _Fusion, leaf: Node) -> bool:
    """Tells whether a leaf suits interleaved rows: it lies so itself, or is one value a row that only maps use."""
    ref, channels = fusion.leaves[leaf], fusion.out.shape.channels
    if leaf is fusion.root and _has_pixels(ref) and ref.shape.channels == channels:
        is_mirrored = ref.dtype == fusion.out.dtype and ref.strides[X] == -channels * ref.dtype.itemsize
        if is_mirrored or ref.is_turned:  # a plain copy moves whole pixels
            return True
    if leaf.shape.width > 1:
        return ref.has_lanes(channels)
    users = [user for user in fusion.members if leaf in user.inputs]
    return leaf.shape.channels == 1 and leaf is not fusion.root and all(isinstance(user, Map) for user in users)


def _stores(rows: Rows, fusion: _Fusion, planes: list[Plane]) -> list[RowStep]:
    """Gives the row steps that store these planes: one that interleaves them if the library can, or else one each."""
    out = fusion.out
    if not (1 < len(planes) <= _MOST_WOVEN and out.has_lanes(len(planes)) and out.dtype.itemsize <= 8):
        return [_store(rows, fusion, plane) for plane in planes]
    channels = [rows.ring(fusion.root, plane, out.dtype) for plane in planes]
    order = sorted(range(len(planes)), key=lambda channel: -channels[channel].step.number)
    bits, inputs = np.dtype(f"u{out.dtype.itemsize}"), [channels[channel] for channel in order]
    return [RowStep(0, f"interleave{len(planes)}", bits, inputs, bytes(order), memory=rows.memory(0, out, planes[0]))]


def _store(rows: Rows, fusion: _Fusion, plane: Plane) -> RowStep:
    """Gives the row step that stores one plane.

    A store converts, so a last change of type needs no step of its own. A last map can store by itself.
    """
    out, (node, inner_plane) = fusion.out, rows.resolved(fusion.root, plane)
    if isinstance(node, Map) and node.op == "saturate" and rows.computes(node):
        row = maps.before_saturation(rows, node, inner_plane)
    else:
        row = rows.row(node, inner_plane)
    memory = rows.memory(0, out, plane)
    if row.step.can_store and row == Row(row.step) and row.dtype == out.dtype and out.has_lanes(rows.lanes):
        return replace(row.step, memory=memory)
    return RowStep(0, "copy", out.dtype, [row], memory=memory)
