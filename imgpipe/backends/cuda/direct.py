"""Configures kernels/direct.cu, which takes any filter that no faster template does."""

import functools

from imgpipe.backends.cuda.launch import Arguments, Launch, c_type, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Memory, Offer, Pass, Proposal
from imgpipe.backends.schedule import Ref, value_bytes
from imgpipe.graph.types import FLOAT64, ceil_div

_THREADS = 256
# A longer chain of float32 additions could drift past the error bound.
_MOST_FLOAT32_TAPS = 128


def propose(offer: Offer) -> Proposal:
    return Proposal(offer.last.source, functools.partial(_launch, offer.last, offer.memory))


def _launch(one: Pass, memory: Memory, source: Ref, out: Ref) -> Launch:
    node = one.filter
    total = FLOAT64 if not node.exact and one.taps[0].size > _MOST_FLOAT32_TAPS else one.sum_type
    code, arguments = Code(memory.ref), Arguments()
    arguments.view(source)
    arguments.view(out)
    arguments.border(one.extend, one.source.shape, source.dtype)
    arguments.pointer(memory.constant(value_bytes(one.taps, total)))
    arguments.pack("8q", *one.taps.shape, *node.stride, *node.dilation)
    _, finish = code.finish(one.epilogue, one.sum_type, out.dtype)
    code.pack(arguments)
    types = {"In": source.dtype, "Total": total, "Sum": one.sum_type, "Out": out.dtype}
    constants = {"THREADS": _THREADS, "MIXES": node.mixes, "KERNELS": len(one.taps) if one.epilogue.combines else 1}
    definitions = config("Config", {name: c_type(dtype) for name, dtype in types.items()}, constants, finish)
    definitions += f"struct Args {{ View in, out; Border border; Window window; {code.member()} }};"
    return arguments.launch("direct.cu", definitions, "direct<Config>", ceil_div(out.shape.size, _THREADS), _THREADS)
