"""Writes PNG and APNG. No library writes 16-bit colour, animation and a colour profile together."""

import struct
import zlib

import numpy as np

from imgpipe.formats import photoshop
from imgpipe.formats.picture import Picture
from imgpipe.formats.png.chunks import METRES_AN_INCH, SIGNATURE, chunk
from imgpipe.graph.types import Array

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_UP_FILTER = 2
_CHUNK_BYTES = 1 << 30


def write_png(picture: Picture, compression: int | None) -> bytes:
    pixels, metadata = picture.pixels, picture.metadata
    count, height, width, channels = pixels.shape
    pixels, bits = (np.packbits(pixels, 2), 1) if pixels.dtype.kind == "b" else (pixels, 8 * pixels.itemsize)
    parts = [SIGNATURE, *chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, bits, _COLOUR_TYPES[channels]))]
    if metadata.icc:
        parts += chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc))
    for kind, content in (*metadata.colour_chunks, *metadata.texts):
        parts += chunk(kind, content) if channels > 2 or kind not in (b"cICP", b"mDCV") else []
    if metadata.exif:
        parts += chunk(b"eXIf", metadata.exif)
    if metadata.xmp:
        parts += chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + metadata.xmp)
    if metadata.iptc:
        block = photoshop.wrapped(metadata.iptc)
        parts += chunk(b"tEXt", f"Raw profile type iptc\0\niptc\n{len(block):8}\n{block.hex(chr(10), -36)}\n".encode())
    if metadata.dpi:
        parts += chunk(b"pHYs", struct.pack(">IIB", *(round(dpi / METRES_AN_INCH) for dpi in metadata.dpi), 1))
    if count > 1:
        parts += chunk(b"acTL", struct.pack(">II", count, metadata.plays))
    sequence = 0
    for index, frame in enumerate(pixels):
        if count > 1:
            milliseconds = min(round(metadata.durations[index]), 65535)
            parts += chunk(b"fcTL", struct.pack(">III8xHHxx", sequence, width, height, milliseconds, 1000))
            sequence += 1
        data = _compressed(frame, compression)
        for start in range(0, len(data), _CHUNK_BYTES):
            piece = data[start : start + _CHUNK_BYTES]
            parts += chunk(b"fdAT", struct.pack(">I", sequence) + piece) if index else chunk(b"IDAT", piece)
            sequence += bool(index)
    return b"".join([*parts, *chunk(b"IEND", b"")])


def _compressed(frame: Array, level: int | None) -> bytes:
    rows = np.ascontiguousarray(frame, frame.dtype.newbyteorder(">")).reshape(len(frame), -1).view(np.uint8)
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    # On photos, run lengths alone come within a few percent of a full search, several times as fast.
    compressor = zlib.compressobj(1, memLevel=9, strategy=zlib.Z_RLE) if level is None else zlib.compressobj(level)
    return compressor.compress(filtered.data) + compressor.flush()
