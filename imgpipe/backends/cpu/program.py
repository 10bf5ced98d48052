"""Arranges a graph as passes and other kernels of the CPU's library, and runs them."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from imgpipe.backends import Workspace
from imgpipe.backends.arranging import Arrangement, Arranger, Ref, Strides
from imgpipe.backends.cpu.arrays import OnArrays, array_kernel
from imgpipe.backends.cpu.lower import ROW_BY_ROW, lower, with_longer_rows
from imgpipe.backends.cpu.passes import Pass
from imgpipe.backends.cpu.spectral import Spectral
from imgpipe.backends.fusion import Fused, fuse
from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayWork
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.moves import Abutted, Join, Regroup, Remap, Sliced
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, FLOAT64, INT128, RESULT, Array, X, Y
from imgpipe.graph.values import Map, Scalar, Source, Sweep
from imgpipe.graph.windows import Correlate
from imgpipe.machine.tasks import core_count

_Kernel = Pass | Spectral | OnArrays

_MOST_FUSED = 64
# Rows with fewer values than this are swept as columns, and the other way round.
_SHORT_ROW = 16
# Sweeps across frames take rows together up to this many columns.
_SWEPT_ROW = 4096
# One thread sums this many values in about the time that sharing them out would save.
_SMALL_PLANE = 1 << 20


class Program:
    """Runs the CPU's kernels for one graph in order, and makes and frees the temporaries between them."""

    def __init__(self, arrangement: Arrangement[_Kernel]) -> None:
        self._plan = arrangement
        self._lifetimes = arrangement.lifetimes()
        self._addresses = ctypes.c_void_p * (arrangement.given + len(arrangement.buffers))
        self.held_bytes = arrangement.held_bytes(lambda kernel: kernel.held_bytes)
        """The most bytes that the program holds at once, on one thread."""

    @classmethod
    def of(cls, root: Node, placements: Sequence[Strides], cpu: Workspace) -> "Program":
        """Gives the program of a graph. Any array functions in it will run their own graphs on `cpu`."""
        return cls(_Arranger(root, placements, cpu).arrange())

    def run(self, arrays: Sequence[Array], threads: int) -> None:
        """Computes the graph. `arrays` are its sources and then its output, with the strides given to `of`."""
        addresses, temporaries = self._addresses(*[array.ctypes.data for array in arrays]), {}
        for kernel, new, spent in self._lifetimes:
            for slot, size in new:
                temporaries[slot] = np.empty(size, np.uint8)
                addresses[slot] = temporaries[slot].ctypes.data
            kernel.run(addresses, threads)
            for slot in spent:
                temporaries.pop(slot, None)


class _Arranger(Arranger[_Kernel]):
    """Chooses the CPU's kernels for each node, in the way that `_WAYS` has for its primitive."""

    def __init__(self, root: Node, placements: Sequence[Strides], cpu: Workspace) -> None:
        super().__init__(root, placements)
        self._cpu = cpu

    def copy(self, source: Ref, out: Ref) -> _Kernel:
        node = build.source(source.shape, source.dtype)
        return lower(node, [], {node: source}, out)

    def compute(self, node: Node, out: Ref) -> list[_Kernel]:
        if isinstance(node, Map) and node.op == "saturate" and self.users[inner := node.inputs[0]] == {node}:
            node = inner if _way_of(type(inner)).converts else node
        return _way_of(type(node)).compute(self, node, out)

    def compute_view(self, node: Node, out: Ref) -> list[_Kernel]:
        return self.in_pass(node, out) if self._fuses(node) else []

    def _fuses(self, node: Node) -> bool:
        return _way_of(type(node)).fuses(node, self.users[node])

    def _fused(self, node: Node, admits: Callable[[Node, Fused], bool]) -> Fused:
        """Gives the nodes of one pass. It widens stored values for itself, which costs less than storing them wide."""
        fused = fuse(node, self.users, self.position, admits)
        casts = [leaf for leaf in fused.leaves if _widens(leaf) and admits(leaf, fused)]
        casts = [cast for cast in casts if not self._fuses(cast.inputs[0])]
        leaves = dict.fromkeys(leaf.inputs[0] if leaf in casts else leaf for leaf in fused.leaves)
        return Fused([*casts, *fused.members], list(leaves))

    def in_pass(self, node: Node, out: Ref) -> list[_Kernel]:
        """Gives one pass that ends in this node, and takes in as many of the nodes before it as it can."""

        def admits(inner: Node, so_far: Fused) -> bool:
            if inner is node:
                return True
            is_read_in_order = all(user.reads_rows_in_order(inner) for user in self.users[inner])
            return len(so_far.members) < _MOST_FUSED and is_read_in_order and self._fuses(inner)

        members, leaves = self._fused(node, admits)
        refs, copies = {leaf: self.ref(leaf) for leaf in leaves}, []
        for leaf, ref in refs.items():
            if ref.is_turned:  # only a copy reads that quickly
                refs[leaf] = self.temporary(ref.shape, ref.dtype, self.interleaved)
                copies.append(self.copy(ref, refs[leaf]))
        return [*copies, lower(node, members, refs, out)]

    def correlated(self, node: Correlate, out: Ref) -> list[_Kernel]:
        return self._spectral(node, out) if node.is_spectral else self.in_pass(node, out)

    def side_by_side(self, node: Join, out: Ref) -> list[_Kernel]:
        return self.in_pass(node, out) if self._fuses(node) else self.joined(node, out)

    def swept(self, node: Sweep, out: Ref) -> list[_Kernel]:
        axis = _swept_axis(node)
        return self.in_pass(node, out) if axis == node.axis else [self._turned(node, axis, out)]

    def on_arrays(self, node: ArrayWork, out: Ref) -> list[_Kernel]:
        return self.array_work(node, out, functools.partial(array_kernel, self._cpu))

    def layered(self, node: DeepRank, out: Ref) -> list[_Kernel]:
        """Gives the pass for a rank in 3-D, which reads each layer of the window as an array of its own."""
        stack, count = self.ref(node.inputs[0]), node.shape[node.axis]
        refs = [stack.along(node.axis, front, count) for front in range(len(node.footprint))]
        layers: dict[Node, Ref] = {build.source(ref.shape, ref.dtype, values=node.range): ref for ref in refs}
        flat = replace(node, inputs=tuple(layers))
        return [lower(flat, [flat], layers, out)]

    def _turned(self, node: Sweep, axis: int, out: Ref) -> _Kernel:
        """Gives the pass for a sweep, and the pointwise work before it, with the sweep's axis viewed as `axis`."""
        whole = node.inputs[0].shape

        def admits(inner: Node, so_far: Fused) -> bool:
            shapes = (each.shape for each in inner.inputs if not isinstance(each, Scalar))
            is_plain = inner.shape == whole and all(shape in (whole, whole.resized(node.axis, 1)) for shape in shapes)
            return inner is node or (isinstance(inner, Map) and is_plain and len(so_far.members) < _MOST_FUSED)

        members, leaves = self._fused(node, admits)
        axes, arrays = build.swap(node, node.axis, axis).axes, [out, *map(self.ref, leaves)]
        arrays = with_longer_rows(arrays, _SWEPT_ROW) if axis == Y else arrays
        out, *given = (ref.transposed(axes) for ref in arrays)
        refs, turned = {}, dict[Node, Node]()
        for leaf, lines in zip(leaves, given, strict=True):
            turned[leaf] = build.source(lines.shape, lines.dtype, values=leaf.range)
            refs[turned[leaf]] = lines
        for member in members:
            inputs = tuple(turned.get(each, each) for each in member.inputs)
            turned[member] = replace(member, inputs=inputs, shape=out.shape.resized(axis, member.shape[node.axis]))
        root = replace(node, inputs=turned[node].inputs, shape=out.shape, axis=axis)
        return lower(root, [*map(turned.__getitem__, members[:-1]), root], refs, out)

    def _spectral(self, node: Correlate, out: Ref) -> list[_Kernel]:
        given = self.ref(node.inputs[0])
        source = self.temporary(given.shape, FLOAT64, interleaved=False) if given.dtype == INT128 else given
        return [*([] if source is given else [self.copy(given, source)]), Spectral(node, source, out)]


def _widens(node: Node) -> bool:
    """Tells whether a node only casts an image's values to a larger type."""
    if not isinstance(node, Map) or node.op != "cast" or isinstance(node.inputs[0], Scalar):
        return False
    return node.dtype.itemsize > node.inputs[0].dtype.itemsize


def _swept_axis(node: Sweep) -> int:
    """Gives the axis, X or Y, along which the library runs a sweep. The arrays are transposed to suit it."""
    shape = node.inputs[0].shape
    return X if node.axis == X or shape.width < min(_SHORT_ROW, shape[node.axis]) else Y


class _Way(NamedTuple):
    """Describes how the CPU computes the nodes of one primitive."""

    compute: Callable[[_Arranger, Any, Ref], list[_Kernel]]
    """Gives the kernels that store the node."""
    fuses: Callable[[Any, set[Node]], bool]
    """Takes the node and its users, and tells whether it can make its rows one by one inside another's pass."""
    converts: bool = False
    """Whether its kernels can store their results in any type."""


def _never(node: Node, users: set[Node]) -> bool:
    return False


def _shares_rows(node: Sweep, users: set[Node]) -> bool:
    """Tells whether a sweep along rows runs inside its users' pass, so that the rows are read only once.

    Sweeps that are then joined do, such as a least and a greatest. So do running sums along both axes, unless that
    would leave cores idle: one thread does a whole plane then.
    """
    if node.running and all(
        isinstance(user, Sweep) and user.running and _swept_axis(user) == user.axis == Y for user in users
    ):
        return node.axis == X and (core_count() <= 2 or node.shape.height * node.shape.width <= _SMALL_PLANE)
    return node.axis == X and all(type(user) is Join for user in users)


_WAYS: dict[type, _Way] = {
    **dict.fromkeys(ROW_BY_ROW, _Way(_Arranger.in_pass, lambda node, users: True)),
    Source: _Way(_Arranger.in_pass, _never),
    Remap: _Way(_Arranger.in_pass, lambda node, users: node.picks_planes),
    Correlate: _Way(_Arranger.correlated, lambda node, users: not node.is_spectral),
    Join: _Way(_Arranger.side_by_side, lambda node, users: node.axis in (RESULT, CHANNEL)),
    Sweep: _Way(_Arranger.swept, _shares_rows, converts=True),
    DeepRank: _Way(_Arranger.layered, _never, converts=True),
    Regroup: _Way(_Arranger.ungrouped, _never),
    Sliced: _Way(_Arranger.sliced, _never),
    Abutted: _Way(_Arranger.abutted, _never),
    ArrayWork: _Way(_Arranger.on_arrays, _never),
}


@functools.cache
def _way_of(kind: type) -> _Way:
    if kind in _WAYS:
        return _WAYS[kind]
    from imgpipe.backends.cpu.own_kernels import CONVERTING, KERNELS

    return _Way(KERNELS[kind], _never, converts=kind in CONVERTING)
