"""Writes an exact weighted sum of narrow pixels in memory, with any quotient and rounding after it, as one row step.

Grey from RGB, binning and stretching a range are so cheap that a step for each operation would take most of the time.
"""

from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import value_bytes
from imgpipe.backends.cpu.rows import Rows, holds
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, INT16, INT32, UINT8, UINT16, DType
from imgpipe.graph.values import Map, Scalar
from imgpipe.graph.windows import Correlate

# The loops of kernels/cpu/linear.h have these numbers for their kinds of quotient, take this many terms, and read
# pixels this far apart.
_QUOTIENTS = {"div_whole": 1, "div": 2, "div_or_zero": 3}
_MOST_TERMS = 16
_DISTANCES = (1, 2, 3, 4)
# `round_div` of kernels/cpu/maps.h is exact for quotients below this.
_LARGEST_QUOTIENT = 1 << 20


class _Term(NamedTuple):
    """Holds one term of a sum: a row, its weight, and the stride (y, x) at which the row is read."""

    row: Row
    weight: int
    stride: tuple[int, int]
    source: Node
    """The node whose range the row's values have."""

    @property
    def is_splat(self) -> bool:
        return self.row.step.is_splat


class _Sum(NamedTuple):
    """Holds the terms of a weighted sum."""

    terms: list[_Term]
    peak: float
    """A bound on the size of every partial sum."""


class _Pixels(NamedTuple):
    """Describes how the pixels of a sum lie in memory. One loop needs that to be the same for all its terms."""

    dtype: DType
    items_apart: float
    stride: tuple[int, int]


def lower(rows: Rows, node: Node, plane: Plane, dtype: DType) -> Row | None:
    """Adds one row step for a node that is a weighted sum of pixels, or its quotient. Gives None for any other node.

    The rows have the type `dtype`, which is float32 or a narrow type to saturate to.
    """
    quotient = _quotient_op(rows, node)
    dividend = _as_sum(rows, node.inputs[0] if quotient else node, plane)
    divisor = _as_sum(rows, node.inputs[1], plane) if quotient else _Sum([], 1)
    if not dividend or not divisor or dtype not in (UINT8, UINT16, FLOAT32):
        return None
    pixels = _pixels_of(rows, dividend)
    if pixels is None or not all(term.is_splat for term in divisor.terms):
        return None
    if pixels.items_apart == 1 and not quotient:  # plain maps do that as fast
        return None

    loop = f"linear u{pixels.dtype.itemsize} {pixels.items_apart:.0f}"
    if quotient and node.dtype == FLOAT64:
        if not (divides_in_int32(node) and holds(INT32, dividend.peak) and pixels.dtype == UINT16 and dtype != FLOAT32):
            return None
        loop = f"long {loop}"
    elif not holds(FLOAT32, max(dividend.peak, divisor.peak)):
        return None
    elif quotient == "div_whole" and dtype == UINT8 and _is_shift_in_int16(dividend, divisor, pixels):
        loop = f"short {loop}"
    terms, count = dividend.terms + divisor.terms, len(dividend.terms)
    # The first row of weights makes the dividend, and the second the divisor.
    weights = np.zeros((2, len(terms)))
    weights[0, :count] = [term.weight for term in dividend.terms]
    weights[1, count:] = [term.weight for term in divisor.terms]
    table, option = value_bytes(weights, FLOAT32), _QUOTIENTS.get(quotient, 0)
    inputs = [term.row for term in terms]
    return rows.step(loop, dtype, inputs, table=table, stride=pixels.stride, option=option, can_store=True)


def divides_in_int32(node: Node) -> bool:
    """Tells whether a node is a float64 quotient by a constant that the library can round exactly in int32."""
    if not (isinstance(node, Map) and node.op == "div_whole" and node.dtype == FLOAT64):
        return False
    top, bottom = (each.range.peak for each in node.inputs)
    fits = holds(INT32, top) and holds(FLOAT32, bottom) and top < _LARGEST_QUOTIENT * bottom
    return fits and all(each.exact for each in node.inputs)


def _quotient_op(rows: Rows, node: Node) -> str:
    """Gives the operation of a node that is a quotient and is computed in this pass, or else ""."""
    if isinstance(node, Map) and node.op in _QUOTIENTS and node.dtype in (FLOAT32, FLOAT64) and rows.computes(node):
        return node.op
    return ""


def _pixels_of(rows: Rows, total: _Sum) -> _Pixels | None:
    """Gives how a sum's pixels lie in memory, or None if the library has no loop for that."""
    found = {
        _Pixels(term.row.dtype, rows.items_apart(term.row) * term.stride[1], term.stride)
        for term in total.terms
        if not term.is_splat
    }
    if len(found) != 1:
        return None
    (pixels,) = found
    return pixels if pixels.dtype in (UINT8, UINT16) and pixels.items_apart in _DISTANCES else None


def _is_shift_in_int16(dividend: _Sum, divisor: _Sum, pixels: _Pixels) -> bool:
    """Tells whether bytes are divided by a power of two, with room in 16 bits to round."""
    is_power_of_two = divisor.peak > 1 and int(divisor.peak).bit_count() == 1
    are_even_bytes = pixels.dtype == UINT8 and pixels.items_apart in (2, 4)
    return is_power_of_two and are_even_bytes and holds(INT16, dividend.peak + divisor.peak)


def _as_sum(rows: Rows, root: Node, plane: Plane) -> _Sum | None:
    """Gives a node as a sum of rows in memory and of splats.

    Gives None if anything else is in the sum, or if float32 might not hold a weight or a splat.
    """
    terms: list[_Term] = []
    pending = [(root, 1)]
    while pending and len(terms) + len(pending) <= _MOST_TERMS:
        node, weight = pending.pop()
        if not node.exact:
            return None
        if operands := _weighted_operands(rows, node, weight):
            pending += operands
        elif found := _terms(rows, node, plane, weight):
            terms += found
        else:
            return None
    if pending or len(terms) > _MOST_TERMS:
        return None
    # A constant is the same at any stride.
    strides = {term.stride for term in terms if not term.is_splat or term.row.step.inputs}
    fits = all(holds(FLOAT32, max(abs(term.weight), term.source.range.peak)) for term in terms)
    return _Sum(terms, _peak(terms)) if len(strides) <= 1 and fits else None


def _weighted_operands(rows: Rows, node: Node, weight: int) -> list[tuple[Node, int]]:
    """Gives the weighted operands of a sum, a difference or a product with a number. Other nodes have none."""
    if not isinstance(node, Map) or not rows.computes(node):
        return []
    first, last = node.inputs[0], node.inputs[-1]
    if node.op in ("add", "sub"):
        return [(first, weight), (last, weight if node.op == "add" else -weight)]
    return [(first, weight * int(last.value))] if node.op == "mul" and isinstance(last, Scalar) else []


def _terms(rows: Rows, node: Node, plane: Plane, weight: int) -> list[_Term]:
    """Gives a node's terms: one for a row in memory or a splat, or one for each tap of a small kernel on such a row.

    Any other node has none.
    """
    if not (
        isinstance(node, Correlate) and rows.computes(node) and node.taps.size <= _MOST_TERMS and len(node.taps) == 1
    ):
        row = rows.splat(node, plane, FLOAT32) or rows.in_memory(node, plane)
        return [_Term(row, weight, (1, 1), node)] if row else []
    is_out_of_reach = node.mixes or (rows.lanes > 1 and node.stride[1] > 1)
    values = None if is_out_of_reach else rows.without_unread_border(node, plane)
    if values is None or values.step.has_ring:
        return []
    return [
        _Term(
            values.shifted(y * node.dilation[0], x * node.dilation[1]), weight * int(tap), node.stride, node.inputs[0]
        )
        for (y, x), tap in np.ndenumerate(node.taps[0, 0])
    ]


def _peak(terms: list[_Term]) -> float:
    """Gives how far the terms together can move a sum down or up."""
    ends = [sorted(term.weight * end for end in term.source.range.ends) for term in terms]
    return max(sum(max(-low, 0) for low, _ in ends), sum(max(high, 0) for _, high in ends))
