"""Writes TIFF with a page for each frame."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION

from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.coding import is_black_and_white
from imgpipe.formats.tiff import strips
from imgpipe.formats.tiff.arriving import ArrivingStrips
from imgpipe.formats.tiff.pages import dialect_of, from_start, has_predictor, new_tiff, series_of
from imgpipe.graph.types import FRAME, Array, Box, Y, ceil_div, replaced
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry, scratch

_COMPRESSED_STRIP_BYTES = 1 << 18
# Other programs read a strip whole.
_PLAIN_STRIP_BYTES = 1 << 24


def tiff_writer(sink: Sink, output: Output) -> Writer:
    """Gives the writer that suits an output: plain, deflated, or of one bit if its values allow that."""
    if _may_be_one_bit(output):
        return _MaybeOneBit(sink, output)
    return (_Deflated if output.options.compression or output.dtype.kind == "b" else _Plain)(sink, output)


def _may_be_one_bit(output: Output) -> bool:
    """Tells whether a file gets one bit a pixel, as its input had, if all of its values turn out black or white."""
    return output.coding.is_one_bit and output.metadata.nodata is None and not dialect_of(output)


class _Pages(Writer):
    """Does what all writers of pages in strips share: it describes the pages, and appends any mask at the end."""

    layout = "nkhwc"

    def __init__(self, sink: Sink, output: Output) -> None:
        self._sink, self._output = sink, output
        self._file = sink if isinstance(sink, File) else temporary_file()
        self._mask = (
            scratch(output.shape._replace(channels=1), np.dtype(bool), self.layout)
            if output.metadata.has_mask
            else None
        )

    def write_mask(self, box: Box, is_valid: Array) -> None:
        assert self._mask is not None
        self._mask.write(box, is_valid)

    def _rows_in(self, strip_bytes: int) -> int:
        """Gives the rows of a strip of about `strip_bytes`."""
        shape = self._output.shape
        return min(max(strip_bytes // (shape.width * shape.channels * self._output.dtype.itemsize), 1), shape.height)

    def _write_pages(self, rows: int, content: Any, **options: Any) -> list[tuple[range, Any]]:
        """Has tifffile write all pages, and gives the frames of each series with what tifffile returned for it.

        `content(frames)` gives the data of those frames, in strips of this many `rows`.
        """
        with new_tiff(self._file, self._output) as writer:
            return [
                (frames, writer.write(content(frames), **own | options, rowsperstrip=rows))
                for frames, own in series_of(self._output)
            ]

    def finish(self, frames: int) -> None:
        if self._mask is not None:
            self._append_mask(self._mask)
        if self._file is not self._sink:
            self._file.copy_to(self._sink)

    def _append_mask(self, mask: Reader) -> None:
        """Appends the mask as GDAL has it, as a page of one bit after the image's."""
        shape = mask.shape
        encode = functools.partial(strips.deflated, level=self._output.options.compression or 1)
        rows = min(max(8 * _COMPRESSED_STRIP_BYTES // shape.width, 1), shape.height)
        with from_start(self._file) as stream:
            handle = tifffile.FileHandle(stream, name="picture")
            with tifffile.TiffWriter(handle, append="force") as writer:
                writer.write(
                    strips.encoded(mask, rows, encode, self._output.threads),
                    shape=shape[Y:],
                    dtype=bool,
                    photometric="mask",
                    subfiletype=tifffile.FILETYPE.MASK,
                    compression="zlib",
                    rowsperstrip=rows,
                    metadata=None,
                )


class _Plain(_Pages):
    """Writes uncompressed pages. The directories come first, and leave holes for the pixels."""

    def __init__(self, sink: Sink, output: Output) -> None:
        super().__init__(sink, output)
        series = self._write_pages(self._rows_in(_PLAIN_STRIP_BYTES), lambda frames: None, returnoffset=True)
        # There is one hole for all frames, or one for each.
        self._offsets = [offset for _, (offset, _) in series]
        self._geometry = Geometry.of(output.shape.resized(FRAME, len(series[0][0])), output.dtype, self.layout)

    def _hole(self, offset: int) -> FlatFile:
        return FlatFile(self._file, self._geometry._replace(offset=offset))

    def write(self, box: Box, values: Array) -> None:
        if len(self._offsets) == 1:
            self._hole(self._offsets[0]).write(box, values)
            return
        for offset, frame in zip(self._offsets[box[FRAME]], values, strict=True):
            self._hole(offset).write(replaced(box, FRAME, (0, 1)), frame[None])


class _Encoded(_Pages):
    """Writes pages of encoded strips in order, since a strip's place depends on the lengths of those before it."""

    def _write_strips(self, rows: int, ready: Iterator[bytes], **options: Any) -> None:
        count = ceil_div(self._output.shape.height, rows)
        self._write_pages(rows, lambda frames: islice(ready, len(frames) * count), compression="zlib", **options)

    def _deflating(self) -> tuple[int, Callable[[Array], bytes], Callable[[Iterator[bytes]], None]]:
        """Gives the rows of a strip, what deflates one unless --compression is 0, and what writes all of them."""
        output, rows = self._output, self._rows_in(_COMPRESSED_STRIP_BYTES)
        if output.options.compression == 0:
            return rows, strips.plain, functools.partial(self._write_strips, rows)
        is_predicted = has_predictor(output)
        encode = functools.partial(strips.deflated, level=output.options.compression or 1, is_predicted=is_predicted)
        return rows, encode, functools.partial(self._write_strips, rows, predictor=is_predicted)

    def finish(self, frames: int) -> None:
        if self._output.options.compression == 0:
            self._restate_compression(COMPRESSION.NONE)
        super().finish(frames)

    def _restate_compression(self, compression: int) -> None:
        """Corrects each page's tag, since tifffile takes ready strips only of a kind that it could make itself."""
        with from_start(self._file) as stream, tifffile.TiffFile(stream, name="picture") as tiff:
            for page in tiff.pages:
                page.aspage().tags["Compression"].overwrite(int(compression))


class _Deflated(_Encoded):
    """Compresses and writes strips as their values come."""

    def __init__(self, sink: Sink, output: Output) -> None:
        super().__init__(sink, output)
        self._strips = ArrivingStrips(output, *self._deflating())
        self.grain = self._strips.grain

    def write(self, box: Box, values: Array) -> None:
        self._strips.write(box, values)

    def room(self, box: Box) -> Array | None:
        return self._strips.room(box)

    def finish(self, frames: int) -> None:
        self._strips.finish(frames)
        super().finish(frames)

    def close(self) -> None:
        self._strips.close()


class _MaybeOneBit(_Encoded):
    """Writes one bit a pixel if all values are black or white, and otherwise deflated strips.

    Only the last value shows which, so they wait until all have come.
    """

    def __init__(self, sink: Sink, output: Output) -> None:
        super().__init__(sink, output)
        self._held = scratch(output.shape, output.dtype, self.layout)
        self._is_one_bit = True

    def write(self, box: Box, values: Array) -> None:
        self._is_one_bit = self._is_one_bit and is_black_and_white(values)
        self._held.write(box, values)

    def finish(self, frames: int) -> None:
        rows, encode, write_all = self._deflating()
        is_plain = self._output.options.compression == 0
        if self._is_one_bit:
            rows, encode = self._rows_in(8 * _COMPRESSED_STRIP_BYTES), strips.as_bits if is_plain else strips.as_group_4
            write_all = functools.partial(self._write_strips, rows, dtype=bool, photometric="miniswhite")
        with contextlib.closing(strips.encoded(self._held, rows, encode, self._output.threads)) as ready:
            write_all(ready)
        if self._is_one_bit and not is_plain:
            self._restate_compression(COMPRESSION.CCITTFAX4)
        super().finish(frames)
