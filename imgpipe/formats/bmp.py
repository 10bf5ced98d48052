"""BMP."""

import io

from imgpipe.formats import pillow
from imgpipe.formats.base import Output
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import Budget, Picture, WholePicture, cut_short, upright

_RUN_LENGTH_CODED = (1, 2)


class Bmp(WholePicture):
    name = "bmp"
    extensions = ("bmp", "dib")
    magic = (b"BM",)
    signature = rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0"
    channels = (1, 3)
    has_frames = False
    side = 2**31 - 1
    most_dpi = 65535
    codec_seconds = 1e-9

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        from PIL.BmpImagePlugin import BmpImageFile

        # Many writers state a wrong length, so it counts only where another picture follows.
        stated = int.from_bytes(data[2:6], "little")
        length = stated if stated and bytes(data[stated : stated + 2]) in (b"BM", b"B") else len(data)
        with BmpImageFile(io.BytesIO(data[:length])) as image:
            budget.check(image.width * image.height)
            if image.info["compression"] in _RUN_LENGTH_CODED and stated > length and bytes(data[-2:]) != b"\0\1":
                raise cut_short()
            return upright(pillow.pixels_of(image)[None], Metadata(dpi=image.info.get("dpi")), {}), length

    def encode(self, picture: Picture, output: Output) -> bytes:
        return pillow.saved(picture.pixels[0], "BMP", dpi=picture.metadata.dpi)


FORMAT = Bmp()
