"""Pointwise operations. kernels/cpu/maps.h has the CPU's form of each, under the same name."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from imgpipe.graph.types import UNBOUNDED, Range


class Op(NamedTuple):
    """`cuda` takes operands that already have the result's type. `bounds` is about finite operands."""

    cuda: str
    bounds: Callable[..., Range]
    cost: float = 1
    rounds_alike: bool = False
    """Whether float results are the same on every device, for the operands that stages give it."""


def _corners(operation: Callable[[Any, Any], Any]) -> Callable[[Range, Range], Range]:
    def bounds(a: Range, b: Range) -> Range:
        values = [operation(x, y) for x in a.ends for y in b.ends]
        return Range(min(values), max(values))

    return bounds


def _ratio_bounds(a: Range, b: Range) -> Range:
    if not b.low <= 0 <= b.high:
        return _corners(operator.truediv)(a, b)
    return Range(-a.peak, a.peak, False) if isinstance(b.low, int) else UNBOUNDED


def _choice_bounds(choose: Callable[[Any, Any], Any]) -> Callable[[Range, Range], Range]:
    return lambda a, b: _corners(choose)(a, b) if a.finite and b.finite else a.join(b)


def _rounded_bounds(a: Range) -> Range:
    return Range(math.floor(a.low), math.ceil(a.high))


def _root_bounds(a: Range) -> Range:
    return Range(0, math.sqrt(a.peak))


OPS = {
    "add": Op("{0} + {1}", _corners(operator.add)),
    "sub": Op("{0} - {1}", _corners(operator.sub)),
    "mul": Op("{0} * {1}", _corners(operator.mul)),
    # A product with a positive number that stays finite.
    "scale": Op("saturating_product({0}, {1})", _corners(operator.mul), 2),
    "div": Op("{0} / {1}", _ratio_bounds, 4),
    "div_or_zero": Op("{1} == 0 ? 0 : {0} / {1}", _ratio_bounds, 4),
    # A correctly rounded quotient of an integer and a constant one.
    "div_whole": Op("divide_whole({0}, {1})", _ratio_bounds, 4, rounds_alike=True),
    # These two are for integers, and a positive divisor.
    "floor_div": Op("{0} / {1} - ({0} % {1} < 0)", _corners(operator.floordiv), 40),
    "floor_mod": Op("{0} % {1} + ({0} % {1} < 0) * {1}", lambda a, b: Range(0, b.high - 1), 40),
    "min": Op("{1} < {0} ? {1} : {0}", _choice_bounds(min)),
    "max": Op("{1} > {0} ? {1} : {0}", _choice_bounds(max)),
    "above": Op("{0} > {1}", lambda a, b: Range(0, 1)),
    "hypot": Op("hypot({0}, {1})", lambda a, b: Range(0, math.hypot(a.peak, b.peak)), 12),
    "abs": Op("absolute({0})", lambda a: Range(max(a.low, -a.high, 0), a.peak)),
    "sqrt": Op("sqrt({0})", _root_bounds, 5, rounds_alike=True),
    "rough_sqrt": Op("rough_sqrt({0})", _root_bounds, 5),
    "floor": Op("floor({0})", _rounded_bounds, 2, rounds_alike=True),
    "trunc": Op("trunc({0})", _rounded_bounds, 2, rounds_alike=True),
    # floor(a + 0.5) would round the largest value under a half up.
    "half-up": Op("floor({0}) + ({0} - floor({0}) >= 0.5f)", _rounded_bounds, 3, rounds_alike=True),
    # For a base that is not negative.
    "power": Op("pow({0}, {1})", lambda a, b: UNBOUNDED, 30),
    # Floats as integers of their size that have their order, with NaN last or first; and back. Nothing is rounded.
    "key": Op("key_of<false>({0})", lambda a: a, 2),
    "low_key": Op("key_of<true>({0})", lambda a: a, 2),
    "unkey": Op("value_of({0})", lambda a: a, 2, rounds_alike=True),
    "finite_or_nan": Op("{0} + ({0} - {0})", lambda a: a),
    # Changes of type, which back ends do as they load and store. `saturate` rounds to nearest, and clips.
    "cast": Op("{0}", lambda a: a),
    "saturate": Op("{0}", lambda a: a, 2),
}
