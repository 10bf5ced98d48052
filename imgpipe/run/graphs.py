"""Holds a job's graph together with the readers of its operands."""

from typing import NamedTuple

from imgpipe.graph.nodes import Node
from imgpipe.graph.regions import Part
from imgpipe.graph.types import FRAME, Span
from imgpipe.graph.values import Source
from imgpipe.run.executor import Data


class Graph(NamedTuple):
    """A graph with the readers of its operands. `source` is the job's input."""

    root: Node
    source: Source
    operands: Data

    def frames_read(self, span: Span) -> Span:
        """Gives the source's frames from the first to the last that a span of the result's needs."""
        boxes = [box[FRAME] for node, box in Part.of(self.root).cut(FRAME, span).reads if node is self.source]
        return min((box.start for box in boxes), default=0), max((box.stop for box in boxes), default=0)

    @property
    def operands_suit_any_frame(self) -> bool:
        last = self.root.shape.frames - 1
        first, final = (
            [(node, box) for node, box in Part.of(self.root).cut(FRAME, (at, at + 1)).reads if node is not self.source]
            for at in (0, last)
        )
        return all(box[FRAME] == slice(0, node.shape.frames) for node, box in (*first, *final))
