"""Pointwise operations: the NumPy form, the CUDA form and the effect on a range, side by side."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph.types import UNBOUNDED, Array, Range


class Op(NamedTuple):
    """Both forms take operands that already have the result's type. `bounds` is about finite operands."""

    numpy: Callable[..., Any]
    cuda: str
    bounds: Callable[..., Range]


def _corners(operation: Callable[[Any, Any], Any]) -> Callable[[Range, Range], Range]:
    def bounds(a: Range, b: Range) -> Range:
        values = [operation(x, y) for x in a.ends for y in b.ends]
        return Range(min(values), max(values))

    return bounds


def _ratio_bounds(a: Range, b: Range) -> Range:
    if not b.low <= 0 <= b.high:
        return _corners(lambda x, y: x / y)(a, b)
    return Range(-a.peak, a.peak, False) if isinstance(b.low, int) else UNBOUNDED


def _choice_bounds(choose: Callable[[Any, Any], Any]) -> Callable[[Range, Range], Range]:
    return lambda a, b: _corners(choose)(a, b) if a.finite and b.finite else a.join(b)


def _scale(a: Array, b: Array) -> Any:
    largest = np.finfo(a.dtype).max
    return np.where(np.isinf(a), a, (a * b).clip(-largest, largest))


def _rounded_bounds(a: Range) -> Range:
    return Range(math.floor(a.low), math.ceil(a.high))


def _half_up(a: Array) -> Any:
    below = np.floor(a)  # floor(a + 0.5) would round the largest value under a half up
    return below + (a - below >= 0.5)


OPS = {
    "add": Op(np.add, "{0} + {1}", _corners(lambda x, y: x + y)),
    "sub": Op(np.subtract, "{0} - {1}", _corners(lambda x, y: x - y)),
    "mul": Op(np.multiply, "{0} * {1}", _corners(lambda x, y: x * y)),
    "scale": Op(_scale, "saturating_product({0}, {1})", _corners(lambda x, y: x * y)),
    "div": Op(np.divide, "{0} / {1}", _ratio_bounds),
    "div_or_zero": Op(lambda a, b: np.where(b == 0, 0, a / b), "{1} == 0 ? 0 : {0} / {1}", _ratio_bounds),
    "div_whole": Op(np.divide, "divide_whole({0}, {1})", _ratio_bounds),
    "floor_div": Op(np.floor_divide, "{0} / {1} - ({0} % {1} < 0)", _corners(lambda x, y: x // y)),
    "floor_mod": Op(np.mod, "{0} % {1} + ({0} % {1} < 0) * {1}", lambda a, b: Range(0, b.high - 1)),
    "min": Op(np.minimum, "{1} < {0} ? {1} : {0}", _choice_bounds(min)),
    "max": Op(np.maximum, "{1} > {0} ? {1} : {0}", _choice_bounds(max)),
    "above": Op(np.greater, "{0} > {1}", lambda a, b: Range(0, 1)),
    "hypot": Op(np.hypot, "hypot({0}, {1})", lambda a, b: Range(0, math.hypot(a.peak, b.peak))),
    "abs": Op(np.abs, "absolute({0})", lambda a: Range(max(a.low, -a.high, 0), a.peak)),
    "sqrt": Op(np.sqrt, "sqrt({0})", lambda a: Range(0, math.sqrt(a.peak))),
    "rough_sqrt": Op(np.sqrt, "rough_sqrt({0})", lambda a: Range(0, math.sqrt(a.peak))),
    "nearest": Op(np.rint, "rint({0})", _rounded_bounds),
    "floor": Op(np.floor, "floor({0})", _rounded_bounds),
    "trunc": Op(np.trunc, "trunc({0})", _rounded_bounds),
    "half-up": Op(_half_up, "floor({0}) + ({0} - floor({0}) >= 0.5f)", _rounded_bounds),
    "finite_or_nan": Op(lambda a: a + (a - a), "{0} + ({0} - {0})", lambda a: a),
    "cast": Op(lambda a: a, "{0}", lambda a: a),
}

# min and max pass over NaN.
REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "min": np.fmin, "max": np.fmax}
