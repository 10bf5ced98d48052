"""The memory of a plan as NumPy arrays, for kernels that are not passes."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from imgpipe.backends.schedule import Ref
from imgpipe.graph.types import Array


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
