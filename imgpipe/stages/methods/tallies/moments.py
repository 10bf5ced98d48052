"""Holds counts, extremes and sums of sets of values, in a form that can be merged without losing their spread."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node
from imgpipe.graph.tables import Columns, Summary, records_of
from imgpipe.graph.types import FLOAT64, INT64, Array, Box, DType, type_range
from imgpipe.toolkit.image import Image

NAMES = ("count", "missing", "min", "max", "mean", "std")
# The strips' moments wait until they have this many more entries than the last merge left.
_MOST_WAITING = 1 << 20


class Coding(NamedTuple):
    """Says how an image's values reach the host, as integers of up to 64 bits that are the same on every device."""

    real: DType | None
    """The type of floats, which travel as their keys, or None for whole numbers."""
    offset: int
    """What was taken from integers, so that the largest unsigned ones fit."""
    scale: tuple[float, int]
    """The factor and the divisor that the image keeps aside."""

    @classmethod
    def of(cls, image: Image) -> tuple["Coding", Node]:
        """Gives an image's coding, and the values whose sums and extremes are to be taken."""
        node, scale = image.node, (2.0**image.exponent, image.denominator)
        if node.exact and type_range(INT64).holds(node.range):
            return cls(None, 0, scale), node
        if node.exact and type_range(np.dtype(np.uint64)).holds(node.range):
            return cls(None, 1 << 63, scale), build.saturate(build.apply("sub", node, build.scalar(1 << 63)), INT64)
        node = build.cast(node, FLOAT64 if node.exact else max(node.dtype, np.dtype(np.float32)))
        return cls(node.dtype, 0, scale), node

    def decoded(self, words: Array) -> Array:
        """Turns words into int64 or float64, still without the offset and the scale."""
        return words.astype(INT64, copy=False) if self.real is None else floats_of(words, self.real)

    def true(self, values: Array) -> Array:
        """Gives decoded values as the image has them: with the offset put back, and scaled."""
        values = values.view(np.uint64) + np.uint64(self.offset) if self.offset else values
        return self.scaled(values)

    def scaled(self, values: Array) -> Array:
        """Applies the factor and the divisor that the image keeps aside."""
        return values if self.scale == (1, 1) else values * self.scale[0] / float(self.scale[1])


def as_words(node: Node) -> Node:
    """Gives a node's values as int64: whole numbers as they are, and floats as their keys."""
    return build.saturate(keys.keys(node), INT64)


def floats_of(words: Array, dtype: DType = FLOAT64) -> Array:
    """Turns the keys of floats of this type back into values, as float64. It is the reverse of `keys.keys`."""
    whole = words.astype(f"i{dtype.itemsize}")
    return np.where(whole < 0, whole ^ np.iinfo(whole.dtype).max, whole).view(dtype).astype(FLOAT64, copy=False)


def differences(values: Array, lows: Array) -> Array:
    """Gives values - lows as float64, also for the widest integers, whose differences do not fit int64."""
    with np.errstate(all="ignore"):
        apart = values - lows
    return np.asarray(apart if apart.dtype.kind == "f" else apart.view(np.uint64).astype(FLOAT64))


class Moments(NamedTuple):
    """Holds the count, extremes and sums of some pieces of an image. Each array's last axis runs over the pieces."""

    rows: Array
    """The number of the table's row that each piece belongs to."""
    low: Array
    high: Array
    powers: Array
    """The sums of value - low, and of its square. Those of the values themselves would lose a small spread."""
    sums: Array
    """The count of values, and that of missing ones."""

    @classmethod
    def joined(cls, several: Sequence["Moments"]) -> "Moments":
        """Gives the entries of several, one after the other."""
        return cls(*(np.concatenate(field, -1) for field in zip(*several, strict=True)))

    def merged(self) -> "Moments":
        """Merges the entries that are for the same row, and gives them in the order of their rows."""
        if not self.low.size:
            return self
        order = np.argsort(self.rows, kind="stable")
        rows, low, high, (first, second), sums = (field.take(order, -1) for field in self)
        starts = np.flatnonzero(np.concatenate([[True], rows[1:] != rows[:-1]]))
        lowest, count = np.fmin.reduceat(low, starts), sums[0]
        shift = np.where(count > 0, differences(low, lowest[rows[starts].searchsorted(rows)]), 0)
        with np.errstate(all="ignore"):
            powers = np.add.reduceat([first + count * shift, second + (2 * first + count * shift) * shift], starts, -1)
        return Moments(
            rows[starts],
            lowest,
            np.fmax.reduceat(high, starts),
            powers,
            np.add.reduceat(sums, starts, -1),
        )

    def columns(self, coding: Coding) -> list[Array]:
        """Gives the columns that `NAMES` lists."""
        (first, second), (count, missing) = self.powers, self.sums
        low = self.low.astype(FLOAT64) if not coding.offset else coding._replace(scale=(1, 1)).true(self.low) * 1.0
        with np.errstate(all="ignore"):
            # Whole numbers are divided only once, so that their mean is correctly rounded.
            mean = (low * count + first) / count if coding.real is None else low + first / count
            spread = np.sqrt(np.maximum(second - first * (first / count), 0) / count)
            is_infinite = np.isinf(self.low) | np.isinf(self.high)
            mean, spread = np.where(is_infinite, low + self.high, mean), np.where(is_infinite, np.nan, spread)
            return [count, missing, coding.true(self.low), coding.true(self.high), *map(coding.scaled, (mean, spread))]


class Tally(Summary):
    """Merges the moments of strips, in the order of their boxes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[tuple[int, ...], Moments] = {}
        self._entries, self._most_entries = 0, _MOST_WAITING

    @abstractmethod
    def moments_of(self, box: Box, values: Array) -> Moments:
        """Gives the moments in the words that the device has made for one box."""

    @abstractmethod
    def columns_of(self, total: Moments) -> Columns:
        """Gives the table's columns, from moments that have one entry for each row."""

    def add(self, device: ArrayDevice, host: ArrayDevice, box: Box, values: Array) -> None:
        moments = self.moments_of(box, values).merged()
        with self._lock:
            self._waiting[tuple(span.start for span in box)] = moments
            self._entries += moments.low.size
            if self._entries > self._most_entries:
                self._waiting = {(): (total := self._total())}
                self._entries, self._most_entries = total.low.size, 2 * total.low.size + _MOST_WAITING

    def records(self, host: ArrayDevice, names: tuple[str, ...]) -> Array:
        return records_of(names, self.columns_of(self._total()))

    def _total(self) -> Moments:
        waiting = [self._waiting.pop(place) for place in sorted(self._waiting)]
        return waiting[0] if len(waiting) == 1 else Moments.joined(waiting).merged()
