"""Builds the graphs for the work on each pixel that finding shifts takes. Each frame is a plane by itself."""

import functools
import math
from collections.abc import Iterable

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, DType, Range, X, Y
from imgpipe.toolkit import statistics
from imgpipe.toolkit.sharing import swept

# The values of plain planes lie within this, also when they are binned.
MODERATE = Range(-1e7, 1e7)
# The share of each side that a window fades at each end.
FADED = 0.25


def op(name: str, *operands: Node | float, dtype: DType = FLOAT32) -> Node:
    """Applies a pointwise operation to nodes and numbers."""
    nodes = (each if isinstance(each, Node) else build.scalar(float(each)) for each in operands)
    return build.apply(name, *nodes, dtype=dtype)


def _sum(terms: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(op, "add"), terms)


def row_sums(node: Node) -> Node:
    return build.sweep(node, "sum", X)


def total(node: Node) -> Node:
    """Gives the sum of each plane."""
    return swept(node, "sum", (X, Y))


def _quotient(a: Node, b: Node | float, dtype: DType = FLOAT32) -> Node:
    return build.cast(op("div_or_zero", a, b, dtype=FLOAT64), dtype)


def plain(planes: Node) -> Node:
    """Gives the planes as float32 of a moderate size, less their means. What is not finite becomes 0, the mean."""
    if planes.exact and planes.dtype.itemsize <= 2:
        return op("sub", planes, _quotient(total(planes), math.prod(planes.shape[Y:])))
    dtype = FLOAT64 if planes.exact or planes.dtype == FLOAT64 else FLOAT32
    known = op("finite_or_nan", planes, dtype=dtype)
    is_known, zero = statistics.is_present(known), build.scalar(0.0)
    peak = swept(op("abs", known, dtype=dtype), "max", (X, Y))
    scaled = keys.where(is_known, op("div_or_zero", known, peak, dtype=dtype), zero)
    mean = _quotient(total(scaled), total(is_known), dtype)
    return build.cast(keys.where(is_known, op("sub", scaled, mean, dtype=dtype), zero), FLOAT32)


def plain_with_holes(planes: Node) -> Node:
    """Gives the same as `plain`, but NaN for what is not finite."""
    if planes.exact:
        return plain(planes)
    known = op("finite_or_nan", planes, dtype=max(planes.dtype, FLOAT32))
    return keys.where(statistics.is_present(known), plain(planes), build.scalar(math.nan))


def binned(planes: Node, factor: int) -> Node:
    """Adds up squares of pixels. Rows and columns that are left over take no part."""
    for axis in (Y, X):
        end = planes.shape[axis] - planes.shape[axis] % factor
        planes = _sum([build.pick(planes, axis, start, end, factor) for start in range(factor)])
    return planes


def window(places: Node, spans: Node) -> Node:
    """Gives weights along one axis that are 0 outside each frame's span, and fade in and out at its ends.

    `places` counts along that axis. `spans` has each span's start and length in two columns.
    """
    start, length = (build.pick(spans, X, at, at + 1) for at in (0, 1))
    past = op("add", op("sub", places, start), 0.5)
    ramp = op("div", op("min", past, op("sub", length, past)), op("mul", length, FADED))
    sine = op("sin", op("mul", op("min", op("max", ramp, 0), 1), math.pi / 2))
    return op("mul", sine, sine)


def faded(planes: Node, down: Node, across: Node, height: int, width: int) -> Node:
    """Multiplies each plane, less its mean, by the weights `down` and `across`, and pads it with zeros to this size."""
    rows = build.sweep(op("mul", planes, across), "sum", X)
    weight = op("mul", total(down), total(across), dtype=FLOAT64)
    mean = _quotient(total(op("mul", rows, down, dtype=FLOAT64)), weight)
    inside = op("mul", op("mul", op("sub", planes, mean), across), down)
    return build.extend(inside, (0, width - planes.shape.width, 0, height - planes.shape.height), "constant")


def folded_power(real: Node, imaginary: Node) -> Node:
    """Adds the power of each frequency to that of its mirror image. Row 0 is for the first frequency above 0."""
    height = real.shape.height
    halves = (1, height // 2, 1), (height - 1, height // 2, -1)
    terms = [build.pick(component, Y, *rows) for component in (real, imaginary) for rows in halves]
    return _sum(op("mul", each, each) for each in terms)
