"""One phase correlation, in which each frequency counts by how far it stands above the noise. Pairs are (y, x)."""

from typing import NamedTuple

import numpy as np

from imgpipe import plans
from imgpipe.graph.arrays import ArrayDevice, quick_length
from imgpipe.graph.types import Array

# The noise is measured above this frequency, in cycles a pixel, and only those below the next take part.
_NOISE_FROM, _SIGNAL_TO = 0.4, 0.3
# Rings of frequencies take part if they have so many times the noise's power.
_LEAST_POWER = 2
# The share of each side that a window fades at each end.
_FADED = 0.25
# The peak is found on a polynomial through so many values on each side of the greatest.
_FITTED = 4


class Peak(NamedTuple):
    place: Array
    score: float
    """The correlation of the two frames there, as they were weighed."""
    height: float
    """The same, in standard deviations of that of frames which have nothing in common."""


class _Rings(NamedTuple):
    """Sorts the values of a spectrum by their distance from frequency 0."""

    numbers: Array
    counts: Array
    frequencies: Array


def _rings(device: ArrayDevice, shape: tuple[int, int]) -> _Rings:
    count = min(shape)
    distances = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    numbers = (distances * count + 0.5).astype(np.intp)
    counts = np.bincount(numbers.ravel())
    return _Rings(device.xp.asarray(numbers), counts, np.arange(len(counts)) / count)


def _on_host(array: Array) -> Array:
    return np.array(array.tolist())


def _window(length: int, start: float, stop: float) -> Array:
    ramp = np.minimum(np.arange(length) - start + 0.5, stop - 0.5 - np.arange(length)) / (_FADED * (stop - start))
    return np.asarray(np.sin(np.clip(ramp, 0, 1) * np.pi / 2) ** 2, np.float32)


def _spectrum(device: ArrayDevice, plane: Array, starts: Array, lengths: Array, shape: tuple[int, int]) -> Array:
    """That of the part which starts there, less its mean, and faded at its edges."""
    xp = device.xp
    down, across = (xp.asarray(_window(*each)) for each in zip(plane.shape, starts, starts + lengths, strict=True))
    padded = xp.zeros((1, 1, 1, *shape), np.float32)
    inside = padded[0, 0, 0, : plane.shape[0], : plane.shape[1]]
    xp.multiply(plane, across, out=inside)
    inside -= (inside.sum(1) * down).sum() / (down.sum() * across.sum()) * across
    inside *= down[:, None]
    spectrum = xp.empty((1, 1, 1, shape[0], shape[1] // 2 + 1), np.complex64)
    device.to_spectra(padded, spectrum)
    # A sensor's fixed stripes lie on the axes, where they would always match.
    spectrum[..., :2, :] = spectrum[..., -1:, :] = spectrum[..., :2] = 0
    result: Array = spectrum[0, 0, 0]
    return result


def correlated(
    device: ArrayDevice, frame: Array, reference: Array, guess: Array, reach: Array, *, is_first: bool
) -> Peak | None:
    """The best match within `reach` of a `guess`. None if either frame is flat."""
    height, width = (quick_length(size, device.fft_primes) for size in frame.shape)
    shape, lengths = (height, width), np.array(frame.shape) - np.abs(guess)
    ours = _spectrum(device, frame, np.maximum(guess, 0), lengths, shape)
    theirs = _spectrum(device, reference, np.maximum(-guess, 0), lengths, shape)
    rings = device.kept(("rings", shape), lambda: _rings(device, shape))

    def ring_means(values: Array) -> Array:
        return _on_host(device.xp.bincount(rings.numbers.ravel(), values.ravel())) / np.maximum(rings.counts, 1)

    powers = [ring_means(each.real**2 + each.imag**2) for each in (ours, theirs)]
    if not all(each.any() for each in powers):
        return None
    power, cross = np.sqrt(powers[0] * powers[1]), ours * theirs.conj()
    weights, has_signal = _weights(power, rings, is_first)
    if has_signal:
        # Noise that both frames have in the same place adds this to every frequency.
        band = cross.real[:, int(_NOISE_FROM * width) :]
        cross -= max(float(band.mean()), 0)
    cross *= device.xp.asarray(weights.astype(np.float32))[rings.numbers]
    surface = device.to_planes(cross[None, None, None])[0, 0, 0]
    place, value = _highest(device, surface, guess, reach)
    # A half spectrum stands for twice its values.
    total = 2 * np.sqrt(np.prod([(weights * each * rings.counts).sum() for each in powers]))
    spread = np.sqrt(
        2 * (np.square(weights * power) * rings.counts).sum() * height * width / np.prod(lengths * (1 - _FADED))
    )
    return Peak(place, min(max(value / total, 0), 1), value / spread) if total else None


def _weights(power: Array, rings: _Rings, is_first: bool) -> tuple[Array, bool]:
    """One for each ring, and whether any stands above the noise. A fine texture does not, and is all signal."""
    is_noise = (rings.frequencies > _NOISE_FROM) & (rings.counts > 0)
    noise = max(np.average(power[is_noise], weights=rings.counts[is_noise]), power.max() * 1e-6)
    # A ring of few values may pass by chance.
    is_signal = power > noise * (_LEAST_POWER + 4 / np.sqrt(np.maximum(rings.counts, 1)))
    taper = np.cos(np.minimum(rings.frequencies / _SIGNAL_TO, 1) * np.pi / 2) ** 2
    if not is_signal.any():
        return taper / noise, False
    shares = np.where(is_signal, 1 - noise / np.maximum(power, noise), 0)
    # Whitening gives one sharp peak. Half of it leaves the strong frequencies more say in where that lies.
    evened = np.maximum(power, noise) / noise
    return taper * shares / (evened if is_first else np.sqrt(evened)) / noise, True


def _highest(device: ArrayDevice, surface: Array, guess: Array, reach: Array) -> tuple[Array, float]:
    def part(middle: list[int], sides: list[int]) -> Array:
        ends = zip(middle, sides, surface.shape, strict=True)
        rows, columns = (device.xp.arange(at - side, at + side + 1) % size for at, side, size in ends)
        found: Array = surface[rows[:, None], columns]
        return found

    middle, sides = np.rint(guess).astype(int).tolist(), np.ceil(reach).astype(int).tolist()
    searched = part(middle, sides)
    best = np.unravel_index(int(searched.argmax()), searched.shape) + np.subtract(middle, sides)
    offsets, basis = _between_pixels()
    fine = np.einsum("ay,yx->ax", basis, _on_host(part(best.tolist(), [_FITTED] * 2)))
    fine = np.einsum("ax,bx->ab", fine, basis)
    return best + offsets[list(np.unravel_index(fine.argmax(), fine.shape))], float(fine.max())


@plans.kept
def _between_pixels() -> tuple[Array, Array]:
    """Hundredths of a pixel, and for each the weights of the values around it."""
    offsets, known = np.arange(-75, 76) / 100, np.arange(-_FITTED, _FITTED + 1)
    return offsets, np.linalg.solve(np.vander(known).T, np.vander(offsets, len(known)).T).T
