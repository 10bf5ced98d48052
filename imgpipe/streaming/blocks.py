"""Runs a node that needs whole axes on blocks of its stored inputs, as large as the device's memory allows."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from imgpipe import memory, progress
from imgpipe.backends import Backend
from imgpipe.errors import DataError
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import Box, Shape, Span, Y, box_shape, ceil_div, spans
from imgpipe.notes import note
from imgpipe.storage.boxes import Reader, Writer

_USEFUL_BLOCK_BYTES = 32 << 20


class _Block(NamedTuple):
    computed: Box
    kept: Box
    """The part of `computed` that goes into the result. The rest is halo."""


def run_in_blocks(
    node: Node, schedule: Whole, inputs: Sequence[Reader], writer: Writer, backend: Backend, threads: int
) -> None:
    steps = _steps(node, schedule, backend.room_for_arrays())
    halo = dict(zip(schedule.axes, schedule.halo or (), strict=False))
    each_axis = [
        [(_widened(span, halo.get(axis, 0), size), slice(*span)) for span in spans(size, step)]
        for axis, (size, step) in enumerate(zip(node.shape, steps, strict=True))
    ]
    blocks = [_Block(*zip(*places, strict=True)) for places in itertools.product(*each_axis)]
    for number, block in enumerate(blocks):
        with progress.as_part(number, len(blocks)):
            _run_block(node, block, inputs, writer, backend, threads)


def _widened(span: Span, halo: int, size: int) -> slice:
    return slice(max(span[0] - halo, 0), min(span[1] + halo, size))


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


def _steps(node: Node, schedule: Whole, room: int) -> Shape:
    """The size of a block without its halo."""
    shapes = [each.shape for each in (node, *node.inputs)]
    steps = Shape(*(size if axis in schedule.axes else 1 for axis, size in enumerate(node.shape)))
    values = max(math.prod(shape[axis] for axis in schedule.axes) for shape in shapes)
    if values * schedule.bytes_a_value > room:
        if schedule.halo is None:
            raise _too_large(values * schedule.bytes_a_value, room)
        return _cut_to_fit(steps, schedule, room)
    # Short lines are taken many at a time, since each block costs a trip to the device.
    spare = min(room, _USEFUL_BLOCK_BYTES) // (values * schedule.bytes_a_value)
    for axis in reversed(range(len(steps))):
        if axis not in schedule.axes:
            steps = steps.resized(axis, min(max(spare, 1), node.shape[axis]))
            spare //= steps[axis]
    return steps


def _cut_to_fit(full: Shape, schedule: Whole, room: int) -> Shape:
    """Halves the axis on which the halo adds least, until a block with its halo fits."""
    halo, steps = dict(zip(schedule.axes, schedule.halo or (), strict=False)), full

    def size_with_halo(axis: int) -> int:
        return min(steps[axis] + 2 * halo.get(axis, 0), full[axis])

    while (needed := math.prod(map(size_with_halo, schedule.axes)) * schedule.bytes_a_value) > room:
        # A block that is mostly halo would repeat nearly all of its work.
        cuttable = [axis for axis in halo if steps[axis] > max(halo[axis], 1)]
        if not cuttable:
            raise _too_large(needed, room)
        longest = max(cuttable, key=lambda axis: steps[axis] / (halo[axis] + 1))
        steps = steps.resized(longest, ceil_div(steps[longest], 2))
    depth = math.prod(steps[:Y])
    size = f"{steps.width}x{steps.height}" + (f"x{depth}" if depth > 1 else "")
    note("blocks", f"the input does not fit the device's memory, so it goes in overlapping blocks of {size}")
    return steps


def _too_large(needed: int, room: int) -> DataError:
    return DataError(
        f"this needs {needed / 1e9:.3g} GB at once, and the device has room for {room / 1e9:.3g}; "
        "crop or shrink the input, or use a machine with more memory"
    )
