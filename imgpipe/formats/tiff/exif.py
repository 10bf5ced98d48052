"""Reads and writes EXIF in a TIFF, where it is some tags of the first page, and directories that those point to."""

import struct
from typing import Any

import numpy as np

from imgpipe.formats.shared import photo
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.photo import exif
from imgpipe.graph.types import UINT8
from imgpipe.storage.files import File

XMP, IPTC = 700, 33723
_DESCRIPTION, _SOFTWARE = 270, 305
# Any TIFF may have these, so alone they are no EXIF.
_COMMON = {269, _DESCRIPTION, _SOFTWARE, 306, 316}


def described(metadata: Metadata, page: Any, file: File) -> Metadata:
    """Adds a page's EXIF, XMP and IPTC to the metadata."""

    def content(code: int) -> bytes | None:
        tag = page.tags.get(code)
        return tag and file.bytes_at(tag.valueoffset, tag.valuebytecount)

    found = exif.Exif({})
    if any(code in page.tags for code in photo.DESCRIPTIVE - _COMMON):
        directories = exif.Directories(file.bytes_at, file.length, page.parent.byteorder, is_big=page.parent.is_bigtiff)
        found = directories.first(page.offset, photo.DESCRIPTIVE)
        if page.is_imagej or page.is_ome or page.is_shaped:
            found.tags.pop(_DESCRIPTION, None)
    return photo.described(metadata, found, content(XMP))._replace(iptc=content(IPTC))


def options_for(metadata: Metadata, *, has_description: bool) -> dict[str, Any]:
    """Gives the options with which tifffile writes EXIF, XMP and IPTC on the first page.

    tifffile writes no pointer to a directory, so each pointer gets the code before its own, until `attach` mends that.
    """
    tags, texts = list[tuple[Any, ...]](), {}
    for code, entry in exif.parsed(metadata.exif).tags.items():
        if isinstance(entry, dict):
            tags.append((code - 1, "I", 1, 0, True))
        elif code in (_DESCRIPTION, _SOFTWARE):
            texts["description" if code == _DESCRIPTION else "software"] = entry.data.rstrip(b"\0")
        elif entry.kind in (exif.TEXT, exif.UTF8):
            tags.append((code, "s", 0, entry.data, True))
        elif code != exif.ORIENTATION:
            tags.append((code, entry.kind, entry.length, entry.data, True))
    tags += [
        (code, kind, len(data), data, True)
        for code, kind, data in ((XMP, 1, metadata.xmp), (IPTC, 7, metadata.iptc))
        if data
    ]
    if has_description:
        texts.pop("description", None)
    return {"extratags": tags} | {name: text for name, text in texts.items() if text}


def attach(file: File, metadata: Metadata) -> None:
    """Appends EXIF to a little-endian TIFF that is no BigTIFF."""
    tags = exif.parsed(metadata.exif).tags
    (first,) = struct.unpack("<I", file.bytes_at(4, 4))
    entries = file.bytes_at(first + 2, 12 * struct.unpack("<H", file.bytes_at(first, 2))[0])
    for at in range(0, len(entries), 12):
        code = struct.unpack_from("<H", entries, at)[0] + 1
        if isinstance(directory := tags.get(code), dict):
            end = file.length + file.length % 2
            directory.pop(exif.INTEROPERABILITY, None)
            file.write_at(end, np.frombuffer(exif.packed_directory(directory, end), UINT8))
            file.write_at(first + 2 + at, np.frombuffer(struct.pack("<HHII", code, 4, 1, end), UINT8))
