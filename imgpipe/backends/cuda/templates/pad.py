"""Configures kernels/cuda/pad.cu, which adds a border and does nothing else."""

import functools

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, carrier, config
from imgpipe.backends.cuda.work import Proposal
from imgpipe.graph.moves import Extend
from imgpipe.graph.types import round_up

MOST_LANES = 64
THREADS = 128
TILE_BYTES = 16 << 10
ROW_BYTES = 1024


def propose(node: Extend, lanes: int) -> Proposal:
    return Proposal(node.inputs[0], functools.partial(_launch, node, lanes), (lanes, lanes))


def _launch(node: Extend, lanes: int, source: Ref, out: Ref) -> list[Launch]:
    pixel = lanes * node.dtype.itemsize
    widest = round_up(max((ROW_BYTES if node.shape.height > 1 else TILE_BYTES) // pixel, 1), 16)
    pitch = widest * pixel + 16
    height = balanced(node.shape.height, max(TILE_BYTES // (widest * pixel), 1), 1)
    arguments = Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, height, balanced(node.shape.width, widest, 16))
    arguments.border(node, source.shape, node.dtype)
    item = f"using Item = {carrier(node.dtype)};"
    definitions = config("Config", {}, {"THREADS": THREADS, "LANES": lanes, "PITCH": pitch}, item)
    return [arguments.launch("pad.cu", definitions, "pad<Config>", blocks, THREADS, height * pitch)]
