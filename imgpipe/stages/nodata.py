"""A value that marks missing pixels is NaN to the stages."""

import math

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import PixelType, is_integer, stored, type_range
from imgpipe.stages.image import Image


def holds(pixel_type: PixelType, nodata: float) -> bool:
    low, high = type_range(pixel_type).ends
    if is_integer(pixel_type):
        return low <= nodata <= high and nodata == int(nodata)
    # Files often round the lowest float32 as they print it.
    return not math.isfinite(nodata) or abs(nodata) <= high * (1 + 1e-6)


def _as_stored(pixel_type: PixelType, nodata: float) -> float:
    low, high = type_range(pixel_type).ends
    return np.array(min(max(nodata, low), high) if math.isfinite(nodata) else nodata).astype(stored(pixel_type)).item()  # type: ignore[no-any-return]


def _blanked(image: Image, missing: Node) -> Image:
    values = image.real(image.precision)
    return image.holding(keys.where(build.apply("sub", build.scalar(1), missing), values, build.scalar(math.nan)))


def marked(image: Image, nodata: float | None) -> Image:
    """For values as they were read."""
    if nodata is None or math.isnan(nodata) or not holds(image.pixel_type, nodata):
        return image
    return _blanked(image, keys.equal(image.node, build.scalar(_as_stored(image.pixel_type, nodata))))


def _missing(image: Image) -> Node:
    return keys.is_nan(keys.keys(image.node))


def kept(before: Image, after: Image) -> Image:
    """Some stages, such as clamp, turn NaN into a number."""
    is_lost = after.node.exact and not before.node.exact and before.shape == after.shape
    return _blanked(after, _missing(before)) if is_lost else after


def restored(image: Image, pixels: Node, nodata: float, pixel_type: PixelType) -> Node:
    if image.node.exact or math.isnan(nodata):
        return pixels
    present = build.apply("sub", build.scalar(1), _missing(image))
    return build.saturate(keys.where(present, pixels, build.scalar(_as_stored(pixel_type, nodata))), pixels.dtype)
