"""The axes, pixel size and channels of a stack, as ImageJ, OME and tifffile describe them."""

import json
import math
import re
import uuid
from typing import Any
from xml.etree import ElementTree

import numpy as np

from imgpipe.errors import UsageError
from imgpipe.formats.base import Output
from imgpipe.formats.colours import brightest, ramp_to
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.tiff import NOT_OME
from imgpipe.formats.units import MICROMETRE, Spacing
from imgpipe.notes import note

_IMAGEJ_AXES = {"t": "frames", "z": "slices", "c": "channels"}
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


def described(tiff: Any, page: Any, frames: int) -> Metadata:
    try:
        if tiff.is_ome:
            found = _from_ome(tiff.ome_metadata, page)
        else:
            found = _from_imagej(tiff, page) if tiff.is_imagej else _from_tifffile(page)
    except (ElementTree.ParseError, KeyError, ValueError, TypeError, StopIteration):
        return Metadata(uncarried=("description of its axes, which is damaged,",))
    if found.axes and math.prod(size for _, size in found.axes) != frames:
        note(
            "axes",
            f"its axes describe other than its {frames} pages, so those are plain frames; for more files use --stack",
        )
        return found._replace(axes=(), channel_names=(), channel_colours=())
    return found


def _from_tifffile(page: Any) -> Metadata:
    facts = json.loads(page.shaped_description) if (page.shaped_description or "").startswith("{") else {}
    axes = [each for each in zip(facts.get("axes", "").lower(), facts.get("shape", ()), strict=False) if each[1] > 1]
    outer = axes[: len(axes) - sum(size > 1 for size in page.shape)]
    uncarried = ("description",) if facts.keys() - {"shape", "axes", "truncated"} else ()
    if not {axis for axis, _ in outer} <= set("tzcqi"):
        return Metadata(uncarried=("names of its axes", *uncarried))
    return Metadata(axes=tuple(("q" if axis == "i" else axis, size) for axis, size in outer), uncarried=uncarried)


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


def _from_imagej(tiff: Any, page: Any) -> Metadata:
    facts = tiff.imagej_metadata
    axes = tuple((axis, int(facts[key])) for axis, key in _IMAGEJ_AXES.items() if facts.get(key, 1) > 1)
    unit, channels, steps = facts.get("unit", ""), dict(axes).get("c", 1), {}
    if unit and "XResolution" in page.tags and all(page.resolution):
        steps = {
            axis: Spacing(1 / count, _unescaped(facts.get(f"{axis}unit", unit)))
            for axis, count in zip("xy", page.resolution, strict=True)
        }
    steps |= {"z": Spacing(facts["spacing"], _unescaped(facts.get("zunit", unit)))} if facts.get("spacing") else {}
    steps |= {"t": Spacing(facts["finterval"], _unescaped(facts.get("tunit", "s")))} if facts.get("finterval") else {}
    labels = np.atleast_1d(facts.get("Labels", [])).tolist()
    tables = np.reshape(facts.get("LUTs", []), (-1, 768))
    names = labels[:channels] if labels[:channels] * (len(labels) // channels) == labels else []
    lost = list(dict.fromkeys(words for key, words in _IMAGEJ_EXTRAS.items() if key in facts))
    if labels and not names:
        lost.append("slice labels")
    colours = tuple(table.astype(np.uint8).tobytes() for table in tables)
    return Metadata(
        axes=axes,
        steps=tuple(steps.items()),
        channel_names=tuple(names),
        channel_colours=colours,
        dialect="imagej",
        uncarried=tuple(lost),
    )


def _from_ome(text: str, page: Any) -> Metadata:
    elements = [(each.tag.rpartition("}")[2], each) for each in ElementTree.fromstring(text).iter()]
    pixels = next(each for name, each in elements if name == "Pixels")
    sizes = {axis: int(pixels.attrib[f"Size{axis.upper()}"]) for axis in pixels.attrib["DimensionOrder"][:1:-1].lower()}
    sizes["c"] //= page.samplesperpixel
    images = [name for name, _ in elements].count("Pixels")
    steps = tuple(
        (axis, Spacing(float(pixels.attrib[key]), pixels.get(f"{key}Unit", "s" if axis == "t" else MICROMETRE)))
        for axis, key in _OME_STEPS.items()
        if key in pixels.attrib
    )
    names, colours = _ome_channels(pixels)
    if images > 1:
        note(
            "positions",
            f"its {images} images, such as stage positions, are one more axis of frames, which a TIFF output calls T; "
            "split them first, as with bfconvert",
        )
    has_more = any(name not in _OME_KNOWN for name, _ in elements)
    return Metadata(
        axes=tuple((axis, size) for axis, size in ({"q": images} | sizes).items() if size > 1),
        steps=steps,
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
    if not (known.dialect or known.steps or known.channel_names or "axes" in known.described()) or not set(
        order
    ) <= set("tzc"):
        return ""
    is_plain = output.shape.channels == 1 or (
        output.shape.channels == 3 and output.dtype == np.uint8 and not output.has_alpha
    )
    suits_imagej = is_plain and output.dtype.name in _IMAGEJ_TYPES and order in _IMAGEJ_ORDERS and not is_large
    suits_ome = output.dtype.name not in NOT_OME
    return "imagej" if suits_imagej and known.dialect != "ome" else "ome" if suits_ome else ""


def options_for(output: Output, dialect: str) -> dict[str, Any]:
    """The options with which tifffile writes all pages as one series."""
    known, sizes, shape = output.metadata, _axes(output), output.shape
    count = sizes.get("c", 1)
    known = known._replace(
        channel_names=known.channel_names if len(known.channel_names) == count else (),
        channel_colours=known.channel_colours if len(known.channel_colours) == count else (),
    )
    all_sizes = sizes | {"y": shape.height, "x": shape.width} | ({"s": shape.channels} if shape.channels > 1 else {})
    facts: dict[str, Any] = {"axes": "".join(all_sizes).upper()}
    options: dict[str, Any] = {"shape": tuple(all_sizes.values()), "metadata": facts}
    if dialect == "ome":
        facts |= _for_ome(known)
        # tifffile would make one of the time and the network address. No other file refers to ours.
        facts["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((options, output.dtype.name))))
        return options
    steps = dict(known.steps)
    facts |= _imagej_steps(steps) | _imagej_channels(known, count, shape.frames)
    if "x" in steps and "y" in steps:
        options |= {"resolution": (1 / steps["x"].size, 1 / steps["y"].size), "resolutionunit": None}
    return options


def _for_ome(known: Metadata) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for axis, step in known.steps:
        facts |= {_OME_STEPS[axis]: step.size, f"{_OME_STEPS[axis]}Unit": step.symbol} if step.symbol else {}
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
