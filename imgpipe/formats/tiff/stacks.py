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
_OME_STEPS = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "t": "TimeIncrement"}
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
    facts = json.loads(page.shaped_description) if (page.shaped_description or "").startswith("{") else {}
    return Metadata(uncarried=("description",) if facts.keys() - {"shape", "axes", "truncated"} else ())


def _steps(stated: dict[str, tuple[Any, str]]) -> tuple[tuple[str, Spacing], ...]:
    """Takes each axis's size and unit, if the size is one. A stack that was taken downwards has a negative one."""
    steps = []
    for axis, (size, unit) in stated.items():
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if 0 < abs(float(size)) < math.inf:
                steps.append((axis, Spacing(abs(float(size)), unit)))
    return tuple(steps)


def _escaped(text: str, unwanted: str) -> str:
    """With such characters written as ImageJ does, so that a text can never end its line or break its file."""

    def as_codes(found: re.Match[str]) -> str:
        units = found[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).upper()
        return "".join(f"\\u{unit}" for unit in units.split())

    return re.sub(unwanted, as_codes, text)


def _unescaped(text: object) -> str:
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
        steps=_steps({axis: (sizes[axis], units[axis]) for axis in sizes}),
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
        for axis, key in _OME_STEPS.items()
    }
    names, colours = _ome_channels(pixels)
    has_more = any(name not in _OME_KNOWN for name, _ in elements)
    return Metadata(
        steps=_steps(stated),
        channel_names=names,
        channel_colours=colours,
        dialect="ome",
        uncarried=("OME-XML beyond axes, pixel size and channels",) if has_more else (),
    )


def _ome_channels(pixels: ElementTree.Element) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    """Their names and their colours."""
    channels = [each.attrib for each in pixels if each.tag.endswith("Channel")]
    has_names = any("Name" in each for each in channels)
    colours = (int(each["Color"]).to_bytes(5, signed=True)[1:4] for each in channels if "Color" in each)
    return tuple(each.get("Name", "") for each in channels) if has_names else (), tuple(map(ramp_to, colours))


def _axes(output: Output) -> dict[str, int]:
    named = {axis: size for axis, size in output.metadata.axes if size > 1}
    if "q" in named and "t" not in named:
        named = {"t" if axis == "q" else axis: size for axis, size in named.items()}
    return named or ({"z": output.shape.frames} if output.shape.frames > 1 else {})


def dialect_for(output: Output, is_large: bool) -> str:
    """The input's own, or else the one that can describe the result. "" if there is none, or nothing to say."""
    known, order = output.metadata, "".join(_axes(output))
    if output.ext.startswith("ome."):
        if not set(order) <= set("tzc"):
            raise UsageError(
                f"OME-TIFF has one T, C and Z axis each, not {', '.join(order.upper())}; write a plain .tif"
            )
        return "ome"
    names_an_axis = any(size > 1 and axis in "tzc" for axis, size in known.axes)
    if not (known.dialect or known.steps or known.channel_names or names_an_axis) or not set(order) <= set("tzc"):
        return ""
    is_plain = output.shape.channels == 1 or (
        output.shape.channels == 3 and output.dtype == np.uint8 and not output.has_alpha
    )
    suits_imagej = is_plain and output.dtype.name in _IMAGEJ_TYPES and order in _IMAGEJ_ORDERS and not is_large
    suits_imagej &= not output.options.pyramid
    suits_ome = output.dtype.name not in NOT_OME
    prefers_ome = known.dialect == "ome" or len(held_steps(known, "ome")) > len(held_steps(known, "imagej"))
    return "imagej" if suits_imagej and not prefers_ome else "ome" if suits_ome else ""


def held_steps(known: Metadata, dialect: str) -> dict[str, Spacing]:
    """Gives those of the steps that a file of this dialect can state."""
    if dialect == "ome":
        low, high = _OME_SIZES
        return {axis: step for axis, step in known.steps if step.suits(axis) and low < step.size < high}
    low, high = _RESOLUTIONS
    return {axis: step for axis, step in known.steps if dialect and (axis in "zt" or low < step.size < high)}


def options_for(output: Output, dialect: str) -> dict[str, Any]:
    """The options with which tifffile writes all pages as one series."""
    known, sizes, shape = output.metadata, _axes(output), output.shape
    count = sizes.get("c", 1)
    known = known._replace(
        channel_names=known.channel_names if len(known.channel_names) == count else (),
        channel_colours=known.channel_colours if len(known.channel_colours) == count else (),
    )
    # For ImageJ, tifffile would take a width of 1 for the samples.
    has_samples = shape.channels > 1 or dialect == "imagej"
    all_sizes = sizes | {"y": shape.height, "x": shape.width} | ({"s": shape.channels} if has_samples else {})
    facts: dict[str, Any] = {"axes": "".join(all_sizes).upper()}
    options: dict[str, Any] = {"shape": tuple(all_sizes.values()), "metadata": facts}
    if dialect == "ome":
        facts |= _for_ome(known)
        # tifffile would make one of the time and the network address. No other file refers to ours.
        facts["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((options, output.dtype.name))))
        return options
    steps = held_steps(known, dialect)
    facts |= _imagej_steps(steps) | _imagej_channels(known, count, shape.frames)
    if "x" in steps and "y" in steps:
        options |= {"resolution": (1 / steps["x"].size, 1 / steps["y"].size), "resolutionunit": None}
    return options


def _for_ome(known: Metadata) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for axis, step in held_steps(known, "ome").items():
        facts |= {_OME_STEPS[axis]: step.size, f"{_OME_STEPS[axis]}Unit": step.symbol}
    codes = [int.from_bytes(brightest(table) + b"\xff", signed=True) for table in known.channel_colours]
    labels = [_escaped(name, _NOT_FOR_XML) for name in known.channel_names]
    return facts | {"Channel": {key: values for key, values in (("Name", labels), ("Color", codes)) if values}}


def _imagej_steps(steps: dict[str, Spacing]) -> dict[str, Any]:
    """All but the sizes along x and y, which are the page's resolution."""
    facts: dict[str, Any] = {}
    units = {axis: _escaped(step.plain_unit, _NOT_FOR_IMAGEJ) for axis, step in steps.items()}
    if unit := units.get("x", units.get("z")):
        facts |= {"unit": unit} | {f"{axis}unit": units[axis] for axis in "yz" if units.get(axis, unit) != unit}
    facts |= {key: steps[axis].size for axis, key in (("z", "spacing"), ("t", "finterval")) if axis in steps}
    return facts | ({"tunit": units["t"]} if units.get("t", "s") != "s" else {})


def _imagej_channels(known: Metadata, count: int, frames: int) -> dict[str, Any]:
    facts = {
        "Labels": [_escaped(name, "[\ud800-\udfff]") for name in known.channel_names] * (frames // count),
        "LUTs": [np.frombuffer(table, np.uint8).reshape(3, 256) for table in known.channel_colours],
        "mode": "composite" if count > 1 else "",
    }
    return {key: value for key, value in facts.items() if value}
