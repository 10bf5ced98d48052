"""Calls the library's routines that take whole planes rather than rows, and lists those that array functions use."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from imgpipe.backends.cpu import floods, labels, native, tallies
from imgpipe.graph.cells import ByCells, CellMoments
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.sorting import Sorted
from imgpipe.graph.tiles import TileCounts, TileCurves
from imgpipe.graph.types import (
    CHANNEL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    INT128,
    RESULT,
    UINT8,
    Array,
    DType,
    X,
    Y,
    ceil_div,
    spans,
    type_range,
)
from imgpipe.machine.tasks import stop_if_interrupted

_Piece = tuple[int, ...]

# Fewer values than this are not worth another thread.
_VALUES_A_THREAD = 1 << 18
# A band, which one thread takes, has about this many values. Lines that lie side by side in memory share its
# cache lines.
_VALUES_A_BAND, _FEWEST_LINES = 1 << 16, 16
# A thread takes this many bytes of each layer of spectra at a time.
_BYTES_A_PIECE = 1 << 15
# Values are sorted in a core's first cache, in rows of a few of the widest vectors. Rows of this many pixels fill one.
_SORTED_BYTES, _VECTOR_BYTES, _MOST_VECTORS, _WIDE = 1 << 15, 64, 16, 64
_SORTED_AS = {"i1": np.dtype(np.int16), "u4": INT64, "u8": INT128}


def _run(function: Callable[[int, int, int], bool], pieces: Sequence[_Piece], threads: int = 1) -> None:
    """Calls a function of the library with a table of integers, which has a row for each piece of its work."""
    stop_if_interrupted()
    packed = np.array(pieces, INT64)
    if not function(packed.ctypes.data, len(pieces), threads):
        raise MemoryError


def count(node: Histogram, values: Array, out: Array, threads: int) -> None:
    """Fills `out` with the histogram of each cell of `values`."""
    counts = np.zeros(node.shape, INT32)

    def counting(place: tuple[int, ...]) -> _Piece:
        span = slice(place[Y] * node.length, (place[Y] + 1) * node.length)
        cell = values[place[:Y]][(..., span) if node.axis == X else span]
        last_bin = node.shape.width - 1
        return cell.ctypes.data, cell.itemsize, *cell.shape, *cell.strides, last_bin, counts[place].ctypes.data

    pieces = list(map(counting, np.ndindex(node.shape[:X])))
    _run(native.library().imgpipe_count, pieces, min(threads, values.size // _VALUES_A_THREAD))
    out[...] = counts


def _run_on_cells(
    name: str, node: ByCells, values: Array, dtype: DType, views: list[Array], *more: int, threads: int
) -> None:
    """Runs work of kernels/cpu/cells.h on values that are read as `dtype`. Its fields are views, cells and `more`."""
    cells = *native.view_of(values), native.converter(dtype, values.dtype), node.axis, node.length, node.shape.height
    job = np.array([*(field for array in views for field in native.view_of(array)), *cells, *more], INT64)
    count = math.prod(values.shape[:Y]) * node.shape.height
    native.run_tasks(name, dtype, job, count, min(threads, values.size // _VALUES_A_THREAD))


def count_digits(node: Histogram, values: Array, starts: Array, out: Array, threads: int) -> None:
    """Fills `out` with a histogram of one digit of the values' keys, for each cell and each of `starts`."""
    counts, options = np.empty(node.shape, INT32), (node.shift, node.skips_infinite)
    _run_on_cells("count digits", node, values, values.dtype, [counts, starts], *options, threads=threads)
    out[...] = counts


def sum_cells(node: CellMoments, values: Array, out: Array, threads: int) -> None:
    """Fills `out` with the moments of each cell of `values`."""
    (inner,) = node.inputs
    dtype = (INT32 if type_range(INT32).holds(inner.range) else INT64) if inner.exact else values.dtype
    _run_on_cells("exact moments" if node.is_exact else "moments", node, values, dtype, [out], threads=threads)


def _convolve_layers(spreads: bool, out: Array, spectra: Array, taps: Array, threads: int) -> None:
    """Convolves contiguous spectra in depth, with their layers along the results, as kernels/cpu/layers.h says."""
    arrays = [each for array in (out, spectra, taps) for each in (array.ctypes.data, array.shape[RESULT])]
    layer_bytes = out[0, 0].nbytes
    pieces = [(*arrays, layer_bytes, *span, out.itemsize // 2, spreads) for span in spans(layer_bytes, _BYTES_A_PIECE)]
    _run(native.library().imgpipe_convolve_layers, pieces, threads)


def _distances(out: Array, values: Array, no_steps: int, step: float, spacing: float, threads: int) -> None:
    """Computes distances along the last axis, as kernels/cpu/distances.h says. A float32 result is their root."""
    converters = native.converter(FLOAT64, values.dtype), native.converter(out.dtype, FLOAT64)
    rows = max(_VALUES_A_BAND // values.shape[X], _FEWEST_LINES)
    options = rows, no_steps, out.dtype == FLOAT32, *native.bits_of(step, spacing), False
    job = np.array([*native.view_of(out), *native.view_of(values), *converters, *options], INT64)
    native.run_tasks("distances", UINT8, job, math.prod(out.shape[:Y]) * ceil_div(out.shape[Y], rows), threads)
    if job[-1]:
        raise MemoryError


def _nearest_labels(out: Array, keys: Array, axis: int, weight: float, threads: int) -> None:
    """Does one pass of kernels/shared/nearest.h on contiguous arrays."""
    sizes = out.shape[X], math.prod(out.shape[axis + 1 :]), out.shape[axis]
    job = np.array([out.ctypes.data, keys.ctypes.data, *sizes, *native.bits_of(weight)], INT64)
    native.run_tasks("nearest labels", UINT8, job, math.prod(out.shape[:X]), threads)


def count_tiles(node: TileCounts, out: Array, values: Array, threads: int) -> None:
    """Fills `out` with the histograms of each frame's tiles."""
    job = [*native.view_of(out), *native.view_of(values), values.itemsize, *node.tile, node.length, node.skipped]
    threads = min(threads, values.size // _VALUES_A_THREAD)
    native.run_tasks("count tiles", UINT8, np.array(job, INT64), math.prod(out.shape[:X]), threads)


def curve_tiles(node: TileCurves, out: Array, values: Array, curves: Array, threads: int) -> None:
    """Fills `out` with the values mapped through the tiles' curves, which are blended between tiles."""
    curves, rows = np.ascontiguousarray(curves), max(_VALUES_A_BAND // values.shape[X], 1)
    job = [
        *(field for array in (out, values, curves) for field in native.view_of(array)),
        *(native.converter(out.dtype, node.dtype), *node.tile, *node.corner, rows, node.is_stepped),
        *native.bits_of(node.scale, node.offset),
    ]
    bands = math.prod(out.shape[:Y]) * ceil_div(out.shape[Y], rows)
    native.run_tasks("curve tiles", values.dtype, np.array(job, INT64), bands, threads)


def _is_interleaved(array: Array) -> bool:
    """Tells whether a row's channels and columns together can be viewed as one axis."""
    return bool(array.strides[X] == array.shape[CHANNEL] * array.strides[CHANNEL])


def sort(node: Sorted, out: Array, values: Array, threads: int) -> None:
    """Sorts each pixel's values along the node's axis, and fills `out` with their summary.

    The library gets views with that axis first, and with the longest of the others in the vectors' lanes.
    """
    if node.axis < CHANNEL and all(map(_is_interleaved, (out, values))):
        out, values = (
            np.moveaxis(each, CHANNEL, X).reshape(*each.shape[:CHANNEL], 1, each.shape[Y], -1) for each in (out, values)
        )
    is_tiny = node.axis < Y and max(values.shape[Y:]) < _WIDE
    if is_tiny and all(each.strides[Y] == each.shape[X] * each.strides[X] for each in (out, values)):
        out, values = (each.reshape(*each.shape[:Y], 1, -1) for each in (out, values))
    axes = node.axis, *sorted(set(range(5)) - {node.axis}, key=lambda axis: (min(values.shape[axis], _WIDE), axis))
    out, values = out.transpose(axes), values.transpose(axes)
    key = _SORTED_AS.get(values.dtype.str[1:], values.dtype)
    vectors = min(max(_SORTED_BYTES // (node.count * _VECTOR_BYTES), 1), _MOST_VECTORS)
    rows = max(_VALUES_A_BAND // (node.count * values.shape[X]), 1)
    fields = [
        *(*native.view_of(out), *native.view_of(values)),
        *(native.converter(key, values.dtype), native.converter(out.dtype, key if node.exact else FLOAT64)),
        *(*node.fields, *native.bits_of(node.summary.sigma), *np.frombuffer(node.absent, INT64)),
        *(rows, vectors * _VECTOR_BYTES // key.itemsize, False),
    ]
    job, bands = np.array(fields, INT64), math.prod(out.shape[RESULT:Y]) * ceil_div(out.shape[Y], rows)
    native.run_tasks("sort", key, job, bands, min(threads, values.size // _VALUES_A_THREAD))
    if job[-1]:
        raise MemoryError


# What array functions can ask for by name. Each takes arrays, any settings, and then the number of threads.
ROUTINES: dict[str, Callable[..., None]] = {
    "link": labels.link,
    "label": labels.label,
    "flood levels": floods.flood_levels,
    "count steps": floods.count_steps,
    "label basins": floods.label_basins,
    "distances": _distances,
    "nearest labels": _nearest_labels,
    "tally objects": tallies.tally,
    "blur layers": functools.partial(_convolve_layers, False),
    "spread layers": functools.partial(_convolve_layers, True),
}
# The routines that a GPU lacks, since their arrays are always on the host.
HOST_ROUTINES: dict[str, Callable[..., None]] = {
    "flood band": floods.on_band,
    "flood tiles": floods.on_tiles,
    **{name: functools.partial(tallies.merge, name) for name in ("merge tallies", "rows of tallies")},
}
