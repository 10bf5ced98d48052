"""Statistics of one input."""

import math
from typing import Any

import numpy as np

from imgpipe.formats.base import Input
from imgpipe.graph.types import Shape
from imgpipe.storage.boxes import boxes


def json_number(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def describe_input(source: Input) -> dict[str, Any]:
    shape = source.values.shape
    channels: list[dict[str, Any]] = [
        {"min": None, "max": None, "mean": None, "nan": 0, "inf": 0} for _ in range(shape.channels)
    ]
    totals = [0.0] * shape.channels
    for box in boxes(shape):
        for index, plane in enumerate(np.moveaxis(source.values.read(box).real, 2, 0)):
            facts = channels[index]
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
    for facts, total in zip(channels, totals, strict=True):
        if count := shape.size // shape.channels - facts["nan"] - facts["inf"]:
            facts["mean"] = json_number(total / count)
    return {
        "format": source.format.name,
        **shape_facts(shape),
        "dtype": (source.pixel_type or source.values.dtype).name,
        "alpha": source.has_alpha,
        "stats": channels,
    }


def shape_facts(shape: Shape) -> dict[str, Any]:
    counts = {"frames": shape.frames, "height": shape.height, "width": shape.width, "channels": shape.channels}
    return {"shape": list(counts.values()), **counts}
