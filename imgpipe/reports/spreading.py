"""Makes the reports on many inputs side by side, and gives them in order."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from imgpipe.backends.choice import cuda_started
from imgpipe.graph.types import spans
from imgpipe.machine import heap, memory, system, tasks
from imgpipe.messages.errors import ImgpipeError

_Task = TypeVar("_Task")
_Report = TypeVar("_Report")

# Tasks travel in groups, since handing one over costs as much as a report on a small file.
_LARGEST_GROUP, _GROUPS_A_WORKER = 16, 8


def in_order(
    work: Callable[[_Task, int], _Report], todo: Sequence[_Task], cores: int
) -> Generator[_Report, None, None]:
    """Yields what `work` gives for each task and the threads that it may use. All share the job's memory."""
    workers = memory.most_workers(min(cores, len(todo)))
    if workers <= 1:
        yield from (work(task, cores) for task in todo)
        return
    forks = system.CAN_FORK and not cuda_started()
    allowance = memory.Allowance(forks=forks, workers=workers)
    shared = allowance.share()(work)

    def of_group(span: tuple[int, int]) -> tuple[int, list[_Report]]:
        if forks:
            heap.keep_freed_pictures(allowance.limit // workers)
        return span[0], [shared(task, cores // workers) for task in todo[slice(*span)]]

    groups = spans(len(todo), min(max(len(todo) // (_GROUPS_A_WORKER * workers), 1), _LARGEST_GROUP))
    early, due = dict[int, list[_Report]](), 0
    spread = tasks.in_processes if forks else tasks.in_threads
    try:
        with contextlib.closing(spread(of_group, groups, workers, 2 * workers)) as done:
            for start, of_one_group in done:
                early[start] = of_one_group
                while reports := early.pop(due, None):
                    due += len(reports)
                    yield from reports
    except tasks.WorkerLost:
        raise ImgpipeError("a worker was killed, perhaps for lack of memory; try fewer --jobs") from None
