"""Takes several inputs through their work in step: all are opened, then all are computed, and so on.

For a small file, most of the time goes into fetching Python's code and objects again, since the whole way from file to
file does not fit the processor's caches. One step does. The disk, too, syncs many files in little more time than one.
"""

import contextvars
import gc
from collections.abc import Generator, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from imgpipe.run.timings import Timings
from imgpipe.storage.atomic import NewFile, NewFolder, sync_all

_Result = TypeVar("_Result")


class Pause(NamedTuple):
    """What the work on an input says between two steps."""

    load: float = 0
    """After the first step: its share of all that may be under way at once."""
    to_sync: Sequence[NewFile | NewFolder] = ()
    """These are synced before its next step. If that fails, the error is raised where it has paused."""


PAUSE = Pause()
Turns = Generator[Pause, None, _Result]


class _Work(Generic[_Result]):
    """Steps that have begun. They have context variables of their own, such as the list of their notes."""

    result: _Result

    def __init__(self, steps: Turns[_Result]) -> None:
        self._steps, self._run = steps, contextvars.copy_context().run
        self.pause: Pause | None = PAUSE

    def step(self, error: OSError | None = None) -> None:
        try:
            self.pause = self._run(self._steps.throw, error) if error else self._run(next, self._steps)
        except StopIteration as end:
            self.pause, self.result = None, end.value

    def drop(self) -> None:
        self._run(self._steps.close)


def in_step(waiting: Iterator[Turns[_Result]], timings: Timings) -> list[_Result]:
    """Does the next few of these, as many as make a full load, and gives their results in order."""
    begun: list[_Work[_Result]] = []
    load, collects = 0.0, gc.isenabled()
    try:
        while load < 1 and (steps := next(waiting, None)):
            begun.append(work := _Work(steps))
            work.step()
            load += work.pause.load if work.pause else 1
            if load < 1:  # or Python would search all their objects for garbage, again and again
                gc.disable()
        while paused := {work: work.pause.to_sync for work in begun if work.pause}:
            error = _synced([file for files in paused.values() for file in files], timings)
            for work, files in paused.items():
                work.step(error if files else None)
    finally:
        if collects:
            gc.enable()
        for work in begun:
            work.drop()
    return [work.result for work in begun]


def _synced(files: list[NewFile | NewFolder], timings: Timings) -> OSError | None:
    try:
        with timings.phase("write"):
            sync_all(files)
    except OSError as error:
        return error
    return None
