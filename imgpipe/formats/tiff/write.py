"""Writes TIFF with a page for each frame."""

import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE

from imgpipe.formats.base import Output
from imgpipe.formats.tiff import geo, stacks
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Box, Y, replaced, spans, whole
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import File, Sink, named_errors, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry, scratch
from imgpipe.tasks import each_result

_COMPRESSED_STRIP_BYTES = 1 << 18
# Other programs read a strip whole.
_PLAIN_STRIP_BYTES = 1 << 24
_STRIPS_AT_ONCE = 64
_DIRECTORY_BYTES = 512
_CLASSIC_BYTES = 2**32 - 2**26


def tiff_writer(sink: Sink, output: Output) -> Writer:
    return (_Encoded if output.options.compression or output.dtype.kind == "b" else _Plain)(sink, output)


def _is_large(output: Output) -> bool:
    each = _DIRECTORY_BYTES + len(output.metadata.icc or b"")
    return output.shape.size * output.dtype.itemsize + output.shape.frames * each > _CLASSIC_BYTES


def carried(output: Output) -> tuple[str, ...]:
    dialect, known = stacks.dialect_for(output, _is_large(output)), output.metadata
    geo.written(known)  # for its notes
    has_units = dialect == "imagej" or (dialect and all(step.symbol for _, step in known.steps))
    stack = ["axes", "channel_names", "channel_colours"] * bool(dialect) + ["steps"] * bool(has_units)
    return "icc", "xmp", "iptc", "geo", "nodata", *stack, *["exif"] * (not _is_large(output))


class _Pages(Writer):
    layout = "nkhwc"

    def __init__(self, sink: Sink, output: Output) -> None:
        self._sink, self._output = sink, output
        self._file = sink if isinstance(sink, File) else temporary_file()

    def _write_pages(self, strip_bytes: int, content: Any, **options: Any) -> list[tuple[range, Any]]:
        """`content(frames, rows)` gives data in strips of so many rows. Gives each series, and what tifffile gave."""
        output, is_large = self._output, _is_large(self._output)
        shape = output.shape
        known = output.metadata._replace(exif=None if is_large else output.metadata.exif)
        colours = 3 if shape.channels - output.has_alpha == 3 or shape.channels == known.rgb_channels else 1
        extras = [EXTRASAMPLE.UNSPECIFIED] * (shape.channels - colours - output.has_alpha)
        rows = min(max(strip_bytes // (shape.width * shape.channels * output.dtype.itemsize), 1), shape.height)
        options |= {
            "shape": (shape.height, shape.width, shape.channels)[: 3 if shape.channels > 1 else 2],
            "dtype": output.dtype,
            "photometric": "rgb" if colours == 3 else "minisblack",
            "planarconfig": "contig" if shape.channels > 1 else None,
            "extrasamples": extras + [EXTRASAMPLE.UNASSALPHA] * output.has_alpha,
            "rowsperstrip": rows,
            "iccprofile": known.icc,
            "resolution": known.dpi,
            "metadata": None,
        }
        dialect = stacks.dialect_for(output, is_large)
        series = [range(frame, frame + 1) for frame in range(shape.frames)]
        if dialect:
            options, series = options | stacks.options_for(output, dialect), [range(shape.frames)]
        first: dict[str, Any] = {"extratags": []}
        if known.exif or known.xmp or known.iptc:
            from imgpipe.formats.tiff import exif

            first = exif.options_for(known, has_description=bool(dialect))
        first["extratags"] += geo.written(known)
        with named_errors(self._file.name), open(os.dup(self._file.stream.fileno()), "r+b") as stream:
            handle = tifffile.FileHandle(stream, name="picture")
            kinds = {"imagej": dialect == "imagej", "ome": dialect == "ome"}
            with tifffile.TiffWriter(handle, bigtiff=is_large, byteorder="<", **kinds) as writer:  # type: ignore[arg-type]
                done = [
                    (each, writer.write(content(each, rows), **options, **({} if each.start else first)))
                    for each in series
                ]
        if known.exif:
            exif.attach(self._file, known)
        return done

    def finish(self, frames: int) -> None:
        if self._file is not self._sink:
            self._file.copy_to(self._sink)


class _Plain(_Pages):
    """The directories come first, and leave holes for the pixels."""

    def __init__(self, sink: Sink, output: Output) -> None:
        super().__init__(sink, output)
        self._geometry = Geometry.of(output.shape.resized(FRAME, 1), output.dtype, self.layout)
        series = self._write_pages(_PLAIN_STRIP_BYTES, lambda *place: None, returnoffset=True)
        self._offsets = [at + n * self._geometry.end for frames, (at, _) in series for n in range(len(frames))]

    def write(self, box: Box, values: Array) -> None:
        for offset, frame in zip(self._offsets[box[FRAME]], values, strict=True):
            FlatFile(self._file, self._geometry._replace(offset=offset)).write(
                replaced(box, FRAME, (0, 1)), frame[None]
            )


class _Encoded(_Pages):
    """A strip's place depends on the lengths of those before it, so the values wait until all have come."""

    def __init__(self, sink: Sink, output: Output) -> None:
        super().__init__(sink, output)
        self._held = scratch(output.shape, output.dtype, self.layout)

    def write(self, box: Box, values: Array) -> None:
        self._held.write(box, values)

    def room(self, box: Box) -> Array | None:
        return self._held.room(box)

    def finish(self, frames: int) -> None:
        self._write_pages(
            _COMPRESSED_STRIP_BYTES,
            lambda series, rows: (strip for frame in series for strip in self._strips(frame, rows)),
            compression="zlib",
        )
        super().finish(frames)

    def _strips(self, frame: int, rows: int) -> Iterator[bytes]:
        page = replaced(whole(self._held.shape), FRAME, (frame, frame + 1))

        def compress(span: tuple[int, int]) -> bytes:
            values = layouts.in_layout(self._held.read(replaced(page, Y, span)), "hwc")
            packed = np.packbits(values, 1) if values.dtype.kind == "b" else values
            return zlib.compress(np.ascontiguousarray(packed).data, self._output.options.compression or 1)

        strips = list(spans(self._held.shape.height, rows))
        for start, stop in spans(len(strips), _STRIPS_AT_ONCE):
            yield from each_result(compress, strips[start:stop], self._output.threads)
