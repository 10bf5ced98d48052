"""Reads boxes of a TIFF page from the strips or tiles that they touch."""

import math
from typing import Any

import numpy as np
from tifffile import COMPRESSION

from imgpipe.formats.shared.base import decoding
from imgpipe.formats.shared.logs import silenced
from imgpipe.formats.shared.picture import cut_short
from imgpipe.formats.tiff import runs
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Box, Shape, Y, box_shape, ceil_div
from imgpipe.machine import memory
from imgpipe.storage.boxes import Chunking, Empty, Reader
from imgpipe.storage.chunks import Band, Chunks, Place
from imgpipe.storage.files import File

_KEPT_BYTES, _MOST_KEPT = 96 << 20, 4096
# Thin boxes that cut across this many tiles are read from bands, and this many whole segments in runs.
_FEWEST_IN_BAND = 4
# A box of whole segments is decoded in runs, if it is no larger than this.
_MOST_RUN_BYTES = 1 << 24


class Decoder:
    """Holds what the like pages of a file share: how to decode a segment, and the segments that are kept.

    A segment is a strip or a tile. Its axes are those of a page: plane, depth, row, column and sample.
    """

    def __init__(self, file: File, page: Any) -> None:
        self.file, self.page, self.decode = file, page, page.decode
        planes, depth, height, width, samples = page.shaped
        tile = page.tiledepth, page.tilelength, page.tilewidth
        self.sizes = (1, *(tile if page.is_tiled else (1, min(page.rowsperstrip or height, height), width)), samples)
        self.counts = [math.ceil(whole / each) for whole, each in zip(page.shaped, self.sizes, strict=True)]
        self.shape = Shape(depth, 1, planes * samples, height, width)
        size, band = math.prod(self.sizes) * page.dtype.itemsize, planes * self.counts[3]
        # A box may straddle two bands of segments. Where those cannot be kept, boxes take whole tiles.
        keeps_bands = 2 * band * size <= _KEPT_BYTES or not page.is_tiled
        self.grain = (1, width) if keeps_bands else (page.tilelength, page.tilewidth)
        kept = max(min(memory.cache_bytes(_KEPT_BYTES) // size, _MOST_KEPT), 2 * planes)
        self.chunks = Chunks(self.sizes, kept)
        self.bands: Chunks | None = None
        if keeps_bands and _FEWEST_IN_BAND <= self.counts[3] <= kept // (2 * planes):
            self.bands = Chunks((*self.sizes[:3], width, samples), max(kept // self.counts[3], 2 * planes))
        extent = self.sizes[1], self.sizes[2], self.sizes[3]
        self.chunking = Chunking(extent, kept // planes * math.prod(extent))
        self.has_runs = runs.suits(page)
        if page.compression == COMPRESSION.LERC and page.dtype.kind == "f":
            self.decode = self._decode_lerc

    def _decode_lerc(self, data: bytes, index: int, jpegtables: None) -> tuple[Array]:
        """Decodes a LERC segment, to the first item of what tifffile's `decode` gives.

        LERC keeps NaN as a mask, which tifffile leaves out.
        """
        import imagecodecs

        values, is_valid = imagecodecs.lerc_decode(data, masks=True)
        values = values.reshape(1, -1, *self.sizes[3:])
        if is_valid is not None:
            values = np.where(is_valid.reshape(*values.shape[:3], -1), values, np.nan)
        return (values,)


class Segments(Reader):
    """Reads boxes of one page, and decodes only the strips or tiles that they touch."""

    def __init__(self, decoder: Decoder, page: Any) -> None:
        self._decoder, self._tables, self._page_offset = decoder, page.jpegtables, page.offset
        self._offsets = np.array(page.dataoffsets, np.int64)
        self._lengths = np.array(page.databytecounts, np.int64)
        self.shape, self.dtype, self.grain = decoder.shape, decoder.page.dtype, decoder.grain
        self.chunking = decoder.chunking
        if min(len(self._offsets), len(self._lengths)) < math.prod(decoder.counts):
            raise ValueError("strips or tiles are missing")
        # Some writers overstate the last plain strip, whose decoder notices if it is short.
        slack = self._lengths // 2 if page.compression == 1 else 0
        end = decoder.file.length
        if (self._offsets + self._lengths - slack > end).any():
            raise cut_short()
        self._lengths = np.minimum(self._lengths, end - self._offsets)
        self._was_in_run = np.zeros(len(self._offsets), bool)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        decoder, (frames, _, channels, rows, columns) = self._decoder, box
        planar = decoder.counts[0] > 1
        wanted = (channels if planar else slice(0, 1), frames, rows, columns, slice(0, 1) if planar else channels)
        values = empty(box_shape(box), self.dtype, "nkchw" if planar else "nkhwc")
        target = layouts.in_layout(values, "cnhwk" if planar else "knhwc")
        if decoder.has_runs and values.nbytes <= _MOST_RUN_BYTES and self._read_runs(box, target[0, 0]):
            return values
        tile_height, tile_width = decoder.sizes[2:4]
        meets_all = columns.start < tile_width and ceil_div(columns.stop, tile_width) == decoder.counts[3]
        with silenced("imagecodecs"):
            if decoder.bands and meets_all and values.shape[Y] < tile_height:
                decoder.bands.copy(wanted, target, self._band, self._page_offset)
            else:
                decoder.chunks.copy(wanted, target, self._decode, self._page_offset)
        return values

    def _read_runs(self, box: Box, target: Array) -> bool:
        """Fills (H, W, C) from whole segments, and keeps none. Gives False if it cannot, or has done so before."""
        decoder = self._decoder
        height, width, samples = decoder.sizes[2:]
        each_axis = list(zip(box[Y:], (height, width), self.shape[Y:], strict=True))
        if target.shape[2] < samples or any(a.start % n or (a.stop % n and a.stop < end) for a, n, end in each_axis):
            return False
        down, across = (np.arange(span.start // size, ceil_div(span.stop, size)) for span, size, _ in each_axis)
        numbers = down[:, None] * decoder.counts[3] + across
        if numbers.size < _FEWEST_IN_BAND or self._was_in_run[numbers].any():
            return False
        self._was_in_run[numbers] = True
        is_tiled = decoder.page.is_tiled
        last_rows = height if is_tiled else (box[Y].stop - 1) % height + 1
        for top, run in enumerate(numbers if is_tiled else numbers.T):
            places = self._offsets[run], self._lengths[run]
            found = runs.decoded(decoder.file, decoder.page, *places, decoder.sizes[2:], last_rows)
            if found is None:
                return False
            if is_tiled:
                _lay_side_by_side(found, target[top * height : (top + 1) * height])
            else:
                target[...] = found.reshape(-1, width, samples)[: len(target)]
        return True

    def _band(self, place: Place) -> Band:
        """Gives a row of tiles as one array, whose tiles are decoded when they are first asked for."""
        decoder, shape = self._decoder, self._decoder.page.shaped
        assert decoder.bands is not None
        sizes = [span.stop - span.start for span in decoder.bands.box_at(place, shape)]
        boxes = [decoder.chunks.box_at((0, 0, 0, column, 0), sizes) for column in range(decoder.counts[3])]
        return Band(np.empty(sizes, self.dtype), boxes, lambda column: self._decode((*place[:3], column, 0)))

    def _decode(self, place: Place) -> Array:
        """Reads and decodes one segment. One that a sparse file leaves out has the nodata value."""
        decoder, index = self._decoder, 0
        for number, count in zip(place, decoder.counts, strict=True):
            index = index * count + number
        offset = int(self._offsets[index])
        if not offset or not self._lengths[index]:  # a sparse file leaves empty segments out
            return np.broadcast_to(np.array(decoder.page.nodata).astype(self.dtype), decoder.sizes)
        data = np.empty(self._lengths[index], np.uint8)
        decoder.file.read_at(offset, data)
        with decoding("TIFF"):
            return np.asarray(decoder.decode(data.tobytes(), index, jpegtables=self._tables)[0])[None]


def _lay_side_by_side(tiles: Array, target: Array) -> None:
    """Copies tiles into a row of them. What lies beyond the target's edges is left out."""
    height, width, samples = target.shape
    count, rest = divmod(width, tiles.shape[2])
    target[:, : width - rest].reshape(height, count, tiles.shape[2], samples)[...] = tiles[:count, :height].swapaxes(
        0, 1
    )
    target[:, width - rest :] = tiles[-1, :height, :rest]
