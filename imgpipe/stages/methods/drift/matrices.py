"""Finds the rigid or affine matrix of each frame, from coarse to fine, and tells which can be trusted.

A `Fit` has the measures: its `scores` are correlations, its `errors` are standard errors at the corners in pixels, and
its `agreements` say how far its tiles match beyond chance. Level n of a pyramid is shrunk 2^n times.
"""

import itertools
import math

import numpy as np

from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.types import Array, Y
from imgpipe.stages.methods.drift.fitting import Fit, Level, corners_of
from imgpipe.stages.methods.drift.pyramids import Pyramid, at_level
from imgpipe.stages.methods.drift.turns import first_matrices, turn

# The coarsest level has at least this many pixels, and this many along its shorter side.
_FIRST_PIXELS, _FIRST_SIDE = 44 * 44, 24
# Once a guess reaches this correlation, no other is tried.
_SURE = 0.9
# Standard errors at the corners, in pixels: one that needs no finer level, a weak one, and the most to be trusted.
_FINE, _WEAK, _MOST_ERROR = 0.025, 0.1, 0.5
# Two frames show the same scene if they have this correlation, or if their tiles agree by this many standard
# deviations.
_ALIKE, _CLEAR = 0.8, 6.5
# In a scene that repeats, two matches are compared on a level where a period has at least this many pixels.
_LEAST_PERIOD = 12
# A match of correlation c beats another only if it leads by _LEAD x min(c, 1 - c) + _LEAST_LEAD.
_LEAD, _LEAST_LEAD = 0.25, 0.002
# Only the very same frame has this correlation.
_SAME = 0.99999
# A nudge rotates a fit until its corners move this many pixels. An affine fit is also stretched and sheared.
_NUDGES, _DEFORMED = (4, -4), np.array([[0.7, 0.3], [0.3, -0.4]])

# The 2x2 stretches that a search tries at each angle: none; a scale or a shear; and small mixtures of both.
_UNCHANGED = [np.eye(2)]
_STRETCHED = [
    *(np.eye(2) * scale for scale in (1, 0.8, 0.9, 1.11, 1.25)),
    *(np.eye(2) + 0.1 * np.array([[a, b], [b, -a]]) for a, b in ((1, 0), (-1, 0), (0, 1), (0, -1))),
]
_MIXED = [np.array([[1 + a, b], [b, 1 + c]]) for a, b, c in itertools.product((-0.07, 0, 0.07), repeat=3)]


class Matrices:
    """Finds matrices from some references: one for all frames, or one for each.

    `limits` say how far the middle of a frame may move along y and x.
    """

    def __init__(self, device: ArrayDevice, references: Array, limits: Array, is_rigid: bool) -> None:
        self._device, self._limits, self._is_rigid = device, limits, is_rigid
        self._references, self._levels = Pyramid(device, references), dict[int, Level]()
        height, width = references.shape[Y:]
        self._middle = np.array([(width - 1) / 2, (height - 1) / 2, 1])
        most_shrunk = min(math.sqrt(height * width / _FIRST_PIXELS), min(height, width) / _FIRST_SIDE)
        self._coarsest = max(math.floor(math.log2(most_shrunk)), 0)

    def found(self, frames: Array) -> Fit:
        """Fits each frame as well as it can. One with a weak match is searched again, by other stretches or finer."""
        pyramid, coarsest, is_weak = Pyramid(self._device, frames), self._coarsest, np.ones(len(frames), bool)
        searches = [(coarsest, _UNCHANGED)] if self._is_rigid else [(coarsest, _STRETCHED), (coarsest, _MIXED)]
        fit = self._searched(pyramid, coarsest, searches[0][1], is_weak, _FINE)
        for level, stretches in searches[1:] + [(coarsest - 1, _UNCHANGED)] * (coarsest > 0):
            matches = self.matches(fit)
            if not (is_weak := ~matches | ((fit.scores < _SURE) & (fit.errors > _WEAK))).any():
                break
            again = self._searched(pyramid, level, stretches, is_weak, _FINE)
            fit = again.where(is_weak & self.matches(again) & (~matches | (again.errors < fit.errors)), fit)
        return fit

    def are_loose(self, frames: Array, fit: Fit) -> Array:
        """Tells which fits rest on only a few spots, and end up elsewhere if they are nudged and fitted again.

        One round spot, for example, looks the same at every angle.
        """
        is_sparse = self.matches(fit) & (fit.agreements < _CLEAR)
        pyramid, middle, are_loose = Pyramid(self._device, frames), self._middle[:2], np.zeros(len(frames), bool)
        for pixels in _NUDGES if is_sparse.any() else ():
            amount, nudge = pixels / np.hypot(*middle), np.eye(3)
            nudge[:2, :2] = turn(amount) + (0 if self._is_rigid else amount * _DEFORMED)
            nudge[:2, 2] = middle - nudge[:2, :2] @ middle
            again = self._refined(pyramid, self._coarsest, (fit.matrices @ nudge)[None], is_sparse, _FINE)
            apart = np.linalg.norm((again.matrices - fit.matrices) @ corners_of(frames.shape[Y:]), axis=1).max(1)
            are_loose |= is_sparse & (apart > 2 * _MOST_ERROR)
        return are_loose

    def found_near(self, frames: Array, guesses: Array, is_wanted: Array, enough: float) -> Fit:
        """Fits the wanted frames from guesses, to an error of `enough` pixels. It searches only where a guess fails."""
        pyramid, coarsest = Pyramid(self._device, frames), self._coarsest
        enough = min(enough, _MOST_ERROR)
        fit = self._refined(pyramid, coarsest, guesses[None], is_wanted, enough)
        if (is_lost := is_wanted & ~self.matches(fit)).any():
            again = self._searched(pyramid, coarsest, _UNCHANGED, is_lost, enough)
            fit = again.where(is_lost & self.matches(again), fit)
        return fit

    def matches(self, fit: Fit) -> Array:
        """Tells which frames show the scene of their reference, within the limits, and surely enough."""
        matches: Array = self._is_near(fit.matrices) & _is_same_scene(fit) & (fit.errors <= _MOST_ERROR)
        return matches

    def have_rivals(self, frames: Array, matrices: Array, periods: Array, is_wanted: Array) -> Array:
        """Tells which wanted frames match about as well one period further on, in a scene that repeats.

        `periods` is from `repeats.repeats`: the best few shifts after which each plane repeats, or NaN for none.
        """
        pyramid, lengths = Pyramid(self._device, frames), np.linalg.norm(periods, axis=2)
        have_rivals = np.zeros(len(frames), bool)
        levels = np.log2(lengths[0] / _LEAST_PERIOD).clip(0, self._coarsest) // 1
        for level in np.unique(levels[np.isfinite(levels)]).astype(int).tolist():
            is_checked = is_wanted & (levels == level)
            match = self._fitted(pyramid, level, matrices, is_checked)
            # A frame that is the reference itself, unmoved, has no rival.
            is_checked &= (match.scores < _SAME) | (np.abs(match.matrices - np.eye(3)).max((1, 2)) > _FINE)
            to_beat = match.scores - _LEAD * np.minimum(match.scores, 1 - match.scores) - _LEAST_LEAD
            for period, length in zip(periods, lengths, strict=True):
                guesses = match.matrices.copy()
                guesses[:, :2, 2:] += guesses[:, :2, :2] @ np.nan_to_num(period)[..., None]
                is_tried = is_checked & ~have_rivals & np.isfinite(length) & self._is_near(guesses)
                rival = self._fitted(pyramid, level, guesses, is_tried)
                is_elsewhere = np.linalg.norm((rival.matrices - match.matrices) @ self._middle, axis=1) > length / 2
                have_rivals |= is_tried & is_elsewhere & (rival.scores > to_beat)
        return have_rivals

    def _is_near(self, matrices: Array) -> Array:
        """Tells which matrices move the middle of the frame no further than the limits."""
        moves = (matrices @ self._middle - self._middle)[:, 1::-1]  # y and x
        return np.asarray((np.abs(moves) <= self._limits + 0.5).all(1))

    def _searched(self, pyramid: Pyramid, level: int, stretches: list[Array], is_wanted: Array, enough: float) -> Fit:
        """Looks for guesses over all angles and these stretches on one level, and refines the best."""
        bands, limits = (pyramid.band(level), self._references.band(level)), self._limits / 2**level
        guesses = at_level(first_matrices(self._device, *bands, limits, stretches), -level)
        return self._refined(pyramid, level, guesses, is_wanted, enough)

    def _refined(self, pyramid: Pyramid, first: int, guesses: Array, is_wanted: Array, enough: float) -> Fit:
        """Fits the guesses on level `first`, and refines the best from there until its error grows or is `enough`."""
        best = self._fitted(pyramid, first, guesses[0], is_wanted)
        for guess in guesses[1:]:
            if not (is_doubtful := is_wanted & (best.scores < _SURE)).any():
                break
            other = self._fitted(pyramid, first, guess, is_doubtful)
            best = other.where(is_doubtful & (other.errors < best.errors) & (other.scores > best.scores), best)
        for level in reversed(range(first)):
            if not (is_wanted := is_wanted & (best.errors > enough)).any():
                break
            finer = self._fitted(pyramid, level, best.matrices, is_wanted)
            # In a smooth scene, the finer levels hold nothing but noise.
            is_wanted = is_wanted & (finer.errors < best.errors) & (_is_same_scene(finer) | ~_is_same_scene(best))
            best = finer.where(is_wanted, best)
        return best

    def _fitted(self, pyramid: Pyramid, level: int, matrices: Array, is_wanted: Array) -> Fit:
        """Fits on one level. The matrices and errors that it takes and gives are in pixels of the full size."""
        if level not in self._levels:
            self._levels[level] = Level(self._device, self._references.band(level), self._is_rigid)
        fit = self._levels[level].fitted(pyramid.band(level), at_level(matrices, level), is_wanted)
        size = 2**level
        return fit._replace(
            matrices=at_level(fit.matrices, -level), errors=fit.errors * size, misfits=fit.misfits * size
        )


def _is_same_scene(fit: Fit) -> Array:
    return (fit.scores >= _ALIKE) | (fit.agreements >= _CLEAR)
