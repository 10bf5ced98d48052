"""Has a process that is told to end first remove its unfinished outputs."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from imgpipe.machine import system

UNFINISHED: set[Callable[[], None]] = set()
"""For each unfinished output, the function that removes it."""


def clean_up_first() -> None:
    """Has the signals that ask for an end remove unfinished outputs first. Call it from the main thread.

    A hang-up that is ignored, as under nohup, stays so.
    """
    for number in system.ENDING_SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _end)


def become_worker(parent: int) -> None:
    """Leaves Ctrl-C to the process that has forked this one, and ends when that does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    UNFINISHED.clear()  # those are the parent's
    clean_up_first()
    system.end_with_parent(parent)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Holds back Ctrl-C and the signals that ask for an end, until a few quick steps that belong together are done."""
    arrived: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [each for each in (signal.SIGINT, *system.ENDING_SIGNALS) if is_main and callable(signal.getsignal(each))]
    handlers = {each: signal.signal(each, lambda number, frame: arrived.append(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in arrived:
            signal.raise_signal(number)


def _end(number: int, frame: object) -> None:
    """Ends the workers, removes unfinished outputs, and then lets the signal end this process."""
    signal.signal(number, signal.SIG_IGN)
    workers = sys.modules["multiprocessing"].active_children() if "multiprocessing" in sys.modules else []
    for worker in workers:
        worker.terminate()
    for remove in list(UNFINISHED):
        remove()
    for worker in workers:
        worker.join()
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
