"""Configures kernels/warps.cu."""

import functools

from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code, Expression, held_type
from imgpipe.backends.cuda.work import Memory, Proposal
from imgpipe.backends.schedule import Ref, value_bytes
from imgpipe.graph.borders import MODES
from imgpipe.graph.warps import Warp

# A block has so many threads, in rows of so many, and each has so many pixels.
_THREADS, _ACROSS, _EACH = 128, 32, 8


def propose(node: Warp, epilogue: Expression, lanes: int, memory: Memory) -> Proposal:
    return Proposal(node.inputs[0], functools.partial(_launch, node, epilogue, lanes, memory), (lanes, lanes))


def _launch(node: Warp, epilogue: Expression, lanes: int, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    (parameters, *maps), total = map(memory.ref, node.inputs[1:]), held_type(node)
    code, arguments = Code(memory.ref), Arguments()
    blocks = arguments.tiling(
        source, out, out.shape.channels // lanes, _THREADS // _ACROSS * _EACH, _ACROSS, out.shape.results
    )
    arguments.view(parameters)
    arguments.view(maps[0] if maps else parameters)
    arguments.pack("q", MODES.index(node.mode))
    arguments.add_bytes(value_bytes(node.value, total), 16)
    _, finish = code.finish(epilogue, total, out.dtype)
    code.pack(arguments)
    types = {"In": source.dtype, "Sum": total, "Out": out.dtype, "Place": (maps or [parameters])[0].dtype}
    constants = {
        **{"THREADS": _THREADS, "ACROSS": _ACROSS, "EACH": _EACH, "TAPS": node.taps, "LANES": lanes},
        "DEPTH_AXIS": -1 if node.depth_axis is None else node.depth_axis,
        "HAS_MAP": bool(maps),
        "HAS_PERSPECTIVE": node.has_perspective,
    }
    definitions = config("Config", types, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Warping job; {code.member()} }};"
    return [arguments.launch("warps.cu", definitions, "warp<Config>", blocks, _THREADS, resident=4)]
