"""Opens any input, and says what it holds."""

import contextlib
import io
import math
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgpipe import limits
from imgpipe.errors import DataError, UsageError
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, DType, Shape
from imgpipe.io import formats, raw
from imgpipe.io.formats import Format
from imgpipe.io.pipes import Pipe
from imgpipe.io.raw import RawOptions
from imgpipe.io.stored import File, FileArray, Geometry, Values

STDIN = "-"


class ReadOptions(NamedTuple):
    raw: RawOptions = RawOptions()
    max_pixels: int | None = None
    force_raw: bool = False


class Input(NamedTuple):
    """`values` is a `Pipe` only for a stream of raw frames; `shape` then has one frame."""

    format: Format
    shape: Shape
    dtype: DType
    layout: str
    values: Values | Pipe
    has_alpha: bool = False
    big_endian: bool = False
    lossy: bool = False
    metadata: dict[str, Any] | None = None


def display_name(path: str) -> str:
    return "stdin" if path == STDIN else path


@contextlib.contextmanager
def open_input(path: str, options: ReadOptions, *, stream_frames: bool = False) -> Iterator[Input]:
    """With `stream_frames`, several raw frames in a pipe are left there for the caller to read."""
    with open(0 if path == STDIN else path, "rb", buffering=0, closefd=path != STDIN) as stream:
        yield read_input(stream, path, options, stream_frames=stream_frames)


def read_input(
    stream: BinaryIO, path: str, options: ReadOptions, *, stream_frames: bool = False, operand: bool = False
) -> Input:
    """An `operand` shares the input's options, so a layout that does not fit it is no error."""
    status = os.fstat(stream.fileno())
    held: File | Pipe
    if stat.S_ISREG(status.st_mode) and stream.tell() == 0:
        held, head = File(stream, display_name(path)), os.pread(stream.fileno(), formats.SIGNATURE_BYTES, 0)
    else:
        held = Pipe(stream, b"")
        # A stream of tiny frames must not wait for a whole signature.
        wanted = max(options.raw.frame_bytes, 2) if options.raw.size and options.raw.frames is not None else 1 << 10
        buffer = np.empty(formats.SIGNATURE_BYTES, np.uint8)
        held.head = head = buffer[: held.read_into(buffer, wanted)].tobytes()
    if not head:
        raise DataError("is empty; check the file, or the command that writes it")
    described = options.raw
    if described.size is None and path != STDIN and raw.has_sidecar(path):
        return _raw(held, status.st_size, raw.read_sidecar(path, described), stream_frames)
    found = None if options.force_raw else formats.recognise(head)
    named = formats.BY_NAME.get(formats.extension(path))
    if found is formats.NPY:
        return _npy(held, status.st_size, described.layout, operand)
    if found is not None:
        return _picture(found, stream if isinstance(held, File) else io.BytesIO(_all(held, 1 << 34)), options)
    if named is not None and named.signature and not options.force_raw:
        raise DataError(f"is not a {named.name.upper()} file; if it holds raw pixels, give --raw and --size")
    if described.size is not None and (named not in (formats.TEXT, formats.CSV) or options.force_raw):
        return _raw(held, status.st_size, described, stream_frames)
    looks_typed = all(byte >= 32 or byte in b"\t\r\n" for byte in head) and any(byte in b" ,;\t\n" for byte in head)
    if named in (formats.TEXT, formats.CSV) or (named is None and looks_typed):
        return _text(
            named or formats.TEXT, _all(Pipe(stream, b"") if isinstance(held, File) else held), described.dtype
        )
    hint = "" if path == STDIN else "; imgpipe info lists likely sizes"
    raise UnknownFormat(f"is not a picture or an array; for raw pixels give --size WxH{hint}")


class UnknownFormat(UsageError):
    """Perhaps raw pixels, of a size that nobody gave."""


def _all(pipe: Pipe, most: int = limits.TEXT_BYTES) -> bytes:
    chunks, count = [], 0
    while chunk := pipe.read(1 << 20):
        chunks.append(chunk)
        count += len(chunk)
        if count > most:
            raise DataError(f"is past the limit of {most} bytes for its kind; use raw or .npy files")
    return b"".join(chunks)


def values_in(held: Array | File, geometry: Geometry) -> Values:
    return FileArray(held, geometry) if isinstance(held, File) else geometry.view(held)


def raw_input(geometry: Geometry, values: Values | Pipe) -> Input:
    shape = geometry.shape
    layout = geometry.layout.replace("k", "")
    for axis, unused in (("n", shape.frames == 1), ("c", shape.channels == 1), ("h", shape.size == shape.width)):
        layout = layout.replace(axis, "") if unused else layout
    native = geometry.dtype.newbyteorder("=")
    return Input(formats.RAW, shape, native, layout, values, big_endian=geometry.dtype.byteorder == ">")


def _raw(held: File | Pipe, length: int, options: RawOptions, stream_frames: bool) -> Input:
    if isinstance(held, File):
        geometry = options.fitted(length)
        return raw_input(geometry, FileArray(held, geometry))
    if stream_frames and options.frames not in (None, 1):
        return raw_input(options.geometry(), held)
    most = 1 << 62 if options.frames == raw.ALL_FRAMES else options.geometry(options.frames or 1).end
    data, length = held.hold(most)
    counted = 16 * most + (1 << 28)
    extra = held.skip(counted)
    if extra == counted:
        raise DataError(f"goes on far past the {most} bytes that the options describe; for a stream give --frames all")
    geometry = options.fitted(length + extra)
    return raw_input(geometry, values_in(data, geometry))


def _npy(held: File | Pipe, length: int, given_layout: str | None, operand: bool) -> Input:
    from imgpipe.io import npy

    header = npy.read_header(held.stream if isinstance(held, File) else held)
    layout = (layouts.operand_layout if operand else layouts.array_layout)(header.sizes, given_layout)
    shape = build.checked(layouts.to_shape(header.sizes, layout))
    data: Array | File
    if isinstance(held, File):
        data, offset = held, held.stream.tell()
    else:
        (data, length), offset = held.hold(math.prod(header.sizes) * header.dtype.itemsize + 1), 0
    header.check_length(length - offset)
    geometry = Geometry.of(shape, header.dtype, layout[::-1] if header.fortran else layout, offset)
    if header.fortran and isinstance(data, File):  # rows of such a file are too scattered to read one by one
        data = np.memmap(data.stream, np.uint8, "r", 0).view(np.ndarray)
    return Input(formats.NPY, shape, header.dtype.newbyteorder("="), layout, values_in(data, geometry))


def _picture(found: Format, stream: BinaryIO, options: ReadOptions) -> Input:
    from imgpipe.io.pictures.read import read_picture

    picture = read_picture(found, stream, options.max_pixels)
    values = layouts.five_axes(picture.pixels, "nhwc")
    shape = Shape(*values.shape)
    if options.raw.size not in (None, (shape.width, shape.height)):
        raise UsageError(f"is a {found.name.upper()} picture of {shape}, not raw pixels; leave out --size")
    layout = "nhwc" if shape.frames > 1 else "hwc" if shape.channels > 1 else "hw"
    return Input(found, shape, values.dtype, layout, values, picture.has_alpha, False, picture.lossy, picture.metadata)


def _text(found: Format, data: bytes, dtype: DType | None) -> Input:
    from imgpipe.io.matrix_text import parse_matrix

    matrix = parse_matrix(data.decode("utf-8-sig", "replace"))
    with np.errstate(all="ignore"):
        typed = matrix.astype(dtype or (np.int32 if matrix.dtype.kind == "i" else matrix.dtype))
    if typed.dtype.kind == "f" or np.array_equal(typed, matrix):
        matrix = typed
    elif dtype is not None:
        raise DataError(f"has numbers that {dtype} cannot hold; leave out --dtype")
    layout = "nchw"[: max(matrix.ndim - 2, 0)] + "hw"
    values = layouts.five_axes(matrix, layout)
    return Input(
        found,
        Shape(*values.shape),
        matrix.dtype,
        layout if values.size > values.shape[4] or matrix.ndim > 2 else "w",
        values,
    )
