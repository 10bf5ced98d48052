"""Configures kernels/cuda/direct.cu, which takes any filter that no faster template does."""

import functools

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Offer, Proposal
from imgpipe.graph.windows import Correlate

_THREADS = 256
# What a thread holds.
_MOST_OUTPUTS, _MOST_SUM_BYTES = 12, 48


def propose(offer: Offer[Correlate]) -> Proposal:
    return Proposal(offer.last.source, functools.partial(_launch, offer))


def _launch(offer: Offer[Correlate], source: Ref, out: Ref) -> list[Launch]:
    filtering, node, lanes = offer.last, offer.last.filter, offer.lanes
    total = filtering.chain_type
    together = len(filtering.taps) if filtering.epilogue.combines else 1
    each = min(max(_MOST_SUM_BYTES // (together * total.itemsize), 1), _MOST_OUTPUTS if out.shape.height > 1 else 1)
    pixels = balanced(out.shape.width, _THREADS // lanes // 32 * 32, 32)
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, each, pixels, out.shape.results)
    arguments.border(filtering.extend, filtering.source.shape, source.dtype)
    arguments.pointer(offer.memory.constant(value_bytes(filtering.taps, total)))
    arguments.pack("8q", *filtering.taps.shape, *node.stride, *node.dilation)
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    code.pack(arguments)
    types = {
        "In": source.dtype,
        "Index": filtering.index_type,
        "Total": total,
        "Sum": filtering.sum_type,
        "Out": out.dtype,
    }
    constants = {
        "UNROLL": 1 if each > 2 else 4,
        "LANES": lanes,
        "EACH": each,
        "MIXES": node.mixes,
        "KERNELS": together,
    }
    definitions = config("Config", types, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; Window window; {code.member()} }};"
    return [
        arguments.launch(
            "direct.cu", definitions, "direct<Config>", blocks, pixels * lanes, resident=3, most_threads=_THREADS
        )
    ]
