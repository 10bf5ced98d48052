"""Runs the work of kernels/cpu/labels.h, which numbers objects and links Canny's edges."""

import math

import numpy as np

from imgpipe.backends.cpu import native
from imgpipe.graph.types import CHANNEL, INT64, UINT8, Array, X, Y, ceil_div, type_range
from imgpipe.messages.errors import DataError

_VALUES_A_THREAD = 1 << 18
_BANDS_A_THREAD = 4
_NO_LIMIT = int(type_range(INT64).high)


def link(ridges: Array, threads: int) -> None:
    """Keeps the weak ridges that are connected to a strong one, and clears the others, in place."""
    _run(ridges, ridges, layers=1, diagonal=True, weights=(1, _NO_LIMIT), threads=threads)


def label(out: Array, mask: Array, is_deep: bool, diagonal: bool, areas: tuple[int, int] | None, threads: int) -> None:
    """Numbers the connected objects of a mask in `out`.

    If it `is_deep`, channels are the layers of a volume. `areas` are the least and greatest of an object that is kept.
    """
    held = out if out.strides[X] == out.itemsize or out.shape[X] == 1 else np.empty(out.shape, out.dtype)
    mask = mask if mask.strides[X] == 1 else np.ascontiguousarray(mask)
    _run(held, mask, mask.shape[CHANNEL] if is_deep else 1, diagonal, areas, threads)
    if held is not out:
        out[...] = held


def _run(out: Array, mask: Array, layers: int, diagonal: bool, weights: tuple[int, int] | None, threads: int) -> None:
    """Finds the runs of each row, unites those that touch, and paints them. If `out` is `mask`, it links ridges."""
    rows, words = math.prod(mask.shape[:X]), mask.shape[X] // 64 + 1
    threads = max(min(threads, mask.size // _VALUES_A_THREAD), 1)
    # Rows whose neighbours lie in another band are left to one thread, and in a volume those are a whole layer.
    band_rows = max(ceil_div(rows, threads * _BANDS_A_THREAD), 8 * mask.shape[Y] if layers > 1 else 1)
    bits, first_runs, bands = np.empty(rows * words, np.uint64), np.zeros(rows + 1, INT64), ceil_div(rows, band_rows)

    def job(*of_runs: Array | None) -> Array:
        addresses = (0 if each is None else each.ctypes.data for each in (bits, first_runs, *of_runs))
        options = rows, words, band_rows, layers, diagonal, *(weights or (0, 0)), out is mask
        return np.array([*native.view_of(mask), *native.view_of(out), *addresses, *options], INT64)

    native.run_tasks("count runs", UINT8, job(None, None, None), bands, threads)
    count = int(np.cumsum(first_runs, out=first_runs)[-1])
    if max(count, mask.shape[X]) >= 1 << 32:
        raise DataError("the mask has more than 2^32 runs, or a row that long; crop it")
    of_runs = np.empty((count + 1, 2), np.uint32), np.empty(count, np.uint32), weights and np.empty(count, INT64)
    painting = [("paint strong", bands)] if out is mask else [("number objects", 1), ("paint numbers", bands)]
    for work, tasks in (("unite runs", bands), ("unite bands", 1), *painting):
        native.run_tasks(work, UINT8, job(*of_runs), tasks, threads)
