"""Holds what the formats of named arrays share: their library, the meaning of axes, and reading chunk by chunk."""

import contextlib
import copy
import importlib
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.formats.shared.base import Output, ReadOptions, decoding, listed
from imgpipe.formats.shared.dimensions import (
    PLAIN_FRAMES,
    as_read,
    as_stored,
    letters_of,
    reading_order,
    writing_order,
)
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Box, DType, Shape, box_shape, ceil_div
from imgpipe.machine import memory
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.storage.boxes import Chunking, Empty, Extent, Reader, Writer
from imgpipe.storage.chunks import Chunks, Place
from imgpipe.storage.spill import Spill

_KEPT_BYTES = 48 << 20
_LARGEST_CHUNK_BYTES = 1 << 31
CHUNK_ROWS, CHUNK_ITEMS = 256, 1 << 20
_USUAL_NAMES = {"N": "frame", "C": "c", "H": "y", "W": "x"}
# The layouts of arrays whose frames are named as no more than that.
_PLAIN_LAYOUTS = {
    f"{PLAIN_FRAMES}{letters}": layout for letters, layout in (("yx", "nhw"), ("yxc", "nhwc"), ("cyx", "nchw"))
}


def library(name: str, title: str) -> Any:
    """Imports a module of the science extra, and hides its warnings: what users have to know is a note or an error."""
    try:
        module = importlib.import_module(name)
    except ImportError:
        raise DataError(f"{title} needs the science extra; pip install 'imgpipe[science]'") from None
    warnings.filterwarnings("ignore", module=r"(astropy|erfa|h5py|hdf5plugin|mrcfile|numcodecs|zarr)\b")
    # Some warnings name the library's caller as their source.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"imgpipe\.formats\.")
    return module


def is_image(sizes: Sequence[int] | None, dtype: DType) -> bool:
    """Tells whether an array can be an image: it has real numbers, and one to five axes of which none is empty."""
    return dtype.kind in "biuf" and 1 <= len(sizes or ()) <= 5 and 0 not in (sizes or ())


def only_image(found: Mapping[str, tuple[Sequence[int] | None, DType]], path: str) -> str:
    """Names the one image among a file's arrays, or refuses. A 1-D signal counts only if there is no picture."""
    images = [name for name, each in found.items() if is_image(*each)]
    images = [name for name in images if len(found[name][0] or ()) > 1] or images
    if len(images) == 1:
        return images[0]
    if not images:
        raise DataError("holds no array of numbers with 1 to 5 axes")
    raise UsageError(f"holds several images; name one, as in {path}:{images[0]}\n{listed(images)}")


def refuse_sharing(path: str, others: Sequence[str]) -> None:
    """Refuses to replace a file that also holds `others`, which would be lost."""
    if others:
        raise DataError(f"{path} also holds {listed(others)}, which would be lost; write a file of its own")


class Axes(NamedTuple):
    """Describes an array's axes as a layout, whose n stands for all the axes in `frames`."""

    layout: str
    shape: Shape
    frames: tuple[tuple[str, int], ...] = ()
    """The name and size of each axis that is folded into the frames, the slowest first."""
    has_guessed_channels: bool = False
    order: tuple[int, ...] = ()
    """The file's axis for each of ours, if it stores them in another order."""
    chunk_columns: int = 0
    """How wide an output's chunks are, if not as usual."""

    @classmethod
    def of(
        cls, sizes: Sequence[int], dtype: DType, names: Sequence[Any], options: ReadOptions, operand: bool
    ) -> "Axes":
        """Works out what the axes of a stored array are, from --layout, their names, or else their sizes."""
        if not is_image(sizes, dtype):
            raise DataError(
                f"holds {dtype} values of shape {tuple(sizes or ())}, which is no image; name another array"
            )
        letters = letters_of(names) if len(names) == len(sizes) else ""
        # --layout describes the input, so an operand's own names come before it.
        is_overruled = options.layout and not (operand and layouts.is_named(options.layout))
        order: tuple[int, ...] = ()
        if letters and not (is_overruled and (len(sizes) < 5 or layouts.is_named(options.layout))):
            order = reading_order(letters)
            found = _folded(as_read(sizes, order), "".join(as_read(letters, order)))
        elif len(sizes) == 5 and not layouts.is_named(options.layout):
            found = layouts.Folded.of(sizes, "tczyx")
        elif len(sizes) == 3 and min(sizes[0], sizes[2]) > 4 and not options.layout:
            found = layouts.Folded("nhw", tuple(sizes))
        else:
            found = layouts.folded(sizes, options.layout, is_operand=operand)
        is_guess = found.layout == "chw" and sizes[0] > 1 and not options.layout
        shape = build.checked(layouts.to_shape(found.sizes, found.layout))
        return cls(found.layout, shape, found.frames, is_guess, order)

    @classmethod
    def for_output(cls, output: Output) -> "Axes":
        """Chooses the axes of the array that an output is stored as."""
        layout = layouts.result_layout(output.layout, output.shape)
        if asked := output.options.out_layout:
            layout = "".join(axis for axis in "n" + asked if axis in layout)
        axes = cls(layout, output.shape, output.metadata.axes if "n" in layout else ())
        return axes if asked else axes._replace(order=writing_order(axes.letters, output.metadata.dimensions))

    def stored(self, items: Sequence[Any]) -> tuple[Any, ...]:
        """Puts an item for each axis into the file's order."""
        return as_stored(items, self.order)

    @property
    def full_layout(self) -> str:
        """Gives the layout with all five axes. Those that the array lacks come first."""
        return "".join(axis for axis in layouts.AXES if axis not in self.layout) + self.layout

    @property
    def sizes(self) -> tuple[int, ...]:
        """Gives the length of each of the array's axes, in our order."""
        return layouts.unfolded(self.shape, self.layout, self.frames)

    @property
    def letters(self) -> list[str]:
        """Gives a letter for each axis, as `Metadata.dimensions` has them."""
        own = list(self.layout.upper())
        return [*(name for name, _ in self.frames), *own[1:]] if self.frames else own

    def dimensions(self, names: Sequence[Any]) -> tuple[tuple[str, str], ...]:
        """Pairs each axis with the file's name for it, if the file names them all."""
        is_whole = len(names) == len(self.sizes) and all(isinstance(name, str) and name for name in names)
        return tuple(zip(self.stored(self.letters), names, strict=True)) if is_whole else ()

    def names(self, dimensions: tuple[tuple[str, str], ...]) -> list[str] | None:
        """Gives what a file should call its axes: as the input did, or else as we do.

        It is None if the input named none, and the array's shape alone would not mislead.
        """
        if not dimensions and not self.frames and self.shape.channels <= 4:
            return None
        given, letters = dict(dimensions), self.stored(self.letters)
        names = [given.get(letter) or _USUAL_NAMES.get(letter, letter) for letter in letters]
        return names if len(set(names)) == len(names) else [_USUAL_NAMES.get(each, each) for each in letters]

    def pieces(self, box: Box, values: Array) -> Iterator[tuple[Box, Array]]:
        """Yields the slices of the array that a box covers, each with its share of the box's values."""
        own = tuple(box[layouts.AXES.index(axis)] for axis in self.layout)
        view = layouts.in_layout(values, self.layout)
        if len(self.frames) < 2:
            yield own, view
            return
        done = 0
        for frames in _boxes_of_run(box[FRAME].start, box[FRAME].stop, self.sizes[: len(self.frames)]):
            lengths = [span.stop - span.start for span in frames]
            yield (
                (*frames, *own[1:]),
                view[done : (done := done + math.prod(lengths))].reshape(*lengths, *view.shape[1:]),
            )

    def grains(self, chunks: Sequence[int]) -> Extent:
        """Gives how many frames, rows and columns one of these chunks spans."""
        count = len(self.frames) or int("n" in self.layout)
        own = dict(zip(self.layout.removeprefix("n"), chunks[count:], strict=True))
        frames = (chunks[axis] * math.prod(self.sizes[axis + 1 : count]) for axis in range(count) if chunks[axis] > 1)
        return max(frames, default=1), own.get("h", 1), own["w"]

    @property
    def chunks(self) -> tuple[int, ...]:
        """Gives the shape of an output's chunks, each a band of one frame."""
        rows = min(self.shape.height, CHUNK_ROWS)
        columns = self.chunk_columns or max(CHUNK_ITEMS // rows // self.shape.channels, 1)
        own = self.shape._replace(frames=1, height=rows, width=min(self.shape.width, columns))
        return (1,) * max(len(self.frames) - 1, 0) + layouts.from_shape(own, self.layout)


def _folded(sizes: Sequence[int], letters: str) -> layouts.Folded:
    """Folds the axes that these letters name into a layout with one axis of frames."""
    if letters in _PLAIN_LAYOUTS:
        return layouts.Folded(_PLAIN_LAYOUTS[letters], tuple(sizes))
    return layouts.Folded.of(sizes, letters.replace(PLAIN_FRAMES, "q"))


def _boxes_of_run(start: int, stop: int, sizes: Sequence[int]) -> Iterator[Box]:
    """Yields the few boxes that hold the items from `start` to `stop` of an array of these sizes, in order."""
    inner_counts = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    while start < stop:
        place = [int(at) for at in np.unravel_index(start, sizes)]
        axis = next(n for n, count in enumerate(inner_counts) if start % count == 0 and start + count <= stop)
        length = min((stop - start) // inner_counts[axis], sizes[axis] - place[axis])
        outer = (slice(at, at + 1) for at in place[:axis])
        yield (*outer, slice(place[axis], place[axis] + length), *(slice(0, size) for size in sizes[axis + 1 :]))
        start += length * inner_counts[axis]


def check_size(shape: Shape, stored_bytes: Callable[[], int], options: ReadOptions) -> None:
    """Refuses an array of more values than --max-pixels allows, or of very many in very few stored bytes."""
    is_large = shape.size > (options.max_pixels or limits.DECODED_PIXELS)
    if is_large and (options.max_pixels or shape.size > limits.PIXELS_A_BYTE * stored_bytes()):
        raise DataError(
            f"claims {shape.size} values in only {stored_bytes()} bytes; if that is real, give --max-pixels"
        )


class Chunked(Reader):
    """Reads a library's array, a whole chunk at a time if it has chunks. `title` names its format in errors."""

    def __init__(self, array: Any, dtype: DType, axes: Axes, chunks: Sequence[int] | None, title: str) -> None:
        self._array, self._axes, self._title = array, axes, title
        self.shape, self.dtype = axes.shape, dtype.newbyteorder("=")
        self._chunks: Chunks | None = None
        self._spill: Spill | None = None
        if chunks is None:
            return
        chunks = as_read(chunks, axes.order)
        if min(chunks) < 1:
            raise DataError(f"has chunks of the shape {tuple(chunks)}, which hold nothing; save it again")
        if (size := math.prod(chunks) * dtype.itemsize) > _LARGEST_CHUNK_BYTES:
            raise DataError(f"has chunks of {size} bytes, past the limit of 2 GiB; save it with smaller ones")
        extent, kept = axes.grains(chunks), max(memory.cache_bytes(_KEPT_BYTES) // size, 2)
        self.frame_grain, self.grain = extent[0], extent[1:]
        self.chunking = Chunking(extent, kept * math.prod(chunks) // axes.shape.channels)
        self._chunks = Chunks(chunks, kept)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = empty(box_shape(box), self.dtype, self._axes.full_layout)
        for wanted, target in self._axes.pieces(box, values):
            if self._spill:
                self._spill.copy(wanted, target)
            elif self._chunks:
                self._chunks.copy(wanted, target, self._chunk)
            else:
                target[...] = self._decode(wanted)
        return values

    def spilled(self, blocks: Extent, kept_pixels: int) -> Reader:
        """Gives a reader of the same values that keeps what it has decoded in a temporary file.

        Its `blocks` of chunks follow the array's own axes, since a chunk's frames may lie far apart among ours.
        """
        assert self._chunks is not None
        grown = dict(zip("NHW", blocks, strict=True))
        if len(self._axes.frames) == 1:
            grown[self._axes.letters[0]] = blocks[0]
        sizes = [grown.get(letter, size) for letter, size in zip(self._axes.letters, self._chunks.sizes, strict=True)]
        kept = ceil_div(kept_pixels * self.shape.channels, math.prod(sizes))
        twin = copy.copy(self)
        twin._spill = Spill(self._decode, self._axes.sizes, self.dtype, sizes, kept)
        twin.chunking, twin.frame_grain, twin.grain = None, 1, (1, 1)
        return twin

    def _chunk(self, place: Place) -> Array:
        assert self._chunks is not None
        return self._decode(self._chunks.box_at(place, self._axes.sizes))

    def _decode(self, box: Box) -> Array:
        with decoding(self._title):
            values = np.asarray(self._array[self._axes.stored(box)])
        return values.transpose(self._axes.order) if self._axes.order else values


def chunk_grain(output: Output) -> tuple[int, int]:
    """Gives the rows and columns of a chunk of this output."""
    axes = Axes.for_output(output)
    return axes.grains(axes.chunks)[1:]


class SliceWriter(Writer):
    """Writes boxes into a library's array, which has `axes.chunks` or no chunks."""

    def __init__(self, array: Any, axes: Axes, *, is_chunked: bool) -> None:
        self._array, self._axes, self._lock = array, axes, threading.Lock()
        self.layout = axes.full_layout
        self.grain = axes.grains(axes.chunks)[1:] if is_chunked else (1, 1)

    def write(self, box: Box, values: Array) -> None:
        ends = zip(box[3:], self.grain, self._axes.shape[3:], strict=True)
        shares_chunks = any(span.start % unit or (span.stop % unit and span.stop < size) for span, unit, size in ends)
        with self._lock if shares_chunks else contextlib.nullcontext():
            for place, piece in self._axes.pieces(box, values):
                self._array[self._axes.stored(place)] = piece.transpose(self._axes.stored(range(piece.ndim)))
