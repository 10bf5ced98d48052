"""GeoTIFF's tags, moved with the pixels."""

import re
from typing import Any

import numpy as np

from imgpipe.formats.metadata import Metadata
from imgpipe.graph.placement import IN_PLACE, Placement
from imgpipe.notes import note

_SCALE, _TIES, _MATRIX, _KEYS, _BANDS, _CAMERA, NODATA = 33550, 33922, 34264, 34735, 42112, 50844, 42113
_TYPES = {_SCALE: "d", _TIES: "d", _MATRIX: "d", _KEYS: "H", 34736: "d", 34737: "s", _BANDS: "s", _CAMERA: "d"}
_RASTER_KIND, _POINTS = 1025, 2


def tags_of(page: Any) -> tuple[tuple[int, Any], ...]:
    found = {code: page.tags[code].value for code in _TYPES if code in page.tags}
    return tuple(
        (code, value if _TYPES[code] == "s" else tuple(np.ravel(value).tolist())) for code, value in found.items()
    )


def nodata_of(page: Any) -> float | None:
    try:
        return float(page.tags[NODATA].value.replace(",", ".")) if NODATA in page.tags else None
    except ValueError:
        note("metadata", "left out a nodata value that is no number; set it with gdal_edit -a_nodata")
        return None


def written(known: Metadata) -> list[tuple[int, str, int, Any, bool]]:
    tags = dict(known.geo)
    if _BANDS in tags:
        tags[_BANDS] = re.sub(r'\s*<Item name="STATISTICS_.*?</Item>', "", tags[_BANDS]).encode()
    if known.placement.affine != IN_PLACE:
        _move(tags, known.placement)
    found = [(code, _TYPES[code], len(value), value, True) for code, value in tags.items()]
    return found + ([] if known.nodata is None else [(NODATA, "s", 0, f"{known.nodata:.17g}", True)])


def _move(tags: dict[int, Any], placement: Placement) -> None:
    if tags.pop(_CAMERA, None):
        note("lost camera", "left out the RPC camera model, since the pixels have moved; use gdal_translate for that")
    keys = tags.get(_KEYS, ())
    counts_centres = any(keys[at] == _RASTER_KIND and keys[at + 3] == _POINTS for at in range(4, len(keys) - 3, 4))
    half = Placement().scaled(left=0.5, top=0.5).matrix if counts_centres else np.eye(3)
    move = np.linalg.inv(half) @ placement.matrix @ half
    if _MATRIX in tags:
        world = np.reshape(tags.pop(_MATRIX), (4, 4))[np.ix_((0, 1, 3), (0, 1, 3))]
    elif _SCALE in tags and len(tags.get(_TIES, ())) == 6:
        (across, down), (column, row, _, east, north, _) = tags[_SCALE][:2], tags[_TIES]
        world = np.array([[across, 0, east - column * across], [0, -down, north + row * down], [0, 0, 1]])
    else:
        for at in range(0, len(ties := list(tags.get(_TIES, ()))) - 5, 6):
            ties[at : at + 2] = np.linalg.solve(move, [*ties[at : at + 2], 1])[:2].tolist()
            tags[_TIES] = ties
        return
    (a, b, east), (c, d, north), _ = (world @ move).tolist()
    scale, ties = tags.pop(_SCALE, (0, 0, 0)), list(tags.pop(_TIES, [0] * 6))
    if b == c == 0 and a > 0 > d:
        tags |= {_SCALE: (a, -d, scale[-1]), _TIES: (0, 0, ties[2], east, north, ties[5])}
    else:
        tags[_MATRIX] = (a, b, 0, east, c, d, 0, north, 0, 0, 0, 0, 0, 0, 0, 1)
