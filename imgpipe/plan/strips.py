"""Cuts a phase into strips that suit a budget, and the chunks in which its files are stored."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.regions import Cutout
from imgpipe.graph.types import FRAME, RESULT, X, Y, ceil_div, round_up
from imgpipe.graph.values import Source, sources
from imgpipe.plan.cutting import (
    MOST_TABLE_ENTRIES,
    Cutting,
    bytes_of,
    middle,
    moved_bytes,
    table_entries,
    tightened,
    touched_bytes,
    values_read,
)
from imgpipe.plan.model import Access, Target
from imgpipe.storage import scans
from imgpipe.storage.boxes import Extent

# Strips of whole chunks may be so many times as large as others would be.
_MOST_GROWTH = 4
# Shorter pieces of rows are slow to write.
_SHORTEST_PIECE_BYTES = 2048
_TABLE_ENTRIES_A_STRIP = 1 << 15


class Budget(NamedTuple):
    """A strip may read and write `strip` bytes, and on its device hold `slack` times as many."""

    strip: int
    slack: int = 1

    def size_of(self, root: Node) -> int:
        """Gives the bytes that a graph counts for."""
        return touched_bytes(root) if self.slack == 1 else max(moved_bytes(root), touched_bytes(root) // self.slack)


def strips_for(
    root: Node, budget: Budget, access: Mapping[Source, Access], target: Target, *, into_memory: bool = False
) -> tuple[Cutting, list[Source]]:
    """Gives strips of whole chunks if those suit the work. Otherwise it also names the sources that they run across.

    Narrow strips suit only a result that goes `into_memory`, the host's or a GPU's.
    """
    own = {source: access[source] for source in sources(root) if source in access}
    coarse = _in_grain(root, budget, own.values(), target)
    chunked = [source for source, each in own.items() if each.chunking]
    if not chunked:
        return coarse, []
    fine = _in_grain(root, budget, (each for each in own.values() if not each.chunking), target)
    is_narrow = coarse.step(X) < fine.step(X) and coarse.step(X) * root.dtype.itemsize < _SHORTEST_PIECE_BYTES

    def runs_across(strips: Cutting) -> list[Source]:
        return [each for each in chunked if not scans.keeps_enough(own[each].chunking, each.shape, strips.levels(each))]

    if not runs_across(coarse) and (into_memory or not is_narrow) and not _is_much_larger(coarse, fine, budget.strip):
        return coarse, []
    return fine, runs_across(fine)


def is_too_coarse(root: Node, budget: Budget, target: Target) -> bool:
    """Tells whether a chunk of the output needs so much of the input that the result had better be stored first."""
    if target.grain[0] == 1 or budget.size_of(root) <= _MOST_GROWTH * budget.strip:
        return False
    coarse = _in_grain(root, budget, (), target)
    own_bytes = bytes_of(root) // coarse.count
    return _is_much_larger(coarse, _cut(root, budget, (1, 1, 1), False), max(budget.strip, 2 * own_bytes))


def _is_much_larger(strips: Cutting, others: Cutting, size: int) -> bool:
    return strips.size > _MOST_GROWTH * max(size, others.size)


def _in_grain(root: Node, budget: Budget, inputs: Iterable[Access], target: Target) -> Cutting:
    frames, rows, columns = map(max, zip((1, *target.grain), *(each.grain for each in inputs), strict=True))
    return _cut(root, budget, (frames, rows, columns), target.takes_any_box)


def _cut(root: Node, budget: Budget, grain: Extent, may_cut_results: bool) -> Cutting:
    """Cuts groups of frames, or else bands of rows, or else pieces of such bands.

    `grain` has the fewest frames, rows and columns that are worth reading. Where the context that a strip needs exceeds
    the budget, its size follows that context instead. One volume of a hyperstack has its frames in the place of
    results, and strips cut those if they `may_cut_results`.
    """
    whole = part = tightened(Cutout.of(root), budget.strip)
    axes = (RESULT if may_cut_results and _is_one_volume(whole) else FRAME, Y, X)
    groups = max(node.least_frames for node in ordered(root) if node.shape.frames == root.shape.frames)
    rows, columns = map(max, zip(grain[1:], *(node.least_strip for node in ordered(root)), strict=True))
    steps = {}
    for axis, unit in zip(axes, (round_up(grain[0], groups), rows, columns), strict=True):
        step = length = root.shape[axis]
        # Whole rows are read and written much faster than pieces of them.
        if budget.size_of(part.root) > budget.strip * (2 if axis == X and root.shape.height > 1 else 1) and length > 1:
            step = _step(part, axis, budget, unit)
        if (step := _with_short_tables(part, axis, step, unit)) < length:
            part, steps[axis] = part.cut(axis, middle(length, step)), step
    return Cutting(whole, steps, budget.size_of(part.root))


def _is_one_volume(part: Cutout) -> bool:
    """Tells whether each result reads a small share of the input. Those of a bank of filters each read all of it."""
    frames, results, *_ = part.root.shape
    return frames == 1 < results and 2 * values_read(part.cut(RESULT, (0, 1)).root) <= values_read(part.root)


def _step(part: Cutout, axis: int, budget: Budget, unit: int) -> int:
    """Gives the longest step along an axis that keeps to the budget, but no shorter than twice its context."""
    length, size = part.root.shape[axis], budget.size_of(part.root)
    one = budget.size_of(part.cut(axis, middle(length, 1)).root)
    each_more = (size - one) / (length - 1)
    if each_more <= 0:  # any cut needs all of it
        return length
    context = round(one / each_more) - unit
    step = max(int((budget.strip - one) / each_more) + 1, 2 * context, 1)
    even = ceil_div(length, ceil_div(length, step))
    return min(round_up(even, unit), length)


def _with_short_tables(part: Cutout, axis: int, step: int, unit: int) -> int:
    """Gives a shorter step, if tables would grow too long with this one, as for resizing a signal."""
    length = part.root.shape[axis]
    # Strips share the tables for their columns, so those may be longer.
    most = MOST_TABLE_ENTRIES if axis == X else _TABLE_ENTRIES_A_STRIP
    if axis < Y or length == 1 or (entries := table_entries(part.root)) <= most:
        return step
    each_more = (entries - table_entries(part.cut(axis, middle(length, 1)).root)) / (length - 1)
    if each_more * step <= most:
        return step
    return min(round_up(math.ceil(_TABLE_ENTRIES_A_STRIP / each_more), unit), step)
