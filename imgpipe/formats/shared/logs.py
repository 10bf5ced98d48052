"""Keeps libraries' chatter off stderr, without changing logging for the program that calls imgpipe."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

_changing = threading.Lock()


@contextlib.contextmanager
def silenced(name: str) -> Iterator[None]:
    """Hides a library's log, only for this thread and only meanwhile."""
    logger, thread = logging.getLogger(name), threading.get_ident()

    def from_another_thread(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    # New lists, since another thread may be walking through the old one.
    with _changing:
        logger.filters = [*logger.filters, from_another_thread]
    try:
        yield
    finally:
        with _changing:
            logger.filters = [each for each in logger.filters if each is not from_another_thread]


@contextlib.contextmanager
def stderr_dropped() -> Iterator[None]:
    """Discards all that goes to stderr meanwhile, for native code that writes there directly.

    It holds for all threads, so keep it short.
    """
    with open(os.dup(2), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
