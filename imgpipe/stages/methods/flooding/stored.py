"""Floods an input that is larger than memory, in temporary files.

A band of rows is flooded at a time, and visited again when a band beside it has changed. The files are mapped anew for
each visit, so a visit holds only the pages that it touches, and costs no more than its seams and what it changes.
A path that crosses the bands again and again is followed in tiles instead.
"""

import heapq
import math
from collections.abc import Callable, Iterable

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.types import CHANNEL, UINT8, UINT32, Array, Box, DType, Shape, X, box_shape, spans
from imgpipe.stages.methods.connected import Rules, strips_of_volumes
from imgpipe.stages.methods.flooding import tiles
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.flat import FlatFile, Geometry, in_temporary_file

_NO_CHANGE = (1 << 64) - 1
# A band takes some 20 bytes a pixel, and so about two strips. Stores may hold the rest of the memory.
_STRIP_BYTES_A_PIXEL = 8
# After this many visits for each band, tiles are quicker. They take fewer bytes a pixel, so more of them are held.
_MOST_VISITS, _BANDS_OF_TILES = 4, 4


def levels(rules: Rules, device: ArrayDevice, out: Writer, values: Reader, starts: Reader, strip_bytes: int) -> None:
    """Writes what `mechanism.levels` gives, for inputs in stores."""
    bands = _Bands(device, rules, values, strip_bytes)
    flooded = bands.copy_of(starts)
    bands.flood("flood levels", flooded, bands.copy_of(values))
    bands.copy(flooded.read, out)


def basins(rules: Rules, device: ArrayDevice, out: Writer, flooded: Reader, seeds: Reader, strip_bytes: int) -> None:
    """Writes what `mechanism.basins` gives, for inputs in stores."""
    bands = _Bands(device, rules, seeds, strip_bytes)
    ground, labels = bands.copy_of(flooded), bands.copy_of(seeds)
    steps, downhill = bands.blank(UINT32), bands.blank(UINT8)
    bands.visit_all("start steps", steps, ground, labels)
    bands.flood("flood steps", steps, ground)
    bands.visit_all("find downhill", downhill, ground, labels, steps)
    bands.flood("flood labels", labels, downhill)
    bands.copy(labels.read, out)


class _Bands:
    """Makes temporary files of one shape, and floods them a band of rows at a time.

    In each file, the layers of a volume follow each other.
    """

    def __init__(self, device: ArrayDevice, rules: Rules, model: Reader, strip_bytes: int) -> None:
        self._device, self._rules, self._shape = device, rules, model.shape
        pixels = strip_bytes // _STRIP_BYTES_A_PIXEL
        self._strips = [strip for volume in strips_of_volumes(model.shape, rules, pixels) for strip in volume]
        order, depth = list(range(len(model.shape))), CHANNEL if rules.depth_axis is None else rules.depth_axis
        order[depth], order[CHANNEL] = CHANNEL, depth
        self._layout = "".join(layouts.AXES[axis] for axis in order)
        self._mapped_shape = Shape(*(model.shape[axis] for axis in order))
        self._band_rows = max(pixels // model.shape.width, 1)
        self._spans = list(spans(math.prod(model.shape[:X]), self._band_rows))

    def copy(self, read: Callable[[Box], Array], out: Writer) -> None:
        """Writes all that `read` gives to `out`, strip by strip."""
        for strip in self._strips:
            out.write(strip, read(strip))

    def copy_of(self, values: Reader) -> FlatFile:
        """Gives a new temporary file with these values."""
        return self._filled(values.dtype, values.read)

    def blank(self, dtype: DType) -> FlatFile:
        """Gives a new temporary file of zeros."""
        return self._filled(dtype, lambda box: np.zeros(box_shape(box), dtype))

    def _filled(self, dtype: DType, read: Callable[[Box], Array]) -> FlatFile:
        """Makes a file and writes all of it, so that a full disk is an error here and not a fault in a mapping."""
        self.copy(read, file := in_temporary_file(self._shape, dtype, self._layout))
        return file

    def visit_all(self, operation: str, *files: FlatFile) -> None:
        """Runs an operation once on each band, from the first to the last."""
        for number in range(len(self._spans)):
            self._visit(operation, files, number, is_new=True)
            self._device.progress(number + 1, len(self._spans))

    def flood(self, operation: str, *files: FlatFile) -> None:
        """Floods the first file: visits all bands, and then those beside a change, the lowest change first.

        If that does not settle within a few visits for each band, `tiles.flood` does the rest.
        """
        self.visit_all(operation, *files)
        count = len(self._spans)
        waiting = dict.fromkeys(range(count - 1), 0)
        queue = [(0, -number) for number in reversed(waiting)]
        visits = 0
        while queue and visits < _MOST_VISITS * count:
            key, negated = heapq.heappop(queue)
            if waiting.get(-negated) != key:
                continue
            del waiting[-negated]
            least, visits = self._visit(operation, files, -negated, is_new=False), visits + 1
            for other in self._beside(-negated):
                if least < waiting.get(other, _NO_CHANGE):
                    waiting[other] = least
                    heapq.heappush(queue, (least, -other))
            self._device.progress(count - len(waiting), count)
        if waiting:
            pixels = _BANDS_OF_TILES * self._band_rows * self._shape.width
            tiles.flood(self._device, operation, list(map(self._in_layers, files)), self._rules.neighbours, pixels)

    def _in_layers(self, file: FlatFile) -> FlatFile:
        """Gives the same file with a volume's layers as its channels."""
        return FlatFile(file.file, Geometry.of(self._mapped_shape, file.dtype, "nkchw"))

    def _beside(self, number: int) -> Iterable[int]:
        """Gives the other bands that may have neighbours of a band's pixels."""
        (first, end), height = self._spans[number], self._shape.height
        return {
            other
            for shift in ((0,) if self._rules.depth_axis is None else (-height, 0, height))
            for other in range((first + shift - 1) // self._band_rows, (end + shift) // self._band_rows + 1)
            if other != number and 0 <= other < len(self._spans)
        }

    def _visit(self, operation: str, files: tuple[FlatFile, ...], number: int, *, is_new: bool) -> int:
        """Runs an operation of kernels/cpu/floods.h on one band. Gives the least key among its changes."""
        arrays = [tiles.mapped(self._in_layers(each)) for each in files]
        least = np.empty(1, np.uint64)
        settings = operation, *self._rules.neighbours, self._spans[number], self._band_rows, is_new
        self._device.routine("flood band", least, *arrays, settings=settings)
        return int(least[0])
