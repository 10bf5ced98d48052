"""Converts an image's colours to sRGB, as a part of its graph."""

import numpy as np

from imgpipe.graph import build, colour_spaces
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.colour_spaces import Shaper, Space
from imgpipe.graph.content import Content
from imgpipe.graph.neighbours import Lookup
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import CHANNEL, FLOAT32, UINT8, UINT16, Array, Range
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.operations import float_op
from imgpipe.toolkit.rounding import to_pixels

# Values that are not whole numbers are looked up at the nearest of this many levels.
_MOST_LEVELS = 65535


def _has_colours(image: Image) -> bool:
    """Tells whether an image's values are still colours of its space, unlike a mask or one channel of three."""
    has_channels = image.space is not None and image.space.channels == image.shape.channels
    return has_channels and image.content in (Content.PICTURE, Content.NUMBERS)


def in_srgb(image: Image) -> Image:
    """Gives an image's colours in sRGB. HDR stays as it is, and so do values that are no colours."""
    if image.space is None or image.space.hdr or not (_has_colours(image) and image.space.differs_from_srgb):
        return image
    space, white = image.space, float(image.white)
    is_inside = image.range.finite and Range(0, white).holds(image.range)
    values = image.real(FLOAT32)
    inside = values if is_inside else float_op("min", float_op("max", values, 0), white)
    has_few_levels = is_inside and image.is_whole and image.pixel_type.kind == "u" and white <= _MOST_LEVELS
    top = int(white) if has_few_levels else _MOST_LEVELS
    levels = image if has_few_levels else image.holding(float_op("mul", inside, top / white))
    index = to_pixels(levels, UINT8 if top <= 255 else UINT16)
    shaper = colour_spaces.shaper_of(space, top + 1)
    colours = float_op("mul", _by_shaper(index, shaper) if shaper else _by_tables(index, space, top), white)
    if not is_inside:  # a profile says nothing of overshoot or NaN, so those pass as they are
        colours = float_op("add", colours, float_op("sub", values, inside))
    kept = image.kept & ~(Keeps.VALUES | Keeps.MIXTURES)
    result = image.holding(colours)._replace(space=Space(space.channels), kept=kept)
    return result.holding(to_pixels(result, image.pixel_type)) if has_few_levels else result


def in_one_space(image: Image, operand: Image) -> tuple[Image, Image]:
    """Converts an image and its operand to sRGB if their colour spaces differ. An array of numbers has none."""
    own, other = image.space, operand.space
    if own is None or other is None or own == other or not (_has_colours(image) and _has_colours(operand)):
        return image, operand
    if own.hdr or other.hdr:
        raise colour_spaces.needs_tone_mapping(own if own.hdr else other, "and the operand's are of another kind")
    return in_srgb(image), in_srgb(operand)


def _by_shaper(index: Node, shaper: Shaper) -> Node:
    """Gives sRGB from 0 to 1."""
    has_one_curve = np.allclose(shaper.curves, shaper.curves[0], rtol=0, atol=1e-6)
    light = Lookup.of(index, shaper.curves[:1] if has_one_curve else shaper.curves)
    channels = [build.pick(light, CHANNEL, at, at + 1) for at in range(len(shaper.matrix))]
    mixed = []
    for row in shaper.matrix:
        total, *terms = (float_op("mul", channel, weight) for channel, weight in zip(channels, row, strict=True))
        for term in terms:
            total = float_op("add", total, term)
        mixed.append(_with_srgb_curve(float_op("min", float_op("max", total, 0), 1)))
    return build.join(mixed, CHANNEL)


def _with_srgb_curve(light: Node) -> Node:
    """Of the curve's straight foot and its power, the lower one holds."""
    power = float_op("power", float_op("max", light, 0.0031308), 1 / 2.4)
    curved = float_op("min", float_op("mul", light, 12.92), float_op("sub", float_op("mul", power, 1.055), 0.055))
    return build.bounded(curved, Range(0.0, 1.0))


def _by_tables(index: Node, space: Space, white: int) -> Node:
    """Gives sRGB from 0 to 1, for a profile that only Little CMS itself can apply."""
    schedule = Whole((CHANNEL,), bytes_a_value=32)
    function = ArrayFunction("a colour profile", _convert, schedule, cost=60, settings=(space, white))
    return ArrayWork.of(function, [index], FLOAT32, Range(0.0, 1.0))


def _convert(device: ArrayDevice, out: Array, values: Array, space: Space, white: int) -> None:
    on_host = values if device.xp is np else device.xp.asnumpy(values)
    converted = colour_spaces.in_srgb(np.moveaxis(on_host, CHANNEL, -1), space, white)
    out[...] = device.xp.asarray(np.moveaxis(converted, -1, CHANNEL) / np.float32(white))
