"""Finds the move of each frame from a reference by one model, and says why it cannot be trusted if so."""

import math
from typing import NamedTuple

import numpy as np

from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.types import Array, Y
from imgpipe.stages.methods.drift.correlation import Peaks
from imgpipe.stages.methods.drift.depth import shared_sums, shift_along_z
from imgpipe.stages.methods.drift.fitting import corners_of
from imgpipe.stages.methods.drift.matrices import Matrices
from imgpipe.stages.methods.drift.shifts import Shifts

# Frames have to overlap by this share of each side.
_LEAST_OVERLAP = 0.125
# A shift is checked if it has less than this share of the score that the noise would allow, or if it has lost as
# much as it would if all pixels were off by this share of what a corner may be. A turn costs about twice that.
_DOUBTFUL, _DOUBTFUL_MISS = 0.9, 0.28
# With less than this share, its tiles have to agree by this many standard deviations, or else only one spot matches.
_FAINT, _SPREAD = 0.2, 4
# A shift is wrong if it misses a corner by more than this many pixels, and by this share of the diagonal.
_MOST_MISSED, _MOST_MISSED_SHARE = 1, 0.005
# It is also wrong if it misses one by this many pixels, and by this many standard errors. That takes a scene which has
# moved as a whole: cells that each go their own way can look like a slight turn, but not so exactly.
_SURELY_MISSED, _SURE_ERRORS = 0.5, 24
# A rigid matrix is wrong if an affine one would surely move a corner this many pixels further.
_MOST_MISFIT = 1
# Volumes that lie no further apart along Z than this have the same mean.
_FEW_SLICES = 0.5
# Leaving out the slices that only one volume has may move its shift by up to this many pixels.
_MOST_IMPROVED = 2

_NO_MATCH = "has no clear match with the reference; try a larger --max-shift, another --reference or --model"
_NO_SHIFT = "has turned or changed its shape, so that no shift fits it; try --model rigid or affine"
_NOT_RIGID = "has changed its shape, so that no turn fits it; try --model affine"
_REPEATS = "matches in several places, since the scene repeats; try a --max-shift below half its period"
_LOOSE = "has too few features to tell how it has turned or changed; try a simpler --model"
_NO_DEPTH = "has no clear match along Z within half its depth; try --reference previous"


class Search(NamedTuple):
    """Says what kind of move is looked for, and how far."""

    model: str
    """One of shift, rigid and affine."""
    most: float | None
    """How far the middle of a frame may move along x or y."""
    binning: int = 1
    """The factor by which the slices of `Views.volumes` are smaller than the planes, along x and y."""


class Views(NamedTuple):
    """Holds the arrays in which moves are found.

    If the moves include Z, each plane is the mean of a volume, whose slices lie along the axis of results.
    """

    planes: Array
    volumes: Array | None = None

    def only(self, which: slice) -> "Views":
        """Gives the views of some of the frames."""
        return Views(self.planes[which], None if self.volumes is None else self.volumes[which])


class Moves(NamedTuple):
    """Holds for each frame a 4x4 matrix from the reference's x, y and z to the frame's, a score, and any fault."""

    matrices: Array
    scores: Array
    faults: list[str]
    """Each is empty, or ends a sentence about a frame that cannot be aligned."""


class Finder:
    """Finds moves from some references: one for all frames, or one for each."""

    def __init__(self, device: ArrayDevice, references: Views, search: Search) -> None:
        self._device, self._references, self._search = device, references, search
        sizes = np.array(references.planes.shape[Y:])
        self._limits = limits = np.minimum(search.most, sizes * (1 - _LEAST_OVERLAP)) if search.most else sizes / 4
        self._shifts = Shifts(device, references.planes, limits)
        self._repeats = self._shifts.repeats()
        self._most_missed = max(_MOST_MISSED, _MOST_MISSED_SHARE * math.hypot(*sizes))
        self._matrices = Matrices(device, references.planes, limits, is_rigid=search.model == "rigid")

    def moves(self, views: Views) -> Moves:
        """Finds the move of each frame, with a fault for those that cannot be trusted."""
        moves = (self._by_shift if self._search.model == "shift" else self._by_matrix)(views.planes)
        if np.isfinite(self._repeats).any():
            self._lose_ambiguous(views.planes, moves)
        if views.volumes is not None:
            self._add_depths(views.volumes, moves)
        return moves

    def _by_matrix(self, planes: Array) -> Moves:
        fit = self._matrices.found(planes)
        matrices = np.tile(np.eye(4), (len(planes), 1, 1))
        matrices[:, :2, [0, 1, 3]] = fit.matrices[:, :2]
        are_faulty = [~self._matrices.matches(fit), self._matrices.are_loose(planes, fit), fit.misfits > _MOST_MISFIT]
        faults = np.select(are_faulty, [_NO_MATCH, _LOOSE, _NOT_RIGID], "")
        return Moves(matrices, np.clip(fit.scores, 0, 1), faults.tolist())

    def _by_shift(self, planes: Array) -> Moves:
        peaks = self._shifts.peaks(planes)
        matrices = np.tile(np.eye(4), (len(planes), 1, 1))
        matrices[:, :2, 3] = peaks.places[:, ::-1]
        # A smooth scene loses little of its score by a turn.
        expected = np.maximum(_DOUBTFUL, 1 - peaks.sharpness * (_DOUBTFUL_MISS * _SURELY_MISSED) ** 2)
        is_doubtful = ~peaks.is_there | (peaks.scores < expected * peaks.best_scores)
        faults = self._faults_of(peaks, planes, is_doubtful) if is_doubtful.any() else [""] * len(planes)
        return Moves(matrices, peaks.scores, faults)

    def _faults_of(self, peaks: Peaks, planes: Array, is_doubtful: Array) -> list[str]:
        """Gives each frame's fault, by checking doubtful shifts against affine matrices.

        A frame that has turned may still match in one spot, so its peak alone is not enough.
        """
        guesses, corners = np.tile(np.eye(3), (len(planes), 1, 1)), corners_of(planes.shape[Y:])
        guesses[:, :2, 2] = peaks.places[:, ::-1]
        fit = self._matrices.found_near(planes, guesses, is_doubtful, _SURELY_MISSED / _SURE_ERRORS)
        matches, moved = self._matrices.matches(fit), (fit.matrices @ corners - corners)[:, :2]
        shifts = np.where(peaks.is_there[:, None], guesses[:, :2, 2], moved.mean(2))
        missed = np.linalg.norm(moved - shifts[..., None], axis=1).max(1)
        is_sure = missed > np.maximum(_SURELY_MISSED, _SURE_ERRORS * fit.errors)
        is_no_shift = matches & (is_sure | (missed - 3 * fit.errors > self._most_missed))
        is_one_spot = ~matches & (peaks.scores < _FAINT * peaks.best_scores) & (fit.agreements < _SPREAD)
        faults: list[str] = np.select([is_no_shift, ~peaks.is_there | is_one_spot], [_NO_SHIFT, _NO_MATCH], "").tolist()
        return faults

    def _lose_ambiguous(self, planes: Array, moves: Moves) -> None:
        """Gives a fault to each frame that matches about as well in another place."""
        in_plane = moves.matrices[:, [0, 1, 3]][..., [0, 1, 3]]
        is_found = np.array(moves.faults) == ""
        for at in np.flatnonzero(self._matrices.have_rivals(planes, in_plane, self._repeats, is_found)):
            moves.faults[at] = _REPEATS

    def _add_depths(self, volumes: Array, moves: Moves) -> None:
        """Adds the shift along Z to each matrix, or a fault if there is no clear one."""
        references = self._references.volumes
        assert references is not None
        for at, matrix in enumerate(moves.matrices):
            if moves.faults[at]:
                continue
            binned = np.eye(3)
            binned[:2, 2] = matrix[:2, 3] / self._search.binning
            volume, reference = volumes[at][None], references[at if len(references) > 1 else 0][None]
            matrix[2, 3] = depth = shift_along_z(self._device, volume, reference, binned)
            if math.isnan(depth):
                moves.faults[at] = _NO_DEPTH
            elif abs(depth) > _FEW_SLICES and self._search.binning == 1:
                self._improve(matrix, *shared_sums(self._device, volume, reference, depth))

    def _improve(self, matrix: Array, plane: Array, reference: Array) -> None:
        """Finds x and y again, without the slices that only one volume has. In small planes those mislead a little."""
        peaks = Shifts(self._device, reference, self._limits).peaks(plane)
        if peaks.is_there[0] and np.abs(peaks.places[0, ::-1] - matrix[:2, 3]).max() < _MOST_IMPROVED:
            matrix[:2, 3] = peaks.places[0, ::-1]
