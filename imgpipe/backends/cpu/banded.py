"""Correlation as products with banded matrices, which hands the inner loops to BLAS.

Both forms take finite planes (P, C, H, W) and give (P, K, h, w).
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from imgpipe.graph.nodes import Correlate
from imgpipe.graph.types import Array, DType

# OpenBLAS multiplies without repacking up to this many multiply-adds, about three times as fast for thin matrices.
_SMALL_PRODUCT = 10**6
_UNFOLDED_BYTES = 1 << 19


def _band(taps: Array, outputs: int, stride: int, dilation: int, dtype: DType) -> Array:
    """(K, outputs, inputs, ...): for each output, the taps (K, n, ...) placed over the inputs that it reads."""
    span = (taps.shape[1] - 1) * dilation + 1
    band = np.zeros((len(taps), outputs, (outputs - 1) * stride + span, *taps.shape[2:]), dtype)
    for output in range(outputs):
        band[:, output, output * stride : output * stride + span : dilation] = taps
    return band


class ColumnBands:
    """A block of output rows is a band times the input rows, each repeated at every horizontal shift."""

    def __init__(self, node: Correlate, taps: Array, dtype: DType) -> None:
        kernels, channels, rows, columns = taps.shape
        self._node = node
        self._block = 1 if kernels >= 8 or rows == 1 else 4 if rows < 12 or columns == 1 else 8
        band = _band(taps.swapaxes(1, 2), self._block, node.stride[0], node.dilation[0], dtype)
        self._span = band.shape[2]
        self._band = band.reshape(kernels * self._block, -1)
        self._shifts = channels, columns
        most = min(max(_SMALL_PRODUCT // self._band.size // 64 * 64, 64), 2048 if channels * columns == 1 else 256)
        self._columns = min(most, node.shape.width)

    def __call__(self, planes: Array) -> Array:
        node, band, block = self._node, self._band, self._block
        height, width = node.shape[3:]
        blocks = -(-height // block)
        step = block * node.stride[0]
        needed = (blocks - 1) * step + self._span
        count, channels, rows, columns = planes.shape
        floats = np.empty((count, channels, max(needed, rows), columns), band.dtype)
        floats[:, :, :rows] = planes
        floats[:, :, rows:] = 0
        plane, channel, row, item = floats.strides
        shifted = as_strided(
            floats,
            (count, needed, *self._shifts, width),
            (plane, row, channel, item * node.dilation[1], item * node.stride[1]),
        )
        sums = np.empty((count, blocks, len(band), width), band.dtype)

        copies = self._shifts != (1, 1) or node.stride[1] > 1
        row_bytes = count * shifted[0, 0, ..., 0].size * self._columns * item
        group = min(max(_UNFOLDED_BYTES // row_bytes // step, 2 * self._span // step, 1), blocks) if copies else blocks
        unfolded = np.empty(
            (count, (group - 1) * step + self._span, *self._shifts, self._columns) if copies else 0, band.dtype
        )
        windows = self._windows(unfolded, group) if copies else self._windows(shifted, blocks)
        for first in range(0, blocks, group):
            some = min(group, blocks - first)
            part = shifted[:, first * step : (first + some - 1) * step + self._span]
            for left in range(0, width, self._columns):
                right = min(left + self._columns, width)
                if copies:
                    unfolded[:, : part.shape[1], ..., : right - left] = part[..., left:right]
                operand = windows[:, :some, :, : right - left] if copies else windows[..., left:right]
                np.matmul(band, operand, out=sums[:, first : first + some, :, left:right])
        by_kernel = sums.reshape(count, blocks, -1, block, width).swapaxes(1, 2)
        return by_kernel.reshape(count, -1, blocks * block, width)[:, :, :height]

    def _windows(self, rows: Array, blocks: int) -> Array:
        """The overlapping matrices, one for each block, that lie in unfolded `rows`."""
        plane, row, _, _, item = rows.strides
        shape = (len(rows), blocks, self._band.shape[1], rows.shape[-1])
        line = row // (self._shifts[0] * self._shifts[1])
        return as_strided(rows, shape, (plane, row * self._block * self._node.stride[0], line, item))


class RowBands:
    """For one row of taps: a block of outputs is a stretch of the row times a band."""

    def __init__(self, node: Correlate, taps: Array, dtype: DType) -> None:
        self._node = node
        self._block = 16 if taps.shape[3] < 32 else 32
        band = _band(taps[:, 0, 0], self._block, node.stride[1], node.dilation[1], dtype)
        self._band = np.ascontiguousarray(band.swapaxes(1, 2))

    def __call__(self, planes: Array) -> Array:
        node, block = self._node, self._block
        kernels, span, _ = self._band.shape
        height, width = node.shape[3:]
        step = block * node.stride[1]
        planes = planes[:, 0, :: node.stride[0]]
        count, _, columns = planes.shape
        # BLAS needs matrix rows that do not overlap. In a lone signal, they are blocks that lie `phases` apart.
        phases = -(-width // block) if height > 1 else -(-span // step)
        lines = height if height > 1 else -(-width // (block * phases))
        blocks = phases if height > 1 else phases * lines
        needed = (blocks - 1) * step + span
        if needed <= columns and planes.dtype == self._band.dtype and planes.strides[2] == planes.itemsize:
            floats = planes
        else:
            floats = np.empty((count, height, max(needed, columns)), self._band.dtype)
            floats[..., :columns] = planes
            floats[..., columns:] = 0
        plane, row, item = floats.strides
        windows = as_strided(
            floats,
            (count, 1, phases, lines, span),
            (plane, 0, step * item, row if height > 1 else phases * step * item, item),
        )
        sums = np.empty((count, kernels, lines, phases, block), self._band.dtype)
        most = max(_SMALL_PRODUCT // (span * block), 32)
        for first in range(0, lines, most):
            part = slice(first, first + most)
            np.matmul(windows[..., part, :], self._band[:, None], out=sums[:, :, part].swapaxes(2, 3))
        return sums.reshape(count, kernels, height, -1)[..., :width]
