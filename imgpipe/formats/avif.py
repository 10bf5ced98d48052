"""AVIF. Pillow reads and writes its metadata; only imagecodecs has deep and lossless pixels."""

import numpy as np

from imgpipe.errors import UsageError
from imgpipe.formats import pillow
from imgpipe.formats.base import Output
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import PHOTOGRAPHIC, Budget, Picture, WholePicture, upright

_LOSSLESS, _SPEED = 100, 8
_DEEP, _TWELVE_BITS = 0x40, 0x20


class Avif(WholePicture):
    name = "avif"
    extensions = ("avif",)
    magic = (b"\0\0",)
    signature = rb"....ftyp(avi[fs]|m[is]f1....(....)*avi[fs])"
    types = ("uint8", "uint16")
    channels = (1, 2, 3, 4)
    has_frames = False
    side = 32768
    carries = ("maximum",)
    encode_options = ("quality",)
    codec_seconds = 50e-9
    copies = 12

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        import imagecodecs
        from PIL.AvifImagePlugin import AvifImageFile

        with AvifImageFile(pillow.as_file(data)) as image:
            budget.check(image.width * image.height * image.n_frames)
            info, (width, height), count = image.info, image.size, image.n_frames
            durations = pillow.frames_of(image, budget)[1] if count > 1 else ()
        pixels = imagecodecs.avif_decode(bytes(data)).reshape(count, height, width, -1)
        flags = data[bytes(data[:4096]).index(b"av1C") + 6] if pixels.dtype != np.uint8 else 0
        maximum = (4095 if flags & _TWELVE_BITS else 1023) if flags & _DEEP else None
        metadata = Metadata(lossy=count > 1, icc=info.get("icc_profile"), maximum=maximum, durations=durations)
        return upright(pixels, metadata, info), len(data)

    def carried(self, output: Output) -> tuple[str, ...]:
        return ("icc", *PHOTOGRAPHIC[:2]) if _by_pillow(output) else super().carried(output)

    def encode(self, picture: Picture, output: Output) -> bytes:
        import imagecodecs

        frame, known, quality = picture.pixels[0], picture.metadata, output.options.quality
        if _by_pillow(output):
            options = {"icc_profile": known.icc, "exif": known.exif, "xmp": known.xmp, "max_threads": output.threads}
            return pillow.saved(frame, "AVIF", quality=quality, speed=_SPEED, **options)
        bits = 8 if frame.dtype == np.uint8 else max(output.largest_value(frame).bit_length(), 10)
        if bits not in (8, 10, 12):
            raise UsageError("AVIF holds 8, 10 or 12 bits; end with depth --to uint12, or write .png")
        coded = imagecodecs.avif_encode(
            frame, quality or _LOSSLESS, speed=_SPEED, bitspersample=bits, numthreads=output.threads
        )
        return bytes(coded)


FORMAT = Avif()


def _by_pillow(output: Output) -> bool:
    return bool(output.options.quality) and output.dtype == np.uint8 and output.shape.channels != 2
