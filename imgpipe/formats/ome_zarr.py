"""OME-Zarr: a Zarr group that describes a pyramid of arrays. Version 0.5 is written, with one scale."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from imgpipe.errors import UsageError
from imgpipe.formats.base import Output
from imgpipe.formats.colours import brightest
from imgpipe.formats.ome_levels import KINDS, whole_range
from imgpipe.formats.zarr import Zarr, create_array
from imgpipe.graph.types import is_integer
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink

_LARGEST_SCALE = "0"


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
        stored = [name for name in KINDS if name in names]
        axes = axes._replace(order=tuple(map(stored.index, names)))
        description = _description(output, dict(zip(stored, axes.stored(axes.sizes), strict=True)))
        return create_array(sink, _LARGEST_SCALE, output, axes, stored, {"ome": description})


FORMAT = OmeZarr()


def _frame_sizes(output: Output) -> dict[str, int]:
    """Plain frames are T if they are a film's, and otherwise Z."""
    known, frames = output.metadata, output.shape.frames
    if known.axes:
        return {axis: size for axis, size in known.axes if size > 1 or (axis in KINDS and output.shape.channels == 1)}
    return {"t" if known.video or len(known.durations) > 1 else "z": frames} if frames > 1 else {}


def _axis_names(output: Output) -> list[str]:
    """Names the output's axes, in the order of our frames and channels."""
    frames = list(_frame_sizes(output))
    names = [axis if axis in KINDS else "t" for axis in frames] + (["c"] if output.shape.channels > 1 else [])
    if len(set(names)) < len(names):
        own = ", ".join(frames).upper() + (" and channels" if output.shape.channels > 1 else "")
        raise UsageError(f"OME-Zarr has one T, C and Z axis each, not {own}; select a part, or write a plain .zarr")
    return [*names, "y", "x"]


def _description(output: Output, sizes: Mapping[str, int]) -> dict[str, Any]:
    known = output.metadata
    steps, origin = dict(known.steps), dict(known.origin)
    units = {name: {"unit": step.unit_name} for name, step in steps.items() if step.unit_name}
    axes = [{"name": name, "type": KINDS[name]} | units.get(name, {}) for name in sizes]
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
    known, whole = output.metadata, whole_range(output.pixel_type or output.dtype)
    start, end, low, high = known.channel_windows[index] if len(known.channel_windows) == count else (*whole, *whole)
    colour = brightest(known.channel_colours[index]) if len(known.channel_colours) == count else b"\xff\xff\xff"
    channel = {"color": colour.hex().upper(), "window": {"min": low, "max": high, "start": start, "end": end}}
    return channel | ({"label": known.channel_names[index]} if len(known.channel_names) == count else {})
