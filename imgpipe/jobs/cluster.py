"""Runs a batch on Dask workers that share this machine's file system. Paths travel, not pixels."""

import logging
import os
import time
from itertools import islice
from typing import Any

import imgpipe
from imgpipe.backends.choice import Choice
from imgpipe.errors import ImgpipeError
from imgpipe.io.destination import Item
from imgpipe.jobs.pools import Outcomes, groups
from imgpipe.jobs.single import Job, Outcome, Runner
from imgpipe.pipeline.steps import OperandFile, Step

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 120


def on_cluster(address: str, job: Job, choice: Choice, items: list[Item], fail_fast: bool) -> Outcomes:
    try:
        import distributed
    except ImportError:
        raise ImgpipeError("--scheduler needs Dask; pip install 'imgpipe[cluster]'") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, RuntimeError):
        raise ImgpipeError(
            f"cannot reach a scheduler at {address}; check the address, and that dask scheduler runs"
        ) from None
    with client:
        try:
            yield from _submit_all(client, job, choice, items, fail_fast)
        except (OSError, distributed.CancelledError):
            raise ImgpipeError(f"lost the scheduler at {address}; run again with --resume") from None


def _submit_all(client: Any, job: Job, choice: Choice, items: list[Item], fail_fast: bool) -> Outcomes:
    from distributed import KilledWorker, wait

    folder = os.getcwd()
    slots, last_worker = sum(client.nthreads().values()), time.monotonic()
    tasks = groups(items, max(slots, 1), fail_fast)
    pending: dict[Any, list[Item]] = {}
    while True:
        for group in islice(tasks, max(max(slots, 1) * (2 - fail_fast) - len(pending), 0)):
            pending[client.submit(run_group, imgpipe.__version__, folder, job, choice, group, pure=False)] = group
        if not pending:
            return
        try:
            done = wait(list(pending), timeout=1, return_when="FIRST_COMPLETED").done
        except TimeoutError:
            done = []
        if not done or time.monotonic() > last_worker + 1:  # workers come and go
            slots = sum(client.nthreads().values())
            last_worker = time.monotonic() if slots else last_worker
            if time.monotonic() > last_worker + _WORKER_SECONDS:
                raise ImgpipeError(
                    f"the scheduler has had no worker for {_WORKER_SECONDS} s; start dask worker, then use --resume"
                )
        for future in done:
            group = pending.pop(future)
            try:
                yield from future.result()
            except KilledWorker:
                yield from (
                    Outcome(item.path, 1, f"{item.path}: workers died on it; give them more memory") for item in group
                )
            future.release()  # or Dask would run it again when its worker dies


def run_group(version: str, folder: str, job: Job, choice: Choice, group: list[Item]) -> list[Outcome]:
    """Runs on a worker, whose current folder is not the user's `folder`."""
    from threadpoolctl import threadpool_limits

    if version != imgpipe.__version__:
        raise ImgpipeError(f"a worker has imgpipe {imgpipe.__version__}, not {version}; install one version everywhere")
    # The extra "./" marks the paths to shorten again.
    prefix = os.path.join(folder, ".", "")
    threadpool_limits(1, "blas")
    target = os.path.join(prefix, job.write.target or "")
    runner = Runner(
        job._replace(steps=tuple(_rooted(step, prefix) for step in job.steps), write=job.write._replace(target=target))
    )
    outcomes = [
        runner.run(item._replace(path=os.path.join(prefix, item.path)), lambda plan: choice.backend(), 1)
        for item in group
    ]
    return [
        each._replace(
            path=each.path.removeprefix(prefix),
            error=each.error.replace(prefix, ""),
            outputs=tuple(path.removeprefix(prefix) for path in each.outputs),
        )
        for each in outcomes
    ]


def _rooted(step: Step, prefix: str) -> Step:
    options = {
        name: OperandFile(os.path.join(prefix, value.path)) if isinstance(value, OperandFile) else value
        for name, value in step.options.items()
    }
    return step._replace(options=options, files=tuple(os.path.join(prefix, path) for path in step.files))
