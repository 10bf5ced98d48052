"""Takes in the GPU arrays and streams that a Python caller brings from other libraries."""

import contextlib
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

empty = cupy.ndarray
current_device = cupy.cuda.runtime.getDevice


def imported(array: Any) -> Any:
    """Gives a CuPy view of any library's GPU array.

    Through DLPack, the array's library orders its pending work before that on the current stream.
    """
    if isinstance(array, cupy.ndarray):
        return array
    if not hasattr(array, "__dlpack__"):
        return cupy.asarray(array)
    with cupy.cuda.Device(array.__dlpack_device__()[1]):
        return cupy.from_dlpack(array)


def resident(array: Any) -> Any:
    """Gives the array on the device, ready for use on any stream."""
    if not isinstance(array, np.ndarray):
        return array
    uploaded = cupy.asarray(array)
    cupy.cuda.get_current_stream().synchronize()
    return uploaded


def overlap(a: Any, b: Any) -> bool:
    """Tells whether two GPU arrays share any memory."""
    (a_low, a_high), (b_low, b_high) = _extent(a), _extent(b)
    return a_low < b_high and b_low < a_high and bool(np.shares_memory(_on_paper(a), _on_paper(b)))


def _extent(array: Any) -> tuple[int, int]:
    """Gives the address of an array's first byte, and that after its last."""
    start = array.data.ptr
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    low, high = np.lib.array_utils.byte_bounds(_on_paper(array))
    return low, high


def _on_paper(array: Any) -> Any:
    """Gives a NumPy array with a GPU array's addresses, for arithmetic on them. It must never be read."""

    class Described:
        def __init__(self) -> None:
            facts = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
            self.__array_interface__ = facts | {"data": (array.data.ptr, True), "version": 3}

    return np.asarray(Described())


class _StreamHandle:
    """Wraps the handle of a CUDA stream in the protocol that CuPy takes."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@contextlib.contextmanager
def foreign_stream(device: int, handle: int) -> Iterator[None]:
    """Makes this device and another library's stream current meanwhile. A handle of 0 is the default stream."""
    with (
        cupy.cuda.Device(device),
        cupy.cuda.Stream.from_external(_StreamHandle(handle)) if handle else cupy.cuda.Stream.null,
    ):
        yield


def wait() -> None:
    """Waits for the work on the current stream."""
    cupy.cuda.get_current_stream().synchronize()
