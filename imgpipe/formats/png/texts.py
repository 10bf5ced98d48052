"""Reads the chunks that describe a PNG. One that cannot be read is left out with a note."""

import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from imgpipe.formats.shared import photoshop
from imgpipe.messages.notes import note

_MOST_INFLATED_BYTES = 1 << 26
_XMP_KEYWORD, _RAW_PROFILE = b"XML:com.adobe.xmp", b"Raw profile type "
# What a raw profile holds, by its name. An APP1 is a JPEG's segment: EXIF, unless it starts as XMP does.
_PROFILES = {
    b"exif": "exif",
    b"app1": "exif",
    b"xmp": "xmp",
    b"icc": "icc",
    b"icm": "icc",
    b"iptc": "iptc",
    b"8bim": "iptc",
}
_EXIF_START, _XMP_START = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
# These say how the file was made, which is not how the next is.
_PASSING_TEXTS = (b"Software", b"date:", _RAW_PROFILE, b"exif:", b"Thumb::", b"icc:", b"png:")


class Descriptions(NamedTuple):
    """Holds a PNG's profiles, and in `texts` the kind and content of each remaining chunk of text."""

    texts: tuple[tuple[bytes, bytes], ...]
    icc: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    iptc: bytes | None = None


def read_descriptions(chunks: Iterable[tuple[bytes, memoryview]]) -> Descriptions:
    """Gathers the profiles and texts. PNG's own chunk for a profile counts before a raw profile of that kind."""
    own: dict[str, bytes] = {}
    raw: dict[str, bytes] = {}
    texts = []
    for kind, content in chunks:
        if kind == b"eXIf":
            own["exif"] = _EXIF_START + bytes(content).removeprefix(_EXIF_START)
        elif kind == b"iCCP":
            own["icc"] = _inflated(bytes(content).partition(b"\0")[2][1:])
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            keyword, _, rest = bytes(content).partition(b"\0")
            if keyword == _XMP_KEYWORD:
                own["xmp"] = _text(kind, rest)
            elif keyword.startswith(_RAW_PROFILE) and (name := _PROFILES.get(keyword[len(_RAW_PROFILE) :].lower())):
                raw = _raw_profile(name, _text(kind, rest)) | raw
            elif not keyword.startswith(_PASSING_TEXTS):
                texts.append((kind, bytes(content)))
    return Descriptions(tuple(texts), **(raw | {name: data for name, data in own.items() if data}))


def rebuilt(chunk: tuple[bytes, bytes]) -> tuple[bytes, tuple[bytes, bytes]]:
    """Gives the text of a chunk, and a chunk of the same kind that holds no bytes after that text's end."""
    kind, (keyword, _, rest) = chunk[0], chunk[1].partition(b"\0")
    text = _text(kind, rest).partition(b"\0")[0]
    if kind == b"iTXt":
        language, translated, *_ = *rest[2:].split(b"\0", 2), b""
        is_deflated = any(rest[:1])
        head = bytes([is_deflated, 0]) + language + b"\0" + translated + b"\0"
    else:
        is_deflated = kind == b"zTXt"
        head = b"\0" if is_deflated else b""
    return text, (kind, keyword + b"\0" + head + (zlib.compress(text) if is_deflated else text))


def _text(kind: bytes, rest: bytes) -> bytes:
    """Gives the text of a chunk, from what follows its keyword."""
    if kind == b"iTXt":
        text = rest[2:].split(b"\0", 2)[-1]
        return _inflated(text) if any(rest[:1]) else text
    return _inflated(rest[1:]) if kind == b"zTXt" else rest


def _raw_profile(name: str, text: bytes) -> dict[str, bytes]:
    """Reads a profile as ImageMagick and exiftool write it: a title, a length, and lines of hex digits."""
    found = re.match(rb"\n?[^\n]*\n *(\d{1,9})\s([\da-fA-F\s]*)", text)
    digits, count = (b"".join(found[2].split()), 2 * int(found[1])) if found else (b"", 0)
    if not 0 < count <= len(digits):
        _note_damage()
        return {}
    data = bytes.fromhex(digits[:count].decode())
    if data.startswith(_XMP_START):
        return {"xmp": data.removeprefix(_XMP_START)}
    content = photoshop.unwrapped(data) if name == "iptc" else data
    return {name: content} if content else {}


def _inflated(data: bytes) -> bytes:
    """Decompresses zlib data. If that is damaged or too long, it gives no bytes, with a note."""
    try:
        stream = zlib.decompressobj()
        content = stream.decompress(data, _MOST_INFLATED_BYTES)
        if stream.eof:
            return content
    except zlib.error:
        pass
    _note_damage()
    return b""


def _note_damage() -> None:
    note("metadata", "left out a profile or text that is damaged or over 64 MiB; save the picture again")
