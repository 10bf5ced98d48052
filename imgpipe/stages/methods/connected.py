"""Finds which nonzero pixels are connected: to number objects, and to link Canny's edges.

In memory that is one routine of the back end. A stored mask goes through it in strips. What a strip has of an object is
a *piece*, and pieces that touch are then joined.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.neighbours import STRONG
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import (
    CHANNEL,
    INT64,
    UINT32,
    Array,
    Box,
    Range,
    Shape,
    X,
    Y,
    box_shape,
    replaced,
    spans,
    whole,
    within,
)
from imgpipe.messages.errors import DataError
from imgpipe.storage.boxes import InMemory
from imgpipe.storage.flat import FlatFile, scratch

Store = InMemory | FlatFile


class Rules(NamedTuple):
    """Says which pixels are neighbours, and which objects are kept."""

    diagonal: bool = True
    """Whether pixels that only share a corner are connected."""
    depth_axis: int | None = None
    """The axis along which a volume's layers lie, or None for planes."""
    areas: tuple[int, int] | None = None
    """The fewest and the most pixels of an object. Other objects become 0."""

    @property
    def axes(self) -> tuple[int, ...]:
        """Gives the axes through which an object may reach."""
        return (Y, X) if self.depth_axis is None else (self.depth_axis, Y, X)

    @property
    def neighbours(self) -> tuple[bool, bool]:
        """Tells whether pixels have neighbours in depth, and at their corners: the two flags that routines take."""
        return self.depth_axis is not None, self.diagonal


def labelled(mask: Node, rules: Rules) -> Node:
    """Numbers the objects of a uint8 mask from 1, in the order of their first pixels."""
    schedule = Whole(rules.axes, bytes_a_value=6, on_stored=functools.partial(_label_stored, rules))
    function = ArrayFunction("objects numbered", _label, schedule, cost=25, settings=(rules,), reproducible=True)
    # At most every other pixel starts an object.
    most = (math.prod(mask.shape[axis] for axis in rules.axes) + 1) // 2
    return ArrayWork.of(function, [mask], UINT32, Range(0, min(most, (1 << 32) - 1)))


def linked(ridges: Node) -> Node:
    """Makes each weak ridge strong if weak ones lead from it to a strong one."""
    schedule = Whole((Y, X), bytes_a_value=1, on_stored=_link_stored)
    function = ArrayFunction(
        "edges followed across the frame", _link, schedule, cost=40, in_place=True, reproducible=True
    )
    return ArrayWork.of(function, [ridges], ridges.dtype, ridges.range)


def _label(device: ArrayDevice, out: Array, mask: Array, rules: Rules) -> None:
    if rules.depth_axis is not None:
        out, mask = (each.swapaxes(rules.depth_axis, CHANNEL) for each in (out, mask))
    device.routine("label", out, mask, settings=(*rules.neighbours, rules.areas))


def _link(device: ArrayDevice, ridges: Array) -> None:
    device.routine("link", ridges)


def _label_stored(rules: Rules, device: ArrayDevice, out: Store, mask: Store, strip_pixels: int) -> None:
    """Labels a stored mask: numbers the pieces strip by strip, and then gives each the number of its object."""
    if isinstance(out, InMemory) and isinstance(mask, InMemory):
        _label(device, out.array, mask.array, rules)
        return
    for strips in strips_of_volumes(mask.shape, rules, strip_pixels):
        objects, areas = _number_pieces(
            device, out, mask, strips, rules, (lambda own: own != 0) if rules.areas else None
        )
        is_kept = (areas >= rules.areas[0]) & (areas <= rules.areas[1]) if rules.areas else np.ones(len(areas), bool)
        is_kept[0] = False
        numbers = (np.cumsum(is_kept, dtype=UINT32) * is_kept)[objects]
        for strip in strips:
            out.write(strip, numbers[out.read(strip)])


def _link_stored(device: ArrayDevice, out: Store, ridges: Store, strip_pixels: int) -> None:
    """Links stored ridges: keeps those whose object has a strong pixel in any strip."""
    pieces = scratch(ridges.shape, UINT32, "nkchw")
    for strips in strips_of_volumes(ridges.shape, Rules(), strip_pixels // 2):
        objects, strong = _number_pieces(device, pieces, ridges, strips, Rules(), lambda own: own == STRONG)
        marks = np.where(strong > 0, STRONG, 0).astype(ridges.dtype)[objects]
        for strip in strips:
            out.write(strip, marks[pieces.read(strip)])


def strips_of_volumes(shape: Shape, rules: Rules, pixels: int) -> Iterator[list[Box]]:
    """Yields the strips of each plane or volume, of about this many `pixels` each, in the order of its pixels.

    A strip is some whole layers, or some rows of one layer.
    """
    axis, rows = rules.depth_axis, max(pixels // shape.width, 1)
    for place in np.ndindex(*(1 if each == axis else shape[each] for each in range(Y))):
        plane = (*(slice(at, at + 1) for at in place), *whole(shape)[Y:])
        slabs = (
            [plane]
            if axis is None
            else [replaced(plane, axis, span) for span in spans(shape[axis], max(rows // shape.height, 1))]
        )
        yield [replaced(slab, Y, span) for slab in slabs for span in spans(shape.height, rows)]


def _number_pieces(
    device: ArrayDevice,
    pieces: Store,
    mask: Store,
    strips: list[Box],
    rules: Rules,
    is_counted: Callable[[Array], Array] | None,
) -> tuple[Array, Array]:
    """Writes the number of each pixel's piece to `pieces`. Gives each piece's object, and each object's weight.

    A weight is how many of the object's pixels `is_counted` marks. Pieces and objects are both numbered in the order of
    their first pixels, after a 0 for the background.
    """
    total, weights, pairs = 0, [np.zeros(1, INT64)], [np.zeros(0, np.uint64)]
    for done, strip in enumerate(strips, 1):
        box = _with_earlier_neighbours(strip, rules, mask.shape.height)
        own = tuple(
            slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in zip(strip, box, strict=True)
        )
        values, numbers = mask.read(box).copy(), np.empty(box_shape(box), UINT32)
        values[(*own[:Y], slice(own[Y].stop, None))] = 0  # those rows come later
        _label(device, numbers, values, rules._replace(areas=None))
        count = int(numbers.max())
        if total + count >= 1 << 32:
            raise DataError("there are more objects than uint32 can number; crop the input, or remove its specks first")
        weights.append(
            np.bincount(numbers[own][is_counted(values[own])], minlength=count + 1)[1:]
            if is_counted
            else np.zeros(count, bool)
        )
        np.add(numbers, total, out=numbers, where=values != 0)
        pieces.write(strip, numbers[own])
        numbers[own] = 0
        pairs += [
            _touching(numbers[earlier], pieces.read(within(box, earlier)))
            for earlier in _earlier_boxes(own, rules, box_shape(box))
        ]
        total += count
        device.progress(done, len(strips))
    objects = _joined(np.concatenate(pairs), total + 1)
    return objects, np.bincount(objects, np.concatenate(weights))


def _with_earlier_neighbours(strip: Box, rules: Rules, height: int) -> Box:
    """Widens a strip to the pixels of earlier strips that touch it: the row above, and the layer in front."""
    axis, (top, bottom) = rules.depth_axis, (strip[Y].start, strip[Y].stop)
    if axis is None or not strip[axis].start:
        return replaced(strip, Y, (max(top - 1, 0), bottom))
    return replaced(
        replaced(strip, axis, (strip[axis].start - 1, strip[axis].stop)), Y, (max(top - 1, 0), min(bottom + 1, height))
    )


def _earlier_boxes(own: Box, rules: Rules, shape: Shape) -> Iterator[Box]:
    """Yields the boxes of a widened strip that are numbered already: the layer in front of `own`, and the row above."""
    if rules.depth_axis is not None and own[rules.depth_axis].start:
        yield replaced(whole(shape), rules.depth_axis, (0, 1))
    if own[Y].start:
        yield replaced(own, Y, (0, 1))


def _touching(new: Array, old: Array) -> Array:
    """Gives each pair of a new and an old number that one pixel has, as new << 32 | old."""
    is_first = new != 0
    is_first[..., 1:] &= new[..., :-1] == 0
    return np.unique(new[is_first].astype(np.uint64) << 32 | old[is_first])


def _joined(pairs: Array, count: int) -> Array:
    """Gives the object of each of `count` pieces, where the two pieces of each pair belong to the same object."""
    if not len(pairs):
        return np.arange(count)
    from scipy import sparse

    links = sparse.coo_array((np.ones(len(pairs), bool), (pairs >> 32, pairs & 0xFFFFFFFF)), (count, count))
    _, components = sparse.csgraph.connected_components(links, directed=False)
    return np.asarray(np.unique(components, return_index=True)[1].argsort().argsort()[components])
