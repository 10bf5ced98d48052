"""Improves matrices by Gauss-Newton steps on one level of a pyramid, and says how far they can be trusted.

The device warps each frame onto its reference, and adds up products in a grid of rectangles, here called tiles. From
those sums, the host finds how far each tile is still off, and the change of the matrix that suits all. Each tile has a
brightness of its own, so frames may bleach unevenly. A tile counts by how well it matches, so an area that has changed
or is covered counts little.
"""

import math
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice, computed
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, FLOAT64, Array, X, Y, ceil_div, round_up
from imgpipe.stages.methods.drift import formulas, pyramids
from imgpipe.stages.methods.drift.formulas import op
from imgpipe.stages.methods.drift.turns import turn
from imgpipe.toolkit import statistics

# Steps end once the corners move by less than this many pixels.
_SETTLED, _MOST_STEPS = 0.03, 12
# There are about this many tiles, if each then has this many pixels a side.
_TILES, _LEAST_SIDE = 256, 8
# A tile with fewer pixels of data than this takes no part.
_FEWEST_PIXELS = 24
# The noise of a band is alike over about this many pixels.
_NOISE_AREA = 8
# No tile is taken to match better than to this share of its power.
_LEAST_MISMATCH = 0.002
_SLOPE, _CURVATURE = np.array([[1, -8, 0, 8, -1], [1, -16, 30, -16, 1]]) / 12
# Within this many pixels of the best match, a step may allow for noise in the slopes. It grows up to fourfold.
_NEAR, _LEAST_SHARPNESS = 0.3, 0.25
# The changes that a rigid move allows, in the order of a 2x3 matrix: a turn, and two shifts.
_RIGID = np.array([[0.0, -1, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]]).T
# The products that are added up. 0 is the reference, 1 and 2 its slopes, 3 its curvature, and 4 the warped frame.
_PRODUCTS = (0, 0), (4, 4), (0, 4), (0, 1), (0, 2), (1, 4), (2, 4), (1, 1), (1, 2), (2, 2), (3, 0), (3, 4)


class Fit(NamedTuple):
    """Holds for each frame a 3x3 matrix from the reference's pixels to the frame's, and how good that is."""

    matrices: Array
    errors: Array
    """The standard error at the worst corner, in pixels."""
    misfits: Array
    """How many pixels further a corner would surely move if the matrix were free to be affine."""
    scores: Array
    """The correlation of the two bands."""
    agreements: Array
    """The mean correlation of the tiles, in standard deviations of that of frames which have nothing in common."""

    def where(self, is_taken: Array, others: "Fit") -> "Fit":
        """Gives this fit's values for the frames where `is_taken` is true, and those of `others` for the rest."""
        return Fit(*(np.where(is_taken, own.T, other.T).T for own, other in zip(self, others, strict=True)))


class _Tiles(NamedTuple):
    """Holds for each frame and tile the weighted normal equations of that tile's own shift along x and y."""

    firmness: Array
    """The 2x2 matrix of each tile's equations."""
    pulls: Array
    """The right side of each tile's equations."""
    sharpness: Array
    """The share of each frame's firmness that is real. The rest is noise in the slopes of the reference."""
    scores: Array
    agreements: Array


class Level:
    """Holds one level of the references' pyramid, filled up with NaN to whole tiles."""

    def __init__(self, device: ArrayDevice, bands: Array, is_rigid: bool) -> None:
        height, width = bands.shape[Y:]
        self._device, self._is_rigid = device, is_rigid
        side = max(math.ceil(math.sqrt(height * width / _TILES)), _LEAST_SIDE)
        self._sides = tuple(min(side, max(size // 4, _LEAST_SIDE)) for size in (height, width))
        self._planes = computed(device, _with_slopes, bands, settings=self._sides, values=pyramids.VALUES)
        # Places count from the middle, in halves of the diagonal, which keeps the equations well conditioned.
        middle = np.array([width - 1, height - 1]) / 2
        self._centring = np.r_[np.c_[np.eye(2), -middle] / np.hypot(*middle), [[0, 0, 1]]]
        ys, xs = (
            (np.arange(ceil_div(n, step)) + 0.5) * step - 0.5
            for n, step in zip((height, width), self._sides, strict=True)
        )
        self._places = np.stack(np.broadcast_arrays(xs, ys[:, None], 1), -1).reshape(-1, 3) @ self._centring.T
        self._squares = (self._places[:, :, None] * self._places[:, None]).reshape(-1, 9)
        self._corners = self._centring @ corners_of((height, width))

    def fitted(self, bands: Array, matrices: Array, is_moving: Array) -> Fit:
        """Improves the matrix of each frame that `is_moving`, by Gauss-Newton steps until it has settled."""
        count = len(matrices)
        fit = Fit(matrices, np.full(count, np.inf), np.zeros(count), np.zeros(count), np.zeros(count))
        for _ in range(_MOST_STEPS):
            if not is_moving.any():
                break
            with np.errstate(all="ignore"):
                new, moved = self._step(_tiles(self._sums(bands, fit.matrices)), fit.matrices)
            fit = new.where(is_moving, fit)
            is_moving = is_moving & (moved >= _SETTLED)
        return fit

    def _sums(self, bands: Array, matrices: Array) -> Array:
        """Gives, for each of `_PRODUCTS` and then for the count of pixels, a row of tiles for each frame."""
        device, (down, across), count = self._device, self._sides, len(bands)
        parameters = pyramids.parameters_for(device, matrices, bands)
        moved = computed(device, pyramids.warped, bands, parameters, settings=(self._planes.shape[Y:],))
        # Each row of tiles is seen as a result.
        rows = (
            each.reshape(*each.shape[:1], each.shape[CHANNEL], -1, down, each.shape[X])
            for each in (self._planes, moved)
        )
        columns = computed(device, _column_sums, *(each.swapaxes(1, 2) for each in rows))
        sums = computed(device, formulas.row_sums, columns.reshape(*columns.shape[:Y], -1, across))
        return np.moveaxis(device.on_host(sums), CHANNEL, 0).reshape(len(_PRODUCTS) + 1, count, -1)

    def _step(self, tiles: _Tiles, matrices: Array) -> tuple[Fit, Array]:
        """Gives the improved matrices, and how far that has moved their corners."""
        firmness, pull = self._gathered(tiles.firmness), (tiles.pulls @ self._places).reshape(-1, 6, 1)
        free = _inverse(firmness)
        inverse = _RIGID @ _inverse(_RIGID.T @ firmness @ _RIGID) @ _RIGID.T if self._is_rigid else free
        change, free_change = ((each @ pull).reshape(-1, 2, 3) for each in (inverse, free))
        # How much the tiles disagree says how uncertain their consensus is. A few may agree by chance.
        left = tiles.pulls - (tiles.firmness * (free_change @ self._places.T)[:, None]).sum(2)
        scatter = self._gathered(left[:, :, None] * left[:, None]) + _NOISE_AREA / 2 * firmness
        errors, free_errors = (self._worst_error(each @ scatter @ each) / tiles.sharpness for each in (inverse, free))
        misfits = self._farthest(free_change - change) - 3 * free_errors
        change /= np.where(self._farthest(change) < _NEAR, np.maximum(tiles.sharpness, _LEAST_SHARPNESS), 1)[
            :, None, None
        ]
        moved = self._farthest(change)
        # A step that leaves the frame has nothing to go by.
        is_sane = (moved < 1 / self._centring[0, 0]) & (firmness.trace(axis1=1, axis2=2) > 0)
        undone = np.linalg.inv(self._as_matrices(np.where(is_sane[:, None, None], change, 0)))
        fit = Fit(matrices @ undone, np.where(is_sane, errors, np.inf), misfits, tiles.scores, tiles.agreements)
        return fit, np.where(is_sane, moved, 0)

    def _gathered(self, of_tiles: Array) -> Array:
        """Makes a 6x6 matrix for the entries of a 2x3 one from the 2x2 matrices for the shifts of the tiles."""
        sums: Array = of_tiles @ self._squares
        return sums.reshape(-1, 2, 2, 3, 3).swapaxes(2, 3).reshape(-1, 6, 6)

    def _farthest(self, changes: Array) -> Array:
        """Gives how many pixels each 2x3 change moves the corner that it moves most."""
        found: Array = np.sqrt(np.square(changes @ self._corners).sum(1).max(1))
        return found

    def _worst_error(self, covariances: Array) -> Array:
        """Gives the standard error at the worst corner, from the 6x6 covariance of each change."""
        both = covariances[:, :3, :3] + covariances[:, 3:, 3:]
        found: Array = np.sqrt((self._corners * (both @ self._corners)).sum(1).max(1))
        return found

    def _as_matrices(self, changes: Array) -> Array:
        """Gives the 3x3 matrices that move each pixel as these 2x3 changes say. A rigid one stays exactly so."""
        scale = self._centring[0, 0]
        if self._is_rigid:
            changes[:, :, :2] = (turn(changes[:, 1, 0] * scale) - np.eye(2)) / scale
        matrices = np.tile(np.eye(3), (len(changes), 1, 1))
        matrices[:, :2] += changes @ self._centring
        return matrices


def corners_of(sizes: tuple[int, ...]) -> Array:
    """Gives a column of x, y and 1 for each corner of a frame of this height and width."""
    bottom, right = (size - 1 for size in sizes)
    return np.array([[0, right, 0, right], [0, 0, bottom, bottom], [1, 1, 1, 1]])


def _inverse(matrices: Array) -> Array:
    """Inverts symmetric matrices. A direction that nothing holds gets a huge value, rather than none."""
    ridges = matrices.trace(axis1=1, axis2=2) * 1e-9 + 1e-30
    return np.asarray(np.linalg.inv(matrices + ridges[:, None, None] * np.eye(matrices.shape[1])))


def _tiles(sums: Array) -> _Tiles:
    """Fits each tile of a frame as a multiple of the reference's, a little moved."""
    is_used = (sums[-1] >= _FEWEST_PIXELS) & (sums[0] > 0) & (sums[1] > 0) & np.isfinite(sums).all(0)
    sums = np.where(is_used, sums, 0)
    theirs, ours, counts = (np.where(is_used, sums[at], 1) for at in (0, 1, -1))
    shared, slopes, matched, squares = sums[2], sums[3:5], sums[5:7], sums[[[7, 8], [8, 9]]]
    gains = np.maximum(shared / theirs, 0)
    mismatches = ((1 + _LEAST_MISMATCH) * ours - gains * shared) / counts
    # What never changes, such as a label, must not outweigh the scene, so no tile counts as much better than most.
    ranked = np.sort(np.where(is_used, mismatches, np.inf), 1)
    usual = np.take_along_axis(ranked, is_used.sum(1, keepdims=True) // 2, 1)
    weights = gains / (mismatches + usual)
    firmness = weights * gains * (squares - slopes[:, None] * slopes / theirs)
    pulls = weights * (matched - gains * slopes)
    sharpness = (weights * sums[11]).sum(1) / (weights * gains * sums[10]).sum(1)
    correlations = shared / np.sqrt(theirs * ours)
    scores = shared.sum(1) / np.sqrt(sums[0].sum(1) * sums[1].sum(1))
    agreements = correlations.sum(1) / np.sqrt(np.square(correlations).sum(1))
    of_frames = np.nan_to_num([np.clip(sharpness, 0, 1), scores, agreements])
    return _Tiles(np.moveaxis(firmness, 2, 0), np.moveaxis(pulls, 1, 0), *of_frames)


def _with_slopes(bands: Node, down: int, across: int) -> Node:
    """Gives the bands, their slopes along x and y, and their curvature as four channels."""
    height, width = bands.shape[Y:]
    widths = 0, round_up(width, across) - width, 0, round_up(height, down) - height
    slopes, curvatures = (
        [pyramids.filtered(bands, each) for each in (taps[None], taps[:, None])] for taps in (_SLOPE, _CURVATURE)
    )
    planes = [bands, *slopes, op("add", *curvatures)]
    return build.join([build.extend(each, widths, "constant", math.nan) for each in planes], CHANNEL)


def _column_sums(references: Node, frames: Node) -> Node:
    """Adds up each of `_PRODUCTS`, and then the count of pixels, down the columns. Each sum is a channel."""
    planes = [*(build.pick(references, CHANNEL, at, at + 1) for at in range(4)), frames]
    is_there = statistics.is_present(op("add", planes[3], frames))  # the curvature is NaN wherever a slope is
    products = [keys.where(is_there, op("mul", planes[a], planes[b]), build.scalar(0.0)) for a, b in _PRODUCTS]
    return build.join([build.cast(build.sweep(each, "sum", Y), FLOAT64) for each in (*products, is_there)], CHANNEL)
