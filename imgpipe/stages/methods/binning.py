"""Sums and extremes over the windows of `pool`. Windows that do not overlap are bins, and take in nothing outside."""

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
    """Windows of one `size` along an axis of this `length`. The first starts `anchor` places before the axis does."""

    length: int
    size: int
    step: int
    anchor: int

    @classmethod
    def of(cls, length: int, size: int, step: int, anchor: int | None = None) -> "Windows":
        usual = 0 if step >= size else size // 2
        return cls(length, size, step, usual if anchor is None else anchor)

    @property
    def reach(self) -> tuple[int, int]:
        """How far each window reaches before and after its anchor."""
        return self.anchor, self.size - 1 - self.anchor

    @property
    def short_counts(self) -> list[int]:
        """How many places each of the bins holds that an edge cuts short. Windows that overlap are no bins."""
        starts = -self.anchor, (self.length - 1) // self.step * self.step - self.anchor
        counts = [min(start + self.size, self.length) - max(start, 0) for start in starts]
        return [count for count in counts if count != self.size] if self.step >= self.size > self.anchor else []


def plane_sums(image: Image, across: Windows, down: Windows, border: str | None, value: Fills, *, means: bool) -> Image:
    """Sums the windows of each frame. For `means`, the sum of a short bin is scaled to that of a full one."""
    if border is not None or not (across.short_counts or down.short_counts):
        return _summed(image, across, down, border or "replicate", value)
    if all(each.step >= each.size for each in (across, down)):
        sums = _summed(image, across, down, "constant", 0)
    else:
        single = Windows.of(1, 1, 1)
        rows = _summed(image, across, single, "constant" if across.short_counts else "replicate", 0)
        sums = _summed(rows, single, down, "constant" if down.short_counts else "replicate", 0)
    return _as_if_full(_as_if_full(sums, X, across), Y, down) if means else sums


def depth_sums(
    sums: Image, depth: int, step: int, along: str | None, border: str | None, value: Fills, *, area: int, means: bool
) -> Image:
    """Does the same across frames, to sums that each cover this `area`."""
    check_taps(depth)
    windows = Windows.of(frame_count(sums, along), depth, step)
    if border is not None or not windows.short_counts:
        fill = fills.changed(value, functools.partial(operator.mul, area))
        return correlate_frames(sums, np.ones(depth), along, border or "replicate", fill, windows.anchor, step)
    sums = correlate_frames(sums, np.ones(depth), along, "constant", 0, windows.anchor, step)
    if not means:
        return sums
    return across_frames(sums, along, lambda stack, axis: _as_if_full(stack, axis, windows), lambda n: [range(n)])


def extremes(
    image: Image, op: str, windows: tuple[Windows, ...], along: str | None, border: str, value: Fills, *, skips: bool
) -> Image:
    """Gives the max or min of the windows across, down and in depth. NaN spreads, unless it `skips` that."""
    from imgpipe.toolkit import footprints

    across, down, deep = windows
    footprints.footprint_of((across.size, down.size, deep.size), None, None, None, extreme=True)  # checks the limits

    def chosen(own: Image, sizes: tuple[int, int, int], depth_axis: int, steps: dict[int, int]) -> Image:
        node: Node = keys.keys(own.node, nan_first=(op == "max") == skips)
        node = footprints.deep_extreme(node, np.broadcast_to(True, sizes), depth_axis, op)
        for axis, step in steps.items():
            node = build.pick(node, axis, 0, node.shape[axis], step)
        return own.following(keys.values_like(node, own.node))

    def in_depth(stack: Image, axis: int) -> Image:
        return chosen(stack, (deep.size, 1, 1), axis, {axis: deep.step})

    padded = bordered(image._replace(alpha=None), (*across.reach, *down.reach), border, value)
    flat = chosen(padded, (1, down.size, across.size), FRAME, {Y: down.step, X: across.step})
    if deep.size * deep.step == 1:
        return flat
    return fills.each_with_its_own(
        flat, value, lambda own, fill: with_depth(own, along, deep.reach, border, fill, in_depth)
    )


def _summed(image: Image, across: Windows, down: Windows, border: str, value: Fills) -> Image:
    width, height = across.size, down.size
    check_taps(width + height)
    separable = min(width, height) > 1 and width * height > 25
    passes = [np.ones((height, 1)), np.ones((1, width))] if separable else [np.ones((height, width))]
    anchor, stride = (across.anchor, down.anchor), (across.step, down.step)
    return correlate(image, *passes, border=border, value=value, anchor=anchor, stride=stride)


def _as_if_full(sums: Image, axis: int, windows: Windows) -> Image:
    """Scales each sum by the size of a bin over what its own holds. Whole numbers stay exact."""
    if not windows.short_counts:
        return sums
    starts = counted_up(sums, axis) * windows.step - windows.anchor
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
    """The image with the type that its sums have: int64 for whole numbers, else float64."""
    return image.typed(INT64 if image.is_whole else FLOAT64)
