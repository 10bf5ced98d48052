"""Correlation on the CPU: shifted sums for a few integer taps, banded matrix products, and FFTs for huge kernels."""

import functools
from collections.abc import Callable

import numpy as np

from imgpipe.backends.cpu.banded import ColumnBands, RowBands
from imgpipe.graph.nodes import Correlate
from imgpipe.graph.taps import factors
from imgpipe.graph.types import FLOAT32, FLOAT64, INT64, INT128, Array, DType

_FFT_TAPS = 1200

# Takes planes (P, C, H, W) and gives (P, K, h, w).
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
    few = node.dtype.itemsize == 2 and np.count_nonzero(node.taps) <= 10 * len(node.taps)
    if few and not node.mixes and node.stride == (1, 1):
        kernels = [_passes(taps, node) for taps in node.taps[:, 0]]
        return functools.partial(_flat_sums, kernels, node)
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


def _passes(taps: Array, node: Correlate) -> list[list[tuple[int, int]]]:
    """A kernel, or its two factors, as lists of (offset in a flattened plane, tap)."""
    pair = factors(taps) if min(taps.shape) > 1 else None
    parts = [pair[0][:, None], pair[1][None, :]] if pair else [taps]
    parts = [half for part in parts for half in _halves(part)]
    row_step, column_step = node.dilation[0] * node.inputs[0].shape.width, node.dilation[1]
    return [
        sorted(
            ((int(y * row_step + x * column_step), int(each[y, x])) for y, x in np.argwhere(each)),
            key=lambda term: -term[1],
        )
        for each in parts
    ]


def _halves(line: Array) -> list[Array]:
    """1,2,1 is 1,1 twice: two additions and no product."""
    if line.size != 3 or not np.array_equal(line.ravel(), line.flat[0] * np.array([1, 2, 1])):
        return [line]
    pair = np.ones(np.minimum(line.shape, 2), line.dtype)
    return [pair, pair * line.flat[0]]


def _flat_sums(kernels: list[list[list[tuple[int, int]]]], node: Correlate, planes: Array) -> Array:
    """Works on the planes as one long row, which NumPy does twice as fast; sums that straddle two rows are dropped."""
    count, _, height, width = planes.shape
    flat = planes.astype(node.dtype, order="C").reshape(-1)
    sums = np.empty((len(kernels), flat.size), node.dtype)
    for passes, result in zip(kernels, sums, strict=True):
        values = flat
        for terms in passes:
            length = len(values) - max((offset for offset, _ in terms), default=0)
            total = result[:length] if terms is passes[-1] else np.empty(length, node.dtype)
            _add_terms([(values[offset : offset + length], tap) for offset, tap in terms], total)
            values = total
    return sums.reshape(-1, count, height, width)[..., : node.shape.height, : node.shape.width].swapaxes(0, 1)


def _add_terms(terms: list[tuple[Array, int]], total: Array) -> None:
    if not terms:
        total.fill(0)
        return
    (first, tap), *rest = terms
    so_far = first if tap == 1 and rest else np.multiply(first, tap, out=total)
    for values, tap in rest:
        so_far = (np.add if tap > 0 else np.subtract)(so_far, values if abs(tap) == 1 else values * abs(tap), out=total)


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
