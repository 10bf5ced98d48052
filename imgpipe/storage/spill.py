"""Keeps decoded values for work that runs across a file's chunks: in memory if they fit, or else in a file.

They are read and kept in *slabs*, each a box of whole chunks.
"""

import math
import mmap
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from imgpipe.graph.types import Array, Box, DType, round_up
from imgpipe.machine import memory
from imgpipe.machine.tasks import stop_if_interrupted
from imgpipe.storage.chunks import Chunks, Decoded, Place
from imgpipe.storage.files import File, temporary_file

# The slabs of one input may take up the job's memory divided by this.
_SHARES_OF_BUDGET = 4


class _SlabInFile:
    """Writes a slab into the temporary file, and gives boxes of it from there."""

    def __init__(self, file: File, offset: int, values: Array) -> None:
        self._file, self._offset = file, offset
        self._shape, self._dtype, self._bytes = values.shape, values.dtype, values.nbytes
        file.write_at(offset, np.ascontiguousarray(values).reshape(-1).view(np.uint8))

    def __getitem__(self, box: Box) -> Array:
        """Gives a view of a box. Its pages count as this process's memory until it is dropped."""
        return np.frombuffer(self._file.mapped(self._offset, self._bytes), self._dtype).reshape(self._shape)[box]


class Spill:
    """Holds an array of `shape` in slabs of `sizes`, which `read` gives when first needed. `kept` slabs stay."""

    def __init__(
        self, read: Callable[[Box], Array], shape: Sequence[int], dtype: DType, sizes: Sequence[int], kept: int
    ) -> None:
        self._read, self._shape = read, shape
        self._slabs = Chunks(sizes, kept)
        self._slot_bytes = round_up(math.prod(sizes) * dtype.itemsize, mmap.ALLOCATIONGRANULARITY)
        held = min(kept * self._slot_bytes, math.prod(shape) * dtype.itemsize)
        if fits := held <= memory.budget() // _SHARES_OF_BUDGET:
            memory.claim("blocks", held)
        self._file, self._lock = None if fits else temporary_file(), threading.Lock()
        self._decoding = threading.Semaphore(max(memory.budget() // (_SHARES_OF_BUDGET * self._slot_bytes), 1))
        self._end = 0
        self._free: list[int] = []

    def copy(self, wanted: Box, target: Array) -> None:
        """Copies the `wanted` box of the array into `target`."""
        self._slabs.copy(wanted, target, self._stored)

    def _stored(self, place: Place) -> Decoded:
        """Reads and keeps the slab at a place. Only as many threads do so at once as the job's memory allows."""
        with self._decoding:
            stop_if_interrupted()
            return self._kept(self._read(self._slabs.box_at(place, self._shape)))

    def _kept(self, values: Array) -> Decoded:
        """Moves a slab into the temporary file, if there is one."""
        if self._file is None:
            return values
        with self._lock:
            offset = self._free.pop() if self._free else self._end
            self._end = max(self._end, offset + self._slot_bytes)
        slab = _SlabInFile(self._file, offset, values)
        weakref.finalize(slab, self._free.append, offset)
        return slab
