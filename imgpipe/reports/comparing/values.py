"""Counts the values of a pair that differ, and finds the first and the worst of them."""

import math
from typing import Any

import numpy as np

from imgpipe.graph.types import FRAME, Array, X, Y, spans
from imgpipe.reports.comparing.pairs import Patch
from imgpipe.reports.comparing.tolerance import Tolerance, distance, ulps_apart
from imgpipe.reports.inspection import json_number

# So many values stay in the cache as float64.
_CACHED_VALUES = 1 << 15


def differences(patch: Patch, tolerance: Tolerance) -> tuple[Array, Array]:
    """Gives the distance of each value that can be measured, and tells which differ. An unknown word always does."""
    gap = distance(patch.a, patch.b)
    differs = tolerance.is_exceeded(patch.a, patch.b, gap)
    if (is_measurable := patch.is_measurable) is None:
        return gap, differs
    differs |= ~is_measurable
    return np.where(is_measurable, gap, 0), differs if patch.is_wanted is None else differs & patch.is_wanted


class Tally:
    """Adds up what the patches so far have shown: how many values differ, by how much, and the first and the worst."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self.compared = self.differing = self.unknown = 0
        self._squares = 0.0
        self.peak = 0.0
        """The size of the first input's largest finite value."""
        self.most_ulps: float = 0
        self.first: dict[str, Any] | None = None
        self.worst: dict[str, Any] | None = None

    def add(self, patch: Patch) -> Array | None:
        """Takes the next patch, and tells which of its values differ, if any does."""
        is_measurable, wanted = patch.is_measurable, _count(patch.is_wanted, patch)
        unknown = wanted - _count(is_measurable, patch)
        self.compared, self.unknown = self.compared + wanted, self.unknown + unknown
        self.peak = max(self.peak, _peak(patch.a))
        if not unknown and np.array_equal(patch.a, patch.b):
            return None
        gap, differs = differences(patch, self._tolerance)
        self._squares += _sum_of_squares(gap)
        if self._tolerance.ulps is not None:
            self.most_ulps = max(self.most_ulps, np.where(gap, ulps_apart(patch.a, patch.b), 0).max().item())
        if not (count := int(np.count_nonzero(differs))):
            return None
        self.differing += count
        self.first = self.first or _place(patch, gap, int(differs.argmax()))
        at = int(gap.argmax())
        if not differs.flat[at]:  # that one is tolerated
            at = int(np.where(differs, gap, -1.0).argmax())
        if self.worst is None or gap.flat[at] > float(self.worst["difference"] or 0):
            self.worst = _place(patch, gap, at)
        return differs

    def psnr(self, white: float) -> float:
        """Gives the PSNR of the values that are known on both sides."""
        if self.compared == self.unknown:
            return math.nan
        if not self._squares:
            return math.inf
        if self._squares == math.inf or not white:
            return -math.inf
        return 20 * math.log10(white) - 10 * (math.log10(self._squares) - math.log10(self.compared - self.unknown))


def _count(flags: Array | None, patch: Patch) -> int:
    """Counts the flags that are set. None stands for all of the patch's values."""
    return patch.a.size if flags is None else int(np.count_nonzero(flags))


def _peak(values: Array) -> float:
    """Gives the size of the largest finite value."""
    largest = max(abs(float(values.min())), abs(float(values.max())))
    return largest if math.isfinite(largest) else float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _sum_of_squares(gap: Array) -> float:
    flat = gap.ravel("K")
    pieces = (flat[start:stop].astype(np.float64, copy=False) for start, stop in spans(len(flat), _CACHED_VALUES))
    with np.errstate(over="ignore"):
        return sum(float(piece @ piece) for piece in pieces)


def _place(patch: Patch, gap: Array, flat_index: int) -> dict[str, Any]:
    """Describes one value of both inputs. An unknown word is x, and has no difference."""
    at = frame, y, x, channel = tuple(map(int, np.unravel_index(flat_index, gap.shape)))
    box = patch.box
    a, b = (
        json_number(values[at].item()) if is_known is None or is_known[at] else "x"
        for values, is_known in ((patch.a, patch.is_known_in_a), (patch.b, patch.is_known_in_b))
    )
    place = {"frame": box[FRAME].start + frame, "x": box[X].start + x, "y": box[Y].start + y, "channel": channel}
    return place | {"a": a, "b": b, "difference": None if "x" in (a, b) else json_number(float(gap[at]))}
