"""Reads the window of a rank or of morphology from its options, and takes a large one apart into small ones."""

import functools
import math
from typing import Annotated

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.neighbours import Rank, disk, runs
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, Y, ceil_div
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import kinds

WindowSize = Annotated[
    tuple[int, ...] | None, kinds.DEEP_SQUARE, "Width, height and any depth, or one number for a square. Default: 3."
]
Disk = Annotated[int | None, "A round window of this radius instead."]
Ball = Annotated[int | None, "A ball of this radius instead, across frames too."]
Footprint = Annotated[Array | None, kinds.MATRIX, "A window of any shape instead: a 2-D or 3-D kernel's nonzero taps."]

# Up to these, an extreme compares every value of its window: along a side of a rectangle, and in another shape.
_LONGEST_DIRECT, _MOST_DIRECT = 17, 64
# The most values that one comb, which is a line with gaps, compares.
_TEETH = 8


def footprint_of(
    window: tuple[int, ...] | None, radius: int | None, ball: int | None, taps: Array | None, *, extreme: bool
) -> Array:
    """Gives the window that these options ask for, as booleans with the axes depth, row and column.

    A window for an `extreme`, which is a min or a max, may be larger than one for another rank.
    """
    if sum(each is not None for each in (window, radius, ball, taps)) > 1:
        raise UsageError("give only one of --window, --disk, --ball and --footprint")
    if taps is not None and (taps.ndim > 3 or not taps.any()):
        cause = f"has {taps.ndim} axes" if taps.ndim > 3 else "has only zeros"
        raise UsageError(f"the footprint {cause}; give a matrix with 1 where pixels count, like '0,1,0;1,1,1;0,1,0'")
    if taps is not None:
        taps = np.array(taps != 0, ndmin=3)
        _check_sides(taps.shape, is_box=bool(taps.all()), extreme=extreme)
        return taps
    if (reach := ball if radius is None else radius) is None:
        _check_sides(sides := (*(window or (3, 3)), 1)[2::-1], is_box=True, extreme=extreme)
        return np.broadcast_to(True, sides)
    side = 2 * reach + 1
    _check_sides((1 if ball is None else side, side, side), is_box=False, extreme=extreme)
    if ball is None:
        return disk(reach)[None]
    z, y, x = np.ogrid[-ball : ball + 1, -ball : ball + 1, -ball : ball + 1]
    return np.asarray(x * x + y * y + z * z <= ball * ball)


def _check_sides(sides: tuple[int, ...], *, is_box: bool, extreme: bool) -> None:
    most = limits.RANK_SIDE
    if extreme:
        most = limits.RECTANGLE_SIDE if is_box else limits.SHAPE_SIDE if sides[0] == 1 else limits.SOLID_SIDE
    if max(sides) > most:
        raise UsageError(f"a window of {max(sides)} pixels across is past the limit of {most}; shrink the image first")
    if not extreme and math.prod(sides) > limits.RANKED_VALUES:
        raise UsageError(f"a window of {math.prod(sides)} values is past the limit of {limits.RANKED_VALUES}")


def deep_extreme(node: Node, footprint: Array, axis: int, op: str) -> Node:
    """Does as `extreme`, for a footprint whose depth lies along `axis`. Layers that are alike share their work."""
    if len(footprint) == 1:
        return extreme(node, footprint[0], op)
    ordered = keys.keys(node, nan_first=op == "min")
    if not any(footprint.strides) or (footprint == footprint[0]).all():
        rows = build.swap(extreme(ordered, footprint[0], op), axis, Y)
        return keys.values_like(build.swap(extreme(rows, np.ones((len(footprint), 1), bool), op), axis, Y), node)
    shapes = {layer.tobytes(): layer for layer in footprint if layer.any()}
    in_plane = {name: extreme(ordered, layer, op) for name, layer in shapes.items()}
    count = node.shape[axis] - len(footprint) + 1
    layers = [
        build.pick(in_plane[layer.tobytes()], axis, z, z + count) for z, layer in enumerate(footprint) if layer.any()
    ]
    return keys.values_like(functools.reduce(functools.partial(build.apply, op), layers), node)


def extreme(node: Node, footprint: Array, op: str) -> Node:
    """Gives the min or max of each window that fits in `node`, at a cost that hardly follows its size."""
    rank = -1 if op == "max" else 0
    if footprint.all():
        (height, *down), (width, *across) = map(_combs, footprint.shape)
        node = Rank.of(node, np.ones((len(height), len(width)), bool), rank)
        for comb in (*(each[None] for each in across), *(each[:, None] for each in down)):
            node = Rank.of(node, comb, rank)
        return node
    found = np.array(runs(footprint))
    lengths = found[:, 2] - found[:, 1]
    if footprint.sum() <= _MOST_DIRECT or (span := _best_span(lengths)) == 1:
        return Rank.of(node, footprint, rank)
    # The extreme of a long run is that of a few overlapping spans, which all runs share.
    starts = np.zeros((len(footprint), footprint.shape[1] - span + 1), bool)
    short = footprint.copy()
    for y, start, stop in found[lengths >= span].tolist():
        starts[y, start : stop - span : span] = starts[y, stop - span] = True
        short[y, start:stop] = False
    pieces = [Rank.of(extreme(node, np.ones((1, span), bool), op), starts, rank)]
    pieces += [extreme(node, short, op)] if short.any() else []
    return functools.reduce(functools.partial(keys.extreme, op), pieces)


def _combs(length: int) -> list[Array]:
    """Gives footprints of one line whose extremes, one after another, are that of a full line of this length.

    The first has no gaps.
    """
    if length <= _LONGEST_DIRECT:
        return [np.ones(length, bool)]
    teeth = min(_TEETH, ceil_div(length, _LONGEST_DIRECT // 2))
    gap = length // teeth
    return [*_combs(length - (teeth - 1) * gap), np.arange((teeth - 1) * gap + 1) % gap == 0]


def _best_span(lengths: Array) -> int:
    """Chooses the length of the spans that cover runs of these `lengths` with the fewest comparisons."""

    def comparisons(span: int) -> int:
        counts, is_long = -(lengths // -span), lengths >= span
        return int(min(span, 2 * _LONGEST_DIRECT) + counts[is_long].sum() + np.minimum(lengths[~is_long], _TEETH).sum())

    return min([1, *np.unique(lengths).tolist()], key=comparisons)
