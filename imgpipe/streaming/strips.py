"""Cuts a graph into strips, sized by the largest value that each one touches."""

import functools
import math

from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.regions import Part, treats_frames_alike
from imgpipe.graph.types import FRAME, RESULT, Span, X, Y, ceil_div, round_up
from imgpipe.graph.values import Source, sources
from imgpipe.storage.scans import Level

_AXES = (FRAME, Y, X)
# Making a table takes about 50 bytes an entry, and each plan that is kept holds its own.
MOST_TABLE_ENTRIES, _TABLE_ENTRIES_A_STRIP = 1 << 19, 1 << 15


def touched_bytes(root: Node) -> int:
    """What it reads, transposes and writes, or the most that any one node holds."""
    nodes = ordered(root)
    stored = {each for node in nodes for each in node.stored}
    in_memory = sum(node.shape.size * node.dtype.itemsize for node in (root, *stored))
    return max(in_memory, *(node.working_bytes for node in nodes))


class Strips:
    """Groups of frames, or else bands of rows, or else pieces of such bands, numbered in that order.

    `grain` has the fewest frames, rows and columns that are worth reading. Where the rows and columns of context that a
    strip needs exceed the `budget`, its `size` follows that context instead.

    One volume of a hyperstack has its frames in the place of results. If strips `may_cut_results`, they cut those.
    """

    def __init__(self, root: Node, budget: int, grain: tuple[int, int, int], may_cut_results: bool = False) -> None:
        self._whole = _tightened(Part.of(root), budget)
        axes = (RESULT, Y, X) if may_cut_results and _is_one_volume(self._whole) else _AXES
        groups = max(node.least_frames for node in ordered(root) if node.shape.frames == root.shape.frames)
        rows, columns = map(max, zip(grain[1:], *(node.least_strip for node in ordered(root)), strict=True))
        units = round_up(grain[0], groups), rows, columns
        self.steps: dict[int, int] = {axis: root.shape[axis] for axis in axes}
        part, self.size = self._whole, touched_bytes(self._whole.root)
        self._typical = [(1, part)]
        for axis, unit in zip(axes, units, strict=True):
            # Whole rows are read and written much faster than pieces of them.
            if self.size > budget * (2 if axis == X and root.shape.height > 1 else 1) and root.shape[axis] > 1:
                self.steps[axis] = _step(part, axis, budget, unit)
            self.steps[axis] = _with_short_tables(part, axis, self.steps[axis], unit)
            if self.steps[axis] < root.shape[axis]:
                part = part.cut(axis, _middle(root.shape[axis], self.steps[axis]))
                self.size = touched_bytes(part.root)
                self._typical.append((self._typical[-1][0] * ceil_div(root.shape[axis], self.steps[axis]), part))
        self._counts = [ceil_div(root.shape[axis], step) for axis, step in self.steps.items()]
        self.count = math.prod(self._counts)
        reads_all_frames = all(box[FRAME] == slice(0, node.shape.frames) for node, box in self._whole.reads)
        cuts_frames = FRAME in axes and self._counts[0] > 2
        self._repeats = cuts_frames and reads_all_frames and treats_frames_alike(self._whole.root)
        """Whether the strips of later frames can use the graphs of the first."""
        self.part = functools.lru_cache(maxsize=256)(self._part)

    def levels(self, source: Source) -> list[Level]:
        """How it scans one of its sources."""
        return [Level(turns, [box for node, box in part.reads if node is source]) for turns, part in self._typical]

    def _part(self, number: int) -> Part:
        part, later, skipped = self._whole, self.count, 0
        for (axis, step), count in zip(self.steps.items(), self._counts, strict=True):
            later //= count
            start, length = number // later % count * step, part.root.shape[axis]
            stop = min(start + step, length)
            if axis == FRAME and self._repeats:
                skipped, start, stop = start, 0, stop - start
            if count > 1:
                part = part.cut(axis, (start, stop))
        return part.later(skipped) if skipped else part


def _is_one_volume(part: Part) -> bool:
    """Whether each result reads a small share of the input. Those of a bank of filters each read all of it."""
    frames, results, *_ = part.root.shape
    return frames == 1 < results and 2 * values_read(part.cut(RESULT, (0, 1)).root) <= values_read(part.root)


def values_read(root: Node) -> int:
    return sum(source.shape.size for source in sources(root))


def table_entries(root: Node) -> int:
    return sum(node.table_entries for node in ordered(root))


def _with_short_tables(part: Part, axis: int, step: int, unit: int) -> int:
    """A shorter step, if tables would grow too long with this one, as for resizing a signal."""
    length = part.root.shape[axis]
    # Strips share the tables for their columns, so those may be longer.
    most = MOST_TABLE_ENTRIES if axis == X else _TABLE_ENTRIES_A_STRIP
    if axis < Y or length == 1 or (entries := table_entries(part.root)) <= most:
        return step
    each_more = (entries - table_entries(part.cut(axis, _middle(length, 1)).root)) / (length - 1)
    if each_more * step <= most:
        return step
    return min(round_up(math.ceil(_TABLE_ENTRIES_A_STRIP / each_more), unit), step)


def _tightened(part: Part, budget: int) -> Part:
    """A small crop of a large source reads only what it needs."""
    size = touched_bytes(part.root)
    # Trying costs a small picture as much as filtering it.
    is_worth_trying = size > budget or (size > budget // 8 and any(node.may_skip_values for node in ordered(part.root)))
    for axis in _AXES if is_worth_trying else ():
        tight = part.cut(axis, (0, part.root.shape[axis]))
        if touched_bytes(tight.root) < touched_bytes(part.root) / (2 if axis == X else 1):
            part = tight
    return part


def _middle(length: int, step: int) -> Span:
    start = length // step // 2 * step
    return start, min(start + step, length)


def _step(part: Part, axis: int, budget: int, unit: int) -> int:
    length, size = part.root.shape[axis], touched_bytes(part.root)
    one = touched_bytes(part.cut(axis, _middle(length, 1)).root)
    each_more = (size - one) / (length - 1)
    if each_more <= 0:  # any cut needs all of it
        return length
    # Strips much thinner than their context would mostly repeat work.
    context = round(one / each_more) - unit
    step = max(int((budget - one) / each_more) + 1, 2 * context, 1)
    even = ceil_div(length, ceil_div(length, step))
    return min(round_up(even, unit), length)
