"""Runs a graph strip by strip, so that memory follows the strip. Threads overlap reading, computing and writing."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from imgpipe.backends import Backend
from imgpipe.graph import build
from imgpipe.graph.nodes import Node, Source, Sweep, ordered, rewrite, sources
from imgpipe.graph.ops import REDUCTIONS
from imgpipe.graph.regions import Part, first_sweep, reach
from imgpipe.graph.types import FRAME, Array, Box, X, Y, narrowed, whole
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.flat import scratch
from imgpipe.streaming.timings import Timings
from imgpipe.tasks import Turns, for_each

Data = Mapping[Source, Reader]


class Streamer(NamedTuple):
    backend: Backend
    threads: int
    timings: Timings

    def run(self, root: Node, data: Data, target: Writer) -> None:
        _keep_freed_memory()
        axis = _cut_axis(root)
        while sweep := self._obstacle(root, axis):
            stand_in = build.source(sweep.shape, sweep.dtype, values=sweep.range)
            data = {**data, stand_in: self._swept(sweep, data)}
            root = rewrite(root, {sweep: stand_in})
        self._each_strip(root, axis, data, target)

    def _obstacle(self, root: Node, axis: int) -> Sweep | None:
        """A sweep that has to be finished first. Float sums always are, since their order affects the result."""
        too_large = frame_bytes(root) > self.backend.strip_bytes()
        sweeps = (node for node in ordered(root) if isinstance(node, Sweep) and node.axis == axis)
        return next((node for node in sweeps if too_large or (node.op == "sum" and not node.exact)), None)

    def _swept(self, sweep: Sweep, data: Data) -> Reader:
        values = scratch(sweep.shape, sweep.dtype, "nkchw")
        self._each_strip(sweep.inputs[0], sweep.axis, data, _Carried(sweep, values))
        return values

    def _each_strip(self, root: Node, axis: int, data: Data, target: Writer) -> None:
        def work(number: int) -> None:
            try:
                part = strips.part(number)
                with self.backend.workspace() as workspace:
                    with self.timings.phase("read"):
                        inputs = [
                            data[node].read(box, workspace.empty) if node in data else node.data[box]
                            for node, box in part.windows
                        ]
                    room = target.room(part.box)
                    in_place = room is not None
                    out = workspace.empty(part.root.shape, root.dtype, target.layout) if room is None else room
                    with self.timings.phase("compute"):
                        workspace.run(part.root, inputs, out)
                    if not in_place:
                        with self.timings.phase("write"):
                            target.write(part.box, out)
            except BaseException:
                target.abandon()
                raise

        strips = _strips(root, axis, self.backend.strip_bytes(), self.backend.grain(root))
        for_each(work, range(strips.count), min(self.threads, strips.count))


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands freed strips back to the system, and faulting them in again doubles a job's time.

    It stops for all sizes up to that of the largest block that has been freed.
    """
    np.empty(30 << 20, np.uint8)


def frame_bytes(root: Node) -> int:
    """What one frame reads and writes."""
    return sum(node.shape.size // node.shape.frames * node.dtype.itemsize for node in (root, *sources(root)))


def _cut_axis(root: Node) -> int:
    """Rows, except in signals and other very flat frames."""
    largest = max((node.shape for node in (root, *sources(root))), key=lambda shape: shape.height * shape.width)
    return X if largest.height == 1 or (largest.height < 64 and largest.width > 1 << 20) else Y


class _Strips:
    """Groups of whole frames, or else each frame in bands along `axis`."""

    def __init__(self, root: Node, axis: int, budget: int, grain: tuple[int, int]) -> None:
        size, frames, length = frame_bytes(root), root.shape.frames, root.shape[axis]
        self._whole, self._axis = Part.of(root), axis
        self._frames, self._lines = min(max(budget // size, 1), frames), length
        if size > budget and not first_sweep(root, (axis,)):
            # Strips much thinner than their context would mostly repeat work.
            lines = max(-(-length // -(-size // budget)), 2 * reach(root)[axis - Y])
            self._lines = -(-lines // grain[axis - Y]) * grain[axis - Y]
        self._bands = -(-length // self._lines)
        self.count = -(-frames // self._frames) * self._bands
        self._first = functools.lru_cache(maxsize=256)(self._cut)

    def _cut(self, frames: int, start: int) -> Part:
        stop = min(start + self._lines, self._whole.root.shape[self._axis])
        return self._whole.cut(FRAME, (0, frames)).cut(self._axis, (start, stop))

    def part(self, number: int) -> Part:
        frame = number // self._bands * self._frames
        part = self._first(min(self._frames, self._whole.root.shape.frames - frame), number % self._bands * self._lines)
        return part.later(frame) if frame else part


# The files of a batch are often alike.
_strips = functools.lru_cache(maxsize=16)(_Strips)


class _Carried(Writer):
    """Finishes a sweep along the axis that strips cut: each strip, in order, goes on from the one before."""

    layout = "nkchw"

    def __init__(self, sweep: Sweep, target: Writer) -> None:
        self._sweep, self._target = sweep, target
        self._turns = Turns()
        self._carry = np.empty(0)

    def write(self, box: Box, values: Array) -> None:
        sweep, axis = self._sweep, self._sweep.axis
        operation, length = REDUCTIONS[sweep.op], sweep.inputs[0].shape[axis]
        first, last = ((slice(None),) * axis + (end,) for end in (slice(0, 1), slice(-1, None)))
        in_sequence = sweep.running or (sweep.op == "sum" and not sweep.exact)
        with np.errstate(all="ignore"):
            lines = (
                values.astype(sweep.dtype)
                if in_sequence
                else operation.reduce(values, axis, sweep.dtype, keepdims=True)
            )
            if not self._turns.wait(box[FRAME].start * length + box[axis].start):
                return
            if box[axis].start:
                lines[first] = operation(self._carry, lines[first])
            operation.accumulate(lines, axis, sweep.dtype, lines)
        self._carry = lines[last].copy()
        if sweep.running:
            self._target.write(box, lines)
        elif box[axis].stop == length:
            self._target.write((box[FRAME], *narrowed(whole(sweep.shape), axis, (0, 1))[1:]), self._carry)
        self._turns.advance(values.shape[FRAME] * values.shape[axis])

    def abandon(self) -> None:
        self._turns.abandon()
