"""Configures kernels/resample.cu."""

import functools

from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import Code, Expression, held_type
from imgpipe.backends.cuda.work import Memory, Proposal
from imgpipe.backends.schedule import Ref, value_bytes
from imgpipe.graph.resampling import Resample
from imgpipe.graph.types import X, Y

_THREADS, _CHUNK = 256, 1024
_COLUMN_BYTES = 32
_MOST_UNROLLED = 16


def propose(node: Resample, epilogue: Expression, lanes: int, memory: Memory) -> Proposal:
    launch = functools.partial(_launch, node, epilogue, lanes, memory)
    return Proposal(node.inputs[0], launch, None if node.copies else (lanes, lanes))


def _launch(node: Resample, epilogue: Expression, lanes: int, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    (down, across), total = node.scalings, held_type(node)
    rows = _COLUMN_BYTES // total.itemsize
    # As many columns as one chunk serves, but not so few that their windows are mostly read twice.
    served = max((_CHUNK - 8) // lanes - across.taps - 1, across.taps) * across.after // across.before + 1
    width = balanced(out.shape.width, min(_THREADS // lanes, _THREADS if node.copies else served), 1)
    code, arguments = Code(memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, rows, width)
    weights = (
        [b"\0"] * 2 if node.copies else [value_bytes(node.weights(Y), total), value_bytes(node.weights(X).T, total)]
    )
    for table in (*(each.tobytes() for each in node.starts), *weights):
        arguments.pointer(memory.constant(table))
    arguments.pack("2q", down.taps, across.taps)
    _, finish = code.finish(epilogue, total, out.dtype)
    code.pack(arguments)
    constants = {"THREADS": _THREADS, "LANES": lanes, "ROWS": rows, "CHUNK": _CHUNK, "FINITE": node.range.finite}
    constants["ALIGNED"] = source.dtype.itemsize <= 4 and source.rows_aligned(max(4 * source.dtype.itemsize, 8), lanes)
    constants["KNOWN_ROWS"] = down.taps if down.taps <= _MOST_UNROLLED else 0
    definitions = config("Config", {"In": source.dtype, "Sum": total, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Scalings scalings; {code.member()} }};"
    call, shared_bytes = ("nearest<Config>", 0) if node.copies else ("resample<Config>", _COLUMN_BYTES * _CHUNK)
    return [arguments.launch("resample.cu", definitions, call, blocks, _THREADS, shared_bytes, 4)]
