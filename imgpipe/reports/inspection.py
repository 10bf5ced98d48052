"""Gathers the facts and statistics of one input, for `info`."""

import math
from typing import Any

import numpy as np

from imgpipe.formats.shared.axes import c_as_channels
from imgpipe.formats.shared.base import Input
from imgpipe.graph.types import CHANNEL, Array, Narrow, Shape, replaced
from imgpipe.pipeline.unpacked import pixels_of
from imgpipe.storage.scans import for_boxes, scanned

_SHOWN = ("axes", "spacings", "channel_names", "nodata")


def json_number(value: Any) -> Any:
    """Gives a number as JSON can hold it: NaN and the infinities become text."""
    return value if math.isfinite(value) else str(value)


def counted_pixels(source: Input) -> Input:
    """Waits for all frames of an input, and gives it with its pixels unpacked."""
    values = source.values.counted()
    if values.trouble:
        raise values.trouble
    narrow = source.type if isinstance(source.type, Narrow) else None
    return pixels_of(source._replace(values=values, pixel_type=narrow))


class _Channel:
    """Gathers the statistics of one channel so far. NaN and infinities are only counted."""

    def __init__(self) -> None:
        self._ends: list[float] = []
        self._count = self._nans = self._infinities = 0
        self._total = 0.0

    def add(self, values: Array) -> None:
        if values.dtype.kind == "f":
            self._nans += int(np.isnan(values).sum())
            self._infinities += int(np.isinf(values).sum())
            values = values[np.isfinite(values)]
        if values.size:
            ends = [values.min().item(), values.max().item(), *self._ends]
            self._ends = [min(ends), max(ends)]
            self._count += values.size
            with np.errstate(all="ignore"):
                self._total += float(values.sum(dtype=np.float64))

    def facts(self) -> dict[str, Any]:
        least, greatest = self._ends or (None, None)
        mean = json_number(self._total / self._count) if self._count else None
        return {"min": least, "max": greatest, "mean": mean, "nan": self._nans, "inf": self._infinities}


def _statistics(source: Input) -> list[dict[str, Any]]:
    """Gives each channel's range, mean, and counts of NaN and infinities. Missing pixels are left out."""
    channels = [_Channel() for _ in range(source.values.shape.channels)]
    mask = for_boxes(mask) if (mask := source.validity()) else None
    for box, values in scanned(source.values):
        if mask:
            is_valid = np.broadcast_to(mask.read(replaced(box, CHANNEL, (0, mask.shape.channels))) != 0, values.shape)
        for index, plane in enumerate(np.moveaxis(values.real, CHANNEL, 0)):
            channels[index].add(plane[is_valid[:, :, index]] if mask else plane)
    return [channel.facts() for channel in channels]


def describe_input(source: Input, *, with_statistics: bool) -> dict[str, Any]:
    """Gives the facts that `info --json` prints. Only the statistics read the pixels."""
    metadata, source = source.metadata, c_as_channels(source)
    shape = source.values.shape
    return {
        "format": source.format.name,
        **shape_facts(shape),
        "dtype": (source.pixel_type or source.values.dtype).name,
        "alpha": source.has_alpha,
        "classes": metadata.has_classes,
        "axes": dict(metadata.axes),
        "steps": {axis: spacing._asdict() for axis, spacing in metadata.spacings},
        "dpi": metadata.dpi and [float(each) for each in metadata.dpi if math.isfinite(each)],
        "channel_names": list(metadata.channel_names),
        "nodata": None if metadata.nodata is None else json_number(metadata.nodata),
        "metadata": [
            *(words for name, words in metadata.described().items() if name not in _SHOWN),
            *metadata.uncarried,
            *(["mask"] if source.mask else []),
        ],
        **({"stats": _statistics(source)} if with_statistics else {}),
    }


def shape_facts(shape: Shape) -> dict[str, Any]:
    """Gives a shape for JSON: as a list, and with each size under its name."""
    counts = {"frames": shape.frames, "height": shape.height, "width": shape.width, "channels": shape.channels}
    return {"shape": list(counts.values()), **counts}
