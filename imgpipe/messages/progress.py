"""Lets long work say how far it has come, to whoever cares to show that."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# It takes the name of the work, the steps that are done, and all its steps, or 0 if their number is not known.
Listener = Callable[[str, int, int], None]

_listener = ContextVar[Listener | None]("progress", default=None)


@contextlib.contextmanager
def shown_by(listener: Listener | None) -> Iterator[None]:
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
    if listener := _listener.get():
        listener(name, done, total)


def as_part(number: int, count: int) -> contextlib.AbstractContextManager[None]:
    """What is reported meanwhile is part `number`, from 0, of so many equal ones."""
    if not (outer := _listener.get()):
        return contextlib.nullcontext()
    return shown_by(lambda name, done, total: outer(name, number * total + done, count * total))
