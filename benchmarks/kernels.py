"""Times the GPU kernels beside their peers: python -m benchmarks.kernels [FOLDER]"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch

import imgpipe
from benchmarks import kernel_cases as cases
from benchmarks.kernel_cases import Case, Run
from tests import oracle

FIRST_USES = (
    "sobel",
    "blur --sigma 1 | sobel --magnitude",
    "blur --sigma 10",
    "blur --sigma 50",
    "pool --window 101x101",
    "add --with 1",
    "median --window 9",
    "open --disk 10",
    "canny --low 50 --high 150",
    "demosaic --pattern rggb",
    "normalize --clip 1",
    "sharpen | laplacian | normalize",
)
FIRST_USE_SCRIPT = """
import sys, time, cupy, imgpipe
image, chain = cupy.ndarray((390, 390), "uint8"), imgpipe.Pipeline(sys.argv[1])
start = time.perf_counter()
chain(image, out_dtype="same")
print(time.perf_counter() - start)
"""


def milliseconds(run: Run) -> float:
    """The median of 7 groups of 3 calls. A first call in each group hides the time that Python takes."""
    times = []
    for _ in range(7):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        run()
        start.record()
        for _ in range(3):
            run()
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop) / 3)
    return statistics.median(times)


def check(case: Case, result: Any, is_peer: bool = False, wraps: bool = False) -> None:
    """Compares two opposite corners. A peer may have another border, a coarser sum and, in Sobel, another sign."""
    image, result = case.image, cupy.from_dlpack(result)
    if case.interleaved:
        image, result = (cupy.moveaxis(array, -1, -3) for array in (image, result))
    height, width = (1, 6000) if image.shape[-2] == 1 else (160, 160)
    for end in (lambda size: slice(size), lambda size: slice(-size, None)):
        frames = end(1) if image.ndim > 2 and len(image) > 4 else ...
        part = image[frames][..., end(height), end(width)].get()
        got = (result[:, frames] if result.ndim > image.ndim and frames is not ... else result[frames])[
            ..., end(height), end(width)
        ].get()
        kept = (..., end(max(height // 2, 1)), end(width // 2))
        inner = (..., slice(32, -32), slice(32, -32)) if (is_peer or wraps) and height > 1 else ...
        expected, got = case.reference(part)[kept][inner], got[kept][inner]
        if not is_peer:
            oracle.assert_within(got, expected, case.error)
            continue
        for plane, exact in zip(got.reshape(-1, *got.shape[-2:]), expected.reshape(-1, *got.shape[-2:]), strict=True):
            assert min(np.abs(plane - (sign * exact.astype(float)).clip(0, 255)).max() for sign in (1, -1)) <= 1.01


def measured(case: Case, wraps: bool = False) -> dict[str, Any]:
    result = case.ours()
    check(case, result, wraps=wraps)
    facts = {"ms": milliseconds(case.ours), "values": case.image.size, "bytes": case.image.nbytes + result.nbytes}
    for peer in (case.peers or {}).values():
        check(case, peer(), is_peer=True)
    peers = {name: milliseconds(peer) for name, peer in (case.peers or {}).items()}
    cupy.fft.config.get_plan_cache().clear()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
    return facts | {"multiply_adds": case.multiply_adds, "peers": peers}


def copy_rate() -> float:
    source = cases.random((1 << 30,))
    target = cupy.empty_like(source)
    return 2e3 * source.nbytes / milliseconds(lambda: target.data.copy_from_device_async(source.data, source.nbytes))


def call_microseconds() -> dict[str, float]:
    image, chain = cases.random((390, 390)), imgpipe.Pipeline("sobel")
    found = {}
    for name, run in (
        ("Pipeline", lambda: chain(image, out_dtype="same")),
        ("function", lambda: imgpipe.sobel(image, out_dtype="same")),
    ):
        run()
        start = time.perf_counter()
        for _ in range(5000):
            run()
        cupy.cuda.Device().synchronize()
        found[name] = (time.perf_counter() - start) / 5000 * 1e6
    return found


def first_use_seconds(chain: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        return float(subprocess.check_output([sys.executable, "-c", FIRST_USE_SCRIPT, chain], env=environment))


def machine() -> str:
    card, runtime = cupy.cuda.runtime.getDeviceProperties(0), cupy.cuda.runtime.runtimeGetVersion()
    return (
        f"{card['name'].decode()}, CUDA {runtime // 1000}.{runtime % 1000 // 10}, "
        f"CuPy {cupy.__version__}, PyTorch {torch.__version__}"
    )


def main(folder: Path) -> None:
    torch.backends.cudnn.benchmark = True
    card = cupy.cuda.runtime.getDeviceProperties(0)
    results: dict[str, Any] = {
        "machine": machine(),
        "copy_rate": copy_rate(),
        "multiply_add_rate": card["multiProcessorCount"] * 128 * cupy.cuda.Device().attributes["ClockRate"] * 1e3,
        "peers": {name: measured(make()) for name, make in cases.against_peers()},
        "shapes": {
            name: {f"{size}x{size}": measured(cases.conv(size, **options), "wrap" in name) for size in (3, 5, 15)}
            for name, options in cases.SHAPES.items()
        },
        "others": {name: measured(make()) for name, make in cases.without_peers()},
        "call_microseconds": call_microseconds(),
        "first_use_seconds": {chain: first_use_seconds(chain) for chain in FIRST_USES},
    }
    (folder / "kernels.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "benchmarks/results"))
