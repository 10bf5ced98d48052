"""Splits a PNG into its chunks, and makes new chunks."""

import struct
import zlib
from collections.abc import Iterator

SIGNATURE = b"\x89PNG\r\n\x1a\n"
METRES_AN_INCH = 0.0254


def chunk(kind: bytes, data: bytes | memoryview) -> list[bytes | memoryview]:
    """Gives the bytes of a chunk in three pieces: its length and kind, its data, and its checksum."""
    return [struct.pack(">I4s", len(data), kind), data, struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))]


def chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview, memoryview]]:
    """Yields the kind, the content and all the bytes of each chunk, as far as they are whole."""
    at, kind = len(SIGNATURE), b""
    while kind != b"IEND" and at + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if at + 12 + length > len(data):
            return
        yield kind, data[at + 8 : at + 8 + length], data[at : at + 12 + length]
        at += 12 + length
