"""Runs a graph on an input's frames, in the groups in which they come."""

import functools
from collections.abc import Callable, Iterable, Iterator

from imgpipe.graph.nodes import ordered
from imgpipe.graph.regions import Part
from imgpipe.graph.types import FRAME
from imgpipe.storage import files
from imgpipe.storage.boxes import Later, Reader, Writer
from imgpipe.streaming.phasing import frame_bytes
from imgpipe.streaming.streamer import Graph, Streamer
from imgpipe.streaming.volumes import data_for
from imgpipe.tasks import for_each


def takes_frames_as_they_come(graph: Graph) -> bool:
    """Whether each frame of the result comes from the same frame of the source, and from no other frames."""
    frames = graph.root.shape.frames
    if frames != graph.source.shape.frames or not graph.operands_suit_any_frame:
        return False
    # A list of picks may keep some frames in their places, so there is no other way than to look at each move.
    is_reordered = any(node.reorders_frames for node in ordered(graph.root) if node.shape.frames == frames)
    return not is_reordered and graph.frames_read((frames // 2, frames // 2 + 1)) == (frames // 2, frames // 2 + 1)


def run_frames(
    streamer: Streamer, whole: Graph, values: Reader, writer: Writer, see_first: Callable[[Reader], None] | None = None
) -> int:
    """Gives the number of frames written."""
    root, source, operands = whole
    if not values.arriving:
        if see_first:
            see_first(values)
        streamer.run(root, {**operands, source: values}, writer)
        return root.shape.frames
    most = min(max(streamer.backend.strip_bytes // frame_bytes(root), 1), root.shape.frames)
    return run_groups(streamer, whole, arriving_groups(streamer, values, most, see_first), writer)


def arriving_groups(
    streamer: Streamer, values: Reader, most: int, see_first: Callable[[Reader], None] | None
) -> Iterator[Reader]:
    """Gives a pipe's frames as they come, in groups of at most so many."""
    for number, group in enumerate(streamer.timings.each("read", values.groups(most))):
        if see_first and not number:
            see_first(group)
        yield group


def run_groups(streamer: Streamer, whole: Graph, groups: Iterable[Reader], writer: Writer) -> int:
    """Runs a graph that `takes_frames_as_they_come` on each group, and gives the number of frames written."""
    root, source, operands = whole
    size, written = frame_bytes(root), 0
    side_by_side = min(streamer.threads, streamer.backend.strips_at_once, max(4 * files.HELD_BYTES // size, 1))
    each = streamer._replace(threads=streamer.threads // side_by_side)

    @functools.lru_cache(maxsize=64)
    def graph(frames: int) -> Part:
        return Part.of(root).cut(FRAME, (0, frames))

    def tasks() -> Iterator[tuple[int, Part, Reader]]:
        nonlocal written
        for group in groups:
            part = graph(group.shape.frames)
            yield written, part, group
            written += part.root.shape.frames

    def work(task: tuple[int, Part, Reader]) -> None:
        first, part, group = task
        data = data_for(part, {**operands, source: group})
        each.run(part.root, data, Later(writer, first) if first else writer)

    for_each(work, tasks(), side_by_side, on_failure=writer.abandon)
    return written
