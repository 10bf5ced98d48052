"""Runs a job on Dask workers that share this machine's file system. Paths travel, not pixels."""

import contextlib
import functools
import logging
import os
import pickle
import pkgutil
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import imgpipe
from imgpipe.backends.choice import Workload
from imgpipe.jobs.cluster_worker import Order, SharedInput, run_bundle, run_part, state_of
from imgpipe.jobs.listing import Item, bundles
from imgpipe.jobs.outcome import Outcome
from imgpipe.jobs.parts import NotShared, Parted
from imgpipe.jobs.preparing import Job, Prepared, workload_of
from imgpipe.jobs.single import Runner
from imgpipe.jobs.staging import Done, Task
from imgpipe.machine import tasks
from imgpipe.messages import notes
from imgpipe.messages.errors import ImgpipeError
from imgpipe.messages.notes import Note, note
from imgpipe.plan import sharing
from imgpipe.run.timings import Timings
from imgpipe.storage.atomic import NewFile

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 120
_POLL_SECONDS = 0.5
# While no task ends, the workers are asked this often what they do. After this many idle answers, the job is stuck.
_QUIET_SECONDS, _MOST_STALLS = 3, 4
# The kind of the notes that say that work was not shared.
_ONE_WORKER = "one worker"
# Phases that one worker does alone get a note if they are more than this share of the work.
_NOTABLE_SHARE = 0.05


def on_cluster(
    address: str, runner: Runner, order: Order, items: list[Item], fail_fast: bool
) -> Generator[Outcome, None, None]:
    """Runs inputs on the workers of the scheduler at `address`, and yields the outcome of each."""
    try:
        import distributed
    except ImportError:
        raise ImgpipeError("--scheduler needs Dask; pip install 'imgpipe[cluster]'") from None
    # Dask logs tracebacks from its own threads for what is reported here in a line.
    logging.disable()
    warnings.filterwarnings("ignore", module="distributed")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except Exception:
        raise ImgpipeError(
            f"cannot reach a scheduler at {address}; check the address, and that dask scheduler runs"
        ) from None
    try:
        yield from _run(
            _Workers(client, address),
            runner,
            order._replace(job=_for_workers(order.job), folder=os.getcwd()),
            items,
            fail_fast,
        )
    except ImgpipeError:
        raise
    except Exception as error:
        raise _diagnosis(client, address, error) from None
    finally:
        with contextlib.suppress(Exception):
            client.close(timeout=_CONNECT_SECONDS)


def _check_versions(client: Any) -> None:
    """Refuses workers that lack this version of imgpipe. It asks with a function that every Python has."""
    for address, theirs in client.run(pkgutil.resolve_name, "imgpipe:__version__", on_error="return").items():
        if theirs != imgpipe.__version__:
            has = f"imgpipe {theirs}" if isinstance(theirs, str) else "no imgpipe"
            raise ImgpipeError(f"the worker at {address} has {has}; install {imgpipe.__version__} everywhere")


def _diagnosis(client: Any, address: str, error: Exception) -> ImgpipeError:
    """Finds the cause behind an error from Dask. A lost scheduler and mixed versions each show as many errors."""
    try:
        found = client.get_versions()
        _check_versions(client)
    except ImgpipeError as mismatch:
        return mismatch
    except Exception:
        return ImgpipeError(f"lost the scheduler at {address}; run again with --resume")
    machines = [each["packages"] for each in (found["client"], found["scheduler"], *found["workers"].values())]
    if mixed := [name for name in ("python", "dask", "distributed") if len({each[name] for each in machines}) > 1]:
        return ImgpipeError(f"the cluster has several versions of {' and '.join(mixed)}; install one everywhere")
    cause = " ".join(str(error).split())[:200]
    return ImgpipeError(f"the cluster failed ({type(error).__name__}: {cause}); see its logs")


def _for_workers(job: Job) -> Job:
    """Gives the job with what workers cannot know: the user's umask, and for --no-clobber the time of its start."""
    umask = os.umask(0)
    os.umask(umask)
    if not job.write.no_clobber:
        return job._replace(umask=umask)
    # The file system's clock is the one that stamps the outputs.
    beside = os.path.join(job.write.target or "", "clock") if job.write.template else job.write.target or ""
    with contextlib.closing(NewFile(beside)) as clock:
        return job._replace(umask=umask, started_ns=os.fstat(clock.stream.fileno()).st_ctime_ns)


class _Workers:
    """Hands tasks to a scheduler's workers, which come and go, and notices when none is left at work."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address, self._threads = client, address, dict[str, int]()
        self._asked, self._last_seen = 0.0, time.monotonic()
        self._quiet_since, self._stalls = time.monotonic(), 0

    def slots(self) -> int:
        """Counts the threads of all workers. It checks new workers' versions, and fails if there is none for long."""
        if time.monotonic() > self._asked + _POLL_SECONDS:
            before, self._threads, self._asked = self._threads, self._client.nthreads(), time.monotonic()
            self._last_seen = self._asked if self._threads else self._last_seen
            if self._threads.keys() - before.keys():
                _check_versions(self._client)
        if self._asked > self._last_seen + _WORKER_SECONDS:
            raise ImgpipeError(
                f"the scheduler has had no worker for {_WORKER_SECONDS} s; start dask worker, then use --resume"
            )
        return sum(self._threads.values())

    def _refuse_stall(self) -> None:
        """Fails if no worker is at work, and some stay paused. Dask would wait for those, and their tasks, for ever."""
        if time.monotonic() < self._quiet_since + _QUIET_SECONDS:
            return
        answers = self._client.run(state_of, on_error="ignore")
        paused = [address for address, (is_paused, _) in answers.items() if is_paused]
        is_stalled = paused and not any(is_at_work for _, is_at_work in answers.values())
        self._quiet_since, self._stalls = time.monotonic(), self._stalls + 1 if is_stalled else 0
        if self._stalls >= _MOST_STALLS:
            raise ImgpipeError(
                f"no worker is running, and Dask has paused the one at {paused[0]} for lack of memory; "
                "start workers with a higher --memory-limit, then use --resume"
            )

    def each_result(self, work: Callable[[bytes], bytes], wanted: list[Task]) -> Iterator[tuple[Task, Done]]:
        """Runs parts on the workers, and yields each with its report. Dask gives a dead worker's parts to another."""
        from distributed import KilledWorker

        try:
            for task, future in self.each_done(work, map(pickle.dumps, wanted)):
                yield pickle.loads(task), pickle.loads(future.result())
        except KilledWorker:
            raise ImgpipeError("workers died on one of its parts; give them more memory") from None
        except ImgpipeError:
            raise
        except Exception as error:
            raise _diagnosis(self._client, self._address, error) from None

    def each_done(
        self, work: Callable[[bytes], bytes], packed: Iterable[bytes], tasks_a_slot: int = 2
    ) -> Iterator[tuple[bytes, Any]]:
        """Runs packed tasks, and yields each with its future once it is done. Few are under way for each slot."""

        def room() -> int:
            slots = self.slots()
            self._refuse_stall()
            return max(slots, 1) * tasks_a_slot

        for done in tasks.submit_all(self._client.get_executor(pure=False), work, packed, room):
            self._quiet_since, self._stalls = time.monotonic(), 0
            yield done


def _run(
    workers: _Workers, runner: Runner, order: Order, items: list[Item], fail_fast: bool
) -> Generator[Outcome, None, None]:
    """Shares out the parts of inputs that are worth it, and then hands the other inputs to the workers whole."""
    from distributed import KilledWorker

    while not (cores := workers.slots()):
        time.sleep(_POLL_SECONDS)
    packed_order = pickle.dumps(order._replace(cores=cores))
    remarks: dict[Item, tuple[Note, ...]] = {}
    for item in items if _may_be_worth_sharing(order.workload, len(items), cores) else ():
        outcome = runner.attempt(item, functools.partial(_shared, runner, workers, packed_order))
        if outcome.status or outcome.outputs:
            items = [each for each in items if each is not item]
            yield outcome
        else:
            remarks[item] = tuple(each for each in outcome.notes if each.kind == _ONE_WORKER)
    work = functools.partial(run_bundle, imgpipe.__version__, packed_order)
    packed = (pickle.dumps(bundle) for bundle, _ in bundles(items, cores, one_by_one=fail_fast))
    for bundle, future in workers.each_done(work, packed, tasks_a_slot=1 if fail_fast else 2):
        try:
            for outcome in pickle.loads(future.result()):
                yield outcome._replace(notes=outcome.notes + remarks.get(outcome.item, ()))
        except KilledWorker:
            for item in pickle.loads(bundle):
                yield Outcome(item, status=1, error=f"{item.path}: workers died on it; give them more memory")


def _may_be_worth_sharing(work: Workload, inputs: int, slots: int) -> bool:
    """Tells whether to try cutting inputs into parts.

    Many inputs keep the workers busy by themselves, unless each has enough parts for that too.
    """
    each = sharing.parts_wanted(work.filter_seconds / work.inputs, work.moved_bytes / work.inputs)
    return inputs < 2 * slots or each >= 8 * slots


def _shared(runner: Runner, workers: _Workers, packed_order: bytes, prepared: Prepared, timings: Timings) -> Outcome:
    """Writes one input in parts, on all workers. An outcome with no outputs means that one worker is to do it all."""
    work = workload_of(prepared)
    if sharing.parts_wanted(work.filter_seconds, work.moved_bytes) == 1:
        return Outcome(prepared.item)

    def run(folder: str, wanted: list[Task], report: Callable[[Task, Done], None]) -> None:
        packed_input = pickle.dumps(SharedInput(prepared.item, prepared.source.findings, folder))
        do_part = functools.partial(run_part, imgpipe.__version__, packed_order, packed_input)
        with timings.waiting():
            for task, done in workers.each_result(do_part, wanted):
                timings.add(done.seconds)
                report(task, done)

    files = runner.guard.check(prepared, None)
    notes.enforce()
    try:
        parted = Parted(runner.job, prepared)
        outcome = parted.written(runner.guard, files, run)
    except NotShared as reason:
        note(_ONE_WORKER, f"one worker did all of it, since {reason}")
        return Outcome(prepared.item)
    if parted.undivided_share() > _NOTABLE_SHARE:
        note(_ONE_WORKER, "one worker did a step that needs the whole input at once; the others were shared")
    return outcome
