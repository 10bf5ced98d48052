"""Reads and writes the values of a FITS image. Rows stay in the file's order, as astropy gives them."""

import math
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpipe.formats.fits.header import axes_of, carried, with_inherited
from imgpipe.formats.shared import arrays
from imgpipe.formats.shared.base import Origin, Output, ReadOptions, decoding, listed
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import cut_short, note_left_out
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FLOAT32, FLOAT64, Array, Box, DType
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.storage.boxes import Mapped, Reader, Writer
from imgpipe.storage.files import File, Sink
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.pipes import flat_writer

# A header and its data are each padded to a multiple of this.
_RECORD_BYTES = 2880
_DECODED_VALUES = 1 << 18
_CLASSES = "CLASSES"
_STORED = {8: "u1", 16: "i2", 32: "i4", 64: "i8", -32: "f4", -64: "f8"}


def _zero(dtype: DType) -> int:
    """Gives the BZERO by which FITS stores a type that it lacks, such as 32768 for uint16, or else 0."""
    if dtype == np.int8:
        return -128
    is_wide_unsigned = dtype.kind == "u" and dtype.itemsize > 1
    return 1 << (8 * dtype.itemsize - 1) if is_wide_unsigned else 0


def _other_sign(values: Array, dtype: DType) -> Array:
    """Flips the top bit of integers and views them as `dtype`, which adds or takes away the BZERO of `_zero`."""
    bits = values.view(f"u{values.itemsize}")
    return np.asarray(bits ^ bits.dtype.type(1 << 8 * values.itemsize - 1)).view(dtype)


def read_fits(origin: Origin, options: ReadOptions) -> tuple[Reader, str, Metadata]:
    """Opens the image that the path names, or else the first. Gives its values, their layout and its metadata."""
    fits = arrays.library("astropy.io.fits", "FITS")
    file = origin.file(limits.FRAME_VALUES)
    stream = origin.resources.enter_context(file.own_stream())
    with decoding("FITS"):
        units = origin.resources.enter_context(fits.open(stream, memmap=False, do_not_scale_image_data=True))
        unit = _chosen(units, origin.member)
        header, sizes, place = unit.header, unit.shape, unit.fileinfo()
        dtype = np.dtype(_STORED[header["BITPIX"]])
        if not (layouts.is_named(options.layout) and len(options.layout or "") == len(sizes)):
            sizes = sizes[next((n for n in range(len(sizes) - 3) if sizes[n] > 1), max(len(sizes) - 3, 0)) :]
        usual = {3: "chw" if str(header.get("CTYPE3", "")).strip() == "RGB" else "nhw", 4: "nchw"}.get(len(sizes))
        axes = arrays.Axes.of(sizes, dtype, (), options._replace(layout=options.layout or usual), origin.operand)
        values: Reader
        if isinstance(unit, fits.CompImageHDU):
            arrays.check_size(axes.shape, lambda: file.length, options)
            end = place["datLoc"] + place["datSpan"] - _RECORD_BYTES
            section = _Section(unit, len(unit.shape) - len(sizes))
            values = arrays.Chunked(section, dtype, axes, _tiles(unit.tile_shape[-len(sizes) :], sizes), "FITS")
        else:
            geometry = Geometry.of(axes.shape, dtype.newbyteorder(">"), axes.layout, place["datLoc"])
            end, values = geometry.end, FlatFile(file, geometry)
        if end > file.length:
            raise cut_short()
        cards, uncarried = (header, ()) if unit is units[0] else with_inherited(header, units[0].header)
        tables = [each.name or "without a name" for each in units if not each.is_image] if not origin.member else []
        text = "".join(card.image for card in cards.cards if card.keyword != _CLASSES and _is_valid(card))
    scaling = header.get("BSCALE", 1), header.get("BZERO", 0)
    values, nodata = _scaled(values, *scaling, header.get("BLANK"), as_stored=bool(options.stored))
    nodata = math.nan if values.dtype.kind == "f" else nodata  # the standard's mark for floats
    letters = (*reversed(axes.letters), *[""] * (len(unit.shape) - len(sizes)))
    uncarried += (f"table {listed(tables)}",) if tables else ()
    metadata = Metadata(axes=axes.frames, fits=text, fits_axes=letters, nodata=nodata, uncarried=uncarried)
    return values, axes.layout, metadata._replace(has_classes=header.get(_CLASSES) is True)


def _tiles(tile: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """Gives the sizes of the chunks to decode at once, which are the file's tiles with more rows.

    Tiles are often single rows, and asking astropy for each would take longer than decoding it.
    """
    grown = [int(size) for size in tile]
    rows = max(len(sizes) - 2, 0)
    grown[rows] = min(grown[rows] * max(_DECODED_VALUES // math.prod(grown), 1), sizes[rows])
    return grown


def _is_valid(card: Any) -> bool:
    """Tells whether a card is sound, once astropy has mended what it can. Any other is noted as left out."""
    try:
        card.verify("silentfix+exception")
    except Exception:
        note_left_out(f"the damaged card {card.keyword}")
        return False
    return True


class _Section:
    """Reads boxes of a compressed image under a lock, since astropy's reader takes one thread at a time."""

    def __init__(self, unit: Any, skipped: int) -> None:
        self._section, self._skipped, self._lock = unit.section, (0,) * skipped, threading.Lock()

    def __getitem__(self, box: Box) -> Any:
        with self._lock:
            return self._section[(*self._skipped, *box)]


def _chosen(units: Any, member: str) -> Any:
    """Gives the unit whose number or name is `member`, or without one the first that holds an image."""
    images = {
        str(number): unit for number, unit in enumerate(units) if unit.is_image and unit.shape and all(unit.shape)
    }
    names = [f"{number} ({unit.name})" if unit.name else number for number, unit in images.items()]
    if not images:
        raise DataError("holds no image, only headers or tables")
    if not member:
        if len(names) > 1:
            note_left_out(f"the other images, {listed(names[1:])}, each of which FILE:NUMBER names")
        return next(iter(images.values()))
    for number, unit in images.items():
        if member.upper() in (number, unit.name):
            return unit
    raise UsageError(f"has no image {member}; choose from {listed(names)}")


def _scaled(
    values: Reader, scale: float, zero: float, blank: int | None, *, as_stored: bool
) -> tuple[Reader, float | None]:
    """Gives the values with BSCALE and BZERO applied, and the value that then marks missing pixels.

    With `as_stored`, BZERO is applied only where it stands for a type of the other sign.
    """
    stored = values.dtype
    blank = blank if stored.kind != "f" and isinstance(blank, int) else None
    if (scale, zero) == (1, 0):
        return values, blank
    other = np.dtype(f"{'i' if stored.kind == 'u' else 'u'}{stored.itemsize}")
    if stored.kind != "f" and (scale, zero) == (1, _zero(other)):
        nodata = None if blank is None else blank + _zero(other)
        return Mapped(values, other, lambda piece: _other_sign(piece, other)), nodata
    if as_stored:
        return values, blank
    real = FLOAT32 if stored.itemsize <= 2 or stored == FLOAT32 else FLOAT64

    def physical(piece: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.where(piece == blank, np.nan, piece * np.float64(scale) + zero).astype(real)

    return Mapped(values, real, physical), None if blank is None else math.nan


class FitsWriter(Writer):
    """Writes a FITS file of one image: the header at once, then the values, and at last the padding."""

    def __init__(self, sink: Sink, output: Output) -> None:
        dtype = output.dtype
        nodata = output.metadata.nodata
        fits = arrays.library("astropy.io.fits", "FITS")
        axes = axes_of(output)
        bits = 8 * dtype.itemsize * (-1 if dtype.kind == "f" else 1)
        header = fits.Header({"SIMPLE": True, "BITPIX": bits, "NAXIS": len(axes)})
        header.update({f"NAXIS{number}": size for number, (_, size) in axes.items()})
        self._zero, self._stored = _zero(dtype), np.dtype(_STORED[bits])
        self._blank = nodata if dtype.kind == "f" and nodata == nodata else None
        header.update({"BSCALE": 1, "BZERO": self._zero} if self._zero else {})
        header.update({"BLANK": int(nodata) - self._zero} if nodata is not None and dtype.kind != "f" else {})
        header.update({_CLASSES: (True, "values name classes or objects")} if output.metadata.has_classes else {})
        header.extend(carried(output), strip=False, end=True)
        if list(axes.values())[2:] == [("C", 3)]:
            header.setdefault("CTYPE3", "RGB")
        sink.append(text := header.tostring().encode("ascii"))
        self._sink = sink
        self._geometry = Geometry.of(output.shape, self._stored.newbyteorder(">"), "nchw", len(text))
        self._writer = flat_writer(sink, self._geometry)
        self.layout = self._writer.layout

    def write(self, box: Box, values: Array) -> None:
        values = values if self._blank is None else np.where(values == self._blank, np.nan, values)
        self._writer.write(box, _other_sign(values, self._stored) if self._zero else values)

    def abandon(self) -> None:
        self._writer.abandon()

    def finish(self, frames: int) -> None:
        if isinstance(self._sink, File):
            self._sink.stream.seek(self._geometry.end, os.SEEK_SET)
        self._sink.append(bytes(-self._geometry.end % _RECORD_BYTES))
