"""Correlation as steps: weighted sums of rows, and boxes at a cost that does not follow their length."""

from typing import Any

import numpy as np

from imgpipe.backends.cpu.rows import Plane, Rows, whole_type
from imgpipe.backends.cpu.steps import Row
from imgpipe.backends.schedule import value_bytes
from imgpipe.graph.taps import gain
from imgpipe.graph.types import FLOAT64, Array, DType
from imgpipe.graph.windows import Correlate

# So many kernels share each value that is loaded.
_TOGETHER = 4
# Shorter boxes are faster as plain sums.
_SHORTEST_BOX = 12
# Beyond these, float32 sums could drift past the error bound: boxes add one by one, and others 128 taps at a time.
_LONGEST_FLOAT32_BOX, _MOST_FLOAT32_TAPS = 128, 128 * 32
# From this many rows on, a kernel is faster column by column, whose loads are aligned and shared.
_TALL = 9


def lower(rows: Rows, node: Correlate, plane: Plane) -> Row:
    count, channels = node.taps.shape[:2]
    (result, channel), kernel = plane, plane[1] if node.mixes else plane[0] % count
    planes = tuple((result, each) for each in range(channels)) if node.mixes else ((result // count, channel),)
    dtype = _sum_type(node)
    if _is_long_box(node):
        return _box(rows, node, planes[0], dtype)
    is_dense = not node.exact or np.count_nonzero(node.taps) > 0.75 * node.taps.size
    first = kernel - kernel % _TOGETHER
    if not is_dense or first + _TOGETHER > count:
        return _sums(rows, node, planes, node.taps[kernel, None], dtype)
    together = rows.shared(
        (node, planes, first), lambda: _sums(rows, node, planes, node.taps[first : first + _TOGETHER], dtype)
    )
    return together._replace(plane=kernel - first)


def _is_long_box(node: Correlate) -> bool:
    return node.is_box and node.taps.size >= _SHORTEST_BOX * (node.stride[0] if node.extent[0] > 1 else 1)


def _sum_type(node: Correlate) -> DType:
    if node.exact:
        peak = max(node.inputs[0].range.peak, 1) * max(gain(node.taps), 1)
        return whole_type(peak, floats=True)
    adds_one_by_one = _is_long_box(node) and node.extent[0] > 1
    return (
        FLOAT64 if node.taps[0].size > (_LONGEST_FLOAT32_BOX if adds_one_by_one else _MOST_FLOAT32_TAPS) else node.dtype
    )


def _column(rows: Rows, node: Correlate, plane: Plane, left: int, dtype: DType) -> Row:
    """The input, from column `left` on, with only the columns that the stride keeps."""
    (inner,), stride = node.inputs, node.stride[1]
    unbordered = rows.without_unread_border(node, plane)
    if stride == 1:
        values = rows.converted(unbordered, dtype) if unbordered else rows.ring(inner, plane, dtype)
        if node.mixes and (unbordered or values.step.loop != "border"):
            # One channel may be computed from another, whose rows would then be replaced while they are in use.
            values = rows.shared((node, plane), lambda: rows.step("copy", dtype, [values]))
        return values.shifted(0, left)
    phase = (unbordered or rows.row(inner, plane)).shifted(0, left % stride)
    return rows.converted(phase, dtype, stride).shifted(0, left // stride)


def _sums(rows: Rows, node: Correlate, planes: tuple[Plane, ...], taps: Array, dtype: DType) -> Row:
    """`taps` is (K, C, R, S), and the step has a plane for each kernel."""
    gap_y, gap_x = node.dilation
    if (
        len(taps) == len(planes) == 1
        and node.extent[0] >= _TALL
        and node.extent[1] >= _TOGETHER
        and node.stride[1] == 1
    ):
        return _by_columns(rows, node, _column(rows, node, planes[0], 0, dtype), taps[0, 0])
    # A zero matters only if it may meet NaN or an infinity.
    used: Any = taps.any(0) if node.inputs[0].range.finite and taps.any() else np.ones(taps.shape[1:], bool)
    places = np.argwhere(used).tolist()
    columns = {(c, x): _column(rows, node, planes[c], x * gap_x, dtype) for c, x in np.argwhere(used.any(1)).tolist()}
    inputs = [columns[c, x].shifted(y * gap_y, 0) for c, y, x in places]
    return _weigh(rows, inputs, taps[:, used].T, node.stride[0])


def _weigh(rows: Rows, inputs: list[Row], weights: Array, stride: int = 1) -> Row:
    """`weights` has a row for each input, and a column for each kernel."""
    dtype, count = inputs[0].dtype, weights.shape[1]
    return rows.step(
        f"weigh{count}", dtype, inputs, table=value_bytes(weights, dtype), stride=(stride, 1), planes=count
    )


def _by_columns(rows: Rows, node: Correlate, values: Row, taps: Array) -> Row:
    lines = [values.shifted(y * node.dilation[0], 0) for y in range(len(taps))]
    sums: list[Row] = []
    while (first := len(sums)) < taps.shape[1]:
        count = _TOGETHER if first + _TOGETHER <= taps.shape[1] else 1
        left = first * node.dilation[1]
        step = _weigh(rows, [line.shifted(0, left) for line in lines], taps[:, first : first + count], node.stride[0])
        sums += [step._replace(plane=k).shifted(0, k * node.dilation[1]) for k in range(count)]
    return _weigh(rows, sums, np.ones((len(sums), 1), np.int64))


def _box(rows: Rows, node: Correlate, plane: Plane, dtype: DType) -> Row:
    length, tap = node.taps.size, node.taps.flat[0]
    values = rows.ring(node.inputs[0], plane, dtype)
    if tap != 1:
        values = _weigh(rows, [values], np.array([[tap]]))
    if node.extent[0] > 1:
        options = {"stride": (node.stride[0], 1), "reach": (length - 1, 0), "scratch_rows": length + 1}
        return rows.converted(rows.step("box", dtype, [values], option=length, **options), dtype, node.stride[1])
    # Sums of 1, 4, 16... columns, of which the digits of the length say how many to take.
    parts, span = [], 1
    while True:
        parts += [values.shifted(0, length % span + span * index) for index in range(length // span % 4)]
        if 4 * span > length:
            return rows.converted(
                _weigh(rows, parts[::-1], np.ones((len(parts), 1), np.int64), node.stride[0]), dtype, node.stride[1]
            )
        values = _weigh(rows, [values.shifted(0, span * index) for index in range(4)], np.ones((4, 1), np.int64))
        span *= 4
