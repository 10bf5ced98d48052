"""Configures kernels/cuda/tiles.cu: the histograms of a frame's tiles, and curves that are blended between tiles."""

import functools
import math

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code, Expression
from imgpipe.backends.cuda.work import Memory, Proposal
from imgpipe.graph.tiles import TileCounts, TileCurves
from imgpipe.graph.types import X

_MOST_SHARED_BINS, _COUNTING_THREADS = 8192, 1024
_ROWS, _COLUMNS, _STAGED_BINS = 64, 128, 256


def count(node: TileCounts, source: Ref, out: Ref) -> Launch:
    """Gives the launch that counts the values of each tile."""
    arguments, is_shared = Arguments(), node.shape.width <= _MOST_SHARED_BINS
    arguments.view(out)
    arguments.view(source)
    arguments.pack("4q", *node.tile, node.length, node.skipped)
    definitions = config("Config", {"In": source.dtype}, {"SHARED": is_shared}) + "using Args = TileCounting;"
    blocks, threads = math.prod(node.shape[:X]), min(32 * node.length, _COUNTING_THREADS)
    shared_bytes = 4 * node.shape.width if is_shared else 0
    return arguments.launch(
        "tiles.cu",
        definitions,
        "count_tiles<Config>",
        blocks,
        threads,
        shared_bytes,
        resident=2,
        most_threads=_COUNTING_THREADS,
    )


def propose(node: TileCurves, epilogue: Expression, lanes: int, memory: Memory) -> Proposal:
    return Proposal(node.inputs[0], functools.partial(_launch, node, epilogue, memory))


def _launch(node: TileCurves, epilogue: Expression, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    code, arguments = Code(memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels, _ROWS, _COLUMNS)
    arguments.view(memory.ref(node.inputs[1]))
    arguments.pack("4q2d", *node.tile, *node.corner, node.scale, node.offset)
    _, finish = code.finish(epilogue, node.dtype, out.dtype)
    code.pack(arguments)
    constants = {"ROWS": _ROWS, "STAGED": _STAGED_BINS, "IS_STEPPED": node.is_stepped}
    definitions = config("Config", {"In": source.dtype, "Sum": node.dtype, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; TileCurving job; {code.member()} }};"
    return [arguments.launch("tiles.cu", definitions, "curve_tiles<Config>", blocks, _COLUMNS, resident=8)]
