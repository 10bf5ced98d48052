"""Reads and writes BMP pictures."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe.formats.shared import pillow
from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.coding import Coding, in_fewest_bits
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.palettes import are_greys, as_grey
from imgpipe.formats.shared.picture import Budget, Picture, WholePicture, cut_short, upright
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import UINT8, Array, Box, Shape, X, Y, round_up, whole
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import File
from imgpipe.storage.flat import FlatFile, Geometry

_RUN_LENGTH_CODED = (1, 2)
# The channels of each kind of row that needs no decoding, by Pillow's name for that kind.
_PLAIN_CHANNELS = {"L": 1, "BGR": 3}
# Where the header has the file's length, the pixels' offset, the sizes, and the pixels' length.
_LENGTH_AT, _OFFSET_AT, _SIZES_AT, _PIXEL_BYTES_AT = 2, 10, 18, 34
_MOST_BYTES = 2**32 - 1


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
        stated = int.from_bytes(data[_LENGTH_AT : _LENGTH_AT + 4], "little")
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

    def direct_writer(self, file: File, output: Output) -> Writer | None:
        """Gives a writer of plain rows. Their header is Pillow's for a single pixel, with the true sizes put in."""
        _, _, channels, height, width = output.shape
        pixel = Picture(np.zeros((1, 1, 1, channels), UINT8), metadata=self.applicable(output))
        header = bytearray(self.encode(pixel, output))
        (offset,) = struct.unpack_from("<I", header, _OFFSET_AT)
        rows = Geometry.of(Shape(1, 1, 1, height, round_up(width * channels, 4)), UINT8, "hw", offset)
        if output.coding.is_one_bit or rows.end > _MOST_BYTES:
            return None
        struct.pack_into("<I", header, _LENGTH_AT, rows.end)
        struct.pack_into("<II", header, _SIZES_AT, width, height)
        struct.pack_into("<I", header, _PIXEL_BYTES_AT, rows.end - offset)
        file.append(bytes(header[:offset]))
        return _Rows(FlatFile(file, rows), width, lambda pixels: self.as_shown(pixels, output))


FORMAT = Bmp()


class _Rows(Writer):
    """Writes pixels, as `shown` gives them, into padded rows of bytes: from the bottom up, and blue first."""

    layout = "knhwc"

    def __init__(self, rows: FlatFile, width: int, shown: Callable[[Array], Array]) -> None:
        self._rows, self._width, self._shown = rows, width, shown

    def write(self, box: Box, values: Array) -> None:
        pixels, (height, pitch) = self._shown(layouts.in_layout(values, "hwc"))[::-1], self._rows.shape[Y:]
        count, width, channels = pixels.shape
        start = box[X].start * channels
        stop = pitch if box[X].stop == self._width else box[X].stop * channels
        data = np.zeros((count, stop - start), UINT8)
        stored = data[:, : width * channels].reshape(pixels.shape)
        stored[...] = pixels
        if channels == 3:  # NumPy is slow to reverse a short axis
            stored[..., 0], stored[..., 2] = pixels[..., 2], pixels[..., 0]
        place = *whole(self._rows.shape)[:Y], slice(height - box[Y].stop, height - box[Y].start), slice(start, stop)
        self._rows.write(place, layouts.five_axes(data, "hw"))


def _pixels(image: Any, data: memoryview) -> Array:
    """Gives a picture's pixels as (H, W, C). Plain rows, as cameras write them, are a view of the file's bytes."""
    ((coding, _, offset, details),) = image.tile
    channels = _PLAIN_CHANNELS.get(details[0]) if coding == "raw" else None
    if not channels or details[1] < channels * image.width or offset + details[1] * image.height > len(data):
        return pillow.pixels_of(image)
    _, pitch, direction = details
    rows: Array = np.ndarray((image.height, image.width, channels), np.uint8, data, offset, (pitch, channels, 1))
    return rows[::direction, :, ::-1]
