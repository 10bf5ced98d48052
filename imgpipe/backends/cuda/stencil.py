"""Configures kernels/stencil.cu for a chain of filters."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, c_type, config
from imgpipe.backends.cuda.patches import Patch, Recipe, recipe
from imgpipe.backends.cuda.pointwise import Code, held_type
from imgpipe.backends.cuda.work import Memory, Offer, Pass, Proposal
from imgpipe.backends.schedule import Ref, value_bytes
from imgpipe.graph.neighbours import Mosaic, Rank
from imgpipe.graph.types import FLOAT64, UINT8, DType, X, ceil_div, round_up
from imgpipe.graph.windows import Correlate, Window

MOST_LANES = 4
MOST_PASSES = 4
MOST_STRIDE = 4
# Long chains have small tiles, which fewer threads may fill better.
THREADS = (128, 96)
RESIDENT_THREADS = 640
RESIDENT_NARROW_BLOCKS = 8
# What the first pass of a tile computes: rows, and values in a row.
TILES = (
    *itertools.product((16, 32, 40, 64), (128, 240, 256)),
    *itertools.product((16, 32, 40), (512,)),
    # Narrow frames would leave shared memory unused, which lets fewer blocks run together.
    *itertools.product((40,), (320, 384, 448)),
)
SIGNAL_TILES = ((1, 2560), (1, 5120), (1, 512))
PREFERRED_SHARED_BYTES = 45 << 10
# More than this many multiply-adds in a row of code would keep the user waiting for the compiler.
UNROLLED = 1300
_MOST_FUSED_EFFORT = 900
_SMALL_TILES = ((32, 64), (16, 64), (16, 16))
_MOST_SHARED_BYTES = 64 << 10
_BLOCK_COLUMNS = 16
_TAP_ARGUMENT_BYTES = 1600
# Instructions that each thread spends on finding its place in a pass.
_SETUP_COST = 400
# Those that the ends of a misaligned row take, stored item by item.
_ROW_ENDS_COST = 1200
# The instructions that would run while an intermediate value goes to memory and back.
_TRIP_COST = 25
# With more for each thread, too few fit on a multiprocessor to keep it busy.
_SHARED_BYTES_EACH = 360
_STRAIGHT, _STAGED, _SHIFTED, _SHIFTED_PAIRS = range(4)


Passes = Sequence[Pass[Window]]


class Access(NamedTuple):
    """How a tile is loaded and stored. The default takes the most shared memory."""

    shifted_load: bool = True
    store: int = _SHIFTED


class Layout(NamedTuple):
    """The buffers are each pass's input and, last, the staged output."""

    height: int
    width: int
    patches: list[Patch]
    pitches: list[int]
    lengths: list[int]
    offsets: list[int]
    shared_bytes: int


def _recipe(one: Pass[Window], dtype: DType, lanes: int) -> Recipe | None:
    """None for a weighted sum."""
    return None if isinstance(one.filter, Correlate) else recipe(one.filter, dtype, lanes)


def _fans(passes: Passes) -> int:
    """How many channels the first pass makes of each."""
    return 3 if isinstance(passes[0].filter, Mosaic) else 1


def _suits(one: Pass[Window], lanes: int) -> bool:
    narrow = (
        max(
            each.itemsize
            for each in (one.sum_type, one.source.dtype, one.epilogue.root.dtype, held_type(one.epilogue.root))
        )
        <= 8
    )
    if not isinstance(one.filter, Correlate):
        return narrow and recipe(one.filter, one.source.dtype, lanes) is not None
    return narrow and not one.filter.mixes and max(one.filter.stride) <= MOST_STRIDE and max(one.filter.dilation) <= 16


def _together(one: Pass[Window]) -> int:
    """How many kernels share each loaded pixel. A larger bank is looped over."""
    return one.kernels if one.epilogue.combines or one.kernels == 2 else 1


def _outputs(one: Pass[Window]) -> int:
    return 1 if one.epilogue.combines else _together(one)


def _types(passes: Passes) -> list[DType]:
    between = (one.source.dtype if isinstance(one.filter, Rank) else held_type(one.source) for one in passes[1:])
    return [passes[0].source.dtype, *between, passes[-1].epilogue.root.dtype]


def _is_signal(passes: Passes) -> bool:
    return passes[-1].filter.shape.height == 1 and all(one.filter.extent[0] == 1 for one in passes)


def patch_for(one: Pass[Window], dtype: DType, out_size: int, signal: bool, lanes: int) -> Patch:
    """Runs of an odd number of 16-byte pieces keep neighbouring threads on different banks of shared memory."""
    if own := _recipe(one, dtype, lanes):
        return own.patch
    (rows, columns), in_size = one.filter.extent, dtype.itemsize
    if one.filter.stride != (1, 1):  # a run has whole pixels
        is_narrow = in_size == out_size == 1 and one.filter.stride[1] <= 2 and _together(one) == 1
        return Patch(1 if signal or lanes == 3 or rows == 1 else 2, 12 if lanes == 3 else 8 if is_narrow else 4)
    if max(in_size, out_size, one.sum_type.itemsize) == 8:
        return Patch(1 if signal else 4, 4)
    if rows == 1:
        return (
            Patch(1, 20)
            if columns > 16
            else Patch(1, 4)
            if signal
            else Patch(2, 8 if out_size == 1 else 12 if in_size == out_size == 4 else 4)
        )
    if in_size == 4:
        return Patch(2, 8) if out_size == 1 and _together(one) > 1 else Patch(8 // min(_together(one), 2), 4)
    if out_size == 4:
        return Patch(16 if columns == _together(one) == 1 else 8 // min(_together(one), 2), 4)
    return Patch(4 if _together(one) <= 2 else 2, 8)


def _patches(passes: Passes, lanes: int, stages: bool = False) -> list[Patch]:
    *earlier, last = (
        patch_for(one, dtype, out.itemsize, _is_signal(passes), lanes)
        for one, (dtype, out) in zip(passes, itertools.pairwise(_types(passes)), strict=True)
    )
    # Staging several outputs leaves fewer registers for sums.
    is_crowded = stages and _outputs(passes[-1]) > 1 and last.height * last.run >= 32
    return [*earlier, last._replace(height=last.height // 2) if is_crowded else last]


def _is_gradient_pair(one: Pass[Window]) -> bool:
    """Sobel and its relatives, whose middle column and row of zeros need no work unless they may meet NaN."""
    shaped = one.kernels == 2 and one.taps.shape == (2, 1, 3, 3) and one.filter.inputs[0].range.finite
    return shaped and not one.taps[0, 0, :, 1].any() and not one.taps[1, 0, 1].any()


def _extra(passes: Passes) -> tuple[int, int]:
    rows = columns = 0
    for node in (one.filter for one in reversed(passes)):
        rows, columns = rows * node.stride[0] + node.reach[0], columns * node.stride[1] + node.reach[1]
    return rows, columns


def _lead(passes: Passes, lanes: int) -> int:
    """Shifts the first tile so that aligned rows of the input stay aligned."""
    own, *later = (one.extend.left if one.extend else 0 for one in passes)
    return (
        -(own + sum(later) * passes[0].filter.stride[1]) * lanes // _fans(passes) * passes[0].source.dtype.itemsize % 16
    )


def _access(passes: Passes, source: Ref, out: Ref, lanes: int) -> Access:
    run, size = _patches(passes, lanes)[-1].run, out.dtype.itemsize
    shifted_load = source.dtype.itemsize <= 2 and not source.rows_aligned(16, lanes // _fans(passes))
    if run * size in (4, 8, 16) and out.rows_aligned(run * size, lanes) and out.shape.width * lanes % run == 0:
        return Access(shifted_load, _STRAIGHT)
    if size > 2 or out.rows_aligned(16, lanes) or _outputs(passes[-1]) > 1:
        return Access(shifted_load, _STAGED)
    return Access(shifted_load, _SHIFTED_PAIRS if out.dtype == UINT8 and out.rows_aligned(2, lanes) else _SHIFTED)


def _layout(passes: Passes, lanes: int, access: Access, tile: tuple[int, int]) -> Layout:
    sizes, patches = [dtype.itemsize for dtype in _types(passes)], _patches(passes, lanes, access.store != _STRAIGHT)
    later_rows, later_columns = _extra(passes[1:])
    stride_y, stride_x = passes[0].filter.stride if len(passes) == 1 else (1, 1)
    height = max((tile[0] // stride_y - later_rows) // patches[-1].height, 1) * patches[-1].height
    width = max((tile[1] // stride_x // lanes - later_columns) // 16, 1) * 16
    rows, row_bytes = [0] * len(sizes), [0] * len(sizes)
    for index, (one, patch) in enumerate(zip(passes, patches, strict=True)):
        extra_rows, extra_columns = _extra(passes[index + 1 :])
        lines, items = round_up(height + extra_rows, patch.height), round_up((width + extra_columns) * lanes, patch.run)
        stride_y, stride_x = one.filter.stride
        rows[index] = max(rows[index], (lines - 1) * stride_y + 1 + one.filter.reach[0])
        row_bytes[index] = max(row_bytes[index], (items * stride_x + one.filter.reach[1] * lanes) * sizes[index])
        rows[index + 1], row_bytes[index + 1] = lines, items * sizes[index + 1]
    row_bytes[0] //= _fans(passes)
    row_bytes[0] += 16 if access.shifted_load else _lead(passes, lanes)
    row_bytes[-1] += 16 * (access.store == _STAGED)
    pitches = [round_up(each, 16) for each in row_bytes]
    lengths = [pitch * count for pitch, count in zip(pitches, rows, strict=True)]
    lengths[0] += 16 * (rows[0] + 1) * access.shifted_load
    lengths[-1] += 16 * (rows[-1] + 1) * (access.store in (_SHIFTED, _SHIFTED_PAIRS))
    needs = [*lengths[:-1], lengths[-1] * _outputs(passes[-1]) * (access.store != _STRAIGHT)]
    # Only neighbouring buffers are in use together.
    even, odd = max(needs[::2]), max(needs[1::2])
    return Layout(
        height, width, patches, pitches, lengths, [index % 2 * even for index in range(len(sizes))], even + odd
    )


def _cost(passes: Passes, lanes: int, access: Access, layout: Layout, threads: int, width: int) -> float:
    """Instructions for each value of a frame of this width. Threads that idle count too."""
    columns = balanced(width, layout.width, 16)
    (rim_rows, rim_columns), (stride_y, stride_x) = _extra(passes), passes[0].filter.stride
    loaded = (layout.height * stride_y + rim_rows) * (columns * stride_x + rim_columns)
    total: float = _SETUP_COST * len(passes) * threads + loaded * lanes * passes[0].source.dtype.itemsize
    for index, (one, patch) in enumerate(zip(passes, layout.patches, strict=True)):
        extra_rows, extra_columns = _extra(passes[index + 1 :])
        count = ceil_div(layout.height + extra_rows, patch.height) * ceil_div(
            (columns + extra_columns) * lanes, patch.run
        )
        own = _recipe(one, _types(passes)[index], lanes)
        effort = own.effort if own else one.taps.size
        total += (round_up(count, threads) + count) // 2 * patch.height * patch.run * (effort + 4)
    if access.store == _STAGED and _outputs(passes[-1]) > 1:
        total += _ROW_ENDS_COST * layout.height * _outputs(passes[-1])
    total *= max(layout.shared_bytes / threads / _SHARED_BYTES_EACH, 1) ** 0.5
    return float(total * ceil_div(width, columns) / (layout.height * width * lanes))


def _best_layout(passes: Passes, lanes: int, access: Access) -> tuple[float, Layout, int] | None:
    """Cost, layout and threads: the cheapest that leaves room for several blocks, or else that fits at all."""
    usual = SIGNAL_TILES if _is_signal(passes) else TILES
    for tiles, room in ((usual, PREFERRED_SHARED_BYTES), (usual + _SMALL_TILES, _MOST_SHARED_BYTES)):
        layouts = [layout for tile in tiles if (layout := _layout(passes, lanes, access, tile)).shared_bytes <= room]
        if layouts:
            return min(
                (_cost(passes, lanes, access, layout, threads, passes[-1].filter.shape.width), layout, threads)
                for layout in layouts
                for threads in (THREADS if len(passes) > 2 else THREADS[:1])
            )
    return None


def _worth_fusing(passes: Passes, lanes: int) -> bool:
    """The first pass also computes the rim that later ones need, which must cost less than a trip through memory."""
    recipes = (_recipe(one, dtype, lanes) for one, dtype in zip(passes, _types(passes), strict=False))
    if sum(own.effort * math.prod(own.patch) for own in recipes if own) > _MOST_FUSED_EFFORT:
        return False
    fused, first, rest = (_best_layout(each, lanes, Access()) for each in (passes, passes[:1], passes[1:]))
    return bool(fused and first and rest and fused[0] <= first[0] + rest[0] + _TRIP_COST)


def propose(offer: Offer[Window]) -> Proposal | None:
    passes, lanes = [offer.last], offer.lanes
    if not _suits(offer.last, lanes) or _best_layout(passes, lanes, Access()) is None:
        return None
    while (
        len(passes) < MOST_PASSES
        and passes[0].filter.stride == (1, 1)
        and _fans(passes) == 1
        and (one := offer.earlier(passes))
        and _suits(one, lanes)
        and _fans([one]) == 1
        and _worth_fusing([one, *passes], lanes)
    ):
        passes.insert(0, one)
    in_lanes = passes[0].source.shape.channels if passes[0].takes_channels_as_columns else lanes // _fans(passes)
    return Proposal(passes[0].source, functools.partial(_launch, passes, lanes, offer.memory), (in_lanes, lanes))


def _launch(passes: Passes, lanes: int, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    if passes[0].takes_channels_as_columns:
        flat = passes[0].filter.inputs[0].shape
        source = source._replace(shape=flat, strides=(*source.strides[:X], source.dtype.itemsize))
    access, types, code = _access(passes, source, out, lanes), _types(passes), Code(memory.ref)
    best = _best_layout(passes, lanes, access)
    assert best is not None
    _, layout, threads = best
    arguments = Arguments()
    height = balanced(out.shape.height, layout.height, layout.patches[-1].height)
    blocks = arguments.tiling(
        source, out, out.shape.channels // lanes, height, balanced(out.shape.width, layout.width, 16)
    )
    for one, dtype in zip(passes, types, strict=False):
        arguments.border(one.extend, source.shape if one is passes[0] else one.source.shape, dtype)
    members, definitions, room = [f"Tiling tiling; Border borders[{len(passes)}];"], [], _TAP_ARGUMENT_BYTES
    for index, (one, patch) in enumerate(zip(passes, layout.patches, strict=True)):
        own = _recipe(one, types[index], lanes)
        numbers, number_type = (own.numbers, FLOAT64) if own else (one.taps, one.sum_type)
        tap_type, taps = c_type(number_type), value_bytes(numbers, number_type)
        if len(taps) <= room:  # an argument is an operand of the multiply-add, with no load at all
            room -= len(taps)
            members.append(f"alignas(8) {tap_type} taps{index}[{numbers.size}];")
            arguments.add_bytes(taps)
        else:
            members.append(f"const {tap_type}* taps{index};")
            arguments.pointer(memory.constant(taps))
        value_type, finish = code.finish(one.epilogue, one.sum_type, types[index + 1])
        rows, columns = one.filter.extent
        each_tap = patch.height * patch.run * _together(one)
        budget = UNROLLED if len(passes) <= 2 else UNROLLED * 2 // 3
        block_columns = (
            columns if columns < 2 * _BLOCK_COLUMNS or (rows == 1 and columns * each_tap <= budget) else _BLOCK_COLUMNS
        )
        extra_rows, extra_columns = _extra(passes[index:])
        constants = {
            "WEIGHS": own is None,
            "FANS": _fans([one]),
            "KERNELS": _together(one),
            "OUTPUTS": _outputs(one),
            "ROWS": rows,
            "COLUMNS": columns,
            "GAP_Y": one.filter.dilation[0],
            "GAP_X": one.filter.dilation[1],
            "STRIDE_Y": one.filter.stride[0],
            "STRIDE_X": one.filter.stride[1],
            "HEIGHT": patch.height,
            "RUN": patch.run,
            "BLOCK_ROWS": min(max(budget // (each_tap * block_columns), 1), rows),
            "BLOCK_COLUMNS": block_columns,
            "EXTRA_ROWS": extra_rows,
            "EXTRA_COLUMNS": extra_columns,
            "BORDERED": one.extend is not None,
            "GRADIENTS": _is_gradient_pair(one),
            "PICKS": one.takes_channels_as_columns,
            "SHIFTED": access.shifted_load and not index,
            "LEAD": 0 if index or access.shifted_load else _lead(passes, lanes),
            "IN_PITCH": layout.pitches[index],
            "IN_OFFSET": layout.offsets[index],
        }
        aliases = {"In": types[index], "Sum": one.sum_type, "Value": value_type, "Out": types[index + 1]}
        taps_function = (
            f"template <class Args> static DEVICE const auto* taps(const Args& args) {{ return args.taps{index}; }}"
        )
        definitions.append(
            config(
                f"Pass{index}",
                aliases,
                constants,
                "\n    ".join([taps_function, finish, own.function if own else ""]),
            )
        )
    code.pack(arguments)
    constants = {
        "THREADS": threads,
        "LANES": lanes,
        "PASSES": len(passes),
        "BANK": passes[-1].kernels // _together(passes[-1]),
        "STAGE_OFFSET": layout.offsets[-1],
        "STAGE_PITCH": layout.pitches[-1],
        "STAGE_PLANE": layout.lengths[-1],
        "STORE": access.store,
    }
    definitions += [config("Config", {}, constants), f"struct Args {{ {' '.join(members)} {code.member()} }};"]
    call = f"stencil<Config, {', '.join(f'Pass{index}' for index in range(len(passes)))}>"
    resident = RESIDENT_THREADS // threads if threads == THREADS[0] else RESIDENT_NARROW_BLOCKS
    recipes = [_recipe(one, dtype, lanes) for one, dtype in zip(passes, types, strict=False)]
    resident = min(resident, *(own.resident if own else resident for own in recipes))
    return [arguments.launch("stencil.cu", "".join(definitions), call, blocks, threads, layout.shared_bytes, resident)]
