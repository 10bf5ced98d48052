"""Runs a graph strip by strip, so that memory follows the strip. Threads overlap reading, computing and writing."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from imgpipe import heap, memory, progress
from imgpipe.backends import Backend
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cpu.arrays import HostArrays
from imgpipe.graph import build
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.regions import Part
from imgpipe.graph.schedules import ByStrips, Whole, WithCarry
from imgpipe.graph.types import FRAME, Span
from imgpipe.graph.values import Source
from imgpipe.storage.boxes import InMemory, Later, Reader, Writer
from imgpipe.storage.flat import FlatFile, scratch
from imgpipe.streaming import gathering, volumes
from imgpipe.streaming.blocks import run_in_blocks
from imgpipe.streaming.carry import Carried
from imgpipe.streaming.grain import is_too_coarse, strips_for
from imgpipe.streaming.phasing import phases_of
from imgpipe.streaming.strips import touched_bytes
from imgpipe.streaming.timings import Timings
from imgpipe.tasks import for_each

Data = Mapping[Source, Reader]

# The available memory has to hold the stores of a part so many times, since several parts are under way.
_STORES_IN_MEMORY = 8
# In the units of `Node.cost`, for each value.
_LIGHT_COST = 24


class Graph(NamedTuple):
    """`source` is the job's input."""

    root: Node
    source: Source
    operands: Data

    def frames_read(self, span: Span) -> Span:
        """The source's frames from the first to the last that a span of the result's needs."""
        boxes = [box[FRAME] for node, box in Part.of(self.root).cut(FRAME, span).reads if node is self.source]
        return min((box.start for box in boxes), default=0), max((box.stop for box in boxes), default=0)

    @property
    def operands_suit_any_frame(self) -> bool:
        last = self.root.shape.frames - 1
        first, final = (
            [(node, box) for node, box in Part.of(self.root).cut(FRAME, (at, at + 1)).reads if node is not self.source]
            for at in (0, last)
        )
        return all(box[FRAME] == slice(0, node.shape.frames) for node, box in (*first, *final))


class Streamer(NamedTuple):
    backend: Backend
    threads: int
    timings: Timings
    beside_arrays: bool = False
    """Whether its strips only bring values to an array function, or take them away."""
    holds_stores: bool = False
    """Whether the inputs and results of array functions wait in memory, whatever their size."""

    def run(self, root: Node, data: Data, writer: Writer) -> None:
        heap.keep_freed_strips()
        if _is_one_small_strip(root, self.backend.strip_bytes):
            self._run_strip(Part.of(root), data, writer, self.threads)
            return
        if parts := volumes.parts_of(root, self.backend.strip_bytes):
            self._each_part(parts, data, writer)
        else:
            self._each_phase(root, data, writer)

    def _each_part(self, parts: volumes.Parts, data: Data, writer: Writer) -> None:
        backend, spans, readers = self.backend, parts.spans, parts.scanning(data)
        is_small = parts.size <= backend.strip_bytes
        if is_small:
            workers = min(self.threads, backend.strips_at_once)
        else:  # without array work, the strips of one part keep the device busy
            workers = backend.volumes_at_once if volumes.array_nodes(parts.whole.root) else 1
        # Large parts mostly wait for the GPU, so each may use all threads to read and write.
        each = self._replace(threads=self.threads // workers) if is_small else self

        def work(number: int) -> None:
            part = parts.whole.cut(FRAME, spans[number])
            with progress.as_part(number, len(spans)):
                each._each_phase(part.root, volumes.data_for(part, readers), Later(writer, spans[number][0]))

        for_each(work, range(len(spans)), workers, on_failure=writer.abandon)

    def _each_phase(self, root: Node, data: Data, writer: Writer) -> None:
        cpu_threads = self.threads if self.backend.name == "cpu" else None
        known, (earlier, rest, last_use) = dict(data), phases_of(root, self.backend.strip_bytes, cpu_threads)
        long_work = [node for node, _ in earlier if node in volumes.array_nodes(node)]
        streamer = self._replace(beside_arrays=True, holds_stores=_has_room_for(long_work)) if long_work else self
        for index, (node, result) in enumerate(earlier):
            is_long = node in long_work
            if warp := gathering.warp_under(node):
                readers = [streamer._at_hand(inner, known) for inner in warp.inputs]
                known[result] = gathering.Gathered(node, warp, readers, self.backend)
                streamer = streamer._replace(beside_arrays=True)
            else:
                known[result] = stored = scratch(
                    node.shape, node.dtype, "nkchw", in_memory=is_long and streamer.holds_stores
                )
                with progress.as_part(long_work.index(node), len(long_work)) if is_long else contextlib.nullcontext():
                    streamer._finish(node, known, stored)
            known = {source: values for source, values in known.items() if last_use.get(source, index) > index}
        streamer._each_strip(rest, known, writer)

    def _finish(self, node: Node, data: dict[Source, Reader], store: InMemory | FlatFile) -> None:
        """Computes the last node of a phase, in the way that it declares."""
        match node.schedule:
            case ByStrips() | Whole(axes=()):
                self._each_strip(node, data, store)
            case WithCarry() as schedule:
                self._each_strip(node.inputs[0], data, Carried(node, schedule, store))
            case Whole(on_stored=on_stored) if on_stored:
                (inner,) = node.inputs
                given = store if inner.dtype == node.dtype else scratch(inner.shape, inner.dtype, "nkchw")
                self._each_strip(inner, data, given)
                with self.timings.phase("compute"):
                    on_stored(
                        HostArrays(next(node.details(), ""), self.threads), store, given, self.backend.strip_bytes
                    )
            case Whole() as schedule:
                inputs = [self._stored(inner, data) for inner in node.inputs]
                with self.timings.phase("compute"):
                    run_in_blocks(node, schedule, inputs, store, self.backend, self.threads)

    def _at_hand(self, node: Node, data: dict[Source, Reader]) -> Reader:
        """Its values, of which any box is quick to read."""
        if isinstance(node, Source) and node not in data:
            return InMemory(node.data)
        if isinstance(node, Source) and data[node].is_on_host and data[node].is_random_access:
            return data[node]
        store = scratch(node.shape, node.dtype, "nkhwc")
        self._each_strip(node, data, store)
        return store

    def _stored(self, node: Node, data: dict[Source, Reader]) -> Reader:
        store = scratch(node.shape, node.dtype, "nkchw", in_memory=self.holds_stores)
        self._each_strip(node, data, store)
        return store

    def _each_strip(self, root: Node, data: dict[Source, Reader], writer: Writer) -> None:
        """A reader in `data` may be replaced by one that keeps what it has decoded, which later phases then use."""
        if self.beside_arrays and _is_quicker_on_the_host(root, data, writer):
            self._replace(backend=Cpu(), beside_arrays=False)._each_strip(root, data, writer)
            return
        backend = self.backend
        budget = backend.strip_bytes // (writer.growth if isinstance(writer, Carried) else 1)
        if is_too_coarse(root, budget, writer):
            stored = scratch(root.shape, root.dtype, writer.layout)
            self._each_strip(root, data, stored)
            root = build.source(root.shape, root.dtype)
            data = {root: stored}
        strips = strips_for(root, budget, data, writer)
        room_for = max(backend.strips_at_once * budget // strips.size, 1)
        workers = min(self.threads, strips.count, backend.strips_at_once, room_for)

        def work(number: int) -> None:
            self._run_strip(strips.part(number), data, writer, self.threads // workers)

        for_each(work, range(strips.count), workers, on_failure=writer.abandon)

    def _run_strip(self, part: Part, data: Data, writer: Writer, threads: int) -> None:
        node = writer.prepared(part.root) if isinstance(writer, Carried) else part.root
        with self.backend.workspace() as workspace:
            with self.timings.phase("read"):
                inputs = [data[n].read(box, workspace.empty) if n in data else n.data[box] for n, box in part.reads]
            room = writer.room(part.box)
            out = (writer.empty or workspace.empty)(node.shape, node.dtype, writer.layout) if room is None else room
            with self.timings.phase("compute"):
                workspace.run(node, inputs, out, threads)
            if room is None:
                with self.timings.phase("write"):
                    writer.write(part.box, out)


def _has_room_for(long_work: list[Node]) -> bool:
    """Whether the inputs and results of these nodes may wait in memory. If so, it claims that."""
    if not all(isinstance(schedule := node.schedule, Whole) and schedule.halo for node in long_work):
        return False  # only work that takes what memory is free anyway may do without files
    size = sum(each.shape.size * each.dtype.itemsize for node in long_work for each in (node, *node.inputs))
    if size > memory.available() // _STORES_IN_MEMORY:
        return False
    memory.claim("stores", size)
    return True


def _is_quicker_on_the_host(root: Node, data: Data, writer: Writer) -> bool:
    """Copying or rounding values is not worth their trip to a GPU, which an array function keeps busy anyway."""
    is_on_host = writer.empty is None and all(reader.is_on_host for reader in data.values())
    return is_on_host and sum(node.cost for node in ordered(root)) <= _LIGHT_COST * root.shape.size


def _is_one_small_strip(root: Node, budget: int) -> bool:
    """For a small picture, finding out that it needs no phases and no cuts would take longer than filtering it."""
    return root.prototype is not None and touched_bytes(root) <= budget
