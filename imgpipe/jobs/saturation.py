"""Notices a result in which every value saturates. Almost always, its first few values show that it is none."""

import numpy as np

from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, Box, type_range
from imgpipe.pipeline.collapse import saturating_range
from imgpipe.pipeline.compose import Composed
from imgpipe.storage.boxes import Forwarding, Writer

# A sample takes so many rows and columns of a strip.
_SAMPLE_SIDE = 8


class AtTheEnds(Forwarding):
    """Watches whether all values are the least or the greatest of their type."""

    def __init__(self, target: Writer, composed: Composed) -> None:
        super().__init__(target)
        self._ends, self._colours = type_range(composed.pixel_type).ends, composed.images[-1].shape.channels
        self._is_so = True
        self._rooms: list[Array] = []

    def write(self, box: Box, values: Array) -> None:
        if self._is_so and not self._all_are(values):
            self._is_so = False
        self.target.write(box, values)

    def room(self, box: Box) -> Array | None:
        room = self.target.room(box)
        if room is not None:
            self._rooms.append(room)
        return room

    def is_so(self) -> bool:
        """Whether all values were at the ends. Ask once they have all come."""
        return self._is_so and all(map(self._all_are, self._rooms))

    def _all_are(self, values: Array) -> bool:
        colours, (low, high) = values[:, :, : self._colours], self._ends
        rows, columns = (slice(size // 2 % (step := size // _SAMPLE_SIDE + 1), None, step) for size in values.shape[3:])
        sample = set(colours[:1, :1, :1, rows, columns].ravel().tolist())
        return sample <= {low, high} and bool(((colours == low) | (colours == high)).all())


class Unsaturated(Exception):
    """Ends the search at the first value that does not saturate."""


def is_outside(composed: Composed) -> Node:
    """1 where a value saturates, and 0 where it is an end of its type by itself."""
    image, kept = composed.unsaturated, saturating_range(composed.pixel_type)
    assert image is not None
    return image.above(kept.high).combine("max", (image * -1).above(-kept.low)).node


class AllOutside(Writer):
    """Takes the values of `is_outside`."""

    layout = "nkchw"

    def write(self, box: Box, values: Array) -> None:
        if not np.all(values):
            raise Unsaturated
