"""The stage that widens labelled objects until they meet. kernels/nearest.h does one pass along each axis."""

import math
from typing import Annotated

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import INT32, INT64, UINT32, Array, Range, X, Y, type_range
from imgpipe.stages import kinds, voxels
from imgpipe.stages.checks import with_room_for_values
from imgpipe.stages.declare import Reads, stage
from imgpipe.stages.image import FLAT, Image
from imgpipe.stages.rounding import to_whole
from imgpipe.stages.stacks import across_frames, has_volumes

FAMILY = "Objects and measurements"

# A key has a label in so many bits, and above them a squared distance of up to so many.
_LABEL_BITS, _SQUARE_BITS = 32, 29


@stage(
    "--by 3",
    keeps=Keeps.AS_FILTER,
    gives=lambda image, given: Content.MASK if image.content is Content.MASK else Content.CLASSES,
    alpha="drop",
    reads=Reads.NONZERO,
)
def grow(
    image: Image,
    *,
    by: Annotated[float, "The distance, in pixels of X or in the unit of --spacing."],
    spacing: Annotated[
        tuple[float, ...] | None, kinds.NUMBERS, "The size of a pixel along x and y, and for 3-D z, as in distance."
    ] = None,
) -> Image:
    """Give each pixel of the background the nearest label within a distance. The lower label wins a tie.

    This is scikit-image's expand_labels. It is 3-D with a Z axis, unless each slice was labelled by itself.
    """
    if by < 0:
        raise UsageError(f"--by is a distance, so it cannot be {by}; to shrink objects, use erode")
    is_deep = has_volumes(image) and image.objects_span in (None, "z")
    spacing = spacing or (voxels.proportions(image) if is_deep else (1, 1))
    sizes = spacing * (2 + is_deep) if len(spacing) == 1 else spacing
    if len(sizes) > 3 or not all(1 / limits.SPACING <= size <= limits.SPACING for size in sizes):
        raise UsageError("--spacing takes x,y or x,y,z, each from 1e-15 to 1e15")
    labels = _in_32_bits(image._replace(alpha=None))
    if len(sizes) == 2:
        return _grown(labels, by, {X: sizes[0], Y: sizes[1]})

    def in_volumes(stack: Image, axis: int) -> Image:
        return _grown(stack, by, dict(zip((X, Y, axis), sizes, strict=True)))

    along = image.objects_span if image.objects_span != FLAT else None
    return across_frames(labels, along or None, in_volumes, lambda count: [range(count)])


def _in_32_bits(image: Image) -> Image:
    """Gives the labels as whole numbers of up to 32 bits, and refuses others as they pass."""
    labels = image.holding(to_whole(image))
    if type_range(INT32).holds(labels.node.range) or type_range(UINT32).holds(labels.node.range):
        return labels
    dtype = INT32 if labels.range.low < 0 else UINT32
    checked = with_room_for_values(labels, dtype, "number the labels anew first, with pick --where 1")
    return labels.holding(build.saturate(checked.node, dtype))


def _grown(labels: Image, by: float, sizes: dict[int, float]) -> Image:
    """`sizes` has the length of a step along each of the axes."""
    low, high = min(int(labels.range.low), 0), max(int(labels.range.high), 0)
    steps = {axis: size / sizes[X] for axis, size in sizes.items()}
    reach = min(by / sizes[X], math.hypot(*(step * labels.shape[axis] for axis, step in steps.items())))
    if reach > limits.GROWTH:
        raise UsageError(f"--by is past the limit of {limits.GROWTH} pixels; make it smaller")
    # Squares are counted in a power of two, so that whole ones stay exact.
    scale = 2.0 ** (_SQUARE_BITS - math.frexp(max(reach * reach, 2.0**-64))[1])
    none = (round(reach * reach * scale) + 1) << _LABEL_BITS
    is_background = keys.equal(labels.node, build.scalar(0))
    node = keys.where(is_background, build.scalar(none), build.apply("sub", labels.node, build.scalar(low)))
    node = build.saturate(node, INT64)
    for axis, step in steps.items():
        settings, cost = (axis, step * step * scale), 10 + 4 * min(reach / step, 50)
        function = ArrayFunction("nearest labels", _nearest, Whole((axis,), 16), cost, settings, reproducible=True)
        node = ArrayWork.of(function, [node], INT64, Range(0, none))
    found = build.apply("add", build.apply("bit_and", node, build.scalar((1 << _LABEL_BITS) - 1)), build.scalar(low))
    found = keys.where(build.apply("above", build.scalar(none), node), found, build.scalar(0))
    return labels.holding(build.bounded(found, Range(low, high)))


def _nearest(device: ArrayDevice, out: Array, values: Array, axis: int, weight: float) -> None:
    device.routine("nearest labels", out, values, settings=(axis, weight))
