"""Configures kernels/cuda/layer.cu: cuts a layer's channels into chunks, and orders taps as the threads read them."""

import functools
import math
from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Offer, Proposal, Weighing
from imgpipe.graph.types import FLOAT16, FLOAT32, INT32, Array, ceil_div, round_up
from imgpipe.graph.windows import Correlate

# Smaller layers only move memory.
_FEWEST_TAPS = 64
# A block's warps, and the rows of pixels that each has.
_WARPS, _ROWS = 4, 2
_UNROLLED_STEPS, _UNROLLED_PAIRS = 3, 9
_TILE_WIDTH = 16
_PREFERRED_SHARED_BYTES, _MOST_SHARED_BYTES = 32 << 10, 64 << 10
_MOST_CHUNK_BYTES = 64
# So many float32 additions in a row stay within the error bound. Tensor cores truncate as they add.
_MOST_ADDITIONS, _MOST_TENSOR_ADDITIONS = 256, 80
_TF32_BITS = 11


class Design(NamedTuple):
    """Describes a tile's input in shared memory: an address for each pixel, and then `planes` of `plane` values each.

    The planes are those of one `chunk` of channels, and perhaps one of zeros.
    """

    height: int
    width: int
    plane: int
    chunk: int
    planes: int
    shared_bytes: int
    paired: int
    """How many channels share a plane."""


def _strides(node: Correlate) -> tuple[int, ...]:
    """Gives the strides in shared memory. Where a window has one row or column, the others are not even loaded."""
    return tuple(stride if count > 1 else 1 for stride, count in zip(node.stride, node.extent, strict=True))


def _piece(ref: Ref, most: int) -> int:
    """Gives how many of a pixel's channels can move at once."""
    count = math.gcd(ref.shape.channels, most)
    is_packed = ref.has_lanes(ref.shape.channels) and ref.rows_aligned(count * ref.dtype.itemsize, ref.shape.channels)
    return count if is_packed else 1


def _has_only_halves(filtering: Weighing) -> bool:
    """Tells whether the pixels are float16, the taps are exact in float16, and the sums are float32."""
    with np.errstate(over="ignore"):
        is_half = filtering.source.dtype == FLOAT16 and (filtering.taps.astype(FLOAT16) == filtering.taps).all()
    return bool(is_half and filtering.filter.dtype == FLOAT32)


def _design(filtering: Weighing, paired: int) -> Design | None:
    """Chooses the largest even chunks of channels that fit in shared memory, or gives None if not one channel fits."""
    node, (_, channels, rows, columns) = filtering.filter, filtering.taps.shape
    height, width = (
        (size - 1) * stride + reach + 1
        for size, stride, reach in zip((_WARPS * _ROWS, _TILE_WIDTH), _strides(node), node.reach, strict=True)
    )
    channels = ceil_div(channels, paired)
    plane = round_up(height * width - 8, 32) + 8  # four channels that a warp reads together lie on different banks
    for room in (_PREFERRED_SHARED_BYTES, _MOST_SHARED_BYTES):
        fitting = (room - 8 * height * width) // (plane * filtering.sum_type.itemsize) - 1
        fitting = min(fitting, _MOST_CHUNK_BYTES // max(filtering.source.dtype.itemsize * paired, 2))
        if fitting >= min(channels, 8) or (fitting > 0 and room == _MOST_SHARED_BYTES):
            unit = 8 if channels > fitting >= 8 else 1
            chunk = round_up(ceil_div(channels, ceil_div(channels, fitting // unit * unit)), unit)
            planes = chunk + 1 if chunk * rows * columns % 8 else chunk
            shared_bytes = 8 * height * width + planes * plane * filtering.sum_type.itemsize
            return Design(height, width, plane, chunk * paired, planes, shared_bytes, paired)
    return None


def propose(offer: Offer[Correlate]) -> Proposal | None:
    """Takes a filter that mixes channels, if it has enough taps and its tile fits in shared memory."""
    filtering = offer.last
    suits = filtering.filter.mixes and filtering.taps.size >= _FEWEST_TAPS and filtering.sum_type.itemsize <= 8
    design = _design(filtering, 2 if offer.tensor_cores and _has_only_halves(filtering) else 1) if suits else None
    return Proposal(filtering.source, functools.partial(_launch, offer, design)) if design else None


def _terms(filtering: Weighing, design: Design) -> Array:
    """Gives where each term's pixel lies in shared memory, in rows of eight: the template's steps.

    Terms that only fill the last step lie in the plane of zeros.
    """
    count = design.chunk // design.paired
    (gap_y, gap_x), (row, column, channel) = filtering.filter.dilation, np.indices((*filtering.filter.extent, count))
    offsets = (channel * design.plane + row * gap_y * design.width + column * gap_x).ravel()
    return np.pad(offsets, (0, -len(offsets) % 8), constant_values=count * design.plane).reshape(-1, 8)


def _matrices(filtering: Weighing, design: Design, outputs: int) -> Array:
    """Orders the taps as [group, output, chunk, step, term]. A pair of float16 is one word."""
    kernels, channels, rows, columns = filtering.taps.shape
    taps = np.pad(filtering.taps, [(0, -kernels % outputs), (0, -channels % design.chunk), (0, 0), (0, 0)])
    chunks = taps.reshape(len(taps), -1, design.chunk, rows * columns).swapaxes(2, 3)
    terms = chunks.reshape(*chunks.shape[:2], -1)
    terms = np.ascontiguousarray(terms, FLOAT16).view(np.uint32) if design.paired > 1 else terms
    terms = np.pad(terms, [(0, 0), (0, 0), (0, -terms.shape[2] % 8)])
    return terms.reshape(-1, outputs, terms.shape[1], terms.shape[2] // 8, 8)


def _fragments(matrices: Array) -> Array:
    """Orders taps as [group, chunk, step, pair of octets, limb, lane, octet, half]. A lane is an output and a term."""
    limbs = matrices[None]
    if matrices.dtype != np.uint32:
        fraction, exponent = np.frexp(matrices)
        high = np.ldexp(np.rint(np.ldexp(fraction, _TF32_BITS)), exponent - _TF32_BITS)
        limbs = np.stack([high, matrices - high] if (matrices != high).any() else [high])
    split = limbs.reshape(*limbs.shape[:2], -1, 2, 8, *limbs.shape[3:5], 2, 4)
    return np.einsum("lgponcshm->gcsplnmoh", split)  # type: ignore[no-any-return]


def _resident_blocks(octets: int, drifts: bool) -> int:
    """Gives how many blocks should share a multiprocessor. With more, sums would spill from the registers.

    If a long sum `drifts`, pieces of it are set aside, which take as many registers again.
    """
    blocks = 4 if octets <= 4 else 3
    return blocks - 1 if drifts else blocks


def _launch(offer: Offer[Correlate], design: Design, source: Ref, out: Ref) -> list[Launch]:
    filtering, node, kernels = offer.last, offer.last.filter, len(offer.last.taps)
    groups = ceil_div(kernels, 256 // filtering.sum_type.itemsize)
    octets = round_up(ceil_div(kernels, groups), 16) // 8
    matrices, terms = _matrices(filtering, design, 8 * octets), _terms(filtering, design)
    tensor_cores = offer.tensor_cores and node.dtype == FLOAT32
    pixel_limbs = 1 if source.dtype == FLOAT16 or source.dtype.itemsize == 1 else 2
    if tensor_cores:
        taps, terms = _fragments(matrices), terms.reshape(-1, 2, 4).swapaxes(1, 2)
        tap_limbs = taps.shape[4]
        most_steps = _MOST_TENSOR_ADDITIONS // (pixel_limbs + tap_limbs - 1)
    else:
        taps = np.einsum("gomhcst->gcstmoh", matrices.reshape(len(matrices), octets, 4, 2, *matrices.shape[2:]))
        tap_limbs, most_steps = 1, _MOST_ADDITIONS // 8
    drifts = node.dtype == FLOAT32 and matrices.shape[2] * len(terms) > most_steps
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, len(matrices), _WARPS * _ROWS, _TILE_WIDTH)
    arguments.border(filtering.extend, filtering.source.shape, source.dtype)
    arguments.pointer(offer.memory.constant(value_bytes(taps, taps.dtype if design.paired > 1 else filtering.sum_type)))
    arguments.pointer(offer.memory.constant(value_bytes(terms, INT32)))
    arguments.pack("q", source.shape.channels)
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    code.pack(arguments)
    stride_y, stride_x = _strides(node)
    constants = {
        "THREADS": 32 * _WARPS,
        "ROWS": _ROWS,
        "OCTETS": octets,
        "STRIDE_Y": stride_y,
        "STRIDE_X": stride_x,
        "SKIP_Y": node.stride[0] // stride_y,
        "SKIP_X": node.stride[1] // stride_x,
        "IN_HEIGHT": design.height,
        "IN_WIDTH": design.width,
        "PLANE": design.plane,
        "PLANES": design.planes,
        "CHUNK": design.chunk,
        "IN_PIECE": _piece(source, math.gcd(design.chunk, max(16 // source.dtype.itemsize, 1))),
        "OUT_PIECE": _piece(out, 2 if out.dtype.itemsize <= 4 else 1),
        "STEPS": len(terms),
        "STEPS_IN_ONE_SUM": most_steps if drifts else 0,
        "UNROLL": _UNROLLED_PAIRS if design.paired > 1 else _UNROLLED_STEPS if tensor_cores else 1,
        "PAIRS": design.paired > 1,
        "TENSOR_CORES": tensor_cores,
        "PIXEL_LIMBS": pixel_limbs,
        "TAP_LIMBS": tap_limbs,
    }
    definitions = config("Config", {"In": source.dtype, "Sum": filtering.sum_type, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Layer layer; {code.member()} }};"
    call, resident = "Product<Config>().run", _resident_blocks(octets, drifts)
    return [arguments.launch("layer.cu", definitions, call, blocks, 32 * _WARPS, design.shared_bytes, resident)]
