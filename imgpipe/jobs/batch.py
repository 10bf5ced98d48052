"""A job over many inputs: checks them, chooses the device, skips what is done, and spreads the rest."""

import contextlib
import os
import time
from collections.abc import Generator
from typing import NamedTuple

from imgpipe import heap, memory, notes, system, tasks
from imgpipe.backends.choice import Workload, cuda_started
from imgpipe.errors import ImgpipeError, UsageError
from imgpipe.formats import BY_NAME
from imgpipe.formats.base import STDIN, GpuCodec, extension
from imgpipe.jobs import listing
from imgpipe.jobs.devices import Device, Request, started
from imgpipe.jobs.digests import settings_digest, stamp, work_digest
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outcome import Outcome
from imgpipe.jobs.planning import Job, workload_of
from imgpipe.jobs.preflight import NAMES_AN_INPUT, check_names, idle_options, refuse_taken_names
from imgpipe.jobs.safety import ids_read
from imgpipe.jobs.single import Runner, discard_old_parts
from imgpipe.storage.atomic import clear_leftovers, parts_folder

Outcomes = Generator[Outcome, None, None]

_PROBED = 8
# However few its inputs, a job looks among so many names for what killed runs have left.
_FEW_NAMES = 10_000


class BatchOptions(NamedTuple):
    request: Request
    jobs: int
    resume: bool = False
    fail_fast: bool = False
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    preview: str | None = None


def _without_own_outputs(job: Job, items: list[Item], options: BatchOptions) -> tuple[Job, list[Item]]:
    """A folder that takes its own outputs lists them as inputs the next time."""
    earlier = check_names(runner := Runner(job), items, options.preview, resuming=options.resume)
    if not earlier:
        return job, items
    doubtful = {
        os.path.realpath(item.path) for item, owner in earlier.items() if not runner.guard.is_result(item.path, owner)
    }
    return job._replace(doubtful=frozenset(doubtful)), [item for item in items if item not in earlier]


def _weight(item: Item) -> int:
    """A file's bytes, or 0 for a pipe. A Zarr has too many files to add up, so all weigh what a folder's entry does."""
    return max(os.path.getsize(item.path), 1) if os.path.isfile(item.path) or os.path.isdir(item.path) else 0


class Batch:
    """`items` are still to do, `skipped` counts those that were done already, and `device_seconds` times its start."""

    def __init__(self, job: Job, items: list[Item], options: BatchOptions) -> None:
        target = job.write.target
        if target is None and (options.resume or options.scheduler) and not job.gives_only_a_table:
            raise UsageError(f"{'--resume' if options.resume else '--scheduler'} needs files to write; add -o DIR/")
        self._options = options
        self._folder = target if job.write.template else target and (os.path.dirname(target) or ".")
        if self._folder and job.write.template:
            job, items = _without_own_outputs(job, items, options)
        if job.strict:
            job = job._replace(idle_options=idle_options(Runner(job), items))
        at_risk = any(path and os.path.exists(path) for path in (target, options.preview))
        self.runner = Runner(job, ids_read([path for item in items for path in item.paths]) if at_risk else ())
        self._workload = self._judge(items)
        self.choice = options.request.choice(self._workload, options.jobs)
        if self._folder:
            self.runner.keep_results_as(settings_digest(job, self._what_decides_bytes()))
        own_items = listing.shard(items, *options.shard) if options.shard else items
        self._beside_old_parts: list[str] = []
        self.items = self._unfinished(own_items)
        if at_risk and job.write.template and not (job.overwrite or job.write.no_clobber):
            refuse_taken_names(self.runner, self.items)
        self.skipped, self.device_seconds = len(own_items) - len(self.items), 0.0

    def _what_decides_bytes(self) -> str:
        """The device, unless the work is exact, and its codecs. A record holds only while these stay."""
        device = "cluster" if self._options.scheduler and not self.choice.forced else self.choice.device
        return ("" if self._workload.exact else device) + ("" if self.choice.codecs == "cpu" else " with its codecs")

    def _unfinished(self, items: list[Item]) -> list[Item]:
        if not (self._folder and self._options.resume):
            return items
        left, preview = [item for item in items if not self._is_done(item)], self._options.preview
        return items[:1] if not left and preview and not os.path.exists(preview) else left

    def _is_done(self, item: Item) -> bool:
        """Says whether an input's outputs are there, and still what this job would write."""
        work = work_digest(self.runner.job.settings, item, stamp(*item.paths))
        outputs = [] if STDIN in item.paths else self.runner.guard.record_for(item).finished_outputs(work, item.path)
        self._beside_old_parts += [path for path in outputs if os.path.isdir(parts_folder(path))]
        return bool(outputs)

    def _judge(self, items: list[Item]) -> Workload:
        """By the first good input and the size of all, so a resumed run chooses as the first one did."""
        causes, shards = [], self._options.shard[1] if self._options.shard else 1
        files = [(item, weight) for item in items if item.path != STDIN and (weight := _weight(item))]
        for item, own_weight in files[:_PROBED]:
            try:
                with notes.gathered(), self.runner.planned(item) as plan:
                    one = workload_of(plan)
            except (ImgpipeError, OSError) as error:
                causes.append((error, str(error).removeprefix(item.path)))
                continue
            scale = sum(weight for _, weight in files) / own_weight
            return one.scaled(scale / shards, len(files) / shards)
        if causes and all(isinstance(error, UsageError) and cause == causes[0][1] for error, cause in causes):
            raise causes[0][0]  # the options are at fault, not the files
        return Workload()

    def run(self) -> Outcomes:
        if self._folder and self._options.resume:
            clear_leftovers(self._folder, _FEW_NAMES + NAMES_AN_INPUT * (len(self.items) + self.skipped))
        discard_old_parts(self._beside_old_parts)
        with contextlib.closing(self._outcomes()) as outcomes:
            for outcome in outcomes:
                yield outcome
                if outcome.status and self._options.fail_fast:
                    return

    def _outcomes(self) -> Outcomes:
        options, items = self._options, self.items
        while options.preview and items:
            outcome = self.runner.run(items[0], lambda plan: self._started(), options.jobs, options.preview)
            items = items[1:]
            yield outcome
            if not outcome.status:
                break
        if options.scheduler:
            from imgpipe.jobs.cluster import on_cluster
            from imgpipe.jobs.workers import Order

            order = Order(self.runner.job, options.request, self._workload)
            yield from on_cluster(options.scheduler, self.runner, order, items, options.fail_fast)
        elif items:
            yield from self._here(items)

    def _started(self) -> Device:
        return started(self.choice, self._options.jobs)

    def _here(self, items: list[Item]) -> Outcomes:
        before = time.perf_counter()
        with notes.gathered() as starting:
            device = self._started()
        self.device_seconds = time.perf_counter() - before
        workers = (
            self._options.jobs if self.runner.job.write.target is not None or self.runner.job.gives_only_a_table else 1
        )
        if not self._workload.codec_seconds and cuda_started():
            workers = min(workers, device.engine.backend.strips_at_once)
        if device.codecs and self._workload.suits_gpu_codecs and self.runner.job.write.target is not None:
            # These threads mostly wait: one batch is decoded while another is encoded.
            batched = dict.fromkeys(item for item in items if BY_NAME.get(extension(item.path)) in device.codecs)
            yield from self._spread(list(batched), device, starting, 2 * GpuCodec.batch)
            items = [item for item in items if item not in batched]
        yield from self._spread(items, device, starting, workers)

    def _spread(self, items: list[Item], device: Device, starting: list[notes.Note], most_workers: int) -> Outcomes:
        options, workers = self._options, min(most_workers, len(items))

        def device_for(plan: object) -> Device:
            notes.repeat(starting)
            return device

        if workers <= 1:
            yield from self.runner.run_each(items, device_for, options.jobs)
            return
        from concurrent.futures import BrokenExecutor

        forks = system.CAN_FORK and not cuda_started() and all(item.path != STDIN for item in items)
        allowance = memory.Allowance(
            forks=forks, elsewhere=[each.memory.free_bytes() for each in device.codecs.values()]
        )

        def work(task: tuple[list[Item], float]) -> list[Outcome]:
            group, part_of_rest = task
            if forks:
                heap.keep_freed_pictures(allowance.limit // workers)
            # Large inputs and the last ones take the cores that would soon be idle.
            threads = max(options.jobs // workers, round(options.jobs * part_of_rest), 1)
            return list(self.runner.run_each(group, device_for, threads, allowance.share))

        groups = listing.groups(items, workers, one_by_one=options.fail_fast or not forks)
        ahead = workers if options.fail_fast else 2 * workers if forks else workers + 1
        try:
            with (tasks.processes if forks else tasks.threads)(work, workers) as (pool, run):
                for _, future in tasks.submit_all(pool, run, groups, lambda: ahead):
                    yield from future.result()
        except BrokenExecutor:
            raise ImgpipeError(
                "a worker was killed, perhaps for lack of memory; try fewer --jobs, with --resume"
            ) from None
