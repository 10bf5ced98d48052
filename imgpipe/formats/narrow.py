"""Notices values that the type which was named for them cannot hold."""

from collections.abc import Iterator

from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Box, Narrow, stored, type_range
from imgpipe.notes import note
from imgpipe.storage.boxes import Empty, Reader


class Checked(Reader):
    def __init__(self, values: Reader, pixel_type: Narrow) -> None:
        self._values, self._type = values, pixel_type
        self.shape, self.dtype, self.grain, self.arriving = values.shape, values.dtype, values.grain, values.arriving
        self.trouble = values.trouble

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values, (low, high) = self._values.read(box, empty), type_range(self._type).ends
        if values.max() > high or (low and values.min() < low):
            remedy = f"if they fill the high bits, read them as {stored(self._type)} and use depth --to {self._type}"
            note("too large", f"some values lie outside {self._type}'s {low}..{high}; check --endian, or {remedy}")
        return values

    def groups(self, most: int) -> Iterator[Reader]:
        yield from (Checked(group, self._type) for group in self._values.groups(most))
        self.trouble = self._values.trouble

    def counted(self) -> Reader:
        return Checked(self._values.counted(), self._type)
