"""Reads and writes rows of numbers as text."""

import numpy as np

from imgpipe.formats.raw import described
from imgpipe.formats.shared.base import Claim, Input, Origin, Output, ReadOptions
from imgpipe.formats.shared.whole import EncodedWhole
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import INT32, Array, stored
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError
from imgpipe.storage.boxes import InMemory
from imgpipe.storage.files import Sink
from imgpipe.storage.flat import flat_reader

_SEPARATORS = {"csv": ",", "tsv": "\t"}


class Text(EncodedWhole):
    """Handles text of numbers, which is parsed and written whole. An output's extension chooses its separator."""

    name = "txt"
    extensions: tuple[str, ...] = ("txt", "tsv")
    channels = (1,)
    has_frames = False
    printable = True

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        head = origin.head
        typed = all(byte >= 32 or byte in b"\t\r\n" for byte in head) and any(byte in b" ,;\t\n" for byte in head)
        return super().claim(origin, options) or (Claim.LOOKS if typed else Claim.NONE)

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        from imgpipe.formats.text.matrix import parse_matrix

        matrix = parse_matrix(origin.data(limits.TEXT_BYTES).decode("utf-8-sig", "replace"), is_data=True)
        with np.errstate(all="ignore"):
            typed = matrix.astype(stored(options.dtype or (INT32 if matrix.dtype.kind == "i" else matrix.dtype)))
        if typed.dtype.kind == "f" or np.array_equal(typed, matrix):
            matrix = typed
        elif options.dtype is not None:
            raise DataError(f"has numbers that {options.dtype} cannot hold; leave out --dtype")
        if options.size and matrix.ndim == 2 and matrix.shape[1] == 1:
            return self._shaped(matrix, options)
        layout = "nchw"[: max(matrix.ndim - 2, 0)] + "hw"
        is_signal = matrix.ndim == 2 and len(matrix) == 1
        return Input(self, InMemory(layouts.five_axes(matrix, layout)), "w" if is_signal else layout, ("dtype",))

    def _shaped(self, column: Array, options: ReadOptions) -> Input:
        """Opens a single column of numbers as an image of the --size that is given, as raw values would be."""
        plain = ReadOptions(options.size, column.dtype, options.channels, options.layout)
        each = described.geometry(plain).shape.size
        geometry = described.geometry(
            plain, 1 if options.frames is None else options.frames or max(column.size // each, 1)
        )
        if geometry.shape.size != column.size:
            raise DataError(
                f"has {column.size} numbers, but {geometry.shape} needs {geometry.shape.size}; check --size"
            )
        values = flat_reader(np.ascontiguousarray(column), geometry)
        used = ("dtype", "size", "channels", "layout", "frames")
        return Input(self, values, described.layout_of(geometry), used)

    def write(self, sink: Sink, values: Array, output: Output) -> None:
        """Writes a line for each row, plane after plane. Where rows are one pixel long, a line holds its channels."""
        from imgpipe.formats.text.spelling import lines_of

        rows = values.swapaxes(2, 4) if values.shape[4] == 1 else values
        for piece in lines_of(rows.reshape(-1, rows.shape[4]), _SEPARATORS.get(output.ext, " ")):
            sink.append(piece)


FORMAT = Text()
