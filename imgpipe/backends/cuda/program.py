"""Compiles an arrangement's kernels with CuPy, and runs them on the current stream without waiting."""

import contextlib
import functools
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np

from imgpipe.backends.arranging import Arrangement
from imgpipe.backends.cuda import packs
from imgpipe.backends.cuda.arrays import resident
from imgpipe.backends.cuda.errors import CannotCompile
from imgpipe.backends.cuda.launch import COMPILER_OPTIONS, ENTRY, Elementwise, Launch
from imgpipe.backends.cuda.work import Kernel, OnArrays
from imgpipe.machine.tasks import core_count, for_each

# Queues one kernel, given the memory of every slot.
_Run = Callable[[list[Any]], None]

_raising_limit, _starting_compiler = threading.Lock(), threading.Lock()
_COMPILED: set[tuple[int, str]] = set()
_put_address = struct.Struct("<Q").pack_into


class Program:
    """Holds the compiled kernels and the constants of one graph, on the current GPU."""

    def __init__(self, arrangement: Arrangement[Kernel], run_function: Callable[..., None]) -> None:
        """Compiles the kernels. `run_function` takes an array function and its arrays, and runs it on this GPU."""
        self._buffers = [
            resident(np.frombuffer(each, np.uint8)).data if isinstance(each, bytes) else None
            for each in arrangement.buffers
        ]
        _compile_together(arrangement)
        self._runners = [(new, _runner(kernel, run_function), spent) for kernel, new, spent in arrangement.lifetimes()]

    def run(self, arrays: Sequence[Any]) -> None:
        """Queues all kernels on the current stream. `arrays` are the graph's sources and then its output."""
        memory = [array.data for array in arrays] + self._buffers
        for new, run_kernel, spent in self._runners:
            for slot, size in new:
                memory[slot] = cupy.cuda.alloc(size)
            run_kernel(memory)
            for slot in spent:
                memory[slot] = None


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Raises `CannotCompile` for any error meanwhile, other than a lack of memory."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # a missing library, missing headers or a driver older than the compiler
        raise CannotCompile(error) from error


def try_compiler() -> None:
    """Raises `CannotCompile` unless the compiler works.

    It compiles a text that no cache has seen, with the headers that CuPy's own kernels need.
    """
    with _compiling():
        cupy.ElementwiseKernel("", "uint8 out", f"out = 1; // {os.urandom(8).hex()}")(cupy.ndarray(1, "uint8"))


def start_compiler(device: int) -> None:
    """Has CuPy load the compiler and ask for its version. Threads that compiled side by side would each do that."""
    with _starting_compiler, contextlib.suppress(Exception), cupy.cuda.Device(device):  # real work explains failures
        cupy.cuda.runtime.free(0)  # gives a new thread the device's context
        _raw_kernel(device, f'extern "C" __global__ void {ENTRY}() {{}}')


def _compile_together(arrangement: Arrangement[Kernel]) -> None:
    """Compiles all kernels that are new to this GPU, side by side on threads."""
    device, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()

    def compile_one(kernel: Launch | Elementwise) -> None:
        with cupy.cuda.Device(device), stream, _compiling():
            if len(new) > 1:
                cupy.cuda.runtime.free(0)  # gives a new thread the device's context
            _raw_kernel(device, kernel.source) if isinstance(kernel, Launch) else _rehearse(kernel)
        _COMPILED.add((device, kernel.source))

    with_source = (kernel for kernel in arrangement.kernels if not isinstance(kernel, OnArrays))
    new = {kernel.source: kernel for kernel in with_source if (device, kernel.source) not in _COMPILED}
    if new:
        start_compiler(device)
    for_each(compile_one, new.values(), min(len(new), core_count()))


@functools.lru_cache(maxsize=1024)
def _raw_kernel(device: int, source: str) -> Any:
    """Compiles a launch's source for the current device. The number of that `device` is only a key for the cache."""
    kernel = cupy.RawKernel(source, ENTRY, COMPILER_OPTIONS)
    kernel.compile()
    return kernel


def _allow_shared_bytes(kernel: Any, size: int) -> None:
    """Raises a kernel's limit on shared memory. It never falls, since all programs with that source have one kernel."""
    with _raising_limit:
        if size > kernel.max_dynamic_shared_size_bytes:
            kernel.max_dynamic_shared_size_bytes = size


def _launch_runner(launch: Launch) -> _Run:
    kernel = _raw_kernel(cupy.cuda.runtime.getDevice(), launch.source)
    _allow_shared_bytes(kernel, launch.shared_bytes)
    function, grid, block = kernel.kernel, (launch.blocks,), (launch.threads,)
    # CuPy passes an array of one item by value.
    structure = np.dtype(f"V{len(launch.arguments)}")

    def run(memory: list[Any]) -> None:
        arguments = bytearray(launch.arguments)
        for position, slot, offset in launch.pointers:
            _put_address(arguments, position, memory[slot].ptr + offset)
        function(grid, block, (np.frombuffer(arguments, structure),), launch.shared_bytes)

    return run


@functools.lru_cache(maxsize=1024)
def _elementwise_kernel(source: str, parameters: str, out: str, operation: str) -> Any:
    return cupy.ElementwiseKernel(
        parameters, out, operation, "imgpipe_pointwise", preamble=source, options=COMPILER_OPTIONS
    )


def _elementwise(work: Elementwise) -> tuple[Callable[..., None], packs.Packed]:
    """Gives a function that runs pointwise work on arrays of packs, and the description of those arrays."""
    packed = packs.packed(work)
    kernel = _elementwise_kernel(work.source, *packed.code)
    scalars = list(map(np.uint64, work.scalars))
    return lambda *arrays: kernel(*arrays[:-1], *scalars, arrays[-1]), packed


def _rehearse(work: Elementwise) -> None:
    """Compiles an elementwise kernel by calling it on tiny arrays that have the same gaps and repeats.

    CuPy compiles such a kernel only in a call.
    """
    call, (shape, views, _) = _elementwise(work)
    arrays = []
    for _, _, dtype, strides in views:
        dense = span = dtype.itemsize
        tiny: list[int] = []
        for length, stride in zip(reversed(shape), reversed(strides), strict=True):
            tiny.insert(0, 0 if not stride else span if stride == dense else 2 * span)
            dense, span = stride * length, max(span, 2 * tiny[0])
        arrays.append(cupy.ndarray([min(n, 2) for n in shape], dtype, cupy.cuda.alloc(span), tiny))
    call(*arrays)


def _elementwise_runner(work: Elementwise) -> _Run:
    call, (shape, views, _) = _elementwise(work)

    def run(memory: list[Any]) -> None:
        call(*[cupy.ndarray(shape, dtype, memory[slot] + offset, strides) for slot, offset, dtype, strides in views])

    return run


def _array_runner(work: OnArrays, run_function: Callable[..., None]) -> _Run:
    def run(memory: list[Any]) -> None:
        arrays = (cupy.ndarray(ref.shape, ref.dtype, memory[ref.slot] + ref.offset, ref.strides) for ref in work.refs)
        run_function(work.function, *arrays)

    return run


def _runner(kernel: Kernel, run_function: Callable[..., None]) -> _Run:
    """Gives the function that queues a kernel of any kind."""
    if isinstance(kernel, OnArrays):
        return _array_runner(kernel, run_function)
    return _launch_runner(kernel) if isinstance(kernel, Launch) else _elementwise_runner(kernel)
