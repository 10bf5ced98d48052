"""Gives what `stats --shape` needs besides labels and values: a pixel's size, and where lines enter each object.

Crofton's formula gives an outline's length, or a surface's area, from how often parallel lines enter the object. The
lines join neighbouring pixels, so they have 4 directions in a plane and 13 in a volume.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.tallies import Gauge
from imgpipe.graph.types import Array, Range
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import voxels
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.stacks import across_frames, as_rows, has_volumes

# The columns that --shape adds, for objects with 2 axes and with 3.
NAMES = {
    2: ("sum", "weighted_x", "weighted_y", "area", "unit", "perimeter", "roundness", "major", "minor", "angle"),
    3: (
        *("sum", "weighted_x", "weighted_y", "weighted_z", "volume", "unit", "surface", "roundness"),
        *("major", "middle", "minor"),
    ),
}
NAMES = {axes: (*names, "on_border") for axes, names in NAMES.items()}
# The steps along x, y and z to the neighbours that come before a pixel. Those in its own plane are the first four.
_DIRECTIONS = [(x, y, z) for z, y, x in itertools.product((0, -1), (0, -1, 1), (0, -1, 1)) if (z, y, x) < (0, 0, 0)]
# Directions in space share out this many points on an eighth of a sphere, and their mirror images.
_POINTS = 4096


class PixelSize(NamedTuple):
    """Holds the lengths of a pixel along x, y and perhaps z, and their unit."""

    lengths: tuple[float, ...]
    unit: str

    @classmethod
    def of(cls, image: Image, spacing: tuple[float, ...] | None, depth_axis: str | None) -> "PixelSize":
        """Gives the size that was asked for, or else that of the file after the stages so far, or else 1 pixel."""
        axes = 2 if depth_axis is None else 3
        if spacing is None:
            lengths, unit = voxels.lengths(image, is_deep=axes == 3) if depth_axis != "t" else ((1, 1, 1), "")
            return cls(lengths, unit or "px")
        spacing = spacing * axes if len(spacing) == 1 else spacing
        if not axes <= len(spacing) <= 3 or not all(1 / limits.SPACING <= each <= limits.SPACING for each in spacing):
            raise UsageError(f"--spacing takes {'x,y' if axes == 2 else 'x,y,z'} here, each from 1e-15 to 1e15")
        if len(spacing) > axes and image.shape.frames > 1 and not has_volumes(image):
            raise UsageError(
                "--spacing has a z, but the frames are no Z axis, so each has its own objects; "
                "name the axes, as in --layout zyx, or give only x,y"
            )
        return cls(spacing[:axes], "um")

    def gauge(self, extent: tuple[int, int, int], *, has_whole_sum: bool) -> Gauge:
        """Gives the `Gauge` for an image of this width, height and depth."""
        return Gauge((*self.lengths, 1)[:3], extent, has_whole_sum, _outline_per_entry(self.lengths))


@functools.lru_cache(16)
def _outline_per_entry(lengths: tuple[float, ...]) -> tuple[float, ...]:
    """Gives, for each direction, the length of outline or the area of surface that one entry stands for."""
    is_flat = len(lengths) == 2
    steps = (np.array(_DIRECTIONS[:4])[:, :2] if is_flat else np.array(_DIRECTIONS)) * lengths
    sizes = np.linalg.norm(steps, axis=1)
    shares = _shares_of_circle(steps) if is_flat else _shares_of_sphere(steps / sizes[:, None])
    # Lines lie a pixel's size over a step's length apart.
    return tuple(((math.pi if is_flat else 4) * shares * math.prod(lengths) / sizes).tolist())


def _shares_of_circle(steps: Array) -> Array:
    """Gives the share of all angles that lie nearest to each direction."""
    angles = np.arctan2(steps[:, 1], steps[:, 0]) / math.pi
    apart = (angles[:, None] - angles) % 1 + np.eye(len(angles))
    return np.asarray((apart.min(0) + apart.min(1)) / 2)


def _shares_of_sphere(directions: Array) -> Array:
    """Gives the share of a sphere that lies nearest to each direction, from points that cover it evenly."""
    numbers = np.arange(_POINTS) + 0.5
    heights, turns = numbers / _POINTS, numbers * (math.sqrt(5) - 1) / 2 % 1 * math.pi / 2
    radii = np.sqrt(1 - heights**2)
    eighth = np.c_[radii * np.cos(turns), radii * np.sin(turns), heights]
    # Every order of the axes is taken, so that turning an object by right angles changes nothing.
    turned = [eighth[:, order] for order in itertools.permutations(range(3))]
    points = np.concatenate([each * (x, y, 1) for each in turned for x in (1, -1) for y in (1, -1)])
    nearest = np.abs(np.einsum("pa,da->pd", points, directions)).argmax(1)
    return np.bincount(nearest, minlength=len(directions)) / len(points)


def entries(labels: Image, background: int, depth_axis: str | None) -> Node:
    """Gives each pixel a bit for each direction in which the neighbour before it has another label."""

    def in_volumes(stack: Image, axis: int) -> Image:
        def one_later(rows: Image) -> Image:
            return rows.holding(build.extend(rows.node, (0, 0, 1, -1), "constant", background))

        return stack.holding(_entry_bits([stack.node, as_rows(stack, axis, one_later).node], background))

    if depth_axis is None:
        return _entry_bits([labels.node], background)
    return across_frames(labels, depth_axis or None, in_volumes, lambda count: [range(count)]).node


def _entry_bits(layers: list[Node], background: int) -> Node:
    """Gives the bits of `entries`. `layers` has the labels, and in a volume also the labels one layer in front."""
    padded = [build.extend(layer, (1, 1, 1, 1), "constant", background) for layer in layers]
    directions = [step for step in _DIRECTIONS if -step[2] < len(layers)]
    every = (1 << len(directions)) - 1
    bits: Node = build.scalar(every)
    for bit, (x, y, z) in enumerate(directions):
        is_same = keys.equal(layers[0], build.extend(padded[-z], (-1 - x, x - 1, -1 - y, y - 1)))
        bits = build.apply("sub", bits, build.apply("mul", is_same, build.scalar(1 << bit)))
    return build.bounded(bits, Range(0, every))
