"""Presents the values of other readers along other axes."""

import math
from collections.abc import Sequence

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.types import CHANNEL, FRAME, Array, Box, box_shape, replaced
from imgpipe.storage.boxes import Empty, Reader


class Arranged(Reader):
    """Gives the frames of `inner`, which run along the `old` axes, in the order of the `new` axes.

    Frames repeat along an axis that only `new` has. A C axis that only `old` has becomes the channels.
    """

    def __init__(self, inner: Reader, old: FrameAxes, new: FrameAxes) -> None:
        self._inner, self.dtype, self.grain = inner, inner.dtype, inner.grain
        self.chunking = inner.chunking
        sizes = [size for _, size in old]
        strides = {name: math.prod(sizes[index + 1 :]) for index, (name, size) in enumerate(old) if size > 1}
        self._sizes, self._strides = [size for _, size in new], [strides.get(name, 0) for name, _ in new]
        self._channel_stride = 0 if "c" in dict(new) else strides.get("c", 0)
        channels = dict(old)["c"] if self._channel_stride else inner.shape.channels
        self.shape = inner.shape._replace(frames=math.prod(self._sizes), channels=channels)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = empty(box_shape(box), self.dtype, "nkchw")
        for frame, target in zip(range(box[FRAME].start, box[FRAME].stop), values, strict=True):
            first = int(np.dot(np.unravel_index(frame, self._sizes), self._strides))
            if not self._channel_stride:
                target[...] = self._inner.read(replaced(box, FRAME, (first, first + 1)))[0]
                continue
            for index, channel in enumerate(range(box[CHANNEL].start, box[CHANNEL].stop)):
                own = first + channel * self._channel_stride
                plane = self._inner.read(replaced(replaced(box, FRAME, (own, own + 1)), CHANNEL, (0, 1)))
                target[:, index] = plane[0, :, 0]
        return values


class Merged(Reader):
    """Gives the channels of several readers, one after another."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers, self.dtype, self.grain = readers, readers[0].dtype, readers[0].grain
        self.shape = readers[0].shape.resized(CHANNEL, sum(reader.shape.channels for reader in readers))

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values, start, stop = empty(box_shape(box), self.dtype, "nkchw"), box[CHANNEL].start, box[CHANNEL].stop
        for reader in self._readers:
            low, high = max(start, 0), min(stop, reader.shape.channels)
            if low < high:
                values[:, :, low - start : high - start] = reader.read(replaced(box, CHANNEL, (low, high)))
            start, stop = start - reader.shape.channels, stop - reader.shape.channels
        return values
