"""The compiled routines that take whole planes rather than rows. The tasks are those of kernels/cpu/wholes.h."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from imgpipe.backends.cpu import native
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.types import INT32, INT64, RESULT, Array, X, Y, ceil_div, spans
from imgpipe.tasks import stop_if_interrupted

_Task = tuple[int, ...]

# Fewer values than this are not worth another thread.
_VALUES_A_THREAD = 1 << 18
# Of each layer of spectra.
_BYTES_A_TASK = 1 << 15


def _run(function: Callable[[int, int, int], bool], tasks: Sequence[_Task], threads: int = 1) -> None:
    stop_if_interrupted()
    packed = np.array(tasks, INT64)
    if not function(packed.ctypes.data, len(tasks), threads):
        raise MemoryError


def _linking(band: Array, seeds: tuple[int, int], above: Array | None = None, below: Array | None = None) -> _Task:
    groups = (0 if each is None else each.ctypes.data for each in (above, below))
    return band.ctypes.data, *band.shape, band.strides[0], *seeds, *groups


def link_band(band: Array, above: Array | None, below: Array | None, threads: int) -> None:
    """Links one band of a frame, on one thread. Its rows have to be runs of memory."""
    _run(native.library().imgpipe_link, [_linking(band, (0, len(band)), above, below)])


def link(planes: Array, threads: int) -> None:
    """Links edges in place: first in bands side by side, and then those that cross between bands."""
    threads, height = min(threads, max(planes.size // _VALUES_A_THREAD, 1)), planes.shape[Y]
    each, function = [planes[place] for place in np.ndindex(planes.shape[:Y])], native.library().imgpipe_link
    bands = list(spans(height, ceil_div(height, ceil_div(2 * threads, len(each)) if threads > 1 else 1)))
    _run(function, [_linking(plane[top:end], (0, end - top)) for plane in each for top, end in bands], threads)
    _run(function, [_linking(plane, (top - 1, top + 1)) for plane in each for top, _ in bands[1:]])


def count(node: Histogram, values: Array, out: Array, threads: int) -> None:
    counts = np.zeros(node.shape, INT32)

    def counting(place: tuple[int, ...]) -> _Task:
        part = slice(place[Y] * node.length, (place[Y] + 1) * node.length)
        cell = values[place[:Y]][(..., part) if node.axis == X else part]
        last_bin = node.shape.width - 1
        return cell.ctypes.data, cell.itemsize, *cell.shape, *cell.strides, last_bin, counts[place].ctypes.data

    tasks = list(map(counting, np.ndindex(node.shape[:X])))
    _run(native.library().imgpipe_count, tasks, min(threads, values.size // _VALUES_A_THREAD))
    out[...] = counts


def _convolve_layers(spreads: bool, out: Array, spectra: Array, taps: Array, threads: int) -> None:
    """Contiguous spectra, with their layers along the results. kernels/cpu/layers.h says what is computed."""
    arrays = [each for array in (out, spectra, taps) for each in (array.ctypes.data, array.shape[RESULT])]
    layer_bytes = out[0, 0].nbytes
    tasks = [(*arrays, layer_bytes, *span, out.itemsize // 2, spreads) for span in spans(layer_bytes, _BYTES_A_TASK)]
    _run(native.library().imgpipe_convolve_layers, tasks, threads)


# What array functions can ask for by name. Each takes arrays, and then the number of threads.
ROUTINES: dict[str, Callable[..., None]] = {
    "link": link,
    "link band": link_band,
    "blur layers": functools.partial(_convolve_layers, False),
    "spread layers": functools.partial(_convolve_layers, True),
}
