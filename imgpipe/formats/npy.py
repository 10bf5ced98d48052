"""Reads and writes NumPy's .npy. Nothing is ever unpickled."""

import io
import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

from imgpipe.formats.shared.base import Format, Input, Origin, Output, ReadOptions
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, DType
from imgpipe.messages.errors import DataError
from imgpipe.storage.arranged import Arranged
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import File, Sink
from imgpipe.storage.flat import Geometry, flat_reader
from imgpipe.storage.pipes import Pipe, flat_writer

# Python's own parser, which reads a header, can fail on two threads at once before 3.11.8.
_parsing = threading.Lock()


class Npy(Format):
    """Handles .npy files, whose values lie flat after a header."""

    name = "npy"
    extensions = ("npy",)
    magic = (b"\x93NUMPY",)
    types = None
    encode_options = ("out_layout",)
    keeps_shape = stacks_results = takes_parts = True

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        if not self.starts(origin.head):
            raise self.impostor()
        return self.open_part(origin, options)

    def open_part(self, origin: Origin, options: ReadOptions, end: int | None = None) -> Input:
        """Opens the array that starts at the input's present position. In a file, it may `end` before that does."""
        sizes, fortran, dtype = read_header(origin.held)
        layout, folded_sizes, frames = layouts.folded(sizes, options.layout, is_operand=origin.operand)
        shape = build.checked(layouts.to_shape(folded_sizes, layout))
        data, offset = find_data(origin.held, sizes, dtype, end)
        values = flat_reader(data, Geometry.of(shape, dtype, layout[::-1] if fortran else layout, offset))
        return Input(
            self,
            Arranged(values, frames[::-1], frames) if fortran and len(frames) > 1 else values,
            layout,
            ("layout",) if len(sizes) > 2 else (),
            metadata=Metadata(axes=frames),
            has_guessed_channels=layout == "chw" and sizes[0] > 1 and not options.layout,
        )

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from numpy.lib.format import write_array_header_1_0

        layout = layouts.result_layout(output.layout, output.shape)
        if order := output.options.out_layout:
            layout = "".join(axis for axis in "kn" + order if axis in layout)
        frames = _frame_axes(output.metadata)
        if output.metadata.axes and not frames:
            layout = layout.replace("n", "")
        if output.metadata.dimensions and not output.options.out_layout:
            layout = _as_stored(layout, frames, output.metadata.dimensions)
        header = io.BytesIO()
        sizes = layouts.unfolded(output.shape, layout, frames)
        write_array_header_1_0(header, {"descr": output.dtype.str, "fortran_order": False, "shape": sizes})
        sink.append(header.getvalue())
        return flat_writer(sink, Geometry.of(output.shape, output.dtype, layout, header.tell()))


FORMAT = Npy()


def _frame_axes(metadata: Metadata) -> layouts.FrameAxes:
    """Gives the axes of the frames, less those that were projected away, which formats that name their axes keep."""
    combined = {name for name, taken in metadata.provenance.placement.picks if taken is None and name != "c"}
    return tuple((name, size) for name, size in metadata.axes if size > 1 or name not in combined)


def _as_stored(layout: str, frames: layouts.FrameAxes, dimensions: tuple[tuple[str, str], ...]) -> str:
    """Gives the layout in the order of an input that names its axes. The axes of the frames stay together."""
    from imgpipe.formats.shared.dimensions import as_stored, writing_order

    own = layout.removeprefix("k")
    letters = [frames[0][0] if axis == "n" and frames else axis.upper() for axis in own]
    return layout.removesuffix(own) + "".join(as_stored(own, writing_order(letters, dimensions)))


def parsed_header(stream: Any) -> tuple[tuple[int, ...], bool, DType]:
    """Reads a header, and gives the sizes, whether they are in Fortran's order, and the type."""
    from numpy.lib import format as npy

    warnings.filterwarnings("ignore", "Reading `.npy`", UserWarning)  # it remarks on headers from Python 2
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        with _parsing:
            return read(stream)
    except Exception:  # NumPy passes on whatever Python's parser raises
        raise DataError("has a damaged .npy header; save it again with numpy.save") from None


def read_header(held: File | Pipe) -> tuple[tuple[int, ...], bool, DType]:
    """Reads a header, and refuses an array of anything but numbers."""
    sizes, fortran, dtype = parsed_header(held.stream if isinstance(held, File) else held)
    if dtype.kind not in "biufc" or min(sizes, default=1) < 0:
        raise DataError(f"holds {dtype} values, not numbers; save a plain numeric array")
    return sizes, fortran, dtype


def find_data(
    held: File | Pipe, sizes: tuple[int, ...], dtype: DType, end: int | None = None
) -> tuple[File | Array, int]:
    """Gives the file or array with the values after the header, and their offset there. Their length has to fit."""
    needed = math.prod(sizes) * dtype.itemsize
    data, end = (held, end or held.length) if isinstance(held, File) else held.hold(needed + 1)
    offset = held.stream.tell() if isinstance(held, File) else 0
    if end - offset != needed:
        remedy = "the file is cut short, so get it again" if end - offset < needed else "save one array in each file"
        raise DataError(f"has {end - offset} bytes of data, but {sizes} {dtype.name} needs {needed}; {remedy}")
    return data, offset
