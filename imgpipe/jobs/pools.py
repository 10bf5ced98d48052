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

from imgpipe.backends.choice import USEFUL_THREADS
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


class _Lane:
    """A pool, and how many groups it may hold at once."""

    def __init__(self, pool: Executor, run: Callable[[list[Item]], list[Outcome]], room: int) -> None:
        self._pool, self._run, self.room = pool, run, room
        self.pending: set[Future[list[Outcome]]] = set()

    def fill(self, tasks: Iterator[list[Item]]) -> None:
        more = islice(tasks, max(self.room - len(self.pending), 0))
        self.pending |= {self._pool.submit(self._run, group) for group in more}


def _drain(lanes: list[_Lane], tasks: Iterator[list[Item]]) -> Outcomes:
    while True:
        for lane in lanes:
            lane.fill(tasks)
        if not (done := wait([each for lane in lanes for each in lane.pending], return_when=FIRST_COMPLETED).done):
            return
        for lane in lanes:
            lane.pending -= done
        for future in done:
            yield from future.result()


def in_threads(work: Work, items: list[Item], workers: int, fail_fast: bool) -> Outcomes:
    with ThreadPoolExecutor(workers) as pool:
        lane = _Lane(pool, functools.partial(_run_group, work), workers + (not fail_fast))
        yield from _drain([lane], groups(items, workers, True))


def in_processes(
    work: Work, items: list[Item], workers: int, fail_fast: bool, start_helper: Callable[[], Work | None] | None
) -> Outcomes:
    """Decoders and small arrays hold Python's lock, so threads would not use every core.

    `start_helper` runs once the processes are forked. Any work that it gives takes over half of the cores, as threads.
    """
    global _work
    _work = work
    before, tasks = set(multiprocessing.active_children()), groups(items, workers, fail_fast)
    helpers = max(min(workers // 2, USEFUL_THREADS), 1)

    def add_helper() -> None:
        if start_helper and (helper := start_helper()):
            lanes[0].room = workers - helpers
            lanes.append(_Lane(threads, functools.partial(_run_group, helper), helpers + (not fail_fast)))

    with (
        ThreadPoolExecutor(helpers) as threads,
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker) as processes,
    ):
        lanes = [_Lane(processes, _run_inherited, workers * (2 - fail_fast))]
        try:
            lanes[0].fill(tasks)
            threads.submit(add_helper)
            yield from _drain(lanes, tasks)
        except BrokenExecutor:
            raise ImgpipeError(
                "a worker was killed, perhaps for lack of memory; try fewer --jobs, with --resume"
            ) from None
        except KeyboardInterrupt:
            for child in set(multiprocessing.active_children()) - before:
                child.terminate()
            raise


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
