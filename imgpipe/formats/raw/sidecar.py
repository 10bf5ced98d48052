"""Reads and writes the JSON file that describes a raw file beside it. docs/formats.md has its format."""

import os

from imgpipe.formats.shared.base import Output, ReadOptions
from imgpipe.graph.packing import MATRICES, PIXEL_FORMATS, RANGES
from imgpipe.graph.types import type_named
from imgpipe.messages.errors import DataError
from imgpipe.storage.flat import Geometry

VERSION = 3
SUFFIX = ".json"
_FORMAT = "imgpipe-raw"
_CLASSES = "classes"
_WORDS = {"layout": ("hwc", "chw"), "endian": ("little", "big")}


def path_of(path: str) -> str:
    return path + SUFFIX


def exists(path: str) -> bool:
    """Tells whether the file at `path` has a sidecar of ours. Other programs also put JSON beside raw files."""
    # Most files have none, and `access` says so without an exception.
    if not (os.access(path_of(path), os.F_OK) and os.path.isfile(path_of(path))):
        return False
    with open(path_of(path), "rb") as file:
        return _FORMAT.encode() in file.read(4096)


def text(geometry: Geometry, output: Output) -> bytes:
    """Gives the text of the sidecar that describes a raw file."""
    import json

    shape, narrow, packing = geometry.shape, output.pixel_type, output.packing
    facts = {
        "format": _FORMAT,
        "version": VERSION,
        "width": shape.width,
        "height": shape.height,
        "channels": shape.channels,
        "frames": shape.frames,
        "dtype": (narrow or geometry.dtype).name,
        "layout": "hwc" if geometry.layout.endswith("c") or shape.channels == 1 else "chw",
        "endian": "big" if geometry.dtype.byteorder == ">" else "little",
    }
    if output.metadata.has_classes:
        facts["content"] = _CLASSES
    if packing:
        facts |= {"pix_fmt": packing.name} | ({"yuv": packing.matrix} if packing.format.is_yuv else {})
    if packing and packing.format.is_yuv and packing.has_full_range != (packing.matrix == "jpeg"):
        facts["range"] = "full" if packing.has_full_range else "limited"
    return json.dumps(facts, indent=1).encode() + b"\n"


def read(path: str, given: ReadOptions) -> tuple[ReadOptions, bool]:
    """Gives what the sidecar of `path` says where no option was given, and whether the values are classes."""
    import json

    name = path_of(path)
    try:
        with open(name, "rb") as file:
            facts = json.loads(file.read(1 << 16))
        if facts["version"] > VERSION:
            raise DataError(f"its sidecar {name} has version {facts['version']}; upgrade imgpipe, or give --size")
        width, height, channels, frames = counts = [facts[key] for key in ("width", "height", "channels", "frames")]
        if not all(type(n) is int and n > 0 for n in counts) or any(facts[key] not in _WORDS[key] for key in _WORDS):
            raise ValueError
        if facts.get("pix_fmt", "gray") not in PIXEL_FORMATS or facts.get("yuv", "jpeg") not in MATRICES:
            raise ValueError
        if facts.get("range", "full") not in RANGES:
            raise ValueError
        if (dtype := type_named(str(facts["dtype"]))) is None:
            raise ValueError
    except DataError:
        raise
    except (ValueError, KeyError, TypeError):
        raise DataError(f"its sidecar {name} is damaged; remove it and give --size") from None
    stated = ReadOptions((width, height), dtype, channels, facts["layout"], facts["endian"], frames=frames)
    stated = stated._replace(pix_fmt=facts.get("pix_fmt"), yuv=facts.get("yuv"), range=facts.get("range"))
    options = stated._replace(**{key: value for key, value in given._asdict().items() if value is not None})
    return options, facts.get("content") == _CLASSES
