"""Declares the stages that combine each value with an operand, and `abs`."""

import functools

from imgpipe.graph import keys
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import type_range
from imgpipe.toolkit.declare import Given, Reads, stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.options import Operand

FAMILY = "Arithmetic"

_AS_OFFSET = Keeps.AS_CURVE | Keeps.UNIT


def _kept_by_limit(given: Given) -> Keeps:
    """Gives what `min` and `max` keep. A number is on the image's own scale, but another image may not be."""
    return _AS_OFFSET if isinstance(given["with_"], Image) else _AS_OFFSET | Keeps.SCALE


def _given_by_limit(image: Image, given: Given) -> Content | None:
    """Gives `NUMBERS` if the operand holds numbers, or may have values that the image's type cannot hold."""
    operand = image.constant(given["with_"])
    if isinstance(given["with_"], Image):
        fits = image.can_hold(type_range(operand.pixel_type)) or image.can_hold(operand.range)
        return None if fits and operand.content is not Content.NUMBERS else Content.NUMBERS
    return None if image.can_hold(operand.range) else Content.NUMBERS


@stage("--with 10", keeps=_AS_OFFSET, gives=Content.NUMBERS, reads=Reads.PIXEL)
def add(image: Image, with_: Operand) -> Image:
    """Add a number, a matrix or another image."""
    return image + with_


@stage("--with dark.png", keeps=_AS_OFFSET, gives=Content.NUMBERS, reads=Reads.PIXEL)
def sub(image: Image, with_: Operand) -> Image:
    """Subtract a number, a matrix or another image."""
    return image - with_


@stage("--with 1.5", keeps=Keeps.AS_CURVE, gives=Content.NUMBERS, reads=Reads.PIXEL)
def mul(image: Image, with_: Operand) -> Image:
    """Multiply by a number, a matrix or another image."""
    return image * with_


@stage("--with flat.npy", keeps=Keeps.AS_CURVE, gives=Content.NUMBERS, reads=Reads.PIXEL)
def div(image: Image, with_: Operand) -> Image:
    """Divide by a number, a matrix or another image.

    x/0 is infinite, and 0/0 is NaN. In an integer output those are its greatest value, and 0.
    """
    return image / with_


@stage("--with 200", keeps=_kept_by_limit, gives=_given_by_limit, reads=Reads.PIXEL)
def min_(image: Image, with_: Operand) -> Image:
    """Take the lesser of each value and an operand. NaN in either gives NaN."""
    return image.chosen(functools.partial(keys.extreme, "min"), with_)


@stage("--with other.png", keeps=_kept_by_limit, gives=_given_by_limit, reads=Reads.PIXEL)
def max_(image: Image, with_: Operand) -> Image:
    """Take the greater of each value and an operand. NaN in either gives NaN."""
    return image.chosen(functools.partial(keys.extreme, "max"), with_)


@stage(keeps=_AS_OFFSET, gives=Content.NUMBERS, reads=Reads.PIXEL)
def abs_(image: Image) -> Image:
    """Take the absolute value."""
    return abs(image)
