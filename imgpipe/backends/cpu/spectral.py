"""Correlates with huge fractional kernels by FFT, in float64, one block of `Correlate.grain` at a time."""

import itertools
from typing import Any

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cpu.arrays import array_at
from imgpipe.graph.types import FLOAT64, Array, ceil_div, spans
from imgpipe.graph.windows import WILD_FROM, Correlate
from imgpipe.machine.tasks import for_each, stop_if_interrupted

# Lines that are transformed on their own go this many values at a time.
_VALUES_AT_ONCE = 1 << 17
# Huge values are divided by this, so that a transform's sums of them do not overflow.
_ROOM = 2.0**64


def _fast_length(size: int) -> int:
    """Gives the least length from `size` on that is a power of two times a small odd number."""
    return min(odd << (ceil_div(size, odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27))


class Spectral:
    """Computes a `Correlate` from `source` into `out` with NumPy's FFT, as one kernel of a program."""

    def __init__(self, node: Correlate, source: Ref, out: Ref) -> None:
        self._node, self._refs, self.slots = node, (source, out), [source.slot, out.slot]
        self._axes = tuple(axis for axis in (-2, -1) if node.extent[axis] > 1)
        self._spectra: dict[tuple[int, ...], Array] = {}
        size = int(np.prod([min(node.grain[axis], node.shape[axis]) + node.reach[axis] for axis in self._axes]))
        self._sides = [node.grain[axis] if axis in self._axes else max(_VALUES_AT_ONCE // size, 1) for axis in (-2, -1)]
        self.held_bytes = 32 * max(size, _VALUES_AT_ONCE)

    def run(self, addresses: Any, threads: int) -> None:
        node, (source, out) = self._node, (array_at(ref, addresses[ref.slot]) for ref in self._refs)
        count, (rows, columns) = len(node.taps), node.reach

        def block(place: tuple[Any, ...]) -> None:
            stop_if_interrupted()
            (frame, result, channel), (top, bottom), (left, right) = place
            values = source[frame, result, channel, top : bottom + rows, left : right + columns].astype(FLOAT64)
            with np.errstate(all="ignore"):
                sums = self._sums(values)[:, : bottom - top, : right - left]
                out[frame, result * count : (result + 1) * count, channel, top:bottom, left:right] = sums

        planes = np.ndindex(source.shape[:3])
        places = list(itertools.product(planes, *map(spans, node.shape[3:], self._sides)))
        for_each(block, places, min(threads, len(places)))

    def _sums(self, values: Array) -> Array:
        """Correlates one block with each kernel.

        A transform would spread NaN, infinities and huge values over the whole block, so they are taken out, and then
        added to only the sums whose windows have them.
        """
        taps = self._node.taps[:, 0]
        lengths = tuple(_fast_length(values.shape[axis]) for axis in self._axes)

        def spectrum(weights: Array) -> Array:
            return np.fft.rfftn(weights, lengths, self._axes).conj()

        def correlated(planes: Array, kernels: Array) -> Array:
            return np.fft.irfftn(np.fft.rfftn(planes, lengths, self._axes) * kernels, lengths, self._axes)

        def covers(marked: Array, weights: Array) -> Any:
            return marked.any() and weights.any() and correlated(marked * 1.0, spectrum(weights * 1.0)) > 0.5

        if lengths not in self._spectra:
            self._spectra[lengths] = spectrum(taps)
        is_tame = np.abs(values) < WILD_FROM
        sums = correlated(values if is_tame.all() else np.where(is_tame, values, 0), self._spectra[lengths])
        if not is_tame.all():
            is_huge = ~is_tame & np.isfinite(values)
            if is_huge.any():
                of_huge = correlated(np.where(is_huge, values / _ROOM, 0), self._spectra[lengths]) * _ROOM
                sums += np.where(covers(is_huge, taps != 0), of_huge, 0)
            high, low = values == np.inf, values == -np.inf
            sums += np.where(covers(high, taps > 0) | covers(low, taps < 0), np.inf, 0)
            sums -= np.where(covers(high, taps < 0) | covers(low, taps > 0), np.inf, 0)
            sums += np.where(covers(np.isnan(values), taps == taps) | covers(high | low, taps == 0), np.nan, 0)
        return sums
