"""Times every stage and format in each way that users call it, and prints the worst first."""

import argparse
import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.survey.cases import cases
from benchmarks.survey.codecs import conversions, convert
from benchmarks.survey.timing import Row
from benchmarks.survey.ways import WAYS
from imgpipe.machine import heap
from imgpipe.machine.tasks import core_count

CORES = (1, 4, 16)
# An input has so many values at a scale of 1.
VALUES = 4096 * 4096
# More cores count as slower only past this ratio, since times vary.
NOISE = 1.2
_HEADINGS = "  Our ms  / floor / fewer cores / peer's time            Way    Cores  Case"


def rows(seed: int, scale: float, pattern: str, ways: list[str]) -> Iterator[Row]:
    """Times the chosen cases on the cores of this process, in the current folder."""
    for case in cases(seed, pattern) if set(ways) & set(WAYS) else ():
        yield from (way(case, scale * VALUES) for name, way in WAYS.items() if name in ways)
    for conversion in conversions(seed, pattern) if "convert" in ways else ():
        yield from convert(conversion, scale * VALUES)


def _survey_on(cores: int, options: argparse.Namespace, ways: list[str]) -> list[Row]:
    """Runs in a new process, since libraries count the cores once."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    heap.share_among_threads()  # as the command does
    warnings.simplefilter("ignore")
    found = []
    with tempfile.TemporaryDirectory(dir=os.environ.get("BENCH_DIR", "/dev/shm")) as work, contextlib.chdir(work):
        for row in rows(options.seed, options.scale, options.only, ways):
            found.append(row)
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(row._asdict()), file=log)
    return found


def _line(row: Row, on_fewer_cores: float) -> str:
    peer = f"{row.seconds / row.peer_seconds:6.2f} {row.peer}" if row.peer else ""
    times = f"{1e3 * row.seconds:9.2f} {row.seconds / row.floor:8.1f} {on_fewer_cores:13.2f} {peer:23}"
    return f"{times} {row.way:6} {row.cores:5}  {row.case}"


def report(found: list[Row], most: int) -> Iterator[str]:
    """Gives the lines of the lists, each with its worst row first."""

    def slowdown(row: Row) -> float:
        fewer = (each.seconds for each in found if each[:2] == row[:2] and each.cores < row.cores)
        return row.seconds / min(fewer, default=row.seconds)

    lists: dict[str, tuple[Callable[[Row], float], float]] = {
        "Slower than the best peer": (lambda row: row.seconds / row.peer_seconds, 1),
        "Slower than on fewer cores": (slowdown, NOISE),
        "Above the floor, with no peer": (lambda row: 0 if row.peer else row.seconds / row.floor, 1),
    }
    for title, (badness, least) in lists.items():
        bad = sorted((row for row in found if badness(row) > least), key=badness, reverse=True)
        yield f"\n{title}: {len(bad)} of {len(found)} rows"
        yield from [_HEADINGS] if bad else []
        yield from (_line(row, slowdown(row)) for row in bad[:most])
    yield from (f"DIFFERS from {', '.join(row.differing)}: {row.way}, {row.case}" for row in found if row.differing)


def _has_gpu() -> bool:
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the options, types and layouts")
    parser.add_argument("--scale", type=float, default=1, help="the size of an input, where 1 is 4096x4096 values")
    parser.add_argument("--only", default="", help="a regular expression for stages, or for 'convert FORMAT'")
    parser.add_argument("--ways", nargs="+", choices=[*WAYS, "convert"], default=[*WAYS, "convert"])
    parser.add_argument("--cores", nargs="+", type=int, default=CORES)
    parser.add_argument("--most", type=int, default=40, help="the rows to print of each list")
    parser.add_argument("--log", type=lambda name: Path(name).resolve(), help="adds every row to this file, as JSON")
    options = parser.parse_args()

    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")

    on_cpu = [way for way in options.ways if way != "gpu"]
    runs = [(cores, on_cpu) for cores in sorted({min(each, core_count()) for each in options.cores}) if on_cpu]
    runs += [(core_count(), ["gpu"])] if "gpu" in options.ways and _has_gpu() else []
    found: list[Row] = []
    for cores, ways in runs:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found += process.submit(_survey_on, cores, options, ways).result()
    if not found:
        parser.error("nothing matches --only in these --ways; gpu needs CuPy and a GPU")
    print(*report(found, options.most), sep="\n")
    sys.exit(any(row.differing for row in found))
