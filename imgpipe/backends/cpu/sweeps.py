"""Writes sweeps, which are totals or running totals along rows or columns, as row steps."""

import numpy as np

from imgpipe.backends.cpu.rows import Rows, holds, whole_type
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT16, FLOAT32, UINT8, DType, X
from imgpipe.graph.values import Sweep

_ANY_ORDER, _IN_ORDER, _RUNNING = range(3)


def lower(rows: Rows, node: Sweep, plane: Plane) -> Row:
    """Adds the row step for one plane of a sweep, and gives its rows."""
    (inner,) = node.inputs
    dtype, natural = FLOAT32 if node.dtype == FLOAT16 else node.dtype, rows.natural_type(inner, plane)
    if node.exact:
        stays = holds(natural, node.range.peak) or (node.op != "sum" and natural in (UINT8, np.uint16))
        dtype = natural if stays else whole_type(node.range.peak, floats=False)
    order = _RUNNING if node.running else _IN_ORDER if node.in_order else _ANY_ORDER
    if node.axis != X:
        return rows.step(
            f"column {node.op}",
            dtype,
            [_values(rows, inner, plane, dtype)],
            option=order,
            frame=(inner.shape.height, 0),
        )
    reach = 0, 0 if node.running else inner.shape.width - 1
    return rows.step(
        f"row {node.op}", dtype, [_values(rows, inner, plane, dtype)], option=order, reach=reach, can_store=True
    )


def _values(rows: Rows, node: Node, plane: Plane, dtype: DType) -> Row:
    """Gives a node's rows in this type, straight from memory if they lie there side by side."""
    row = rows.row(node, plane) if rows.natural_type(node, plane) == dtype else None
    return row if row and row.dtype == dtype and rows.items_apart(row) == 1 else rows.ring(node, plane, dtype)
