"""Finishes a sweep along an axis that strips cut: each strip goes on from the one before it."""

import functools
import threading
from collections import defaultdict
from dataclasses import replace

from imgpipe.backends.cpu import Cpu
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, Box, DType, Shape, replaced, whole
from imgpipe.graph.values import Sweep
from imgpipe.storage.boxes import Writer
from imgpipe.tasks import Turns


class Carried(Writer):
    """Takes the strips of a sweep's input, and writes the sweep."""

    layout = "nkchw"

    def __init__(self, sweep: Sweep, writer: Writer) -> None:
        self._sweep, self._writer = sweep, writer
        # How many times the bytes of a strip it may hold: that strip under its carry, and their totals.
        widening = max(sweep.dtype.itemsize // sweep.inputs[0].dtype.itemsize, 1)
        self.growth = 2 * widening if sweep.running or sweep.in_order else 1
        self._lock, self._abandoned = threading.Lock(), False
        # Strips that lie side by side belong to different lines, which are known by their place on the other axes.
        self._turns: dict[tuple[int, ...], Turns] = defaultdict(Turns)
        self._carries: dict[tuple[int, ...], Array] = {}

    def prepared(self, strip: Node) -> Node:
        """What the back end computes of a strip: all of the sweep that does not depend on an order."""
        sweep = self._sweep
        return strip if sweep.in_order or sweep.running else _swept(sweep, strip)

    def write(self, box: Box, values: Array) -> None:
        sweep, axis = self._sweep, self._sweep.axis
        lines = tuple(part.start for part in replaced(box, axis, (0, 1)))
        with self._lock:
            turns = self._turns[lines]
        if self._abandoned or not turns.wait(box[axis].start):
            return
        inputs = [self._carries.pop(lines), values] if box[axis].start else [values]
        step = _step(sweep, Shape(*values.shape), values.dtype, has_carry=len(inputs) > 1)
        totals = layouts.empty(step.shape, step.dtype, self.layout)
        Cpu().run(step, inputs, totals, 1)
        is_last, length = box[axis].stop == sweep.inputs[0].shape[axis], step.shape[axis]
        if is_last:
            del self._turns[lines]
        else:
            self._carries[lines] = totals[replaced(whole(step.shape), axis, (length - 1, length))].copy()
        turns.advance(box[axis].stop - box[axis].start)
        if sweep.running:
            self._writer.write(box, totals[replaced(whole(step.shape), axis, (len(inputs) - 1, length))])
        elif is_last:
            self._writer.write(replaced(box, axis, (0, 1)), totals)

    def abandon(self) -> None:
        with self._lock:
            self._abandoned = True
            for turns in list(self._turns.values()):
                turns.abandon()


@functools.lru_cache(maxsize=256)
def _swept(sweep: Sweep, lines: Node) -> Node:
    return replace(sweep, inputs=(lines,), shape=lines.shape if sweep.running else lines.shape.resized(sweep.axis, 1))


@functools.lru_cache(maxsize=64)
def _step(sweep: Sweep, shape: Shape, dtype: DType, *, has_carry: bool) -> Node:
    """The sweep over any carry and then a strip."""
    lines = build.cast(build.source(shape, dtype, values=sweep.range), sweep.dtype)
    carry = build.source(shape.resized(sweep.axis, 1), sweep.dtype, values=sweep.range)
    return _swept(sweep, build.join([carry, lines], sweep.axis) if has_carry else lines)
