"""Passes pixels to and from Pillow. Its format classes are used directly, so its global pixel limit stays as it is."""

import io
from typing import Any

import numpy as np

from imgpipe.formats.shared.colours import palette_bytes, palette_of
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import Budget, Picture, different_sizes, upright
from imgpipe.graph.types import Array
from imgpipe.messages.notes import note

# How long a frame shows, in milliseconds, if its file does not say.
USUAL_DURATION = 100


def as_file(data: memoryview) -> io.BytesIO:
    """Wraps data as a file for Pillow. `BytesIO` shares bytes but copies a view, so it gets the bytes where it can."""
    return io.BytesIO(data.obj if isinstance(data.obj, bytes) and len(data.obj) == len(data) else data)


def pixels_of(image: Any, mode: str | None = None) -> Array:
    """Gives the current frame as (H, W, C): grey or RGB, with alpha if it has any transparency."""
    if mode is None:
        keyed = "transparency" in image.info or (image.mode == "P" and image.palette.mode == "RGBA")
        grey, alpha = image.mode in ("1", "L", "LA"), keyed or image.mode in ("LA", "RGBA", "PA", "RGBa")
        mode = ("L" if grey else "RGB") + ("A" if alpha else "")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def index_of(image: Any) -> tuple[Array, bytes]:
    """Gives a palette picture's class numbers as (H, W, 1), and its palette."""
    numbers = np.atleast_3d(np.asarray(image))
    if image.mode == "1":  # Pillow drops a palette that is just the greys in order, and gives mode 1 or L
        return (numbers != 0).astype(np.uint8), palette_of(np.array([[0] * 3, [255] * 3], np.uint8))
    if image.mode == "L":
        return numbers, palette_of(np.arange(256, dtype=np.uint8).repeat(3).reshape(-1, 3))
    entries = np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)
    clear = image.info.get("transparency", b"")
    alphas = bytes([255] * clear + [0]) if isinstance(clear, int) else clear
    entries[: len(alphas), 3] = list(alphas[: len(entries)])
    return numbers, palette_of(entries)


def frames_of(image: Any, budget: Budget, count: int, mode: str | None = None) -> tuple[Array, tuple[float, ...]]:
    """Decodes `count` frames, composited, and gives them as (N, H, W, C) with the milliseconds for which each shows."""
    budget.check(image.width * image.height)
    frames, durations = [], []
    for index in range(count):
        image.seek(index)
        budget.check(image.width * image.height * count)
        frames.append(pixels_of(image, mode))
        durations.append(image.info.get("duration", USUAL_DURATION))
    if len({frame.shape for frame in frames}) > 1:
        raise different_sizes()
    return np.stack(frames) if len(frames) > 1 else frames[0][None], tuple(durations)


def described(pixels: Array, metadata: Metadata, info: dict[Any, Any], *, is_upright: bool = False) -> Picture:
    """Gives the picture turned as its EXIF or XMP says. Damaged EXIF is left out with a note, and the pixels kept."""
    try:
        return upright(pixels, metadata, info, is_upright=is_upright)
    except Exception:  # Pillow raises errors of every kind
        note_damaged("EXIF")
        return upright(pixels, metadata, {"xmp": info.get("xmp")}, is_upright=is_upright)


def note_damaged(what: str) -> None:
    """Gives a note that a block of metadata, such as EXIF, was left out because it is damaged."""
    note("metadata", f"left out {what} that is damaged; mend it with exiftool -all= -tagsfromfile @ -all:all")


def saved(frame: Array, name: str, palette: bytes = b"", /, **options: Any) -> bytes:
    """Encodes an (H, W, C) frame in the format that Pillow calls `name`. Options that are None are left out."""
    from PIL import Image

    stream = io.BytesIO()
    given = {key: value for key, value in options.items() if value is not None}
    image = Image.fromarray(frame if frame.shape[2] > 1 else frame[..., 0])
    if palette:
        image.putpalette(palette_bytes(palette)[:, :3].tobytes())
    image.save(stream, name, **given)
    return stream.getvalue()
