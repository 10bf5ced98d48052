"""EXIF in a TIFF, where it is no block of its own: some tags of the first page, and directories that those point to."""

import struct
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin

from imgpipe.formats import photo
from imgpipe.formats.metadata import Metadata
from imgpipe.graph.types import UINT8
from imgpipe.storage.files import File

XMP, IPTC = 700, 33723
_DESCRIPTION, _SOFTWARE, _INTEROPERABILITY = 270, 305, 40965
# Any TIFF may have these, so alone they are no EXIF.
_COMMON = {269, _DESCRIPTION, _SOFTWARE, 306, 316}


def described(metadata: Metadata, stream: Any, page: Any, file: File) -> Metadata:
    def content(code: int) -> bytes | None:
        tag = page.tags.get(code)
        padding = b"\0" if code == XMP else b""

        return tag and file.bytes_at(tag.valueoffset, tag.valuebytecount).rstrip(padding)

    exif = Image.Exif()
    if any(code in page.tags for code in photo.DESCRIPTIVE - _COMMON):
        exif.bigtiff, exif.endian = page.parent.is_bigtiff, page.parent.byteorder
        exif.load_from_fp(stream, page.offset)
        if page.is_imagej or page.is_ome or page.is_shaped:
            exif.pop(_DESCRIPTION, None)
    return photo.described(metadata, exif, content(XMP))._replace(iptc=content(IPTC))


def _loaded(known: Metadata) -> Any:
    exif = Image.Exif()
    exif.load(known.exif or b"")
    return exif


def options_for(known: Metadata, *, has_description: bool) -> dict[str, Any]:
    """tifffile writes no pointer to a directory, so each gets the code before its own, until `attach` mends that."""
    exif, tags = _loaded(known), list[tuple[Any, ...]]()
    for code, value in exif.items():
        if code in (photo.DETAILS, photo.GPS):
            tags.append((code - 1, "I", 1, 0, True))
        elif isinstance(value, str) and code not in (_DESCRIPTION, _SOFTWARE):
            tags.append((code, "s", 0, value.encode("latin-1", "replace"), True))
        elif isinstance(value, bytes | int) and code != photo.ORIENTATION:
            tags.append(
                (code, "B", len(value), value, True) if isinstance(value, bytes) else (code, "H", 1, value, True)
            )
    tags += [
        (code, kind, len(data), data, True) for code, kind, data in ((XMP, 1, known.xmp), (IPTC, 7, known.iptc)) if data
    ]
    texts = {"software": exif.get(_SOFTWARE), "description": None if has_description else exif.get(_DESCRIPTION)}
    return {"extratags": tags} | {name: str(text).encode("latin-1", "replace") for name, text in texts.items() if text}


def attach(file: File, known: Metadata) -> None:
    """Appends EXIF to a little-endian TIFF that is no BigTIFF."""
    exif = _loaded(known)
    (first,) = struct.unpack("<I", file.bytes_at(4, 4))
    entries = file.bytes_at(first + 2, 12 * struct.unpack("<H", file.bytes_at(first, 2))[0])
    for at in range(0, len(entries), 12):
        if (code := struct.unpack_from("<H", entries, at)[0] + 1) in (photo.DETAILS, photo.GPS):
            directory = TiffImagePlugin.ImageFileDirectory_v2(b"II*\0\0\0\0\0", group=code)
            end = file.length + file.length % 2
            directory.update({tag: value for tag, value in exif.get_ifd(code).items() if tag != _INTEROPERABILITY})
            file.write_at(end, np.frombuffer(directory.tobytes(end), UINT8))
            file.write_at(first + 2 + at, np.frombuffer(struct.pack("<HHII", code, 4, 1, end), UINT8))
