"""Runs a graph on an input's frames, in the groups in which they come."""

import functools
from collections.abc import Callable, Iterator, Mapping

from imgpipe.graph.nodes import Node
from imgpipe.graph.regions import Part
from imgpipe.graph.types import FRAME, Array, Box, narrowed
from imgpipe.graph.values import Source, sources
from imgpipe.storage import files
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.streaming.streamer import Streamer, frame_bytes
from imgpipe.tasks import for_each


def takes_frames_as_they_come(root: Node, source: Source) -> bool:
    """Whether each frame of the result comes from the same frame of `source`, and from no other frames."""
    middle = root.shape.frames // 2
    windows = Part.of(root).cut(FRAME, (middle, middle + 1)).windows
    return root.shape.frames == source.shape.frames and all(
        box[FRAME] == slice(middle, middle + 1) if node is source else node.shape.frames == 1 for node, box in windows
    )


def run_frames(
    streamer: Streamer,
    root: Node,
    source: Source,
    values: Reader,
    operands: Mapping[Source, Reader],
    writer: Writer,
    see_first: Callable[[Reader], None] | None = None,
) -> int:
    """Gives the number of frames written."""
    size, written = frame_bytes(root), 0
    side_by_side = (
        min(streamer.threads, streamer.backend.strips_at_once, max(4 * files.HELD_BYTES // size, 1))
        if values.arriving
        else 1
    )
    each = streamer._replace(threads=streamer.threads // side_by_side)

    @functools.lru_cache(maxsize=64)
    def graph(frames: int) -> Part:
        return Part.of(root).cut(FRAME, (0, frames)) if values.arriving else Part.of(root)

    def groups() -> Iterator[tuple[int, Part, Reader]]:
        nonlocal written
        for group in values.groups(max(streamer.backend.strip_bytes // size, 1)):
            if see_first and not written:
                see_first(group)
            part = graph(group.shape.frames)
            yield written, part, group
            written += part.root.shape.frames

    def work(task: tuple[int, Part, Reader]) -> None:
        first, part, group = task
        known = {**operands, source: group}
        data = {
            node: known[old] for node, (old, _) in zip(sources(part.root), part.windows, strict=True) if old in known
        }
        each.run(part.root, data, _Later(writer, first) if first else writer)

    for_each(work, groups(), side_by_side, on_failure=writer.abandon)
    return written


class _Later(Writer):
    def __init__(self, writer: Writer, frames: int) -> None:
        self._writer, self._frames, self.layout = writer, frames, writer.layout

    def write(self, box: Box, values: Array) -> None:
        self._writer.write(narrowed(box, FRAME, (self._frames, self._frames + len(values))), values)

    def abandon(self) -> None:
        self._writer.abandon()
