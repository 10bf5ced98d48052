"""Configures kernels/cuda/tensor.cu: splits taps into limbs, and lays them out as tensor-core fragments.

A tensor core multiplies a matrix of taps with the pixels of 8 positions, and gives 16 sums at each. The words here:

- A *slot* is one of those 16 sums, and so a row of the matrix. With *patches*, it is a pixel of a 2x8 patch of the
  result. Otherwise it is one of a layer's output channels.
- A *chunk* is 8 adjacent bytes of input in shared memory, and an *item* is one value of it.
- A *step* is one multiplication, which takes 4 chunks. A *fragment* is the taps that one thread holds for it.
- A *limb* is a piece of each tap that is narrow enough for tensor cores: an int8 digit, or a float16.
- *Lanes* are interleaved channels.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Memory, Offer, Proposal, Weighing
from imgpipe.graph.types import FLOAT16, FLOAT32, FLOAT64, UINT8, Array, ceil_div, round_up
from imgpipe.graph.windows import Correlate

# With fewer taps, plain multiply-adds keep up with memory.
FEWEST_TAPS = 36
THREADS = 128
_MOST_DILATION = 4
# With more, sums of products of bytes could overflow 32 bits.
_MOST_TAPS = 1 << 16
# Rows and columns, in the order of preference.
PATCH_TILES = ((64, 256), (64, 128), (32, 128), (32, 64), (16, 64))
LAYER_TILES = ((16, 16), (8, 16), (8, 8))
PREFERRED_SHARED_BYTES = 48 << 10
UNROLLED_STEPS = 6
_MOST_SHARED_BYTES = 96 << 10
# Splitting may change taps by this share of their sum of sizes. It is half of the bound in docs/arithmetic.md; float32
# sums may use the rest.
_TAP_ERROR = 5e-6
# Tensor cores truncate as they add floats, so long sums would drift.
_MOST_FLOAT_STEPS = 128


class Limbs(NamedTuple):
    """Holds taps split into narrow pieces, the limbs: taps = scale x the sum of values[i] x base^i.

    The base is 256 for digits, and 2048 for float16. Only `used` limbs count, and the rest are zero: the lowest digits
    count first, but the high float16.
    """

    values: Array
    used: int
    scale: float


class Design(NamedTuple):
    """Holds a filter's limbs, its tile, and where the tile's input and output lie in shared memory."""

    limbs: Limbs
    patches: bool
    in_lanes: int
    out_lanes: int
    height: int
    width: int
    pitch: int
    """The bytes from one row of the input to the next."""
    plane: int
    """The bytes from one channel of the input to the next. Only patches keep the channels apart."""
    raw_pitch: int
    """The bytes of a row of interleaved input, before it is split into planes."""
    stage_offset: int
    """The byte at which the output waits to be stored. Before that, interleaved input waits there to be split."""
    stage_pitch: int
    """The bytes from one row of the waiting output to the next."""
    shared_bytes: int


def _takes_patches(filtering: Weighing) -> bool:
    """Tells whether the slots are pixels of a patch. They are, except in a layer whose pixels are whole chunks."""
    return not filtering.filter.mixes or filtering.taps.shape[1] * filtering.source.dtype.itemsize % 8 != 0


def _suits(filtering: Weighing) -> bool:
    node, taps_a_kernel = filtering.filter, filtering.taps[0].size
    is_plain = node.stride == (1, 1) and max(node.dilation) <= _MOST_DILATION and not filtering.epilogue.combines
    is_wide = (
        filtering.sum_type == FLOAT64 or max(filtering.sum_type.itemsize, filtering.epilogue.root.dtype.itemsize) > 8
    )
    return is_plain and not is_wide and taps_a_kernel < _MOST_TAPS and _beats_plain_sums(filtering)


def _beats_plain_sums(filtering: Weighing) -> bool:
    """Tells whether tensor cores take this type of pixels, and beat plain sums at this size of kernel."""
    dtype, (_, channels, rows, columns) = filtering.source.dtype, filtering.taps.shape
    if not _takes_patches(filtering):
        return dtype == UINT8 or (dtype == FLOAT16 and filtering.taps[0].size <= 16 * _MOST_FLOAT_STEPS)
    if dtype != UINT8:
        return False
    return bool(channels <= 8 if filtering.filter.mixes else min(rows, columns) >= 3 and rows * columns >= FEWEST_TAPS)


def _design_for(filtering: Weighing, lanes: int) -> Design | None:
    """Chooses the design for a pass, or gives None if the pass is not for tensor cores.

    A layer ignores `lanes`: it needs all its channels interleaved.
    """
    if not _suits(filtering):
        return None
    node, dtype, patches = filtering.filter, filtering.source.dtype, _takes_patches(filtering)
    kernels, channels = filtering.taps.shape[:2]
    limbs = _halves(filtering.taps) if dtype == FLOAT16 else _digits(filtering.taps, node.exact)
    if limbs is None:
        return None
    in_lanes, out_lanes = (channels, kernels) if node.mixes else (lanes, lanes)
    designs = [
        _design(filtering, limbs, patches, in_lanes, out_lanes, *tile)
        for tile in (PATCH_TILES if patches else LAYER_TILES)
    ]
    small = [each for each in designs if each.shared_bytes <= PREFERRED_SHARED_BYTES]
    return next((each for each in small + designs[::-1] if each.shared_bytes <= _MOST_SHARED_BYTES), None)


def _digits(taps: Array, exact: bool) -> Limbs | None:
    """Splits taps into signed base-256 digits: of the taps themselves, or of fractions on a fine enough scale.

    Gives None if four digits are too few.
    """
    peak = float(np.abs(taps.astype(FLOAT64)).max())
    for count in (3, 4):
        largest = 127 * (256**count - 1) // 255
        scale = 1.0 if exact or not peak else 2.0 ** math.ceil(math.log2(peak / largest))
        whole = np.rint(taps / scale)
        error = np.abs(whole * scale - taps).sum(axis=(1, 2, 3))
        if peak > largest * scale or scale < 1e-30 or (error > _TAP_ERROR * np.abs(taps).sum(axis=(1, 2, 3))).any():
            continue
        rest, digits = whole.astype(np.int64), []
        for _ in range(count):
            digits.append(rest.astype(np.int8))
            rest = (rest - digits[-1]) >> 8
        return Limbs(
            np.stack(digits), max((index + 1 for index, digit in enumerate(digits) if digit.any()), default=0), scale
        )
    return None


def _halves(taps: Array) -> Limbs | None:
    """Splits taps into a low and a high float16, or gives None if those are not exact enough."""
    peak = float(np.abs(taps).max())
    scale = 2.0 ** (math.ceil(math.log2(peak)) - 14) if peak else 1.0
    high = (taps / scale).astype(FLOAT16)
    low = ((taps / scale - high) * 2048).astype(FLOAT16)
    error = np.abs((high + low.astype(FLOAT64) / 2048) * scale - taps).sum(axis=(1, 2, 3))
    if scale < 1e-25 or (error > _TAP_ERROR / 5 * np.abs(taps).sum(axis=(1, 2, 3))).any():
        return None
    return Limbs(np.stack([low, high]), 2 if low.any() else 1, scale / 2048)


def _design(
    filtering: Weighing, limbs: Limbs, patches: bool, in_lanes: int, out_lanes: int, height: int, width: int
) -> Design:
    """Lays out shared memory for a tile of `height` x `width` pixels of the result."""
    rows, columns = height + filtering.filter.reach[0], round_up(width + filtering.filter.reach[1], 8 if patches else 1)
    row_bytes = columns if patches else columns * in_lanes * filtering.source.dtype.itemsize
    # Four rows that a warp reads together then lie on different banks.
    pitch = round_up(row_bytes - 32, 64) + 32
    stage_offset = rows * pitch * (in_lanes if patches else 1)
    raw_pitch = round_up(columns * in_lanes, 16)
    stage_pitch = round_up(width * out_lanes * filtering.epilogue.root.dtype.itemsize, 32) + 16
    staged = max(height * (stage_pitch + 16) + 16, rows * raw_pitch if patches and in_lanes > 1 else 0)
    return Design(
        limbs,
        patches,
        in_lanes,
        out_lanes,
        height,
        width,
        pitch,
        plane=rows * pitch,
        raw_pitch=raw_pitch,
        stage_offset=stage_offset,
        stage_pitch=stage_pitch,
        shared_bytes=stage_offset + staged,
    )


def _patch_matrices(filtering: Weighing, design: Design) -> tuple[Array, Array]:
    """Gives the taps as [limb, matrix, slot, chunk, item], and each chunk's offset in shared memory.

    The slot of pixel (dy, dx) in a 2x8 patch has the kernel shifted dy rows down and dx columns right, among zeros.
    """
    taps, (gap_y, gap_x), (reach_y, reach_x) = design.limbs.values, filtering.filter.dilation, filtering.filter.reach
    limb_count, kernels, channels = taps.shape[:3]
    rows, across = reach_y + 2, ceil_div(reach_x + 8, 8)
    windows = np.zeros((limb_count, kernels, 2, 8, channels, rows, 8 * across), taps.dtype)
    for dy, dx in np.ndindex(2, 8):
        windows[:, :, dy, dx, :, dy : dy + reach_y + 1 : gap_y, dx : dx + reach_x + 1 : gap_x] = taps
    matrices = windows.reshape(limb_count, kernels, 16, channels, rows, across, 8).swapaxes(4, 5)
    channel, column, row = np.indices((channels, across, rows))
    return matrices.reshape(limb_count, kernels, 16, -1, 8), (
        channel * design.plane + row * design.pitch + 8 * column
    ).ravel()


def _layer_matrices(filtering: Weighing, design: Design) -> tuple[Array, Array]:
    """Gives a layer's taps and offsets as `_patch_matrices` does.

    Here a slot is an output channel, and a chunk some input channels of one pixel.
    """
    taps, (gap_y, gap_x) = design.limbs.values, filtering.filter.dilation
    limb_count, kernels, channels, rows, columns = taps.shape
    pixel = channels * taps.itemsize
    padded = np.pad(np.moveaxis(taps, 2, 4), [(0, 0), (0, -kernels % 16), (0, 0), (0, 0), (0, 0)])
    row, column, chunk = np.indices((rows, columns, pixel // 8))
    offsets = (row * gap_y * design.pitch + column * gap_x * pixel + 8 * chunk).ravel()
    return padded.reshape(limb_count, -1, 16, len(offsets), 8 // taps.itemsize), offsets


def _fragments(matrices: Array) -> bytes:
    """Orders the taps as the threads of a warp load them.

    In each step, thread 4 x group + member holds chunk `member` of the slots `group` and `group` + 8, word by word.
    """
    padded = np.ascontiguousarray(np.pad(matrices, [(0, 0), (0, 0), (0, 0), (0, -matrices.shape[3] % 4), (0, 0)]))
    words = padded.view(np.uint32).reshape(*padded.shape[:2], 2, 8, -1, 4, 2)
    # The axes are limb, matrix, half of the slots, group, step, member (e), and word of the chunk.
    return np.einsum("lmhgsew->mslgewh", words).tobytes()  # type: ignore[no-any-return]


def propose(offer: Offer[Correlate]) -> Proposal | None:
    """Takes a large kernel or a layer on uint8, or an interleaved layer on float16, if the GPU has tensor cores."""
    design = _design_for(offer.last, offer.lanes) if offer.tensor_cores else None
    if design is None or not (design.patches or offer.memory.interleaved or offer.last.filter.exact):
        return None
    launch = functools.partial(_launch, offer.last, design, offer.memory)
    return Proposal(offer.last.source, launch, (design.in_lanes, design.out_lanes))


def _resident_blocks(sums: int) -> int:
    """Gives how many blocks can share a multiprocessor while each thread keeps `sums` sets of sums in registers."""
    if sums <= 12:
        return 5
    return 4 if sums <= 16 else 3


def _launch(filtering: Weighing, design: Design, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    matrices, offsets = (_patch_matrices if design.patches else _layer_matrices)(filtering, design)
    steps = ceil_div(len(offsets), 4)
    # A warp uses each load of taps for `depth` multiplications, and keeps a set of sums for each, in each limb.
    depth = 4 if design.patches and steps <= UNROLLED_STEPS else 8
    depth = depth if len(matrices) * depth <= 24 else depth // 2
    warp_rows, warp_columns = (2 * depth, 64) if design.patches else (8, depth)
    code, arguments = Code(memory.ref), Arguments()
    tile = balanced(out.shape.height, design.height, warp_rows), balanced(out.shape.width, design.width, warp_columns)
    blocks = arguments.tiling(source, out, out.shape.channels // design.out_lanes, *tile)
    arguments.border(filtering.extend, filtering.source.shape, source.dtype)
    arguments.pointer(memory.constant(_fragments(matrices)))
    # Chunks that only fill the last step have zero taps, and lie inside the window.
    arguments.pointer(memory.constant(np.pad(offsets, (0, -len(offsets) % 4), "edge").astype(np.int32).tobytes()))
    arguments.pack("if", design.limbs.used, design.limbs.scale)
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    code.pack(arguments)
    limb_sum = FLOAT32 if source.dtype == FLOAT16 else np.dtype(np.int32)
    types = {"In": source.dtype, "Part": limb_sum, "Sum": filtering.sum_type, "Out": out.dtype}
    constants = {
        "THREADS": THREADS,
        "PATCHES": design.patches,
        "MIXES": filtering.filter.mixes,
        "BANK": 1 if filtering.filter.mixes else len(filtering.taps),
        "IN_LANES": design.in_lanes,
        "OUT_LANES": design.out_lanes,
        "LIMBS": len(matrices),
        "STEPS": steps,
        "UNROLL": steps if steps <= UNROLLED_STEPS else 2,
        "DEPTH": depth,
        "EXTRA_ROWS": filtering.filter.reach[0],
        "EXTRA_COLUMNS": filtering.filter.reach[1],
        "PITCH": design.pitch,
        "PLANE": design.plane,
        "RAW_PITCH": design.raw_pitch,
        "STAGE_OFFSET": design.stage_offset,
        "STAGE_PITCH": design.stage_pitch,
    }
    definitions = config("Config", types, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; TapMatrices taps; {code.member()} }};"
    resident = _resident_blocks(len(matrices) * depth)
    return [
        arguments.launch("tensor.cu", definitions, "tensor<Config>", blocks, THREADS, design.shared_bytes, resident)
    ]
