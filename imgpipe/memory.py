"""Bounds what inputs that are worked on side by side hold whole."""

import contextlib
import mmap
import re
import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from imgpipe import cgroups

# Less is no more than a worker's strips.
_UNCOUNTED_BYTES = 1 << 22
_HELD, _OVERDRAWN = range(2)


def available() -> int:
    with contextlib.suppress(OSError), open("/proc/meminfo") as file:
        if found := re.search(r"MemAvailable: *(\d+) kB", file.read()):
            return min(int(found[1]) << 10, cgroups.memory_bytes())
    return cgroups.memory_bytes()


class Allowance:
    """Half of the available memory, for threads, or for processes that are forked later.

    An input waits until its claim fits. One at a time may overdraw instead, so that they never all wait for each other.
    """

    def __init__(self, *, forks: bool = False, elsewhere: Iterable[int] = ()) -> None:
        """`elsewhere` has the free bytes of other memory that claims may fall on."""
        import multiprocessing

        self.limit = min([available(), *elsewhere]) // 2
        self._changed: Any = multiprocessing.get_context("fork").Condition() if forks else threading.Condition()
        self._counts = memoryview(mmap.mmap(-1, 16)).cast("q")

    @contextlib.contextmanager
    def share(self) -> Iterator[None]:
        """Whatever is claimed meanwhile is held to its end."""
        token = _current.set(share := _Share(self))
        try:
            yield
        finally:
            _current.reset(token)
            if share.claims:
                with self._changed:
                    self._counts[_HELD] -= sum(share.claims.values())
                    self._counts[_OVERDRAWN] -= share.overdraws
                    self._changed.notify_all()

    def _raise_claim(self, share: "_Share", purpose: str, size: int) -> None:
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
    def __init__(self, allowance: Allowance) -> None:
        self.allowance, self.overdraws = allowance, False
        self.claims: dict[str, int] = {}


_current = ContextVar[_Share | None]("share", default=None)


def claim(purpose: str, size: int) -> None:
    """Call it before taking so much in all for one purpose. It may wait for other inputs to finish."""
    if (share := _current.get()) and size > share.claims.get(purpose, _UNCOUNTED_BYTES):
        share.allowance._raise_claim(share, purpose, size)
