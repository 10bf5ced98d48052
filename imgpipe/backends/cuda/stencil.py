"""Configures kernels/stencil.cu for a chain of filters."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.backends.cuda.launch import Arguments, Launch, Ref, balanced, c_type, config, item_size, round_up, value_bytes
from imgpipe.backends.cuda.pointwise import Code, held_type
from imgpipe.backends.cuda.work import Memory, Pass
from imgpipe.graph.types import DType

MOST_LANES = 4
THREADS = 128
# Rows, and values in a row, in the order of preference.
TILES = ((32, 256), (32, 128), (16, 128), (32, 64), (16, 64), (16, 16))
SIGNAL_TILE = 3072
PREFERRED_SHARED_BYTES = 56 << 10
# More than this many multiply-adds in a row of code would keep the user waiting for the compiler.
UNROLLED = 1200
_MOST_SHARED_BYTES = 64 << 10
_BLOCK_COLUMNS = 16
_TAP_ARGUMENT_BYTES = 1600


class Patch(NamedTuple):
    """The sums that one thread holds."""

    height: int
    run: int


class Layout(NamedTuple):
    """The buffers are each pass's input and, last, the staged output."""

    height: int
    width: int
    patches: list[Patch]
    pitches: list[int]
    rows: list[int]
    offsets: list[int]
    shared_bytes: int


def suits(one: Pass) -> bool:
    narrow = max(map(item_size, (one.sum_type, one.source.dtype, one.epilogue.root.dtype, held_type(one.epilogue.root)))) <= 8
    return narrow and not one.filter.mixes and one.filter.stride == (1, 1) and max(one.filter.dilation) <= 16


def _together(one: Pass) -> int:
    """How many kernels share each loaded pixel. A larger bank is looped over."""
    return len(one.taps) if one.epilogue.combines or len(one.taps) == 2 else 1


def _outputs(one: Pass) -> int:
    return 1 if one.epilogue.combines else _together(one)


def _types(passes: Sequence[Pass]) -> list[DType]:
    return [passes[0].source.dtype, *(held_type(one.epilogue.root) for one in passes[:-1]), passes[-1].epilogue.root.dtype]


def _is_signal(passes: Sequence[Pass]) -> bool:
    return passes[-1].filter.shape.height == 1 and all(one.taps.shape[2] == 1 for one in passes)


def patch_for(one: Pass, in_size: int, signal: bool) -> Patch:
    """Runs of 16 or 48 bytes of floats keep neighbouring threads on different banks of shared memory."""
    rows, columns = one.taps.shape[2:]
    run = 8 if in_size <= 2 else 12 if columns > 9 and in_size == 4 else 4
    height = 1 if signal else 2 if rows == 1 else 8 if run == 4 or columns == 1 else 4
    while height > 1 and height * run * _together(one) * max(item_size(one.sum_type), 4) > 256:
        height //= 2
    return Patch(height, run)


def _extra(passes: Sequence[Pass]) -> tuple[int, int]:
    return sum(one.filter.reach[0] for one in passes), sum(one.filter.reach[1] for one in passes)


def _lead(passes: Sequence[Pass], lanes: int) -> int:
    """Shifts the first tile so that aligned rows of the input stay aligned."""
    return -sum(one.extend.left for one in passes if one.extend) * lanes * item_size(passes[0].source.dtype) % 16


def _layout(passes: Sequence[Pass], lanes: int, height: int, values: int) -> Layout:
    width = round_up(values // lanes, 16)
    sizes = [item_size(dtype) for dtype in _types(passes)]
    patches = [patch_for(one, size, height == 1) for one, size in zip(passes, sizes, strict=False)]
    rows, row_bytes = [0] * len(sizes), [0] * len(sizes)
    for index, (one, patch) in enumerate(zip(passes, patches, strict=True)):
        extra_rows, extra_columns = _extra(passes[index + 1 :])
        lines, items = round_up(height + extra_rows, patch.height), round_up((width + extra_columns) * lanes, patch.run)
        rows[index] = max(rows[index], lines + one.filter.reach[0])
        row_bytes[index] = max(row_bytes[index], (items + one.filter.reach[1] * lanes) * sizes[index])
        rows[index + 1], row_bytes[index + 1] = lines, items * sizes[index + 1]
    row_bytes[0] += _lead(passes, lanes)
    row_bytes[-1] += 16
    pitches = [round_up(each, 16) for each in row_bytes]
    lengths = [pitch * count for pitch, count in zip(pitches, rows, strict=True)]
    lengths[-1] *= _outputs(passes[-1])
    # Only neighbouring buffers are in use together.
    even, odd = max(lengths[::2]), max(lengths[1::2])
    return Layout(height, width, patches, pitches, rows, [index % 2 * even for index in range(len(sizes))], even + odd)


def layout_for(passes: Sequence[Pass], lanes: int) -> Layout | None:
    """The largest tile that leaves room for several blocks, or else the largest that fits at all."""
    tiles = [(1, SIGNAL_TILE), (1, SIGNAL_TILE // 4)] if _is_signal(passes) else TILES
    layouts = list(map(functools.partial(_layout, passes, lanes), *zip(*tiles, strict=True)))
    roomy = [each for each in layouts[:3] if each.shared_bytes <= PREFERRED_SHARED_BYTES]
    return next((each for each in roomy + layouts if each.shared_bytes <= _MOST_SHARED_BYTES), None)


def worth_fusing(passes: Sequence[Pass], lanes: int) -> bool:
    """Earlier passes also compute the rim that later ones need, which must cost less than a trip through memory."""
    layout = layout_for(passes, lanes)
    if layout is None:
        return False
    repeated = 0.0
    for index, one in enumerate(passes):
        extra_rows, extra_columns = _extra(passes[index + 1 :])
        repeated += (one.taps.size + 4) * ((1 + extra_rows / layout.height) * (1 + extra_columns / layout.width) - 1)
    return repeated <= 40 * (len(passes) - 1)


def launch(passes: Sequence[Pass], source: Ref, out: Ref, lanes: int, memory: Memory) -> Launch:
    layout, types, code = layout_for(passes, lanes), _types(passes), Code(memory.ref)
    assert layout is not None
    arguments = Arguments()
    height = balanced(out.shape.height, layout.height, layout.patches[-1].height)
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, height, balanced(out.shape.width, layout.width, 16))
    for one, dtype in zip(passes, types, strict=False):
        arguments.border(one.extend, one.source.shape, dtype)
    members, definitions, room = [f"Tiling tiling; Border borders[{len(passes)}];"], [], _TAP_ARGUMENT_BYTES
    for index, (one, patch) in enumerate(zip(passes, layout.patches, strict=True)):
        sum_type, taps = c_type(one.sum_type), value_bytes(one.taps, one.sum_type)
        if len(taps) <= room:  # an argument is an operand of the multiply-add, with no load at all
            room -= len(taps)
            members.append(f"alignas(8) {sum_type} taps{index}[{one.taps.size}];")
            arguments.add_bytes(taps)
        else:
            members.append(f"const {sum_type}* taps{index};")
            arguments.pointer(memory.constant(taps))
        value_type, finish = code.finish(one.epilogue, one.sum_type, types[index + 1])
        rows, columns = one.taps.shape[2:]
        each_tap = patch.height * patch.run * _together(one)
        budget = UNROLLED if len(passes) <= 2 else UNROLLED * 2 // 3
        block_columns = columns if columns < 2 * _BLOCK_COLUMNS else _BLOCK_COLUMNS
        extra_rows, extra_columns = _extra(passes[index:])
        constants = {
            "KERNELS": _together(one),
            "OUTPUTS": _outputs(one),
            "ROWS": rows,
            "COLUMNS": columns,
            "GAP_Y": one.filter.dilation[0],
            "GAP_X": one.filter.dilation[1],
            "HEIGHT": patch.height,
            "RUN": patch.run,
            "BLOCK_ROWS": min(max(budget // (each_tap * block_columns), 1), rows),
            "BLOCK_COLUMNS": block_columns,
            "EXTRA_ROWS": extra_rows,
            "EXTRA_COLUMNS": extra_columns,
            "LEAD": 0 if index else _lead(passes, lanes),
            "IN_PITCH": layout.pitches[index],
            "IN_OFFSET": layout.offsets[index],
        }
        aliases = {"In": types[index], "Sum": one.sum_type, "Value": value_type, "Out": types[index + 1]}
        taps_function = f"template <class Args> static DEVICE const Sum* taps(const Args& args) {{ return args.taps{index}; }}"
        definitions.append(config(f"Pass{index}", {name: c_type(dtype) for name, dtype in aliases.items()}, constants, f"{taps_function}\n    {finish}"))
    code.pack(arguments)
    constants = {
        "THREADS": THREADS,
        "LANES": lanes,
        "PASSES": len(passes),
        "BANK": len(passes[-1].taps) // _together(passes[-1]),
        "STAGE_OFFSET": layout.offsets[-1],
        "STAGE_PITCH": layout.pitches[-1],
        "STAGE_PLANE": layout.pitches[-1] * layout.rows[-1],
    }
    definitions += [config("Config", {}, constants), f"struct Args {{ {' '.join(members)} {code.member()} }};"]
    call = f"stencil<Config, {', '.join(f'Pass{index}' for index in range(len(passes)))}>"
    return arguments.launch("stencil.cu", "".join(definitions), call, blocks, THREADS, layout.shared_bytes, 512 // THREADS)
