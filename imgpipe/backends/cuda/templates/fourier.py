"""Configures kernels/cuda/fourier.cu for a large kernel or a long column."""

import functools
import math

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.templates import tensor
from imgpipe.backends.cuda.work import Offer, Proposal, Weighing
from imgpipe.graph.types import FLOAT32, FLOAT64, UINT8, Array, DType, Shape, ceil_div
from imgpipe.graph.windows import EXACT_FOURIER_PEAK, WILD_FROM, Correlate

# The bytes of the points that one block of threads transforms.
_BLOCK_BYTES = 32 << 10
# From this many taps on, this is faster than sums: by the transform's type, and whether tensor cores would do those.
_FEWEST_TAPS = {(FLOAT32, False): 260, (FLOAT32, True): 1100, (FLOAT64, False): 440, (FLOAT64, True): 6000}
_SHORTEST_COLUMN = 129
# Those numbers of taps hold for up to this many transformed values for each output.
_USUAL_EXCESS = 2.5
_MOST_SPECTRA_BYTES = 1 << 30


def twiddles(points: int, dtype: DType) -> bytes:
    """Gives the roots of unity that `transform` of kernels/cuda/fft.cuh reads."""
    slot, thread = np.indices((16, points // 16))
    rounds, done = [], 16
    while done < points:
        radix = min(points // done, 16)
        digit, butterfly = np.divmod(slot, 16 // radix)
        rounds.append(np.exp(-2j * np.pi * digit * ((thread + butterfly * points // 16) % done) / (radix * done)))
        done *= 16
    return complex_bytes(np.array(rounds or [0j]), dtype)


def complex_bytes(values: Array, dtype: DType) -> bytes:
    """Gives complex numbers as the bytes of their real and imaginary parts, in this real type."""
    return value_bytes(np.ascontiguousarray(values).view(FLOAT64), dtype)


def _real_type(filtering: Weighing) -> DType:
    return FLOAT64 if filtering.filter.exact else filtering.sum_type


def _tile(node: Correlate) -> tuple[int, int]:
    """Gives the rows and columns of the output that one transform makes."""
    return 2 * (node.column_points - node.reach[0]), node.row_points - node.reach[1]


def _tile_count(node: Correlate, frame: tuple[int, ...]) -> int:
    return math.prod(map(ceil_div, frame, _tile(node)))


def propose(offer: Offer[Correlate]) -> Proposal | None:
    """Takes a kernel that fits the template's limits, and has so many taps that FFTs beat any way of summing."""
    filtering, node, real = offer.last, offer.last.filter, _real_type(offer.last)
    if not 0 < node.column_points <= _BLOCK_BYTES // 2 // real.itemsize or filtering.epilogue.combines:
        return None
    if (node.exact and node.peak >= EXACT_FOURIER_PEAK) or filtering.source.dtype.itemsize > 8:
        return None
    if len(filtering.taps) * node.column_points * node.row_points * 2 * real.itemsize > _MOST_SPECTRA_BYTES:
        return None
    # Small frames leave much of a tile empty.
    computed = _tile_count(node, node.uncut) * 2 * node.column_points * node.row_points
    worth = filtering.taps[0].size / max(computed / math.prod(node.uncut) / _USUAL_EXCESS, 1)
    if worth < (_SHORTEST_COLUMN if node.extent[1] == 1 else _FEWEST_TAPS[real, False]):
        return None
    if worth < _FEWEST_TAPS[real, True] and tensor.propose(offer):
        return None
    return Proposal(filtering.source, functools.partial(_launch, offer))


def _spectra(taps: Array, height: int, width: int, group: int) -> Array:
    """Gives the kernels' spectra, conjugated and in the order of a tile's points."""
    if taps.shape[2] == 1:
        return np.fft.fft(taps, height, 1).conj().repeat(group, 2)
    return np.fft.fft2(taps, (height, width)).conj().reshape(len(taps), height, -1, group).swapaxes(1, 2)


def _launch(offer: Offer[Correlate], source: Ref, out: Ref) -> list[Launch]:
    filtering, node, memory, real = offer.last, offer.last.filter, offer.memory, _real_type(offer.last)
    (rows, columns), height, width = node.extent, node.column_points, node.row_points
    points, taps = _BLOCK_BYTES // 2 // real.itemsize, filtering.taps[:, 0].astype(FLOAT64)
    # Spectra of about 1 leave the most room on both sides of the values.
    gains = 2.0 ** np.frexp(np.abs(taps).sum((1, 2)))[1]
    spectra = memory.constant(
        complex_bytes(_spectra(taps / gains[:, None, None], height, width, points // height), real)
    )
    scales = memory.constant(value_bytes(gains / (height * (width if columns > 1 else 1)), real))
    is_wild = not node.inputs[0].range.finite or node.inputs[0].range.peak >= WILD_FROM
    plain_taps = memory.constant(value_bytes(taps if is_wild else 0, real))
    count = math.prod(out.shape[:3]) * _tile_count(node, out.shape[3:])
    tiles, wild = (
        memory.temporary(Shape(width=size), UINT8, interleaved=False).slot
        for size in (count * height * width * 2 * real.itemsize, count * height * width // 4 if is_wild else 1)
    )
    code = Code(memory.ref)
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    constants = {
        "THREADS": points // 16,
        "HEIGHT": height,
        "WIDTH": width,
        "ALONG_ROWS": columns > 1,
        "BANK": len(taps),
        "WILD": is_wild,
        "EXACT": node.exact,
    }
    types = {
        "In": source.dtype,
        "Index": filtering.index_type,
        "Real": real,
        "Sum": filtering.sum_type,
        "Out": out.dtype,
    }
    definitions = config("Config", types, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Transforms<Config::Real> job; {code.member()} }};"

    def launch(function: str, length: int) -> Launch:
        arguments = Arguments()
        arguments.tiling(source, out, out.shape.channels, *_tile(node), out.shape.results)
        arguments.border(filtering.extend, filtering.source.shape, source.dtype)
        for slot in (tiles, wild, memory.constant(twiddles(length, real)), spectra, plain_taps, scales):
            arguments.pointer(slot)
        arguments.pack("2q", rows, columns)
        code.pack(arguments)
        blocks, call = count * height * width // points, f"Fourier<Config>().{function}"
        return arguments.launch(
            "fourier.cu", definitions, call, blocks, points // 16, _BLOCK_BYTES * 17 // 16, resident=3
        )

    return [launch("rows_forward", width), launch("columns", height), launch("rows_back", width)]
