"""Reads and writes JPEG.

Pillow reads the header; imagecodecs decodes whole pictures, on our own arrays and without Python's lock.
"""

import functools
import re
from collections.abc import Callable

import numpy as np

from imgpipe.formats.jpeg import segments
from imgpipe.formats.jpeg.encode import BandWriter, band_rows, encoded
from imgpipe.formats.jpeg.header import Header, header_of, opened
from imgpipe.formats.shared import pillow
from imgpipe.formats.shared.base import Claim, GpuCodec, Origin, Output, ReadOptions
from imgpipe.formats.shared.picture import (
    PHOTOGRAPHIC,
    Budget,
    Picture,
    Smaller,
    WholePicture,
    cut_short,
    from_cmyk,
    inks_of,
    oriented,
)
from imgpipe.graph.types import Array
from imgpipe.machine import memory
from imgpipe.messages import notes
from imgpipe.storage.boxes import GpuMemory, Writer
from imgpipe.storage.files import Sink

# Raw pixels of a saturated camera can start as a JPEG does, but seldom with a likely first segment.
_LIKELY_START = rb"\xff\xd8\xff[\xc0-\xc4\xdb\xe0-\xef\xfe](?:[\0-\xfe]|\xff.[A-Za-z]{3})"
_USUAL_FRAMES = {0xC0, 0xC1, 0xC2}
# A result of so few bands is gathered whole, which spares a copy of each.
_MOST_HELD_BANDS = 4


class Jpeg(WholePicture):
    """Handles JPEG. Decoding is put off where it can be, so that it may be done on a GPU or at a smaller scale."""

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
    codec_seconds = 1.5e-9
    gpu_codec_seconds = 0.11e-9
    gpu_codec_package = "nvidia.nvimgcodec"
    copies = 1.5

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        claim = super().claim(origin, options)
        if claim is Claim.SIGNATURE and options.size and not re.match(_LIKELY_START, origin.head, re.S):
            return Claim.EXTENSION if origin.extension in self.extensions else Claim.NONE
        return claim

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        import imagecodecs

        starts = dict(markers := list(segments.markers(data)))
        end = starts[segments.END_OF_IMAGE] + 2 if segments.END_OF_IMAGE in starts else None
        header, height, width = header_of(data[:end], markers)
        if header.bits > 8 and end is None:
            raise cut_short()
        budget.check(width * height)
        fill = coded = smaller = None
        if end is None or header.is_cmyk:
            pixels = _through_pillow(data[:end], header)
        else:
            pixels = np.empty((height, width, header.layers), np.uint16 if header.bits > 8 else np.uint8)
            out = pixels if header.layers > 1 else pixels[..., 0]
            fill = functools.partial(imagecodecs.jpeg8_decode, data[:end], out=out)  # type: ignore[arg-type]
            if header.bits == 8 and starts.keys() & _USUAL_FRAMES and not header.stores_rgb:
                coded, smaller = data[:end], Smaller(functools.partial(_decode_means, data[:end]), header.units)
        shown = oriented(pixels[None], header.orientation)
        picture = Picture(shown, False, header.metadata, fill, coded, header.orientation, smaller)
        return picture, len(data) if end is None or header.has_extras else end

    def carried(self, output: Output) -> tuple[str, ...]:
        return ("icc", *segments.descriptions(output.metadata))

    def encode(self, picture: Picture, output: Output) -> bytes:
        return segments.with_metadata(picture.metadata, *encoded(picture.pixels[0], output))

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        _, _, _, height, width = shape = output.shape
        if shape.frames > 1 or height <= _MOST_HELD_BANDS * band_rows(output, width):
            return super().create(sink, output, beside)
        # Work that runs down the columns finishes no band until its end.
        memory.claim("encoded", int(self.copies * shape.size * output.dtype.itemsize))
        return BandWriter(
            output,
            lambda pixels: self.as_shown(pixels, output),
            lambda pieces: sink.append(segments.with_metadata(self.applicable(output), *pieces)),
        )

    def open_gpu_codec(self, memory: GpuMemory, threads: int) -> GpuCodec:
        from imgpipe.formats.jpeg.gpu import GpuJpeg

        return GpuJpeg(self, memory, threads)


FORMAT = Jpeg()


def _through_pillow(data: memoryview, header: Header) -> Array:
    """Decodes a picture now. Only Pillow tells a lost end marker from lost pixels, and knows Adobe's inks."""
    if header.bits > 8:
        raise ValueError(f"CMYK of {header.bits} bits")
    with notes.gathered(), opened(data) as image:  # any damage was noted with the header
        inks = inks_of(header.inks)
        return from_cmyk(pillow.pixels_of(image, "CMYK"), 255, inks) if inks else pillow.pixels_of(image)


def _decode_means(data: memoryview, out: Array, unit: int) -> None:
    """Decodes at a smaller scale, straight from the stored frequencies. Only Pillow offers that."""
    with notes.gathered(), opened(data) as image:  # any damage was noted with the header
        image.draft(None, (image.width // unit, image.height // unit))
        out[...] = pillow.pixels_of(image)
