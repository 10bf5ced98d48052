"""Holds the images of an expression with what their pixels alone do not say, and applies operations to them."""

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.types import CHANNEL
from imgpipe.graph.validity import Validity
from imgpipe.messages import limits
from imgpipe.pipeline.expressions import algebra, wholes
from imgpipe.pipeline.expressions.constants import Number
from imgpipe.pipeline.keeping import after_operand
from imgpipe.toolkit import axes, missing
from imgpipe.toolkit.image import Image, join


class Origin(enum.IntEnum):
    """Says where a value comes from.

    Of several operands, the first with the highest origin gives the result its type, its alpha and its place.
    """

    LOOSE = 0
    """A coordinate, a number or a summary, which is stretched to the size of whatever it meets."""
    OPERAND = 1
    INPUT = 2


class Value(NamedTuple):
    """Holds an image inside an expression, with its origin, and with the flags of its missing pixels kept apart."""

    image: Image
    origin: Origin
    missing: Image | None = None
    """1 where a pixel is missing. With that kept apart, whole numbers stay exact, and comparisons keep it."""
    is_rounded: bool = False
    """Whether it holds whole numbers as floats, since they may pass 127 bits. See `wholes`."""

    @classmethod
    def of(cls, image: Image, origin: Origin) -> "Value":
        flags = missing.flags_of(image)
        plain = image._replace(validity=None)
        return cls(plain, origin, None if flags is None else plain.holding(flags)._replace(alpha=None))

    def as_image(self) -> Image:
        """Gives the image as stages take it, with its missing pixels marked."""
        if self.missing is None:
            return self.image
        image, flags = _matched([self.image, self.missing])
        if any(own < size for own, size in zip(image.shape, flags.shape, strict=True)):
            image = missing.zeroed(image, flags.node)  # this gives it their shape
        return missing.marked(image, flags.node)


def _matched(images: Sequence[Image]) -> list[Image]:
    """Gives the images with the same axes: those of the first, and any that only others have."""
    first, *others = images
    for other in others:
        first, _ = axes.matched(first, other)
    return [first, *(axes.matched(first, other)[1] for other in others)]


def _together(operands: Sequence[Value | Number]) -> tuple[Value, list[Image]]:
    """Gives a value with all that is to be said of a result but its pixels, and the operands as images that match."""
    values = [each for each in operands if isinstance(each, Value)]
    lead = max(values, key=lambda each: each.origin)
    result, *images = _matched([lead.image, *(each.image for each in values)])
    before = result
    for value, image in zip(values, images, strict=True):
        result = after_operand(result, before, image._replace(grid=None) if value.origin == Origin.INPUT else image)
        if value.origin == Origin.INPUT:
            is_same = tuple(image.channels or ()) == tuple(result.channels or ())
            result = result._replace(kept=result.kept & image.kept, channels=result.channels if is_same else None)
    precision = max(image.precision for image in images)
    result = result._replace(precision=precision, content=Content.NUMBERS, objects_span=None)
    model = next((image for image in images if not image.node.exact), result)
    arrays = (image._replace(precision=result.precision) for image in images)
    matched = [next(arrays) if isinstance(each, Value) else algebra.constant(model, each) for each in operands]
    return Value(result, lead.origin, _any([each.missing for each in values])), matched


def _any(flags: Sequence[Image | None]) -> Image | None:
    """Gives 1 where any of these flags is 1, or None if all are None."""
    distinct = list({each.node: each for each in flags if each is not None}.values())
    return functools.reduce(lambda a, b: a.combine("max", b), _matched(distinct)) if distinct else None


def _holding(model: Image, values: Image) -> Image:
    return model._replace(node=values.node, denominator=values.denominator, exponent=values.exponent)


def _is_rounded(operand: Value | Number) -> bool:
    if isinstance(operand, Value):
        return operand.is_rounded
    return isinstance(operand, int) and abs(operand) >= 1 << limits.SHIFTED_BITS


def finished(value: Value) -> Value:
    """Gives the value as a channel of the expression's result."""
    if not value.is_rounded:
        return value
    missing = value.missing and _matched([value.image, value.missing])[1]
    return value._replace(image=wholes.finished(value.image, missing))


def applied(op: str, *operands: Value | Number) -> Value:
    """Applies an operation pixel by pixel, and works out which pixels are missing.

    At least one operand is a `Value`.
    """
    result, images = _together(operands)
    rounded = [_is_rounded(each) for each in operands]
    missing = result.missing and _matched([result.image, result.missing])[1]
    found, is_rounded = wholes.applied(op, images, rounded, missing)
    result = result._replace(image=_holding(result.image, found), is_rounded=is_rounded)
    if result.missing is None:
        return result
    if op in ("isnan", "isfinite"):  # the one way to ask for missing pixels
        flags = Value(result.missing, Origin.LOOSE)
        return applied("where", flags, int(op == "isnan"), result._replace(missing=None))
    if op == "where":
        test, *sides = operands
        flags_of = [
            Value(each.missing, Origin.LOOSE) if isinstance(each, Value) and each.missing else 0 for each in sides
        ]
        known = test._replace(missing=None) if isinstance(test, Value) else test
        chosen = applied("where", known, *flags_of).image if any(flags_of) else None
        return result._replace(missing=_any([test.missing if isinstance(test, Value) else None, chosen]))
    return result


def as_channels(values: Sequence[Value]) -> Image:
    """Joins values as the channels of one image. Their rows and columns have to match."""
    result, images = _together([each._replace(image=each.as_image(), missing=None) for each in values])
    joined = join(images, CHANNEL)
    flags = [each.missing for each in values]
    is_shared = all(own and flags[0] and own.node is flags[0].node and own.shape.channels == 1 for own in flags)
    validity = joined.validity and Validity.of(joined.validity.missing, joined.shape)
    validity = validity and validity._replace(is_shared=is_shared and joined.shape.channels > 1)
    return _holding(result.image, joined)._replace(channels=joined.channels, validity=validity)


def zeros_like(image: Image) -> Image:
    """Gives whole zeros that are computed from the image, so that a graph made of them still follows its input."""
    zeros = build.apply("above", image.node, image.node, dtype=None if image.node.exact else image.node.dtype)
    return image.holding(algebra.as_flag(image.holding(zeros), 0).node)
