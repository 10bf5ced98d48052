"""Finds the scale and the offset that turn a file's stored values into physical ones, as GDAL and CF state them."""

import math
from typing import Any

import numpy as np

from imgpipe.formats.shared.base import Input, ReadOptions
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import CHANNEL, FLOAT32, FLOAT64, Array, Box, Scaling
from imgpipe.storage.boxes import Derived, Empty, Reader

_ROLES, _ATTRIBUTES = ("scale", "offset"), ("scale_factor", "add_offset")
PLAIN = 1.0, 0.0


def with_scaling(source: Input, options: ReadOptions) -> Input:
    """Sets `Metadata.scaling`, unless the stored values are asked for. Class numbers have no physical value."""
    metadata = source.metadata
    if (
        not (metadata.band_items or metadata.attributes)
        or metadata.has_classes
        or source.values.dtype.kind not in "iuf"
    ):
        return source
    if not (scaling := _stated(metadata, source.shape.channels)):
        return source
    return source._replace(
        metadata=metadata if options.stored else metadata._replace(scaling=scaling), used=(*source.used, "stored")
    )


def _stated(metadata: Metadata, channels: int) -> Scaling:
    """Gives the scale and offset that metadata states: one pair for all bands, a pair for each, or none."""
    attributes = dict(metadata.attributes)
    of_all = [_number(attributes.get(name), plain) for name, plain in zip(_ATTRIBUTES, PLAIN, strict=True)]
    of_bands = {(item.band, dict(item.marks).get("role")): item.text for item in metadata.band_items}
    pairs = [
        (_number(of_bands.get((band, "scale")), of_all[0]), _number(of_bands.get((band, "offset")), of_all[1]))
        for band in range(channels if of_bands else 1)
    ]
    return () if set(pairs) == {PLAIN} else tuple(pairs[:1] if len(set(pairs)) == 1 else pairs)


def _number(value: Any, otherwise: float) -> float:
    """Reads a text, a number or a list of one. What is none of those, or is not finite, says nothing."""
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError, OverflowError):
        return otherwise
    return number if math.isfinite(number) else otherwise


def as_physical(source: Input) -> Input:
    """Gives an input that reads physical values, as floats, with a mask in the place of any nodata value."""
    known = source.metadata
    mask = source.validity()
    metadata = known._replace(
        scaling=(),
        maximum=None,
        band_items=tuple(item for item in known.band_items if dict(item.marks).get("role") not in _ROLES),
        attributes=tuple((name, value) for name, value in known.attributes if not _is_of_stored_values(name)),
        nodata=None if mask is None and known.nodata is None else math.nan,
    )
    values = _Physical(source.values, known.scaling or (PLAIN,))
    return source._replace(values=values, metadata=metadata, mask=mask, pixel_type=None)


def _is_of_stored_values(name: str) -> bool:
    return name in _ATTRIBUTES or name.startswith("valid_")


class _Physical(Derived):
    """Reads stored values as physical ones: times each band's scale, plus its offset."""

    def __init__(self, inner: Reader, scaling: Scaling) -> None:
        super().__init__(inner, inner.shape, FLOAT32 if np.can_cast(inner.dtype, FLOAT32) else FLOAT64)
        self._scaling = scaling

    def around(self, inner: Reader) -> Reader:
        return _Physical(inner, self._scaling)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        pairs = np.broadcast_to(self._scaling, (self.shape.channels, 2))[box[CHANNEL]]
        scales, offsets = pairs.T[:, :, None, None]
        return np.asarray(self.inner.read(box) * scales + offsets, self.dtype)
