"""Measures how far apart values are, and decides which of them count as different."""

from typing import NamedTuple

import numpy as np

from imgpipe.graph.types import Array


def distance(a: Array, b: Array) -> Array:
    """Gives |a - b|, as unsigned integers or as float64. NaN equals NaN, and is infinitely far from all else."""
    if a.dtype == b.dtype and a.dtype.kind in "iu":
        return np.asarray((np.maximum(a, b) - np.minimum(a, b)).view(f"u{a.itemsize}"))
    if a.dtype.kind != "f" != b.dtype.kind and max(a.itemsize, b.itemsize) == 8:
        result = np.zeros(a.shape)
        unequal = a != b  # float64 cannot tell large neighbours apart
        result[unequal] = np.abs(a[unequal].astype(object) - b[unequal].astype(object))
        return result
    with np.errstate(all="ignore"):
        gap: Array = np.subtract(a, b, dtype=np.float64)
    np.abs(gap, out=gap)
    if (is_nan := np.isnan(gap)).any():
        a, b = a[is_nan], b[is_nan]
        gap[is_nan] = np.where((a == b) | ((a != a) & (b != b)), 0, np.inf)
    return gap


def ulps_apart(a: Array, b: Array) -> Array:
    """Counts the steps between values in the narrower of their float types. Between integers, a step is 1."""
    floats = [each.dtype for each in (a, b) if each.dtype.kind == "f"]
    if not floats:
        return distance(a, b)
    narrow = min(floats, key=lambda dtype: dtype.itemsize)
    with np.errstate(all="ignore"):
        a, b = a.astype(narrow, copy=False), b.astype(narrow, copy=False)
    ulps = distance(_ordinals(a), _ordinals(b))
    are_finite = np.isfinite(a) & np.isfinite(b)
    return ulps if are_finite.all() else np.where(are_finite, ulps, np.where(distance(a, b), np.inf, 0))


def _ordinals(values: Array) -> Array:
    """Numbers floats in their order. Both zeros get 0."""
    bits = np.abs(values).view(f"i{values.itemsize}")
    return np.where(np.signbit(values), -bits, bits)


class Tolerance(NamedTuple):
    """Says how far apart two values may lie and still agree.

    They agree within `absolute` plus `relative` times the first one's size, or within `ulps`.
    """

    absolute: float = 0
    relative: float = 0
    ulps: int | None = None

    def is_exceeded(self, a: Array, b: Array, gap: Array) -> Array:
        """Tells which values differ, given their `distance`."""
        if self.relative:
            with np.errstate(all="ignore"):
                limit = self.absolute + self.relative * np.abs(a, dtype=np.float64)
            differs: Array = (gap > limit) | (gap == np.inf)
        else:
            differs = gap > self.absolute
        if self.ulps is not None:
            differs &= (ulps_apart(a, b) > self.ulps) | (gap == np.inf)
        return differs

    def __str__(self) -> str:
        terms = [f"{self.absolute}"] if self.absolute else []
        terms += [f"{self.relative} of A"] if self.relative else []
        ulps = "" if self.ulps is None else f"{self.ulps} ULP" + "s" * (self.ulps != 1)
        return " and ".join(filter(None, (" plus ".join(terms), ulps)))
