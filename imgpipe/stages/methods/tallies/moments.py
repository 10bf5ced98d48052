"""Counts, extremes and sums of groups of values, in a form that can be merged without losing their spread."""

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
# Parts wait until they have so many more entries than the last merge left.
_MOST_WAITING = 1 << 20


class Coding(NamedTuple):
    """How an image's values reach the host, as integers of up to 64 bits that are the same on every device."""

    real: DType | None
    """The type of floats, which travel as their keys."""
    offset: int
    """What was taken from integers, so that the largest unsigned ones fit."""
    scale: tuple[float, int]
    """The factor and the divisor that the image keeps aside."""

    @classmethod
    def of(cls, image: Image) -> tuple["Coding", Node]:
        """Also gives the values whose sums and extremes are to be taken."""
        node, scale = image.node, (2.0**image.exponent, image.denominator)
        if node.exact and type_range(INT64).holds(node.range):
            return cls(None, 0, scale), node
        if node.exact and type_range(np.dtype(np.uint64)).holds(node.range):
            return cls(None, 1 << 63, scale), build.saturate(build.apply("sub", node, build.scalar(1 << 63)), INT64)
        node = build.cast(node, FLOAT64 if node.exact else max(node.dtype, np.dtype(np.float32)))
        return cls(node.dtype, 0, scale), node

    def decoded(self, words: Array) -> Array:
        """As int64 or float64, still without the offset and the scale."""
        return words.astype(INT64, copy=False) if self.real is None else floats_of(words, self.real)

    def true(self, values: Array) -> Array:
        values = values.view(np.uint64) + np.uint64(self.offset) if self.offset else values
        return self.scaled(values)

    def scaled(self, values: Array) -> Array:
        return values if self.scale == (1, 1) else values * self.scale[0] / float(self.scale[1])


def as_words(node: Node) -> Node:
    return build.saturate(keys.keys(node), INT64)


def floats_of(words: Array, dtype: DType = FLOAT64) -> Array:
    """The reverse of `keys.keys`, as float64."""
    whole = words.astype(f"i{dtype.itemsize}")
    return np.where(whole < 0, whole ^ np.iinfo(whole.dtype).max, whole).view(dtype).astype(FLOAT64, copy=False)


def differences(values: Array, lows: Array) -> Array:
    """As float64. Those of the widest integers do not fit a signed one."""
    with np.errstate(all="ignore"):
        apart = values - lows
    return np.asarray(apart if apart.dtype.kind == "f" else apart.view(np.uint64).astype(FLOAT64))


class Moments(NamedTuple):
    """Each array has an entry for each part of a group, along its last axis."""

    groups: Array
    """The number of its group."""
    low: Array
    high: Array
    powers: Array
    """The sums of value - low, and of its square. Those of the values themselves would lose a small spread."""
    sums: Array
    """The count of values, and that of missing ones."""

    @classmethod
    def joined(cls, parts: Sequence["Moments"]) -> "Moments":
        return cls(*(np.concatenate(field, -1) for field in zip(*parts, strict=True)))

    def merged(self) -> "Moments":
        """With one entry for each group, in order."""
        if not self.low.size:
            return self
        order = np.argsort(self.groups, kind="stable")
        groups, low, high, (first, second), sums = (field.take(order, -1) for field in self)
        starts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
        lowest, count = np.fmin.reduceat(low, starts), sums[0]
        shift = np.where(count > 0, differences(low, lowest[groups[starts].searchsorted(groups)]), 0)
        with np.errstate(all="ignore"):
            powers = np.add.reduceat([first + count * shift, second + (2 * first + count * shift) * shift], starts, -1)
        return Moments(
            groups[starts],
            lowest,
            np.fmax.reduceat(high, starts),
            powers,
            np.add.reduceat(sums, starts, -1),
        )

    def columns(self, coding: Coding) -> list[Array]:
        """Those of `NAMES`."""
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
        self._parts: dict[tuple[int, ...], Moments] = {}
        self._entries, self._most_entries = 0, _MOST_WAITING

    @abstractmethod
    def moments_of(self, box: Box, values: Array) -> Moments: ...

    @abstractmethod
    def columns_of(self, total: Moments) -> Columns:
        """Gives the rows of groups that are complete."""

    def add(self, device: ArrayDevice, host: ArrayDevice, box: Box, values: Array) -> None:
        moments = self.moments_of(box, values).merged()
        with self._lock:
            self._parts[tuple(part.start for part in box)] = moments
            self._entries += moments.low.size
            if self._entries > self._most_entries:
                self._parts = {(): (total := self._total())}
                self._entries, self._most_entries = total.low.size, 2 * total.low.size + _MOST_WAITING

    def records(self, host: ArrayDevice, names: tuple[str, ...]) -> Array:
        return records_of(names, self.columns_of(self._total()))

    def _total(self) -> Moments:
        parts = [self._parts.pop(place) for place in sorted(self._parts)]
        return parts[0] if len(parts) == 1 else Moments.joined(parts).merged()
