"""Builds each block of metadata anew from what `allowed.py` lists, so that nothing else can come along."""

import re
import struct

from imgpipe.formats.shared.metadata import BandItem
from imgpipe.formats.shared.photo import allowed, exif, xmp
from imgpipe.formats.shared.photo.exif import Entry
from imgpipe.formats.shared.photo.xmp import Element, Name
from imgpipe.formats.shared.vocabulary import has_word

_COPYRIGHT = 33432
# A lens's specification, of four fractions, is the longest.
_MOST_NUMBER_BYTES = 32
_TEXTS = {
    None: allowed.FIRST_TEXTS,
    exif.DETAILS: allowed.DETAIL_TEXTS,
    exif.INTEROPERABILITY: allowed.INTEROPERABILITY_TEXTS,
}
_NUMBERS = {None: {exif.ORIENTATION: "Orientation"}, exif.DETAILS: allowed.DETAIL_NUMBERS}
# A map's own items may have any name. With these words, one is more likely the text of a picture that GDAL has copied.
_PERSONAL = (
    r"comments?|xmp|raw_profile|gps[a-z]*|location|address|street|city|owner|ownername|serial|serialnumber"
    r"|e?mail|phone|user|username|host|hostname|^parameters$|^prompt$|^workflow$"
)


def exif_entry(directory: int | None, tag: int, entry: Entry) -> Entry | None:
    """Gives what is allowed of an entry. A text ends at its first zero: editors leave older text behind that."""
    if tag in _TEXTS.get(directory, ()):
        texts = entry.data.split(b"\0")[: 2 if tag == _COPYRIGHT else 1]  # the photographer's, and the editor's
        return Entry(exif.UTF8 if entry.kind == exif.UTF8 else exif.TEXT, b"\0".join(texts).rstrip(b"\0") + b"\0")
    if directory is None and tag in allowed.WINDOWS_TEXTS:
        text = entry.data.decode("utf-16-le", "replace").partition("\0")[0]
        return Entry(exif.BYTE, f"{text}\0".encode("utf-16-le"))
    return entry if tag in _NUMBERS.get(directory, ()) and len(entry.data) <= _MOST_NUMBER_BYTES else None


def xmp_tree(root: Element) -> Element | None:
    """Gives a tree of the allowed properties, if there are any."""
    kept = {}
    for each in xmp.properties_of(Element(Name("", ""), {}, [root])):
        prefix, names = allowed.XMP.get(each.name.space, ("", ()))
        if each.name.local in names and (value := _property(each._replace(name=each.name._replace(prefix=prefix)))):
            kept[value.name] = value
    return xmp.packet_of(list(kept.values())) if kept else None


def _property(element: Element) -> Element | None:
    """Keeps a property's text, its list of texts, or the flash's fields. Any other structure or qualifier goes."""
    name = element.name
    for child in element.children:
        if child.name.is_rdf("Alt", "Bag", "Seq"):
            items = [item for each in child.children if each.name.is_rdf("li") and (item := _text(each, xmp.rdf("li")))]
            return Element(name, {}, [Element(xmp.rdf(child.name.local), {}, items)]) if items else None
    if name.local != "Flash":
        return _text(element, name)
    fields = [
        field
        for each in _fields(element)
        if each.name.space == name.space and each.name.local in allowed.FLASH_FIELDS
        if (field := _text(each, name._replace(local=each.name.local)))
    ]
    return Element(name, {xmp.rdf("parseType"): "Resource"}, fields) if fields else _text(element, name)


def _fields(element: Element) -> list[Element]:
    """Gives the fields of a structure, which may lie in a description of their own."""
    return [
        field for each in element.fields() for field in (each.fields() if each.name.is_rdf("Description") else [each])
    ]


def _text(element: Element, name: Name) -> Element | None:
    """Gives an element of this name, with only the other's text and language."""
    text = next((each.text for each in _fields(element) if each.name.is_rdf("value", "resource")), element.text)
    language = {key: value for key, value in element.attributes.items() if str(key) == "xml:lang"}
    return Element(name, language, [], text) if text.strip() else None


def allows_band_item(item: BandItem, *, is_map: bool) -> bool:
    """Judges an entry of GDAL's metadata, into which GDAL also copies a photo's EXIF and a PNG's text.

    Such text cannot be told from other entries about the whole file. So, unless that is a map, only known names stay.
    """
    marks = dict(item.marks)
    name, domain = marks.get("name", ""), marks.get("domain", "").lower()
    if found := re.match(r"(?:exif|dng|xmp|iptc|photoshop|thumb)[_:](.*)", name, re.I):
        return found[1] in allowed.EXIF_NAMES
    if item.band is not None or domain:
        return domain not in ("exif", "xml:xmp", "iptc")
    if is_map:
        return not has_word(_PERSONAL, name)
    return name.lower().replace("_", " ").encode() in allowed.PNG_KEYWORDS or name.lower() in allowed.GDAL_NAMES


def profile(icc: bytes) -> bytes:
    """Blanks a monitor's serial number, which macOS and colord put into its colour profile, and so into screenshots."""
    blanked = bytearray(icc)
    count = min(int.from_bytes(icc[128:132]), max(len(icc) - 132, 0) // 12, 256)
    for kind, start, size in struct.iter_unpack(">4sII", icc[132 : 132 + 12 * count]):
        content = icc[start : start + size] if kind in (b"mmod", b"meta") else b""
        if kind == b"mmod" and len(content) >= 20:
            blanked[start + 16 : start + 20] = bytes(4)
        elif "serial".encode("utf-16-be") in content.lower():  # it becomes a dictionary with no records of 16 bytes
            blanked[start : start + len(content)] = struct.pack(">4s8xI", b"dict", 16).ljust(len(content), b"\0")
    if blanked != icc:
        blanked[84:100] = bytes(16)  # says that there is no checksum
    return bytes(blanked)
