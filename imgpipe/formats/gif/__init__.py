"""Reads and writes GIF pictures and animations. A block here is GIF's own: one record of the file."""

import io
import re
from collections.abc import Iterator
from typing import Any

from imgpipe.formats.shared import pillow
from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.palettes import are_greys, as_grey
from imgpipe.formats.shared.picture import Budget, Picture, WholePicture, cut_short, no_common_palette, upright
from imgpipe.formats.shared.timing import timed

_EXTENSION, _IMAGE, _TRAILER = b"!,;"
# An extension with no data, or only an application's name. Pillow would read past its end.
_EMPTY_EXTENSION = rb"!(?:.|\xff\x0b.{11})\0"


class Gif(WholePicture):
    """Handles GIF. Pillow decodes it and encodes a single plane; `gif_frames` writes colours and animations."""

    name = "gif"
    extensions = ("gif",)
    magic = (b"GIF87a", b"GIF89a")
    channels = (1, 2, 3, 4)
    side = 65535
    carries = ("palette", "durations")
    codec_seconds = 5e-9

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        from PIL.GifImagePlugin import GifImageFile

        blocks = list(_blocks(data))
        length = sum(map(len, blocks))
        readable = b"".join(block for block in blocks if not re.fullmatch(_EMPTY_EXTENSION, block, re.S))
        with GifImageFile(io.BytesIO(readable)) as image:
            if budget.wants_index:
                return _as_index(image, budget), length
            repeats = image.info.get("loop")
            count = sum(block[0] == _IMAGE for block in blocks[1:])  # Pillow would go through the file again
            is_opaque = "transparency" not in image.info and count == 1
            pixels, durations = pillow.frames_of(image, budget, count, None if is_opaque else "RGBA")
        durations = tuple(each or pillow.USUAL_DURATION for each in durations)  # as players show a delay of 0
        plays = 1 if repeats is None else repeats and repeats + 1
        colours = pixels if is_opaque or pixels[..., 3].min() < 255 else pixels[..., :3]
        is_grey = colours.shape[-1] > 1 and all(map(are_greys, _palettes(blocks)))
        metadata = Metadata(durations=durations, plays=plays, had_palette=len(pixels) == 1)
        return upright(as_grey(colours) if is_grey else colours, metadata, {}), length

    def encode(self, picture: Picture, output: Output) -> bytes:
        if picture.pixels.shape[0] == picture.pixels.shape[3] == 1:  # its values stay its numbers
            return pillow.saved(picture.pixels[0], "GIF", picture.metadata.palette, optimize=False)
        from imgpipe.formats.gif.gif_frames import write_gif

        return write_gif(picture.pixels, timed(picture, output).metadata, output.threads)


FORMAT = Gif()


def _as_index(image: Any, budget: Budget) -> Picture:
    """Reads a GIF as the numbers of its palette. It refuses an animation, whose frames may each have their own."""
    budget.check(image.width * image.height)
    if image.n_frames > 1:
        raise no_common_palette()
    numbers, palette = pillow.index_of(image)
    return upright(numbers[None], Metadata(palette=palette, has_classes=True), {})


def _palettes(blocks: list[memoryview]) -> Iterator[memoryview]:
    """Gives the palette of each frame, which is its own or else the file's."""
    for block in blocks[1:]:
        if block[0] == _IMAGE:
            yield block[10 : 10 + _palette_bytes(block[9])] or blocks[0][13:]


def _palette_bytes(flags: int) -> int:
    """Gives the length of the palette that a byte of flags announces, or 0 if it announces none."""
    return 3 << (flags & 7) + 1 if flags & 0x80 else 0


def _blocks(data: memoryview) -> Iterator[memoryview]:
    """Yields the header, and each of GIF's blocks up to the trailer, which alone shows that no frame is missing."""
    try:
        at, kind = 13 + _palette_bytes(data[10]), None
        yield data[:at]
        while kind != _TRAILER:
            start, kind = at, data[at]
            if kind in (_EXTENSION, _IMAGE):
                at += 2 if kind == _EXTENSION else 11 + _palette_bytes(data[at + 9])
                while data[at]:
                    at += 1 + data[at]
            at += 1
            yield data[start:at]
    except IndexError:
        raise cut_short() from None
