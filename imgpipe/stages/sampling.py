"""The step that all warps share: each pixel of the result is taken from a place that a matrix or a map gives."""

import math
from typing import Annotated, Literal, NamedTuple

import numpy as np

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.graph import build, warps
from imgpipe.graph.moves import Extend
from imgpipe.graph.nodes import Node
from imgpipe.graph.resampling import GAIN
from imgpipe.graph.types import FLOAT64, FRAME, Array, Range, Shape, X, Y
from imgpipe.graph.warps import Warp
from imgpipe.stages import fills, kinds
from imgpipe.stages.common import FOR_CONSTANT
from imgpipe.stages.filtering import extend, with_room
from imgpipe.stages.image import Image
from imgpipe.stages.kinds import Fills

Method = Annotated[Literal["nearest", "linear", "cubic", "lanczos"], "How pixels are weighed, as in resize."]
Outside = Annotated[str, kinds.PAD_MODE, "What lies outside: constant, replicate, reflect, symmetric or wrap."]
OutsideFill = Annotated[
    Fills | None, kinds.FILL, FOR_CONSTANT, "The fill of border constant. Default: nodata if there is that, or else 0."
]


class Sampling(NamedTuple):
    method: str
    border: str
    fill: Fills | None


class Places(NamedTuple):
    """Where the pixels of a result of `sizes` (width, height and any depth) come from."""

    sizes: tuple[int, ...]
    matrix: Array = np.eye(4)
    """It takes their x, y, z and 1 to the input's."""
    map: Node | None = None
    """Its channels are the input's x, y and any z. It takes the place of the matrix."""
    shifts: Node | None = None
    """For each frame, two columns that are added to the x and y from the matrix."""


def sampled(image: Image, places: Places, sampling: Sampling, depth_axis: int | None = None) -> Image:
    """Alpha goes the same way."""
    if (
        max(*places.sizes, *image.shape[Y:], image.shape[FRAME if depth_axis is None else depth_axis])
        > limits.WARPED_SIDE
    ):
        raise UsageError(
            f"warping {image.shape} to {'x'.join(map(str, places.sizes))} is past the limit of 2^24 a side"
        )
    fill = (math.nan if image.has_nodata else 0) if sampling.fill is None else sampling.fill

    def one(own: Image, own_fill: float) -> Image:
        return _sampled(own, places, sampling._replace(fill=own_fill), depth_axis)

    alpha = image.alpha and one(image.alpha, fills.of_alpha(sampling.fill or 0))
    return fills.each_with_its_own(image._replace(alpha=None), fill, one)._replace(alpha=alpha)


def _sampled(image: Image, places: Places, sampling: Sampling, depth_axis: int | None) -> Image:
    method, gain = sampling.method, GAIN ** len(places.sizes) if sampling.method in ("cubic", "lanczos") else 1
    if method != "nearest":
        image, factor = with_room(image, gain)
        if factor != 1:
            image = image.following(build.apply("mul", image.node, build.scalar(factor), dtype=image.node.dtype))
    # A border finds the type that holds the fill, and brings that to the scale of the values.
    padded = extend(image, (1, 0, 0, 0), sampling.border, sampling.fill or 0)
    border = padded.node
    assert isinstance(border, Extend)
    (node,), values, dtype = border.inputs, border.range, border.dtype
    if method != "nearest":
        overshoot = (gain - 1) * (values.high / 2 - values.low / 2)
        values = Range(values.low - overshoot, values.high + overshoot, values.finite)
        dtype = FLOAT64 if node.dtype == FLOAT64 else build.float_type(values, image.precision)
    inputs = [node, _parameters(node.shape, places, depth_axis), *filter(None, [places.map])]
    shape = node.shape._replace(frames=max(each.shape.frames for each in inputs))
    for axis, size in zip((X, Y, depth_axis), places.sizes, strict=False):
        shape = shape if axis is None else shape.resized(axis, size)
    has_perspective = places.map is None and places.matrix[3].tolist() != [0, 0, 0, 1]
    options = method, sampling.border, border.value, depth_axis, has_perspective
    return padded.following(Warp(tuple(inputs), build.checked(shape), dtype, build.fitted(values, dtype), *options))


def _parameters(shape: Shape, places: Places, depth_axis: int | None) -> Node:
    values = warps.parameters(
        places.matrix, (shape.width, shape.height, 1 if depth_axis is None else shape[depth_axis])
    )
    node: Node = build.source(warps.PARAMETERS, FLOAT64, values)
    if places.shifts is None:
        return node
    for row in (0, 1):
        is_there = np.zeros(warps.PARAMETERS)
        is_there[..., warps.MATRIX][..., 4 * row + 3] = 1
        shift = build.pick(places.shifts, X, row, row + 1)
        term = build.apply("mul", shift, build.source(warps.PARAMETERS, FLOAT64, is_there), dtype=FLOAT64)
        node = build.apply("add", node, term, dtype=FLOAT64)
    return node
