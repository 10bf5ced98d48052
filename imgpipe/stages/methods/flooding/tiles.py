"""Ends a flood in temporary files whose path winds from band to band, as a spiral does.

In a file of rows, each step up or down touches another page. So the files are copied into others that lie tile by
tile, as kernels/cpu/flood_tiles.h takes them.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.types import CHANNEL, Array, Box, Shape, X, Y, box_shape, ceil_div, replaced, spans, whole
from imgpipe.storage.flat import FlatFile, in_temporary_file

# The sides of a tile in a plane, and in a volume.
_SIDES = 64, 16
# A tile's key, news and mark. At first its news is only that it is new.
_TILE = np.dtype([("key", np.uint64), ("news", np.uint32), ("is_touched", np.uint32)])
_IS_NEW = 1 << 13


def mapped(file: FlatFile) -> Array:
    """Gives a file's values, whose pages are held only while that array lives."""
    return np.memmap(file.file.stream, file.dtype, "r+", shape=file.shape)


def flood(
    device: ArrayDevice, operation: str, files: list[FlatFile], neighbours: tuple[bool, bool], pixels: int
) -> None:
    """Ends the flood of the first file, with about this many `pixels` in memory. A volume's layers are its channels."""
    tiling = _Tiling(files[0].shape, pixels, is_deep=neighbours[0])
    tiled = list(map(tiling.tiled, files))
    tiles = np.zeros(tiled[0].shape.frames, _TILE)
    tiles["news"] = _IS_NEW
    while waiting := np.count_nonzero(tiles["news"]):
        settings = operation, *neighbours, tiling.counts, tiling.most_tiles
        device.routine("flood tiles", tiles, *map(mapped, tiled), settings=settings)
        device.progress(len(tiles) - int(waiting), len(tiles))
    tiling.copy_back(tiled[0], files[0])


class _Tiling:
    """Cuts files into tiles that overlap by one pixel, and puts them together again.

    Tiles at the far edges are filled up with the greatest value, from which nothing floods.
    """

    def __init__(self, shape: Shape, pixels: int, *, is_deep: bool) -> None:
        lengths = shape.channels if is_deep else 1, shape.height, shape.width
        self._shape, self._sides = shape, tuple(min(length, _SIDES[is_deep]) for length in lengths)
        self._strides = tuple(max(side - 1, 1) for side in self._sides)
        self.counts = tuple(
            max(ceil_div(length - 1, stride), 1) for length, stride in zip(lengths, self._strides, strict=True)
        )
        self.most_tiles = max(pixels // math.prod(self._sides), 1)
        self._layer_tiles = self.counts[0] if is_deep else shape.channels

    def tiled(self, file: FlatFile) -> FlatFile:
        """Gives a temporary copy of a file, in which each tile is a frame."""
        total = math.prod(self._shape[:CHANNEL]) * self._layer_tiles * math.prod(self.counts[1:])
        tiled = in_temporary_file(Shape(total, 1, *self._sides), file.dtype, "nkchw")
        for box, own in self._rows_of_tiles(tiled.shape):
            values, count = file.read(box)[0, 0], box_shape(own).frames
            row = np.full(
                (*self._sides[:2], (count - 1) * self._strides[2] + self._sides[2]),
                np.iinfo(file.dtype).max,
                file.dtype,
            )
            row[tuple(map(slice, values.shape))] = values
            windows = np.lib.stride_tricks.sliding_window_view(row, self._sides[2], 2)[:, :, :: self._strides[2]]
            tiled.write(own, np.moveaxis(windows, 2, 0)[:, None])
        return tiled

    def copy_back(self, tiled: FlatFile, file: FlatFile) -> None:
        """Writes the tiles back to their places in a file of rows."""
        for box, own in self._rows_of_tiles(tiled.shape):
            tiles = tiled.read(own)[:, 0]
            row = np.concatenate([*tiles[:-1, ..., :-1], tiles[-1]], axis=2)
            file.write(box, row[(None, None, *map(slice, box_shape(box)[CHANNEL:]))])

    def _rows_of_tiles(self, tiled: Shape) -> Iterator[tuple[Box, Box]]:
        """Yields each run of tiles side by side as two boxes: in the image, and in the file of tiles."""
        rows = np.ndindex(*self._shape[:CHANNEL], self._layer_tiles, self.counts[1])
        done = 0
        for (*place, z, y), (first, end) in itertools.product(rows, spans(self.counts[2], self.most_tiles)):
            box = tuple(slice(at, at + 1) for at in place)
            each_axis = zip((CHANNEL, Y, X), (z, y, first), (z, y, end - 1), self._strides, self._sides, strict=True)
            for axis, start, last, stride, side in each_axis:
                box += (slice(start * stride, min(last * stride + side, self._shape[axis])),)
            yield box, replaced(whole(tiled), 0, (done, done + end - first))
            done += end - first
