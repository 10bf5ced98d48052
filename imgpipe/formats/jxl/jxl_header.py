"""Reads and rewrites the header of a JPEG XL stream (ISO 18181-1).

imagecodecs neither tells its facts nor lets us set its colours.
"""

import struct
from typing import NamedTuple

from imgpipe.formats.shared.colours import SRGB
from imgpipe.graph.colour_spaces import SRGB_PRIMARIES

_SIGNATURE_BITS = 16
_READ_BYTES = 1 << 12
_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
# A number has two bits that choose among four forms. Each form is an offset, and a count of bits to add to it.
_Forms = tuple[tuple[int, int], ...]
_SIDE = (1, 9), (1, 13), (1, 18), (1, 30)
_ENUM = (0, 0), (1, 0), (2, 4), (18, 6)
_COORDINATE = (0, 19), (1 << 19, 19), (1 << 20, 20), (1 << 21, 21)
_RGB, _GREY, _XYB = 0, 1, 2
_ALPHA, _SPOT, _MOSAIC = 0, 2, 5
_D65, _CUSTOM, _RELATIVE_INTENT = 1, 2, 1
# Display P3 is 12 in H.273. Here it is the primaries of DCI, 11, with the white point D65.
_DISPLAY_P3, _DCI = 12, 11
PRIMARIES, CURVES = (SRGB_PRIMARIES, 9, _DISPLAY_P3), (1, 8, 13, 16, 17, 18)
# Tone mapping is the intensity target and the darkest level as float16, a flag, and one more level.
_TONE_MAPPING_BITS = 49
_UNSTATED_NITS, _USUAL_NITS = 255, {16: 10000, 18: 1000}
_UNSTATED_TONE_MAPPING = struct.pack("<e5x", _UNSTATED_NITS)


class Header(NamedTuple):
    """Holds what a stream's header says, and where its fields lie, in bits from the stream's start."""

    height: int
    width: int
    size_end: int
    """The place of the first bit after the height and the width."""
    colours: tuple[int, int] | None = SRGB
    """Its primaries and transfer curve, numbered as in H.273. None for a profile, or others that have no numbers."""
    is_grey: bool = False
    colour_bits: tuple[int, int] | None = None
    """Where the fields for the colours start and end. None if all is as usual, or there are extra fields."""
    tone_mapping: bytes = _UNSTATED_TONE_MAPPING
    is_lossy: bool = True
    """Whether its colours are stored as XYB, as only lossy coding does."""
    bits: int = 8
    """The bits of each sample."""


class _Bits:
    """Reads the fields of a stream's start in turn, lowest bit first."""

    def __init__(self, stream: bytes | memoryview, position: int = _SIGNATURE_BITS) -> None:
        self._all, self.position = int.from_bytes(stream[:_READ_BYTES], "little"), position

    def take(self, count: int) -> int:
        self.position += count
        return self._all >> (self.position - count) & ((1 << count) - 1)

    def number(self, forms: _Forms) -> int:
        """Reads a number whose first two bits choose one of four `forms`."""
        offset, count = forms[self.take(2)]
        return offset + self.take(count)


def read_header(stream: bytes | memoryview) -> Header:
    """Reads the header from the start of a bare stream, without any container."""
    bits = _Bits(stream)
    height, width = _size(bits)
    size_end = bits.position
    is_all_usual = bits.take(1)
    if is_all_usual:
        return Header(height, width, size_end)
    has_extra_fields = bits.take(1)
    if has_extra_fields:
        _skip_extra_fields(bits)
    depth = _depth(bits)
    bits.take(1)  # whether 16 bits are enough inside
    for _ in range(bits.number(((0, 0), (1, 0), (2, 4), (1, 12)))):
        _skip_extra_channel(bits)
    is_lossy = bool(bits.take(1))
    start = bits.position
    colours, is_grey = _colours(bits)
    header = Header(height, width, size_end, colours, is_grey, None if has_extra_fields else (start, bits.position))
    header = header._replace(is_lossy=is_lossy, bits=depth)
    if not has_extra_fields or bits.take(1):  # the bit says that the tone mapping is as usual
        return header
    return header._replace(tone_mapping=bits.take(_TONE_MAPPING_BITS).to_bytes(len(header.tone_mapping), "little"))


def _size(bits: _Bits) -> tuple[int, int]:
    """Reads a height and a width."""
    is_small = bits.take(1)

    def side() -> int:
        return 8 * (bits.take(5) + 1) if is_small else bits.number(_SIDE)

    height, ratio = side(), _RATIOS[bits.take(3)]
    return height, height * ratio[0] // ratio[1] if ratio else side()


def _skip_extra_fields(bits: _Bits) -> None:
    bits.take(3)  # the orientation
    if bits.take(1):  # a size to show it at
        _size(bits)
    if bits.take(1):  # a preview's size
        forms = ((16, 0), (32, 0), (1, 5), (33, 9)) if bits.take(1) else ((1, 6), (65, 8), (321, 10), (1345, 12))
        bits.number(forms)
        if not bits.take(3):
            bits.number(forms)
    if bits.take(1):  # an animation's rate and loops
        bits.number(((100, 0), (1000, 0), (1, 10), (1, 30)))
        bits.number(((1, 0), (1001, 0), (1, 8), (1, 10)))
        bits.number(((0, 0), (0, 3), (0, 16), (0, 32)))
        bits.take(1)


def _depth(bits: _Bits) -> int:
    """Reads the bits of a sample."""
    is_float = bits.take(1)
    depth = bits.number(((32, 0), (16, 0), (24, 0), (1, 6)) if is_float else ((8, 0), (10, 0), (12, 0), (1, 6)))
    if is_float:
        bits.take(4)  # those of its exponent
    return depth


def _skip_extra_channel(bits: _Bits) -> None:
    is_usual_alpha = bits.take(1)
    if is_usual_alpha:
        return
    kind = bits.number(_ENUM)
    _depth(bits)
    bits.number(((0, 0), (3, 0), (4, 0), (1, 3)))  # its subsampling
    bits.take(8 * bits.number(((0, 0), (0, 4), (16, 5), (48, 10))))  # its name
    bits.take({_ALPHA: 1, _SPOT: 64}.get(kind, 0))
    if kind == _MOSAIC:
        bits.number(((1, 0), (0, 2), (3, 4), (19, 8)))


def _colours(bits: _Bits) -> tuple[tuple[int, int] | None, bool]:
    """Reads the primaries and curve, as `Header.colours` has them, and whether the picture is grey."""
    is_srgb = bits.take(1)
    if is_srgb:
        return SRGB, False
    has_profile, space = bits.take(1), bits.number(_ENUM)
    if has_profile or space not in (_RGB, _GREY):
        return None, space == _GREY
    white_point = _named_or_custom(bits, coordinates=2)
    primaries = SRGB_PRIMARIES if space == _GREY else _named_or_custom(bits, coordinates=6)
    has_gamma = bits.take(1)
    curve = bits.take(24) if has_gamma else bits.number(_ENUM)
    bits.number(_ENUM)  # the rendering intent
    primaries = _DISPLAY_P3 if primaries == _DCI else primaries
    is_named = white_point == _D65 and primaries in PRIMARIES and not has_gamma and curve in CURVES
    return (primaries, curve) if is_named else None, space == _GREY


def _named_or_custom(bits: _Bits, *, coordinates: int) -> int:
    """Reads the number of a white point or of primaries, and skips the `coordinates` that follow a custom one."""
    if (name := bits.number(_ENUM)) == _CUSTOM:
        for _ in range(coordinates):
            bits.number(_COORDINATE)
    return name


def usual_tone_mapping(curve: int) -> bytes:
    """Gives the levels of light that libjxl states for this transfer curve: an intensity target, and zeros."""
    return struct.pack("<e5x", _USUAL_NITS.get(curve, _UNSTATED_NITS))


def with_colours(stream: bytes, colours: tuple[int, int], tone_mapping: bytes) -> bytes:
    """Makes a stream that imagecodecs wrote state other primaries, another transfer curve and other levels of light."""
    header = read_header(stream)
    if (header.colours, header.tone_mapping) == (colours, tone_mapping):
        return stream
    bits = _Bits(stream, 0)
    fields = [(bits.take(header.size_end), header.size_end), (0, 1)]
    # Levels of light are an extra field. The others say: upright, with no size to show it at, preview or animation.
    states_light = tone_mapping != _UNSTATED_TONE_MAPPING
    fields += [(1, 1), (0, 6)] if states_light else [(0, 1)]
    if header.colour_bits is None:  # one bit said that all is usual, and now each thing has to be said
        # 8-bit integers that fit 16 bits inside, no extra channels, stored as XYB.
        fields += [(0, 1), (0, 2), (1, 1), (0, 2), (1, 1)]
        end = header.size_end + 2
    else:
        bits.take(2)  # that not all is usual, and that there are no extra fields
        count = header.colour_bits[0] - bits.position
        fields.append((bits.take(count), count))
        end = header.colour_bits[1] + 3
    names = [_GREY, _D65] if header.is_grey else [_RGB, _D65, _DCI if colours[0] == _DISPLAY_P3 else colours[0]]
    fields += [(0, 2), *map(_enum, names), (0, 1), _enum(colours[1]), _enum(_RELATIVE_INTENT)]
    fields += [(0, 1), (int.from_bytes(tone_mapping, "little"), _TONE_MAPPING_BITS)] if states_light else []
    # Three bits say that there are no extensions and no special transform. Frames start at a byte.
    written = length = 0
    for value, count in (*fields, (0, 2), (1, 1)):
        written, length = written | value << length, length + count
    return written.to_bytes((length + 7) // 8, "little") + stream[(end + 7) // 8 :]


def _enum(value: int) -> tuple[int, int]:
    """Gives the bits that stand for a value of an enumeration, and their count."""
    form = max(index for index, (offset, _) in enumerate(_ENUM) if offset <= value)
    offset, count = _ENUM[form]
    return form | (value - offset) << 2, 2 + count
