"""Sweeps along rows or columns as steps."""

import numpy as np

from imgpipe.backends.cpu.rows import Rows, holds, whole_type
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.graph.types import FLOAT16, FLOAT32, UINT8, X
from imgpipe.graph.values import Sweep

_ANY_ORDER, _IN_ORDER, _RUNNING = range(3)


def lower(rows: Rows, node: Sweep, plane: Plane) -> Row:
    (inner,) = node.inputs
    dtype, natural = FLOAT32 if node.dtype == FLOAT16 else node.dtype, rows.natural_type(inner, plane)
    if node.exact:
        stays = holds(natural, node.range.peak) or (node.op != "sum" and natural in (UINT8, np.uint16))
        dtype = natural if stays else whole_type(node.range.peak, floats=False)
    order = _RUNNING if node.running else _IN_ORDER if node.in_order else _ANY_ORDER
    if node.axis != X:
        return rows.step(
            f"column {node.op}", dtype, [rows.ring(inner, plane, dtype)], option=order, frame=(inner.shape.height, 0)
        )
    row = rows.row(inner, plane) if natural == dtype else None
    if row is None or rows.items_apart(row) != 1:
        row = rows.ring(inner, plane, dtype)
    return rows.step(
        f"row {node.op}", dtype, [row], option=order, reach=(0, 0 if node.running else inner.shape.width - 1)
    )
