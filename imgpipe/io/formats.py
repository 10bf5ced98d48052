"""The file formats: how to recognise each, and what it can hold."""

import os
import re
from typing import NamedTuple

from imgpipe.graph.types import PIXEL_TYPES, DType, Shape


class Format(NamedTuple):
    """The first extension is the usual one. None means no restriction."""

    name: str
    extensions: tuple[str, ...]
    signature: bytes | None = None
    picture: bool = False
    types: tuple[str, ...] | None = None
    channels: tuple[int, ...] | None = None
    frames: bool = True
    side: int | None = None

    def objection(self, shape: Shape, dtype: DType) -> str | None:
        """Why one result of this shape and type cannot be written, with the remedy."""
        title = self.name.upper()
        if self.types is not None and dtype.name not in self.types:
            return (
                f"{title} cannot hold {dtype.name}; end with clamp (saturates) or normalize (stretches) for uint8, "
                "or write .tiff or .npy (see --format)"
            )
        if self.channels is not None and shape.channels not in self.channels:
            remedies = ["use --alpha drop"] * (shape.channels in (2, 4) and shape.channels - 1 in self.channels)
            remedies += ["use --split"] * (1 in self.channels) + ["write .tiff or .npy"]
            return f"{title} cannot hold {shape.channels} channel{'s' * (shape.channels > 1)}; {', or '.join(remedies)}"
        if shape.frames > 1 and not self.frames:
            return f"{title} cannot hold {shape.frames} frames; write .png, .tiff or .npy"
        if self.side is not None and max(shape.height, shape.width) > self.side:
            return f"{title} cannot hold a side over {self.side} pixels; write .tiff or .npy"
        return None


_BYTE, _WORD = ("uint8",), ("uint8", "uint16")
_RAW_EXTENSIONS = ("bin", "raw", "dat", "gray", "grey", "rgb", "rgba", "yuv", "y", "u8", "u16", "f32")

RAW = Format("raw", _RAW_EXTENSIONS, types=PIXEL_TYPES)
NPY = Format("npy", ("npy",), rb"\x93NUMPY")
TEXT = Format("txt", ("txt", "tsv"), types=PIXEL_TYPES, channels=(1,), frames=False)
CSV = TEXT._replace(name="csv", extensions=("csv",))
PNG = Format("png", ("png", "apng"), rb"\x89PNG\r\n\x1a\n", True, _WORD, (1, 2, 3, 4), side=2**31 - 1)
TIFF = Format("tiff", ("tiff", "tif"), rb"II[*+]\0|MM\0[*+]", True, PIXEL_TYPES)
JPEG = Format(
    "jpeg",
    ("jpg", "jpeg", "jpe", "jfif"),
    rb"\xff\xd8\xff[\xc0-\xc4\xdb\xe0-\xef\xfe][\0-\xfe]",
    True,
    _BYTE,
    (1, 3),
    False,
    65500,
)
BMP = Format(
    "bmp", ("bmp", "dib"), rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0", True, _BYTE, (1, 3), False, 2**31 - 1
)
PNM = Format(
    "pnm",
    ("pnm", "pgm", "ppm", "pam", "pbm", "pfm"),
    rb"P[1-6Ff]\s+(#[ -~\t\r\n]{4}|#\s|\d+\s+[\d#])|P7\s+[A-Z#]",
    True,
    (*_WORD, "float32"),
    (1, 2, 3, 4),
    False,
)
WEBP = Format("webp", ("webp",), rb"RIFF....WEBP", True, _BYTE, (3, 4), side=16383)
GIF = Format("gif", ("gif",), rb"GIF8[79]a", True, _BYTE, (1,), False, 65535)

FORMATS = (RAW, NPY, TEXT, CSV, PNG, TIFF, JPEG, BMP, PNM, WEBP, GIF)
BY_NAME = {name: each for each in FORMATS for name in (each.name, *each.extensions)}
SIGNATURE_BYTES = 32

# The members of the PNM family that an extension names.
_NARROWER = {
    "pgm": PNM._replace(name="pgm", types=_WORD, channels=(1,)),
    "ppm": PNM._replace(name="ppm", types=_WORD, channels=(3,)),
    "pfm": PNM._replace(name="pfm", types=("float32",), channels=(1, 3)),
    "pam": PNM._replace(name="pam", types=_WORD),
}
# The first bytes of the signatures: most raw files are told apart without compiling a pattern.
_FIRST_BYTES = (b"\x93N", b"\x89P", b"II", b"MM", b"\xff\xd8", b"BM", b"P", b"RI", b"GI")


def extension(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def recognise(head: bytes) -> Format | None:
    if not head.startswith(_FIRST_BYTES):
        return None
    return next((each for each in FORMATS if each.signature and re.match(each.signature, head, re.S)), None)


def objection(ext: str, shape: Shape, dtype: DType) -> str | None:
    if ext == "pbm":
        return "PBM holds only one bit a pixel; write .pgm"
    return _NARROWER.get(ext, BY_NAME[ext]).objection(shape, dtype)
