"""The back ends that run graphs, and what they have in common. Only `cuda` imports CuPy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from imgpipe.graph.nodes import Node, signature
from imgpipe.graph.types import Array, DType, Shape
from imgpipe.machine import cache

if TYPE_CHECKING:
    from imgpipe.storage.boxes import GpuMemory


class Workspace(Protocol):
    """Memory, and on a GPU a stream, for one strip at a time."""

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        """A host array, valid until the workspace is given back."""

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        """Computes `root` from one array for each of its sources. A GPU also takes arrays in its own memory."""


class Backend(Protocol):
    strip_bytes: int
    strips_at_once: int
    longest_task: float
    """The most seconds of one core that one task may be worth, so that no launch nears a display's watchdog."""

    @property
    def memory(self) -> "GpuMemory | None":
        """Its own memory, if it has any."""

    @property
    def name(self) -> str: ...

    def workspace(self) -> AbstractContextManager[Workspace]: ...

    def room_for_arrays(self, wanted: int) -> int:
        """Gives the bytes that a plan may hold on it. If that is less than is `wanted`, what was kept is let go."""


class Alike:
    """A graph as the key of a cache, equal to others that do the same: the inner strips of a frame, for one."""

    def __init__(self, root: Node) -> None:
        # A signature names large taps by address, so the graph has to stay alive beside it.
        self.root, self._signature = root, signature(root)
        self._hash = hash(self._signature)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Alike) and self._signature == other._signature


alike = cache.kept(Alike)
