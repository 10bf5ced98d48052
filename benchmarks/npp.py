"""NPP's filters, through ctypes. They know only the replicate border."""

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


class _Rectangle(ctypes.Structure):
    _fields_ = (("corner", _Pair), ("size", _Pair))


@functools.cache
def _library(name: str = "nppif") -> tuple[ctypes.CDLL, _Context]:
    card = cupy.cuda.runtime.getDeviceProperties(0)
    names = (
        "multiProcessorCount",
        "maxThreadsPerMultiProcessor",
        "maxThreadsPerBlock",
        "sharedMemPerBlock",
        "major",
        "minor",
    )
    return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path), _Context(None, 0, *(card[name] for name in names))


def _checked(library: str, name: str, *arguments: object) -> None:
    loaded, context = _library(library)
    if status := getattr(loaded, f"nppi{name}_Ctx")(*arguments, context):
        raise RuntimeError(f"NPP {name} gave status {status}")


def _rows(array: cupy.ndarray) -> tuple[ctypes.c_void_p, int, _Pair]:
    return ctypes.c_void_p(array.data.ptr), array.strides[0], _Pair(array.shape[1], array.shape[0])


def _call(
    name: str, image: cupy.ndarray, out: cupy.ndarray, *extra: object, last: tuple[object, ...] = ()
) -> cupy.ndarray:
    library, prefix = ("nppim", "") if name.startswith("Dilate") else ("nppif", "Filter")
    _checked(library, f"{prefix}{name}_8u_C1R", *_rows(image), _Pair(0, 0), *_rows(out), *extra, _REPLICATE, *last)
    return out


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


def median(image: cupy.ndarray, side: int) -> Callable[[], cupy.ndarray]:
    """It has no border, so it gets one beforehand."""
    inside = cupy.pad(image, side // 2, "edge")[side // 2 :, side // 2 :]
    out, kind, window, size = cupy.empty_like(image), f"{8 * image.itemsize}u_C1R", _Pair(side, side), ctypes.c_uint()
    _checked("nppif", f"FilterMedianGetBufferSize_{kind}", _rows(out)[2], window, ctypes.byref(size))
    room = cupy.empty((1, size.value + 1), np.uint8)

    def run() -> cupy.ndarray:
        anchor = _Pair(side // 2, side // 2)
        _checked("nppif", f"FilterMedian_{kind}", *_rows(inside)[:2], *_rows(out), window, anchor, _rows(room)[0])
        return out

    return run


def dilate(image: cupy.ndarray) -> Callable[[], cupy.ndarray]:
    return functools.partial(_call, "Dilate3x3Border", image, cupy.empty_like(image))


def bilateral(image: cupy.ndarray, radius: int, sigma: float, range_sigma: float) -> Callable[[], cupy.ndarray]:
    squares = ctypes.c_float(range_sigma**2), ctypes.c_float(sigma**2)
    return functools.partial(_call, "BilateralGaussBorder", image, cupy.empty_like(image), radius, 1, *squares)


def canny(image: cupy.ndarray, low: int, high: int) -> Callable[[], cupy.ndarray]:
    sobel_filter, three_by_three, l2_norm, size = 0, 200, 2, ctypes.c_int()
    _library()[0].nppiFilterCannyBorderGetBufferSize(_rows(image)[2], ctypes.byref(size))
    out, room = cupy.empty_like(image), cupy.empty((1, size.value), np.uint8)
    options = sobel_filter, three_by_three, low, high, l2_norm
    return lambda: _call("CannyBorder", image, out, *options, last=_rows(room)[:1])


def shrink(image: cupy.ndarray, side: int) -> Callable[[], cupy.ndarray]:
    out, by_area = cupy.empty((side, side, 3), np.uint8), 8

    def run() -> cupy.ndarray:
        source, target = ((*_rows(each), _Rectangle(_Pair(0, 0), _rows(each)[2])) for each in (image, out))
        _checked("nppig", "Resize_8u_C3R", *source, *target, by_area)
        return out

    return run


def demosaic(image: cupy.ndarray) -> Callable[[], cupy.ndarray]:
    out, whole, rggb = cupy.empty((*image.shape, 3), np.uint16), _Rectangle(_Pair(0, 0), _rows(image)[2]), 1

    def run() -> cupy.ndarray:
        _checked("nppicc", "CFAToRGB_16u_C1C3R", *_rows(image), whole, *_rows(out)[:2], rggb, 0)
        return out

    return run
