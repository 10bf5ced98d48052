"""Defines shapes, boxes, value types and value ranges."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph.value_classes import value_class

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]

FRAME, RESULT, CHANNEL, Y, X = range(5)

UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
# NumPy can only copy these; both back ends compute with them.
INT128: DType = np.dtype("V16")

PIXEL_TYPES = (
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float64",
)


@value_class
class Narrow:
    """Describes an integer type with fewer bits than the one that stores it. `kind` is u or i."""

    kind: str
    bits: int

    @property
    def itemsize(self) -> int:
        return 1 if self.bits <= 8 else 2 if self.bits <= 16 else 4

    @property
    def name(self) -> str:
        return f"{'uint' if self.kind == 'u' else 'int'}{self.bits}"

    def __str__(self) -> str:
        return self.name


PixelType = DType | Narrow


def type_named(name: str) -> PixelType | None:
    """Gives the pixel type of a name such as uint8 or int12, or None if there is no such type."""
    if name in PIXEL_TYPES:
        return np.dtype(name)
    family, bits = name.rstrip("0123456789"), name.lstrip("uint")
    is_narrow = family in ("uint", "int") and bits in map(str, range(1 if family == "uint" else 2, 32))
    return Narrow(family[0], int(bits)) if is_narrow else None


def stored(pixel_type: PixelType) -> DType:
    """Gives the NumPy type that stores a pixel type, such as uint16 for uint12."""
    return np.dtype(f"{pixel_type.kind}{pixel_type.itemsize}") if isinstance(pixel_type, Narrow) else pixel_type


# The scale and the offset that give a band's physical values: one pair for all bands, or one for each.
Scaling = tuple[tuple[float, float], ...]


class Shape(NamedTuple):
    """Holds the sizes of the five axes that every node has, whatever their order in memory."""

    frames: int = 1
    results: int = 1
    channels: int = 1
    height: int = 1
    width: int = 1

    def resized(self, axis: int, size: int) -> "Shape":
        """Gives the same shape with another size along one axis."""
        return Shape._make((*self[:axis], size, *self[axis + 1 :]))

    @property
    def size(self) -> int:
        return math.prod(self)

    def __str__(self) -> str:
        counts = ((self.channels, "channels"), (self.frames, "frames"), (self.results, "results"))
        return ", ".join([f"{self.width}x{self.height}", *(f"{n} {name}" for n, name in counts if n > 1)])


Span = tuple[int, int]
Box = tuple[slice, ...]


def whole(shape: Shape) -> Box:
    """Gives the box that covers all of a shape."""
    return tuple(slice(0, size) for size in shape)


def box_shape(box: Box) -> Shape:
    return Shape(*(side.stop - side.start for side in box))


def replaced(box: Box, axis: int, span: Span) -> Box:
    """Gives the same box with another span along one axis."""
    return (*box[:axis], slice(*span), *box[axis + 1 :])


def narrowed(box: Box, axis: int, span: Span) -> Box:
    """Narrows a box along one axis to `span`, which counts from the box's own start."""
    return replaced(box, axis, (box[axis].start + span[0], box[axis].start + span[1]))


def within(box: Box, inner: Box) -> Box:
    """Gives where an `inner` box lies, whose spans count from the start of `box`."""
    return tuple(slice(outer.start + own.start, outer.start + own.stop) for outer, own in zip(box, inner, strict=True))


def spans(size: int, step: int) -> Iterator[Span]:
    """Cuts a length into spans of `step`, of which the last may be shorter."""
    return ((start, min(start + step, size)) for start in range(0, size, step))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


class Range(NamedTuple):
    """Bounds a node's finite values: by Python integers for integer nodes, and by floats for the rest."""

    low: float
    high: float
    finite: bool = True
    """Whether all values are finite. False admits NaN and infinities as well."""

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def peak(self) -> float:
        """Gives the largest absolute value."""
        return max(-self.low, self.high)

    def holds(self, other: "Range") -> bool:
        """Tells whether every value of the other range lies in this one."""
        return self.low <= other.low and other.high <= self.high and (other.finite or not self.finite)

    def join(self, *others: "Range") -> "Range":
        """Gives the least range that holds this one and the others."""
        lows, highs, finite = zip(self, *others, strict=True)
        return Range(min(lows), max(highs), all(finite))


UNBOUNDED = Range(-math.inf, math.inf, False)


def is_integer(dtype: PixelType) -> bool:
    return dtype.kind in "iubV"


@functools.cache
def type_range(dtype: PixelType) -> Range:
    """Gives the range of all values of a type."""
    if dtype.kind == "b":
        return Range(0, 1)
    if not is_integer(dtype):
        largest = float(np.finfo(stored(dtype)).max)
        return Range(-largest, largest, False)
    bits = dtype.bits if isinstance(dtype, Narrow) else 8 * dtype.itemsize
    return Range(0, 2**bits - 1) if dtype.kind == "u" else Range(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def white(dtype: PixelType) -> float:
    """Gives the value of white: an integer type's largest, or 1 for floats."""
    return type_range(dtype).high if is_integer(dtype) else 1


def can_hold(pixel_type: PixelType, nodata: float) -> bool:
    """Tells whether pixels of a type can have the value `nodata`."""
    low, high = type_range(pixel_type).ends
    if is_integer(pixel_type):
        return low <= nodata <= high and nodata == int(nodata)
    # Files often round the lowest float32 as they print it.
    return not math.isfinite(nodata) or abs(nodata) <= high * (1 + 1e-6)


def as_stored(pixel_type: PixelType, nodata: float) -> float:
    """Gives the value that pixels of a type have where they are `nodata`, which the type can hold."""
    low, high = type_range(pixel_type).ends
    held = min(max(nodata, low), high) if math.isfinite(nodata) else nodata
    value: float = np.array(held).astype(stored(pixel_type)).item()
    return value


_ACCUMULATORS = [(type_range(np.dtype(name)).high, np.dtype(name)) for name in ("int16", "int32", "int64", INT128)]


def exact_type(values: Range) -> DType:
    """Gives the narrowest signed integer type that holds `values`; float64 past 127 bits."""
    return next((dtype for high, dtype in _ACCUMULATORS if values.peak <= high), FLOAT64)


def narrowest_type(values: Range) -> DType:
    """Gives the narrowest integer type that holds `values`. Unlike `exact_type`, it may be unsigned."""
    return next((dtype for dtype in (UINT8, UINT16) if type_range(dtype).holds(values)), exact_type(values))


def type_name(dtype: DType) -> str:
    return "int128" if dtype == INT128 else dtype.name
