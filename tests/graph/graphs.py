"""Seeded random graphs of primitives, and what NumPy and Python's integers make of them."""

import functools
import operator
from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imgpipe.graph import build, warps
from imgpipe.graph import layout as layouts
from imgpipe.graph.borders import MODES
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.moves import Abutted, Extend, Join, Regroup, Remap, Sliced
from imgpipe.graph.neighbours import Lookup, Rank
from imgpipe.graph.nodes import ordered
from imgpipe.graph.resampling import Resample
from imgpipe.graph.sorting import Sorted
from imgpipe.graph.types import CHANNEL, FLOAT32, FLOAT64, FRAME, INT128, RESULT, Shape, X, Y, exact_type
from imgpipe.graph.values import Map, Scalar, Source, Sweep
from imgpipe.graph.windows import Correlate
from tests import oracle


class RandomGraph:
    """Even seeds are exact, and odd ones have floats. Half of each reach the ends of their types."""

    WAYS = ("border", "filter", "filter", "map", "remap", "join", "sweep", "rank", "others", "deep", "cells")
    LONGEST = 6

    def __init__(self, seed):
        self.random, self.exact, self.wild = np.random.default_rng(seed), seed % 2 == 0, seed % 4 < 2
        self.data = {}
        shape = Shape(*(self.choose(sizes) for sizes in ((1, 1, 5), (1,), (1, 1, 3, 4), (1, 7, 23), (1, 9, 70))))
        nodes = [self.source(shape)]
        for _ in range(self.random.integers(2, self.LONGEST + 1)):
            nodes.append(getattr(self, self.choose(self.WAYS))(nodes[-1], nodes))
            nodes = (
                nodes[:-1] if nodes[-1].shape.size > 40_000 or (self.exact and nodes[-1].range.peak > 1e30) else nodes
            )
        self.root = nodes[-1]

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def source(self, shape):
        names = ["uint8", "int8", "uint16", "int32", "int64"] if self.exact else ["uint8", "float32", "float64"]
        layout, dtype = self.choose(["nkchw", "nkhwc"]), np.dtype(self.choose(names))
        values = oracle.pixels(layouts.from_shape(shape, layout), dtype, self.random.integers(99), wild=self.wild)
        node = build.source(shape, dtype)
        self.data[node] = layouts.five_axes(values, layout)
        return node

    def border(self, node, earlier):
        least = [-((size - 1) // 2) for size in (node.shape.width,) * 2 + (node.shape.height,) * 2]
        widths = tuple(int(self.random.integers(low, 12)) for low in least)
        return build.extend(node, widths, self.choose(MODES), self.choose([0, 3, -300]))

    def filter(self, node, earlier):
        if self.random.random() < 0.2:
            return build.swap(self.filter(build.swap(node, FRAME, Y), earlier), FRAME, Y)
        mixes, is_box = self.random.random() < 0.2, self.random.random() < 0.25
        size = self.choose([(1, 13), (14, 1), (1, 70)] if is_box else [(3, 3), (1, 4), (2, 1), (9, 5), (1, 1)])
        shape = (self.choose([1, 1, 2, 5]), node.shape.channels if mixes else 1, *size)
        taps = self.random.integers(-3, 4, shape) if self.exact else self.random.uniform(-1, 1, shape) / np.prod(size)
        taps = np.full((1, 1, *size), 1 if self.exact else 0.03125) if is_box else taps
        stride, dilation = (self.choose([(1, 1)] * 3 + [(2, 1), (1, 2), (3, 2)]) for _ in range(2))
        rows, columns = ((count - 1) * gap for count, gap in zip(size, dilation, strict=True))
        if rows >= node.shape.height or columns >= node.shape.width or self.random.random() < 0.8:
            widths = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
            node = build.extend(node, widths, self.choose(MODES), 2)
        return build.correlate(
            node,
            taps,
            FLOAT64 if node.dtype == FLOAT64 else FLOAT32,
            mixes=mixes and not is_box,
            stride=stride,
            dilation=dilation,
        )

    def rank(self, node, earlier):
        footprint = self.random.random(self.choose([(3, 3), (2, 5), (1, 4), (9, 10)])) < self.choose([0.6, 1])
        footprint[0, 0] = True
        rows, columns = footprint.shape
        node = build.extend(node, (columns // 2, columns // 2, rows - 1, 0), self.choose(MODES), 2)
        return Rank.of(node, footprint, self.choose([0, -1, int(footprint.sum()) // 2]))

    def deep(self, node, earlier):
        """A window with a depth, or a warp that only chooses values, in a plane or a volume."""
        if self.random.random() < 0.5 and node.exact:
            footprint = self.random.random([min(node.shape[axis], 3) for axis in (FRAME, Y, X)]) < 0.8
            footprint[0, 0, 0] = True
            return DeepRank.of(node, footprint, FRAME, int(footprint.sum()) // 2)
        depth_axis, matrix = self.choose([None, FRAME]), np.eye(4)
        count = 2 if depth_axis is None else 3
        matrix[:count, [*range(count), 3]] += self.random.uniform(-0.7, 0.7, (count, count + 1))
        sizes = node.shape.width, node.shape.height, 1 if depth_axis is None else node.shape.frames
        parameters = build.source(warps.PARAMETERS, FLOAT64)
        self.data[parameters] = warps.parameters(matrix, sizes)
        options = "nearest", self.choose(["replicate", "wrap"]), 0, depth_axis, False
        return warps.Warp((node, parameters), node.shape, node.dtype, node.range, *options)

    def others(self, node, earlier):
        frames, results, channels, _, _ = node.shape
        match self.choose(["regroup", "resample", "table", "sorted"]):
            case "regroup" if results * channels > 1:
                return build.regroup(node, frames * results * channels)
            case "regroup":
                return build.regroup(node, 1, frames)
            case "sorted" if node.exact:
                return Sorted.ranks(node, self.choose([FRAME, RESULT]), Fraction(1, 2), None, skips=False)
            case "resample":
                return Resample.of(node, "nearest", self.choose([1, 5, 30]), self.choose([3, 80]), FLOAT32)
        if not node.exact:
            return node
        index = build.saturate(node, np.dtype("uint8"))
        table = self.random.integers(-999, 999, (self.choose([1, channels]), 256))
        return Lookup.of(index, table) if self.random.random() < 0.5 else Histogram.of(index)

    def map(self, node, earlier):
        if self.random.random() < 0.25:
            return build.saturate(
                node, np.dtype(self.choose(["uint8", "int16", "uint32"]) if self.exact else "float32")
            )
        partners = [each for each in earlier if each.shape == node.shape]
        partners += [self.source(Shape(*(self.choose([1, size]) for size in node.shape))), build.scalar(-300)]
        op = self.choose(["add", "sub", "mul", "min", "max", "abs", "above"][: 7 if self.exact else 3])
        operands = [node] if op == "abs" else [node, self.choose(partners)]
        return build.apply(op, *operands, dtype=None if self.exact else FLOAT64)

    def remap(self, node, earlier):
        axis = self.choose(range(5))
        if self.random.random() < 0.3:
            return build.swap(node, axis, self.choose([Y, X]))
        start, step = int(self.random.integers(node.shape[axis])), self.choose([1, 2, -1, -3])
        return build.pick(node, axis, start, node.shape[axis] if step > 0 else -1, step)

    def cells(self, node, earlier):
        axis, frames = self.choose([Y, X]), node.shape.frames
        if frames > 1 and self.random.random() < 0.5:
            return build.abutted(node, axis, self.choose([n for n in range(1, frames + 1) if frames % n == 0]))
        step, length = self.choose([1, 3, 8]), node.shape[axis]
        return build.sliced(node, axis, length - step * int(self.random.integers((length - 1) // step + 1)), step)

    def join(self, node, earlier):
        other = self.choose([each for each in earlier if each.shape == node.shape])
        dtype = exact_type(node.range.join(other.range)) if self.exact else FLOAT64
        return build.join(
            [build.cast(each, dtype) for each in (node, other)], self.choose([FRAME, RESULT, CHANNEL, Y, X])
        )

    def sweep(self, node, earlier):
        op, axis = self.choose(["sum", "sum", "min", "max"]), self.choose([FRAME, CHANNEL, Y, Y, X])
        swept = build.sweep(node, op, axis, running=op == "sum" and self.random.random() < 0.5)
        return (
            swept
            if self.random.random() < 0.5
            else build.apply("sub", node, swept, dtype=None if self.exact else FLOAT64)
        )

    @functools.cached_property
    def expected(self):
        """The values of every node: Python's integers, or float64."""
        values = {}
        for node in ordered(self.root):
            with np.errstate(all="ignore"):
                found = self.data[node] if isinstance(node, Source) else evaluated(node, *map(values.get, node.inputs))
            values[node] = np.broadcast_to(numbers(found) if node.exact else found.astype(float), node.shape)
        return values


class SharingGraph(RandomGraph):
    """Branches that part and meet again, so that one pass reads the same values in several ways."""

    WAYS, LONGEST = ("reframed", "reframed", "smoothed", "scaled", "met", "met", "met"), 9

    def reframed(self, node, earlier):
        node = self.choose([earlier[0], node])
        cuts = [self.choose([0, 0, size // 3]) for size in (node.shape.width,) * 2 + (node.shape.height,) * 2]
        return build.extend(build.extend(node, [-cut for cut in cuts]), cuts, self.choose(MODES), 3)

    def smoothed(self, node, earlier):
        node, half = self.choose(earlier), self.random.integers(1, 4, self.choose([2, 3, 5]))
        taps = np.r_[half, half[-self.choose([1, 2]) :: -1]] * (1 if self.exact else 0.1)
        taps = taps.reshape(1, 1, *self.choose([(-1, 1), (1, -1)]))
        padded = build.extend(node, (taps.shape[3] - 1, 0, 0, taps.shape[2] - 1), self.choose(MODES), 2)
        return build.correlate(padded, taps, FLOAT64 if node.dtype == FLOAT64 else FLOAT32)

    def scaled(self, node, earlier):
        return self.applied("mul", node, build.scalar(-3 if self.exact else 0.3))

    def met(self, node, earlier):
        other = self.choose(earlier)
        if self.random.random() < 0.25:  # a row, both broadcast and inside a border
            row = self.source(node.shape._replace(height=1))
            other = build.extend(row, (0, 0, 0, node.shape.height - 1), "constant", 3)
            other = self.applied("sub", *self.choose([(other, row), (row, other)]))
        return self.applied(self.choose(["add", "sub"]), *self.choose([(node, other), (other, node)]))

    def applied(self, op, *operands):
        is_wide = any(each.dtype == FLOAT64 or each.range.peak > 1e30 for each in operands if each.shape.size > 1)
        return build.apply(op, *operands, dtype=None if self.exact else FLOAT64 if is_wide else FLOAT32)


def numbers(array):
    """An array of any type as Python's integers, or as it is if it has floats."""
    if array.dtype == INT128:
        return np.frompyfunc(lambda item: int.from_bytes(bytes(item), "little", signed=True), 1, 1)(array)
    return array if array.dtype.kind == "f" else np.frompyfunc(int, 1, 1)(array)


def nearest_of(node, image, parameters):
    places = list(np.indices(node.shape))
    moved = np.tensordot(
        parameters.ravel()[:16].reshape(4, 4), [places[X], places[Y], places[FRAME], 1 + 0 * places[X]], 1
    )
    for axis, own in zip(node.axes, np.floor(moved + 0.5).astype(int), strict=False):
        places[axis] = own % node.shape[axis] if node.mode == "wrap" else own.clip(0, node.shape[axis] - 1)
    return image[tuple(places)]


def evaluated(node, *inputs):
    inputs = [each if node.exact else each.astype(float) for each in inputs]
    match node:
        case Scalar():
            return np.full(node.shape, node.value)
        case Extend():
            left, right, top, bottom = node.widths
            padded = oracle.pad(inputs[0], [max(width, 0) for width in node.widths], node.mode, node.value)
            return padded[..., max(-top, 0) : min(bottom, 0) or None, max(-left, 0) : min(right, 0) or None]
        case Remap():
            places = [
                start + step * np.arange(n) for start, step, n in zip(node.starts, node.steps, node.shape, strict=True)
            ]
            return inputs[0].transpose(node.axes)[np.ix_(*places)]
        case Regroup():
            return inputs[0].reshape(node.shape)
        case Sliced():
            size = node.shape[node.axis]
            starts = range(0, inputs[0].shape[node.axis] - size + 1, node.step)
            return np.stack([inputs[0].take(range(at, at + size), node.axis) for at in starts], 1).reshape(node.shape)
        case Abutted():
            return np.stack([np.concatenate(run, node.axis - 1) for run in np.split(inputs[0], node.shape.frames)])
        case Rank():
            return oracle.ranked(inputs[0], node.footprint, node.rank, "valid")
        case DeepRank():
            windows = sliding_window_view(inputs[0], node.footprint.shape, (FRAME, Y, X))
            return np.sort(windows[..., node.footprint])[..., node.rank]
        case warps.Warp():
            return nearest_of(node, *inputs)
        case Resample():
            height, width = inputs[0].shape[Y:]
            places = oracle.resized(
                np.arange(height * width).reshape(height, width), *node.shape[:CHANNEL:-1], "nearest"
            )
            return inputs[0].reshape(*node.shape[:Y], -1)[..., places.astype(int)]
        case Lookup():
            return node.table[np.arange(len(node.table))[:, None, None], inputs[0].astype(int)]
        case Sorted():
            return np.sort(inputs[0], node.axis).take([(node.count - 1) // 2, node.count // 2], node.axis)
        case Histogram():
            return (inputs[0][..., None] == np.arange(node.shape.width)).sum((Y, X))[..., None, :]
        case Join():
            return np.concatenate(inputs, node.axis)
        case Sweep():
            function = {"sum": np.add, "min": np.fmin, "max": np.fmax}[node.op]
            return (
                function.accumulate(inputs[0], node.axis)
                if node.running
                else function.reduce(inputs[0], node.axis, keepdims=True)
            )
        case Correlate():
            (step_y, step_x), (gap_y, gap_x) = node.stride, node.dilation
            windows = sliding_window_view(inputs[0], [reach + 1 for reach in node.reach], (Y, X))
            windows = windows[..., ::step_y, ::step_x, ::gap_y, ::gap_x]
            if node.mixes:
                return np.einsum("nkchwrs,ocrs->nkohw", windows, numbers(node.taps))
            return np.einsum("nkchwrs,ors->nkochw", windows, numbers(node.taps[:, 0])).reshape(node.shape)
        case Map(op="saturate") if node.exact:
            return np.clip(inputs[0], int(np.iinfo(node.dtype).min), int(np.iinfo(node.dtype).max))
        case Map(op="cast" | "saturate"):
            return inputs[0]
        case Map(op="above"):
            return (inputs[0] > inputs[1]).astype(int)
    return {"min": np.minimum, "max": np.maximum}.get(node.op, getattr(operator, node.op, None))(*inputs)
