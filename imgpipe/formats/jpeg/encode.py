"""Encodes JPEG on the CPU, in bands on several threads."""

import struct
import threading
from collections import Counter
from collections.abc import Callable

import numpy as np

from imgpipe.formats.jpeg import segments
from imgpipe.formats.shared.base import Output
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Box, X, Y, ceil_div, round_up, spans
from imgpipe.machine.tasks import each_result
from imgpipe.storage.boxes import Writer

USUAL_QUALITY = 95
_FULL_CHROMA_QUALITY = 90
_BAND_PIXELS = 1 << 20


def settings(output: Output) -> tuple[int, str | None]:
    """Gives an output's quality, and the sampling of its colour, such as "420", or None if it is grey."""
    quality = output.options.quality or USUAL_QUALITY
    chroma = output.coding.chroma or ("444" if quality >= _FULL_CHROMA_QUALITY else "420")
    return quality, None if output.shape.channels == 1 else chroma


def band_rows(output: Output, width: int) -> int:
    """Gives the rows of a band, which are a whole number of JPEG's coding units."""
    side = _unit_side(output)
    return round_up(ceil_div(_BAND_PIXELS, round_up(width, side)), side)


def _unit_side(output: Output) -> int:
    """Gives the side, in pixels, of the squares that JPEG codes as one unit."""
    return 16 if settings(output)[1] == "420" else 8


def encoded(frame: Array, output: Output) -> list[memoryview]:
    """Encodes a frame that is held whole, and gives the file in pieces, of which the first has the header."""
    height, width, _ = frame.shape
    rows = list(spans(height, band_rows(output, width)))
    bands = each_result(lambda span: _band(frame[slice(*span)], output), rows, output.threads)
    return _joined(bands, height, width, output)


class BandWriter(Writer):
    """Encodes each band of one frame as soon as it has come, so that the pixels are never held whole.

    `shown` gives a band's pixels as the file is to have them, and `deliver` takes the header and then the rest.
    """

    layout = "knhwc"

    def __init__(
        self, output: Output, shown: Callable[[Array], Array], deliver: Callable[[list[memoryview]], object]
    ) -> None:
        self._output, self._shown, self._deliver = output, shown, deliver
        self._rows, self._lock = band_rows(output, output.shape.width), threading.Lock()
        # These are keyed by a band's first row.
        self._bands: dict[int, memoryview] = {}
        self._unfinished: dict[int, Array] = {}
        self._pixels_in = Counter[int]()

    def write(self, box: Box, values: Array) -> None:
        pixels, rows, ready = layouts.in_layout(values, "hwc"), box[Y], {}
        for top in range(rows.start - rows.start % self._rows, rows.stop, self._rows):
            start, stop = max(top, rows.start), min(top + self._rows, rows.stop)
            band = self._completed(top, start - top, box[X], pixels[start - rows.start : stop - rows.start])
            if band is not None:
                ready[top] = band
        coded = each_result(lambda top: _band(self._shown(ready[top]), self._output), [*ready], self._output.threads)
        self._bands.update(zip(ready, coded, strict=True))

    def _completed(self, top: int, row: int, columns: slice, piece: Array) -> Array | None:
        """Puts a piece at this row of the band at `top`, and gives that band if nothing more is to come."""
        _, _, channels, height, width = self._output.shape
        size = min(self._rows, height - top), width, channels
        if piece.shape == size:
            return piece
        with self._lock:
            if top not in self._unfinished:
                self._unfinished[top] = np.empty(size, piece.dtype)
            band = self._unfinished[top]
        band[row : row + len(piece), columns] = piece
        with self._lock:
            self._pixels_in[top] += piece.size // channels
            return self._unfinished.pop(top) if self._pixels_in[top] == band.size // channels else None

    def finish(self, frames: int) -> None:
        height, width = self._output.shape[Y:]
        self._deliver(_joined([self._bands[top] for top in range(0, height, self._rows)], height, width, self._output))


def _band(pixels: Array, output: Output) -> memoryview:
    """Encodes a band as a whole JPEG file of its own."""
    import imagecodecs

    quality, chroma = settings(output)
    # The encoder wants the usual strides even along an axis of length 1.
    plain = pixels.ravel().reshape(pixels.shape)
    return memoryview(imagecodecs.jpeg8_encode(plain, quality, subsampling=chroma, optimize=False))


def _joined(bands: list[memoryview], height: int, width: int, output: Output) -> list[memoryview]:
    """Makes one file of the bands' own files, and gives its pieces, of which the first has the header.

    Bands share the standard tables, so restart markers can join them.
    """
    first, *others = bands
    if not others:
        return [first]
    side, rows = _unit_side(output), band_rows(output, width)
    starts = dict(segments.markers(first))
    scan, header = starts[segments.SCAN], bytearray(first[: starts[segments.SCAN]])
    struct.pack_into(">H", header, starts[segments.BASELINE] + segments.HEIGHT_IN_FRAME, height)
    header += segments.packed(segments.RESTART_INTERVAL, (rows // side * ceil_div(width, side)).to_bytes(2))
    pieces = [memoryview(header), first[scan:-2]]
    for number, each in enumerate(others):
        pieces += _marker(segments.RESTART + number % 8), each[segments.after(first, scan) : -2]
    return [*pieces, _marker(segments.END_OF_IMAGE)]


def _marker(kind: int) -> memoryview:
    return memoryview(bytes([0xFF, kind]))
