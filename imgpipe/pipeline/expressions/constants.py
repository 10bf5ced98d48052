"""Computes the operations of expressions on plain numbers. They give what pixels of these values would."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError

# A quotient of whole numbers stays a fraction, so that v * (1 / 3) is as exact as v / 3.
Number = int | Fraction | float
_LARGEST_DENOMINATOR = 1 << 20

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
BIT_OPERATORS = {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
# Functions of one value that are in general no fraction, under their names in graph/ops.py.
REAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh")},
}
_ON_EXACT: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod},
    **{"floor": math.floor, "ceil": math.ceil, "round": round, "trunc": math.trunc, "abs": abs, "min": min, "max": max},
    "/": Fraction,
    "negative": operator.neg,
    "sign": lambda a: int(a > 0) - int(a < 0),
}
ON_FLOATS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.mod},
    **{name: getattr(np, name) for name in ("floor", "ceil", "round", "trunc", "abs", "sign", "negative")},
    **{"**": np.power, "min": np.minimum, "max": np.maximum, "atan2": np.atan2, "hypot": np.hypot},
    **REAL_FUNCTIONS,
}


def is_number(value: Any) -> bool:
    return isinstance(value, Number)


def computed(op: str, *operands: Number) -> Number:
    """Applies an operation to numbers. Whole numbers and fractions stay exact wherever they can."""
    if op in COMPARISONS:
        return int(COMPARISONS[op](*map(as_typed, operands)))
    if op in ("isnan", "isinf", "isfinite"):
        return int(getattr(math, op)(*operands))
    if op == "where":
        return operands[1] if operands[0] else operands[2]
    if op in ("//", "%") and not operands[1]:
        return 0
    return checked(_with_bits(op, *operands) if op in BIT_OPERATORS else _arithmetic(op, *operands))


def _arithmetic(op: str, *operands: Number) -> Number:
    is_exact = not any(isinstance(each, float) for each in operands)
    if is_exact and op in _ON_EXACT and not (op == "/" and not operands[1]):
        exact: Number = _ON_EXACT[op](*operands)
        return exact
    if is_exact and op == "**" and isinstance(exponent := operands[1], int) and operands[0]:
        base = Fraction(operands[0])
        check_power(max(abs(base.numerator), base.denominator), abs(exponent))
        return base**exponent
    with np.errstate(all="ignore"):
        result = float(ON_FLOATS[op](*map(float, operands)))
    is_rounded = op in ("floor", "ceil", "round", "trunc", "sign") and math.isfinite(result)
    return int(result) if is_rounded else result


def _with_bits(op: str, a: Number, b: Number) -> int:
    if not isinstance(a, int) or not isinstance(b, int):
        raise not_whole(op)
    if op in ("<<", ">>"):
        check_shift(op, abs(a), b, b)
    return int(BIT_OPERATORS[op](a, b))


def checked(number: Number) -> Number:
    """Gives a number in its simplest type, and refuses an exact one that is past the limit."""
    if isinstance(number, float):
        return number
    if max(number, -number) >= 1 << limits.POWER_BITS:
        raise _too_large()
    if number.denominator == 1:
        return int(number)
    return number if number.denominator <= _LARGEST_DENOMINATOR else float(number)


def as_typed(number: Number) -> Number:
    """Gives a decimal as the fraction that was typed, so that 3 / 10 equals 0.3."""
    return Fraction(repr(number)) if isinstance(number, float) and math.isfinite(number) else number


def check_power(base: float, exponent: float) -> None:
    """Refuses a power that may pass the limit, given the greatest sizes of its whole base and exponent."""
    if base > 1 and exponent >= limits.POWER_BITS / math.log2(base):
        raise _too_large()


def check_shift(op: str, size: int, least: int, most: int) -> None:
    """Refuses a shift whose count may be negative, or whose result may pass the limit.

    `size` is the greatest size of what is shifted, and the count runs from `least` to `most`.
    """
    if least < 0:
        raise UsageError(f"the count of {op} may be negative; hold it to 0 or more, as in max(n, 0)")
    if op == "<<" and size.bit_length() + most > limits.SHIFTED_BITS:
        raise UsageError(
            f"this shift may give more than the limit of {limits.SHIFTED_BITS} bits; bound the count, as in min(n, 31)"
        )


def not_whole(op: str) -> UsageError:
    """Makes the error for an operation on bits whose operands are not whole numbers."""
    return UsageError(
        f'{op} needs whole numbers of up to 127 bits; use round or //, or for floats clamp(v, to="int32"). '
        "Beside a comparison, use brackets, as in (v > 1) & (v < 9)"
    )


def _too_large() -> UsageError:
    return UsageError(
        f"this whole number may pass the limit of {limits.POWER_BITS} bits; compute with floats, as in 2.0"
    )
