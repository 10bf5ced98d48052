"""Cuts a job into parts that need nothing of each other, such as the volumes of a time series.

Each part then goes from the input to the output by itself. So one can be read or written while an array function
computes another, and strips can cut a hyperstack's volume as they cut a plain stack.
"""

import bisect
from collections.abc import Mapping
from typing import NamedTuple

from imgpipe import plans
from imgpipe.graph.moves import Regroup
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.regions import Part
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import FRAME, Span, ceil_div, spans, whole
from imgpipe.graph.values import Source, sources
from imgpipe.storage import scans
from imgpipe.storage.boxes import Cropped, Reader
from imgpipe.streaming.strips import touched_bytes, values_read

# All parts together may read so many times as much as the whole would, as when each takes the same flat field.
_MOST_READS = 2.5
# A volume of fewer strips than this is cut into bands of rows, which are long enough to be quick.
_STRIPS_A_VOLUME = 2


class Parts(NamedTuple):
    """Each has so many `frames` of the result, and touches `size` bytes."""

    whole: Part
    frames: int
    size: int

    @property
    def spans(self) -> list[Span]:
        return list(spans(self.whole.root.shape.frames, self.frames))

    def scanning(self, data: Mapping[Source, Reader]) -> dict[Source, Reader]:
        """The same values, from readers that decode a chunk once even if it reaches into several parts."""
        count, first = ceil_div(self.whole.root.shape.frames, self.frames), self.whole.cut(FRAME, (0, self.frames))
        readers = dict(data)
        for source in {source for source, _ in first.reads if source in data}:
            boxes = [box for node, box in first.reads if node is source]
            levels = [scans.Level(1, [whole(source.shape)]), scans.Level(count, boxes)]
            readers[source] = scans.for_scan(data[source], levels)
        return readers


def array_nodes(root: Node) -> list[Node]:
    """The nodes that run on blocks."""
    return [node for node in ordered(root) if isinstance(schedule := node.schedule, Whole) and schedule.runs_in_blocks]


def _groupings(root: Node) -> list[Node]:
    return [node for node in ordered(root) if isinstance(node, Regroup) and node.splits]


def _has_large_volumes(root: Node, budget: int) -> bool:
    """Whether it works across the frames of several volumes, each of which is too large for a strip."""
    series = (node for node in _groupings(root) if node.shape.frames > 1 and node.shape.results > 1)
    return any(node.working_bytes // node.shape.frames > _STRIPS_A_VOLUME * budget for node in series)


@plans.kept
def parts_of(root: Node, budget: int) -> Parts | None:
    """The smallest parts that repeat no work, or as many of those together as make a strip."""
    total, whole_graph = root.shape.frames, Part.of(root)
    if total == 1 or touched_bytes(root) <= budget:
        return None
    by_volumes = _has_large_volumes(root, budget)
    if not by_volumes and not array_nodes(root):
        return None

    def work_for(start: int, count: int) -> float:
        part = whole_graph.cut(FRAME, (start, start + count)).root
        return sum(node.cost for node in array_nodes(part) + (_groupings(part) if by_volumes else []))

    least = work_for(0, 1)
    frames = bisect.bisect_right(range(1, total + 1), least, key=lambda count: work_for(0, count))
    count, first = total // frames, whole_graph.cut(FRAME, (0, frames)).root
    if count == 1 or total % frames or work_for(count // 2 * frames, frames) > least:
        return None
    if count * least > 1.01 * work_for(0, total) or count * values_read(first) > _MOST_READS * values_read(root):
        return None
    together = min(max(budget // touched_bytes(first), 1), count)
    return Parts(whole_graph, together * frames, together * touched_bytes(first))


def data_for(part: Part, data: Mapping[Source, Reader]) -> dict[Source, Reader]:
    """Gives readers for a part's sources from those of the whole graph. Sources with their own values need none."""
    pairs = zip(sources(part.root), part.reads, strict=True)
    return {node: Cropped(data[old], box) for node, (old, box) in pairs if old in data}
