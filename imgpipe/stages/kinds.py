"""The kinds of option value. Each is read the same way from command-line text and from Python."""

import math
import numbers
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpipe import limits
from imgpipe.errors import UsageError, suggest
from imgpipe.graph.borders import MODES, border_named
from imgpipe.graph.types import PIXEL_TYPES, DType


class Kind(NamedTuple):
    """`parse` checks a value and gives its canonical form; `python` is the type that the Python API takes."""

    metavar: str
    python: str
    parse: Callable[[Any], Any]
    choices: tuple[str, ...] = ()
    words: int = 1
    """How many words of a command line it takes. Several stand by themselves, with no flag."""
    repeats: bool = False


def number(value: Any) -> float:
    """An int for a whole number, else a float. Text may be a fraction such as 1/16."""
    try:
        if isinstance(value, str):
            top, slash, bottom = value.replace("\N{MINUS SIGN}", "-").partition("/")
            value = int(top) if re.fullmatch(r"\s*[-+]?\d{1,38}\s*", top) else float(top)
            value = value / float(bottom) if slash else value
        if isinstance(value, numbers.Integral):
            return int(value) if abs(int(value)) < 1 << 127 else float(value)
        real = float(value)
    except (TypeError, ValueError, ArithmeticError):
        raise UsageError(f"{value!r} is not a number; write it like 3, -0.5, 1e-3 or 1/16") from None
    return int(real) if real.is_integer() and abs(real) < 2**63 else real


def _finite(value: Any) -> float:
    parsed = number(value)
    if not math.isfinite(parsed):
        raise UsageError(f"{value!r} is not a finite number")
    return parsed


def _whole(value: Any, least: int, remedy: str = "") -> int:
    parsed = number(value)
    if not isinstance(parsed, int) or parsed < least:
        raise UsageError(f"{value} is not a whole number of {least} or more{remedy}")
    if parsed > limits.SIDE:
        raise UsageError(f"{value} is past the limit of 2^36; check the number")
    return parsed


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return re.split(r"\s*[xX,\N{MULTIPLICATION SIGN}]\s*", value.strip())
    return list(value) if np.ndim(value) else [value]


def _pair(least: int, second: int | None = None) -> Callable[[Any], tuple[int, int]]:
    def parse(value: Any) -> tuple[int, int]:
        items = [_whole(item, least) for item in _items(value)]
        if len(items) not in (1, 2):
            raise UsageError(f"{value!r} is not one number or two, x first")
        return items[0], items[-1] if len(items) == 2 or second is None else second

    return parse


def _widths(value: Any) -> tuple[int, ...]:
    items = _items(value)
    if len(items) != 4:
        raise UsageError(f"needs four widths (left, right, top, bottom), not {value!r}")
    if named := next((item for item in items if isinstance(item, str) and re.search("[A-Za-z]{2}", item)), None):
        raise UsageError(f"{named!r} is not a width; give four (left, right, top, bottom), and then the inputs")
    return tuple(_whole(item, 0, "; pad adds rows and columns, crop removes them") for item in items)


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise UsageError(f"{value!r} is not True or False")
    return bool(value)


def _pixel_type(value: Any) -> DType:
    try:
        name = value.lower() if isinstance(value, str) else np.dtype(value).name
    except TypeError:
        name = str(value).rpartition(".")[2]  # torch.uint8 and the like
    if name not in PIXEL_TYPES:
        raise UsageError(f"unknown type {name!r}; {suggest(name, list(PIXEL_TYPES))}")
    return np.dtype(name)


def choice(*names: str) -> Kind:
    def parse(value: Any) -> str:
        if str(value).lower() not in names:
            raise UsageError(f"{value!r} is not known; {suggest(str(value), list(names))}")
        return str(value).lower()

    return Kind("|".join(names), f"Literal{list(names)}", parse, names)


_PAIR = "int | tuple[int, int] | str"

FLAG = Kind("", "bool", _flag, words=0)
NUMBER = Kind("NUMBER", "float", _finite)
FILL = Kind("NUMBER", "float", number)
COUNT = Kind("N", "int", lambda value: _whole(value, 0))
STEP = Kind("N", "int", lambda value: _whole(value, 1))
STEPS = Kind("X[,Y]", _PAIR, _pair(1))
POINT = Kind("X[,Y]", _PAIR, _pair(0, second=0))
SIZE = Kind("WxH", _PAIR, _pair(1, second=1))
WINDOW = Kind("WxH", _PAIR, lambda value: SIZE.parse(value)[: len(_items(value))])
WIDTHS = Kind("L R T B", "Sequence[int]", _widths, words=4)
NUMBERS = Kind("N[,N...]", "ArrayLike", lambda value: tuple(map(_finite, _items(value))))
TYPE = Kind("TYPE", "DTypeLike", _pixel_type, PIXEL_TYPES)
BORDER = Kind("BORDER", "str", lambda value: border_named(str(value), valid=True), (*MODES, "valid"))
PAD_MODE = Kind("BORDER", "str", lambda value: border_named(str(value), valid=False), MODES)
ALPHA = choice("keep", "premultiply", "filter", "drop")
# These may name files, of which stages know nothing, so imgpipe.pipeline reads them.
KERNELS = Kind("KERNEL", "ArrayLike | PathLike[str]", lambda value: value, repeats=True)
TAP_ROWS = Kind("TAPS", "ArrayLike | PathLike[str]", lambda value: value, repeats=True)
OPERAND = Kind("OPERAND", "Any", lambda value: value)

BY_TYPE = {bool: FLAG, int: COUNT, float: NUMBER}
