"""Runs the floods of kernels/cpu/floods.h. Arrays are contiguous, and if `is_deep` their channels are layers."""

import math
from typing import Any, NamedTuple

import numpy as np

from imgpipe.backends.cpu import native
from imgpipe.graph.types import CHANNEL, INT64, Array, Span, X, Y, ceil_div

_VALUES_A_THREAD = 1 << 16
# A thinner band would be mostly seams, which one thread floods.
_FEWEST_LAYERS = 4
# The library compiles these for the type of what they change, and all other work for that of the levels.
_ON_LABELS = "flood labels", "follow downhill"


class _Job(NamedTuple):
    """Names one piece of the kernel's work, with its arrays in the order of the fields of `Flooding`."""

    name: str
    arrays: tuple[Array, ...]
    is_deep: bool
    diagonal: bool
    tiles: int = 0
    """The address of a `FloodedTiles` if the arrays have a frame for each tile, and otherwise 0."""

    @property
    def rows(self) -> int:
        return math.prod(self.arrays[0].shape[:X])

    def run(
        self, own: Span, band_rows: int, *, threads: int = 1, is_alone: bool = False, seam_rows: int | None = None
    ) -> int:
        """Runs on each band of the `own` rows, or from the seams of bands of `seam_rows`.

        Gives the least key that it has changed.
        """
        state, ground, *others = self.arrays
        addresses = [each.ctypes.data for each in self.arrays] + [0] * (2 - len(others))
        seed_bytes, layers = others[0].itemsize if others else 0, state.shape[CHANNEL] if self.is_deep else 1
        grid = self.rows, state.shape[X], state.shape[Y], layers, self.diagonal
        bands = *own, band_rows, is_alone, seam_rows is None, seam_rows or 0
        fields = np.array([*addresses, seed_bytes, *grid, *bands, self.tiles, -1, False], INT64)
        dtype = np.dtype(f"u{state.itemsize}") if self.name in _ON_LABELS else ground.dtype
        native.run_tasks(self.name, dtype, fields, ceil_div(own[1] - own[0], band_rows), threads)
        least_changed, is_out_of_memory = fields[-2:].view(np.uint64).tolist()
        if is_out_of_memory:
            raise MemoryError
        return int(least_changed)

    def run_in_bands(self, threads: int) -> int:
        """Runs on a band for each thread, each by itself. Gives the rows of a band."""
        state = self.arrays[0]
        threads = max(min(threads, state.size // _VALUES_A_THREAD), 1)
        band_rows = max(ceil_div(self.rows, threads), _FEWEST_LAYERS * state.shape[Y] if self.is_deep else 1)
        self.run((0, self.rows), band_rows, threads=threads, is_alone=True)
        return band_rows

    def flood(self, threads: int) -> None:
        """Floods each band by itself, and then all rows from the seams between the bands."""
        band_rows = self.run_in_bands(threads)
        if band_rows < self.rows:
            self.run((0, self.rows), self.rows, seam_rows=band_rows)


def flood_levels(levels: Array, values: Array, starts: Array, is_deep: bool, diagonal: bool, threads: int) -> None:
    """Fills `levels` with the level at which a flood from `starts` reaches each pixel of the ground `values`."""
    levels[...] = starts
    _Job("flood levels", (levels, values), is_deep, diagonal).flood(threads)


def count_steps(
    steps: Array,
    levels: Array,
    seeds: Array,
    queue: Array,
    front: Array,
    is_deep: bool,
    diagonal: bool,
    is_first: bool,
    threads: int,
) -> None:
    """Counts all steps in one call, so it leaves the `front` empty and has no use for the `queue`."""
    _Job("start steps", (steps, levels, seeds), is_deep, diagonal).run_in_bands(threads)
    _Job("flood steps", (steps, levels), is_deep, diagonal).flood(threads)
    front[...] = 0


def label_basins(
    labels: Array, levels: Array, seeds: Array, steps: Array, is_deep: bool, diagonal: bool, threads: int
) -> None:
    """Fills `labels` with the label of the seed that each pixel's way downhill ends at."""
    downhill = np.empty(labels.shape, np.uint8)
    _Job("find downhill", (downhill, levels, seeds, steps), is_deep, diagonal).run_in_bands(threads)
    labels[...] = seeds
    _Job("follow downhill", (labels, downhill), is_deep, diagonal).run_in_bands(threads)


def on_band(least: Array, *arguments: Any) -> None:
    """Runs named work on some rows, which look at all others. `least` gets the least key that its queue has changed."""
    *arrays, name, is_deep, diagonal, own, band_rows, is_new, _ = arguments
    least[0] = _Job(name, tuple(arrays), is_deep, diagonal).run(own, band_rows, seam_rows=None if is_new else band_rows)


def on_tiles(tiles: Array, *arguments: Any) -> None:
    """Goes on with a flood of arrays that have a frame for each tile, until it has touched `most` of those."""
    *arrays, name, is_deep, diagonal, counts, most, _ = arguments
    fields = np.array([tiles.ctypes.data, len(tiles), *counts, *arrays[0].shape[CHANNEL:], most], INT64)
    _Job(name, tuple(arrays), is_deep, diagonal, fields.ctypes.data).run((0, 1), 1)
