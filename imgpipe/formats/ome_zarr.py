"""Writes OME-Zarr 0.5: a Zarr group that describes a pyramid of arrays. `Zarr` reads it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.colours import brightest
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.scales import CELL_ROWS, Pyramid, cell_size, power_of_two_within, scale_shapes
from imgpipe.formats.zarr import DESCRIPTIONS, Zarr, create_array
from imgpipe.formats.zarr.ome_levels import KINDS, scale_paths, whole_range
from imgpipe.graph.types import is_integer
from imgpipe.messages.errors import UsageError
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink

if TYPE_CHECKING:
    from imgpipe.formats.shared.arrays import Axes
    from imgpipe.formats.zarr.zarr_chunks import NewArray

# A tall pyramid's parts get up to this many rows of cells, as long as there are still this many parts.
_MOST_CELLS_A_PART, _FEWEST_PARTS = 4, 32


class OmeZarr(Zarr):
    """Handles .ome.zarr outputs, which have named axes, pixel sizes, and with --pyramid several scales."""

    name = "ome-zarr"
    extensions = ("ome.zarr",)
    encode_options = ("compression", "pyramid")
    has_members = False
    carries = (
        "axes",
        "attributes",
        "nodata",
        "spacings",
        "origin",
        "channel_names",
        "channel_colours",
        "channel_windows",
    )

    def carried(self, output: Output) -> tuple[str, ...]:
        has_known_units = all(spacing.unit_name or not spacing.unit for _, spacing in output.metadata.spacings)
        return tuple(name for name in self.carries if has_known_units or name != "spacings")

    def check_replacing(self, path: str, member: str) -> None:
        """Refuses to replace a folder that holds more than one image and its scales."""
        from imgpipe.formats.shared.arrays import refuse_sharing
        from imgpipe.formats.zarr.zarr_nodes import root_of

        names = ["0"]
        with contextlib.suppress(Exception):  # a damaged description names no scales
            names += scale_paths(root_of(path).attributes)
        entries = set(os.listdir(path) if os.path.isdir(path) else ())
        if scales := [os.path.join(path, name) for name in sorted(entries.intersection(names))]:
            refuse_sharing(path, sorted(entries - {*names, *DESCRIPTIONS}))
        for array in scales or [path]:
            super().check_replacing(array, "")

    def rows_a_part(self, output: Output) -> int:
        """Gives the rows of a part, which are more in a tall pyramid.

        Parts with more rows make more scales at once, so that less has to be read back for the others.
        """
        if not output.options.pyramid:
            return super().rows_a_part(output)
        cells = power_of_two_within(output.shape.height // (_FEWEST_PARTS * CELL_ROWS))
        return CELL_ROWS * min(cells, _MOST_CELLS_A_PART)

    def note_losses(self, output: Output) -> None:
        super().note_losses(output)
        _axis_names(output)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats.shared.arrays import SliceWriter

        ((array, axes),) = _create_scales(sink, output)
        return SliceWriter(array, axes, is_chunked=True)

    def create_pyramid(self, sink: Sink, output: Output) -> Pyramid:
        from imgpipe.formats.shared.arrays import Chunked, SliceWriter

        scales = _create_scales(sink, output)
        return Pyramid(
            [SliceWriter(array, axes, is_chunked=True) for array, axes in scales],
            stored=[Chunked(array, output.dtype, axes, None, "Zarr") for array, axes in scales],
        )


FORMAT = OmeZarr()


def _create_scales(sink: Sink, output: Output) -> list[tuple["NewArray", "Axes"]]:
    """Describes the image and its scales, which are named by their numbers. Gives each one's array and axes."""
    from imgpipe.formats.shared.arrays import CHUNK_ITEMS, Axes

    shape, names = output.shape, _axis_names(output)
    frames = tuple(zip(names, _frame_sizes(output).values(), strict=False))
    stored = [name for name in KINDS if name in names]
    layout = ("n" if frames else "") + ("chw" if shape.channels > 1 else "hw")
    largest = Axes(layout, shape, frames, order=tuple(map(stored.index, names)))
    scales = [largest]
    if output.options.pyramid:
        columns = min(
            power_of_two_within(CHUNK_ITEMS // CELL_ROWS // shape.channels), cell_size(shape, output.dtype)[1]
        )
        scales = [largest._replace(shape=each, chunk_columns=columns) for each in scale_shapes(shape)]
    sizes = dict(zip(stored, largest.stored(largest.sizes), strict=True))
    of_root = {"ome": _description(output, sizes, len(scales))}
    return [(create_array(sink, str(n), output, axes, stored, of_root), axes) for n, axes in enumerate(scales)]


def _frame_sizes(output: Output) -> dict[str, int]:
    """Gives the length of each axis of the frames. Plain frames are T if they are a film's, and otherwise Z."""
    metadata, frames = output.metadata, output.shape.frames
    if metadata.axes:
        return {
            axis: size for axis, size in metadata.axes if size > 1 or (axis in KINDS and output.shape.channels == 1)
        }
    return {"t" if metadata.video or len(metadata.durations) > 1 else "z": frames} if frames > 1 else {}


def _axis_names(output: Output) -> list[str]:
    """Names the output's axes, in the order of our frames and channels."""
    frames = list(_frame_sizes(output))
    names = [axis if axis in KINDS else "t" for axis in frames] + (["c"] if output.shape.channels > 1 else [])
    if len(set(names)) < len(names):
        own = ", ".join(frames).upper() + (" and channels" if output.shape.channels > 1 else "")
        raise UsageError(f"OME-Zarr has one T, C and Z axis each, not {own}; select a part, or write a plain .zarr")
    return [*names, "y", "x"]


def _datasets(metadata: Metadata, names: Iterable[str], count: int) -> list[dict[str, Any]]:
    """Gives the pixel size of `count` scales along each axis, and where the centre of the first pixel lies."""
    spacings, origin = dict(metadata.spacings), dict(metadata.origin)
    sizes = {name: float(spacings[name].size) if name in spacings else 1.0 for name in names}
    datasets = []
    for number in range(count):
        own = {name: size * 2**number if name in ("y", "x") else size for name, size in sizes.items()}
        moves = [{"type": "scale", "scale": list(own.values())}]
        if count > 1 or any(origin.get(name) for name in sizes):
            centre = [origin.get(name, 0.0) + (own[name] - size) / 2 for name, size in sizes.items()]
            moves.append({"type": "translation", "translation": centre})
        datasets.append({"path": str(number), "coordinateTransformations": moves})
    return datasets


def _description(output: Output, sizes: Mapping[str, int], scales: int) -> dict[str, Any]:
    """Gives the `ome` attribute of the root group, for an image with axes of these `sizes` and this many `scales`."""
    metadata = output.metadata
    units = {name: {"unit": spacing.unit_name} for name, spacing in metadata.spacings if spacing.unit_name}
    axes = [{"name": name, "type": KINDS[name]} | units.get(name, {}) for name in sizes]
    method = {"type": "mode" if output.is_discrete else "mean"} if scales > 1 else {}
    pyramid = {"axes": axes, "datasets": _datasets(metadata, sizes, scales), **method}
    description: dict[str, Any] = {"version": "0.5", "multiscales": [pyramid]}
    if metadata.has_classes and is_integer(output.dtype):
        description["image-label"] = {"version": "0.5"}
    count = sizes.get("c", 1)
    if count in (len(metadata.channel_names), len(metadata.channel_colours), len(metadata.channel_windows)):
        description["omero"] = {"channels": [_channel(output, index, count) for index in range(count)]}
    return description


def _channel(output: Output, index: int, count: int) -> dict[str, Any]:
    """Describes one of `count` channels for `omero`, which asks for a colour and a range to show."""
    metadata, whole = output.metadata, whole_range(output.pixel_type or output.dtype)
    start, end, low, high = (
        metadata.channel_windows[index] if len(metadata.channel_windows) == count else (*whole, *whole)
    )
    colour = brightest(metadata.channel_colours[index]) if len(metadata.channel_colours) == count else b"\xff\xff\xff"
    channel = {"color": colour.hex().upper(), "window": {"min": low, "max": high, "start": start, "end": end}}
    return channel | ({"label": metadata.channel_names[index]} if len(metadata.channel_names) == count else {})
