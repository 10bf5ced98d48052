"""Reads boxes from compressed chunks, strips or tiles. Neighbouring boxes overlap, so each is kept for a while."""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from imgpipe.graph.types import Array, Box

# A chunk's number along each axis.
Place = tuple[int, ...]


class Decoded(Protocol):
    """A chunk's values, in memory or elsewhere."""

    def __getitem__(self, box: Box, /) -> Array: ...


class _Slot:
    def __init__(self, key: Hashable) -> None:
        self.lock = threading.Lock()
        self.values: Decoded | None = None


class Chunks:
    """The first thread to need a chunk decodes it. `sizes` are a whole one's, and so many as `kept` stay."""

    def __init__(self, sizes: Sequence[int], kept: int) -> None:
        self.sizes, self._slot = sizes, functools.lru_cache(kept)(_Slot)

    def copy(self, wanted: Box, target: Array, decode: Callable[[Place], Decoded], owner: Hashable = None) -> None:
        """Several arrays may share the room, each as an `owner`."""
        ranges = (
            range(part.start // size, (part.stop - 1) // size + 1)
            for part, size in zip(wanted, self.sizes, strict=True)
        )

        def copied(place: Place, waits: bool) -> bool:
            slot = self._slot((owner, place))
            if not slot.lock.acquire(waits):
                return False
            try:
                values = slot.values = decode(place) if slot.values is None else slot.values
            finally:
                slot.lock.release()
            into, out_of = self._overlap(wanted, place)
            target[into] = values[out_of]
            return True

        # Threads that need the same chunks first take those that no other is at.
        for place in [place for place in itertools.product(*ranges) if not copied(place, False)]:
            copied(place, True)

    def box_at(self, place: Place, shape: Sequence[int]) -> Box:
        """The box of the chunk at this place, in an array of this shape."""
        each_axis = zip(place, self.sizes, shape, strict=True)
        return tuple(slice(number * size, min((number + 1) * size, end)) for number, size, end in each_axis)

    def _overlap(self, wanted: Box, place: Place) -> tuple[Box, Box]:
        """What the two share, within each."""
        into, out_of = [], []
        for number, size, part in zip(place, self.sizes, wanted, strict=True):
            start, stop = max(number * size, part.start), min((number + 1) * size, part.stop)
            into.append(slice(start - part.start, stop - part.start))
            out_of.append(slice(start - number * size, stop - number * size))
        return tuple(into), tuple(out_of)
