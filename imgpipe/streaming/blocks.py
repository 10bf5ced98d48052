"""Runs a node that needs whole axes on blocks of its stored inputs, as large as the device's memory allows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from imgpipe import memory, progress
from imgpipe.backends import Backend
from imgpipe.backends.cpu import Cpu
from imgpipe.errors import DataError, DeviceError
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import Box, Shape, Y, box_shape, ceil_div, spans
from imgpipe.notes import note
from imgpipe.storage.boxes import Reader, Writer

_USEFUL_BLOCK_BYTES = 32 << 20
# For each kind of back end.
_ROOMS: defaultdict[str, memory.Room] = defaultdict(memory.Room)


class _TooLarge(DataError):
    """No block fits the device's memory. Nothing has been computed yet."""


class _Block(NamedTuple):
    computed: Box
    kept: Box
    """The part of `computed` that goes into the result. The rest is halo."""


def run_in_blocks(
    node: Node, schedule: Whole, inputs: Sequence[Reader], writer: Writer, backend: Backend, threads: int
) -> None:
    """Runs the node on the back end. If `auto` chose a GPU that has no room for a block, it runs on the CPU."""
    try:
        _run_in_blocks(node, schedule, inputs, writer, backend, threads)
    except _TooLarge:
        from imgpipe.backends.fallback import GpuElseCpu, note_cpu_instead

        if not isinstance(backend, GpuElseCpu) or backend.trouble:
            raise
        note_cpu_instead(DeviceError("the GPU has too little free memory for this input"))
        _run_in_blocks(node, schedule, inputs, writer, Cpu(), threads)


def _run_in_blocks(
    node: Node, schedule: Whole, inputs: Sequence[Reader], writer: Writer, backend: Backend, threads: int
) -> None:
    smallest = [_one_along_other_axes(each.shape, schedule) for each in (node, *node.inputs)]
    needed = max(map(schedule.claim, smallest))
    halo: dict[int, int] = {}
    with _ROOMS[backend.name].taken(max(needed, _USEFUL_BLOCK_BYTES), backend.room_for_arrays) as room:
        if needed <= room:
            sizes = _several(smallest[0], node.shape, schedule, room // needed)
        else:
            sizes, halo = _overlapping(smallest[0], schedule, needed, room)
        each_axis = [_places(node.shape[axis], size, halo.get(axis)) for axis, size in enumerate(sizes)]
        blocks = [_Block(*zip(*places, strict=True)) for places in itertools.product(*each_axis)]
        for number, block in enumerate(blocks):
            with progress.as_part(number, len(blocks)):
                _run_block(node, block, inputs, writer, backend, threads)


def _one_along_other_axes(shape: Shape, schedule: Whole) -> Shape:
    return Shape(*(size if axis in schedule.axes else 1 for axis, size in enumerate(shape)))


def _places(length: int, size: int, halo: int | None) -> list[tuple[slice, slice]]:
    """What is computed and what is kept of each block. Overlapping blocks all have one size, so they share plans."""
    if halo is None or size == length:
        return [(slice(*span), slice(*span)) for span in spans(length, size)]
    count = ceil_div(length - 2 * halo, size - 2 * halo)
    starts = [number * (length - size) // (count - 1) for number in range(count)]
    seams = [0, *((earlier + size + later) // 2 for earlier, later in itertools.pairwise(starts)), length]
    return [(slice(start, start + size), slice(*seams[number : number + 2])) for number, start in enumerate(starts)]


def _run_block(
    node: Node, block: _Block, inputs: Sequence[Reader], writer: Writer, backend: Backend, threads: int
) -> None:
    boxes = [_box_of_input(inner.shape, node.shape, block.computed) for inner in node.inputs]
    pieces = tuple(
        build.source(box_shape(box), inner.dtype, values=inner.range)
        for inner, box in zip(node.inputs, boxes, strict=True)
    )
    part = replace(node, inputs=pieces, shape=box_shape(block.computed))
    memory.claim("block", part.working_bytes)
    arrays = [reader.read(box) for reader, box in zip(inputs, boxes, strict=True)]
    room = writer.room(block.kept) if block.kept == block.computed else None
    if room is not None and room.flags.c_contiguous:
        backend.run_whole(part, arrays, room, threads)
        return
    out = layouts.empty(part.shape, part.dtype, "nkchw")
    backend.run_whole(part, arrays, out, threads)
    inside = tuple(
        slice(kept.start - computed.start, kept.stop - computed.start) for computed, kept in zip(*block, strict=True)
    )
    writer.write(block.kept, out[inside])


def _box_of_input(inner: Shape, result: Shape, computed: Box) -> Box:
    """An input of another length than the result's is taken whole: it broadcasts, or the axis is a whole one."""
    each_axis = zip(inner, result, computed, strict=True)
    return tuple(part if size == full else slice(0, size) for size, full, part in each_axis)


def _several(sizes: Shape, full: Shape, schedule: Whole, count: int) -> Shape:
    """Short lines are taken up to `count` at a time, since each block costs a trip to the device."""
    for axis in reversed(range(len(sizes))):
        if axis not in schedule.axes:
            sizes = sizes.resized(axis, min(max(count, 1), full[axis]))
            count //= sizes[axis]
    return sizes


def _overlapping(full: Shape, schedule: Whole, needed: int, room: int) -> tuple[Shape, dict[int, int]]:
    """The size of a block, and its halo along each axis. That is narrowed only if no block would fit otherwise."""
    wanted = halo = dict(zip(schedule.axes, schedule.halo or (), strict=False))
    least = wanted | dict(zip(schedule.axes, schedule.least_halo or (), strict=False))
    while (sizes := _cut_to_fit(full, schedule, halo, room)) is None:
        if all(halo[axis] <= least[axis] for axis in halo):
            raise _too_large(needed, room)
        halo = {axis: max(width * 3 // 4, min(least[axis], width)) for axis, width in halo.items()}
    depth = math.prod(sizes[:Y])
    size = f"{sizes.width}x{sizes.height}" + (f"x{depth}" if depth > 1 else "")
    warning = "" if halo == wanted else "; they overlap too little to rule out seams, so free more memory if you can"
    note("blocks", f"the input does not fit the device's memory, so it goes in overlapping blocks of {size}{warning}")
    return sizes, halo


def _cut_to_fit(full: Shape, schedule: Whole, halo: dict[int, int], room: int) -> Shape | None:
    """The size of a block with its halo. It adds blocks along the axis on which the halo adds least, until one fits."""
    sizes, counts = full, dict.fromkeys(halo, 1)

    def own_length(axis: int, count: int) -> int:
        return ceil_div(full[axis] - 2 * halo[axis], count)

    while sizes == full or schedule.claim(sizes) > room:
        # A block that is mostly halo would repeat nearly all of its work.
        cuttable = [axis for axis in halo if own_length(axis, counts[axis]) > max(halo[axis], 1)]
        if not cuttable:
            return None
        axis = max(cuttable, key=lambda axis: own_length(axis, counts[axis]) / (halo[axis] + 1))
        counts[axis] += max(counts[axis] // 8, 1)
        sizes = sizes.resized(axis, own_length(axis, counts[axis]) + 2 * halo[axis])
    return sizes


def _too_large(needed: int, room: int) -> DataError:
    return _TooLarge(
        f"this needs {needed / 1e9:.3g} GB at once, and the device has room for {room / 1e9:.3g}; "
        "crop or shrink the input, or use a machine with more memory"
    )
