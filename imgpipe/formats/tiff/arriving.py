"""Compresses the strips of a large TIFF as its values come, and has them written in order meanwhile."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING

import numpy as np

from imgpipe.formats.shared.base import Output
from imgpipe.formats.tiff import strips
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Box, X, Y, replaced, round_up, spans
from imgpipe.machine import memory
from imgpipe.machine.tasks import threads as thread_pool
from imgpipe.storage import files
from imgpipe.storage.boxes import Writer
from imgpipe.storage.flat import scratch

if TYPE_CHECKING:
    from concurrent.futures import Future


class _Backlog:
    """Holds strips that wait for those before them: in memory up to a limit, and past that in a temporary file."""

    def __init__(self) -> None:
        self._room, self._end = memory.cache_bytes(files.HELD_BYTES), 0
        self._file: files.File | None = None
        # Each is its bytes, or their offset and length.
        self._strips: dict[strips.Place, bytes | tuple[int, int]] = {}

    def __contains__(self, place: strips.Place) -> bool:
        return place in self._strips

    def add(self, place: strips.Place, data: bytes) -> None:
        if len(data) <= self._room:
            self._strips[place], self._room = data, self._room - len(data)
            return
        self._file = self._file or files.temporary_file()
        self._file.write_at(self._end, np.frombuffer(data, np.uint8))
        self._strips[place], self._end = (self._end, len(data)), self._end + len(data)

    def take(self, place: strips.Place) -> bytes:
        found = self._strips.pop(place)
        if isinstance(found, bytes):
            self._room += len(found)
            return found
        assert self._file is not None
        return self._file.bytes_at(*found)


class ArrivingStrips(Writer):
    """Takes boxes in any order, and has `write_all` take every strip in the file's order.

    A strip that lies whole in one box is compressed by the thread that brings it. The values of any other wait until
    the end, and so do all those of an image that is small enough to wait in memory.
    """

    layout = "nkhwc"

    def __init__(
        self,
        output: Output,
        rows: int,
        encode: Callable[[Array], bytes],
        write_all: Callable[[Iterator[bytes]], object],
    ) -> None:
        self._shape, self._threads = output.shape, output.threads
        self._rows, self._encode, self._write_all = rows, encode, write_all
        self._held = scratch(output.shape, output.dtype, self.layout)
        self.grain = (1, 1) if self._held.is_in_memory else (rows, 1)
        self._backlog, self._changed = _Backlog(), threading.Condition()
        self._is_complete = self._is_closed = False
        self._thread = contextlib.ExitStack()
        self._writing: Future[None] | None = None

    def room(self, box: Box) -> Array | None:
        return self._held.room(box)

    def write(self, box: Box, values: Array) -> None:
        top, bottom, rows = box[Y].start, box[Y].stop, self._rows
        first, end = round_up(top, rows), bottom if bottom == self._shape.height else bottom - bottom % rows
        if self._held.is_in_memory or values.shape[X] < self._shape.width or first >= end:
            self._held.write(box, values)
            return
        for start, stop in ((top, first), (end, bottom)):
            if start < stop:
                self._held.write(replaced(box, Y, (start, stop)), values[..., start - top : stop - top, :])
        for frame, own in enumerate(values[..., first - top : end - top, :], box[FRAME].start):
            pixels = layouts.in_layout(own[None], "hwc")
            ready = {(frame, first + a): self._encode(pixels[a:b]) for a, b in spans(end - first, rows)}
            self._hand_over(ready)

    def _hand_over(self, ready: dict[strips.Place, bytes]) -> None:
        """Gives strips to the thread that writes the file, and raises any failure of that."""
        with self._changed:
            for place, data in ready.items():
                self._backlog.add(place, data)
            self._changed.notify()
            if self._writing is None:
                pool, run = self._thread.enter_context(thread_pool(lambda _: self._write_file(), 1))
                self._writing = pool.submit(run, None)
        if self._writing.done():
            self._writing.result()

    def _write_file(self) -> None:
        with contextlib.closing(self._in_order()) as ordered:
            self._write_all(ordered)

    def _in_order(self) -> Generator[bytes, None, None]:
        """Yields every strip in the file's order. Those that no box held whole are compressed once all have come."""
        places = deque(strips.places_in(self._shape, self._rows))
        while places and (data := self._awaited(places[0])):
            places.popleft()
            yield data
        missing = [place for place in places if place not in self._backlog]
        with contextlib.closing(strips.encoded(self._held, self._rows, self._encode, self._threads, missing)) as late:
            for place in places:
                yield self._awaited(place) or next(late)

    def _awaited(self, place: strips.Place) -> bytes | None:
        """Waits for a strip. Gives None if all boxes have come, and none had the whole of it."""
        with self._changed:
            self._changed.wait_for(lambda: place in self._backlog or self._is_complete or self._is_closed)
            if self._is_closed:
                raise InterruptedError
            return self._backlog.take(place) if place in self._backlog else None

    def finish(self, frames: int) -> None:
        with self._changed:
            self._is_complete = True
            self._changed.notify()
        if self._writing is None:
            self._write_file()
        else:
            self._writing.result()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.close()
