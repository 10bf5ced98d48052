"""Reads the pixel size and channels of a stack, and writes those and its axes, as ImageJ and OME describe them."""

import contextlib
import json
import math
import re
import uuid
from typing import Any
from xml.etree import ElementTree

import numpy as np

from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.colours import brightest, ramp_to
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.units import MICROMETRE, Spacing
from imgpipe.formats.tiff.ome_types import NOT_OME
from imgpipe.formats.tiff.series import Series
from imgpipe.graph.layout import FrameAxes
from imgpipe.messages.errors import UsageError

_IMAGEJ_EXTRAS = {
    "Overlays": "ImageJ overlay",
    "ROI": "ImageJ selection",
    "Info": "ImageJ info text",
    "Properties": "ImageJ properties",
    **dict.fromkeys(("cf", "vunit"), "ImageJ calibration of values"),
    **dict.fromkeys(("xorigin", "yorigin", "zorigin"), "ImageJ origin"),
}
_IMAGEJ_ORDERS = ("", "t", "z", "c", "tz", "tc", "zc", "tzc")
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
# What may not stand in a line of ImageJ's description, and in an attribute of XML.
_NOT_FOR_IMAGEJ, _NOT_FOR_XML = r"[^ -~]|[=\\]", "[\0-\x1f\ud800-\udfff\ufffe\uffff]"
_OME_KNOWN = {"OME", "Image", "Pixels", "Channel", "TiffData", "UUID", "LightPath"}
_OME_SPACINGS = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "t": "TimeIncrement"}
# OME-XML holds a size as a positive float32, and TIFF a resolution as a fraction of two uint32.
_OME_SIZES, _RESOLUTIONS = (1.2e-38, 3.4e38), (2.4e-10, 4.2e9)


def described(tiff: Any, page: Any, series: Series) -> Metadata:
    """Reads what the description says of the channels and the pixel size, and adds the axes of the `series`."""
    try:
        if tiff.is_ome:
            found = _from_ome(tiff.ome_metadata)
        else:
            found = _from_imagej(tiff, page, series.axes) if tiff.is_imagej else _from_tifffile(page)
    except (ElementTree.ParseError, KeyError, ValueError, TypeError, StopIteration):
        return Metadata(axes=series.axes, uncarried=series.uncarried or ("description, which is damaged,",))
    names, colours = found.channel_names, found.channel_colours
    if series.channels is not None:
        names = tuple(names[number] for number in series.channels if number < len(names))
        colours = tuple(colours[number] for number in series.channels if number < len(colours))
    counts = (dict(series.axes).get("c", 1), page.samplesperpixel)
    return found._replace(
        axes=series.axes,
        has_mixed_frames=series.has_mixed_frames,
        channel_names=names if len(names) in counts else (),
        channel_colours=colours if len(colours) in counts else (),
        uncarried=(*series.uncarried, *found.uncarried),
    )


def _from_tifffile(page: Any) -> Metadata:
    """Gives the metadata of a file by tifffile, which only says whether its description has more than its shape."""
    facts = json.loads(page.shaped_description) if (page.shaped_description or "").startswith("{") else {}
    return Metadata(uncarried=("description",) if facts.keys() - {"shape", "axes", "truncated"} else ())


def _spacings(stated: dict[str, tuple[Any, str]]) -> tuple[tuple[str, Spacing], ...]:
    """Gives the spacing of each axis whose stated size is usable.

    A negative one, from a stack taken downwards, counts.
    """
    spacings = []
    for axis, (size, unit) in stated.items():
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if 0 < abs(float(size)) < math.inf:
                spacings.append((axis, Spacing(abs(float(size)), unit)))
    return tuple(spacings)


def _escaped(text: str, unwanted: str) -> str:
    """Escapes the `unwanted` characters as ImageJ does, so that a text can never end its line or break its file."""

    def as_codes(found: re.Match[str]) -> str:
        units = found[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).upper()
        return "".join(f"\\u{unit}" for unit in units.split())

    return re.sub(unwanted, as_codes, text)


def _unescaped(text: object) -> str:
    """Turns ImageJ's escapes back into their characters."""

    def as_characters(found: re.Match[str]) -> str:
        return bytes.fromhex(found[0].replace("\\u", "")).decode("utf-16-be", "replace")

    return re.sub(r"(?:\\u[0-9a-fA-F]{4})+", as_characters, str(text))


def _from_imagej(tiff: Any, page: Any, axes: FrameAxes) -> Metadata:
    facts = tiff.imagej_metadata
    unit, sizes = facts.get("unit", ""), {"z": facts.get("spacing"), "t": facts.get("finterval")}
    if unit and "XResolution" in page.tags and all(page.resolution):
        sizes = {axis: 1 / count for axis, count in zip("xy", page.resolution, strict=True)} | sizes
    units = {axis: _unescaped(facts.get(f"{axis}unit", "s" if axis == "t" else unit)) for axis in sizes}
    labels = np.atleast_1d(facts.get("Labels", [])).tolist()
    tables = np.reshape(facts.get("LUTs", []), (-1, 768))
    names = _names_among(labels, axes)
    lost = list(dict.fromkeys(words for key, words in _IMAGEJ_EXTRAS.items() if key in facts))
    if labels and not names:
        lost.append("slice labels")
    colours = tuple(table.astype(np.uint8).tobytes() for table in tables)
    return Metadata(
        spacings=_spacings({axis: (sizes[axis], units[axis]) for axis in sizes}),
        channel_names=names,
        channel_colours=colours,
        dialect="imagej",
        uncarried=tuple(lost),
    )


def _names_among(labels: list[str], axes: FrameAxes) -> tuple[str, ...]:
    """Gives the names of the channels, if the label of each plane depends on its channel alone."""
    sizes = dict(axes)
    run = math.prod(list(sizes.values())[list(sizes).index("c") + 1 :]) if "c" in sizes else 1
    names = labels[::run][: sizes.get("c", 1)]
    cycle = [name for name in names for _ in range(run)]
    return tuple(names) if cycle and cycle * (len(labels) // len(cycle)) == labels else ()


def _from_ome(text: str) -> Metadata:
    elements = [(each.tag.rpartition("}")[2], each) for each in ElementTree.fromstring(text).iter()]
    pixels = next(each for name, each in elements if name == "Pixels")
    stated = {
        axis: (pixels.get(key), pixels.get(f"{key}Unit", "s" if axis == "t" else MICROMETRE))
        for axis, key in _OME_SPACINGS.items()
    }
    names, colours = _ome_channels(pixels)
    has_more = any(name not in _OME_KNOWN for name, _ in elements)
    return Metadata(
        spacings=_spacings(stated),
        channel_names=names,
        channel_colours=colours,
        dialect="ome",
        uncarried=("OME-XML beyond axes, pixel size and channels",) if has_more else (),
    )


def _ome_channels(pixels: ElementTree.Element) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    """Gives the names and the colours of the channels in OME-XML's `Pixels`."""
    channels = [each.attrib for each in pixels if each.tag.endswith("Channel")]
    has_names = any("Name" in each for each in channels)
    colours = (int(each["Color"]).to_bytes(5, signed=True)[1:4] for each in channels if "Color" in each)
    return tuple(each.get("Name", "") for each in channels) if has_names else (), tuple(map(ramp_to, colours))


def _axes(output: Output) -> dict[str, int]:
    """Gives the length of each axis of an output's frames.

    Plain frames are Z, and an unnamed axis is T if that is free.
    """
    named = {axis: size for axis, size in output.metadata.axes if size > 1}
    if "q" in named and "t" not in named:
        named = {"t" if axis == "q" else axis: size for axis, size in named.items()}
    return named or ({"z": output.shape.frames} if output.shape.frames > 1 else {})


def dialect_for(output: Output, is_large: bool) -> str:
    """Chooses "imagej" or "ome" for an output: the input's own dialect, or else the one that can describe the result.

    It gives "" if neither can, or if there is nothing to say.
    """
    metadata, order = output.metadata, "".join(_axes(output))
    if output.ext.startswith("ome."):
        if not set(order) <= set("tzc"):
            raise UsageError(
                f"OME-TIFF has one T, C and Z axis each, not {', '.join(order.upper())}; write a plain .tif"
            )
        return "ome"
    names_an_axis = any(size > 1 and axis in "tzc" for axis, size in metadata.axes)
    if not (metadata.dialect or metadata.spacings or metadata.channel_names or names_an_axis) or not set(order) <= set(
        "tzc"
    ):
        return ""
    is_plain = output.shape.channels == 1 or (
        output.shape.channels == 3 and output.dtype == np.uint8 and not output.has_alpha
    )
    suits_imagej = is_plain and output.dtype.name in _IMAGEJ_TYPES and order in _IMAGEJ_ORDERS and not is_large
    suits_imagej &= not output.options.pyramid
    suits_ome = output.dtype.name not in NOT_OME
    prefers_ome = metadata.dialect == "ome" or len(held_spacings(metadata, "ome")) > len(
        held_spacings(metadata, "imagej")
    )
    return "imagej" if suits_imagej and not prefers_ome else "ome" if suits_ome else ""


def held_spacings(metadata: Metadata, dialect: str) -> dict[str, Spacing]:
    """Gives the spacings along the axes that a file of this dialect can state."""
    if dialect == "ome":
        low, high = _OME_SIZES
        return {
            axis: spacing for axis, spacing in metadata.spacings if spacing.suits(axis) and low < spacing.size < high
        }
    low, high = _RESOLUTIONS
    return {
        axis: spacing for axis, spacing in metadata.spacings if dialect and (axis in "zt" or low < spacing.size < high)
    }


def options_for(output: Output, dialect: str) -> dict[str, Any]:
    """Gives the options with which tifffile writes all pages as one series."""
    metadata, sizes, shape = output.metadata, _axes(output), output.shape
    count = sizes.get("c", 1)
    metadata = metadata._replace(
        channel_names=metadata.channel_names if len(metadata.channel_names) == count else (),
        channel_colours=metadata.channel_colours if len(metadata.channel_colours) == count else (),
    )
    # For ImageJ, tifffile would take a width of 1 for the samples.
    has_samples = shape.channels > 1 or dialect == "imagej"
    all_sizes = sizes | {"y": shape.height, "x": shape.width} | ({"s": shape.channels} if has_samples else {})
    facts: dict[str, Any] = {"axes": "".join(all_sizes).upper()}
    options: dict[str, Any] = {"shape": tuple(all_sizes.values()), "metadata": facts}
    if dialect == "ome":
        facts |= _for_ome(metadata)
        # tifffile would make one of the time and the network address. No other file refers to ours.
        facts["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((options, output.dtype.name))))
        return options
    spacings = held_spacings(metadata, dialect)
    facts |= _imagej_spacings(spacings) | _imagej_channels(metadata, count, shape.frames)
    if "x" in spacings and "y" in spacings:
        options |= {"resolution": (1 / spacings["x"].size, 1 / spacings["y"].size), "resolutionunit": None}
    return options


def _for_ome(metadata: Metadata) -> dict[str, Any]:
    """Gives the pixel sizes and the channels' names and colours, as tifffile takes them for OME-XML."""
    facts: dict[str, Any] = {}
    for axis, spacing in held_spacings(metadata, "ome").items():
        facts |= {_OME_SPACINGS[axis]: spacing.size, f"{_OME_SPACINGS[axis]}Unit": spacing.symbol}
    codes = [int.from_bytes(brightest(table) + b"\xff", signed=True) for table in metadata.channel_colours]
    labels = [_escaped(name, _NOT_FOR_XML) for name in metadata.channel_names]
    return facts | {"Channel": {key: values for key, values in (("Name", labels), ("Color", codes)) if values}}


def _imagej_spacings(spacings: dict[str, Spacing]) -> dict[str, Any]:
    """Gives ImageJ's units and spacings, less the sizes along x and y, which are the page's resolution."""
    facts: dict[str, Any] = {}
    units = {axis: _escaped(spacing.plain_unit, _NOT_FOR_IMAGEJ) for axis, spacing in spacings.items()}
    if unit := units.get("x", units.get("z")):
        facts |= {"unit": unit} | {f"{axis}unit": units[axis] for axis in "yz" if units.get(axis, unit) != unit}
    facts |= {key: spacings[axis].size for axis, key in (("z", "spacing"), ("t", "finterval")) if axis in spacings}
    return facts | ({"tunit": units["t"]} if units.get("t", "s") != "s" else {})


def _imagej_channels(metadata: Metadata, count: int, frames: int) -> dict[str, Any]:
    facts = {
        "Labels": [_escaped(name, "[\ud800-\udfff]") for name in metadata.channel_names] * (frames // count),
        "LUTs": [np.frombuffer(table, np.uint8).reshape(3, 256) for table in metadata.channel_colours],
        "mode": "composite" if count > 1 else "",
    }
    return {key: value for key, value in facts.items() if value}
