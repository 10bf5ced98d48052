"""Writes PNG and APNG. No library writes 16-bit colour, animation and a colour profile together."""

import itertools
import struct
import zlib

import numpy as np

from imgpipe.formats.png.chunks import METRES_AN_INCH, SIGNATURE, chunk
from imgpipe.formats.png.deflate import deflated
from imgpipe.formats.shared import photoshop
from imgpipe.formats.shared.colours import palette_bytes
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.palettes import PNG_CLASSES
from imgpipe.formats.shared.picture import Picture

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_PALETTE = 3
_CHUNK_BYTES = 1 << 30
_LONGEST_DELAY = 65535


def write_png(picture: Picture, compression: int | None, threads: int, significant_bits: int = 0) -> bytes:
    """Gives the file. `significant_bits` is the depth that its pixels were scaled up from, if they were."""
    pixels, metadata = picture.pixels, picture.metadata
    count, height, width, channels = pixels.shape
    pixels, bits = (np.packbits(pixels, 2), 1) if pixels.dtype.kind == "b" else (pixels, 8 * pixels.itemsize)
    colour_type = _PALETTE if metadata.palette else _COLOUR_TYPES[channels]
    pieces = [SIGNATURE, *chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, bits, colour_type))]
    if 0 < significant_bits < bits:
        pieces += chunk(b"sBIT", bytes([significant_bits] * channels))
    pieces += _descriptions(metadata)
    if count > 1:
        pieces += chunk(b"acTL", struct.pack(">II", count, metadata.plays))
    sequence = itertools.count()
    for index, frame in enumerate(pixels):
        if count > 1:
            delay = _delay(metadata.durations[index])
            pieces += chunk(b"fcTL", struct.pack(">III8xHHxx", next(sequence), width, height, *delay))
        for piece in _short_enough(deflated(frame, compression, threads)):
            pieces += chunk(b"fdAT", struct.pack(">I", next(sequence)) + piece) if index else chunk(b"IDAT", piece)
    return b"".join([*pieces, *chunk(b"IEND", b"")])


def _delay(milliseconds: float) -> tuple[int, int]:
    """Gives a duration as a fraction of a second, in two numbers of 16 bits."""
    unit = 1000 if milliseconds <= _LONGEST_DELAY else 1
    return min(round(milliseconds * unit / 1000), _LONGEST_DELAY), unit


def _descriptions(metadata: Metadata) -> list[bytes | memoryview]:
    """Gives the chunks that come before the pixels."""
    pieces: list[bytes | memoryview] = []
    if metadata.has_classes:
        pieces += chunk(PNG_CLASSES, b"")
    if metadata.icc:
        pieces += chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc))
    for kind, content in (*metadata.colour_chunks, *metadata.texts):
        pieces += chunk(kind, content)
    if metadata.palette:
        entries = palette_bytes(metadata.palette)
        pieces += chunk(b"PLTE", entries[:, :3].tobytes())
        pieces += chunk(b"tRNS", alphas) if (alphas := entries[:, 3].tobytes().rstrip(b"\xff")) else []
    if metadata.exif:
        pieces += chunk(b"eXIf", metadata.exif)
    if metadata.xmp:
        pieces += chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + metadata.xmp)
    if metadata.iptc:
        iptc = photoshop.wrapped(metadata.iptc)
        pieces += chunk(b"tEXt", f"Raw profile type iptc\0\niptc\n{len(iptc):8}\n{iptc.hex(chr(10), -36)}\n".encode())
    if metadata.dpi:
        pieces += chunk(b"pHYs", struct.pack(">IIB", *(round(dpi / METRES_AN_INCH) for dpi in metadata.dpi), 1))
    return pieces


def _short_enough(pieces: list[bytes]) -> list[bytes]:
    """Cuts pieces so that each fits in one chunk."""
    return [piece[start : start + _CHUNK_BYTES] for piece in pieces for start in range(0, len(piece), _CHUNK_BYTES)]
