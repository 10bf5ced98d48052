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
    """An array inside buffer number `slot` of a plan. Strides are in bytes."""

    slot: int
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType
    misalignment: int = 0
    """How many bytes past a multiple of 16 the buffer itself starts."""

    def rows_aligned(self, multiple: int, lanes: int) -> bool:
        steps = [self.strides[axis] for axis in range(X) if self.shape[axis] > (lanes if axis == CHANNEL else 1)]
        return not any(each % multiple for each in (self.misalignment + self.offset, *steps))

    def part(self, axis: int, start: int, count: int, step: int = 1) -> "Ref":
        strides = (*self.strides[:axis], self.strides[axis] * step, *self.strides[axis + 1 :])
        return self._replace(
            offset=self.offset + start * self.strides[axis], shape=self.shape.resized(axis, count), strides=strides
        )

    def transposed(self, axes: Sequence[int]) -> "Ref":
        return self._replace(shape=Shape(*(self.shape[a] for a in axes)), strides=tuple(self.strides[a] for a in axes))

    def broadcast(self, shape: Shape) -> "Ref":
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=strides)

    def grouped(self, shape: Shape) -> "Ref":
        """Its frames as the planes of `shape`."""
        step = self.strides[FRAME]
        outer = step * shape.results * shape.channels, step * shape.channels, step
        return self._replace(shape=shape, strides=(*outer, *self.strides[Y:]))

    def sliced(self, axis: int, size: int, step: int) -> "Ref":
        """Its only frame as several of this size along an axis, which start `step` apart."""
        shape = self.shape.resized(FRAME, (self.shape[axis] - size) // step + 1).resized(axis, size)
        return self._replace(shape=shape, strides=(self.strides[axis] * step, *self.strides[1:]))

    @property
    def is_turned(self) -> bool:
        """Whether its columns lie further apart than its rows, as after a transpose."""
        return min(self.shape[Y:]) >= _SHORTEST_TURNED and 0 < abs(self.strides[Y]) < abs(self.strides[X])

    @property
    def weave(self) -> Hashable:
        """All that a loop along its rows has to know of its strides."""
        return self.strides[X], self.has_lanes(self.shape.channels), self.strides[Y] if self.is_turned else None

    def has_lanes(self, lanes: int) -> bool:
        """Whether a row is one run of memory, with one channel (1) or all of them interleaved."""
        size = self.dtype.itemsize
        packed = self.shape.width == 1 or self.strides[X] == lanes * size
        return packed and (lanes == 1 or (self.shape.channels == lanes and self.strides[CHANNEL] == size))


class _UsesSlots(Protocol):
    @property
    def slots(self) -> list[int]: ...


Kernel = TypeVar("Kernel", bound=_UsesSlots)


class Arrangement(NamedTuple, Generic[Kernel]):
    """The slots are the graph's sources, then its output, then `buffers`: a constant's bytes or a temporary's size."""

    kernels: list[Kernel]
    buffers: list[bytes | int]
    given: int

    def lifetimes(self) -> list[tuple[Kernel, list[tuple[int, int]], list[int]]]:
        """Each kernel, with the temporaries to make before it (slot and size), and those to free after it."""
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
        """Gives the most that its temporaries hold at once, with what each kernel holds while it runs."""
        sizes: dict[int, int] = {}
        most = 0
        for kernel, new, spent in self.lifetimes():
            sizes.update(new)
            most = max(most, sum(sizes.values()) + own_bytes(kernel))
            for slot in set(spent):
                del sizes[slot]
        return most


class Arranger(ABC, Generic[Kernel]):
    """Works back from the output. Asking for a node's `ref` is what gets that node computed and stored."""

    def __init__(self, root: Node, placements: Sequence[Strides]) -> None:
        """`placements` are those of each source, and last that of the output."""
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

    @abstractmethod
    def compute(self, node: Node, out: Ref) -> list[Kernel]:
        """The kernels that store `node`. They get their inputs from `ref`."""

    @abstractmethod
    def copy(self, source: Ref, out: Ref) -> Kernel:
        """Axes of length one broadcast."""

    def plan(self) -> Arrangement[Kernel]:
        blocks = [self._deliver(self._order[-1], self._out, alone=True)]
        for node in reversed(self._order):
            if node in self._refs and not is_view(node):
                blocks.append(self.compute(node, self._refs[node]))
        return self.plan_of([kernel for block in reversed(blocks) for kernel in block])

    def plan_of(self, kernels: list[Kernel]) -> Arrangement[Kernel]:
        return Arrangement(kernels, self._buffers, self._given)

    def temporary(self, shape: Shape, dtype: DType, interleaved: bool) -> Ref:
        strides, step = [0] * 5, dtype.itemsize
        for axis in map(AXES.index, reversed("nkhwc" if interleaved else "nkchw")):
            step = round_up(step, 16) if axis == Y and step > _ALIGNED_ROWS_FROM else step
            strides[axis], step = step, step * shape[axis]
        return Ref(self._new_slot(step), 0, shape, tuple(strides), dtype)

    def constant(self, data: bytes) -> int:
        """The slot of a buffer that holds `data`."""
        return self._new_slot(data)

    def _new_slot(self, buffer: bytes | int) -> int:
        self._buffers.append(buffer)
        return self._given + len(self._buffers) - 1

    def ref(self, node: Node, interleaved: bool | None = None) -> Ref:
        """Where a node's values will be."""
        if node not in self._refs:
            self._refs[node] = (
                self._view(node)
                if is_view(node)
                else self.temporary(node.shape, node.dtype, self.interleaved if interleaved is None else interleaved)
            )
        return self._refs[node]

    def _view(self, node: Node) -> Ref:
        stored, *views = ordered(node, is_leaf=lambda inner: inner in self._refs or not is_view(inner))
        ref = self.ref(stored)
        for view in views:
            if isinstance(view, Extend):
                ref = ref.part(Y, -view.top, view.shape.height).part(X, -view.left, view.shape.width)
            elif isinstance(view, Remap):
                ref = ref.transposed(view.axes)
                for axis in IN_PLACE:
                    ref = ref.part(axis, view.starts[axis], view.shape[axis], view.steps[axis])
            elif isinstance(view, Sliced):
                ref = ref.sliced(view.axis, view.shape[view.axis], view.step)
            else:
                ref = ref.grouped(view.shape)
        return ref

    def joined(self, node: Join, out: Ref) -> list[Kernel]:
        kernels, start = [], 0
        for piece in node.inputs:
            kernels += self.delivered(node, piece, out.part(node.axis, start, piece.shape[node.axis]))
            start += piece.shape[node.axis]
        return kernels

    def ungrouped(self, node: Regroup, out: Ref) -> list[Kernel]:
        return self.delivered(node, node.inputs[0], out.grouped(node.inputs[0].shape))

    def sliced(self, node: Sliced, out: Ref) -> list[Kernel]:
        pairs = _cells(out, self.ref(node.inputs[0]), node.axis, node.step)
        return [self.copy(cells, frames) for frames, cells in pairs]

    def abutted(self, node: Abutted, out: Ref) -> list[Kernel]:
        (inner,), size = node.inputs, node.inputs[0].shape[node.axis]
        if inner.shape == node.shape:
            return self.delivered(node, inner, out)
        if node.shape.frames == 1:
            return self.delivered(node, inner, out.sliced(node.axis, size, size))
        return [self.copy(frames, cells) for frames, cells in _cells(self.ref(inner), out, node.axis, size)]

    def delivered(self, user: Node, node: Node, out: Ref) -> list[Kernel]:
        """Puts one of the inputs of `user` in `out`."""
        return self._deliver(node, out, self.users[node] == {user} and user.inputs.count(node) == 1)

    def in_place(self, node: Node, out: Ref, work: Callable[[Ref], list[Kernel]]) -> list[Kernel]:
        """For `work` that turns a node's input into the node, in rows that are runs of memory."""
        held = out if out.has_lanes(1) else self.temporary(out.shape, out.dtype, False)
        return [
            *self.delivered(node, node.inputs[0], held),
            *work(held),
            *([] if held is out else [self.copy(held, out)]),
        ]

    def array_work(self, node: ArrayWork, out: Ref, kernel: Callable[..., Kernel]) -> list[Kernel]:
        """`kernel` takes the node, its output and its inputs, and runs its function on them."""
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
        """Kernels for a view that need not store what it looks at, if the back end has any."""
        return []


def _cells(frames: Ref, whole: Ref, axis: int, step: int) -> list[tuple[Ref, Ref]]:
    """Pairs frames with the cells that lie `step` apart along an axis of fewer `whole` ones, in the fewest views."""
    runs, size = whole.shape.frames, frames.shape[axis]
    count = frames.shape.frames // runs
    if runs < count:
        return [
            (frames.part(FRAME, run * count, count), whole.part(FRAME, run, 1).sliced(axis, size, step))
            for run in range(runs)
        ]
    return [(frames.part(FRAME, cell, runs, count), whole.part(axis, cell * step, size)) for cell in range(count)]


def is_view(node: Node) -> bool:
    if isinstance(node, Sliced):
        return node.inputs[0].shape.frames == 1
    if isinstance(node, Regroup):
        return node.splits
    return isinstance(node, Source | Remap) or (isinstance(node, Extend) and node.only_crops)


def value_bytes(values: Array | float, dtype: DType) -> bytes:
    if dtype == INT128:
        return b"".join(int(value).to_bytes(16, "little", signed=True) for value in np.ravel(values))
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype).tobytes()
