"""Missing pixels, marked by a value or by a mask, are NaN to the stages."""

import math

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, as_stored, can_hold
from imgpipe.graph.values import Map, Scalar
from imgpipe.stages.image import Image


def blanked(image: Image, is_missing: Node) -> Image:
    """The image with NaN where the flag is 1."""
    values = image.real(image.precision)
    return image.holding(keys.where(is_missing, build.scalar(math.nan), values))._replace(has_nodata=True)


def taken_apart(image: Image) -> tuple[Image, Node]:
    """The values and the flags of missing ones. Whole numbers that were only just blanked are exact again."""
    match image.node:
        case Map(op="where", inputs=(flag, Scalar(value=fill), Map(op="cast", inputs=(values,)))):
            if math.isnan(fill) and values.exact and flag.exact and not image.exponent:
                return image.holding(values), flag
    return image, missing(image)


def marked(image: Image, nodata: float | None) -> Image:
    """Makes NaN of the values that equal `nodata`. The image has to be as it was read."""
    if nodata is None:
        return image
    if math.isnan(nodata) or not can_hold(image.pixel_type, nodata):
        return image._replace(has_nodata=True)
    return blanked(image, keys.equal(image.node, build.scalar(as_stored(image.pixel_type, nodata))))


def masked(image: Image, mask: Node) -> Image:
    """Pixels are missing where the `mask` is 0. It has one channel, or those of the file."""
    colours = build.pick(mask, CHANNEL, 0, min(mask.shape.channels, image.shape.channels))
    return blanked(image, build.apply("above", build.scalar(1), colours))


def missing(image: Image) -> Node:
    """1 where a pixel is missing, and elsewhere 0."""
    if image.node.exact:
        return build.apply("above", image.node, build.scalar(image.node.range.high))
    return keys.is_nan(keys.keys(image.node))


def kept(before: Image, after: Image) -> Image:
    """For a step that turns NaN into a number, as a comparison does. Both images have the same pixels."""
    if not before.has_nodata or before.node.exact:
        return after
    return blanked(after, missing(before))
