"""Decides which values of an image share one statistic, such as a threshold or a range, and reduces them together."""

import math
from typing import Literal, NamedTuple

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import CHANNEL, FRAME, INT64, Array, Range, Y
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.stacks import has_volumes

Per = Literal["frame", "volume", "stack"]


class FrameSets(NamedTuple):
    """Describes which frames of a stack share a statistic.

    The frames run along axes of these `sizes`. A set of them that differ only along the axes numbered in `shared` has
    one statistic.
    """

    sizes: tuple[int, ...]
    shared: tuple[int, ...]

    @property
    def length(self) -> int:
        """Gives the number of frames in each set."""
        return math.prod(self.sizes[axis] for axis in self.shared)

    def swept(self, node: Node, op: str) -> Node:
        """Gives each frame the min, the max or the integer sum over its set. It is meant for small frames of totals."""
        dtype, values = node.dtype, node.range
        if op == "sum":
            dtype, values = INT64, values.join(Range(values.low * self.length, values.high * self.length))
        schedule = Whole((FRAME,), bytes_a_value=4 * dtype.itemsize)
        function = ArrayFunction(
            f"the {op} of frames", _sweep, schedule, cost=4, settings=(self, op), reproducible=True
        )
        return ArrayWork.of(function, [node], dtype, values)


# Axes of a node, by their numbers, or sets of its frames.
Axes = tuple[int | FrameSets, ...]


def _sweep(device: ArrayDevice, out: Array, values: Array, sets: FrameSets, op: str) -> None:
    xp = device.xp
    grouped = values.reshape(*sets.sizes, -1)
    if grouped.dtype.kind == "f":  # min and max pass over NaN; CuPy's nanmin would wait for the device
        grouped = xp.where(xp.isnan(grouped), math.inf if op == "min" else -math.inf, grouped)
    found = getattr(grouped.astype(out.dtype, copy=False), op)(sets.shared, keepdims=True)
    if found.dtype.kind == "f":
        found = xp.where(xp.isinf(found), math.nan, found)
    out[...] = xp.broadcast_to(found, grouped.shape).reshape(out.shape)


def shared_axes(image: Image, per: Per) -> Axes:
    """Gives the axes, besides that of the columns, along which values share a statistic.

    RGB shares one, and other channels never do. Without a Z axis, each frame is a volume.
    """
    within: Axes = (Y, CHANNEL) if image.is_rgb else (Y,)
    if per == "frame" or (per == "volume" and not has_volumes(image)):
        return within
    axes = image.frame_axes or (("q", image.shape.frames),)  # q is an axis that is none of T, Z and C
    shared = tuple(at for at, (name, _) in enumerate(axes) if (name == "z" if per == "volume" else name != "c"))
    sets = FrameSets(tuple(size for _, size in axes), shared)
    if sets.length == image.shape.frames:
        return (*within, FRAME)
    return (*within, sets) if sets.length > 1 else within


def swept(node: Node, op: str, axes: Axes) -> Node:
    """Gives the min, the max or the sum of a node along all of these axes."""
    for axis in axes:
        node = axis.swept(node, op) if isinstance(axis, FrameSets) else build.sweep(node, op, axis)
    return node


def count_along(node: Node, axes: Axes) -> int:
    """Gives the number of places that these axes have together."""
    return math.prod(axis.length if isinstance(axis, FrameSets) else node.shape[axis] for axis in axes)
