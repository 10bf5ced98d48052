"""GIF."""

from typing import Any

from imgpipe.formats import pillow
from imgpipe.formats.base import Output
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import Budget, Picture, WholePicture, cut_short, no_common_palette, upright

_EXTENSION, _IMAGE, _TRAILER = b"!,;"


class Gif(WholePicture):
    name = "gif"
    extensions = ("gif",)
    magic = (b"GIF87a", b"GIF89a")
    channels = (1,)
    has_frames = False
    side = 65535
    carries = ("palette",)
    codec_seconds = 5e-9

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        from PIL.GifImagePlugin import GifImageFile

        length = _length(data)
        with GifImageFile(pillow.as_file(data[:length])) as image:
            if budget.wants_index:
                return _as_index(image, budget), length
            repeats = image.info.get("loop")
            pixels, durations = pillow.frames_of(image, budget, "RGBA")
        plays = 1 if repeats is None else repeats and repeats + 1
        colours = pixels[..., :3] if pixels[..., 3].min() == 255 else pixels
        return upright(colours, Metadata(durations=durations, plays=plays, lossy=True), {}), length

    def encode(self, picture: Picture, output: Output) -> bytes:
        return pillow.saved(picture.pixels[0], "GIF", picture.metadata.palette, optimize=False)


FORMAT = Gif()


def _as_index(image: Any, budget: Budget) -> Picture:
    budget.check(image.width * image.height)
    if image.n_frames > 1:
        raise no_common_palette()
    numbers, palette = pillow.index_of(image)
    return upright(numbers[None], Metadata(palette=palette, lossy=True), {})


def _length(data: memoryview) -> int:
    """Walks to the trailer, which alone shows that no frame is missing."""

    def palette_bytes(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    try:
        at = 13 + palette_bytes(data[10])
        while (kind := data[at]) != _TRAILER:
            if kind in (_EXTENSION, _IMAGE):
                at += 2 if kind == _EXTENSION else 11 + palette_bytes(data[at + 9])
                while data[at]:
                    at += 1 + data[at]
            at += 1
    except IndexError:
        raise cut_short() from None
    return at + 1
