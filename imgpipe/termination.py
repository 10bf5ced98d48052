"""A process that is told to end first removes its unfinished outputs."""

import os
import signal
import sys
from collections.abc import Callable

from imgpipe import system

UNFINISHED: set[Callable[[], None]] = set()
"""For each such output, the function that removes it."""


def clean_up_first() -> None:
    """Call it from the main thread. A hang-up that is ignored, as under nohup, stays so."""
    for number in system.ENDING_SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _end)


def _end(number: int, frame: object) -> None:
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
