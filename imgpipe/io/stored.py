"""Arrays that lie in files and pipes, read and written a box at a time."""

import itertools
import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from imgpipe.errors import DataError
from imgpipe.graph import layout as layouts
from imgpipe.graph.regions import Box, box_shape, whole
from imgpipe.graph.types import Array, DType, Shape

# Past this, what has to be held goes to a temporary file.
HELD_BYTES = 1 << 26


class Geometry(NamedTuple):
    """Where each value lies. `layout` names all five axes, and `strides` are in bytes, in the order of `Shape`."""

    shape: Shape
    dtype: DType
    layout: str
    strides: tuple[int, ...]
    offset: int
    end: int

    @classmethod
    def of(cls, shape: Shape, dtype: DType, layout: str, offset: int = 0, pitch: int | None = None) -> "Geometry":
        layout = "".join(axis for axis in layouts.AXES if axis not in layout) + layout
        strides, step = {}, dtype.itemsize
        for axis in reversed(layout):
            strides[axis] = pitch or step if axis == "h" else step
            step = strides[axis] * shape[layouts.AXES.index(axis)]
        return cls(shape, dtype, layout, tuple(strides[axis] for axis in layouts.AXES), offset, offset + step)

    def runs(self, box: Box, values: Array) -> Iterator[tuple[int, Array]]:
        """The file offset and bytes of each unbroken run of `values`, which are contiguous in this layout."""
        axes = [layouts.AXES.index(axis) for axis in self.layout]
        length = self.dtype.itemsize
        while axes and (values.shape[axes[-1]] == 1 or self.strides[axes[-1]] == length):
            length *= values.shape[axes.pop()]
        start = self.offset + sum(part.start * stride for part, stride in zip(box, self.strides, strict=True))
        steps = [range(0, values.shape[axis] * self.strides[axis], self.strides[axis]) for axis in axes]
        flat = layouts.in_layout(values, self.layout).reshape(-1).view(np.uint8).reshape(-1, length)
        return zip((start + sum(each) for each in itertools.product(*steps)), flat, strict=True)

    def view(self, buffer: Array) -> Array:
        """The values in `buffer`, in native byte order."""
        values: Array = np.ndarray(self.shape, self.dtype, buffer, self.offset, self.strides)
        return values.astype(self.dtype.newbyteorder("="), copy=not values.flags.aligned)


class File:
    """An open file that several threads may use at once."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.stream = stream
        self.name = name

    @classmethod
    def temporary(cls) -> "File":
        import tempfile

        return cls(tempfile.TemporaryFile(buffering=0), f"a temporary file in {tempfile.gettempdir()} (TMPDIR)")

    def read_at(self, offset: int, data: Array) -> None:
        while len(data):
            count = os.preadv(self.stream.fileno(), [data.data], offset)
            if not count:
                raise DataError(f"{self.name} became shorter while it was read; run again when it is complete")
            data, offset = data[count:], offset + count

    def write_at(self, offset: int, data: Array | bytes) -> None:
        rest = memoryview(data)  # type: ignore[arg-type]
        try:
            while rest:
                count = os.pwrite(self.stream.fileno(), rest, offset)
                rest, offset = rest[count:], offset + count
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from None


class FileArray(NamedTuple):
    file: File
    geometry: Geometry

    @property
    def layout(self) -> str:
        return self.geometry.layout

    def read(self, box: Box, out: Array) -> None:
        """`out` is contiguous in this array's layout."""
        for offset, data in self.geometry.runs(box, out):
            self.file.read_at(offset, data)
        if not self.geometry.dtype.isnative:
            out.byteswap(inplace=True)


Values = Array | FileArray


def write_box(target: File, geometry: Geometry, box: Box, values: Array) -> None:
    for offset, data in geometry.runs(box, values.astype(geometry.dtype, copy=False)):
        target.write_at(offset, data)


def load(values: Values, box: Box | None = None) -> Array:
    if not isinstance(values, FileArray):
        return values[box] if box else values
    box = box or whole(values.geometry.shape)
    array = layouts.empty(box_shape(box), values.geometry.dtype.newbyteorder("="), values.layout)
    values.read(box, array)
    return array


def scratch(shape: Shape, dtype: DType, layout: str) -> Values:
    """Room for values of any size."""
    if shape.size * dtype.itemsize <= HELD_BYTES or dtype.hasobject:
        return layouts.empty(shape, dtype, layout)
    return FileArray(File.temporary(), Geometry.of(shape, dtype, layout))
