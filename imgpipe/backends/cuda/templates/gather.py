"""Configures kernels/cuda/gather.cu: bilateral means, tables, and any rank or mosaic that no other template takes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Offer, Proposal
from imgpipe.graph import keys
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.neighbours import Bilateral, Lookup, Mosaic, Rank
from imgpipe.graph.types import INT64, INT128, Array, DType, Y
from imgpipe.graph.windows import Window

_THREADS = 256


class Way(NamedTuple):
    """Names the function of the template's `Gather` that computes a window, with what that function takes."""

    function: str
    places: Array
    """The places of the window that are read, from its corner."""
    table: bytes
    option: int = 0
    rows: int = 8
    """How many rows a thread computes."""
    channels: int = 1
    sum_type: DType | None = None
    table_length: int = 0
    """The length of a table for lookups. Unless it is 0, the kernel gets it in place of the number of places."""


def _rank(node: Rank) -> Way:
    ordered, places = keys.keys(node.inputs[0]), np.argwhere(node.footprint)
    lowest = value_bytes(ordered.range.low, ordered.dtype)
    return Way("extreme", places, lowest) if node.is_extreme else Way("rank", places, lowest, node.rank, rows=1)


def _deep_rank(node: DeepRank) -> Way:
    ends, places = value_bytes(np.array(node.range.ends, object), node.dtype), np.argwhere(node.footprint)
    if node.skips:
        return Way("rank_of_present", places, ends.ljust(32) + node.ranks.tobytes(), rows=1)
    return Way("rank", places, ends, node.rank, rows=1)


def _bilateral(node: Bilateral) -> Way:
    places, channels = np.array([(node.radius, node.radius), *node.places]), node.shape.channels
    rows = max(32 // node.dtype.itemsize // channels, 1)
    return Way("bilateral", places, value_bytes(node.exponents, node.dtype), rows=rows, channels=channels)


def _mosaic(node: Mosaic) -> Way:
    total = INT128 if node.exact else node.dtype
    return Way("mosaic", np.argwhere(np.ones(node.extent)), value_bytes(node.taps, total), rows=1, sum_type=total)


def _lookup(node: Lookup) -> Way:
    length = node.table.shape[1]
    tables_apart = length if node.couples_channels else 0
    return Way("look_up", np.zeros((1, 2)), node.table.tobytes(), tables_apart, table_length=length)


_WAYS: dict[type, Callable[[Any], Way]] = {
    Rank: _rank,
    DeepRank: _deep_rank,
    Bilateral: _bilateral,
    Mosaic: _mosaic,
    Lookup: _lookup,
}


def propose(offer: Offer[Window]) -> Proposal:
    return Proposal(offer.last.filter.inputs[0], functools.partial(_launch, offer))


def _launch(offer: Offer[Window], source: Ref, out: Ref) -> list[Launch]:
    filtering, node = offer.last, offer.last.filter
    way = _WAYS[type(node)](node)
    lanes, rows = offer.lanes if way.channels == 1 else 1, min(way.rows, out.shape.height)
    pixels, total = balanced(out.shape.width, _THREADS // lanes // 32 * 32, 32), way.sum_type or filtering.sum_type
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes // way.channels, rows, pixels, out.shape.results)
    strides = (source.strides[node.axis], *source.strides[Y:]) if isinstance(node, DeepRank) else source.strides[Y:]
    arguments.pointer(offer.memory.constant((way.places.astype(INT64) @ strides).tobytes()))
    arguments.pointer(offer.memory.constant(way.table))
    arguments.pack("2q", way.table_length or len(way.places), way.option)
    _, finish = code.finish(filtering.epilogue, total, out.dtype)
    code.pack(arguments)
    types = {"In": source.dtype, "Entry": node.dtype, "Sum": total, "Out": out.dtype}
    is_least = isinstance(node, Rank) and not node.rank
    constants = {"LANES": lanes, "EACH": way.rows if rows > 1 else 1, "OUTS": way.channels, "NAN_FIRST": is_least}
    compute = f"template <class Own> static DEVICE void compute(Own& own) {{ own.{way.function}(); }}"
    definitions = config("Config", types, constants, compute + finish)
    definitions += f"struct Args {{ Tiling tiling; Places places; {code.member()} }};"
    return [
        arguments.launch(
            "gather.cu", definitions, "gather<Config>", blocks, pixels * lanes, resident=2, most_threads=_THREADS
        )
    ]
