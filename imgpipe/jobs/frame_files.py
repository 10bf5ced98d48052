"""Writes each frame of a result to files of its own."""

import contextlib
import threading

from imgpipe.graph.types import FRAME, Array, Box, Shape, X, Y, replaced
from imgpipe.jobs.destination import Destination, WriteOptions
from imgpipe.jobs.outputs import Outputs
from imgpipe.storage.atomic import SharedLock


class FrameFiles(Outputs):
    """Opens a frame's files at its first box, and seals them at its last, so that few are open at a time."""

    def __init__(self, umask: int | None, written: Shape) -> None:
        """Opens nothing yet. `written` is the shape of the values that will come."""
        super().__init__(umask)
        self._area, self._lock = written.height * written.width, threading.Lock()
        self._frames: dict[int, Outputs] = {}
        self._pixels: dict[int, int] = {}

    def open(self, destination: Destination, options: WriteOptions, threads: int, encoder: object) -> None:
        self._destination, self._options = destination, options
        self._threads = max(threads // len(destination.of_frames), 1)
        shared = SharedLock(destination.paths[0], self._umask)
        self._shared_lock = self.enter_context(contextlib.closing(shared))
        first = self._of_frame(0)
        self.layout, self.grain = "n" + first.layout.replace("n", ""), first.grain

    def _of_frame(self, frame: int) -> Outputs:
        """Gives a frame's outputs, which it opens the first time."""
        with self._lock:
            if frame not in self._frames:
                own = self._destination._replace(pieces=self._destination.of_frames[frame], of_frames=())
                self._frames[frame] = self.enter_context(Outputs(self._umask, shared_lock=self._shared_lock))
                self._frames[frame].open(own, self._options, self._threads, encoder=None)
            return self._frames[frame]

    def write(self, box: Box, values: Array) -> None:
        for index, frame in enumerate(range(box[FRAME].start, box[FRAME].stop)):
            self._of_frame(frame).write(replaced(box, FRAME, (0, 1)), values[index : index + 1])
            self._count(frame, values.shape[Y] * values.shape[X])

    def write_mask(self, box: Box, is_valid: Array) -> None:
        for index, frame in enumerate(range(box[FRAME].start, box[FRAME].stop)):
            self._of_frame(frame).write_mask(replaced(box, FRAME, (0, 1)), is_valid[index : index + 1])
            self._count(frame, is_valid.shape[Y] * is_valid.shape[X])

    def _count(self, frame: int, pixels: int) -> None:
        """Counts pixels that were written, and seals a frame's files once all have come, with those of any mask."""
        with self._lock:
            self._pixels[frame] = self._pixels.get(frame, 0) + pixels
            is_whole = self._pixels[frame] == self._area * (1 + self._destination.each.metadata.has_mask)
        if is_whole:
            self._frames[frame].finish(frames=1)
            self._frames[frame].seal()

    def room(self, box: Box) -> None:
        return None

    def abandon(self) -> None:
        for outputs in list(self._frames.values()):
            outputs.abandon()

    def finish(self, frames: int) -> None:
        self.files += [file for outputs in self._frames.values() for file in outputs.files]
