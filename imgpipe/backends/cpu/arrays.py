"""Runs the CPU's kernels that are not passes, array functions among them, on NumPy views of a program's buffers."""

import functools
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imgpipe.backends import Workspace
from imgpipe.backends.arranging import Ref
from imgpipe.graph.arrays import ArrayDevice, ArrayWork
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array
from imgpipe.machine import memory
from imgpipe.machine.tasks import for_each, stop_if_interrupted
from imgpipe.messages import progress

_Kept = TypeVar("_Kept")

# A slab of floats and its spectrum fit a core's share of the cache.
_SLAB_VALUES = 1 << 17
KEPT = memory.Kept(8)


def array_at(ref: Ref, address: int) -> Array:
    """Gives a NumPy view of `ref`, whose buffer starts at this address. The view does not keep the buffer alive."""
    facts = {"shape": ref.shape, "strides": ref.strides, "typestr": ref.dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=facts | {"data": (address + ref.offset, False)}))


class OnArrays(NamedTuple):
    """Describes a kernel that calls `work` with a NumPy array for each of `refs`, and then the number of threads."""

    work: Callable[..., None]
    refs: tuple[Ref, ...]
    held_bytes: int = 0
    """The memory that the work takes for itself while it runs."""

    @property
    def slots(self) -> list[int]:
        return [ref.slot for ref in self.refs]

    def run(self, addresses: Any, threads: int) -> None:
        self.work(*(array_at(ref, addresses[ref.slot]) for ref in self.refs), threads)


class HostArrays(NamedTuple):
    """Serves an array function on the CPU, as its `ArrayDevice`. Progress is reported under `name`."""

    cpu: Workspace
    name: str
    threads: int

    @property
    def xp(self) -> Any:
        return np

    @property
    def host(self) -> ArrayDevice:
        return self

    @property
    def slab_values(self) -> int:
        return _SLAB_VALUES

    @property
    def fft_primes(self) -> tuple[int, ...]:
        return 3, 5

    def side_by_side(self, work: Callable[[ArrayDevice, int], None], count: int) -> None:
        share = self._replace(threads=max(self.threads // count, 1))
        for_each(functools.partial(work, share), range(count), min(self.threads, count))

    def run(self, root: Node, inputs: Sequence[Array], out: Array) -> None:
        self.cpu.run(root, inputs, out, self.threads)

    def to_spectra(self, planes: Array, out: Array) -> None:
        from scipy import fft

        out[...] = fft.rfft2(planes, workers=self.threads)

    def to_planes(self, spectra: Array) -> Array:
        from scipy import fft

        columns = fft.ifft(spectra, axis=-2, norm="forward", overwrite_x=True, workers=self.threads)
        return np.asarray(fft.irfft(columns, norm="forward", workers=self.threads))

    def kept(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        return KEPT.get(key, make)

    def progress(self, done: int, total: int) -> None:
        stop_if_interrupted()
        progress.report(self.name, done, total)

    def on_host(self, array: Array) -> Array:
        return array.copy()

    def routine(self, name: str, *arrays: Array, settings: tuple[Hashable, ...] = ()) -> None:
        from imgpipe.backends.cpu.routines import HOST_ROUTINES, ROUTINES

        (ROUTINES.get(name) or HOST_ROUTINES[name])(*arrays, *settings, self.threads)


def array_kernel(cpu: Workspace, node: ArrayWork, out: Ref, *inputs: Ref) -> OnArrays:
    """Gives the kernel that runs a node's array function."""
    function = node.function

    def work(*arguments: Any) -> None:
        *arrays, threads = arguments
        function.run(HostArrays(cpu, function.name, threads), *arrays, *function.settings)

    return OnArrays(work, (out, *inputs), 0 if function.in_place else node.working_bytes)
