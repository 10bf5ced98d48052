"""Runs a node that is scheduled with a carry, such as a sum down the rows: each strip goes on from the one before."""

import threading
from collections import defaultdict
from dataclasses import replace

from imgpipe.backends.cpu import Cpu
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import WithCarry
from imgpipe.graph.types import Array, Box, DType, Shape, replaced, whole
from imgpipe.graph.values import Sweep
from imgpipe.machine import cache
from imgpipe.machine.tasks import Turnstile
from imgpipe.storage.boxes import Writer


class Carried(Writer):
    """Takes the strips of the input of a node that has a carry, and writes that node's values."""

    def __init__(self, node: Node, writer: Writer) -> None:
        assert isinstance(node.schedule, WithCarry)
        self._node, self._schedule, self._writer = node, node.schedule, writer
        self.layout = writer.layout if node.schedule.running else "nkchw"
        self._lock, self._abandoned = threading.Lock(), False
        # Strips that lie side by side belong to different lines, which are known by their place on the other axes.
        self._turns: dict[tuple[int, ...], Turnstile] = defaultdict(Turnstile)
        self._carries: dict[tuple[int, ...], Array] = {}
        # For an exact total, that of some of the line's strips, and their length.
        self._subtotals: dict[tuple[int, ...], tuple[Array, int]] = {}
        # Running sums of integers are taken strip by strip, side by side. Only their last rows wait for a turn.
        is_sum = isinstance(node, Sweep) and node.op == "sum"
        self._adds_carry = is_sum and node.schedule.running and node.dtype.kind in "iu"

    def prepared(self, strip: Node) -> Node:
        """Gives the graph that the back end computes for a strip: all work that does not depend on an order."""
        schedule = self._schedule
        is_ordered = schedule.in_order or (schedule.running and not self._adds_carry)
        return strip if is_ordered else _applied(self._node, schedule, strip)

    def write(self, box: Box, values: Array) -> None:
        """Joins a strip to those before it, in turn unless the total is exact, and writes what is finished."""
        node, axis = self._node, self._schedule.axis
        lines, length = tuple(side.start for side in replaced(box, axis, (0, 1))), box[axis].stop - box[axis].start
        if node.exact and not self._schedule.running and not self._schedule.in_order:
            self._merge(lines, box, values, length)
            return
        with self._lock:
            turns = self._turns[lines]
        if self._abandoned or not turns.wait(box[axis].start):
            return
        carry = self._carries.pop(lines, None)
        totals = values if self._adds_carry else self._totals(carry, values)
        end = totals.shape[axis]
        last = totals[replaced(whole(Shape(*totals.shape)), axis, (end - 1, end))].copy()
        if is_last := box[axis].stop == node.inputs[0].shape[axis]:
            del self._turns[lines]
        else:
            self._carries[lines] = last + carry if self._adds_carry and carry is not None else last
        turns.advance(length)
        if self._adds_carry and carry is not None:
            totals += carry
        if self._schedule.running:
            self._writer.write(box, totals[replaced(whole(Shape(*totals.shape)), axis, (end - length, end))])
        elif is_last:
            self._writer.write(replaced(box, axis, (0, 1)), totals)

    def _merge(self, lines: tuple[int, ...], box: Box, values: Array, length: int) -> None:
        """Joins a strip's exact total to those that wait. Any order gives the same, so no thread waits for another."""
        axis, total = self._schedule.axis, values
        while length < self._node.inputs[0].shape[axis]:
            with self._lock:
                if (waiting := self._subtotals.pop(lines, None)) is None:
                    self._subtotals[lines] = values.copy() if total is values else total, length
                    return
            total, length = self._totals(waiting[0], total), length + waiting[1]
        self._writer.write(replaced(box, axis, (0, 1)), total)

    def _totals(self, carry: Array | None, values: Array) -> Array:
        """Does the node's work on any carry and then a strip."""
        work = _continued(self._node, self._schedule, Shape(*values.shape), values.dtype, carry is not None)
        totals = layouts.empty(work.shape, work.dtype, self.layout)
        Cpu().run(work, [values] if carry is None else [carry, values], totals, 1)
        return totals

    def abandon(self) -> None:
        with self._lock:
            self._abandoned = True
            for turns in list(self._turns.values()):
                turns.abandon()


@cache.kept
def _applied(node: Node, schedule: WithCarry, lines: Node) -> Node:
    """Gives a node that does the same work on another input."""
    return replace(
        node, inputs=(lines,), shape=lines.shape if schedule.running else lines.shape.resized(schedule.axis, 1)
    )


@cache.kept
def _continued(node: Node, schedule: WithCarry, shape: Shape, dtype: DType, has_carry: bool) -> Node:
    """Gives a graph that does a node's work on any carry and then a strip, which are its sources."""
    lines = build.cast(build.source(shape, dtype, values=node.range), node.dtype)
    carry = build.source(shape.resized(schedule.axis, 1), node.dtype, values=node.range)
    return _applied(node, schedule, build.join([carry, lines], schedule.axis) if has_carry else lines)
