"""Defines the primitives whose every value comes from a window of rows and columns."""

import functools
from abc import abstractmethod
from collections.abc import Hashable, Iterator

import numpy as np

from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.taps import gain
from imgpipe.graph.types import CHANNEL, RESULT, Array, Span, Y, round_up
from imgpipe.messages.errors import counted

# A row of taps goes by FFT from this length on, unless its sums are integers: on a GPU, and on the CPU.
LONG_ROW, _VERY_LONG_ROW = 257, 600
# Columns may go by FFT if a kernel has _TALL rows and _MANY_TAPS taps, or else _LONG_COLUMN rows.
_TALL, _MANY_TAPS, _LONG_COLUMN = 5, 81, 129
# A float64 FFT gives sums of integers below this with an error far under 0.5, so rounding makes them exact.
EXACT_FOURIER_PEAK = 1 << 40
# Values of this size, such as a marker of -3.4e38, are kept apart in an FFT. It would spread their rounding error far
# beyond the windows that hold them.
WILD_FROM = 1e25
# A node's `key` holds up to this many taps by their values, and more by the identity of their array.
_KEYED_TAPS = 4096
# `details` lists up to this many taps one by one.
_SHOWN_TAPS = 64


@node_class
class Window(Node):
    """Computes each value from nearby rows and columns of its input, and adds no border.

    Pairs are (y, x). To slide along another axis, swap that with the rows.
    """

    stride: tuple[int, int]
    dilation: tuple[int, int]

    schedule = BY_STRIPS
    follows_size = True

    @property
    @abstractmethod
    def extent(self) -> tuple[int, int]:
        """Gives how many rows and columns of values it takes."""

    @property
    @abstractmethod
    def grain(self) -> tuple[int, int]:
        """Gives how many rows and columns of the result may be computed as one, as in a tile of an FFT.

        Rounding depends on where such tiles start, so cuts fall only on multiples of these sizes.
        """

    @property
    @abstractmethod
    def couples_channels(self) -> bool:
        """Tells whether all channels are computed together, from all of the input's."""

    @property
    def reach(self) -> tuple[int, int]:
        """Gives how far it reaches past its first row and column, with its dilation: (2, 2) for 3x3."""
        return (self.extent[0] - 1) * self.dilation[0], (self.extent[1] - 1) * self.dilation[1]

    @property
    def least_strip(self) -> tuple[int, int]:
        return self.grain

    def treats_alike(self, axis: int) -> bool:
        return super().treats_alike(axis) and not (axis == CHANNEL and self.couples_channels)

    def covering(self, axis: int, span: Span) -> Span:
        if axis == CHANNEL and self.couples_channels:
            return 0, self.shape.channels
        unit = self.grain[axis - Y] if axis >= Y else 1
        return span[0] - span[0] % unit, min(round_up(span[1], unit), self.shape[axis])

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis == CHANNEL and self.couples_channels:
            return self._aligned(axis, (0, self.inputs[0].shape.channels))
        if axis < Y:
            return self._aligned(axis, span)
        stride = self.stride[axis - Y]
        return [Need.along(self.inputs[0], axis, (span[0] * stride, (span[1] - 1) * stride + self.reach[axis - Y] + 1))]


@node_class
class Correlate(Window):
    """Cross-correlates its input with `taps` of shape (K kernels, C channels, rows, columns).

    If it `mixes`, it is a layer, in which C channels become K. Otherwise it is a bank: C is 1, and each result of the
    input becomes K results.
    """

    taps: Array
    mixes: bool
    uncut: tuple[int, ...]
    """Its height and width before any cut, for choices that change its rounding."""
    row_by_row: bool = False
    """Whether each row has to be computed by itself, as when rows are the frames of a live stream."""

    @property
    def extent(self) -> tuple[int, int]:
        return self.taps.shape[2], self.taps.shape[3]

    @property
    def couples_channels(self) -> bool:
        return self.mixes

    @functools.cached_property
    def peak(self) -> float:
        """Gives a bound on the size of any partial sum."""
        return max(self.inputs[0].range.peak, 1) * max(gain(self.taps), 1)

    @functools.cached_property
    def is_box(self) -> bool:
        """Tells whether it is one row or column of equal taps, whose sums cost the same at any length."""
        is_line = self.taps.size == max(self.extent) > 1 and self.dilation == (1, 1) and not self.row_by_row
        return is_line and bool((self.taps == self.taps.flat[0]).all())

    @property
    def _is_plain(self) -> bool:
        return self.stride == self.dilation == (1, 1) and not (self.mixes or self.is_box or self.row_by_row)

    @property
    def is_spectral(self) -> bool:
        """Tells whether its rows of taps are long enough for the CPU to use an FFT along every axis."""
        return self._is_plain and not self.exact and self.extent[1] >= _VERY_LONG_ROW

    @property
    def column_points(self) -> int:
        """Gives the length of the FFT down its columns, or 0 if it uses none."""
        rows, columns = self.extent
        is_large = rows >= _LONG_COLUMN or (rows >= _TALL and rows * columns >= _MANY_TAPS)
        # Half the height is enough: one transform takes two stretches of rows, as its real and imaginary parts.
        least = min(3 * rows, rows + 512, max(rows + self.uncut[0] // 2, 16))
        return _power_of_two(least) if is_large and self._is_plain and not self.is_spectral else 0

    @property
    def row_points(self) -> int:
        """Gives the length of a GPU's FFT along the rows, for a kernel that has `column_points`."""
        return min(max(_power_of_two(3 * self.extent[1]), 512), 2048)

    @property
    def grain(self) -> tuple[int, int]:
        rows, columns = self.extent
        if self.exact:
            return 1, 1
        if rows == 1:
            return 1, max(_power_of_two(2 * columns), 4096) if columns >= LONG_ROW else 1
        if self.is_spectral:
            return min(_power_of_two(4 * rows), 1024), _power_of_two(columns)
        if self.column_points:
            return 2 * (self.column_points - rows + 1), self.row_points - columns + 1 if columns > 1 else 1
        return rows if self.is_box else 1, 1

    @property
    def key(self) -> Hashable:
        taps = self.taps
        content = (taps.shape, taps.dtype, taps.tobytes()) if taps.size <= _KEYED_TAPS else id(taps)
        uncut = self.uncut if self.column_points else None
        return content, self.mixes, self.stride, self.dilation, uncut, self.row_by_row

    @property
    def cost(self) -> float:
        rows, columns = self.extent
        unless_box = 1000 if self.is_spectral else 40 + 2 * columns if self.column_points else rows * columns
        return float(self.shape.size * self.taps.shape[1]) * min(12 if self.is_box else unless_box, rows * columns)

    @property
    def reproducible(self) -> bool:
        return self.exact

    def details(self) -> Iterator[str]:
        taps, spacings = self.taps, (("stride", self.stride), ("dilation", self.dilation))
        count, channels, rows, columns = taps.shape
        head = f"taps {columns}x{rows}" + "".join(f", {name} {x},{y}" for name, (y, x) in spacings if x * y > 1)
        if taps.size <= _SHOWN_TAPS and not self.mixes:
            form = "{}" if self.exact else "{:.6g}"
            for kernel in taps[:, 0].tolist():
                yield f"{head}: " + ";".join(",".join(map(form.format, row)) for row in kernel)
        else:
            kernels = f"{channels} channels into {count}" if self.mixes else counted(count, "kernel")
            yield f"{head}: {kernels}, from {taps.min():.6g} to {taps.max():.6g}, sum {taps.sum(dtype=np.float64):.6g}"

    def covering(self, axis: int, span: Span) -> Span:
        """Widens a span of results to whole banks, since all kernels of a bank run together."""
        if axis != RESULT or self.mixes:
            return super().covering(axis, span)
        return span[0] - span[0] % len(self.taps), round_up(span[1], len(self.taps))

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis != RESULT or self.mixes:
            return super().needs(axis, span)
        return [Need.along(self.inputs[0], axis, (span[0] // len(self.taps), span[1] // len(self.taps)))]


def _power_of_two(least: int) -> int:
    """Rounds up to a power of two."""
    return 1 << (least - 1).bit_length()
