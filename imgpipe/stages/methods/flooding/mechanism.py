"""Builds the nodes that flood: levels, and the watershed's basins. graph/floods.py describes their routines."""

import functools
from contextlib import AbstractContextManager

import numpy as np

from imgpipe.graph import build, floods, keys
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork, computed, contiguous
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import CHANNEL, UINT32, Array, Range, type_range
from imgpipe.graph.validity import as_flags
from imgpipe.stages.methods.connected import Rules, labelled
from imgpipe.stages.methods.flooding import stored

# What a GPU holds for each pixel beside the arrays of the graph. The CPU's queue seldom needs as much.
_LEVEL_BYTES, _BASIN_BYTES = 21, 12
# A GPU takes as long for one step across the plateaus as the CPU does for about this many pixels.
_PIXELS_A_STEP = 1024


def levels(values: Node, starts: Node, rules: Rules, *, is_from_border: bool = False) -> Node:
    """Gives the level to which each pixel is flooded from the `starts`, as graph/floods.py defines it.

    Both nodes have one shape, and one of `floods.LEVEL_TYPES`. `is_from_border` promises that the starts are the values
    of all pixels at the edge.
    """
    claim = _LEVEL_BYTES + 3 * values.dtype.itemsize
    schedule = Whole(rules.axes, claim, on_stored=functools.partial(stored.levels, rules))
    run = _levels_from_border if is_from_border else _levels
    function = ArrayFunction("levels flooded", run, schedule, cost=200, settings=(rules,), reproducible=True)
    return ArrayWork.of(function, [values, starts], values.dtype, type_range(values.dtype))


def filled_mask(mask: Node, rules: Rules) -> Node:
    """Gives the `levels` of a flood from the border, for heights with only two values.

    It labels the lower pixels, which is quicker than flooding them.
    """
    low, high = map(build.scalar, mask.range.ends)
    ground = build.extend(as_flags(build.apply("equal", mask, low)), (1, 1, 1, 1), "constant", 1)
    if (depth := rules.depth_axis) is not None:
        lid = as_flags(build.apply("max", build.pick(ground, depth, 0, 1), build.scalar(1)))
        ground = build.join([lid, ground, lid], depth)
    numbers = labelled(ground, rules)
    for axis in rules.axes:
        numbers = build.trim(numbers, axis, 1, mask.shape[axis] + 1)
    # The first object is the frame that was added, and all that reaches it.
    return build.saturate(keys.where(build.apply("equal", numbers, build.scalar(1)), low, high), mask.dtype)


def basins(flooded: Node, seeds: Node, rules: Rules) -> Node:
    """Gives each pixel the label of its seed, from the `levels` of a flood from the seeds. These have 4 or 8 bytes."""
    claim = _BASIN_BYTES + flooded.dtype.itemsize + 2 * seeds.dtype.itemsize
    schedule = Whole(rules.axes, claim, on_stored=functools.partial(stored.basins, rules))
    function = ArrayFunction("basins labelled", _basins, schedule, cost=400, settings=(rules,), reproducible=True)
    return ArrayWork.of(function, [flooded, seeds], seeds.dtype, seeds.range.join(Range(0, 0)))


def _for_routines(device: ArrayDevice, rules: Rules, *arrays: Array) -> AbstractContextManager[list[Array]]:
    """Gives the result and the inputs contiguous, with a volume's layers as their channels."""
    axis = CHANNEL if rules.depth_axis is None else rules.depth_axis
    return contiguous(device, *(each.swapaxes(axis, CHANNEL) for each in arrays))


def _levels(device: ArrayDevice, out: Array, values: Array, starts: Array, rules: Rules) -> None:
    with _for_routines(device, rules, out, values, starts) as arrays:
        device.routine("flood levels", *arrays, settings=rules.neighbours)


def _levels_from_border(device: ArrayDevice, out: Array, values: Array, starts: Array, rules: Rules) -> None:
    """Floods from the border, by `filled_mask` if there are only two values. An array or file does not say so."""
    low, high = values.min(), values.max()
    if low == high or ((values != low) & (values != high)).any():
        _levels(device, out, values, starts, rules)
    else:
        computed(device, filled_mask, values, settings=(rules,), values=Range(int(low), int(high)), out=out)


def _basins(device: ArrayDevice, out: Array, flooded: Array, seeds: Array, rules: Rules) -> None:
    with _for_routines(device, rules, out, flooded, seeds) as (labels, *inputs):
        device.routine("label basins", labels, *inputs, _steps(device, inputs, rules), settings=rules.neighbours)


def _steps(device: ArrayDevice, inputs: list[Array], rules: Rules) -> Array:
    """Counts the steps across plateaus. A long and narrow one, which gives a GPU no work to share, goes to the host."""
    xp, shape, size = device.xp, inputs[0].shape, inputs[0].size
    steps: Array = xp.empty(shape, UINT32)
    queue = xp.empty(shape, floods.index_type(size))
    front = xp.empty((1, 1, 1, 1, floods.FRONT_NUMBERS), np.uint64)
    for call in range(size // (_PIXELS_A_STEP * floods.STEPS_A_CALL) + 2):
        device.routine("count steps", steps, *inputs, queue, front, settings=(*rules.neighbours, call == 0))
        if not device.on_host(front).flat[0]:
            return steps
    counted: Array = xp.asarray(_steps(device.host, list(map(device.on_host, inputs)), rules))
    return counted
