"""Turns a graph into a back end's kernels, in order, and decides where the values between them lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from imgpipe.graph.arrays import ArrayWork
from imgpipe.graph.layout import AXES
from imgpipe.graph.moves import IN_PLACE, Abutted, Extend, Join, Regroup, Remap, Sliced
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.types import CHANNEL, FRAME, INT128, Array, DType, Shape, X, Y, round_up
from imgpipe.graph.values import Source, sources

# An array's strides in bytes, and how far past a multiple of 16 it starts.
Strides = tuple[tuple[int, ...], int]

_ALIGNED_ROWS_FROM = 256
_SHORTEST_TURNED = 32


class Ref(NamedTuple):
    """Describes an array that lies in buffer number `slot` of an `Arrangement`. Offset and strides are in bytes."""

    slot: int
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType
    misalignment: int = 0
    """How many bytes past a multiple of 16 the buffer itself starts."""

    def rows_aligned(self, multiple: int, lanes: int) -> bool:
        """Tells whether each row, of `lanes` interleaved channels, starts at a multiple of `multiple` bytes."""
        strides = [self.strides[axis] for axis in range(X) if self.shape[axis] > (lanes if axis == CHANNEL else 1)]
        return not any(each % multiple for each in (self.misalignment + self.offset, *strides))

    def along(self, axis: int, start: int, count: int, stride: int = 1) -> "Ref":
        """Gives a view of `count` places along an axis, which lie `stride` apart from `start` on."""
        strides = (*self.strides[:axis], self.strides[axis] * stride, *self.strides[axis + 1 :])
        return self._replace(
            offset=self.offset + start * self.strides[axis], shape=self.shape.resized(axis, count), strides=strides
        )

    def transposed(self, axes: Sequence[int]) -> "Ref":
        return self._replace(shape=Shape(*(self.shape[a] for a in axes)), strides=tuple(self.strides[a] for a in axes))

    def broadcast(self, shape: Shape) -> "Ref":
        """Gives a view of this shape, in which each axis of length one repeats its value."""
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=strides)

    def grouped(self, shape: Shape) -> "Ref":
        """Gives a view in which the array's frames are the planes of `shape`: its frames, results and channels."""
        stride = self.strides[FRAME]
        outer = stride * shape.results * shape.channels, stride * shape.channels, stride
        return self._replace(shape=shape, strides=(*outer, *self.strides[Y:]))

    def sliced(self, axis: int, size: int, stride: int) -> "Ref":
        """Gives a view of the array's only frame as several, `size` long and `stride` apart along an axis."""
        shape = self.shape.resized(FRAME, (self.shape[axis] - size) // stride + 1).resized(axis, size)
        return self._replace(shape=shape, strides=(self.strides[axis] * stride, *self.strides[1:]))

    @property
    def is_turned(self) -> bool:
        """Tells whether the columns lie further apart than the rows, as after a transpose. Small arrays never count."""
        return min(self.shape[Y:]) >= _SHORTEST_TURNED and 0 < abs(self.strides[Y]) < abs(self.strides[X])

    @property
    def weave(self) -> Hashable:
        """Gives all that a loop along the rows has to know of the strides, for the key of a cache."""
        return self.strides[X], self.has_lanes(self.shape.channels), self.strides[Y] if self.is_turned else None

    def has_lanes(self, lanes: int) -> bool:
        """Tells whether a row is one run of memory: of one channel if `lanes` is 1, or else of all, interleaved."""
        size = self.dtype.itemsize
        packed = self.shape.width == 1 or self.strides[X] == lanes * size
        return packed and (lanes == 1 or (self.shape.channels == lanes and self.strides[CHANNEL] == size))


class _UsesSlots(Protocol):
    """Stands for any back end's kernel, which lists the slots of the buffers that it reads or writes."""

    @property
    def slots(self) -> list[int]: ...


Kernel = TypeVar("Kernel", bound=_UsesSlots)


class Arrangement(NamedTuple, Generic[Kernel]):
    """Lists the kernels that compute a graph, in order, and the buffers that they need.

    Kernels name a buffer by its slot. The slots number the graph's sources, then its output, and then `buffers`.
    """

    kernels: list[Kernel]
    buffers: list[bytes | int]
    """The bytes of each constant, or the size in bytes of each temporary."""
    given: int
    """How many slots the caller fills: one for each source, and one for the output."""

    def lifetimes(self) -> list[tuple[Kernel, list[tuple[int, int]], list[int]]]:
        """Gives each kernel, the temporaries to make before it (slot and size), and the slots to free after it."""
        sizes = {self.given + index: each for index, each in enumerate(self.buffers) if isinstance(each, int)}
        last = {slot: index for index, kernel in enumerate(self.kernels) for slot in kernel.slots if slot in sizes}
        return [
            (
                kernel,
                [(slot, sizes.pop(slot)) for slot in kernel.slots if slot in sizes],
                [slot for slot in kernel.slots if last.get(slot) == index],
            )
            for index, kernel in enumerate(self.kernels)
        ]

    def held_bytes(self, own_bytes: Callable[[Kernel], int] = lambda kernel: 0) -> int:
        """Gives the most bytes that the temporaries hold at once, with what each kernel holds while it runs."""
        sizes: dict[int, int] = {}
        most = 0
        for kernel, new, spent in self.lifetimes():
            sizes.update(new)
            most = max(most, sum(sizes.values()) + own_bytes(kernel))
            for slot in set(spent):
                del sizes[slot]
        return most


class Arranger(ABC, Generic[Kernel]):
    """Makes the `Arrangement` of a graph. Each back end's subclass supplies the kernels.

    It works back from the output. Asking for a node's `ref` is what gets that node computed and stored.
    """

    def __init__(self, root: Node, placements: Sequence[Strides]) -> None:
        """Takes the graph, and the `placements` in memory of each source and last of the output."""
        self._order = ordered(root)
        self.position = {node: index for index, node in enumerate(self._order)}
        self.users = users_in(self._order)
        given = zip([*sources(root), root], placements, strict=True)
        *inputs, self._out = (
            Ref(slot, 0, node.shape, strides, node.dtype, address)
            for slot, (node, (strides, address)) in enumerate(given)
        )
        self._refs: dict[Node, Ref] = dict(zip(sources(root), inputs, strict=True))
        self._given = len(placements)
        self._buffers: list[bytes | int] = []
        shown = self._out if root.shape.channels > 1 else max(inputs, key=lambda ref: ref.shape.size)
        self.interleaved = shown.has_lanes(shown.shape.channels) and not shown.has_lanes(1)
        """Whether temporaries interleave their channels, unless a kernel asks otherwise."""

    @abstractmethod
    def compute(self, node: Node, out: Ref) -> list[Kernel]:
        """Gives the kernels that store `node` in `out`. They get their inputs from `ref`."""

    @abstractmethod
    def copy(self, source: Ref, out: Ref) -> Kernel:
        """Gives a kernel that copies `source` to `out`. Axes of length one broadcast."""

    def arrange(self) -> Arrangement[Kernel]:
        """Gives the arrangement of the whole graph."""
        of_nodes = [self._deliver(self._order[-1], self._out, alone=True)]
        for node in reversed(self._order):
            if node in self._refs and not is_view(node):
                of_nodes.append(self.compute(node, self._refs[node]))
        return self.arrangement_of([kernel for kernels in reversed(of_nodes) for kernel in kernels])

    def arrangement_of(self, kernels: list[Kernel]) -> Arrangement[Kernel]:
        """Gives the arrangement of these kernels, with the buffers that have been asked for so far."""
        return Arrangement(kernels, self._buffers, self._given)

    def temporary(self, shape: Shape, dtype: DType, interleaved: bool) -> Ref:
        """Adds a buffer for an array that only lives between kernels. Long rows start at multiples of 16 bytes."""
        strides, stride = [0] * 5, dtype.itemsize
        for axis in map(AXES.index, reversed("nkhwc" if interleaved else "nkchw")):
            stride = round_up(stride, 16) if axis == Y and stride > _ALIGNED_ROWS_FROM else stride
            strides[axis], stride = stride, stride * shape[axis]
        return Ref(self._new_slot(stride), 0, shape, tuple(strides), dtype)

    def constant(self, data: bytes) -> int:
        """Adds a buffer that holds `data`, and gives its slot."""
        return self._new_slot(data)

    def _new_slot(self, buffer: bytes | int) -> int:
        self._buffers.append(buffer)
        return self._given + len(self._buffers) - 1

    def ref(self, node: Node, interleaved: bool | None = None) -> Ref:
        """Gives the place where a node's values will lie, and so has the node computed."""
        if node not in self._refs:
            self._refs[node] = (
                self._view(node)
                if is_view(node)
                else self.temporary(node.shape, node.dtype, self.interleaved if interleaved is None else interleaved)
            )
        return self._refs[node]

    def _view(self, node: Node) -> Ref:
        """Gives the place of a node that only looks at another node's stored values."""
        stored, *views = ordered(node, is_leaf=lambda inner: inner in self._refs or not is_view(inner))
        ref = self.ref(stored)
        for view in views:
            if isinstance(view, Extend):
                ref = ref.along(Y, -view.top, view.shape.height).along(X, -view.left, view.shape.width)
            elif isinstance(view, Remap):
                ref = ref.transposed(view.axes)
                for axis in IN_PLACE:
                    ref = ref.along(axis, view.starts[axis], view.shape[axis], view.steps[axis])
            elif isinstance(view, Sliced):
                ref = ref.sliced(view.axis, view.shape[view.axis], view.step)
            else:
                ref = ref.grouped(view.shape)
        return ref

    def joined(self, node: Join, out: Ref) -> list[Kernel]:
        """Gives the kernels that put each input of a `Join` in its place in `out`."""
        kernels, start = [], 0
        for piece in node.inputs:
            kernels += self.delivered(node, piece, out.along(node.axis, start, piece.shape[node.axis]))
            start += piece.shape[node.axis]
        return kernels

    def ungrouped(self, node: Regroup, out: Ref) -> list[Kernel]:
        """Gives the kernels that store each plane of the node's input as a frame of `out`."""
        return self.delivered(node, node.inputs[0], out.grouped(node.inputs[0].shape))

    def sliced(self, node: Sliced, out: Ref) -> list[Kernel]:
        """Gives the copies that cut each frame of the node's input into several frames of `out`."""
        pairs = _cells(out, self.ref(node.inputs[0]), node.axis, node.step)
        return [self.copy(cells, frames) for frames, cells in pairs]

    def abutted(self, node: Abutted, out: Ref) -> list[Kernel]:
        """Gives the kernels that lay the frames of the node's input side by side in `out`."""
        (inner,), size = node.inputs, node.inputs[0].shape[node.axis]
        if inner.shape == node.shape:
            return self.delivered(node, inner, out)
        if node.shape.frames == 1:
            return self.delivered(node, inner, out.sliced(node.axis, size, size))
        return [self.copy(frames, cells) for frames, cells in _cells(self.ref(inner), out, node.axis, size)]

    def delivered(self, user: Node, node: Node, out: Ref) -> list[Kernel]:
        """Gives any kernels that it takes to put `node`, an input of `user`, in `out`."""
        return self._deliver(node, out, self.users[node] == {user} and user.inputs.count(node) == 1)

    def in_place(self, node: Node, out: Ref, work: Callable[[Ref], list[Kernel]]) -> list[Kernel]:
        """Gives the kernels for `work` that overwrites a node's input with the node's values.

        The work gets an array whose rows are runs of memory. That is `out` itself if it has such rows.
        """
        held = out if out.has_lanes(1) else self.temporary(out.shape, out.dtype, interleaved=False)
        return [
            *self.delivered(node, node.inputs[0], held),
            *work(held),
            *([] if held is out else [self.copy(held, out)]),
        ]

    def array_work(self, node: ArrayWork, out: Ref, kernel: Callable[..., Kernel]) -> list[Kernel]:
        """Gives the kernels for an array function.

        `kernel` makes the one that calls the function, from the node, its output and its inputs.
        """
        if node.function.in_place:
            return self.in_place(node, out, lambda held: [kernel(node, held)])
        return [kernel(node, out, *map(self.ref, node.inputs))]

    def _deliver(self, node: Node, out: Ref, alone: bool) -> list[Kernel]:
        """Has `node` computed straight into `out` if nothing else needs it, and otherwise copied there."""
        if alone and node.shape == out.shape and node not in self._refs:
            if not is_view(node):
                self._refs[node] = out
                return []
            if kernels := self.compute_view(node, out):
                return kernels
        return [self.copy(self.ref(node), out)]

    def compute_view(self, node: Node, out: Ref) -> list[Kernel]:
        """Gives kernels that compute a view without storing what it looks at, or none if the back end cannot."""
        return []


def _cells(frames: Ref, whole: Ref, axis: int, stride: int) -> list[tuple[Ref, Ref]]:
    """Pairs frames with the cells that lie `stride` apart along an axis of fewer `whole` ones, in the fewest views."""
    runs, size = whole.shape.frames, frames.shape[axis]
    count = frames.shape.frames // runs
    if runs < count:
        return [
            (frames.along(FRAME, run * count, count), whole.along(FRAME, run, 1).sliced(axis, size, stride))
            for run in range(runs)
        ]
    return [(frames.along(FRAME, cell, runs, count), whole.along(axis, cell * stride, size)) for cell in range(count)]


def is_view(node: Node) -> bool:
    """Tells whether a node needs no kernel, since it is a source or just its input at another offset and strides."""
    if isinstance(node, Sliced):
        return node.inputs[0].shape.frames == 1
    if isinstance(node, Regroup):
        return node.splits
    return isinstance(node, Source | Remap) or (isinstance(node, Extend) and node.only_crops)


def value_bytes(values: Array | float, dtype: DType) -> bytes:
    """Gives the bytes of a number or an array in this type, which may be `INT128`."""
    if dtype == INT128:
        return b"".join(int(value).to_bytes(16, "little", signed=True) for value in np.ravel(values))
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype).tobytes()
