"""Loads the CPU's library for this processor, and finds and calls what is in it."""

import contextlib
import ctypes
import functools
import os
from ctypes import c_bool, c_char_p, c_int64, c_void_p
from typing import Any

import numpy as np

from imgpipe.backends.cpu import build
from imgpipe.backends.sources import IS_CHECKOUT, KERNELS
from imgpipe.graph.types import Array, DType
from imgpipe.machine import system
from imgpipe.machine.tasks import stop_if_interrupted
from imgpipe.messages.errors import DeviceError, UsageError

VARIABLE = "IMGPIPE_CPU"
_SOURCES = os.path.join(KERNELS, "cpu")


def usable_levels() -> list[str]:
    """Gives the instruction sets that this processor runs, from the oldest."""
    return list(build.LEVELS)[: _load("baseline").imgpipe_best_level() + 1]


@functools.cache
def level() -> str:
    """Gives the best instruction set that this processor has, unless the environment names an older one."""
    usable = usable_levels()
    asked = os.environ.get(VARIABLE) or usable[-1]
    if asked.removesuffix(build.SANITIZED) not in usable:
        raise UsageError(f"{VARIABLE} is {asked!r}, but this processor runs {', '.join(usable)}")
    return asked


@functools.cache
def library() -> Any:
    """Gives the library for the instruction set in use, with the types of its functions declared."""
    loaded = _load(level())
    for function in (loaded.imgpipe_loop, loaded.imgpipe_work, loaded.imgpipe_convert):
        function.argtypes, function.restype = (c_char_p, c_char_p), c_void_p
    loaded.imgpipe_run.argtypes, loaded.imgpipe_run.restype = (c_void_p, c_void_p, *[c_int64] * 5), c_int64
    loaded.imgpipe_run_tasks.argtypes = c_void_p, c_void_p, *[c_int64] * 3
    loaded.imgpipe_run_tasks.restype = c_int64
    for function in (loaded.imgpipe_count, loaded.imgpipe_convolve_layers):
        function.argtypes, function.restype = (c_void_p, c_int64, c_int64), c_bool
    return loaded


def _load(name: str) -> Any:
    """Loads the library for one instruction set. A checkout first builds it again if it is stale."""
    try:
        if IS_CHECKOUT and build.is_stale(_SOURCES, name):
            _rebuild(name)
        return ctypes.CDLL(build.library(name))
    except (OSError, build.CannotBuild) as error:
        raise DeviceError(f"the CPU's library cannot be built or loaded: {error}") from None


def _rebuild(name: str) -> None:
    # Other processes of the same checkout wait, and then find it done.
    with contextlib.closing(system.Lock(build.__file__, waits=True)):
        if build.is_stale(_SOURCES, name):
            build.build(_SOURCES, [name])


def _name(dtype: DType) -> bytes:
    return f"{dtype.kind}{dtype.itemsize}".encode()


@functools.cache
def loop(name: str, dtype: DType) -> int:
    """Gives the address of the library's row loop of this name, for this type."""
    address: int | None = library().imgpipe_loop(name.encode(), _name(dtype))
    if address is None:
        raise NotImplementedError(f"kernels/cpu has no loop {name!r} for {dtype}")
    return address


def run_tasks(name: str, dtype: DType, job: Array, count: int, threads: int) -> None:
    """Runs `count` pieces of the library's work of this name on its threads, and heeds Ctrl-C between them.

    `job` has the fields of the structure that this work takes, each of 8 bytes.
    """
    work, done = library().imgpipe_work(name.encode(), _name(dtype)), 0
    if work is None:
        raise NotImplementedError(f"kernels/cpu has no work {name!r} for {dtype}")
    while done < count:
        stop_if_interrupted()
        done = library().imgpipe_run_tasks(work, job.ctypes.data, done, count, threads)


def bits_of(*numbers: float) -> list[int]:
    """Gives the bits of float64 numbers as integers, for the fields of a job."""
    return list(np.array(numbers, np.float64).view(np.int64))


def view_of(array: Array | None) -> list[int]:
    """Gives the fields of a `View` of kernels/cpu/views.h that describes an array. For None, they are all 0."""
    if array is None:
        return [0] * 11
    strides = (stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True))
    return [array.ctypes.data, *array.shape, *strides]


@functools.cache
def converter(to: DType, source: DType) -> int:
    """Gives the address of the library's function that converts values from the type `source` to the type `to`.

    Within one type the function copies bits, so it also takes types that the library cannot compute with.
    """
    if to == source:
        names = [f"{'u' if to.itemsize <= 8 else 'V'}{to.itemsize}".encode()] * 2
    else:
        names = [b"u1" if dtype.kind == "b" else _name(dtype) for dtype in (to, source)]
    return int(library().imgpipe_convert(*names))


def converted(line: Array, dtype: DType) -> Array:
    """Converts a 1-D array to another type. It rounds and saturates as row steps do."""
    out = np.empty(len(line), dtype)
    convert = ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_void_p, c_int64, c_int64)(converter(dtype, line.dtype))
    convert(out.ctypes.data, out.itemsize, line.ctypes.data, line.strides[0], len(line))
    return out
