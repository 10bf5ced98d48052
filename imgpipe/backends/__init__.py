"""Holds the two back ends that run graphs, and what they have in common. Only `cuda` imports CuPy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from imgpipe.graph.nodes import Node, signature
from imgpipe.graph.types import Array, DType, Shape
from imgpipe.machine import cache

if TYPE_CHECKING:
    from imgpipe.storage.boxes import GpuMemory


class Workspace(Protocol):
    """Provides the memory, and on a GPU the stream, for one task at a time."""

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        """Gives a new array on the host, which is valid until the workspace is given back."""

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        """Computes `root` from one array for each of its sources. A GPU also takes arrays in its own memory."""


class Backend(Protocol):
    """Describes what the planner and the executor need of a device: its limits, and workspaces to run tasks in."""

    strip_bytes: int
    """How many bytes one strip may read and write."""
    strips_at_once: int
    longest_task: float
    """The most seconds of one core that one task may be worth, so that no launch nears a display's watchdog."""

    @property
    def memory(self) -> "GpuMemory | None":
        """Gives the device's own memory, or None if it works in the host's."""

    @property
    def name(self) -> str: ...

    def workspace(self) -> AbstractContextManager[Workspace]:
        """Lends a workspace for the length of a `with` block."""

    def room_for_arrays(self, wanted: int) -> int:
        """Gives the bytes that a plan may hold on the device.

        If they are fewer than `wanted`, it first frees the memory that is only kept to save time.
        """


class Alike:
    """Wraps a graph as a cache's key. Graphs that do the same are equal, as those of a frame's inner strips are."""

    def __init__(self, root: Node) -> None:
        # A signature names large taps by address, so the graph has to stay alive beside it.
        self.root, self._signature = root, signature(root)
        self._hash = hash(self._signature)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Alike) and self._signature == other._signature


alike = cache.kept(Alike)
