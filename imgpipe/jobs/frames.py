"""Raw frames from a pipe: each is filtered as soon as it has arrived."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from imgpipe import limits
from imgpipe.backends.choice import USEFUL_THREADS
from imgpipe.errors import DataError
from imgpipe.graph.nodes import Source, sources
from imgpipe.graph.regions import Box, Part, narrowed
from imgpipe.graph.types import FRAME, Array
from imgpipe.io import stored
from imgpipe.io.inputs import values_in
from imgpipe.io.pipes import Pipe
from imgpipe.io.raw import ALL_FRAMES, RawOptions
from imgpipe.io.stored import Values
from imgpipe.io.targets import Target
from imgpipe.jobs.strips import Streamer, frame_bytes
from imgpipe.parallel import for_each
from imgpipe.pipeline.compose import Composed

# Stands for the count of a stream that has none.
ENDLESS = limits.SIDE


class FrameReader:
    """Yields the first frame's number and the values of each group of frames that was ready."""

    def __init__(self, pipe: Pipe, options: RawOptions) -> None:
        pipe.skip(options.offset or 0)
        self._pipe, self._options = pipe, options._replace(offset=0)
        self._wanted = options.frames or ENDLESS
        self.frames = 0
        self.stray_bytes = 0

    def groups(self, most: int) -> Iterator[tuple[int, int, Values]]:
        size = self._options.frame_bytes
        while self.frames < self._wanted:
            data: Array | stored.File
            if size > stored.HELD_BYTES:
                data, length = self._pipe.hold(size)
            else:
                data = np.empty(size * min(most, self._wanted - self.frames), np.uint8)
                length = self._pipe.read_into(data, at_least=size)
                self._pipe.head = data[length - length % size : length].tobytes() + self._pipe.head
            if length < size:
                self.stray_bytes = length
                return
            self.frames += length // size
            yield self.frames - length // size, length // size, values_in(data, self._options.geometry(length // size))
        self.stray_bytes = len(self._pipe.read(1))

    @property
    def trouble(self) -> DataError | None:
        """What was wrong with the end of the stream."""
        size, frames = self._options.frame_bytes, self.frames
        if frames == self._wanted:
            return DataError(f"goes on after {frames} frames; give --frames all") if self.stray_bytes else None
        if self.stray_bytes or not frames:
            return DataError(
                f"ended after {frames} whole frames and {self.stray_bytes} of the next one's {size} bytes; "
                "check --size, --channels and --dtype, and the command that writes it"
            )
        if self._options.frames != ALL_FRAMES:
            return DataError(f"ended after {frames} of {self._wanted} frames; give --frames all to take what comes")
        return None


class _Later:
    def __init__(self, target: Target, frames: int) -> None:
        self._target, self._frames = target, frames
        self.layout = target.layout

    def write(self, box: Box, values: Array) -> None:
        self._target.write(narrowed(box, FRAME, (self._frames, self._frames + len(values))), values)

    def abandon(self) -> None:
        self._target.abandon()


def run_frames(
    composed: Composed, reader: FrameReader, streamer: Streamer, target: Target, see_first: Callable[[Values], None]
) -> None:
    """Every operand has one frame."""
    size = frame_bytes(composed.root)
    side_by_side = min(streamer.threads, USEFUL_THREADS, max(4 * stored.HELD_BYTES // size, 1))
    each = streamer._replace(threads=streamer.threads // side_by_side)

    @functools.lru_cache(maxsize=64)
    def graph(count: int) -> Part:
        return Part.of(composed.root).cut(FRAME, (0, count))

    def work(group: tuple[int, int, Values]) -> None:
        first, count, values = group
        if not first:
            see_first(values)
        part = graph(count)
        known: dict[Source, Values] = {**composed.operands, composed.source: values}
        data = {node: known.get(old, old.data) for node, (old, _) in zip(sources(part.root), part.windows, strict=True)}
        try:
            each.run(part.root, data, _Later(target, first))
        except BaseException:
            target.abandon()
            raise

    for_each(work, reader.groups(max(streamer.strip_bytes // size, 1)), side_by_side)
