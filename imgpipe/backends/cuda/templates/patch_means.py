"""Configures kernels/cuda/patch_means.cu, which computes non-local means."""

import functools
from typing import NamedTuple

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Offer, Proposal
from imgpipe.graph.patches import PatchMeans
from imgpipe.graph.types import ceil_div

_WARPS = 4
# The shared memory that every card allows a block. Registers leave room for only two or three blocks anyway.
_SHARED_BYTES = 64 << 10
_REGISTERS = 245
# A thread's rows and columns, from the fastest. Each divides `PatchMeans.grain`.
_THREAD_SHAPES = ((8, 4), (8, 2), (4, 2), (8, 1), (4, 1), (2, 1))
# Up to this many offsets of a row are staged at once. It is fixed, so that other windows compile nothing new.
_OFFSET_COLUMNS = 21


class Design(NamedTuple):
    """Holds the rows and columns that one thread computes, and how the search window goes through shared memory."""

    rows: int
    columns: int
    offset_rows: int
    """How many rows of offsets fit in shared memory (the template's `part_height`). If 0, global memory is read."""
    row_bytes: int

    @property
    def run(self) -> int:
        """Gives how many threads' columns a row in shared memory has: a warp's, and more for the offsets."""
        return 32 + ceil_div(_OFFSET_COLUMNS - 1, self.columns)


def _design(node: PatchMeans) -> Design:
    """Chooses the fastest shape for a thread whose values fit in its registers."""
    channels, words = node.shape.channels, node.dtype.itemsize // 4

    def suits(rows: int, columns: int) -> bool:
        # The centre's patches, the differences to be weighed, the patches' sums, and the results.
        values = channels * (rows + node.patch - 1) + rows * (2 * channels + 1.5)
        return columns <= node.patch // 2 + 1 and columns * values * words <= _REGISTERS

    rows, columns = next((shape for shape in _THREAD_SHAPES if suits(*shape)), _THREAD_SHAPES[-1])
    row_bytes = channels * columns * Design(rows, columns, 0, 0).run * node.dtype.itemsize
    spare_rows = _SHARED_BYTES // row_bytes - (_WARPS * rows + node.patch - 1)
    return Design(rows, columns, max(min(spare_rows + 1, node.search[0]), 0), row_bytes)


def propose(offer: Offer[PatchMeans]) -> Proposal:
    return Proposal(offer.last.source, functools.partial(_launch, offer))


def _launch(offer: Offer[PatchMeans], source: Ref, out: Ref) -> list[Launch]:
    filtering, node = offer.last, offer.last.filter
    design, code, arguments = _design(node), Code(offer.memory.ref), Arguments()
    own_lanes = 32 - 2 * ceil_div(node.patch // 2, design.columns)
    blocks = arguments.tiling(source, out, 1, _WARPS * design.rows, own_lanes * design.columns)
    arguments.border(filtering.extend, filtering.source.shape, source.dtype)
    arguments.pack("6i", *node.search, node.layers, design.offset_rows or node.search[0], _OFFSET_COLUMNS, 0)
    arguments.add_bytes(value_bytes(node.exponent, node.dtype))
    _, finish = code.finish(filtering.epilogue, node.dtype, out.dtype)
    code.pack(arguments)
    constants = {
        "ROWS": design.rows,
        "COLUMNS": design.columns,
        "CHANNELS": node.shape.channels,
        "PATCH": node.patch,
        "RUN": design.run,
        "STAGED": design.offset_rows > 0,
    }
    definitions = config("Config", {"In": source.dtype, "Sum": node.dtype, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Search<Config::Sum> search; {code.member()} }};"
    staged_rows = _WARPS * design.rows + node.patch + design.offset_rows - 2 if design.offset_rows else 0
    shared_bytes = staged_rows * design.row_bytes
    return [arguments.launch("patch_means.cu", definitions, "patch_means<Config>", blocks, 32 * _WARPS, shared_bytes)]
