"""Runs a graph on frames that are still arriving, and gives each result as soon as those that it needs have come."""

import bisect
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.types import FRAME, box_shape, narrowed
from imgpipe.graph.values import Source, sources
from imgpipe.machine.tasks import for_each
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.plan.cutting import touched_bytes
from imgpipe.run import first_frames
from imgpipe.run.executor import Data, Executor, data_for
from imgpipe.run.graphs import Graph
from imgpipe.storage import files
from imgpipe.storage.boxes import Cropped, Later, Reader, Stacked, Writer
from imgpipe.storage.flat import scratch

# A stream of unknown length is planned as if it had at least this many frames more.
FAR_FRAMES = 1 << 20
_MOST_HELD_FRAMES = 1 << 12


# Gives the graph for a stream, from its number of frames.
GraphFor = Callable[[int], Graph]


class _Piece(NamedTuple):
    """Holds the graph and readers for some frames of the result, from number `first` on, that can be computed now."""

    first: int
    root: Node
    data: Data


def run_stream(
    executor: Executor,
    graph: Graph | GraphFor,
    values: Reader,
    writer: Writer,
    see_first: Callable[[Reader], None] | None = None,
) -> int:
    """Runs a graph that `takes_frames_as_they_come`, or the graphs of work that `slides`.

    It gives the number of frames written. `see_first` is called with the first group, before any work on it.
    """
    planned, written = min(values.shape.frames, FAR_FRAMES), 0
    one = graph if isinstance(graph, Graph) else graph(planned)
    size = max(touched_bytes(one.root) // one.source.shape.frames, 1)
    most = min(max(executor.strip_bytes // size, 1), values.shape.frames if one is graph else _MOST_HELD_FRAMES)
    groups = _arriving(executor, values, most, see_first)
    if not isinstance(graph, Graph):
        shared, groups = _shared_values(executor, one, groups)
        if shared:
            graph = functools.partial(_with_shared, graph, shared)
            if takes_frames_as_they_come(graph(planned)):
                graph = graph(planned)
    if isinstance(graph, Graph):
        pieces = _one_for_one(graph, groups)
        at_once = min(executor.threads, executor.backend.strips_at_once, max(4 * files.HELD_BYTES // size, 1))
    else:
        pieces, at_once = _sliding(graph, groups, values), 1
    each = executor._replace(threads=executor.threads // at_once)

    def counted() -> Iterator[_Piece]:
        nonlocal written
        for piece in pieces:
            written = piece.first + piece.root.shape.frames
            yield piece

    def work(piece: _Piece) -> None:
        each.run(piece.root, piece.data, Later(writer, piece.first) if piece.first else writer)

    for_each(work, counted(), at_once, on_failure=writer.abandon)
    return written


def _arriving(
    executor: Executor, values: Reader, most: int, see_first: Callable[[Reader], None] | None
) -> Iterator[Reader]:
    """Gives a pipe's frames as they come, in groups of up to `most`."""
    for number, group in enumerate(executor.timings.each("read", values.groups(most))):
        if see_first and not number:
            see_first(group)
        yield group


def takes_frames_as_they_come(graph: Graph) -> bool:
    """Tells whether each frame of the result comes from the same frame of the source, and from no other frames."""
    frames = graph.root.shape.frames
    if frames != graph.source.shape.frames or not graph.operands_suit_any_frame:
        return False
    # A list of picks may keep some frames in their places, so there is no other way than to look at each move.
    is_reordered = any(node.reorders_frames for node in ordered(graph.root) if node.shape.frames == frames)
    return not is_reordered and graph.frames_read((frames // 2, frames // 2 + 1)) == (frames // 2, frames // 2 + 1)


def _one_for_one(graph: Graph, groups: Iterator[Reader]) -> Iterator[_Piece]:
    """Yields a piece for each group, for a graph that `takes_frames_as_they_come`."""

    @functools.lru_cache(maxsize=64)
    def leading(count: int) -> Cutout:
        return Cutout.of(graph.root).cut(FRAME, (0, count))

    written = 0
    for group in groups:
        cutout = leading(group.shape.frames)
        yield _Piece(written, cutout.root, data_for(cutout, {**graph.operands, graph.source: group}))
        written += group.shape.frames


def slides(graph_for: GraphFor, total: int) -> bool:
    """Tells whether each frame of the result needs only a few of the source's, whatever the stream's length."""
    first, also = (first_frames.frames_needed(graph_for(min(total, n * FAR_FRAMES))) for n in (1, 2))
    if first >= min(total, _MOST_HELD_FRAMES) or first != also:
        return False
    return _rest_slides(lambda frames: first_frames.without_shared(graph_for(frames)), total)


def _rest_slides(graph_for: GraphFor, total: int) -> bool:
    """Tells whether work `slides`, once what all frames share has been taken out of its graphs."""
    near, far = graph_for(min(total, FAR_FRAMES)), graph_for(min(total, 2 * FAR_FRAMES))
    count = near.root.shape.frames
    middle, (start, stop) = (count // 2, count // 2 + 1), near.frames_read((0, 1))
    is_short = stop - start < min(near.source.shape.frames, _MOST_HELD_FRAMES)
    lets_go = count <= _MOST_HELD_FRAMES or near.frames_read((count // 2, count))[0] >= near.source.shape.frames // 4
    is_alike = all(near.frames_read(span) == far.frames_read(span) for span in ((0, 1), middle, (0, middle[1])))
    return is_short and lets_go and is_alike and near.operands_suit_any_frame and _ends_nearby(graph_for, near)


def _ends_nearby(graph_for: GraphFor, near: Graph) -> bool:
    """Tells whether the last result needs only recent frames, even if the stream ends inside its window.

    With a stride, only some lengths reach a border that wraps. The shortest that gives as many results always does.
    """
    count, longest = near.root.shape.frames, near.source.shape.frames

    def gives_all(frames: int) -> bool:
        try:
            return graph_for(frames).root.shape.frames >= count
        except UsageError:  # too few frames
            return False

    start, stop = near.frames_read((count - 1, count))
    lengths = range(start + 1, longest + 1)
    shortest = graph_for(lengths[bisect.bisect_left(lengths, True, hi=len(lengths) - 1, key=gives_all)])
    return shortest.frames_read((count - 1, count))[0] >= start - (stop - start)


class _Recent:
    """Holds the latest groups of a stream's frames."""

    def __init__(self) -> None:
        self._groups: deque[Reader] = deque()
        self._dropped = self.arrived = 0

    def add(self, group: Reader) -> None:
        self._groups.append(group)
        self.arrived += group.shape.frames

    def drop_before(self, frame: int) -> None:
        """Lets go of the groups that end before this frame, but keeps the latest."""
        while len(self._groups) > 1 and self._dropped + self._groups[0].shape.frames <= frame:
            self._dropped += self._groups.popleft().shape.frames

    def data_for(self, graph: Graph, cutout: Cutout) -> dict[Source, Reader]:
        """Gives readers for a cutout's sources, or refuses if it needs frames that have been let go."""
        data: dict[Source, Reader] = {}
        for node, (old, box) in zip(sources(cutout.root), cutout.reads, strict=True):
            if old is graph.source:
                if box[FRAME].start < self._dropped:
                    raise DataError("the end of the stream needs frames that have passed; save it to a file first")
                held = narrowed(box, FRAME, (-self._dropped, box_shape(box).frames - self._dropped))
                data[node] = Cropped(Stacked(list(self._groups)), held)
            elif old in graph.operands:
                data[node] = Cropped(graph.operands[old], box)
        return data


def _sliding(graph_for: GraphFor, groups: Iterator[Reader], values: Reader) -> Iterator[_Piece]:
    """Yields pieces of work that `slides` as soon as their frames have come, and the last at the stream's end."""
    recent, written = _Recent(), 0

    def piece(graph: Graph, end: int) -> _Piece:
        cutout = Cutout.of(graph.root).cut(FRAME, (written, end))
        return _Piece(written, cutout.root, recent.data_for(graph, cutout))

    for group in groups:
        recent.add(group)
        far = graph_for(min(values.shape.frames, (recent.arrived // FAR_FRAMES + 2) * FAR_FRAMES))
        if (ready := _ready(graph_for, far, recent.arrived, written)) > written:
            yield piece(far, ready)
        written = ready
        if written == far.root.shape.frames and values.shape.frames == limits.ENDLESS:
            return  # the rest of the stream is not wanted
        recent.drop_before(_first_needed(far, written, recent.arrived))
    last = graph_for(recent.arrived)
    if written < last.root.shape.frames:
        yield piece(last, last.root.shape.frames)


def _shared_values(executor: Executor, far: Graph, groups: Iterator[Reader]) -> tuple[list[Reader], Iterator[Reader]]:
    """Computes what all frames share from the first groups, unless too few come. Also gives all groups again."""
    first, taken, needed = _Recent(), list[Reader](), first_frames.frames_needed(far)
    while first.arrived < needed:
        if (group := next(groups, None)) is None:
            return [], iter(taken)
        first.add(group)
        taken.append(group)

    def computed(graph: Graph) -> Reader:
        cutout = Cutout.of(graph.root).cut(FRAME, (0, 1))
        store = scratch(cutout.root.shape, cutout.root.dtype, "nkchw")
        executor.run(cutout.root, first.data_for(graph, cutout), store)
        return store

    return [computed(each) for each in first_frames.shared_by_all(far)], itertools.chain(taken, groups)


def _with_shared(graph_for: GraphFor, shared: list[Reader], frames: int) -> Graph:
    return first_frames.with_shared(graph_for(frames), shared)


def _first_needed(far: Graph, written: int, arrived: int) -> int:
    """Gives the first of the source's frames that a later result may read."""
    if written == far.root.shape.frames:
        return arrived
    # A border at the stream's end may reflect as many frames again.
    start, stop = far.frames_read((written, written + 1))
    return min(far.frames_read((written, far.root.shape.frames))[0], arrived) - (stop - start)


def _ready(graph_for: GraphFor, far: Graph, arrived: int, written: int) -> int:
    """Counts the result's frames that would be the same, whether the stream ends here or goes on."""
    try:
        now = graph_for(arrived)
    except UsageError:  # too few frames so far
        return written

    def differs(end: int) -> bool:
        span = end - 1, end
        return far.frames_read((written, end))[1] > arrived or now.frames_read(span) != far.frames_read(span)

    ends = range(written + 1, min(now.root.shape.frames, far.root.shape.frames) + 1)
    return written + bisect.bisect_left(ends, True, key=differs)
