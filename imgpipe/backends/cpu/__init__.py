"""The CPU back end. Python plans, and the library in kernels/cpu runs the rows."""

import contextlib
import math
from collections.abc import Sequence

from imgpipe import memory, plans
from imgpipe.backends import Alike, alike
from imgpipe.backends.cpu.arrays import KEPT
from imgpipe.backends.cpu.program import Program
from imgpipe.backends.schedule import Ref, Strides
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.types import INT128, Array, DType, Shape

# Fitted to the CPU's table in benchmarks/README.md: one unit of `Node.cost`, for each byte of the node's type.
_SECONDS_A_BYTE = 0.01e-9
_SCALAR_SLOWNESS = 8


class Cpu:
    name = "cpu"
    # With the holes that they leave in the heap, so many strips take up to about 110 MB.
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
        """Plans a graph for sources and an output that have the strides of these arrays."""
        if root.prototype is not None:
            given = [Ref(slot, 0, Shape(*each.shape), each.strides, each.dtype) for slot, each in enumerate(arrays)]
            if first := _for_any_size(_Bindable(root, given)):
                return first.bound_to(given)
        return _program(alike(root), tuple((array.strides, 0) for array in arrays))

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        self.program(root, [*inputs, out]).run([*inputs, out], threads)

    def room_for_arrays(self, wanted: int) -> int:
        if wanted > memory.budget():
            KEPT.clear()
        return memory.budget()


@plans.kept
def _program(graph: Alike, placements: tuple[Strides, ...]) -> Program:
    return Program.of(graph.root, placements)


class _Bindable:
    """As the key of a cache, it equals the graphs with the same prototype, on arrays that are woven alike."""

    def __init__(self, root: Node, given: list[Ref]) -> None:
        self.root, self.given = root, given
        self._key = root.prototype, *(ref.weave for ref in given)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bindable) and self._key == other._key


@plans.kept
def _for_any_size(first: _Bindable) -> Program | None:
    program = Program.of(first.root, [(ref.strides, 0) for ref in first.given])
    return program if program.is_one_pass_on(first.given) else None


def seconds_on_one_core(root: Node) -> float:
    def bytes_of(node: Node) -> int:
        return node.dtype.itemsize * _SCALAR_SLOWNESS if node.dtype == INT128 else max(node.dtype.itemsize, 2)

    return _SECONDS_A_BYTE * sum(node.cost * bytes_of(node) for node in ordered(root))
