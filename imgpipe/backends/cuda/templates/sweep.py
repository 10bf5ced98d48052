"""Configures kernels/cuda/sweep.cu, for totals and running totals along one axis."""

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code, Expression
from imgpipe.backends.cuda.work import Memory
from imgpipe.graph import build
from imgpipe.graph.types import FLOAT16, FLOAT32, DType, X, ceil_div
from imgpipe.graph.values import Sweep

_THREADS, _WARP = 128, 32
_ROW_SEGMENT, _COLUMN_SEGMENT, _WHOLE_ROW = 4096, 256, 16384
# Up to this many rows would leave most of the card idle with a warp each. If they have such a length, blocks take them.
_FEW_ROWS, _SHARED_LENGTHS = 256, range(512, (1 << 17) + 1)
_SHARED_RUNNING_SEGMENT = 8192
# The loops that read are unrolled, so longer pointwise work would be slow to compile.
_MOST_OPERATIONS = 8
_AS_IT_IS = "template <class Given> static DEVICE In finish(const In* item, const Given&, Position) { return *item; }"


def _takes_any_order(node: Sweep) -> bool:
    return node.exact or node.op != "sum"


def _cut(node: Sweep, lines: Ref, axis: int) -> tuple[int, int]:
    """Gives the length of a segment, and the number of teams that share one."""
    if axis != X or not _takes_any_order(node):
        return _ROW_SEGMENT if axis == X else _COLUMN_SEGMENT, 1
    if lines.shape.resized(X, 1).size <= _FEW_ROWS and lines.shape.width in _SHARED_LENGTHS:
        return _SHARED_RUNNING_SEGMENT if node.running else lines.shape.width, _WARP
    return _WHOLE_ROW if lines.shape.width <= _WHOLE_ROW else _ROW_SEGMENT, 1  # a second launch would take longer


def can_do_first(expression: Expression) -> bool:
    """Tells whether a sweep can do this pointwise work as it reads: it is short, and has one array of its own shape."""
    is_light = expression.head is None and len(expression.members) <= _MOST_OPERATIONS
    return is_light and [each.shape for each in expression.operands] == [expression.root.shape]


def launches(node: Sweep, source: Ref, out: Ref, memory: Memory, first: Expression | None = None) -> list[Launch]:
    """Gives the launches of a sweep. Long lines go in segments, whose totals are then swept in turn.

    With pointwise work to do `first`, `source` is that work's operand.
    """
    total: DType = node.dtype
    if total.itemsize < 4:
        total = FLOAT32 if total == FLOAT16 else np.dtype(np.int32)
    axis, any_order = node.axis, _takes_any_order(node)
    if any_order and source.shape.width == 1 and source.shape[axis] > _WARP:  # a warp is faster than one thread
        axes = build.swap(node, axis, X).axes
        axis, source, out = X, source.transposed(axes), out.transposed(axes)

    def one(lines: Ref, result: Ref, running: bool, carry: Ref | None = None) -> Launch:
        length, teams = _cut(node, lines, axis)
        threads = max(teams * _WARP, _THREADS)
        arguments = Arguments()
        for ref in (lines, result, carry or result):
            arguments.view(ref)
        arguments.pack("3q", length, carry is not None, node.op == "max")
        code, value, finish = Code(memory.ref), lines.dtype, _AS_IT_IS
        if first and lines is source:
            value = first.root.dtype
            _, finish = code.finish(first._replace(head=first.operands[0], operands=[]), lines.dtype, value)
        code.pack(arguments)
        types = {"In": lines.dtype, "Value": value, "Total": total, "Out": result.dtype}
        constants = {
            "THREADS": threads,
            "TEAMS": teams,
            "AXIS": axis,
            "RUNNING": running,
            "SUMS": node.op == "sum",
            "PIECES": any_order and axis == X and lines.strides[X] == lines.dtype.itemsize <= 4,
        }
        definitions = config("Config", types, constants, finish) + f"struct Args : Lines {{ {code.member()} }};"
        segments = lines.shape.resized(axis, ceil_div(lines.shape[axis], length)).size
        blocks = ceil_div(segments * teams * (_WARP if axis == X else 1), threads)
        return arguments.launch("sweep.cu", definitions, "sweep<Config>", blocks, threads)

    def level(lines: Ref, result: Ref) -> list[Launch]:
        segments = ceil_div(lines.shape[axis], _cut(node, lines, axis)[0])
        if segments == 1:
            return [one(lines, result, node.running)]
        totals = memory.temporary(lines.shape.resized(axis, segments), total, interleaved=False)
        if not node.running:
            return [one(lines, totals, running=False), *level(totals, result)]
        carry = memory.temporary(totals.shape, total, interleaved=False)
        return [one(lines, totals, running=False), *level(totals, carry), one(lines, result, running=True, carry=carry)]

    return level(source, out)
