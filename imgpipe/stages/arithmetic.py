"""Stages that combine each value with an operand."""

import functools

from imgpipe.graph import keys
from imgpipe.stages.common import Operand
from imgpipe.stages.declare import stage
from imgpipe.stages.image import Image

FAMILY = "Arithmetic"


@stage("--with 10")
def add(image: Image, with_: Operand) -> Image:
    """Add a number, a matrix or another image."""
    return image + with_


@stage("--with dark.png")
def sub(image: Image, with_: Operand) -> Image:
    """Subtract a number, a matrix or another image."""
    return image - with_


@stage("--with 1.5")
def mul(image: Image, with_: Operand) -> Image:
    """Multiply by a number, a matrix or another image."""
    return image * with_


@stage("--with flat.npy")
def div(image: Image, with_: Operand) -> Image:
    """Divide by a number, a matrix or another image.

    x/0 is infinite, and saturates in an integer output. 0/0 is NaN, and 0 in an integer output.
    """
    return image / with_


@stage("--with 200")
def min_(image: Image, with_: Operand) -> Image:
    """Take the lesser of each value and an operand. NaN in either gives NaN."""
    return image.chosen(functools.partial(keys.extreme, "min"), with_)


@stage("--with other.png")
def max_(image: Image, with_: Operand) -> Image:
    """Take the greater of each value and an operand. NaN in either gives NaN."""
    return image.chosen(functools.partial(keys.extreme, "max"), with_)


@stage()
def abs_(image: Image) -> Image:
    """Take the absolute value."""
    return abs(image)
