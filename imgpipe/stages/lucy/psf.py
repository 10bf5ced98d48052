"""A point spread function: the image that one point of light gives."""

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
    """The product of its `factors`, which have the axes depth, row and column. Each has a sum of 1."""

    factors: tuple[Array, ...]

    @classmethod
    def separable(cls, lines: Sequence[Array]) -> "Psf":
        """From its taps in depth, down a column and along a row."""
        return cls(np.ix_(*lines))

    @classmethod
    def measured(cls, values: Array) -> "Psf":
        """The values have to be finite, with a sum above 0."""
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
        return functools.reduce(np.multiply, self.factors)

    def radius(self, axis: int, share: float) -> float:
        """How far from its centre, along one axis, this share of its light falls."""
        factor = max(self.factors, key=lambda each: each.shape[axis])
        line = np.abs(factor).sum(tuple(other for other in range(3) if other != axis))
        within = np.cumsum(np.bincount(np.abs(np.arange(len(line)) - len(line) // 2), line))
        return float(np.interp(share * within[-1], within, np.arange(len(within)) + 0.5))


def _scaled(taps: Array) -> Array:
    taps = np.ldexp(taps, -math.frexp(np.abs(taps).max())[1])  # or the sum might overflow
    return np.asarray(taps / taps.sum())
