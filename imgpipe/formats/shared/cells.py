"""Brings files of unequal sizes and kinds to one shape, for a stage that lays them side by side."""

import numpy as np

from imgpipe.formats.shared.base import Input, colour_count
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import CHANNEL, UINT8, UINT16, Array, Box, X, Y, box_shape, replaced, white
from imgpipe.storage.boxes import Empty, Mapped, Reader

_BYTE_TO_WORD = 257


def _can_be_centred(source: Input) -> bool:
    """Tells whether a file has plain frames of plain pixels, which can stand in a larger cell."""
    return not (source.packing or source.metadata.axes)


def _is_plain_picture(source: Input) -> bool:
    """Tells whether a file is ordinary grey or RGB of 8 or 16 bits, which looks the same with more channels or bits."""
    metadata = source.metadata
    has_bands = source.has_bands and _colours(source) > 1
    has_other_meaning = has_bands or metadata.has_classes or metadata.palette or metadata.scaling or metadata.maximum
    has_holes = source.mask or metadata.nodata is not None
    is_plain = source.format.picture and _can_be_centred(source) and not (has_other_meaning or has_holes)
    return is_plain and source.type.name in ("uint8", "uint16") and _colours(source) in (1, 3)


def of_one_kind(files: list[Input]) -> list[Input]:
    """Converts plain pictures to one kind: all get colour if any has it, and likewise alpha and 16 bits.

    If any file is no plain picture, all stay as they are.
    """
    if not all(map(_is_plain_picture, files)):
        return files
    colours, has_alpha = max(map(_colours, files)), any(file.has_alpha for file in files)
    has_16_bits = any(file.type == UINT16 for file in files)

    def alike(file: Input) -> Input:
        if has_16_bits and file.type == UINT8:
            file = file._replace(values=Mapped(file.values, UINT16, lambda own: own.astype(UINT16) * _BYTE_TO_WORD))
        if (_colours(file), file.has_alpha) == (colours, has_alpha):
            return file
        values = _WithMoreChannels(file.values, _colours(file), colours, has_alpha=has_alpha)
        metadata = file.metadata._replace(rgb_channels=0, coding=file.metadata.coding._replace(is_one_bit=False))
        return file._replace(values=values, has_alpha=has_alpha, has_bands=False, layout="nhwc", metadata=metadata)

    return [alike(file) for file in files]


def centred(files: list[Input]) -> tuple[list[Input], tuple[tuple[int, int, int, int], ...]]:
    """Centres each file in a cell of the largest width and height, with zeros round it.

    It also gives the top, bottom, left and right of each frame in its cell. Those are empty, and the files unchanged,
    if all have one size or any cannot be centred.
    """
    if not all(map(_can_be_centred, files)):
        return files, ()
    height, width = (max(file.shape[axis] for file in files) for axis in (Y, X))
    if all(file.shape[Y:] == (height, width) for file in files):
        return files, ()
    cells, extents = [], []
    for file in files:
        values = _Centred(file.values, height, width)
        cells.append(file._replace(values=values, mask=file.mask and _Centred(file.mask, height, width)))
        extents += [(*values.rows, *values.columns)] * file.shape.frames
    return cells, tuple(extents)


def _colours(source: Input) -> int:
    return colour_count(source.shape.channels, source.has_alpha)


class _WithMoreChannels(Reader):
    """Reads another reader with the channels that it lacks: grey is repeated as RGB, and a new alpha is opaque."""

    def __init__(self, inner: Reader, own_colours: int, colours: int, *, has_alpha: bool) -> None:
        self._inner, self._own_colours, self._colours = inner, own_colours, colours
        self.shape, self.dtype = inner.shape.resized(CHANNEL, colours + has_alpha), inner.dtype

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        count = self._inner.shape.channels
        inner_values = self._inner.read(replaced(box, CHANNEL, (0, count)))
        values = empty(box_shape(box), self.dtype, self.layout)
        for place, channel in enumerate(range(box[CHANNEL].start, box[CHANNEL].stop)):
            inner_channel = channel % self._own_colours if channel < self._colours else self._own_colours
            values[:, :, place] = inner_values[:, :, inner_channel] if inner_channel < count else white(self.dtype)
        return values


class _Centred(Reader):
    """Reads another reader's frames into the middle of larger ones. An odd spare row or column comes last."""

    def __init__(self, inner: Reader, height: int, width: int) -> None:
        self._inner, self.dtype = inner, inner.dtype
        self.shape = inner.shape._replace(height=height, width=width)
        top, left = (height - inner.shape.height) // 2, (width - inner.shape.width) // 2
        self.rows, self.columns = (top, top + inner.shape.height), (left, left + inner.shape.width)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = empty(box_shape(box), self.dtype, self.layout)
        values[...] = np.zeros((), self.dtype)
        inner, target = box, values
        for axis, (first, end) in ((Y, self.rows), (X, self.columns)):
            start, stop = max(box[axis].start, first), min(box[axis].stop, end)
            if stop <= start:
                return values
            inner = replaced(inner, axis, (start - first, stop - first))
            target = target[(slice(None),) * axis + (slice(start - box[axis].start, stop - box[axis].start),)]
        target[...] = self._inner.read(inner)
        return values
