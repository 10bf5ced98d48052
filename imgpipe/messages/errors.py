"""Defines the errors that are meant for users. Each message gives the cause and the remedy."""

import contextlib
import re
from collections.abc import Iterator

# Control codes but for the tab and the newline, and marks that reorder text.
_CONTROLS = r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class ImgpipeError(Exception):
    """Signals something that the user can mend. The command line prints it and exits with `status`."""

    status = 1


class UsageError(ImgpipeError, ValueError):
    """Signals that the options are wrong, or do not suit the input."""

    status = 2


class DataError(ImgpipeError, ValueError):
    """Signals that a file or stream does not hold what it should, or may not be written."""


class DeviceError(ImgpipeError, RuntimeError):
    """Signals that the device that was asked for cannot do the work."""


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts a name before the message of any error about data or usage."""
    try:
        yield
    except (DataError, UsageError) as error:
        raise type(error)(with_advice(f"{name}: {error}", error)) from None


def describe(error: BaseException) -> str:
    """Gives one line for any failure, with a remedy for the usual ones of the operating system."""
    if isinstance(error, ImgpipeError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; use fewer --jobs, or raw or .npy files, which are streamed"
    if not isinstance(error, OSError) or not error.strerror:
        return f"unexpected {type(error).__name__}: {error}; please report this"
    import errno

    remedy = {
        errno.ENOENT: "check the path",
        errno.ENOTDIR: "check the path",
        errno.EEXIST: "a file is in the way, so choose another folder",
        errno.EISDIR: "name a file",
        errno.EACCES: "check the permissions or choose another place",
        errno.EPERM: "check the permissions or choose another place",
        errno.EROFS: "choose another place",
        errno.ENOSPC: "free some space or choose another place",
        errno.EDQUOT: "free some space or choose another place",
        errno.EBADF: "it is closed, so give -o or redirect it",
        errno.EFBIG: "raise the file size limit or choose another place",
    }.get(error.errno or 0)
    place = f"{error.filename}: " if error.filename else ""
    return place + error.strerror.lower() + (f"; {remedy}" if remedy else "")


def suggest(word: str, known: list[str]) -> str:
    """Gives the end of a message about an unknown `word`: its near spellings, or else all choices."""
    import difflib

    near = difflib.get_close_matches(word.lower(), known, n=2)
    return f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(known)}"


def escaped(text: str) -> str:
    """Spells out, as Python would, each character that a terminal might take for a command."""
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    """Gives a count with its noun, as in "1 frame" and "2 frames"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def with_advice(message: str, error: BaseException) -> str:
    """Adds what was noted on an error as it passed, such as how to go on."""
    return "; ".join([message, *getattr(error, "__notes__", ())])
