"""Where a job's time goes."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator


class Timings:
    """Seconds for each phase, added up over threads."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self.seconds[name] += time.perf_counter() - start  # type: ignore[assignment]
