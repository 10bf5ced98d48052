"""Turns a graph into kernels: decides what is fused, which template runs it, and where intermediates lie."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.backends.cuda import direct, pad, pointwise, spectral, stencil, sweep, tensor
from imgpipe.backends.cuda.launch import Ref, item_size
from imgpipe.backends.cuda.pointwise import Code, Expression
from imgpipe.backends.cuda.work import Kernel, Pass
from imgpipe.graph import build
from imgpipe.graph.layout import AXES
from imgpipe.graph.nodes import Correlate, Extend, Join, Map, Node, Pick, Source, Sweep, ordered, sources
from imgpipe.graph.types import INT64, DType, Shape, X, Y

# An array's strides, and its address modulo 16.
Placement = tuple[tuple[int, ...], int]

FIRST_WITH_TENSOR_CORES = 80
MOST_PASSES = 4


class Plan(NamedTuple):
    """The slots are the graph's sources, then its output, then `buffers`: a constant's bytes or a temporary's size."""

    kernels: list[Kernel]
    buffers: list[bytes | int]


def plan(root: Node, placements: Sequence[Placement], tensor_cores: bool) -> Plan:
    """`placements` are those of each source, and last that of the output."""
    return _Planner(root, placements, tensor_cores).plan()


class _Planner:
    """Works back from the output. Asking for a node's `ref` is what gets that node computed."""

    def __init__(self, root: Node, placements: Sequence[Placement], tensor_cores: bool) -> None:
        self._order, self._tensor_cores = ordered(root), tensor_cores
        self._position = {node: index for index, node in enumerate(self._order)}
        self._users: dict[Node, set[Node]] = defaultdict(set)
        for node in self._order:
            for inner in node.inputs:
                self._users[inner].add(node)
        given = zip([*sources(root), root], placements, strict=True)
        *inputs, self._out = (
            Ref(slot, 0, node.shape, strides, node.dtype, address)
            for slot, (node, (strides, address)) in enumerate(given)
        )
        self._refs: dict[Node, Ref] = dict(zip(sources(root), inputs, strict=True))
        self._first_buffer = len(placements)
        self._buffers: list[bytes | int] = []
        shown = self._out if root.shape.channels > 1 else max(inputs, key=lambda ref: ref.shape.size)
        self._interleaved = shown.has_lanes(shown.shape.channels) and not shown.has_lanes(1)

    def plan(self) -> Plan:
        blocks = [self._deliver(self._order[-1], self._out, alone=True)]
        blocks += [
            self._compute(node, self._refs[node])
            for node in reversed(self._order)
            if node in self._refs and not _is_view(node)
        ]
        return Plan([kernel for block in reversed(blocks) for kernel in block], self._buffers)

    def temporary(self, shape: Shape, dtype: DType, interleaved: bool) -> Ref:
        strides, step = [0] * 5, item_size(dtype)
        for axis in map(AXES.index, reversed("nkhwc" if interleaved else "nkchw")):
            step = -(-step // 16) * 16 if axis == Y and step > 256 else step  # aligned rows load faster
            strides[axis], step = step, step * shape[axis]
        self._buffers.append(step)
        return Ref(self._first_buffer + len(self._buffers) - 1, 0, shape, tuple(strides), dtype)

    def constant(self, data: bytes) -> int:
        self._buffers.append(data)
        return self._first_buffer + len(self._buffers) - 1

    def ref(self, node: Node, interleaved: bool | None = None) -> Ref:
        if node not in self._refs:
            if isinstance(node, Pick):
                self._refs[node] = self.ref(node.inputs[0]).part(
                    node.axis, node.start, node.shape[node.axis], node.step
                )
            elif isinstance(node, Extend) and node.only_crops:
                rows = self.ref(node.inputs[0]).part(Y, -node.top, node.shape.height)
                self._refs[node] = rows.part(X, -node.left, node.shape.width)
            else:
                self._refs[node] = self.temporary(
                    node.shape, node.dtype, self._interleaved if interleaved is None else interleaved
                )
        return self._refs[node]

    def _deliver(self, node: Node, out: Ref, alone: bool) -> list[Kernel]:
        """Has `node` computed straight into `out` if nothing else needs it, and otherwise copied there."""
        if alone and node.shape == out.shape and not _is_view(node) and node not in self._refs:
            self._refs[node] = out
            return []
        return [pointwise.copy(self.ref(node), out)]

    def _compute(self, node: Node, out: Ref) -> list[Kernel]:
        if isinstance(node, Join):
            kernels, start = [], 0
            for piece in node.inputs:
                part = out.part(node.axis, start, piece.shape[node.axis])
                kernels += self._deliver(piece, part, self._users[piece] == {node} and node.inputs.count(piece) == 1)
                start += piece.shape[node.axis]
            return kernels
        if isinstance(node, Sweep):
            return [*sweep.launches(node, self.ref(node.inputs[0]), out, self)]
        if isinstance(node, Extend):
            lanes = self._lanes(out, pad.MOST_LANES)
            return self._tiled(
                node.inputs[0], out, lanes, lanes, lambda source, target: pad.launch(node, source, target, lanes)
            )
        expression = pointwise.gather(node, self._users, self._position)
        if expression.head is None:
            return [Code(self.ref).elementwise(expression, out)]
        return self._filter(self._pass(expression), out)

    def _pass(self, expression: Expression) -> Pass:
        node = expression.head
        assert isinstance(node, Correlate)
        inner = node.inputs[0]
        if isinstance(inner, Extend) and len(self._users[inner]) == 1:
            return Pass(inner.inputs[0], inner, node, expression)
        return Pass(inner, None, node, expression)

    def _lanes(self, out: Ref, most: int) -> int:
        channels = out.shape.channels
        interleaved = out.has_lanes(channels) or (self._interleaved and not out.has_lanes(1))
        return channels if interleaved and channels <= most else 1

    def _tiled(
        self, node: Node, out: Ref, in_lanes: int, out_lanes: int, launch: Callable[[Ref, Ref], Kernel]
    ) -> list[Kernel]:
        """Tiles need rows that are runs of memory. Arrays with other strides go through a copy."""
        given = self.ref(node, in_lanes > 1)
        source = given if given.has_lanes(in_lanes) else self.temporary(given.shape, given.dtype, in_lanes > 1)
        target = out if out.has_lanes(out_lanes) else self.temporary(out.shape, out.dtype, out_lanes > 1)
        before: list[Kernel] = [] if source is given else [pointwise.copy(given, source)]
        packed = source._replace(strides=(*source.strides[:X], in_lanes * item_size(source.dtype)))  # also at width 1
        return [*before, launch(packed, target), *([] if target is out else [pointwise.copy(target, out)])]

    def _filter(self, last: Pass, out: Ref) -> list[Kernel]:
        lanes = self._lanes(out, stencil.MOST_LANES)
        if design := self._tensor_design(last, lanes):
            return self._tiled(
                last.source,
                out,
                design.in_lanes,
                design.out_lanes,
                lambda source, target: tensor.launch(last, design, source, target, self),
            )
        if spectral.suits(last):
            return [spectral.launch(last, self.ref(last.source), out, self)]
        if not stencil.suits(last) or not stencil.fits([last], lanes):
            return [direct.launch(last, self.ref(last.source), out, self)]
        passes = [last]
        while len(passes) < MOST_PASSES and (earlier := self._earlier(passes, lanes)):
            passes.insert(0, earlier)
        return self._tiled(
            passes[0].source,
            out,
            lanes,
            lanes,
            lambda source, target: stencil.launch(passes, source, target, lanes, self),
        )

    def _tensor_design(self, one: Pass, lanes: int) -> tensor.Design | None:
        return tensor.design_for(one, lanes) if self._tensor_cores else None

    def _earlier(self, passes: list[Pass], lanes: int) -> Pass | None:
        """The pass that makes this chain's input, if it can join the chain."""
        node = passes[0].source
        if not isinstance(node, Map | Correlate) or len(self._users[node]) > 1 or not _border_is_local(passes):
            return None
        expression = pointwise.gather(node, self._users, self._position)
        if expression.head is not None:
            one = self._pass(expression)
        elif loaded := next((operand for operand in expression.operands if operand.shape == node.shape), None):
            identity = build.correlate(loaded, np.ones((1, 1, 1, 1), INT64), pointwise.held_type(loaded))
            assert isinstance(identity, Correlate)
            others = [operand for operand in expression.operands if operand is not loaded]
            one = Pass(loaded, None, identity, expression._replace(head=loaded, operands=others))
        else:
            return None
        expressions = [each.epilogue for each in (one, *passes)]
        small = sum(len(each.members) for each in expressions) <= pointwise.MOST_OPERATIONS
        small &= sum(len(each.operands) for each in expressions) <= pointwise.MOST_OPERANDS
        single = len(one.taps) == 1 or one.epilogue.combines
        suits = (
            small and single and stencil.suits(one) and not spectral.suits(one) and not self._tensor_design(one, lanes)
        )
        return one if suits and stencil.worth_fusing([one, *passes], lanes) else None


def _is_view(node: Node) -> bool:
    return isinstance(node, Source | Pick) or (isinstance(node, Extend) and node.only_crops)


def _border_is_local(passes: list[Pass]) -> bool:
    """Whether each pixel that the first pass's border repeats lies in every tile that needs it."""
    extend = passes[0].extend
    if extend is None or extend.mode == "constant":
        return True
    bordered = next((index for index, one in enumerate(passes) if index and one.extend), len(passes))
    for axis, before in ((Y, extend.top), (X, extend.left)):
        size, reach = passes[0].source.shape[axis], sum(one.filter.reach[axis - Y] for one in passes[:bordered])
        widest = max(before, extend.shape[axis] - size - before)
        if widest > {"replicate": reach, "wrap": 0}.get(extend.mode, min(reach // 2, size - 1)):
            return False
    return True
