"""Configures kernels/cuda/warps.cu, which takes each value from a place that a matrix, a map or a lens gives."""

import functools
import math
from typing import NamedTuple

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code, Expression, held_type
from imgpipe.backends.cuda.work import Memory, Proposal
from imgpipe.graph.borders import MODES
from imgpipe.graph.types import round_up
from imgpipe.graph.warps import Warp

_THREADS = 128
# The rows and columns of a tile, for pixels of up to this many bytes.
_TILES = {2: (64, 64), 6: (32, 64), 16: (32, 32), 32: (16, 32)}


class _Tile(NamedTuple):
    """Holds the size of the tile that one block of threads makes."""

    height: int
    width: int
    room: int
    """The bytes of shared memory for the patch of the input that it reads."""


def _tile(node: Warp, pixel_bytes: int) -> _Tile:
    """Chooses a tile, with room for its patch at any angle. Only a matrix in a plane has patches."""
    if node.depth_axis is not None or node.has_lens or node.inputs[2:] or pixel_bytes > max(_TILES):
        return _Tile(32, 32, room=0)
    height, width = next(sizes for most, sizes in _TILES.items() if pixel_bytes <= most)
    side = math.ceil((height + width) / math.sqrt(2)) + node.taps + 2 * node.has_perspective
    # The copy of a row may take three more pieces of 16 bytes, and the whole two.
    return _Tile(height, width, room=side * round_up(side * pixel_bytes + 48, 16) + 32)


def propose(node: Warp, epilogue: Expression, lanes: int, memory: Memory) -> Proposal:
    return Proposal(node.inputs[0], functools.partial(_launch, node, epilogue, lanes, memory), (lanes, lanes))


def _launch(node: Warp, epilogue: Expression, lanes: int, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    (parameters, *maps), total = map(memory.ref, node.inputs[1:]), held_type(node)
    code, arguments = Code(memory.ref), Arguments()
    tile = _tile(node, lanes * source.dtype.itemsize)
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, tile.height, tile.width, out.shape.results)
    arguments.view(parameters)
    arguments.view(maps[0] if maps else parameters)
    arguments.pack("q", MODES.index(node.mode))
    arguments.add_bytes(value_bytes(node.value, total), 16)
    _, finish = code.finish(epilogue, total, out.dtype)
    code.pack(arguments)
    types = {"In": source.dtype, "Sum": total, "Out": out.dtype, "Place": (maps or [parameters])[0].dtype}
    constants = {
        **{"THREADS": _THREADS, "HEIGHT": tile.height, "ACROSS": tile.width, "TAPS": node.taps, "LANES": lanes},
        "ROOM": tile.room,
        "HAS_LENS": node.has_lens and not maps,
        "DEPTH_AXIS": -1 if node.depth_axis is None else node.depth_axis,
        "HAS_MAP": bool(maps),
        "HAS_PERSPECTIVE": node.has_perspective,
    }
    definitions = config("Config", types, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Warping job; {code.member()} }};"
    # Short windows need few registers, so more blocks fit together.
    resident = 4 if not tile.room or node.taps > 4 or total.itemsize > 4 else 6 if node.taps > 2 else 8
    return [arguments.launch("warps.cu", definitions, "warp<Config>", blocks, _THREADS, tile.room, resident)]
