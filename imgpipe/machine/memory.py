"""Bounds what is held whole: by inputs that are worked on side by side, by array functions, and between their calls."""

import contextlib
import functools
import math
import mmap
import os
import re
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from imgpipe.machine import cgroups, heap, system
from imgpipe.messages.errors import UsageError

_Value = TypeVar("_Value")

# Less is no more than a worker's strips.
_UNCOUNTED_BYTES = 1 << 22
# What a worker takes that is never claimed: the pages that it has touched since it was forked, and small pictures.
_WORKER_BYTES = 1 << 24
_LEAST_ASKED = 1 << 20
# One input's cache may take what was asked, divided by this.
_SHARES_FOR_CACHE = 4
_HELD, _OVERDRAWN = range(2)
# Reading how much memory is free takes as long as filtering a small picture, so a reading serves for this long.
_FRESH_SECONDS = 0.05


_asked = ContextVar[int | None]("asked", default=None)
_bound = ContextVar[Callable[[], int] | None]("bound", default=None)


@functools.lru_cache(maxsize=1)
def _free_bytes(moment: float) -> int:
    """Reads how much memory is free. Calls with the same `moment` share one reading."""
    return min(system.available_memory_bytes(), cgroups.memory_bytes())


def available() -> int:
    """Gives the bytes that may still be taken: of the machine, of its container, and within any bound."""
    free = _free_bytes(time.monotonic() // _FRESH_SECONDS)
    return min(free, left()) if (left := _bound.get()) else free


def asked() -> int | None:
    """Gives the bytes that --memory, or its like, allows the running job, if that was given."""
    return _asked.get()


def budget() -> int:
    """Gives the bytes that the running job may hold on the host: what was asked, or a quarter of what is available."""
    given = _asked.get()
    return available() // 4 if given is None else min(given, available())


@contextlib.contextmanager
def limited(size: int | None) -> Iterator[None]:
    """Has the work that is done meanwhile hold at most `size` bytes, or fewer if it is limited already."""
    token = _asked.set(min(filter(None, (size, _asked.get())), default=None))
    try:
        yield
    finally:
        _asked.reset(token)


def most_workers(wanted: int) -> int:
    """Gives how many inputs may be worked on side by side within what was asked."""
    given = _asked.get()
    return wanted if given is None else min(wanted, max(given // _WORKER_BYTES, 1))


def cache_bytes(wanted: int) -> int:
    """Gives how much a reader may keep of what it has decoded, within what was asked."""
    given = _asked.get()
    return wanted if given is None else min(wanted, given // _SHARES_FOR_CACHE)


def size_in_words(size: int) -> str:
    """Gives a size in the units that `size_named` reads, such as 1.5G. It rounds up, so that much is enough."""
    unit, letter = (1 << 30, "G") if size >= 1 << 30 else (1 << 20, "M")
    return f"{math.ceil(10 * size / unit) / 10:g}{letter}"


def size_named(given: str | int | None) -> int | None:
    """Reads a size such as 500M or 1.5GB, or a number of bytes. Without one, it reads IMGPIPE_MEMORY."""
    text = str(os.environ.get("IMGPIPE_MEMORY", "") if given is None else given)
    if given is None and not text:
        return None
    name = "IMGPIPE_MEMORY" if given is None else "--memory"
    if not (found := re.fullmatch(r"(?ai)\s*(\d{1,18}(?:\.\d*)?)\s*([kmgt]?)(?:i?b)?\s*", text)):
        raise UsageError(f"{name} is {text!r}, which is no size; give one such as 500M or 8G")
    size = int(float(found[1]) * 1024 ** "_kmgt".index(found[2].lower() or "_"))
    if size < _LEAST_ASKED:
        raise UsageError(f"{name} is {size} bytes, and the least is 1M; give a unit, as in 500M or 8G")
    return size


@contextlib.contextmanager
def bounded(left: Callable[[], int]) -> Iterator[None]:
    """Sizes the work that is done meanwhile by a further limit, of which `left` gives the unused bytes."""
    token = _bound.set(left)
    try:
        yield
    finally:
        _bound.reset(token)


class Allowance:
    """Shares the job's budget among threads, or among processes that are forked later.

    An input waits until its claim fits. One at a time may overdraw instead, so that they never all wait for each other.
    """

    def __init__(self, *, forks: bool = False, elsewhere: Iterable[int] = (), workers: int = 1) -> None:
        """Sets the limit, to at most half of each of the free bytes `elsewhere` that claims may also fall on.

        The `workers` share what was asked.
        """
        import multiprocessing

        self.limit = min([budget(), *(free // 2 for free in elsewhere)])
        self._each = (given := asked()) and given // workers
        self._changed: Any = multiprocessing.get_context("fork").Condition() if forks else threading.Condition()
        self._counts = memoryview(mmap.mmap(-1, 16)).cast("q")

    @contextlib.contextmanager
    def share(self) -> Iterator[None]:
        """Opens one input's share. Whatever is claimed meanwhile is held until it closes."""
        token = _current.set(share := _Share(self))
        try:
            with limited(self._each):
                yield
        finally:
            _current.reset(token)
            if share.claims:
                if self._each:  # or else each worker would go on holding what its largest input took
                    heap.give_back_freed()
                with self._changed:
                    self._counts[_HELD] -= sum(share.claims.values())
                    self._counts[_OVERDRAWN] -= share.overdraws
                    self._changed.notify_all()

    def _raise_claim(self, share: "_Share", purpose: str, size: int) -> None:
        """Raises a share's claim for one purpose to `size`, once that fits or the share may overdraw."""
        counts, more = self._counts, size - share.claims.get(purpose, 0)

        def fits() -> bool:
            return share.overdraws or counts[_HELD] + more <= self.limit

        def may_overdraw() -> bool:
            return not counts[_OVERDRAWN] if share.claims else not counts[_HELD]

        with self._changed:
            self._changed.wait_for(lambda: fits() or may_overdraw())
            if not fits():
                counts[_OVERDRAWN] = share.overdraws = True
            counts[_HELD] += more
            share.claims[purpose] = size


class _Share:
    """Holds one input's claims on an allowance, in bytes for each purpose."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance, self.overdraws = allowance, False
        self.claims: dict[str, int] = {}


_current = ContextVar[_Share | None]("share", default=None)


def claim(purpose: str, size: int) -> None:
    """Claims `size` bytes in all for one purpose, and may wait for other inputs to finish.

    Call it before taking them.
    """
    if (share := _current.get()) and size > share.claims.get(purpose, _UNCOUNTED_BYTES):
        share.allowance._raise_claim(share, purpose, size)


class Room:
    """Shares a device's memory among threads that each want much of it. It is measured only while none has any."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._size = self._taken = 0

    def size(self, measure: Callable[[], int]) -> int:
        """Gives how much there is for all of them together."""
        with self._changed:
            if not self._taken:
                self._size = measure()
            return self._size

    @contextlib.contextmanager
    def taken(self, size: int) -> Iterator[None]:
        """Waits until `size` bytes are free, or all are, and holds them meanwhile."""
        with self._changed:
            self._changed.wait_for(lambda: not size or not self._taken or self._taken + size <= self._size)
            self._taken += size
        try:
            yield
        finally:
            with self._changed:
                self._taken -= size
                self._changed.notify_all()


class Kept:
    """Keeps the latest few of some large things that are slow to make."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.RLock()
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """Gives the value that is kept under a key, or else makes and keeps it."""
        with self._lock:
            value: _Value = self._values.pop(key) if key in self._values else make()
            self._values[key] = value
            if len(self._values) > self._most:
                del self._values[next(iter(self._values))]
            return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
