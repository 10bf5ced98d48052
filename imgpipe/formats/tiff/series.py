"""Puts the pages of a stack in their order and names its axes, by tifffile's reading of its series."""

import itertools
import json
import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from imgpipe.formats.shared.base import AS_STORED
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.types import Shape
from imgpipe.messages.notes import note

_KINDS = ("ome", "mmstack", "imagej", "shaped", "lsm", "stk", "fluoview", "sis", "scanimage")
# These say which page holds each plane. In the others, planes lie in the file's order.
_INDEXED = ("ome", "mmstack")
# tifffile's letters for samples, and for axes of no known meaning.
_SAMPLES, _UNNAMED = "s", "qi"
# tifffile lists every plane that OME-XML claims, whether or not the file has it.
_MOST_MISSING_PLANES = 1 << 20


class Regrouping(NamedTuple):
    """Describes the array that a file holds, if the rows, columns or samples of its pages are not its own."""

    shape: Shape
    layout: str
    sizes: tuple[int, ...] = ()
    """The lengths of its axes as they are stored, if no layout has them in that order."""
    order: tuple[int, ...] = ()
    """The order of those axes that gives the `layout`."""


class Series(NamedTuple):
    """Holds what the description of a file says of its pages. With no fields given, they are plain frames."""

    pages: list[int | None] | None = None
    """The offset of each plane's page, with None for a missing plane. If there is no list, all pages in order."""
    axes: FrameAxes = ()
    regrouped: Regrouping | None = None
    has_colours: bool = True
    """Whether samples are the colours and alpha that the tags say. tifffile takes any 3 or 4 planes for those."""
    channels: list[int] | None = None
    """The numbers of the channels that this file holds, if other files hold the rest."""
    uncarried: tuple[str, ...] = ()
    has_mixed_frames: bool = False
    """Whether the pages are the planes of several stacks, which no one set of axes describes."""


def series_of(tiff: Any, page: Any, offsets: list[int], frames: int, name: str) -> Series:
    """Reads the series of the file of this `name`. Its image has pages at these `offsets`, and `page` is the first."""
    if not any(getattr(tiff, f"is_{kind}") for kind in _KINDS):
        return Series()
    try:
        if not _names_axes(tiff, page):
            return Series()
        xml, is_one_of_several = _own_xml(tiff.ome_metadata, page, len(offsets), name) if tiff.is_ome else (None, False)
        # An NDTiff's series, like those that `_multifile` allows, would be read from other files.
        with tifffile.TiffFile(tiff.filehandle, omexml=xml, _multifile=False, is_ndtiff=False) as reopened:
            known = set(offsets)
            found = [each for each in reopened.series if each.kind in _KINDS and each.keyframe.offset in known]
            if tiff.is_ome and len({(each.axes, each.shape) for each in found}) > 1:
                return Series(uncarried=(f"axes of its {len(found)} unequal images",), has_mixed_frames=True)
            series = _joined(found, page, offsets, frames, is_one_of_several=is_one_of_several)
    except Exception:  # tifffile raises errors of every kind
        return Series(uncarried=("description of its axes, which is damaged,",))
    if series is None:
        note(
            "axes",
            f"its axes describe other than its {frames} pages, so those are plain frames; for more files use --stack",
        )
    return series or Series()


def as_stored(page: Any, frames: int) -> Series | None:
    """Gives the array that tifffile saved, if it named no axes. Its pages may have any of those for their own."""
    facts = _shaped_facts(page)
    sizes = facts.get("shape", ())
    if "axes" in facts or not 2 < len(sizes) <= len(AS_STORED) or math.prod(sizes) != frames * page.size:
        return None
    *outer, height, width = sizes
    axes = tuple(zip(AS_STORED, outer, strict=False))
    regrouped = Regrouping(Shape(math.prod(outer), 1, 1, height, width), "nhw")
    return Series(axes=axes, regrouped=regrouped, has_colours=False)


def as_named(page: Any, frames: int, layout: str) -> Series | None:
    """Gives the array that tifffile saved with no names for its axes, if a layout such as tzyx fits it."""
    names, sizes = layout.partition("y")[0], _shaped_facts(page).get("shape", ())
    if len(sizes) != len(layout) or tuple(sizes[len(names) :][:2]) != (page.imagelength, page.imagewidth):
        return None
    axes = tuple(zip(names, sizes, strict=False))
    series = Series() if math.prod(sizes[: len(names)]) == frames else as_stored(page, frames)
    return series and series._replace(axes=axes)


def _shaped_facts(page: Any) -> dict[str, Any]:
    """Gives the JSON description that tifffile wrote on a page, or an empty one."""
    text = page.shaped_description or ""
    return dict(json.loads(text)) if text.startswith("{") else {}


def _names_axes(tiff: Any, page: Any) -> bool:
    """Says whether the series may tell more than the pages do. Of most files by tifffile and ImageJ, it cannot."""
    if tiff.is_ome or tiff.is_mmstack:
        return True
    if tiff.is_imagej:
        return any(tiff.imagej_metadata.get(key, 1) != 1 for key in ("channels", "slices", "frames"))
    return "axes" in _shaped_facts(page) or not tiff.is_shaped


def _own_xml(text: str, page: Any, count: int, name: str) -> tuple[str | None, bool]:
    """Cuts OME-XML down to the planes in this file of `count` pages, and says whether it named other files.

    Where the XML and the pages differ on what a plane is like, the pages are right.
    """
    root = ElementTree.fromstring(text)
    files = {each.text: each.get("FileName") for each in root.iterfind(".//{*}TiffData/{*}UUID")}
    own = {root.get("UUID")} & files.keys() or {uuid for uuid in files if files[uuid] == name or len(files) == 1}
    images, claimed = root.findall("{*}Image/{*}Pixels"), 0
    trimmed = ElementTree.Element("OME")
    for pixels in images:
        entries = [
            entry.attrib
            for entry in pixels.iterfind("{*}TiffData")
            if (uuid := entry.findtext("{*}UUID")) is None or uuid in own
        ]
        if not entries and (files or len(images) > 1):
            continue
        planes = math.prod(int(pixels.attrib[f"Size{axis}"]) for axis in "ZCT")
        claimed += max([planes, *(int(each.get("PlaneCount", each.get("NumPlanes", 0))) for each in entries)])
        sizes = {"SizeX": str(page.imagewidth), "SizeY": str(page.imagelength)}
        kept = ElementTree.SubElement(ElementTree.SubElement(trimmed, "Image"), "Pixels", pixels.attrib | sizes)
        ElementTree.SubElement(kept, "Channel", SamplesPerPixel=str(page.samplesperpixel))
        kept.extend([ElementTree.Element("TiffData", each) for each in entries or [{}]])
    if claimed > count * page.samplesperpixel + _MOST_MISSING_PLANES:
        raise ValueError("too many planes are missing")
    return ElementTree.tostring(trimmed, "unicode", short_empty_elements=False), len(files) > len(own)


def _joined(found: list[Any], page: Any, offsets: list[int], frames: int, *, is_one_of_several: bool) -> Series | None:
    """Makes one series of tifffile's, with one more axis if there are several. None if they do not fit the pages."""
    if len({(each.axes, each.shape) for each in found}) != 1:
        return None
    named = [("q", len(found)), *zip(found[0].axes.lower(), found[0].shape, strict=True)]
    named = [(axis, size) for axis, size in named if size > 1 or axis in "yx"]
    roles = _roles(named, is_planar=page.shaped[0] > 1)
    layout = "".join(role for role, _ in itertools.groupby(roles))
    if "hw" not in layout or len(set(layout)) < len(layout) or "hh" in roles or "ww" in roles:
        is_an_array = found[0].kind == "shaped" and roles.count("h") == roles.count("w") == 1
        return _transposed(named) if is_an_array else Series(uncarried=("names of its axes",))
    lengths = {
        role: math.prod(size for (_, size), its in zip(named, roles, strict=True) if its == role) for role in "nchw"
    }
    shape = Shape(lengths["n"], 1, lengths["c"], lengths["h"], lengths["w"])
    series = Series(axes=tuple(each for each, role in zip(named, roles, strict=True) if role == "n"))
    stored = Shape(frames, 1, page.samplesperpixel, page.imagelength, page.imagewidth)
    if found[0].kind in _INDEXED:
        places = [plane.offset if plane else 0 for each in found for plane in each]
        placed = _placed(series, np.reshape(places, [size for _, size in series.axes]), offsets, is_one_of_several)
        if placed is None:
            return None
        series = placed
    elif shape != stored or "wn" in layout:
        if shape.size != stored.size or found[0].kind != "shaped":
            return None
        series = series._replace(regrouped=Regrouping(shape, layout), has_colours=False)
    elif found[0].kind == "shaped" and "ch" in layout and ("c", shape.channels) in named:
        series = series._replace(has_colours=False)
    if len(found) > 1 and found[0].kind == "ome":
        note(
            "positions",
            f"its {len(found)} images, such as stage positions, are one more axis of frames, which a TIFF output "
            "calls T; split them first, as with bfconvert",
        )
    return _in_our_letters(series, is_ome=found[0].kind == "ome")


def _transposed(named: list[tuple[str, int]]) -> Series:
    """Reads an array whose axes lie in any order. Of X and Y, the one that is stored first is the rows."""
    letters, sizes = zip(*named, strict=True)
    frames, plane, samples = (
        [at for at, letter in enumerate(letters) if letter in wanted]
        for wanted in (set(letters) - {"y", "x", _SAMPLES}, "yx", _SAMPLES)
    )
    count, channels = (math.prod(sizes[at] for at in axes) for axes in (frames, samples))
    shape = Shape(count, 1, channels, sizes[plane[0]], sizes[plane[1]])
    regrouped = Regrouping(shape, "nhwc", sizes, (*frames, *plane, *samples))
    series = Series(axes=tuple(named[at] for at in frames), regrouped=regrouped, has_colours=False)
    return _in_our_letters(series, is_ome=False)


def _roles(named: list[tuple[str, int]], *, is_planar: bool) -> str:
    """Says of each axis whether it runs along frames, channels, rows or columns, in the letters of a layout."""
    letters = "".join(axis for axis, _ in named)
    roles = [{"y": "h", "x": "w", _SAMPLES: "c"}.get(axis, "n") for axis in letters]
    if "c" not in roles and letters[-1] not in "tzyx":
        roles[-1] = "c"
    elif "c" not in roles and is_planar and len(letters) > 2 and letters[-3] not in "tzyx":
        roles[-3] = "c"
    return "".join(roles)


def _placed(series: Series, places: Any, offsets: list[int], is_one_of_several: bool) -> Series | None:
    """Adds the pages of a series, from an array of their offsets along its axes. None if that is out of date."""
    places = np.where(np.isin(places, offsets), places, 0)
    if is_one_of_several:
        note("other files", "other files hold more of its planes, and are not read; to join them, use --stack-along")
        held = [np.unique(along) for along in np.nonzero(np.atleast_1d(places))][: places.ndim]
        picks = {axis: along.tolist() for (axis, _), along in zip(series.axes, held, strict=True)}
        axes = tuple((axis, len(along)) for axis, along in picks.items() if len(along) > 1)
        places, series = places[np.ix_(*held)], series._replace(axes=axes, channels=picks.get("c"))
    pages = [offset or None for offset in np.ravel(places).tolist()]
    # Programs that split or join files keep the first page's description.
    if len(pages) > len(offsets) == 1 or (len(pages) < len(offsets) and pages == offsets[: len(pages)]):
        return None
    if missing := pages.count(None):
        note("missing planes", f"{missing} of its {len(pages)} planes were never stored, and are 0; select the others")
    if unused := len(set(offsets) - set(pages)):
        note("left out", f"left out {unused} of its pages, which are no planes of its image; tiffsplit extracts them")
    return series._replace(pages=pages)


def _in_our_letters(series: Series, *, is_ome: bool) -> Series:
    """Keeps the names T, Z and C. Other axes become one, which they can only if they are neighbours."""
    runs = itertools.groupby(series.axes, lambda each: each[0] if each[0] in "tzc" else "q")
    axes = tuple((axis, math.prod(size for _, size in run)) for axis, run in runs)
    names = [axis for axis, _ in axes]
    is_ambiguous = len(set(names)) < len(names)
    loses_names = is_ambiguous or any(axis not in "tzc" + _UNNAMED for axis, _ in series.axes)
    return series._replace(
        axes=() if is_ambiguous or (names == ["q"] and not is_ome) else axes,
        uncarried=("names of its axes",) if loses_names else (),
    )
