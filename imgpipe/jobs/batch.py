"""A job over many inputs: checks them, chooses the device, skips what is done, and spreads the rest."""

import contextlib
import os
from typing import NamedTuple

from imgpipe.backends.choice import USEFUL_THREADS, Choice, choose, cuda_started, is_exact
from imgpipe.errors import ImgpipeError, UsageError
from imgpipe.io import formats
from imgpipe.io.atomic import clear_leftovers
from imgpipe.io.destination import Item
from imgpipe.io.inputs import STDIN
from imgpipe.io.outputs import file_id
from imgpipe.jobs import listing, pools
from imgpipe.jobs.pools import Outcomes
from imgpipe.jobs.preflight import check_names
from imgpipe.jobs.record import Record, settings_digest
from imgpipe.jobs.single import Job, Outcome, Runner

_PROBED = 8


class BatchOptions(NamedTuple):
    device: str
    jobs: int
    resume: bool = False
    fail_fast: bool = False
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    preview: str | None = None


class Batch:
    """`items` are those still to do, and `skipped` counts those that were done already."""

    def __init__(self, job: Job, items: list[Item], options: BatchOptions) -> None:
        if job.write.target is None and (options.resume or options.scheduler):
            raise UsageError(f"{'--resume' if options.resume else '--scheduler'} needs files to write; add -o DIR/")
        self._options = options
        # Only an input in or linked into the output folder can be at risk, and then that folder exists.
        at_risk = job.write.target is not None and os.path.exists(job.write.target)
        self.runner = Runner(job, {found for item in items if at_risk and (found := file_id(item.path))})
        if job.write.template is not None:
            check_names(self.runner, items)
        self.choice, exact = self._choose(items)
        self.items = listing.shard(items, *options.shard) if options.shard else items
        self.skipped = 0
        self._record = None
        if job.write.target is not None:
            self._folder = job.write.target if job.write.template else os.path.dirname(job.write.target) or "."
            self._record = Record(
                self._folder, settings_digest(job, "" if exact else self.choice.device), options.shard
            )
        if self._record and options.resume:
            done, count = self._record.finished(), len(self.items)
            self.items = [item for item in self.items if os.path.abspath(item.path) not in done]
            self.skipped = count - len(self.items)

    def _choose(self, items: list[Item]) -> tuple[Choice, bool]:
        """Judges by the first good input and the size of all, so a resumed run chooses as the first one did."""
        options, causes = self._options, []
        files = [item for item in items if item.path != STDIN and os.path.isfile(item.path)]
        for item in files[:_PROBED]:
            try:
                with self.runner.planned(item) as plan:
                    root = plan.composed.root
            except (ImgpipeError, OSError) as error:
                causes.append((error, str(error).removeprefix(item.path)))
                continue
            shards = options.shard[1] if options.shard else 1
            scale = sum(os.path.getsize(each.path) for each in files) / os.path.getsize(item.path) / shards
            return choose(options.device, root, options.jobs, -(-len(files) // shards), scale), is_exact(root)
        if causes and all(isinstance(error, UsageError) and cause == causes[0][1] for error, cause in causes):
            raise causes[0][0]  # the options are at fault, not the files
        forced = options.device != "auto"
        return Choice(
            options.device if forced else "cpu", "it was asked for" if forced else "no input could be judged", forced
        ), False

    def run(self) -> Outcomes:
        if self._record and self._options.resume:
            clear_leftovers(self._folder)
        try:
            with contextlib.closing(self._outcomes()) as outcomes:
                for outcome in outcomes:
                    if self._record and not outcome.status:
                        self._record.add(outcome)
                    yield outcome
                    if outcome.status and self._options.fail_fast:
                        return
        finally:
            if self._record:
                self._record.close()

    def _outcomes(self) -> Outcomes:
        options, runner, items = self._options, self.runner, self.items
        while options.preview and items:
            outcome, items = (
                runner.run(items[0], lambda plan: self.choice.backend(), options.jobs, options.preview),
                items[1:],
            )
            yield outcome
            if not outcome.status:
                break
        if options.scheduler:
            from imgpipe.jobs.cluster import on_cluster

            yield from on_cluster(options.scheduler, runner.job, self.choice, items, options.fail_fast)
            return
        backend = self.choice.backend()
        workers = min(options.jobs, len(items)) if runner.job.write.target is not None else 1

        def work(item: Item) -> Outcome:
            return runner.run(item, lambda plan: backend, options.jobs // max(workers, 1))

        if workers <= 1:
            yield from map(work, items)
        elif cuda_started() or any(item.path == STDIN for item in items):  # CUDA does not survive a fork
            decodes = formats.BY_NAME.get(formats.extension(items[0].path), formats.RAW).picture
            yield from pools.in_threads(
                work, items, workers if decodes else min(workers, USEFUL_THREADS), options.fail_fast
            )
        else:
            yield from pools.in_processes(work, items, workers, options.fail_fast)
