"""Makes the columns that say which frame, result and channel a row is about."""

import math
from typing import NamedTuple

import numpy as np

from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.types import CHANNEL, Array
from imgpipe.toolkit import axes
from imgpipe.toolkit.image import Image, join


def with_all_channels(image: Image) -> Image:
    """Gives the image with a C axis and alpha as channels like any other."""
    image = axes.c_as_channels(image)
    return image if image.alpha is None else join([image._replace(alpha=None), image.alpha], CHANNEL)


class Places(NamedTuple):
    """Numbers the planes of an image. Frames that differ only along the `pooled` axes get the same number."""

    frames: FrameAxes
    results: int
    channels: int
    pooled: tuple[str, ...]

    @classmethod
    def of(cls, image: Image, pooled: tuple[str, ...] | None) -> "Places":
        """Makes the places of an image, whose plain frames are the axis "". A `pooled` of None pools all axes."""
        named = tuple(each for each in image.frame_axes if each != ("c", 1))
        frames = named or (("", image.shape.frames),)
        pooled = tuple(name for name, _ in frames) if pooled is None else pooled
        return cls(frames, image.shape.results, image.shape.channels, pooled)

    @property
    def _shown(self) -> dict[str, int]:
        """Gives the title of each column, with how many values it has. T comes before Z, whatever the file's order."""
        sizes = {name: size for name, size in sorted(self.frames) if name not in self.pooled}
        titles = {
            name if name in ("t", "z") else "frame" if name in ("", "q") else f"frame_{name}": size
            for name, size in sizes.items()
        }
        return titles | ({"result": self.results} if self.results > 1 else {}) | {"channel": self.channels}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._shown)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self._shown.values())

    def along(self, name: str, frames: Array) -> Array:
        """Gives the index of each of these frames along one named axis."""
        _, count, inner = axes.sizes_around(self.frames, name)
        return np.asarray(frames // inner % count)

    def numbers(self, frames: range) -> Array:
        """Gives the number of each plane of these frames, in an array with the axes frame, result and channel."""
        number = np.zeros(len(frames), np.int64)
        for name, size in sorted(self.frames):
            if name not in self.pooled:
                number = number * size + self.along(name, np.arange(frames.start, frames.stop))
        planes = self.results * self.channels
        return (number[:, None] * planes + np.arange(planes)).reshape(-1, self.results, self.channels)

    def columns(self, numbers: Array) -> list[Array]:
        """Turns the numbers of planes into a column for each of `names`."""
        return list(np.unravel_index(numbers, self.sizes))

    @property
    def total(self) -> int:
        """Gives how many different numbers the planes have."""
        return math.prod(self.sizes)
