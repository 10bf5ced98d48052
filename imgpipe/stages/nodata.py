"""Missing pixels, marked by a value or by a mask, are NaN to the stages."""

import math

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, as_stored, can_hold
from imgpipe.stages.image import Image


def _blanked(image: Image, is_missing: Node) -> Image:
    values = image.real(image.precision)
    is_present = build.apply("sub", build.scalar(1), is_missing)
    return image.holding(keys.where(is_present, values, build.scalar(math.nan)))._replace(has_nodata=True)


def marked(image: Image, nodata: float | None) -> Image:
    """Makes NaN of the values that equal `nodata`. The image has to be as it was read."""
    if nodata is None:
        return image
    if math.isnan(nodata) or not can_hold(image.pixel_type, nodata):
        return image._replace(has_nodata=True)
    return _blanked(image, keys.equal(image.node, build.scalar(as_stored(image.pixel_type, nodata))))


def masked(image: Image, mask: Node) -> Image:
    """Pixels are missing where the `mask` is 0. It has one channel, or those of the file."""
    colours = build.pick(mask, CHANNEL, 0, min(mask.shape.channels, image.shape.channels))
    return _blanked(image, build.apply("above", build.scalar(1), colours))


def missing(image: Image) -> Node:
    """1 where a pixel is missing, and elsewhere 0."""
    if image.node.exact:
        return build.apply("above", image.node, build.scalar(image.node.range.high))
    return keys.is_nan(keys.keys(image.node))


def kept(before: Image, after: Image) -> Image:
    """For a step that turns NaN into a number, as a comparison does. Both images have the same pixels."""
    if not before.has_nodata or before.node.exact:
        return after
    return _blanked(after, missing(before))
