"""JPEG. Pillow reads the header; imagecodecs does the rest, on our own arrays and without Python's lock."""

import functools
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpipe.formats import photoshop, pillow
from imgpipe.formats.base import Claim, Origin, Output, ReadOptions
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import (
    PHOTOGRAPHIC,
    Budget,
    Picture,
    WholePicture,
    note_cmyk_profile,
    note_left_out,
    upright,
)
from imgpipe.graph.types import Array, ceil_div, round_up, spans
from imgpipe.tasks import each_result

_QUALITY = 95
_FULL_CHROMA_QUALITY = 90
_BAND_PIXELS = 1 << 20
_BASELINE, _RESTART, _END_OF_IMAGE, _SCAN, _RESTART_INTERVAL = 0xC0, 0xD0, 0xD9, 0xDA, 0xDD
_HEIGHT_IN_FRAME = 5
# Not a stuffed byte, a restart, padding, or a marker that has no length.
_MARKER = rb"\xff[^\0\x01\xd0-\xd8\xff]"
# Raw pixels of a saturated camera can start as a JPEG does, but seldom with a likely first segment.
_LIKELY_START = rb"\xff\xd8\xff[\xc0-\xc4\xdb\xe0-\xef\xfe](?:[\0-\xfe]|\xff.[A-Za-z]{3})"
_PROFILE_CHUNK, _LONGEST_SEGMENT = 65519, 65533
_JFIF_DENSITY, _JFIF_END = 13, 20


class Jpeg(WholePicture):
    name = "jpeg"
    extensions = ("jpg", "jpeg", "jpe", "jfif")
    magic = (b"\xff\xd8\xff",)
    channels = (1, 3)
    has_frames = False
    side = 65500
    has_trailers = True
    carries = ("icc", *PHOTOGRAPHIC)
    most_dpi = 65535
    encode_options = ("quality",)
    codec_seconds = 1e-9
    copies = 1.5

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        claim = super().claim(origin, options)
        if claim is Claim.SIGNATURE and options.size and not re.match(_LIKELY_START, origin.head, re.S):
            return Claim.EXTENSION if origin.extension in self.extensions else Claim.NONE
        return claim

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        import imagecodecs
        from PIL.JpegImagePlugin import JpegImageFile

        end = _end(data)
        with JpegImageFile(pillow.as_file(data[:end])) as image:
            budget.check(image.width * image.height)
            info, is_cmyk, fill = image.info, image.mode == "CMYK", None
            if end is None or is_cmyk:  # only Pillow tells a lost end marker from lost pixels, and knows Adobe's inks
                pixels = pillow.pixels_of(image)
            else:
                pixels = np.empty((image.height, image.width, image.layers), np.uint8)
                out = pixels if image.layers > 1 else pixels[..., 0]
                fill = functools.partial(imagecodecs.jpeg8_decode, data[:end], out=out)  # type: ignore[arg-type]
            if "mp" in info:
                _note_further_pictures(image)
        if is_cmyk and info.get("icc_profile"):
            note_cmyk_profile()
        iptc = info.get("photoshop", {}).get(photoshop.IPTC)
        lost = ("extended XMP",) * (b"HasExtendedXMP" in info.get("xmp", b""))
        icc = None if is_cmyk else info.get("icc_profile")
        metadata = Metadata(lossy=True, icc=icc, dpi=info.get("dpi"), iptc=iptc, uncarried=lost)
        has_extras = "mp" in info or b"GainMap" in info.get("xmp", b"")
        length = len(data) if end is None or has_extras else end
        return upright(pixels[None], metadata, info)._replace(fill=fill), length

    def carried(self, output: Output) -> tuple[str, ...]:
        return ("icc", *_segments(output.metadata))

    def encode(self, picture: Picture, output: Output) -> bytes:
        header, *scan = _encoded(picture.pixels[0], output.options.quality or _QUALITY, output.threads)
        jfif, icc = bytearray(header[:_JFIF_END]), picture.metadata.icc or b""
        if picture.metadata.dpi:
            struct.pack_into(">BHH", jfif, _JFIF_DENSITY, 1, *(max(round(dpi), 1) for dpi in picture.metadata.dpi))
        chunks = [icc[start : start + _PROFILE_CHUNK] for start in range(0, len(icc), _PROFILE_CHUNK)]
        profile = [
            b"\xff\xe2" + struct.pack(">H12sBB", 16 + len(chunk), b"ICC_PROFILE", number, len(chunks)) + chunk
            for number, chunk in enumerate(chunks, 1)
        ]
        return b"".join([jfif, *_segments(picture.metadata).values(), *profile, header[_JFIF_END:], *scan])


FORMAT = Jpeg()


def _encoded(frame: Array, quality: int, threads: int) -> list[bytes | memoryview]:
    """The header and then the rest. Bands share the standard tables, so restart markers can join them."""
    import imagecodecs

    height, width, channels = frame.shape
    chroma = None if channels == 1 else "444" if quality >= _FULL_CHROMA_QUALITY else "420"
    block = 16 if chroma == "420" else 8
    rows = round_up(ceil_div(_BAND_PIXELS, round_up(width, block)), block)

    def band(span: tuple[int, int]) -> memoryview:
        return memoryview(imagecodecs.jpeg8_encode(frame[slice(*span)], quality, subsampling=chroma, optimize=False))

    bands = each_result(band, list(spans(height, rows)), threads)
    if len(bands) == 1:
        return [bands[0]]
    starts = dict(_markers(bands[0]))
    scan, header = starts[_SCAN], bytearray(bands[0][: starts[_SCAN]])
    struct.pack_into(">H", header, starts[_BASELINE] + _HEIGHT_IN_FRAME, height)
    header += struct.pack(">BBHH", 0xFF, _RESTART_INTERVAL, 4, rows // block * ceil_div(width, block))
    parts: list[bytes | memoryview] = [bytes(header), bands[0][scan:-2]]
    coded = scan + 2 + int.from_bytes(bands[0][scan + 2 : scan + 4])
    for number, each in enumerate(bands[1:]):
        parts += bytes([0xFF, _RESTART + number % 8]), each[coded:-2]
    return [*parts, bytes([0xFF, _END_OF_IMAGE])]


def _segments(known: Metadata) -> dict[str, bytes]:
    """Those that are not too long for one."""
    contents = {
        "exif": known.exif and (0xE1, b"Exif\0\0" + known.exif),
        "xmp": known.xmp and (0xE1, b"http://ns.adobe.com/xap/1.0/\0" + known.xmp),
        "iptc": known.iptc and (0xED, photoshop.START + photoshop.wrapped(known.iptc)),
    }
    fitting = {name: each for name, each in contents.items() if each and len(each[1]) <= _LONGEST_SEGMENT}
    return {name: struct.pack(">BBH", 0xFF, marker, 2 + len(data)) + data for name, (marker, data) in fitting.items()}


def _markers(data: memoryview) -> Iterator[tuple[int, int]]:
    """Each kind and its place. Segments are stepped over, since they may hold whole thumbnails."""
    marker, at = re.compile(_MARKER), 2
    while found := marker.search(data, at):
        yield data[found.start() + 1], found.start()
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])


def _end(data: memoryview) -> int | None:
    """Where the first picture ends."""
    return next((at + 2 for kind, at in _markers(data) if kind == _END_OF_IMAGE), None)


def _note_further_pictures(image: Any) -> None:
    try:
        kinds = [entry["Attribute"]["MPType"] for entry in image._getmp()[0xB002][1:]]
    except Exception:  # a damaged index, which some editors leave behind, takes nothing from the first picture
        kinds = ["unknown"]
    if count := sum("Thumbnail" not in kind for kind in kinds):
        note_left_out(f"{count} further picture{'s' * (count > 1)}, such as a stereo pair's other view or a gain map")
