"""Chooses the tile of kernels/cuda/stencil.cu, and lays out its buffers in shared memory."""

import enum
import itertools
from typing import NamedTuple

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import balanced
from imgpipe.backends.cuda.templates.patches import Patch
from imgpipe.backends.cuda.templates.stencil_passes import Chain
from imgpipe.graph.types import UINT8, Shape, ceil_div, round_up
from imgpipe.graph.windows import Window
from imgpipe.machine import cache

# Long chains have small tiles, which fewer threads may fill better.
USUAL_THREADS, _FEWER_THREADS = 128, 96
# What the first pass of a tile computes: rows, and values in a row.
_TILES = (
    *itertools.product((16, 32, 40, 64), (128, 240, 256)),
    *itertools.product((16, 32, 40), (512,)),
    # Narrow frames would leave shared memory unused, which lets fewer blocks run together.
    *itertools.product((40,), (320, 384, 448)),
)
_SIGNAL_TILES = ((1, 2560), (1, 5120), (1, 512))
_SMALL_TILES = ((32, 64), (16, 64), (16, 16))
# Five blocks of the first size fit an H100's multiprocessor. The second is all that sm_75 has.
_PREFERRED_SHARED_BYTES, _MOST_SHARED_BYTES = 45 << 10, 64 << 10
# With fewer values, a kernel takes about as long as its launch, and one that suits all sizes saves compiling others.
_FEWEST_TUNED_VALUES = 1 << 21
# Wider frames have several tiles in a row, whose widths are evened out anyway.
_WIDEST_TUNED = 512
# Memory moves in aligned pieces of this many bytes.
_PIECE = 16
# With more sums than this in a patch, staging several outputs would run out of registers.
_MOST_STAGED_SUMS = 31

# The model of cost, in instructions. It was fitted to times on an H100.
# Each thread spends these on finding its place in a pass.
_SETUP_COST = 400
# Each value takes these beside its own work.
_VALUE_COST = 4
# The ends of a misaligned row take these, stored item by item.
_ROW_ENDS_COST = 1200
# With more shared memory for each thread, too few fit on a multiprocessor to keep it busy.
_SHARED_BYTES_EACH = 360


def _is_small(shape: Shape) -> bool:
    return shape.size < _FEWEST_TUNED_VALUES and shape.height > 1


def design_width(node: Window) -> int:
    """Gives the width that a design is chosen for. Neighbouring widths share one, and so a compiled kernel."""
    shape = node.shape
    if _is_small(shape):
        return _WIDEST_TUNED
    return shape.width if shape.width <= _WIDEST_TUNED else 1 << (shape.width - 1).bit_length()


class Store(enum.IntEnum):
    """Names the ways in which a tile's values are written to memory, numbered as in the template."""

    STRAIGHT = 0
    STAGED = 1
    SHIFTED = 2
    SHIFTED_PAIRS = 3


class Access(NamedTuple):
    """Says how a tile is loaded and written. The default takes the most shared memory."""

    shifted_load: bool = True
    store: Store = Store.SHIFTED

    @classmethod
    def of(cls, chain: Chain, source: Ref, out: Ref) -> "Access":
        """Chooses the quickest ways that the alignment of these arrays allows."""
        lanes, last, size = chain.lanes, chain.links[-1], out.dtype.itemsize
        if _is_small(out.shape):  # this way suits any alignment
            return cls(source.dtype.itemsize <= 2, Store.STAGED if size > 2 or last.outputs > 1 else Store.SHIFTED)
        shifted_load = source.dtype.itemsize <= 2 and not source.rows_aligned(_PIECE, lanes // chain.links[0].fans)
        run_bytes, has_whole_runs = last.patch.run * size, out.shape.width * lanes % last.patch.run == 0
        if run_bytes in (4, 8, 16) and out.rows_aligned(run_bytes, lanes) and has_whole_runs:
            return cls(shifted_load, Store.STRAIGHT)
        if size > 2 or out.rows_aligned(_PIECE, lanes) or last.outputs > 1:
            return cls(shifted_load, Store.STAGED)
        has_pairs = out.dtype == UINT8 and out.rows_aligned(2, lanes)
        return cls(shifted_load, Store.SHIFTED_PAIRS if has_pairs else Store.SHIFTED)


class Layout(NamedTuple):
    """Holds the most rows and columns that a tile makes, and where its buffers lie in shared memory.

    `pitches`, `lengths` and `offsets` are in bytes, for each pass's input and, last, for the staged output.
    """

    height: int
    width: int
    patches: list[Patch]
    pitches: list[int]
    lengths: list[int]
    offsets: list[int]
    shared_bytes: int


class Design(NamedTuple):
    """Holds a layout and a number of threads, with their cost, by which designs compare."""

    cost: float
    """Instructions for each value. Threads that idle count too."""
    layout: Layout
    threads: int


def fits(chain: Chain) -> bool:
    """Tells whether any tile of a chain fits in shared memory, however the arrays are aligned."""
    return bool(_candidates(chain, Access()))


@cache.kept
def best_design(chain: Chain, access: Access, width: int) -> Design | None:
    """Gives the cheapest design for frames of this width, or None if no tile fits shared memory."""
    counts = (USUAL_THREADS, _FEWER_THREADS) if len(chain.links) > 2 else (USUAL_THREADS,)
    designs = (
        Design(_cost(chain, access, layout, threads, width), layout, threads)
        for layout in _candidates(chain, access)
        for threads in counts
    )
    return min(designs, default=None)


@cache.kept
def _candidates(chain: Chain, access: Access) -> list[Layout]:
    """Gives the layouts that leave room for several blocks, or else those that fit at all."""
    usual = [_layout(chain, access, tile) for tile in (_SIGNAL_TILES if chain.is_signal else _TILES)]
    if preferred := [layout for layout in usual if layout.shared_bytes <= _PREFERRED_SHARED_BYTES]:
        return preferred
    small = [_layout(chain, access, tile) for tile in _SMALL_TILES]
    return [layout for layout in (*usual, *small) if layout.shared_bytes <= _MOST_SHARED_BYTES]


def _patches(chain: Chain, access: Access) -> list[Patch]:
    *earlier, last = (link.patch for link in chain.links)
    has_staged_outputs = access.store != Store.STRAIGHT and chain.links[-1].outputs > 1
    if has_staged_outputs and last.height * last.run > _MOST_STAGED_SUMS:
        last = last._replace(height=last.height // 2)
    return [*earlier, last]


def _layout(chain: Chain, access: Access, tile: tuple[int, int]) -> Layout:
    patches, (later_rows, later_columns) = _patches(chain, access), chain.rim(1)
    stride_y, stride_x = chain.links[0].stride if len(chain.links) == 1 else (1, 1)
    height = max((tile[0] // stride_y - later_rows) // patches[-1].height, 1) * patches[-1].height
    width = max((tile[1] // stride_x // chain.lanes - later_columns) // _PIECE, 1) * _PIECE

    rows, row_bytes = _buffers(chain, patches, height, width)
    row_bytes[0] += _PIECE if access.shifted_load else chain.lead
    if access.store == Store.STAGED:
        row_bytes[-1] += _PIECE
    pitches = [round_up(each, _PIECE) for each in row_bytes]
    lengths = [pitch * count for pitch, count in zip(pitches, rows, strict=True)]
    # Shifting a row moves it by up to one piece.
    if access.shifted_load:
        lengths[0] += _PIECE * (rows[0] + 1)
    if access.store in (Store.SHIFTED, Store.SHIFTED_PAIRS):
        lengths[-1] += _PIECE * (rows[-1] + 1)

    staged_bytes = 0 if access.store == Store.STRAIGHT else lengths[-1] * chain.links[-1].outputs
    needs = [*lengths[:-1], staged_bytes]
    # Only neighbouring buffers are in use together, so the even ones share one place and the odd ones another.
    even, odd = max(needs[::2]), max(needs[1::2])
    offsets = [even if index % 2 else 0 for index in range(len(needs))]
    return Layout(height, width, patches, pitches, lengths, offsets, even + odd)


def _buffers(chain: Chain, patches: list[Patch], height: int, width: int) -> tuple[list[int], list[int]]:
    """Gives the rows of each buffer, and the bytes of a row, for a tile that makes `height` x `width` pixels."""
    rows, row_bytes = [0], [0]
    for index, (link, patch) in enumerate(zip(chain.links, patches, strict=True)):
        rim_rows, rim_columns = chain.rim(index + 1)
        lines, items = (
            round_up(height + rim_rows, patch.height),
            round_up((width + rim_columns) * chain.lanes, patch.run),
        )
        items_read = items * link.stride[1] + link.reach[1] * chain.lanes
        rows[-1] = max(rows[-1], (lines - 1) * link.stride[0] + 1 + link.reach[0])
        row_bytes[-1] = max(row_bytes[-1], items_read * link.in_type.itemsize)
        rows.append(lines)
        row_bytes.append(items * link.out_type.itemsize)
    row_bytes[0] //= chain.links[0].fans
    return rows, row_bytes


def _cost(chain: Chain, access: Access, layout: Layout, threads: int, width: int) -> float:
    """Estimates the instructions for each value of frames of this width, by the model above."""
    first, last, lanes = chain.links[0], chain.links[-1], chain.lanes
    columns, (rim_rows, rim_columns) = balanced(width, layout.width, _PIECE), chain.rim()
    loaded = (layout.height * first.stride[0] + rim_rows) * (columns * first.stride[1] + rim_columns)
    total: float = _SETUP_COST * len(chain.links) * threads + loaded * lanes * first.in_type.itemsize
    for index, (link, patch) in enumerate(zip(chain.links, layout.patches, strict=True)):
        rim_rows, rim_columns = chain.rim(index + 1)
        count = ceil_div(layout.height + rim_rows, patch.height) * ceil_div((columns + rim_columns) * lanes, patch.run)
        # A thread that idles in the last round costs about half as much as one that works.
        total += (round_up(count, threads) + count) // 2 * patch.height * patch.run * (link.effort + _VALUE_COST)
    if access.store == Store.STAGED and last.outputs > 1:
        total += _ROW_ENDS_COST * layout.height * last.outputs
    total *= max(layout.shared_bytes / threads / _SHARED_BYTES_EACH, 1) ** 0.5
    return float(total * ceil_div(width, columns) / (layout.height * width * lanes))
