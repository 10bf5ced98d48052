"""Defines the windows that are not one weighted sum: ranks, bilateral means, ridges, mosaics and tables."""

import functools
import math
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node, node_class
from imgpipe.graph.taps import gain, range_of_sums, signed_sums
from imgpipe.graph.types import (
    FLOAT32,
    FLOAT64,
    UINT8,
    Array,
    DType,
    Range,
    Span,
    X,
    Y,
    exact_type,
    is_integer,
    narrowest_type,
)
from imgpipe.graph.windows import Window

# What `Ridges` gives, beside 0.
WEAK, STRONG = 1, 255
# A longer table is known by its address, since comparing its bytes would take longer than planning anew.
_KEYED_ENTRIES = 4096
_Plain = TypeVar("_Plain", bound=Window)


def _made(
    kind: type[_Plain], node: Node, extent: tuple[int, ...], channels: int, dtype: DType, values: Range, *fields: Any
) -> _Plain:
    """Makes a window of this `extent`, with no stride or dilation. `fields` are those that its `kind` adds."""
    height, width = (size - count + 1 for size, count in zip(node.shape[Y:], extent, strict=True))
    shape = node.shape._replace(channels=channels, height=height, width=width)
    return kind((node,), build.checked(shape), dtype, values, (1, 1), (1, 1), *fields)


def disk(radius: int) -> Array:
    """Gives the square footprint that is true within `radius` of its centre."""
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return np.asarray(x * x + y * y <= radius * radius)


def runs(footprint: Array) -> list[list[int]]:
    """Gives the row, first column and end of each unbroken run in a footprint."""
    rows, columns = np.nonzero(np.diff(footprint, axis=1, prepend=False, append=False))
    return np.stack([rows[::2], columns[::2], columns[1::2]], 1).tolist()  # type: ignore[no-any-return]


@node_class
class Rank(Window):
    """Gives number `rank`, from 0, of the sorted values under the `footprint`. Any NaN among them gives NaN."""

    footprint: Array
    rank: int

    grain = (1, 1)
    couples_channels = False
    reproducible = True

    @classmethod
    def of(cls, node: Node, footprint: Array, rank: int) -> Node:
        """Makes the node, without the footprint's empty margins. A negative rank counts from the largest."""
        (top, left), (bottom, right) = (end(np.argwhere(footprint), 0).tolist() for end in (np.min, np.max))
        node = build.extend(node, (-left, right + 1 - footprint.shape[1], -top, bottom + 1 - footprint.shape[0]))
        tight = footprint[top : bottom + 1, left : right + 1]
        if tight.size == 1:
            return node
        return _made(
            cls, node, tight.shape, node.shape.channels, node.dtype, node.range, tight, rank % int(tight.sum())
        )

    @functools.cached_property
    def count(self) -> int:
        """Gives the number of values under the footprint."""
        return int(self.footprint.sum())

    @property
    def is_extreme(self) -> bool:
        """Tells whether it takes the least or the greatest value."""
        return self.rank in (0, self.count - 1)

    @property
    def bits(self) -> int:
        """Gives how many bits tell its values apart."""
        return int(self.range.high - self.range.low).bit_length() if self.exact else 8 * max(self.dtype.itemsize, 4)

    @property
    def extent(self) -> tuple[int, int]:
        return self.footprint.shape[0], self.footprint.shape[1]

    @property
    def key(self) -> Hashable:
        return self.extent, np.packbits(self.footprint).tobytes(), self.rank

    @property
    def cost(self) -> float:
        if self.is_extreme:
            return self.shape.size * (sum(self.extent) if self.footprint.all() else self.count)
        by_histogram = 1000 if self.bits <= 8 and self.footprint.all() else 200 * self.extent[0]
        return self.shape.size * min(
            self.count * min(self.bits, self.count / 6), by_histogram if self.bits <= 16 else 1e9
        )

    def details(self) -> Iterator[str]:
        which = {0: "least", self.count - 1: "greatest"}.get(self.rank, f"number {self.rank + 1}")
        yield f"{which} of {self.count} values in {self.extent[1]}x{self.extent[0]}"


@node_class
class Bilateral(Window):
    """Takes a mean over a disk, weighed by Gaussians of distance and of the channels' summed absolute differences."""

    radius: int
    sigma: float
    range_sigma: float

    grain = (1, 1)
    couples_channels = True
    reproducible = False

    @classmethod
    def of(cls, node: Node, radius: int, sigma: float, range_sigma: float, precision: DType) -> Node:
        """Makes the node. It computes in `precision`, or in float64 for that type or an extreme `range_sigma`."""
        is_moderate = 1e-15 < range_sigma < 1e15 and node.dtype != FLOAT64
        dtype, values = precision if is_moderate else FLOAT64, node.range
        return _made(
            cls,
            node,
            (2 * radius + 1,) * 2,
            node.shape.channels,
            dtype,
            build.fitted(values, dtype),
            radius,
            sigma,
            range_sigma,
        )

    @property
    def extent(self) -> tuple[int, int]:
        return 2 * self.radius + 1, 2 * self.radius + 1

    @property
    def places(self) -> Array:
        """Gives the row and column of each neighbour."""
        footprint = disk(self.radius)
        footprint[self.radius, self.radius] = False
        return np.argwhere(footprint)

    @property
    def exponents(self) -> Array:
        """Gives the factor for a squared difference, and then a term for each of the `places`.

        A neighbour's weight is 2 ** (factor x squared difference + its term).
        """
        squares = np.square(self.places - self.radius).sum(1) / max(self.sigma, 1e-3) ** 2
        return np.asarray(np.r_[min(max(self.range_sigma, 1e-150), 1e150) ** -2, squares] / (-2 * math.log(2)))

    @property
    def key(self) -> Hashable:
        return self.radius, self.sigma, self.range_sigma

    @property
    def cost(self) -> float:
        return self.inputs[0].shape.size * 3 * self.radius**2 * (4 + 12 / self.shape.channels)

    def details(self) -> Iterator[str]:
        yield f"a disk of radius {self.radius}, sigma {self.sigma:.6g}, range sigma {self.range_sigma:.6g}"


@node_class
class Ridges(Window):
    """Marks Canny's candidates: where Sobel's gradient is steepest along its own direction, and above a level.

    It takes one channel. The `levels` for WEAK and STRONG are of |X| + |Y|, or of X^2 + Y^2 if it takes `squares`.
    """

    levels: tuple[float, float]
    squares: bool
    ends: tuple[bool, ...]
    """Whether the frame ends on its left, right, top and bottom. Gradients beyond that count as 0."""

    grain = (1, 1)
    couples_channels = False
    extent = (5, 5)

    @classmethod
    def of(cls, node: Node, levels: tuple[float, float], squares: bool) -> Node:
        return _made(cls, node, (5, 5), node.shape.channels, UINT8, Range(0, STRONG), levels, squares, (True,) * 4)

    @property
    def real(self) -> DType:
        """Gives the float type that it computes in. For bytes, float32 is exact."""
        inner = self.inputs[0]
        if inner.exact:
            return FLOAT32 if inner.range.peak <= 255 and inner.range.high - inner.range.low <= 255 else FLOAT64
        return FLOAT32 if inner.dtype == FLOAT32 and inner.range.peak < 1e15 else FLOAT64

    @property
    def reproducible(self) -> bool:
        return self.inputs[0].exact and self.inputs[0].range.peak < 1 << 50

    @property
    def key(self) -> Hashable:
        return self.levels, self.squares, self.ends

    @property
    def cost(self) -> float:
        return self.shape.size * 25 * self.real.itemsize

    def details(self) -> Iterator[str]:
        yield "ridges of the gradient"

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        ends, first = list(self.ends), 0 if axis == X else 2
        if axis >= Y:
            ends[first] &= span[0] == 0
            ends[first + 1] &= span[1] == self.shape[axis]
        return self._resized(axis, span, pieces, ends=tuple(ends))


@node_class
class Mosaic(Window):
    """Makes 3 channels of one by weighted sums. `taps` is (2, 2, 3, R, S): for even and odd rows and columns.

    A tap of zero takes no part.
    """

    taps: Array

    grain = (2, 2)
    couples_channels = True

    @classmethod
    def of(cls, node: Node, taps: Array, precision: DType) -> Node:
        """Makes the node. It is exact for integer taps on an integer node."""
        values = range_of_sums(node.range, signed_sums(taps.reshape(12, -1)))
        is_exact = node.exact and is_integer(taps.dtype)
        dtype = exact_type(values.join(node.range)) if is_exact else build.float_type(values, precision)
        return _made(cls, node, taps.shape[3:], 3, dtype, build.fitted(values, dtype), taps)

    def mixed(self, matrix: Array, precision: DType) -> Node | None:
        """Gives one mosaic that also mixes the colours by a 3x3 matrix, which spares a pass.

        It gives None if that would be less exact.
        """
        is_moderate = 1e-6 < np.abs(matrix).max() < 1e6 and self.peak < 1 << 40
        if matrix.shape != (3, 3) or not self.exact or not is_moderate:
            return None
        return self.of(self.inputs[0], np.einsum("kc,yxcrs->yxkrs", matrix, self.taps), precision)

    @property
    def extent(self) -> tuple[int, int]:
        return self.taps.shape[3], self.taps.shape[4]

    @property
    def peak(self) -> float:
        """Gives a bound on the size of any partial sum."""
        return max(self.inputs[0].range.peak, 1) * gain(self.taps.reshape(12, -1))

    @property
    def reproducible(self) -> bool:
        return self.exact

    @property
    def key(self) -> Hashable:
        return self.taps.shape, self.taps.tobytes()

    @property
    def cost(self) -> float:
        return self.shape.size * 3 * self.extent[0]

    def details(self) -> Iterator[str]:
        yield f"taps {self.extent[1]}x{self.extent[0]} for each colour and each place in the mosaic"


@node_class
class Lookup(Window):
    """Replaces each value by `table[column, value]`.

    Of several columns, each makes a channel: from the input's own, or from its only one.
    """

    table: Array

    grain = extent = (1, 1)
    reproducible = True

    @classmethod
    def of(cls, index: Node, table: Array) -> Node:
        """Makes the node. All values of `index` have to lie within the table."""
        finite = table[np.isfinite(table)]
        values = Range(finite.min().item(), finite.max().item(), finite.size == table.size)
        table = table.astype(narrowest_type(values)) if is_integer(table.dtype) and values.peak < 1 << 62 else table
        index = build.cast(index, narrowest_type(index.range))
        return _made(cls, index, (1, 1), max(len(table), index.shape.channels), table.dtype, values, table)

    @property
    def couples_channels(self) -> bool:
        return len(self.table) > 1

    @property
    def key(self) -> Hashable:
        table = self.table
        return (table.shape, table.dtype, table.tobytes()) if table.size <= _KEYED_ENTRIES else id(table)

    @property
    def cost(self) -> float:
        return self.shape.size * 16

    def details(self) -> Iterator[str]:
        yield f"a table of {self.table.shape[1]} entries"
