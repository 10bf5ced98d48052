"""Defines the primitive that takes each value from a computed place: rotations, lens maps and shifts."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import Gathering
from imgpipe.graph.types import CHANNEL, FLOAT64, FRAME, RESULT, Array, Shape, Span, X, Y
from imgpipe.graph.values import Map, Scalar

# How many values each method weighs along an axis.
TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos": 6}
# Coordinates are held to this size, and NaN counts as its negative.
FARTHEST = float(1 << 30)
# The fields of a warp's parameters. kernels/shared/warp_parameters.h has the same.
MATRIX, OUT_ORIGIN, IN_ORIGIN, IN_SIZE = slice(0, 16), slice(16, 19), slice(19, 22), slice(22, 25)
FACTOR, LENS = slice(25, 26), slice(26, 35)
PARAMETERS = Shape(width=35)
# The sides of a tile, in a plane and in a volume.
FLAT_SIDE, SOLID_SIDE = 512, 64


def parameters(matrix: Array, sizes: tuple[int, int, int], factor: float = 1, lens: Sequence[float] = ()) -> Array:
    """Gives the parameters for a whole input of this width, height and depth.

    The `matrix` takes the result's x, y, z and 1 to the input's. Weighted sums of floats are multiplied by `factor`,
    a power of two that keeps them from overflowing.
    """
    values = np.zeros(PARAMETERS, FLOAT64)
    values[..., MATRIX], values[..., IN_SIZE], values[..., FACTOR] = matrix.ravel(), sizes, factor
    values[..., LENS] = lens or 0
    return values


def through_lens(lens: Sequence[float], column: Any, row: Any) -> list[Any]:
    """Gives the x and y at which a lens shows a pixel, by OpenCV's model. It takes any values that have arithmetic."""
    fx, fy, cx, cy, k1, k2, p1, p2, k3 = lens
    x, y = (column - cx) / fx, (row - cy) / fy
    xx, yy, xy = x * x, y * y, x * y * 2
    squares = xx + yy
    radial = ((squares * k3 + k2) * squares + k1) * squares + 1
    return [
        (x * radial + xy * p1 + (squares + xx * 2) * p2) * fx + cx,
        (y * radial + xy * p2 + (squares + yy * 2) * p1) * fy + cy,
    ]


@dataclass(frozen=True)
class _Between:
    """Stands for a value of which only the ends are known. Arithmetic on it bounds that on any value between them."""

    low: float
    high: float

    def _combined(self, other: "_Between | float", operation: Callable[..., Array]) -> "_Between":
        found = operation([[self.low], [self.high]], [other.low, other.high] if isinstance(other, _Between) else other)
        return _Between(found.min(), found.max())

    def __add__(self, other: "_Between | float") -> "_Between":
        return self._combined(other, np.add)

    def __sub__(self, other: float) -> "_Between":
        return self._combined(other, np.subtract)

    def __mul__(self, other: "_Between | float") -> "_Between":
        return self._combined(other, np.multiply)

    def __truediv__(self, other: float) -> "_Between":
        return self._combined(other, np.divide)


def lens_bounds(lens: Sequence[float], ends: Sequence[Sequence[int]]) -> Array:
    """Bounds the places of the pixels between these ends of x and y. It gives the ends of x, and then those of y."""
    with np.errstate(all="ignore"):
        return np.array([(each.low, each.high) for each in through_lens(lens, *(_Between(*each) for each in ends))])


@node_class
class Warp(Node):
    """Reads an image at the places that a matrix, a lens or a map gives.

    Its inputs are the image, its parameters (perhaps for each frame), and any map, which then replaces the matrix.

    A map's channels are x, y and perhaps z. Pixel centres are whole numbers. A weight of zero takes no part.
    The parameters may say that the image and the result are only boxes of larger ones. The image's box may wrap around.
    """

    method: str
    mode: str
    value: float
    depth_axis: int | None
    has_perspective: bool
    has_lens: bool = False
    """Whether the lens among its parameters replaces the matrix, if no map does."""
    is_outside_missing: bool = False
    """Whether other nodes mark what lies outside as missing, so that its border only serves the pixels at the edge."""

    @property
    def axes(self) -> tuple[int, ...]:
        """Gives the axes of x, y and any z."""
        return (X, Y) if self.depth_axis is None else (X, Y, self.depth_axis)

    @property
    def taps(self) -> int:
        """Gives how many values it weighs along each axis."""
        return TAPS[self.method]

    @property
    def tile(self) -> tuple[int, int, int]:
        """Gives the frames, rows and columns of a tile of its result, which reads a compact box of its input."""
        side = FLAT_SIDE if self.depth_axis is None else SOLID_SIDE
        is_one_volume = self.depth_axis == FRAME or (self.depth_axis == RESULT and self.shape.frames == 1)
        return side // 2 if is_one_volume else 1, side, side

    @property
    def schedule(self) -> Gathering:
        return Gathering(self.axes)

    @property
    def key(self) -> Hashable:
        return self.method, self.mode, repr(self.value), self.depth_axis, self.has_perspective, self.has_lens

    @property
    def cost(self) -> float:
        placing = 40 + 40 * self.has_lens / self.shape.channels
        return self.shape.size * (placing + 4 * math.pow(self.taps, len(self.axes)))

    @property
    def reproducible(self) -> bool:
        return self.method == "nearest"

    @property
    def stored(self) -> tuple[Node, ...]:
        return self.inputs

    def details(self) -> Iterator[str]:
        border = f"constant {self.value}" if self.mode == "constant" else self.mode
        border = "missing" if self.is_outside_missing else border
        means = "map" if self.inputs[2:] else "lens" if self.has_lens else "matrix"
        yield f"{self.method} in {len(self.axes)}-D by a {means}, border {border}"

    def covering(self, axis: int, span: Span) -> Span:
        return (0, self.shape[axis]) if axis in self.axes else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        whole = [Need.along(inner, axis, (0, inner.shape[axis])) for inner in self.inputs]
        if axis in self.axes:
            return whole
        aligned = self._aligned(axis, span)
        return aligned[:2] + whole[2:] if axis == CHANNEL else aligned


def is_pointwise_after(node: Node, inner: Node) -> bool:
    """Tells whether `node` is a map of nothing but `inner` and scalars."""
    return isinstance(node, Map) and all(each is inner or isinstance(each, Scalar) for each in node.inputs)


def warp_under(node: Node, is_private: Callable[[Node], bool] = lambda node: True) -> Warp | None:
    """Gives the warp of which this node is the result, or only a pointwise change, if there is one.

    Each node on the way down, and the warp too, has to pass `is_private`.
    """
    while arrays := [each for each in node.inputs if not isinstance(each, Scalar) and is_pointwise_after(node, each)]:
        if not is_private(node := arrays[0]):
            return None
    return node if isinstance(node, Warp) else None
