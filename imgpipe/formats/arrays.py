"""What the formats of named arrays share: their library, the meaning of axes, and reading chunk by chunk."""

import contextlib
import functools
import importlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.errors import DataError, UsageError
from imgpipe.formats.base import Output, ReadOptions, decoding
from imgpipe.formats.chunks import Chunks, Place
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Box, DType, Shape, box_shape
from imgpipe.storage.boxes import Empty, Reader, Writer

_KEPT_BYTES = 48 << 20
_LARGEST_CHUNK_BYTES = 1 << 31
_CHUNK_ROWS, _CHUNK_ITEMS = 256, 1 << 20
_SHOWN_NAMES = 12
_AXIS_NAMES = {"time": "t", "channel": "c", "band": "c", "height": "y", "width": "x", "row": "y", "column": "x"}


def library(name: str, title: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise DataError(f"{title} needs the science extra; pip install 'imgpipe[science]'") from None


def is_image(sizes: Sequence[int] | None, dtype: DType) -> bool:
    return dtype.kind in "biuf" and 1 <= len(sizes or ()) <= 5 and 0 not in (sizes or ())


def only_image(found: Mapping[str, tuple[Sequence[int] | None, DType]], path: str) -> str:
    """The name of the one image among these arrays. A signal counts only if there is no picture."""
    images = [name for name, each in found.items() if is_image(*each)]
    images = [name for name in images if len(found[name][0] or ()) > 1] or images
    if len(images) == 1:
        return images[0]
    if not images:
        raise DataError("holds no array of numbers with 1 to 5 axes")
    raise UsageError(f"holds several images; name one, as in {path}:{images[0]}\n{listed(images)}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN_NAMES]) + f" and {len(names) - _SHOWN_NAMES} more" * (len(names) > _SHOWN_NAMES)


def refuse_sharing(path: str, others: Sequence[str]) -> None:
    if others:
        raise DataError(f"{path} also holds {listed(others)}, which would be lost; write a file of its own")


class Axes(NamedTuple):
    """An array's axes, as a layout whose n stands for all of `frames`."""

    layout: str
    shape: Shape
    frames: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(
        cls, sizes: Sequence[int], dtype: DType, names: Sequence[Any], options: ReadOptions, operand: bool
    ) -> "Axes":
        if not is_image(sizes, dtype):
            raise DataError(
                f"holds {dtype} values of shape {tuple(sizes or ())}, which is no image; name another array"
            )
        letters = "".join(_AXIS_NAMES.get(str(name).lower(), str(name).lower()[:2].strip() or "?") for name in names)
        is_named = len(letters) == len(set(letters)) == len(sizes) and letters.removesuffix("c").endswith("yx")
        if (is_named and not options.layout) or len(sizes) == 5:
            letters = letters if is_named else "tczyx"
            count = letters.index("y")
            frames = tuple(zip(letters[:count], sizes, strict=False))
            layout = "n" * bool(count) + "hwc"[: len(sizes) - count]
            flat = [math.prod(sizes[:count])] * bool(count) + list(sizes[count:])
            return cls(layout, build.checked(layouts.to_shape(flat, layout)), frames)
        if len(sizes) == 3 and min(sizes[0], sizes[2]) > 4 and not options.layout:
            layout = "nhw"
        else:
            layout = (layouts.operand_layout if operand else layouts.array_layout)(sizes, options.layout)
        return cls(layout, build.checked(layouts.to_shape(sizes, layout)))

    @classmethod
    def for_output(cls, output: Output) -> "Axes":
        layout = layouts.result_layout(output.layout, output.shape)
        if order := output.options.out_layout:
            layout = "".join(axis for axis in "n" + order if axis in layout)
        return cls(layout, output.shape, output.metadata.axes if "n" in layout else ())

    @property
    def full_layout(self) -> str:
        return "".join(axis for axis in layouts.AXES if axis not in self.layout) + self.layout

    @property
    def sizes(self) -> tuple[int, ...]:
        own = layouts.from_shape(self.shape, self.layout)
        return (*(size for _, size in self.frames), *own[1:]) if self.frames else own

    @property
    def names(self) -> list[str] | None:
        rest = [{"h": "y", "w": "x"}.get(axis, axis) for axis in self.layout[1:]]
        return [*(name for name, _ in self.frames), *rest] if self.frames and rest[0] == "y" else None

    def parts(self, box: Box, values: Array) -> Iterator[tuple[Box, Array]]:
        """Slices of the array, each with its part of a box's values."""
        own = tuple(box[layouts.AXES.index(axis)] for axis in self.layout)
        view = layouts.in_layout(values, self.layout)
        if len(self.frames) < 2:
            yield own, view
            return
        for frame, plane in enumerate(view, box[FRAME].start):
            place = np.unravel_index(frame, self.sizes[: len(self.frames)])
            yield (*(slice(int(at), int(at) + 1) for at in place), *own[1:]), plane[(None,) * len(place)]

    def grains(self, chunks: Sequence[int]) -> tuple[int, int, int]:
        """In frames, rows and columns."""
        count = len(self.frames) or int("n" in self.layout)
        own = dict(zip(self.layout.removeprefix("n"), chunks[count:], strict=True))
        frames = (chunks[axis] * math.prod(self.sizes[axis + 1 : count]) for axis in range(count) if chunks[axis] > 1)
        return max(frames, default=1), own.get("h", 1), own["w"]

    @property
    def chunks(self) -> tuple[int, ...]:
        """For writing: a band of one frame."""
        rows = min(self.shape.height, _CHUNK_ROWS)
        own = self.shape._replace(
            frames=1, height=rows, width=min(self.shape.width, max(_CHUNK_ITEMS // rows // self.shape.channels, 1))
        )
        return (1,) * max(len(self.frames) - 1, 0) + layouts.from_shape(own, self.layout)


def check_size(shape: Shape, stored_bytes: Callable[[], int], options: ReadOptions) -> None:
    if shape.size > (options.max_pixels or 1 << 30) and (options.max_pixels or shape.size > 10**4 * stored_bytes()):
        raise DataError(
            f"claims {shape.size} values in only {stored_bytes()} bytes; if that is real, give --max-pixels"
        )


class Chunked(Reader):
    """A library's array, in a file of the kind that `title` names."""

    def __init__(self, array: Any, dtype: DType, axes: Axes, chunks: Sequence[int] | None, title: str) -> None:
        self._array, self._axes, self._title = array, axes, title
        self.shape, self.dtype = axes.shape, dtype.newbyteorder("=")
        self._chunks = None
        if chunks:
            if (size := math.prod(chunks) * dtype.itemsize) > _LARGEST_CHUNK_BYTES:
                raise DataError(f"has chunks of {size} bytes, past the limit of 2 GiB; save it with smaller ones")
            self.frame_grain, rows, columns = axes.grains(chunks)
            self.grain = rows, columns
            self._chunks = Chunks(chunks, max(_KEPT_BYTES // size, 2))

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = empty(box_shape(box), self.dtype, self._axes.full_layout)
        with decoding(self._title):
            for wanted, target in self._axes.parts(box, values):
                if self._chunks:
                    self._chunks.copy(wanted, target, functools.partial(self._decode, self._chunks.sizes))
                else:
                    target[...] = self._array[wanted]
        return values

    def _decode(self, sizes: Sequence[int], place: Place) -> Any:
        each_axis = zip(place, sizes, self._axes.sizes, strict=True)
        return self._array[tuple(slice(at * size, min((at + 1) * size, end)) for at, size, end in each_axis)]


class SliceWriter(Writer):
    """For an array with `axes.chunks`, or with none."""

    def __init__(self, array: Any, axes: Axes, *, is_chunked: bool) -> None:
        self._array, self._axes, self._lock = array, axes, threading.Lock()
        self.layout = axes.full_layout
        self.grain = axes.grains(axes.chunks)[1:] if is_chunked else (1, 1)

    def write(self, box: Box, values: Array) -> None:
        ends = zip(box[3:], self.grain, self._axes.shape[3:], strict=True)
        shares_chunks = any(part.start % unit or (part.stop % unit and part.stop < size) for part, unit, size in ends)
        with self._lock if shares_chunks else contextlib.nullcontext():
            for place, part in self._axes.parts(box, values):
                self._array[place] = part
