"""Reads and writes the sheets of packed frames, given each frame as one row of bytes.

A sheet is a frame of a format such as NV12 as it enters or leaves a graph: its planes, still packed, laid out as one
rectangle. graph/packing.py says where each plane lies.
"""

import math

import numpy as np

from imgpipe.formats.shared.base import Input, Output, colour_count, way_without_alpha
from imgpipe.graph import layout as layouts
from imgpipe.graph.packing import Packing, usual_siting
from imgpipe.graph.types import UINT8, Array, Box, DType, PixelType, Shape, X, Y, box_shape, ceil_div, white
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import Derived, Empty, Reader, Writer
from imgpipe.storage.files import File, Sink
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.pipes import InOrder, flat_writer

# Frames that are wider or taller than those of standard television are HD.
_FIRST_HD_WIDTH, _MOST_SD_ROWS = 1280, 576


def _item(packing: Packing) -> DType:
    """Gives the type of a sheet's items, in the file's byte order."""
    return packing.item.newbyteorder(">" if packing.format.big_endian else "<")


def _places(packing: Packing, pitch: int | None) -> list[tuple[int, int]]:
    """Gives the offset and pitch of each plane, and last the frame's length.

    Chroma's pitch follows luma's, as in V4L2.
    """
    form, places, offset = packing.format, [], 0
    for plane, letters in zip(packing.planes, ("", *form.planes), strict=True):
        own = ceil_div(pitch, form.chroma[1]) * len(letters) if pitch and letters else pitch
        if own and own < plane.width * packing.item.itemsize:
            row = packing.planes[0].width * packing.item.itemsize
            raise UsageError(f"--pitch {pitch} is less than a row's {row} bytes; it counts bytes, not pixels")
        places.append((offset, own or plane.width * packing.item.itemsize))
        offset += plane.height * places[-1][1]
    return [*places, (offset, 0)]


def frame_bytes(packing: Packing, pitch: int | None = None) -> int:
    return _places(packing, pitch)[-1][0]


def _giving(place: Array) -> Empty:
    """Gives a stand-in for `layouts.empty` that hands out the bytes of this contiguous array, so a read fills it."""
    return lambda shape, dtype, layout: place.view(UINT8).reshape(shape)


class Sheets(Derived):
    """Reads packed frames as sheets, from a reader that gives each frame as one row of bytes."""

    def __init__(self, frames: Reader, packing: Packing, pitch: int | None = None) -> None:
        self._packing = packing
        self._pitch = pitch
        planes = packing.planes[: 1 if packing.luma else None]
        self._planes = list(zip(planes, _places(packing, pitch), strict=False))
        height = planes[-1].top + planes[-1].height
        width = max(plane.left + plane.width for plane in planes)
        super().__init__(frames, frames.shape._replace(height=height, width=width), packing.item)

    def around(self, inner: Reader) -> Reader:
        return Sheets(inner, self._packing, self._pitch)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        shape, item, values = box_shape(box), _item(self._packing), None
        for plane, (offset, pitch) in self._planes:
            top = max(box[Y].start - plane.top, 0)
            bottom = min(box[Y].stop - plane.top, plane.height)
            left = max(box[X].start - plane.left, 0)
            right = min(box[X].stop - plane.left, plane.width)
            if top >= bottom or left >= right:
                continue
            line = (*box[:Y], slice(0, 1), slice(offset + top * pitch, offset + bottom * pitch))
            y, x = plane.top + top - box[Y].start, plane.left + left - box[X].start
            if values is None and (bottom - top, right - left) == shape[Y:] and item.isnative:
                items = self._items(line, pitch, left, right, layouts.empty)
                return items if items.flags.aligned else items.copy()
            values = empty(shape, self.dtype, "nkchw") if values is None else values
            place = values[..., y : y + bottom - top, x : x + right - left]
            lies_alike = place.flags.c_contiguous and place.shape[X] * item.itemsize == pitch and item.isnative
            # Rows that lie in the sheet as in the file are read into their place. NumPy then sees nothing to copy.
            place[...] = self._items(line, pitch, left, right, _giving(place) if lies_alike else layouts.empty)
        return np.zeros(shape, self.dtype) if values is None else values

    def _items(self, line: Box, pitch: int, left: int, right: int, empty: Empty) -> Array:
        """Reads a run of whole rows, and gives these of their columns."""
        data, size = self.inner.read(line, empty), self.dtype.itemsize
        items = data.reshape(*data.shape[:Y], -1, pitch)[..., left * size : right * size].view(_item(self._packing))
        self._check_bits(items)
        return items

    def _check_bits(self, items: Array) -> None:
        """Refuses values past the top of the pixel format, and gives a note if bits that it leaves spare are set."""
        largest = white(pixel_type := self._packing.pixel_type)
        if spare := self._packing.format.spare_bits:
            if np.bitwise_or.reduce(items, None) % (1 << spare):
                note("low bits", f"left out low bits that are set, which {self._packing.name} has not; check --pix-fmt")
        elif largest < white(self.dtype) and items.max() > largest:
            raise DataError(
                f"some values lie past {pixel_type}'s {largest}, so they are not {self._packing.name}; "
                "check --pix-fmt, which for values in the high bits is p010le or one of 16 bits"
            )


def options_heeded(packing: Packing) -> tuple[str, ...]:
    """Names the fields of `ReadOptions` that have an effect on frames with this packing."""
    if packing.apart:
        return "yuv", "range", "planes"
    return ("yuv", "range", "luma") if packing.format.is_yuv else ()


def with_planes_apart(packing: Packing) -> Packing:
    """Gives the packing in which Y, U and V are filtered as they are, if it is YUV that is read in colour."""
    return packing._replace(apart=packing.channels == 3 and packing.format.is_yuv)


def objection(name: str, shape: Shape, pixel_type: PixelType, has_alpha: bool) -> str | None:
    """Says why these pixels cannot be packed in the format `name`, if they cannot.

    Grey can go into any colour format.
    """
    packing, colours = Packing(name, shape.width, shape.height), colour_count(shape.channels, has_alpha)
    loses_alpha = has_alpha and not packing.has_alpha
    if colours not in (1, colour_count(packing.channels, packing.has_alpha)) or loses_alpha:
        remedy = way_without_alpha((packing.channels,)) if loses_alpha else "use gray or select first"
        return f"{name} cannot hold {shape.channels} channels; {remedy}"
    if str(pixel_type) != str(packing.pixel_type):
        wanted = packing.pixel_type
        return f"{name} holds {wanted}, not {pixel_type}; add --out-dtype {wanted}, or scale with depth"
    if cause := packing.objection_to_width:
        return f"{cause}; pad or crop the rows, or choose another --out-pix-fmt"
    return None


def matrix_for_players(width: int, height: int) -> str:
    """Gives the matrix that players take for a video of this size which names none."""
    return "bt709" if width >= _FIRST_HD_WIDTH or height > _MOST_SD_ROWS else "bt601"


def packing_like(source: Input, name: str, shape: Shape, matrix: str | None, range_: str | None) -> Packing:
    """Gives the packing of an output in the pixel format `name`.

    An input in YUV passes on its own matrix and range. For any other, `matrix` and `range_` count if they are given.
    """
    own = source.packing or Packing(name, 0, 0)
    if not (source.packing and own.format.is_yuv):
        own = own._replace(matrix=matrix or "bt601", range=range_ or own.range)
    new = own._replace(name=name, width=shape.width, height=shape.height, luma=own.luma and shape.channels == 1)
    # Planes can go out as they are only into a format whose planes have their sizes and their type.
    are_alike = new.format.is_yuv and (new.format.chroma, new.format.bits) == (own.format.chroma, own.format.bits)
    is_resampled = own.siting is not None and new.format.chroma != own.format.chroma
    return new._replace(apart=own.apart and are_alike, siting=usual_siting(new.format) if is_resampled else own.siting)


def for_players(packing: Packing, source: Input, *, has_given_matrix: bool) -> Packing:
    """Suits a packing to a video that states neither its matrix nor its white.

    YUV keeps its own matrix, and so its values, unless it grows to HD or shrinks from that.
    """
    usual, own = matrix_for_players(packing.width, packing.height), source.packing
    keeps_matrix = own and own.format.is_yuv and matrix_for_players(own.width, own.height) == usual
    if not (has_given_matrix or keeps_matrix or packing.apart):
        packing = packing._replace(matrix=usual, range="full" if packing.has_full_range else "limited")
    return packing._replace(maximum=source.metadata.maximum)


def sheet_writer(sink: Sink, output: Output, start: int = 0, marker: bytes = b"") -> Writer:
    """Gives a writer that stores sheets as packed frames, after `start` bytes. Each frame begins with `marker`."""
    packing = output.packing
    assert packing is not None
    if marker or packing.format.planes:
        return _Planes(sink, output.shape, packing, start, marker)
    items = len(packing.format.group)
    shape = output.shape._replace(channels=items, width=packing.planes[0].width // items)
    return flat_writer(sink, Geometry.of(shape, _item(packing), "nkhwc", start))


class _Planes(Writer):
    """Writes sheets as frames whose planes lie one after another."""

    layout = "nkchw"
    grain = (1, 1 << 40)

    def __init__(self, sink: Sink, shape: Shape, packing: Packing, start: int, marker: bytes) -> None:
        self._packing = packing
        self._marker = np.frombuffer(marker, UINT8)
        self._places, self._rows = _places(packing, None), ceil_div(packing.height, packing.format.chroma[0])
        lines = shape._replace(channels=1, height=1, width=len(marker) + frame_bytes(packing))
        geometry = Geometry.of(lines, UINT8, self.layout, start)
        self._bytes = FlatFile(sink, geometry) if isinstance(sink, File) else InOrder(sink, geometry, gathers=True)

    def write(self, box: Box, values: Array) -> None:
        runs = self._runs(box[Y].start, values)
        # The runs of whole frames touch, and one write costs less than several.
        for touching in [runs] if values.shape[Y] == self._rows else [[run] for run in runs]:
            start = touching[0][0]
            data = _as_line([items for _, items in touching], values.shape[:Y])
            self._bytes.write((*box[:Y], slice(0, 1), slice(start, start + data.shape[X])), data)

    def _runs(self, top: int, values: Array) -> list[tuple[int, Array]]:
        """Gives the marker and each plane's share of these rows of a sheet, with their offsets in a frame."""
        packing, form = self._packing, self._packing.format
        down, columns = form.chroma[0], ceil_div(packing.width, form.chroma[1])
        luma = values[..., : down * columns * form.chroma[1]]
        if packing.width % form.chroma[1] or packing.height % down:
            luma = luma.reshape(*values.shape[:Y], -1, columns * form.chroma[1])
            luma = luma[..., : packing.height - top * down, : packing.width]
        chroma = {"u": values[..., -2 * columns : -columns], "v": values[..., -columns:]}
        planes = [(top * down, luma)]
        for letters in form.planes:
            planes.append(
                (top, chroma[letters] if letters in chroma else np.stack([chroma[each] for each in letters], -1))
            )
        marker = self._marker
        runs = [] if top or not len(marker) else [(0, np.broadcast_to(marker, (*values.shape[:Y], len(marker))))]
        for (row, items), (offset, pitch) in zip(planes, self._places, strict=False):
            runs.append((len(marker) + offset + row * pitch, items.astype(_item(packing), copy=False)))
        return runs

    def abandon(self) -> None:
        self._bytes.abandon()


def _as_line(arrays: list[Array], frames: tuple[int, ...]) -> Array:
    """Copies the bytes of several arrays, whose first axes are `frames`, into one row for each frame."""
    lengths = [math.prod(array.shape[Y:]) * array.itemsize for array in arrays]
    line, start = np.empty((*frames, 1, sum(lengths)), UINT8), 0
    for array, length in zip(arrays, lengths, strict=True):
        line[..., start : start + length].view(array.dtype).reshape(array.shape)[...] = array
        start += length
    return line
