"""Builds the operations of expressions on images whose axes match. They are exact wherever their operands are."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, UINT8, DType, Range
from imgpipe.graph.values import Map, Scalar
from imgpipe.messages import limits
from imgpipe.pipeline.expressions import constants
from imgpipe.pipeline.expressions.constants import Number
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.rounding import to_whole

# Up to these sizes, float32 takes the argument of a function: a whole number, and a fraction, which it has to round.
_LARGEST_SINGLE_WHOLE, _LARGEST_SINGLE_FRACTION = 1 << 22, 64
# Greater powers of fractions and floats go by logarithms.
_MOST_FACTORS = 64


def constant(image: Image, number: Number) -> Image:
    """Gives the number as an operand of this image."""
    if not isinstance(number, Fraction):
        return image.constant(number)
    if image.node.exact and abs(number.numerator) < 1 << limits.SHIFTED_BITS:
        return image.holding(build.scalar(number.numerator), number.denominator)
    return image.constant(float(number))


def _number_of(image: Image) -> Number | None:
    """Gives the number that a constant image holds, or None for any other image."""
    if not isinstance(image.node, Scalar):
        return None
    return constants.checked(Fraction(image.node.value) / image.denominator) if image.node.exact else image.node.value


def _is_exact(*images: Image) -> bool:
    return all(image.node.exact for image in images)


def _number_last(a: Image, b: Image) -> tuple[Image, Image]:
    """Swaps two operands if the first is a constant, since back ends look for a constant in the last place."""
    return (b, a) if isinstance(a.node, Scalar) else (a, b)


def as_flag(image: Image, highest: int = 1) -> Image:
    """Gives values that are known to be whole numbers from 0 to `highest` as uint8, with that range."""
    return image.holding(build.bounded(build.saturate(image.node, UINT8), Range(0, highest)))


def _compared(op: str, a: Image, b: Image) -> Image:
    """Compares by above, at_least or equal, and gives 1 or 0.

    Exact values meet a decimal as the fraction that was typed.
    """
    for is_first, own, other in ((True, a, b), (False, b, a)):
        if own.node.exact and (number := _number_of(other)) is not None and math.isfinite(number):
            level = min(
                max(constants.as_typed(number) * own.denominator, own.node.range.low - 1), own.node.range.high + 1
            )
            if level != int(level):  # no value equals it
                if op == "equal":
                    return as_flag(own.holding(build.apply("above", own.node, build.scalar(own.node.range.high))))
                op, level = "above", math.floor(level) if is_first else math.ceil(level)
            operands = own.node, build.scalar(int(level))
            return as_flag(own.holding(build.apply(op, *(operands if is_first else operands[::-1]))))
    return as_flag(a.combine(op, b))


def _opposite(flag: Image) -> Image:
    return flag.constant(1) - flag


def is_true(image: Image) -> Node:
    """Gives 1 where a value is not 0, and elsewhere 0."""
    if image.is_whole and Range(0, 1).holds(image.node.range):
        return image.node
    return _opposite(_compared("equal", image, image.constant(0))).node


def _where(test: Image, a: Image, b: Image) -> Image:
    flag = is_true(test)
    if (
        not _is_exact(a, b)
        and isinstance(flag, Map)
        and flag.op == "saturate"
        and Range(0, 1).holds(flag.inputs[0].range)
    ):
        flag = flag.inputs[0]  # a comparison of floats need not go by way of bytes
    return _choosing(functools.partial(keys.where, flag), a, b)


def _choosing(choose: Callable[[Node, Node], Node], a: Image, b: Image) -> Image:
    """Picks values from two images with `choose`. Beside float32, a constant is float32 too, as in NumPy."""
    singles = [each for each in (a, b) if each.node.dtype == FLOAT32 and not each.exponent]

    def suited(image: Image) -> Image:
        number = _number_of(image)
        if not singles or number is None or not -1e38 < number < 1e38:
            return image
        return image.holding(build.scalar(float(FLOAT32.type(float(number)))))

    return suited(a).chosen(choose, suited(b))


def _extreme(op: str, a: Image, b: Image) -> Image:
    first, second = _number_last(a, b)
    return first.combine(op, second) if _is_exact(a, b) else first.apply(f"{op}imum", second)


def _are_single(*images: Image) -> bool:
    """Tells whether some of these images are float32, and the rest whole numbers or constants that float32 holds."""
    is_any_float = any(each.node.dtype == FLOAT32 for each in images)
    return is_any_float and all(each.precision == _argument_type(each) == FLOAT32 for each in images)


def _linear(op: str, usual: Callable[[Image, Image], Image], a: Image, b: Image) -> Image:
    """Adds, subtracts, multiplies or divides in the `usual` way, but keeps sums and multiples of float32 in float32.

    NumPy does the same. Stages widen them, which costs twice the time.
    """
    a, b = _number_last(a, b) if op in ("add", "mul") else (a, b)
    if not _are_single(a, b) or (op in ("mul", "div") and not isinstance(b.node, Scalar)):
        return usual(a, b)
    return a.holding(build.apply(op, *(_argument(each, FLOAT32) for each in (a, b)), dtype=FLOAT32))


def _negative(image: Image) -> Image:
    return image * -1


def _sign(image: Image) -> Image:
    zero = image.constant(0)
    signs = _compared("above", image, zero) - _compared("above", zero, image)
    return signs if image.node.range.finite else _where(_isnan(image), image, signs)


def _isnan(image: Image) -> Image:
    values = image.holding(image.node)
    return _opposite(_compared("equal", values, values))


def _isinf(image: Image) -> Image:
    return _compared("equal", abs(image.holding(image.node)), image.constant(math.inf))


def _rounded(rounding: str, image: Image) -> Image:
    values = image.range
    if not image.node.exact and not (values.finite and values.peak < 1 << 62):
        node = image.real(FLOAT32)
        return image.holding(build.apply("rint" if rounding == "nearest" else rounding, node, dtype=node.dtype))
    whole = to_whole(image, rounding)
    if image.node.exact:
        return image.holding(whole)
    # A float's range ignores rounding errors, but those never change a sign.
    low = max(whole.range.low, 0) if values.low >= 0 else whole.range.low
    return image.holding(build.bounded(whole, whole.range._replace(low=low)))


def _floor_division(op: str, a: Image, b: Image) -> Image:
    """Gives the quotient for //, and the remainder for %."""
    denominator = math.lcm(a.denominator, b.denominator)
    if _is_exact(a, b) and (top := a.holding(a.over(denominator))).is_whole:
        bottom = b.holding(b.over(denominator))
        if bottom.is_whole:
            result = _whole_division(op, top, bottom)
            return result if op == "//" else result / denominator
    rest = a.apply("modulo", b)
    result = rest if op == "%" else _rounded("nearest", (a - rest).apply("div_or_zero", b))
    if b.range.finite and not b.range.low <= 0 <= b.range.high:
        return result
    return _where(b, result, result.constant(0))


def _whole_division(op: str, a: Image, b: Image) -> Image:
    if b.node.range.low > 0:
        return a.holding(build.apply("floor_div" if op == "//" else "floor_mod", a.node, b.node))
    sign = _sign(b)
    positive = _whole_division(op, a * sign, abs(b).combine("max", 1))
    return positive if op == "//" else positive * sign


def _with_bits(op: str, a: Image, b: Image) -> Image:
    if not (a.is_whole and b.is_whole):
        raise constants.not_whole(op)
    if op in ("&", "|", "^"):
        name = {"&": "bit_and", "|": "bit_or", "^": "bit_xor"}[op]
        return a.holding(build.apply(name, *(each.node for each in _number_last(a, b))))
    size, (least, most) = int(a.node.range.peak), map(int, b.node.range.ends)
    constants.check_shift(op, size, least, most)
    if op == "<<":
        return a * (1 << most) if least == most else a.holding(build.apply("shift_left", a.node, b.node))
    if most > size.bit_length():
        b = b.constant(size.bit_length()) if isinstance(b.node, Scalar) else b.combine("min", size.bit_length())
    return a.holding(build.apply("shift_right", a.node, b.node))


def _power(base: Image, exponent: Image) -> Image:
    number = _number_of(exponent)
    if base.is_whole and exponent.is_whole and exponent.node.range.low >= 0:
        constants.check_power(base.node.range.peak, exponent.node.range.high)
        return _whole_power(base, exponent)
    if number == 0.5:
        return _real("sqrt", base)
    if number is not None and number and -_MOST_FACTORS <= number <= _MOST_FACTORS and number == int(number):
        product = _whole_power(base, base.holding(build.scalar(abs(int(number)))))
        return product if number > 0 else product.constant(1) / product
    return _real("pow", base, exponent)


def _whole_power(base: Image, exponent: Image) -> Image:
    """Multiplies the squares of the base for which the exponent has a bit."""
    number, result = _number_of(exponent), None
    for bit in range(int(exponent.node.range.high).bit_length()):
        base = _squared(base) if bit else base
        if number is None:
            factor = _where(_with_bits("&", exponent, exponent.constant(1 << bit)), base, base.constant(1))
            result = factor if result is None else result * factor
        elif int(number) >> bit & 1:
            result = base if result is None else result * base
    return result or _opposite(_compared("above", base, base))


def _squared(image: Image) -> Image:
    if isinstance(image.node, Scalar):
        return image.constant(image.node.value * image.node.value)
    square = image * image
    low = max(square.node.range.low, 0 if square.node.exact else 0.0)
    return square._replace(node=build.bounded(square.node, square.node.range._replace(low=low)))


def _product(a: Image, b: Image) -> Image:
    is_square = a.node is b.node and (a.denominator, a.exponent) == (b.denominator, b.exponent)
    return _squared(a) if is_square else a * b


def _argument_type(image: Image) -> DType:
    """Chooses the float type in which a function takes this image."""
    if isinstance(image.node, Scalar):
        return FLOAT32 if not image.range.peak or 1e-30 < image.range.peak < 1e30 else FLOAT64
    if not image.node.exact:
        return FLOAT64 if image.exponent else max(image.node.dtype, FLOAT32)
    return (
        FLOAT32
        if image.range.peak <= (_LARGEST_SINGLE_WHOLE if image.is_whole else _LARGEST_SINGLE_FRACTION)
        else FLOAT64
    )


def _argument(image: Image, dtype: DType) -> Node:
    number = _number_of(image)
    return image.plain(dtype) if number is None else build.scalar(float(number))


def _real(op: str, *images: Image) -> Image:
    """Applies a function in floats: float32 if the pixels are that or narrower, and its arguments and results fit."""
    first = images[0]
    if op in ("atan2", "hypot") and first.exponent and all(each.exponent == first.exponent for each in images):
        result = _real(op, *(each.holding(each.node) for each in images))
        return result._replace(exponent=first.exponent) if op == "hypot" else result
    dtype = max(first.precision, *map(_argument_type, images))
    nodes = [_argument(each, dtype) for each in images]
    if all(node.range.finite for node in nodes) and op not in ("pow", "tan"):  # those have no bounds
        dtype = build.float_type(build.bounds(op, *nodes), dtype)
    node = build.apply(op, *nodes, dtype=dtype)
    if op == "sqrt" and nodes[0].range.low < 0:
        node = build.bounded(node, node.range._replace(finite=False))
    return first.holding(node)


OPERATIONS: dict[str, Callable[..., Image]] = {
    "+": functools.partial(_linear, "add", Image.__add__),
    "-": functools.partial(_linear, "sub", Image.__sub__),
    "*": functools.partial(_linear, "mul", _product),
    "/": functools.partial(_linear, "div", Image.__truediv__),
    "**": _power,
    "negative": _negative,
    **{op: functools.partial(_floor_division, op) for op in ("//", "%")},
    **{op: functools.partial(_with_bits, op) for op in constants.BIT_OPERATORS},
    ">": functools.partial(_compared, "above"),
    ">=": functools.partial(_compared, "at_least"),
    "==": functools.partial(_compared, "equal"),
    "<": lambda a, b: _compared("above", b, a),
    "<=": lambda a, b: _compared("at_least", b, a),
    "!=": lambda a, b: _opposite(_compared("equal", a, b)),
    "where": _where,
    **{op: functools.partial(_extreme, op) for op in ("min", "max")},
    "abs": abs,
    "sign": _sign,
    "isnan": _isnan,
    "isinf": _isinf,
    "isfinite": lambda a: _opposite(_with_bits("|", _isnan(a), _isinf(a))),
    "floor": functools.partial(_rounded, "floor"),
    "trunc": functools.partial(_rounded, "trunc"),
    "round": functools.partial(_rounded, "nearest"),
    "ceil": lambda a: _negative(_rounded("floor", _negative(a))),
    **{op: functools.partial(_real, op) for op in (*constants.REAL_FUNCTIONS, "atan2", "hypot")},
}
