"""Cuts a phase into strips that suit a budget, and the chunks in which its files are stored."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node, ordered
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

# Strips of whole chunks may be this many times as large as others would be.
_MOST_GROWTH = 4
# Shorter pieces of rows are slow to write.
_SHORTEST_PIECE_BYTES = 2048
_TABLE_ENTRIES_A_STRIP = 1 << 15


class Budget(NamedTuple):
    """Says that a strip may read and write `strip` bytes, and on its device hold `slack` times as many."""

    strip: int
    slack: int = 1
    least_frames: int = 1
    """A strip takes fewer rows rather than fewer frames than this."""

    def size_of(self, root: Node) -> int:
        """Gives the bytes that a graph counts for against `strip`."""
        return touched_bytes(root) if self.slack == 1 else max(moved_bytes(root), touched_bytes(root) // self.slack)


def strips_for(
    root: Node, budget: Budget, access: Mapping[Source, Access], target: Target, *, into_memory: bool = False
) -> tuple[Cutting, list[Source]]:
    """Cuts a graph into strips, and also gives the sources whose chunks those run across.

    Strips are made of whole chunks if that suits the work, and then there are no such sources. Narrow strips suit only
    a result that goes `into_memory`, the host's or a GPU's.
    """
    own = {source: access[source] for source in sources(root) if source in access}
    coarse = _in_grain(root, budget, own.values(), target)
    chunked = [source for source, each in own.items() if each.chunking]
    if not chunked:
        return coarse, []
    fine = _in_grain(root, budget, (each for each in own.values() if not each.chunking), target)
    is_narrow = coarse.length(X) < fine.length(X) and coarse.length(X) * root.dtype.itemsize < _SHORTEST_PIECE_BYTES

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
    return _is_much_larger(
        coarse, _cut(root, budget, grain=(1, 1, 1), may_cut_results=False), max(budget.strip, 2 * own_bytes)
    )


def _is_much_larger(strips: Cutting, others: Cutting, size: int) -> bool:
    return strips.size > _MOST_GROWTH * max(size, others.size)


def _in_grain(root: Node, budget: Budget, inputs: Iterable[Access], target: Target) -> Cutting:
    """Cuts strips that are multiples of the coarsest grain among these inputs and the target."""
    frames, rows, columns = map(
        max, zip((budget.least_frames, *target.grain), *(each.grain for each in inputs), strict=True)
    )
    return _cut(root, budget, (frames, rows, columns), target.takes_any_box)


def _cut(root: Node, budget: Budget, grain: Extent, may_cut_results: bool) -> Cutting:
    """Cuts a graph into runs of frames, or else bands of rows, or else pieces of such bands.

    `grain` has the fewest frames, rows and columns that are worth reading. Where the context that a strip needs exceeds
    the budget, its size follows that context instead. One volume of a hyperstack has its frames in the place of
    results, and strips cut those if they `may_cut_results`.
    """
    whole = cutout = tightened(Cutout.of(root), budget.strip)
    axes = (RESULT if may_cut_results and _is_one_volume(whole) else FRAME, Y, X)
    frames_together = max(node.least_frames for node in ordered(root) if node.shape.frames == root.shape.frames)
    rows, columns = map(max, zip(grain[1:], *(node.least_strip for node in ordered(root)), strict=True))
    lengths = {}
    for axis, unit in zip(axes, (round_up(grain[0], frames_together), rows, columns), strict=True):
        step = length = root.shape[axis]
        # Whole rows are read and written much faster than pieces of them.
        if (
            budget.size_of(cutout.root) > budget.strip * (2 if axis == X and root.shape.height > 1 else 1)
            and length > 1
        ):
            step = _strip_length(cutout, axis, budget, unit)
        if (step := _with_short_tables(cutout, axis, step, unit)) < length:
            cutout, lengths[axis] = cutout.cut(axis, middle(length, step)), step
    return Cutting(whole, lengths, budget.size_of(cutout.root))


def _is_one_volume(cutout: Cutout) -> bool:
    """Tells whether each result reads a small share of the input. Those of a bank of filters each read all of it."""
    frames, results, *_ = cutout.root.shape
    return frames == 1 < results and 2 * values_read(cutout.cut(RESULT, (0, 1)).root) <= values_read(cutout.root)


def _strip_length(cutout: Cutout, axis: int, budget: Budget, unit: int) -> int:
    """Gives the longest that a strip may be along an axis within the budget, but at least twice its context."""
    length, size = cutout.root.shape[axis], budget.size_of(cutout.root)
    one = budget.size_of(cutout.cut(axis, middle(length, 1)).root)
    each_more = (size - one) / (length - 1)
    if each_more <= 0:  # any cut needs all of it
        return length
    context = round(one / each_more) - unit
    step = max(int((budget.strip - one) / each_more) + 1, 2 * context, 1)
    even = ceil_div(length, ceil_div(length, step))
    return min(round_up(even, unit), length)


def _with_short_tables(cutout: Cutout, axis: int, step: int, unit: int) -> int:
    """Shortens a strip's length `step` if its tables would grow too long, as they do for resizing a signal."""
    length = cutout.root.shape[axis]
    # Strips share the tables for their columns, so those may be longer.
    most = MOST_TABLE_ENTRIES if axis == X else _TABLE_ENTRIES_A_STRIP
    if axis < Y or length == 1 or (entries := table_entries(cutout.root)) <= most:
        return step
    each_more = (entries - table_entries(cutout.cut(axis, middle(length, 1)).root)) / (length - 1)
    if each_more * step <= most:
        return step
    return min(round_up(math.ceil(_TABLE_ENTRIES_A_STRIP / each_more), unit), step)
