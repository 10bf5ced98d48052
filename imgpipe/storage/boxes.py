"""Defines readers and writers of boxes, which are all that jobs see of a file, a pipe or an array."""

import bisect
import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import (
    FRAME,
    Array,
    Box,
    DType,
    Shape,
    box_shape,
    ceil_div,
    narrowed,
    replaced,
    whole,
    within,
)
from imgpipe.messages.errors import DataError, naming
from imgpipe.storage.spill import Spill

# A function that makes an unfilled array of a shape and a type, contiguous in a layout.
Empty = Callable[[Shape, DType, str], Array]

# A size in frames, rows and columns.
Extent = tuple[int, int, int]
_INTERLEAVED = "nkhwc"


class GpuMemory(Protocol):
    """Offers what readers and writers need to keep their values on a GPU."""

    number: int
    """The GPU's number among the machine's GPUs."""

    def free_bytes(self) -> int: ...

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        """Makes an unfilled array on the GPU, contiguous in a layout."""

    def on_host(self, array: Array) -> Array:
        """Gives an array's values in the host's memory."""

    def held_bytes(self, root: Node) -> int:
        """Gives the most bytes that are held between the kernels of a graph that runs whole."""

    def arrays(self, name: str) -> AbstractContextManager[ArrayDevice]:
        """Gives the GPU as a device for the array function `name`, with a current stream as `stream` makes one."""

    def stream(self) -> AbstractContextManager[int]:
        """Gives the handle of a CUDA stream that is current within the context. All its work is done at the end."""


class Chunking(NamedTuple):
    """Says that a reader decodes one `extent` at a time, and keeps `kept_pixels` of what it has decoded."""

    extent: Extent
    kept_pixels: int


class Means(NamedTuple):
    """Holds a smaller copy of a reader's values: the mean of each square of `unit` pixels a side."""

    values: "Reader"
    unit: int
    leads: tuple[int, int]
    """The rows that the first row of squares lacks, and the columns that the first column of squares lacks."""


class Reader(ABC):
    """Gives the values of an input or a store, a box at a time."""

    shape: Shape
    dtype: DType
    layout = _INTERLEAVED
    """The order in memory in which `read` is likely to give its values."""
    grain = (1, 1)
    """The rows and columns that are stored together. Reading fewer costs as much."""
    frame_grain = 1
    """The number of frames that are stored together."""
    chunking: Chunking | None = None
    """How the values are decoded, if they lie in chunks."""
    is_on_host = True
    """Whether `read` gives arrays in the host's memory, rather than a GPU's."""
    is_in_memory = False
    """Whether reading any box only gives a view."""
    is_random_access = False
    """Whether any box can be read at about the cost of its own values."""
    arriving = False
    """Whether frames are still to come. Then `shape` has as many as may come, and only `groups` can be read."""
    trouble: DataError | None = None
    """What was wrong after the last whole frame. It is reported once the whole frames are written."""

    @abstractmethod
    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        """Gives the values of a box, to any thread. They may be a view, and must not be changed.

        `empty` makes the array, if a new one is needed.
        """

    def read_all(self) -> Array:
        return self.read(whole(self.shape))

    def spilled(self, slab: Extent, kept_pixels: int) -> "Reader":
        """Gives a reader of the same values that decodes a `slab` of whole chunks at a time, and keeps recent slabs.

        Up to `kept_pixels` wait in memory if they fit, or else in a temporary file.
        """
        return _Spilled(self, slab, kept_pixels)

    def means(self, largest_unit: int) -> Means | None:
        """Gives the means of squares up to this size, if they cost less than the pixels. It reads nothing yet."""
        return None

    def groups(self, most: int) -> Iterator["Reader"]:
        """Yields all frames, in the groups in which they come. A group that has to be held has at most `most`."""
        yield self

    def counted(self) -> "Reader":
        """Waits until all frames have come, and gives a reader of them whose shape has their true number."""
        return self


class _Spilled(Reader):
    """Reads another reader through a `Spill`, for `Reader.spilled`."""

    def __init__(self, inner: Reader, slab: Extent, kept_pixels: int) -> None:
        self.shape, self.dtype = inner.shape, inner.dtype
        sizes = inner.shape._replace(frames=slab[0], height=slab[1], width=slab[2])
        self._spill = Spill(
            lambda box: layouts.in_layout(inner.read(_from_interleaved(box)), _INTERLEAVED),
            layouts.from_shape(inner.shape, _INTERLEAVED),
            inner.dtype,
            layouts.from_shape(sizes, _INTERLEAVED),
            ceil_div(kept_pixels, math.prod(slab)),
        )

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = empty(box_shape(box), self.dtype, _INTERLEAVED)
        wanted = tuple(box[layouts.AXES.index(axis)] for axis in _INTERLEAVED)
        self._spill.copy(wanted, layouts.in_layout(values, _INTERLEAVED))
        return values


def _from_interleaved(box: Box) -> Box:
    """Turns a box whose axes are in interleaved order into one with the axes of a `Shape`."""
    return tuple(box[_INTERLEAVED.index(axis)] for axis in layouts.AXES)


class Derived(Reader):
    """Makes its values from another reader's, frame by frame, also while those frames arrive."""

    def __init__(self, inner: Reader, shape: Shape, dtype: DType) -> None:
        self.inner, self.shape, self.dtype = inner, shape, dtype
        self.grain = inner.grain
        self.frame_grain = inner.frame_grain
        self.chunking = inner.chunking
        self.arriving = inner.arriving
        self.trouble = inner.trouble

    @abstractmethod
    def around(self, inner: Reader) -> Reader:
        """Gives a reader that does the same to another `inner` reader."""

    def spilled(self, slab: Extent, kept_pixels: int) -> Reader:
        return self.around(self.inner.spilled(slab, kept_pixels))

    def groups(self, most: int) -> Iterator[Reader]:
        yield from map(self.around, self.inner.groups(most)) if self.arriving else [self]
        self.trouble = self.inner.trouble

    def counted(self) -> Reader:
        return self.around(self.inner.counted()) if self.arriving else self


class Mapped(Derived):
    """Gives another reader's values through `change`, which treats each value by itself."""

    def __init__(self, inner: Reader, dtype: DType, change: Callable[[Array], Array]) -> None:
        super().__init__(inner, inner.shape, dtype)
        self._change = change

    def around(self, inner: Reader) -> Reader:
        return Mapped(inner, self.dtype, self._change)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        return self._change(self.inner.read(box, empty if self.dtype == self.inner.dtype else layouts.empty))


class Named(Derived):
    """Gives another reader's values, and puts a file's name before the message of any error."""

    def __init__(self, inner: Reader, name: str) -> None:
        super().__init__(inner, inner.shape, inner.dtype)
        self._name = name

    def around(self, inner: Reader) -> Reader:
        return Named(inner, self._name)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        with naming(self._name):
            return self.inner.read(box, empty)


class Cropped(Reader):
    """Gives one box of another reader's values."""

    def __init__(self, inner: Reader, box: Box) -> None:
        self._inner, self._box, self.shape, self.dtype = inner, box, box_shape(box), inner.dtype
        self.grain, self.frame_grain, self.chunking = inner.grain, inner.frame_grain, inner.chunking
        self.is_on_host, self.is_random_access = inner.is_on_host, inner.is_random_access
        self.is_in_memory, self.layout = inner.is_in_memory, inner.layout

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        return self._inner.read(within(self._box, box), empty)


class Writer(ABC):
    """Takes the values of an output or a store, a box at a time."""

    layout: str
    """The order in memory in which `write` wants its values."""
    grain = (1, 1)
    """The rows and columns of which a box should have whole multiples."""
    takes_any_box = False
    """Whether a box may have only some of the results."""
    empty: Empty | None = None
    """The function that makes arrays for `write`, if they have to be on a GPU."""
    is_on_host = True
    """Whether the arrays that `room` gives lie in the host's memory, rather than a GPU's."""
    works_in_place = False
    """Whether `write` takes values on whichever device has computed them."""

    @abstractmethod
    def write(self, box: Box, values: Array) -> None:
        """Takes the values of a box. Any thread may call it, with boxes in any order."""

    def write_mask(self, box: Box, is_valid: Array) -> None:
        """Takes a box of the mask, as one channel of booleans, if the format holds a mask."""
        raise NotImplementedError

    def room(self, box: Box) -> Array | None:
        """Gives the array in which a box lies, if that is in memory. Filling the array takes the place of `write`."""
        return None

    def abandon(self) -> None:  # noqa: B027
        """Ends all waiting for boxes, since some box will never come."""

    def finish(self, frames: int) -> None:  # noqa: B027
        """Completes the output, once every box of this many `frames` has come."""

    def close(self) -> None:  # noqa: B027
        """Lets go of what the writer holds, finished or not."""


class Discarded(Writer):
    """Takes values and drops them."""

    layout = "nkchw"

    def write(self, box: Box, values: Array) -> None:
        pass


class Forwarding(Writer):
    """Looks at boxes, or changes them, on their way to another writer."""

    def __init__(self, target: Writer) -> None:
        self.target, self.layout, self.grain, self.empty = target, target.layout, target.grain, target.empty
        self.works_in_place = target.works_in_place

    def abandon(self) -> None:
        self.target.abandon()


class Later(Forwarding):
    """Writes into another writer, after this many `frames` that are there already."""

    def __init__(self, writer: Writer, frames: int) -> None:
        super().__init__(writer)
        self._frames = frames

    def write(self, box: Box, values: Array) -> None:
        self.target.write(narrowed(box, FRAME, (self._frames, self._frames + len(values))), values)


class Placed(Forwarding):
    """Writes into one box of another writer. The box spans all results and channels."""

    def __init__(self, writer: Writer, box: Box) -> None:
        super().__init__(writer)
        self._box, self.is_on_host = box, writer.is_on_host

    def room(self, box: Box) -> Array | None:
        return self.target.room(within(self._box, box))

    def write(self, box: Box, values: Array) -> None:
        self.target.write(within(self._box, box), values)


class InMemory(Reader, Writer):
    """Reads and writes an array of five axes, on the host or on a GPU."""

    is_in_memory = is_random_access = takes_any_box = True

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, Shape(*array.shape), array.dtype
        self.is_on_host = isinstance(array, np.ndarray)

    @property
    def layout(self) -> str:  # type: ignore[override]
        return layouts.memory_order(self.array)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        return self.array[box]

    def write(self, box: Box, values: Array) -> None:
        self.array[box] = values

    def room(self, box: Box) -> Array:
        return self.array[box]


class FilledLater(Reader):
    """Reads an array that is blank until the first thread to need it calls `fill`."""

    def __init__(self, array: Array, fill: Callable[[], object]) -> None:
        self._array, self.shape, self.dtype = array, Shape(*array.shape), array.dtype
        # A picture that is seen turned is better copied once than read where it lies.
        self.is_in_memory = self.is_random_access = layouts.in_layout(array, "nkhwc").flags.c_contiguous
        self._fill: Callable[[], object] | None = fill
        self._lock = threading.Lock()

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        with self._lock:
            if self._fill:
                self._fill()
            self._fill = None
        return self._array[box]


class Stacked(Reader):
    """Gives the frames of several readers, one after another."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers, self.dtype, self.grain = readers, readers[0].dtype, readers[0].grain
        self._starts = list(itertools.accumulate((reader.shape.frames for reader in readers), initial=0))
        self.shape = readers[0].shape.resized(FRAME, self._starts[-1])
        self.chunking = next((reader.chunking for reader in readers if reader.chunking), None)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        start, stop = box[FRAME].start, box[FRAME].stop
        first = bisect.bisect_right(self._starts, start) - 1
        end = bisect.bisect_left(self._starts, stop)
        if end == first + 1:
            origin = self._starts[first]
            return self._readers[first].read(replaced(box, FRAME, (start - origin, stop - origin)), empty)
        values = empty(box_shape(box), self.dtype, "nkhwc")
        for index in range(first, end):
            low, high = max(self._starts[index], start), min(self._starts[index + 1], stop)
            values[low - start : high - start] = self.read(replaced(box, FRAME, (low, high)))
        return values
