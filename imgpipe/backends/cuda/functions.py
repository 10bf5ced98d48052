"""Runs array functions on the current GPU and stream."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import cupy
import numpy as np

from imgpipe.backends.arranging import Strides
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cpu.arrays import HostArrays
from imgpipe.backends.cuda import arranger
from imgpipe.backends.cuda.errors import CannotCompile, CannotRun
from imgpipe.backends.cuda.program import Program
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import DType, Shape
from imgpipe.machine import cache, memory
from imgpipe.machine.tasks import core_count, stop_if_interrupted
from imgpipe.messages import progress

_Kept = TypeVar("_Kept")

# With fewer values in a slab, Python would not queue kernels as fast as they run.
_SLAB_VALUES = 1 << 25
# For a smaller or a larger copy, pinning memory would take longer than it saves.
_PINNED_BYTES = range(1 << 21, 1 << 25)


class _Gpu(Protocol):
    """Describes what array functions need of the GPU that they run on."""

    turn: threading.Lock
    kept: memory.Kept

    def program(self, root: Node, placements: tuple[Strides, ...]) -> Program: ...


def run_function(gpu: _Gpu, function: ArrayFunction, *arrays: Any) -> None:
    """Runs an array function on these arrays. An exclusive one waits for its turn, and finishes before the next."""
    device = DeviceArrays(gpu, function.name)
    if not function.exclusive:
        function.run(device, *arrays, *function.settings)
        return
    stream = cupy.cuda.get_current_stream()
    stream.synchronize()  # its inputs arrive during another's turn
    with gpu.turn:
        try:
            function.run(device, *arrays, *function.settings)
        finally:
            stream.synchronize()


def _placement(array: Any) -> Strides:
    return array.strides, array.data.ptr % 16


class DeviceArrays(NamedTuple):
    """Serves an array function on a GPU, as its `ArrayDevice`. Progress is reported under `name`."""

    gpu: _Gpu
    name: str
    threads: int = 1

    @property
    def xp(self) -> Any:
        return cupy

    @property
    def host(self) -> ArrayDevice:
        return HostArrays(Cpu(), self.name, core_count())

    @property
    def slab_values(self) -> int:
        return _SLAB_VALUES

    @property
    def fft_primes(self) -> tuple[int, ...]:
        return 3, 5, 7

    def side_by_side(self, work: Callable[[ArrayDevice, int], None], count: int) -> None:
        for number in range(count):
            work(self, number)

    def run(self, root: Node, inputs: Sequence[Any], out: Any) -> None:
        arrays = [*inputs, out]
        self.gpu.program(root, tuple(map(_placement, arrays))).run(arrays)

    def to_spectra(self, planes: Any, out: Any) -> None:
        self._transform("R2C", planes, out)

    def to_planes(self, spectra: Any) -> Any:
        planes = cupy.empty((*spectra.shape[:-1], 2 * spectra.shape[-1] - 2), np.finfo(spectra.dtype).dtype)
        self._transform("C2R", spectra, planes)
        return planes

    def _transform(self, kind: str, values: Any, out: Any) -> None:
        """Runs an FFT of this `kind`, R2C or C2R, straight through cuFFT.

        CuPy's own functions would copy the input of each inverse transform, and scale its result in a further kernel.
        """
        fft_plan = self.gpu.kept.get((kind, values.shape, values.dtype), lambda: _fft_plan(kind, values))
        fft_plan.fft(values, out, 0)  # a real transform's kind gives its direction

    def kept(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        return self.gpu.kept.get(key, make)

    def progress(self, done: int, total: int) -> None:
        if progress.is_shown():  # the work is only queued so far
            cupy.cuda.get_current_stream().synchronize()
        stop_if_interrupted()
        progress.report(self.name, done, total)

    def on_host(self, array: Any) -> Any:
        if array.nbytes not in _PINNED_BYTES:
            return array.get()
        pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(array.nbytes), array.dtype, array.size)
        return array.get(out=pinned.reshape(array.shape))

    def routine(self, name: str, *arrays: Any, settings: tuple[Hashable, ...] = ()) -> None:
        described = tuple((Shape(*each.shape), each.dtype, _placement(each)) for each in arrays)
        _routine(self.gpu, name, described, settings).run([*arrays, arrays[0]])


@cache.kept
def _routine(
    gpu: _Gpu, name: str, arrays: tuple[tuple[Shape, DType, Strides], ...], settings: tuple[Hashable, ...]
) -> Program:
    return Program(arranger.arrange_routine(name, arrays, settings), functools.partial(run_function, gpu))


def _fft_plan(kind: str, values: Any) -> Any:
    """Plans a transform, R2C or C2R, of the last two axes of contiguous arrays like this one."""
    try:
        from cupy.cuda import cufft
        from cupyx.scipy.fftpack import get_fft_plan  # type: ignore[import-not-found, unused-ignore]
    except (ImportError, OSError, RuntimeError):
        raise CannotCompile(
            "cuFFT does not load; install it with pip install 'imgpipe[cuda13]' (or cuda12), or use --device cpu"
        ) from None
    try:
        return get_fft_plan(values, axes=(values.ndim - 2, values.ndim - 1), value_type=kind)
    except cufft.CuFFTError as error:
        raise CannotRun(
            f"cuFFT cannot plan a transform ({error}); free the GPU's memory, or use --device cpu"
        ) from None
