"""Keeps the control codes in file names, labels and other foreign text from acting on the terminal."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TextIO, cast

from imgpipe.messages.errors import escaped


class _Escaping:
    """Passes text on to a stream, with control codes spelled out. It has no `buffer`, which Click would write to."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self.encoding = stream, stream.encoding or "utf-8"
        self.flush, self.isatty, self.fileno = stream.flush, stream.isatty, stream.fileno

    def write(self, text: str) -> int:
        self.stream.write(escaped(text).encode(self.encoding, "backslashreplace").decode(self.encoding))
        return len(text)


@contextlib.contextmanager
def escaping_all_text() -> Iterator[None]:
    """Escapes whatever is printed inside, by imgpipe or by a library. Pixels go to the descriptor, and are not text."""
    stdout, stderr = (cast(TextIO, _Escaping(each)) for each in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield


def stream_for_bars() -> TextIO:
    """Gives stderr itself, since a progress bar has to move the cursor."""
    stream: object = sys.stderr
    return stream.stream if isinstance(stream, _Escaping) else sys.stderr
