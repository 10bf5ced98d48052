"""Tells the quality at which a lossy picture was coded, from the quantisers in its header."""

import bisect
import functools
import math
from collections.abc import Sequence

import numpy as np

from imgpipe.graph.types import ceil_div

# For a file that is lossy, but does not show how much so.
UNTOLD = 95

# The tables for brightness and for colour in annex K of the JPEG standard, which libjpeg scales.
_JPEG_TABLES = (
    "16 11 10 16 24 40 51 61  12 12 14 19 26 58 60 55  14 13 16 24 40 57 69 56  14 17 22 29 51 87 80 62 "
    "18 22 37 56 68 109 103 77  24 35 55 64 81 104 113 92  49 64 78 87 103 121 120 101  72 92 95 98 112 100 103 99",
    "17 18 24 47 99 99 99 99  18 21 26 66 99 99 99 99  24 26 56 99 99 99 99 99  47 66" + " 99" * 38,
)
_SEQUENCE_HEADER, _FRAME_HEADER, _FRAME = 1, 3, 6
# AV1 quantisers, and the qualities that give them in libavif 1.4. Earlier versions code these a little finer.
_AVIF_QUALITIES = ((4, 99), (16, 95), (32, 90), (48, 85), (76, 75), (148, 50), (196, 30), (236, 10), (255, 1))


@functools.lru_cache(maxsize=64)
def of_jpeg(tables: Sequence[Sequence[int]]) -> int:
    """Gives libjpeg's least quality that is as fine as these tables, both overall and in the low frequencies.

    They are those of brightness and of any colours, each as a tuple in row order.
    """
    usual = [np.array(text.split(), int).reshape(8, 8) for text in _JPEG_TABLES]

    def is_as_fine(quality: int) -> bool:
        percent = 5000 // quality if quality < 50 else 200 - 2 * quality
        for number, table in enumerate(tables):
            excess = ((usual[min(number, 1)] * percent + 50) // 100).clip(1, 255) - np.reshape(table, (8, 8))
            if excess.sum() > 0 or excess[:4, :4].sum() > 0:
                return False
        return True

    return 1 + bisect.bisect_left(range(1, 100), True, key=is_as_fine)


class _Bits:
    """Reads numbers from the highest bit down. Past the end, all bits are 0."""

    def __init__(self, data: memoryview) -> None:
        self._bits = iter(np.unpackbits(np.frombuffer(data[:64], np.uint8)).tolist())

    def _bit(self) -> int:
        return int(next(self._bits, 0))

    def take(self, count: int = 1) -> int:
        """Reads a number of `count` bits."""
        return functools.reduce(lambda number, _: 2 * number + self._bit(), range(count), 0)

    def signed_if_flagged(self, count: int) -> int:
        """Reads a flag and, if that is set, `count` bits and a sign. Otherwise the number is 0."""
        return self.take(count) * (-1) ** self.take() if self.take() else 0


class _CodedBits(_Bits):
    """Reads bits of even odds from VP8's arithmetic code, as section 7 of RFC 6386 defines it."""

    def __init__(self, data: memoryview) -> None:
        self._plain = _Bits(data)
        self._value, self._range = self._plain.take(8), 255

    def _bit(self) -> int:
        split = (self._range + 1) // 2
        bit = int(self._value >= split)
        self._value, self._range = (self._value - split, self._range - split) if bit else (self._value, split)
        while self._range < 128:
            self._value, self._range = 2 * self._value + self._plain.take(), 2 * self._range
        return bit


def of_vp8(frame: memoryview) -> int:
    """Gives libwebp's quality for a key frame. Its segments' shares are not known, so the finest counts most."""
    bits, segments, is_absolute = _CodedBits(frame[10:]), [0], False
    bits.take(2)  # the colour space and clamping
    if bits.take():
        has_map, has_data = bits.take(), bits.take()
        if has_data:
            is_absolute = bool(bits.take())
            segments = [bits.signed_if_flagged(7) for _ in range(4)]
            for _ in range(4):  # their loop filters
                bits.signed_if_flagged(6)
        for _ in range(3 * has_map):
            bits.take(8 * bits.take())
    bits.take(10)  # the loop filter
    for _ in range(8 if bits.take() and bits.take() else 0):
        bits.signed_if_flagged(6)
    bits.take(2)  # the number of partitions
    quantiser = (sum(segments) / len(segments) + min(segments)) / 2 + (0 if is_absolute else bits.take(7))
    fineness = (1 - min(max(quantiser, 0), 127) / 127) ** 3
    return max(math.ceil(150 * fineness if fineness < 0.5 else 50 * (fineness + 1)), 1)


def av1_quantiser(stream: memoryview) -> int | None:
    """Gives the base quantiser of a still AV1 picture, from 0 (lossless) to 255. None if it has a video's headers."""
    units, at = dict[int, memoryview](), 0
    while at < len(stream) and stream[at] & 2 and not units.keys() & {_FRAME, _FRAME_HEADER}:
        kind, length, at = stream[at] >> 3 & 15, 0, at + 1 + (stream[at] >> 2 & 1)
        for place, byte in enumerate(stream[at : at + 8]):
            length, at = length | (byte & 127) << 7 * place, at + 1
            if byte < 128:
                break
        units[kind], at = stream[at : at + length], at + length
    frame = units.get(_FRAME) or units.get(_FRAME_HEADER)
    if not frame or not (sequence := _Bits(units.get(_SEQUENCE_HEADER, stream[:0]))).take(5) & 1:
        return None
    sequence.take(5)  # the level
    width, height = (sequence.take(count) + 1 for count in (sequence.take(4) + 1, sequence.take(4) + 1))
    superblock, may_be_scaled = 64 << sequence.take(), sequence.take(3) & 1
    bits = _Bits(frame)
    has_screen_tools = bits.take(2) & 1
    bits.take(has_screen_tools)
    if may_be_scaled and bits.take():
        return None
    bits.take(32 * bits.take() + has_screen_tools)  # a size for display, and whether blocks may be copied
    return (
        bits.take(8)
        if _skip_tiles(bits, ceil_div(width, superblock), ceil_div(height, superblock), superblock)
        else None
    )


def _skip_tiles(bits: _Bits, columns: int, rows: int, superblock: int) -> bool:
    """Reads past the tiles of a frame, and tells whether it could: they must be of even size."""

    def halvings(count: int, most: int = 1) -> int:
        return (ceil_div(count, most) - 1).bit_length()

    def raised(least: int, count: int) -> int:
        while least < halvings(min(count, 64)) and bits.take():
            least += 1
        return least

    if not bits.take():
        return False
    across = raised(halvings(columns, 4096 // superblock), columns)
    down = raised(max(halvings(columns * rows, 4096 * 2304 // superblock**2) - across, 0), rows)
    bits.take(across + down + 2 if across + down else 0)
    return True


def of_av1(quantiser: int) -> int:
    """Gives libavif's least quality that has a quantiser as fine as this. It stays under 100, which is lossless."""
    quantisers, qualities = zip(*_AVIF_QUALITIES, strict=True)
    return math.ceil(float(np.interp(quantiser, quantisers, qualities)))
