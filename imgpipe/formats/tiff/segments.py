"""Reads boxes of a TIFF page from the strips or tiles that they touch."""

import functools
import itertools
import math
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from imgpipe.formats.logs import silenced
from imgpipe.formats.picture import cut_short
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Box, Shape, box_shape
from imgpipe.storage.boxes import Empty, Reader
from imgpipe.storage.files import File

Guard = Callable[[], AbstractContextManager[None]]

# Neighbouring boxes overlap, so decoded segments are kept for a while.
_KEPT_BYTES = 96 << 20


class _Decoded:
    """A segment that the first thread to need it decodes."""

    def __init__(self, *key: object) -> None:
        self.lock = threading.Lock()
        self.values: Array | None = None


class Decoder:
    """What the like pages of a file share. A segment's axes are those of a page: plane, depth, row, column, sample."""

    def __init__(self, file: File, page: Any, guard: Guard) -> None:
        self.file, self.page, self.guard, self.decode = file, page, guard, page.decode
        planes, depth, height, width, samples = page.shaped
        tile = page.tiledepth, page.tilelength, page.tilewidth
        self.sizes = (1, *(tile if page.is_tiled else (1, min(page.rowsperstrip or height, height), width)), samples)
        self.counts = [math.ceil(whole / part) for whole, part in zip(page.shaped, self.sizes, strict=True)]
        self.shape = Shape(depth, 1, planes * samples, height, width)
        size, band = math.prod(self.sizes) * page.dtype.itemsize, planes * self.counts[3]
        # A box may straddle two bands of segments. Where those cannot be kept, boxes take whole tiles.
        keeps_bands = 2 * band * size <= _KEPT_BYTES or not page.is_tiled
        self.grain = (1, width) if keeps_bands else (page.tilelength, page.tilewidth)
        self.kept = functools.lru_cache(max(min(_KEPT_BYTES // size, 4096), 2 * planes))(_Decoded)


class Segments(Reader):
    def __init__(self, decoder: Decoder, page: Any) -> None:
        self._decoder, self._tables = decoder, page.jpegtables
        self._offsets, self._lengths = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
        self.shape, self.dtype, self.grain = decoder.shape, decoder.page.dtype, decoder.grain
        if min(len(self._offsets), len(self._lengths)) < math.prod(decoder.counts):
            raise ValueError("strips or tiles are missing")
        # Some writers overstate the last plain strip, whose decoder notices if it is short.
        slack = self._lengths // 2 if page.compression == 1 else 0
        if (self._offsets + self._lengths - slack > decoder.file.length).any():
            raise cut_short()

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        decoder, (frames, _, channels, rows, columns) = self._decoder, box
        planar = decoder.counts[0] > 1
        wanted = (channels if planar else slice(0, 1), frames, rows, columns, slice(0, 1) if planar else channels)
        values = empty(box_shape(box), self.dtype, "nkchw" if planar else "nkhwc")
        target = layouts.in_layout(values, "cnhwk" if planar else "knhwc")
        ranges = (
            range(part.start // size, (part.stop - 1) // size + 1)
            for part, size in zip(wanted, decoder.sizes, strict=True)
        )
        places = list(itertools.product(*ranges))
        # Threads that need the same segments first take those that no other is at.
        for waits in (False, True):
            places = [place for place in places if not self._copy(place, wanted, target, waits)]
        return values

    def _copy(self, place: tuple[int, ...], wanted: Box, target: Array, waits: bool) -> bool:
        index = int(np.ravel_multi_index(place, self._decoder.counts))
        segment = self._decoder.kept(self._offsets[index], index)
        if not segment.lock.acquire(waits):
            return False
        try:
            values = segment.values = self._decode(index) if segment.values is None else segment.values
        finally:
            segment.lock.release()
        into, outof = [], []
        for number, size, part in zip(place, self._decoder.sizes, wanted, strict=True):
            start, stop = max(number * size, part.start), min((number + 1) * size, part.stop)
            into.append(slice(start - part.start, stop - part.start))
            outof.append(slice(start - number * size, stop - number * size))
        target[tuple(into)] = values[tuple(outof)]
        return True

    def _decode(self, index: int) -> Array:
        decoder, offset = self._decoder, int(self._offsets[index])
        if not offset or not self._lengths[index]:  # a sparse file leaves empty segments out
            return np.broadcast_to(np.array(decoder.page.nodata).astype(self.dtype), decoder.sizes)
        data = np.empty(min(self._lengths[index], decoder.file.length - offset), np.uint8)
        decoder.file.read_at(offset, data)
        with decoder.guard(), silenced("imagecodecs"):
            return np.asarray(decoder.decode(data.tobytes(), index, jpegtables=self._tables)[0])[None]
