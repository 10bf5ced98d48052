"""Reads raw frames from a pipe, so that each can be filtered as soon as it has arrived."""

from collections.abc import Iterator

import numpy as np

from imgpipe.formats.raw import described
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Box
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError
from imgpipe.storage import files
from imgpipe.storage.boxes import Empty, Reader
from imgpipe.storage.files import File
from imgpipe.storage.flat import flat_reader
from imgpipe.storage.pipes import Pipe


class ArrivingFrames(Reader):
    """Gives a pipe's raw frames in groups as they come, or holds them all if they have to be counted first."""

    arriving = True

    def __init__(self, pipe: Pipe, options: ReadOptions) -> None:
        self._pipe = pipe
        self._header = options.offset or 0
        self._options = options._replace(offset=0)
        self._size = described.frame_bytes(options)
        geometry = described.geometry(options, options.frames or limits.ENDLESS)
        self.shape, self.dtype = geometry.shape, geometry.dtype.newbyteorder("=")

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        raise TypeError("frames that are still arriving are read in groups")

    def groups(self, most: int) -> Iterator[Reader]:
        self._pipe.skip(self._header)
        frames = 0
        while frames < self.shape.frames:
            data, length = self._ready(min(most, self.shape.frames - frames))
            if length < self._size:
                return self._ended(frames, length)
            frames += length // self._size
            yield flat_reader(data, described.geometry(self._options, length // self._size))
        return self._ended(frames, len(self._pipe.read(1)))

    def _ready(self, most: int) -> tuple[Array | File, int]:
        """Waits for one frame, and adds any that have come already, up to `most`. Gives the data and its length."""
        if self._size > files.HELD_BYTES:
            return self._pipe.hold(self._size)
        data = np.empty(self._size * most, np.uint8)
        length = self._pipe.read_into(data, at_least=self._size)
        self._pipe.head = data[length - length % self._size : length].tobytes() + self._pipe.head
        return data, length

    def counted(self) -> Reader:
        self._pipe.skip(self._header)
        data, length = self._pipe.hold(self._size * self.shape.frames)
        frames, stray = divmod(length, self._size)
        self._ended(frames, stray + len(self._pipe.read(1)))
        held = flat_reader(data, described.geometry(self._options, frames))
        held.trouble = self.trouble
        return held

    def _ended(self, frames: int, stray: int) -> None:
        """Checks the end of a stream that had this many whole frames and then `stray` bytes.

        A bad end is raised at once, unless the stream's length was not stated and it has whole frames. Those are then
        kept, and the error waits in `trouble`.
        """
        if frames == self.shape.frames:
            self.trouble = DataError(f"goes on after {frames} frames; give --frames all") if stray else None
        elif stray or not frames:
            self.trouble = DataError(
                f"ended after {frames} whole frames and {stray} of the next one's {self._size} bytes; "
                "check --size, --channels and --dtype, and the command that writes it"
            )
        elif self._options.frames:
            self.trouble = DataError(
                f"ended after {frames} of {self.shape.frames} frames; give --frames all to take what comes"
            )
        if self.trouble and (self._options.frames or not frames):
            raise self.trouble
