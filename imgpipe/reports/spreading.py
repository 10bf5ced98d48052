"""Makes the reports on many inputs side by side, and gives them in order."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from imgpipe import heap, memory, system, tasks
from imgpipe.backends.choice import cuda_started
from imgpipe.errors import ImgpipeError
from imgpipe.graph.types import spans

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
    from concurrent.futures import BrokenExecutor

    forks = system.CAN_FORK and not cuda_started()
    allowance = memory.Allowance(forks=forks, workers=workers)
    shared = allowance.share()(work)

    def of_group(span: tuple[int, int]) -> list[_Report]:
        if forks:
            heap.keep_freed_pictures(allowance.limit // workers)
        return [shared(task, cores // workers) for task in todo[slice(*span)]]

    groups = spans(len(todo), min(max(len(todo) // (_GROUPS_A_WORKER * workers), 1), _LARGEST_GROUP))
    early, due = dict[int, list[_Report]](), 0
    try:
        with (tasks.processes if forks else tasks.threads)(of_group, workers) as (pool, run):
            for (start, _), future in tasks.submit_all(pool, run, groups, lambda: 2 * workers):
                early[start] = future.result()
                while reports := early.pop(due, None):
                    due += len(reports)
                    yield from reports
    except BrokenExecutor:
        raise ImgpipeError("a worker was killed, perhaps for lack of memory; try fewer --jobs") from None
