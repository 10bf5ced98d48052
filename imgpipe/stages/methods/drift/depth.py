"""Finds how far a volume has drifted along Z, once its shift along x and y is known.

The products of all its slices with all of the reference's give the correlation at any shift, also between slices.
"""

import math

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice, computed
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT64, RESULT, Array
from imgpipe.stages.methods.drift import pyramids
from imgpipe.stages.methods.drift.pyramids import Pyramid

# Slices are blended by a Gaussian of this sigma, which leaves the same noise between two slices as on one.
_BLEND = 0.8
# Blends keep this far from the ends, where they would lean inwards.
_MARGIN = 1.5
# The peak is searched in hundredths of a slice.
_OFFSETS = np.arange(-100, 101) / 100
# A scene changes along Z if its correlation does so by this many times its noise.
_CLEAR = 20
_LEAST_CHANGE = 1e-4


def shift_along_z(device: ArrayDevice, volume: Array, reference: Array, matrix: Array) -> float:
    """Gives how many slices further back the volume's content lies, or NaN if that may be over half its depth.

    The slices lie along the results. The 3x3 matrix takes the reference's pixels to the volume's.
    """
    depth = volume.shape[RESULT]
    ours, theirs = (Pyramid(device, each.reshape(depth, 1, *each.shape[2:])).band(0) for each in (volume, reference))
    parameters = pyramids.parameters_for(device, np.tile(matrix, (depth, 1, 1)), ours)
    ours = computed(device, pyramids.warped, ours, parameters)
    rows = np.concatenate([device.on_host(each).reshape(depth, -1) for each in (ours, theirs)])
    is_known = np.isfinite(rows)
    is_shared = is_known[:depth].any(0) & is_known[depth:].any(0)
    rows[~(is_known & is_shared)] = 0
    products = (rows @ rows.T).astype(float)
    return _best_shift(products, depth, int(is_shared.sum())) if products.any() else 0.0


def shared_sums(device: ArrayDevice, volume: Array, reference: Array, shift: float) -> list[Array]:
    """Gives for the volume and the reference the sum of the slices that both have, if they lie `shift` apart."""
    slices = np.arange(volume.shape[RESULT])
    theirs = (slices + shift >= 0) & (slices + shift <= slices[-1])
    ours = np.interp(slices - shift, np.r_[-1, slices, len(slices)], np.pad(theirs, 1))
    weights = (device.xp.asarray(each.astype(float).reshape(1, -1, 1, 1, 1)) for each in (ours, theirs))
    return [computed(device, _weighted_sum, *pair) for pair in zip((volume, reference), weights, strict=True)]


def _weighted_sum(volume: Node, weights: Node) -> Node:
    return build.sweep(build.apply("mul", volume, weights, dtype=FLOAT64), "sum", RESULT)


def _best_shift(products: Array, depth: int, pixels: int) -> float:
    """Gives the shift in slices with the best correlation: 0 if none stands out, and NaN if it is too far.

    `products` has the dot products of all slices, the volume's and then the reference's, each of this many `pixels`.
    """
    shifts = np.arange(-(depth // 2), depth // 2 + 1)
    overlaps = [np.arange(max(-shift, 0), depth - max(shift, 0)) for shift in shifts.tolist()]
    scores = np.array(
        [_whole_score(products, own + shift, own + depth) for shift, own in zip(shifts, overlaps, strict=True)]
    )
    if np.ptp(scores) < max(_CLEAR * (1 - scores.max()) / math.sqrt(pixels * depth), _LEAST_CHANGE):
        return 0.0
    # Of equal peaks, the nearest wins.
    best = int(shifts[(scores - _LEAST_CHANGE * np.abs(shifts)).argmax()])
    # Each volume moves half the way, and the same stretch of both is compared at every offset.
    count = depth - abs(best)
    margin = min(_MARGIN, (count - 1) / 4)
    places = np.linspace(margin, count - 1 - margin, count) + max(-best, 0)
    coarse = _OFFSETS[::10][_blended_scores(products, places + best, places, _OFFSETS[::10]).argmax()]
    near = _OFFSETS[np.abs(_OFFSETS - coarse) <= 0.1]
    shift = best + near[_blended_scores(products, places + best, places, near).argmax()]
    return float(shift) if abs(shift) < depth // 2 + 0.5 else math.nan


def _whole_score(products: Array, ours: Array, theirs: Array) -> float:
    """Gives the correlation of two equally long lists of slices, given by their rows in `products`."""
    powers = products[ours, ours].sum() * products[theirs, theirs].sum()
    return float(products[ours, theirs].sum() / math.sqrt(powers)) if powers else 0.0


def _blended_scores(products: Array, ours: Array, theirs: Array, offsets: Array) -> Array:
    """Gives the correlation of the volume at some places with the reference at others, moved apart by each offset."""
    depth = len(products) // 2

    def blends(places: Array) -> Array:
        weights = np.exp(-0.5 * np.square((places[..., None] - np.arange(depth)) / _BLEND))
        return np.asarray(weights / weights.sum(-1, keepdims=True))

    def total(left: Array, quarter: Array, right: Array) -> Array:
        return np.asarray(((left @ quarter) * right).sum((1, 2)))

    a, b = blends(ours + offsets[:, None] / 2), blends(theirs - offsets[:, None] / 2)
    powers = total(a, products[:depth, :depth], a) * total(b, products[depth:, depth:], b)
    return np.asarray(total(a, products[:depth, depth:], b) / np.sqrt(np.maximum(powers, np.finfo(float).tiny)))
