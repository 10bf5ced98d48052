"""Turns the operands of steps into sources of a graph. An operand is a further input, such as what `add` adds."""

import contextlib
import functools
import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe import formats
from imgpipe.formats.shared.base import Input, ReadOptions
from imgpipe.formats.shared.colours import space_of
from imgpipe.formats.shared.kernel_files import is_masked_array
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.units import MICROMETRE, Spacing
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.content import Content
from imgpipe.graph.types import CHANNEL, UINT8, Range, Shape, white
from imgpipe.graph.values import Source
from imgpipe.messages import notes
from imgpipe.messages.errors import UsageError, naming
from imgpipe.messages.notes import Note
from imgpipe.pipeline.steps import OperandFile
from imgpipe.pipeline.unpacked import pixels_of
from imgpipe.storage.boxes import InMemory, Reader
from imgpipe.storage.scans import scanned
from imgpipe.toolkit import alpha as alphas
from imgpipe.toolkit import missing
from imgpipe.toolkit.holes import is_hidden
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.packing import unpacked


class Operands:
    """Reads the operands of a chain, which may be numbers, arrays or files.

    Each file is opened once, and stays open while it is needed. `used` collects the names of the read options that
    had an effect on any file. `adopt` turns a Python caller's array into one of NumPy or CuPy, or refuses it.
    """

    def __init__(self, options: ReadOptions, adopt: Callable[[Any], Any] = lambda array: array) -> None:
        self._options, self._adopt = options, adopt
        self._files: dict[str, tuple[Input, list[Note]]] = {}
        self.used: set[str] = set()

    @property
    def layout(self) -> str | None:
        return self._options.layout

    @functools.cached_property
    def with_own_axes(self) -> "Operands":
        """Gives the reader of maps of coordinates and of overlays, whose axes are not those named for the input."""
        return _WithOwnAxes(self)

    def image(
        self, value: Any, partner: Shape, data: dict[Source, Reader], *, keeps_alpha: bool = False
    ) -> Image | float:
        """Gives an operand as a number or an image, and adds its readers to `data`.

        `partner` is the shape of the image that it is combined with. Unless it `keeps_alpha`, transparent pixels are 0.
        """
        if isinstance(value, int | float):
            return value
        if not isinstance(value, OperandFile):
            array = self._adopt(value)
            layout, sizes, frames = self._folded(array.shape, partner)

            def source_of(own: Any) -> Source:
                values = InMemory(layouts.five_axes(own if own.shape == sizes else own.reshape(sizes), layout))
                data[source := build.source(values.shape, values.dtype, values=known_range(values))] = values
                return source

            image = Image.of(source_of(array)).numeric()._replace(axes=frames)
            if not is_masked_array(value):
                return image
            return missing.marked_by_mask(image, source_of((~np.ma.getmaskarray(value)).view(UINT8)))
        opened = self._opened(value.path)
        metadata = opened.metadata
        # A file of one row may hold a value for each channel, as an array may in `_folded`.
        if opened.shape.size == opened.shape.width == partner.channels != partner.width:
            row = self.image(pixels_of(opened).values.read_all().reshape(-1), partner, data)
            assert isinstance(row, Image)
            return missing.marked_by_value(row, metadata.nodata)._replace(scaling=metadata.scaling[:1])
        data[source := build.source(opened.values.shape, opened.values.dtype)] = opened.values
        image = unpacked(source, opened.packing) if opened.packing else Image.of(source, opened.pixel_type).numeric()
        image = image._replace(maximum=metadata.maximum) if keeps_alpha else image
        image = alphas.split(image) if opened.has_alpha else image
        if image.alpha is not None and not keeps_alpha:
            image = missing.zeroed(image._replace(alpha=None), is_hidden(image.alpha))
        image = image._replace(
            axes=metadata.axes,
            grid=metadata.grid,
            has_guessed_channels=opened.has_guessed_channels,
            has_bands=opened.has_bands,
            space=space_of(opened),
            content=Content.CLASSES if metadata.has_classes else Content.PICTURE,
            scaling=metadata.scaling,
            input_voxel=voxel_of(metadata),
        )
        if opened.mask is None:
            return missing.marked_by_value(image, metadata.nodata)
        data[mask := build.source(opened.mask.shape, opened.mask.dtype)] = opened.mask
        return missing.marked_by_mask(image, mask)

    def check_opaque(self, path: str) -> None:
        """Refuses a file with transparent pixels, for an image that has no alpha to say what they would mean."""
        opened = self._opened(path)
        if not opened.has_alpha:
            return
        opaque = opened.metadata.maximum or white(opened.pixel_type or opened.values.dtype)
        for box, piece in scanned(opened.values):
            if box[CHANNEL].stop == opened.shape.channels and (piece[:, :, -1] < opaque).any():
                raise UsageError(
                    f"{path} is partly transparent, and an operand's alpha is not used; "
                    "to take its colours as they are, first convert it with --alpha drop"
                )

    def marking(self, paths: list[str]) -> Metadata:
        """Gives the metadata of the first of these operands that says how it marks missing pixels."""
        each = (self._opened(path).metadata for path in paths)
        return next((known for known in each if known.nodata is not None or known.has_mask), Metadata())

    def _folded(self, sizes: tuple[int, ...], partner: Shape) -> layouts.Folded:
        """Says how an array's axes lie on a node's five.

        A 1-D array lies along the channels if it is as long as the partner has channels, and not as long as it is wide.
        """
        if len(sizes) == 1 and sizes[0] == partner.channels != partner.width:
            return layouts.Folded("c", sizes)
        return layouts.folded(sizes, self._options.layout, is_operand=True)

    def _open(self, path: str) -> contextlib.AbstractContextManager[Input]:
        if not os.path.isdir(path) or formats.is_folder_input(path):
            return formats.open_input(path, self._options, operand=True)
        from imgpipe.formats.shared.stack import open_folder

        return open_folder(path, self._options)

    def _opened(self, path: str) -> Input:
        if path not in self._files:
            with contextlib.ExitStack() as stack, naming(path), notes.gathered() as noted:
                opened = stack.enter_context(self._open(path))
                opened = opened._replace(values=opened.values.counted())
                weakref.finalize(self, stack.pop_all().close)
            self._files[path] = opened, [Note(kind, f"{path}: {text}") for kind, text in noted]
            self.used.update(opened.used)
        opened, noted = self._files[path]
        notes.repeat(noted)
        return opened


class _WithOwnAxes(Operands):
    """Reads maps and overlays without the layout that was named for the input, and with it only if that fails."""

    def __init__(self, others: Operands) -> None:
        super().__init__(others._options._replace(layout=None), others._adopt)
        self.used = others.used
        self._with_layout = Operands(others._options, others._adopt)
        self._with_layout.used = others.used

    def image(
        self, value: Any, partner: Shape, data: dict[Source, Reader], *, keeps_alpha: bool = False
    ) -> Image | float:
        try:
            return super().image(value, partner, data, keeps_alpha=keeps_alpha)
        except UsageError:
            if self._with_layout.layout is None:
                raise
        return self._with_layout.image(value, partner, data, keeps_alpha=keeps_alpha)


def voxel_of(metadata: Metadata) -> tuple[float, float, float]:
    """Gives the sides of a stack's voxels along x, y and z, as multiples of that along x.

    A side is 1 if the file does not state it, or states it in a unit that cannot be compared with that of x.
    """
    spacings = dict(metadata.spacings)
    if "z" not in dict(metadata.axes) or "x" not in spacings:
        return 1, 1, 1
    across = spacings["x"]

    def in_pixels(spacing: Spacing) -> float:
        size, pixel = (
            (spacing.size, across.size)
            if spacing.unit == across.unit
            else (spacing.length_in("m"), across.length_in("m"))
        )
        return size / pixel if pixel and 0 < size / pixel < math.inf else 1

    return 1, in_pixels(spacings.get("y", across)), in_pixels(spacings.get("z", across))


def unit_of(metadata: Metadata) -> tuple[str, float]:
    """Gives the unit of length that a file states for X, as its symbol and its length in metres, or else "" and 0."""
    spacing = dict(metadata.spacings).get("x")
    if spacing is None or not spacing.symbol or not spacing.length_in("m"):
        return "", 0
    return "um" if spacing.symbol == MICROMETRE else spacing.symbol, Spacing(1, spacing.unit).length_in("m")


def known_range(values: Reader) -> Range | None:
    """Finds a range that holds 64-bit integers in host memory, and gives None for any other values.

    NumPy's default integers are that wide but seldom large; knowing that saves 128-bit sums.
    """
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.is_on_host:
        return None
    lows, highs = zip(*((int(piece.min()), int(piece.max())) for _, piece in scanned(values)), strict=True)
    # The range is widened to a power of two, so that arrays with similar values can share a plan.
    bits = max(-1 - min(lows), max(highs), 1).bit_length()
    return Range(-(1 << bits) if min(lows) < 0 else 0, (1 << bits) - 1) if bits < 63 else None
