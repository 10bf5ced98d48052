"""Reads what a JPEG says before its pixels.

Files from one source mostly differ only in their size, so the rest is parsed once and shared.
"""

import functools
import io
import struct
from typing import Any, NamedTuple

import numpy as np

from imgpipe.formats.jpeg import segments
from imgpipe.formats.shared import photoshop, pillow, qualities
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import note_left_out
from imgpipe.messages import notes
from imgpipe.messages.errors import counted

# The start of a frame's segment: its bits, its height and its width.
_SIZE = struct.Struct(">BHH")


class Header(NamedTuple):
    """Holds all that a JPEG's header says, except the picture's size."""

    bits: int
    layers: int
    """The number of channels that the file stores."""
    metadata: Metadata
    orientation: int
    inks: bytes | None
    """The profile of a CMYK picture."""
    has_extras: bool
    """Whether what follows the picture belongs to it, as a gain map does."""
    stores_rgb: bool
    """Whether the file stores RGB in place of YCbCr, which not every decoder notices."""
    units: dict[int, int]
    """The factors by which decoding can shrink the picture, as in `Smaller.units`."""

    @property
    def is_cmyk(self) -> bool:
        return self.layers == 4


def header_of(data: memoryview, markers: list[tuple[int, int]]) -> tuple[Header, int, int]:
    """Gives a file's header, its height and its width."""
    kept, bits, height, width = bytearray(segments.START_OF_IMAGE), 8, 0, 0
    for kind, at in markers:
        start = len(kept)
        if kind != segments.HUFFMAN_TABLES:
            kept += data[at : segments.after(data, at)]
        if kind in segments.FRAMES and len(kept) >= start + segments.BITS_IN_FRAME + _SIZE.size:
            bits, height, width = _SIZE.unpack_from(kept, start + segments.BITS_IN_FRAME)
            # Pillow reads no deeper file's header.
            _SIZE.pack_into(kept, start + segments.BITS_IN_FRAME, 8 if 8 < bits <= 16 else bits, 1, 1)
        if kind == segments.SCAN:
            break
    header, found = _parsed(bytes(kept), bits)
    if not (height and width):
        raise ValueError("it has no size")
    notes.repeat(found)
    return header, height, width


@functools.lru_cache(maxsize=8)
def _parsed(sizeless: bytes, bits: int) -> tuple[Header, list[notes.Note]]:
    """Parses a header whose size has been set to 1x1. It also gives the notes, which each such file has to repeat."""
    with notes.gathered() as noted, opened(memoryview(sizeless)) as image:
        info, is_cmyk = image.info, image.mode == "CMYK"
        if "mp" in info:
            _note_further_pictures(image)
        metadata = Metadata(
            icc=None if is_cmyk else info.get("icc_profile"),
            dpi=info.get("dpi"),
            iptc=info.get("photoshop", {}).get(photoshop.IPTC),
            maximum=2**bits - 1 if 8 < bits < 16 else None,
            uncarried=("extended XMP",) if b"HasExtendedXMP" in info.get("xmp", b"") else (),
            coding=_coding(image),
        )
        shown = pillow.described(np.empty((1, 1, 1, 1), np.uint8), metadata, info)
        header = Header(
            bits,
            image.layers,
            shown.metadata,
            shown.orientation,
            inks=info.get("icc_profile") if is_cmyk else None,
            has_extras="mp" in info or b"GainMap" in info.get("xmp", b""),
            stores_rgb=image.layers == 3 and (info.get("adobe_transform") == 0 or image.layer[0][0] == ord("R")),
            units=_units(image),
        )
    return header, noted


def opened(data: memoryview) -> Any:
    """Opens the file with Pillow, without any kind of descriptive segment that Pillow would refuse it for."""
    from PIL.JpegImagePlugin import JpegImageFile

    def opens(file: bytes) -> bool:
        try:
            JpegImageFile(io.BytesIO(file)).close()
        except Exception:  # Pillow raises errors of every kind
            return False
        return True

    try:
        return JpegImageFile(pillow.as_file(data))
    except Exception:
        kinds = {kind for kind, _ in segments.markers(data)} & segments.APPLICATIONS
    damaged = {kind for kind in kinds if not opens(segments.hiding(data, kinds - {kind}))}
    image = JpegImageFile(io.BytesIO(segments.hiding(data, damaged)))
    pillow.note_damaged("metadata")
    return image


def _units(image: Any) -> dict[int, int]:
    """Gives `Smaller.units`. libjpeg shrinks subsampled colours less only if they are subsampled both ways."""
    (_, across, down, _), *colours = image.layer
    is_even = all(across * own[2] == down * own[1] for own in colours)
    return {unit: unit if is_even else unit * max(across, down) for unit in (2, 4, 8)}


def _coding(image: Any) -> Coding:
    """Reads the quality from the tables that the channels use. A lossless JPEG has none."""
    used = [image.quantization.get(table) for *_, table in image.layer]
    if not all(used):
        return Coding()
    (_, across, down, _), *colours = image.layer
    is_halved = all(2 * own[1] <= across and 2 * own[2] <= down for own in colours)
    return Coding(qualities.of_jpeg(tuple(map(tuple, used))), "420" if colours and is_halved else "444")


def _note_further_pictures(image: Any) -> None:
    try:
        kinds = [entry["Attribute"]["MPType"] for entry in image._getmp()[0xB002][1:]]
    except Exception:  # a damaged index, which some editors leave behind, takes nothing from the first picture
        kinds = ["unknown"]
    if count := len([kind for kind in kinds if "Thumbnail" not in kind]):
        note_left_out(f"{counted(count, 'further picture')}, such as a stereo pair's other view or a gain map")
