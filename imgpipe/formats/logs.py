"""Keeps libraries' chatter off stderr, without changing logging for the program that calls imgpipe."""

import contextlib
import logging
import threading
from collections.abc import Iterator

_changing = threading.Lock()


@contextlib.contextmanager
def silenced(name: str) -> Iterator[None]:
    """Only for this thread, and only meanwhile."""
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
