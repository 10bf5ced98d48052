"""Writes a `Correlate` as row steps. Loads limit a processor before multiplications do, so most ways share them."""

from typing import Any

import numpy as np

from imgpipe.backends.arranging import value_bytes
from imgpipe.backends.cpu import linear
from imgpipe.backends.cpu.rows import Rows, whole_type
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.graph.taps import MOST_FLOAT32_TAPS
from imgpipe.graph.types import FLOAT32, FLOAT64, INT32, Array, DType, type_range
from imgpipe.graph.windows import EXACT_FOURIER_PEAK, Correlate

# So many kernels, or rows of results, share each value that is loaded.
_TOGETHER = 4
# Shorter boxes are faster as plain sums.
_SHORTEST_BOX = 10
_MOST_BOX_LANES = 4
# The library picks values in vectors if they lie at most this far apart.
_FURTHEST_PICKED = 4
# The limit for float32 where the library adds taps in batches.
_MOST_BATCHED_TAPS = 32 * MOST_FLOAT32_TAPS
# Interleaved channels at a stride of 2 get sums for every column, if the kernels have at most this many taps.
_MOST_WASTED_TAPS = 9
# Kernels with this many taps are faster split into sets of columns.
_SPLIT_TAPS = 30
# Integer kernels with this many taps go by FFT.
_EXACT_FOURIER_TAPS = 300


def lower(rows: Rows, node: Correlate, plane: Plane) -> Row:
    """Adds the row steps for one plane of a correlation, in the quickest way for its taps, and gives its rows."""
    count, channels = node.taps.shape[:2]
    (result, channel), kernel = plane, plane[1] if node.mixes else plane[0] % count
    planes = tuple((result, each) for each in range(channels)) if node.mixes else ((result // count, channel),)
    dtype = _summing_type(node)
    if rows.lanes > 1 and node.mixes:
        values = rows.ring(node.inputs[0], plane, dtype)
        return rows.step("mix", dtype, [values], table=value_bytes(node.taps[:, :, 0, 0].T, dtype))
    if node.stride[1] > 1 and rows.lanes == 1 and (summed := linear.lower(rows, node, plane, FLOAT32)):
        return summed
    if found := _as_box(rows, node, planes[0], dtype) or _by_transform(rows, node, planes[0], kernel, dtype):
        return found
    dtype = FLOAT64 if not node.exact and node.taps[0].size > _MOST_BATCHED_TAPS else dtype
    together = _TOGETHER if dtype.kind == "f" else 1
    first = kernel - kernel % together
    sums = rows.shared(
        (node, planes, first), lambda: _sums(rows, node, planes, node.taps[first : first + together], dtype)
    )
    return rows.converted(sums._replace(plane=kernel - first), dtype, node.stride[1] if rows.lanes > 1 else 1)


def takes_lanes(node: Correlate) -> bool:
    """Tells whether a correlation can work on rows of interleaved channels."""
    if node.mixes:
        return node.taps.shape == (3, 3, 1, 1) and node.stride == (1, 1) and _summing_type(node).itemsize <= 4
    # Sums for the columns between cost less than taking the channels apart.
    return node.stride[1] == 1 or (node.stride[1] == 2 and node.taps.size <= _MOST_WASTED_TAPS)


def _summing_type(node: Correlate) -> DType:
    return whole_type(node.peak, floats=True) if node.exact else node.dtype


def _as_box(rows: Rows, node: Correlate, plane: Plane, dtype: DType) -> Row | None:
    """Computes a long row or column of equal taps as a box. Gives None for any other kernel."""
    is_column = node.extent[0] > 1
    if not node.is_box or node.taps.size < _SHORTEST_BOX * (node.stride[0] if is_column else 1):
        return None
    dtype = whole_type(node.peak, floats=False) if node.exact else dtype
    return (_column_box if is_column else _row_box)(rows, node, plane, dtype)


def _by_transform(rows: Rows, node: Correlate, plane: Plane, kernel: int, dtype: DType) -> Row | None:
    """Computes a tall kernel by FFT down its columns. Gives None where that would not pay, or not be exact."""
    if not node.column_points:
        return None
    if not node.exact:
        return _fourier(rows, node, plane, node.taps[kernel, 0], dtype)
    if node.taps[0].size < _EXACT_FOURIER_TAPS or node.peak >= EXACT_FOURIER_PEAK:
        return None
    sums = _fourier(rows, node, plane, node.taps[kernel, 0], FLOAT64)
    return rows.mapped("half-up", sums, sums)


def _picking_stride(rows: Rows, node: Correlate) -> int:
    """Gives the stride at which the input's columns are picked. Interleaved pixels are picked from the sums instead."""
    return node.stride[1] if rows.lanes == 1 else 1


def _picked_columns(rows: Rows, node: Correlate, plane: Plane, first: int, dtype: DType) -> Row:
    """Gives the input with only the columns that the stride keeps, from column `first` on."""
    unbordered, stride = rows.without_unread_border(node, plane), _picking_stride(rows, node)
    if stride > 1:
        values = unbordered or rows.row(node.inputs[0], plane)
        apart = rows.items_apart(values)
        # Picking a channel, and then its columns, takes two steps in vectors for one that goes value by value.
        if max(apart, stride) <= _FURTHEST_PICKED < apart * stride:
            values = rows.converted(values, dtype)
        return rows.converted(values.shifted(0, first), dtype, stride)
    return rows.converted(unbordered, dtype) if unbordered and not node.mixes else rows.private(node, plane, dtype)


def _sums(rows: Rows, node: Correlate, planes: tuple[Plane, ...], taps: Array, dtype: DType) -> Row:
    """Adds the row steps that weigh these planes.

    `taps` is (K, C, R, S), and the result has a plane for each kernel.
    """
    (gap_y, gap_x), (height, width) = node.dilation, node.extent
    is_single = len(taps) == len(planes) == 1
    is_float = is_single and dtype.kind == "f" and node.stride[1] == 1
    if is_float and width == 1 and _TOGETHER <= height <= MOST_FLOAT32_TAPS and gap_y == node.stride[0] == 1:
        return _column(rows, node, _picked_columns(rows, node, planes[0], 0, dtype), taps.ravel())
    if is_float and width >= _TOGETHER and np.count_nonzero(taps) >= _SPLIT_TAPS:
        return _by_column_sets(rows, node, _picked_columns(rows, node, planes[0], 0, dtype), taps[0, 0])

    # A zero matters only if it may meet NaN or an infinity.
    used: Any = taps.any(0) if node.inputs[0].range.finite and taps.any() else np.ones(taps.shape[1:], bool)

    def places() -> list[Row]:
        stride, taken = _picking_stride(rows, node), np.argwhere(used).tolist()
        wanted = sorted({(c, x * gap_x % stride) for c, _, x in taken})
        picked = {(c, first): _picked_columns(rows, node, planes[c], first, dtype) for c, first in wanted}
        return [picked[c, x * gap_x % stride].shifted(y * gap_y, x * gap_x // stride) for c, y, x in taken]

    return rows.weighed(rows.shared((node, planes, used.tobytes()), places), taps[:, used].T, node.stride[0])


def _column(rows: Rows, node: Correlate, values: Row, taps: Array) -> Row:
    """Adds the row step for one column of float taps, which makes several rows at once."""
    (inner,), dtype = node.inputs, values.dtype
    # The sum of two rows must not overflow.
    is_symmetric = (taps == taps[::-1]).all() and 2 * inner.range.peak < type_range(dtype).high
    inputs = [values.shifted(y, 0) for y in range(len(taps) + _TOGETHER - 1)]
    fields = {"table": value_bytes(taps, dtype), "frame": (inner.shape.height, 0), "early_rows": _TOGETHER - 1}
    return rows.step("symmetric column" if is_symmetric else "column", dtype, inputs, **fields)


def _by_column_sets(rows: Rows, node: Correlate, values: Row, taps: Array) -> Row:
    """Takes sets of a kernel's columns as kernels of their own, which share loads, and adds those up shifted."""
    (gap_y, gap_x), (height, width) = node.dilation, taps.shape
    sums, done = [], 0
    while done < width:
        columns = 1 if height > _TOGETHER else max((width - done) // _TOGETHER, 1)
        count = min((width - done) // columns, _TOGETHER)
        inputs = [values.shifted(y * gap_y, (done + x) * gap_x) for y, x in np.ndindex(height, columns)]
        weights = taps[:, done : done + count * columns].reshape(height, count, columns).swapaxes(1, 2)
        step = rows.weighed(inputs, weights.reshape(-1, count), node.stride[0])
        sums += [step._replace(plane=k).shifted(0, k * columns * gap_x) for k in range(count)]
        done += count * columns
    return _added(rows, sums)


def _added(rows: Rows, inputs: list[Row], stride: int = 1) -> Row:
    return rows.weighed(inputs, np.ones((len(inputs), 1), np.int64), stride)


def _fourier(rows: Rows, node: Correlate, plane: Plane, taps: Array, dtype: DType) -> Row:
    """Adds the row step that correlates by FFT. Its table has the roots of unity, the taps' spectra and the taps."""
    points = node.column_points
    order = np.arange(points).reshape([2] * (points.bit_length() - 1)).T.ravel()  # bit-reversed
    roots = np.exp(-2j * np.pi * np.arange(points // 2) / points)
    spectra = np.fft.fft(taps, points, 0).conj()[order] / points
    table = b"".join(
        value_bytes(each, dtype) for each in (roots.view(FLOAT64), np.ascontiguousarray(spectra).view(FLOAT64), taps)
    )
    values, frame = _picked_columns(rows, node, plane, 0, dtype), (node.inputs[0].shape.height, 0)
    lead = 2 * (points - len(taps) + 1)
    return rows.step(
        "fourier",
        dtype,
        [values],
        table=table,
        option=points,
        reach=node.reach,
        frame=frame,
        lead=lead,
        scratch_rows=2 * points,
    )


def _box_input(rows: Rows, node: Correlate, plane: Plane, dtype: DType) -> Row:
    """Gives the input of a box, times the value that all its taps have."""
    values, tap = rows.ring(node.inputs[0], plane, dtype), node.taps.flat[0]
    return values if tap == 1 else rows.weighed([values], np.array([[tap]]))


def _column_box(rows: Rows, node: Correlate, plane: Plane, dtype: DType) -> Row:
    length = node.taps.size
    dtype = FLOAT64 if not node.exact and length > MOST_FLOAT32_TAPS else dtype
    values = _box_input(rows, node, plane, dtype)
    window = {"stride": (node.stride[0], 1), "reach": (length - 1, 0)}
    if not node.exact:
        sums = rows.step("box", dtype, [values], scratch_rows=length + 1, **window)
    else:
        # Rows from memory are read again as they leave the window, which costs less than keeping them.
        again = rows.again(values)
        sums = rows.step(
            "running box", dtype, [values, again or values], scratch_rows=1, keeps_window=not again, **window
        )
    return rows.converted(sums, dtype, node.stride[1])


def _row_box(rows: Rows, node: Correlate, plane: Plane, dtype: DType) -> Row:
    length, values = node.taps.size, _box_input(rows, node, plane, dtype)
    if dtype == INT32 and rows.lanes <= _MOST_BOX_LANES:
        window = {"stride": (node.stride[0], 1), "reach": (0, length - 1), "scratch_rows": 1}
        return rows.converted(rows.step(f"row box {rows.lanes}", dtype, [values], **window), dtype, node.stride[1])
    # Otherwise sums of 1, 4, 16... columns. The length's digits in base 4 say how many of each to add.
    terms: list[Row] = []
    span = 1
    while True:
        terms = [values.shifted(0, length % span + span * index) for index in range(length // span % 4)] + terms
        if 4 * span > length:
            return rows.converted(_added(rows, terms, node.stride[0]), dtype, node.stride[1])
        values = _added(rows, [values.shifted(0, span * index) for index in range(4)])
        span *= 4
