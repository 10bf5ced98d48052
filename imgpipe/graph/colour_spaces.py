"""Describes colour spaces, and converts from each to sRGB. Little CMS is imported only for a conversion."""

import functools
import struct
from typing import NamedTuple

import numpy as np

from imgpipe.graph.types import FLOAT32, UINT8, UINT16, Array
from imgpipe.messages.errors import DataError

# Numbers of ITU-T H.273, which PNG, AVIF and JPEG XL share: primaries, and transfer curves.
SRGB_PRIMARIES, SRGB_CURVE, LINEAR_CURVE, UNSPECIFIED = 1, 13, 8, 2
_PQ_CURVE, _HLG_CURVE = 16, 18
# The curves of video describe a camera. A screen shows such values much as it shows sRGB.
_LIKE_SRGB_CURVE = (SRGB_CURVE, UNSPECIFIED, 1, 6, 11, 14, 15)
_GAMMAS = {4: 2.2, 5: 2.8, LINEAR_CURVE: 1.0, 17: 2.6}
_D65, _C = (0.3127, 0.329), (0.31, 0.316)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
# x and y of white, red, green and blue.
CHROMATICITIES = {
    SRGB_PRIMARIES: (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    4: (*_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    8: (*_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
_MODELS = {1: "gray", 3: "rgb", 4: "cmyk"}
_SIGNATURES = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}
_RELATIVE_COLORIMETRIC = 1
# The many sRGB profiles in use differ by up to this share of white.
_LIKE_SRGB = 2 / 255
_CURVE_POINTS = 4096
_KEPT = 32


class Space(NamedTuple):
    """Says what a picture's values mean as colours: by an ICC profile, or else by chromaticities and a curve."""

    channels: int = 3
    icc: bytes = b""
    chromaticities: tuple[float, ...] = CHROMATICITIES[SRGB_PRIMARIES]
    gamma: float | None = None
    """The exponent of the curve, or None for sRGB's curve."""
    hdr: str = ""
    """"PQ" or "HLG" for an HDR curve, of which only tone mapping could make sRGB. Otherwise it is empty."""

    @classmethod
    def of_profile(cls, icc: bytes) -> "Space":
        """Gives the space of an ICC profile. It has 0 channels if the profile is for no grey, RGB or CMYK."""
        return cls(_SIGNATURES.get(icc[16:20], 0), icc, hdr=_hdr_name(_curve_named_by(icc)))

    @classmethod
    def of_numbers(cls, channels: int, primaries: int, curve: int) -> "Space | None":
        """Gives the space that two numbers of H.273 name, if it is one that pictures use."""
        chromaticities = CHROMATICITIES.get(SRGB_PRIMARIES if primaries == UNSPECIFIED else primaries)
        if not chromaticities or curve not in (*_LIKE_SRGB_CURVE, *_GAMMAS, _PQ_CURVE, _HLG_CURVE):
            return None
        return cls(channels, b"", chromaticities, _GAMMAS.get(curve), _hdr_name(curve))

    @property
    def differs_from_srgb(self) -> bool:
        """Tells whether its colours would look wrong as sRGB. Like viewers, it passes over a damaged profile."""
        return bool(self.hdr) or (self != Space(self.channels) and _differs_from_srgb(self))


def _hdr_name(curve: int | None) -> str:
    return "PQ" if curve == _PQ_CURVE else "HLG" if curve == _HLG_CURVE else ""


def _curve_named_by(icc: bytes) -> int | None:
    """Gives the H.273 curve in a profile's cicp tag, which is how a profile says that it is for HDR."""
    table = icc[132 : 132 + 12 * int.from_bytes(icc[128:132])]
    for name, start, _ in struct.iter_unpack(">4sII", table[: len(table) // 12 * 12]):
        if name == b"cicp" and start + 9 < len(icc):
            return int(icc[start + 9])
    return None


def needs_tone_mapping(space: Space, cause: str) -> DataError:
    """Gives the error for HDR colours that cannot be used as they are."""
    return DataError(
        f"its colours are HDR ({space.hdr}), {cause}; tone-map it first, as with ffmpeg's zscale and tonemap filters"
    )


def in_srgb(values: Array, space: Space, white: float) -> Array:
    """Converts values to sRGB. Their last axis has the space's channels. Grey stays grey, and all else becomes RGB."""
    if values.dtype in (UINT8, UINT16) and white == np.iinfo(values.dtype).max:
        converted = _transformed(values, space, Space())
    else:
        words = np.rint(np.nan_to_num(values / np.float32(white)).clip(0, 1) * 65535).astype(UINT16)
        scaled = _transformed(words, space, Space()) * np.float32(white / 65535)
        converted = (scaled if values.dtype.kind == "f" else np.rint(scaled)).astype(values.dtype)
    return converted[..., 1:2] if space.channels == 1 else converted


class Shaper(NamedTuple):
    """Converts to sRGB's linear light by a curve for each channel, and then a matrix. Most spaces allow that."""

    curves: Array
    matrix: Array


@functools.lru_cache(maxsize=_KEPT)
def shaper_of(space: Space, length: int) -> Shaper | None:
    """Measures a space's curves at `length` even levels from black to white, and gives its `Shaper`.

    It gives None for a space that needs tables of colours.
    """
    count, linear = space.channels, Space(gamma=1.0)

    def light(values: Array) -> Array:
        return _transformed(values.astype(FLOAT32), space, linear)[..., :count]

    def curves_at(levels: Array) -> Array:
        return np.diagonal(light(levels[:, None, None] * np.eye(count)) @ np.linalg.inv(matrix), 0, 1, 2).T

    matrix, probes = light(np.eye(count)), _probes(count)
    if abs(np.linalg.det(matrix)) < 1e-3:
        return None
    each_alone = np.stack([curves_at(probes[:, channel])[channel] for channel in range(count)], 1)
    if not np.allclose(each_alone @ matrix, light(probes), rtol=0, atol=1e-4):
        return None
    measured = np.linspace(0, 1, min(length, _CURVE_POINTS))
    curves = [np.interp(np.linspace(0, 1, length), measured, curve) for curve in curves_at(measured)]
    return Shaper(np.array(curves, FLOAT32), matrix.T)


def _probes(channels: int) -> Array:
    """Gives colours from all over a space, as shares of white."""
    levels = [0, 0.05, 0.2, 0.5, 0.8, 1]
    return np.stack(np.meshgrid(*[levels] * channels), -1).reshape(-1, channels).astype(FLOAT32)


@functools.lru_cache(maxsize=_KEPT)
def _differs_from_srgb(space: Space) -> bool:
    import imagecodecs

    probes = _probes(space.channels)
    try:
        converted = _transformed(probes, space, Space())
    except (imagecodecs.CmsError, ValueError):
        return False
    return space.channels == 4 or bool(np.abs(converted.clip(0, 1) - probes).max() > _LIKE_SRGB)


def _transformed(values: Array, space: Space, rgb: Space) -> Array:
    """Has Little CMS convert values, whose last axis is their channels, to an RGB space."""
    import imagecodecs

    row = np.ascontiguousarray(values).reshape(1, -1, *values.shape[-1:] * (space.channels > 1))
    converted = imagecodecs.cms_transform(
        row,
        _profile(space),
        _profile(rgb),
        colorspace=_MODELS[space.channels],
        outcolorspace="rgb",
        intent=_RELATIVE_COLORIMETRIC,
    )
    return np.asarray(converted).reshape(*values.shape[:-1], 3)


@functools.lru_cache(maxsize=_KEPT)
def _profile(space: Space) -> bytes:
    """Gives a space's own ICC profile, or makes one."""
    import imagecodecs

    if space.icc:
        return space.icc
    if space == Space():
        return bytes(imagecodecs.cms_profile("srgb"))
    white, *primaries = ((x, y, 1.0) for x, y in np.reshape(space.chromaticities, (4, 2)).tolist())
    levels = np.linspace(0, 1, _CURVE_POINTS, dtype=FLOAT32)
    return bytes(
        imagecodecs.cms_profile(
            _MODELS[space.channels],
            whitepoint=white,
            primaries=[number for primary in primaries for number in primary],
            gamma=space.gamma,
            transferfunction=None if space.gamma else light_of_srgb(levels),
        )
    )


def light_of_srgb(values: Array) -> Array:
    """Undoes sRGB's curve, on shares of white."""
    return np.where(values > 0.04045, ((np.maximum(values, 0) + 0.055) / 1.055) ** 2.4, values / 12.92)
