"""Plans a graph as passes of the CPU's library, and runs them."""

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from imgpipe.backends.cpu import wholes
from imgpipe.backends.cpu.arrays import OnArrays
from imgpipe.backends.cpu.lower import lower
from imgpipe.backends.cpu.spectral import Spectral
from imgpipe.backends.cpu.steps import Pass
from imgpipe.backends.fusion import Group, fuse
from imgpipe.backends.schedule import Placement, Ref, Scheduler
from imgpipe.graph import build
from imgpipe.graph.moves import Extend, Join, Regroup, Remap
from imgpipe.graph.nodes import Node
from imgpipe.graph.resampling import Resample
from imgpipe.graph.types import CHANNEL, FLOAT64, FRAME, INT128, RESULT, Array, X, Y
from imgpipe.graph.values import Map, Source, Sweep
from imgpipe.graph.wholes import Histogram, Linked
from imgpipe.graph.windows import Correlate

_Kernel = Pass | Spectral | OnArrays

_MOST_FUSED = 64
# Rows with fewer values than this are swept as columns, and the other way round.
_SHORT_ROW = 16


class Program:
    def __init__(self, root: Node, placements: Sequence[Placement]) -> None:
        plan = _Planner(root, placements).plan()
        self._steps = plan.lifetimes()
        self._addresses = ctypes.c_void_p * (plan.given + len(plan.buffers))
        self.held_bytes = held = 0
        """The most that it holds at once, on one thread."""
        for kernel, new, spent in self._steps:
            held += sum(size for _, size in new)
            self.held_bytes = max(self.held_bytes, held + kernel.held_bytes)
            held -= sum(plan.buffers[slot - plan.given] for slot in set(spent))  # type: ignore[misc]

    def run(self, arrays: Sequence[Array], threads: int) -> None:
        """The sources and then the output, with the strides that were planned for."""
        addresses, temporaries = self._addresses(*[array.ctypes.data for array in arrays]), {}
        for kernel, new, spent in self._steps:
            for slot, size in new:
                temporaries[slot] = np.empty(size, np.uint8)
                addresses[slot] = temporaries[slot].ctypes.data
            kernel.run(addresses, threads)
            for slot in spent:
                temporaries.pop(slot, None)


class _Planner(Scheduler[_Kernel]):
    def copy(self, source: Ref, out: Ref) -> _Kernel:
        node = build.source(source.shape, source.dtype)
        return lower(node, [], {node: source}, out)

    def compute(self, node: Node, out: Ref) -> list[_Kernel]:
        if isinstance(node, Correlate) and node.is_spectral:
            return self._spectral(node, out)
        if isinstance(node, Join) and not self._fuses(node):
            return self.joined(node, out)
        if isinstance(node, Regroup):
            return self.ungrouped(node, out)
        if isinstance(node, Histogram):
            return [OnArrays(functools.partial(wholes.count, node), (self.ref(node.inputs[0]), out))]
        if isinstance(node, Linked):
            return self.in_place(node, out, lambda held: [OnArrays(wholes.link, (held,))])
        if isinstance(node, Sweep) and node.axis != (axis := _swept_axis(node)):
            return [self._turned(node, axis, out)]

        def admits(inner: Node, so_far: Group) -> bool:
            return inner is node or (
                len(so_far.members) < _MOST_FUSED and self._fuses(inner) and self._arrives_in_step(inner)
            )

        members, leaves = fuse(node, self.users, self.position, admits)
        refs, copies = {leaf: self.ref(leaf) for leaf in leaves}, []
        for leaf, ref in refs.items():
            if ref.is_turned:  # only a copy reads that quickly
                refs[leaf] = self.temporary(ref.shape, ref.dtype, self.interleaved)
                copies.append(self.copy(ref, refs[leaf]))
        return [*copies, lower(node, members, refs, out)]

    def compute_view(self, node: Node, out: Ref) -> list[_Kernel]:
        return self.compute(node, out) if self._fuses(node) else []

    def _fuses(self, node: Node) -> bool:
        """Whether it can make its rows one by one, inside another's pass."""
        if isinstance(node, Remap):
            return node.picks_planes
        if isinstance(node, Join):
            return node.axis in (RESULT, CHANNEL)
        if isinstance(node, Sweep):  # joined sweeps share one reading of their rows
            return node.axis == X and all(isinstance(user, Join) for user in self.users[node])
        return not isinstance(node, Source | Regroup | Histogram | Linked) and not (
            isinstance(node, Correlate) and node.is_spectral
        )

    def _arrives_in_step(self, node: Node) -> bool:
        """Whether its users ask for each of its rows about once, and in order."""
        for user in self.users[node]:
            if isinstance(user, Resample):
                return False
            if isinstance(user, Extend) and not user.only_crops and user.mode not in ("constant", "replicate"):
                return False
            if isinstance(user, Map | Join) and any(node.shape[axis] != user.shape[axis] for axis in (FRAME, Y, X)):
                return False
        return True

    def _turned(self, node: Sweep, axis: int, out: Ref) -> _Kernel:
        """A sweep whose own axis is taken for that of the rows or the columns."""
        axes = build.swap(node, node.axis, axis).axes
        lines, out = self.ref(node.inputs[0]).transposed(axes), out.transposed(axes)
        source = build.source(lines.shape, lines.dtype, values=node.inputs[0].range)
        turned = replace(node, inputs=(source,), shape=out.shape, axis=axis)
        return lower(turned, [turned], {source: lines}, out)

    def _spectral(self, node: Correlate, out: Ref) -> list[_Kernel]:
        given = self.ref(node.inputs[0])
        source = self.temporary(given.shape, FLOAT64, False) if given.dtype == INT128 else given
        return [*([] if source is given else [self.copy(given, source)]), Spectral(node, source, out)]


def _swept_axis(node: Sweep) -> int:
    shape = node.inputs[0].shape
    return X if node.axis == X or shape.width < min(_SHORT_ROW, shape[node.axis]) else Y
