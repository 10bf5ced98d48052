"""Takes a first look for a matrix: it turns the reference by many angles, and correlates each with the frame."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice, computed, quick_length
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, X, Y, spans
from imgpipe.stages.methods.drift import pyramids
from imgpipe.stages.methods.drift.formulas import op

_WIDEST_TURN = math.radians(32)
# A narrow frame is turned only until its ends are this many times its width askew, since little then overlaps.
_MOST_ASKEW = 4
# From one angle to the next, a corner moves by this many pixels.
_STEP = 3
# So much of its correlation is taken from the widest turn, so that a scene with symmetry turns as little as it can.
_HANDICAP = 0.05
# In a pattern that repeats, the best match may be a wrong one, so there are this many guesses.
_KEPT = 8


def first_matrices(
    device: ArrayDevice, frames: Array, references: Array, limits: Array, stretches: Sequence[Array]
) -> Array:
    """Gives a few guesses, the best first. Each has a 3x3 matrix for each frame, from the reference's pixels.

    The frames and references are bands of a `Pyramid`. It tries each 2x2 stretch at each angle. The middle may move as
    far as the `limits` along y and x.
    """
    xp, sizes, count = device.xp, np.array(frames.shape[Y:]), len(frames)
    reach = np.ceil(limits).astype(int) + 1
    shape = tuple(quick_length(least, device.fft_primes) for least in (sizes + reach).tolist())
    tried, weights = _candidates(sizes, stretches)
    rows, columns = (xp.asarray(np.arange(-far, far + 1) % size) for far, size in zip(reach, shape, strict=True))
    ours = _spectra(device, computed(device, _evened, frames, settings=shape))
    heights, places = [], []
    for start, stop in spans(len(tried), max(device.slab_values // (4 * count * math.prod(shape)), 1)):
        theirs = _turned_spectra(device, references, tried[start:stop], shape)
        surfaces = device.to_planes(ours * xp.conjugate(theirs, out=theirs))
        searched = surfaces.take(rows, Y).take(columns, X).reshape(count, stop - start, -1)
        heights.append(searched.max(2))
        places.append(searched.argmax(2))
    all_heights, all_places = (device.on_host(xp.concatenate(each, 1)) for each in (heights, places))
    ranked = (-all_heights * weights).argsort(1, kind="stable")[:, :_KEPT]
    down, across = np.divmod(np.take_along_axis(all_places, ranked, 1), len(columns))
    matrices: Array = tried[ranked]
    matrices[..., :2, 2] += np.stack([across, down], -1) - reach[::-1]
    return matrices.swapaxes(0, 1)


def _candidates(sizes: Array, stretches: Sequence[Array]) -> tuple[Array, Array]:
    """Gives matrices that leave the middle in its place, and a weight for the correlation of each."""
    middle = (sizes[::-1] - 1) / 2
    widest = min(_WIDEST_TURN, math.atan(_MOST_ASKEW * sizes.min() / sizes.max()))
    steps = math.ceil(widest * np.hypot(*middle) / _STEP)
    pairs = list(itertools.product(stretches, np.linspace(-widest, widest, 2 * steps + 1).tolist()))
    linear = np.array([turn(angle) @ stretch for stretch, angle in pairs])
    matrices = np.tile(np.eye(3), (len(pairs), 1, 1))
    matrices[:, :2, :2], matrices[:, :2, 2] = linear, middle - linear @ middle
    handicaps = np.array([_HANDICAP * abs(angle) / _WIDEST_TURN for _, angle in pairs])
    # A stretch spreads the reference over more pixels.
    return matrices, (1 - handicaps) / np.sqrt(np.linalg.det(linear))


def turn(angles: Array | float) -> Array:
    """Gives the 2x2 matrix of each angle, in radians."""
    cosine, sine = np.cos(angles), np.sin(angles)
    return np.stack([cosine, -sine, sine, cosine], -1).reshape(*np.shape(angles), 2, 2)


def _turned_spectra(device: ArrayDevice, references: Array, matrices: Array, shape: tuple[int, ...]) -> Array:
    """Gives the spectra of the references as each matrix would show them. The matrices lie along the results."""
    count = len(references)
    planes = references if count == 1 else references.repeat(len(matrices), 0)
    parameters = pyramids.parameters_for(device, np.tile(np.linalg.inv(matrices), (count, 1, 1)), references)
    spectra = _spectra(device, computed(device, _turned, planes, parameters, settings=shape))
    return spectra.reshape(count, len(matrices), *spectra.shape[2:])


def _spectra(device: ArrayDevice, planes: Array) -> Array:
    spectra: Array = device.xp.empty((*planes.shape[:X], planes.shape[X] // 2 + 1), np.complex64)
    device.to_spectra(planes, spectra)
    return spectra


def _turned(bands: Node, parameters: Node, height: int, width: int) -> Node:
    return _evened(pyramids.warped(bands, parameters), height, width)


def _evened(bands: Node, height: int, width: int) -> Node:
    """Takes the root of each value, so that no one bright thing decides, and fills up with zeros to this size."""
    values = pyramids.without_nan(bands)
    roots = op("div_or_zero", values, op("sqrt", op("abs", values)))
    return build.extend(roots, (0, width - bands.shape.width, 0, height - bands.shape.height), "constant")
