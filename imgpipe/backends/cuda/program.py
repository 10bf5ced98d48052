"""Compiles a plan with CuPy, and runs it on the current stream without waiting."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from imgpipe.backends.cuda.arrays import resident
from imgpipe.backends.cuda.launch import COMPILER_OPTIONS, ENTRY, Elementwise, Launch, Ref, item_size
from imgpipe.backends.cuda.planner import Plan

# Takes the memory of every slot.
_Step = Callable[[list[Any]], None]

_DEFAULT_SHARED_BYTES = 48 << 10
_CARRIERS = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "complex128"}
_put_address = struct.Struct("<Q").pack_into


class Program:
    def __init__(self, plan: Plan, given: int) -> None:
        """The caller passes `given` arrays. A temporary lives only from its first kernel to its last."""
        self._buffers = [resident(np.frombuffer(each, np.uint8)).data if isinstance(each, bytes) else None for each in plan.buffers]
        sizes = {given + index: each for index, each in enumerate(plan.buffers) if isinstance(each, int)}
        last = {slot: index for index, kernel in enumerate(plan.kernels) for slot in kernel.slots if slot in sizes}
        self._steps = []
        for index, kernel in enumerate(plan.kernels):
            new = [(slot, sizes.pop(slot)) for slot in kernel.slots if slot in sizes]
            spent = [slot for slot in kernel.slots if last.get(slot) == index]
            self._steps.append((new, _raw_step(kernel) if isinstance(kernel, Launch) else _elementwise_step(kernel), spent))

    def run(self, arrays: Sequence[Any]) -> None:
        memory = [array.data for array in arrays] + self._buffers
        for new, step, spent in self._steps:
            for slot, size in new:
                memory[slot] = cupy.cuda.alloc(size)
            step(memory)
            for slot in spent:
                memory[slot] = None


@functools.lru_cache(maxsize=1024)
def _raw_kernel(source: str, device: int) -> Any:
    kernel = cupy.RawKernel(source, ENTRY, COMPILER_OPTIONS)
    kernel.compile()
    return kernel


def _raw_step(launch: Launch) -> _Step:
    kernel = _raw_kernel(launch.source, cupy.cuda.runtime.getDevice())
    if launch.shared_bytes > _DEFAULT_SHARED_BYTES:
        kernel.max_dynamic_shared_size_bytes = launch.shared_bytes
    function, grid, block = kernel.kernel, (launch.blocks,), (launch.threads,)
    # CuPy passes an array of one item by value.
    structure = np.dtype([("bytes", np.uint8, len(launch.arguments))])

    def step(memory: list[Any]) -> None:
        arguments = bytearray(launch.arguments)
        for position, slot, offset in launch.pointers:
            _put_address(arguments, position, memory[slot].ptr + offset)
        function(grid, block, (np.frombuffer(arguments, structure),), launch.shared_bytes)

    return step


@functools.lru_cache(maxsize=1024)
def _elementwise_kernel(source: str, sizes: tuple[int, ...], scalars: int, out_size: int) -> Any:
    names = [f"operand{index}" for index in range(len(sizes))]
    words = [f"word{index}" for index in range(scalars)]
    parameters = [f"{_CARRIERS[size]} {name}" for size, name in zip(sizes, names, strict=True)] + [f"uint64 {word}" for word in words]
    values = [f"imgpipe::bit_cast<imgpipe::Bits>({name})" if size == 16 else name for size, name in zip(sizes, names, strict=True)]
    result = f"imgpipe::apply({', '.join(values + words)})"
    operation = f"out = imgpipe::bit_cast<complex<double>>({result})" if out_size == 16 else f"out = {result}"
    return cupy.ElementwiseKernel(", ".join(parameters), f"{_CARRIERS[out_size]} out", operation, "imgpipe_pointwise", preamble=source, options=COMPILER_OPTIONS)


def _elementwise_step(work: Elementwise) -> _Step:
    sizes = tuple(item_size(ref.dtype) for ref in work.operands)
    kernel = _elementwise_kernel(work.source, sizes, len(work.scalars), item_size(work.out.dtype))
    scalars = list(map(np.uint64, work.scalars))
    # In the output's order, so that threads write neighbours and CuPy can merge axes.
    axes = sorted((axis for axis in range(5) if work.out.shape[axis] > 1), key=lambda axis: -abs(work.out.strides[axis])) or [0]
    shape = tuple(work.out.shape[axis] for axis in axes)

    def described(ref: Ref) -> tuple[int, int, Any, tuple[int, ...]]:
        return ref.slot, ref.offset, np.dtype(_CARRIERS[item_size(ref.dtype)]), tuple(ref.strides[axis] for axis in axes)

    views = [described(ref) for ref in (*work.operands, work.out)]

    def step(memory: list[Any]) -> None:
        *operands, out = (cupy.ndarray(shape, dtype, memory[slot] + offset, strides) for slot, offset, dtype, strides in views)
        kernel(*operands, *scalars, out)

    return step
