"""Runs each primitive of one tile with NumPy.

An integer node's array may be of any type that holds its values: BLAS gives floats, and converting them
early would cost a pass.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imgpipe.backends.cpu.correlate import correlator
from imgpipe.backends.cpu.shifted import adds_shifted
from imgpipe.graph.borders import fold
from imgpipe.graph.nodes import Correlate, Extend, Join, Map, Node, Pick, Scalar, Source, Sweep, ordered
from imgpipe.graph.ops import OPS, REDUCTIONS
from imgpipe.graph.types import FLOAT32, FLOAT64, INT16, INT64, INT128, Array, DType, X, Y, type_range


class Evaluator:
    def __init__(self, root: Node) -> None:
        nodes = ordered(root)
        users: dict[Node, list[Node]] = {node: [] for node in nodes}
        for node in nodes:
            for inner in node.inputs:
                users[inner].append(node)
        self._root = root
        self._sources = [node for node in nodes if isinstance(node, Source)]
        self._steps = [
            (node, _operation(node, users), {inner for inner in node.inputs if users[inner][-1] is node})
            for node in nodes
            if not isinstance(node, Source)
        ]

    def run(self, inputs: Sequence[Array], out: Array, threads: int) -> None:
        values: dict[Node, Array] = dict(zip(self._sources, inputs, strict=True))
        with np.errstate(all="ignore"):
            for node, operation, spent in self._steps:
                arguments = [values[inner] for inner in node.inputs]
                if node is self._root and isinstance(node, Extend) and not node.only_crops:
                    return _fill(node, arguments[0], out)
                values[node] = operation(*arguments)
                for inner in spent:
                    del values[inner]
            _copy(values[self._root], out)


def _copy(values: Array, out: Array) -> None:
    if out.shape[2] <= 4 and out.strides[2] < out.strides[4] and values.strides[2] > values.strides[4]:
        # NumPy would loop over the few interleaved channels innermost.
        for channel in range(out.shape[2]):
            np.copyto(out[:, :, channel], values[:, :, channel], casting="unsafe")
    else:
        np.copyto(out, values, casting="unsafe")


def _operation(node: Node, users: dict[Node, list[Node]]) -> Callable[..., Array]:
    match node:
        case Scalar():
            value = np.full(node.shape, node.value, node.dtype)
            return lambda: value
        case Extend(only_crops=True):
            rows, columns = (
                slice(-node.top, node.shape.height - node.top),
                slice(-node.left, node.shape.width - node.left),
            )
            return lambda values: values[..., rows, columns]
        case Extend():
            for_shifts = all(isinstance(user, Correlate) and adds_shifted(user) for user in users[node])
            return functools.partial(_extend, node, for_shifts)
        case Correlate():
            return correlator(node)
        case Map(op="saturate"):
            inner = node.inputs[0]
            return functools.partial(_saturate, node, isinstance(inner, Correlate) and users[inner] == [node])
        case Map():
            return functools.partial(_map, node)
        case Pick():
            return lambda values: values[node.index]
        case Join():
            return functools.partial(_join, node)
    raise TypeError(f"{type(node).__name__} cannot run inside a tile")


def _converted(values: Array, node: Node, dtype: DType) -> Array:
    if dtype == INT128 and values.dtype.kind == "f":
        values = values.astype(INT64 if node.exact else FLOAT64)
    return values.astype(dtype, copy=False)


def _map(node: Map, *operands: Array) -> Array:
    converted = [_converted(values, inner, node.dtype) for values, inner in zip(operands, node.inputs, strict=True)]
    if node.op in ("min", "max") and isinstance(node.inputs[1], Scalar):
        # Several times faster than minimum and maximum with a scalar.
        low, high = map(node.dtype.type, type_range(node.dtype).ends if node.exact else (-np.inf, np.inf))
        bound = converted[1].flat[0]
        return converted[0].clip(low, bound) if node.op == "min" else converted[0].clip(bound, high)
    result: Array = OPS[node.op].numpy(*converted)
    return result.astype(node.dtype, copy=False)


def _saturate(node: Map, in_place: bool, values: Array) -> Array:
    inner = node.inputs[0]
    if not node.exact:
        values = values.astype(FLOAT64) if values.dtype == INT128 else values
        largest = float(np.finfo(node.dtype).max)
        if inner.range.peak > largest and (inner.exact or inner.dtype.itemsize > node.dtype.itemsize):
            values = np.where(np.isinf(values), values, values.clip(-largest, largest))
        return values.astype(node.dtype)
    low, high = type_range(node.dtype).ends
    if inner.exact:
        if type_range(node.dtype).holds(inner.range):
            return values
        if inner.range.high < low or inner.range.low > high:
            return np.full(node.shape, low if inner.range.high < low else high, node.dtype)
        bound: Any = int if values.dtype == INT128 else values.dtype.type
        low, high = bound(max(low, inner.range.low)), bound(min(high, inner.range.high))
        return values.clip(low, high, out=values if in_place else None)
    working = FLOAT64 if node.dtype.itemsize > 2 else max(values.dtype, FLOAT32)
    rounded: Array = np.rint(values, values if in_place and values.dtype == working else None, dtype=working)
    if not inner.range.finite:
        np.copyto(rounded, 0, where=np.isnan(rounded))
    if node.dtype.itemsize == 8:  # float64 cannot hold the largest 64-bit integers
        return np.where(rounded >= float(high), node.dtype.type(high), rounded.clip(low, None).astype(node.dtype))
    if (
        not inner.range.finite
        or not low - 0.25 < inner.range.low <= inner.range.high < high + 0.25
        or node.dtype.itemsize > 1
    ):
        rounded.clip(low, high, out=rounded)
    return rounded.astype(node.dtype)


def _extend(node: Extend, for_shifts: bool, values: Array) -> Array:
    """Shifted sums get planar int16 at once, which saves them a copy."""
    out = np.empty(node.shape, INT16) if for_shifts else np.empty_like(values, node.dtype, shape=node.shape)
    _fill(node, values, out)
    return out


def _fill(node: Extend, values: Array, out: Array) -> None:
    def overlap(offset: int, axis: int) -> tuple[slice, slice, list[slice]]:
        size = node.shape[axis]
        start, stop = min(max(offset, 0), size), min(max(offset + values.shape[axis], 0), size)
        outside = [part for part in (slice(0, start), slice(stop, size)) if part.start < part.stop]
        return slice(start, stop), slice(start - offset, stop - offset), outside

    def folded(part: slice, offset: int, axis: int) -> Array:
        return fold(np.arange(part.start - offset, part.stop - offset), values.shape[axis], node.mode)

    def fill_rows(rows: Array, target: Array) -> None:
        target[..., columns] = rows[..., inner_columns]
        for part in sides:
            target[..., part] = node.value if node.mode == "constant" else rows[..., folded(part, node.left, X)]

    rows, inner_rows, bands = overlap(node.top, Y)
    columns, inner_columns, sides = overlap(node.left, X)
    fill_rows(values[..., inner_rows, :], out[..., rows, :])
    for band in bands:
        if node.mode == "constant":
            out[..., band, :] = node.value
        else:
            fill_rows(values[..., folded(band, node.top, Y), :], out[..., band, :])


def _join(node: Join, *pieces: Array) -> Array:
    shaped = [
        np.broadcast_to(_converted(piece, inner, node.dtype), node.shape.resized(node.axis, piece.shape[node.axis]))
        for piece, inner in zip(pieces, node.inputs, strict=True)
    ]
    return np.concatenate(shaped, node.axis)


def sweep(node: Sweep, lines: Array) -> Array:
    operation = REDUCTIONS[node.op]
    with np.errstate(all="ignore"):
        if node.running:
            return operation.accumulate(lines, node.axis, node.dtype)
        if node.op == "sum" and not node.exact:
            # NumPy's order of additions follows the memory layout; a running sum's is fixed, so strips match it.
            if node.axis == Y:
                return operation.accumulate(lines, Y, node.dtype)[..., -1:, :]
            lines = np.ascontiguousarray(lines, node.dtype)
        return np.asarray(operation.reduce(lines, node.axis, node.dtype, keepdims=True))
