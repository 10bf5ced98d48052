"""Reads and writes JPEG XL."""

from typing import Any

import numpy as np

from imgpipe.formats.jxl import jxl_header, jxl_profile
from imgpipe.formats.shared import colours, pillow, qualities
from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.containers import box, boxes
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import PHOTOGRAPHIC, Budget, Picture, WholePicture, like
from imgpipe.graph.colour_spaces import LINEAR_CURVE, SRGB_PRIMARIES, light_of_srgb
from imgpipe.graph.types import FLOAT32, UINT8, UINT16, Array, white

_BARE, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
_EFFORT = 2
_MOST_INFLATED_BYTES = 1 << 24


class JpegXl(WholePicture):
    """Handles JPEG XL: its pixels through imagecodecs, and its boxes and colour space here."""

    name = "jxl"
    extensions = ("jxl",)
    magic = (_BARE, _CONTAINER)
    is_weakly_marked = True
    types = ("uint8", "uint16", "float16", "float32")
    channels = (1, 2, 3, 4)
    has_frames = False
    side = 2**30
    carries = PHOTOGRAPHIC[:2]
    encode_options = ("quality",)
    codec_seconds = 15e-9
    copies = 12

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        import imagecodecs

        found = {b"jxlc": data} if data[:2] == _BARE else dict(reversed(list(boxes(data))))
        found |= _compressed_descriptions(data) if b"brob" in found else {}
        header = jxl_header.read_header(found[b"jxlc"] if b"jxlc" in found else _joined_stream(data))
        height, width = header.height, header.width
        budget.check(height * width)
        pixels = imagecodecs.jpegxl_decode(bytes(data))
        is_still = pixels.shape[:2] in ((height, width), (width, height)) and pixels.ndim <= 3
        pixels = np.atleast_3d(pixels)[None] if is_still else pixels.reshape(*pixels.shape[:3], -1)
        exif = bytes(found[b"Exif"][4 + int.from_bytes(found[b"Exif"][:4]) :]) if b"Exif" in found else None
        info = {"exif": exif, "xmp": bytes(found.get(b"xml ", b""))}
        coding = Coding(qualities.UNTOLD if header.is_lossy else None)
        icc = None if header.colours else jxl_profile.profile_of(bytes(data))
        metadata = Metadata(
            coding=coding,
            icc=icc,
            maximum=2**header.bits - 1 if pixels.dtype == UINT16 and 8 < header.bits < 16 else None,
            uncarried=() if header.colours or icc else ("colour profile",),
        )
        metadata = colours.with_colour_space(metadata, *header.colours or colours.SRGB)
        if header.colours and header.tone_mapping != jxl_header.usual_tone_mapping(header.colours[1]):
            metadata = metadata._replace(tone_mapping=header.tone_mapping)
        return pillow.described(pixels, metadata, info, is_upright=True), len(data)

    def carried(self, output: Output) -> tuple[str, ...]:
        stated = ("colour_chunks",) if _stated_colours(output) else ()
        # Lossy coding depends on the intensity target, which imagecodecs does not let us set.
        return (*self.carries, *stated) if output.options.quality else (*self.carries, *stated, "tone_mapping")

    def encode(self, picture: Picture, output: Output) -> bytes:
        import imagecodecs

        frame, metadata, quality = picture.pixels[0], picture.metadata, output.options.quality
        options: dict[str, Any] = {
            "lossless": quality is None,
            "effort": _EFFORT,
            "usecontainer": True,
            "numthreads": output.threads,
        }
        stated = _stated_colours(output) or colours.SRGB
        # imagecodecs takes anything but bytes for linear, and lossy coding depends on that.
        frame = _linear(frame, stated[1]) if quality and frame.dtype != UINT8 else frame
        model = "rgb" if frame.shape[2] > 2 else "gray"
        # With no axis of frames, imagecodecs takes a grey picture's rows for them.
        coded = imagecodecs.jpegxl_encode(frame[None], quality, photometric=model, **options)
        found = list(boxes(memoryview(coded)))
        stream = bytes(dict(found).get(b"jxlc") or _joined_stream(memoryview(coded)))
        tone_mapping = (not quality and metadata.tone_mapping) or jxl_header.usual_tone_mapping(stated[1])
        return b"".join(
            [
                *(box(kind, bytes(content)) for kind, content in found if kind not in (b"jxlc", b"jxlp")),
                box(b"jxlc", jxl_header.with_colours(stream, stated, tone_mapping)),
                box(b"Exif", bytes(4) + metadata.exif) if metadata.exif else b"",
                box(b"xml ", metadata.xmp) if metadata.xmp else b"",
            ]
        )


FORMAT = JpegXl()


def _joined_stream(data: memoryview) -> bytes:
    """Joins a stream that comes in several boxes, each of which starts with its number."""
    return b"".join(content[4:] for kind, content in boxes(data) if kind == b"jxlp")


def _compressed_descriptions(data: memoryview) -> dict[bytes, memoryview]:
    """Gives the EXIF and XMP that lie in compressed boxes, as far as they can be read."""
    import imagecodecs

    found = {}
    for kind, content in boxes(data):
        if kind == b"brob" and (inner := bytes(content[:4])) in (b"Exif", b"xml "):
            try:
                found[inner] = memoryview(imagecodecs.brotli_decode(bytes(content[4:]), out=_MOST_INFLATED_BYTES))
            except imagecodecs.BrotliError:
                pillow.note_damaged("metadata")
    return found


def _stated_colours(output: Output) -> tuple[int, int] | None:
    """Gives the primaries and transfer curve of the input, if the output can state them."""
    space = colours.colour_space(output.metadata)
    if output.options.quality:
        return space if space == (SRGB_PRIMARIES, LINEAR_CURVE) and output.dtype != UINT8 else None
    return space if space and space[0] in jxl_header.PRIMARIES and space[1] in jxl_header.CURVES else None


def _linear(frame: Array, curve: int) -> Array:
    """Makes colours linear by sRGB's curve, unless they are so already. Alpha stays."""
    if curve == LINEAR_CURVE:
        return frame
    count = 3 if frame.shape[2] > 2 else 1
    light = light_of_srgb(frame[..., :count].astype(FLOAT32) / white(frame.dtype))
    return np.concatenate([like(light * white(frame.dtype), frame), frame[..., count:]], 2)
