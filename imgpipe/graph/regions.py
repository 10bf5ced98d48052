"""Cuts a part out of a graph: a smaller graph for that part, and the windows of the sources that it reads.

Back ends only ever run whole graphs, so streaming cannot change a result.
"""

from collections import defaultdict
from typing import NamedTuple

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, ordered
from imgpipe.graph.types import Box, Span, narrowed, whole
from imgpipe.graph.values import Source, sources


class Part(NamedTuple):
    """`root` computes `box` of an original graph. Its sources, in order, are `windows` on the original's."""

    root: Node
    box: Box
    windows: tuple[tuple[Source, Box], ...]

    @classmethod
    def of(cls, root: Node) -> "Part":
        return cls(root, whole(root.shape), tuple((node, whole(node.shape)) for node in sources(root)))

    def cut(self, axis: int, span: Span) -> "Part":
        """Even the whole of an axis may need less than the whole of a source."""
        root, origins = _cut(Need(self.root, axis, span))
        known = dict(zip(sources(self.root), self.windows, strict=True))
        windows = []
        for old, along, part in map(origins.__getitem__, sources(root)):
            original, box = known[old]  # type: ignore[index]
            windows.append((original, narrowed(box, along, part)))
        return Part(root, narrowed(self.box, axis, span), tuple(windows))


def _merged(node: Node, needs: list[Need]) -> list[Need]:
    merged: list[Need] = []
    for axis, (start, stop) in sorted((axis, node.covering(axis, span)) for _, axis, span in needs):
        if merged and merged[-1].axis == axis and start < merged[-1].span[1]:
            earlier = merged.pop().span
            start, stop = earlier[0], max(stop, earlier[1])
        merged.append(Need(node, axis, (start, stop)))
    return merged


def _cut(goal: Need) -> tuple[Node, dict[Node, Need]]:
    """The new root, and what each new node is a piece of."""
    order = ordered(goal.node)
    wanted: dict[Node, list[Need]] = defaultdict(list, {goal.node: [goal]})
    needs: dict[Need, list[Need]] = {}
    for node in reversed(order):
        wanted[node] = _merged(node, wanted[node])
        for each in wanted[node]:
            needs[each] = node.needs(each.axis, each.span)
            for need in needs[each]:
                wanted[need.node].append(need)

    made: dict[Need, Node] = {}

    def piece(need: Need) -> Node:
        node, axis, (start, stop) = need
        held = next(each for each in wanted[node] if each.axis == axis and each.span[0] <= start < each.span[1])
        return build.trim(made[held], axis, start - held.span[0], stop - held.span[0])

    for node in order:
        for each in wanted[node]:
            made[each] = node.restricted(each.axis, each.span, tuple(map(piece, needs[each])))
    return piece(goal), {new: origin for origin, new in made.items()}
