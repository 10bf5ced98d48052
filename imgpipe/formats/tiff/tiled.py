"""Writes a pyramid as a tiled TIFF. A single picture is a COG, and any other has its scales as SubIFDs of each page.

All directories come first, and then the tiles from the smallest scale to the largest, each with its length before it
and its last four bytes again after it. GDAL's page on the COG driver describes that layout.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, FILETYPE

from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.logs import silenced
from imgpipe.formats.shared.scales import Pyramid, scale_shapes
from imgpipe.formats.tiff import geo, strips
from imgpipe.formats.tiff.pages import dialect_of, from_start, has_predictor, new_tiff, series_of, tile_size
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, INT64, UINT8, Array, Box, Shape, X, Y, ceil_div
from imgpipe.machine import tasks
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import File, Sink, temporary_file

# The bytes before a tile, and as many after it.
_RIM = 4
_COG_LAYOUT = "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
_COG_LAYOUT += "BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "  # GDAL may change NO to YES
_COG_MASK = "MASK_INTERLEAVED_WITH_IMAGERY=YES\n"
_OF_EVERY_SCALE = ("shape", "dtype", "photometric", "planarconfig", "extrasamples", "colormap")


def tiled_pyramid(sink: Sink, output: Output) -> Pyramid:
    """Opens an output. GDAL stretches each scale over the whole picture, whereas in OME's they are just halved."""
    tiff = _TiledTiff(sink, output)
    scales = [_Scale(tiff, number) for number in range(len(tiff.shapes))]
    return Pyramid(scales, shares_edges=dialect_of(output) != "ome")


class _TiledTiff:
    """Writes the tiles of all scales of one file.

    Plain tiles go straight to their places. Compressed ones wait in a temporary file until all lengths are known.
    """

    def __init__(self, sink: Sink, output: Output) -> None:
        self._sink, self._output, self._level = sink, output, output.options.compression or 0
        self._file = sink if isinstance(sink, File) else temporary_file()
        self.shapes, self._tile = scale_shapes(output.shape), tile_size(output.shape)
        self._is_cog = output.shape.frames == 1 and not dialect_of(output)
        self._is_predicted = bool(self._level) and has_predictor(output)
        self._write_directories()
        self._start = self._file.length
        # For each scale, by frame, row and column: the length of a tile, and then that of its mask if there is one.
        blank = np.zeros((*self._tile, output.shape.channels + output.metadata.has_mask), output.dtype)
        lengths = [_plain(each).nbytes for each in self._layers(blank)]
        self._lengths = [np.full((*self._grid(shape), len(lengths)), lengths, INT64) for shape in self.shapes]
        self._offsets = [] if self._level else self._placed()
        self._waiting = temporary_file() if self._level else None
        self._runs: dict[tuple[int, int, int, int], tuple[int, int]] = {}
        self._waiting_bytes, self._lock, self._threads = 0, threading.Lock(), contextlib.ExitStack()
        self._encode_all: Callable[[Iterable[Array]], Iterable[list[Array]]] = lambda tiles: map(self._encoded, tiles)
        if self._level and output.threads > 1:  # a job may have fewer strips under way than it has cores
            pool, encode = self._threads.enter_context(tasks.threads(self._encoded, output.threads))
            self._encode_all = lambda tiles: pool.map(encode, tiles)

    def _grid(self, shape: Shape) -> tuple[int, int, int]:
        """Gives the frames of a scale, and its rows and columns of tiles."""
        return shape.frames, ceil_div(shape.height, self._tile[0]), ceil_div(shape.width, self._tile[1])

    def _write_directories(self) -> None:
        """Has tifffile describe all pages, with empty tiles. It takes those of any page only as compressed ones."""
        common = {"tile": self._tile, "compression": "zlib"}
        with new_tiff(self._file, self._output) as writer:
            if self._is_cog:
                writer.filehandle.write(_cog_header(has_mask=self._output.metadata.has_mask))
            for frames, largest in series_of(self._output):
                for shape, options in self._pages(largest):
                    _, rows, columns = self._grid(shape)
                    writer.write(itertools.repeat(b"", len(frames) * rows * columns), **options, **common)

    def _pages(self, largest: dict[str, Any]) -> Iterator[tuple[Shape, dict[str, Any]]]:
        """Yields the shape and options of each scale of a series, and of their masks, in the order that GDAL has."""
        metadata, (full, *smaller) = self._output.metadata, self.shapes
        coding = {"predictor": self._is_predicted}
        mask = {"dtype": bool, "photometric": "mask", "metadata": None}
        yield full, largest | coding | {"subifds": 0 if self._is_cog else len(smaller)}
        if metadata.has_mask:
            yield full, mask | {"shape": full[Y:], "subfiletype": FILETYPE.MASK}
        alike = {name: largest[name] for name in _OF_EVERY_SCALE if name in largest} | coding
        alike |= {"metadata": None, "subfiletype": FILETYPE.REDUCEDIMAGE, "extratags": geo.nodata_tag(metadata)}
        for shape in smaller:
            sizes = list(largest["shape"])
            end = len(sizes) - (shape.channels > 1)
            sizes[end - 2 : end] = shape[Y:]
            yield shape, alike | {"shape": tuple(sizes)}
        for shape in smaller if metadata.has_mask else ():
            yield shape, mask | {"shape": shape[Y:], "subfiletype": FILETYPE.MASK | FILETYPE.REDUCEDIMAGE}

    def _layers(self, tile: Array) -> list[Array]:
        """Splits a tile of (H, W, C) into its values and any mask."""
        return [tile[..., :-1], tile[..., -1:] != 0] if self._output.metadata.has_mask else [tile]

    def _encoded(self, tile: Array) -> list[Array]:
        """Gives what is stored of a tile and of any mask. One at an edge is filled up with zeros."""
        if tile.shape[:2] != self._tile:
            filled = np.zeros((*self._tile, tile.shape[2]), tile.dtype)
            filled[: tile.shape[0], : tile.shape[1]] = tile
            tile = filled
        if not self._level:
            return list(map(_plain, self._layers(tile)))
        deflated = (
            strips.deflated(each, self._level, is_predicted=self._is_predicted and each.dtype.kind != "b")
            for each in self._layers(tile)
        )
        return [np.frombuffer(each, UINT8) for each in deflated]

    def write(self, scale: int, box: Box, values: Array) -> None:
        """Takes a run of tiles, side by side."""
        band, (height, width) = layouts.in_layout(values, "hwc"), self._tile
        frame, row, column = place = box[FRAME].start, box[Y].start // height, box[X].start // width
        tiles = list(self._encode_all(band[:, left : left + width] for left in range(0, band.shape[1], width)))
        run = _with_rims(list(itertools.chain(*tiles)))
        if self._waiting is None:
            self._file.write_at(int(self._offsets[scale][place][0]) - _RIM, run)
            return
        self._lengths[scale][frame, row, column : column + len(tiles)] = [list(map(len, tile)) for tile in tiles]
        with self._lock:
            offset, self._waiting_bytes = self._waiting_bytes, self._waiting_bytes + len(run)
            self._runs[scale, *place] = offset, len(run)
        self._waiting.write_at(offset, run)

    def _placed(self) -> list[Array]:
        """Gives the offset of each tile in the file, in arrays like those of the lengths."""
        offsets, start = list[Array](), self._start
        for lengths in reversed(self._lengths):
            ends = start + np.cumsum(lengths + 2 * _RIM).reshape(lengths.shape)
            offsets.insert(0, ends - lengths - _RIM)
            start = int(ends.max())
        return offsets

    def finish(self) -> None:
        """Moves the tiles that wait into their places, completes the directories, and copies the file to any pipe."""
        offsets = self._placed()
        for (scale, frame, row, column), (offset, length) in sorted(self._runs.items()):
            assert self._waiting is not None
            self._waiting.read_at(offset, run := np.empty(length, UINT8))
            self._file.write_at(int(offsets[scale][frame, row, column, 0]) - _RIM, run)
        self._state_places(offsets)
        if self._file is not self._sink:
            self._file.copy_to(self._sink)

    def _state_places(self, offsets: list[Array]) -> None:
        """Fills in the directories' lists of tiles, which keep their own places."""
        scales = {shape[Y:]: number for number, shape in enumerate(self.shapes)}
        with silenced("tifffile"), from_start(self._file) as stream, tifffile.TiffFile(stream, name="picture") as tiff:
            for number, listed in enumerate(tiff.pages):
                outer = listed.aspage()
                for page in (outer, *(each.aspage() for each in outer.pages or ())):
                    scale = scales[page.imagelength, page.imagewidth]
                    own = (0 if self._is_cog else number, ..., int(page.is_mask))
                    for name, numbers in (("TileOffsets", offsets), ("TileByteCounts", self._lengths)):
                        page.tags[name].overwrite(numbers[scale][own].ravel().tolist())
                    if not self._level:
                        page.tags["Compression"].overwrite(int(COMPRESSION.NONE))

    def close(self) -> None:
        self._threads.close()


class _Scale(Writer):
    """Passes the boxes of one scale on to the tiled TIFF that all scales share."""

    layout = "nkhwc"

    def __init__(self, tiff: _TiledTiff, number: int) -> None:
        self._tiff, self._number = tiff, number

    def write(self, box: Box, values: Array) -> None:
        self._tiff.write(self._number, box, values)

    def finish(self, frames: int) -> None:
        self._tiff.finish()

    def close(self) -> None:
        self._tiff.close()


def _plain(tile: Array) -> Array:
    """Gives an uncompressed tile as it is stored, with eight values to a byte if they are bits."""
    return np.packbits(tile, 1) if tile.dtype.kind == "b" else tile


def _with_rims(tiles: list[Array]) -> Array:
    """Gives the bytes of some tiles in a row, with their rims. Each value is copied only once."""
    run, end = np.empty(sum(tile.nbytes + 2 * _RIM for tile in tiles), UINT8), -_RIM
    for tile in tiles:
        start = end + 2 * _RIM
        end = start + tile.nbytes
        run.data[start - _RIM : start] = tile.nbytes.to_bytes(_RIM, "little")
        np.ndarray(tile.shape, tile.dtype, run, start)[...] = tile
        run.data[end : end + _RIM] = run.data[end - _RIM : end]
    return run


def _cog_header(*, has_mask: bool) -> bytes:
    """Gives the text by which GDAL knows a COG. It lies before the first directory, where other readers never look."""
    text = _COG_LAYOUT + (_COG_MASK if has_mask else "")
    return f"GDAL_STRUCTURAL_METADATA_SIZE={len(text):06} bytes\n{text}".encode()
