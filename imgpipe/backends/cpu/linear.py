"""Exact weighted sums of narrow pixels in memory, with any quotient and rounding after them, as one step.

Grey from RGB, binning and stretching a range are so cheap that a step for each operation would take most of the time.
"""

from typing import NamedTuple

import numpy as np

from imgpipe.backends.cpu.rows import Rows, holds
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.backends.schedule import value_bytes
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, INT16, UINT8, UINT16, DType
from imgpipe.graph.values import Map, Scalar
from imgpipe.graph.windows import Correlate

# A row, its weight, and the stride between its pixels.
_Term = tuple[Row, int, tuple[int, int]]


class _Sum(NamedTuple):
    terms: list[_Term]
    peak: float


# As in kernels/cpu/linear.h.
_QUOTIENTS = {"div_whole": 1, "div": 2, "div_or_zero": 3}
_MOST_TERMS = 16


def lower(rows: Rows, node: Node, plane: Plane, dtype: DType) -> Row | None:
    """`node` as `dtype`, which is float32 or a narrow type to saturate to, if it is such a sum or quotient."""
    divides = isinstance(node, Map) and node.op in _QUOTIENTS and node.dtype == FLOAT32 and rows.computes(node)
    dividend = _terms(rows, node.inputs[0] if divides else node, plane)
    divisor = _terms(rows, node.inputs[1], plane) if divides else _Sum([], 1)
    if not dividend or not divisor or dtype not in (UINT8, UINT16, FLOAT32):
        return None
    top, bottom = dividend.terms, divisor.terms
    if any(_is_row(row) for row, _, _ in bottom):
        return None
    kinds = {(row.dtype, rows.items_apart(row) * stride[1], stride) for row, _, stride in top if _is_row(row)}
    if len(kinds) != 1:
        return None
    source, apart, stride = kinds.pop()
    if source not in (UINT8, UINT16) or apart not in (1, 2, 3, 4) or (apart == 1 and not divides):
        return None
    weights = [
        [weight for _, weight, _ in top] + [0] * len(bottom),
        [0] * len(top) + [weight for _, weight, _ in bottom],
    ]
    option = _QUOTIENTS[node.op] if isinstance(node, Map) and divides else 0
    fields = {"table": value_bytes(np.array(weights), FLOAT32), "stride": stride, "option": option, "can_store": True}
    shifts = option == _QUOTIENTS["div_whole"] and int(divisor.peak).bit_count() == 1 and divisor.peak > 1
    is_short = shifts and source == dtype == UINT8 and apart in (2, 4) and holds(INT16, dividend.peak + divisor.peak)
    loop = f"{'short ' * is_short}linear u{source.itemsize} {apart:.0f}"
    return rows.step(loop, dtype, [row for row, _, _ in top + bottom], **fields)


def _is_row(row: Row) -> bool:
    return not row.step.is_splat


def _terms(rows: Rows, root: Node, plane: Plane) -> _Sum | None:
    """Rows in memory and splats. None if anything else is in the sum, or float32 might not hold part of it."""
    terms: list[_Term] = []
    pending, ends = [(root, 1)], []
    while pending and len(terms) + len(pending) <= _MOST_TERMS:
        node, weight = pending.pop()
        op = node.op if isinstance(node, Map) and rows.computes(node) else None
        if not node.exact:
            return None
        if op in ("add", "sub"):
            pending += [(node.inputs[0], weight), (node.inputs[1], weight if op == "add" else -weight)]
        elif op == "mul" and isinstance(node.inputs[1], Scalar):
            pending.append((node.inputs[0], weight * int(node.inputs[1].value)))
        elif (
            isinstance(node, Correlate)
            and rows.computes(node)
            and node.taps.size <= _MOST_TERMS
            and len(node.taps) == 1
        ):
            values = None if node.mixes else rows.without_unread_border(node, plane)
            if values is None or values.step.has_ring:
                return None
            for (y, x), tap in np.ndenumerate(node.taps[0, 0]):
                terms.append(
                    (values.shifted(y * node.dilation[0], x * node.dilation[1]), weight * int(tap), node.stride)
                )
                ends.append(_ends(node.inputs[0], terms[-1][1]))
        elif row := rows.splat(node, plane, FLOAT32) or rows.in_memory(node, plane):
            terms.append((row, weight, (1, 1)))
            ends.append(_ends(node, weight))
        else:
            return None
    is_plain = len({stride for row, _, stride in terms if _is_row(row) or row.step.inputs}) <= 1
    peak = max(map(sum, zip(*ends, strict=True)), default=0)
    is_short = not pending and len(terms) <= _MOST_TERMS
    return _Sum(terms, peak) if is_short and is_plain and holds(FLOAT32, peak) else None


def _ends(node: Node, weight: int) -> tuple[float, float]:
    """How far a term can move a sum down, and how far up."""
    low, high = sorted((weight * node.range.low, weight * node.range.high))
    return max(-low, 0), max(high, 0)
