"""Runs a job over many inputs: checks them, chooses the device, skips what is done, and spreads the rest."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from imgpipe.backends.choice import FEWEST_FOR_OWNER, Workload, cuda_started
from imgpipe.formats import BY_NAME
from imgpipe.formats.shared.base import STDIN, GpuCodec, extension
from imgpipe.graph.types import ceil_div, spans
from imgpipe.jobs import listing
from imgpipe.jobs.devices import Request, Starter
from imgpipe.jobs.digests import settings_digest, stamp, work_digest
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outcome import Outcome
from imgpipe.jobs.preflight import NAMES_AN_INPUT, check_names, idle_options, refusals
from imgpipe.jobs.preparing import Job, workload_of
from imgpipe.jobs.publishing import discard_old_parts
from imgpipe.jobs.safety import ids_read
from imgpipe.jobs.single import Runner
from imgpipe.machine import cuda_driver, heap, memory, system, tasks
from imgpipe.messages import notes
from imgpipe.messages.errors import DataError, ImgpipeError, UsageError
from imgpipe.storage.atomic import clear_leftovers

if TYPE_CHECKING:
    from imgpipe.backends.cuda.owner import Owner

Outcomes = Generator[Outcome, None, None]
_Found = TypeVar("_Found")

# Looking up this many inputs in the record is worth a fork.
_LOOKUPS_A_WORKER = 300
# Workers are forked one after another. A few are always worth that, since the work may be far more than estimated.
_FORKING_SECONDS, _WORKERS_ALWAYS_WORTH = 4e-3, 4
# So many inputs are tried, at most, to find a good one by which to judge the work.
_PROBED = 8
# An input whose values and results have more bytes is no picture to hand from process to process.
_LARGEST_PICTURE = 1 << 27
# However few its inputs, a job looks among this many names for what killed runs have left.
_FEW_NAMES = 10_000


class BatchOptions(NamedTuple):
    """Holds the command's options that say how a batch is run, each under the name of its flag."""

    request: Request
    jobs: int
    """The number of cores to use."""
    resume: bool = False
    fail_fast: bool = False
    shard: tuple[int, int] | None = None
    """With --shard, this run's index from 0, and the number of shards."""
    scheduler: str | None = None
    preview: str | None = None
    explain: bool = False


def _is_empty(folder: str) -> bool:
    """Tells whether a folder is missing, or can be seen to have nothing in it."""
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _can_fork(items: list[Item]) -> bool:
    """Tells whether forked workers can take these inputs: not once CUDA has started here, and not stdin."""
    # A command that looked like one about a single file has started the driver in this process.
    has_cuda = cuda_started() or cuda_driver.start.cache_info().currsize
    return system.CAN_FORK and not has_cuda and all(item.path != STDIN for item in items)


class Batch:
    """Checks a job's inputs and chooses its device, and then runs the inputs when asked.

    `items` are the inputs still to do, and `skipped` counts those that were done already. `device_seconds` is the time
    that the device took to start.
    """

    def __init__(self, job: Job, items: list[Item], options: BatchOptions) -> None:
        target = job.write.target
        if target is None and (options.resume or options.scheduler) and not job.gives_only_a_table:
            raise UsageError(f"{'--resume' if options.resume else '--scheduler'} needs files to write; add -o DIR/")
        self._options, self._preview = options, options.preview
        self._workers = options.jobs if target is not None or job.gives_only_a_table else 1
        self._shards = options.shard[1] if options.shard else 1
        self._owner: Owner | None = None
        if options.request.device == "gpu":  # CUDA starts while the inputs are checked
            self._start_owner(items)
        self._folder = target if job.write.template else target and (os.path.dirname(target) or ".")
        is_fresh = bool(self._folder and job.write.template and _is_empty(self._folder))
        self.runner = Runner(job)
        self.runner.guard.is_fresh = is_fresh
        if self._folder and job.write.template:
            items = self._without_own_outputs(items)
        if job.strict:
            self.runner.amend(self.runner.job._replace(idle_options=idle_options(self.runner, items)))
        at_risk = any(path and os.path.exists(path) for path in (None if is_fresh else target, options.preview))
        if at_risk:
            self.runner.guard.protected = ids_read([path for item in items for path in item.paths])
        self._weights = {item: weight for item in items if item.path != STDIN and (weight := listing.weight(item))}
        self._workload = self._judge()
        self.choice = options.request.choice(self._workload, options.jobs)
        if self.choice.device == "gpu":
            self._start_owner(items)
        if self._folder:
            self.runner.amend(self.runner.job._replace(settings=settings_digest(job, self._what_decides_bytes())))
        own_items = listing.shard(items, *options.shard) if options.shard else items
        self._finished: list[str] = []
        self.items = self._unfinished(own_items)
        may_be_refused = at_risk and job.write.template and not (job.overwrite or job.write.no_clobber)
        if may_be_refused and (found := self._looked_up(functools.partial(refusals, self.runner), self.items)):
            raise DataError(f"{found[0]}\nnothing was written, for any input")
        self.skipped, self.device_seconds = len(own_items) - len(self.items), 0.0

    def _without_own_outputs(self, items: list[Item]) -> list[Item]:
        """Gives the inputs less the job's own earlier outputs, and refuses clashing names.

        A folder that takes its own outputs lists them as inputs the next time.
        """
        runner, options = self.runner, self._options
        earlier = check_names(runner, items, options.preview, resuming=options.resume)
        doubtful = [item.path for item, owner in earlier.items() if not runner.guard.is_result(item.path, owner)]
        runner.amend(runner.job._replace(doubtful=frozenset(map(os.path.realpath, doubtful))))
        return [item for item in items if item not in earlier]

    def _what_decides_bytes(self) -> str:
        """Names the device, unless the work is exact, and its codecs. A record holds only while these stay."""
        device = "cluster" if self._options.scheduler and not self.choice.forced else self.choice.device
        return ("" if self._workload.exact else device) + ("" if self.choice.codecs == "cpu" else " with its codecs")

    def _looked_up(self, look_up: Callable[[list[Item]], list[_Found]], items: list[Item]) -> list[_Found]:
        """Calls `look_up` on stretches of the inputs, and joins what it finds in order.

        Many go to several processes.
        """
        workers = memory.most_workers(min(self._workers, len(items) // _LOOKUPS_A_WORKER))
        if workers <= 1 or not _can_fork(items):
            return look_up(items)
        stretches = spans(len(items), ceil_div(len(items), workers))
        found = tasks.in_processes(lambda span: (span, look_up(items[slice(*span)])), stretches, workers, workers)
        return [each for _, own in sorted(found) for each in own]

    def _unfinished(self, items: list[Item]) -> list[Item]:
        """Gives the inputs that --resume cannot skip. If only the preview is missing, that is the first input."""
        if not (self._folder and self._options.resume):
            return items
        found = self._looked_up(lambda own: list(map(self._finished_outputs, own)), items)
        self._finished = [path for outputs in found for path in outputs]
        left, preview = [item for item, outputs in zip(items, found, strict=True) if not outputs], self._options.preview
        return items[:1] if not left and preview and not os.path.exists(preview) else left

    def _finished_outputs(self, item: Item) -> list[str]:
        """Lists an input's outputs, if they are there and still what this job would write."""
        work = work_digest(self.runner.job.settings, item, stamp(*item.paths))
        return [] if STDIN in item.paths else self.runner.guard.record_for(item).finished_outputs(work, item.path)

    def _judge(self) -> Workload:
        """Estimates the whole job's work, from the first good input and the size of all.

        Finished inputs count too, so a resumed run chooses its device as the first run did.
        """
        causes, shards, files = [], self._shards, list(self._weights.items())
        for item, own_weight in files[:_PROBED]:
            try:
                with notes.gathered(), self.runner.prepared(item) as prepared:
                    one = workload_of(prepared)
            except (ImgpipeError, OSError) as error:
                causes.append((error, str(error).removeprefix(item.path)))
                continue
            scale = sum(weight for _, weight in files) / own_weight
            return one.scaled(scale / shards, len(files) / shards)
        if causes and all(isinstance(error, UsageError) and cause == causes[0][1] for error, cause in causes):
            raise causes[0][0]  # the options are at fault, not the files
        return Workload()

    def run(self) -> Outcomes:
        """Runs the inputs, and yields the outcome of each. With --fail-fast, it stops at the first failure."""
        if self._folder and self._options.resume:
            clear_leftovers(self._folder, _FEW_NAMES + NAMES_AN_INPUT * (len(self.items) + self.skipped))
        discard_old_parts(self._finished)
        with contextlib.closing(self._outcomes()) as outcomes:
            for outcome in outcomes:
                yield outcome
                if outcome.status and self._options.fail_fast:
                    return

    def _outcomes(self) -> Outcomes:
        """Runs the inputs on a cluster, or else pictures through the GPU's owner and the rest in this process."""
        options, items = self._options, self.items
        if options.scheduler:
            from imgpipe.jobs.cluster import on_cluster
            from imgpipe.jobs.cluster_worker import Order

            items = yield from self._previewed(items, Starter(self.choice, options.jobs))
            order = Order(self.runner.job, options.request, self._workload)
            yield from on_cluster(options.scheduler, self.runner, order, items, options.fail_fast)
            return
        pictures = self._pictures(items)
        rest = [item for item in items if item not in pictures]
        if owner := self._owner:
            try:
                yield from self._through(owner, list(pictures))
            finally:
                owner.end(waits=bool(pictures and rest))
        yield from self._here(rest)

    def _previewed(self, items: list[Item], starter: Starter) -> Generator[Outcome, None, list[Item]]:
        """Runs inputs until one has given the preview, if that is still to draw, and gives the rest."""
        while self._preview and items:
            outcome = self.runner.run(items[0], starter, self._options.jobs, self._preview)
            items, self._preview = items[1:], self._preview if outcome.status else None
            yield outcome
        return items

    def _start_owner(self, items: list[Item]) -> None:
        """Starts the GPU's owner, a process of its own that holds CUDA, if workers could share the GPU through it."""
        options, is_many = self._options, len(items) >= FEWEST_FOR_OWNER * self._shards and self._workers > 1
        if is_many and _can_fork(items) and not (self._owner or options.scheduler or options.explain):
            from imgpipe.backends.cuda.owner import Owner

            self._owner = Owner()

    def _pictures(self, items: list[Item]) -> dict[Item, None]:
        """Gives the inputs that go through the GPU's owner. Threads are better at keeping large ones on the GPU."""
        if not self._owner or self.choice.codecs != "cpu":
            return {}
        most_weight = _LARGEST_PICTURE * sum(self._weights.values()) / max(self._workload.moved_bytes * self._shards, 1)
        small = [item for item in items if self._weights.get(item, 0) <= most_weight]
        is_preview_first = not self._preview or small[:1] == items[:1]
        return dict.fromkeys(small) if len(small) >= FEWEST_FOR_OWNER and is_preview_first else {}

    def _through(self, owner: "Owner", items: list[Item]) -> Outcomes:
        """Runs inputs in forked workers, which hand their tasks to the GPU's owner."""
        from imgpipe.backends.cuda.shared import OwnerLost, SharedGpu

        starter = Starter(self.choice, 1, lambda: SharedGpu(owner.door, self._workers))
        items = yield from self._previewed(items, starter)
        with contextlib.closing(self._spread(items, starter, self._workers)) as outcomes:
            for outcome in outcomes:
                if outcome.status and self.choice.forced:  # a fault of the GPU is told once, not for each input
                    starter.start()
                    if not owner.is_alive():
                        raise OwnerLost
                yield outcome

    def _here(self, items: list[Item]) -> Outcomes:
        """Runs inputs on a device that this process starts."""
        starter, workers = Starter(self.choice, self._options.jobs), self._workers
        if not (items := (yield from self._previewed(items, starter))):
            return
        before = time.perf_counter()
        device, _ = starter.start()
        self.device_seconds = time.perf_counter() - before
        if not self._workload.codec_seconds and cuda_started():
            workers = min(workers, device.engine.backend.strips_at_once)
        on_gpu = [each.memory.free_bytes() for each in device.codecs.values()]
        if device.codecs and self._workload.suits_gpu_codecs and self.runner.job.write.target is not None:
            # These threads mostly wait: one batch is decoded while another is encoded.
            batched = dict.fromkeys(item for item in items if BY_NAME.get(extension(item.path)) in device.codecs)
            yield from self._spread(list(batched), starter, 2 * GpuCodec.batch, on_gpu)
            items = [item for item in items if item not in batched]
        yield from self._spread(items, starter, workers, on_gpu)

    def _worth_forking(self) -> int:
        """Gives the most workers that each still save more time than their fork takes."""
        return max(round(math.sqrt(self._workload.seconds_on_cpu(1) / _FORKING_SECONDS)), _WORKERS_ALWAYS_WORTH)

    def _spread(self, items: list[Item], starter: Starter, most_workers: int, on_gpu: Iterable[int] = ()) -> Outcomes:
        """Runs inputs side by side. `on_gpu` has the free bytes of any GPU on which whole inputs are decoded."""
        options, forks = self._options, _can_fork(items)
        workers = memory.most_workers(min(most_workers, self._worth_forking() if forks else most_workers, len(items)))
        one_by_one = options.fail_fast  # after a failure nothing more may be written
        if workers <= 1:
            for bundle in ([item] for item in items) if one_by_one else [items]:
                yield from self.runner.run_each(bundle, starter, options.jobs)
            return
        allowance = memory.Allowance(forks=forks, elsewhere=on_gpu, workers=workers)

        def work(task: tuple[list[Item], float]) -> list[Outcome]:
            bundle, share_of_rest = task
            if forks:
                heap.keep_freed_pictures(allowance.limit // workers)
            # Large inputs and the last ones take the cores that would soon be idle.
            threads = max(options.jobs // workers, round(options.jobs * share_of_rest), 1)
            return list(self.runner.run_each(bundle, starter, threads, allowance.share))

        bundles = listing.bundles(items, workers, one_by_one=one_by_one or not forks, weigh=self._weights.get)
        ahead = workers if options.fail_fast else 2 * workers if forks else workers + 1
        spread = tasks.in_processes if forks else tasks.in_threads
        with contextlib.closing(spread(work, bundles, workers, ahead)) as done:
            for outcomes in done:
                yield from outcomes
