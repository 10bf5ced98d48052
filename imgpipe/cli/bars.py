"""Draws progress bars on the terminal."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from imgpipe.cli.terminal import stream_for_bars
from imgpipe.messages import progress
from imgpipe.messages.errors import escaped

_SECONDS_BEFORE_BAR, _SECONDS_BETWEEN_DRAWS = 1.0, 0.2
# Work that has been silent this much longer than other work may have ended early.
_SILENT_SECONDS = 3
_UNITS = {"parts": "part", "frames": "frame", "rows": "row"}


def new_bar(**options: Any) -> Any:
    """Starts a bar on stderr that leaves no trace when it closes. The `options` are tqdm's."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would not survive a fork
    return tqdm(file=stream_for_bars(), leave=False, **options)


class _OneInput:
    """Keeps the latest report on each piece of an input's work, and draws one of them from a thread of its own.

    So reports cost next to nothing, and work that cannot report still shows that it goes on.
    """

    def __init__(self) -> None:
        self._reports: dict[str, tuple[int, int, float]] = {}
        self._lock, self.is_over, self._began = threading.Lock(), threading.Event(), time.monotonic()

    def take(self, name: str, done: int, total: int) -> None:
        """Keeps a report that `done` of `total` units of the work called `name` are finished."""
        with self._lock:
            self._reports[name] = done, total, time.monotonic()

    def _current(self) -> tuple[str, int, int] | None:
        """Picks the first work that is unfinished, since later ones are usually part of it."""
        with self._lock:
            reports = dict(self._reports)
        newest = max((when for _, _, when in reports.values()), default=0)
        for name, (done, total, when) in reports.items():
            if done != total and when > newest - _SILENT_SECONDS:
                return name, done, total
        return None

    def draw_until_over(self) -> None:
        """Draws the current work's bar, or else the time so far, until `is_over` is set. Short work gets no bar."""
        if self.is_over.wait(_SECONDS_BEFORE_BAR):
            return
        while not self.is_over.is_set():
            if current := self._current():
                self._draw_counts(*current)
            else:
                self._draw_time()

    def _draw_counts(self, name: str, done: int, total: int) -> None:
        options = {"desc": escaped(name), "unit": _UNITS.get(name, "step"), "initial": done, "total": total or None}
        with new_bar(**options, mininterval=0, miniters=0) as bar:
            while not self.is_over.wait(_SECONDS_BETWEEN_DRAWS) and (now := self._current()) and now[0] == name:
                bar.total = now[2] or None
                bar.update(now[1] - bar.n)

    def _draw_time(self) -> None:
        def text() -> str:
            return f"working for {time.monotonic() - self._began:.0f} s"

        with new_bar(desc=text(), bar_format="{desc}") as bar:
            while not self.is_over.wait(_SECONDS_BETWEEN_DRAWS) and not self._current():
                bar.set_description_str(text())


@contextlib.contextmanager
def for_one_input() -> Iterator[None]:
    """Shows how far the work inside has come, once that has taken a while."""
    shown = _OneInput()
    drawing = threading.Thread(target=shown.draw_until_over, daemon=True)
    drawing.start()
    try:
        with progress.shown_by(shown.take):
            yield
    finally:
        shown.is_over.set()
        drawing.join()
