"""Configures kernels/cuda/bit_planes.cu, which finds any rank of a large window by counting bits."""

import functools
import math

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Offer, Proposal
from imgpipe.graph import keys
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.types import INT32, Shape, Y, ceil_div

_THREADS, _WARP = 256, 32
_SPLIT_ROWS = 8


def propose(offer: Offer[Rank]) -> Proposal | None:
    """Takes any rank but an extreme, if its window has several columns and its values have up to 64 bits."""
    node = offer.last.filter
    suits = not node.is_extreme and node.extent[1] > 1 and node.dtype.itemsize <= 8
    return Proposal(node.inputs[0], functools.partial(_launch, offer)) if suits else None


def _launch(offer: Offer[Rank], source: Ref, out: Ref) -> list[Launch]:
    filtering, node = offer.last, offer.last.filter
    rows, columns = node.extent
    padded = np.pad(node.footprint, [(0, 0), (0, -columns % _WARP)])
    footprint = np.packbits(padded, 1, bitorder="little").view(np.uint32).T
    bits, words = max(node.bits, 1), ceil_div(out.shape.width, _WARP) + len(footprint)
    plane_count = bits if node.exact else bits + 1  # one more marks NaN
    size = math.prod(source.shape[:Y]) * words * source.shape.height * plane_count
    planes, masks = (
        offer.memory.temporary(Shape(width=size), INT32, interleaved=False),
        offer.memory.constant(footprint.tobytes()),
    )
    types = {"In": source.dtype, "Sum": filtering.sum_type, "Out": out.dtype}

    def launch(function: str, target: Ref, tile: tuple[int, int]) -> Launch:
        code, arguments = Code(offer.memory.ref), Arguments()
        blocks = arguments.tiling(source, target, out.shape.channels, *tile)
        arguments.pointer(planes.slot)
        arguments.pointer(masks)
        arguments.pack("2qQq", words, source.shape.height, int(keys.keys(node.inputs[0]).range.low) % 2**64, node.rank)
        finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)[1] if target is out else ""
        code.pack(arguments)
        window = {"ROWS": rows, "WORDS": len(footprint)} if target is out else {}
        definitions = config("Config", types, {"BITS": bits, **window}, finish)
        definitions += f"struct Args {{ Tiling tiling; Planes planes; {code.member()} }};"
        return arguments.launch("bit_planes.cu", definitions, f"{function}<Config>", blocks, _THREADS)

    return [
        launch("split_bits", source, (_SPLIT_ROWS, _THREADS)),
        launch("select_bits", out, (_THREADS // _WARP, _WARP)),
    ]
