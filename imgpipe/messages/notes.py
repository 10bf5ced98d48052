"""Handles notes, which are the one way to tell a user that something was lost, ignored or guessed."""

import contextlib
import sys
import warnings
from collections.abc import Container, Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from imgpipe.messages.errors import DataError, escaped


class Note(NamedTuple):
    """Holds one note. A batch says each `kind` once. The `text` says what happened, and how to avoid it."""

    kind: str
    text: str


# How the kind of a note starts, if it is about an option that has no effect.
IGNORED = "ignored"

_gathering: ContextVar[list[Note]] = ContextVar("notes")
_strict = ContextVar("strict", default=False)


def note(kind: str, text: str) -> None:
    """Tells the user something. The note joins those being `gathered`, or else is a Python warning."""
    repeat([Note(kind, text)])


def repeat(found: Iterable[Note]) -> None:
    """Gives notes again, as for a plan that was made earlier."""
    for each in found:
        gathered = _gathering.get(None)
        if gathered is None:
            warnings.warn(f"imgpipe: {escaped(each.text)}", stacklevel=_callers_level())
        elif each not in gathered:
            gathered.append(each)


def ignored(flag: str, reason: str) -> None:
    """Notes that an option has no effect. The `reason` ends that sentence."""
    note(f"{IGNORED} {flag}", f"{flag} has no effect {reason}")


def keep_ignored(kinds: Container[str]) -> None:
    """Takes back the notes gathered so far on options that have no effect, but for those of these kinds."""
    gathered = _gathering.get([])
    gathered[:] = [each for each in gathered if each.kind in kinds or not each.kind.startswith(IGNORED)]


@contextlib.contextmanager
def gathered(*, strict: bool = False) -> Iterator[list[Note]]:
    """Gathers the notes that are given meanwhile in a list. Outside any gathering, they are Python warnings."""
    found: list[Note] = []
    tokens = _gathering.set(found), _strict.set(strict)
    try:
        yield found
    finally:
        _gathering.reset(tokens[0])
        _strict.reset(tokens[1])


def enforce() -> None:
    """Fails if there has been any note under --strict."""
    if _strict.get() and _gathering.get():
        raise DataError("\n".join(f"--strict: {each.text}" for each in _gathering.get()))


def _callers_level() -> int:
    """Gives the `stacklevel` of the first frame outside this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("imgpipe"):
        frame, level = frame.f_back, level + 1
    return level
