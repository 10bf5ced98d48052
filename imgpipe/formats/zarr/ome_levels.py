"""Reads what an OME-Zarr group says of the arrays in its pyramid."""

import math
import re
from typing import Any, NamedTuple

from imgpipe.formats.shared.colours import ramp_to
from imgpipe.formats.shared.dimensions import letter_of
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.units import Spacing
from imgpipe.graph.types import DType, PixelType, is_integer, type_range, white

# The axes in the order that the format asks for, with their kinds.
KINDS = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


class Level(NamedTuple):
    """Holds what a group says of one array of its pyramid: the names of its axes, and its metadata."""

    axes: list[str]
    metadata: Metadata


def _facts(attributes: dict[str, Any]) -> dict[str, Any]:
    """Gives what a group says as OME-Zarr, which since version 0.5 has a key of its own."""
    facts = attributes.get("ome", attributes)
    return facts if isinstance(facts, dict) else {}


def _scales(facts: dict[str, Any]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Lists a group's scales, each with its pyramid, from the largest of the first."""
    pyramids = facts.get("multiscales")
    own = [each for each in pyramids if isinstance(each, dict)] if isinstance(pyramids, list) else []
    return [(pyramid, scale) for pyramid in own for scale in pyramid.get("datasets", ())]


def scale_paths(attributes: dict[str, Any]) -> list[str]:
    """Gives the paths of the arrays of a group with these attributes, from the largest, if it is an image."""
    return [str(scale["path"]).strip("/") for _, scale in _scales(_facts(attributes))]


def level_of(attributes: dict[str, Any], path: str, dtype: DType) -> Level | None:
    """Gives what a group with these attributes says of the array at a path inside it, if anything."""
    facts = _facts(attributes)
    found = next((each for each in _scales(facts) if str(each[1]["path"]).strip("/") == path), None)
    if found is None:
        return None
    pyramid, scale = found
    axes = [each if isinstance(each, dict) else {"name": each} for each in pyramid.get("axes", "tczyx")]
    letters = _letters(axes)
    moves = [*(scale.get("coordinateTransformations") or ()), *(pyramid.get("coordinateTransformations") or ())]
    channels = (facts.get("omero") or {}).get("channels", ())
    names, colours = _channels(channels)
    describes_labels = any((facts.get("image-label") or {}).get(key) for key in ("colors", "properties"))
    metadata = _positions(axes, letters, moves)._replace(
        channel_names=names,
        channel_colours=colours,
        channel_windows=_windows(channels, dtype),
        has_scales=len(pyramid["datasets"]) > 1,
        has_classes="image-label" in facts,
        uncarried=("colours or properties of its labels",) if describes_labels else (),
    )
    # A name that does not say what its axis is would lose that meaning in another format.
    own = [
        axis["name"] if letter_of(axis["name"]) == letter else letter
        for axis, letter in zip(axes, letters, strict=True)
    ]
    return Level(own, metadata)


def _letters(axes: list[dict[str, Any]]) -> list[str]:
    """Gives each axis its letter: by its type, or else by its name. Those of space go by their order, but for Z."""
    named = [letter_of(axis["name"]) for axis in axes]
    kinds = [axis.get("type") or KINDS.get(letter) for axis, letter in zip(axes, named, strict=True)]
    space = [letter for letter, kind in zip(named, kinds, strict=True) if kind == "space"]
    in_space = ["y", "x"]
    if len(space) > 2:
        in_space.insert(space.index("z") if "z" in space else 0, "z")
    left, others = iter(in_space), {"time": "t", "channel": "c"}
    return [next(left, "q") if kind == "space" else others.get(str(kind), "q") for kind in kinds]


def _positions(axes: list[dict[str, Any]], letters: list[str], moves: list[dict[str, Any]]) -> Metadata:
    """Gives the spacing and origin along each axis, from the scales and translations in `moves`."""
    spacings, origin = {}, {}
    for index, (axis, name) in enumerate(zip(axes, letters, strict=True)):
        size, start = 1.0, 0.0
        for move in moves:
            if "scale" in move:
                size, start = size * move["scale"][index], start * move["scale"][index]
            elif "translation" in move:
                start += move["translation"][index]
        if name in ("t", "z", "y", "x") and 0 < size < math.inf and (axis.get("unit") or size != 1 or start):
            spacings[name], origin[name] = Spacing(size, str(axis.get("unit") or "")), start
    return Metadata(spacings=tuple(spacings.items()), origin=tuple(origin.items()), states_origin=any(origin.values()))


def _channels(channels: list[dict[str, Any]]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    """Gives the names and the colours of the channels that `omero` lists."""
    names = tuple(str(each.get("label", "")) for each in channels)
    codes = [str(each.get("color", "")).removeprefix("#") for each in channels]
    has_colours = all(re.fullmatch("[0-9a-fA-F]{6}", code) for code in codes)
    colours = tuple(ramp_to(bytes.fromhex(code)) for code in codes) if has_colours else ()
    return names if any(names) else (), colours


def _windows(channels: list[dict[str, Any]], dtype: DType) -> tuple[tuple[float, float, float, float], ...]:
    """Gives each channel's display window, unless one is unusable or all are just the whole range of the type."""
    found: list[Any] = []
    for channel in channels:
        window = channel.get("window") or {}
        start, end = window.get("start"), window.get("end")
        found.append((start, end, window.get("min", start), window.get("max", end)))
    are_numbers = all(isinstance(each, int | float) and math.isfinite(each) for window in found for each in window)
    says_more = dtype.kind in "iuf" and any(window[:2] != whole_range(dtype) for window in found)
    return tuple(found) if are_numbers and says_more else ()


def whole_range(pixel_type: PixelType) -> tuple[float, float]:
    """Gives the range to show of a type if nothing else is known: all of an integer's, or from 0 to white."""
    return type_range(pixel_type).low if is_integer(pixel_type) else 0, white(pixel_type)
