"""Scales values from the white of one type to that of another."""

import math

from imgpipe.graph.types import PixelType, white
from imgpipe.toolkit.image import Image


def rescaled(image: Image, to: PixelType, from_: PixelType | None) -> Image:
    """Scales an image and its alpha from their own white, or that of the type `from_`, to that of the type `to`."""
    old, new = int(white(from_) if from_ else image.white), int(white(to))
    common, wide = math.gcd(old, new), image.typed(to)._replace(is_stretched=bool(from_) or image.knows_white)
    scaled = wide if new == common else wide * (new // common)
    alpha = image.alpha and rescaled(image.alpha, to, from_)
    return (scaled if old == common else scaled / (old // common))._replace(alpha=alpha)


def alpha_as(image: Image, to: PixelType) -> Image | None:
    """Gives an image's alpha, if it has one, just as opaque in another type."""
    return image.alpha and rescaled(image.alpha, to, None)
