"""Times the Python API on the CPU beside OpenCV, with the same threads: python -m benchmarks.cpu [FOLDER] [WORDS]

With WORDS, only the rows whose names have them are run, and nothing is stored.
"""

import functools
import itertools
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
from PIL import Image
from scipy import ndimage

import imgpipe
from benchmarks.scene import in_own_type, photograph
from imgpipe.backends.cpu import native
from imgpipe.machine.tasks import core_count
from tests import oracle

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
    photograph: bool = False
    peer_name: str = "OpenCV"
    rim: int = 0
    """So many pixels at the edges are not compared."""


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
    x, y = (cv2.Sobel(soft, cv2.CV_32F, *order, **EDGE) for order in ((1, 0), (0, 1)))
    return cv2.convertScaleAbs(cv2.magnitude(x, y))


def conv(size: int, **options: Any) -> Case:
    taps = np.random.default_rng(size).uniform(0.05, 1, (size, size)).astype(np.float32)
    taps /= taps.sum()
    name = ", ".join([f"conv {size}x{size}", *map(str, options.values())])
    return Case(
        name, lambda a: imgpipe.conv(a, taps, out_dtype="same"), lambda a: cv2.filter2D(a, -1, taps, **ZERO), **options
    )


def blur(sigma: float, *labels: str, **options: Any) -> Case:
    name = f"blur --sigma {sigma}"
    peers = {"peer": lambda a: gaussian(a, sigma), "other_peer": lambda a: fixed_point_gaussian(a, sigma)}
    return Case(", ".join([name, *labels]), imgpipe.Pipeline(name), **peers, **options)


def cases() -> Iterator[Case]:
    chain, rgb = imgpipe.Pipeline, (3000, 4000, 3)
    yield Case("sobel", in_own_type("sobel"), sobel_pair, tolerance=0)
    yield Case("sobel, 390x390", in_own_type("sobel"), sobel_pair, (390, 390), tolerance=0)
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
    yield Case("blur | sobel --magnitude", in_own_type("blur | sobel --magnitude"), edges)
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
    yield Case("add --with 10", in_own_type("add --with 10"), lambda a: cv2.add(a, 10), tolerance=0)
    yield Case(
        "pad 2 2 2 2",
        chain("pad 2 2 2 2"),
        lambda a: cv2.copyMakeBorder(a, 2, 2, 2, 2, cv2.BORDER_REPLICATE),
        tolerance=0,
    )


def other_filters() -> Iterator[Case]:
    """These take a photograph, since the peers' times depend on the picture."""
    rgb, small = (SIDE, SIDE, 3), (round(0.37 * SIDE),) * 2

    def case(chain: str, peer: Callable[[np.ndarray], Any], *labels: str, tolerance: float = 0, **options: Any) -> Case:
        name = ", ".join([chain, *labels])
        return Case(name, imgpipe.Pipeline(chain), peer, tolerance=tolerance, photograph=True, **options)

    for side in (3, 5, 7, 15, 31, 101):
        yield case(f"median --window {side}", lambda a, n=side: cv2.medianBlur(a, n))
    for dtype in ("uint16", "float32"):
        yield case("median --window 5", lambda a: cv2.medianBlur(a, 5), dtype, dtype=dtype)
    yield case("median --window 3", lambda a: cv2.medianBlur(a, 3), "RGB", shape=(3000, 4000, 3))
    by_scipy = {"shape": (512, 1024), "dtype": "uint16", "peer_name": "SciPy"}
    yield case(
        "median --window 15", lambda a: ndimage.median_filter(a, 15, mode="nearest"), "1024x512 uint16", **by_scipy
    )
    for side in (3, 15, 101):
        yield case(f"dilate --window {side}", lambda a, n=side: cv2.dilate(a, np.ones((n, n), np.uint8), **EDGE))
    yield case("dilate --disk 10", lambda a: cv2.dilate(a, oracle.disk(10).astype(np.uint8), **EDGE))
    square = np.ones((15, 15), np.uint8)
    yield case(
        "tophat --window 15",
        lambda a: cv2.morphologyEx(a, cv2.MORPH_TOPHAT, square, **EDGE),
        "float32",
        dtype="float32",
    )
    yield case("bilateral --radius 4", lambda a: cv2.bilateralFilter(a, 9, 25.5, 2, **EDGE), tolerance=1)
    yield case("canny --low 50 --high 150", lambda a: cv2.Canny(a, 50, 150, L2gradient=True))
    area = functools.partial(cv2.resize, dsize=small, interpolation=cv2.INTER_AREA)
    yield case("resize 37% --method area", area, "RGB", shape=rgb, tolerance=1)
    cubic = {"shape": rgb, "tolerance": 16, "peer_name": "Pillow"}  # it clips and rounds between its passes
    yield case("resize 37%", lambda a: np.asarray(Image.fromarray(a).resize(small)), "RGB", **cubic)
    yield case(
        "resize 200% --method linear", lambda a: cv2.resize(a, None, None, 2, 2), shape=(2048, 2048), tolerance=1
    )
    bilinear = functools.partial(cv2.cvtColor, code=cv2.COLOR_BayerRGGB2RGB)
    yield case("demosaic --pattern rggb --method bilinear", bilinear, "uint16", dtype="uint16", tolerance=1, rim=1)
    yield case("threshold --level otsu", lambda a: cv2.threshold(a, 0, 255, cv2.THRESH_OTSU)[1])
    curve = np.rint(255 * (np.arange(256) / 255) ** 0.5).astype(np.uint8)
    yield case("gamma --power 0.5", lambda a: cv2.LUT(a, curve))
    yield case("rotate 90", lambda a: cv2.rotate(a, cv2.ROTATE_90_CLOCKWISE), "RGB", shape=(3000, 4000, 3))
    yield case("transpose", cv2.transpose)
    yield case("flip", lambda a: cv2.flip(a, 1), "RGB", shape=(3000, 4000, 3))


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
    first = photograph(case.shape, case.dtype) if case.photograph else first
    return [first.copy() for _ in range(max(ROTATED_BYTES // first.nbytes, 1))]


def measured(case: Case) -> dict[str, Any]:
    images = images_for(case)
    difference = np.abs(np.subtract(case.ours(images[0]), case.peer(images[0]), dtype=np.float32))
    difference = difference[case.rim : -case.rim or None, case.rim : -case.rim or None].max()
    assert difference <= case.tolerance, f"{case.name}: results differ by {difference}"
    ours, *peers = milliseconds([run for run in (case.ours, case.peer, case.other_peer) if run], images)
    peer = min(peers)
    print(f"{case.name:48} {ours:8.3f} ms  {case.peer_name} {peer:8.3f} ms  {peer / ours:5.2f}x", flush=True)
    return {"ms": ours, "peer_ms": peer, "peer": case.peer_name}


def one_core_milliseconds(case: Case) -> float:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return milliseconds([case.ours], images_for(case))[0]
    finally:
        os.sched_setaffinity(0, cores)


def machine() -> str:
    model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    return f"{core_count()} cores of {model.partition(': ')[2]} ({native.level()}), OpenCV {cv2.__version__}"


def main(folder: str = "benchmarks/results", words: str = "") -> None:
    os.environ["IMGPIPE_DEVICE"] = "cpu"
    cv2.setNumThreads(core_count())
    chosen = (case for case in itertools.chain(cases(), other_filters()) if any(map(case.name.count, words.split(";"))))
    rows = {case.name: measured(case) for case in chosen}
    if not words:
        results = {"machine": machine(), "rows": rows, "one_core_15x15_ms": one_core_milliseconds(conv(15))}
        Path(folder, f"cpu-{core_count()}.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
