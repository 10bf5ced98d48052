"""Lists the pointwise operations. kernels/cpu/maps.h has the CPU's form of each, under the same name."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph.types import UNBOUNDED, Range

# The least and the greatest positive float64.
_POSITIVE = math.ulp(0), float(np.finfo(float).max)


class Op(NamedTuple):
    """Describes one pointwise operation."""

    cuda: str
    """Its CUDA expression, in which {0}, {1} and so on are operands that already have the result's type."""
    bounds: Callable[..., Range]
    """Gives the range of the result from the ranges of finite operands."""
    cost: float = 1
    """Its work for each value, in the units of `Node.cost`. An addition is 1."""
    rounds_alike: bool = False
    """Whether it promises the same float results on every device, for the operands that stages give it."""
    bounds_any: bool = False
    """Whether `bounds` also holds for NaN and infinities."""
    needs_integers: bool = False
    """Whether its operands have to be in an integer type, even where floats would hold them exactly."""


def _corners(operation: Callable[[Any, Any], Any]) -> Callable[[Range, Range], Range]:
    """Gives the `bounds` of an operation whose extremes lie at the ends of its operands' ranges."""

    def bounds(a: Range, b: Range) -> Range:
        values = [operation(x, y) for x in a.ends for y in b.ends]
        return Range(min(values), max(values))

    return bounds


def _ratio_bounds(a: Range, b: Range) -> Range:
    """Bounds a / b. An integer divisor is either 0 or at least 1 in size, but a float may be ever so small."""
    if not b.low <= 0 <= b.high:
        return _corners(operator.truediv)(a, b)
    return Range(-a.peak, a.peak, finite=False) if isinstance(b.low, int) else UNBOUNDED


def _choice_bounds(choose: Callable[[Any, Any], Any]) -> Callable[[Range, Range], Range]:
    """Gives the `bounds` of a min or max. Beside NaN or an infinity, any value of the other operand may be chosen."""
    return lambda a, b: _corners(choose)(a, b) if a.finite and b.finite else a.join(b)


def _rounded_bounds(a: Range) -> Range:
    return Range(math.floor(a.low), math.ceil(a.high))


def _root_bounds(a: Range) -> Range:
    return Range(0, math.sqrt(a.peak))


def _flag_bounds(a: Range, b: Range) -> Range:
    return Range(0, 1)


def _bit_bounds(op: str) -> Callable[[Range, Range], Range]:
    """Gives the `bounds` of a bitwise "and", "or" or "xor", whose result has no more bits than its operands."""

    def bounds(a: Range, b: Range) -> Range:
        unsigned_highs = [each.high for each in (a, b) if each.low >= 0]
        if op == "and" and unsigned_highs:
            return Range(0, min(unsigned_highs))
        top = 1 << int(max(a.high, b.high, -a.low - 1, -b.low - 1)).bit_length()
        return Range(0 if len(unsigned_highs) == 2 else -top, top - 1)

    return bounds


def _function(cuda: str, numpy: Callable[[Any], Any], domain: tuple[float, float] = UNBOUNDED.ends) -> Op:
    """Describes a function that only rises or falls on each side of 0. Outside its `domain`, it is not finite."""

    def bounds(a: Range) -> Range:
        with np.errstate(all="ignore"):
            places = np.clip(np.array([a.low, a.high, min(max(a.low, 0), a.high)], float), *domain)
            values = numpy(places).tolist()
        return Range(min(values), max(values), Range(*domain).holds(Range(*a.ends)))

    return Op(f"{cuda}({{0}})", bounds, 20)


OPS = {
    "add": Op("{0} + {1}", _corners(operator.add)),
    "sub": Op("{0} - {1}", _corners(operator.sub)),
    "mul": Op("{0} * {1}", _corners(operator.mul)),
    # A product with a positive factor. One that would overflow gives the largest finite value, with its sign.
    "scale": Op("saturating_product({0}, {1})", _corners(operator.mul), 2),
    "div": Op("{0} / {1}", _ratio_bounds, 4),
    "div_or_zero": Op("{1} == 0 ? 0 : {0} / {1}", _ratio_bounds, 4),
    # A correctly rounded quotient of two integers, of which the divisor is a constant.
    "div_whole": Op("divide_whole({0}, {1})", _ratio_bounds, 4, rounds_alike=True),
    # These two are for integers, and a positive divisor.
    "floor_div": Op("{0} / {1} - ({0} % {1} < 0)", _corners(operator.floordiv), 40, needs_integers=True),
    "floor_mod": Op("{0} % {1} + ({0} % {1} < 0) * {1}", lambda a, b: Range(0, b.high - 1), 40, needs_integers=True),
    # Python's % on floats.
    "modulo": Op("modulo({0}, {1})", lambda a, b: Range(min(b.low, 0), max(b.high, 0), not b.low <= 0 <= b.high), 80),
    "bit_and": Op("{0} & {1}", _bit_bounds("and"), needs_integers=True),
    "bit_or": Op("{0} | {1}", _bit_bounds("or"), needs_integers=True),
    "bit_xor": Op("{0} ^ {1}", _bit_bounds("xor"), needs_integers=True),
    # These two take a count from 0 to the number of bits in the larger of the first operand and the result.
    "shift_left": Op("{0} << {1}", _corners(operator.lshift), needs_integers=True),
    "shift_right": Op("{0} >> {1}", _corners(operator.rshift), needs_integers=True),
    # These two give the first operand if either is NaN.
    "min": Op("{1} < {0} ? {1} : {0}", _choice_bounds(min)),
    "max": Op("{1} > {0} ? {1} : {0}", _choice_bounds(max)),
    # These two give NaN if either operand is NaN.
    "minimum": Op("{0} < {1} || {0} != {0} ? {0} : {1}", _choice_bounds(min)),
    "maximum": Op("{0} > {1} || {0} != {0} ? {0} : {1}", _choice_bounds(max)),
    "above": Op("{0} > {1}", _flag_bounds, bounds_any=True),
    "at_least": Op("{0} >= {1}", _flag_bounds, bounds_any=True),
    "equal": Op("{0} == {1}", _flag_bounds, bounds_any=True),
    "where": Op("{0} != 0 ? {1} : {2}", lambda flag, a, b: a.join(b), rounds_alike=True, bounds_any=True),
    "hypot": Op("hypot({0}, {1})", lambda a, b: Range(0, math.hypot(a.peak, b.peak)), 12),
    "abs": Op("absolute({0})", lambda a: Range(max(a.low, -a.high, 0), a.peak)),
    "sqrt": Op("sqrt({0})", _root_bounds, 5, rounds_alike=True),
    # A quicker root, which on a GPU may be off by two units in the last place of a float32.
    "rough_sqrt": Op("rough_sqrt({0})", _root_bounds, 5),
    "floor": Op("floor({0})", _rounded_bounds, 2, rounds_alike=True),
    "trunc": Op("trunc({0})", _rounded_bounds, 2, rounds_alike=True),
    "rint": Op("rint({0})", _rounded_bounds, 2, rounds_alike=True),
    # floor(a + 0.5) would round the largest value under a half up.
    "half-up": Op("floor({0}) + ({0} - floor({0}) >= 0.5f)", _rounded_bounds, 3, rounds_alike=True),
    # For a base that is not negative.
    "power": Op("curve_power({0}, {1})", lambda a, b: UNBOUNDED, 30),
    # For any base and exponent.
    "pow": Op("pow({0}, {1})", lambda a, b: UNBOUNDED, 45),
    "exp": _function("exp", np.exp),
    "log": _function("log", np.log, _POSITIVE),
    "log2": _function("binary_log", np.log2, _POSITIVE),
    "log10": _function("decimal_log", np.log10, _POSITIVE),
    "sin": Op("sin({0})", lambda a: Range(-1, 1), 25),
    "cos": Op("cos({0})", lambda a: Range(-1, 1), 25),
    "tan": Op("tan({0})", lambda a: UNBOUNDED, 30),
    "asin": _function("asin", np.arcsin, (-1, 1)),
    "acos": _function("acos", np.arccos, (-1, 1)),
    "atan": _function("atan", np.arctan),
    "atan2": Op("atan2({0}, {1})", lambda a, b: Range(-math.pi, math.pi), 30),
    "sinh": _function("sinh", np.sinh),
    "cosh": _function("cosh", np.cosh),
    "tanh": _function("tanh", np.tanh),
    "asinh": _function("asinh", np.arcsinh),
    # A key is an integer as wide as a float, which sorts as the float does. `key` puts NaN last, `low_key` puts it
    # first, and `unkey` gives the float back. Nothing is rounded.
    "key": Op("key_of<false>({0})", lambda a: a, 2),
    "low_key": Op("key_of<true>({0})", lambda a: a, 2),
    "unkey": Op("value_of({0})", lambda a: a, 2, rounds_alike=True),
    # This turns infinities into NaN.
    "finite_or_nan": Op("{0} + ({0} - {0})", lambda a: a),
    # Changes of type, which back ends do as they load and store. `saturate` rounds to nearest, and clips.
    "cast": Op("{0}", lambda a: a),
    "saturate": Op("{0}", lambda a: a, 2),
}
