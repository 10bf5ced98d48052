"""Lets long work say how far it has come, to whoever cares to show that."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# It takes the name of the work, the rounds that are done, and all its rounds, or 0 if their number is not known.
Listener = Callable[[str, int, int], None]

_listener = ContextVar[Listener | None]("progress", default=None)


@contextlib.contextmanager
def shown_by(listener: Listener | None) -> Iterator[None]:
    """Sends the progress that is reported meanwhile to this listener, or to nobody."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def is_shown() -> bool:
    return _listener.get() is not None


def listener() -> Listener:
    """Gives the one who listens here, for work that reports from elsewhere."""
    return _listener.get() or (lambda name, done, total: None)


def report(name: str, done: int, total: int) -> None:
    """Tells any listener that the work called `name` has `done` rounds of `total`, which is 0 if it is not known."""
    if listener := _listener.get():
        listener(name, done, total)


def as_share(number: int, count: int) -> contextlib.AbstractContextManager[None]:
    """Has what is reported meanwhile count as share `number`, from 0, of `count` equal ones."""
    if not (outer := _listener.get()):
        return contextlib.nullcontext()
    return shown_by(lambda name, done, total: outer(name, number * total + done, count * total))
