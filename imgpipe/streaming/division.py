"""Divides one graph into parts that separate processes can compute, in rounds that follow one another.

The division depends only on the graph and on its files' chunks. So every worker, and a later run, finds the same one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from imgpipe.backends.cpu import seconds_on_one_core
from imgpipe.graph import build, phases
from imgpipe.graph.nodes import Node
from imgpipe.graph.regions import Part
from imgpipe.graph.types import FRAME, Span, Y, ceil_div, round_up
from imgpipe.graph.values import Source, sources
from imgpipe.storage.boxes import Reader
from imgpipe.streaming import gathering
from imgpipe.streaming.phasing import phases_of
from imgpipe.streaming.strips import touched_bytes

# A part is worth a task if it keeps a core busy for so long, or reads and writes so much.
PART_SECONDS, PART_BYTES = 0.3, 1 << 28
# A GPU is through that in no time, so time alone makes only so many parts.
_MOST_BY_TIME = 256
# Cutting one axis may add so much to the work, as parts compute their overlap twice.
_MOST_OVERLAP = 1.08
# Ways to divide a job are compared as if there were so many workers.
_WORKERS = 32
# A value is stored for a round that cannot be divided if computing it takes so many times as long as storing it.
_WORTH_STORING = 4


class Round(NamedTuple):
    """Computes `root` in parts of so many frames and rows. Later rounds read its values as `result`.

    The last round writes the output, and has no `result`.
    """

    root: Node
    result: Source | None
    frames: int
    rows: int

    @property
    def part_count(self) -> int:
        return ceil_div(self.root.shape.frames, self.frames) * ceil_div(self.root.shape.height, self.rows)

    @property
    def size(self) -> float:
        return _size(self.root)

    def part(self, number: int) -> Part:
        shape, part = self.root.shape, Part.of(self.root)
        places = divmod(number, ceil_div(shape.height, self.rows))
        for axis, place, step in zip((FRAME, Y), places, (self.frames, self.rows), strict=True):
            if step < shape[axis]:
                part = part.cut(axis, (place * step, min((place + 1) * step, shape[axis])))
        return part


class Division(NamedTuple):
    rounds: list[Round]
    warps: dict[Source, Node]
    """Values that no round stores, since each part warps the tiles that it needs. Their inputs are all sources."""

    @property
    def part_count(self) -> int:
        return sum(each.part_count for each in self.rounds)

    @property
    def duration(self) -> float:
        """In parts' worth of time, one after another."""
        warping = sum(map(_size, self.warps.values())) / min(self.rounds[-1].part_count, _WORKERS)
        return warping + sum(each.size / min(each.part_count, _WORKERS) for each in self.rounds)


def _moved_bytes(root: Node) -> int:
    return sum(node.shape.size * node.dtype.itemsize for node in (root, *sources(root)))


def _size(root: Node) -> float:
    """How many parts its work is worth."""
    return seconds_on_one_core(root) / PART_SECONDS + _moved_bytes(root) / PART_BYTES


def parts_wanted(seconds: float, moved_bytes: float) -> int:
    return max(int(min(seconds / PART_SECONDS, _MOST_BY_TIME)), int(moved_bytes / PART_BYTES), 1)


def divided(root: Node, data: Mapping[Source, Reader], output_rows: int) -> Division:
    """The parts of the last round have a multiple of `output_rows`, so that no two share a chunk of the output."""
    direct = Division([_round(root, None, data, output_rows)], {})
    wanted = parts_wanted(seconds_on_one_core(root), _moved_bytes(root))
    if 2 * direct.part_count >= min(wanted, 2 * _WORKERS):
        return direct
    earlier, rest, _ = phases_of(root, touched_bytes(root) // wanted, None)
    stepwise = Division([], {})
    for node, result in earlier:
        if gathering.warp_under(node):
            stepwise.warps[result] = _on_sources(node, data, stepwise.rounds)
        else:
            stepwise.rounds.extend(_rounds_for(node, result, data, 1))
    stepwise.rounds.extend(_rounds_for(rest, None, data, output_rows, wanted if stepwise.warps else 1))
    return stepwise if stepwise.duration < 0.75 * direct.duration else direct


def _on_sources(node: Node, data: Mapping[Source, Reader], rounds: list[Round]) -> Node:
    """The same warp on inputs of which any box is quick to read. Rounds are added that store the others."""
    if gathering.warp_under(node) is not node:
        inputs = (_on_sources(each, data, rounds) if gathering.warp_under(each) else each for each in node.inputs)
        return replace(node, inputs=tuple(inputs))

    def stored(inner: Node) -> Node:
        if isinstance(inner, Source) and (inner not in data or data[inner].is_random_access):
            return inner
        rounds.extend(_rounds_for(inner, result := build.source(inner.shape, inner.dtype, values=inner.range), data, 1))
        return result

    return replace(node, inputs=tuple(map(stored, node.inputs)))


def _rounds_for(
    root: Node, result: Source | None, data: Mapping[Source, Reader], rows: int, least: int = 1
) -> list[Round]:
    """If it cannot be divided, what it takes in may be: each frame's maximum, say, under that of the stack."""
    own = _round(root, result, data, rows, least)
    if own.part_count > 1 or own.size < 2:
        return [own]
    chosen, waiting = set[Node](), list(root.inputs)
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if _size(node) < max(2, _WORTH_STORING * node.shape.size * node.dtype.itemsize / PART_BYTES):
            continue
        if _round(node, None, data, 1).part_count > 1:
            chosen.add(node)
        else:
            waiting += [inner for inner in node.inputs if inner not in seen]
            seen.update(node.inputs)
    earlier, rest = phases.split(root, chosen.__contains__)
    return [*(_round(node, source, data, 1) for node, source in earlier), _round(rest, result, data, rows, least)]


def _round(root: Node, result: Source | None, data: Mapping[Source, Reader], rows: int, least: int = 1) -> Round:
    """It cuts frames, and then rows, into at least `least` parts if that repeats little work."""
    wanted = max(parts_wanted(seconds_on_one_core(root), _moved_bytes(root)), least)
    readers = [data[source] for source in sources(root) if source in data and source.shape.size * 4 > root.shape.size]
    part = Part.of(root)
    frames = _step(part, FRAME, wanted, max((reader.frame_grain for reader in readers), default=1))
    if frames < root.shape.frames:
        part, wanted = part.cut(FRAME, (0, frames)), wanted // ceil_div(root.shape.frames, frames)
    unit = round_up(max((reader.grain[0] for reader in readers), default=1), rows)
    return Round(root, result, frames, _step(part, Y, wanted, unit))


def _step(part: Part, axis: int, wanted: int, unit: int) -> int:
    """The shortest that gives at most so many parts, and repeats little work. That may be the whole length."""
    length, whole_size = part.root.shape[axis], _size(part.root)
    if wanted <= 1:
        return length

    def is_thrifty(step: int) -> bool:
        return all(
            _size(part.cut(axis, span).root) * length / (span[1] - span[0]) <= _MOST_OVERLAP * whole_size
            for span in _samples(length, step)
        )

    least = round_up(ceil_div(length, wanted), unit)
    # The volumes of a series are whole only if the step divides the length.
    divisors = {each for low in range(1, math.isqrt(length) + 1) if length % low == 0 for each in (low, length // low)}
    doubled = {least << count for count in range(length.bit_length())}
    steps = sorted(step for step in doubled | divisors if least <= step < length and step % unit == 0)
    return next(filter(is_thrifty, steps), length)


def _samples(length: int, step: int) -> Iterator[Span]:
    """The last span that has the whole step, and that in the middle."""
    count = length // step
    for number in {count - 1, (count - 1) // 2}:
        yield number * step, (number + 1) * step
