"""The window of a rank or of morphology: its options, its border, and how a large one is taken apart."""

import functools
from typing import Annotated

import numpy as np

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.graph import keys
from imgpipe.graph.neighbours import Rank, disk, runs
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, ceil_div
from imgpipe.stages import kinds

WindowSize = Annotated[
    tuple[int, int] | None, kinds.SQUARE, "Width and height, or one number for a square. Default: 3."
]
Disk = Annotated[int | None, "A round window of this radius instead."]
Footprint = Annotated[Array | None, kinds.MATRIX, "A window of any shape instead: a kernel's nonzero taps."]

# Up to these, an extreme compares every value of its window: along a side of a rectangle, and in another shape.
_LONGEST_DIRECT, _MOST_DIRECT = 17, 64
_TEETH = 8


def footprint_of(window: tuple[int, int] | None, radius: int | None, taps: Array | None, *, extreme: bool) -> Array:
    if sum(each is not None for each in (window, radius, taps)) > 1:
        raise UsageError("give only one of --window, --disk and --footprint")
    if taps is not None and (taps.ndim > 2 or not taps.any()):
        cause = f"has {taps.ndim} axes" if taps.ndim > 2 else "has only zeros"
        raise UsageError(f"the footprint {cause}; give a matrix with 1 where pixels count, like '0,1,0;1,1,1;0,1,0'")
    if taps is not None:
        _check_side(max(taps.shape), is_rectangle=bool(taps.all()), extreme=extreme)
    else:
        _check_side(
            max(window or (3,)) if radius is None else 2 * radius + 1, is_rectangle=radius is None, extreme=extreme
        )
    if taps is not None:
        return np.atleast_2d(taps != 0)
    return np.broadcast_to(True, (window or (3, 3))[::-1]) if radius is None else disk(radius)


def _check_side(side: int, *, is_rectangle: bool, extreme: bool) -> None:
    most = limits.RANK_SIDE
    if extreme:
        most = limits.RECTANGLE_SIDE if is_rectangle else limits.SHAPE_SIDE
    if side > most:
        raise UsageError(f"a window of {side} pixels across is past the limit of {most}; shrink the image first")


def extreme(node: Node, footprint: Array, op: str) -> Node:
    """The min or max of each window that fits in `node`, at a cost that hardly follows its size."""
    rank = -1 if op == "max" else 0
    if footprint.all():
        (height, *down), (width, *across) = map(_combs, footprint.shape)
        node = Rank.of(node, np.ones((len(height), len(width)), bool), rank)
        for comb in (*(each[None] for each in across), *(each[:, None] for each in down)):
            node = Rank.of(node, comb, rank)
        return node
    found = np.array(runs(footprint))
    lengths = found[:, 2] - found[:, 1]
    if footprint.sum() <= _MOST_DIRECT or (step := _best_step(lengths)) == 1:
        return Rank.of(node, footprint, rank)
    # The extreme of a long run is that of a few overlapping steps, which all runs share.
    starts = np.zeros((len(footprint), footprint.shape[1] - step + 1), bool)
    short = footprint.copy()
    for y, start, stop in found[lengths >= step].tolist():
        starts[y, start : stop - step : step] = starts[y, stop - step] = True
        short[y, start:stop] = False
    parts = [Rank.of(extreme(node, np.ones((1, step), bool), op), starts, rank)]
    parts += [extreme(node, short, op)] if short.any() else []
    return functools.reduce(functools.partial(keys.extreme, op), parts)


def _combs(length: int) -> list[Array]:
    """Lines whose extremes, one after another, are that of this length. The first has no gaps."""
    if length <= _LONGEST_DIRECT:
        return [np.ones(length, bool)]
    teeth = min(_TEETH, ceil_div(length, _LONGEST_DIRECT // 2))
    gap = length // teeth
    return [*_combs(length - (teeth - 1) * gap), np.arange((teeth - 1) * gap + 1) % gap == 0]


def _best_step(lengths: Array) -> int:
    def comparisons(step: int) -> int:
        steps, is_long = -(lengths // -step), lengths >= step
        return int(min(step, 2 * _LONGEST_DIRECT) + steps[is_long].sum() + np.minimum(lengths[~is_long], _TEETH).sum())

    return min([1, *np.unique(lengths).tolist()], key=comparisons)
