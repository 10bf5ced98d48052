"""The rows of benchmarks/heavy.py that stand beside CV-CUDA, on one large grey picture and on batches of RGB frames."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

import imgpipe
from benchmarks.heavy import Rows, Timed
from benchmarks.scene import photograph
from benchmarks.sweep import milliseconds

TURN = np.float32([[0.99, 0.12, -40], [-0.12, 0.99, 90]])
WARP = f"warp --matrix {','.join(map(str, TURN.ravel()))}"
INPUTS = {
    "8192x8192 grey": ((1, 8192, 8192, 1), "uint8"),
    "32 RGB frames of 1080p": ((32, 1080, 1920, 3), "uint8"),
    "the same as float32": ((32, 1080, 1920, 3), "float32"),
}


def _larger(shape: tuple[int, ...]) -> tuple[int, ...]:
    frames, height, width, channels = shape
    return frames, height * 3 // 2, width * 3 // 2, channels


# Each row's name, our chain, and CV-CUDA's call, which takes its module and a tensor.
CALLS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "linear warp": (f"{WARP} --method linear", lambda cv, a: cv.warp_affine(a, TURN, cv.Interp.LINEAR)),
    "cubic warp": (f"{WARP} --method cubic", lambda cv, a: cv.warp_affine(a, TURN, cv.Interp.CUBIC)),
    "resize 150%": ("resize 150% --method linear", lambda cv, a: cv.resize(a, _larger(a.shape), cv.Interp.LINEAR)),
    "flip": ("flip", lambda cv, a: cv.flip(a, 1)),
    "gray": ("gray", lambda cv, a: cv.cvtcolor(a, cv.ColorConversion.RGB2GRAY)),
    "bilateral": (
        "bilateral --sigma 2 --range-sigma 20",
        lambda cv, a: cv.bilateral_filter(a, 9, 20, 2, cv.Border.REPLICATE),
    ),
}


@functools.cache
def _frames(shape: tuple[int, ...], dtype: str) -> cupy.ndarray:
    frame = cupy.asarray(photograph(shape[1:] if shape[-1] > 1 else shape[1:-1])).astype(dtype)
    return cupy.stack([frame] * shape[0]).reshape(shape)


def beside_cvcuda(chain: str, call: Callable[[Any, Any], Any], shape: tuple[int, ...], dtype: str) -> Timed:
    """Times both. Their cubics have other weights, so the results need only agree to a level on average."""
    import cvcuda

    frames = _frames(shape, dtype)
    ours = functools.partial(imgpipe.Pipeline(chain), frames, layout="nhwc", out_dtype="same")
    theirs = functools.partial(call, cvcuda, cvcuda.as_tensor(frames, "NHWC"))
    expected = cupy.asarray(theirs().cuda())[0].astype(np.float32).squeeze()
    error = cupy.abs(ours()[0].squeeze() - expected).mean()
    assert error < 1, f"{chain}: off by {error}"
    return Timed(milliseconds(ours), {"CV-CUDA": milliseconds(theirs)})


ROWS: Rows = {
    f"{name}, {kind}": functools.partial(beside_cvcuda, chain, call, shape, dtype)
    for (name, (chain, call)), (kind, (shape, dtype)) in itertools.product(CALLS.items(), INPUTS.items())
    if name != "gray" or shape[-1] > 1
}
