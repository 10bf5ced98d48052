"""Cuts a graph into a grid of tasks. Strips, blocks, groups and parts differ only in their lengths along each axis."""

import functools
import math
from collections.abc import Callable, Mapping

from imgpipe.graph.cutouts import Cutout, treats_frames_alike
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.types import FRAME, Span, X, Y, ceil_div, round_up
from imgpipe.graph.values import Source, sources
from imgpipe.machine import cache
from imgpipe.storage.scans import Level

# Making a table takes about 50 bytes an entry, and each program that is kept holds its own.
MOST_TABLE_ENTRIES = 1 << 19


class Cutting:
    """Cuts a graph's result into tasks, each of which touches `size` bytes.

    `lengths` has a task's length along each axis that is cut. Tasks are numbered with the last of those axes running
    fastest.
    """

    def __init__(self, whole: Cutout, lengths: Mapping[int, int] = {}, size: int = 0) -> None:
        self.whole, self.size = whole, size
        self.lengths = {axis: length for axis, length in lengths.items() if length < whole.root.shape[axis]}
        self._counts = [ceil_div(whole.root.shape[axis], length) for axis, length in self.lengths.items()]
        self.count = math.prod(self._counts)
        self.cutout: Callable[[int], Cutout] = (
            functools.lru_cache(256)(self._cutout) if self.lengths else lambda number: whole
        )
        """Gives the cutout of a task, by its number."""

    def length(self, axis: int) -> int:
        """Gives a task's length along an axis."""
        return self.lengths.get(axis, self.whole.root.shape[axis])

    @functools.cached_property
    def _nested(self) -> list[tuple[int, Cutout]]:
        """Gives, for the whole and then for each axis that is cut, how many pieces there are and a middle one."""
        found = [(1, self.whole)]
        for (axis, length), count in zip(self.lengths.items(), self._counts, strict=True):
            turns, cutout = found[-1]
            found.append((turns * count, cutout.cut(axis, middle(cutout.root.shape[axis], length))))
        return found

    @property
    def typical(self) -> Cutout:
        """Gives the cutout of a task in the middle."""
        return self._nested[-1][1]

    @property
    def read_sources(self) -> list[Source]:
        """Gives the sources that its tasks read, each once."""
        return list(dict.fromkeys(source for source, _ in self.whole.reads))

    def levels(self, source: Source) -> tuple[Level, ...]:
        """Gives the nested loops in which its tasks scan one of the sources."""
        return tuple(
            Level(turns, [box for node, box in cutout.reads if node is source]) for turns, cutout in self._nested
        )

    @functools.cached_property
    def _repeats(self) -> bool:
        """Tells whether the tasks of later frames can use the graphs of the first."""
        reads_all_frames = all(box[FRAME] == slice(0, node.shape.frames) for node, box in self.whole.reads)
        cuts_frames = ceil_div(self.whole.root.shape.frames, self.length(FRAME)) > 2
        return cuts_frames and reads_all_frames and treats_frames_alike(self.whole.root)

    def _cutout(self, number: int) -> Cutout:
        """Cuts out the graph of a task, by its number."""
        cutout, later, skipped = self.whole, self.count, 0
        for (axis, length), count in zip(self.lengths.items(), self._counts, strict=True):
            later //= count
            start = number // later % count * length
            stop = min(start + length, cutout.root.shape[axis])
            if axis == FRAME and self._repeats:
                skipped, start, stop = start, 0, stop - start
            cutout = cutout.cut(axis, (start, stop))
        return cutout.later(skipped) if skipped else cutout


def bytes_of(node: Node) -> int:
    return node.shape.size * node.dtype.itemsize


def moved_bytes(root: Node) -> int:
    """Gives the bytes that a graph reads and writes."""
    return sum(map(bytes_of, (root, *sources(root))))


@cache.kept
def touched_bytes(root: Node) -> int:
    """Gives the bytes that a graph reads, transposes and writes, or the most that any one node holds."""
    nodes = ordered(root)
    stored = {each for node in nodes for each in node.stored}
    return max(sum(map(bytes_of, (root, *stored))), *(node.working_bytes for node in nodes))


def values_read(root: Node) -> int:
    """Counts the values in a graph's sources."""
    return sum(source.shape.size for source in sources(root))


def table_entries(root: Node) -> int:
    """Counts the entries of the tables that a back end makes for a graph, if they grow with its size."""
    return sum(node.table_entries for node in ordered(root))


def middle(length: int, step: int) -> Span:
    """Gives the span of a task in the middle of an axis that is cut every `step` places."""
    start = length // step // 2 * step
    return start, min(start + step, length)


def skips_much(root: Node) -> bool:
    """Tells whether a graph has crops or picks that together take less than half of their input."""
    nodes = ordered(root)
    if not (cropped := {node.inputs[0] for node in nodes if node.may_skip_values}):
        return False
    users = users_in(nodes)
    return any(
        2 * sum((user if user.may_skip_values else node).shape.size for user in users[node]) < node.shape.size
        for node in cropped
    )


def tightened(cutout: Cutout, budget: int) -> Cutout:
    """Gives the same graph on only those boxes of its sources that it needs, if it is a small crop of them."""
    size = touched_bytes(cutout.root)
    # Trying costs a small picture as much as filtering it.
    is_worth_trying = size > budget or (size > budget // 8 and skips_much(cutout.root))
    for axis in (FRAME, Y, X) if is_worth_trying else ():
        tight = cutout.cut(axis, (0, cutout.root.shape[axis]))
        if touched_bytes(tight.root) < touched_bytes(cutout.root) / (2 if axis == X else 1):
            cutout = tight
    return cutout


def thrifty_length(
    cutout: Cutout, axis: int, least: int, unit: int, work: Callable[[Node], float], most_work: float, most_reads: float
) -> int:
    """Gives the shortest length of tasks along an axis at which they repeat little. That may be the whole length.

    It is at least `least`, and a multiple of `unit`.

    All tasks together may do `most_work` times the `work` of the whole, and read `most_reads` times as much.
    """
    length, least = cutout.root.shape[axis], round_up(least, unit)
    whole_work, whole_reads = work(cutout.root), values_read(cutout.root)

    def is_thrifty(step: int) -> bool:
        count = length // step
        tasks = (cutout.cut(axis, (at * step, (at + 1) * step)).root for at in {count - 1, (count - 1) // 2})
        return all(
            work(task) * length <= most_work * whole_work * step
            and values_read(task) * length <= most_reads * whole_reads * step
            for task in tasks
        )

    # The volumes of a series are whole only if the step divides the length.
    divisors = {each for low in range(1, math.isqrt(length) + 1) if length % low == 0 for each in (low, length // low)}
    doubled = {least << count for count in range(length.bit_length())}
    steps = sorted(step for step in doubled | divisors if least <= step < length and step % unit == 0)
    return next(filter(is_thrifty, steps), length)
