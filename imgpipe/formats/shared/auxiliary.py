"""Reads GDAL's .aux.xml and .msk, and world files, into the metadata that a GeoTIFF would give."""

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from xml.etree import ElementTree

import numpy as np

from imgpipe.formats import tiff
from imgpipe.formats.shared.base import Input, Origin, ReadOptions
from imgpipe.formats.shared.beside import Beside
from imgpipe.formats.shared.metadata import BandItem, Metadata
from imgpipe.formats.tiff import geo
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import CHANNEL, UINT8, Array, Box, as_stored, can_hold, is_integer
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, naming
from imgpipe.storage.boxes import Derived, Empty, Mapped, Reader

# The limit on the size of these files. It is high, since an .aux.xml may hold histograms and tables of attributes.
_MOST_BYTES = 1 << 26
# The elements of a band, with the name and the role that each has in a TIFF.
_BAND_ITEMS = {
    "Scale": ("SCALE", "scale"),
    "Offset": ("OFFSET", "offset"),
    "UnitType": ("UNITTYPE", "unittype"),
    "Description": ("DESCRIPTION", "description"),
}
_UNREAD = {"CategoryNames": "names of classes", "ColorTable": "palette", "GDALRasterAttributeTable": "table of classes"}
_SIGNS_OF_CLASSES = ("CategoryNames", "ColorTable", "GDALRasterAttributeTable[@tableType='thematic']")


def with_files(source: Input, files: Beside, origin: Origin, options: ReadOptions) -> Input:
    """Gives the input with what the `files` beside it say.

    As in GDAL, an .aux.xml overrides the picture's own tags. The other files only supply what is still lacking.
    """
    found = _described(source, files)
    metadata = found.metadata
    has_new_nodata = repr(metadata.nodata) != repr(source.metadata.nodata)
    is_tiff_map = source.format is tiff.FORMAT and bool(metadata.geo or has_new_nodata) and options.palette is None
    if metadata.had_palette and (is_tiff_map or has_new_nodata):
        # Nodata is an index into the palette, so the file is opened again for its indices. A TIFF that is a map is
        # read as those. Any other picture keeps its colours, and the indices only give its mask.
        origin.file(limits.FRAME_VALUES).stream.seek(0)
        numbers = _described(source.format.open(origin, options._replace(palette="index")), files)
        colours = found._replace(mask=numbers.validity(), metadata=metadata._replace(nodata=None, has_mask=True))
        found = numbers if is_tiff_map else colours
    return _masked(found, files.mask, origin.resources) if files.mask and found.mask is None else found


def _described(source: Input, files: Beside) -> Input:
    """Gives the input with the place on the map, the nodata values and the scales that these files state."""
    tags = dict(source.metadata.geo)
    if files.world and not geo.is_placed(tags):
        place_by_world_file(tags, files.world)
        if files.projection and not geo.has_system(tags):
            with _content_of(files.projection) as content:
                geo.set_system(tags, content.decode("latin-1"))
    if files.auxiliary:
        with _content_of(files.auxiliary) as content:
            root = ElementTree.fromstring(content)
            _place(tags, root)
            source = _with_bands(source, root)
    return source._replace(metadata=source.metadata._replace(geo=tuple(tags.items()), grid=geo.grid_of(tags)))


def place_by_world_file(tags: geo.Tags, path: str) -> None:
    """Changes GeoTIFF tags to the grid that a world file states."""
    with _content_of(path) as content:
        a, d, b, e, east, north = map(float, content.replace(b",", b".").split()[:6])
        # A world file places the first pixel's centre.
        geo.place(tags, (a, b, east - (a + b) / 2, d, e, north - (d + e) / 2))


@contextlib.contextmanager
def _content_of(path: str) -> Iterator[bytes]:
    """Gives a file's bytes, and turns a failure to make sense of them into an error for users."""
    if os.path.getsize(path) > _MOST_BYTES:
        raise DataError(f"{path} is past the limit of {_MOST_BYTES} bytes for its kind; move it away")
    with open(path, "rb") as file:
        try:
            yield file.read()
        except (ValueError, LookupError, ElementTree.ParseError, struct.error):
            raise DataError(f"{path}, which describes it, is damaged; mend that, or move it away") from None


def _place(tags: geo.Tags, root: ElementTree.Element) -> None:
    """Puts an .aux.xml's transform or control points, and its coordinate system, into GeoTIFF tags."""
    points = root.findall("GCPList/GCP")
    if text := root.findtext("GeoTransform"):
        east, a, b, north, d, e = map(float, text.split(","))
        geo.place(tags, (a, b, east, d, e, north))
    elif points and geo.grid_of(tags) is None:
        geo.tie(tags, [[float(point.get(name, 0)) for name in ("Pixel", "Line", "X", "Y", "Z")] for point in points])
    if system := root.findtext("SRS") or next((each.get("Projection") for each in root.findall("GCPList")), None):
        geo.set_system(tags, system)


def _with_bands(source: Input, root: ElementTree.Element) -> Input:
    """Adds what an .aux.xml says of each band: its scale, offset, unit, description, classes and nodata value."""
    numbered = ((int(each.attrib["band"]) - 1, each) for each in root.findall("PAMRasterBand"))
    bands = {number: band for number, band in numbered if 0 <= number < source.shape.channels}
    items = [
        BandItem(number, (("name", name), ("role", role)), text.strip())
        for number, band in bands.items()
        for element, (name, role) in _BAND_ITEMS.items()
        if (text := band.findtext(element))
    ]
    replaced = {(item.band, dict(item.marks)["role"]) for item in items}
    metadata = source.metadata
    own = [item for item in metadata.band_items if (item.band, dict(item.marks).get("role")) not in replaced]
    unread = [f"{words} in .aux.xml" for name, words in _UNREAD.items() if root.find(f"*/{name}") is not None]
    metadata = metadata._replace(band_items=(*own, *items), uncarried=(*metadata.uncarried, *unread))
    if len(bands) == source.shape.channels == 1 and is_integer(source.values.dtype) and _says_classes(bands[0]):
        metadata = metadata._replace(has_classes=not metadata.had_palette)
    stated = {number: _nodata(each) for number, band in bands.items() for each in band.findall("NoDataValue")}
    return _with_nodata(source, metadata, stated)


def _says_classes(band: ElementTree.Element) -> bool:
    """Tells whether a band's values have names or colours, or are said to be thematic."""
    if (kind := band.findtext("Metadata/MDI[@key='LAYER_TYPE']")) is not None:
        return kind.strip() == "thematic"
    return any(band.find(path) is not None for path in _SIGNS_OF_CLASSES)


def _nodata(element: ElementTree.Element) -> float:
    """Reads a nodata value. Where decimal digits would not be exact, GDAL adds the float's bytes, which are used."""
    if bits := element.get("le_hex_equiv"):
        return float(struct.unpack("<d", bytes.fromhex(bits))[0])
    text = (element.text or "").strip()
    return int(text) if re.fullmatch(r"-?\d{1,20}", text) else float(text)


def _with_nodata(source: Input, metadata: Metadata, stated: dict[int, float]) -> Input:
    """Gives the input with this `metadata` and the nodata value `stated` for each band.

    Bands that differ in their nodata values get a mask.
    """
    if not stated or source.mask is not None:
        return source._replace(metadata=metadata)
    markers = [stated.get(band, metadata.nodata) for band in range(source.shape.channels - source.has_alpha)]
    metadata = metadata._replace(nodata=next(iter(stated.values())))
    if len({repr(marker if marker is None else float(marker)) for marker in markers}) == 1:
        return source._replace(metadata=metadata)
    return source._replace(metadata=metadata, mask=_MaskOfBands(source.values, markers))


class _MaskOfBands(Derived):
    """Reads a mask that is 0 where a band has its own nodata value."""

    def __init__(self, values: Reader, markers: list[float | None]) -> None:
        super().__init__(values, values.shape.resized(CHANNEL, len(markers)), UINT8)
        self._markers = markers

    def around(self, inner: Reader) -> Reader:
        return _MaskOfBands(inner, self._markers)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        values = self.inner.read(box)
        mask = np.ones(values.shape, UINT8)
        for band, marker in enumerate(self._markers[box[CHANNEL]]):
            if marker is not None and can_hold(values.dtype, marker):
                mask[:, :, band] = values[:, :, band] != as_stored(values.dtype, marker)
        return mask


def _masked(source: Input, path: str, resources: contextlib.ExitStack) -> Input:
    """Gives the input with the mask that is in this TIFF, which stays open with the `resources`."""
    with naming(path):
        stream = resources.enter_context(open(path, "rb", buffering=0))  # noqa: SIM115
        mask = tiff.FORMAT.open(Origin(stream, path, wait_for=0, operand=True), ReadOptions()).values
        if mask.shape not in (source.shape, source.shape.resized(CHANNEL, 1)):
            raise DataError(f"is a mask of {mask.shape}, not {source.shape}; make it anew, or move it away")
    metadata = source.metadata._replace(nodata=None, has_mask=True)
    return source._replace(mask=Mapped(mask, UINT8, lambda piece: (piece != 0).view(UINT8)), metadata=metadata)
