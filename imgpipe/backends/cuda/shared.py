"""Lets a batch's workers share one GPU.

Each arranges its kernels, and hands its tasks to the owner in shared memory.
"""

import contextlib
import hashlib
import mmap
import os
import pickle
import queue
import socket
import weakref
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from imgpipe.backends import Alike, alike
from imgpipe.backends.arranging import Strides
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cpu.arrays import HostArrays
from imgpipe.backends.cuda import arranger
from imgpipe.backends.cuda.errors import CannotRun, OutOfMemory
from imgpipe.backends.cuda.footprint import held_bytes
from imgpipe.backends.cuda.owner import MOST_KEPT_BYTES, Greeting, Span
from imgpipe.graph import layout as layouts
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, DType, Shape
from imgpipe.graph.values import Source
from imgpipe.machine import cache, memory, system
from imgpipe.messages import notes

_ALIGNMENT = 256


class OwnerLost(CannotRun):
    """The process that held the GPU has ended, so this worker's task got no answer."""

    def __str__(self) -> str:
        return "the process that held the GPU was killed, perhaps for lack of memory; try fewer --jobs, or --device cpu"


class SharedGpu:
    """Sends tasks to the GPU's owner, as the `Backend` of one worker among `sharers`.

    Making it waits until the owner behind `door` has started CUDA.
    """

    name = "gpu"
    # Each worker's strips are pinned, which costs half a second a GiB.
    strip_bytes = 8 << 20
    strips_at_once = 4

    def __init__(self, door: socket.socket, sharers: int) -> None:
        self._door, self._sharers = door, sharers
        self._idle: queue.LifoQueue[_Line] = queue.LifoQueue()
        self._idle.put(first := _Line(door))
        self._room, tensor_cores, self.longest_task = first.greeting
        self.memory = _StoresOnHost(tensor_cores)

    def room_for_arrays(self, wanted: int) -> int:
        """Gives the bytes that this worker's plan may hold.

        The owner runs one task at a time, so each may fill the card. But the workers' stores share the host's memory.
        """
        own = memory.budget() // (1 if memory.asked() else self._sharers)  # what was asked is shared out already
        return min(self._room, max(wanted, own))

    @contextlib.contextmanager
    def workspace(self) -> Iterator["_Line"]:
        try:
            line = self._idle.get_nowait()
        except queue.Empty:
            line = _Line(self._door)
        try:
            yield line
        finally:
            if line.release():
                self._idle.put(line)


class _StoresOnHost:
    """Stands in for a `GpuMemory`: what a plan would keep on the GPU from phase to phase, a worker keeps itself."""

    def __init__(self, tensor_cores: bool) -> None:
        self.number, self._tensor_cores = 0, tensor_cores

    def free_bytes(self) -> int:
        return memory.budget()

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        return layouts.empty(shape, dtype, layout)

    def on_host(self, array: Array) -> Array:
        return array

    def held_bytes(self, root: Node) -> int:
        return held_bytes(root, self._tensor_cores)

    def arrays(self, name: str) -> contextlib.AbstractContextManager[ArrayDevice]:
        return contextlib.nullcontext(HostArrays(Cpu(), name, 1))

    def stream(self) -> contextlib.AbstractContextManager[int]:
        return contextlib.nullcontext(0)


class _Parcel:
    """Holds the kernels of a graph, packed for the owner, which knows them by their digest once they were sent."""

    def __init__(self, graph: Alike, placements: tuple[Strides, ...], tensor_cores: bool) -> None:
        self.packed = pickle.dumps(arranger.arrange(graph.root, placements, tensor_cores))
        self.digest, self.was_sent = hashlib.blake2b(self.packed, digest_size=16).digest(), False


_parcel = cache.kept(_Parcel)


class _Line:
    """Connects a worker to the owner, with memory that both map. It is the `Workspace` of one task at a time."""

    def __init__(self, door: socket.socket) -> None:
        self._file = system.open_in_memory()
        weakref.finalize(self, os.close, self._file)
        self._bytes, self._used = np.empty(0, np.uint8), 0
        self._lent: list[tuple[Array, Span]] = []
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        with theirs, contextlib.suppress(ConnectionError):  # if the owner is gone, no greeting comes
            socket.send_fds(door, [b"."], [theirs.fileno(), self._file])
        self.greeting: Greeting = self._answer()

    def release(self) -> bool:
        """Takes back the arrays that the line has lent, and tells whether it is fit for another task."""
        self._lent, self._used = [], 0
        return len(self._bytes) <= MOST_KEPT_BYTES and not self._is_waiting

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        start = self._used + -self._used % _ALIGNMENT
        stop = start + shape.size * dtype.itemsize
        if stop > len(self._bytes):
            self._grow(stop + stop // 4)
        array = np.ndarray(layouts.from_shape(shape, layout), dtype, self._bytes, start)
        self._lent.append((lent := layouts.five_axes(array, layout), (start, stop)))
        self._used = stop
        return lent

    def _grow(self, size: int) -> None:
        """Maps more of the file. Arrays that were lent keep the old mapping, which shows the same bytes."""
        try:
            os.ftruncate(self._file, size)
            self._bytes = np.frombuffer(mmap.mmap(self._file, size), np.uint8)
        except OSError:
            raise OutOfMemory from None

    def _staged(self, array: Array) -> tuple[Array, Span]:
        """Gives the array itself if it lies in shared memory, and otherwise room of its shape there."""
        for lent in self._lent:
            if lent[0] is array:
                return lent
        self.empty(Shape(*array.shape), array.dtype, layouts.memory_order(array))
        return self._lent[-1]

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        if isinstance(root, Source):
            np.copyto(out, inputs[0])
            return
        arrays, spans = zip(*map(self._staged, (*inputs, out)), strict=True)
        for staged, array in zip(arrays, inputs, strict=False):
            if staged is not array:
                np.copyto(staged, array)
        parcel = _parcel(alike(root), tuple((each.strides, 0) for each in arrays), self.greeting.tensor_cores)
        task = len(self._bytes), spans, parcel.digest
        found = self._answer(*task, None) if parcel.was_sent else None
        if found is None:  # the owner does not have these kernels
            found, parcel.was_sent = self._answer(*task, parcel.packed), True
        notes.repeat(found)
        if arrays[-1] is not out:
            np.copyto(out, arrays[-1])

    def _answer(self, *task: object) -> Any:
        """Sends a task, if one is given, and waits for the owner's next message. An error in that is raised."""
        self._is_waiting = True
        try:
            if task:
                self._connection.send_bytes(pickle.dumps(task))
            answer = pickle.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            raise OwnerLost from None
        self._is_waiting = False
        if isinstance(answer, Exception):
            raise answer
        return answer
