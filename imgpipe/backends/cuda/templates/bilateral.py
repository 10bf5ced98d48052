"""Configures kernels/cuda/bilateral.cu, for interleaved pixels and windows whose tiles fit in shared memory."""

import functools
from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Filtering, Offer, Proposal
from imgpipe.graph.neighbours import Bilateral
from imgpipe.graph.types import INT32, round_up

_WIDTH, _HEIGHT = 32, 32
# A thread sums this many bytes of each channel.
_THREAD_BYTES = 32
_MOST_SHARED_BYTES = 64 << 10
# Radii up to the same multiple of this share a compiled kernel.
_RADIUS_UNIT = 4


class _Layout(NamedTuple):
    """Describes where a tile lies in shared memory, in bytes. Its values in the type of the sums come first."""

    pitch: int
    raw_start: int
    """Where the tile starts in the input's own type. It is 0 if that is the type of the sums."""
    raw_pitch: int
    shared_bytes: int


def _layout(filtering: Filtering[Bilateral], lanes: int) -> _Layout:
    border = 2 * round_up(filtering.filter.radius, _RADIUS_UNIT)
    rows = _HEIGHT + border
    pitch, raw_pitch = (
        round_up((_WIDTH + border) * lanes * each.itemsize, 16) for each in (filtering.sum_type, filtering.source.dtype)
    )
    raw_start = 0 if filtering.source.dtype == filtering.sum_type else rows * pitch
    return _Layout(pitch, raw_start, raw_pitch, raw_start + rows * raw_pitch)


def propose(offer: Offer[Bilateral]) -> Proposal | None:
    """Takes a bilateral mean if all its channels are interleaved and a tile fits in shared memory."""
    filtering, lanes = offer.last, offer.lanes
    if (
        lanes != filtering.filter.shape.channels
        or filtering.source.dtype.itemsize > 8
        or _layout(filtering, lanes).shared_bytes > _MOST_SHARED_BYTES
    ):
        return None
    return Proposal(filtering.source, functools.partial(_launch, offer), (lanes, lanes))


def _launch(offer: Offer[Bilateral], source: Ref, out: Ref) -> list[Launch]:
    filtering, node, lanes = offer.last, offer.last.filter, offer.lanes
    layout, places = _layout(filtering, lanes), np.array([(node.radius, node.radius), *node.places])
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, 1, _HEIGHT, _WIDTH)
    arguments.border(filtering.extend, source.shape, source.dtype)
    offsets = places @ (layout.pitch, lanes * filtering.sum_type.itemsize)
    arguments.pointer(offer.memory.constant(offsets.astype(INT32).tobytes()))
    arguments.pointer(offer.memory.constant(value_bytes(node.exponents, filtering.sum_type)))
    arguments.pack("2q", len(places), node.radius)
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    code.pack(arguments)
    each = _THREAD_BYTES // filtering.sum_type.itemsize
    threads = _WIDTH * _HEIGHT // each
    constants = {"THREADS": threads, "EACH": each, "LANES": lanes, "PITCH": layout.pitch}
    constants |= {"RAW_START": layout.raw_start, "RAW_PITCH": layout.raw_pitch}
    definitions = config("Config", {"In": source.dtype, "Sum": filtering.sum_type, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Disk disk; {code.member()} }};"
    call, resident = "bilateral<Config>", 512 // threads
    return [arguments.launch("bilateral.cu", definitions, call, blocks, threads, layout.shared_bytes, resident)]
