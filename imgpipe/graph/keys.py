"""Chooses among values without rounding any. Floats are compared as integers, since a GPU takes tiny ones for zero."""

import math

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, INT32, INT64, DType, Range, type_range
from imgpipe.graph.values import Map, Scalar


def keys(node: Node, *, nan_first: bool = False) -> Node:
    """Gives integers that have the order of these values. -0 comes before 0, and NaN last unless `nan_first`."""
    if node.exact:
        return node
    node = build.cast(node, max(node.dtype, FLOAT32))
    dtype = INT32 if node.dtype == FLOAT32 else INT64
    top = int(type_range(dtype).high)
    return Map((node,), node.shape, dtype, Range(-top, top), "low_key" if nan_first else "key")


def values_like(chosen: Node, model: Node, values: Range | None = None) -> Node:
    """Turns keys back into values, as the reverse of `keys(model)`."""
    if model.exact:
        return chosen
    return Map((chosen,), chosen.shape, max(model.dtype, FLOAT32), values or model.range, "unkey")


def is_nan(last: Node) -> Node:
    """Gives 1 for NaN and otherwise 0, from the `keys` of floats that have NaN last."""
    return build.apply("above", last, build.scalar(last.range.high - 1))


def _common_float(*nodes: Node) -> DType:
    """Gives the narrower float type that holds all of their values."""

    def is_single(node: Node) -> bool:
        if isinstance(node, Scalar):
            return not node.range.finite or (node.range.peak < 1e38 and float(np.float32(node.value)) == node.value)
        return node.range.peak <= 1 << 24 if node.exact else node.dtype != FLOAT64

    return FLOAT32 if all(map(is_single, nodes)) else FLOAT64


def _comparable(a: Node, b: Node, nan_first: bool) -> tuple[Node, Node, Node]:
    """Gives the keys of two nodes, of which only `b` may be a scalar, and a model for their values."""
    if a.exact and b.exact:
        return a, b, a
    a = build.cast(a, _common_float(a, b))
    first = keys(a, nan_first=nan_first)
    if not isinstance(b, Scalar):
        return first, keys(build.cast(b, a.dtype), nan_first=nan_first), a
    top, bits = int(first.range.high), int(np.array(b.value, a.dtype).view(first.dtype))
    key = (-top if nan_first else top) if math.isnan(b.value) else bits ^ top if bits < 0 else bits
    return first, build.scalar(key), a


def extreme(op: str, a: Node, b: Node) -> Node:
    """Gives the min or max (`op`) of two nodes. NaN in either gives NaN."""
    first, second, model = _comparable(a, b, nan_first=op == "min")
    both = a.range.join(b.range)
    return values_like(build.apply(op, first, second), model, Range(float(both.low), float(both.high), both.finite))


def equal(a: Node, b: Node) -> Node:
    """Gives 1 where two nodes have the same key, and elsewhere 0. So NaN equals NaN, and -0 differs from 0."""
    first, second, _ = _comparable(a, b, nan_first=False)
    return build.apply("equal", first, second)


def where(flag: Node, a: Node, b: Node) -> Node:
    """Gives `a` where `flag` is 1, and `b` where it is 0."""
    return build.apply("where", flag, a, b, dtype=None if a.exact and b.exact else _common_float(a, b))
