"""Defines the kinds of option value. Each is read the same way from command-line text and from Python."""

import math
import numbers
import os
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Annotated, Any, Final, Literal, NamedTuple, Protocol

import numpy as np

from imgpipe.graph.borders import MODES, border_named
from imgpipe.graph.types import PIXEL_TYPES, PixelType, type_named
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError, suggest
from imgpipe.toolkit.relative import Colour, Length, Percent

# As an output's type, this asks for the input's.
SAME: Final = "same"
OutType = PixelType | Literal["same"]


class Kind(NamedTuple):
    """Describes one kind of option value, and how to read it."""

    metavar: str
    """What stands for the value in the help, such as WxH."""
    python: str
    """The type that the Python API takes, as text."""
    parse: Callable[[Any], Any]
    """The function that checks a value, and gives its canonical form."""
    choices: tuple[str, ...] = ()
    words: int = 1
    """How many words of a command line it takes."""
    repeats: bool = False
    """Whether the option may be given several times."""
    bare: bool = False
    """Whether its words stand by themselves, with no flag."""
    is_operand: bool = False
    """Whether it is an image, unless it is one of the `choices`."""
    left_out_with: str = ""
    """The flag of another option, beside which its bare words may be left out."""


class Condition(Hashable, Protocol):
    """Tests the rows of a table. A stage gets one for the text of a CONDITION."""

    @property
    def names(self) -> list[str]:
        """Gives the columns that it reads."""

    def holds(self, columns: Mapping[str, Any]) -> Any:
        """Tells for each row whether the condition is true."""


class NewSize(NamedTuple):
    """Holds the size that `resize` is asked for. 0 is a number that was not given."""

    width: int = 0
    height: int = 0
    percent: float = 0
    depth: int = 0
    side: int = 0
    """One number, of which --fit says which side it is."""


# Numbers, and the start, stop and step of slices.
Indices = tuple[int | tuple[int | None, ...], ...]
_MOST_INDICES = 4096
# One fill for all channels. Or one for each, and then one for any alpha.
Fills = float | tuple[float, ...]
# A fill as it was given. `fills.as_numbers` makes numbers of it.
GivenFills = float | Percent | Colour | tuple[float | Percent, ...]
# Where a picture is laid: a name from PLACES, or the x and y of its top left corner.
Position = str | tuple[Length, Length]
PLACES = ("centre", "top-left", "top", "top-right", "left", "right", "bottom-left", "bottom", "bottom-right")


def number(value: Any) -> float:
    """Reads a number: an int if it is whole, and else a float. Text may be a fraction such as 1/16."""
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
    """Splits a text such as 3x4 or 3,4 into its items. A sequence gives its own, and any other value is one."""
    if isinstance(value, str):
        return re.split(r"\s*[xX,\N{MULTIPLICATION SIGN}]\s*", value.strip())
    return list(value) if np.ndim(value) else [value]


def _percent(value: Any) -> Percent | None:
    """Reads a text such as 50%. It gives None for any value without that sign."""
    text = value.strip() if isinstance(value, str) else ""
    return Percent(_finite(text[:-1])) if text.endswith("%") else None


def _length(value: Any, least: int, remedy: str = "") -> Length:
    if (share := _percent(value)) is None:
        return _whole(value, least, remedy)
    if not 0 <= share.number <= limits.SIDE or (least and not share.number):
        raise UsageError(f"{value} is not a percentage {'above' if least else 'from'} 0 and up to 2^36{remedy}")
    return share


def _lengths(least: int) -> Callable[[Any], tuple[Length, Length]]:
    """Makes a parser of two lengths, x first. One length stands for both."""

    def parse(value: Any) -> tuple[Length, Length]:
        items = _items(value)
        if len(items) not in (1, 2) or any(re.search("[A-Za-z]{2}", str(item)) for item in items):
            raise UsageError(f"{value!r} is not one length or two, x first; write it like 64, 64x48 or 50%")
        return _length(items[0], least), _length(items[-1], least)

    return parse


def _position(value: Any) -> Position:
    if isinstance(value, str) and re.search("[A-Za-z]{2}", value):
        name = value.lower().replace("center", "centre")
        if name not in PLACES:
            raise UsageError(f"{value!r} is neither X,Y nor a known place; {suggest(name, list(PLACES))}")
        return name
    lengths = [_percent(item) or _finite(item) for item in _items(value)]
    whole = [each for each in lengths if isinstance(each, int | Percent)]
    if len(lengths) != 2 or len(whole) != 2:
        raise UsageError(f"{value!r} is not a place; give whole X,Y, or a name such as centre or bottom-right")
    return whole[0], whole[1]


def _fills(value: Any) -> GivenFills:
    if isinstance(value, str) and re.match(r"(?i)\s*(?!(nan|inf|infinity)\b)[#a-z]", value):
        try:
            return Colour.named(value.strip())
        except ValueError:
            raise UsageError(
                f"{value!r} is not a number or a colour; write it like 128, 255,136,0, 50%, white or '#ff8800'"
            ) from None
    first, *others = (_percent(item) or number(item) for item in _items(value))
    return (first, *others) if others else first


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"{value!r} is not the name of a file")
    return str(os.fspath(value))


def _settings(value: Any) -> dict[str, Any]:
    """Reads the NAME=NUMBER texts of --set. Python gives a dictionary instead, which may have arrays."""
    if isinstance(value, Mapping):
        return dict(value)
    pairs = [str(each).partition("=") for each in ([value] if isinstance(value, str) else value)]
    if unpaired := next((name for name, equals, _ in pairs if not equals), None):
        raise UsageError(f"{unpaired!r} has no value; write it like k=0.2")
    return {name.strip(): number(text) for name, _, text in pairs}


def _pair(least: int, second: int | None = None) -> Callable[[Any], tuple[int, int]]:
    """Makes a parser of two whole numbers, x first. If only one is given, y is `second`, or else the same."""

    def parse(value: Any) -> tuple[int, int]:
        items = [_whole(item, least) for item in _items(value)]
        if len(items) not in (1, 2):
            raise UsageError(f"{value!r} is not one number or two, x first")
        return items[0], items[-1] if len(items) == 2 or second is None else second

    return parse


def _volume(value: Any) -> tuple[int, int, int]:
    items = [_whole(item, 1) for item in _items(value)]
    if len(items) not in (1, 2, 3):
        raise UsageError(f"{value!r} is not one number, WxH or WxHxD")
    width, height, depth = (*items, 1)[:3] if len(items) > 1 else (items[0], items[0], 1)
    return width, height, depth


def _perhaps_deep(flat: Callable[[Any], tuple[int, ...]]) -> Callable[[Any], tuple[int, ...]]:
    """Makes a parser that reads as `flat` does, but also takes a third number for the depth."""
    return lambda value: _volume(value) if len(_items(value)) >= 3 else flat(value)


def _widths(value: Any) -> tuple[Length, ...]:
    items = _items(value)
    if len(items) != 4:
        raise UsageError(f"needs four widths (left, right, top, bottom), not {value!r}")
    if named := next((item for item in items if isinstance(item, str) and re.search("[A-Za-z]{2}", item)), None):
        raise UsageError(f"{named!r} is not a width; give four (left, right, top, bottom), and then the inputs")
    return tuple(_length(item, 0, "; pad adds rows and columns, crop removes them") for item in items)


def _box(value: Any, read: Callable[[Any, int, str], Length] = _whole) -> tuple[Length, ...]:
    items = _items(value)
    if len(items) != 4 or any(isinstance(item, str) and re.search("[A-Za-z]{2}", item) for item in items):
        raise UsageError(f"needs four numbers (left, top, width, height) before any inputs, not {value!r}")
    return tuple(read(item, least, "; give X Y W H") for item, least in zip(items, (0, 0, 1, 1), strict=True))


def _angle(value: Any) -> float:
    try:
        return _finite(value.removesuffix("\N{DEGREE SIGN}") if isinstance(value, str) else value)
    except UsageError:
        raise UsageError(f"{value!r} is not an angle; give degrees (clockwise) before any inputs") from None


def _new_size(value: Any) -> NewSize:
    if share := _percent(value):
        if share.number <= 0:
            raise UsageError(f"{value} leaves nothing; give a percentage above 0")
        return NewSize(percent=share.number)
    items = [None if item == "" else item for item in _items(value)]
    if len(items) == 1 and str(items[0]).isdecimal():
        return NewSize(side=_whole(items[0], 1))
    if (
        len(items) not in (2, 3)
        or set(items) == {None}
        or any(re.search("[A-Za-z]{2}", str(item or "")) for item in items)
    ):
        raise UsageError(
            f"{value!r} is not a size; give WxH, WxHxD, Wx, xH or N% before any inputs, like 640x480 or 50%"
        )
    sides = [0 if item is None else _whole(item, 1, "; leave a side out to keep the proportions") for item in items]
    return NewSize(sides[0], sides[1], depth=sum(sides[2:]))


def _indices(value: Any) -> Indices:
    """Reads a list of numbers and slices, such as 0,2:10:2."""

    def one(item: Any) -> int | tuple[int | None, ...]:
        if isinstance(item, slice):
            item = ":".join("" if bound is None else str(bound) for bound in (item.start, item.stop, item.step))
        if not re.fullmatch(r"[-+]?\d{1,18}|([-+]?\d{1,18})?(:([-+]?\d{1,18})?){1,2}", text := str(item)):
            raise UsageError(f"{text!r} is not a number or a slice; write it like 3, 2,1,0 or 2:10:2")
        bounds = tuple(int(bound) if bound else None for bound in text.split(":"))
        if bounds[2:] == (0,):
            raise UsageError(f"{text} has a step of 0; give another, or leave it out")
        return bounds if len(bounds) > 1 else int(text)

    items = (
        re.split(r"[\s,;]+", re.sub(r"\s*:\s*", ":", value.strip(" []()"))) if isinstance(value, str) else _items(value)
    )
    if not 0 < len(items) <= _MOST_INDICES:
        raise UsageError(f"needs 1 to {_MOST_INDICES} numbers or slices, not {len(items)}")
    return tuple(map(one, items))


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise UsageError(f"{value!r} is not True or False")
    return bool(value)


def from_numpy_spelling(value: Any) -> Any:
    """Gives the type that a text such as f8, <u2 or double means to NumPy, and any other value as it is.

    That is for Python alone: on a command line, u8 is as likely to mean 8 bits.
    """
    spellings = (
        r"[<>=|]?([uif][248]|[ui]1|[bBhHiIlLqQefd])|half|single|double|float|u?(byte|short|int[cp]?|long(long)?)"
    )
    return np.dtype(value) if isinstance(value, str) and re.fullmatch(spellings, value) else value


def _pixel_type(value: Any) -> PixelType:
    try:
        name = value.lower() if isinstance(value, str) else np.dtype(value).name
    except TypeError:
        name = str(value).rpartition(".")[2]  # torch.uint8 and the like
    if (found := type_named(name)) is None:
        is_width = re.fullmatch(r"u?int\d+", name)
        remedy = "widths are uint1 to uint32, int2 to int32, and 64" if is_width else suggest(name, list(PIXEL_TYPES))
        raise UsageError(f"unknown type {name!r}; {remedy}")
    return found


def _out_type(value: Any) -> OutType:
    return SAME if isinstance(value, str) and value.lower() == SAME else _pixel_type(value)


def choice(*names: str) -> Kind:
    """Makes the kind that takes one of these words, in either case."""

    def parse(value: Any) -> str:
        if str(value).lower() not in names:
            raise UsageError(f"{value!r} is not known; {suggest(str(value), list(names))}")
        return str(value).lower()

    return Kind("|".join(names), f"Literal{list(names)}", parse, names)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"a condition is text, not {type(value).__name__}")
    return value


def number_or(*names: str) -> Kind:
    """Makes the kind that takes a finite number, a percentage, or one of these words."""

    def parse(value: Any) -> float | Percent | str:
        if str(value).lower() in names:
            return str(value).lower()
        try:
            return _percent(value) or _finite(value)
        except UsageError:
            words = f"{' or '.join(names)}, or " if names else ""
            raise UsageError(f"{value!r} is not known; give {words}a finite number like 0.5") from None

    return Kind("|".join(["NUMBER", "N%", *names]), "float | str", parse)


_PAIR = "int | tuple[int, int] | str"

FLAG = Kind("", "bool", _flag, words=0)
NUMBER = Kind("NUMBER", "float", _finite)
FILL = Kind("N[,N...]|N%|COLOUR", "float | Sequence[float | str] | str", _fills)
COUNT = Kind("N", "int", lambda value: _whole(value, 0))
STEP = Kind("N", "int", lambda value: _whole(value, 1))
STEPS = Kind("X[,Y]", _PAIR, _pair(1))
POINT = Kind("X[,Y]", _PAIR, _pair(0, second=0))
SIZE = Kind("WxH", _PAIR, _pair(1, second=1))
_SIDES = "int | Sequence[int] | str"
WINDOW = Kind("WxH[xD]", _SIDES, _perhaps_deep(lambda value: SIZE.parse(value)[: len(_items(value))]))
DEEP_STRIDES = Kind("X[,Y[,Z]]", _SIDES, _perhaps_deep(STEPS.parse))
DEEP_SQUARE = DEEP_STRIDES._replace(metavar="WxH[xD]")
WIDTHS = Kind("L R T B", "Sequence[int | str]", _widths, words=4, bare=True)
BOX = Kind("X Y W H", "Sequence[int]", _box, words=4, bare=True)
RELATIVE_BOX = BOX._replace(python="Sequence[int | str]", parse=lambda value: _box(value, _length))
_TWO_LENGTHS = "int | Sequence[int | str] | str"
RELATIVE_SIZE = Kind("WxH", _TWO_LENGTHS, _lengths(1))
MARGINS = Kind("X[,Y]", _TWO_LENGTHS, _lengths(0))
POSITION = Kind("X,Y|PLACE", "Sequence[int | str] | str", _position, PLACES)
ANGLE = Kind("DEGREES", "float", _angle, bare=True)
NEW_SIZE = Kind("WxH[xD]|Wx|xH|N%|N", "int | Sequence[int | None] | str", _new_size, bare=True)
SQUARE = STEPS._replace(metavar="WxH")
VOLUME = Kind("WxH[xD]", _SIDES, _volume)
INDICES = Kind("LIST", "int | slice | Sequence[int | slice] | str", _indices)
LEVEL = number_or("otsu", "li", "triangle")
NUMBERS = Kind("N[,N...]", "ArrayLike", lambda value: tuple(map(_finite, _items(value))))
TYPE = Kind("TYPE", "DTypeLike", _pixel_type, PIXEL_TYPES)
OUT_TYPE = Kind("TYPE|same", "DTypeLike", _out_type, (*PIXEL_TYPES, SAME))
BORDER = Kind("BORDER", "str", lambda value: border_named(str(value), valid=True), (*MODES, "valid"))
PAD_MODE = Kind("BORDER", "str", lambda value: border_named(str(value), valid=False), MODES)
CONNECTIVITY = choice("4", "8", "6", "26")._replace(python="Literal[4, 8, 6, 26]")
ALPHA = choice("keep", "premultiply", "filter", "drop")
PATH = Kind("FILE", "str | PathLike[str]", _path)
SETTINGS = Kind("NAME=NUMBER", "Mapping[str, Any]", _settings, repeats=True)
# These may name files, of which stages know nothing, so imgpipe.pipeline reads them.
KERNELS = Kind("KERNEL", "ArrayLike | PathLike[str]", lambda value: value, repeats=True)
TAP_ROWS = Kind("TAPS", "ArrayLike | PathLike[str]", lambda value: value, repeats=True)
MATRIX = Kind("MATRIX", "ArrayLike | PathLike[str]", lambda value: value)
BIAS = NUMBERS._replace(metavar="N[,N...]|FILE", python="ArrayLike | PathLike[str]")
PSF = Kind("FILE", "ArrayLike | PathLike[str]", lambda value: value)
# A stage gets a record array of floats, with names in lower case.
TABLE = Kind("FILE", "str | PathLike[str]", _path)
FORMULA = Kind("TEXT", "str", lambda value: value, bare=True)
CONDITION = Kind("TEXT", "str", _text)
OPERAND = Kind("OPERAND", "Any", lambda value: value, is_operand=True)
REFERENCE = OPERAND._replace(metavar="first|previous|mean|OPERAND", choices=("first", "previous", "mean"))
# Its channels are coordinates, and its size is the result's, so its axes are not matched with the image's.
MAP = OPERAND._replace(metavar="MAP")
# A picture with its own size, channels, white and alpha.
LAYER = OPERAND._replace(metavar="PICTURE")

Microns = Annotated[tuple[float, ...] | None, NUMBERS, "A pixel's size in microns: x,y or x,y,z. Default: the file's."]

BY_TYPE = {bool: FLAG, int: COUNT, float: NUMBER}
