"""Numbers labelled objects anew by their first pixels, and drops those of the wrong area."""

import functools
from collections.abc import Callable

import numpy as np

from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import Array, Box, Shape
from imgpipe.stages.methods.connected import Rules, strips_of_volumes
from imgpipe.storage.boxes import Reader, Writer

# NumPy widens a strip's labels to 8 bytes in order to look them up.
_BYTES_A_PIXEL = 8


def by_first_pixel(labels: Node, rules: Rules) -> Node:
    """Numbers labels anew from 1, in the order of their first pixels. Objects outside `rules.areas` become 0.

    The labels have to be uint32 with no large gaps, since a table has a place for each.
    """
    schedule = Whole(rules.axes, bytes_a_value=12, on_stored=functools.partial(_in_stores, rules))
    function = ArrayFunction(
        "objects numbered anew", _in_memory, schedule, cost=30, settings=(rules,), reproducible=True
    )
    return ArrayWork.of(function, [labels], labels.dtype, labels.range)


def _in_memory(device: ArrayDevice, out: Array, labels: Array, rules: Rules) -> None:
    for strips in strips_of_volumes(Shape(*labels.shape), rules, device.slab_values):
        numbers = _new_numbers(device, labels.__getitem__, strips, rules)
        for strip in strips:
            out[strip] = numbers.take(labels[strip])


def _in_stores(rules: Rules, device: ArrayDevice, out: Writer, labels: Reader, strip_bytes: int) -> None:
    for strips in strips_of_volumes(labels.shape, rules, strip_bytes // _BYTES_A_PIXEL):
        numbers = _new_numbers(device, labels.read, strips, rules)
        for strip in strips:
            out.write(strip, numbers.take(labels.read(strip)))


def _new_numbers(device: ArrayDevice, read: Callable[[Box], Array], strips: list[Box], rules: Rules) -> Array:
    """Gives the new number of each label of one plane or volume. It looks only at the starts of runs."""
    xp, done = device.xp, 0
    count = max(int(read(strip).max()) for strip in strips) + 1
    firsts, areas = xp.full(count, np.iinfo(np.uint64).max, np.uint64), xp.zeros(count, np.uint64)
    for strip in strips:
        labels = read(strip).ravel()
        is_edge = xp.ones(labels.size + 1, bool)
        xp.not_equal(labels[1:], labels[:-1], out=is_edge[1:-1])
        edges = xp.flatnonzero(is_edge)
        of_runs, places = labels[edges[:-1]], edges.view(np.uint64)
        xp.minimum.at(firsts, of_runs, places[:-1] + np.uint64(done))
        xp.add.at(areas, of_runs, places[1:] - places[:-1])
        done += labels.size
    least, most = rules.areas or (1, done)
    order, sizes = device.on_host(firsts).argsort(), device.on_host(areas)
    kept = order[(order != 0) & (sizes[order] >= max(least, 1)) & (sizes[order] <= most)]
    numbers = np.zeros(count, np.uint32)
    numbers[kept] = np.arange(1, len(kept) + 1)
    table: Array = xp.asarray(numbers)
    return table
