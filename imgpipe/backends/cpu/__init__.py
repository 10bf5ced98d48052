"""Runs graphs on the CPU. Python arranges the passes, and the library in kernels/cpu runs their rows."""

import contextlib
import math
from collections.abc import Sequence

from imgpipe.backends import Alike, alike
from imgpipe.backends.arranging import Strides
from imgpipe.backends.cpu.arrays import KEPT
from imgpipe.backends.cpu.program import Program
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.types import INT128, Array, DType, Shape
from imgpipe.machine import cache, memory

# Fitted to the CPU's table in benchmarks/README.md: one unit of `Node.cost`, for each byte of the node's type.
_SECONDS_A_BYTE = 0.01e-9
_SCALAR_SLOWNESS = 8


class Cpu:
    """Runs tasks on the CPU, as a `Backend`. It has no state, so it also serves as its own `Workspace`."""

    name = "cpu"
    # With the holes that they leave in the heap, this many strips take up to about 110 MB.
    strip_bytes = 7 << 20
    strips_at_once = 8
    longest_task = math.inf

    @property
    def memory(self) -> None:
        return None

    def workspace(self) -> contextlib.AbstractContextManager["Cpu"]:
        return contextlib.nullcontext(self)

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        return layouts.empty(shape, dtype, layout)

    def program(self, root: Node, arrays: Sequence[Array]) -> Program:
        """Gives the program of a graph, for sources and an output that have the strides of these arrays."""
        return _program(alike(root), tuple((array.strides, 0) for array in arrays))

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        self.program(root, [*inputs, out]).run([*inputs, out], threads)

    def room_for_arrays(self, wanted: int) -> int:
        if wanted > memory.budget():
            KEPT.clear()
        return memory.budget()


@cache.kept
def _program(graph: Alike, placements: tuple[Strides, ...]) -> Program:
    return Program.of(graph.root, placements, Cpu())


def seconds_on_one_core(root: Node) -> float:
    """Estimates how long one core takes to compute a graph, from the costs that its nodes declare."""

    def bytes_of(node: Node) -> int:
        return node.dtype.itemsize * _SCALAR_SLOWNESS if node.dtype == INT128 else max(node.dtype.itemsize, 2)

    return _SECONDS_A_BYTE * sum(node.cost * bytes_of(node) for node in ordered(root))
