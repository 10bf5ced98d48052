"""OME-Zarr: a Zarr group that describes a pyramid of arrays. Version 0.5 is written, with one scale."""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from imgpipe.errors import UsageError
from imgpipe.formats.base import Output
from imgpipe.formats.colours import brightest, ramp_to
from imgpipe.formats.dimensions import letter_of
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.units import Spacing
from imgpipe.formats.zarr import Zarr, create_array, store_in
from imgpipe.graph.types import DType, PixelType, is_integer, type_range, white
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink

# The axes in the order that the format asks for, with their kinds.
_KINDS = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_LARGEST_SCALE = "0"


class Level(NamedTuple):
    """One array of a pyramid."""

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


def largest_scale(attributes: dict[str, Any]) -> str | None:
    """Gives the path of the largest array of a group with these attributes, if it is an image."""
    return next((str(scale["path"]).strip("/") for _, scale in _scales(_facts(attributes))), None)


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
    kinds = [axis.get("type") or _KINDS.get(letter) for axis, letter in zip(axes, named, strict=True)]
    space = [letter for letter, kind in zip(named, kinds, strict=True) if kind == "space"]
    in_space = ["y", "x"]
    if len(space) > 2:
        in_space.insert(space.index("z") if "z" in space else 0, "z")
    left, others = iter(in_space), {"time": "t", "channel": "c"}
    return [next(left, "q") if kind == "space" else others.get(str(kind), "q") for kind in kinds]


def _positions(axes: list[dict[str, Any]], letters: list[str], moves: list[dict[str, Any]]) -> Metadata:
    steps, origin = {}, {}
    for index, (axis, name) in enumerate(zip(axes, letters, strict=True)):
        size, start = 1.0, 0.0
        for move in moves:
            if "scale" in move:
                size, start = size * move["scale"][index], start * move["scale"][index]
            elif "translation" in move:
                start += move["translation"][index]
        if name in ("t", "z", "y", "x") and 0 < size < math.inf and (axis.get("unit") or size != 1 or start):
            steps[name], origin[name] = Spacing(size, str(axis.get("unit") or "")), start
    return Metadata(steps=tuple(steps.items()), origin=tuple(origin.items()), states_origin=any(origin.values()))


def _channels(channels: list[dict[str, Any]]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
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
    says_more = dtype.kind in "iuf" and any(window[:2] != _whole_range(dtype) for window in found)
    return tuple(found) if are_numbers and says_more else ()


def _whole_range(pixel_type: PixelType) -> tuple[float, float]:
    return type_range(pixel_type).low if is_integer(pixel_type) else 0, white(pixel_type)


class OmeZarr(Zarr):
    name = "ome-zarr"
    extensions = ("ome.zarr",)
    encode_options = ("compression",)
    has_members = False
    carries = ("axes", "attributes", "nodata", "steps", "origin", "channel_names", "channel_colours", "channel_windows")

    def carried(self, output: Output) -> tuple[str, ...]:
        has_known_units = all(step.unit_name or not step.unit for _, step in output.metadata.steps)
        return tuple(name for name in self.carries if has_known_units or name != "steps")

    def check_replacing(self, path: str, member: str) -> None:
        super().check_replacing(path, _LARGEST_SCALE if os.path.isdir(os.path.join(path, _LARGEST_SCALE)) else "")

    def note_losses(self, output: Output) -> None:
        super().note_losses(output)
        _axis_names(output)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats import arrays

        shape, names = output.shape, _axis_names(output)
        frames = tuple(zip(names, _frame_sizes(output).values(), strict=False))
        axes = arrays.Axes(("n" if frames else "") + ("chw" if shape.channels > 1 else "hw"), shape, frames)
        stored = [name for name in _KINDS if name in names]
        axes, store = axes._replace(order=tuple(map(stored.index, names))), store_in(sink)
        description = _description(output, dict(zip(stored, axes.stored(axes.sizes), strict=True)))
        arrays.library("zarr", "Zarr").create_group(store, attributes={"ome": description})
        return arrays.SliceWriter(create_array(store, _LARGEST_SCALE, output, axes, stored), axes, is_chunked=True)


FORMAT = OmeZarr()


def _frame_sizes(output: Output) -> dict[str, int]:
    """Plain frames are T if they are a film's, and otherwise Z."""
    known, frames = output.metadata, output.shape.frames
    if known.axes:
        return {axis: size for axis, size in known.axes if size > 1 or (axis in _KINDS and output.shape.channels == 1)}
    return {"t" if known.video or len(known.durations) > 1 else "z": frames} if frames > 1 else {}


def _axis_names(output: Output) -> list[str]:
    """Names the output's axes, in the order of our frames and channels."""
    frames = list(_frame_sizes(output))
    names = [axis if axis in _KINDS else "t" for axis in frames] + (["c"] if output.shape.channels > 1 else [])
    if len(set(names)) < len(names):
        own = ", ".join(frames).upper() + (" and channels" if output.shape.channels > 1 else "")
        raise UsageError(f"OME-Zarr has one T, C and Z axis each, not {own}; select a part, or write a plain .zarr")
    return [*names, "y", "x"]


def _description(output: Output, sizes: Mapping[str, int]) -> dict[str, Any]:
    known = output.metadata
    steps, origin = dict(known.steps), dict(known.origin)
    units = {name: {"unit": step.unit_name} for name, step in steps.items() if step.unit_name}
    axes = [{"name": name, "type": _KINDS[name]} | units.get(name, {}) for name in sizes]
    moves = [{"type": "scale", "scale": [float(steps[name].size) if name in steps else 1.0 for name in sizes]}]
    if any(origin.get(name) for name in sizes):
        moves.append({"type": "translation", "translation": [origin.get(name, 0.0) for name in sizes]})
    pyramid = {"axes": axes, "datasets": [{"path": _LARGEST_SCALE, "coordinateTransformations": moves}]}
    description: dict[str, Any] = {"version": "0.5", "multiscales": [pyramid]}
    if known.has_classes and is_integer(output.dtype):
        description["image-label"] = {"version": "0.5"}
    count = sizes.get("c", 1)
    if count in (len(known.channel_names), len(known.channel_colours), len(known.channel_windows)):
        description["omero"] = {"channels": [_channel(output, index, count) for index in range(count)]}
    return description


def _channel(output: Output, index: int, count: int) -> dict[str, Any]:
    """The format asks for a colour and a range to show."""
    known, whole = output.metadata, _whole_range(output.pixel_type or output.dtype)
    start, end, low, high = known.channel_windows[index] if len(known.channel_windows) == count else (*whole, *whole)
    colour = brightest(known.channel_colours[index]) if len(known.channel_colours) == count else b"\xff\xff\xff"
    channel = {"color": colour.hex().upper(), "window": {"min": low, "max": high, "start": start, "end": end}}
    return channel | ({"label": known.channel_names[index]} if len(known.channel_names) == count else {})
