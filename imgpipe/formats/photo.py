"""A photograph's EXIF and XMP, kept true of the pixels that go with them."""

import re
from collections.abc import Iterable
from typing import Any

from PIL import Image

from imgpipe.formats.metadata import Metadata
from imgpipe.formats.pillow import note_damaged
from imgpipe.notes import note

EXIF_START = b"Exif\0\0"
ORIENTATION, DETAILS, GPS = 274, 0x8769, 0x8825
# The tags of the first directory that are about the photograph, rather than about how its pixels are stored.
DESCRIPTIVE = {269, 270, 271, 272, 305, 306, 315, 316, 18246, 18249, 33432, DETAILS, GPS, *range(40091, 40096)}
_MAKER_NOTE = 37500
_SIZES, _PLACES = (40962, 40963), (37396, 41486, 41487, 41488, 41492, _MAKER_NOTE)
# These makers count offsets from their note's own start. Others count from the EXIF's, so their notes cannot move.
_MOVABLE_NOTES = (b"Apple iOS\0", b"FUJIFILM", b"Nikon\0\2", b"OLYMPUS\0", b"OM SYSTEM\0")
_STALE_XMP = rb"tiff:(?:Orientation|Image(?:Width|Length))|exif:Pixel[XY]Dimension"
_STALE_XMP += (
    rb"|xmp:Thumbnails|Container:Directory|GImage:Data|[\w-]+:(?:HasExtendedXMP|(?:MotionPhoto|MicroVideo)\w*)"
)
# These namespaces describe what lay beside the picture in its file: a gain map, a depth map, a sound, further XMP.
_ATTACHMENTS = (
    rb"ns\.adobe\.com/(?:hdr-gain-map|xmp/note)",
    rb"ns\.apple\.com/(?:HDRGainMap|pixeldatainfo)",
    rb"ns\.google\.com/photos/(?:1\.0/(?:container|depthmap|image|audio)|dd)",
)
_PLACED_XMP = rb"mwg-rs:Regions|MP:RegionInfo|GPano:\w+"
_POSITION_XMP = rb"[\w-]+:(?i:GPS\w+|Latitude|Longi?tude)"


def _without(xmp: bytes | None, names: bytes) -> bytes | None:
    element, attribute = rb"<(%b)\b(?:[^<>]*/>|.*?</\1>)" % names, rb"""\s(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')""" % names
    return xmp and re.sub(element + b"|" + attribute, b"", xmp, flags=re.S)


def _still_true(xmp: bytes | str | None) -> bytes | None:
    """Leaves out what the XMP says of how the picture was stored, and of attachments, which no output has."""
    if not xmp:
        return None
    text = (xmp.encode() if isinstance(xmp, str) else xmp).rstrip(b"\0")
    declaration = rb"""\sxmlns:([\w-]+)\s*=\s*["']https?://(?:%b)/[^"']*["']""" % b"|".join(_ATTACHMENTS)
    attached = [prefix + rb":[\w.-]+" for prefix in sorted(set(re.findall(declaration, text)))]
    return _without(re.sub(declaration, b"", text), b"|".join([_STALE_XMP, *attached]))


def _edited(data: bytes | None, tags: Iterable[int], details: Iterable[int]) -> bytes | None:
    exif = Image.Exif()
    exif.load(data or b"")
    inner = exif.get_ifd(DETAILS) if DETAILS in exif else {}
    found = [held.pop(tag) for held, unwanted in ((exif, tags), (inner, details)) for tag in unwanted if tag in held]
    return data if not found else exif.tobytes()[len(EXIF_START) :] if len(exif) else None


def described(metadata: Metadata, exif: Any, xmp: bytes | str | None) -> Metadata:
    """With what Pillow read, for pixels that are upright. Pillow writes no thumbnail back."""
    data = None
    try:
        for tag in set(exif) - DESCRIPTIVE:
            del exif[tag]
        for tag in _SIZES if DETAILS in exif else ():
            exif.get_ifd(DETAILS).pop(tag, None)
        maker_note = exif.get_ifd(DETAILS).get(_MAKER_NOTE) if DETAILS in exif else None
        if maker_note is not None and not (isinstance(maker_note, bytes) and maker_note.startswith(_MOVABLE_NOTES)):
            del exif.get_ifd(DETAILS)[_MAKER_NOTE]
        if len(exif):
            exif[ORIENTATION] = 1
            data = exif.tobytes()[len(EXIF_START) :]
    except Exception:  # Pillow raises every kind
        note_damaged("EXIF")
    return metadata._replace(exif=data, xmp=_still_true(xmp))


def without_position(metadata: Metadata) -> Metadata:
    return metadata._replace(exif=_edited(metadata.exif, [GPS], ()), xmp=_without(metadata.xmp, _POSITION_XMP))


def in_place(metadata: Metadata) -> Metadata:
    """Leaves out the places of faces and of the focus, if the pixels have moved."""
    if metadata.provenance.pixels_stay:
        return metadata
    xmp = _without(metadata.xmp, _PLACED_XMP)
    if xmp != metadata.xmp:
        note("regions", "left out the XMP's regions or panorama, since the pixels have moved; mark them again")
    return metadata._replace(exif=_edited(metadata.exif, (), _PLACES), xmp=xmp)
