"""Histograms and linked edges, which take whole planes."""

import numpy as np

from imgpipe.backends.cpu import native
from imgpipe.graph.types import INT32, Array, X, Y, ceil_div, spans
from imgpipe.graph.wholes import Histogram
from imgpipe.tasks import for_each, stop_if_interrupted

# Fewer values than this are not worth another thread.
_VALUES_A_THREAD = 1 << 20


def link_band(band: Array, seeds: tuple[int, int], above: Array | None = None, below: Array | None = None) -> None:
    """As `imgpipe_link` of kernels/cpu/wholes.h, for rows that are runs of memory."""
    stop_if_interrupted()
    groups = (None if each is None else each.ctypes.data for each in (above, below))
    if not native.library().imgpipe_link(band.ctypes.data, *band.shape, band.strides[0], *seeds, *groups):
        raise MemoryError


def link(planes: Array, threads: int) -> None:
    """In place: bands side by side, and then the edges that cross between them."""
    threads, height = min(threads, max(planes.size // _VALUES_A_THREAD, 1)), planes.shape[Y]
    places = list(np.ndindex(planes.shape[:Y]))
    bands = list(spans(height, ceil_div(height, ceil_div(4 * threads, len(places)) if threads > 1 else 1)))
    tasks = (planes[place][top:bottom] for place in places for top, bottom in bands)
    for_each(lambda band: link_band(band, (0, len(band))), tasks, threads)
    for place in places:
        for top, _ in bands[1:]:
            link_band(planes[place], (top - 1, top + 1))


def count(node: Histogram, values: Array, out: Array, threads: int) -> None:
    def one(place: tuple[int, ...]) -> None:
        part = slice(place[Y] * node.length, (place[Y] + 1) * node.length)
        cell, counts = values[place[:Y]][(..., part) if node.axis == X else part], np.zeros(node.shape.width, INT32)
        native.library().imgpipe_count(cell.ctypes.data, cell.itemsize, *cell.shape, *cell.strides, counts.ctypes.data)
        out[place] = counts

    for_each(one, np.ndindex(node.shape[:X]), min(threads, values.size // _VALUES_A_THREAD))
