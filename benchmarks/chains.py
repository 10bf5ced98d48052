"""Looks for chains that are slower than their stages apart: python -m benchmarks.chains cpu|gpu"""

import multiprocessing
import random
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.scene import in_own_type, photograph
from imgpipe.machine.tasks import core_count

SEEDS, SIDES = range(48), {"cpu": 2048, "gpu": 8192}
# Each keeps the size, so each can be timed alone on the same picture.
STAGES = [
    *("blur --sigma 1", "blur --sigma 4", "sharpen", "sobel --magnitude", "laplacian", "pool --window 9"),
    *("median", "median --window 5", "median --window 15", "dilate --window 7", "tophat --disk 5", "bilateral"),
    *("gamma --power 0.6", "invert", "normalize", "threshold --level 90", "clahe", "flip", "mul --with 1.5"),
    *("rotate 3 --keep-size --method linear", "expr 'sqrt(abs(v)) * 9'", "expr 'v - v[1, 1] + 99'"),
]
Case = tuple[list[str], str, int]
_alone: dict[tuple[str, str, int], float] = {}


def case(seed: int) -> Case:
    chosen = random.Random(seed)
    return chosen.sample(STAGES, chosen.randint(3, 5)), chosen.choice(["uint8", "uint16"]), chosen.choice([1, 3])


def picture(device: str, side: int, dtype: str, channels: int) -> Any:
    tile, repeats = photograph((1024, 1024, channels), dtype), (side // 1024, side // 1024, 1)
    if device == "cpu":
        return np.tile(tile, repeats)
    import cupy

    return cupy.tile(cupy.asarray(tile), repeats)


def measured(device: str, side: int, one: Case, milliseconds: Callable[[Callable[[], Any]], float]) -> dict[str, float]:
    (stages, dtype, channels), image = one, picture(device, side, *one[1:])
    warnings.simplefilter("ignore")

    def timed(chain: str) -> float:
        pipeline = in_own_type(chain)
        pipeline(image, layout="hwc", device=device)
        return milliseconds(lambda: pipeline(image, layout="hwc", device=device))

    for stage in stages:
        if (stage, dtype, channels) not in _alone:
            _alone[stage, dtype, channels] = timed(stage)
    apart = sum(_alone[stage, dtype, channels] for stage in stages)
    return {"ms": timed(" | ".join(stages)), "apart": apart, "bytes": milliseconds(image.copy)}


def compile_kernels(one: Case) -> None:
    measured("gpu", 2048, one, lambda run: 1)


def main(device: str) -> None:
    cases, side = list(map(case, SEEDS)), SIDES[device]
    if device == "gpu":
        with multiprocessing.get_context("spawn").Pool(min(core_count(), 14)) as pool:
            pool.map(compile_kernels, cases, 1)
        from benchmarks.sweep import milliseconds
    else:
        from benchmarks.heavy_cpu import milliseconds
    rows = {f"{' | '.join(one[0])}, {one[2]} x {one[1]}": measured(device, side, one, milliseconds) for one in cases}

    for name, row in sorted(rows.items(), key=lambda each: each[1]["ms"] / each[1]["apart"])[-12:]:
        print(f"{row['ms']:.2f} ms, {row['ms'] / row['apart']:.1f} times its stages apart: {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
