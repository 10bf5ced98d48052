"""The memory of a plan as NumPy arrays, for kernels that are not passes."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from imgpipe import progress
from imgpipe.backends.cpu.routines import ROUTINES
from imgpipe.backends.schedule import Ref
from imgpipe.graph.arrays import ArrayWork
from imgpipe.graph.types import Array
from imgpipe.tasks import stop_if_interrupted


def array_at(ref: Ref, address: int) -> Array:
    facts = {"shape": ref.shape, "strides": ref.strides, "typestr": ref.dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=facts | {"data": (address + ref.offset, False)}))


class OnArrays(NamedTuple):
    """A kernel that takes NumPy arrays, and then the number of threads."""

    work: Callable[..., None]
    refs: tuple[Ref, ...]
    held_bytes: int = 0

    @property
    def slots(self) -> list[int]:
        return [ref.slot for ref in self.refs]

    def run(self, addresses: Any, threads: int) -> None:
        self.work(*(array_at(ref, addresses[ref.slot]) for ref in self.refs), threads)


class HostArrays(NamedTuple):
    """The CPU, as an array function of this name sees it."""

    name: str
    threads: int

    @property
    def xp(self) -> Any:
        return np

    def progress(self, done: int, total: int) -> None:
        stop_if_interrupted()
        progress.report(self.name, done, total)

    def routine(self, name: str, *arrays: Array | None) -> None:
        ROUTINES[name](*arrays, self.threads)


def array_kernel(node: ArrayWork, out: Ref, *inputs: Ref) -> OnArrays:
    function = node.function

    def work(*arguments: Any) -> None:
        *arrays, threads = arguments
        function.run(HostArrays(function.name, threads), *arrays, *function.settings)

    return OnArrays(work, (out, *inputs), 0 if function.in_place else node.working_bytes)
