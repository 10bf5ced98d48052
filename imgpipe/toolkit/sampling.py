"""Builds the nodes that all warps share. Each pixel comes from the place that a matrix, map or lens gives for it."""

import functools
import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from imgpipe.graph import build, warps
from imgpipe.graph.moves import Extend
from imgpipe.graph.nodes import Node
from imgpipe.graph.resampling import GAIN
from imgpipe.graph.types import CHANNEL, FLOAT64, FRAME, Array, Range, Shape, X, Y
from imgpipe.graph.validity import as_flags
from imgpipe.graph.warps import Warp
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import fills, kinds, missing, skipping
from imgpipe.toolkit.coordinates import counted_up
from imgpipe.toolkit.declare import ForClasses
from imgpipe.toolkit.filtering import extend, with_room
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.options import FOR_CONSTANT

Method = Annotated[
    Literal["nearest", "linear", "cubic", "lanczos"],
    ForClasses("nearest"),
    "How pixels are weighed, as in resize. Classes take nearest.",
]
Outside = Annotated[str, kinds.PAD_MODE, "What lies outside: constant, replicate, reflect, symmetric or wrap."]
OutsideFill = Annotated[
    Fills | None,
    kinds.FILL,
    FOR_CONSTANT,
    "The fill of border constant. Default: missing after align or a table, and on maps, sky images and data with "
    "missing pixels; otherwise 0.",
]


class Sampling(NamedTuple):
    """Says how a warp weighs pixels, and what lies outside the input."""

    method: str
    border: str
    fill: Fills | None
    """The fill of a constant border. None is the default, which is missing pixels or 0."""
    is_outside_missing: bool = False
    """Whether other nodes mark what lies outside as missing, so that the border only serves the pixels at the edge."""


class Places(NamedTuple):
    """Says where the pixels of a result of `sizes` (width, height and any depth) come from."""

    sizes: tuple[int, ...]
    matrix: Array = np.eye(4)
    """The matrix that takes a result's x, y, z and 1 to the input's."""
    map: Node | None = None
    """A map whose channels are the input's x, y and any z. It takes the place of the matrix."""
    of_frames: tuple[tuple[int, int, Node], ...] = ()
    """Entries of the matrix that vary by frame, each as its row, its column, and a node with one number a frame."""
    lens: tuple[float, ...] = ()
    """A lens's fx, fy, cx, cy, k1, k2, p1, p2 and k3. If given, they take the place of the matrix."""


def sampled(image: Image, places: Places, sampling: Sampling, depth_axis: int | None = None) -> Image:
    """Warps an image, with its alpha and its missing pixels. For a warp in 3-D, z lies along `depth_axis`."""
    if (
        max(*places.sizes, *image.shape[Y:], image.shape[FRAME if depth_axis is None else depth_axis])
        > limits.WARPED_SIDE
    ):
        raise UsageError(
            f"warping {image.shape} to {'x'.join(map(str, places.sizes))} is past the limit of 2^24 a side"
        )
    fill = sampling.fill
    may_have_holes = image.validity is not None or image.is_placed or (fill is None and bool(places.of_frames))
    if fill is None:
        fill = math.nan if may_have_holes else 0

    def warped_with(channels: Image, channel_fill: float) -> Image:
        return (_with_holes if may_have_holes else _sampled)(
            channels, places, sampling._replace(fill=channel_fill), depth_axis
        )

    alpha = image.alpha and _sampled(
        image.alpha, places, sampling._replace(fill=fills.of_alpha(sampling.fill or 0)), depth_axis
    )
    return fills.each_with_its_own(image._replace(alpha=None), fill, warped_with)._replace(alpha=alpha)


def _with_holes(image: Image, places: Places, sampling: Sampling, depth_axis: int | None) -> Image:
    """Warps an image, and marks the pixels of the result that are missing.

    A pixel is missing if the input's pixel nearest to its place is, or if its place lies in a constant border of NaN.
    """
    fill, flags = sampling.fill or 0, missing.flags_of(image)
    is_outside_missing = sampling.border == "constant" and bool(np.isnan(fill))

    def warped(pixels: Image, own_fill: Fills, **changes: Any) -> Image:
        changed = sampling._replace(fill=own_fill, **changes)
        return _sampled(pixels._replace(validity=None), places, changed, depth_axis)

    if flags is None and not is_outside_missing:
        return warped(image, fill)
    if flags is None:
        result = warped(image, 0, border="replicate", is_outside_missing=True)
        return missing.marked(result, _is_outside(result, image.shape, places, depth_axis))
    if sampling.method == "nearest":
        result = warped(image, 0 if is_outside_missing else fill)
    else:
        result = skipping.weighed(warped, missing.with_nan(image), fill, is_careful=True)
    return missing.marked(result, warped(image.holding(flags), int(is_outside_missing), method="nearest").node)


def _is_outside(result: Image, before: Shape, places: Places, depth_axis: int | None) -> Node:
    """Gives 1 for each pixel of a result whose place lies outside an input of the shape `before`, and elsewhere 0."""
    axes = [X, Y] if depth_axis is None else [X, Y, depth_axis]
    coordinates = [result.holding(counted_up(result, axis).real(FLOAT64)) for axis in axes]

    def by_matrix(row: int) -> Image:
        """Multiplies one row of the matrix with each pixel's x, y, z and 1."""
        entries: list[Image | float] = places.matrix[row].tolist()
        for entry_row, column, numbers in places.of_frames:
            entries[column] = result.holding(numbers) if entry_row == row else entries[column]
        terms = [each * weight for each, weight in zip(coordinates, entries, strict=False) if weight]
        first: Image = (terms or [coordinates[0] * 0.0])[0] + entries[3]
        return sum(terms[1:], first)

    if places.map is not None:
        in_input = [result.holding(build.pick(places.map, CHANNEL, at, at + 1)) for at in range(len(axes))]
    elif places.lens:
        in_input = warps.through_lens(places.lens, *coordinates)
    else:
        in_input = [by_matrix(row) for row in range(len(axes))]
    if places.map is None and places.matrix[3].tolist() != [0, 0, 0, 1]:
        # Beyond the horizon, the quotient by 0 is infinite or NaN.
        in_input = [each / by_matrix(3).combine("max", 0) for each in in_input]
    # Each test is -0.5 <= place < length - 0.5. Of two flags, "above" means the first and not the second.
    tests = [
        each.combine("at_least", -0.5).combine("above", each.combine("at_least", before[axis] - 0.5))
        for each, axis in zip(in_input, axes, strict=True)
    ]
    is_inside = functools.reduce(lambda a, b: build.apply("min", a, b), (as_flags(test.node) for test in tests))
    return build.apply("sub", build.scalar(1), is_inside)


def _sampled(image: Image, places: Places, sampling: Sampling, depth_axis: int | None) -> Image:
    """Builds the `Warp` for values alone, with one fill. It heeds neither alpha nor missing pixels."""
    method, gain = sampling.method, GAIN ** len(places.sizes) if sampling.method in ("cubic", "lanczos") else 1
    # Floats near the end of their type could overflow as they are weighed, so the warp multiplies them by `factor`,
    # and the image's exponent makes up for that. A linear mean within a plane cannot round past the end of its type.
    is_safe = method == "nearest" or (method == "linear" and depth_axis is None and image.node.dtype != FLOAT64)
    roomy, factor = (image, 1.0) if is_safe else with_room(image, gain)
    # This border is never computed. Building it gives a type that holds the fill, and the fill at the values' scale.
    unscaled = roomy._replace(exponent=roomy.exponent + round(math.log2(factor)))
    padded = extend(unscaled, (1, 0, 0, 0), sampling.border, sampling.fill or 0)._replace(exponent=roomy.exponent)
    border = padded.node
    assert isinstance(border, Extend)
    (node,), values, dtype = border.inputs, border.range, border.dtype
    if method != "nearest":
        values = Range(values.low * factor, values.high * factor, values.finite)
        overshoot = (gain - 1) * (values.high / 2 - values.low / 2)
        values = Range(values.low - overshoot, values.high + overshoot, values.finite)
        dtype = FLOAT64 if node.dtype == FLOAT64 else build.float_type(values, image.precision)
    inputs = [node, _parameters(node.shape, places, depth_axis, factor), *filter(None, [places.map])]
    shape = node.shape._replace(frames=max(each.shape.frames for each in inputs))
    for axis, size in zip((X, Y, depth_axis), places.sizes, strict=False):
        shape = shape if axis is None else shape.resized(axis, size)
    has_perspective = places.map is None and places.matrix[3].tolist() != [0, 0, 0, 1]
    options = method, sampling.border, border.value, depth_axis, has_perspective, bool(places.lens)
    warp = Warp(
        tuple(inputs), build.checked(shape), dtype, build.fitted(values, dtype), *options, sampling.is_outside_missing
    )
    return padded.following(warp)


def _parameters(shape: Shape, places: Places, depth_axis: int | None, factor: float) -> Node:
    """Builds the node of a `Warp`'s parameters, with any entries of the matrix that vary by frame."""
    sizes = shape.width, shape.height, 1 if depth_axis is None else shape[depth_axis]
    values = warps.parameters(places.matrix, sizes, factor, places.lens)
    for row, column, _ in places.of_frames:
        values[..., warps.MATRIX][..., 4 * row + column] = 0
    node: Node = build.source(warps.PARAMETERS, FLOAT64, values)
    for row, column, numbers in places.of_frames:
        one_at_entry = np.zeros(warps.PARAMETERS)
        one_at_entry[..., warps.MATRIX][..., 4 * row + column] = 1
        term = build.apply("mul", numbers, build.source(warps.PARAMETERS, FLOAT64, one_at_entry), dtype=FLOAT64)
        node = build.apply("add", node, term, dtype=FLOAT64)
    return node
