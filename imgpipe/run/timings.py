"""Measures where a job's time goes."""

import threading
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import TypeVar

_Item = TypeVar("_Item")

# The key, in the meta of a command's context, of the time at which the run began.
BEGAN = "imgpipe.began"
ACTIVITIES = ("start device", "read", "compute", "write", "plan")


class Timings:
    """Adds up the seconds of each activity over all threads. Time in which no thread is in any counts as planning."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self._lock = threading.Lock()
        self._busy, self._idle_since = 0, perf_counter()

    def timed(self, name: str) -> "_Timer":
        """Gives a context whose time counts for the activity of this name, which is one of `ACTIVITIES`."""
        return _Timer(self, name)

    def _begin(self) -> float:
        with self._lock:
            start = perf_counter()
            self._seconds["plan"] += 0 if self._busy else start - self._idle_since
            self._busy += 1
        return start

    def _end(self, name: str, start: float) -> None:
        with self._lock:
            self._idle_since = perf_counter()
            if name:
                self._seconds[name] += self._idle_since - start
            self._busy -= 1

    def waiting(self) -> "_Timer":
        """Gives a context whose time counts for no activity, since other processes work in it."""
        return _Timer(self, "")

    def add(self, seconds: Iterable[tuple[str, float]]) -> None:
        """Adds the times of work that another process did."""
        with self._lock:
            for name, more in seconds:
                self._seconds[name] += more

    def each(self, name: str, items: Iterator[_Item]) -> Iterator[_Item]:
        """Yields the items, and counts the waits for them as the activity of this name."""
        while True:
            with self.timed(name):
                item = next(items, None)
            if item is None:
                return
            yield item

    def seconds(self) -> tuple[tuple[str, float], ...]:
        """Gives each activity's name and its seconds up to now."""
        with self.timed("plan"):
            return tuple(self._seconds.items())


class _Timer:
    """Times one stretch of an activity. A small file enters ten, and a generator would take three times as long."""

    def __init__(self, timings: Timings, name: str) -> None:
        self._timings, self._name = timings, name

    def __enter__(self) -> None:
        self._start = self._timings._begin()

    def __exit__(self, *failure: object) -> None:
        self._timings._end(self._name, self._start)
