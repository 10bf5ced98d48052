"""Reads and writes AVIF. Pillow does its metadata; only imagecodecs has deep and lossless pixels."""

import re
import struct
from fractions import Fraction
from typing import Any

import numpy as np

from imgpipe.formats.shared import colours, pillow, qualities
from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.containers import boxes
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import PHOTOGRAPHIC, Budget, Picture, WholePicture, lower_white
from imgpipe.graph.types import Array
from imgpipe.messages.errors import UsageError
from imgpipe.messages.notes import note

_LOSSLESS, _SPEED = 100, 8
_DEEP, _TWELVE_BITS, _GREY, _HALVED_ACROSS, _HALVED_DOWN = 0x40, 0x20, 0x10, 0x08, 0x04
# The entry that lists an item as EXIF: its version, flags, number and protection, and then its type.
_EXIF_ITEM = rb"(infe(?:\x02.{7}|\x03.{9}))Exif"


class Avif(WholePicture):
    """Handles AVIF pictures of 8, 10 or 12 bits. Animations are read, but only single frames are written."""

    name = "avif"
    extensions = ("avif",)
    magic = (b"\0\0",)
    signature = rb"....ftyp(avi[fs]|m[is]f1....(....)*avi[fs])"
    types = ("uint8", "uint16")
    channels = (1, 2, 3, 4)
    has_frames = False
    side = 32768
    carries = ("maximum",)
    encode_options = ("quality",)
    codec_seconds = 50e-9
    copies = 12

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        import imagecodecs

        image, data = _opened(data)
        with image:
            budget.check(image.width * image.height * image.n_frames)
            info, (width, height), count = image.info, image.size, image.n_frames
            durations = pillow.frames_of(image, budget, count)[1] if count > 1 else ()
        properties = _properties(data)
        flags = properties[b"av1C"][2] if b"av1C" in properties else data[bytes(data[:4096]).index(b"av1C") + 6]
        if budget.headers_only:
            channels = (1 if flags & _GREY else 3) + (image.mode == "RGBA")
            pixels = np.empty((count, height, width, channels), np.uint16 if flags & _DEEP else np.uint8)
        else:
            pixels = imagecodecs.avif_decode(bytes(data)).reshape(count, height, width, -1)
        maximum = (4095 if flags & _TWELVE_BITS else 1023) if flags & _DEEP else None
        metadata = Metadata(
            coding=_coding(data, flags), icc=info.get("icc_profile"), maximum=maximum, durations=durations
        )
        if b"nclx" in properties and not metadata.icc:
            metadata = colours.with_colour_space(metadata, properties[b"nclx"][1], properties[b"nclx"][3])
        if b"clap" in properties:
            pixels = _cropped(pixels, properties[b"clap"])
        return pillow.described(pixels, metadata, info), len(data)

    def carried(self, output: Output) -> tuple[str, ...]:
        if _by_pillow(output):
            return "icc", *PHOTOGRAPHIC[:2]
        return (*self.carries, "colour_chunks") if colours.colour_space(output.metadata) else self.carries

    def white_for(self, output: Output) -> int:
        own = lower_white(output) or super().white_for(output)
        if output.dtype == np.uint8:
            return 255
        if own > 4095:
            raise UsageError("AVIF holds 8, 10 or 12 bits; end with depth --to uint12, or write .png")
        return 4095 if own > 1023 else 1023

    def encode(self, picture: Picture, output: Output) -> bytes:
        import imagecodecs

        frame, metadata, quality = picture.pixels[0], picture.metadata, output.options.quality
        if _by_pillow(output):
            options = {
                "icc_profile": metadata.icc,
                "exif": _exif_of(metadata),
                "xmp": metadata.xmp,
                "max_threads": output.threads,
                "subsampling": "4:4:4" if output.coding.chroma == "444" else None,
            }
            return pillow.saved(frame, "AVIF", quality=quality, speed=_SPEED, **options)
        primaries, curve = colours.colour_space(metadata) or (None, None)
        coded = imagecodecs.avif_encode(
            frame,
            quality or _LOSSLESS,
            speed=_SPEED,
            bitspersample=self.white_for(output).bit_length(),
            primaries=primaries,
            transfer=curve,
            numthreads=output.threads,
        )
        return bytes(coded)


FORMAT = Avif()


def _opened(data: memoryview) -> tuple[Any, memoryview]:
    """Opens the file with Pillow. Both libraries refuse one for its EXIF, so it also gives the file that they take."""
    from PIL.AvifImagePlugin import AvifImageFile

    try:
        return AvifImageFile(pillow.as_file(data)), data
    except Exception:  # Pillow raises errors of every kind
        without_exif = memoryview(re.sub(_EXIF_ITEM, rb"\1skip", bytes(data), flags=re.S))
    image = AvifImageFile(pillow.as_file(without_exif))
    pillow.note_damaged("EXIF")
    return image, without_exif


def _exif_of(metadata: Metadata) -> bytes | None:
    """Gives the EXIF without its orientation. To take that out, Pillow would write all text anew, in ASCII."""
    from imgpipe.formats.shared.photo import exif

    return exif.parsed(metadata.exif).keeping(lambda _, tag, entry: None if tag == exif.ORIENTATION else entry).packed()


def _coding(data: memoryview, flags: int) -> Coding:
    """Reads the quality from the main picture's header. If that cannot be done, halved colour shows a loss."""
    chroma = "420" if flags & _HALVED_DOWN else "444"
    quantiser = qualities.av1_quantiser(_main_item(data))
    if quantiser is None:
        return Coding(qualities.UNTOLD, chroma) if flags & _HALVED_ACROSS and not flags & _GREY else Coding()
    return Coding(qualities.of_av1(quantiser), chroma) if quantiser else Coding()


def _main_item(data: memoryview) -> memoryview:
    """Gives the file from where the main picture's data starts. It is empty if that is not stored plainly."""
    described = _described(data)
    table, at = described.get(b"iloc", b""), 6
    if len(table) < 8 or b"pitm" not in described:
        return data[:0]

    def take(count: int) -> int:
        nonlocal at
        at += count
        return int.from_bytes(table[at - count : at])

    (offset_bytes, length_bytes), (base_bytes, index_bytes) = divmod(table[4], 16), divmod(table[5], 16)
    has_methods, item_bytes = table[0] > 0, 4 if table[0] > 1 else 2
    take(item_bytes)  # how many there are
    while at < len(table):
        item, method, _, base, extents = map(take, (item_bytes, 2 * has_methods, 2, base_bytes, 2))
        if item == int.from_bytes(described[b"pitm"][4:]) and not method:
            take(index_bytes * has_methods)
            return data[base + take(offset_bytes) :]
        at += extents * (index_bytes * has_methods + offset_bytes + length_bytes)
    return data[:0]


def _described(data: memoryview) -> dict[bytes, memoryview]:
    """Gives the boxes that describe the file's items."""
    meta = next((content for kind, content in boxes(data) if kind == b"meta"), None)
    return dict(boxes(meta[4:])) if meta else {}


def _by_pillow(output: Output) -> bool:
    """Tells whether Pillow encodes an output: one that is lossy, of 8 bits, and needs nothing that Pillow lacks."""
    is_plain = output.dtype == np.uint8 and output.shape.channels != 2 and not colours.colour_space(output.metadata)
    return bool(output.options.quality) and is_plain


def _properties(data: memoryview) -> dict[bytes, memoryview]:
    """Gives the main picture's property boxes by their kinds. A colour box counts by the kind that is inside it."""
    described = _described(data)
    if b"iprp" not in described or b"pitm" not in described:
        return {}
    lists = dict(boxes(described[b"iprp"]))
    every = list(boxes(lists[b"ipco"]))
    own = [
        every[number - 1] for number in _associated(lists[b"ipma"], int.from_bytes(described[b"pitm"][4:])) if number
    ]
    return dict((bytes(content[:4]), content[4:]) if kind == b"colr" else (kind, content) for kind, content in own)


def _associated(table: memoryview, item: int) -> list[int]:
    """Gives the numbers, from 1, of an item's properties. Each one's highest bit says only whether it is essential."""
    item_bytes, number_bytes = 4 if table[0] else 2, 2 if table[3] & 1 else 1
    at = 8
    while at < len(table):
        first = at + item_bytes + 1
        end = first + table[first - 1] * number_bytes
        if int.from_bytes(table[at : first - 1]) == item:
            numbers = (int.from_bytes(table[each : each + number_bytes]) for each in range(first, end, number_bytes))
            return [number % (1 << (8 * number_bytes - 1)) for number in numbers]
        at = end
    return []


def _cropped(pixels: Array, aperture: memoryview) -> Array:
    """Crops pixels to a `clap` box, or notes why that cannot be done.

    The box has four fractions: a width, a height, and how far its centre lies right of and below the picture's.
    """
    numbers = struct.unpack(">IIIIiIiI", aperture)
    if 0 not in numbers[1::2]:
        width, height, right, down = map(Fraction, numbers[::2], numbers[1::2])
        left, top = right + (pixels.shape[2] - width) / 2, down + (pixels.shape[1] - height) / 2
        is_inside = 0 <= left < left + width <= pixels.shape[2] and 0 <= top < top + height <= pixels.shape[1]
        if is_inside and all(each.denominator == 1 for each in (left, top, width, height)):
            return pixels[:, int(top) : int(top + height), int(left) : int(left + width)]
    note("crop box", "its crop box is not whole pixels inside the picture, so it is not applied; use extract")
    return pixels
