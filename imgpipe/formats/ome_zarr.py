"""OME-Zarr: a Zarr group that describes a pyramid of arrays. Version 0.5 is written, with one scale."""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from imgpipe.errors import UsageError
from imgpipe.formats.base import Output
from imgpipe.formats.colours import brightest, ramp_to
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.units import Spacing
from imgpipe.formats.zarr import Zarr, create_array, store_in
from imgpipe.graph.types import Array, Box, is_integer, type_range, white
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink

# The axes in the order that the format asks for, with their kinds.
_KINDS = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_LARGEST_SCALE = "0"


class Level(NamedTuple):
    """One array of a pyramid."""

    path: str
    axes: list[str]
    metadata: Metadata


def level_of(attributes: dict[str, Any], member: str) -> Level | None:
    """The one that `member` names, or the largest. None if the group describes no such array."""
    facts = attributes.get("ome", attributes)
    if not isinstance(facts, dict) or not facts.get("multiscales"):
        return None
    pyramid = facts["multiscales"][0]
    level = next((each for each in pyramid["datasets"] if member.strip("/") in ("", each["path"])), None)
    if level is None:
        return None
    axes = [each if isinstance(each, dict) else {"name": each} for each in pyramid.get("axes", "tczyx")]
    moves = [*level.get("coordinateTransformations", ()), *pyramid.get("coordinateTransformations", ())]
    names, colours = _channels(facts.get("omero", {}).get("channels", ()))
    metadata = _positions(axes, moves)._replace(channel_names=names, channel_colours=colours)
    return Level(level["path"], [axis["name"] for axis in axes], metadata)


def _positions(axes: list[dict[str, Any]], moves: list[dict[str, Any]]) -> Metadata:
    steps, origin = {}, {}
    for index, axis in enumerate(axes):
        size, start = 1.0, 0.0
        for move in moves:
            if "scale" in move:
                size, start = size * move["scale"][index], start * move["scale"][index]
            elif "translation" in move:
                start += move["translation"][index]
        name = str(axis["name"]).lower()
        if name in ("t", "z", "y", "x") and 0 < size < math.inf and ("unit" in axis or size != 1 or start):
            steps[name], origin[name] = Spacing(size, str(axis.get("unit", ""))), start
    return Metadata(steps=tuple(steps.items()), origin=tuple(origin.items()), states_origin=any(origin.values()))


def _channels(channels: list[dict[str, Any]]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    names = tuple(str(each.get("label", "")) for each in channels)
    codes = [str(each.get("color", "")).removeprefix("#") for each in channels]
    has_colours = all(re.fullmatch("[0-9a-fA-F]{6}", code) for code in codes)
    colours = tuple(ramp_to(bytes.fromhex(code)) for code in codes) if has_colours else ()
    return names if any(names) else (), colours


class OmeZarr(Zarr):
    name = "ome-zarr"
    extensions = ("ome.zarr",)
    encode_options = ("compression",)
    has_members = False
    carries = ("axes", "attributes", "nodata", "steps", "origin", "channel_names", "channel_colours")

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
        order = sorted(range(len(names)), key=lambda index: list(_KINDS).index(names[index]))
        sizes, chunks = ([each[index] for index in order] for each in (axes.sizes, axes.chunks))
        names, store = [names[index] for index in order], store_in(sink)
        description = _description(output, dict(zip(names, sizes, strict=True)))
        arrays.library("zarr", "Zarr").create_group(store, attributes={"ome": description})
        data = create_array(store, _LARGEST_SCALE, output, sizes, chunks, names)
        return arrays.SliceWriter(_Reordered(data, order), axes, is_chunked=True)


FORMAT = OmeZarr()


class _Reordered(NamedTuple):
    """An array whose axis n is the writer's axis `order[n]`."""

    array: Any
    order: list[int]

    def __setitem__(self, box: Box, values: Array) -> None:
        self.array[tuple(box[axis] for axis in self.order)] = values.transpose(self.order)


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
    count = sizes.get("c", 1)
    if count in (len(known.channel_names), len(known.channel_colours)):
        description["omero"] = {"channels": [_channel(output, index, count) for index in range(count)]}
    return description


def _channel(output: Output, index: int, count: int) -> dict[str, Any]:
    """The format asks for a colour and a range to show."""
    known, pixel_type = output.metadata, output.pixel_type or output.dtype
    low, high = type_range(pixel_type).low if is_integer(pixel_type) else 0, white(pixel_type)
    colour = brightest(known.channel_colours[index]) if len(known.channel_colours) == count else b"\xff\xff\xff"
    channel = {"color": colour.hex().upper(), "window": {"min": low, "max": high, "start": low, "end": high}}
    return channel | ({"label": known.channel_names[index]} if len(known.channel_names) == count else {})
