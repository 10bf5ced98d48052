"""The primitive that takes each value from a place that is computed: rotations, lens maps and shifts."""

import math
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import Gathering
from imgpipe.graph.types import CHANNEL, FLOAT64, FRAME, RESULT, Array, Shape, Span, X, Y
from imgpipe.graph.values import Map, Scalar

# How many values each method weighs along an axis.
TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos": 6}
# Coordinates are held to this size, and NaN counts as its negative.
FARTHEST = float(1 << 30)
# The parts of a warp's parameters. kernels/warp_parameters.h has the same.
MATRIX, OUT_ORIGIN, IN_ORIGIN, IN_SIZE = slice(0, 16), slice(16, 19), slice(19, 22), slice(22, 25)
PARAMETERS = Shape(width=25)
# The sides of a tile, in a plane and in a volume.
FLAT_SIDE, SOLID_SIDE = 512, 64


def parameters(matrix: Array, sizes: tuple[int, int, int]) -> Array:
    """For a whole input of this width, height and depth. The `matrix` takes the result's x, y, z and 1 to its own."""
    values = np.zeros(PARAMETERS, FLOAT64)
    values[..., MATRIX], values[..., IN_SIZE] = matrix.ravel(), sizes
    return values


@node_class
class Warp(Node):
    """Its inputs are an image, its parameters (perhaps for each frame), and any map, which then replaces the matrix.

    A map's channels are x, y and perhaps z. Pixel centres are whole numbers. A weight of zero takes no part.
    The parameters may say that the image and the result are only boxes of larger ones. The image's box may wrap around.
    """

    method: str
    mode: str
    value: float
    depth_axis: int | None
    has_perspective: bool

    @property
    def axes(self) -> tuple[int, ...]:
        """Those of x, y and any z."""
        return (X, Y) if self.depth_axis is None else (X, Y, self.depth_axis)

    @property
    def taps(self) -> int:
        return TAPS[self.method]

    @property
    def tile(self) -> tuple[int, int, int]:
        """The frames, rows and columns of a tile of its result, which reads a compact box of its input."""
        side = FLAT_SIDE if self.depth_axis is None else SOLID_SIDE
        is_one_volume = self.depth_axis == FRAME or (self.depth_axis == RESULT and self.shape.frames == 1)
        return side // 2 if is_one_volume else 1, side, side

    @property
    def schedule(self) -> Gathering:
        return Gathering(self.axes)

    @property
    def key(self) -> Hashable:
        return self.method, self.mode, repr(self.value), self.depth_axis, self.has_perspective

    @property
    def cost(self) -> float:
        return self.shape.size * (40 + 4 * math.pow(self.taps, len(self.axes)))

    @property
    def reproducible(self) -> bool:
        return self.method == "nearest"

    @property
    def stored(self) -> tuple[Node, ...]:
        return self.inputs

    def details(self) -> Iterator[str]:
        border = f"constant {self.value}" if self.mode == "constant" else self.mode
        yield f"{self.method} in {len(self.axes)}-D by a {'map' if self.inputs[2:] else 'matrix'}, border {border}"

    def covering(self, axis: int, span: Span) -> Span:
        return (0, self.shape[axis]) if axis in self.axes else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        whole = [Need.along(inner, axis, (0, inner.shape[axis])) for inner in self.inputs]
        if axis in self.axes:
            return whole
        aligned = self._aligned(axis, span)
        return aligned[:2] + whole[2:] if axis == CHANNEL else aligned


def is_pointwise_after(node: Node, inner: Node) -> bool:
    return isinstance(node, Map) and all(each is inner or isinstance(each, Scalar) for each in node.inputs)


def warp_under(node: Node, is_private: Callable[[Node], bool] = lambda node: True) -> Warp | None:
    """Gives the warp of which this node is the result, or only a pointwise change."""
    while arrays := [each for each in node.inputs if not isinstance(each, Scalar) and is_pointwise_after(node, each)]:
        if not is_private(node := arrays[0]):
            return None
    return node if isinstance(node, Warp) else None
