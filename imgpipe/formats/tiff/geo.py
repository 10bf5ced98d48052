"""Reads and writes GeoTIFF's tags and GDAL's own, and moves the georeferencing with the pixels."""

import math
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from imgpipe.formats.shared.metadata import BandItem, Metadata
from imgpipe.graph.placement import IN_PLACE, Grid, Placement
from imgpipe.graph.types import Array
from imgpipe.messages.notes import note

_SCALE, _TIES, _MATRIX, _KEYS, _BANDS, _CAMERA, _NODATA = 33550, 33922, 34264, 34735, 42112, 50844, 42113
_TYPES = {_SCALE: "d", _TIES: "d", _MATRIX: "d", _KEYS: "H", 34736: "d", 34737: "s", _CAMERA: "d"}
CODES = (*_TYPES, _BANDS, _NODATA)
_RASTER_KIND, _POINTS = 1025, 2
# The keys that have the EPSG numbers of a projected and of a geographic system.
_PROJECTED, _GEOGRAPHIC = 3072, 2048
# A system that has no such number is the user's own, and GDAL reads its WKT from a citation among the texts.
_MODEL_KIND, _CITATION, _TEXTS, _USERS_OWN = 1024, 3073, 34737, 32767
_EPSG = r"""(?:AUTHORITY|ID)\[ ?"EPSG" ?, ?"?(\d{1,5})"? ?\] ?\]\Z"""
# GDAL's own word for a band of classes.
_THEMATIC = BandItem(0, (("name", "LAYER_TYPE"),), "thematic")

Tags = dict[int, Any]


def is_map(page: Any) -> bool:
    """Tells whether a page has any of GeoTIFF's tags, or GDAL's nodata value."""
    return any(code in page.tags for code in (*_TYPES, _NODATA))


def tags_of(page: Any, orientation: int) -> tuple[tuple[int, Any], ...]:
    """Reads the tags, which place the pixels as they are stored, and makes them true of the upright ones."""
    found = {code: page.tags[code].value for code in _TYPES if code in page.tags}
    tags = {code: value if _TYPES[code] == "s" else tuple(np.ravel(value).tolist()) for code, value in found.items()}
    if tags and orientation != 1:
        _move(tags, _to_stored(orientation, page.imagewidth, page.imagelength))
    return tuple(tags.items())


def _to_stored(orientation: int, width: int, height: int) -> Array:
    """Gives the matrix from positions in the upright picture to those in the stored one, which has this size."""
    across = [-1, 0, width] if orientation in (2, 3, 7, 8) else [1, 0, 0]
    down = [0, -1, height] if orientation in (3, 4, 6, 7) else [0, 1, 0]
    return np.array([across, down, [0, 0, 1]])[:, [1, 0, 2] if orientation >= 5 else [0, 1, 2]]


def grid_of(tags: Tags) -> Grid | None:
    """Gives where the pixels lie on the map, or None if the tags have no scale or matrix."""
    if (world := _world(tags)) is None:
        return None
    keys = _keys(tags)
    from_corner = world @ np.linalg.inv(_to_corner(tags))
    return Grid(keys.get(_PROJECTED, keys.get(_GEOGRAPHIC, 0)), tuple(from_corner[:2].ravel().tolist()))


def is_placed(tags: Tags) -> bool:
    """Tells whether the tags place the pixels on a map, by a grid or by tie points."""
    return _world(tags) is not None or _TIES in tags


def has_system(tags: Tags) -> bool:
    """Tells whether the tags name a coordinate system."""
    return _MODEL_KIND in _keys(tags)


def place(tags: Tags, affine: Sequence[float]) -> None:
    """Changes the tags to a grid, which gives east and north from x, y and 1 at the first pixel's corner."""
    world = np.array([*affine, 0, 0, 1]).reshape(3, 3)
    if not np.isfinite(world).all() or not np.linalg.det(world):
        raise ValueError("its pixels have no size")
    _set_world(tags, world @ _to_corner(tags))


def tie(tags: Tags, points: list[list[float]]) -> None:
    """Changes the tags to tie points, each of which is a column, a row, east, north and a height."""
    tags[_TIES] = tuple(number for column, row, *spot in points for number in (column, row, 0, *spot))


def set_system(tags: Tags, wkt: str) -> None:
    """Changes the tags to this coordinate system: by its EPSG number if it has one, and otherwise as text."""
    wkt, raster_kind = " ".join(wkt.split()), _keys(tags).get(_RASTER_KIND, 1)
    key = _PROJECTED if wkt.startswith("PROJ") else _GEOGRAPHIC if wkt.startswith("GEOG") else None
    tags.pop(34736, None)
    tags.pop(_TEXTS, None)
    if key and (code := re.search(_EPSG, wkt)) and int(code[1]) < _USERS_OWN:
        keys = [(_MODEL_KIND, 0, 1, 1 if key == _PROJECTED else 2), (key, 0, 1, int(code[1]))]
    else:
        text = tags[_TEXTS] = f"ESRI PE String = {wkt.replace('|', ' ')}|".encode("ascii", "replace").decode()
        if len(text) >= 1 << 16:
            raise ValueError("its coordinate system is too long")
        keys = [(_MODEL_KIND, 0, 1, _USERS_OWN), (_CITATION, _TEXTS, len(text), 0)]
    keys = sorted([*keys, (_RASTER_KIND, 0, 1, raster_kind)])
    tags[_KEYS] = (1, 1, 0, len(keys), *(number for each in keys for number in each))


def says_classes(page: Any) -> bool:
    """Tells whether GDAL's metadata calls a band of the page thematic, so that its values are classes."""
    return _BANDS in page.tags and bool(re.search('name="LAYER_TYPE"[^>]*>thematic<', str(page.tags[_BANDS].value)))


def nodata_of(page: Any) -> float | None:
    """Reads GDAL's nodata value. Gives None if there is none, and with a note if it is no number."""
    if _NODATA not in page.tags:
        return None
    try:
        text = page.tags[_NODATA].value.replace(",", ".").strip()
        return int(text) if text.lstrip("-").isdecimal() and len(text) <= 20 else float(text)
    except (AttributeError, TypeError, ValueError):
        note("metadata", "left out a nodata value that is no number; set it with gdal_edit -a_nodata")
        return None


def band_items_of(page: Any) -> tuple[BandItem, ...]:
    """Reads GDAL's metadata, less the statistics, which GDAL makes again when it needs them."""
    if _BANDS not in page.tags:
        return ()
    try:
        items = [item for item in ElementTree.fromstring(page.tags[_BANDS].value) if item.tag == "Item"]
        bands = [int(item.attrib.pop("sample")) if "sample" in item.attrib else None for item in items]
    except (ElementTree.ParseError, TypeError, ValueError):
        note("metadata", "left out GDAL metadata that is damaged; save the file again with gdal_translate")
        return ()
    return tuple(
        BandItem(band, tuple(item.attrib.items()), item.text or "")
        for band, item in zip(bands, items, strict=True)
        if not item.get("name", "").startswith(("STATISTICS_", "LAYER_TYPE"))
        and item.get("domain") != "IMAGE_STRUCTURE"
        and (item.get("role"), item.text) != ("colorinterp", "Palette")  # a palette says so itself, while it stays
    )


def written(metadata: Metadata, bands: int) -> list[tuple[int, str, int, Any, bool]]:
    """Gives the tags of an output's map, moved with its pixels, in the form in which tifffile takes further tags."""
    tags = {code: value.encode() if isinstance(value, str) else value for code, value in metadata.geo}
    if metadata.provenance.placement.affine != IN_PLACE:
        _move(tags, metadata.provenance.placement.matrix)
    found = [(code, _TYPES[code], len(value), value, True) for code, value in tags.items()]
    if items := (*metadata.band_items, *_scale_items(metadata, bands), *([_THEMATIC] if metadata.has_classes else [])):
        found.append((_BANDS, "s", 0, _as_xml(items), True))
    return found + nodata_tag(metadata)


def nodata_tag(metadata: Metadata) -> list[tuple[int, str, int, Any, bool]]:
    """Gives the tag that states the nodata value, if there is one."""
    if (nodata := metadata.nodata) is None:
        return []
    is_whole = math.isfinite(nodata) and nodata == int(nodata) and abs(nodata) <= 1 << 64
    return [(_NODATA, "s", 0, str(int(nodata)) if is_whole else f"{nodata:.17g}", True)]


def _scale_items(metadata: Metadata, bands: int) -> list[BandItem]:
    """Gives the items that state the scales and offsets, if the input did not state those in this way."""
    if any(dict(item.marks).get("role") in ("scale", "offset") for item in metadata.band_items):
        return []
    return [
        BandItem(band, (("name", role.upper()), ("role", role)), repr(number))
        for band, pair in enumerate(metadata.scaling * bands if len(metadata.scaling) == 1 else metadata.scaling)
        for role, number in zip(("scale", "offset"), pair, strict=True)
    ]


def _as_xml(items: tuple[BandItem, ...]) -> bytes:
    root = ElementTree.Element("GDALMetadata")
    for band, marks, text in items:
        ElementTree.SubElement(root, "Item", dict(marks) | ({} if band is None else {"sample": str(band)})).text = text
    return ElementTree.tostring(root, "unicode").encode()


def _keys(tags: Tags) -> dict[int, int]:
    """Gives the value of each GeoTIFF key.

    After a header of four numbers, a key has four, and the last is its value.
    """
    directory = tags.get(_KEYS, ())
    return dict(zip(directory[4::4], directory[7::4], strict=False))


def _to_corner(tags: Tags) -> Array:
    """Gives the matrix from the file's pixel positions, which may count from the first pixel's centre, to ours."""
    counts_centres = _keys(tags).get(_RASTER_KIND) == _POINTS
    return Placement().scaled(left=0.5, top=0.5).matrix if counts_centres else np.eye(3)


def _numbers(tag: Sequence[float], count: int) -> list[float]:
    """Gives the first numbers of a tag, with 0 for those that it lacks."""
    return [*tag, *[0] * count][:count]


def _world(tags: Tags) -> Array | None:
    """Gives the matrix from pixel positions to the map's, as GDAL finds it. None if there are only tie points.

    A scale counts before a matrix, with the first tie point alone, and has north up whatever its sign.
    """
    (across, down), has_matrix = _numbers(tags.get(_SCALE, ()), 2), len(tags.get(_MATRIX, ())) == 16
    if across and down and (_TIES in tags or not has_matrix):
        column, row, _, east, north, _ = _numbers(tags.get(_TIES, ()), 6)
        return np.array([[across, 0, east - column * across], [0, -abs(down), north + row * abs(down)], [0, 0, 1]])
    return np.asarray(np.reshape(tags[_MATRIX], (4, 4))[np.ix_((0, 1, 3), (0, 1, 3))]) if has_matrix else None


def _move(tags: Tags, to_old: Array) -> None:
    """Changes the tags for pixels that have moved. The matrix takes their new positions to their old ones."""
    if tags.pop(_CAMERA, None):
        note("lost camera", "left out the RPC camera model, since the pixels have moved; use gdal_translate for that")
    move = np.linalg.inv(_to_corner(tags)) @ to_old @ _to_corner(tags)
    world = _world(tags)
    if world is None:
        tags.pop(_MATRIX, None)
        for at in range(0, len(ties := list(tags.get(_TIES, ()))) - 5, 6):
            ties[at : at + 2] = np.linalg.solve(move, [*ties[at : at + 2], 1])[:2].tolist()
            tags[_TIES] = tuple(ties)
        return
    _set_world(tags, world @ move)


def _set_world(tags: Tags, world: Array) -> None:
    """Changes the tags to this matrix from the file's pixel positions to the map's."""
    (a, b, east), (c, d, north), _ = world.tolist()
    tags.pop(_MATRIX, None)
    scale, ties = _numbers(tags.pop(_SCALE, ()), 3), _numbers(tags.pop(_TIES, ()), 6)
    if b == c == 0 and a > 0 > d:
        tags |= {_SCALE: (a, -d, scale[2]), _TIES: (0, 0, ties[2], east, north, ties[5])}
    else:
        tags[_MATRIX] = (a, b, 0, east, c, d, 0, north, 0, 0, 0, 0, 0, 0, 0, 1)
