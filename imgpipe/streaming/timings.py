"""Where a job's time goes."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping


class Timings:
    """Seconds for each phase, added up over threads and processes."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            for name, more in seconds.items():
                self.seconds[name] = self.seconds.get(name, 0) + more

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add({name: time.perf_counter() - start})
