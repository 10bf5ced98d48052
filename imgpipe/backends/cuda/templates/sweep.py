"""Configures kernels/sweep.cu."""

import numpy as np

from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.work import Memory
from imgpipe.backends.schedule import Ref
from imgpipe.graph import build
from imgpipe.graph.types import FLOAT16, FLOAT32, DType, X, ceil_div
from imgpipe.graph.values import Sweep

_THREADS, _WARP = 128, 32
_ROW_SEGMENT, _COLUMN_SEGMENT, _WHOLE_ROW = 4096, 256, 16384


def launches(node: Sweep, source: Ref, out: Ref, memory: Memory) -> list[Launch]:
    total: DType = node.dtype
    if total.itemsize < 4:
        total = FLOAT32 if total == FLOAT16 else np.dtype(np.int32)
    axis, any_order = node.axis, node.exact or node.op != "sum"
    if any_order and source.shape.width == 1 and source.shape[axis] > _WARP:  # a warp is faster than one thread
        axes = build.swap(node, axis, X).axes
        axis, source, out = X, source.transposed(axes), out.transposed(axes)
    segment = _ROW_SEGMENT if axis == X else _COLUMN_SEGMENT
    if any_order and axis == X and source.shape.width <= _WHOLE_ROW:
        segment = _WHOLE_ROW  # a second launch would take longer

    def one(lines: Ref, result: Ref, running: bool, carry: Ref | None = None) -> Launch:
        arguments = Arguments()
        for ref in (lines, result, carry or result):
            arguments.view(ref)
        arguments.pack("3q", segment, carry is not None, node.op == "max")
        types = {"In": lines.dtype, "Total": total, "Out": result.dtype}
        constants = {
            "THREADS": _THREADS,
            "AXIS": axis,
            "RUNNING": running,
            "SUMS": node.op == "sum",
            "PIECES": any_order and axis == X and lines.strides[X] == lines.dtype.itemsize <= 4,
        }
        definitions = config("Config", types, constants)
        teams = lines.shape.resized(axis, ceil_div(lines.shape[axis], segment)).size
        return arguments.launch(
            "sweep.cu",
            definitions,
            "sweep<Config>",
            ceil_div(teams * (_WARP if axis == X else 1), _THREADS),
            _THREADS,
        )

    def level(lines: Ref, result: Ref) -> list[Launch]:
        segments = ceil_div(lines.shape[axis], segment)
        if segments == 1:
            return [one(lines, result, node.running)]
        totals = memory.temporary(lines.shape.resized(axis, segments), total, False)
        if not node.running:
            return [one(lines, totals, False), *level(totals, result)]
        carry = memory.temporary(totals.shape, total, False)
        return [one(lines, totals, False), *level(totals, carry), one(lines, result, True, carry)]

    return level(source, out)
