"""Pointwise operations as steps. A few usual groups of them become one step, which rounds as they would."""

from imgpipe.backends.cpu import linear
from imgpipe.backends.cpu.rows import Plane, Rows, holds, whole_type
from imgpipe.backends.cpu.steps import Row
from imgpipe.backends.schedule import value_bytes
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT16, FLOAT32, UINT8, UINT16, DType, type_range
from imgpipe.graph.values import Map, Scalar

# Only these operations have loops in the unsigned types that pixels come in.
_UNSIGNED_TYPES, _UNSIGNED_OPS = (UINT8, UINT16), ("add", "sub", "mul", "min", "max", "above")


def lower(rows: Rows, node: Map, plane: Plane) -> Row:
    if node.op in ("cast", "saturate"):
        row = before_saturation(rows, node, plane)
        fits = node.exact and node.inputs[0].exact and type_range(node.dtype).holds(node.inputs[0].range)
        return row if fits else rows.converted(row, node.dtype)
    if node.reinterprets is not None:
        operand = rows.operand(node.inputs[0], plane, node.reinterprets)
        return rows.step(node.op, node.dtype, [operand, operand], can_store=True)
    for grouped in (_length, _two_levels, _mirrored, _weighted_sum):
        if found := grouped(rows, node, plane):
            return found
    dtype = _computing_type(rows, node, plane)
    op = "whole_mul" if node.op == "mul" and node.exact and dtype.kind == "f" else node.op
    return _mapped(rows, op, node.inputs, plane, dtype)


def _mapped(rows: Rows, op: str, inputs: tuple[Node, ...], plane: Plane, dtype: DType, table: bytes = b"") -> Row:
    # A filter of the first operand may leave that in this type as well.
    operands = [rows.operand(each, plane, dtype) for each in reversed(inputs)]
    return rows.mapped(op, operands[-1], operands[0], table)


def _is(rows: Rows, node: Node, *ops: str) -> bool:
    return isinstance(node, Map) and node.op in ops and rows.computes(node)


def _held_types(rows: Rows, node: Node, plane: Plane) -> list[DType]:
    return [rows.natural_type(each, plane) for each in node.inputs if not isinstance(each, Scalar)]


def _all_fit(dtype: DType, nodes: tuple[Node, ...]) -> bool:
    return dtype in _UNSIGNED_TYPES and all(node.exact and type_range(dtype).holds(node.range) for node in nodes)


def _computing_type(rows: Rows, node: Map, plane: Plane) -> DType:
    if not node.exact:
        return FLOAT32 if node.dtype == FLOAT16 else node.dtype
    peak = max(each.range.peak for each in (node, *node.inputs))
    if node.op in ("floor_div", "floor_mod"):
        return whole_type(peak, floats=False)
    # Staying in an operand's type saves converting it.
    for dtype in _held_types(rows, node, plane):
        if holds(dtype, peak) or (node.op in _UNSIGNED_OPS and _all_fit(dtype, (node, *node.inputs))):
            return dtype
    return whole_type(peak, floats=True)


def before_saturation(rows: Rows, node: Map, plane: Plane) -> Row:
    """What a change of type has to convert."""
    (inner,) = node.inputs
    if _is(rows, inner, "add", "sub") and _all_fit(node.dtype, inner.inputs):
        return _mapped(rows, f"saturated_{inner.op}", inner.inputs, plane, node.dtype)  # type: ignore[attr-defined]
    if node.exact and (row := linear.lower(rows, inner, plane, node.dtype)):
        return row
    if node.exact and _is(rows, inner, "div_whole"):
        top, bottom = inner.inputs
        divisor, dtype = int(bottom.range.high), rows.natural_type(top, plane)
        if divisor.bit_count() == 1 and dtype.kind != "f" and holds(dtype, top.range.peak + divisor):
            return rows.mapped(
                "round_shift", rows.operand(top, plane, dtype), rows.constant(divisor.bit_length() - 1, dtype)
            )
    return rows.row(inner, plane)


def _length(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """The root of a sum of two squares."""
    total = node.inputs[0]
    total = total.inputs[0] if _is(rows, total, "cast") else total
    if (
        node.op not in ("sqrt", "rough_sqrt")
        or not _is(rows, total, "add")
        or not (total.dtype == node.dtype or (holds(node.dtype, total.range.peak) and total.exact))
    ):
        return None
    if not all(
        _is(rows, each, "mul") and each.inputs[0] is each.inputs[1] and (each.exact or each.dtype == node.dtype)
        for each in total.inputs
    ):
        return None
    return _mapped(rows, "length", tuple(each.inputs[0] for each in total.inputs), plane, node.dtype)


def _weighted_sum(rows: Rows, node: Map, plane: Plane) -> Row | None:
    return linear.lower(rows, node, plane, FLOAT32) if node.op == "add" else None


def _mirrored(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """A value plus its distance from another, as in `sharpen`."""
    value, distance = node.inputs[0], node.inputs[-1]
    if node.op != "add" or node.dtype != FLOAT32 or not _is(rows, distance, "sub") or distance.dtype != FLOAT32:
        return None
    return _mapped(rows, "mirrored", distance.inputs, plane, FLOAT32) if distance.inputs[0] is value else None


def _two_levels(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """A comparison of narrow pixels times a constant, as in `threshold`."""
    if node.op != "mul" or not isinstance(node.inputs[1], Scalar):
        return None
    test = node.inputs[0].inputs[0] if _is(rows, node.inputs[0], "saturate") else node.inputs[0]
    if not _is(rows, test, "above") or not _all_fit(
        dtype := rows.natural_type(test.inputs[0], plane), (*test.inputs, *node.inputs)
    ):
        return None
    return _mapped(rows, "above times", test.inputs, plane, dtype, value_bytes(node.inputs[1].value, dtype))
