"""Runs the inputs of a batch side by side on this machine, and yields their outcomes."""

import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from itertools import islice

from imgpipe.errors import ImgpipeError
from imgpipe.io.destination import Item
from imgpipe.jobs.single import Outcome

Work = Callable[[Item], Outcome]
Outcomes = Generator[Outcome, None, None]

_GROUP_BYTES = 1 << 22
_GROUP_ITEMS = 32

# Forked workers inherit it, so the job is not pickled for every group.
_work: Work


def groups(items: list[Item], workers: int, one_by_one: bool) -> Iterator[list[Item]]:
    """Small files travel together, since handing over a task costs more than filtering one."""
    most = 1 if one_by_one else min(max(len(items) // (8 * workers), 1), _GROUP_ITEMS)
    group, size = [], 0
    for item in items:
        group.append(item)
        size += os.path.getsize(item.path) if most > 1 and os.path.isfile(item.path) else 0
        if len(group) >= most or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def in_threads(work: Work, items: list[Item], workers: int, fail_fast: bool) -> Outcomes:
    with ThreadPoolExecutor(workers) as pool:
        yield from _bounded(
            pool, functools.partial(_run_group, work), groups(items, workers, True), workers + (not fail_fast)
        )


def in_processes(work: Work, items: list[Item], workers: int, fail_fast: bool) -> Outcomes:
    """Decoders and small arrays hold Python's lock, so threads would not use every core."""
    global _work
    _work = work
    before = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker) as pool:
        try:
            yield from _bounded(pool, _run_inherited, groups(items, workers, fail_fast), workers * (2 - fail_fast))
        except BrokenExecutor:
            raise ImgpipeError(
                "a worker was killed, perhaps for lack of memory; try fewer --jobs, with --resume"
            ) from None
        except KeyboardInterrupt:
            for child in set(multiprocessing.active_children()) - before:
                child.terminate()
            raise


def _bounded(
    pool: Executor, run: Callable[[list[Item]], list[Outcome]], tasks: Iterator[list[Item]], ahead: int
) -> Outcomes:
    pending: set[Future[list[Outcome]]] = set()
    try:
        while pending := pending | {pool.submit(run, group) for group in islice(tasks, ahead - len(pending))}:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in done:
                yield from future.result()
    finally:
        if isinstance(pool, ThreadPoolExecutor):
            pool.shutdown(cancel_futures=True)


def _run_group(work: Work, group: list[Item]) -> list[Outcome]:
    return [work(item) for item in group]


def _run_inherited(group: list[Item]) -> list[Outcome]:
    return _run_group(_work, group)


def _start_worker() -> None:
    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()
