"""Cuts a box out of a graph's result: it gives a smaller graph for that box, and the boxes that this reads.

Back ends only ever run whole graphs, so streaming cannot change a result.
"""

import functools
from collections import defaultdict
from typing import NamedTuple

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, ordered
from imgpipe.graph.types import FRAME, Box, Span, narrowed, replaced, whole
from imgpipe.graph.values import Source, sources


class Cutout(NamedTuple):
    """Holds the graph `root` that computes `box` of an original graph. Its sources are the boxes that it `reads`.

    Those are boxes of the original's sources, in the order of its own.
    """

    root: Node
    box: Box
    reads: tuple[tuple[Source, Box], ...]

    @classmethod
    def of(cls, root: Node) -> "Cutout":
        """Makes the cutout that covers all of a graph."""
        return cls(root, whole(root.shape), tuple((node, whole(node.shape)) for node in sources(root)))

    def cut(self, axis: int, span: Span) -> "Cutout":
        """Narrows it to a span along one axis, counted from its own start.

        Even the whole of an axis may need less than the whole of a source.
        """
        root, origins = _recent_cut(self.root, axis, span)
        known: dict[Node, tuple[Source, Box]] = dict(zip(sources(self.root), self.reads, strict=True))
        reads = []
        for origin in map(origins.__getitem__, sources(root)):
            original, box = known[origin.node]
            for along, needed in origin.box:
                box = narrowed(box, along, needed)
            reads.append((original, box))
        return Cutout(root, narrowed(self.box, axis, span), tuple(reads))

    def later(self, frames: int) -> "Cutout":
        """Gives the same work this many `frames` on, in a graph that `treats_frames_alike`."""

        def moved(box: Box) -> Box:
            return replaced(box, FRAME, (box[FRAME].start + frames, box[FRAME].stop + frames))

        reads = tuple((node, moved(box) if node.shape.frames > 1 else box) for node, box in self.reads)
        return Cutout(self.root, moved(self.box), reads)


def treats_frames_alike(root: Node) -> bool:
    """Tells whether each frame is made in the same way, from its own frame of each source or from the only one."""
    count = root.shape.frames

    def is_alike(node: Node) -> bool:
        if node.shape.frames == 1:
            return all(each.shape.frames == 1 for each in node.inputs)
        if node.shape.frames != count or node.reorders_frames:
            return False
        return all(
            node.covering(FRAME, span) == span
            and all(
                need.box == ((FRAME, span if need.node.shape.frames > 1 else (0, 1)),)
                for need in node.needs(FRAME, span)
            )
            for span in ((0, 1), (count - 1, count))
        )

    return all(map(is_alike, ordered(root)))


def _merged(node: Node, needs: list[Need]) -> list[Need]:
    """Merges needs that overlap along their first axis, so that users share one piece and nothing is computed twice."""
    merged: list[Need] = []
    for axis, (start, stop) in sorted((need.axis, node.covering(need.axis, need.span)) for need in needs):
        if merged and merged[-1].axis == axis and start < merged[-1].span[1]:
            earlier = merged.pop().span
            start, stop = earlier[0], max(stop, earlier[1])
        merged.append(Need.along(node, axis, (start, stop)))
    return merged


def _cut(root: Node, axis: int, span: Span) -> tuple[Node, dict[Node, Need]]:
    """Builds the graph for a span of `root`. It gives the new root, and for each new source its box of an old one."""
    order, goal = ordered(root), Need.along(root, axis, span)
    # From the root down, find which pieces of each node are wanted, and what each of those needs.
    wanted: dict[Node, list[Need]] = defaultdict(list, {root: [goal]})
    needs: dict[Need, list[Need]] = {}
    for node in reversed(order):
        wanted[node] = _merged(node, wanted[node])
        for each in wanted[node]:
            needs[each] = node.needs(each.axis, each.span)
            for need in needs[each]:
                wanted[need.node].append(need)

    made: dict[Need, Node] = {}
    origins: dict[Node, Need] = {}

    def piece(need: Need) -> Node:
        (along, (start, stop)), *further = need.box
        held = next(each for each in wanted[need.node] if each.axis == along and each.span[0] <= start < each.span[1])
        found = build.trim(made[held], along, start - held.span[0], stop - held.span[0])
        for other_axis, other_span in further:
            found, inner = _cut(found, other_axis, other_span)
            for source in sources(found):
                outer = origins[inner[source].node]
                origins[source] = Need(outer.node, outer.box + inner[source].box)
        return found

    # From the sources up, make those pieces.
    for node in order:
        for each in wanted[node]:
            made[each] = node.restricted(each.axis, each.span, tuple(map(piece, needs[each])))
            origins[made[each]] = each
    return piece(goal), origins


# The frames of a video are all cut at the same rows, and a cut takes longer than light work on its pixels.
_recent_cut = functools.lru_cache(maxsize=64)(_cut)
