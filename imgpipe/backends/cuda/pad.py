"""Configures kernels/pad.cu."""

from imgpipe.backends.cuda.launch import Arguments, Launch, Ref, balanced, carrier, config, item_size
from imgpipe.graph.nodes import Extend
from imgpipe.graph.types import round_up

MOST_LANES = 64
THREADS = 128
TILE_BYTES = 16 << 10
ROW_BYTES = 1024


def launch(node: Extend, source: Ref, out: Ref, lanes: int) -> Launch:
    pixel = lanes * item_size(node.dtype)
    widest = round_up(max((ROW_BYTES if node.shape.height > 1 else TILE_BYTES) // pixel, 1), 16)
    pitch = widest * pixel + 16
    height = balanced(node.shape.height, max(TILE_BYTES // (widest * pixel), 1), 1)
    arguments = Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, height, balanced(node.shape.width, widest, 16))
    arguments.border(node, source.shape, node.dtype)
    definitions = config("Config", {"Item": carrier(node.dtype)}, {"THREADS": THREADS, "LANES": lanes, "PITCH": pitch})
    return arguments.launch("pad.cu", definitions, "pad<Config>", blocks, THREADS, height * pitch)
