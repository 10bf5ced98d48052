"""Holds a job's graph together with the readers of its operands."""

from dataclasses import replace
from typing import NamedTuple

from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.resampling import Resample
from imgpipe.graph.types import FRAME, Span
from imgpipe.graph.values import Source, sources
from imgpipe.machine import cache
from imgpipe.run.executor import Data
from imgpipe.storage.boxes import Means, Reader


class Graph(NamedTuple):
    """Holds a graph with the readers of its operands. `source` is the job's input."""

    root: Node
    source: Source
    operands: Data

    def bound(self, values: Reader) -> tuple[Node, Data]:
        """Gives what to compute for these values of the input, and the readers of its sources."""
        if (means := self.means_for(values)) is None:
            return self.root, {**self.operands, self.source: values}
        root, source = _of_means(self.root, self.source, means.unit, means.leads)
        return root, {**self.operands, source: means.values}

    def means_for(self, values: Reader) -> Means | None:
        """Gives a smaller picture to read in place of the input, if it has one and the graph only shrinks it."""
        match [node for node in ordered(self.root) if self.source in node.inputs]:
            case [Resample() as shrinking]:
                return values.means(shrinking.largest_unit)
        return None

    def frames_read(self, span: Span) -> Span:
        """Gives the source's frames from the first to the last that a span of the result's needs."""
        boxes = [box[FRAME] for node, box in Cutout.of(self.root).cut(FRAME, span).reads if node is self.source]
        return min((box.start for box in boxes), default=0), max((box.stop for box in boxes), default=0)

    @property
    def operands_suit_any_frame(self) -> bool:
        """Tells whether the first and the last frame of the result each read all frames of every operand they use."""
        last = self.root.shape.frames - 1
        first, final = (
            [
                (node, box)
                for node, box in Cutout.of(self.root).cut(FRAME, (at, at + 1)).reads
                if node is not self.source
            ]
            for at in (0, last)
        )
        return all(box[FRAME] == slice(0, node.shape.frames) for node, box in (*first, *final))


@cache.kept
def _of_means(root: Node, source: Source, unit: int, leads: tuple[int, int]) -> tuple[Node, Source]:
    """Gives the graph in which the change of scale that reads `source` reads means of it, and their source."""
    (old,) = (node for node in ordered(root) if isinstance(node, Resample) and source in node.inputs)
    new: dict[Node, Node] = {old: old.of_means(unit, leads)}
    for node in ordered(root):
        if new.keys() & node.inputs:
            new[node] = replace(node, inputs=tuple(new.get(inner, inner) for inner in node.inputs))
    (means,) = sources(new[old])
    return new[root], means
