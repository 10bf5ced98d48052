"""Writes PNG and APNG. No library writes 16-bit colour, animation and a colour profile together."""

import struct
import zlib
from typing import BinaryIO

import numpy as np

from imgpipe.graph.types import Array
from imgpipe.io.pictures import Picture

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_UP_FILTER = 2
_CHUNK_BYTES = 1 << 30


def write_png(stream: BinaryIO, picture: Picture, compression: int | None) -> None:
    def chunk(kind: bytes, data: bytes) -> None:
        stream.writelines(
            [struct.pack(">I", len(data)), kind, data, struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))]
        )

    pixels, metadata = picture.pixels, picture.metadata
    count, height, width, channels = pixels.shape
    stream.write(b"\x89PNG\r\n\x1a\n")
    chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels]))
    if metadata.get("icc"):
        chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata["icc"]))
    if metadata.get("dpi"):
        chunk(b"pHYs", struct.pack(">IIB", *(round(dpi / 0.0254) for dpi in metadata["dpi"]), 1))
    if count > 1:
        chunk(b"acTL", struct.pack(">II", count, metadata.get("loop", 0)))
    durations = metadata.get("durations") or [100] * count
    sequence = 0
    for index, frame in enumerate(pixels):
        if count > 1:
            chunk(
                b"fcTL", struct.pack(">III8xHHxx", sequence, width, height, min(round(durations[index]), 65535), 1000)
            )
            sequence += 1
        data = _compressed(frame, compression)
        for start in range(0, len(data), _CHUNK_BYTES):
            if index == 0:
                chunk(b"IDAT", data[start : start + _CHUNK_BYTES])
            else:
                chunk(b"fdAT", struct.pack(">I", sequence) + data[start : start + _CHUNK_BYTES])
                sequence += 1
    chunk(b"IEND", b"")


def _compressed(frame: Array, level: int | None) -> bytes:
    rows = np.ascontiguousarray(frame, frame.dtype.newbyteorder(">")).reshape(len(frame), -1).view(np.uint8)
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    # On photos, run lengths alone come within a few percent of a full search, several times as fast.
    compressor = zlib.compressobj(1, memLevel=9, strategy=zlib.Z_RLE) if level is None else zlib.compressobj(level)
    return compressor.compress(filtered.data) + compressor.flush()
