"""Makes the reports on many inputs side by side, and gives them in order."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from imgpipe.backends.choice import cuda_started
from imgpipe.graph.types import spans
from imgpipe.machine import heap, memory, system, tasks
from imgpipe.messages.errors import ImgpipeError

_Input = TypeVar("_Input")
_Report = TypeVar("_Report")

# Inputs travel in bundles, since handing one over costs as much as a report on a small file.
_LARGEST_BUNDLE, _BUNDLES_A_WORKER = 16, 8


def in_order(
    work: Callable[[_Input, int], _Report], todo: Sequence[_Input], cores: int
) -> Generator[_Report, None, None]:
    """Yields `work(input, threads)` for each input in `todo`, in order. All workers share the job's memory."""
    workers = memory.most_workers(min(cores, len(todo)))
    if workers <= 1:
        yield from (work(each, cores) for each in todo)
        return
    forks = system.CAN_FORK and not cuda_started()
    allowance = memory.Allowance(forks=forks, workers=workers)
    shared = allowance.share()(work)

    def of_bundle(span: tuple[int, int]) -> tuple[int, list[_Report]]:
        if forks:
            heap.keep_freed_pictures(allowance.limit // workers)
        return span[0], [shared(each, cores // workers) for each in todo[slice(*span)]]

    bundles = spans(len(todo), min(max(len(todo) // (_BUNDLES_A_WORKER * workers), 1), _LARGEST_BUNDLE))
    early, due = dict[int, list[_Report]](), 0
    spread = tasks.in_processes if forks else tasks.in_threads
    try:
        with contextlib.closing(spread(of_bundle, bundles, workers, 2 * workers)) as done:
            for start, of_one_bundle in done:
                early[start] = of_one_bundle
                while reports := early.pop(due, None):
                    due += len(reports)
                    yield from reports
    except tasks.WorkerLost:
        raise ImgpipeError("a worker was killed, perhaps for lack of memory; try fewer --jobs") from None
