"""Marks an image's missing pixels, and puts other values in their place for work that cannot look at the marks."""

import math

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, Range, Y, as_stored
from imgpipe.graph.validity import Validity, as_flags, either
from imgpipe.graph.values import Map, Scalar
from imgpipe.toolkit.filtering import correlate
from imgpipe.toolkit.image import Image


def marked(image: Image, flags: Node | None) -> Image:
    """Makes the pixels with these flags missing, beside any that already are."""
    if flags is None:
        return image
    all_flags = flags if image.validity is None else either(image.validity.flags, flags)
    return image._replace(validity=Validity.of(all_flags, image.shape))


def marked_by_value(image: Image, nodata: float | None) -> Image:
    """Makes the pixels that equal a file's nodata value missing. The image has to be as it was read."""
    if nodata is None:
        return image
    if math.isnan(nodata):
        return marked(image, is_nan(image.node))
    return marked(image, keys.equal(image.node, build.scalar(as_stored(image.node.dtype, nodata))))


def marked_by_mask(image: Image, mask: Node) -> Image:
    """Makes the pixels missing where a file's mask is 0. It has one channel, or those of the file."""
    colours = build.pick(mask, CHANNEL, 0, min(mask.shape.channels, image.shape.channels))
    return marked(image, build.apply("above", build.scalar(1), colours))


def is_nan(node: Node) -> Node:
    """Gives 1 where a value is NaN, and elsewhere 0."""
    if node.exact:
        return as_flags(build.apply("above", node, build.scalar(node.range.high)))
    return as_flags(keys.is_nan(keys.keys(node)))


def flags_of(image: Image) -> Node | None:
    """Gives the flags of an image's missing pixels, if it has any marks. NaN then counts as missing too."""
    validity = image.validity
    if validity is None:
        return None
    if image.node.range.finite:
        return validity.flags
    nans = is_nan(image.node)
    return either(validity.flags, build.sweep(nans, "max", CHANNEL) if validity.is_shared else nans)


def blanked(image: Image, flags: Node) -> Image:
    """Puts NaN in the place of the values with these flags."""
    return image.holding(keys.where(flags, build.scalar(math.nan), image.real(image.precision)))


def with_nan(image: Image) -> Image:
    """Gives the image with no marks, and with NaN for its missing pixels."""
    return image if image.validity is None else blanked(image._replace(validity=None), image.validity.flags)


def taken_apart(image: Image) -> tuple[Image, Node]:
    """Gives the values, and the flags of those that are NaN. Whole numbers that were just `blanked` are exact again."""
    match image.node:
        case Map(op="where", inputs=(flags, Scalar(value=fill), Map(op="cast", inputs=(values,)))):
            if math.isnan(fill) and values.exact and flags.exact and not image.exponent:
                return image.holding(values), flags
    return image, is_nan(image.node)


def zeroed(image: Image, flags: Node | None) -> Image:
    """Puts 0 in the place of the values with these flags."""
    if flags is None:
        return image
    return image.following(keys.where(flags, build.scalar(0 if image.node.exact else 0.0), image.node))


def patched(image: Image, flags: Node, reach: int) -> Image:
    """Puts the mean of the nearest other values in the place of those with these flags.

    It looks as far as `reach`, so a filter that reaches no further meets nothing but its unflagged values.
    """
    plain = zeroed(image._replace(alpha=None, validity=None), flags)
    values = plain.holding(plain.node)
    present = plain.holding(build.apply("sub", build.scalar(1), flags))
    fill = values.constant(0)
    for radius in sorted({min(reach, 1), min(reach, max(image.shape[Y:]))} - {0}, reverse=True):
        row = np.ones((1, 2 * radius + 1), int)
        sums, counts = (correlate(each, row.T, row, border="constant") for each in (values, present))
        fill = sums.apply("div_or_zero", counts).where(counts.above(0), fill)
    node = plain.node
    within = Range(*node.range.ends, node.range.finite)
    patches = build.bounded(build.saturate(fill.plain(image.precision), node.dtype), within)
    return image.following(keys.where(flags, patches, node)) if reach else image.following(node)
