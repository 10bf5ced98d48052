"""Statistics of one input, and likely shapes for raw bytes."""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpipe.graph.regions import Box, narrowed, spans, whole
from imgpipe.graph.types import FRAME, Array, Shape, X, Y
from imgpipe.io import raw
from imgpipe.io.inputs import Input
from imgpipe.io.pipes import Pipe
from imgpipe.io.stored import Values, load

_CHUNK_VALUES = 1 << 20
_READINGS = (("uint8", 1), ("uint8", 3), ("uint16", 1), ("uint8", 4), ("float32", 1), ("uint16", 3))


def boxes(shape: Shape) -> Iterator[Box]:
    """Small boxes that cover `shape`, in the order of frames, rows and columns."""
    pixels = max(_CHUNK_VALUES // shape.channels, 1)
    for frames in spans(shape.frames, max(pixels // (shape.height * shape.width), 1)):
        for rows in spans(shape.height, max(pixels // shape.width, 1)):
            for columns in spans(shape.width, pixels):
                yield narrowed(narrowed(narrowed(whole(shape), FRAME, frames), Y, rows), X, columns)


def held_values(source: Input) -> Values:
    assert not isinstance(source.values, Pipe)
    return source.values


def json_number(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def describe_input(source: Input) -> dict[str, Any]:
    shape = source.shape
    channels: list[dict[str, Any]] = [
        {"min": None, "max": None, "mean": None, "nan": 0, "inf": 0} for _ in range(shape.channels)
    ]
    totals = [0.0] * shape.channels
    for box in boxes(shape):
        for index, plane in enumerate(np.moveaxis(load(held_values(source), box).real, 2, 0)):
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
        "dtype": source.dtype.name,
        "alpha": source.has_alpha,
        "stats": channels,
    }


def shape_facts(shape: Shape) -> dict[str, Any]:
    counts = {"frames": shape.frames, "height": shape.height, "width": shape.width, "channels": shape.channels}
    return {"shape": list(counts.values()), **counts}


def likely_shapes(path: str) -> list[dict[str, Any]]:
    """Readings that fit the length. In the right one, a pixel resembles the one below it."""
    length = os.path.getsize(path)
    with open(path, "rb") as file:
        file.seek(max(length // 2 - _CHUNK_VALUES // 2, 0))
        sample = np.frombuffer(file.read(_CHUNK_VALUES), np.uint8).astype(np.int16)
    found = []
    for rank, (dtype, channels) in enumerate(_READINGS):
        pixel = np.dtype(dtype).itemsize * channels
        sizes = raw.likely_sizes(length // pixel)[:24] if length % pixel == 0 else []
        for width, height in dict.fromkeys([*sizes, *(size[::-1] for size in sizes)]):
            roughness = _roughness(sample, width * pixel) + _roughness(sample, pixel)
            score = (roughness + 0.01) * (1 + 0.03 * raw.size_rarity((width, height)) + 0.002 * rank)
            found.append((score, {"width": width, "height": height, "dtype": dtype, "channels": channels}))
    return [reading for _, reading in sorted(found, key=lambda pair: pair[0])[:6]]


def _roughness(sample: Array, distance: int) -> float:
    return float(np.abs(sample[distance:] - sample[:-distance]).mean()) if distance < len(sample) else 255
