"""Statistics of one input."""

import math
from typing import Any

import numpy as np

from imgpipe.formats.axes import c_as_channels
from imgpipe.formats.base import Input
from imgpipe.graph.types import CHANNEL, Shape, replaced
from imgpipe.storage.scans import for_boxes, scanned

_SHOWN = ("axes", "steps", "channel_names", "nodata")


def json_number(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def describe_input(source: Input) -> dict[str, Any]:
    known, source = source.metadata, c_as_channels(source)
    shape = source.values.shape
    channels: list[dict[str, Any]] = [
        {"min": None, "max": None, "mean": None, "nan": 0, "inf": 0} for _ in range(shape.channels)
    ]
    totals, missing = [0.0] * shape.channels, [0] * shape.channels
    mask = for_boxes(mask) if (mask := source.validity()) else None
    for box, values in scanned(source.values):
        is_valid = (
            np.broadcast_to(mask.read(replaced(box, CHANNEL, (0, mask.shape.channels))), values.shape) if mask else None
        )
        for index, plane in enumerate(np.moveaxis(values.real, 2, 0)):
            facts = channels[index]
            if is_valid is not None:
                missing[index] += plane.size - (plane := plane[is_valid[:, :, index] != 0]).size
            if plane.dtype.kind == "f":
                facts["nan"] += int(np.isnan(plane).sum())
                facts["inf"] += int(np.isinf(plane).sum())
                plane = plane[np.isfinite(plane)]
            if plane.size:
                ends = [
                    plane.min().item(),
                    plane.max().item(),
                    *(facts[key] for key in ("min", "max") if facts[key] is not None),
                ]
                facts["min"], facts["max"] = min(ends), max(ends)
                with np.errstate(all="ignore"):
                    totals[index] += float(plane.sum(dtype=np.float64))
    for facts, total, absent in zip(channels, totals, missing, strict=True):
        if count := shape.size // shape.channels - facts["nan"] - facts["inf"] - absent:
            facts["mean"] = json_number(total / count)
    return {
        "format": source.format.name,
        **shape_facts(shape),
        "dtype": (source.pixel_type or source.values.dtype).name,
        "alpha": source.has_alpha,
        "axes": dict(known.axes),
        "steps": {axis: step._asdict() for axis, step in known.steps},
        "channel_names": list(known.channel_names),
        "nodata": None if known.nodata is None else json_number(known.nodata),
        "metadata": [
            *(words for name, words in known.described().items() if name not in _SHOWN),
            *known.uncarried,
            *(["mask"] if source.mask else []),
        ],
        "stats": channels,
    }


def shape_facts(shape: Shape) -> dict[str, Any]:
    counts = {"frames": shape.frames, "height": shape.height, "width": shape.width, "channels": shape.channels}
    return {"shape": list(counts.values()), **counts}
