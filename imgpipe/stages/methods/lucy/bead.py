"""Makes a PSF of a recorded bead, which lies on the camera's offset and noise, and is seldom in the middle."""

import numpy as np

from imgpipe.graph.types import FLOAT64, Array

# A narrower array is a kernel: it has no room for both a bead and its surroundings.
_LEAST_SIDE = 7
# The standard deviation of normal noise, in median absolute deviations.
_DEVIATIONS = 1.4826
# Light counts where it stands this many standard deviations above the noise.
_SIGNIFICANT = 4
# Most of a recording is floor. Its median lies above that by at most this share of the floor, and this of the peak.
_OF_FLOOR, _OF_PEAK = 0.5, 0.1
# A floor that varies by more than this share of itself is noisy, unless its two sides agree to this share of that.
_UNEVEN = 0.05


def cleaned(values: Array) -> Array:
    """Takes a recording's floor away, and centres it on its peak. Kernels and clean PSFs are given back as they are.

    The axes are depth, row and column.
    """
    if min(values.shape[1:]) < _LEAST_SIDE:
        return values
    taps = values.astype(FLOAT64)
    taps = np.ldexp(taps, -np.frexp(np.abs(taps).max())[1])  # or differences might overflow
    faces = _faces(taps)
    floor = np.median(faces)
    noise = _DEVIATIONS * np.median(np.abs(faces - floor)) or np.mean(np.abs(faces - floor))
    peak, usual = taps.max() - floor, np.median(taps) - floor
    has_offset = floor > 0 and usual <= _OF_FLOOR * floor
    # Its owner may have taken the offset away, which leaves noise on both sides of 0.
    has_bare_noise = (faces < 0).mean() > 0.25 and usual <= noise and -taps.min() < 2 * _SIGNIFICANT * noise - floor
    if not (has_offset or has_bare_noise) or usual > _OF_PEAK * peak or peak <= 2 * _SIGNIFICANT * noise:
        return values
    if noise > _UNEVEN * floor and _asymmetry(taps) < _UNEVEN * noise:  # that is the cone and rings of a computed PSF
        return values
    smooth, gain = _smoothed(taps - floor)
    # Noise that was only cut off at 0 would add up to a new floor.
    light = np.where(smooth > _SIGNIFICANT * gain * noise, np.maximum(taps - floor, 0), 0)
    return _centred(light, np.unravel_index(smooth.argmax(), smooth.shape)) if light.any() else values


def _asymmetry(taps: Array) -> float:
    """Gives the mean difference between the values left and right of the peak.

    It tries a mirror through the peak's column and one on each side of it, and gives the least.
    """
    peak = int(taps.max((0, 1)).argmax())
    cuts = (peak, peak + 1), (peak, peak), (peak + 1, peak + 1)
    sides = [(taps[..., :end][..., ::-1], taps[..., start:]) for end, start in cuts]
    pairs = [(left[..., : right.shape[2]], right[..., : left.shape[2]]) for left, right in sides]
    return min((float(np.abs(left - right).mean()) for left, right in pairs if left.size), default=np.inf)


def _faces(taps: Array) -> Array:
    """Gives the outermost values. A few slices may all cut through the bead, so then only their rims count."""
    is_outer = np.ones(taps.shape, bool)
    is_outer[tuple(slice(1, -1) if size >= _LEAST_SIDE else slice(None) for size in taps.shape)] = False
    return np.asarray(taps[is_outer])


def _smoothed(taps: Array) -> tuple[Array, float]:
    """Filters each axis with 1,2,1. Also gives the factor by which that lowers noise."""
    from scipy import ndimage

    line, axes = np.array([1, 2, 1]) / 4, np.flatnonzero(np.array(taps.shape) > 1)
    for axis in axes:
        taps = ndimage.correlate1d(taps, line, axis, mode="constant")
    return taps, float(np.linalg.norm(line)) ** len(axes)


def _centred(light: Array, peak: tuple[np.intp, ...]) -> Array:
    """Gives the smallest array that holds all of the light, with the peak in its middle."""
    places = np.argwhere(light)
    reach = np.abs(places - peak).max(0)
    centred = np.zeros(2 * reach + 1)
    centred[tuple((places - peak + reach).T)] = light[light != 0]
    return centred
