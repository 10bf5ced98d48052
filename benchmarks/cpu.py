"""Times the Python API on the CPU beside OpenCV, with the same threads: python -m benchmarks.cpu [FOLDER] [WORDS]

With WORDS, only the rows whose names have them are run, and nothing is stored.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

import imgpipe
from imgpipe.backends.cpu import native
from imgpipe.tasks import core_count

SIDE = 4096
# Calls take turns on so many bytes of input, so that it is not in the cache.
ROTATED_BYTES = 256 << 20
ZERO, EDGE = {"borderType": cv2.BORDER_CONSTANT}, {"borderType": cv2.BORDER_REPLICATE}


class Case(NamedTuple):
    """Results may differ by `tolerance`, since OpenCV rounds its taps and its sums otherwise."""

    name: str
    ours: Callable[[np.ndarray], Any]
    peer: Callable[[np.ndarray], Any]
    shape: tuple[int, ...] = (SIDE, SIDE)
    dtype: str = "uint8"
    tolerance: float = 1
    other_peer: Callable[[np.ndarray], Any] | None = None
    """Another way in OpenCV. The faster one counts."""


def sobel_pair(image: np.ndarray) -> Any:
    across = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], np.float32)
    return [cv2.filter2D(image, -1, taps, **ZERO) for taps in (across, across.T)]


def gaussian(image: np.ndarray, sigma: float, depth: int = -1) -> np.ndarray:
    row = cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma, cv2.CV_32F)
    return cv2.sepFilter2D(image, depth, row, row, **EDGE)


def fixed_point_gaussian(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (2 * round(3 * sigma) + 1,) * 2, sigma, **EDGE)


def edges(image: np.ndarray) -> np.ndarray:
    soft = gaussian(image, 1, cv2.CV_32F)
    x, y = (cv2.Sobel(soft, cv2.CV_32F, *order, **ZERO) for order in ((1, 0), (0, 1)))
    return cv2.convertScaleAbs(cv2.magnitude(x, y))


def conv(size: int, **options: Any) -> Case:
    taps = np.random.default_rng(size).uniform(0.05, 1, (size, size)).astype(np.float32)
    taps /= taps.sum()
    name = ", ".join([f"conv {size}x{size}", *map(str, options.values())])
    return Case(name, lambda a: imgpipe.conv(a, taps), lambda a: cv2.filter2D(a, -1, taps, **ZERO), **options)


def blur(sigma: float, *labels: str, **options: Any) -> Case:
    name = f"blur --sigma {sigma}"
    peers = {"peer": lambda a: gaussian(a, sigma), "other_peer": lambda a: fixed_point_gaussian(a, sigma)}
    return Case(", ".join([name, *labels]), imgpipe.Pipeline(name), **peers, **options)


def cases() -> Iterator[Case]:
    chain, rgb = imgpipe.Pipeline, (3000, 4000, 3)
    yield Case("sobel", chain("sobel"), sobel_pair, tolerance=0)
    yield Case("sobel, 390x390", chain("sobel"), sobel_pair, (390, 390), tolerance=0)
    yield from map(conv, (3, 5, 15))
    yield from (blur(2, "RGB", shape=rgb), blur(2, "uint16", dtype="uint16"), blur(10))
    yield Case(
        "sharpen, RGB",
        chain("sharpen"),
        lambda a: cv2.addWeighted(a, 2, fixed_point_gaussian(a, 1), -1, 0),
        rgb,
        tolerance=2,
    )
    for side in (31, 501):
        yield Case(
            f"pool --window {side}x{side}",
            chain(f"pool --window {side}x{side}"),
            lambda a, n=side: cv2.blur(a, (n, n), **EDGE),
        )
    yield Case("blur | sobel --magnitude", chain("blur | sobel --magnitude"), edges)
    yield Case(
        "2x2 binning",
        chain("pool --window 2x2 --stride 2"),
        lambda a: cv2.resize(a, None, None, 0.5, 0.5, cv2.INTER_AREA),
    )
    yield Case("gray", chain("gray"), lambda a: cv2.cvtColor(a, cv2.COLOR_RGB2GRAY)[..., None], rgb)
    yield Case("threshold", chain("threshold"), lambda a: cv2.threshold(a, 127, 255, cv2.THRESH_BINARY)[1], tolerance=0)
    yield Case(
        "normalize, uint16",
        chain("normalize"),
        lambda a: cv2.normalize(a, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U),
        dtype="uint16",
    )
    # Between the rows above.
    yield from (
        conv(7),
        conv(31),
        conv(63),
        conv(5, dtype="float32"),
        conv(5, dtype="uint16"),
        conv(5, shape=(1079, 1917, 3)),
    )
    yield blur(2, "float32", dtype="float32")
    yield Case("add --with 10", chain("add --with 10"), lambda a: cv2.add(a, 10), tolerance=0)
    yield Case(
        "pad 2 2 2 2",
        chain("pad 2 2 2 2"),
        lambda a: cv2.copyMakeBorder(a, 2, 2, 2, 2, cv2.BORDER_REPLICATE),
        tolerance=0,
    )


def milliseconds(runs: list[Callable[[np.ndarray], Any]], images: list[np.ndarray]) -> list[float]:
    """Medians over rounds in which each runs for a while; a round's first call wakes its threads, and is left out."""
    times: list[list[float]] = [[] for _ in runs]
    calls = 0
    for _ in range(5):
        for run, own in zip(runs, times, strict=True):
            time.sleep(0.01)  # the other's threads stop spinning
            end, laps = time.perf_counter() + 0.06, []
            while len(laps) < 3 or time.perf_counter() < end:
                calls, start = calls + 1, time.perf_counter()
                run(images[calls % len(images)])
                laps.append(time.perf_counter() - start)
            own += laps[1:]
    return [1e3 * statistics.median(each) for each in times]


def images_for(case: Case) -> list[np.ndarray]:
    first = (
        np.random.default_rng(0).integers(0, 256 if case.dtype != "uint16" else 65536, case.shape).astype(case.dtype)
    )
    return [first.copy() for _ in range(max(ROTATED_BYTES // first.nbytes, 1))]


def measured(case: Case) -> dict[str, float]:
    images = images_for(case)
    difference = np.abs(np.subtract(case.ours(images[0]), case.peer(images[0]), dtype=np.float32)).max()
    assert difference <= case.tolerance, f"{case.name}: results differ by {difference}"
    ours, *peers = milliseconds([run for run in (case.ours, case.peer, case.other_peer) if run], images)
    peer = min(peers)
    print(f"{case.name:32} {ours:8.3f} ms  OpenCV {peer:8.3f} ms  {peer / ours:5.2f}x", flush=True)
    return {"ms": ours, "peer_ms": peer}


def one_core_milliseconds(case: Case) -> float:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return milliseconds([case.ours], images_for(case))[0]
    finally:
        os.sched_setaffinity(0, cores)


def main(folder: str = "benchmarks/results", words: str = "") -> None:
    os.environ["IMGPIPE_DEVICE"] = "cpu"
    cv2.setNumThreads(core_count())
    rows = {case.name: measured(case) for case in cases() if any(word in case.name for word in words.split(";"))}
    if not words:
        model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
        machine = f"{core_count()} cores of {model.partition(': ')[2]} ({native.level()}), OpenCV {cv2.__version__}"
        results = {"machine": machine, "rows": rows, "one_core_15x15_ms": one_core_milliseconds(conv(15))}
        Path(folder, f"cpu-{core_count()}.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
