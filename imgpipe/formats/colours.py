"""Palettes, the colours of channels, and colour spaces, as `Metadata` holds them."""

import numpy as np

from imgpipe.formats.metadata import Metadata
from imgpipe.graph.types import UINT8, UINT16, Array

# Numbers of ITU-T H.273, which PNG, AVIF and JPEG XL share: primaries, and transfer curves.
SRGB_PRIMARIES, SRGB_CURVE, LINEAR_CURVE, UNSPECIFIED = 1, 13, 8, 2
SRGB = SRGB_PRIMARIES, SRGB_CURVE
_CICP = b"cICP"
# From 8 bits to 16.
_WIDENING = 257


def ramp_to(colour: bytes) -> bytes:
    """A channel's table of colours, from black to this red, green and blue."""
    return (np.outer(list(colour), range(256)) // 255).astype(UINT8).tobytes()


def brightest(table: bytes) -> bytes:
    return table[255::256]


def palette_of(entries: Array) -> bytes:
    """Packs rows of RGB or RGBA, as uint8 or uint16, as `Metadata.palette` holds them."""
    wide = entries.astype(UINT16) * (_WIDENING if entries.dtype == UINT8 else 1)
    return np.pad(wide, ((0, 0), (0, 4 - entries.shape[1])), constant_values=65535).tobytes()


def palette_entries(palette: bytes, count: int) -> Array:
    """So many rows of RGBA, as uint16. Those that the palette lacks are black."""
    entries = np.frombuffer(palette, UINT16).reshape(-1, 4)[:count]
    return np.concatenate([entries, np.tile(np.array([0, 0, 0, 65535], UINT16), (count - len(entries), 1))])


def palette_bytes(palette: bytes) -> Array:
    """256 rows of RGBA, as uint8."""
    return (palette_entries(palette, 256) >> 8).astype(UINT8)


def with_colour_space(known: Metadata, primaries: int, curve: int) -> Metadata:
    """sRGB is what readers assume where nothing is said."""
    if primaries in (SRGB_PRIMARIES, UNSPECIFIED) and curve in (SRGB_CURVE, UNSPECIFIED):
        return known
    is_rgb, has_full_range = 0, 1
    return known._replace(colour_chunks=((_CICP, bytes([primaries, curve, is_rgb, has_full_range])),))


def colour_space(known: Metadata) -> tuple[int, int] | None:
    """Its primaries and transfer curve, if it states them for the full range of values."""
    chunk = dict(known.colour_chunks).get(_CICP, b"")
    return (chunk[0], chunk[1]) if chunk[2:] == b"\0\1" else None
