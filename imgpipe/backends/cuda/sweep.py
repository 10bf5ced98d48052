"""Configures kernels/sweep.cu."""

import numpy as np

from imgpipe.backends.cuda.launch import Arguments, Launch, c_type, config
from imgpipe.backends.cuda.work import Memory
from imgpipe.backends.schedule import Ref
from imgpipe.graph.types import FLOAT16, FLOAT32, DType, X, ceil_div
from imgpipe.graph.values import Sweep

_THREADS = 128
_ROW_SEGMENT, _COLUMN_SEGMENT = 4096, 256


def launches(node: Sweep, source: Ref, out: Ref, memory: Memory) -> list[Launch]:
    total: DType = node.dtype
    if total.itemsize < 4:
        total = FLOAT32 if total == FLOAT16 else np.dtype(np.int32)
    segment = _ROW_SEGMENT if node.axis == X else _COLUMN_SEGMENT

    def one(lines: Ref, result: Ref, running: bool, carry: Ref | None = None) -> Launch:
        arguments = Arguments()
        for ref in (lines, result, carry or result):
            arguments.view(ref)
        arguments.pack("3q", segment, carry is not None, node.op == "max")
        types = {"In": c_type(lines.dtype), "Total": c_type(total), "Out": c_type(result.dtype)}
        definitions = config(
            "Config", types, {"THREADS": _THREADS, "AXIS": node.axis, "RUNNING": running, "SUMS": node.op == "sum"}
        )
        teams = lines.shape.resized(node.axis, ceil_div(lines.shape[node.axis], segment)).size
        return arguments.launch(
            "sweep.cu",
            definitions,
            "sweep<Config>",
            ceil_div(teams * (32 if node.axis == X else 1), _THREADS),
            _THREADS,
        )

    def level(lines: Ref, result: Ref) -> list[Launch]:
        segments = ceil_div(lines.shape[node.axis], segment)
        if segments == 1:
            return [one(lines, result, node.running)]
        totals = memory.temporary(lines.shape.resized(node.axis, segments), total, False)
        if not node.running:
            return [one(lines, totals, False), *level(totals, result)]
        carry = memory.temporary(totals.shape, total, False)
        return [one(lines, totals, False), *level(totals, carry), one(lines, result, True, carry)]

    return level(source, out)
