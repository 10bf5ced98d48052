"""Takes the sums and extremes of `pool`. Windows that do not overlap are *bins*, and take in nothing outside."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT64, FRAME, INT64, Range, X, Y
from imgpipe.toolkit import fills
from imgpipe.toolkit.coordinates import counted_up
from imgpipe.toolkit.filtering import bordered, check_taps, correlate
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.stacks import across_frames, correlate_frames, frame_count, with_depth


class Windows(NamedTuple):
    """Describes the windows of one `size` that lie `stride` apart, along an axis of this `length`.

    The first starts `anchor` places before the axis does.
    """

    length: int
    size: int
    stride: int
    anchor: int

    @classmethod
    def of(cls, length: int, size: int, stride: int, anchor: int | None = None) -> "Windows":
        """Makes windows whose anchor is by default their centre, or their first place if they do not overlap."""
        usual = 0 if stride >= size else size // 2
        return cls(length, size, stride, usual if anchor is None else anchor)

    @property
    def reach(self) -> tuple[int, int]:
        """Gives how far each window reaches before and after its anchor."""
        return self.anchor, self.size - 1 - self.anchor

    @property
    def short_counts(self) -> list[int]:
        """Gives the number of places in each bin that an edge cuts short. Windows that overlap have none."""
        starts = -self.anchor, (self.length - 1) // self.stride * self.stride - self.anchor
        counts = [min(start + self.size, self.length) - max(start, 0) for start in starts]
        return [count for count in counts if count != self.size] if self.stride >= self.size > self.anchor else []


def plane_sums(image: Image, across: Windows, down: Windows, border: str | None, value: Fills, *, means: bool) -> Image:
    """Sums the windows of each frame. For `means`, the sum of a short bin is scaled to that of a full one."""
    if border is not None or not (across.short_counts or down.short_counts):
        return _summed(image, across, down, border or "replicate", value)
    if all(each.stride >= each.size for each in (across, down)):
        sums = _summed(image, across, down, "constant", 0)
    else:
        single = Windows.of(length=1, size=1, stride=1)
        rows = _summed(image, across, single, "constant" if across.short_counts else "replicate", 0)
        sums = _summed(rows, single, down, "constant" if down.short_counts else "replicate", 0)
    return _as_if_full(_as_if_full(sums, X, across), Y, down) if means else sums


def depth_sums(
    sums: Image, depth: int, stride: int, along: str | None, border: str | None, value: Fills, *, area: int, means: bool
) -> Image:
    """Sums windows across frames, as `plane_sums` does within them. Each of the `sums` covers `area` pixels."""
    check_taps(depth)
    windows = Windows.of(frame_count(sums, along), depth, stride)
    if border is not None or not windows.short_counts:
        fill = fills.changed(value, functools.partial(operator.mul, area))
        return correlate_frames(sums, np.ones(depth), along, border or "replicate", fill, windows.anchor, stride)
    sums = correlate_frames(sums, np.ones(depth), along, "constant", 0, windows.anchor, stride)
    if not means:
        return sums
    return across_frames(sums, along, lambda stack, axis: _as_if_full(stack, axis, windows), lambda n: [range(n)])


def extremes(
    image: Image, op: str, windows: tuple[Windows, ...], along: str | None, border: str, value: Fills, *, skips: bool
) -> Image:
    """Gives the max or min of the windows across, down and in depth. NaN spreads, unless `skips` leaves it out."""
    from imgpipe.toolkit import footprints

    across, down, deep = windows
    # This only checks the limits.
    footprints.footprint_of((across.size, down.size, deep.size), radius=None, ball=None, taps=None, extreme=True)

    def chosen(own: Image, sizes: tuple[int, int, int], depth_axis: int, strides: dict[int, int]) -> Image:
        node: Node = keys.keys(own.node, nan_first=(op == "max") == skips)
        node = footprints.deep_extreme(node, np.broadcast_to(True, sizes), depth_axis, op)
        for axis, stride in strides.items():
            node = build.pick(node, axis, 0, node.shape[axis], stride)
        return own.following(keys.values_like(node, own.node))

    def in_depth(stack: Image, axis: int) -> Image:
        return chosen(stack, (deep.size, 1, 1), axis, {axis: deep.stride})

    padded = bordered(image._replace(alpha=None), (*across.reach, *down.reach), border, value)
    flat = chosen(padded, (1, down.size, across.size), FRAME, {Y: down.stride, X: across.stride})
    if deep.size * deep.stride == 1:
        return flat
    return fills.each_with_its_own(
        flat, value, lambda own, fill: with_depth(own, along, deep.reach, border, fill, in_depth)
    )


def _summed(image: Image, across: Windows, down: Windows, border: str, value: Fills) -> Image:
    width, height = across.size, down.size
    check_taps(width + height)
    separable = min(width, height) > 1 and width * height > 25
    kernels = [np.ones((height, 1)), np.ones((1, width))] if separable else [np.ones((height, width))]
    anchor, strides = (across.anchor, down.anchor), (across.stride, down.stride)
    return correlate(image, *kernels, border=border, value=value, anchor=anchor, stride=strides)


def _as_if_full(sums: Image, axis: int, windows: Windows) -> Image:
    """Scales the sum of each short bin up to what a full bin would have. Whole numbers stay exact."""
    if not windows.short_counts:
        return sums
    starts = counted_up(sums, axis) * windows.stride - windows.anchor
    held = (starts + windows.size).combine("min", windows.length) - starts.combine("max", 0)
    counts, node = build.bounded(held.node, Range(min(windows.short_counts), windows.size)), sums.node
    if not node.exact:
        factors = build.apply("div", build.scalar(windows.size), counts, dtype=node.dtype)
        return sums.following(build.bounded(build.apply("mul", node, factors, dtype=node.dtype), node.range))
    common = math.lcm(windows.size, *windows.short_counts)
    scaled = build.apply("mul", node, build.apply("floor_div", build.scalar(common), counts))
    growth = common // windows.size
    values = Range(node.range.low * growth, node.range.high * growth)
    return sums.holding(build.bounded(scaled, values), sums.denominator * growth)


def as_sum(image: Image) -> Image:
    """Gives the image with the type that its sums have: int64 for whole numbers, and otherwise float64."""
    return image.typed(INT64 if image.is_whole else FLOAT64)
