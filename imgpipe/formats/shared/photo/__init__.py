"""Reads what a photograph says of itself, and chooses what of that goes into an output."""

import functools
import re
from typing import NamedTuple

from imgpipe.formats.shared.metadata import BandItem, Metadata
from imgpipe.formats.shared.photo import allowed, exif, iptc, safe, stale, xmp
from imgpipe.messages.notes import note

# The tags of the first directory that are about the photograph, rather than about how its pixels are stored.
DESCRIPTIVE = {
    269,
    270,
    271,
    272,
    305,
    306,
    315,
    316,
    18246,
    18249,
    33432,
    exif.DETAILS,
    exif.GPS,
    *range(40091, 40096),
}
_UPRIGHT = exif.Entry(exif.SHORT, b"\1\0")
_POSITION = r"(?i)GPS|^(?:Latitude|Longi?tude)$"


def described(metadata: Metadata, found: exif.Exif, packet: bytes | str | None) -> Metadata:
    """Adds an input's EXIF and XMP, for pixels that are upright. Only `for_output` makes them fit to be written."""
    block = found._replace(tags=found.tags | {exif.ORIENTATION: _UPRIGHT}).packed()
    return metadata._replace(exif=block, xmp=(packet.encode() if isinstance(packet, str) else packet) or None)


def for_output(metadata: Metadata, choice: str | None) -> Metadata:
    """Leaves out previews and what is no longer true, and, unless `--metadata` is all, whatever is not allowed."""
    keeps_all, has_moved = choice == "all", not metadata.provenance.pixels_stay
    found = exif.parsed(metadata.exif)
    packet = _xmp(metadata.xmp, keeps_all, has_moved) if metadata.xmp else _Packet()
    keywords = [content.partition(b"\0")[0].decode("latin-1") for _, content in metadata.texts]
    is_map = bool(metadata.geo or metadata.grid)
    keywords += [] if is_map else [dict(item.marks).get("name", "") for item in metadata.band_items]
    has_position = exif.GPS in found.tags or packet.had_position or any(re.search(_POSITION, each) for each in keywords)
    if packet.was_damaged:
        note("metadata", "left out XMP that is damaged; mend it with exiftool -all= -tagsfromfile @ -all:all")
    if packet.lost_regions:
        note("regions", "left out the XMP's regions or panorama, since the pixels have moved; mark them again")
    if has_position and choice is None:
        note("gps", "left out the photo's GPS position; --metadata all keeps it, and --metadata safe hides this note")

    def entry_to_keep(directory: int | None, tag: int, entry: exif.Entry) -> exif.Entry | None:
        kept = entry if keeps_all else safe.exif_entry(directory, tag, entry)
        return None if kept is None or stale.in_exif(directory, tag, kept, has_moved=has_moved) else kept

    def keeps_data_set(key: iptc.Key, value: bytes) -> bool:
        return (keeps_all or key in allowed.IPTC) and not stale.in_iptc(key, value)

    def keeps_band_item(item: BandItem) -> bool:
        return (keeps_all or safe.allows_band_item(item, is_map=is_map)) and not stale.in_band_item(item)

    return metadata._replace(
        exif=found.keeping(entry_to_keep).packed(),
        xmp=packet.data,
        iptc=iptc.keeping(metadata.iptc, keeps_data_set),
        texts=_texts(metadata.texts, keeps_all) if metadata.texts else (),
        icc=metadata.icc and (metadata.icc if keeps_all else safe.profile(metadata.icc)),
        band_items=tuple(filter(keeps_band_item, metadata.band_items)),
    )


class _Packet(NamedTuple):
    """Holds the XMP to write, and what became of the input's."""

    data: bytes | None = None
    had_position: bool = False
    lost_regions: bool = False
    was_damaged: bool = False


@functools.lru_cache(1)  # each frame or channel of an input may get a file of its own
def _xmp(data: bytes, keeps_all: bool, has_moved: bool) -> _Packet:
    """Gives the XMP packet that may be written in the place of an input's, with what was found in that one."""
    if (root := xmp.parsed(data)) is None:
        return _Packet(was_damaged=bool(data.strip(b"\0 \t\r\n")))
    had_position = any(re.search(_POSITION, local) for local in {name.local for name in root.names()})
    if (kept := root if keeps_all else safe.xmp_tree(root)) is None:
        return _Packet(None, had_position)
    true = kept.without(stale.in_xmp)
    placed = true.without(stale.is_region) if has_moved else true
    return _Packet(xmp.packed(placed), had_position, lost_regions=placed != true)


def _texts(chunks: tuple[tuple[bytes, bytes], ...], keeps_all: bool) -> tuple[tuple[bytes, bytes], ...]:
    """Gives the chunks of a PNG's text that are to stay."""
    from imgpipe.formats.png.texts import rebuilt

    chosen = (each for each in chunks if keeps_all or each[1].partition(b"\0")[0].lower() in allowed.PNG_KEYWORDS)
    return tuple(chunk for text, chunk in map(rebuilt, chosen) if text and not stale.holds_picture(text))
