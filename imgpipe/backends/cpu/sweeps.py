"""Writes sweeps, which are totals or running totals along rows or columns, as row steps."""

from imgpipe.backends.cpu.rows import Rows, holds, whole_type
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT16, FLOAT32, FLOAT64, INT16, INT32, UINT8, UINT16, DType, X
from imgpipe.graph.values import Map, Sweep

_ANY_ORDER, _IN_ORDER, _RUNNING = range(3)
# Totals of a row, each with the operations before it that its loop can do as it loads, from the last to the first.
_WHILE_LOADING = (("min", "finite_or_nan"), ("max", "finite_or_nan"), ("max", "abs", "finite_or_nan"))
# For sums down the columns, the changes of type that the loop can do as it loads.
_WIDENED = ((UINT8, INT16), (UINT8, INT32), (UINT16, INT32), (FLOAT32, FLOAT64))


def lower(rows: Rows, node: Sweep, plane: Plane) -> Row:
    """Adds the row step for one plane of a sweep, and gives its rows."""
    inner, ops = _before_loading(rows, node)
    dtype, natural = FLOAT32 if node.dtype == FLOAT16 else node.dtype, rows.natural_type(inner, plane)
    if node.exact:
        stays = holds(natural, node.range.peak) or (node.op != "sum" and natural in (UINT8, UINT16))
        dtype = natural if stays else whole_type(node.range.peak, floats=False)
    order = _RUNNING if node.running else _IN_ORDER if node.in_order else _ANY_ORDER
    if node.axis != X:
        widens = node.op == "sum" and (natural, dtype) in _WIDENED
        loop = f"column sum {natural}" if widens else f"column {node.op}"
        values = _values(rows, inner, plane, natural if widens else dtype)
        return rows.step(loop, dtype, [values], option=order, frame=(inner.shape.height, 0))
    reach = 0, 0 if node.running else inner.shape.width - 1
    loop = " ".join(("row", node.op, *ops))
    return rows.step(loop, dtype, [_values(rows, inner, plane, dtype)], option=order, reach=reach, can_store=True)


def _before_loading(rows: Rows, node: Sweep) -> tuple[Node, tuple[str, ...]]:
    """Gives the node that a sweep's loop loads, and the operations that the loop then does to get the sweep's input."""
    (inner,), ops = node.inputs, tuple[str, ...]()
    while isinstance(inner, Map) and rows.computes(inner) and len(inner.inputs) == 1 and inner.dtype == node.dtype:
        ops, inner = (*ops, inner.op), inner.inputs[0]
        if node.axis == X and not node.running and (node.op, *ops) in _WHILE_LOADING:
            return inner, ops
    return node.inputs[0], ()


def _values(rows: Rows, node: Node, plane: Plane, dtype: DType) -> Row:
    """Gives a node's rows in this type, straight from memory if they lie there side by side."""
    row = rows.row(node, plane) if rows.natural_type(node, plane) == dtype else None
    return row if row and row.dtype == dtype and rows.items_apart(row) == 1 else rows.ring(node, plane, dtype)
