"""Reads and writes WebP pictures and animations."""

import struct

import numpy as np

from imgpipe.formats.shared import pillow, qualities
from imgpipe.formats.shared.base import EncodeOptions, Output
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import Budget, Picture, WholePicture, cut_short
from imgpipe.formats.shared.timing import timed
from imgpipe.graph.types import Array

_ANIMATED, _HAS_ALPHA, _HAS_PROFILE, _HAS_EXIF, _HAS_XMP = 0x02, 0x10, 0x20, 0x08, 0x04
_LONGEST_DURATION = (1 << 24) - 1


class WebP(WholePicture):
    """Handles WebP through Pillow, which encodes each frame of an animation by itself."""

    name = "webp"
    extensions = ("webp",)
    magic = (b"RIFF",)
    signature = rb"RIFF....WEBP"
    channels = (3, 4)
    side = 16383
    carries = ("icc", "exif", "xmp", "durations")
    encode_options = ("quality", "compression")
    codec_seconds = 20e-9
    copies = 12

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        from PIL.WebPImagePlugin import WebPImageFile

        length = 8 + int.from_bytes(data[4:8], "little")
        if length > len(data):
            raise cut_short()
        with WebPImageFile(pillow.as_file(data[:length])) as image:
            if budget.headers_only and image.n_frames == 1:
                pixels = np.empty((1, image.height, image.width, len(image.mode)), np.uint8)
                durations: tuple[float, ...] = ()
            else:
                pixels, durations = pillow.frames_of(image, budget, image.n_frames)
            info = image.info
        metadata = Metadata(
            icc=info.get("icc_profile"), durations=durations, plays=info.get("loop", 0), coding=_coding(data[:length])
        )
        return pillow.described(pixels, metadata, info), length

    def encode(self, picture: Picture, output: Output) -> bytes:
        if len(picture.pixels) > 1:
            return _animation(timed(picture, output), output.options)
        return _still(picture.pixels[0], picture.metadata, output.options)


FORMAT = WebP()


def _coding(data: memoryview) -> Coding:
    """Gives the quality and colour sampling of the first lossy frame, if there is one."""
    at = 12
    while at + 8 <= len(data):
        kind, length = struct.unpack_from("<4sI", data, at)
        if kind == b"VP8 ":
            return Coding(qualities.of_vp8(data[at + 8 :]), "420")
        at += 8 + (16 if kind == b"ANMF" else length + length % 2)  # a frame's chunks lie inside it
    return Coding()


def _still(frame: Array, metadata: Metadata, options: EncodeOptions) -> bytes:
    """Encodes one frame as a whole file, which is lossless unless a quality is given."""
    effort = 2 if options.compression is None else options.compression * 2 // 3
    lossless, quality = options.quality is None, options.quality or 25
    extras = {"icc_profile": metadata.icc, "exif": metadata.exif, "xmp": metadata.xmp}
    return pillow.saved(frame, "WEBP", lossless=lossless, exact=True, quality=quality, method=effort, **extras)


def _animation(picture: Picture, options: EncodeOptions) -> bytes:
    """Joins still frames. libwebp's own animator merges equal frames and clears the colour under transparent pixels."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return kind + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2)

    def triples(*numbers: float) -> bytes:
        return b"".join(round(number).to_bytes(3, "little") for number in numbers)

    (_, height, width, channels), metadata = picture.pixels.shape, picture.metadata
    contents = {_HAS_ALPHA: channels == 4, _HAS_PROFILE: metadata.icc, _HAS_EXIF: metadata.exif, _HAS_XMP: metadata.xmp}
    flags = _ANIMATED + sum(flag for flag, is_there in contents.items() if is_there)
    chunks = [
        chunk(b"VP8X", bytes([flags, 0, 0, 0]) + triples(width - 1, height - 1)),
        chunk(b"ICCP", metadata.icc) if metadata.icc else b"",
        chunk(b"ANIM", bytes(4) + min(metadata.plays, 65535).to_bytes(2, "little")),
    ]
    for frame, duration in zip(picture.pixels, metadata.durations, strict=True):
        still = _still(frame, Metadata(), options)
        without_blending = triples(0, 0, width - 1, height - 1, min(duration, _LONGEST_DURATION)) + b"\2"
        chunks.append(chunk(b"ANMF", without_blending + still[30 if still[12:16] == b"VP8X" else 12 :]))
    chunks += [chunk(kind, data) for kind, data in ((b"EXIF", metadata.exif), (b"XMP ", metadata.xmp)) if data]
    return chunk(b"RIFF", b"WEBP" + b"".join(chunks))
