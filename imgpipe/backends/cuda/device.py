"""Runs tasks on one GPU. Strips travel through a small ring of streams, each with its own pinned memory."""

import contextlib
import functools
import math
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import numpy as np

from imgpipe.backends import Alike, alike
from imgpipe.backends.arranging import Arrangement, Strides
from imgpipe.backends.cuda import arranger
from imgpipe.backends.cuda.errors import OutOfMemory
from imgpipe.backends.cuda.footprint import held_bytes
from imgpipe.backends.cuda.functions import run_function
from imgpipe.backends.cuda.program import Program, try_compiler
from imgpipe.backends.cuda.work import Kernel
from imgpipe.graph import layout as layouts
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, DType, Shape
from imgpipe.graph.values import Source
from imgpipe.machine import cache, memory

# Plans may use this share of the GPU's free memory. The rest is for CuPy's pool, which rounds sizes up, and for
# libraries' own buffers.
_USABLE_SHARE = 0.8
# So many of cuFFT's plans, and spectra, are kept for later tasks.
_MOST_KEPT = 24
# The number for a failed allocation, alike in CUDA's runtime, its driver and cuFFT.
_ALLOCATION_FAILED = 2
# The number of cudaDevAttrKernelExecTimeout.
_KERNEL_TIMEOUT = 17
# A display's watchdog ends a launch after 2 s. Even a small card does this many seconds of one core in a tenth of that.
_LONGEST_WATCHED_TASK = 4.0
# Host arrays of more than this many strips are copied as they are, since pinning memory for them would take longer.
_MOST_PINNED_STRIPS = 4
_making_program = threading.Lock()


@contextlib.contextmanager
def _allocating() -> Iterator[None]:
    """Raises `OutOfMemory` for each of the ways in which CuPy reports a failed allocation."""
    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError:
        raise OutOfMemory from None
    except RuntimeError as error:
        if _ALLOCATION_FAILED in (getattr(error, "status", None), getattr(error, "result", None)):
            raise OutOfMemory from None
        raise


class Gpu:
    """Runs tasks on a GPU that this process has started, as a `Backend`."""

    name = "gpu"
    # Pinning costs half a second a GiB, while each strip costs a dozen turns at Python's lock.
    strip_bytes = 32 << 20
    strips_at_once = 8

    def __init__(self, number: int, architecture: int) -> None:
        self._number = number
        self.tensor_cores = (
            architecture >= arranger.FIRST_WITH_TENSOR_CORES and os.environ.get("IMGPIPE_TENSOR_CORES") != "0"
        )
        has_watchdog = cupy.cuda.runtime.deviceGetAttribute(_KERNEL_TIMEOUT, number)
        self.longest_task = _LONGEST_WATCHED_TASK if has_watchdog else math.inf
        self.memory = _Memory(self, number)
        self.turn = threading.Lock()
        """The lock that an exclusive array function holds while it runs. It may then use what is `kept`."""
        self.kept = memory.Kept(_MOST_KEPT)
        # One slot for each thread at work. Making the first starts CUDA.
        self._ring: queue.LifoQueue[Slot] = queue.LifoQueue()
        self._ring.put(Slot(self))

    def program(self, root: Node, placements: tuple[Strides, ...]) -> Program:
        """Gives the compiled program of a graph, whose sources and then output have these `placements`."""
        return _program(self, alike(root), placements, self.tensor_cores)

    def room_for_arrays(self, wanted: int) -> int:
        if wanted > _USABLE_SHARE * self.memory.free_bytes():
            self.let_go()
        return int(_USABLE_SHARE * self.memory.free_bytes())

    def let_go(self) -> None:
        """Frees the memory that is only kept to save time."""
        with self.turn:
            self.kept.clear()
        cupy.get_default_memory_pool().free_all_blocks()

    def loaded(self, arrangement: Arrangement[Kernel]) -> Program:
        """Compiles kernels that another process has arranged."""
        with _allocating():
            return Program(arrangement, functools.partial(run_function, self))

    @contextlib.contextmanager
    def pinned(self, array: Array) -> Iterator[None]:
        """Pins host memory meanwhile, if the system allows. Copies are slower without that, but they work."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(RuntimeError):
                cupy.cuda.runtime.hostRegister(array.ctypes.data, array.nbytes, 0)
                stack.callback(cupy.cuda.runtime.hostUnregister, array.ctypes.data)
            yield

    def try_compiler(self) -> None:
        """Raises `CannotCompile` unless a new kernel compiles."""
        try_compiler()

    @contextlib.contextmanager
    def workspace(self) -> Iterator["Slot"]:
        with (
            cupy.cuda.Device(self._number)
            if cupy.cuda.runtime.getDevice() != self._number
            else contextlib.nullcontext()
        ):
            try:
                slot = self._ring.get_nowait()
            except queue.Empty:
                slot = Slot(self)
            try:
                yield slot
            finally:
                slot.release()
                self._ring.put(slot)


@cache.kept
def _program(gpu: Gpu, graph: Alike, placements: tuple[Strides, ...], tensor_cores: bool) -> Program:
    """Gives a graph's program. Threads that ask for a new one together wait for the first, rather than each compile."""
    with _making_program:
        return _program_under_lock(gpu, graph, placements, tensor_cores)


@cache.kept
def _program_under_lock(gpu: Gpu, graph: Alike, placements: tuple[Strides, ...], tensor_cores: bool) -> Program:
    return Program(arranger.arrange(graph.root, placements, tensor_cores), functools.partial(run_function, gpu))


class _Memory:
    """Holds a plan's stores on the GPU, as a `GpuMemory`.

    Work on its arrays is always waited for, so they may pass from stream to stream.
    """

    def __init__(self, gpu: Gpu, number: int) -> None:
        self._gpu, self.number = gpu, number

    def free_bytes(self) -> int:
        return int(cupy.cuda.Device(self.number).mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        with _allocating():
            array: Array = cupy.ndarray(layouts.from_shape(shape, layout), dtype)
        return layouts.five_axes(array, layout)

    def on_host(self, array: Array) -> Array:
        return np.asarray(cupy.asnumpy(array))

    def held_bytes(self, root: Node) -> int:
        return held_bytes(root, self._gpu.tensor_cores)

    @contextlib.contextmanager
    def arrays(self, name: str) -> Iterator[ArrayDevice]:
        from imgpipe.backends.cuda.functions import DeviceArrays  # it imports this module

        with _allocating(), self.stream():
            yield DeviceArrays(self._gpu, name)

    @contextlib.contextmanager
    def stream(self) -> Iterator[int]:
        with self._gpu.workspace() as slot, slot.stream:
            cupy.cuda.runtime.setDevice(self.number)  # other libraries expect a new thread to have the context
            try:
                yield slot.stream.ptr
            finally:
                slot.stream.synchronize()


class Slot:
    """Runs one task at a time, as a GPU's `Workspace`. It has a stream, and pinned memory that it keeps."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        with _allocating():
            self.stream = cupy.cuda.Stream(non_blocking=True)
        self._pinned: list[Array] = []
        self._lent: list[Array] = []

    def release(self) -> None:
        """Takes back the arrays that the slot has lent, so that their pinned memory can be used again."""
        self._lent.clear()

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        size, index = shape.size * dtype.itemsize, len(self._lent)
        if self._is_large(size):
            return layouts.empty(shape, dtype, layout)
        if index == len(self._pinned) or len(self._pinned[index]) < size:
            # Not from CuPy's pool, which rounds up to a power of two.
            with _allocating():
                memory = cupy.cuda.PinnedMemory(size + size // 16)
            self._pinned[index : index + 1] = [np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8)]
        self._lent.append(
            layouts.five_axes(self._pinned[index][:size].view(dtype).reshape(layouts.from_shape(shape, layout)), layout)
        )
        return self._lent[-1]

    def _is_large(self, size: int) -> bool:
        return size > _MOST_PINNED_STRIPS * self._gpu.strip_bytes

    def _staged(self, array: Array) -> Array:
        """Gives the array itself if it can be copied in one piece, and otherwise room of its shape that can."""
        order = layouts.memory_order(array)
        is_dense = self._is_large(array.nbytes) and layouts.in_layout(array, order).flags.c_contiguous
        if is_dense or any(array is lent for lent in self._lent):
            return array
        return self.empty(Shape(*array.shape), array.dtype, order)

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        try:
            with _allocating():
                self._run(root, inputs, out)
        except OutOfMemory:
            self.stream.synchronize()
            raise

    def _run(self, root: Node, inputs: Sequence[Array], out: Array) -> None:
        arrays: list[Any] = [self._staged(each) if _is_on_host(each) else each for each in (*inputs, out)]
        for staged, array in zip(arrays, inputs, strict=False):
            if staged is not array:
                np.copyto(staged, array)
        with self.stream:
            if isinstance(root, Source) and _is_plain_copy(*arrays):
                self._copy(*arrays)
            else:
                self._launch(root, arrays)
            self.stream.synchronize()
        if arrays[-1] is not out:
            np.copyto(out, arrays[-1])

    def _launch(self, root: Node, arrays: list[Any]) -> None:
        placements = tuple((each.strides, 0 if _is_on_host(each) else each.data.ptr % 16) for each in arrays)
        self.queue(self._gpu.program(root, placements), arrays)

    def queue(self, program: Program, arrays: list[Any]) -> None:
        """Queues a program, and the copies of its dense arrays on the host. The slot's stream has to be current."""
        with _allocating():
            buffers = [cupy.ndarray(each.nbytes, np.uint8) if _is_on_host(each) else each for each in arrays]
            for array, buffer in zip(arrays[:-1], buffers, strict=False):
                if array is not buffer:
                    self._copy(array, buffer)
            program.run(buffers)
            if arrays[-1] is not buffers[-1]:
                self._copy(buffers[-1], arrays[-1])

    def _copy(self, source: Any, target: Any) -> None:
        """Queues a copy between a dense array on the host and the same bytes on the GPU."""
        if _is_on_host(source):
            target.data.copy_from_host_async(source.ctypes.data, source.nbytes, self.stream)
        else:
            source.data.copy_to_host_async(target.ctypes.data, target.nbytes, self.stream)


def _is_plain_copy(source: Any, target: Any) -> bool:
    """Tells whether one array is on the host and the other on the GPU, with their values in the same order."""
    each_axis = zip(source.shape, source.strides, target.strides, strict=True)
    return _is_on_host(source) != _is_on_host(target) and all(size == 1 or a == b for size, a, b in each_axis)


def _is_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray)
