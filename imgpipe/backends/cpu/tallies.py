"""Runs the work of kernels/cpu/tallies.h, which measures objects and merges the tallies of their pieces."""

import numpy as np

from imgpipe.backends.cpu import native
from imgpipe.graph.tallies import Gauge, Words
from imgpipe.graph.types import FLOAT64, INT64, UINT8, Array, Y, ceil_div

_OBJECTS_A_PIECE = 1 << 12


def tally(
    tallies: Array, outcome: Array, words: Array, frames: Array, places: Array, kind: Words, capacity: int, threads: int
) -> None:
    """Measures one strip on one thread. graph/tallies.py describes the arrays."""
    slots, numbers = np.zeros(places.size * capacity, INT64), np.empty(places.size * capacity, INT64)
    outcome[...] = 0
    addresses = (each.ctypes.data for each in (tallies, outcome, frames, places, slots))
    job = [*native.view_of(words), *addresses, tallies.shape[Y], places.size, capacity, *kind, numbers.ctypes.data]
    native.run_tasks("tally objects", words.dtype, np.array(job, INT64), 1, 1)


def merge(
    work: str,
    out: Array,
    tallies: Array,
    order: Array,
    starts: Array,
    kind: Words,
    sizes: tuple[int, ...],
    is_deep: bool,
    is_shifted: bool,
    gauge: Gauge | None,
    threads: int,
) -> None:
    """Fills each row of `out` from one object's tallies. `Merging` says what the arguments are."""
    axes = np.array(sizes, INT64)
    reals = np.hstack(gauge or (0,), dtype=FLOAT64)
    addresses = (each.ctypes.data for each in (out, tallies, order, starts))
    job = [*addresses, len(out), _OBJECTS_A_PIECE, kind.base, kind.real_bytes, kind.shape_axes]
    job += [axes.ctypes.data, len(axes), is_deep, is_shifted, out.shape[1], reals.ctypes.data]
    native.run_tasks(work, UINT8, np.array(job, INT64), ceil_div(len(out), _OBJECTS_A_PIECE), threads)
