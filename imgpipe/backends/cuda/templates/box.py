"""Configures kernels/cuda/box.cu for a row or column of equal taps."""

import functools
from typing import NamedTuple

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.templates.stencil import MOST_STRIDE
from imgpipe.backends.cuda.work import Offer, Proposal, Weighing
from imgpipe.graph.types import INT32, INT64, UINT8, DType, Shape, ceil_div
from imgpipe.graph.windows import Correlate

# Shorter boxes are faster as plain sums, whose two passes share a kernel.
_SHORTEST, _SHORTEST_DOUBLING, _LONGEST = 48, 80, 1 << 24
_THREADS = 256
_DOUBLED_VALUES = 4096
# Each tile first adds up a whole window, so it should slide at least this far.
_FEWEST_ROWS, _FEWEST_COLUMNS, _WINDOWS_A_TILE = 64, 2048, 4
# With windows that overlap less, sliding saves nothing.
_SLIDING_OVERLAP = 3


class Design(NamedTuple):
    """Holds the function of the template that sums a box, the type of its totals, and the shape of its launch."""

    function: str
    total: DType
    tile: tuple[int, int]
    threads: int
    lanes: int = 1
    slides: bool = False
    each: int = 1
    """How many sums a thread holds."""
    shared_bytes: int = 0


def propose(offer: Offer[Correlate]) -> Proposal | None:
    """Takes a box that is too long, or a column whose stride is too wide, for plain sums to be faster."""
    filtering, node, length = offer.last, offer.last.filter, offer.last.taps.size
    is_column = node.extent[0] > 1
    along, across = node.stride if is_column else node.stride[::-1]
    if (
        not node.is_box
        or across > 1
        or filtering.sum_type.itemsize > 8
        or filtering.epilogue.combines
        or length * along > _LONGEST
    ):
        return None
    if is_column:
        design = _columns(filtering, offer.lanes) if length >= _SHORTEST or along > MOST_STRIDE else None
    elif node.exact:
        design = _rows(filtering) if length >= _SHORTEST else None
    else:
        design = _doubling(filtering) if _SHORTEST_DOUBLING <= length <= _DOUBLED_VALUES // 2 else None
    return Proposal(filtering.source, functools.partial(_launch, offer, design, along)) if design else None


def _total_type(filtering: Weighing) -> DType:
    if filtering.filter.exact:
        return INT32 if filtering.filter.peak < 1 << 31 else INT64
    return filtering.chain_type


def _columns(filtering: Weighing, lanes: int) -> Design:
    """Designs the launch for a column of taps. Threads slide down their columns if the windows overlap enough."""
    node, length, stride = filtering.filter, filtering.taps.size, filtering.filter.stride[0]
    slides, width = length > _SLIDING_OVERLAP * stride, balanced(node.shape.width, _THREADS // lanes // 32 * 32, 32)
    # Floats go in the blocks that cuts keep whole.
    height = ceil_div(max(_FEWEST_ROWS, length // _WINDOWS_A_TILE), stride) if node.exact else node.grain[0]
    return Design(
        "box_columns",
        _total_type(filtering),
        (min(height, node.shape.height) if slides else 1, width),
        width * lanes,
        lanes,
        slides,
    )


def _rows(filtering: Weighing) -> Design:
    """Designs the launch for a row of taps on integers, with a warp for each row."""
    shape = filtering.filter.shape
    most = ceil_div(max(_FEWEST_COLUMNS, filtering.taps.size), filtering.filter.stride[1])
    height = min(shape.height, _THREADS // 32)
    return Design("box_rows", _total_type(filtering), (height, balanced(shape.width, most, 32)), 32 * height)


def _doubling(filtering: Weighing) -> Design:
    """Designs the launch for a row of taps on floats, which adds sums of 1, 2, 4... values and subtracts nothing."""
    length, stride = filtering.taps.size, filtering.filter.stride[1]
    values = _DOUBLED_VALUES if length > _DOUBLED_VALUES // 8 else _DOUBLED_VALUES // 2
    width = balanced(filtering.filter.shape.width, (values - length) // stride + 1, 1)
    each = ceil_div((width - 1) * stride + length, _THREADS)
    shared_bytes = (each * _THREADS + length) * filtering.sum_type.itemsize
    return Design("box_doubling", filtering.sum_type, (1, width), _THREADS, each=each, shared_bytes=shared_bytes)


def _launch(offer: Offer[Correlate], design: Design, stride: int, source: Ref, out: Ref) -> list[Launch]:
    filtering, node, length = offer.last, offer.last.filter, offer.last.taps.size
    function, total, tile, threads, lanes, slides, each, shared_bytes = design
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, *tile)
    arguments.border(filtering.extend, filtering.source.shape, source.dtype)
    ends = blocks * tile[0] * threads * total.itemsize if slides and not node.exact else 1
    arguments.pointer(offer.memory.temporary(Shape(width=ends), UINT8, interleaved=False).slot)
    arguments.pack("q", length)
    arguments.add_bytes(value_bytes(filtering.taps.flat[0], total))
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    code.pack(arguments)
    constants = {
        "THREADS": _THREADS,
        "LANES": lanes,
        "STRIDE": stride,
        "SLIDES": slides,
        "EACH": each,
        "EXACT": node.exact,
    }
    types = {
        "In": source.dtype,
        "Index": filtering.index_type,
        "Total": total,
        "Sum": filtering.sum_type,
        "Out": out.dtype,
    }
    definitions = config("Config", types, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Box<Config::Total> box; {code.member()} }};"
    call, resident = f"{function}<Config>", 4 if each * total.itemsize <= 64 else 2
    return [arguments.launch("box.cu", definitions, call, blocks, threads, shared_bytes, resident, _THREADS)]
