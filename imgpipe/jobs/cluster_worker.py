"""Runs a Dask worker's tasks: whole inputs, or parts of one.

All arguments but the version come pickled, since another version might not unpickle them.
"""

import contextlib
import functools
import os
import pickle
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import imgpipe
from imgpipe.backends.choice import Workload
from imgpipe.backends.cpu.arrays import KEPT
from imgpipe.graph.tables import Finding
from imgpipe.jobs.devices import Device, Request, started
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outcome import Member
from imgpipe.jobs.parts import NotShared, Parted
from imgpipe.jobs.preparing import Job
from imgpipe.jobs.single import Runner
from imgpipe.jobs.staging import Done, Task
from imgpipe.machine import heap, memory, system, tasks
from imgpipe.messages import notes
from imgpipe.messages.errors import ImgpipeError, describe
from imgpipe.messages.notes import Note
from imgpipe.run.executor import Executor
from imgpipe.run.timings import Timings

# Where Dask does not pause a worker, work keeps to the share of its limit at which it usually would.
_PAUSING_SHARE = 0.8
# However full a worker is, work is sized for this share of what it may hold.
_LEAST_SHARE = 1 / 8

_opening = threading.Lock()


class Order(NamedTuple):
    """Holds what a worker is told about a job. It chooses its device itself, from the `workload` and `cores`."""

    job: Job
    request: Request
    workload: Workload
    cores: int = 1
    """The number of threads in the whole cluster."""
    folder: str = ""
    """The user's current folder, which is not the worker's."""

    def rooted(self, path: str) -> str:
        """Gives a path of the user's as an absolute one, which holds on a worker."""
        # The extra "./" marks the paths to shorten again.
        return os.path.join(self.folder, ".", path)

    def shortened(self, text: str) -> str:
        """Turns the rooted paths in a text back into the paths that the user gave."""
        return text.replace(self.rooted(""), "")

    def rooted_item(self, item: Item) -> Item:
        return item._replace(path=self.rooted(item.path), later=tuple(map(self.rooted, item.later)))

    def shortened_notes(self, found: tuple[Note, ...]) -> tuple[Note, ...]:
        return tuple(Note(kind, self.shortened(text)) for kind, text in found)

    def runner(self) -> Runner:
        """Makes a runner of the job, with all its paths rooted."""
        job = self.job
        steps = tuple(step.with_paths(self.rooted) for step in job.steps)
        write = job.write._replace(target=job.write.target and self.rooted(job.write.target))
        lists, table = tuple(map(self.rooted, job.lists)), job.table and self.rooted(job.table)
        saved_psf = job.saved_psf and self.rooted(job.saved_psf)
        return Runner(job._replace(steps=steps, write=write, lists=lists, table=table, saved_psf=saved_psf))

    def device(self) -> Device:
        """Chooses and starts this worker's device."""
        choice = self.request.choice(self.workload._replace(is_on_cluster=True), self.cores)
        return started(choice, tasks.core_count())


class SharedInput(NamedTuple):
    """Holds what a worker is told about an input whose parts it shares with others."""

    item: Item
    findings: tuple[Finding, ...]
    """What the run that leads the job has found, so that no worker has to read the whole input for it."""
    folder: str
    """The folder of the staged files."""


def _check(version: str) -> None:
    """Refuses to work for another version of imgpipe."""
    if version != imgpipe.__version__:
        raise ImgpipeError(f"a worker has imgpipe {imgpipe.__version__}, not {version}; install one version everywhere")


@contextlib.contextmanager
def _within_memory_limit() -> Iterator[None]:
    """Sizes a task's work so that Dask does not pause its worker, and gives back memory before the worker idles."""
    from distributed import get_worker

    try:
        worker = get_worker()
    except ValueError:  # this is no worker's thread
        worker = None
    if worker is None or not worker.memory_manager.memory_limit:
        yield
        return
    most = int(worker.memory_manager.memory_limit * (worker.memory_manager.memory_pause_fraction or _PAUSING_SHARE))
    used = worker.monitor.get_process_memory
    try:
        with memory.bounded(lambda: max(most - used(), int(most * _LEAST_SHARE))):
            with _opening:
                allowance = _allowance_of(worker)
            with allowance.share():
                yield
    finally:
        if used() > most // 2:
            KEPT.clear()
            heap.give_back_freed()


@functools.lru_cache(maxsize=1)
def _allowance_of(worker: Any) -> memory.Allowance:
    """Gives the one allowance that all threads of a worker share."""
    return memory.Allowance()


def run_bundle(version: str, packed_order: bytes, packed_items: bytes) -> bytes:
    """Writes a bundle of whole inputs, and gives their outcomes, pickled."""
    _check(version)
    order: Order = pickle.loads(packed_order)
    runner = order.runner()

    system.allow_most_open_files()  # each thread has its inputs open in step
    items, outcomes = pickle.loads(packed_items), []
    each = runner.run_each(map(order.rooted_item, items), lambda _: order.device(), 1, _within_memory_limit)
    for item, done in zip(items, each, strict=True):
        shortened = done._replace(
            item=item,
            error=order.shortened(done.error),
            notes=order.shortened_notes(done.notes),
            outputs=tuple(map(order.shortened, done.outputs)),
            members=tuple(Member(order.shortened(path), n, order.shortened(error)) for path, n, error in done.members),
            changes=done.changes.with_paths(order.shortened),
        )
        outcomes.append(shortened)
    return pickle.dumps(outcomes)


def state_of(dask_worker: Any) -> tuple[bool, bool]:
    """Tells whether Dask has paused this worker, and whether it is at work on a task."""
    return dask_worker.status.name == "paused", dask_worker.state.executing_count > 0


def run_part(version: str, packed_order: bytes, packed_input: bytes, packed_task: bytes) -> bytes:
    """Computes one part, and gives its report, pickled."""
    _check(version)
    order: Order = pickle.loads(packed_order)
    folder, timings = pickle.loads(packed_input).folder, Timings()
    task: Task = pickle.loads(packed_task)
    if os.path.isdir(staging := os.path.dirname(folder)) and not os.access(staging, os.X_OK):
        raise NotShared("the workers run as another user, and unfinished output is for its owner alone")
    try:
        with _opening:
            parted = _opened(packed_order, packed_input)
        with notes.gathered() as starting:
            engine = order.device().engine
        with _within_memory_limit():
            done: Done = parted.do(task, folder, Executor(engine, 1, timings))
    except NotShared:
        raise
    except Exception as error:
        raise ImgpipeError(order.shortened(describe(error))) from None
    return pickle.dumps(done._replace(notes=order.shortened_notes((*starting, *done.notes)), seconds=timings.seconds()))


@functools.lru_cache(maxsize=1)
def _opened(packed_order: bytes, packed_input: bytes) -> Parted:
    """Opens and plans an input. The latest stays open, since opening it may take longer than a part does."""
    order: Order = pickle.loads(packed_order)
    runner, (item, findings, _) = order.runner(), pickle.loads(packed_input)
    # The run that leads the job gives the notes on its plan.
    with notes.gathered(), contextlib.ExitStack() as stack:
        prepared = stack.enter_context(runner.prepared(order.rooted_item(item), findings=findings))
        parted = Parted(runner.job, prepared)
        weakref.finalize(parted, stack.pop_all().close)
    return parted
