"""Reports how much of a result has been written, as its values pass on to the files."""

import math
import threading

from imgpipe.graph.types import FRAME, Array, Box, X, Y
from imgpipe.jobs.preparing import Prepared
from imgpipe.messages import limits, progress
from imgpipe.storage.boxes import Forwarding, Writer


class _Counting(Forwarding):
    """Passes boxes on to a writer, and reports the progress in units of `pixels_a_unit` pixels: rows or frames."""

    def __init__(self, target: Writer, name: str, pixels_a_unit: int, total: int) -> None:
        super().__init__(target)
        self._name, self._pixels_a_unit, self._total = name, pixels_a_unit, total
        self._pixels, self._lock = 0, threading.Lock()
        self._listener = progress.listener()  # the job's listener, rather than that of some task

    def _count(self, box: Box) -> None:
        with self._lock:
            self._pixels += math.prod(box[axis].stop - box[axis].start for axis in (FRAME, Y, X))
            self._listener(self._name, self._pixels // self._pixels_a_unit, self._total)

    def write(self, box: Box, values: Array) -> None:
        self.target.write(box, values)
        self._count(box)

    def room(self, box: Box) -> Array | None:
        if (room := self.target.room(box)) is not None:
            self._count(box)
        return room


def counting(writer: Writer, prepared: Prepared) -> Writer:
    """Gives a writer that reports its progress in frames, or for a single frame in rows."""
    shape, each = prepared.composed.root.shape, prepared.destination.each
    frames = len(prepared.destination.of_frames) or each.shape.frames
    if frames == 1:
        return _Counting(writer, "rows", shape.width, shape.height)
    return _Counting(writer, "frames", shape.width * shape.height, frames if frames < limits.ENDLESS else 0)
