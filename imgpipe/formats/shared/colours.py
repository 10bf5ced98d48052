"""Reads and converts palettes, the colours of channels, and colour spaces, as `Metadata` holds them."""

import struct

import numpy as np

from imgpipe.formats.shared.base import Input, colour_count
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph import layout as layouts
from imgpipe.graph.colour_spaces import SRGB_CURVE, SRGB_PRIMARIES, UNSPECIFIED, Space, in_srgb, needs_tone_mapping
from imgpipe.graph.types import CHANNEL, UINT8, UINT16, Array, Box, replaced, white
from imgpipe.storage.boxes import Derived, Empty, Reader

SRGB = SRGB_PRIMARIES, SRGB_CURVE
_CICP = b"cICP"
# From 8 bits to 16.
_WIDENING = 257
# PNG states a gamma and chromaticities in these units.
_PNG_UNIT = 100_000


def ramp_to(colour: bytes) -> bytes:
    """Gives a channel's table of colours, from black to this red, green and blue."""
    return (np.outer(list(colour), range(256)) // 255).astype(UINT8).tobytes()


def brightest(table: bytes) -> bytes:
    """Gives the last red, green and blue of a channel's table of colours."""
    return table[255::256]


def palette_of(entries: Array) -> bytes:
    """Packs rows of RGB or RGBA, as uint8 or uint16, as `Metadata.palette` holds them."""
    wide = entries.astype(UINT16) * (_WIDENING if entries.dtype == UINT8 else 1)
    return np.pad(wide, ((0, 0), (0, 4 - entries.shape[1])), constant_values=65535).tobytes()


def palette_entries(palette: bytes, count: int) -> Array:
    """Gives `count` rows of a palette as RGBA in uint16. Those that the palette lacks are black."""
    entries = np.frombuffer(palette, UINT16).reshape(-1, 4)[:count]
    return np.concatenate([entries, np.tile(np.array([0, 0, 0, 65535], UINT16), (count - len(entries), 1))])


def palette_bytes(palette: bytes) -> Array:
    """Gives a palette as 256 rows of RGBA in uint8."""
    return (palette_entries(palette, 256) >> 8).astype(UINT8)


def with_colour_space(metadata: Metadata, primaries: int, curve: int) -> Metadata:
    """Records primaries and a transfer curve by their cICP numbers, unless they are sRGB's, which readers assume."""
    if primaries in (SRGB_PRIMARIES, UNSPECIFIED) and curve in (SRGB_CURVE, UNSPECIFIED):
        return metadata
    is_rgb, has_full_range = 0, 1
    return metadata._replace(colour_chunks=((_CICP, bytes([primaries, curve, is_rgb, has_full_range])),))


def colour_space(metadata: Metadata) -> tuple[int, int] | None:
    """Gives the cICP numbers of the primaries and the transfer curve, if they are stated for the full range."""
    chunk = dict(metadata.colour_chunks).get(_CICP, b"")
    return (chunk[0], chunk[1]) if chunk[2:] == b"\0\1" else None


def space_of(source: Input) -> Space | None:
    """Gives the colour space of an input's pixels. A colour picture that names none is sRGB, and an array has none."""
    if not source.format.picture or source.metadata.palette:
        return None
    count = colour_count(source.shape.channels, source.has_alpha)
    is_colour_picture = count == 3 and not source.has_bands and source.type.kind == "u"
    return stated_space(source.metadata, count) or (Space() if is_colour_picture else None)


def stated_space(metadata: Metadata, channels: int) -> Space | None:
    """Gives the space that metadata states for this many colour channels, in the order of rank that PNG lays down."""
    if channels not in (1, 3):
        return None
    if (numbers := colour_space(metadata)) and (named := Space.of_numbers(channels, *numbers)):
        return named
    if metadata.icc:
        return space if (space := Space.of_profile(metadata.icc)).channels == channels else None
    chunks = dict(metadata.colour_chunks)
    if metadata.has_usual_colour or len(chunks.get(b"cHRM", b"")) != 32:
        return None
    chromaticities = tuple(number / _PNG_UNIT for number in struct.unpack(">8I", chunks[b"cHRM"]))
    if np.allclose(chromaticities, Space().chromaticities, atol=1e-3):
        return None
    inverse_gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / _PNG_UNIT
    return Space(channels, b"", chromaticities, 1 / inverse_gamma if inverse_gamma else None)


def without_space(metadata: Metadata) -> Metadata:
    """Gives the metadata of pixels that have become sRGB, which readers assume where nothing is said."""
    return metadata._replace(icc=None, colour_chunks=(), has_usual_colour=False, tone_mapping=b"")


def palette_in_srgb(palette: bytes, space: Space) -> bytes:
    entries = np.frombuffer(palette, UINT16).reshape(-1, 4)
    return palette_of(np.concatenate([in_srgb(entries[:, :3], space, 65535), entries[:, 3:]], 1))


def in_one_space(files: list[Input]) -> list[Input]:
    """Converts the files of a stack to sRGB, unless they all have the same colour space."""
    spaces = [space_of(file) for file in files]
    if len(set(spaces)) == 1:
        return files
    converted = []
    for file, space in zip(files, spaces, strict=True):
        if space and space.hdr:
            raise needs_tone_mapping(space, "and those of other files of another kind")
        if space and space.differs_from_srgb:
            file = file._replace(values=_InSrgb(file.values, space, file.metadata.maximum or white(file.type)))
        converted.append(file._replace(metadata=without_space(file.metadata)))
    return converted


class _InSrgb(Derived):
    """Converts colours as they are read. Any channel after those of the space stays."""

    def __init__(self, inner: Reader, space: Space, white: float) -> None:
        super().__init__(inner, inner.shape, inner.dtype)
        self._space, self._white = space, white

    def around(self, inner: Reader) -> Reader:
        return _InSrgb(inner, self._space, self._white)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = np.moveaxis(self.inner.read(replaced(box, CHANNEL, (0, self.shape.channels))), CHANNEL, -1)
        colours, others = np.split(values, [self._space.channels], -1)
        converted = np.concatenate([in_srgb(colours, self._space, self._white), others], -1)
        return np.moveaxis(converted, -1, CHANNEL)[:, :, box[CHANNEL]]
