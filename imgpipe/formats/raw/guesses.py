"""Guesses at what raw bytes are, from their length and from how they look."""

import math
import os
from typing import Any

import numpy as np

from imgpipe.graph.types import FRAME, Array, Y
from imgpipe.storage.flat import Geometry

_USUAL_SIZES = [
    (320, 240), (352, 288), (640, 360), (640, 480), (720, 480), (720, 576), (800, 600), (1024, 768), (1280, 720),
    (1280, 960), (1280, 1024), (1600, 1200), (1920, 1080), (1920, 1200), (2048, 1536), (2448, 2048), (2560, 1440),
    (2592, 1944), (3280, 2464), (3840, 2160), (4056, 3040), (4096, 2160), (7680, 4320),
]  # fmt: skip
_USUAL_ASPECTS = ((4, 3), (3, 2), (16, 9), (2, 1))
_USUAL_PIXELS = (("uint8", 1), ("uint8", 3), ("uint16", 1), ("uint8", 4), ("float32", 1), ("uint16", 3))
_PACKED = {1.25: "--pix-fmt raw10", 1.5: "--pix-fmt raw12, mono12p, nv12 or yuv420p", 1.75: "--pix-fmt raw14"}
_SAMPLE_BYTES = 1 << 20


def remedy(stated: Geometry, pitched: bool, length: int) -> str:
    """Advises on a file that does not have the length that `stated` needs."""
    per_pixel = (length - stated.offset) / (stated.shape.size // stated.shape.channels)
    readings = _readings(stated, pitched, length)
    advice = f"these would fit: {', '.join(readings)}" if readings else "check the size"
    if per_pixel in _PACKED:
        return f"{per_pixel} bytes a pixel suggests {_PACKED[per_pixel]}; or {advice}"
    return f"{advice}; or the file is cut short" if length < stated.end else advice


def _readings(stated: Geometry, pitched: bool, length: int) -> list[str]:
    """Lists options, such as "--frames 3", with each of which a file of this length would fit."""
    shape, item = stated.shape, stated.dtype.itemsize
    body, needed = length - stated.offset, stated.end - stated.offset
    if body <= 0:
        return []
    pixel_bytes = {
        f"--dtype {name}": np.dtype(name).itemsize * shape.channels
        for name in ("uint8", "uint16", "float32", "float64")
    }
    pixel_bytes |= {f"--channels {count}": item * count for count in (1, 2, 3, 4)} | {"--dtype uint16 --channels 3": 6}
    readings = [
        text for text, size in pixel_bytes.items() if not pitched and size * shape.size == body * shape.channels
    ]
    if body % stated.strides[FRAME] == 0:
        readings.append(f"--frames {body // stated.strides[FRAME]}")
    pixels, rest = divmod(body, shape.frames * shape.channels * item)
    if not pitched and not rest:
        sizes = [(shape.width, pixels // shape.width), (pixels // shape.height, shape.height)]
        fitting = [size for size in sizes if math.prod(size) == pixels] or _likely_sizes(pixels)[:1]
        readings += [f"--size {width}x{height}" for width, height in dict.fromkeys(fitting)]
    if body > needed:
        rows = needed // stated.strides[Y]
        if body % rows == 0 and body < 2 * needed and rows > 1:
            readings.append(f"--pitch {body // rows}")
        readings.append(f"--offset {length - needed}")
    return readings


def _likely_sizes(pixels: int) -> list[tuple[int, int]]:
    """Gives widths and heights with this product and a usual aspect, the likeliest first."""
    root = math.isqrt(pixels)
    heights = range(root, max(root // 2, root - 100_000), -1)
    return sorted(((pixels // height, height) for height in heights if pixels % height == 0), key=_rarity)


def _rarity(size: tuple[int, int]) -> int:
    """Ranks a width and height: 0 for a usual size or a square, 1 for a usual aspect, and 2 for any other."""
    if size in _USUAL_SIZES or size[0] == size[1]:
        return 0
    return 1 if any(size[0] * down == size[1] * across for across, down in _USUAL_ASPECTS) else 2


def likely_shapes(path: str) -> list[dict[str, Any]]:
    """Gives up to six sizes and types that fit a file's length, the likeliest first.

    In the right one, a pixel resembles those below it and beside it.
    """
    length = os.path.getsize(path)
    with open(path, "rb") as file:
        file.seek(max(length - _SAMPLE_BYTES, 0) // 2)
        sample = np.frombuffer(file.read(_SAMPLE_BYTES), np.uint8).astype(np.int16)
    found = []
    for rank, (dtype, channels) in enumerate(_USUAL_PIXELS):
        pixel = np.dtype(dtype).itemsize * channels
        sizes = _likely_sizes(length // pixel)[:24] if length % pixel == 0 else []
        for width, height in dict.fromkeys([*sizes, *(size[::-1] for size in sizes)]):
            # In a Bayer mosaic the like neighbour is the next but one. Such a reading wins its tie with 4 channels.
            strides = (1, 2) if channels == 1 and width % 2 == height % 2 == 0 else (1,)
            roughness = min(_roughness(sample, n * width * pixel) + _roughness(sample, n * pixel) for n in strides)
            score = (roughness + 0.01) * (1 + 0.03 * _rarity((width, height)) + 0.002 * rank)
            found.append((score, {"width": width, "height": height, "dtype": dtype, "channels": channels}))
    return [reading for _, reading in sorted(found, key=lambda pair: pair[0])[:6]]


def _roughness(sample: Array, distance: int) -> float:
    """Gives the mean difference between bytes that lie this far apart."""
    return float(np.abs(sample[distance:] - sample[:-distance]).mean()) if distance < len(sample) else 255
