"""Declares the stages that find the objects of a mask, and how far their pixels lie from the background."""

import math
from typing import Annotated

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import FLOAT32, FLOAT64, UINT8, UINT32, Array, Range, X, Y
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods.connected import labelled
from imgpipe.stages.methods.neighbourhood import (
    AlongVolumes,
    Connectivity,
    MaxArea,
    MinArea,
    Neighbourhood,
    area_limits,
)
from imgpipe.toolkit import kinds, missing, voxels
from imgpipe.toolkit.coordinates import counted_up
from imgpipe.toolkit.declare import Effective, Reads, stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.stacks import Along, across_frames, check_has_frames, has_volumes

FAMILY = "Objects and measurements"

_FOR_DEPTH = Effective(
    lambda given: given["spacing"] is None or len(given["spacing"]) == 3, "without three numbers in --spacing"
)


def _is_zero(image: Image) -> Node:
    """Gives 1 where a value is zero, and elsewhere 0."""
    values = image.holding(image.node)
    return build.bounded(build.saturate(values.combine("equal", 0).node, UINT8), Range(0, 1))


def is_background(image: Image) -> Node:
    """Gives 1 where a value is zero or NaN, and elsewhere 0."""
    if image.node.range.finite:
        return _is_zero(image)
    is_nan = keys.is_nan(keys.keys(image.node))
    return build.bounded(build.saturate(build.apply("max", _is_zero(image), is_nan), UINT8), Range(0, 1))


@stage("--min-area 20", keeps=Keeps.AS_FILTER, gives=Content.CLASSES, alpha="drop", reads=Reads.NONZERO)
def label(
    image: Image,
    *,
    connectivity: Connectivity = None,
    min_area: MinArea = None,
    max_area: MaxArea = None,
    along: AlongVolumes = None,
) -> Image:
    """Number the connected nonzero pixels from 1, in the order of their first pixels, as uint32.

    The numbers are those of scipy.ndimage.label. Each channel is labelled by itself, and so is each frame unless
    it is a slice of a volume. NaN and missing pixels are background.
    """
    near, areas = Neighbourhood(image, connectivity, along), area_limits(min_area, max_area)
    mask = image.node
    if mask.dtype != UINT8:
        mask = build.saturate(build.apply("sub", build.scalar(1), is_background(image)), UINT8)
    numbers = near.run(lambda node, rules: labelled(node, rules._replace(areas=areas)), mask)
    return image.holding(numbers).typed(UINT32)._replace(alpha=None, objects_span=near.span)


@stage("--spacing 1,1", keeps=Keeps.AS_FILTER, gives=Content.NUMBERS, alpha="drop", reads=Reads.OWN)
def distance(
    image: Image,
    *,
    spacing: Annotated[
        tuple[float, ...] | None,
        kinds.NUMBERS,
        "The size of a pixel along x and y. A third number, for z, makes it 3-D. Default: 1,1, or with a Z axis the "
        "proportions of the voxels, in pixels of X.",
    ] = None,
    along: Annotated[Along, _FOR_DEPTH] = None,
) -> Image:
    """Give each pixel its exact distance to the nearest zero, as float32. With no zero, that is infinite.

    NaN counts as zero, as in label. Pixels that a file marks as missing do not, and stay missing.
    """
    spacing = spacing or _usual_spacing(image, along)
    sizes = spacing * 2 if len(spacing) == 1 else spacing
    if len(sizes) > 3 or not all(1 / limits.SPACING <= size <= limits.SPACING for size in sizes):
        raise UsageError("--spacing takes x,y or x,y,z, each from 1e-15 to 1e15")

    def along_axes(pixels: Image, first: int) -> Image:
        if first != Y:
            check_has_frames(pixels, first)
        node, no_steps = _steps_to_zero(pixels, first), pixels.shape[first]
        lengths = (pixels.shape[axis] for axis in (X, Y, first))
        farthest = math.hypot(*(size * length for size, length in zip(sizes, lengths, strict=False)))
        is_exact = all(isinstance(size, int) for size in sizes)
        for axis in (X,) if first == Y else (Y, X):
            schedule = Whole((axis,), bytes_a_value=16)
            settings = axis, no_steps, sizes[-1], sizes[X - axis]
            function = ArrayFunction(
                "distances", _nearest, schedule, cost=100, settings=settings, reproducible=is_exact
            )
            values = Range(0.0, farthest if axis == X else farthest**2, False)
            node, no_steps = ArrayWork.of(function, [node], FLOAT32 if axis == X else FLOAT64, values), 0
        return pixels.holding(node)

    flags = missing.flags_of(image)
    zeros = missing.zeroed(image.holding(is_background(image)), flags)._replace(alpha=None, validity=None)
    found = (
        along_axes(zeros, Y)
        if len(sizes) == 2
        else across_frames(zeros, along, along_axes, lambda count: [range(count)])
    )
    return missing.marked(found.typed(FLOAT32)._replace(precision=FLOAT32), flags)


def _usual_spacing(image: Image, along: str | None) -> tuple[float, ...]:
    """Gives the default of --spacing: the proportions of a volume's voxels, or else ones."""
    if along != "t" and has_volumes(image):
        return tuple(map(kinds.number, voxels.proportions(image)))
    return (1, 1, 1) if along else (1, 1)


def _steps_to_zero(zeros: Image, axis: int) -> Node:
    """Gives how many pixels away the nearest 1 of the flags `zeros` lies along one axis, in either direction.

    On a line that has none, it is at least the length of that axis.
    """
    length = zeros.shape[axis]
    places = build.apply("add", counted_up(zeros, axis).node, build.scalar(length))

    def from_the_start(flags: Node) -> Node:
        latest = build.sweep(build.apply("mul", flags, places), "max", axis, running=True)
        return build.bounded(build.apply("sub", places, latest), Range(0, 2 * length))

    def reversed_along(node: Node) -> Node:
        return build.pick(node, axis, length - 1, -1, -1)

    return build.apply("min", from_the_start(zeros.node), reversed_along(from_the_start(reversed_along(zeros.node))))


def _nearest(device: ArrayDevice, out: Array, values: Array, axis: int, *settings: float) -> None:
    """Extends the distances found so far by one more axis."""
    device.routine("distances", out.swapaxes(axis, X), values.swapaxes(axis, X), settings=settings)
