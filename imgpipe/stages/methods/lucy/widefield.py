"""Computes the PSF of a widefield microscope from its optics. docs/arithmetic.md defines it. Lengths are in µm."""

import bisect
import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.legendre import leggauss

from imgpipe.graph.types import Array
from imgpipe.messages.errors import UsageError, counted
from imgpipe.stages.methods.lucy.psf import Psf

# Beyond its cone a PSF reaches this many times wavelength / NA. In focus, that holds 97.5% of the light.
_RINGS = 4
# An NA that equals the index would give a cone without end. This sine holds 98% of that light.
_STEEPEST = 0.99
# Slices far from the focus are left out once a PSF would have more values, samples, or wavelength / NA of radius.
_MOST_VALUES, _MOST_SAMPLES, _MOST_WAVES = 1 << 23, 1 << 26, 100
# The integral is taken this often in each wavelength / NA of radius, and cubics put this many points into each step.
_RADII_A_WAVE, _UPSAMPLING = 16, 8
# Gauss's rule with 16 points is good to 1e-9 for a wave of up to 12 radians.
_PANEL_POINTS, _PANEL_RADIANS = 16, 12
_NANOMETRES = 150, 3000
_LARGEST_INDEX = 4
# In wavelength / NA. A pixel of that size holds the whole blur.
_LARGEST_PIXEL = 20


class Lens(NamedTuple):
    """Describes an objective: its numerical aperture, its immersion's refractive index, and each channel's light."""

    na: float
    immersion: float
    wavelengths: tuple[float, ...]

    @classmethod
    def checked(cls, na: float | None, index: float | None, nanometres: tuple[float, ...] | None, count: int) -> "Lens":
        """Checks the options for an image of `count` channels, and makes a lens of them."""
        if na is None or index is None or nanometres is None:
            raise UsageError(
                "a PSF from the optics needs --na, --wavelength and --index, as in: --na 1.4 --wavelength 520 "
                "--index 1.515; the index is 1 for air, 1.33 for water and 1.515 for oil"
            )
        if not 1 <= index <= _LARGEST_INDEX or na <= 0:
            raise UsageError(f"--na must be above 0, and --index from 1 to {_LARGEST_INDEX}; they are {na} and {index}")
        if na > index:
            raise UsageError(f"--na {na} is above --index {index}, which no objective reaches; check its immersion")
        for each in nanometres:
            if not _NANOMETRES[0] <= each <= _NANOMETRES[1]:
                guess = f"; for {each} microns give {each * 1000:g}" if 0.15 <= each <= 3 else ""
                raise UsageError(f"--wavelength is in nm, from {_NANOMETRES[0]} to {_NANOMETRES[1]}, not {each}{guess}")
        if len(nanometres) != count:
            raise UsageError(
                f"{counted(len(nanometres), 'wavelength')} for {counted(count, 'channel')}; "
                "give one for each, as in --wavelength 460,520, or first select a channel"
            )
        return cls(na, index, tuple(each / 1000 for each in nanometres))


@functools.lru_cache(maxsize=2)
def widefield(lens: Lens, voxel: tuple[float, ...], slices: int) -> list[Psf]:
    """Gives a PSF for each channel, all of one shape, for an image of this many `slices`. `voxel` is x, y and any z."""
    if max(voxel[:2]) > _LARGEST_PIXEL * min(lens.wavelengths) / lens.na:
        raise UsageError(f"a pixel of {max(voxel[:2]):g} um is far larger than this lens's blur; --spacing is in um")
    points = [_points_across(lens, size) for size in voxel[:2]]
    most_values = min(_MOST_VALUES, _MOST_SAMPLES // math.prod(points))
    most_radius = _MOST_WAVES * min(lens.wavelengths) / lens.na

    def is_too_large(far: int) -> bool:
        reach = _reach(lens, voxel, far)
        return math.prod(2 * each + 1 for each in reach) > most_values or reach[0] * voxel[0] > most_radius

    if is_too_large(0):
        raise UsageError(f"a pixel of {min(voxel[:2]):g} um is far smaller than this lens's blur; --spacing is in um")
    reach = _reach(lens, voxel, bisect.bisect_left(range(slices // 2 + 1), True, key=is_too_large) - 1)
    return [_mirrored(_octant(lens, wavelength, voxel, reach, points)) for wavelength in lens.wavelengths]


def _mirrored(octant: Array) -> Psf:
    """Gives the whole PSF, which is symmetric about its centre along each axis."""
    taps = np.pad(octant, [(size - 1, 0) for size in octant.shape], "reflect")
    taps /= float(taps.sum(dtype=np.float64))
    return Psf((taps,)) if len(taps) > 1 else Psf.measured(taps)


def _points_across(lens: Lens, pixel: float) -> int:
    """Gives the number of Gauss's points that average over a pixel's side to about 1e-4 of the peak."""
    radians = 4 * math.pi * lens.na / min(lens.wavelengths) * pixel
    return math.ceil(radians / 3 + 1.8)


def _reach(lens: Lens, voxel: tuple[float, ...], slices: int) -> tuple[int, int, int]:
    """Gives the voxels along x, y and z from the centre of a PSF that holds its cone up to `slices` from focus."""
    cone = slices * voxel[-1] * math.tan(math.asin(min(lens.na / lens.immersion, _STEEPEST)))
    radius = cone + _RINGS * max(lens.wavelengths) / lens.na
    return math.ceil(radius / voxel[0]), math.ceil(radius / voxel[1]), slices


def _octant(
    lens: Lens, wavelength: float, voxel: tuple[float, ...], reach: tuple[int, ...], points: list[int]
) -> Array:
    """Gives the voxels from the centre on, with the axes z, y and x. Each is the mean over its pixel."""
    step = wavelength / lens.na / (_RADII_A_WAVE * _UPSAMPLING)
    farthest = math.hypot(*((far + 0.5) * size for far, size in zip(reach[:2], voxel, strict=False)))
    profile = _intensities(lens, wavelength, farthest, np.arange(reach[2] + 1) * voxel[-1]).astype(np.float32)
    slope, total = np.diff(profile, axis=0), np.zeros((reach[1] + 1, reach[0] + 1, reach[2] + 1), np.float32)
    across, down = (list(zip(*leggauss(count), strict=True)) for count in points)
    for y, y_weight in down:
        for x, x_weight in across:
            columns, rows = (np.arange(reach[0] + 1) + x / 2) * voxel[0], (np.arange(reach[1] + 1) + y / 2) * voxel[1]
            between, before = np.modf(np.hypot(columns, rows[:, None]) / step)
            before = before.astype(np.intp)
            sample = profile[before] + slope[before] * between[..., None].astype(np.float32)
            total += np.float32(x_weight * y_weight) * sample
    return np.ascontiguousarray(total.transpose(2, 0, 1))


def _intensities(lens: Lens, wavelength: float, farthest: float, depths: Array) -> Array:
    """Gives the intensity as a share of that in the focus, with the axes radius, in fine steps, and depth."""
    from scipy.special import j0

    k, step = 2 * math.pi / wavelength, wavelength / lens.na / _RADII_A_WAVE
    radii = np.arange(-1, math.ceil(farthest / step) + 3) * step
    # Over the angle of the ray, where NA p = N sin(angle), the integrand is smooth up to the pupil's rim.
    widest = math.asin(lens.na / lens.immersion)
    angles, weights = _panels(widest, k * lens.immersion * widest * (radii[-1] + depths[-1] * math.sin(widest)))
    sines, cosines = np.sin(angles), np.cos(angles)
    waves = (weights * sines * cosines)[:, None] * np.exp(1j * k * lens.immersion * np.outer(cosines, depths))
    amplitudes = j0(k * lens.immersion * np.outer(radii, sines)) @ waves.view(np.float64)
    fine = np.einsum("rzn,nu->ruz", sliding_window_view(amplitudes, 4, axis=0), _cubic_weights(), optimize=True)
    squares = np.square(fine).reshape(-1, len(depths), 2).sum(2)
    return np.asarray(squares / squares[0, 0])


def _panels(length: float, radians: float) -> tuple[Array, Array]:
    """Gives places from 0 to `length` and their weights, which integrate a wave that turns by this many `radians`."""
    count, (places, weights) = math.ceil(radians / _PANEL_RADIANS), leggauss(_PANEL_POINTS)
    return (np.arange(count)[:, None] + (places + 1) / 2).ravel() * length / count, np.tile(weights, count)


def _cubic_weights() -> Array:
    """Gives the weights of four values in the cubic through them, at each fine step between the middle two."""
    t = np.arange(_UPSAMPLING) / _UPSAMPLING
    return np.asarray(np.vander(t, 4) @ np.linalg.inv(np.vander(np.arange(-1.0, 3), 4))).T
