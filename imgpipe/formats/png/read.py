"""Reads PNG and APNG. Libraries see only each frame's pixels: they limit text, and some versions blend wrongly."""

import functools
import io
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from imgpipe.formats.png.chunks import METRES_AN_INCH, SIGNATURE, chunk, chunks
from imgpipe.formats.png.texts import read_descriptions
from imgpipe.formats.shared import pillow
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.logs import silenced
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.palettes import PNG_CLASSES, are_greys, as_grey
from imgpipe.formats.shared.picture import Budget, Picture, cut_short, like, no_common_palette
from imgpipe.graph.types import Array
from imgpipe.messages.notes import note

_GREY, _PALETTE = 0, 3
# By colour type. Palettes are left to Pillow.
_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}
# Only past this do Pillow's copies matter.
_LARGE_PIXELS = 1 << 18
_CLEAR, _RESTORE = 1, 2
_COLOUR_CHUNKS = (b"cICP", b"mDCV", b"cLLI", b"sRGB", b"gAMA", b"cHRM")
# sRGB's, which readers assume anyway.
_USUAL_COLOUR = {b"gAMA": (45455,), b"cHRM": (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)}


class _Control(NamedTuple):
    """Holds an fcTL chunk, which says where a frame of an animation lies, and how and for how long it is shown."""

    sequence: int
    width: int
    height: int
    left: int = 0
    top: int = 0
    delay: int = 0
    delay_unit: int = 0
    disposal: int = 0
    blends: int = 0


_Frame = tuple[_Control, list[bytes | memoryview]]


def read_png(data: memoryview, budget: Budget) -> tuple[Picture, int]:
    """Reads the picture or animation that `data` starts with, and gives it with its length in bytes."""
    found = list(chunks(data))
    first = {kind: content for kind, content, _ in reversed(found)}
    if b"IDAT" not in first:
        raise cut_short()
    header = first[b"IHDR"]
    width, height = struct.unpack_from(">II", header)
    count, plays = struct.unpack(">II", first[b"acTL"]) if b"acTL" in first else (1, 0)
    budget.check(width * height * max(count, 1))

    frames = _frames(found, count if b"acTL" in first else 0, _Control(0, width, height))
    palette = [whole for kind, _, whole in found if kind in (b"PLTE", b"tRNS")]
    files = (_plain_file(header, control, [*palette, *pieces]) for control, pieces in frames[: max(count, 1)])
    has_palette, has_classes = header[9] == _PALETTE, PNG_CLASSES in first
    is_grey = has_palette and are_greys(first[b"PLTE"])
    if has_palette and (budget.wants_index or (has_classes and not budget.palette and len(frames) == 1)):
        if len(frames) > 1:
            raise no_common_palette()
        (pixels, classes), fill = _as_index(next(files)), None
    else:
        controls, is_put_off = [each for each, _ in frames], budget.headers_only or width * height > _LARGE_PIXELS
        (pixels, fill), classes = _colours(header, controls, files, b"tRNS" in first, is_put_off), b""
        pixels = as_grey(pixels) if is_grey else pixels

    if b"IEND" not in first:
        note("end", "the PNG lacks its end, though all of its pixels are there; get a whole copy")
    durations = tuple(1000 * control.delay / (control.delay_unit or 100) for control, _ in frames)
    length = len(SIGNATURE) + sum(len(whole) for _, _, whole in found) if b"IEND" in first else len(data)
    described = read_descriptions(each[:2] for each in found)
    metadata = _metadata(first, described.icc)._replace(
        durations=durations, plays=plays, iptc=described.iptc, texts=described.texts, palette=classes
    )
    metadata = metadata._replace(
        has_classes=bool(classes) or (has_classes and not has_palette),
        had_palette=has_palette and not classes and len(frames) == 1,
    )
    return pillow.described(pixels, metadata, described._asdict())._replace(fill=fill), length


def _frames(found: list[tuple[bytes, memoryview, memoryview]], count: int, whole_picture: _Control) -> list[_Frame]:
    """Gives each frame's control, and its chunks of pixels as IDAT. A `count` of 0 says that it is no animation."""
    still: list[bytes | memoryview] = []
    frames: list[_Frame] = []
    for kind, content, whole in found:
        if kind == b"fcTL":
            frames.append((_Control(*struct.unpack(">5I2H2B", content)), []))
        elif kind == b"IDAT":
            (frames[-1][1] if frames else still).append(whole)
        elif kind == b"fdAT":
            frames[-1][1].extend(chunk(b"IDAT", content[4:]))
    if len(frames) < count:
        raise cut_short()
    return frames if count else [(whole_picture, still or frames[0][1])]


def _colours(
    header: memoryview, controls: list[_Control], files: Iterator[bytes], has_key: bool, is_put_off: bool
) -> tuple[Array, Callable[[], object] | None]:
    """Gives the pixels as (N, H, W, C), and a function that fills them if they are to be decoded later."""
    width, height, bits, colour_type = struct.unpack_from(">IIBB", header)
    if len(controls) > 1:
        return _composited(width, height, controls, (_decoded(header, each) for each in files)), None
    if colour_type == _PALETTE and is_put_off:  # its numbers may be read instead
        pixels = np.empty((1, controls[0].height, controls[0].width, 4 if has_key else 3), np.uint8)
        plain = next(files)
        return pixels, lambda: np.copyto(pixels[0], _decoded(header, plain))
    channels = _CHANNELS.get(colour_type)
    if not channels or bits not in (8, 16) or has_key or not is_put_off:
        return _decoded(header, next(files))[None], None
    pixels = np.empty((1, controls[0].height, controls[0].width, channels), f"uint{bits}")
    return pixels, functools.partial(_by_libpng, next(files), pixels[0] if channels > 1 else pixels[0, ..., 0])


def _plain_file(header: memoryview, control: _Control, pieces: list[bytes | memoryview]) -> bytes:
    """Makes a still PNG of one frame's chunks, with nothing else that a library could refuse."""
    sized = struct.pack(">II", control.width, control.height) + header[8:]
    return b"".join([SIGNATURE, *chunk(b"IHDR", sized), *pieces, *chunk(b"IEND", b"")])


def _by_libpng(plain: bytes, out: Array | None = None) -> Array:
    import imagecodecs

    with silenced("imagecodecs"):  # libpng remarks on every interlaced file
        return np.atleast_3d(imagecodecs.png_decode(plain, out=out))


def _decoded(header: memoryview, plain: bytes) -> Array:
    """Decodes a file from `_plain_file` with the library that gets its kind of pixels right."""
    bits, colour_type = header[8:10]
    if bits == 16 or (bits < 8 and colour_type == _GREY):  # Pillow cuts the one to 8 bits, and misses the other's key
        return _by_libpng(plain)
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(io.BytesIO(plain)) as image:
        return pillow.pixels_of(image)


def _as_index(plain: bytes) -> tuple[Array, bytes]:
    """Decodes a file from `_plain_file` to the numbers of its palette, and gives those and the palette."""
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(io.BytesIO(plain)) as image:
        numbers, palette = pillow.index_of(image)
    return numbers[None], palette


def _composited(width: int, height: int, controls: list[_Control], decoded: Any) -> Array:
    """Draws an animation's frames onto a canvas in turn, and gives each state that a viewer shows."""
    shown: list[Array] = []
    for control, frame in zip(controls, decoded, strict=False):
        if not shown:
            canvas = np.zeros((height, width, frame.shape[2]), frame.dtype)
        region = slice(control.top, control.top + control.height), slice(control.left, control.left + control.width)
        shown.append(canvas.copy())
        shown[-1][region] = _over(frame, canvas[region]) if control.blends and frame.shape[2] in (2, 4) else frame
        if control.disposal != _RESTORE:
            canvas[region] = 0 if control.disposal == _CLEAR else shown[-1][region]
    return np.stack(shown)


def _over(top: Array, bottom: Array) -> Array:
    """Blends `top` over `bottom`. The last channel of each is alpha, by which its colours are not multiplied."""
    white = np.iinfo(top.dtype).max
    front = top[..., -1:] / white
    back = bottom[..., -1:] / white * (1 - front)
    colours = (top[..., :-1] * front + bottom[..., :-1] * back) / np.where(front == 0, 1, front + back)
    return np.where(front == 0, bottom, like(np.concatenate([colours, (front + back) * white], 2), top))


def _metadata(first: dict[bytes, memoryview], icc: bytes | None) -> Metadata:
    """Reads the resolution and the colour space from the `first` chunk of each kind."""
    resolution = first.get(b"pHYs", b"")
    across, down, in_metres = struct.unpack(">IIB", resolution) if len(resolution) == 9 else (0, 0, 0)
    unusual = b"cICP" in first or any(
        kind in first and first[kind] != struct.pack(f">{len(usual)}I", *usual) for kind, usual in _USUAL_COLOUR.items()
    )
    return Metadata(
        coding=Coding(is_one_bit=first[b"IHDR"][8] == 1),
        icc=icc,
        dpi=(across * METRES_AN_INCH, down * METRES_AN_INCH) if in_metres else None,
        colour_chunks=tuple((kind, bytes(first[kind])) for kind in _COLOUR_CHUNKS if kind in first),
        has_usual_colour=not unusual or bool(icc) or b"sRGB" in first,
    )
