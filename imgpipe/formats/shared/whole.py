"""Writes the formats that can be encoded only from the whole of a result."""

from abc import abstractmethod
from collections.abc import Callable

from imgpipe.formats.shared.base import Format, Output
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array
from imgpipe.machine import memory, system
from imgpipe.messages.errors import DataError
from imgpipe.storage.boxes import InMemory, Writer
from imgpipe.storage.files import File, Sink


class EncodedWhole(Format):
    """An EncodedWhole is a format whose writer gathers all values in memory, and encodes them at the end."""

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        if 2 * output.shape.size * output.dtype.itemsize > system.total_memory_bytes():
            raise DataError(f"{output.shape} is too large to encode in memory; check the sizes, or write raw or .npy")
        if isinstance(sink, File) and (writer := self.direct_writer(sink, output)):
            return writer
        memory.claim("encoded", int(self.copies * output.shape.size * output.dtype.itemsize))
        return _Gathered(self, sink, output)

    def direct_writer(self, file: File, output: Output) -> Writer | None:
        """Gives a writer that puts each box in its place in the file, if this output needs no gathering."""
        return None

    @abstractmethod
    def write(self, sink: Sink, values: Array, output: Output) -> None:
        """Encodes a whole output into the sink. `values` have the five axes of `Shape`."""


class _Gathered(InMemory):
    """Gathers an output's values in memory, and hands them to its format when they are finished."""

    def __init__(self, format: EncodedWhole, sink: Sink, output: Output) -> None:
        super().__init__(layouts.empty(output.shape, output.dtype, "knhwc"))
        self._format, self._sink, self._output = format, sink, output

    def finish(self, frames: int) -> None:
        self._format.write(self._sink, self.array, self._output)
