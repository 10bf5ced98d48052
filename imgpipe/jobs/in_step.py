"""Takes several inputs through their work in step: all are opened, then all are computed, and so on.

The work on an input is a generator that yields a `Pause` now and then. What it does between two pauses is a *turn*.

For a small file, most of the time goes into fetching Python's code and objects again, since the whole way from file to
file does not fit the processor's caches. One turn does. The disk, too, syncs many files in little more time than one.
"""

import contextvars
import gc
from collections.abc import Generator, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from imgpipe.run.timings import Timings
from imgpipe.storage.atomic import NewFile, NewFolder, sync_all

_Result = TypeVar("_Result")


class Pause(NamedTuple):
    """Holds what the work on an input tells `in_step` between two turns."""

    load: float = 0
    """The input's share of all that may be under way at once. It counts only after the first turn."""
    to_sync: Sequence[NewFile | NewFolder] = ()
    """The files to sync before the next turn. If that fails, the error is raised where the work has paused."""


PAUSE = Pause()
# The work on one input, which yields between its turns and returns its result.
Turns = Generator[Pause, None, _Result]


class _Work(Generic[_Result]):
    """Runs the turns of one input, with context variables of its own, such as the list of its notes."""

    result: _Result

    def __init__(self, turns: Turns[_Result]) -> None:
        self._turns, self._run = turns, contextvars.copy_context().run
        self.pause: Pause | None = PAUSE

    def take_turn(self, error: OSError | None = None) -> None:
        """Runs up to the next pause, or to the end, where `pause` becomes None. An `error` is raised in the work."""
        try:
            self.pause = self._run(self._turns.throw, error) if error else self._run(next, self._turns)
        except StopIteration as end:
            self.pause, self.result = None, end.value

    def drop(self) -> None:
        """Ends the work where it has paused, so that it closes its files."""
        self._run(self._turns.close)


def in_step(waiting: Iterator[Turns[_Result]], timings: Timings) -> list[_Result]:
    """Takes the next few inputs through their turns, as many as make a full load, and gives their results in order."""
    begun: list[_Work[_Result]] = []
    load, collects = 0.0, gc.isenabled()
    try:
        while load < 1 and (turns := next(waiting, None)):
            begun.append(work := _Work(turns))
            work.take_turn()
            load += work.pause.load if work.pause else 1
            if load < 1 and collects:  # or Python would search all their objects for garbage, again and again
                gc.disable()
        while paused := {work: work.pause.to_sync for work in begun if work.pause}:
            error = _synced([file for files in paused.values() for file in files], timings)
            for work, files in paused.items():
                work.take_turn(error if files else None)
    finally:
        if collects:
            gc.enable()
        for work in begun:
            work.drop()
    return [work.result for work in begun]


def _synced(files: list[NewFile | NewFolder], timings: Timings) -> OSError | None:
    """Syncs files, and gives the error if that fails."""
    try:
        with timings.timed("write"):
            sync_all(files)
    except OSError as error:
        return error
    return None
