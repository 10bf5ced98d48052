"""Cuts a node that needs whole axes into blocks of its stored inputs, as large as the device's memory allows."""

import itertools
import math
from dataclasses import replace

from imgpipe.graph import build
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import Box, Shape, Y, box_shape, ceil_div, spans
from imgpipe.graph.values import Source
from imgpipe.machine.memory import size_in_words
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import Note
from imgpipe.plan.cutting import Cutting

# Short lines are taken together up to this, since each block costs a trip to the device.
_USEFUL_BLOCK_BYTES = 32 << 20


class Blocks(Cutting):
    """Cuts a node into tasks that are computed from blocks of one size, which overlap by a `halo` along some axes."""

    def __init__(self, node: Node, sizes: Shape, halo: dict[int, int], size: int) -> None:
        super().__init__(Cutout.of(node), dict(enumerate(sizes)), size)
        self._places = [_places(node.shape[axis], step, halo.get(axis)) for axis, step in enumerate(sizes)]
        self.count = math.prod(map(len, self._places))

    def _cutout(self, number: int) -> Cutout:
        node, places = self.whole.root, list[tuple[slice, slice]]()
        for along_axis in reversed(self._places):
            number, at = divmod(number, len(along_axis))
            places.insert(0, along_axis[at])
        computed, kept = zip(*places, strict=True)
        reads = [(inner, _box_of_input(inner.shape, node.shape, computed)) for inner in node.inputs]
        pieces = tuple(build.source(box_shape(box), inner.dtype, values=inner.range) for inner, box in reads)
        block: Node = replace(node, inputs=pieces, shape=box_shape(computed))
        for axis, (outer, inner) in enumerate(places):
            block = build.trim(block, axis, inner.start - outer.start, inner.stop - outer.start)
        return Cutout(block, kept, tuple((source, box) for source, box in reads if isinstance(source, Source)))


def least_claim(node: Node) -> int:
    """Gives the bytes that a node holds for the smallest block that needs no halo."""
    schedule = node.schedule
    assert isinstance(schedule, Whole)
    return max(schedule.claim(_one_along_other_axes(each.shape, schedule)) for each in (node, *node.inputs))


def cut_to_fit(node: Node, schedule: Whole, room: int, *, is_on_gpu: bool) -> tuple[Blocks, list[Note]]:
    """Gives the blocks of a node whose inputs are sources, and a note if their seams may show.

    It refuses the node if no block fits in `room` bytes.
    """
    smallest, needed = _one_along_other_axes(node.shape, schedule), least_claim(node)
    if needed <= room:
        count = min(max(needed, _USEFUL_BLOCK_BYTES), room) // needed
        return Blocks(node, _several(smallest, node.shape, schedule, count), {}, count * needed), []
    halo = dict(zip(schedule.axes, schedule.halo or (), strict=False))
    if (sizes := _block_that_fits(smallest, schedule, halo, room)) is None:
        holder, remedy = ("the GPU", "use --device cpu") if is_on_gpu else ("the job", "raise --memory")
        raise DataError(
            f"this needs {size_in_words(needed)} at once, and {holder} has room for {size_in_words(max(room, 0))}; "
            f"{remedy}, or crop or shrink the input"
        )
    cut = Blocks(node, sizes, halo, schedule.claim(sizes))
    if node.reproducible:
        return cut, []
    depth = math.prod(sizes[:Y])
    size = f"{sizes.width}x{sizes.height}" + (f"x{depth}" if depth > 1 else "")
    note = Note("blocks", f"the input does not fit the device's memory, so it goes in overlapping blocks of {size}")
    return cut, [note]


def _one_along_other_axes(shape: Shape, schedule: Whole) -> Shape:
    """Gives the shape of the smallest block with no halo: all of the whole axes, and 1 along the others."""
    return Shape(*(size if axis in schedule.axes else 1 for axis, size in enumerate(shape)))


def _places(length: int, size: int, halo: int | None) -> list[tuple[slice, slice]]:
    """Gives what is computed and kept of each block. Overlapping ones all have one size, so they share programs."""
    if halo is None or size == length:
        return [(slice(*span), slice(*span)) for span in spans(length, size)]
    count = ceil_div(length - 2 * halo, size - 2 * halo)
    starts = [number * (length - size) // (count - 1) for number in range(count)]
    seams = [0, *((earlier + size + later) // 2 for earlier, later in itertools.pairwise(starts)), length]
    return [(slice(start, start + size), slice(*seams[number : number + 2])) for number, start in enumerate(starts)]


def _box_of_input(inner: Shape, result: Shape, computed: Box) -> Box:
    """Gives the box of an input from which the box `computed` of the result is made.

    An input of another length than the result's is taken whole: it broadcasts, or the axis is a whole one.
    """
    each_axis = zip(inner, result, computed, strict=True)
    return tuple(side if size == full else slice(0, size) for size, full, side in each_axis)


def _several(sizes: Shape, full: Shape, schedule: Whole, count: int) -> Shape:
    """Gives the size of a block that has up to `count` of the smallest."""
    for axis in reversed(range(len(sizes))):
        if axis not in schedule.axes:
            sizes = sizes.resized(axis, min(max(count, 1), full[axis]))
            count //= sizes[axis]
    return sizes


def _block_that_fits(full: Shape, schedule: Whole, halo: dict[int, int], room: int) -> Shape | None:
    """Gives a block's size with its halo. It adds blocks along the axis where the halo adds least, until one fits."""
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
