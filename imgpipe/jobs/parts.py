"""Writes one large input part by part, so that several workers can share it and an interruption loses little."""

import contextlib
import os
from collections.abc import Callable

from imgpipe.formats.shared.base import STDIN
from imgpipe.graph.types import Y
from imgpipe.graph.values import Source
from imgpipe.jobs import pyramid
from imgpipe.jobs.digests import parts_digest
from imgpipe.jobs.outcome import Outcome, outcome_of
from imgpipe.jobs.outputs import Outputs, check_room
from imgpipe.jobs.preparing import Job, Prepared, graph_of
from imgpipe.jobs.publishing import Publication
from imgpipe.jobs.safety import Files, Guard
from imgpipe.jobs.shared_outputs import SharedOutputs, staged_names
from imgpipe.jobs.staging import Done, Staging, Taken, Task
from imgpipe.machine import memory, termination
from imgpipe.machine.tasks import for_each
from imgpipe.messages import notes, progress
from imgpipe.messages.errors import ImgpipeError, counted
from imgpipe.plan.compile import GROUPS_AT_ONCE
from imgpipe.plan.model import Access, Place, Way
from imgpipe.plan.sharing import shared, worth
from imgpipe.run.executor import Executor
from imgpipe.storage.atomic import open_private
from imgpipe.storage.boxes import Reader
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.receipts import Receipts

# Does tasks on the staged files in a folder, and reports each as it is done.
RunTasks = Callable[[str, list[Task], Callable[[Task, Done], None]], None]


class NotShared(ImgpipeError):
    """Says why an input cannot be written in parts, and has to be done in one piece."""


def _obstacle(job: Job, prepared: Prepared) -> str | None:
    """Gives the reason why an input cannot be written in parts, if its files or its kind of result show one."""
    destination = prepared.destination
    if not destination.pieces or prepared.composed.table is not None:
        return "a table is made in one piece"
    if not destination.format.takes_parts or job.write.streamed or destination.of_frames:
        return "only one Zarr, raw or .npy output can be written in parts"
    if prepared.item.is_collected or prepared.source.values.arriving or STDIN in prepared.item.paths:
        return "its frames come one after another"
    return None


class Parted:
    """Holds one input and the plan by which workers share it. Each process that works on the input has its own.

    The parts run in *rounds*, one after another: a round for each phase, and then any for a pyramid's smaller scales.
    """

    def __init__(self, job: Job, prepared: Prepared) -> None:
        if reason := _obstacle(job, prepared):
            raise NotShared(reason)
        self._job, self._prepared = job, prepared
        root, self._given = graph_of(prepared.composed, prepared.source).bound(prepared.source.values)
        destination = prepared.destination
        inputs = {source: Access.of(reader) for source, reader in self._given.items()}
        self.shared = shared(root, inputs, destination.format.rows_a_part(destination.each))
        if all(phase.task_count <= 1 for phase in self.shared.phases):
            raise NotShared("it has to be read or computed in one piece")
        self._stores = {
            phase.result: (f"step-{number}", Geometry.of(phase.node.shape, phase.node.dtype, phase.layout))
            for number, phase in enumerate(self.shared.phases)
            if phase.result and phase.place is Place.FILE
        }
        self._last_scale: int | None = None
        self._halving_rounds: list[pyramid.Round] = []
        if destination.each.options.pyramid and (cutting := self.shared.phases[-1].cutting):
            self._last_scale = pyramid.last_scale_of_parts(destination.each.shape, cutting.length(Y))
            self._halving_rounds = list(pyramid.later_rounds(destination.each.shape, self._last_scale))

    def do(self, task: Task, folder: str, executor: Executor) -> Done:
        """Computes one part into the staged files in `folder`, and reports on it once its bytes are on the disk."""
        with memory.limited(self._job.memory), notes.gathered() as noted, contextlib.ExitStack() as stack:
            receipts, device = Receipts(folder), ""
            if task.round < len(self.shared.phases):
                self._compute(task, receipts, self._data(receipts, executor, stack), executor)
                device = executor.backend.name
            else:
                self._halve(task, receipts, executor)
        return Done(tuple(noted), device, receipts=receipts.synced())

    def _data(self, receipts: Receipts, executor: Executor, stack: contextlib.ExitStack) -> dict[Source, Reader]:
        """Gives the readers of the inputs and of all phases' values.

        Stores are opened for each task, since NFS shows another machine's writes only after that.
        """
        data = dict(self._given)
        for source, (name, geometry) in self._stores.items():
            file = receipts.file(name, os.path.join(receipts.folder, name))
            stack.enter_context(file.stream)
            data[source] = FlatFile(file, geometry)
        for phase in self.shared.phases:
            if phase.result and phase.way is Way.WARP:
                data[phase.result] = executor.on_demand(phase, data)
        return data

    def _compute(self, task: Task, receipts: Receipts, data: dict[Source, Reader], executor: Executor) -> None:
        """Computes a part of a phase, into the phase's store or else into the outputs."""
        phase = self.shared.phases[task.round]
        if phase.result:
            store = data[phase.result]
            assert isinstance(store, FlatFile)
            executor.run_task(phase, task.part, data, store)
            return
        with SharedOutputs(self._prepared.destination, receipts, self._last_scale) as outputs:
            outputs.join(self._job.write, executor.threads)
            executor.run_task(phase, task.part, data, outputs)

    def _halve(self, task: Task, receipts: Receipts, executor: Executor) -> None:
        """Makes a part of those scales of a pyramid whose chunks the image's own parts would have shared."""
        first, last, boxes = self._halving_rounds[task.round - len(self.shared.phases)]
        with SharedOutputs(self._prepared.destination, receipts, last) as outputs, executor.timings.timed("write"):
            outputs.join(self._job.write, executor.threads)
            outputs.go_on_from(first, boxes[task.part])

    def written(self, guard: Guard, files: Files, run: RunTasks) -> Outcome:
        """Leads the work: has `run` do the missing parts, and publishes. After a failure, parts stay for --resume."""
        if files.kept:
            raise NotShared("its output may only be confirmed")
        try:
            staging = Staging(self._prepared.destination.paths[0], self._job.umask)
        except Taken:
            raise NotShared("another run is writing the same output") from None
        with contextlib.closing(staging):
            try:
                self._prepare(staging, files.written)
                self._run_rounds(staging, run)
                outcome = self._published(guard, staging, files)
            except NotShared:
                staging.forget()
                raise
            except BaseException as error:
                if staging.done:
                    finished = counted(len(staging.done), "finished part")
                    error.add_note(f"--resume goes on from {finished}, kept in {staging.folder}")
                raise
            staging.forget()
            return outcome

    def _prepare(self, staging: Staging, outputs: list[str]) -> None:
        """Takes over an earlier run's parts, or starts anew. Then it makes whichever staged files are missing."""
        destination, stores = self._prepared.destination, self._stores.values()
        outline = [
            (each.node.shape, each.node.dtype.str, each.cutting and each.cutting.lengths) for each in self.shared.phases
        ]
        digest = parts_digest(self._job, self._prepared.item, outline)
        if not (self._job.resumes and staging.resumed(digest, outputs)):
            staging.start(digest)
            check_room(staging.files, destination.plain_bytes + sum(geometry.end for _, geometry in stores))
        if staging.is_published:
            return
        for name, geometry in stores:
            with open(os.path.join(staging.files, name), "ab", opener=open_private) as file:
                file.truncate(geometry.end)
        with SharedOutputs(destination, Receipts(staging.files)) as shared:
            shared.complete(self._job.write)

    def _run_rounds(self, staging: Staging, run: RunTasks) -> None:
        """Has `run` do the parts that are still missing, round by round, and logs each as it is done."""
        counts = [phase.task_count for phase in self.shared.phases] + [len(each.boxes) for each in self._halving_rounds]

        def report(task: Task, done: Done) -> None:
            staging.add(task, done)
            progress.report("parts", len(staging.done), sum(counts))
            notes.repeat(done.notes)
            notes.enforce()

        notes.repeat(note for done in staging.done.values() for note in done.notes)
        notes.enforce()
        for number, count in enumerate(() if staging.is_published else counts):
            tasks = [Task(number, part) for part in range(count)]
            run(staging.files, [task for task in tasks if task not in staging.done], report)

    def _published(self, guard: Guard, staging: Staging, files: Files) -> Outcome:
        """Finishes the staged outputs and publishes them, unless an earlier run got that far."""
        prepared, device = self._prepared, max((done.device for done in staging.done.values()), default="")
        frames = prepared.composed.root.shape.frames
        outcome = outcome_of(prepared, files, frames, device)
        if staging.is_published:
            return outcome
        staged = {path: os.path.join(staging.files, name) for path, name in staged_names(prepared.destination).items()}
        with Outputs(self._job.umask, staged) as outputs:
            outputs.open(prepared.destination, self._job.write, threads=1, encoder=None)
            outputs.finish(frames)
            publication = Publication(guard, prepared, files, outputs)
            stamps = {file.name: file.stamp for file in outputs.files}
            with termination.postponed():  # a part is lost if only some of its files are left
                changes = publication.publish()
                staging.mark_published([stamps.get(path) for path in files.written])
            return outcome._replace(changes=changes)

    def undivided_share(self) -> float:
        """Gives the share of the work that lies in rounds of only one part."""
        sizes = [(worth(phase.node), phase.task_count) for phase in self.shared.phases if phase.cutting]
        return sum(size for size, count in sizes if count == 1) / sum(size for size, _ in sizes)


def written_here(guard: Guard, prepared: Prepared, files: Files, executor: Executor) -> Outcome:
    """Writes an input in parts on this machine. It raises NotShared if the input has no parts."""
    parted = Parted(guard.job, prepared)

    def run(folder: str, tasks: list[Task], report: Callable[[Task, Done], None]) -> None:
        def work(task: Task) -> None:
            with progress.shown_by(None):
                done = parted.do(task, folder, executor)
            report(task, done)

        for_each(work, tasks, GROUPS_AT_ONCE if executor.engine.has_gpu else 1)

    return parted.written(guard, files, run)
