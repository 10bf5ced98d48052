"""Configures kernels/box.cu for a row or column of equal taps."""

import functools

from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config, reaches_far
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.stencil import MOST_STRIDE
from imgpipe.backends.cuda.work import Offer, Proposal
from imgpipe.backends.schedule import Ref, value_bytes
from imgpipe.graph.types import FLOAT64, INT32, INT64, UINT8, Shape, ceil_div

# Shorter boxes are faster as plain sums, whose two passes share a kernel.
_SHORTEST, _LONGEST = 48, 1 << 24
_THREADS, _WARPS = 256, 8
# Each tile first adds up a whole window, so it should slide at least this far.
_FEWEST_ROWS, _FEWEST_COLUMNS = 64, 1024
# With windows that overlap less, sliding saves nothing.
_SLIDING_OVERLAP = 3
# A longer chain of float32 additions could drift past the error bound.
_MOST_FLOAT32_TAPS = 128


def propose(offer: Offer) -> Proposal | None:
    one, node = offer.last, offer.last.filter
    is_column = node.extent[0] > 1
    along, across = node.stride if is_column else node.stride[::-1]
    # Floats in rows are left to sums and transforms, whose rounding a cut does not change.
    suits = node.is_box and across == 1 and (node.exact or is_column) and one.sum_type.itemsize <= 8
    is_long = one.taps.size >= _SHORTEST or (is_column and along > MOST_STRIDE)
    if not suits or not is_long or one.taps.size * along > _LONGEST or one.epilogue.combines:
        return None
    return Proposal(one.source, functools.partial(_launch, offer, is_column, along))


def _launch(offer: Offer, is_column: bool, stride: int, source: Ref, out: Ref) -> list[Launch]:
    one, node, length = offer.last, offer.last.filter, offer.last.taps.size
    total = INT32 if one.peak < 1 << 31 else INT64
    if not node.exact:
        total = FLOAT64 if length > _MOST_FLOAT32_TAPS else one.sum_type
    slides, lanes = length > _SLIDING_OVERLAP * stride, offer.lanes if is_column else 1
    if is_column:
        # Floats go in the blocks that cuts keep whole.
        height = ceil_div(max(_FEWEST_ROWS, length // 2), stride) if node.exact else node.block[0]
        tile = height if slides else 1, balanced(out.shape.width, _THREADS // lanes // 32 * 32, 32)
        threads = tile[1] * lanes
    else:
        tile = (
            min(out.shape.height, _WARPS),
            balanced(out.shape.width, ceil_div(max(_FEWEST_COLUMNS, length), stride), 32),
        )
        threads = 32 * tile[0]
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, *tile)
    arguments.border(one.extend, one.source.shape, source.dtype)
    ends = blocks * tile[0] * _THREADS * total.itemsize if slides and not node.exact else 1
    arguments.pointer(offer.memory.temporary(Shape(width=ends), UINT8, False).slot)
    arguments.pack("q", length)
    arguments.add_bytes(value_bytes(one.taps.flat[0], total))
    _, finish = code.finish(one.epilogue, one.sum_type, out.dtype)
    code.pack(arguments)
    constants = {
        "THREADS": _THREADS,
        "LANES": lanes,
        "STRIDE": stride,
        "SLIDES": slides,
        "EXACT": node.exact,
        "FAR": reaches_far(one.extend),
    }
    types = {"In": source.dtype, "Total": total, "Sum": one.sum_type, "Out": out.dtype}
    definitions = config("Config", types, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Box<Config::Total> box; {code.member()} }};"
    call = f"box_{'columns' if is_column else 'rows'}<Config>"
    return [arguments.launch("box.cu", definitions, call, blocks, threads, resident=4)]
