"""Correlation with a few small integer taps, as sums of shifted copies in int16."""

import numpy as np

from imgpipe.graph.nodes import Correlate
from imgpipe.graph.taps import factors
from imgpipe.graph.types import INT16, Array

_MOST_TAPS = 10

# What one pass adds up: a part of the flattened planes, and its tap.
_Terms = list[tuple[slice, int]]


def adds_shifted(node: Correlate) -> bool:
    few = node.dtype == INT16 and np.count_nonzero(node.taps) <= _MOST_TAPS * len(node.taps)
    return bool(few and not node.mixes and node.stride == (1, 1))


class ShiftedSums:
    """Works on the planes as one long row, which NumPy does twice as fast; sums that straddle two rows are dropped."""

    def __init__(self, node: Correlate) -> None:
        self._node = node
        self._kernels = [_passes(taps, node) for taps in node.taps[:, 0]]

    def __call__(self, planes: Array) -> Array:
        node = self._node
        count, _, height, width = planes.shape
        flat = np.ascontiguousarray(planes, node.dtype).reshape(-1)
        sums, spare = np.empty((len(self._kernels), flat.size), node.dtype), np.empty_like(flat)
        for passes, result in zip(self._kernels, sums, strict=True):
            values = flat
            for index, (reach, terms) in enumerate(passes):
                # Two buffers in turn stay in the cache. The last pass lands in the result.
                total = (result if (len(passes) - index) % 2 else spare)[: len(values) - reach]
                _add_terms(values, terms, total)
                values = total
        return sums.reshape(-1, count, height, width)[..., : node.shape.height, : node.shape.width].swapaxes(0, 1)


def _passes(taps: Array, node: Correlate) -> list[tuple[int, _Terms]]:
    """A kernel, or its factors, each with its largest offset in a flattened plane."""
    pair = factors(taps) if min(taps.shape) > 1 else None
    parts = [pair[0][:, None], pair[1][None, :]] if pair else [taps]
    row_step, column_step = node.dilation[0] * node.inputs[0].shape.width, node.dilation[1]
    passes = []
    for each in (half for part in parts for half in _halves(part)):
        by_offset = {int(y * row_step + x * column_step): int(each[y, x]) for y, x in np.argwhere(each)}
        reach = max(by_offset, default=0)
        terms = [(slice(offset, offset - reach or None), tap) for offset, tap in by_offset.items()]
        passes.append((reach, sorted(terms, key=lambda term: -term[1])))
    return passes


def _halves(line: Array) -> list[Array]:
    """1,2,1 is 1,1 twice: two additions and no product."""
    if line.size != 3 or not np.array_equal(line.ravel(), line.flat[0] * np.array([1, 2, 1])):
        return [line]
    pair = np.ones(np.minimum(line.shape, 2), line.dtype)
    return [pair, pair * line.flat[0]]


def _add_terms(values: Array, terms: _Terms, total: Array) -> None:
    if not terms:
        total.fill(0)
        return
    (part, tap), *rest = terms
    so_far = values[part] if tap == 1 and rest else np.multiply(values[part], tap, out=total)
    for part, tap in rest:
        term = values[part] if abs(tap) == 1 else values[part] * abs(tap)
        so_far = (np.add if tap > 0 else np.subtract)(so_far, term, out=total)
