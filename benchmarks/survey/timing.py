"""Times calls and the floors beneath them, and holds the survey's rows."""

import concurrent.futures
import functools
import math
import os
import shlex
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgpipe import cli
from imgpipe.machine.tasks import core_count

# No call is repeated after so many seconds, or so many times.
ROW_SECONDS, MOST_CALLS = 0.03, 7


class Row(NamedTuple):
    case: str
    way: str
    cores: int
    seconds: float
    floor: float
    """The seconds that it takes only to read the input's bytes and write as many as the output has."""
    peer_seconds: float = math.inf
    peer: str = ""
    differing: tuple[str, ...] = ()
    """The peers whose results were not ours. They are not timed."""


def seconds(call: Callable[[], Any], wait: Callable[[], Any] = lambda: None) -> float:
    """Gives the least time of a few calls. `wait` returns once a device has finished."""
    laps: list[float] = []
    while len(laps) < MOST_CALLS and (sum(laps) < ROW_SECONDS or (len(laps) < 2 and laps[0] < 1)):
        wait()
        start = time.perf_counter()
        call()
        wait()
        laps.append(time.perf_counter() - start)
    return min(laps)


def command(arguments: str) -> None:
    """Runs imgpipe's command in this process, so that Python's start is not counted."""
    if cli.run([*shlex.split(arguments), "-q"]):
        raise RuntimeError(f"imgpipe {arguments} failed")


@functools.cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(core_count())


def on_all_cores(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return list(_threads().map(work, items))


def memory_floor(size: int) -> float:
    """Times a copy on all cores that reads and writes so many bytes in all."""
    source, target = np.ones((2, core_count(), size // 2 // core_count()), np.uint8)
    return seconds(lambda: on_all_cores(lambda core: np.copyto(target[core], source[core]), range(core_count())))


def files_in(path: str) -> list[Path]:
    return [each for each in (Path(path), *sorted(Path(path).rglob("[!.]*"))) if each.is_file()]


def file_floor(source: str, target: str) -> float:
    """Times reading the files of the source, and writing new ones as large as those of the target."""
    inputs, sizes = files_in(source), [each.stat().st_size for each in files_in(target)]
    block = memoryview(np.ones(max(sizes), np.uint8))

    def write(index: int) -> None:
        Path(f"floor{index}").write_bytes(block[: sizes[index]])
        os.unlink(f"floor{index}")

    return seconds(lambda: (on_all_cores(Path.read_bytes, inputs), on_all_cores(write, range(len(sizes)))))
