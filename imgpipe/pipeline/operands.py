"""Turns the operands of steps into sources of a graph."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from imgpipe import formats, notes
from imgpipe.errors import naming
from imgpipe.formats.base import Input, ReadOptions
from imgpipe.formats.metadata import Metadata
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Range, Shape
from imgpipe.graph.values import Source
from imgpipe.notes import Note
from imgpipe.pipeline.steps import OperandFile
from imgpipe.pipeline.unpacked import pixels_of
from imgpipe.stages import alpha as alphas
from imgpipe.stages import nodata
from imgpipe.stages.image import Image
from imgpipe.stages.packing import unpacked
from imgpipe.storage.boxes import InMemory, Reader
from imgpipe.storage.scans import scanned


class Operands:
    """Each file is opened once, and stays open while it is needed. `used` has the options that files heeded."""

    def __init__(self, options: ReadOptions, adopt: Callable[[Any], Any] = lambda array: array) -> None:
        self._options, self._adopt = options, adopt
        self._files: dict[str, tuple[Input, list[Note]]] = {}
        self.used: set[str] = set()

    def image(self, value: Any, partner: Shape, data: dict[Source, Reader]) -> Image | float:
        if isinstance(value, int | float):
            return value
        if not isinstance(value, OperandFile):
            array = self._adopt(value)
            values = InMemory(layouts.five_axes(array, self._layout(array.shape, partner)))
            data[source := build.source(values.shape, values.dtype, values=known_range(values))] = values
            return Image.of(source).numeric()
        opened = self._opened(value.path)
        known = opened.metadata
        if opened.shape.size == opened.shape.width == partner.channels != partner.width:
            image = self.image(pixels_of(opened).values.read_all().reshape(-1), partner, data)
            assert isinstance(image, Image)
            return nodata.marked(image, known.nodata)
        data[source := build.source(opened.values.shape, opened.values.dtype)] = opened.values
        image = unpacked(source, opened.packing) if opened.packing else Image.of(source, opened.pixel_type).numeric()
        if opened.has_alpha:
            notes.note("operand alpha", f"the alpha of {value.path} is not used; drop it first with --alpha drop")
            image = alphas.split(image)._replace(alpha=None)
        image = image._replace(axes=known.axes, grid=known.grid, has_guessed_channels=opened.has_guessed_channels)
        if opened.mask is None:
            return nodata.marked(image, known.nodata)
        data[mask := build.source(opened.mask.shape, opened.mask.dtype)] = opened.mask
        return nodata.masked(image, mask)

    def marking(self, paths: list[str]) -> Metadata:
        """That of the first of these operands that says how it marks missing pixels."""
        each = (self._opened(path).metadata for path in paths)
        return next((known for known in each if known.nodata is not None or known.has_mask), Metadata())

    def _layout(self, sizes: tuple[int, ...], partner: Shape) -> str:
        if len(sizes) == 1 and sizes[0] == partner.channels != partner.width:
            return "c"
        return layouts.operand_layout(sizes, self._options.layout)

    def _opened(self, path: str) -> Input:
        if path not in self._files:
            with contextlib.ExitStack() as stack, naming(path), notes.gathered() as found:
                opened = stack.enter_context(formats.open_input(path, self._options, operand=True))
                opened = opened._replace(values=opened.values.counted())
                weakref.finalize(self, stack.pop_all().close)
            self._files[path] = opened, [Note(kind, f"{path}: {text}") for kind, text in found]
            self.used.update(opened.used)
        opened, found = self._files[path]
        notes.repeat(found)
        return opened


def known_range(values: Reader) -> Range | None:
    """NumPy's default integers are 64 bits wide but seldom large; knowing that saves 128-bit sums."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.is_on_host:
        return None
    peak = max(max(-int(part.min()), int(part.max()), 1) for _, part in scanned(values))
    return Range(-(1 << peak.bit_length()), 1 << peak.bit_length()) if peak < 1 << 62 else None
