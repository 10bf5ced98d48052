"""Reads and writes JPEG 2000, in its container or bare."""

import struct
from typing import Any

import numpy as np

from imgpipe.formats.shared import pillow, qualities
from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.containers import box, boxes
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import Budget, Picture, WholePicture, cut_short, lower_white, stretched

_BARE, _CONTAINER, _END = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  \r\n\x87\n", b"\xff\xd9"
_CODING_STYLE, _WAVELET_IN_STYLE = b"\xff\x52", 13
_UUIDS = {"exif": b"JpgTiffExif->JP2", "xmp": bytes.fromhex("be7acfcb97a942e89c71999491e3afac")}
_GEO_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")


class Jpeg2000(WholePicture):
    """Handles JPEG 2000 through imagecodecs. Only .jp2 has the container, and so EXIF and XMP."""

    name = "jp2"
    extensions = ("jp2", "j2k", "j2c")
    magic = (_BARE, _CONTAINER)
    types = ("uint8", "int8", "uint16", "int16")
    channels = (1, 2, 3, 4)
    has_frames = False
    side = 2**31 - 1
    carries = ("maximum", *_UUIDS)
    encode_options = ("quality",)
    codec_seconds = 60e-9
    copies = 12

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        import imagecodecs

        found = [(b"jp2c", data)] if data[:4] == _BARE else list(boxes(data))
        stream = dict(found).get(b"jp2c")
        if stream is None or _END not in bytes(stream[-16:]):
            raise cut_short()
        right, bottom, left, top = struct.unpack_from(">4I", stream, 8)
        channels, bits, header = int.from_bytes(stream[40:42]), stream[42] + 1, dict(found).get(b"jp2h", data[:0])
        budget.check((right - left) * (bottom - top) * max(channels // 4, 1))
        if budget.headers_only and 8 <= bits <= 16 and b"pclr" not in dict(boxes(header)):  # a palette adds channels
            pixels = np.empty((1, bottom - top, right - left, channels), np.uint8 if bits == 8 else np.uint16)
        else:
            pixels = np.atleast_3d(imagecodecs.jpeg2k_decode(bytes(data), planar=False))[None]
        pixels = stretched(pixels, 2**bits - 1) if bits < 8 else pixels
        extras = {bytes(content[:16]): bytes(content[16:]) for kind, content in found if kind == b"uuid"}
        colour = dict(boxes(header)).get(b"colr", b"\1")
        metadata = Metadata(
            coding=Coding(qualities.UNTOLD if _is_irreversible(stream) else None),
            icc=bytes(colour[3:]) if colour and colour[0] > 1 else None,
            maximum=2**bits - 1 if 8 < bits < 16 else None,
            uncarried=("georeferencing",) if _GEO_UUID in extras else (),
        )
        info = {name: extras.get(key) for name, key in _UUIDS.items()}
        return pillow.described(pixels, metadata, info, is_upright=True), len(data)

    def carried(self, output: Output) -> tuple[str, ...]:
        return super().carried(output) if output.ext == "jp2" else ("maximum",)

    def white_for(self, output: Output) -> int:
        bits = (lower_white(output) or super().white_for(output)).bit_length()
        return (1 << max(bits, 8 if output.dtype == np.uint8 else 9)) - 1

    def encode(self, picture: Picture, output: Output) -> bytes:
        import imagecodecs

        frame, quality, is_bare = picture.pixels[0], output.options.quality, output.ext != "jp2"
        bits = self.white_for(output).bit_length() if frame.dtype == np.uint16 else None
        decibels = quality and 20 + quality * 3 // 10
        options: dict[str, Any] = {
            "codecformat": "j2k" if is_bare else "jp2",
            "reversible": not quality,
            "numthreads": output.threads,
        }
        coded = imagecodecs.jpeg2k_encode(frame, decibels, planar=False, bitspersample=bits, **options)
        extras = {key: getattr(picture.metadata, name) for name, key in _UUIDS.items()}
        return b"".join([coded, *(box(b"uuid", key + data) for key, data in extras.items() if data and not is_bare)])


FORMAT = Jpeg2000()


def _is_irreversible(stream: memoryview) -> bool:
    """Tells whether the segment of the coding style names the wavelet that always loses something."""
    at = 2
    while at < len(stream) and stream[at : at + 2] != _CODING_STYLE:
        at += 2 + int.from_bytes(stream[at + 2 : at + 4])
    return bytes(stream[at + _WAVELET_IN_STYLE :][:1]) == b"\0"
