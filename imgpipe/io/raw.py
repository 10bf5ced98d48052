"""Headerless pixels: the options that describe them, the readings that fit a length, and sidecar files."""

import math
import os
from typing import Any, NamedTuple

import numpy as np

from imgpipe.errors import DataError, UsageError
from imgpipe.graph import build
from imgpipe.graph.types import PIXEL_TYPES, UINT8, DType, Shape
from imgpipe.io.stored import Geometry

ALL_FRAMES = 0
SIDECAR_VERSION = 1
_SIDECAR_FORMAT = "imgpipe-raw"
_USUAL_SIZES = [
    (320, 240), (352, 288), (640, 360), (640, 480), (720, 480), (720, 576), (800, 600), (1024, 768), (1280, 720),
    (1280, 960), (1280, 1024), (1600, 1200), (1920, 1080), (1920, 1200), (2048, 1536), (2448, 2048), (2560, 1440),
    (2592, 1944), (3280, 2464), (3840, 2160), (4056, 3040), (4096, 2160), (7680, 4320),
]  # fmt: skip


class RawOptions(NamedTuple):
    """None is an option that was not given."""

    size: tuple[int, int] | None = None
    dtype: DType | None = None
    channels: int | None = None
    layout: str | None = None
    endian: str | None = None
    offset: int | None = None
    pitch: int | None = None
    frames: int | None = None

    def geometry(self, frames: int = 1) -> Geometry:
        assert self.size is not None
        dtype = (self.dtype or UINT8).newbyteorder(">" if self.endian == "big" else "<")
        shape = build.checked(Shape(frames, 1, self.channels or 1, self.size[1], self.size[0]))
        layout = "nchw" if self.layout in ("chw", "nchw") else "nhwc"
        row = shape.width * dtype.itemsize * (shape.channels if layout == "nhwc" else 1)
        if self.pitch is not None and self.pitch < row:
            raise UsageError(f"--pitch {self.pitch} is less than a row's {row} bytes; it counts bytes, not pixels")
        return Geometry.of(shape, dtype, layout, self.offset or 0, self.pitch)

    @property
    def frame_bytes(self) -> int:
        return self.geometry().end - (self.offset or 0)

    def fitted(self, length: int) -> Geometry:
        """The geometry of a file of this length, which has to match."""
        frames = 1 if self.frames is None else self.frames
        geometry = self.geometry(frames or max((length - (self.offset or 0)) // self.frame_bytes, 1))
        if geometry.end != length:
            raise DataError(self.mismatch(geometry, length))
        return geometry

    def mismatch(self, geometry: Geometry, length: int) -> str:
        readings = self._readings(geometry, length)
        remedy = f"these would fit: {', '.join(readings)}" if readings else "check the size"
        remedy += "; or the file is cut short" * (length < geometry.end)
        return f"has {length} bytes, but {geometry.shape} {geometry.dtype.name} needs {geometry.end}\n{remedy}"

    def _readings(self, geometry: Geometry, length: int) -> list[str]:
        shape, body = geometry.shape, length - geometry.offset
        if body <= 0:
            return []
        changes: list[dict[str, Any]] = [
            {"dtype": np.dtype(name)} for name in ("uint8", "uint16", "float32", "float64")
        ]
        changes += [*({"channels": count} for count in (1, 2, 3, 4)), {"dtype": np.dtype("uint16"), "channels": 3}]
        readings = [
            " ".join(f"--{name} {value}" for name, value in change.items())
            for change in changes
            if self.pitch is None and self._replace(**change).geometry(shape.frames).end == length
        ]
        if body % self.frame_bytes == 0:
            readings.append(f"--frames {body // self.frame_bytes}")
        pixels, rest = divmod(body, shape.frames * shape.channels * geometry.dtype.itemsize)
        if self.pitch is None and not rest:
            sizes = [(shape.width, pixels // shape.width), (pixels // shape.height, shape.height)]
            fitting = [size for size in sizes if math.prod(size) == pixels] or likely_sizes(pixels)[:1]
            readings += [f"--size {width}x{height}" for width, height in dict.fromkeys(fitting)]
        if length > geometry.end:
            rows = (geometry.end - geometry.offset) // geometry.strides[3]
            if body % rows == 0 and body < 2 * (geometry.end - geometry.offset) and rows > 1:
                readings.append(f"--pitch {body // rows}")
            readings.append(f"--offset {length - geometry.end + geometry.offset}")
        return readings


def likely_sizes(pixels: int) -> list[tuple[int, int]]:
    """Widths and heights with this product and a usual aspect, the likeliest first."""
    root = math.isqrt(pixels)
    sizes = [
        (pixels // height, height) for height in range(root, max(root // 2, root - 100_000), -1) if pixels % height == 0
    ]
    return sorted(sizes, key=size_rarity)


def size_rarity(size: tuple[int, int]) -> int:
    if size in _USUAL_SIZES or size[0] == size[1]:
        return 0
    return 1 if any(size[0] * down == size[1] * across for across, down in ((4, 3), (3, 2), (16, 9), (2, 1))) else 2


def sidecar_path(path: str) -> str:
    return path + ".json"


def sidecar_text(geometry: Geometry) -> bytes:
    import json

    shape = geometry.shape
    facts = {
        "format": _SIDECAR_FORMAT,
        "version": SIDECAR_VERSION,
        "width": shape.width,
        "height": shape.height,
        "channels": shape.channels,
        "frames": shape.frames,
        "dtype": geometry.dtype.name,
        "layout": "hwc" if geometry.layout.endswith("c") or shape.channels == 1 else "chw",
        "endian": "big" if geometry.dtype.byteorder == ">" else "little",
    }
    return json.dumps(facts, indent=1).encode() + b"\n"


def has_sidecar(path: str) -> bool:
    """Other programs also put JSON beside raw files."""
    if not os.path.isfile(sidecar_path(path)):
        return False
    with open(sidecar_path(path), "rb") as file:
        return _SIDECAR_FORMAT.encode() in file.read(4096)


def read_sidecar(path: str, given: RawOptions) -> RawOptions:
    """What the sidecar of `path` says, where no option was given."""
    import json

    name = sidecar_path(path)
    try:
        with open(name, "rb") as file:
            facts = json.loads(file.read(1 << 16))
        newer = facts["version"] > SIDECAR_VERSION
        if not newer:
            counts = [facts[key] for key in ("width", "height", "channels", "frames")]
            words = [
                (facts["dtype"], PIXEL_TYPES),
                (facts["layout"], ("hwc", "chw")),
                (facts["endian"], ("little", "big")),
            ]
            if not all(type(n) is int and n > 0 for n in counts) or any(word not in known for word, known in words):
                raise ValueError
    except (ValueError, KeyError, TypeError):
        raise DataError(f"its sidecar {name} is damaged; remove it and give --size") from None
    if newer:
        raise DataError(f"its sidecar {name} has version {facts['version']}; upgrade imgpipe, or give --size")
    width, height, channels, frames = counts
    stated = RawOptions(
        (width, height), np.dtype(facts["dtype"]), channels, facts["layout"], facts["endian"], frames=frames
    )
    return stated._replace(**{key: value for key, value in given._asdict().items() if value is not None})
