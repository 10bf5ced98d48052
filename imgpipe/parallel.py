"""Runs tasks on threads or in forked processes."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from imgpipe.errors import ImgpipeError

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def for_each(work: Callable[[_Task], object], tasks: Iterable[_Task], threads: int) -> None:
    """Tasks start in order. When this returns or raises, none is still running."""
    if threads <= 1:
        for task in tasks:
            work(task)
        return
    # Imported late: it brings in logging, which a small job should not wait for.
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[object]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            pending.append(pool.submit(work, task))
            while pending and (len(pending) > threads or pending[0].done()):
                pending.popleft().result()
        for future in pending:
            future.result()


def in_shares(work: Callable[[Iterator[int]], _Result], count: int, processes: int) -> list[_Result]:
    """Deals the numbers below `count` out to forked processes. When this returns or raises, none is still running."""
    import pickle

    parent, children = os.getpid(), []
    try:
        for first in range(processes):
            reading, writing = os.pipe()
            if not (pid := os.fork()):
                try:
                    with open(writing, "wb") as pipe:
                        try:
                            result: object = work(n for n in range(first, count, processes) if os.getppid() == parent)
                        except Exception as error:
                            result = error
                        pickle.dump(result, pipe)
                finally:
                    os._exit(0)
            os.close(writing)
            children.append((pid, open(reading, "rb")))  # noqa: SIM115
        results = []
        for _, answer in children:
            if not (data := answer.read()):
                raise ImgpipeError("a worker was killed, perhaps for lack of memory; try fewer --jobs")
            results.append(pickle.loads(data))
            if isinstance(results[-1], Exception):
                raise results[-1]
        return results
    finally:
        for pid, answer in children:
            answer.close()
            os.kill(pid, signal.SIGKILL)
        for pid, _ in children:
            os.waitpid(pid, 0)
