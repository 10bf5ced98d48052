"""Keeps arithmetic on whole numbers exact, or refuses it, where they may outgrow 127 bits.

Such numbers go on as float64, in which they are *rounded* if they really are large. That does no harm to a product, but
a remainder needs every digit. Whether digits were lost is only known from the pixels, so those are looked at.
"""

from collections.abc import Sequence

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.types import FLOAT64, INT64, Array, Range, is_integer
from imgpipe.graph.values import Scalar
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.expressions import algebra, constants
from imgpipe.toolkit.checks import looked_at
from imgpipe.toolkit.image import Image

# Below this, float64 holds every whole number.
_EXACT = 1 << 53
# Numbers up to this are too small to cancel the digits of a rounded one.
_SMALL = 1 << 48
# A difference has no reliable digits if it is less than this share of its operands.
_CANCELLED = 2.0**-20
# The bits of larger numbers may combine to -2^127, which has no opposite in 128 bits.
_WIDEST_BITS = (1 << 126) - 1

_NEEDING_ALL_DIGITS = ("//", "%", *constants.BIT_OPERATORS)
_CANCELLING = ("+", "-", *constants.COMPARISONS)
_GIVING_WHOLES = ("*", "**", "negative", "abs", "min", "max", "where", "floor", "ceil", "round", "trunc")


def applied(op: str, images: Sequence[Image], rounded: Sequence[bool], missing: Image | None) -> tuple[Image, bool]:
    """Applies an operation to images of which some may be `rounded`, and says whether the result may be so too."""
    are_whole = all(is_rounded or _is_whole(image) for image, is_rounded in zip(images, rounded, strict=True))
    are_whole = are_whole and (any(rounded) or all(image.is_whole for image in images))
    if not are_whole or op not in (*_NEEDING_ALL_DIGITS, *_CANCELLING, *_GIVING_WHOLES):
        return algebra.OPERATIONS[op](*images), False
    if op in _NEEDING_ALL_DIGITS:
        images = [_with_all_digits(op, image, missing) for image in images]
    result = algebra.OPERATIONS[op](*images)
    if op in _CANCELLING and not _are_subtracted_exactly(op, *images):
        a, b = (_as_floats(image) for image in images)
        size = abs(a).combine("max", abs(b))
        is_lost = size.combine("at_least", _EXACT) * (size * _CANCELLED).combine(
            "above", abs(a + b if op == "+" else a - b)
        )
        result = _refused_where(is_lost, result, op, missing)
    is_fraction = op == "**" and images[1].range.low < 0
    return result, not result.node.exact and not is_fraction


def finished(image: Image, missing: Image | None) -> Image:
    """Refuses a rounded result that pixels of 64 bits could have held exactly."""
    if not is_integer(image.pixel_type) or image.pixel_type.itemsize < 8:
        return image
    size = abs(_as_floats(image))
    is_lost = size.combine("at_least", _EXACT) - size.combine("above", 1 << 64)
    return _refused_where(is_lost, image, "the result", missing)


def _is_whole(image: Image) -> bool:
    """Tells whether an image holds whole numbers. A whole constant that became a float beside floats counts too."""
    return image.is_whole or (isinstance(image.node, Scalar) and not image.node.exact and image.node.value % 1 == 0)


def _as_floats(image: Image) -> Image:
    is_number = isinstance(image.node, Scalar)
    return image.holding(build.scalar(float(image.range.low)) if is_number else image.real(FLOAT64))


def _are_subtracted_exactly(op: str, a: Image, b: Image) -> bool:
    """Tells whether the ranges alone show that a sum, a difference or a comparison loses nothing by cancelling."""
    if (
        a.is_whole
        and b.is_whole
        and (op in constants.COMPARISONS or a.combine("add" if op == "+" else "sub", b).is_whole)
    ):
        return True
    return min(a.range.peak, b.range.peak) <= _SMALL or (op == "+" and min(a.range.low, b.range.low) >= 0)


def _with_all_digits(op: str, image: Image, missing: Image | None) -> Image:
    """Gives the same whole numbers in an integer type that the operation can take."""
    if image.is_whole and (op not in ("&", "|", "^") or image.node.range.peak <= _WIDEST_BITS):
        return image
    if isinstance(image.node, Scalar):
        if image.range.peak >= _EXACT:
            raise _too_large(op)
        return image.holding(build.scalar(int(image.node.value)))
    size = abs(_as_floats(image))
    # NaN is what is left of an overflow.
    is_lost = size.constant(1) - size.constant(float(_EXACT)).combine("above", size)
    low = 0 if image.range.low >= 0 else -_EXACT
    held = image.combine("min", _EXACT).combine("max", low)
    whole = image.holding(build.bounded(build.saturate(held.node, INT64), Range(low, _EXACT)))
    return _refused_where(is_lost, whole, op, missing)


def _refused_where(is_lost: Image, image: Image, what: str, missing: Image | None) -> Image:
    """Gives the same image, which fails as it is computed if any pixel that is not missing has the flag."""
    flags = algebra.as_flag(is_lost if missing is None else is_lost.combine("above", missing)).node
    zeros = build.bounded(looked_at(flags, "a look for lost digits", _refuse, what), Range(0, 0))
    dtype = None if image.node.exact else image.node.dtype
    return image.following(build.apply("add", image.node, zeros, dtype=dtype))


def _refuse(device: ArrayDevice, flags: Array, what: str) -> None:
    if flags.any():
        raise _too_large(what)


def _too_large(what: str) -> UsageError:
    return UsageError(
        f"{what} needs every digit of a whole number that may pass the limit of 127 bits; make it smaller first, "
        'or for a rounded result start from floats, as in clamp(v, to="float64")'
    )
