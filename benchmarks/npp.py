"""NPP's uint8 filters, through ctypes. They know only the replicate border."""

import ctypes
import functools
from collections.abc import Callable

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

_REPLICATE = 2


class _Pair(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int))


class _Context(ctypes.Structure):
    _fields_ = (
        ("stream", ctypes.c_void_p),
        *((name, ctypes.c_int) for name in ("device", "processors", "processor_threads", "block_threads")),
        ("block_shared_bytes", ctypes.c_size_t),
        *((name, ctypes.c_int) for name in ("major", "minor", "flags", "reserved")),
    )


@functools.cache
def _library() -> tuple[ctypes.CDLL, _Context]:
    card = cupy.cuda.runtime.getDeviceProperties(0)
    names = (
        "multiProcessorCount",
        "maxThreadsPerMultiProcessor",
        "maxThreadsPerBlock",
        "sharedMemPerBlock",
        "major",
        "minor",
    )
    return ctypes.CDLL(load_nvidia_dynamic_lib("nppif").abs_path), _Context(None, 0, *(card[name] for name in names))


def _call(name: str, image: cupy.ndarray, out: cupy.ndarray, *extra: object) -> None:
    library, context = _library()
    size, source, target = _Pair(*image.shape[::-1]), ctypes.c_void_p(image.data.ptr), ctypes.c_void_p(out.data.ptr)
    function = getattr(library, f"nppiFilter{name}_8u_C1R_Ctx")
    if status := function(source, size.x, size, _Pair(0, 0), target, size.x, size, *extra, _REPLICATE, context):
        raise RuntimeError(f"NPP {name} gave status {status}")


def sobel(image: cupy.ndarray) -> Callable[[], cupy.ndarray]:
    out = cupy.empty((2, *image.shape), np.uint8)

    def run() -> cupy.ndarray:
        _call("SobelVertBorder", image, out[0])
        _call("SobelHorizBorder", image, out[1])
        return out

    return run


def conv(image: cupy.ndarray, taps: np.ndarray) -> Callable[[], cupy.ndarray]:
    out, reversed_taps = cupy.empty_like(image), cupy.asarray(taps[::-1, ::-1].astype(np.float32))
    size = _Pair(*taps.shape[::-1])

    def run() -> cupy.ndarray:
        _call("Border32f", image, out, ctypes.c_void_p(reversed_taps.data.ptr), size, _Pair(size.x // 2, size.y // 2))
        return out

    return run
