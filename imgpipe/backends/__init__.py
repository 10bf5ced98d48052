"""The back ends that run graphs, and what they have in common. Only `cuda` imports CuPy."""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Generic, Protocol, TypeVar

from imgpipe.graph.nodes import Node, signature
from imgpipe.graph.types import Array, DType, Shape


class Workspace(Protocol):
    """Memory, and on a GPU a stream, for one strip at a time."""

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        """A host array, valid until the workspace is given back."""

    def run(self, root: Node, inputs: Sequence[Array], out: Array) -> None:
        """Computes `root` from one host array for each of its sources."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def workspace(self) -> AbstractContextManager[Workspace]: ...

    def strip_bytes(self) -> int:
        """How much input and output a strip should have."""

    def grain(self, root: Node) -> tuple[int, int]:
        """Cuts at multiples of these rows and columns change no bit of the result."""


_Program = TypeVar("_Program")


class ProgramCache(Generic[_Program]):
    """Prepares each distinct graph once; the inner strips of a frame, for one, are all alike."""

    def __init__(self, prepare: Callable[[Node], _Program]) -> None:
        self._prepare = prepare
        self._alike: dict[Hashable, tuple[Node, _Program]] = {}
        self.get = functools.lru_cache(maxsize=256)(self._find)

    def _find(self, root: Node) -> _Program:
        key = signature(root)
        entry = self._alike.get(key)
        if entry is None:
            if len(self._alike) >= 256:
                self._alike.clear()
            # A signature names large taps by address, so the graph has to stay alive beside it.
            entry = self._alike[key] = root, self._prepare(root)
        return entry[1]
