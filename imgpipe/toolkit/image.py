"""Defines the `Image` that stages take and give. Its arithmetic is exact wherever the inputs allow that."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.colour_spaces import Space
from imgpipe.graph.content import Content
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.nodes import Node
from imgpipe.graph.placement import Grid, Placement
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.tables import Finding, Table
from imgpipe.graph.types import (
    CHANNEL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    UINT8,
    Array,
    DType,
    Narrow,
    PixelType,
    Range,
    Scaling,
    Shape,
    exact_type,
    stored,
    type_range,
    white,
)
from imgpipe.graph.validity import Validity
from imgpipe.graph.values import Scalar
from imgpipe.messages.errors import UsageError

# Denominators past this would soon outgrow 128-bit integers, so values go on as float64.
_LARGEST_DENOMINATOR = 1 << 96
# Fractions such as 0.5 and 0.125 keep integer work exact.
_LARGEST_EXACT_FRACTION = 1 << 10
# float32 values that were scaled down further would lose their small ones, so they go on as float64.
LARGEST_EXPONENT = 16
# The `objects_span` of objects that each lie within one frame.
FLAT = "flat"


def precision_for(dtype: PixelType) -> DType:
    """Gives the float type in which values of this pixel type are filtered."""
    return FLOAT32 if dtype.itemsize <= 2 or stored(dtype) == FLOAT32 else FLOAT64


class UsedPsf(NamedTuple):
    """Holds the PSF that a stage has used, for a user who asked to save it."""

    values: Array
    """As float32, with the axes channel, depth, row and column."""
    voxel: tuple[float, ...]
    """The µm along x, y and any z, or nothing if those are not known."""


class Image(NamedTuple):
    """Holds a node, with what a stage has to know about its values.

    The values are `node / denominator` for an integer node, and `node x 2^exponent` for a float one. Integer work keeps
    its divisors aside, so that rounding can be exact. Floats keep a power of two aside, so that sums of the largest
    ones do not overflow.
    """

    node: Node
    pixel_type: PixelType
    """The type whose units the values are in. It is the output's, unless they are numbers that need more room."""
    precision: DType
    """The float type for filters that cannot be exact."""
    denominator: int = 1
    exponent: int = 0
    alpha: "Image | None" = None
    validity: Validity | None = None
    """Which pixels are missing, if any may be. `holes.py` takes it away from stages that do not look at it."""
    axes: FrameAxes = ()
    """The names and sizes of the axes that its frames run along, the slowest first, if a file gave them."""
    placement: Placement = Placement()
    """Where its pixels and frames lie in the input."""
    maximum: int | None = None
    """A white that its file gave, below that of its type."""
    channels: Sequence[int] | None = None
    """For each channel, the number of the input's channel that it stands for. None if the channels are new."""
    kept: Keeps = Keeps.AS_COPY
    """What all stages so far have left true."""
    grid: Grid | None = None
    """The grid of the map which its `placement` refers to."""
    is_placed: bool = False
    """Whether it is a map or an image of the sky, so that what lies outside it is unknown rather than dark."""
    input_voxel: tuple[float, float, float] = (1, 1, 1)
    """The proportions along x, y and z of the voxels which its `placement` refers to."""
    has_guessed_channels: bool = False
    """Whether its channels are an axis that its file does not name, and so may be frames."""
    has_mixed_frames: bool = False
    """Whether the input's frames are the planes of several unequal stacks, so that neighbours may be unrelated."""
    has_bands: bool = False
    """Whether its channels are known to be separate measurements, so that three of them are not RGB."""
    input_spacing: tuple[float, ...] = (0, 0, 0)
    """The metres from one of the input's voxels to the next along x, y and z, or 0 where its file does not say."""
    input_unit: tuple[str, float] = "", 0
    """The unit in which its file states a pixel's size along x, and the length of that unit in metres."""
    is_live: bool = False
    """Whether its frames come from a pipe, and each is wanted before the later ones have come."""
    content: Content = Content.PICTURE
    scaling: Scaling = ()
    """The scale and offset that make stored values physical, by the input's channels. Empty once they are applied."""
    space: Space | None = None
    """What its values mean as colours. None is for plain numbers, as in an array."""
    is_stretched: bool = False
    """Whether a stage has scaled its values to the white of their type."""
    objects_span: str | None = None
    """If `label` made its classes: the axis of frames that its objects run along, as in `Placement.picks`, or FLAT."""
    table: Table | None = None
    """What a stage that is declared with `table` has found."""
    used_psf: UsedPsf | None = None
    finding: Finding = ()
    """For a stage that is declared with `finds`: the rows of the table that it asked for, computed beforehand."""
    extents: tuple[tuple[int, int, int, int], ...] = ()
    """For a first stage that `takes_cells`: the top, bottom, left and right of each frame's own pixels, if not all."""

    @classmethod
    def of(cls, node: Node, pixel_type: PixelType | None = None) -> "Image":
        """Makes an image of an input's node, with its channels in their own order. Booleans become 0 and 1 in uint8."""
        pixel_type, precision = pixel_type or node.dtype, precision_for(node.dtype)
        if node.dtype.kind == "b":
            is_true = build.apply("above", build.cast(node, UINT8), build.scalar(0))
            node = build.saturate(is_true, UINT8)
        return cls(node, pixel_type, precision, channels=range(node.shape.channels))

    @property
    def frame_axes(self) -> FrameAxes:
        """Gives its named axes, or none if an operand has brought frames that they do not describe."""
        return self.axes if math.prod(size for _, size in self.axes) == self.shape.frames else ()

    @property
    def white(self) -> float:
        """Gives the value of white: the file's own, or else that of the pixel type."""
        return self.maximum or white(self.pixel_type)

    @property
    def knows_white(self) -> bool:
        """Tells whether `white` is that of its values.

        A 16-bit or float type alone says little: it may hold any range.
        """
        is_full = self.pixel_type.itemsize == 1 or isinstance(self.pixel_type, Narrow)
        return is_full or self.maximum is not None or (self.is_stretched and self.content is not Content.NUMBERS)

    @property
    def has_classes(self) -> bool:
        return self.content is Content.CLASSES

    @property
    def is_rgb(self) -> bool:
        """Tells whether its channels are the three colours of a picture."""
        return self.shape.channels == 3 and not self.has_bands

    @property
    def is_whole(self) -> bool:
        """Tells whether its values are known to be whole numbers."""
        return self.node.exact and self.denominator == 1

    def can_hold(self, values: Range) -> bool:
        """Tells whether these values lie within its pixel type."""
        return type_range(self.pixel_type).holds(values)

    def placed(self, across: float = 1, down: float = 1, left: float = 0, top: float = 0) -> "Image":
        """Records that a new pixel spans `across` x `down` old ones, and that the new corner lies at `left`, `top`."""
        return self._replace(placement=self.placement.scaled(across, down, left, top))

    def moved(self, move: Callable[[Node], Node]) -> "Image":
        """Applies a function that only moves values, to them and to the alpha and the validity."""
        alpha, validity = self.alpha and self.alpha.moved(move), self.validity and self.validity.moved(move)
        return self._replace(node=move(self.node), alpha=alpha, validity=validity)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    def holding(self, node: Node, denominator: int = 1) -> "Image":
        """Gives this image with the values `node / denominator`. Only an integer node keeps its denominator aside."""
        if not node.exact or denominator > _LARGEST_DENOMINATOR:
            if denominator > 1:
                dtype = FLOAT64 if node.exact else node.dtype
                # A product is cheaper than a quotient, and for a power of two it is the same number.
                op, number = ("mul", 1 / denominator) if denominator.bit_count() == 1 else ("div", float(denominator))
                node = build.apply(op, node, build.scalar(number), dtype=dtype)
            denominator = 1
        return self._replace(node=node, denominator=denominator, exponent=0)

    def following(self, node: Node) -> "Image":
        """Gives this image with a node made linearly from its own, so the denominator and the exponent stay."""
        return self.holding(node, self.denominator)._replace(exponent=self.exponent)

    def typed(self, pixel_type: PixelType) -> "Image":
        """Gives the same values as those of another pixel type. They are neither scaled nor rounded."""
        precision = max(self.precision, precision_for(pixel_type))
        return self._replace(pixel_type=pixel_type, precision=precision, maximum=None, is_stretched=False)

    def numeric(self) -> "Image":
        """Gives the image ready for arithmetic, with bool as uint8. It refuses types that can only be copied."""
        if not self.node.exact and self.node.dtype not in (FLOAT16, FLOAT32, FLOAT64):
            raise UsageError(
                f"{self.node.dtype} values can only be moved, as by pad and crop; convert them to a real type"
            )
        return self._replace(pixel_type=np.dtype(np.uint8)) if self.pixel_type.kind == "b" else self

    def real(self, dtype: DType) -> Node:
        """Gives the values as floats at least as wide as `dtype`, each correctly rounded."""
        if self.exponent:
            return self.unscaled(FLOAT64)
        if self.denominator == 1:
            return build.cast(self.node, dtype if self.node.exact else max(dtype, self.node.dtype))
        # Below these bounds a float32 quotient also lies on the right side of every half.
        narrow = dtype == FLOAT32 and self.node.range.peak < 1 << 22 and self.denominator < 1 << 20
        return build.apply("div_whole", self.node, build.scalar(self.denominator), dtype=FLOAT32 if narrow else FLOAT64)

    def unscaled(self, dtype: DType) -> Node:
        """Gives float values with the power of two that was kept aside multiplied back in."""
        return build.apply("scale", self.node, build.scalar(2.0**self.exponent), dtype=dtype)

    def over(self, denominator: int) -> Node:
        """Gives the numerators of these exact values over a multiple of their denominator."""
        return _product(self.node, build.scalar(denominator // self.denominator))

    def apply(self, op: str, *others: "Image | float") -> "Image":
        """Applies an operation of `graph.ops` in floating point: float32 if the pixels are that and the result fits."""
        operands = [self, *map(self.constant, others)]
        arrays = [image.node for image in operands if not isinstance(image.node, Scalar)]
        scalars = [image.node.range.peak for image in operands if isinstance(image.node, Scalar)]
        narrow = (
            self.precision == FLOAT32
            and not any(image.exponent for image in operands)
            and any(not node.exact for node in arrays)
            and all(node.range.peak < 1 << 24 if node.exact else node.dtype != FLOAT64 for node in arrays)
            and all(peak == 0 or 1e-30 < peak < 1e30 for peak in scalars)
        )
        dtype = FLOAT32 if narrow and not _outgrows_float32(op, [image.node for image in operands]) else FLOAT64
        return self.holding(build.apply(op, *(image.plain(dtype) for image in operands), dtype=dtype))

    def plain(self, dtype: DType) -> Node:
        """Gives the values with nothing kept aside.

        If something was, they become floats at least as wide as `dtype`.
        """
        return self.node if self.denominator == 1 and not self.exponent else self.real(dtype)

    def _rescaled(self, op: str, number: "Image") -> "Image":
        """Multiplies or divides floats. The power of two in a constant joins the one that is kept aside."""
        if self.exponent and isinstance(number.node, Scalar) and number.node.range.peak:
            fraction, power = math.frexp(number.node.value)
            fraction, power = (fraction, power) if op == "mul" else (2 * fraction, 1 - power)
            if abs(self.exponent + power) <= LARGEST_EXPONENT:
                return self.holding(self.node).apply(op, fraction)._replace(exponent=self.exponent + power)
        return self.apply(op, number)

    def constant(self, value: "Image | float") -> "Image":
        """Gives a number as an operand of this image, and an image as it is.

        Beside exact values, a whole number or a simple fraction such as 0.125 stays exact.
        """
        if isinstance(value, Image):
            return value
        if abs(value) < 1 << 127:
            numerator, denominator = value.as_integer_ratio()
            if denominator <= _LARGEST_EXACT_FRACTION and self.node.exact:
                return self.holding(build.scalar(numerator), denominator)
        return self.holding(build.scalar(float(value)))

    def combine(self, op: str, other: "Image | float") -> "Image":
        """Applies add, sub, min, max or a comparison. It is exact on exact values."""
        other = self.constant(other)
        if not (self.node.exact and other.node.exact):
            return self.apply(op, other)
        denominator = math.lcm(self.denominator, other.denominator)
        a, b = self.over(denominator), other.over(denominator)
        node = build.apply(op, a, b, dtype=None if a.exact and b.exact else FLOAT64)
        return self.holding(node, 1 if op in ("above", "at_least", "equal") else denominator)

    def above(self, level: float) -> "Image":
        """Gives 1 where a value is above the level, and elsewhere 0. The level is not rounded."""
        if self.node.exact:
            numerator, denominator = level.as_integer_ratio()
            values, level = self.holding(self.node), numerator * self.denominator // denominator
        else:
            values = self.holding(self.real(FLOAT64))
        return self.holding(build.saturate(values.combine("above", level).node, UINT8))

    def chosen(self, choose: Callable[[Node, Node], Node], other: "Image | float") -> "Image":
        """Applies a function of `graph.keys`, which picks values from two nodes."""
        other = self.constant(other)
        if self.node.exact and other.node.exact:
            denominator = math.lcm(self.denominator, other.denominator)
            return self.holding(choose(self.over(denominator), other.over(denominator)), denominator)
        return self.holding(choose(self.plain(FLOAT64), other.plain(FLOAT64)))

    def where(self, flag: "Image", otherwise: "Image") -> "Image":
        """Gives this image's values where `flag` is 1, and elsewhere those of `otherwise`."""
        return self.chosen(lambda a, b: keys.where(flag.node, a, b), otherwise)

    def __add__(self, other: Any) -> "Image":
        return self.combine("add", other)

    def __sub__(self, other: "Image | float") -> "Image":
        return self.combine("sub", other)

    def __mul__(self, other: Any) -> "Image":
        factor = self.constant(other)
        if not (self.node.exact and factor.node.exact):
            return self._rescaled("mul", factor)
        return self.holding(_product(self.node, factor.node), self.denominator * factor.denominator)

    def __truediv__(self, other: "Image | float") -> "Image":
        divisor = self.constant(other)
        if not (self.node.exact and divisor.node.exact):
            return self._rescaled("div", divisor)
        if isinstance(divisor.node, Scalar) and divisor.node.value:
            value = int(divisor.node.value)
            scaled = _product(self.node, build.scalar(divisor.denominator if value > 0 else -divisor.denominator))
            return self.holding(scaled, self.denominator * abs(value))
        # One division of two integers, so that a result of exactly a half stays one.
        denominator = math.lcm(self.denominator, divisor.denominator)
        return self.holding(self.over(denominator)).apply("div", self.holding(divisor.over(denominator)))

    def __abs__(self) -> "Image":
        if not self.node.exact:
            return self.following(self.holding(self.node).apply("abs").node)
        return self if self.node.range.low >= 0 else self.holding(build.apply("abs", self.node), self.denominator)

    def pick(self, axis: int, start: int, stop: int, step: int = 1) -> "Image":
        """Gives a slice along one axis. The validity is sliced with it, and the alpha stays whole."""
        channels = self.channels
        if axis == CHANNEL and channels is not None:
            channels = [channels[index] for index in range(start, stop, step)]
        picked = self._replace(alpha=None).moved(lambda node: build.pick(node, axis, start, stop, step))
        return picked._replace(alpha=self.alpha, channels=channels)

    @property
    def range(self) -> Range:
        """Gives the bounds of the values, with the denominator and the exponent applied."""
        low, high = (bound / self.denominator * 2.0**self.exponent for bound in self.node.range.ends)
        return Range(low, high, self.node.range.finite)


def _outgrows_float32(op: str, inputs: list[Node]) -> bool:
    """Tells whether an operation takes its values past float32's range, by a finite bound.

    A quotient by values near zero has no bound at all, and does not count: it overflows as x/0 does.
    """
    peak = build.bounds(op, *inputs).peak
    return max(0.99 * type_range(FLOAT32).high, *(node.range.peak for node in inputs)) < peak < math.inf


def _product(a: Node, b: Node) -> Node:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return build.scalar(a.value * b.value)
    return a if isinstance(b, Scalar) and b.value == 1 else build.apply("mul", a, b)


def join(images: list[Image], axis: int) -> Image:
    """Joins images end to end along an axis, in one type that holds them all."""
    first = images[0]
    if all(image.node.exact for image in images):
        denominator = math.lcm(*(image.denominator for image in images))
        nodes = [image.over(denominator) for image in images]
        dtype = exact_type(nodes[0].range.join(*(node.range for node in nodes)))
    else:
        denominator = 1
        nodes = [image.plain(first.precision) for image in images]
        dtype = max(first.precision, *(node.dtype for node in nodes if not node.exact))
    if len({node.dtype for node in nodes}) > 1:
        nodes = [build.cast(node, dtype) for node in nodes]
    channels = first.channels
    if axis == CHANNEL:
        are_known = all(image.channels is not None for image in images)
        channels = [each for image in images for each in image.channels or ()] if are_known else None
    validity = None
    if any(image.validity for image in images):
        validity = Validity(build.join([(each.validity or Validity.full(each.shape)).missing for each in images], axis))
    return first.holding(build.join(nodes, axis), denominator)._replace(channels=channels, validity=validity)
