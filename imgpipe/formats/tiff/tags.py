"""Finds the tags of a TIFF that no output will have, so that their loss gets a note."""

from typing import Any

from imgpipe.formats.shared.base import listed
from imgpipe.formats.tiff import geo

# With any of these, a TIFF is a photograph, whose description and other texts are its EXIF.
PHOTOGRAPHIC = (271, 272, 315, 700, 33432, 33723, 34665, 34853)
# The tags up to here are those of TIFF 6. Most say how pixels are stored, and which program stored them when.
_LAST_STANDARD = 700
_CALIBRATIONS = {286, 287, 290, 291, 301, 318, 319}
# Depth and sample formats of old programs, Photoshop's own state, the profile, LERC's settings, ImageJ's lists,
# and the ratings and texts of Windows.
_HANDLED = {32995, 32996, 32997, 32998, 34377, 34675, 50674, 50838, 50839, *PHOTOGRAPHIC, *geo.CODES}
_IN_EXIF = {18246, 18249, *range(40091, 40096)}


def uncarried(page: Any) -> tuple[str, ...]:
    """Lists in words what a page has that no output will.

    Instruments keep their calibration in the description, or in tags of their own.
    """
    is_photograph = any(code in page.tags for code in PHOTOGRAPHIC)
    handled = _HANDLED | _IN_EXIF if is_photograph else _HANDLED
    names = [
        tag.name
        for tag in page.tags.values()
        if tag.code in _CALIBRATIONS or (tag.code > _LAST_STANDARD and tag.code not in handled)
    ]
    found = [f"TIFF tag {listed(list(dict.fromkeys(names)))}"] if names else []
    is_read = page.is_imagej or page.is_ome or page.is_shaped
    if page.description and not is_read and not _has_exif(page):
        found.append("description")
    if not page.is_imagej and not page.is_ome and _has_bare_resolution(page):
        found.append("resolution, which has no unit,")
    return tuple(found)


def _has_exif(page: Any) -> bool:
    return any(code in page.tags for code in (271, 272, 315, 33432, 34665, 34853))


def _has_bare_resolution(page: Any) -> bool:
    """Tells whether a page states a resolution with no unit. Programs that have none to state put 1 or 72 there."""
    has_none = page.resolutionunit == 1 and "XResolution" in page.tags and "YResolution" in page.tags
    return has_none and not set(page.resolution) <= {0, 1, 72}
