"""Halves frames again and again, and keeps one band of frequencies of each size.

A band has no uneven light, and little noise. It is NaN where a frame has no data, and close to its edges.
"""

import math

import numpy as np

from imgpipe.graph import build, keys, warps
from imgpipe.graph.arrays import ArrayDevice, computed
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, Array, Range, X, Y
from imgpipe.graph.warps import Warp
from imgpipe.stages.methods.drift import formulas
from imgpipe.stages.methods.drift.formulas import op
from imgpipe.stages.smoothing import gaussian
from imgpipe.toolkit import statistics

# All levels and bands lie within this. Filters of values with no bound would go on in float64.
VALUES = Range(-1e9, 1e9, finite=False)
# This leaves little that halving would alias, or that cubic weights would put in the wrong place.
_SMOOTHING = gaussian(1.4, 4)
# A smoothed pixel is missing if less than this share of its weight was there.
_LEAST_PRESENT = 0.6
# So many pixels along each edge have taken in too much of what lies outside.
_EDGE = 3
_LAPLACIAN = np.array([[0.0, -1, 0], [-1, 4, -1], [0, -1, 0]])


class Pyramid:
    """Holds frames at full size, which is level 0, and halved again and again. Levels are made when first used.

    Pixel x, y of level n lies at 2^n x, 2^n y of the frames.
    """

    def __init__(self, device: ArrayDevice, frames: Array) -> None:
        self._device, self._frames = device, frames
        self._has_holes = frames.dtype.kind == "f"
        self._smooth: list[Array] = []
        self._bands: dict[int, Array] = {}

    def band(self, level: int) -> Array:
        """Gives the band of frequencies of one level: the Laplacian of its smoothed frames."""
        device, settings = self._device, (self._has_holes,)
        if not self._smooth:
            self._smooth.append(computed(device, _first_level, self._frames, settings=settings))
        while len(self._smooth) <= level:
            self._smooth.append(computed(device, _halved, self._smooth[-1], settings=settings, values=VALUES))
        if level not in self._bands:
            self._bands[level] = computed(device, _band, self._smooth[level], values=VALUES)
        return self._bands[level]


def at_level(matrices: Array, level: int) -> Array:
    """Gives the same 3x3 matrices for pixels that are 2^level times as large."""
    scaled = matrices.copy()
    scaled[..., :2, 2] /= 2.0**level
    return scaled


def parameters_for(device: ArrayDevice, matrices: Array, planes: Array) -> Array:
    """Gives what `warped` needs to take each pixel from the place in these planes that a 3x3 matrix gives."""
    own = warps.parameters(np.eye(4), (planes.shape[X], planes.shape[Y], 1)).repeat(len(matrices), 0)
    own[:, 0, 0, 0, [0, 1, 3, 4, 5, 7]] = matrices[:, :2].reshape(-1, 6)
    found: Array = device.xp.asarray(own)
    return found


def warped(planes: Node, parameters: Node, size: tuple[int, ...] = ()) -> Node:
    """Warps planes by what `parameters_for` gave, to this height and width or their own. Outside them is NaN."""
    height, width = size or planes.shape[Y:]
    shape = planes.shape._replace(frames=parameters.shape.frames, height=height, width=width)
    return Warp(
        (planes, parameters),
        shape,
        FLOAT32,
        VALUES,
        method="cubic",
        mode="constant",
        value=math.nan,
        depth_axis=None,
        has_perspective=False,
    )


def filtered(planes: Node, taps: Array, border: str = "replicate") -> Node:
    """Correlates with 2-D taps of odd lengths, and keeps the size."""
    down, across = (length // 2 for length in taps.shape)
    return build.correlate(build.extend(planes, (across, across, down, down), border), taps[None, None], FLOAT32)


def without_nan(planes: Node) -> Node:
    """Gives the planes with 0 in the place of NaN."""
    return keys.where(statistics.is_present(planes), planes, build.scalar(0.0))


def _blurred(planes: Node) -> Node:
    return filtered(filtered(planes, _SMOOTHING[:, None]), _SMOOTHING[None])


def _smoothed(planes: Node, has_holes: bool) -> Node:
    """Blurs planes. If they may have holes, NaN is left out, and stays only where too little else is near."""
    if not has_holes:
        return _blurred(planes)
    present = _blurred(build.cast(statistics.is_present(planes), FLOAT32))
    means = op("div", _blurred(without_nan(planes)), present)
    return keys.where(op("above", present, _LEAST_PRESENT), means, build.scalar(math.nan))


def _first_level(frames: Node, has_holes: bool) -> Node:
    return _smoothed(build.bounded(formulas.plain_with_holes(frames), VALUES), has_holes)


def _halved(planes: Node, has_holes: bool) -> Node:
    for axis in (Y, X):
        planes = build.pick(planes, axis, 0, planes.shape[axis], 2)
    return _smoothed(planes, has_holes)


def _band(smooth: Node) -> Node:
    inner = build.correlate(build.extend(smooth, (-_EDGE,) * 4), _LAPLACIAN[None, None], FLOAT32)
    return build.extend(inner, (_EDGE + 1,) * 4, "constant", math.nan)
