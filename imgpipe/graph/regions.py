"""Cuts a part out of a graph: a smaller graph for that part, and the windows of the sources that it reads.

Back ends only ever run whole graphs. Streaming and the CPU's cache tiles both come from here.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from imgpipe.graph import build
from imgpipe.graph.nodes import Correlate, Extend, Join, Node, Source, Sweep, ordered, sources
from imgpipe.graph.types import FRAME, Box, Span, X, Y, narrowed, spans, whole


class Part(NamedTuple):
    """`root` computes `box` of an original graph. Its sources, in order, are `windows` on the original's."""

    root: Node
    box: Box
    windows: tuple[tuple[Source, Box], ...]

    @classmethod
    def of(cls, root: Node) -> "Part":
        return cls(root, whole(root.shape), tuple((node, whole(node.shape)) for node in sources(root)))

    def cut(self, axis: int, span: Span) -> "Part":
        """A span of frames, rows or columns. The graph must have no `Sweep` along that axis."""
        if span == (0, self.root.shape[axis]):
            return self
        root, origins = _cut(self.root, axis, span)
        windows = dict(zip(sources(self.root), self.windows, strict=True))
        new_windows = []
        for node in sources(root):
            old, part = origins[node]
            original, box = windows[old]
            new_windows.append((original, narrowed(box, axis, part)))
        return Part(root, narrowed(self.box, axis, span), tuple(new_windows))

    def split(self, axis: int, step: int) -> Iterator["Part"]:
        """Consecutive cuts of `step` frames, rows or columns."""
        previous = None
        for span in spans(self.root.shape[axis], step):
            if axis == FRAME and previous is not None and span[1] - span[0] == step:
                previous = previous.later(step)
            else:
                previous = self.cut(axis, span)
            yield previous

    def later(self, frames: int) -> "Part":
        """The same work on later frames. Sources of one frame serve them all."""
        span = (frames, frames + self.root.shape.frames)
        windows = tuple(
            (node, narrowed(box, FRAME, span) if node.shape.frames > 1 else box) for node, box in self.windows
        )
        return Part(self.root, narrowed(self.box, FRAME, span), windows)


def first_sweep(root: Node, axes: tuple[int, ...]) -> Sweep | None:
    """The innermost node that prevents a cut along one of `axes`."""
    return next((node for node in ordered(root) if isinstance(node, Sweep) and node.axis in axes), None)


def reach(root: Node) -> tuple[int, int]:
    """The most rows and columns of context that any path through the graph needs."""
    total: dict[Node, tuple[int, int]] = {}
    for node in ordered(root):
        rows, columns = node.reach if isinstance(node, Correlate) else (0, 0)
        inner = [total[each] for each in node.inputs] or [(0, 0)]
        total[node] = rows + max(r for r, _ in inner), columns + max(c for _, c in inner)
    return total[root]


def _offset(node: Extend, axis: int) -> int:
    return node.top if axis == Y else node.left


def _border_spans(node: Extend, axis: int, span: Span) -> list[Span]:
    """What a span reads through a border. It keeps each edge that the span crosses, so the mapping is unchanged."""
    size = node.inputs[0].shape[axis]
    start, stop = (end - _offset(node, axis) for end in span)
    if node.mode == "wrap":
        if stop - start >= size:
            return [(0, size)]
        start, stop = start % size, start % size + stop - start
        return [(start, stop)] if stop <= size else [(start, size), (0, stop - size)]
    low, high = min(start, size - 1), max(stop, 1)
    if node.mode in ("reflect", "symmetric"):
        low, high = min(low, 2 * size - 1 - stop), max(high, 1 - start)
    return [(max(low, 0), min(high, size))]


def _needs(node: Node, axis: int, span: Span) -> list[tuple[Node, Span]]:
    """The pieces of its inputs that a span of `node` is computed from."""
    start, stop = span
    if isinstance(node, Extend) and axis >= Y:
        return [(node.inputs[0], part) for part in _border_spans(node, axis, span)]
    if isinstance(node, Correlate) and axis >= Y:
        step = node.stride[axis - Y]
        return [(node.inputs[0], (start * step, (stop - 1) * step + node.reach[axis - Y] + 1))]
    if isinstance(node, Join) and node.axis == axis:
        pieces = []
        for inner in node.inputs:
            size = inner.shape[axis]
            if start < size and stop > 0:
                pieces.append((inner, (max(start, 0), min(stop, size))))
            start, stop = start - size, stop - size
        return pieces
    return [(inner, span if inner.shape[axis] > 1 else (0, 1)) for inner in node.inputs]


def _merged(wanted: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, stop in sorted(wanted):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return merged


def _cut(root: Node, axis: int, span: Span) -> tuple[Node, dict[Node, tuple[Source, Span]]]:
    order = ordered(root)
    wanted: dict[Node, list[Span]] = defaultdict(list, {root: [span]})
    for node in reversed(order):
        wanted[node] = _merged(wanted[node])
        for part in wanted[node]:
            for inner, needed in _needs(node, axis, part):
                wanted[inner].append(needed)

    made: dict[tuple[Node, Span], Node] = {}
    origins: dict[Node, tuple[Source, Span]] = {}

    def piece(node: Node, part: Span) -> Node:
        start, stop = next(held for held in wanted[node] if held[0] <= part[0] and part[1] <= held[1])
        trim = (start - part[0], part[1] - stop)
        return build.extend(made[node, (start, stop)], (*trim, 0, 0) if axis == X else (0, 0, *trim))

    for node in order:
        for part in wanted[node]:
            needs = _needs(node, axis, part)
            inputs = tuple(piece(*need) for need in needs)
            new = replace(node, inputs=inputs, shape=node.shape.resized(axis, part[1] - part[0]))
            if isinstance(node, Extend) and isinstance(new, Extend) and axis >= Y:
                offset = _offset(node, axis) + needs[0][1][0] - part[0]
                if node.mode == "wrap" and part[1] - part[0] < node.inputs[0].shape[axis]:
                    inputs, offset = (build.join(list(inputs), axis),), 0
                new = replace(new, inputs=inputs, top=offset) if axis == Y else replace(new, inputs=inputs, left=offset)
            elif isinstance(node, Source):
                origins[new] = node, part
            made[node, part] = new
    return made[root, span], origins
