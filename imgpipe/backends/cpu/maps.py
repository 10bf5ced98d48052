"""Writes pointwise operations as row steps. A few usual combinations become one step, which rounds as they would."""

import math

import numpy as np

from imgpipe.backends.arranging import value_bytes
from imgpipe.backends.cpu import linear, neighbours
from imgpipe.backends.cpu.rows import Rows, holds, whole_type
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.graph.neighbours import Lookup
from imgpipe.graph.nodes import Node
from imgpipe.graph.ops import OPS
from imgpipe.graph.types import FLOAT16, FLOAT32, FLOAT64, INT32, UINT8, UINT16, DType, type_range
from imgpipe.graph.values import Map, Scalar
from imgpipe.graph.windows import Window

# Only these operations have loops in the unsigned types that pixels come in.
_UNSIGNED_TYPES, _UNSIGNED_OPS = (
    (UINT8, UINT16),
    ("add", "sub", "mul", "min", "max", "above", "at_least", "equal", "where"),
)
_BIT_OPS = ("bit_and", "bit_or", "bit_xor")
_COMPARISONS = ("above", "at_least", "equal")
# On float32 values, each gives the same bits in float32 as by way of float64, unless it overflows.
_ROUNDED_ONCE = ("add", "sub", "mul", "div")
_MOST_TERMS = 4


def lower(rows: Rows, node: Map, plane: Plane) -> Row:
    """Adds the row steps for one plane of a `Map`, and gives its rows."""
    if node.op in ("cast", "saturate"):
        row = before_saturation(rows, node, plane)
        (inner,) = node.inputs
        is_whole = inner.exact or _is(rows, inner, *_COMPARISONS)
        fits = node.exact and is_whole and type_range(node.dtype).holds(inner.range)
        return row if fits else rows.converted(row, node.dtype)
    if node.reinterprets is not None:
        operand = rows.operand(node.inputs[0], plane, node.reinterprets)
        return rows.step(node.op, node.dtype, [operand, operand], can_store=True)
    # Each of these gives None unless the node ends the combination that it knows.
    for shortcut in (_times_inverse, _length, _two_levels, _above_level, _weighted_sum, _combination):
        if found := shortcut(rows, node, plane):
            return found
    dtype = _computing_type(rows, node, plane)
    if node.op == "where":
        return _in_any_order(rows, "where", [rows.operand(each, plane, dtype) for each in node.inputs])
    op = "whole_mul" if node.op == "mul" and node.exact and dtype.kind == "f" else node.op
    return _mapped(rows, op, node.inputs, plane, dtype)


def _mapped(rows: Rows, op: str, inputs: tuple[Node, ...], plane: Plane, dtype: DType, table: bytes = b"") -> Row:
    # A filter of the first operand may leave that in this type as well.
    operands = [rows.operand(each, plane, dtype) for each in reversed(inputs)]
    return rows.mapped(op, operands[-1], operands[0], table)


def _in_any_order(rows: Rows, loop: str, operands: list[Row], table: bytes = b"") -> Row:
    """Adds a row step whose operands may have been made in any order.

    A loop has to ask for its latest input first, so a byte for each input after the table says which operand it is.
    """
    order = sorted(range(len(operands)), key=lambda index: -operands[index].step.number)
    inputs = [operands[index] for index in order]
    return rows.step(loop, operands[0].dtype, inputs, table=table + bytes(order), can_store=True)


def _is(rows: Rows, node: Node, *ops: str) -> bool:
    """Tells whether a node is a map with one of these operations, and is computed in this pass."""
    return isinstance(node, Map) and node.op in ops and rows.computes(node)


def _held_types(rows: Rows, node: Node, plane: Plane) -> list[DType]:
    return [rows.natural_type(each, plane) for each in node.inputs if not isinstance(each, Scalar)]


def _all_fit(dtype: DType, nodes: tuple[Node, ...]) -> bool:
    """Tells whether `dtype` is uint8 or uint16, and holds every value of these nodes."""
    return dtype in _UNSIGNED_TYPES and all(node.exact and type_range(dtype).holds(node.range) for node in nodes)


def _is_float32(node: Node) -> bool:
    """Tells whether float32 holds each of a node's values exactly."""
    if isinstance(node, Scalar):
        return abs(node.value) <= type_range(FLOAT32).high and float(np.float32(node.value)) == node.value
    return holds(FLOAT32, node.range.peak) if node.exact else node.dtype in (FLOAT16, FLOAT32)


def _computing_type(rows: Rows, node: Map, plane: Plane) -> DType:
    """Chooses the type in which a map is computed."""
    if not node.exact:
        return FLOAT32 if node.dtype == FLOAT16 else node.dtype
    peak = max(each.range.peak for each in (node, *node.inputs))
    takes_floats, takes_unsigned = not OPS[node.op].needs_integers, node.op in (*_UNSIGNED_OPS, *_BIT_OPS)
    # Staying in an operand's type saves converting it.
    for dtype in _held_types(rows, node, plane):
        if takes_unsigned and _all_fit(dtype, (node, *node.inputs)):
            return dtype
        if holds(dtype, peak) and (takes_floats or dtype.kind != "f"):
            return dtype
    # Where int32 will do, floats pay for their conversions only in a product.
    return whole_type(peak, floats=takes_floats and (node.op == "mul" or not holds(INT32, peak)))


def before_saturation(rows: Rows, node: Map, plane: Plane) -> Row:
    """Gives the rows that a change of type has to convert. Where one loop can do both, they are converted already."""
    (inner,) = node.inputs
    if _is(rows, inner, "add", "sub") and _all_fit(node.dtype, inner.inputs):
        return _mapped(rows, f"saturated_{inner.op}", inner.inputs, plane, node.dtype)  # type: ignore[attr-defined]
    if node.dtype == FLOAT32 and (row := _in_float32(rows, inner, plane)):
        return row
    if node.exact and (row := linear.lower(rows, inner, plane, node.dtype)):
        return row
    if node.exact and _is(rows, inner, "div_whole"):
        if row := _halved(rows, *inner.inputs, plane=plane):
            return row
        if linear.divides_in_int32(inner):
            return _mapped(rows, "round_div", inner.inputs, plane, INT32)
    if isinstance(inner, Lookup) and rows.computes(inner):
        return neighbours.lookup(rows, inner, plane, node.dtype)
    row = rows.row(inner, plane)
    # Floats become int32 in vectors, but larger integers only one by one.
    is_larger = node.exact and node.dtype.itemsize >= INT32.itemsize and node.dtype != INT32
    if is_larger and row.dtype == FLOAT32 and inner.exact and holds(INT32, inner.range.peak):
        return rows.converted(row, INT32)
    return row


def _in_float32(rows: Rows, node: Node, plane: Plane) -> Row | None:
    """Gives one operation in float64, saturated to float32, without widening its operands."""
    if not (isinstance(node, Map) and _is(rows, node, *_ROUNDED_ONCE) and node.dtype == FLOAT64):
        return None
    operands = tuple(_unwidened(rows, each) for each in node.inputs)
    return _mapped(rows, f"saturated_{node.op}", operands, plane, FLOAT32) if all(map(_is_float32, operands)) else None


def _unwidened(rows: Rows, node: Node) -> Node:
    """Gives the input of a cast to float64, and any other node as it is."""
    return node.inputs[0] if _is(rows, node, "cast") and node.dtype == FLOAT64 else node


def _above_level(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """Compares float32 values with any level in float32, by the greatest such value that is not above the level."""
    values, level = _unwidened(rows, node.inputs[0]), node.inputs[-1]
    if node.op != "above" or node.dtype != FLOAT64 or not _is_float32(values) or not isinstance(level, Scalar):
        return None
    if not abs(level.value) < 1 << 53:
        return None
    nearest = np.float32(level.value)
    below = nearest if float(nearest) <= level.value else np.nextafter(nearest, np.float32(-np.inf))
    return rows.mapped("above", rows.operand(values, plane, FLOAT32), rows.constant(float(below), FLOAT32))


def _halved(rows: Rows, top: Node, bottom: Node, *, plane: Plane) -> Row | None:
    """Divides by a power of two, as a shift of integers or a sum of floats with smaller weights, or gives None."""
    divisor, dtype = int(bottom.range.high), rows.natural_type(top, plane)
    if divisor.bit_count() > 1:
        return None
    if dtype.kind == "f":
        return rows.scaled(rows.row(top, plane), 1 / divisor)
    if not holds(dtype, top.range.peak + divisor):
        return None
    return rows.mapped("round_shift", rows.operand(top, plane, dtype), rows.constant(divisor.bit_length() - 1, dtype))


def _times_inverse(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """Writes a quotient by a power of two as a product, which is quicker and has the same bits."""
    divisor = node.inputs[-1]
    if node.op != "div" or node.dtype not in (FLOAT32, FLOAT64) or not isinstance(divisor, Scalar):
        return None
    fraction, exponent = math.frexp(divisor.value)
    if fraction != 0.5 or abs(exponent) > 100:
        return None
    values = rows.operand(node.inputs[0], plane, node.dtype)
    return rows.mapped("mul", values, rows.constant(1 / divisor.value, node.dtype))


def _length(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """Writes the root of a sum of two squares as one row step."""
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


def _combination(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """Writes floats that are scaled and added in turn as one row step. `sharpen` and colour spaces have such sums."""
    terms = _terms(rows, node, _MOST_TERMS) if node.dtype in (FLOAT32, FLOAT64) else []
    if len(terms) <= 2 and all(abs(weight) == 1 for _, weight in terms):
        return None
    nodes, weights = zip(*terms, strict=True)
    # A filter may leave its input in this type as well.
    filters_first = sorted(nodes, key=lambda each: not isinstance(each, Window))
    operands = {each: rows.operand(each, plane, node.dtype) for each in filters_first}
    table = value_bytes(np.array(weights), node.dtype)
    return _in_any_order(rows, f"combine{len(terms)}", [operands[each] for each in nodes], table)


def _terms(rows: Rows, node: Map, most: int) -> list[tuple[Node, float]]:
    """Gives the values and weights that a sum or difference adds, in order. There are `most` at most."""

    def is_alike(inner: Node, *ops: str) -> bool:
        return _is(rows, inner, *ops) and (inner.dtype, inner.shape) == (node.dtype, node.shape)

    def term(inner: Node, sign: int) -> tuple[Node, float]:
        if is_alike(inner, "mul") and isinstance(factor := inner.inputs[1], Scalar):
            return inner.inputs[0], sign * float(factor.value)
        return inner, sign

    if node.op not in ("add", "sub"):
        return []
    first, last = node.inputs[::-1] if node.op == "add" and is_alike(node.inputs[1], "add", "sub") else node.inputs
    goes_on = most > 2 and is_alike(first, "add", "sub")
    earlier = _terms(rows, first, most - 1) if goes_on and isinstance(first, Map) else [term(first, 1)]
    return [*earlier, term(last, 1 if node.op == "add" else -1)]


def _two_levels(rows: Rows, node: Map, plane: Plane) -> Row | None:
    """Writes a comparison of narrow pixels times a constant, as in `threshold`, as one row step."""
    if node.op != "mul" or not isinstance(node.inputs[1], Scalar):
        return None
    test = node.inputs[0].inputs[0] if _is(rows, node.inputs[0], "saturate") else node.inputs[0]
    if not _is(rows, test, "above") or not _all_fit(
        dtype := rows.natural_type(test.inputs[0], plane), (*test.inputs, *node.inputs)
    ):
        return None
    return _mapped(rows, "above times", test.inputs, plane, dtype, value_bytes(node.inputs[1].value, dtype))
