"""Defines what an expression is unrolled to: a list of instructions, which may use the results of earlier ones."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from imgpipe.pipeline.expressions.constants import REAL_FUNCTIONS
from imgpipe.pipeline.expressions.syntax import Place

COLOUR_NAMES = ("r", "g", "b")
IMAGE_NAMES = ("v", *COLOUR_NAMES, "a", "x", "y", "z", "t", "c", "width", "height", "white")
# Functions that go pixel by pixel, with the number of their arguments.
POINTWISE = {
    **dict.fromkeys((*REAL_FUNCTIONS, "floor", "ceil", "round", "trunc", "sign", "abs"), 1),
    **{"isnan": 1, "isinf": 1, "isfinite": 1, "atan2": 2, "hypot": 2, "**": 2, "where": 3},
}
# Functions that give one number for each frame and channel.
SUMMARIES = {"mean": 1, "std": 1, "min": 1, "max": 1, "percentile": 2}
NUMPY_NAMES = {
    **{f"arc{name[1:]}": name for name in ("asin", "acos", "atan", "atan2", "asinh")},
    **{f"nan{name}": name for name in SUMMARIES},
    **{"minimum": "min", "maximum": "max", "amin": "min", "amax": "max", "absolute": "abs", "fabs": "abs"},
    **{"rint": "round", "around": "round", "power": "**", "pow": "**"},
}


def channel_number(name: str) -> int | None:
    """Gives the number in a name such as c2, or None for any other name."""
    return int(name[1:]) if re.fullmatch("c(0|[1-9][0-9]{0,8})", name) else None


@dataclass(frozen=True)
class Result:
    """Stands for the value that the instruction with this number gives."""

    number: int


@dataclass(frozen=True)
class Parsed:
    """Stands for the entry of `Formula.parsed` with this number."""

    number: int


class Instruction(NamedTuple):
    """Holds one operation, and its place in the text.

    Its arguments are numbers, text, a `Result`, a `Parsed`, or tuples of those.
    """

    op: str
    arguments: tuple[Any, ...]
    place: Place
