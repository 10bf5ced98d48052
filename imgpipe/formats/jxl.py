"""JPEG XL."""

from typing import Any

import numpy as np

from imgpipe.formats.base import Output
from imgpipe.formats.containers import box, boxes
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import PHOTOGRAPHIC, Budget, Picture, WholePicture, upright

_BARE, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
_EFFORT = 2
_SIZE_BITS = (9, 13, 18, 30)
_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


class JpegXl(WholePicture):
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
        if b"brob" in found:
            packed = (content for kind, content in boxes(data) if kind == b"brob")
            found |= {
                bytes(each[:4]): memoryview(imagecodecs.brotli_decode(bytes(each[4:]), out=1 << 24)) for each in packed
            }
        height, width = _size(found[b"jxlc"] if b"jxlc" in found else found[b"jxlp"][4:])
        budget.check(height * width)
        pixels = imagecodecs.jpegxl_decode(bytes(data))
        is_still = pixels.shape[:2] in ((height, width), (width, height)) and pixels.ndim <= 3
        pixels = np.atleast_3d(pixels)[None] if is_still else pixels.reshape(*pixels.shape[:3], -1)
        exif = bytes(found[b"Exif"][4 + int.from_bytes(found[b"Exif"][:4]) :]) if b"Exif" in found else None
        info = {"exif": exif, "xmp": bytes(found.get(b"xml ", b""))}
        return upright(pixels, Metadata(lossy=len(pixels) > 1), info, is_upright=True), len(data)

    def encode(self, picture: Picture, output: Output) -> bytes:
        import imagecodecs

        frame, known, quality = picture.pixels[0], picture.metadata, output.options.quality
        options: dict[str, Any] = {
            "lossless": quality is None,
            "effort": _EFFORT,
            "usecontainer": True,
            "numthreads": output.threads,
        }
        colours = "rgb" if frame.shape[2] > 2 else "gray"
        coded = imagecodecs.jpegxl_encode(
            frame if frame.shape[2] > 1 else frame[..., 0], quality, photometric=colours, **options
        )
        return b"".join(
            [
                coded,
                box(b"Exif", bytes(4) + known.exif) if known.exif else b"",
                box(b"xml ", known.xmp) if known.xmp else b"",
            ]
        )


FORMAT = JpegXl()


def _size(stream: memoryview) -> tuple[int, int]:
    """imagecodecs has no way to tell it before it makes room for the pixels."""
    bits = int.from_bytes(stream[2:14], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    is_small = take(1)

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take(_SIZE_BITS[take(2)]) + 1

    height, ratio = side(), _RATIOS[take(3)]
    return height, height * ratio[0] // ratio[1] if ratio else side()
