"""Finds what no output may have, even with `--metadata all`: previews, and claims that are true only of the input."""

import re

from imgpipe.formats.shared.metadata import BandItem
from imgpipe.formats.shared.photo import allowed, exif
from imgpipe.formats.shared.photo.iptc import Key
from imgpipe.formats.shared.photo.xmp import Name

# How a JPEG, PNG, JPEG 2000 or GIF starts; and those, a TIFF, a WebP or an AVIF in base 64, or a JPEG or PNG in hex.
_PICTURE = rb"\xff\xd8\xff[\xc0-\xc4\xdb\xe0-\xef\xfe]|\x89PNG\r\n|\xff\x4f\xff\x51|GIF8[79]a"
_PICTURE_AS_TEXT = (
    r"data:image/|(?<![\w+/])(?:/9j/|iVBORw0KGg|R0lGOD|SUkqA|TU0AK|UklGR|AAAA..Z0eXB|(?i:ffd8ff|89504e47))[\w+/\s]{24}"
)

_EXIF_SIZES, _EXIF_PLACES = (40962, 40963), (37396, 41486, 41487, 41488, 41492, exif.MAKER_NOTE)
# These point to pixels elsewhere in the input.
_EXIF_POINTERS = (273, 279, 513, 514)
# These makers count offsets from their note's own start. Others count from the EXIF's, so their notes cannot move.
_MOVABLE_NOTES = (b"Apple iOS\0", b"FUJIFILM", b"Nikon\0\2", b"OLYMPUS\0", b"OM SYSTEM\0")

_XMP_NAMES = r"Thumbnails|PageInfo|HasExtendedXMP|(?:MotionPhoto|MicroVideo)\w*"
_XMP_STORAGE = {
    "http://ns.adobe.com/tiff/1.0/": ("Orientation", "ImageWidth", "ImageLength"),
    "http://ns.adobe.com/exif/1.0/": ("PixelXDimension", "PixelYDimension"),
}
# These namespaces describe other pictures, or what lay beside this one: a gain map, a depth map, a sound, further XMP.
_XMP_ATTACHMENTS = (
    r"https?://ns\.(?:adobe\.com/(?:hdr-gain-map|xmp/note|xap/1\.0/g/img)"
    r"|apple\.com/(?:HDRGainMap|pixeldatainfo)"
    r"|google\.com/photos/(?:1\.0/(?:container|depthmap|image|audio)|dd))/"
)
_XMP_PLACES = (
    "http://www.metadataworkinggroup.com/schemas/regions/",
    "http://ns.microsoft.com/photo/1.2/",
    allowed.PANORAMA,
)

_IPTC_PREVIEW, _IPTC_OBJECT_RECORDS = ((2, 200), (2, 201), (2, 202)), (7, 8, 9)


def holds_picture(data: bytes) -> bool:
    """Says whether a picture's file lies in these bytes, as it is or as text."""
    return bool(re.search(_PICTURE, data) or re.search(_PICTURE_AS_TEXT, data.decode("latin-1")))


def in_exif(directory: int | None, tag: int, entry: exif.Entry, *, has_moved: bool) -> bool:
    """Tells whether an entry of EXIF has to go. Once the pixels have moved, so do those that name places in them."""
    if directory == exif.DETAILS:
        is_unmovable = tag == exif.MAKER_NOTE and not entry.data.startswith(_MOVABLE_NOTES)
        if is_unmovable or tag in _EXIF_SIZES or (has_moved and tag in _EXIF_PLACES):
            return True
    return tag in _EXIF_POINTERS or (len(entry.data) > 32 and holds_picture(entry.data))


def in_xmp(name: Name, text: str) -> bool:
    """Tells whether a property of XMP has to go: a preview, an attachment, or the input's size or orientation."""
    if name.local in _XMP_STORAGE.get(name.space, ()) or re.fullmatch(_XMP_NAMES, name.local):
        return True
    return bool(re.match(_XMP_ATTACHMENTS, name.space) or (len(text) > 32 and re.search(_PICTURE_AS_TEXT, text)))


def is_region(name: Name, _: str) -> bool:
    """Says whether a property of XMP tells where something lies among the pixels."""
    return name.space in _XMP_PLACES or name.local == "ImageRegion"


def in_iptc(key: Key, value: bytes) -> bool:
    """Tells whether a data set of IPTC has to go, since it holds or describes a preview or another embedded file."""
    return key in _IPTC_PREVIEW or key[0] in _IPTC_OBJECT_RECORDS or holds_picture(value)


def in_band_item(item: BandItem) -> bool:
    """Tells whether an entry of GDAL's metadata has to go, since it may hold a preview.

    A PNG's raw profile is a whole block in hex, with any preview that it had.
    """
    is_raw_profile = dict(item.marks).get("name", "").lower().startswith("raw_profile_type")
    return is_raw_profile or (len(item.text) > 32 and holds_picture(item.text.encode(errors="replace")))
