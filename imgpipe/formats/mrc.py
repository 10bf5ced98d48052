"""MRC, the format of electron microscopy. mrcfile reads and makes the header; the values lie flat after it."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe import limits
from imgpipe.errors import DataError
from imgpipe.formats.base import Claim, Format, Input, Origin, Output, ReadOptions, decoding
from imgpipe.formats.metadata import Metadata, Step
from imgpipe.graph import build
from imgpipe.graph.types import FLOAT64, UINT8, UINT16, Array, Box, DType, Shape
from imgpipe.notes import note
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry

_HEADER_BYTES, _MARK = 1024, 208
_LONGEST_EXTENSION = 1 << 28
_ANGSTROM = "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}"
_VOLUME_STACK = 400


def _mrcfile(part: str) -> Any:
    from imgpipe.formats.arrays import library

    return library(f"mrcfile.{part}", "MRC")


class Mrc(Format):
    name = "mrc"
    extensions = ("mrc", "mrcs", "map", "rec", "st", "ali")
    types = ("uint8", "int8", "uint16", "int16", "float16", "float32")
    channels = (1,)
    side = 2**31 - 1
    carries = ("mrc", "steps")

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        """Its other extensions have other uses too."""
        if origin.bytes_at(_MARK, 4) == b"MAP " and (options.size is None or origin.extension in self.extensions):
            return Claim.SIGNATURE
        return Claim.EXTENSION if origin.extension in self.extensions[: 2 if options.size else None] else Claim.NONE

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        file = origin.file(limits.FRAME_VALUES)
        start = origin.bytes_at(0, _HEADER_BYTES)
        with decoding("MRC"):
            header = _parsed(start)
            dtype = _mrcfile("utils").data_dtype_from_header(header)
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
        cells = {axis: (float(header.cella[axis]), int(header[f"m{axis}"])) for axis in "xyz"}
        steps = tuple(
            (axis, Step(length / count, _ANGSTROM)) for axis, (length, count) in cells.items() if min(length, count) > 0
        )
        depth = cells["z"][1] if header.ispg > _VOLUME_STACK and 0 < cells["z"][1] < shape.frames else 0
        axes = (("t", shape.frames // depth), ("z", depth)) if depth else ()
        metadata = Metadata(mrc=origin.bytes_at(0, geometry.offset), steps=steps, axes=axes)
        return Input(self, FlatFile(file, geometry), "nhw" if shape.frames > 1 else "hw", (), metadata=metadata)

    def stored_type(self, output: Output) -> DType:
        return UINT16 if output.dtype == UINT8 else output.dtype

    def carried(self, output: Output) -> tuple[str, ...]:
        is_metric = all(step.length_in(_ANGSTROM) for axis, step in output.metadata.steps if axis != "t")
        return ("mrc", *["steps"] * is_metric, *["axes"] * bool(output.metadata.mrc))

    def note_losses(self, output: Output) -> None:
        super().note_losses(output)
        if output.dtype == UINT8:
            note("widened", "MRC has no uint8, so the values are written as uint16; give --out-dtype uint16")
        _header(output, self.stored_type(output))

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        return _Sections(sink, output, self.stored_type(output))


FORMAT = Mrc()


def _parsed(data: bytes) -> Any:
    warnings.filterwarnings("ignore", module="mrcfile")  # old files lack marks that are not needed
    stream = io.BytesIO(data[:_HEADER_BYTES])
    return _mrcfile("mrcinterpreter").MrcInterpreter(stream, permissive=True, header_only=True).header


def _header(output: Output, dtype: DType) -> tuple[Any, bytes]:
    """And the extended header."""
    known, shape, fresh = output.metadata, output.shape, _mrcfile("mrcobject").MrcObject()
    fresh._create_default_attributes()
    header, extension = fresh.header, known.mrc[_HEADER_BYTES:]
    header.label[0], header.nlabl = b"", 0  # it has the time of day
    if known.mrc:
        old = _parsed(known.mrc)
        for name in set(header.dtype.names) - {"map", "machst", "nversion"}:
            header[name] = old[name]
        _move_origin(header, known)
        if extension and (
            known.placement.picks or old.mode.dtype.byteorder == ">" or old.dtype["mode"].byteorder == ">"
        ):
            note(
                "lost extension",
                "left out the MRC's extended header, which is no longer true of the sections; keep the input",
            )
            extension = b""
    header.nx = shape.width
    header.ny = shape.height
    header.nz = shape.frames
    header.nsymbt = len(extension)
    header.mode = _mrcfile("utils").mode_from_dtype(dtype)
    depth = dict(known.axes).get("z", shape.frames) if header.ispg else 1
    steps = dict(known.steps)
    for axis, count in zip("xyz", (shape.width, shape.height, depth), strict=True):
        step = steps.get(axis, steps.get("x") if axis == "z" and known.mrc else None)
        header[f"m{axis}"] = count
        header.cella[axis] = count * ((step and step.length_in(_ANGSTROM)) or 0)
    return header, extension


def _move_origin(header: Any, known: Metadata) -> None:
    """It is that of the first voxel's centre: a length, or where that is 0 a count of voxels."""
    (across, _, left, _, down, top), picks = known.placement.affine, dict(known.placement.picks)
    frames = picks.get("z", picks.get("", range(1)))
    moves = {"x": (across, left + (across - 1) / 2), "y": (down, top + (down - 1) / 2)}
    moves["z"] = (frames.step, frames.start) if isinstance(frames, range) else (1, 0)
    is_counted = not any(header.origin.item())
    for axis, (scale, shift) in moves.items():
        start = int(header[f"n{axis}start"])
        if scale <= 0:
            if start or header.origin[axis]:
                note("lost origin", "the MRC's origin is not true of a turned or mirrored map, so it is 0; set it anew")
            header.origin[axis] = header[f"n{axis}start"] = 0
        elif is_counted:
            header[f"n{axis}start"] = round((start + shift) / scale)
        else:
            header.origin[axis] += shift * header.cella[axis] / max(header[f"m{axis}"], 1)


class _Sections(Writer):
    """The header has statistics of all values, so it is written last."""

    layout = "kcnhw"

    def __init__(self, sink: Sink, output: Output, dtype: DType) -> None:
        self._sink, self._file = sink, sink if isinstance(sink, File) else temporary_file()
        self._header, self._extension = _header(output, dtype)
        self._values = FlatFile(
            self._file, Geometry.of(output.shape, dtype, "nhw", _HEADER_BYTES + len(self._extension))
        )
        self._parts: dict[tuple[int, ...], tuple[float, ...]] = {}

    def write(self, box: Box, values: Array) -> None:
        self._values.write(box, values)
        with np.errstate(all="ignore"):
            flat = values.reshape(-1)
            sums = flat.sum(dtype=FLOAT64), np.einsum("i,i", flat, flat, dtype=FLOAT64)
            self._parts[tuple(part.start for part in box)] = float(flat.min()), float(flat.max()), *map(float, sums)

    def finish(self, frames: int) -> None:
        lows, highs, sums, squares = np.array([self._parts[key] for key in sorted(self._parts)]).T
        header = self._header
        with np.errstate(all="ignore"):
            mean = sums.sum() / self._values.shape.size
            square = squares.sum() / self._values.shape.size
            facts = lows.min(), highs.max(), mean, np.sqrt(np.maximum(square - mean * mean, 0))
            header.dmin, header.dmax, header.dmean, header.rms = facts if np.isfinite(facts).all() else (0, -1, -2, -1)
        self._file.write_at(0, np.frombuffer(header.tobytes() + self._extension, UINT8))
        if self._file is not self._sink:
            self._file.copy_to(self._sink)
