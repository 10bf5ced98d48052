"""Reads and writes MRC, the format of electron microscopy.

mrcfile reads and makes the header; the values lie flat after it.
"""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe.formats.mrc import mrc_cell
from imgpipe.formats.shared.base import Claim, Format, Input, Origin, Output, ReadOptions, decoding
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.units import ANGSTROM
from imgpipe.graph import build
from imgpipe.graph.types import FLOAT64, UINT8, UINT16, Array, Box, DType, Shape
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry

_HEADER_BYTES, _MARK = 1024, 208
_LONGEST_EXTENSION = 1 << 28
# Where IMOD puts its stamp, and after that its flags, of which the lowest says that bytes are signed.
_IMOD_STAMP_AT, _IMOD_STAMP, _SIGNED_BYTES = 152, 1146047817, 1


def _mrcfile(module: str) -> Any:
    from imgpipe.formats.shared.arrays import library

    return library(f"mrcfile.{module}", "MRC")


class Mrc(Format):
    """Handles MRC files, whose sections are our frames."""

    name = "mrc"
    extensions = ("mrc", "mrcs", "map", "rec", "st", "ali")
    types = ("uint8", "int8", "uint16", "int16", "float16", "float32")
    channels = (1,)
    side = 2**31 - 1
    carries = ("mrc", "spacings")

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        """Claims a file by its mark or extension. With a size only .mrc and .mrcs count: the rest have other uses."""
        if origin.bytes_at(_MARK, 4) == b"MAP " and (options.size is None or origin.extension in self.extensions):
            return Claim.SIGNATURE
        return Claim.EXTENSION if origin.extension in self.extensions[: 2 if options.size else None] else Claim.NONE

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        file = origin.file(limits.FRAME_VALUES)
        start = origin.bytes_at(0, _HEADER_BYTES)
        with decoding("MRC"):
            header = _parsed(start)
            dtype = _mrcfile("utils").data_dtype_from_header(header)
        if dtype == np.int8 and (flags := _imod_flags(header)) is not None and not flags[0] & _SIGNED_BYTES:
            dtype = UINT8
        shape = Shape(int(header.nz), 1, 1, int(header.ny), int(header.nx))
        extension = int(header.nsymbt)
        if min(shape) < 1 or not 0 <= extension <= _LONGEST_EXTENSION or dtype.kind == "c":
            raise DataError("is not an MRC image of real values, or its header is damaged; get a whole copy")
        geometry = Geometry.of(build.checked(shape), dtype, "nhw", _HEADER_BYTES + extension)
        if geometry.end > file.length:
            raise DataError(
                f"has {file.length} bytes, but its header's {shape} {dtype.name} needs {geometry.end}; get a whole copy"
            )
        if geometry.end < file.length:
            note(
                "left out",
                f"left out {file.length - geometry.end} bytes after the last section; check the header's sizes",
            )
        depth = int(header.mz)
        has_volumes = header.ispg > mrc_cell.VOLUME_STACK and 0 < depth < shape.frames and shape.frames % depth == 0
        axes = (("t", shape.frames // depth), ("z", depth)) if has_volumes else ()
        metadata = Metadata(mrc=origin.bytes_at(0, geometry.offset), spacings=mrc_cell.spacings_of(header), axes=axes)
        return Input(self, FlatFile(file, geometry), "nhw" if shape.frames > 1 else "hw", (), metadata=metadata)

    def stored_type(self, output: Output) -> DType:
        return UINT16 if output.dtype == UINT8 else output.dtype

    def carried(self, output: Output) -> tuple[str, ...]:
        is_metric = all(spacing.length_in(ANGSTROM) for axis, spacing in output.metadata.spacings if axis != "t")
        holds = {"mrc": True, "spacings": is_metric, "axes": _is_series_of_volumes(output.metadata)}
        return tuple(name for name, is_held in holds.items() if is_held)

    def note_losses(self, output: Output) -> None:
        super().note_losses(output)
        if output.dtype == UINT8:
            note("widened", "MRC has no uint8, so the values are written as uint16; give --out-dtype uint16")
        _header(output, self.stored_type(output))

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        return _Sections(sink, output, self.stored_type(output))


FORMAT = Mrc()


def _parsed(data: bytes) -> Any:
    stream = io.BytesIO(data[:_HEADER_BYTES])
    return _mrcfile("mrcinterpreter").MrcInterpreter(stream, permissive=True, header_only=True).header


def _imod_flags(header: Any) -> Array | None:
    """Gives a view of IMOD's flags in a header, through which they can be set, or None without IMOD's stamp."""
    words = header.reshape(1).view(np.ndarray).view(header.dtype["mode"])[_IMOD_STAMP_AT // 4 :]
    return np.asarray(words[1:2]) if words[0] == _IMOD_STAMP else None


def _header(output: Output, dtype: DType) -> tuple[Any, bytes]:
    """Gives the header and the extended header."""
    metadata, shape, fresh = output.metadata, output.shape, _mrcfile("mrcobject").MrcObject()
    fresh._create_default_attributes()
    header, extension = fresh.header, metadata.mrc[_HEADER_BYTES:]
    header.label[0], header.nlabl = b"", 0  # it has the time of day
    old = _parsed(metadata.mrc) if metadata.mrc else None
    if old is not None:
        for name in set(header.dtype.names) - {"map", "machst", "nversion"}:
            header[name] = old[name]
        if extension and not _extension_is_true(old, metadata):
            note(
                "lost extension",
                "left out the MRC's extended header, which may not be true of the result; keep the input",
            )
            extension, header.exttyp = b"", b""
    header.nx, header.ny, header.nz = shape.width, shape.height, shape.frames
    header.nsymbt = len(extension)
    header.mode = _mrcfile("utils").mode_from_dtype(dtype)
    if dtype == np.int8 and (flags := _imod_flags(header)) is not None:
        flags |= _SIGNED_BYTES
    header.ispg = _space_group(output, old)
    mrc_cell.place(header, old, metadata)
    return header, extension


def _is_series_of_volumes(metadata: Metadata) -> bool:
    return [name for name, size in metadata.axes if size > 1] in (["t", "z"], ["q", "z"])


def _space_group(output: Output, old: Any) -> int:
    """Says whether the sections are pictures, a volume or several volumes. A crystal keeps its symmetry."""
    metadata = output.metadata
    symmetry = max(int(old.ispg) % mrc_cell.VOLUME_STACK, 1) if old is not None else 1
    if _is_series_of_volumes(metadata):
        return mrc_cell.VOLUME_STACK + symmetry
    if symmetry > 1 and output.ext != "mrcs":
        return symmetry
    depth = dict(metadata.axes).get("z", 1) if metadata.axes else output.shape.frames
    were_pictures = old is not None and old.ispg == mrc_cell.PICTURES and not metadata.axes
    is_volume = 1 < depth == output.shape.frames and output.ext != "mrcs" and not were_pictures
    return symmetry if is_volume else mrc_cell.PICTURES


def _extension_is_true(old: Any, metadata: Metadata) -> bool:
    """Tells whether the input's extended header still holds for the result.

    It has a crystal's symmetry, or else records for each section that count in the input's pixels.
    """
    provenance = metadata.provenance
    if mrc_cell.is_crystal(old):
        return not mrc_cell.is_mirrored_or_turned(provenance)
    is_little_endian = old.dtype["mode"].byteorder != ">"
    return provenance.pixels_stay and provenance.frames_stay and not metadata.is_stack_of_files and is_little_endian


class _Sections(Writer):
    """Writes an MRC's values, and then its header, which has statistics of all of them."""

    layout = "kcnhw"

    def __init__(self, sink: Sink, output: Output, dtype: DType) -> None:
        self._sink, self._file = sink, sink if isinstance(sink, File) else temporary_file()
        self._header, self._extension = _header(output, dtype)
        self._values = FlatFile(
            self._file, Geometry.of(output.shape, dtype, "nhw", _HEADER_BYTES + len(self._extension))
        )
        self._statistics: dict[tuple[int, ...], tuple[float, ...]] = {}

    def write(self, box: Box, values: Array) -> None:
        self._values.write(box, values)
        with np.errstate(all="ignore"):
            flat = values.reshape(-1)
            sums = flat.sum(dtype=FLOAT64), np.einsum("i,i", flat, flat, dtype=FLOAT64)
            self._statistics[tuple(span.start for span in box)] = (
                float(flat.min()),
                float(flat.max()),
                *map(float, sums),
            )

    def finish(self, frames: int) -> None:
        lows, highs, sums, squares = np.array([self._statistics[key] for key in sorted(self._statistics)]).T
        header = self._header
        with np.errstate(all="ignore"):
            mean = sums.sum() / self._values.shape.size
            square = squares.sum() / self._values.shape.size
            facts = lows.min(), highs.max(), mean, np.sqrt(np.maximum(square - mean * mean, 0))
            header.dmin, header.dmax, header.dmean, header.rms = facts if np.isfinite(facts).all() else (0, -1, -2, -1)
        self._file.write_at(0, np.frombuffer(header.tobytes() + self._extension, UINT8))
        if self._file is not self._sink:
            self._file.copy_to(self._sink)
