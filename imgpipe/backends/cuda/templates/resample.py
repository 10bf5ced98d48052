"""Configures kernels/cuda/resample.cu, which changes an image's scale."""

import functools

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import Code, Expression, held_type
from imgpipe.backends.cuda.work import Memory, Proposal
from imgpipe.graph.resampling import Resample
from imgpipe.graph.types import X, Y, ceil_div, round_up

_THREADS, _CHUNK = 256, 1024
_COLUMN_BYTES = 32
_MOST_UNROLLED = 16
# In an enlargement a thread has this many items of a row, and a tile up to this many rows, if it copies no more
# than this.
_ITEMS, _MOST_ROWS, _COPY_BYTES = 4, 64, 24 << 10


def propose(node: Resample, epilogue: Expression, lanes: int, memory: Memory) -> Proposal:
    grows = not node.copies and node.inputs[0].dtype.itemsize <= 8
    grows &= all(each.after >= each.before for each in node.scalings)
    launch = functools.partial(_enlarge if grows else _launch, node, epilogue, lanes, memory)
    return Proposal(node.inputs[0], launch, None if node.copies else (lanes, lanes))


def _launch(node: Resample, epilogue: Expression, lanes: int, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    """Gives the launch that picks the nearest pixels, or that weighs down the columns and then along the rows."""
    (down, across), total = node.scalings, held_type(node)
    rows = _COLUMN_BYTES // total.itemsize
    # As many columns as one chunk serves, but not so few that their windows are mostly read twice.
    served = max((_CHUNK - 8) // lanes - across.taps - 1, across.taps) * across.after // across.before + 1
    width = balanced(out.shape.width, min(_THREADS // lanes, _THREADS if node.copies else served), 1)
    code, arguments = Code(memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, rows, width)
    _pack_scalings(arguments, node, memory)
    _, finish = code.finish(epilogue, total, out.dtype)
    code.pack(arguments)
    constants = {"THREADS": _THREADS, "LANES": lanes, "ROWS": rows, "CHUNK": _CHUNK, "FINITE": node.range.finite}
    constants["ALIGNED"] = source.dtype.itemsize <= 4 and source.rows_aligned(max(4 * source.dtype.itemsize, 8), lanes)
    constants["KNOWN_ROWS"] = down.taps if down.taps <= _MOST_UNROLLED else 0
    definitions = config("Config", {"In": source.dtype, "Sum": total, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Scalings scalings; {code.member()} }};"
    call, shared_bytes = ("nearest<Config>", 0) if node.copies else ("resample<Config>", _COLUMN_BYTES * _CHUNK)
    return [arguments.launch("resample.cu", definitions, call, blocks, _THREADS, shared_bytes, resident=4)]


def _enlarge(node: Resample, epilogue: Expression, lanes: int, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    """Gives the launch for an image that shrinks along neither axis, whose tiles copy their input to shared memory."""
    (down, across), total = node.scalings, held_type(node)
    threads = 96 if lanes == 3 else 128
    width = balanced(out.shape.width, threads * _ITEMS // lanes, 16)
    columns = ceil_div(width * across.before, across.after) + across.taps
    pitch = round_up(columns * lanes * source.dtype.itemsize, 16) + 16
    rows = min(max((_COPY_BYTES // pitch - down.taps) * down.after // down.before, 4), _MOST_ROWS)
    code, arguments = Code(memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, rows, width)
    _pack_scalings(arguments, node, memory)
    arguments.border(None, source.shape, source.dtype)
    arguments.pack("q", pitch)
    _, finish = code.finish(epilogue, total, out.dtype)
    code.pack(arguments)
    is_aligned = out.rows_aligned(min(_ITEMS * out.dtype.itemsize, 16), lanes) and not out.shape.width * lanes % _ITEMS
    constants = {"THREADS": threads, "LANES": lanes, "ROWS": _MOST_ROWS, "ITEMS": _ITEMS, "ALIGNED": is_aligned}
    constants |= {"DOWN": down.taps, "ACROSS": across.taps, "FINITE": node.range.finite}
    definitions = config("Config", {"In": source.dtype, "Sum": total, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Scalings scalings; Border border; i64 pitch; {code.member()} }};"
    shared_bytes = (ceil_div(rows * down.before, down.after) + down.taps) * (pitch + 16) + 16
    resident = 6 if max(down.taps, across.taps) * total.itemsize <= 8 else 4
    return [arguments.launch("resample.cu", definitions, "enlarge<Config>", blocks, threads, shared_bytes, resident)]


def _pack_scalings(arguments: Arguments, node: Resample, memory: Memory) -> None:
    total = held_type(node)
    weights = (
        [b"\0"] * 2 if node.copies else [value_bytes(node.weights(Y), total), value_bytes(node.weights(X).T, total)]
    )
    for table in (*(each.tobytes() for each in node.starts), *weights):
        arguments.pointer(memory.constant(table))
    arguments.pack("2q", *(each.taps for each in node.scalings))
