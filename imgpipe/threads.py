"""Runs a stream of tasks on threads, without running ahead of them."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

_Task = TypeVar("_Task")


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
