"""Times ranks, morphology, edges and geometry on the GPU, and sweeps them: python -m benchmarks.filters [FOLDER]"""

import functools
import json
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch
from cupyx.scipy import ndimage
from torch.nn import functional

import imgpipe
from benchmarks import npp
from benchmarks.kernel_cases import Run, random
from benchmarks.kernels import copy_rate, machine
from benchmarks.scene import photograph
from benchmarks.sweep import milliseconds
from imgpipe.machine.tasks import core_count
from tests import oracle

SIDE = 8192
SMALLER = round(0.37 * SIDE)


class Work(NamedTuple):
    chain: str
    dtype: str = "uint8"
    shape: tuple[int, ...] = (SIDE, SIDE)
    layout: str | None = None
    peer: tuple[str, Callable[[cupy.ndarray], Run]] | None = None
    difference: float = 0
    """How far the peer's values may be from ours on average, where it is another filter of the same kind."""

    def __str__(self) -> str:
        return f"{self.chain}, {'x'.join(map(str, self.shape))} {self.dtype}"

    def image(self) -> cupy.ndarray:
        is_natural = self.chain.startswith(("canny", "demosaic"))
        image = cupy.asarray(_photograph(self.shape, self.dtype)) if is_natural else random(self.shape, self.dtype)
        return image / 255 if image.dtype.kind == "f" and self.chain.startswith("gamma") else image

    def ours(self) -> Callable[..., Any]:
        """Gives its pipeline. A mean keeps its type, and `bilateral` gets its strength, so it need not look first."""
        white = 255 if self.dtype == "float32" else np.iinfo(self.dtype).max
        chain = f"bilateral --range-sigma {white / 10}" if self.chain == "bilateral" else self.chain
        out_dtype = "same" if chain.startswith("project") else None
        return functools.partial(imgpipe.Pipeline(chain), layout=self.layout, out_dtype=out_dtype)


_photograph = functools.lru_cache(maxsize=2)(photograph)


def _cupy_dilation(footprint: np.ndarray) -> Callable[[cupy.ndarray], Run]:
    window = {"size": footprint.shape} if footprint.all() else {"footprint": cupy.asarray(footprint)}
    return lambda image: lambda: ndimage.grey_dilation(image, mode="nearest", **window)


def _torch_cubic(image: cupy.ndarray) -> Run:
    tensor = torch.from_dlpack(image).permute(2, 0, 1)[None]

    def run() -> torch.Tensor:
        values = functional.interpolate(tensor.float(), (SMALLER, SMALLER), mode="bicubic", antialias=True)
        return values.round_().clamp_(0, 255).to(torch.uint8)[0].permute(1, 2, 0)

    return run


def _cupy_blur(image: cupy.ndarray) -> Run:
    return lambda: ndimage.gaussian_filter(image, 2, output=np.float32, mode="nearest", truncate=3).astype(image.dtype)


def named() -> Iterator[Work]:
    for dtype, sides in (("uint8", (3, 5, 7, 15, 31)), ("uint16", (5, 15))):
        for side in sides:
            shape = (SIDE, SIDE) if side < 31 else (SIDE // 8, SIDE)  # NPP would take seven seconds a call
            yield Work(f"median --window {side}", dtype, shape, peer=("NPP", functools.partial(npp.median, side=side)))
    yield Work("dilate --window 3", peer=("NPP", npp.dilate))
    for side in (15, 101):
        yield Work(f"dilate --window {side}", peer=("CuPy", _cupy_dilation(np.ones((side, side), bool))))
    yield Work("dilate --disk 10", peer=("CuPy", _cupy_dilation(oracle.disk(10))))
    yield Work("bilateral --radius 4", peer=("NPP", lambda image: npp.bilateral(image, 4, 2, 25.5)), difference=3)
    yield Work("canny --low 50 --high 150", peer=("NPP", lambda image: npp.canny(image, 50, 150)), difference=30)
    rgb = {"shape": (SIDE, SIDE, 3), "difference": 1}
    yield Work("resize 37% --method area", peer=("NPP", lambda image: npp.shrink(image, SMALLER)), **rgb)
    yield Work("resize 37%", peer=("PyTorch", _torch_cubic), **rgb)
    yield Work("demosaic --pattern rggb --method bilinear", "uint16", peer=("NPP", npp.demosaic), difference=1500)
    yield Work("blur --sigma 2 --sigma-z 2", "uint16", (256, 512, 512), "nhw", ("CuPy", _cupy_blur), 1)


def swept() -> Iterator[Work]:
    """Each stage on other types and layouts."""
    colour = ("median", "median --window 11", "open --window 9", "bilateral", "resize 50% --method lanczos")
    moves = ("rotate 90", "flip", "gamma --power 0.5", "normalize --clip 1", "threshold --level otsu")
    for chain in (*colour, *moves):
        yield Work(chain, "uint8", (4095, 5461, 3))
        yield Work(chain, "uint16", (64, 1023, 1025), "nhw")
        yield Work(chain, "float32")
    yield from (Work(f"project --op {op}", "uint16", (64, 1024, 1024), "nhw") for op in ("mean", "max", "median"))
    yield from (Work(chain, "uint16") for chain in ("demosaic --pattern rggb", "median --outliers 50"))
    yield Work("blur | canny --low 50 --high 150", "uint8", (4095, 5461, 3))
    yield Work("resize 200%", "uint8", (2160, 3840, 3))
    yield Work("resize 224x224", "uint8", (SIDE, SIDE, 3))


def ladders() -> dict[str, dict[int, Work]]:
    small, large = (3, 5, 7, 9, 11, 15, 21, 31, 33, 51, 63, 101), (3, 7, 11, 15, 21, 23, 41, 101, 169, 255)
    return {
        **{f"median, {t}": {n: Work(f"median --window {n}", t) for n in small} for t in ("uint8", "uint16")},
        **{f"dilate, {t}": {n: Work(f"dilate --window {n}", t) for n in large} for t in ("uint8", "float32")},
        "dilate --disk, uint8": {n: Work(f"dilate --disk {n // 2}") for n in large},
    }


def check(work: Work, image: cupy.ndarray, result: cupy.ndarray) -> None:
    """Against the CPU's result, which the tests hold to the oracles; of a costly one, the first rows."""
    rows = 40 if work.chain.startswith(("median", "dilate", "bilateral")) and not work.layout else None
    expected = work.ours()(image[: rows and rows + 128].get(), device="cpu")
    error = cupy.abs(result[:rows].astype(np.float32) - cupy.asarray(expected[:rows]))
    is_exact = not work.chain.startswith(("bilateral", "resize", "blur", "gamma", "normalize"))
    assert error.max() == 0 if is_exact else (error > 1).mean() < 1e-4, f"{work}: off by {error.max()}"


def measured(work: Work) -> dict[str, Any]:
    image = work.image()
    ours = functools.partial(work.ours(), image)
    result, peers = ours(), {}
    check(work, image, result)
    if work.peer:
        name, peer = work.peer[0], work.peer[1](image)
        difference = float(cupy.abs(cupy.from_dlpack(peer()).astype(np.float32) - result).mean())
        assert difference <= work.difference, f"{work}: {name} is off by {difference} on average"
        peers[name] = milliseconds(peer)
    return {"ms": milliseconds(ours), "bytes": image.nbytes + result.nbytes, "peers": peers}


def compile_for(chain: str, dtype: str, shape: tuple[int, ...], layout: str | None) -> None:
    Work(chain, dtype, shape, layout).ours()(cupy.zeros(shape, dtype))
    cupy.cuda.Device().synchronize()
    cupy.get_default_memory_pool().free_all_blocks()


def main(folder: str = "benchmarks/results") -> None:
    everything = [*named(), *swept(), *(work for each in ladders().values() for work in each.values())]
    with multiprocessing.get_context("spawn").Pool(min(core_count(), 12)) as pool:
        pool.starmap(compile_for, [work[:4] for work in everything], 1)
    results = {
        "machine": machine(),
        "copy_rate": copy_rate(),
        "named": {str(work): measured(work) for work in named()},
        "swept": {str(work): measured(work) for work in swept()},
        "ladders": {name: {n: measured(w)["ms"] for n, w in each.items()} for name, each in ladders().items()},
    }
    Path(folder, "filters.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
