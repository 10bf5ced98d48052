"""Runs a plan: its phases in order, and the tasks of each side by side. Threads overlap reading, work and writing."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import NamedTuple

from imgpipe.backends import Backend
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cpu.arrays import HostArrays
from imgpipe.backends.cuda import CannotRun, OutOfMemory
from imgpipe.backends.fallback import Engine
from imgpipe.graph import layout as layouts
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.schedules import Whole
from imgpipe.graph.values import Source, sources
from imgpipe.machine import cache, heap, memory
from imgpipe.machine.tasks import for_each
from imgpipe.messages import notes, progress
from imgpipe.plan.cutting import MOST_TABLE_ENTRIES, Cutting, skips_much, table_entries, touched_bytes
from imgpipe.plan.model import ANY_DEVICE, CPU, Access, Limits, Phase, Place, Plan, Target, Way
from imgpipe.run.carry import Carried
from imgpipe.run.timings import Timings
from imgpipe.storage import scans
from imgpipe.storage.boxes import Cropped, InMemory, Mapped, Placed, Reader, Writer
from imgpipe.storage.flat import FlatFile, in_temporary_file

Data = Mapping[Source, Reader]

# The strips that are under way, and the holes that they leave in the heap, take up to this many times one of them.
_STRIPS_IN_BUDGET = 32
_SMALLEST_STRIP = 1 << 16
# Work that fails for want of the GPU's memory is tried again in less, down to this.
_LEAST_ROOM = 1 << 14

# For each kind of device.
_ROOMS = {name: memory.Room() for name in ("cpu", "gpu")}
_holds_room = ContextVar("holds room", default=False)


def data_for(cutout: Cutout, data: Data) -> dict[Source, Reader]:
    """Gives readers for a cutout's sources from those of the whole graph."""
    pairs = zip(sources(cutout.root), cutout.reads, strict=True)
    return {node: Cropped(data[old], box) if old in data else InMemory(old.data[box]) for node, (old, box) in pairs}


class Executor(NamedTuple):
    """Plans graphs for one device and runs them. A command, a batch, a pipe, a cluster and Python all use it."""

    engine: Engine
    threads: int
    timings: Timings
    most_room: int | None = None
    """The most bytes that it may hold on the GPU, after work has failed for want of memory."""

    @property
    def backend(self) -> Backend:
        return self.engine.backend

    @property
    def strip_bytes(self) -> int:
        """Gives what a strip may read and write: the back end's own size, or less where memory is short."""
        size, asked = self.backend.strip_bytes, memory.asked()
        size = size if asked is None else min(size, max(asked // _STRIPS_IN_BUDGET, _SMALLEST_STRIP))
        return size if self.most_room is None else min(size, self.most_room // 2)

    def run(self, root: Node, data: Data, writer: Writer, *, may_group: bool = True) -> None:
        """Computes a graph from the readers of its sources, into a writer."""
        heap.keep_freed_strips()
        if self.engine.trouble:
            data = {source: self._on_host(reader) for source, reader in data.items()}
        self.execute(self.planned(root, data, Target.of(writer), may_group=may_group), data, writer)

    def planned(self, root: Node, data: Data, target: Target, *, may_group: bool = True) -> Plan:
        """Gives the plan by which it would run a graph now."""
        size, strip = touched_bytes(root), self.strip_bytes
        # For a small picture, finding out that it needs no phases and no cuts would take longer than filtering it.
        is_small = size <= (strip if self.threads == 1 else strip // 8)
        if is_small and (plan := _as_one_task(root, target.layout, self.backend.name)):
            return plan
        from imgpipe.plan.compile import compiled

        inputs = tuple((source, Access.of(data[source])) for source in sources(root) if source in data)
        return compiled(root, inputs, target, self._limits(root)._replace(may_group=may_group))

    def _limits(self, root: Node) -> Limits:
        """Gives what a plan for this graph may use of the device and the memory now."""
        from imgpipe.plan import blocks
        from imgpipe.plan.compile import array_nodes

        backend, budget = self.backend, memory.budget()
        wanted = max(map(blocks.least_claim, array_nodes(root)), default=0)
        room = _ROOMS[backend.name].size(lambda: backend.room_for_arrays(wanted))
        room = room if self.most_room is None else min(room, self.most_room)
        return Limits(
            device=backend.name,
            threads=self.threads,
            strip=self.strip_bytes,
            strips_at_once=backend.strips_at_once,
            memory=_roughly(max(budget - _STRIPS_IN_BUDGET // 2 * self.strip_bytes, 0)),
            room=max(_roughly(room), min(wanted, room)),
            may_use_cpu=self.engine.may_use_cpu,
            longest_task=backend.longest_task,
            held_by=None if backend.memory is None else backend.memory.held_bytes,
        )

    def execute(self, plan: Plan, data: Data, writer: Writer) -> None:
        """Runs a plan's phases. Each store is let go once no later phase reads it."""
        if len(plan.phases) == 1 and not plan.room:
            self._run_phase(plan.phases[0], dict(data), writer)
            return
        notes.repeat(plan.notes)
        known, long = dict(data), [phase for phase in plan.phases if _reports_progress(phase)]
        with self._with_room(plan):
            for index, phase in enumerate(plan.phases):
                with progress.as_share(long.index(phase), len(long)) if phase in long else contextlib.nullcontext():
                    if phase.result is None:
                        self._run_phase(phase, known, writer)
                    else:
                        known[phase.result] = self._stored(phase, known)
                needed = {source for later in plan.phases[index + 1 :] for source in sources(later.node)}
                known = {source: reader for source, reader in known.items() if source in needed}

    @contextlib.contextmanager
    def _with_room(self, plan: Plan) -> Iterator[None]:
        """Waits until the plans that other threads run have left room for this one."""
        if _holds_room.get():
            yield
            return
        memory.claim("plan", plan.room if self.backend.name == CPU else plan.memory)
        with _ROOMS[self.backend.name].taken(plan.room):
            token = _holds_room.set(True)
            try:
                yield
            finally:
                _holds_room.reset(token)

    def on_demand(self, phase: Phase, data: Data) -> Reader:
        """Gives the reader of a phase that is computed as it is asked for."""
        from imgpipe.run.gathering import Gathered

        return Gathered(phase.node, data, self.engine)

    def _stored(self, phase: Phase, data: dict[Source, Reader]) -> Reader:
        """Runs a phase into its store. If the GPU fails, it is planned anew, into a store on the host."""
        if phase.way is Way.WARP:
            return self.on_demand(phase, data)
        try:
            store = self._new_store(phase)
            self._run_phase(phase, data, store)
        except CannotRun as error:
            store, again = None, self._after(error, phase.node)
        if store is None:  # by now the error has let go of the arrays of the failed work
            store = self._new_store(phase._replace(place=Place.FILE if phase.place is Place.GPU else phase.place))
            again.run(phase.node, data, store)
        return store

    def _new_store(self, phase: Phase) -> InMemory | FlatFile:
        shape, dtype = phase.node.shape, phase.node.dtype
        if phase.place is Place.GPU:
            return InMemory(self.engine.gpu_memory().empty(shape, dtype, phase.layout))
        if phase.place is Place.MEMORY:
            return InMemory(layouts.empty(shape, dtype, phase.layout))
        return in_temporary_file(shape, dtype, phase.layout)

    def _run_phase(self, phase: Phase, data: dict[Source, Reader], writer: Writer) -> None:
        """Runs a phase's tasks. A reader in `data` may be replaced by one that keeps what it has decoded."""
        for source, levels in phase.scans:
            data[source] = scans.for_scan(data[source], levels)
        if writer.empty is not None:
            self.engine.gpu()  # a writer on the GPU cannot go on once that has been left
        if phase.device == CPU and self.engine.has_gpu:
            data = {source: self._on_host(reader) for source, reader in data.items()}
        if phase.way is Way.IN_STORES:
            schedule = phase.node.schedule
            assert isinstance(schedule, Whole) and schedule.on_stored
            with self.timings.timed("compute"):
                device = HostArrays(Cpu(), next(phase.node.details(), ""), self.threads)
                inputs = (data[source] for inner in phase.node.inputs for source in sources(inner))
                schedule.on_stored(device, writer, *inputs, self.strip_bytes)
            return
        writer = Carried(phase.node, writer) if phase.way is Way.CARRY else writer
        workers = min(self.threads, phase.task_count, phase.at_once)
        # Large groups mostly wait for the GPU, so each may use all threads to read and write.
        each = self if phase.way is Way.PLANS or workers == 1 else self._replace(threads=self.threads // workers)
        task = functools.partial(each.run_task, phase, data=data, writer=writer)
        for_each(task, range(phase.task_count), workers, on_failure=writer.abandon)

    def run_task(self, phase: Phase, number: int, data: Data, writer: Writer) -> None:
        """Computes one task of a phase. One that goes to the output is planned anew if the GPU fails."""
        assert phase.cutting is not None
        cutout, again = phase.cutting.cutout(number), self
        with progress.as_share(number, phase.task_count):
            if phase.way is not Way.PLANS:
                try:
                    return self._compute(phase, cutout, data, writer)
                except CannotRun as error:
                    if phase.result is not None or writer.empty is not None:
                        raise
                    again = self._after(error, cutout.root)._replace(threads=1)
            # The tasks of a shared plan are parts, which may have groups of their own.
            may_group = phase.way is not Way.PLANS or phase.device == ANY_DEVICE
            again.run(cutout.root, data_for(cutout, data), Placed(writer, cutout.box), may_group=may_group)

    def _compute(self, phase: Phase, cutout: Cutout, data: Data, writer: Writer) -> None:
        """Reads a task's inputs, runs its graph on the phase's device, and writes its values."""
        node = writer.prepared(cutout.root) if isinstance(writer, Carried) else cutout.root
        backend = Cpu() if phase.device == CPU else self.engine.gpu()
        with backend.workspace() as workspace:
            with self.timings.timed("read"):
                inputs = [data[n].read(box, workspace.empty) if n in data else n.data[box] for n, box in cutout.reads]
            room = writer.room(cutout.box)
            own = backend.memory if writer.works_in_place and backend.memory else workspace
            out = (writer.empty or own.empty)(node.shape, node.dtype, writer.layout) if room is None else room
            with self.timings.timed("compute"):
                workspace.run(node, inputs, out, self.threads)
            if room is None:
                with self.timings.timed("compute" if writer.works_in_place else "write"):
                    writer.write(cutout.box, out)

    def _after(self, error: CannotRun, root: Node) -> "Executor":
        """Gives the executor for work that has failed on the GPU: one with less room, or at last one on the CPU."""
        room = min(self.most_room or touched_bytes(root), touched_bytes(root)) // 2
        if isinstance(error, OutOfMemory) and not self.engine.trouble and room >= _LEAST_ROOM:
            return self._replace(most_room=room)
        self.engine.leave_gpu(error)
        return self._replace(most_room=None)

    def _on_host(self, reader: Reader) -> Reader:
        """Gives a reader of the same values that brings them to the host."""
        return reader if reader.is_on_host else Mapped(reader, reader.dtype, self.engine.on_host)


@cache.kept
def _as_one_task(root: Node, layout: str, device: str) -> Plan | None:
    """Gives the plan of a graph that fits a strip, if that can run whole with no look at the room that there is."""
    is_plain = not any(isinstance(node.schedule, Whole) for node in ordered(root)) and not skips_much(root)
    if not is_plain or table_entries(root) > MOST_TABLE_ENTRIES // 16:
        return None
    return Plan((Phase(root, None, Place.OUTPUT, layout, Way.TASKS, device, Cutting(Cutout.of(root))),))


def _reports_progress(phase: Phase) -> bool:
    """Tells whether a phase has array functions, which report their progress."""
    from imgpipe.plan.compile import array_nodes

    return bool(array_nodes(phase.node))


def _roughly(size: int) -> int:
    """Rounds down to four leading bits, so that plans are not compiled anew whenever the free memory changes."""
    dropped = max(size.bit_length() - 4, 0)
    return size >> dropped << dropped
