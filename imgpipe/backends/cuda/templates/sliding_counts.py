"""Configures kernels/cuda/sliding_counts.cu, which finds ranks in a histogram that slides down each column."""

import functools

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Offer, Proposal
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.types import INT64, Array, Y

_THREADS, _LEVELS = 64, 256
# Bit planes take a word for this many places of a row. They are faster while those are few beside a step's changes.
_WORD, _FEWEST_PLACES = 32, 100
# A thread first counts a whole window, so it takes many rows, as long as there are this many threads.
_BUSY_THREADS, _ROWS = 1 << 17, (16, 512)


def propose(offer: Offer[Rank]) -> Proposal | None:
    """Takes a rank of a large window of values with up to 8 bits, unless bit planes would be faster."""
    node = offer.last.filter
    if node.is_extreme or not node.exact or node.bits > 8 or node.dtype.itemsize > 4:
        return None
    leaving, _ = _edges(node.footprint)
    words = node.extent[0] * -(-node.extent[1] // _WORD)
    suits = _FEWEST_PLACES <= node.count < 1 << 16 and len(leaving) <= _WORD * words // 2
    return Proposal(node.inputs[0], functools.partial(_launch, offer)) if suits else None


def _edges(footprint: Array) -> tuple[Array, Array]:
    """Gives the places that a window loses, and those that it gains, as it moves down a row."""
    changes = np.diff(footprint.astype(np.int8), axis=0, prepend=0, append=0)
    return np.argwhere(changes > 0), np.argwhere(changes < 0)


def _launch(offer: Offer[Rank], source: Ref, out: Ref) -> list[Launch]:
    filtering, node = offer.last, offer.last.filter
    leaving, entering = _edges(node.footprint)
    count_bits = 8 if node.count < _LEVELS else 16
    rows = balanced(out.shape.height, int(np.clip(out.shape.size // _BUSY_THREADS, *_ROWS)), 1)
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels, rows, _THREADS)
    for places in (np.argwhere(node.footprint), leaving, entering):
        arguments.pointer(offer.memory.constant((places.astype(INT64) @ source.strides[Y:]).tobytes()))
    arguments.pack("4q", node.count, len(leaving), int(node.range.low), node.rank)
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    code.pack(arguments)
    types = {"In": source.dtype, "Sum": filtering.sum_type, "Out": out.dtype}
    definitions = config("Config", types, {"THREADS": _THREADS, "COUNT_BITS": count_bits}, finish)
    definitions += f"struct Args {{ Tiling tiling; Sliding sliding; {code.member()} }};"
    shared_bytes = _THREADS * _LEVELS * count_bits // 8
    return [arguments.launch("sliding_counts.cu", definitions, "slide_counts<Config>", blocks, _THREADS, shared_bytes)]
