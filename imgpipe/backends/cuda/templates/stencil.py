"""Configures kernels/cuda/stencil.cu, which runs a chain of small filters with their sums in registers."""

import functools

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, c_type, config
from imgpipe.backends.cuda.pointwise import Code, held_type
from imgpipe.backends.cuda.templates.patches import Patch
from imgpipe.backends.cuda.templates.stencil_passes import Chain, Filterings, fans, written_code
from imgpipe.backends.cuda.templates.stencil_tiles import USUAL_THREADS, Access, Layout, best_design, design_width, fits
from imgpipe.backends.cuda.work import Filtering, Memory, Offer, Proposal
from imgpipe.graph.types import FLOAT64, X
from imgpipe.graph.windows import Correlate, Window

MOST_LANES = 4
_MOST_PASSES, MOST_STRIDE, _MOST_DILATION = 4, 4, 16
# So many blocks of the usual size, or of the smaller one, should fit on a multiprocessor together.
_RESIDENT_USUAL_BLOCKS, _RESIDENT_NARROW_BLOCKS = 5, 8
# More multiply-adds in a row of code, or more written instructions, would keep the user waiting for the compiler.
_MOST_UNROLLED, _MOST_FUSED_EFFORT = 1300, 900
_BLOCK_COLUMNS = 16
# Taps may take this many of the 4096 bytes that a kernel's arguments may have.
_TAP_ARGUMENT_BYTES = 1600
# The instructions that would run while an intermediate value goes to memory and back.
_TRIP_COST = 25


def propose(offer: Offer[Window]) -> Proposal | None:
    """Takes a small filter whose tile fits in shared memory, with as many passes before it as are worth fusing."""
    passes, lanes = [offer.last], offer.lanes
    if not _suits(offer.last, lanes) or not fits(Chain.of(passes, lanes)):
        return None
    while earlier := _earlier_to_fuse(offer, passes):
        passes.insert(0, earlier)
    first = passes[0]
    in_lanes = first.source.shape.channels if first.takes_channels_as_columns else lanes // fans(first)
    return Proposal(first.source, functools.partial(_launch, passes, lanes, offer.memory), (in_lanes, lanes))


def _suits(filtering: Filtering[Window], lanes: int) -> bool:
    types = (
        filtering.sum_type,
        filtering.source.dtype,
        filtering.epilogue.root.dtype,
        held_type(filtering.epilogue.root),
    )
    if any(dtype.itemsize > 8 for dtype in types):
        return False
    if not isinstance(filtering.filter, Correlate):
        return written_code(filtering, filtering.source.dtype, lanes) is not None
    is_dense = max(filtering.filter.stride) <= MOST_STRIDE and max(filtering.filter.dilation) <= _MOST_DILATION
    return is_dense and not filtering.filter.mixes


def _earlier_to_fuse(offer: Offer[Window], passes: list[Filtering[Window]]) -> Filtering[Window] | None:
    if len(passes) == _MOST_PASSES or passes[0].filter.stride != (1, 1) or fans(passes[0]) > 1:
        return None
    earlier = offer.earlier(passes)
    if earlier is None or not _suits(earlier, offer.lanes) or fans(earlier) > 1:
        return None
    return earlier if _is_worth_fusing([earlier, *passes], offer.lanes) else None


def _is_worth_fusing(passes: Filterings, lanes: int) -> bool:
    """Tells whether the first of these passes should share a kernel with the rest.

    It then also computes the rim that later ones need, which must cost less than a trip through memory.
    """
    if Chain.of(passes, lanes).written_effort > _MOST_FUSED_EFFORT:
        return False
    fused, first, rest = (
        best_design(Chain.of(some, lanes), Access(), design_width(some[-1].filter))
        for some in (passes, passes[:1], passes[1:])
    )
    return bool(fused and first and rest and fused.cost <= first.cost + rest.cost + _TRIP_COST)


def _launch(passes: Filterings, lanes: int, memory: Memory, source: Ref, out: Ref) -> list[Launch]:
    if passes[0].takes_channels_as_columns:
        flat = passes[0].filter.inputs[0].shape
        source = source._replace(shape=flat, strides=(*source.strides[:X], source.dtype.itemsize))
    chain, code, arguments = Chain.of(passes, lanes), Code(memory.ref), Arguments()
    access = Access.of(chain, source, out)
    design = best_design(chain, access, design_width(passes[-1].filter))
    assert design is not None
    _, layout, threads = design

    tile = (
        balanced(out.shape.height, layout.height, layout.patches[-1].height),
        balanced(out.shape.width, layout.width, 16),
    )
    blocks = arguments.tiling(source, out, out.shape.channels // lanes, *tile)
    for filtering, link in zip(passes, chain.links, strict=True):
        arguments.border(
            filtering.extend, source.shape if filtering is passes[0] else filtering.source.shape, link.in_type
        )
    members = [f"Tiling tiling; Border borders[{len(passes)}];", *_pack_taps(passes, chain, memory, arguments)]
    definitions = [
        _pass_definition(index, filtering, chain, access, layout, code) for index, filtering in enumerate(passes)
    ]
    code.pack(arguments)
    constants = {
        "THREADS": threads,
        "LANES": lanes,
        "PASSES": len(passes),
        "BANK": passes[-1].kernels // chain.links[-1].together,
        "STAGE_OFFSET": layout.offsets[-1],
        "STAGE_PITCH": layout.pitches[-1],
        "STAGE_PLANE": layout.lengths[-1],
        "STORE": access.store,
    }
    definitions += [config("Config", {}, constants), f"struct Args {{ {' '.join(members)} {code.member()} }};"]
    call = f"stencil<Config, {', '.join(f'Pass{index}' for index in range(len(passes)))}>"
    resident = _resident_blocks(passes, chain, threads)
    return [arguments.launch("stencil.cu", "".join(definitions), call, blocks, threads, layout.shared_bytes, resident)]


def _resident_blocks(passes: Filterings, chain: Chain, threads: int) -> int:
    """Gives how many blocks should share a multiprocessor. Written code may need so many registers that fewer fit."""
    written = (
        written_code(filtering, link.in_type, chain.lanes) for filtering, link in zip(passes, chain.links, strict=True)
    )
    usual = _RESIDENT_USUAL_BLOCKS if threads == USUAL_THREADS else _RESIDENT_NARROW_BLOCKS
    return min([usual, *(code.resident for code in written if code)])


def _pack_taps(passes: Filterings, chain: Chain, memory: Memory, arguments: Arguments) -> list[str]:
    """Adds each pass's taps to the arguments, or their address if there is no room, and gives their declarations.

    Taps in the arguments are operands of the multiply-add, with no load at all.
    """
    members, room = [], _TAP_ARGUMENT_BYTES
    for index, (filtering, link) in enumerate(zip(passes, chain.links, strict=True)):
        written = written_code(filtering, link.in_type, chain.lanes)
        numbers, dtype = (written.numbers, FLOAT64) if written else (filtering.taps, filtering.sum_type)
        taps = value_bytes(numbers, dtype)
        if len(taps) <= room:
            room -= len(taps)
            members.append(f"alignas(8) {c_type(dtype)} taps{index}[{numbers.size}];")
            arguments.add_bytes(taps)
        else:
            members.append(f"const {c_type(dtype)}* taps{index};")
            arguments.pointer(memory.constant(taps))
    return members


def _pass_definition(
    index: int, filtering: Filtering[Window], chain: Chain, access: Access, layout: Layout, code: Code
) -> str:
    """Writes the C++ struct that configures pass number `index`."""
    link, patch, (rows, columns) = chain.links[index], layout.patches[index], filtering.filter.extent
    written = written_code(filtering, link.in_type, chain.lanes)
    value_type, finish = code.finish(filtering.epilogue, filtering.sum_type, link.out_type)
    block_rows, block_columns = _unrolled_block(rows, columns, patch, link.together, len(chain.links))
    rim_rows, rim_columns = chain.rim(index)
    constants = {
        "WEIGHS": link.weighs,
        "FANS": link.fans,
        "KERNELS": link.together,
        "OUTPUTS": link.outputs,
        "ROWS": rows,
        "COLUMNS": columns,
        "GAP_Y": filtering.filter.dilation[0],
        "GAP_X": filtering.filter.dilation[1],
        "STRIDE_Y": link.stride[0],
        "STRIDE_X": link.stride[1],
        "HEIGHT": patch.height,
        "RUN": patch.run,
        "BLOCK_ROWS": block_rows,
        "BLOCK_COLUMNS": block_columns,
        "EXTRA_ROWS": rim_rows,
        "EXTRA_COLUMNS": rim_columns,
        "BORDERED": filtering.extend is not None,
        "GRADIENTS": _is_gradient_pair(filtering),
        "PICKS": filtering.takes_channels_as_columns,
        "SHIFTED": index == 0 and access.shifted_load,
        "LEAD": chain.lead if index == 0 and not access.shifted_load else 0,
        "IN_PITCH": layout.pitches[index],
        "IN_OFFSET": layout.offsets[index],
    }
    types = {"In": link.in_type, "Sum": filtering.sum_type, "Value": value_type, "Out": link.out_type}
    taps = f"template <class Args> static DEVICE const auto* taps(const Args& args) {{ return args.taps{index}; }}"
    return config(f"Pass{index}", types, constants, "\n    ".join([taps, finish, written.function if written else ""]))


def _unrolled_block(rows: int, columns: int, patch: Patch, together: int, passes: int) -> tuple[int, int]:
    """Gives how many rows and columns of taps are unrolled. The template loops over such blocks."""
    each_tap = patch.height * patch.run * together
    budget = _MOST_UNROLLED if passes <= 2 else _MOST_UNROLLED * 2 // 3
    takes_whole_rows = columns < 2 * _BLOCK_COLUMNS or (rows == 1 and columns * each_tap <= budget)
    block_columns = columns if takes_whole_rows else _BLOCK_COLUMNS
    return min(max(budget // (each_tap * block_columns), 1), rows), block_columns


def _is_gradient_pair(filtering: Filtering[Window]) -> bool:
    """Tells whether a filter is Sobel's pair of kernels or a relative, on finite values.

    Their middle column and row of zeros then need no work, since they cannot meet NaN.
    """
    if filtering.kernels != 2 or filtering.taps.shape != (2, 1, 3, 3) or not filtering.filter.inputs[0].range.finite:
        return False
    across, down = filtering.taps[:, 0]
    return not across[:, 1].any() and not down[1].any()
