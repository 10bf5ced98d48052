"""Reads and writes boxes of an array that is stored in compressed chunks, such as a TIFF's strips or tiles."""

import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Protocol

import numpy as np

from imgpipe.graph.types import Array, Box, DType

# A chunk's number along each axis.
Place = tuple[int, ...]


class Decoded(Protocol):
    """Gives boxes of a decoded chunk's values, which lie in memory or elsewhere."""

    def __getitem__(self, box: Box, /) -> Array: ...


class _Slot:
    """Holds one chunk once it is decoded, and the lock under which that is done. `key` is for the cache alone."""

    def __init__(self, key: Hashable) -> None:
        self.lock = threading.Lock()
        self.values: Decoded | None = None


class Chunks:
    """Keeps the chunks that were decoded last, since neighbouring boxes overlap.

    The first thread to need a chunk decodes it. `sizes` are those of a whole chunk, and `kept` chunks stay.
    """

    def __init__(self, sizes: Sequence[int], kept: int) -> None:
        self.sizes, self._slot = sizes, functools.lru_cache(kept)(_Slot)

    def copy(self, wanted: Box, target: Array, decode: Callable[[Place], Decoded], owner: Hashable = None) -> None:
        """Copies the `wanted` box into `target`, and calls `decode` for each chunk that is not kept.

        Several arrays may share the kept room, each as another `owner`.
        """

        def copied(place: Place, waits: bool) -> bool:
            slot = self._slot((owner, place))
            if not slot.lock.acquire(waits):
                return False
            try:
                values = slot.values = decode(place) if slot.values is None else slot.values
            finally:
                slot.lock.release()
            into, out_of = _overlap(wanted, place, self.sizes)
            target[into] = values[out_of]
            return True

        # Threads that need the same chunks first take those that no other is at.
        for place in [place for place in _places(wanted, self.sizes) if not copied(place, waits=False)]:
            copied(place, waits=True)

    def box_at(self, place: Place, shape: Sequence[int]) -> Box:
        """Gives the box of the chunk at this place, in an array of this shape."""
        each_axis = zip(place, self.sizes, shape, strict=True)
        return tuple(slice(number * size, min((number + 1) * size, end)) for number, size, end in each_axis)


class Band:
    """Decodes a row of chunks into one array, so that a thin strip takes one copy, and not one from every chunk.

    Each small copy takes Python's lock, for which many threads would queue.
    """

    def __init__(self, values: Array, boxes: Sequence[Box], decode: Callable[[int], Array]) -> None:
        """Takes the array to fill, and the box of each chunk in it.

        `decode` takes an index into `boxes`, and gives a chunk that starts at that box's corner.
        """
        self._values, self._boxes, self._decode = values, boxes, decode
        self._missing = {number: threading.Lock() for number in range(len(boxes))}

    def __getitem__(self, box: Box, /) -> Array:
        # Threads first take the chunks that no other is at, and then wait for the rest.
        for waits in (False, True):
            for number, lock in self._missing.copy().items():
                if number in self._missing and lock.acquire(waits):
                    try:
                        self._fill(number)
                    finally:
                        lock.release()
        return self._values[box]

    def _fill(self, number: int) -> None:
        if number in self._missing:
            target = self._values[self._boxes[number]]
            target[...] = self._decode(number)[tuple(map(slice, target.shape))]
            del self._missing[number]


class InChunks(ABC):
    """Takes slices as a library's array does, but decodes and encodes its chunks on the thread that asks."""

    def __init__(self, shape: Sequence[int], dtype: DType, chunks: Sequence[int]) -> None:
        self.shape, self.dtype, self.chunks = tuple(shape), dtype, tuple(chunks)

    @abstractmethod
    def chunk(self, place: Place) -> Array:
        """Gives a chunk's values. One at an edge may lack those that lie outside the array."""

    def store(self, place: Place, values: Array) -> None:
        """Encodes and writes a contiguous chunk of full size, if the array is an output."""
        raise NotImplementedError

    def __getitem__(self, box: Box) -> Array:
        places = list(_places(box, self.chunks))
        if len(places) == 1:
            return self.chunk(places[0])[_overlap(box, places[0], self.chunks)[1]]
        values = np.empty([span.stop - span.start for span in box], self.dtype)
        for place in places:
            in_box, in_chunk = _overlap(box, place, self.chunks)
            values[in_box] = self.chunk(place)[in_chunk]
        return values

    def __setitem__(self, box: Box, values: Array) -> None:
        """Writes a box into the chunks that it touches. Threads whose boxes share a chunk have to take turns."""
        everything = tuple(slice(0, size) for size in self.shape)
        for place in _places(box, self.chunks):
            in_box, in_chunk = _overlap(box, place, self.chunks)
            if (piece := values[in_box]).shape == self.chunks:
                self.store(place, np.ascontiguousarray(piece, self.dtype))
                continue
            filled, inside = np.zeros(self.chunks, self.dtype), _overlap(everything, place, self.chunks)[1]
            if in_chunk != inside:
                filled[inside] = self.chunk(place)[inside]
            filled[in_chunk] = piece
            self.store(place, filled)


def _places(box: Box, sizes: Sequence[int]) -> Iterator[Place]:
    """Yields the places of the chunks that a box touches."""
    each_axis = zip(box, sizes, strict=True)
    return itertools.product(*(range(span.start // size, (span.stop - 1) // size + 1) for span, size in each_axis))


def _overlap(wanted: Box, place: Place, sizes: Sequence[int]) -> tuple[Box, Box]:
    """Gives the box that `wanted` and a chunk share, counted from the corner of `wanted` and from the chunk's."""
    in_box, in_chunk = [], []
    for number, size, span in zip(place, sizes, wanted, strict=True):
        start, stop = max(number * size, span.start), min((number + 1) * size, span.stop)
        in_box.append(slice(start - span.start, stop - span.start))
        in_chunk.append(slice(start - number * size, stop - number * size))
    return tuple(in_box), tuple(in_chunk)
