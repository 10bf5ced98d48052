"""Declares `overlay`, which lays one picture over another."""

import functools
import math
from fractions import Fraction
from typing import Annotated

from imgpipe.graph import build, keys
from imgpipe.graph.colour_spaces import Space
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Range, X, Y, exact_type, is_integer, type_range
from imgpipe.graph.validity import Validity
from imgpipe.messages.errors import UsageError, counted
from imgpipe.messages.notes import note
from imgpipe.toolkit import alpha as alphas
from imgpipe.toolkit import axes, kinds, missing
from imgpipe.toolkit.declare import Effective, Given, Reads, stage
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.relative import Length, in_pixels
from imgpipe.toolkit.rounding import to_whole
from imgpipe.toolkit.srgb import in_srgb

FAMILY = "Geometry"

# The left, top, right and bottom of a rectangle. The last two lie just outside it.
_Edges = tuple[int, int, int, int]

_FOR_EDGES = Effective(
    lambda given: isinstance(given["at"], str) and given["at"] != "centre", "unless --at names an edge or a corner"
)
# An opacity is taken as a fraction with at most this denominator, which keeps whole numbers exact.
_OPACITY_STEPS = 1000


def _given(image: Image, given: Given) -> Content | None:
    """Gives the content of the result: classes and numbers stay as they are, and all else becomes a picture."""
    return image.content if image.content in (Content.CLASSES, Content.NUMBERS) else Content.PICTURE


@stage(
    "--with other.png --at bottom-right --margin 2 --opacity 0.5",
    keeps=Keeps.AS_CURVE | Keeps.UNIT | Keeps.SCALE,
    gives=_given,
    reads=Reads.OWN,
)
def overlay(
    image: Image,
    with_: Annotated[Image, kinds.LAYER, "The picture to lay over it: a file or a (branch), of any size and depth."],
    *,
    at: Annotated[
        kinds.Position,
        kinds.POSITION,
        "Where: centre, top-left, top, right and so on; or its top left corner, in pixels or percentages.",
    ] = "centre",
    margin: Annotated[
        tuple[Length, Length], kinds.MARGINS, _FOR_EDGES, "Its distance from those edges: in pixels, or a percentage."
    ] = (0, 0),
    opacity: Annotated[float, "A factor on its alpha, from 0 to 1."] = 1,
) -> Image:
    """Lay another picture over this one, by its alpha, as a watermark.

    What hangs over the edge is cut off. Its white becomes the image's, and its colours make a grey image RGB. In an
    array of uint8, uint16 or floats, the last of two or four channels is alpha.
    """
    if not isinstance(with_, Image):
        raise UsageError("--with is one number; give a picture, or mix in a number with mul and add")
    if not 0 <= opacity <= 1:
        raise UsageError(f"--opacity must be from 0 to 1, not {opacity}")
    layer = axes.c_as_channels(alphas.split(with_) if _has_unmarked_alpha(with_) else with_)
    work = functools.partial(_overlaid, layer=layer, at=at, margin=margin, opacity=opacity)
    if not _has_unmarked_alpha(image):
        return axes.with_channels(image, work)
    result = work(alphas.split(image))
    assert result.alpha is not None
    return join([result._replace(alpha=None), result.alpha], CHANNEL)


def _overlaid(image: Image, layer: Image, at: kinds.Position, margin: tuple[Length, Length], opacity: float) -> Image:
    """Places the layer, blends it with the rectangle that it covers, and puts that back into the image."""
    image, layer = axes.matched(image, layer)
    _check(image, layer, opacity)
    if image.shape.channels < layer.shape.channels:
        image, layer = _in_colour(image), in_srgb(layer)
    left = _start(at, ("left", "right"), margin[0], image.shape.width, layer.shape.width)
    top = _start(at, ("top", "bottom"), margin[1], image.shape.height, layer.shape.height)
    right, bottom = min(left + layer.shape.width, image.shape.width), min(top + layer.shape.height, image.shape.height)
    covered = max(left, 0), max(top, 0), right, bottom
    if right <= covered[0] or bottom <= covered[1]:
        note("overlay outside", "the overlay lies outside the image, so it changes nothing; check --at and --margin")
        return image
    layer = _cropped(layer, (covered[0] - left, covered[1] - top, right - left, bottom - top))
    return _with_inset(image, _blended(_cropped(image, covered), layer, opacity), covered)


def _has_unmarked_alpha(image: Image) -> bool:
    """Tells whether this is an array of grey or RGB with alpha. Arrays cannot say so, unlike pictures and bands."""
    is_plain = image.alpha is None and not image.has_bands and image.space is None
    return is_plain and image.shape.channels in (2, 4) and _has_white(image)


def _check(image: Image, layer: Image, opacity: float) -> None:
    """Refuses a layer whose channels, frames or results do not match the image, or that would blend classes."""
    own, count = image.shape.channels, layer.shape.channels
    if count not in (1, own) and not (own == 1 and count == 3 and not image.has_classes):
        raise UsageError(
            f"the overlay has {counted(count, 'channel')}, and the image {own}; give one with {own}, or a grey one"
        )
    for axis, noun in ((FRAME, "frame"), (RESULT, "result")):
        if layer.shape[axis] not in (1, image.shape[axis]):
            raise UsageError(
                f"the overlay has {counted(layer.shape[axis], noun)}, and the image {image.shape[axis]}; "
                "give one for each, or choose one, as with --with '(FILE | select --frame 0)'"
            )
    if image.has_classes and (opacity < 1 or layer.alpha is not None):
        raise UsageError(
            "would blend class numbers, which makes classes that are not there; give an overlay with no alpha and no "
            "--opacity, or for a palette's colours, --palette colours"
        )


def _in_colour(grey: Image) -> Image:
    """Gives a grey image as sRGB."""
    return join([in_srgb(grey)] * 3, CHANNEL)._replace(channels=None, has_bands=False, space=Space())


def _start(at: kinds.Position, ends: tuple[str, str], margin: Length, side: int, length: int) -> int:
    """Gives where an overlay of this length starts, along the side that has these ends."""
    if not isinstance(at, str):
        return in_pixels(at[1] if ends[0] == "top" else at[0], side)
    if ends[0] in at:
        return in_pixels(margin, side)
    return side - length - in_pixels(margin, side) if ends[1] in at else (side - length) // 2


def _cropped(image: Image, edges: _Edges) -> Image:
    left, top, right, bottom = edges
    return image.moved(lambda node: build.rectangle(node, (top, bottom), (left, right)))


def _with_inset(image: Image, inset: Image, edges: _Edges) -> Image:
    """Gives the image with the inset's pixels between these edges. All the rest is only copied."""
    (left, top, right, bottom), (height, width) = edges, image.shape[Y:]

    def between(before: _Edges, middle: Image, after: _Edges, axis: int) -> Image:
        first, last = (
            [_cropped(image, each)] if each[0] < each[2] and each[1] < each[3] else [] for each in (before, after)
        )
        return join([*first, middle, *last], axis)

    rows = between((0, top, left, bottom), inset, (right, top, width, bottom), X)
    whole = between((0, 0, width, top), rows, (0, bottom, width, height), Y)
    alpha = image.alpha and inset.alpha and _with_inset(image.alpha, inset.alpha, edges)
    validity = image.validity and whole.validity and whole.validity._replace(is_shared=image.validity.is_shared)
    return image.holding(whole.node, whole.denominator)._replace(alpha=alpha, validity=validity)


def _blended(under: Image, layer: Image, opacity: float) -> Image:
    """Lays a layer over an image of its own size, as Porter and Duff's `over` does. Whole pixels stay whole."""
    colours, cover = _colours_and_cover(layer, under, opacity)
    rest, is_seen = cover * -1 + 1, cover.above(0)
    is_clear = rest.above(0)
    alpha = under.alpha
    # NaN and infinities would come through even with a weight of 0.
    ground = under if under.node.range.finite else under.where(is_clear, under.constant(0))
    if alpha is None:
        mixed = ground * rest + colours * cover
    else:
        rest = rest * alpha / alpha.white
        total = rest + cover
        mixed = (ground * rest + colours * cover).apply("div_or_zero", total)
        alpha = _as_pixels_of(alpha, total * alpha.white, alpha.range.join(Range(0, alpha.white)))
    result = _as_pixels_of(under, mixed, under.range.join(colours.range))
    if alpha is not None or not result.node.exact:
        result = result.where(is_seen, under)
    validity = under.validity and Validity.of(build.apply("min", under.validity.flags, is_clear.node), under.shape)
    return result._replace(alpha=alpha, validity=validity)


def _colours_and_cover(layer: Image, under: Image, opacity: float) -> tuple[Image, Image]:
    """Gives a layer's values in the units of the image under it, and from 0 to 1 how much each pixel hides."""
    colours, share = layer._replace(alpha=None), Fraction(opacity).limit_denominator(_OPACITY_STEPS)
    if layer.alpha is None:
        cover = colours.holding(_ones_like(layer.node))
    else:
        cover = layer.alpha._replace(validity=None) / layer.alpha.white
    if not Range(0, 1).holds(cover.range):  # a resized alpha overshoots
        cover = cover.combine("max", 0).combine("min", 1)
    if not colours.node.range.finite:
        colours, is_missing = missing.taken_apart(colours)
        colours = missing.zeroed(colours, is_missing)
        cover = cover.following(keys.where(build.sweep(is_missing, "max", CHANNEL), build.scalar(0), cover.node))
    if _has_white(layer) and _has_white(under) and layer.white != under.white:
        scale = Fraction(under.white) / Fraction(layer.white)
        colours = colours * scale.numerator / scale.denominator
    return colours, cover * share.numerator / share.denominator


def _ones_like(node: Node) -> Node:
    zeros = Validity.full(node.shape.resized(CHANNEL, 1)).missing
    return build.bounded(build.apply("sub", build.scalar(1), zeros), Range(1, 1))


def _has_white(image: Image) -> bool:
    """Tells whether an image holds levels of brightness, rather than classes, a map's measurements or wide numbers."""
    pixel_type = image.pixel_type
    is_for_pictures = pixel_type.kind == "f" or (pixel_type.kind == "u" and pixel_type.itemsize <= 2)
    is_measured = (image.is_placed or image.grid is not None) and not image.knows_white
    return is_for_pictures and not image.has_classes and not is_measured


def _as_pixels_of(model: Image, values: Image, within: Range) -> Image:
    """Gives the model with these values, which lie `within` a range. They are rounded if its own are whole pixels."""
    if not model.node.exact:  # a wider type would be that of the whole image
        dtype = max(model.node.dtype, model.precision)
        return model.holding(build.saturate(values.real(dtype), dtype))
    if not (model.is_whole and is_integer(model.pixel_type)):
        return values if values.node.exact else model.holding(values.real(model.precision))
    # What a float layer has beyond the image's own type saturates.
    within = within if within.finite else model.range.join(type_range(model.pixel_type))
    ends = Range(math.floor(within.low), math.ceil(within.high))
    dtype = model.node.dtype if type_range(model.node.dtype).holds(ends) else exact_type(ends)
    rounded = values.holding(to_whole(values))
    if not ends.holds(rounded.range):
        rounded = rounded.combine("max", ends.low).combine("min", ends.high)
    return model.holding(build.saturate(rounded.node, dtype))
