"""Correlation on the CPU: shifted sums for a few integer taps, banded matrix products, and FFTs for huge kernels."""

import functools
from collections.abc import Callable

import numpy as np

from imgpipe.backends.cpu.banded import ColumnBands, RowBands
from imgpipe.backends.cpu.shifted import ShiftedSums, adds_shifted
from imgpipe.graph.nodes import Correlate
from imgpipe.graph.types import FLOAT32, FLOAT64, INT64, INT128, Array, DType

_FFT_TAPS = 1200

# Takes planes (P, C, H, W) and gives a new array (P, K, h, w).
_Method = Callable[[Array], Array]


def correlator(node: Correlate) -> Callable[[Array], Array]:
    method = _exact_method(node) if node.exact else _float_method(node)
    frames, results, channels, height, width = node.inputs[0].shape

    def correlate(values: Array) -> Array:
        sums = method(values.reshape(-1, node.taps.shape[1], height, width))
        if not node.mixes:
            sums = sums.reshape(frames, results, channels, -1, *node.shape[3:]).swapaxes(2, 3)
        return sums.reshape(node.shape)

    return correlate


def _exact_method(node: Correlate) -> _Method:
    # Every partial sum is a whole number below this, so floats that hold it are exact in any order.
    peak = node.inputs[0].range.peak * np.abs(node.taps.astype(FLOAT64)).sum(axis=(1, 2, 3)).max()
    if adds_shifted(node):
        return ShiftedSums(node)
    if peak >= 1 << 53 or _sparse(node):
        return functools.partial(_direct, node, node.dtype)
    return _banded(node, node.taps, FLOAT32 if peak < 1 << 24 else FLOAT64)


def _float_method(node: Correlate) -> _Method:
    if _sparse(node):
        return functools.partial(_direct, node, FLOAT64)
    plain = node.stride == node.dilation == (1, 1) and not node.mixes
    fast = _Spectral(node) if plain and node.taps[0].size > _FFT_TAPS else _banded(node, node.taps, node.dtype)
    if node.inputs[0].range.finite:
        return fast

    def guarded(planes: Array) -> Array:
        """The zeros of a band would spread NaN and infinities beyond their windows."""
        finite = np.isfinite(planes)
        if finite.all():
            return fast(planes)
        sums = fast(np.where(finite, planes, 0))
        touched = _banded(node, np.ones_like(node.taps), FLOAT32)(~finite) > 0
        np.copyto(sums, _direct(node, FLOAT64, planes) if np.isinf(planes).any() else np.nan, where=touched)
        return sums

    return guarded


def _sparse(node: Correlate) -> bool:
    """Whether a band would be nearly all zeros."""
    return max(node.dilation) > 16 or max(node.stride) > 16 * max(node.taps.shape[2:])


def _banded(node: Correlate, taps: Array, dtype: DType) -> _Method:
    one_row = taps.shape[1:3] == (1, 1) and taps.shape[3] > 1
    return (RowBands if one_row else ColumnBands)(node, taps, dtype)


def _direct(node: Correlate, dtype: DType, planes: Array) -> Array:
    height, width = node.shape[3:]
    if dtype == INT128 and planes.dtype.kind == "f":
        planes = planes.astype(INT64)
    planes = planes.astype(dtype, copy=False)
    taps = node.taps.astype(dtype)
    sums = np.zeros((len(planes), len(taps), height, width), dtype)
    for channel, row, column in np.ndindex(taps.shape[1:]):
        shifted = planes[
            :, channel, None, row * node.dilation[0] :: node.stride[0], column * node.dilation[1] :: node.stride[1]
        ]
        sums += shifted[..., :height, :width] * taps[:, channel, row, column, None, None]
    return sums.astype(node.dtype, copy=False)


def _fast_length(size: int) -> int:
    return min(odd << (-(-size // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27))


class _Spectral:
    """Correlation by FFT, in float64."""

    def __init__(self, node: Correlate) -> None:
        self._node = node
        self._axes = tuple(axis for axis in (2, 3) if node.taps.shape[axis] > 1)
        self._size = [_fast_length(node.inputs[0].shape[axis + 1]) for axis in self._axes]
        self._spectrum = np.fft.rfftn(node.taps.swapaxes(0, 1), self._size, self._axes).conj()

    def __call__(self, planes: Array) -> Array:
        spectrum = np.fft.rfftn(planes.astype(FLOAT64), self._size, self._axes) * self._spectrum
        sums = np.fft.irfftn(spectrum, self._size, self._axes)
        return sums[..., : self._node.shape.height, : self._node.shape.width].astype(self._node.dtype)
