"""Pointwise operations as steps."""

from imgpipe.backends.cpu.rows import Plane, Rows, holds, whole_type
from imgpipe.backends.cpu.steps import Row
from imgpipe.graph.types import FLOAT16, FLOAT32, DType, type_range
from imgpipe.graph.values import Map, Scalar


def lower(rows: Rows, node: Map, plane: Plane) -> Row:
    inner = node.inputs[0]
    if node.op in ("cast", "saturate"):
        if node.exact and inner.exact and type_range(node.dtype).holds(inner.range):
            return rows.row(inner, plane)
        return rows.converted(before_saturation(rows, node, plane), node.dtype)
    dtype = _computing_type(rows, node, plane)
    operands = [rows.ring(each, plane, dtype, may_splat=True) for each in node.inputs]
    op = "whole_mul" if node.op == "mul" and node.exact and dtype.kind == "f" else node.op
    return rows.mapped(op, operands[0], operands[-1])


def _computing_type(rows: Rows, node: Map, plane: Plane) -> DType:
    if not node.exact:
        return FLOAT32 if node.dtype == FLOAT16 else node.dtype
    peak = max(each.range.peak for each in (node, *node.inputs))
    if node.op in ("floor_div", "floor_mod"):
        return whole_type(peak, floats=False)
    # Staying in an operand's type saves converting it, and a quotient after this is likely to want floats.
    held = [rows.natural_type(each, plane) for each in node.inputs if not isinstance(each, Scalar)]
    return next((dtype for dtype in held if holds(dtype, peak)), whole_type(peak, floats=True))


def before_saturation(rows: Rows, node: Map, plane: Plane) -> Row:
    """What a change of type converts. Integers over a power of two are rounded as they are, which is faster."""
    (inner,) = node.inputs
    if node.exact and isinstance(inner, Map) and inner.op == "div_whole" and rows.computes(inner):
        top, bottom = inner.inputs
        divisor, dtype = int(bottom.range.high), rows.natural_type(top, plane)
        if divisor.bit_count() == 1 and dtype.kind != "f" and holds(dtype, top.range.peak + divisor):
            return rows.mapped(
                "round_shift", rows.ring(top, plane, dtype), rows.constant(divisor.bit_length() - 1, dtype)
            )
    return rows.row(inner, plane)
