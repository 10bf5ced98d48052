"""Runs a warp on an input that is larger than memory. Each tile of its result reads only the box that it needs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from imgpipe.backends.fallback import Engine
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import (
    CHANNEL,
    Array,
    Box,
    DType,
    Shape,
    Span,
    X,
    Y,
    box_shape,
    replaced,
    round_up,
    whole,
    within,
)
from imgpipe.graph.values import Scalar, Source
from imgpipe.graph.warps import (
    FARTHEST,
    IN_ORIGIN,
    LENS,
    MATRIX,
    OUT_ORIGIN,
    Warp,
    lens_bounds,
    through_lens,
    warp_under,
)
from imgpipe.machine import cache
from imgpipe.machine.tasks import stop_if_interrupted
from imgpipe.storage.boxes import Empty, InMemory, Reader

# A tile is halved if its box has this many times its pixels, unless the box is small anyway.
_MOST_EXCESS, _FEW_PIXELS = 3, 1 << 19
# The places of a tile's pixels take 8 bytes for each axis.
_MOST_PLACED = 1 << 18
# Boxes are a multiple of this in size, so that tiles share their plans.
_BOX_UNIT = 16


@cache.kept
def _for_tile(root: Node, shape: Shape, inputs: tuple[tuple[Shape, DType], ...]) -> Node:
    """Gives a graph that does the same warp, and any maps after it, on sources of these shapes and types."""
    if isinstance(root, Warp):
        ranges = [root.inputs[0].range, None, None]
        sources = (build.source(*each, values=values) for each, values in zip(inputs, ranges, strict=False))
        return replace(root, inputs=tuple(sources), shape=shape)
    inner = tuple(each if isinstance(each, Scalar) else _for_tile(each, shape, inputs) for each in root.inputs)
    return replace(root, inputs=inner, shape=shape)


class Gathered(Reader):
    """Computes the values of `root` as they are asked for. The inputs of its warp are all sources."""

    def __init__(self, root: Node, data: Mapping[Source, Reader], engine: Engine) -> None:
        warp = warp_under(root)
        assert warp is not None
        self._root, self._warp, self._engine = root, warp, engine
        self._image, self._parameters, *self._maps = (
            data.get(each) or InMemory(each.data) for each in warp.inputs if isinstance(each, Source)
        )
        self.shape, self.dtype = root.shape, root.dtype
        # The CPU takes an image in memory whole, with no box to find for each tile.
        self._is_whole = self._image.is_in_memory and not engine.has_gpu
        if not self._is_whole:
            self.frame_grain, self.grain = warp.tile[0], warp.tile[1:]

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        out = empty(box_shape(box), self.dtype, "nkhwc")
        # Frames may each have a matrix or a map of their own.
        apart = [axis for axis in range(CHANNEL) if axis not in self._warp.axes]
        for places in itertools.product(*(range(out.shape[axis]) for axis in apart)):
            plane = whole(box_shape(box))
            for axis, place in zip(apart, places, strict=True):
                plane = replaced(plane, axis, (place, place + 1))
            self._fill(within(box, plane), out[plane])
        return out

    def _fill(self, box: Box, out: Array) -> None:
        """Warps one box into `out`: from one box of the image if that is small, or else in halves or scattered."""
        stop_if_interrupted()
        warp, pixels = self._warp, math.prod(out.shape[axis] for axis in self._warp.axes)
        parameters = _read_broadcast(self._parameters, box, (CHANNEL, Y, X)).copy()
        parameters[..., OUT_ORIGIN][..., : len(warp.axes)] = [box[axis].start for axis in warp.axes]
        if self._is_whole:
            maps = [_read_broadcast(each, box, (CHANNEL,)) for each in self._maps]
            return self._run(box, [(0, self._image.shape[axis]) for axis in warp.axes], parameters, maps, out)
        corners = None if self._maps else self._corners(box, parameters)
        if corners is not None and np.isfinite(corners).all():
            spans, maps = self._spans(np.stack([corners.min(1) - 0.01, corners.max(1) + 0.01], 1)), []
        elif pixels > _MOST_PLACED:
            return self._in_halves(box, out)
        else:
            maps = [_read_broadcast(each, box, (CHANNEL,)) for each in self._maps]
            spans = self._spans(self._all_places(box, parameters, maps))
        count = math.prod(stop - start for start, stop in spans)
        if count <= _FEW_PIXELS or (count <= _MOST_EXCESS * pixels and self._fits(count)):
            return self._run(box, spans, parameters, maps, out)
        if pixels > _MOST_PLACED or (corners is not None and pixels > _FEW_PIXELS // 64):
            return self._in_halves(box, out)
        return self._scattered(box, parameters, self._all_places(box, parameters, maps), out)

    def _fits(self, pixels: int) -> bool:
        """Tells whether this many `pixels` of the image take at most two strips' bytes."""
        return pixels * self._image.shape.channels * self._image.dtype.itemsize <= 2 * self._engine.backend.strip_bytes

    def _in_halves(self, box: Box, out: Array) -> None:
        """Fills a box as two halves, split along its longest axis."""
        axis = max(self._warp.axes, key=out.shape.__getitem__)
        for span in ((0, out.shape[axis] // 2), (out.shape[axis] // 2, out.shape[axis])):
            half = replaced(whole(box_shape(box)), axis, span)
            self._fill(within(box, half), out[half])

    def _corners(self, box: Box, parameters: Array) -> Array:
        """Gives a few places, between which those of all pixels of the box lie."""
        ends = [[box[axis].start, box[axis].stop - 1] for axis in self._warp.axes]
        if self._warp.has_lens:
            return lens_bounds(parameters[..., LENS].ravel().tolist(), ends)
        return self._places(parameters, ends)

    def _places(self, parameters: Array, lines: Sequence[Sequence[int]]) -> Array:
        """Gives the places in the image of a grid's pixels: a row for x, y and any z, and a column for each pixel.

        It rounds as the back ends do.
        """
        x, y, z = (*(each.ravel() for each in np.meshgrid(*lines[::-1], indexing="ij")[::-1]), 0)[:3]
        with np.errstate(all="ignore"):
            if self._warp.has_lens:
                return np.array(through_lens(parameters[..., LENS].ravel().tolist(), x, y))
            matrix = parameters[..., MATRIX].reshape(4, 4)
            *places, scale = (row[0] * x + (row[1] * y + (row[2] * z + row[3])) for row in matrix)
            found = np.array(places[: len(lines)])
            return np.where(scale > 0, found / scale, np.nan) if self._warp.has_perspective else found

    def _all_places(self, box: Box, parameters: Array, maps: list[Array]) -> Array:
        """Gives the places of all pixels of a box, with the columns in the order of depth, row and column."""
        if maps:
            return np.moveaxis(maps[0], CHANNEL, 0).reshape(len(self._warp.axes), -1).astype(float)
        return self._places(parameters, [range(box[axis].start, box[axis].stop) for axis in self._warp.axes])

    def _first_taps(self, places: Array) -> Array:
        """Gives the first pixel that is weighed for each place, along each axis."""
        held = np.clip(np.nan_to_num(places, nan=-FARTHEST), -FARTHEST, FARTHEST)
        taps = self._warp.taps
        return np.asarray(np.floor(held + 0.5 if taps == 1 else held).astype(np.int64) - (taps - 1) // 2)

    def _spans(self, places: Array) -> list[Span]:
        """Gives what is read along each axis for these places. With the border wrap, a span may go on past the end."""
        first, taps = self._first_taps(places), self._warp.taps
        sizes = np.array([self._image.shape[axis] for axis in self._warp.axes])
        if self._warp.mode == "constant" and places.shape[1] > 2:
            first = first[:, ((first > -taps) & (first < sizes[:, None])).all(0)]
        if not first.size:
            return [(0, 1)] * len(sizes)
        ends = zip(first.min(1).tolist(), (first.max(1) + taps).tolist(), sizes.tolist(), strict=True)
        return [_read_for(*each, self._warp.mode) for each in ends]

    def _run(self, box: Box, spans: list[Span], parameters: Array, maps: list[Array], out: Array) -> None:
        """Reads these spans of the image, and warps them into `out`."""
        parameters[..., IN_ORIGIN][..., : len(spans)] = [start for start, _ in spans]
        arrays = [self._read_box(box, spans), parameters, *maps]
        root = _for_tile(self._root, Shape(*out.shape), tuple((Shape(*each.shape), each.dtype) for each in arrays))
        with self._engine.backend.workspace() as workspace:
            workspace.run(root, arrays, out, 1)

    def _read_box(self, box: Box, spans: list[Span]) -> Array:
        """Reads these spans of the image for a box of the result. One that wraps around is read in two pieces."""
        shape = self._image.shape
        box = tuple(side if size > 1 else slice(0, 1) for side, size in zip(box, shape, strict=True))
        for number, (axis, (start, stop)) in enumerate(zip(self._warp.axes, spans, strict=True)):
            if stop > shape[axis]:
                pieces = (
                    [*spans[:number], side, *spans[number + 1 :]]
                    for side in ((start, shape[axis]), (0, stop - shape[axis]))
                )
                return np.concatenate([self._read_box(box, each) for each in pieces], axis)
            box = replaced(box, axis, (start, stop))
        return self._image.read(box)

    def _scattered(self, box: Box, parameters: Array, places: Array, out: Array) -> None:
        """Sorts the pixels by the cell of the image that they read, and warps those of each cell as one row."""
        found = np.empty((out.shape[CHANNEL], places.shape[1]), out.dtype)
        for chosen, spans in self._by_cell(places):
            stop_if_interrupted()
            # Rows of few lengths share their plans.
            row = np.pad(places[:, chosen], [(0, 0), (0, (1 << (len(chosen) - 1).bit_length()) - len(chosen))], "edge")
            values = layouts.empty(Shape(channels=len(found), width=row.shape[1]), out.dtype, "nkchw")
            self._run(box, spans, parameters, [row[None, None, :, None]], values)
            found[:, chosen] = values[0, 0, :, 0, : len(chosen)]
        np.moveaxis(out, CHANNEL, 0)[...] = found.reshape(np.moveaxis(out, CHANNEL, 0).shape)

    def _by_cell(self, places: Array) -> Iterator[tuple[Array, list[Span]]]:
        """Yields, for each cell of the image that places fall in, their numbers and the spans that they read."""
        warp, side = self._warp, self._warp.tile[1]
        sizes = [self._image.shape[axis] for axis in warp.axes]
        first = [_folded(row, size, warp.mode) for row, size in zip(self._first_taps(places), sizes, strict=True)]
        cells = np.ravel_multi_index([row // side for row in first], [size // side + 1 for size in sizes])
        order = np.argsort(cells, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
            # After a fold, the other taps may lie on either side of the first.
            ends = ((int(row[chosen].min()) - warp.taps, int(row[chosen].max()) + warp.taps) for row in first)
            yield chosen, [_read_for(*each, size, warp.mode) for each, size in zip(ends, sizes, strict=True)]


def _read_broadcast(reader: Reader, box: Box, whole_axes: tuple[int, ...]) -> Array:
    """Reads a box, but all of the `whole_axes` and of any axis of length 1."""
    each_axis = enumerate(zip(box, reader.shape, strict=True))
    return reader.read(
        tuple(slice(0, size) if size == 1 or axis in whole_axes else side for axis, (side, size) in each_axis)
    )


def _folded(places: Array, size: int, mode: str) -> Array:
    """Gives the pixels that places beyond the ends of a line repeat."""
    if mode in ("constant", "replicate") or size == 1:
        return np.clip(places, 0, size - 1)
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
    offsets = places % period
    return np.where(offsets < size, offsets, period - offsets - (1 if mode == "symmetric" else 0))


def _read_for(start: int, stop: int, size: int, mode: str) -> Span:
    """Gives the span of a line that holds these places of it and its border."""
    if mode == "wrap":
        return (0, size) if stop - start >= size else (start % size, start % size + stop - start)
    if mode in ("reflect", "symmetric") and (start < 0 or stop > size):
        folded = _folded(np.arange(start, min(stop, start + 2 * size)), size, mode)
        start, stop = int(folded.min()), int(folded.max()) + 1
    start = min(max(start, 0), size - 1)
    return start, min(start + round_up(max(stop - start, 1), _BOX_UNIT), size)
