"""Tells from their names what the free-form entries of HDF5, Zarr and GDAL are about, and so if they stay true."""

import re
from typing import Any

import numpy as np

from imgpipe.graph.provenance import Keeps, Provenance

# Each matches whole words of a name, which is put into the form pixel_size first.
_SCALING = r"scale_factor|add_offset|scaling_factor|slope|intercept|bscale|bzero|^scale$|^offset$"
_VALUES = r"valid|saturation|saturated|flag|black_level|white_level|bit_depth|bits|calibration"
_STATISTICS = r"actual_range|min|max|minimum|maximum|minmaxrange|mean|std|sum|histogram|checksum|crc|md5"
_UNIT = r"^units?$|^bunit$|standard_name|long_name"
_PLACES = (
    r"pixels?|voxels?|pixelsize|pixsize|voxelsize|element_size|spacing|resolution|res|origin|translation|translate"
    r"|transform|geotransform|affine|offsets?|scales?|center|centre|roi|binning|bounds|bbox|extent|shape|width|height"
    r"|d[xyz]|[xyz]|downsampling"
)
_MOSAIC = r"bayer|cfa"
_RECORDING = (
    r"exposure|time|timestamp|date|year|wavelength|energy|temperature|gain|version|id|serial|number|distance|lens"
    r"|magnification|objective|aperture|angle|azimuth|elevation|cloud|epsg|crs|missing_value"
)


def has_word(words: str, name: str) -> bool:
    """Tells whether a name has one of the `words` of a pattern, as PixelSize and pixel-size both have pixel."""
    plain = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    return bool(re.search(rf"(?<![a-z])(?:{words})(?![a-z])", plain))


def is_scaling(name: str) -> bool:
    """Tells whether an entry of this name turns stored values into physical ones."""
    return has_word(_SCALING, name)


def is_spent(name: str, provenance: Provenance) -> bool:
    """Tells whether an entry is a scale or an offset that has gone into the result's values, and so is no loss."""
    return provenance.is_physical and name in ("scale_factor", "add_offset")


def is_true(name: str, value: Any, provenance: Provenance, *, is_scaled: bool) -> bool:
    """Tells whether an entry is known to be true of a result.

    `is_scaled` says that the file has a scale or an offset. A unit then stays true only as long as those do.
    """
    keeps_planes = provenance.frames_stay and provenance.channels_stay
    keeps_geometry = provenance.pixels_stay and provenance.frames_stay
    if isinstance(value, dict):
        inner = all(is_true(key, each, provenance, is_scaled=is_scaled) for key, each in value.items())
        return inner and (keeps_geometry or not has_word(_PLACES, name))
    if isinstance(value, list | np.ndarray) and len(np.atleast_1d(np.asarray(value, object))) > 1 and not keeps_planes:
        return False  # it may have an entry for each frame or channel
    if (verdict := _is_true_by_name(name, provenance, is_scaled)) is not None:
        return verdict
    if has_word(_RECORDING, name) or not _has_numbers(value):
        return True
    if has_word(_STATISTICS, name):
        return provenance.is_untouched
    # Nothing tells whether this number is about places or about values, so both have to be as they were.
    return provenance.pixels_stay and Keeps.SCALE in provenance.kept


def _is_true_by_name(name: str, provenance: Provenance, is_scaled: bool) -> bool | None:
    """Judges an entry whose name says that it is about values or places, and gives None for any other."""
    kept, keeps_geometry = provenance.kept, provenance.pixels_stay and provenance.frames_stay
    is_ambiguous = name.lower() in ("scale", "offset")
    verdicts = {
        _SCALING: Keeps.SCALE in kept and (keeps_geometry or not is_ambiguous),
        _UNIT: (Keeps.SCALE if is_scaled and not provenance.is_physical else Keeps.UNIT) in kept,
        _VALUES: (Keeps.VALUES if has_word("flag", name) else Keeps.SCALE) in kept,
        _MOSAIC: Keeps.DETAIL in kept and provenance.pixels_stay,
        _PLACES: keeps_geometry,
    }
    return next((verdict for words, verdict in verdicts.items() if has_word(words, name)), None)


def _has_numbers(value: Any) -> bool:
    """Tells whether a value holds any number, or a text that is nothing but numbers."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        return bool(re.fullmatch(r"[-+.,;\s\deE(){}\[\]]*", value) and re.search(r"\d", value))
    if isinstance(value, list | tuple):
        return any(map(_has_numbers, value))
    if isinstance(value, dict):
        return any(map(_has_numbers, value.values()))
    return np.asarray(value).dtype.kind in "iufcV"
