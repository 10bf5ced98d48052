"""Writes a GIF of colours, with a palette for each frame. Pillow's own animator would merge equal frames."""

import functools
import io
import itertools
import struct

import numpy as np

from imgpipe.formats.shared.colours import palette_bytes
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph.types import Array
from imgpipe.machine.tasks import each_result
from imgpipe.messages.notes import note

_COLOURS = 256
_LEAVE, _CLEAR = 1, 2
_HAS_PALETTE = 0x80
# Players show a shorter delay, in hundredths of a second, as one of 10.
_SHORTEST_DELAY, _LONGEST_DELAY = 2, 65535


def write_gif(pixels: Array, metadata: Metadata, threads: int) -> bytes:
    """Gives the file for (N, H, W, C) of uint8. A frame with up to 256 colours is exact, and others are reduced."""
    if metadata.palette:
        pixels = palette_bytes(metadata.palette)[:, :3].take(pixels[..., 0], 0, mode="clip")
    count, height, width, channels = pixels.shape
    has_alpha = channels in (2, 4)
    if has_alpha and ((pixels[..., -1] + np.uint8(1)) > 1).any():
        note("gif alpha", "a GIF's pixels are either clear or opaque, so alpha was rounded; write .png or .webp")
    pieces = [b"GIF89a", struct.pack("<HHBxx", width, height, 0x70)]
    if count > 1 and metadata.plays != 1:
        pieces.append(b"!\xff\x0bNETSCAPE2.0\3\1" + struct.pack("<Hx", min(max(metadata.plays - 1, 0), 65535)))
    # Where nothing is clear, a frame need only hold the box in which it differs from the one before.
    befores = [None, *([None] * (count - 1) if has_alpha else pixels[:-1])]
    frames = list(zip(pixels, befores, _delays(metadata.durations) if count > 1 else [0], strict=True))
    pieces += each_result(functools.partial(_frame, has_alpha=has_alpha), frames, threads)
    return b"".join([*pieces, b";"])


def _delays(durations: tuple[float, ...]) -> list[int]:
    """Turns milliseconds into hundredths of a second, whose rounding does not add up over the frames."""
    ends = [round(end / 10) for end in itertools.accumulate(durations, initial=0.0)]
    return [min(max(end - start, _SHORTEST_DELAY), _LONGEST_DELAY) for start, end in itertools.pairwise(ends)]


def _frame(given: tuple[Array, Array | None, int], has_alpha: bool) -> bytes:
    """Gives the blocks of one frame, from its pixels, any that it is drawn over, and its delay."""
    frame, before, delay = given
    top = left = 0
    if before is not None:
        changed = (frame != before).any(2)
        changed[0, 0] |= not changed.any()
        rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0))
        top, left, frame = rows[0], columns[0], frame[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    colours = np.broadcast_to(frame[..., : frame.shape[2] - has_alpha], (*frame.shape[:2], 3))
    is_clear = frame[..., -1] < 128 if has_alpha else np.zeros(frame.shape[:2], bool)
    needs_clear = bool(is_clear.any())
    numbers, palette = _indexed(colours[~is_clear], _COLOURS - needs_clear)
    indexed = np.full(is_clear.shape, len(palette) % _COLOURS, np.uint8)
    indexed[~is_clear] = numbers
    # Readers clear a frame to transparency only if it has such a colour, so it gets one wherever there is room.
    has_clear = has_alpha and len(palette) < _COLOURS
    bits = max((len(palette) + has_clear - 1).bit_length(), 1)
    flags = (_CLEAR if has_alpha else _LEAVE) << 2 | has_clear
    return b"".join(
        [
            b"!\xf9\4" + struct.pack("<BHBx", flags, delay, len(palette) * has_clear),
            b"," + struct.pack("<4HB", left, top, *indexed.shape[::-1], _HAS_PALETTE | bits - 1),
            (palette.tobytes() + colours[is_clear][:1].tobytes()).ljust(3 << bits, b"\0"),
            _coded(indexed),
        ]
    )


def _indexed(colours: Array, most: int) -> tuple[Array, Array]:
    """Gives the palette number of each of these (count, 3) colours, and a palette of at most `most`."""
    from PIL import Image

    if not len(colours):
        return np.zeros(0, np.uint8), colours
    image = Image.fromarray(colours[None])
    if found := image.getcolors(most):
        palette = np.array(sorted(colour for _, colour in found), np.uint8)
        weights = np.array([1 << 16, 1 << 8, 1], np.int32)
        return np.searchsorted(palette @ weights, colours @ weights), palette
    reduced = image.quantize(most, Image.Quantize.MEDIANCUT)
    return np.asarray(reduced)[0], np.array(reduced.getpalette(), np.uint8).reshape(-1, 3)[:most]


def _coded(numbers: Array) -> bytes:
    """Gives the LZW blocks of a frame, cut from the file that Pillow writes of it."""
    from PIL import Image

    Image.fromarray(numbers).save(stream := io.BytesIO(), "GIF", optimize=False, interlace=False)
    header, palette, descriptor = 13, 3 * _COLOURS, 10
    return stream.getvalue()[header + palette + descriptor : -1]
