"""Makes primitives, and works out each one's shape, type and range."""

import math
from dataclasses import replace
from typing import Any

from imgpipe.graph.moves import IN_PLACE, Abutted, Extend, Join, Regroup, Remap, Sliced
from imgpipe.graph.nodes import Node
from imgpipe.graph.ops import OPS
from imgpipe.graph.taps import range_of_sums, signed_sums
from imgpipe.graph.types import (
    CHANNEL,
    FLOAT32,
    FLOAT64,
    FRAME,
    RESULT,
    UINT8,
    Array,
    DType,
    Range,
    Shape,
    Span,
    X,
    Y,
    ceil_div,
    exact_type,
    is_integer,
    type_range,
)
from imgpipe.graph.values import Map, Scalar, Source, Sweep
from imgpipe.graph.windows import Correlate
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError

# Rows longer than this may be cut into strips.
LONG_LINE = 1 << 18


def checked(shape: Shape) -> Shape:
    """Gives the shape back, or refuses it if it is past the limits."""
    if max(shape) > limits.SIDE or shape.size // shape.frames > limits.FRAME_VALUES:
        raise UsageError(f"{shape} is past the limit of 2^36 a side and 2^40 values a frame; check the sizes")
    return shape


def source(shape: Shape, dtype: DType, data: Any = None, values: Range | None = None) -> Source:
    """Makes a node for values from outside: `data`, or else what the caller feeds in. `values` is their range."""
    if dtype.kind == "b":  # True may be any byte but 0: Pillow's is 255
        values = type_range(UINT8)
    return Source((), checked(shape), dtype, fitted(values or type_range(dtype), dtype), data)


def scalar(value: float) -> Scalar:
    """Makes a node for one number, which is an integer node only for an `int`."""
    values = Range(value, value) if abs(value) < math.inf else Range(0.0, 0.0, False)
    return Scalar((), Shape(), exact_type(values) if isinstance(value, int) else FLOAT64, values, value)


def fitted(values: Range, dtype: DType) -> Range:
    """Gives the range of these values in a type: `values`, or the type's own range if its floats might overflow."""
    if is_integer(dtype):
        return values
    limit = 0.99 * type_range(dtype).high
    fits = -limit < values.low and values.high < limit
    return Range(float(values.low), float(values.high), values.finite) if fits else type_range(dtype)


def float_type(values: Range, precision: DType) -> DType:
    """Gives `precision`, or float64 if these values would overflow in it."""
    return precision if values.peak <= type_range(precision).high else FLOAT64


def bounds(op: str, *inputs: Node) -> Range:
    """Gives the range of a pointwise operation, in a type of any size."""
    values = OPS[op].bounds(*(node.range for node in inputs))
    if OPS[op].bounds_any or all(node.range.finite for node in inputs):
        return values
    return Range(-values.peak, values.peak, False)


def _broadcast(shapes: list[Shape]) -> Shape:
    """Gives the shape that these broadcast to, or refuses them."""
    result = Shape(*map(max, zip(*shapes, strict=True)))
    if any(size not in (1, full) for shape in shapes for size, full in zip(shape, result, strict=True)):
        described = " and ".join(f"({shape})" for shape in shapes)
        raise UsageError(f"the sizes {described} do not match; each axis must be equal or 1")
    return checked(result)


def apply(op: str, *inputs: Node, dtype: DType | None = None) -> Node:
    """Applies a pointwise operation, computed in `dtype`. Without that, the inputs are integers and it is exact."""
    values = bounds(op, *inputs)
    dtype = dtype or exact_type(values.join(*(node.range for node in inputs)))
    return Map(inputs, _broadcast([node.shape for node in inputs]), dtype, fitted(values, dtype), op)


def bounded(node: Node, values: Range) -> Node:
    """Gives the same node, with a range that its maker knows better."""
    return replace(node, range=values)


def cast(node: Node, dtype: DType) -> Node:
    """Gives the same values in a type that holds them, or the nearest floats."""
    return node if node.dtype == dtype else apply("cast", node, dtype=dtype)


def saturate(node: Node, dtype: DType) -> Node:
    """Converts to a type. For an integer type it rounds to nearest, and clips."""
    if node.dtype == dtype:
        return node
    values = fitted(node.range, dtype)
    if is_integer(dtype):
        low, high = type_range(dtype).ends
        first, last = (min(max(bound, low), high) for bound in node.range.ends) if node.range.finite else (low, high)
        slack = 0 if node.exact else 1 + int(max(-first, last)) // 1024  # a float range ignores rounding errors
        values = Range(max(int(first) - slack, low), min(int(last) + slack, high))
    return Map((node,), node.shape, dtype, values, "saturate")


def extend(node: Node, widths: tuple[int, int, int, int], mode: str = "replicate", value: float = 0) -> Node:
    """Adds columns and rows on the left, right, top and bottom; negative widths remove them."""
    if not any(widths):
        return node
    left, right, top, bottom = widths
    values = node.range
    if mode == "constant" and max(widths) > 0:
        values = values.join(scalar(value).range)
        if node.exact and not type_range(node.dtype).holds(values) and isinstance(value, int):
            node = cast(node, exact_type(values))
        elif node.exact and not isinstance(value, int):
            node = cast(node, FLOAT32 if node.range.peak <= 1 << 24 and not abs(value) > 1 << 24 else FLOAT64)
        elif node.dtype.kind == "f" and type_range(node.dtype).high < abs(value) < math.inf:
            node = cast(node, FLOAT64)
    else:
        value = 0
    shape = node.shape._replace(height=node.shape.height + top + bottom, width=node.shape.width + left + right)
    return Extend((node,), checked(shape), node.dtype, fitted(values, node.dtype), top, left, mode, value)


def correlate(
    node: Node,
    taps: Array,
    precision: DType,
    *,
    mixes: bool = False,
    stride: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
    row_by_row: bool = False,
) -> Correlate:
    """Cross-correlates a node with `taps`, and adds no border. `Correlate` explains the options.

    It is exact for integer taps on an integer node, and is otherwise computed in `precision`.
    """
    exact = node.exact and is_integer(taps.dtype)
    gains = signed_sums(taps)
    values = range_of_sums(node.range, gains)
    dtype = exact_type(values.join(node.range)) if exact else precision
    if not is_integer(dtype):
        taps = taps.astype(FLOAT64, copy=False)
        gain = max(up - down for up, down in gains)
        overflows = node.range.peak * max(1.01 * gain, 1) > type_range(dtype).high
        dtype = FLOAT64 if overflows or (gain and not 1e-30 < gain < 1e30) else dtype
    dilation = dilation[0] if taps.shape[2] > 1 else 1, dilation[1] if taps.shape[3] > 1 else 1
    height, width = (
        (size - (count - 1) * gap - 1) // step + 1
        for size, count, gap, step in zip(node.shape[3:], taps.shape[2:], dilation, stride, strict=True)
    )
    shape = node.shape._replace(height=height, width=width)
    shape = shape.resized(CHANNEL, len(taps)) if mixes else shape.resized(RESULT, shape.results * len(taps))
    row_by_row = row_by_row and not is_integer(dtype)  # exact sums are the same however rows are grouped
    values = fitted(values, dtype)
    return Correlate((node,), checked(shape), dtype, values, stride, dilation, taps, mixes, shape[Y:], row_by_row)


def sweep(node: Node, op: str, axis: int, *, running: bool = False) -> Node:
    """Takes the sum, min or max (`op`) along an axis: only the total, or every value on the way if `running`."""
    length = node.shape[axis]
    if length == 1:
        return node
    values, dtype = node.range, node.dtype
    if op == "sum":
        values = values.join(Range(values.low * length, values.high * length))
        dtype = exact_type(values) if node.exact else FLOAT64
    in_order = op == "sum" and not node.exact and (axis != X or length > LONG_LINE)
    shape = node.shape if running else node.shape.resized(axis, 1)
    return Sweep((node,), shape, dtype, fitted(values, dtype), op, axis, running, in_order)


def pick(node: Node, axis: int, start: int, stop: int, step: int = 1) -> Node:
    """Picks the positions of `range(start, stop, step)` along an axis. A negative step flips."""
    count = max(ceil_div(stop - start, step), 0)
    if count == node.shape[axis] and start == 0 and (step == 1 or count == 1):
        return node
    is_joined = isinstance(node, Join) and node.axis == axis == CHANNEL
    if is_joined and (piece := _joined_piece(node, range(start, stop, step))):
        return piece
    starts, steps = (
        tuple(own if each == axis else usual for each in IN_PLACE) for own, usual in ((start, 0), (step, 1))
    )
    return Remap((node,), node.shape.resized(axis, count), node.dtype, node.range, IN_PLACE, starts, steps)


def _joined_piece(node: Node, positions: range) -> Node | None:
    """Gives the input of a join that has just these channels. Taking it spares the work of the others."""
    start = 0
    for piece in node.inputs:
        is_there = positions == range(start, start + piece.shape.channels)
        if is_there and piece.shape == node.shape.resized(CHANNEL, len(positions)):
            return piece
        start += piece.shape.channels
    return None


def rectangle(node: Node, rows: Span, columns: Span) -> Node:
    """Picks these rows and columns. Unlike a crop it is not fused, so the work on it is alike wherever it lies."""
    shape = node.shape._replace(height=rows[1] - rows[0], width=columns[1] - columns[0])
    starts = 0, 0, 0, rows[0], columns[0]
    return node if shape == node.shape else Remap((node,), shape, node.dtype, node.range, IN_PLACE, starts, (1,) * 5)


def repeated(node: Node, axis: int, count: int) -> Node:
    """Repeats the only position along an axis `count` times."""
    steps = tuple(0 if each == axis else 1 for each in IN_PLACE)
    return Remap((node,), node.shape.resized(axis, count), node.dtype, node.range, IN_PLACE, (0,) * 5, steps)


def trim(node: Node, axis: int, start: int, stop: int) -> Node:
    """Keeps the positions from `start` up to `stop` along an axis.

    Rows and columns are cropped, which fuses with a filter as any border does.
    """
    widths = -start, stop - node.shape[axis]
    return (
        extend(node, (*widths, 0, 0) if axis == X else (0, 0, *widths)) if axis >= Y else pick(node, axis, start, stop)
    )


def swap(node: Node, first: int, second: int) -> Remap:
    """Exchanges two axes, such as the frames with the rows for a window that slides along frames."""
    axes = tuple({first: second, second: first}.get(axis, axis) for axis in IN_PLACE)
    return Remap((node,), Shape(*(node.shape[axis] for axis in axes)), node.dtype, node.range, axes, (0,) * 5, (1,) * 5)


def regroup(node: Node, frames: int, results: int = 1, channels: int = 1) -> Node:
    """Splits frames of one plane into frames, results and channels, or makes a frame of every plane."""
    shape = Shape(frames, results, channels, *node.shape[Y:])
    return node if shape == node.shape else Regroup((node,), shape, node.dtype, node.range, results * channels > 1)


def sliced(node: Node, axis: int, size: int, step: int) -> Node:
    """Cuts each frame into several with `size` rows or columns, which start `step` apart and cover all of it."""
    count = (node.shape[axis] - size) // step + 1
    shape = node.shape.resized(FRAME, node.shape.frames * count).resized(axis, size)
    return node if count == 1 else Sliced((node,), checked(shape), node.dtype, node.range, axis, step)


def abutted(node: Node, axis: int, count: int) -> Node:
    """Makes one frame of each run of `count`, by laying them end to end along the rows or the columns."""
    shape = node.shape.resized(FRAME, node.shape.frames // count).resized(axis, node.shape[axis] * count)
    # Even for runs of one it is a node, since that has a band of rows ask only for its own frames.
    return Abutted((node,), checked(shape), node.dtype, node.range, axis)


def _reassembled(nodes: list[Node], axis: int) -> Node | None:
    """Gives the node of which these are the pieces, in order, if there is one."""
    whole, end = nodes[0].inputs[0] if nodes[0].inputs else None, 0
    for node in nodes:
        if not isinstance(node, Remap) or node.inputs[0] is not whole or node.axes != IN_PLACE:
            return None
        if (node.starts[axis], node.steps[axis]) != (end, 1) or any(map(node.changes, set(IN_PLACE) - {axis})):
            return None
        end += node.shape[axis]
    return whole if whole and end == whole.shape[axis] else None


def join(nodes: list[Node], axis: int) -> Node:
    """Puts nodes end to end. They must have one type, since a GPU copies the pieces as they are."""
    first = nodes[0]
    if any(node.dtype != first.dtype for node in nodes):
        raise TypeError(f"cannot join pieces of unlike types: {', '.join(str(node.dtype) for node in nodes)}")
    if whole := first if len(nodes) == 1 else _reassembled(nodes, axis):
        return whole
    shape = _broadcast([node.shape.resized(axis, 1) for node in nodes])
    length = sum(node.shape[axis] for node in nodes)
    return Join(
        tuple(nodes), shape.resized(axis, length), first.dtype, first.range.join(*(n.range for n in nodes)), axis
    )


def with_inputs_of(root: Node, inner: Node, inputs: tuple[Node, ...]) -> Node:
    """Gives the same graph, but with other inputs for one of its nodes, which has to lie on every path to a source."""
    if root is inner:
        return replace(root, inputs=inputs)
    # An input that is used twice, as in a square, has to stay one node.
    new = {each: with_inputs_of(each, inner, inputs) for each in set(root.inputs)}
    return replace(root, inputs=tuple(new[each] for each in root.inputs)) if root.inputs else root
