"""Decides which GPU template computes each node of a graph, and which nodes share a launch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imgpipe.backends.arranging import Arrangement, Arranger, Ref, Strides
from imgpipe.backends.cuda import pointwise
from imgpipe.backends.cuda.pointwise import Code, Expression
from imgpipe.backends.cuda.templates import (
    bilateral,
    bit_planes,
    box,
    cells,
    deep_ranks,
    direct,
    fourier,
    gather,
    layer,
    mirror,
    mix,
    pad,
    patch_means,
    resample,
    routines,
    sliding_counts,
    sorting,
    spectral,
    stencil,
    sweep,
    tensor,
    tiles,
    turn,
    warps,
)
from imgpipe.backends.cuda.work import Filtering, Kernel, Offer, OnArrays, Proposal
from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayWork
from imgpipe.graph.cells import CellMoments
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.moves import Abutted, Extend, Join, Regroup, Remap, Sliced
from imgpipe.graph.neighbours import Bilateral, Lookup, Mosaic, Rank, Ridges
from imgpipe.graph.nodes import Node
from imgpipe.graph.patches import PatchMeans
from imgpipe.graph.resampling import Resample
from imgpipe.graph.sorting import Sorted
from imgpipe.graph.tiles import TileCounts, TileCurves
from imgpipe.graph.types import CHANNEL, FLOAT32, INT64, RESULT, DType, Shape, X, Y
from imgpipe.graph.values import Map, Sweep
from imgpipe.graph.warps import Warp
from imgpipe.graph.windows import Correlate, Window

FIRST_WITH_TENSOR_CORES = 80

# The templates for each kind of window, the fastest first. Each proposes a design or declines. The last takes any.
_TEMPLATES: dict[type, tuple[Any, ...]] = {
    Correlate: (box, fourier, tensor, layer, spectral, stencil, direct),
    Rank: (stencil, sliding_counts, bit_planes, gather),
    DeepRank: (deep_ranks, gather),
    Ridges: (stencil,),
    Mosaic: (stencil, gather),
    Bilateral: (bilateral, gather),
    PatchMeans: (patch_means,),
    Lookup: (gather,),
}
# These primitives are not windows, and have one template each.
_APART: dict[type, Any] = {Resample: resample, Warp: warps, TileCurves: tiles}


def arrange(root: Node, placements: Sequence[Strides], tensor_cores: bool) -> Arrangement[Kernel]:
    """Gives the GPU's kernels for a graph, whose sources and then output have these `placements`. It needs no GPU."""
    return _Arranger(root, placements, tensor_cores).arrange()


def arrange_routine(
    name: str, arrays: Sequence[tuple[Shape, DType, Strides]], settings: Sequence[Any] = ()
) -> Arrangement[Kernel]:
    """Gives the kernels of one of `routines.ROUTINES`. The slots are the arrays, then the first again as the output."""
    nodes = [build.source(shape, dtype) for shape, dtype, _ in arrays]
    # The arranger is only asked where arrays lie, so any node that has them as its inputs will do.
    root = Join(tuple(nodes), nodes[0].shape, nodes[0].dtype, nodes[0].range, RESULT)
    arranger = _Arranger(root, [placement for _, _, placement in (*arrays, arrays[0])], tensor_cores=False)
    return arranger.arrangement_of([*routines.ROUTINES[name](arranger, *map(arranger.ref, nodes), *settings)])


class _Arranger(Arranger[Kernel]):
    """Chooses the GPU's kernels for each node, by offering it to the templates."""

    def __init__(self, root: Node, placements: Sequence[Strides], tensor_cores: bool) -> None:
        super().__init__(root, placements)
        self._tensor_cores = tensor_cores

    def copy(self, source: Ref, out: Ref) -> Kernel:
        if mirror.suits(source, out):
            return mirror.launch(source, out)
        return turn.launch(source, out) if turn.suits(source, out) else pointwise.copy(source, out)

    def compute(self, node: Node, out: Ref) -> list[Kernel]:
        primitives: dict[type, Callable[[Any, Ref], list[Kernel]]] = {
            Join: self.joined,
            Sweep: self._sweep,
            Extend: self._border,
            Map: self._expression,
            **dict.fromkeys(_APART, self._expression),
            Regroup: self.ungrouped,
            Sliced: self.sliced,
            Abutted: self.abutted,
            Histogram: lambda node, out: [cells.count(node, out, *map(self.ref, node.inputs))],
            CellMoments: lambda node, out: [cells.moments(node, out, self.ref(node.inputs[0]))],
            Sorted: lambda node, out: [sorting.launch(node, self.ref(node.inputs[0]), out, self)],
            TileCounts: lambda node, out: [tiles.count(node, self.ref(node.inputs[0]), out)],
            ArrayWork: lambda node, out: self.array_work(node, out, OnArrays.of),
            **dict.fromkeys(_TEMPLATES, self._expression),
        }
        return primitives[type(node)](node, out)

    def _sweep(self, node: Sweep, out: Ref) -> list[Kernel]:
        """Gives the kernels of a sweep. They take in the pointwise work before it, if only sweeps need that."""
        (inner,) = node.inputs
        if isinstance(inner, Map) and all(isinstance(user, Sweep) for user in self.users[inner]):
            first = pointwise.gather(inner, self.users, self.position)
            if sweep.can_do_first(first):
                return [*sweep.launches(node, self.ref(first.operands[0]), out, self, first)]
        return [*sweep.launches(node, self.ref(inner), out, self)]

    def _border(self, node: Extend, out: Ref) -> list[Kernel]:
        return self._launched(pad.propose(node, self._lanes(out, pad.MOST_LANES)), out)

    def _expression(self, node: Node, out: Ref) -> list[Kernel]:
        """Gives the kernels for the pointwise work that ends in a node, with any filter just before that work."""
        expression = pointwise.gather(node, self.users, self.position)
        if expression.head is None:
            if mix.suits(expression, out, self):
                return [mix.launch(expression, out, self)]
            return [Code(self.ref).elementwise(expression, out)]
        lanes = self._lanes(out, stencil.MOST_LANES)
        if own := _APART.get(type(expression.head)):
            return self._launched(own.propose(expression.head, expression, lanes, self), out)
        lanes = out.shape.channels if isinstance(expression.head, Mosaic) else lanes
        alone = Offer(self._pass(expression), lanes, self._tensor_cores, self, lambda passes: None)

        def earlier(passes: list[Filtering[Window]]) -> Filtering[Window] | None:
            filtering = self._earlier(passes)
            if filtering is None or stencil not in (templates := _TEMPLATES[type(filtering.filter)]):
                return None
            rivals = templates[: templates.index(stencil)]
            return None if any(rival.propose(alone._replace(last=filtering)) for rival in rivals) else filtering

        for template in _TEMPLATES[type(expression.head)]:
            if proposal := template.propose(alone._replace(earlier=earlier)):
                return self._launched(proposal, out)
        if expression.members:  # work that is too wide for any of them
            return [Code(self.ref).elementwise(expression.without_head(), out)]
        raise AssertionError("the last template takes any window")

    def _pass(self, expression: Expression) -> Filtering[Window]:
        """Gives an expression's filter as a `Filtering`, which takes in the filter's border if nothing else uses it."""
        node = expression.head
        assert isinstance(node, Window)
        inner = node.inputs[0]
        if isinstance(inner, Extend) and len(self.users[inner]) == 1:
            return Filtering(inner.inputs[0], inner, node, expression)
        return Filtering(inner, None, node, expression)

    def _lanes(self, out: Ref, most: int) -> int:
        """Gives how many channels, up to `most`, a kernel should interleave in a row of `out`."""
        channels = out.shape.channels
        interleaved = out.has_lanes(channels) or (self.interleaved and not out.has_lanes(1))
        return channels if interleaved and channels <= most else 1

    def _launched(self, proposal: Proposal, out: Ref) -> list[Kernel]:
        """Gives a proposal's launches. If it needs rows that are runs of memory, other arrays go through a copy."""
        if proposal.lanes is None:
            return [*proposal.launch(self.ref(proposal.source), out)]
        in_lanes, out_lanes = proposal.lanes
        given = self.ref(proposal.source, in_lanes > 1)
        source = given if given.has_lanes(in_lanes) else self.temporary(given.shape, given.dtype, in_lanes > 1)
        target = out if out.has_lanes(out_lanes) else self.temporary(out.shape, out.dtype, out_lanes > 1)
        packed = source._replace(strides=(*source.strides[:X], in_lanes * source.dtype.itemsize))  # also at width 1
        before = [] if source is given else [self.copy(given, source)]
        after = [] if target is out else [self.copy(target, out)]
        return [*before, *proposal.launch(packed, target), *after]

    def _earlier(self, passes: list[Filtering[Window]]) -> Filtering[Window] | None:
        """Gives the pass that makes the input of these passes, if it could run in the same kernel."""
        node = passes[0].source
        if not isinstance(node, Map | Window) or len(self.users[node]) > 1 or not _border_is_local(passes):
            return None
        expression = pointwise.gather(node, self.users, self.position)
        filtering = self._as_pass(node, expression)
        if filtering is None:
            return None
        expressions = [each.epilogue for each in (filtering, *passes)]
        is_small = sum(len(each.members) for each in expressions) <= pointwise.MOST_OPERATIONS
        is_small &= sum(len(each.operands) for each in expressions) <= pointwise.MOST_OPERANDS
        return filtering if is_small and (filtering.kernels == 1 or filtering.epilogue.combines) else None

    def _as_pass(self, node: Node, expression: Expression) -> Filtering[Window] | None:
        """Gives an expression as a pass, or None. Pointwise work with no filter gets one that only loads an operand."""
        if expression.head is not None:
            return self._pass(expression) if isinstance(expression.head, Window) else None
        if self.interleaved and (mixing := _channel_mix(expression)):
            return mixing
        loaded = next((operand for operand in expression.operands if operand.shape == node.shape), None)
        if loaded is None:
            return None
        if self.interleaved and isinstance(loaded, Remap) and loaded.changes(CHANNEL):
            return None  # an elementwise kernel takes channels apart faster
        identity = build.correlate(loaded, np.ones((1, 1, 1, 1), INT64), pointwise.held_type(loaded))
        others = [operand for operand in expression.operands if operand is not loaded]
        return Filtering(loaded, None, identity, expression._replace(head=loaded, operands=others))


def _channel_mix(expression: Expression) -> Filtering[Window] | None:
    """Gives work on the channels of one picture as a bank, whose kernels each pick one value of an interleaved pixel.

    Gives None for any other work.
    """
    picks = [node for node in expression.operands if isinstance(node, Remap) and node.shape == expression.root.shape]
    if not picks or expression.root.shape.channels > 1:
        return None
    picture = picks[0].inputs[0]
    count = picture.shape.channels
    is_plain = all(pick.inputs[0] is picture and pick.picks_planes and not pick.changes(RESULT) for pick in picks)
    if not is_plain or not 1 < count <= stencil.MOST_LANES or not picture.exact:
        return None
    flat = picture.shape._replace(channels=1, width=picture.shape.width * count)
    taps = np.eye(count, dtype=INT64)[:, None, None]
    bank = build.correlate(build.source(flat, picture.dtype, values=picture.range), taps, FLOAT32, stride=(1, count))
    others = [node for node in expression.operands if node not in picks]
    return Filtering(picture, None, bank, Expression(expression.root, [*picks, *expression.members], bank, others))


def _border_is_local(passes: list[Filtering[Window]]) -> bool:
    """Tells whether each pixel that the first pass's border repeats lies in every tile that needs it."""
    extend = passes[0].extend
    if extend is None or extend.mode == "constant":
        return True
    bordered = next((index for index, filtering in enumerate(passes) if index and filtering.extend), len(passes))
    for axis, before in ((Y, extend.top), (X, extend.left)):
        size = passes[0].source.shape[axis]
        reach = sum(each.filter.reach[axis - Y] for each in passes[:bordered])
        widest = max(before, extend.shape[axis] - size - before)
        if widest > {"replicate": reach, "wrap": 0}.get(extend.mode, min(reach // 2, size - 1)):
            return False
    return True
