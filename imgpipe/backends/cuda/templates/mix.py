"""Configures kernels/cuda/mix.cu, for pointwise work that makes one value of each pixel's interleaved channels."""

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, config
from imgpipe.backends.cuda.pointwise import MOST_OPERATIONS, Code, Expression, held_type
from imgpipe.backends.cuda.work import Memory
from imgpipe.graph.moves import Remap
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Y

_THREADS, _TILE_BYTES = 128, 24 << 10
_MOST_LANES = 4
# Wide tiles suit the memory better. In a wide picture, a thread has as many columns as hold this many bytes of
# a channel.
_COLUMN_BYTES, _WIDE = 5, 512
_SHORTEST = 32


def suits(expression: Expression, out: Ref, memory: Memory) -> bool:
    """Tells whether an expression's operands are channels of one interleaved picture, of which it makes one channel."""
    picks = [each for each in expression.operands if isinstance(each, Remap) and each.picks_planes]
    if len(picks) < 2 or picks != expression.operands or len(expression.members) > MOST_OPERATIONS:
        return False
    picture = picks[0].inputs[0]
    lanes = picture.shape.channels
    is_plain = all(
        each.inputs[0] is picture and each.shape == out.shape and not each.changes(FRAME) and not each.changes(RESULT)
        for each in picks
    )
    is_narrow = lanes <= _MOST_LANES and max(picture.dtype.itemsize, out.dtype.itemsize) <= 8
    is_large = out.shape == picture.shape.resized(CHANNEL, 1) and min(out.shape[Y:]) >= _SHORTEST
    return is_plain and is_narrow and is_large and out.has_lanes(1) and memory.ref(picture).has_lanes(lanes)


def launch(expression: Expression, out: Ref, memory: Memory) -> Launch:
    picture = expression.operands[0].inputs[0]
    source, lanes, total = memory.ref(picture), picture.shape.channels, held_type(picture)
    columns = max(_COLUMN_BYTES // max(source.dtype.itemsize, out.dtype.itemsize), 1)
    columns = columns if out.shape.width >= _WIDE else 1
    across = columns * _THREADS
    in_pitch, out_pitch = across * lanes * source.dtype.itemsize + 16, across * out.dtype.itemsize
    rows = max(_TILE_BYTES // (in_pitch + out_pitch), 2)
    code, arguments = Code(memory.ref), Arguments()
    blocks = arguments.tiling(source, out, 1, rows, balanced(out.shape.width, across, 16))
    arguments.border(None, source.shape, source.dtype)
    of_pixel = Expression(expression.root, [*expression.operands, *expression.members], picture, operands=[])
    _, finish = code.finish(of_pixel, total, out.dtype)
    code.pack(arguments)
    in_bytes, out_bytes = (rows * (pitch + 16) + 16 for pitch in (in_pitch, out_pitch))
    constants = {
        "THREADS": _THREADS,
        "LANES": lanes,
        "COLUMNS": columns,
        "IN_PITCH": in_pitch,
        "OUT_PITCH": out_pitch,
        "OUT_START": in_bytes,
    }
    definitions = config("Config", {"In": source.dtype, "Sum": total, "Out": out.dtype}, constants, finish)
    definitions += f"struct Args {{ Tiling tiling; Border border; {code.member()} }};"
    return arguments.launch("mix.cu", definitions, "mix<Config>", blocks, _THREADS, in_bytes + out_bytes, resident=8)
