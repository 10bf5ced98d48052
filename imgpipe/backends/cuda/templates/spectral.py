"""Configures kernels/cuda/spectral.cu, which correlates with a long row of taps by FFT."""

import functools

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.templates.fourier import complex_bytes, twiddles
from imgpipe.backends.cuda.work import Memory, Offer, Proposal, Weighing
from imgpipe.graph.types import FLOAT32
from imgpipe.graph.windows import LONG_ROW, Correlate

POINTS = 4096
_HOP, _THREADS = POINTS // 2, POINTS // 16


def propose(offer: Offer[Correlate]) -> Proposal | None:
    node, taps = offer.last.filter, offer.last.taps
    plain = node.stride == node.dilation == (1, 1) and not node.mixes and node.dtype == FLOAT32
    if not plain or taps.shape[:3] != (1, 1, 1) or taps.size < LONG_ROW or np.abs(taps).sum() >= 1e9:
        return None
    return Proposal(offer.last.source, functools.partial(_launch, offer.last, offer.memory))


def _launch(filtering: Weighing, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    taps = filtering.taps.ravel()
    partitions = np.pad(taps, (0, -len(taps) % _HOP)).reshape(-1, _HOP)
    code, arguments = Code(memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels, 1, POINTS)
    arguments.border(filtering.extend, filtering.source.shape, source.dtype)
    arguments.pointer(memory.constant(twiddles(POINTS, FLOAT32)))
    arguments.pointer(memory.constant(complex_bytes(np.fft.fft(partitions, POINTS).conj() / POINTS, FLOAT32)))
    arguments.pointer(memory.constant(value_bytes(taps, FLOAT32)))
    arguments.pack("q", len(taps))
    _, finish = code.finish(filtering.epilogue, FLOAT32, out.dtype)
    code.pack(arguments)
    definitions = config("Config", {"In": source.dtype, "Out": out.dtype}, {"PARTITIONED": len(partitions) > 1}, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Spectra spectra; {code.member()} }};"
    shared_bytes = 8 * (POINTS + _THREADS)
    return [
        arguments.launch("spectral.cu", definitions, "spectral<Config>", blocks, _THREADS, shared_bytes, resident=2)
    ]
