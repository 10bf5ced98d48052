"""The one way in which a graph is cut: into a grid of tiles. Strips, blocks, groups and parts differ in their steps."""

import functools
import math
from collections.abc import Callable, Mapping

from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.regions import Cutout, treats_frames_alike
from imgpipe.graph.types import FRAME, Span, X, Y, ceil_div, round_up
from imgpipe.graph.values import Source, sources
from imgpipe.machine import cache
from imgpipe.storage.scans import Level

# Making a table takes about 50 bytes an entry, and each program that is kept holds its own.
MOST_TABLE_ENTRIES = 1 << 19


class Cutting:
    """Tiles of a graph's result, numbered with the last axis of `steps` running fastest. Each touches `size` bytes."""

    def __init__(self, whole: Cutout, steps: Mapping[int, int] = {}, size: int = 0) -> None:
        self.whole, self.size = whole, size
        self.steps = {axis: step for axis, step in steps.items() if step < whole.root.shape[axis]}
        self._counts = [ceil_div(whole.root.shape[axis], step) for axis, step in self.steps.items()]
        self.count = math.prod(self._counts)
        self.tile: Callable[[int], Cutout] = (
            functools.lru_cache(256)(self._tile) if self.steps else lambda number: whole
        )
        """Gives the graph of a tile, and the boxes that it reads."""

    def step(self, axis: int) -> int:
        return self.steps.get(axis, self.whole.root.shape[axis])

    @functools.cached_property
    def _nested(self) -> list[tuple[int, Cutout]]:
        """For the whole and for each axis that is cut: how many pieces there are by then, and one in the middle."""
        found = [(1, self.whole)]
        for (axis, step), count in zip(self.steps.items(), self._counts, strict=True):
            turns, part = found[-1]
            found.append((turns * count, part.cut(axis, middle(part.root.shape[axis], step))))
        return found

    @property
    def typical(self) -> Cutout:
        """A tile in the middle."""
        return self._nested[-1][1]

    @property
    def read_sources(self) -> list[Source]:
        return list(dict.fromkeys(source for source, _ in self.whole.reads))

    def levels(self, source: Source) -> tuple[Level, ...]:
        """Tells how its tiles scan one of the sources."""
        return tuple(Level(turns, [box for node, box in part.reads if node is source]) for turns, part in self._nested)

    @functools.cached_property
    def _repeats(self) -> bool:
        """Whether the tiles of later frames can use the graphs of the first."""
        reads_all_frames = all(box[FRAME] == slice(0, node.shape.frames) for node, box in self.whole.reads)
        cuts_frames = ceil_div(self.whole.root.shape.frames, self.step(FRAME)) > 2
        return cuts_frames and reads_all_frames and treats_frames_alike(self.whole.root)

    def _tile(self, number: int) -> Cutout:
        part, later, skipped = self.whole, self.count, 0
        for (axis, step), count in zip(self.steps.items(), self._counts, strict=True):
            later //= count
            start = number // later % count * step
            stop = min(start + step, part.root.shape[axis])
            if axis == FRAME and self._repeats:
                skipped, start, stop = start, 0, stop - start
            part = part.cut(axis, (start, stop))
        return part.later(skipped) if skipped else part


def bytes_of(node: Node) -> int:
    return node.shape.size * node.dtype.itemsize


def moved_bytes(root: Node) -> int:
    """Gives what a graph reads and writes."""
    return sum(map(bytes_of, (root, *sources(root))))


@cache.kept
def touched_bytes(root: Node) -> int:
    """Gives what a graph reads, transposes and writes, or the most that any one node holds."""
    nodes = ordered(root)
    stored = {each for node in nodes for each in node.stored}
    return max(sum(map(bytes_of, (root, *stored))), *(node.working_bytes for node in nodes))


def values_read(root: Node) -> int:
    return sum(source.shape.size for source in sources(root))


def table_entries(root: Node) -> int:
    return sum(node.table_entries for node in ordered(root))


def middle(length: int, step: int) -> Span:
    """Gives the span of a tile in the middle of an axis."""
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


def tightened(part: Cutout, budget: int) -> Cutout:
    """Gives the same graph on only those boxes of its sources that it needs, if it is a small crop of them."""
    size = touched_bytes(part.root)
    # Trying costs a small picture as much as filtering it.
    is_worth_trying = size > budget or (size > budget // 8 and skips_much(part.root))
    for axis in (FRAME, Y, X) if is_worth_trying else ():
        tight = part.cut(axis, (0, part.root.shape[axis]))
        if touched_bytes(tight.root) < touched_bytes(part.root) / (2 if axis == X else 1):
            part = tight
    return part


def thrifty_step(
    part: Cutout, axis: int, least: int, unit: int, work: Callable[[Node], float], most_work: float, most_reads: float
) -> int:
    """Gives the shortest step of at least `least` whose tiles repeat little. That may be the whole length.

    All tiles together may do `most_work` times the `work` of the whole, and read `most_reads` times as much.
    """
    length, least = part.root.shape[axis], round_up(least, unit)
    whole_work, whole_reads = work(part.root), values_read(part.root)

    def is_thrifty(step: int) -> bool:
        count = length // step
        tiles = (part.cut(axis, (at * step, (at + 1) * step)).root for at in {count - 1, (count - 1) // 2})
        return all(
            work(tile) * length <= most_work * whole_work * step
            and values_read(tile) * length <= most_reads * whole_reads * step
            for tile in tiles
        )

    # The volumes of a series are whole only if the step divides the length.
    divisors = {each for low in range(1, math.isqrt(length) + 1) if length % low == 0 for each in (low, length // low)}
    doubled = {least << count for count in range(length.bit_length())}
    steps = sorted(step for step in doubled | divisors if least <= step < length and step % unit == 0)
    return next(filter(is_thrifty, steps), length)
