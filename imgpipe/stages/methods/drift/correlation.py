"""Finds shifts by phase correlation, in which each frequency counts by how far it stands above the noise.

Places are (y, x). Planes and spectra lie on the device, and the few numbers of each frame on the host.
"""

from typing import NamedTuple

import numpy as np

from imgpipe.graph.arrays import ArrayDevice, computed, quick_length
from imgpipe.graph.types import Array, Y
from imgpipe.machine import cache
from imgpipe.stages.methods.drift import formulas

# The noise is measured above this frequency, in cycles a pixel, and only those below the next take part.
_NOISE_FROM, _SIGNAL_TO = 0.4, 0.3
# Rings of frequencies take part if they have this many times the noise's power.
_LEAST_POWER = 2
# The peak is found on a polynomial through this many values on each side of the greatest.
_FITTED = 4
# It lies up to this many hundredths of a pixel from there. They are searched in steps, and then around the best step.
_FARTHEST, _STEP, _AROUND = 75, 5, 8


class Peaks(NamedTuple):
    """Holds the best match of each of some frames with its reference. Each array has an entry for each frame."""

    places: Array
    """The shift along y and x."""
    scores: Array
    """The correlation of the two frames there, as they were weighed."""
    heights: Array
    """That correlation in standard deviations of that of unrelated frames, or -inf if there is no match."""
    best_scores: Array
    """The score that the noise would leave to frames which differ by nothing but a shift."""
    sharpness: Array
    """The share of the score that is lost for each square pixel by which the frames are a little apart."""

    @classmethod
    def none(cls, count: int) -> "Peaks":
        """Gives the peaks of `count` frames that have no match."""
        return cls(np.zeros((count, 2)), np.zeros(count), np.full(count, -np.inf), *np.ones((2, count)))

    @property
    def is_there(self) -> Array:
        """Tells which frames have a match."""
        return self.heights > -np.inf

    def only(self, which: Array | slice) -> "Peaks":
        """Gives the peaks of some of the frames."""
        return Peaks(*(each[which] for each in self))

    def put(self, which: Array, others: "Peaks") -> None:
        """Replaces the peaks of some frames, in place."""
        for own, other in zip(self, others, strict=True):
            own[which] = other

    def lose(self, which: Array) -> None:
        """Marks some frames as having no match, in place."""
        self.heights[which] = -np.inf


class Pairs(NamedTuple):
    """Says which frames to compare: those with these `numbers`, each with its own reference or the only one."""

    frames: Array
    references: Array
    numbers: Array


class _Rings(NamedTuple):
    """Sorts the values of a spectrum by their distance from frequency 0."""

    numbers: Array
    """The ring of each value."""
    members: Array
    """A row for each ring, with its places in a `folded_power`. It is filled up with place 0, which has no power."""
    counts: Array
    """The number of values in each ring."""
    frequencies: Array
    """The frequency of each ring, in cycles a pixel."""


def _rings(device: ArrayDevice, shape: tuple[int, int]) -> _Rings:
    count, half = min(shape), shape[0] // 2
    down, across = (np.fft.rfftfreq(size).astype(np.float32) * count for size in shape)
    upper = (np.sqrt(down[:, None] ** 2 + across**2) + 0.5).astype(np.int32)
    folded = upper[1:half].ravel()
    sizes = np.bincount(folded, minlength=upper[-1, -1] + 1)
    members = np.zeros((len(sizes), sizes.max()), np.int32 if folded.size < 1 << 31 else np.int64)
    members[np.arange(sizes.max()) < sizes[:, None]] = folded.astype(np.min_scalar_type(count)).argsort(kind="stable")
    counts = 2 * sizes + np.bincount(upper[0], minlength=len(sizes))
    numbers = np.concatenate([upper, upper[half - 1 : 0 : -1]])
    numbers, members = (device.xp.asarray(each, np.intp) for each in (numbers, members))
    return _Rings(numbers, members, counts, np.arange(len(counts)) / count)


def _places(device: ArrayDevice, size: int) -> Array:
    """Gives a row of the numbers from 0 to `size` - 1, which the device keeps."""
    row: Array = device.kept(("places", size), lambda: device.xp.arange(size, dtype=np.float32).reshape(1, 1, 1, 1, -1))
    return row


def _spectra(device: ArrayDevice, planes: Array, starts: Array, lengths: Array, shape: tuple[int, int]) -> Array:
    """Gives the spectrum of a rectangle of each plane, less its mean, faded at its edges and padded to `shape`.

    `starts` and `lengths` have each rectangle's corner and size.
    """
    xp, moderate = device.xp, formulas.MODERATE
    spans = xp.asarray(np.stack([starts.T, lengths.T], -1).astype(np.float32).reshape(2, -1, 1, 1, 1, 2))
    down, across = (
        computed(device, formulas.window, _places(device, size), own)
        for size, own in zip(planes.shape[Y:], spans, strict=True)
    )
    down = down.reshape(len(starts), 1, 1, -1, 1)
    padded = computed(device, formulas.faded, planes, down, across, settings=shape, values=moderate)
    spectra: Array = xp.empty((*padded.shape[:-1], shape[1] // 2 + 1), np.complex64)
    device.to_spectra(padded, spectra)
    # A sensor's fixed stripes lie on the axes, where they would always match.
    spectra[..., :2, :] = spectra[..., -1:, :] = spectra[..., :2] = 0
    return spectra


def _ring_means(device: ArrayDevice, spectra: Array, rings: _Rings) -> Array:
    """Gives each spectrum's mean power in each ring, on the host."""
    power = computed(device, formulas.folded_power, spectra.real, spectra.imag).reshape(len(spectra), -1)
    sums = computed(device, formulas.row_sums, power.take(rings.members, 1)[:, None, None])
    means: Array = device.on_host(sums).reshape(len(spectra), -1) / np.maximum(rings.counts, 1)
    return means


def correlated(device: ArrayDevice, pairs: Pairs, guesses: Array, reach: Array, *, is_first: bool) -> Peaks:
    """Gives each frame's best match within `reach` of its guess. There is none if it or its reference is flat.

    A look that `is_first` evens out the frequencies fully, which gives one sharp peak.
    """
    count = len(pairs.numbers)
    # Each number of frames needs its own FFT plans, so some are repeated up to a power of two.
    taken = np.arange(min(1 << (count - 1).bit_length(), len(pairs.frames))) % count
    numbers = pairs.numbers[taken]
    frames, references = (
        each if len(each) == 1 or len(each) == count else each.take(device.xp.asarray(numbers), 0)
        for each in (pairs.frames, pairs.references)
    )
    return _correlated(device, frames, references, guesses[taken], reach, is_first).only(slice(count))


def _correlated(
    device: ArrayDevice, frames: Array, references: Array, guesses: Array, reach: Array, is_first: bool
) -> Peaks:
    """Does the work of `correlated` for all of these frames."""
    xp = device.xp
    height, width = (quick_length(size, device.fft_primes) for size in frames.shape[Y:])
    shape, lengths = (height, width), np.array(frames.shape[Y:]) - np.abs(guesses)
    cross = _spectra(device, frames, np.maximum(guesses, 0), lengths, shape)
    theirs = _spectra(device, references, np.maximum(-guesses, 0), lengths, shape)
    rings = device.kept(("rings", shape), lambda: _rings(device, shape))
    powers = np.array([_ring_means(device, each, rings) for each in (cross, theirs)])
    cross *= xp.conjugate(theirs, out=theirs)
    del theirs
    band = cross.real[..., int(_NOISE_FROM * width) :]
    band_sums = computed(device, formulas.total, band)
    power = np.sqrt(powers[0] * powers[1])
    power[~power.any(1)] = 1  # a flat frame, whose total below is 0
    noise = _noise(power, rings)
    weights, has_signal = _weights(power, noise, rings, is_first)
    # Noise that both frames have in the same place adds this to every frequency.
    common = has_signal * np.maximum(device.on_host(band_sums).ravel(), 0) / band[0].size
    cross -= xp.asarray(common.astype(np.float32).reshape(band_sums.shape))
    cross *= xp.asarray(weights.astype(np.float32)).take(rings.numbers, 1)[:, None, None]
    places, values = _highest(device, device.to_planes(cross), guesses, reach)
    # A half spectrum stands for twice its values.
    totals = 2 * np.sqrt((weights * powers * rings.counts).sum(2).prod(0))
    shares = (lengths * (1 - formulas.FADED)).prod(1) / (height * width)
    spreads = np.sqrt(2 * (np.square(weights * power) * rings.counts).sum(1) / shares)
    noise_sums = 2 * has_signal * (weights * noise * rings.counts).sum(1)
    signal = weights * np.maximum(power - has_signal[:, None] * noise, 0) * rings.counts
    with np.errstate(divide="ignore", invalid="ignore"):
        sharpness = signal @ np.square(np.pi * rings.frequencies) / signal.sum(1)
        heights = np.where(totals > 0, values / spreads, -np.inf)
        return Peaks(places, np.clip(values / totals, 0, 1), heights, 1 - noise_sums / totals, sharpness)


def likeness_to_itself(device: ArrayDevice, planes: Array) -> Array:
    """Gives the correlation of each plane with itself at every shift, less that of its noise."""
    xp, (height, width) = device.xp, (quick_length(size, device.fft_primes) for size in planes.shape[Y:])
    shape, lengths = (height, width), np.tile(planes.shape[Y:], (len(planes), 1))
    spectra = _spectra(device, planes, np.zeros_like(lengths), lengths, shape)
    rings = device.kept(("rings", shape), lambda: _rings(device, shape))
    power = _ring_means(device, spectra, rings)
    power[~power.any(1)] = 1  # a flat plane
    noise = _noise(power, rings)
    weights, has_signal = _weights(power, noise, rings, is_first=False)
    spectra *= xp.conjugate(spectra)
    spectra -= xp.asarray((has_signal * noise[:, 0]).astype(np.float32).reshape(-1, 1, 1, 1, 1))
    spectra *= xp.asarray(weights.astype(np.float32)).take(rings.numbers, 1)[:, None, None]
    return device.to_planes(spectra)


def _noise(power: Array, rings: _Rings) -> Array:
    """Gives a column with each frame's mean power at the highest frequencies."""
    counts = rings.counts * (rings.frequencies > _NOISE_FROM)
    noise: Array = np.maximum((power * counts).sum(1) / counts.sum(), power.max(1) * 1e-6)
    return noise[:, None]


def _weights(power: Array, noise: Array, rings: _Rings, is_first: bool) -> tuple[Array, Array]:
    """Gives each frame a weight for each ring, and tells whether any of its rings stands above the noise.

    If none does, the frame is taken for a fine texture, which is all signal.
    """
    # A ring of few values may pass by chance.
    is_signal = power > noise * (_LEAST_POWER + 4 / np.sqrt(np.maximum(rings.counts, 1)))
    taper = np.cos(np.minimum(rings.frequencies / _SIGNAL_TO, 1) * np.pi / 2) ** 2
    # Whitening gives one sharp peak. Half of it leaves the strong frequencies more say in where that lies.
    evened = np.maximum(power / noise, 1)
    shares = is_signal * (1 - 1 / evened) / (evened if is_first else np.sqrt(evened))
    has_signal: Array = np.asarray(is_signal.any(1))
    return taper * np.where(has_signal[:, None], shares, 1) / noise, has_signal


def _highest(device: ArrayDevice, surfaces: Array, guesses: Array, reach: Array) -> tuple[Array, Array]:
    """Gives the place and the value of each surface's peak."""
    xp, (height, width), count = device.xp, surfaces.shape[Y:], len(surfaces)

    def around(middles: Array, sides: Array) -> Array:
        rows, columns = (middles[:, [axis]] + np.arange(-side, side + 1) for axis, side in enumerate(sides))
        starts = (np.arange(count)[:, None] * height + rows % height) * width
        found: Array = surfaces.take(xp.asarray(starts)[:, :, None] + xp.asarray(columns % width)[:, None])
        return found

    middles, sides = np.rint(guesses).astype(int), np.ceil(reach).astype(int)
    searched = around(middles, sides)
    greatest = device.on_host(searched.reshape(count, -1).argmax(1))
    best = np.column_stack(np.unravel_index(greatest, searched.shape[1:])) + middles - sides
    offsets, values = _between_pixels(device.on_host(around(best, np.full(2, _FITTED))).astype(float))
    return best + offsets, values


def _between_pixels(known: Array) -> tuple[Array, Array]:
    """Gives how far from the middle of each square of values its polynomial is highest, and how high."""
    frames, best = np.arange(len(known)), np.zeros((len(known), 2), int)
    for steps in (np.arange(-_FARTHEST, _FARTHEST + 1, _STEP), np.arange(-_AROUND, _AROUND + 1)):
        tried = np.clip(best.T[..., None] + steps, -_FARTHEST, _FARTHEST)
        down, across = _basis()[tried + _FARTHEST]
        values = (down @ known @ across.swapaxes(1, 2)).reshape(len(known), -1)
        rows, columns = np.divmod(values.argmax(1), len(steps))
        best = np.column_stack([tried[0, frames, rows], tried[1, frames, columns]])
    return best / 100, values.max(1)


@cache.kept
def _basis() -> Array:
    """Gives, for each hundredth of a pixel, the weights of the values around it."""
    offsets, known = np.arange(-_FARTHEST, _FARTHEST + 1) / 100, np.arange(-_FITTED, _FITTED + 1)
    return np.linalg.solve(np.vander(known).T, np.vander(offsets, len(known)).T).T
