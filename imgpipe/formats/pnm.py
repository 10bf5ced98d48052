"""Reads and writes the netpbm family: PBM, PGM, PPM, PAM and PFM.

A file may hold several pictures, each with its header.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpipe.formats.shared.base import Origin, Output, ReadOptions, objection
from imgpipe.formats.shared.coding import Coding, in_fewest_bits
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import (
    Budget,
    Contents,
    Picture,
    WholePicture,
    cut_short,
    from_cmyk,
    lower_white,
    stretched,
)
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Box, DType, Shape
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import Forwarding, Writer
from imgpipe.storage.files import File
from imgpipe.storage.flat import FlatFile, Geometry

_WORDS = ("uint8", "uint16")
# The types and channels of the members that an extension names.
_MEMBERS = {
    "pbm": (("bool",), (1,)),
    "pgm": (_WORDS, (1,)),
    "ppm": (_WORDS, (3,)),
    "pam": (_WORDS, (1, 2, 3, 4)),
    "pfm": (("float32",), (1, 3)),
}
_NUMBER = rb"(?:\s|#[^\r\n]*[\r\n])+([-+.\deE]+)"
_COMMENT = rb"#[^\r\n]*"
_PAM_KINDS = ("GRAYSCALE", "GRAYSCALE_ALPHA", "RGB", "RGB_ALPHA")
# A smaller file is quicker to read whole.
_LARGE_BYTES = 1 << 22
_HEADER_BYTES = 1 << 16


class _Header(NamedTuple):
    """Holds what the header of one picture says."""

    kind: bytes
    """The letter or digit after P."""
    shape: tuple[int, int, int]
    """The height, the width and the number of channels."""
    largest: float
    """The value of white. For floats, its sign gives the byte order."""
    length: int
    """The bytes of the header itself."""
    colours: bytes = b""
    """A PAM's TUPLTYPE, such as RGB_ALPHA."""


class Pnm(WholePicture):
    """Handles all netpbm formats. An output's extension names one, and for .pnm its type and channels choose."""

    name = "pnm"
    extensions = ("pnm", *_MEMBERS)
    magic = (b"P",)
    signature = rb"P[1-6Ff]\s+(#[^\0-\x08]{4}|#\s|\d+\s+[\d#]|\d+\s*\Z)|P7\s+[A-Z#]"
    types = (*_WORDS, "float32", "bool")
    channels = (1, 2, 3, 4)
    carries = ("maximum",)

    def inherited_extension(self, own: str, shape: Shape, dtype: DType) -> str:
        return "pfm" if dtype.kind == "f" else {1: "pgm", 3: "ppm"}.get(shape.channels, "pam")

    def objection(self, ext: str, shape: Shape, dtype: DType, has_alpha: bool = False) -> str | None:
        if ext == "pbm" and dtype.kind != "b":
            return "PBM holds only one bit a pixel; end with depth --to uint1, or write .pgm"
        member = {"f": "pfm", "b": "pbm"}.get(dtype.kind, "pam") if ext == "pnm" else ext
        return objection(ext, shape, dtype, has_alpha, *_MEMBERS[member])

    def read(self, origin: Origin, options: ReadOptions) -> Contents:
        values = _plain_rows(origin.held, options) if isinstance(origin.held, File) else None
        return Contents(values, False, Metadata()) if values else super().read(origin, options)

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        header = _header(data)
        budget.check(header.shape[0] * header.shape[1])
        samples, length = (_plain if header.kind in b"123" else _binary)(header, data[header.length :])
        budget.check(samples[..., 0].size)
        pixels, maximum = np.require(samples, samples.dtype.newbyteorder("="), "A"), None
        if header.kind not in b"14Ff" and header.largest < np.iinfo(pixels.dtype).max and pixels.max() > header.largest:
            raise DataError(f"has values past the maximum of {header.largest:.0f} in its header; mend that number")
        if header.kind in b"14":
            pixels = stretched(pixels == 0, 1)
        elif header.kind in b"Ff":
            pixels = pixels[:, ::-1]  # its rows run upwards
        elif header.largest < 255:
            pixels = stretched(pixels, int(header.largest))
        elif header.largest < np.iinfo(pixels.dtype).max:
            maximum = int(header.largest)
        if header.colours.startswith(b"CMYK"):
            pixels = from_cmyk(pixels, max(header.largest, 255))
        has_alpha = header.kind == b"7" and pixels.shape[3] in (2, 4)
        metadata = Metadata(maximum=maximum, coding=Coding(is_one_bit=header.kind in b"14"))
        return Picture(pixels, has_alpha, metadata), header.length + length

    def white_for(self, output: Output) -> int:
        return lower_white(output) or super().white_for(output)

    def encode(self, picture: Picture, output: Output) -> bytes:
        pixels = in_fewest_bits(picture.pixels, output.coding) if output.ext in ("pbm", "pnm") else picture.pixels
        header = self._header_for(output, pixels.dtype)
        if pixels.dtype.kind == "b":
            pixels = np.packbits(~pixels, 2)
        elif pixels.dtype.kind == "f":
            pixels = pixels[:, ::-1]
        stored = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
        return b"".join(piece for frame in stored for piece in (header, frame.data))

    def direct_writer(self, file: File, output: Output) -> Writer | None:
        if output.shape.frames > 1 or output.dtype.kind != "u" or output.coding.is_one_bit:
            return None
        file.append(header := self._header_for(output, output.dtype))
        geometry = Geometry.of(output.shape, output.dtype.newbyteorder(">"), "hwc", len(header))
        return _Shown(FlatFile(file, geometry), lambda pixels: self.as_shown(pixels, output))

    def _header_for(self, output: Output, dtype: DType) -> bytes:
        """Gives the header of each of an output's pictures, whose samples are stored as this type."""
        _, _, channels, height, width = output.shape
        if dtype.kind == "b":
            header = f"P4\n{width} {height}\n"
        elif dtype.kind == "f":
            header = f"P{'f' if channels == 1 else 'F'}\n{width} {height}\n1.0\n"
        elif output.ext == "pam" or channels in (2, 4):
            sizes = f"WIDTH {width}\nHEIGHT {height}\nDEPTH {channels}\nMAXVAL {self.white_for(output)}"
            header = f"P7\n{sizes}\nTUPLTYPE {_PAM_KINDS[channels - 1]}\nENDHDR\n"
        else:
            header = f"P{5 if channels == 1 else 6}\n{width} {height}\n{self.white_for(output)}\n"
        return header.encode()


FORMAT = Pnm()


class _Shown(Forwarding):
    """Passes pixels on as `shown` gives them."""

    def __init__(self, target: Writer, shown: Callable[[Array], Array]) -> None:
        super().__init__(target)
        self._shown = shown

    def write(self, box: Box, values: Array) -> None:
        self.target.write(box, self._shown(values))


def _plain_rows(file: File, options: ReadOptions) -> FlatFile | None:
    """Gives a reader of a large PGM or PPM of one picture whose samples need no check or scaling, and else None."""
    if file.length < _LARGE_BYTES:
        return None
    try:
        header = _header(memoryview(file.bytes_at(0, _HEADER_BYTES)))
    except (ValueError, KeyError):  # reading it whole finds the end of a longer header, or says what is wrong
        return None
    if header.kind not in b"56" or header.largest not in (255, 65535):
        return None
    geometry = Geometry.of(layouts.to_shape(header.shape, "hwc"), _stored_type(header), "hwc", header.length)
    if geometry.end != file.length:
        return None
    Budget(file.length, options.max_pixels).check_limit(header.shape[0] * header.shape[1])
    return FlatFile(file, geometry)


def _header(data: memoryview) -> _Header:
    kind = bytes(data[1:2])
    if kind == b"7":
        found = re.match(rb"P7(\s.*?\s)ENDHDR\r?\n", data[:_HEADER_BYTES], re.S)
    else:
        found = re.match(
            b"P." + _NUMBER * (2 if kind in b"14" else 3) + (rb"\s*?[\r\n]" if kind in b"Ff" else rb"\s"), data
        )
    if not found:
        raise ValueError("bad header")
    if kind == b"7":
        fields = dict(re.findall(rb"([A-Z]+)[ \t]+(\S+)", re.sub(_COMMENT, b"", found[1])))
        width, height, depth, largest = (fields[name] for name in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL"))
    else:
        fields, depth = {}, 3 if kind in b"36F" else 1
        width, height, largest = (*found.groups(), 1)[:3]
    header = _Header(
        kind, (int(height), int(width), int(depth)), float(largest), found.end(), fields.get(b"TUPLTYPE", b"")
    )
    if min(header.shape) < 1 or not (kind in b"Ff" or 1 <= header.largest < 2**32):
        raise ValueError("bad header")
    return header


def _stored_type(header: _Header) -> DType:
    if header.kind in b"Ff":
        return np.dtype("<f4" if header.largest < 0 else ">f4")
    return np.min_scalar_type(int(header.largest)).newbyteorder(">")


def _binary(header: _Header, body: memoryview) -> tuple[Array, int]:
    """Reads binary samples as (N, H, W, C), and gives their length in bytes too.

    Some programs write several frames under one header.
    """
    (height, width, depth), dtype = header.shape, _stored_type(header)
    columns = (width + 7) // 8 if header.kind == b"4" else width
    size = height * columns * depth * dtype.itemsize
    if len(body) < size:
        raise cut_short()
    after = bytes(body[size : size + 40]).lstrip()
    has_own_header = FORMAT.starts(after) or (len(after) < 32 and re.fullmatch(rb"(P([1-7Ff](\s[ -~\s]*)?)?)?", after))
    count = 1 if has_own_header else len(body) // size
    if not has_own_header and bytes(body[count * size :]).strip(b"\0\r\n "):
        note("left out", f"left out {len(body) % size} bytes after the last whole frame; check the header's sizes")
    samples = np.frombuffer(body[: count * size], dtype).reshape(count, height, columns, depth)
    return np.unpackbits(samples, 2, width) if header.kind == b"4" else samples, count * size


def _plain(header: _Header, body: memoryview) -> tuple[Array, int]:
    """Reads samples that are written as text, as (N, H, W, C), and gives their length in bytes too."""
    length = re.match(rb"(?:[^P#]+|#[^\r\n]*)*", body).end()  # type: ignore[union-attr]
    text = re.sub(_COMMENT, b"", bytes(body[:length]))
    numbers = np.array(re.findall(rb"[01]" if header.kind == b"1" else rb"\d+", text)).astype(np.uint32)
    size = header.shape[0] * header.shape[1] * header.shape[2]
    if len(numbers) < size:
        raise cut_short()
    if numbers.max() > np.iinfo(_stored_type(header)).max:
        raise ValueError(f"a value is above its maximum of {header.largest:.0f}")
    if len(numbers) % size:
        note("left out", f"left out {len(numbers) % size} numbers after the last whole frame; check the header's sizes")
    elif text[-1:].isdigit() and 0 < 10 * int(numbers[-1]) <= header.largest:
        note("end", f"the last number, {numbers[-1]}, may be cut short; if it is whole, end the file with a line break")
    return numbers[: len(numbers) - len(numbers) % size].astype(_stored_type(header)).reshape(-1, *header.shape), length
