"""Finds and makes the segments that a JPEG file consists of."""

import re
import struct
from collections.abc import Iterator

import numpy as np

from imgpipe.formats.shared import photoshop
from imgpipe.formats.shared.metadata import Metadata

BASELINE, RESTART, END_OF_IMAGE, SCAN, RESTART_INTERVAL = 0xC0, 0xD0, 0xD9, 0xDA, 0xDD
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
APPLICATIONS = set(range(0xE0, 0xF0))
BITS_IN_FRAME, HEIGHT_IN_FRAME = 4, 5
HUFFMAN_TABLES = 0xC4
START_OF_IMAGE = b"\xff\xd8"
_APP0, _APP1, _APP2, _APP13, _COMMENT = 0xE0, 0xE1, 0xE2, 0xED, 0xFE
# Not a stuffed byte, a restart, padding, or a marker that has no length.
_IS_KIND = np.ones(256, bool)
_IS_KIND[[0, 1, *range(0xD0, 0xD9), 0xFF]] = False
_MARKER = re.compile(rb"\xff[^\0\1\xd0-\xd8\xff]")
_FEW_BYTES, _SEARCHED_BYTES = 1 << 14, 1 << 19
_PROFILE_CHUNK, _LONGEST = 65519, 65533


def markers(data: memoryview) -> Iterator[tuple[int, int]]:
    """Yields the kind and offset of each marker, up to the end of the first picture.

    The contents of segments are skipped, since they may hold thumbnails.
    """
    at, kind = 2, None
    while kind != END_OF_IMAGE and (found := _next_marker(data, at)):
        yield (kind := data[found + 1]), found
        at = after(data, found)


def _next_marker(data: memoryview, at: int) -> int | None:
    """Gives the offset of the first marker from `at` on, or None if there is none."""
    if near := _MARKER.search(data, at, at + _FEW_BYTES):
        return near.start()
    # Over a long way, a regular expression would hold Python's lock, and small pieces would take many turns at it.
    size = _SEARCHED_BYTES
    while at < len(data):
        piece = np.frombuffer(data[at : at + size + 1], np.uint8)
        places = np.flatnonzero(piece[:-1] == 0xFF)
        if len(found := places[_IS_KIND[piece[1:][places]]]):
            return at + int(found[0])
        at, size = at + size, 8 * _SEARCHED_BYTES
    return None


def after(data: memoryview, segment: int) -> int:
    """Gives the offset just past the segment that starts at the offset `segment`."""
    return segment + 2 + int.from_bytes(data[segment + 2 : segment + 4])


def hiding(data: memoryview, kinds: set[int]) -> bytes:
    """Gives a copy of the file in which the segments of these kinds are comments."""
    copy = bytearray(data)
    for kind, at in markers(data):
        if kind in kinds:
            copy[at + 1] = _COMMENT
    return bytes(copy)


def packed(kind: int, content: bytes) -> bytes:
    """Gives the bytes of a segment: its marker, its length and its content."""
    return struct.pack(">BBH", 0xFF, kind, 2 + len(content)) + content


def descriptions(metadata: Metadata) -> dict[str, bytes]:
    """Gives the segments for EXIF, XMP and IPTC by name, less any whose content is too long for a segment."""
    contents = {
        "exif": metadata.exif and (_APP1, b"Exif\0\0" + metadata.exif),
        "xmp": metadata.xmp and (_APP1, b"http://ns.adobe.com/xap/1.0/\0" + metadata.xmp),
        "iptc": metadata.iptc and (_APP13, photoshop.START + photoshop.wrapped(metadata.iptc)),
    }
    return {name: packed(*each) for name, each in contents.items() if each and len(each[1]) <= _LONGEST}


def with_metadata(metadata: Metadata, start: memoryview, *rest: bytes | memoryview) -> bytes:
    """Joins the pieces that an encoder gave into a file, with the metadata in place of its JFIF segment."""
    density = (1, *(max(round(dpi), 1) for dpi in metadata.dpi)) if metadata.dpi else (0, 1, 1)
    jfif, icc = packed(_APP0, b"JFIF\0\1\1" + struct.pack(">BHHxx", *density)), metadata.icc or b""
    chunks = [icc[at : at + _PROFILE_CHUNK] for at in range(0, len(icc), _PROFILE_CHUNK)]
    profile = [
        packed(_APP2, b"ICC_PROFILE\0" + bytes([number, len(chunks)]) + chunk) for number, chunk in enumerate(chunks, 1)
    ]
    tables = next(at for kind, at in markers(start) if kind != _APP0)
    return b"".join([START_OF_IMAGE, jfif, *descriptions(metadata).values(), *profile, start[tables:], *rest])
