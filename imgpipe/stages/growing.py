"""Declares `grow`, which widens labelled objects until they meet.

Each pixel holds a *key*: a squared distance above the bits of a label, so that the least key names the nearest label.
kernels/shared/nearest.h spreads the keys in one sweep along each axis.
"""

import functools
import itertools
import math
from typing import Annotated, Any, NamedTuple

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork, computed, contiguous
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import INT32, INT64, UINT32, Array, Range, X, type_range
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods import masks
from imgpipe.stages.methods.connected import Rules
from imgpipe.stages.methods.neighbourhood import Neighbourhood
from imgpipe.toolkit import kinds, missing, voxels
from imgpipe.toolkit.checks import with_room_for_values
from imgpipe.toolkit.declare import Reads, stage
from imgpipe.toolkit.image import FLAT, Image
from imgpipe.toolkit.rounding import to_whole
from imgpipe.toolkit.stacks import has_volumes

FAMILY = "Objects and measurements"

# A key has a label in this many bits, and above them a squared distance of up to this many.
_LABEL_BITS, _SQUARE_BITS = 32, 29
_WALL = -1
# The pixels of the smallest block that is worth its halo. Blocks that have to be larger may not fit the memory.
_MOST_HALO = 1 << 20


@stage(
    "--by 3",
    keeps=Keeps.AS_FILTER,
    gives=lambda image, given: Content.MASK if image.content is Content.MASK else Content.CLASSES,
    alpha="drop",
    reads=Reads.OWN,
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

    This is scikit-image's expand_labels. It is 3-D with a Z axis, unless each slice was labelled by itself. No label
    crosses NaN or missing pixels: its way along one axis and then the next, in some order, has to be free of them.
    """
    if by < 0:
        raise UsageError(f"--by is a distance, so it cannot be {by}; to shrink objects, use erode")
    is_deep = has_volumes(image) and image.objects_span in (None, "z")
    spacing = spacing or (voxels.proportions(image) if is_deep else (1, 1))
    sizes = spacing * (2 + is_deep) if len(spacing) == 1 else spacing
    if len(sizes) > 3 or not all(1 / limits.SPACING <= size <= limits.SPACING for size in sizes):
        raise UsageError("--spacing takes x,y or x,y,z, each from 1e-15 to 1e15")
    flags, walls = missing.flags_of(image), masks.holes_of(image)
    labels = _in_32_bits(missing.zeroed(image, walls)._replace(alpha=None, validity=None))

    def grown(*nodes: Node, rules: Rules) -> Node:
        return _Growth.of(nodes[0], by, dict(zip(reversed(rules.axes), sizes, strict=True))).grown(*nodes)

    along = image.objects_span if image.objects_span != FLAT else None
    near = Neighbourhood(labels, "4" if len(sizes) == 2 else "6", along or None)
    found = near.run(grown, labels.node, *(() if walls is None else (masks.spread(walls, labels),)))
    return missing.marked(labels.holding(found), flags)


def _in_32_bits(image: Image) -> Image:
    """Gives the labels as whole numbers of up to 32 bits. Wider ones are refused once the pixels are read."""
    labels = image.holding(to_whole(image))
    if type_range(INT32).holds(labels.node.range) or type_range(UINT32).holds(labels.node.range):
        return labels
    dtype = INT32 if labels.range.low < 0 else UINT32
    checked = with_room_for_values(labels, dtype, "number the labels anew first, with pick --where 1")
    return labels.holding(build.saturate(checked.node, dtype))


class _Growth(NamedTuple):
    """Says how labels become the keys of kernels/shared/nearest.h, and along which axes those are swept."""

    labels: Range
    """The range of the labels, with 0."""
    farthest: int
    """The square of the distance that labels reach."""
    weights: tuple[tuple[int, float], ...]
    """Each axis, with the square of one step along it."""

    @classmethod
    def of(cls, labels: Node, by: float, sizes: dict[int, float]) -> "_Growth":
        """Describes growth `by` a distance. `sizes` has the length of a pixel along each axis, in the same unit."""
        steps = {axis: size / sizes[X] for axis, size in sizes.items()}
        reach = min(by / sizes[X], math.hypot(*(step * labels.shape[axis] for axis, step in steps.items())))
        if reach > limits.GROWTH:
            raise UsageError(f"--by is past the limit of {limits.GROWTH} pixels; make it smaller")
        # Squares are counted in a power of two, so that whole ones stay exact.
        scale = 2.0 ** (_SQUARE_BITS - math.frexp(max(reach * reach, 2.0**-64))[1])
        weights = tuple((axis, step * step * scale) for axis, step in steps.items())
        return cls(labels.range.join(Range(0, 0)), round(reach * reach * scale), weights)

    def by_lines(self, labels: Node, walls: Node | None = None) -> Node:
        """Gives the grown labels from sweeps that each need whole lines. With walls, it tries every order of axes."""
        none, low, zero = (self.farthest + 1) << _LABEL_BITS, build.scalar(self.labels.low), build.scalar(0)
        start = keys.where(keys.equal(labels, zero), build.scalar(none), build.apply("sub", labels, low))
        start = build.saturate(start if walls is None else keys.where(walls, build.scalar(_WALL), start), INT64)

        def after_sweep(node: Node, settings: tuple[int, float]) -> Node:
            cost = 10 + 2 * min(self._steps(settings[1]), 100)
            function = ArrayFunction(
                "nearest labels", _nearest, Whole(settings[:1], bytes_a_value=16), cost, settings, reproducible=True
            )
            return ArrayWork.of(function, [node], INT64, Range(_WALL, none))

        orders = [self.weights] if walls is None else itertools.permutations(self.weights)
        ends = (functools.reduce(after_sweep, order, start) for order in orders)
        best = functools.reduce(functools.partial(build.apply, "min"), ends)
        found = build.apply("add", build.apply("bit_and", best, build.scalar((1 << _LABEL_BITS) - 1)), low)
        found = keys.where(build.apply("above", build.scalar(none), best), found, zero)
        found = found if walls is None else keys.where(walls, zero, found)
        return build.bounded(build.saturate(found, labels.dtype), self.labels)

    def grown(self, labels: Node, *walls: Node) -> Node:
        """Gives the grown labels. If they do not reach far, it works in blocks with a halo, and stores no keys."""
        axes, halo = zip(*((axis, self._steps(weight)) for axis, weight in self.weights), strict=True)
        if math.prod(min(3 * steps, labels.shape[axis]) for axis, steps in zip(axes, halo, strict=True)) > _MOST_HALO:
            return self.by_lines(labels, *walls)
        schedule = Whole(axes, bytes_a_value=2 * labels.dtype.itemsize + (41 if walls else 16), halo=halo)
        cost = sum(10 + 2 * min(steps, 100) for steps in halo)
        function = ArrayFunction("labels grown", _in_block, schedule, cost, (self,), reproducible=True)
        return ArrayWork.of(function, [labels, *walls], labels.dtype, self.labels)

    def _steps(self, weight: float) -> int:
        """Gives how many steps of this weight a label may take."""
        return int(math.sqrt((self.farthest + 1) / weight))


def _in_block(device: ArrayDevice, out: Array, labels: Array, *others: Any) -> None:
    """Grows the labels of one block. `others` has any walls, and then the `_Growth`."""
    *walls, growth = others
    computed(device, growth.by_lines, labels, *(each for each in walls if each.any()), out=out)


def _nearest(device: ArrayDevice, out: Array, values: Array, axis: int, weight: float) -> None:
    """Sweeps the keys along one axis."""
    with contiguous(device, out, values) as arrays:
        device.routine("nearest labels", *arrays, settings=(axis, weight))
