"""Stages that combine each value with an operand."""

import functools

from imgpipe.graph import keys
from imgpipe.graph.provenance import Keeps
from imgpipe.stages.common import Operand
from imgpipe.stages.declare import Given, stage
from imgpipe.stages.image import Image

FAMILY = "Arithmetic"

_AS_OFFSET = Keeps.AS_CURVE | Keeps.UNIT


def _kept_by_limit(given: Given) -> Keeps:
    """A number is on the image's own scale. Another image may have another."""
    return _AS_OFFSET if isinstance(given["with_"], Image) else _AS_OFFSET | Keeps.SCALE


@stage("--with 10", keeps=_AS_OFFSET)
def add(image: Image, with_: Operand) -> Image:
    """Add a number, a matrix or another image."""
    return image + with_


@stage("--with dark.png", keeps=_AS_OFFSET)
def sub(image: Image, with_: Operand) -> Image:
    """Subtract a number, a matrix or another image."""
    return image - with_


@stage("--with 1.5", keeps=Keeps.AS_CURVE)
def mul(image: Image, with_: Operand) -> Image:
    """Multiply by a number, a matrix or another image."""
    return image * with_


@stage("--with flat.npy", keeps=Keeps.AS_CURVE)
def div(image: Image, with_: Operand) -> Image:
    """Divide by a number, a matrix or another image.

    x/0 is infinite, and saturates in an integer output. 0/0 is NaN, and 0 in an integer output.
    """
    return image / with_


@stage("--with 200", keeps=_kept_by_limit)
def min_(image: Image, with_: Operand) -> Image:
    """Take the lesser of each value and an operand. NaN in either gives NaN."""
    return image.chosen(functools.partial(keys.extreme, "min"), with_)


@stage("--with other.png", keeps=_kept_by_limit)
def max_(image: Image, with_: Operand) -> Image:
    """Take the greater of each value and an operand. NaN in either gives NaN."""
    return image.chosen(functools.partial(keys.extreme, "max"), with_)


@stage(keeps=_AS_OFFSET)
def abs_(image: Image) -> Image:
    """Take the absolute value."""
    return abs(image)
