"""Finds how far each frame lies from a reference.

A first look at the whole frames, binned, finds the peak. The areas that then overlap are compared in full, under a
window that moves with the content, since one that stays would pull the result towards no shift.
"""

import itertools
from typing import NamedTuple

import numpy as np

from imgpipe.graph.arrays import ArrayDevice, computed
from imgpipe.graph.types import Array, Y
from imgpipe.stages.methods.drift import formulas
from imgpipe.stages.methods.drift.correlation import Pairs, Peaks, correlated
from imgpipe.stages.methods.drift.repeats import repeats

# The first look has frames of at least this many pixels a side, and bins at most this many.
_FIRST_SIDE, _MOST_BINNED = 256, 4
# A peak is clear if it is this many times as high as those of frames that have nothing in common.
_CLEAR = 6
# The window follows the estimate up to this many times, until the estimate moves by less than the second number.
_MOST_ROUNDS, _SETTLED = 6, 0.2


class Shifts:
    """Finds shifts from some references: one for all frames, or one for each. `limits` are those along y and x."""

    def __init__(self, device: ArrayDevice, references: Array, limits: Array) -> None:
        self._device, self._limits = device, limits
        self._factor = max(min(min(references.shape[Y:]) // _FIRST_SIDE, _MOST_BINNED), 1)
        self._references = _Looks.at(device, references, self._factor)

    def peaks(self, frames: Array) -> Peaks:
        """Gives each frame's match with its reference, if it has a clear one within the limits."""
        looks = _Looks.at(self._device, frames, self._factor)
        return _Search(self._device, looks, self._references, self._factor, self._limits).peaks()

    def repeats(self) -> Array:
        """Gives the periods that may lead from one match within the limits to another, as `repeats.repeats` does."""
        return repeats(self._device, self._references.binned, (2 * self._limits + 1) / self._factor) * self._factor


class _Looks(NamedTuple):
    """Holds the planes in which shifts are found: binned for the first look, and at full size."""

    binned: Array
    full: Array

    @classmethod
    def at(cls, device: ArrayDevice, planes: Array, factor: int) -> "_Looks":
        full = computed(device, formulas.plain, planes)
        if factor == 1:
            return cls(full, full)
        return cls(computed(device, formulas.binned, full, settings=(factor,), values=formulas.MODERATE), full)


class _Search(NamedTuple):
    """Finds the shifts of some frames, within the `limits`. A method's `numbers` say which frames it works on."""

    device: ArrayDevice
    frames: _Looks
    references: _Looks
    factor: int
    """The factor by which the first look's planes are binned."""
    limits: Array

    @property
    def sizes(self) -> Array:
        return np.array(self.frames.full.shape[Y:])

    def peaks(self) -> Peaks:
        """Gives each frame's clear peak. For a frame that has none, it looks again from guesses across the limits.

        That finds shifts of over a quarter of the frame: a transform cannot tell one from the same less a whole frame,
        and the windows fade the little that overlaps.
        """
        numbers, sizes, limits = np.arange(len(self.frames.full)), self.sizes, self.limits
        found = self._refined(numbers, self._first_look(numbers, np.zeros(2), np.minimum(limits, sizes / 2 - 1)))
        lost = numbers[~found.is_there]
        if not len(lost) or (limits <= sizes / 4).all():
            return found
        best = Peaks.none(len(lost))
        steps = (range(-count, count + 1) for count in np.rint(limits / (sizes / 4) - 0.01).astype(int).tolist())
        for step in itertools.product(*steps):
            peaks = self._first_look(lost, np.array(step) * sizes / 4, sizes / 8)
            is_better = (peaks.heights > best.heights) & (np.abs(peaks.places) <= limits + self.factor).all(1)
            best.put(is_better, peaks.only(is_better))
        found.put(lost, self._refined(lost, best))
        return found

    def _first_look(self, numbers: Array, guess: Array, reach: Array) -> Peaks:
        """Finds the peaks within `reach` of a guess in the binned planes. All places are in pixels of the full size."""
        guesses = np.tile(guess / self.factor, (len(numbers), 1))
        pairs = Pairs(self.frames.binned, self.references.binned, numbers)
        found = correlated(self.device, pairs, guesses, reach / self.factor + 1, is_first=True)
        return found._replace(places=found.places * self.factor)

    def _refined(self, numbers: Array, peaks: Peaks) -> Peaks:
        """Follows estimates to their peaks in the full frames. Those that are not clear, or are too far, are lost."""
        is_moving = peaks.is_there
        for _ in range(_MOST_ROUNDS):
            peaks.lose(is_moving & (np.abs(peaks.places) > self.sizes - 2).any(1))
            is_moving &= peaks.is_there
            if not is_moving.any():
                break
            pairs, estimates = Pairs(self.frames.full, self.references.full, numbers[is_moving]), peaks.places.copy()
            reach = np.full(2, self.factor + 2.0)
            peaks.put(is_moving, correlated(self.device, pairs, estimates[is_moving], reach, is_first=False))
            is_moving &= np.abs(peaks.places - estimates).max(1) >= _SETTLED
        peaks.lose((peaks.heights <= _CLEAR) | (np.abs(peaks.places) > self.limits + 0.5).any(1))
        return peaks
