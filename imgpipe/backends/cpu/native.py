"""Loads the CPU's library for this processor."""

import ctypes
import functools
import os
from ctypes import c_bool, c_char_p, c_int64, c_void_p
from typing import Any

import numpy as np

from imgpipe.backends.cpu import build
from imgpipe.backends.sources import IS_CHECKOUT, KERNELS
from imgpipe.errors import DeviceError, UsageError
from imgpipe.graph.types import Array, DType

VARIABLE = "IMGPIPE_CPU"
_SOURCES = os.path.join(KERNELS, "cpu")


def usable_levels() -> list[str]:
    return build.levels()[: _load("baseline").imgpipe_best_level() + 1]


@functools.cache
def level() -> str:
    """The best instruction set that this processor has, unless the environment names an older one."""
    usable = usable_levels()
    asked = os.environ.get(VARIABLE) or usable[-1]
    if asked.removesuffix(build.SANITIZED) not in usable:
        raise UsageError(f"{VARIABLE} is {asked!r}, but this processor runs {', '.join(usable)}")
    return asked


@functools.cache
def library() -> Any:
    loaded = _load(level())
    for function in (loaded.imgpipe_loop, loaded.imgpipe_convert):
        function.argtypes, function.restype = (c_char_p, c_char_p), c_void_p
    loaded.imgpipe_run.argtypes, loaded.imgpipe_run.restype = (c_void_p, c_void_p, *[c_int64] * 5), c_int64
    for function in (loaded.imgpipe_count, loaded.imgpipe_link, loaded.imgpipe_convolve_layers):
        function.argtypes, function.restype = (c_void_p, c_int64, c_int64), c_bool
    return loaded


def _load(name: str) -> Any:
    try:
        if IS_CHECKOUT and build.is_stale(_SOURCES, name):
            _rebuild(name)
        return ctypes.CDLL(build.library(name))
    except (OSError, build.CannotBuild) as error:
        raise DeviceError(f"the CPU's library cannot be built or loaded: {error}") from None


def _rebuild(name: str) -> None:
    import fcntl

    with open(build.__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other processes of the same checkout wait, and then find it done
        if build.is_stale(_SOURCES, name):
            build.build(_SOURCES, [name])


def _name(dtype: DType) -> bytes:
    return f"{dtype.kind}{dtype.itemsize}".encode()


@functools.cache
def loop(name: str, dtype: DType) -> int:
    address: int | None = library().imgpipe_loop(name.encode(), _name(dtype))
    if address is None:
        raise NotImplementedError(f"kernels/cpu has no loop {name!r} for {dtype}")
    return address


@functools.cache
def converter(to: DType, source: DType) -> int:
    """Within one type it copies bits, so it takes types that it cannot compute with."""
    if to == source:
        names = [f"{'u' if to.itemsize <= 8 else 'V'}{to.itemsize}".encode()] * 2
    else:
        names = [b"u1" if dtype.kind == "b" else _name(dtype) for dtype in (to, source)]
    return int(library().imgpipe_convert(*names))


def converted(line: Array, dtype: DType) -> Array:
    """Rounded and saturated, as the steps do it."""
    out = np.empty(len(line), dtype)
    convert = ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_void_p, c_int64, c_int64)(converter(dtype, line.dtype))
    convert(out.ctypes.data, out.itemsize, line.ctypes.data, line.strides[0], len(line))
    return out
