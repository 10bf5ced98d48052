"""Reads and writes BMP pictures."""

from typing import Any

import numpy as np

from imgpipe.formats.shared import pillow
from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.coding import Coding, in_fewest_bits
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.palettes import are_greys, as_grey
from imgpipe.formats.shared.picture import Budget, Picture, WholePicture, cut_short, upright
from imgpipe.graph.types import Array

_RUN_LENGTH_CODED = (1, 2)
# The channels of each kind of row that needs no decoding, by Pillow's name for that kind.
_PLAIN_CHANNELS = {"L": 1, "BGR": 3}


class Bmp(WholePicture):
    """Handles BMP through Pillow, one frame to a picture."""

    name = "bmp"
    extensions = ("bmp", "dib")
    magic = (b"BM",)
    signature = rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0"
    channels = (1, 3)
    has_frames = False
    side = 2**31 - 1
    carries = ("palette",)
    most_dpi = 65535
    codec_seconds = 1e-9

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        from PIL.BmpImagePlugin import BmpImageFile

        # Many writers state a wrong length, so it counts only where another picture follows.
        stated = int.from_bytes(data[2:6], "little")
        length = stated if stated and bytes(data[stated : stated + 2]) in (b"BM", b"B") else len(data)
        with BmpImageFile(pillow.as_file(data[:length])) as image:
            budget.check(image.width * image.height)
            if image.info["compression"] in _RUN_LENGTH_CODED and stated > length and bytes(data[-2:]) != b"\0\1":
                raise cut_short()
            has_palette = budget.wants_index and image.mode in ("P", "L", "1")
            pixels, palette = pillow.index_of(image) if has_palette else (_pixels(image, data[:length]), b"")
            had_palette = image.mode == "P" and not has_palette
            # Of two colours, only black and then white count as grey, as in other decoders.
            is_grey = had_palette and len(table := bytes(image.getpalette() or ())) > 6 and are_greys(table)
            metadata = Metadata(dpi=image.info.get("dpi"), palette=palette, has_classes=has_palette)
            coding = Coding(is_one_bit=image.mode == "1")
            pixels = as_grey(pixels) if is_grey else pixels
            return upright(pixels[None], metadata._replace(had_palette=had_palette, coding=coding), {}), length

    def encode(self, picture: Picture, output: Output) -> bytes:
        pixels = in_fewest_bits(picture.pixels, output.coding)
        return pillow.saved(pixels[0], "BMP", picture.metadata.palette, dpi=picture.metadata.dpi)


FORMAT = Bmp()


def _pixels(image: Any, data: memoryview) -> Array:
    """Gives a picture's pixels as (H, W, C). Plain rows, as cameras write them, are a view of the file's bytes."""
    ((coding, _, offset, details),) = image.tile
    channels = _PLAIN_CHANNELS.get(details[0]) if coding == "raw" else None
    if not channels or details[1] < channels * image.width or offset + details[1] * image.height > len(data):
        return pillow.pixels_of(image)
    _, pitch, direction = details
    rows: Array = np.ndarray((image.height, image.width, channels), np.uint8, data, offset, (pitch, channels, 1))
    return rows[::direction, :, ::-1]
