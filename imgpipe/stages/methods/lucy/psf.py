"""Holds a point spread function (PSF): the image that one point of light gives."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgpipe.graph.taps import factors
from imgpipe.graph.types import FLOAT64, Array

# A PSF is taken for a product of factors if that is off by no more than this share of its light.
_FACTORING_ERROR = 1e-6


@dataclass(frozen=True, eq=False)
class Psf:
    """Holds a PSF as the product of its `factors`. Each has the axes depth, row and column, and a sum of 1."""

    factors: tuple[Array, ...]
    share: float = 1
    """How much of the light these taps stand for, if `trimmed` has left others out."""

    @classmethod
    def separable(cls, lines: Sequence[Array]) -> "Psf":
        """Makes a PSF from three lines of taps: in depth, down a column and along a row."""
        return cls(np.ix_(*lines))

    @classmethod
    def measured(cls, values: Array) -> "Psf":
        """Makes a PSF of an array, in as many factors as it has. The values must be finite, with a sum above 0."""
        taps = _scaled(values.astype(FLOAT64))
        if (pair := factors(taps.reshape(len(taps), -1), _FACTORING_ERROR)) is None:
            return cls((taps,))
        depth, plane = _scaled(pair[0]), _scaled(pair[1]).reshape(taps.shape[1:])
        if (pair := factors(plane, _FACTORING_ERROR)) is None:
            return cls((depth[:, None, None], plane[None]))
        return cls.separable([depth, *map(_scaled, pair)])

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(each.shape for each in self.factors))

    @property
    def taps(self) -> Array:
        """Gives the whole PSF as one array."""
        return functools.reduce(np.multiply, self.factors)

    def trimmed(self, sizes: Sequence[int], least_seen: float) -> "Psf":
        """Leaves out the outer taps of a separable PSF that is far wider than an image of these sizes.

        It keeps all that join the image to a pixel of which the image sees more than `least_seen` of the light.
        """
        lines = [each.ravel() for each in self.factors]
        if len(lines) < 3 or any(line.min() < 0 for line in lines):
            return self
        seen = [_window_sums(line, size) for line, size in zip(lines, sizes, strict=True)]
        most_seen = math.prod(each.max() for each in seen)
        kept = []
        for line, size, own in zip(lines, sizes, seen, strict=True):
            # The factor leaves room for the rounding of float32.
            ends = np.flatnonzero(own / own.max() * most_seen > 0.999 * least_seen)
            cut = max(min(ends[0] - size + 1, len(line) - 1 - ends[-1]), 0) if len(ends) else (len(line) - 1) // 2
            kept.append(line[cut : len(line) - cut])
        share = float(math.prod(line.sum() for line in kept))
        if not share or tuple(map(len, kept)) == self.shape:
            return self
        return Psf(np.ix_(*map(_scaled, kept)), share)

    def radius(self, axis: int, share: float) -> float:
        """Gives how far from the centre, along one axis, this share of the light falls."""
        factor = max(self.factors, key=lambda each: each.shape[axis])
        line = np.abs(factor).sum(tuple(other for other in range(3) if other != axis))
        within = np.cumsum(np.bincount(np.abs(np.arange(len(line)) - len(line) // 2), line))
        return float(np.interp(share * within[-1], within, np.arange(len(within)) + 0.5))


def _window_sums(line: Array, size: int) -> Array:
    """Gives, for each place at which `size` pixels meet the line of taps, the sum of those that they meet."""
    running, ends = np.r_[0, np.cumsum(line)], np.arange(1, len(line) + size)
    return np.asarray(running[np.minimum(ends, len(line))] - running[np.maximum(ends - size, 0)])


def _scaled(taps: Array) -> Array:
    """Scales taps to a sum of 1."""
    taps = np.ldexp(taps, -math.frexp(np.abs(taps).max())[1])  # or the sum might overflow
    return np.asarray(taps / taps.sum())
