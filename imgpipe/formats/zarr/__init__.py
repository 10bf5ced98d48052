"""Reads versions 2 and 3 of Zarr, whose file is a folder, and writes version 3."""

import contextlib
import math
import os
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpipe.formats.shared.base import Format, Input, Origin, Output, ReadOptions, decoding, listed
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.machine import system
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.messages.notes import note
from imgpipe.storage.atomic import Folder
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink, files_under

if TYPE_CHECKING:
    from imgpipe.formats.shared.arrays import Axes
    from imgpipe.formats.zarr.zarr_chunks import NewArray
    from imgpipe.formats.zarr.zarr_nodes import Node

DESCRIPTIONS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
# Where xarray keeps the names of axes in version 2.
_DIMENSIONS = "_ARRAY_DIMENSIONS"


class Zarr(Format):
    """Handles one array of a Zarr folder. It reads OME-Zarr too."""

    name = "zarr"
    extensions = ("zarr",)
    types = (*(Format.types or ()), "bool")
    encode_options: tuple[str, ...] = ("out_layout", "compression")
    is_folder = keeps_shape = has_members = takes_parts = True
    carries: tuple[str, ...] = ("axes", "attributes", "nodata")
    codec_seconds = 1e-9

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        raise DataError("is a file, but Zarr is a folder; if it is zipped, unzip it")

    def open_folder(self, path: str, member: str, options: ReadOptions, operand: bool) -> Input:
        from imgpipe.formats.shared import arrays
        from imgpipe.formats.shared.attributes import with_attributes
        from imgpipe.formats.zarr.zarr_chunks import values_of
        from imgpipe.formats.zarr.zarr_groups import chosen, level_in_tree
        from imgpipe.formats.zarr.zarr_nodes import root_of

        with decoding("Zarr"):
            root = root_of(path)
            if root.is_array and member.strip("/"):
                raise UsageError(f"is one array, with no name; leave out :{member}")
            name, node, level = ("", root, level_in_tree(root)) if root.is_array else chosen(root, member, path)
            data = values_of(node)
            attributes = _attributes(node, data.fill_value, is_xarray=level is None)
            names = level.axes if level else node.attributes.get(_DIMENSIONS) or node.dimension_names
            axes = arrays.Axes.of(data.shape, data.dtype, names, options, operand)
            values = arrays.Chunked(data, data.dtype, axes, data.chunks, "Zarr")
            arrays.check_size(axes.shape, lambda: sum(map(os.path.getsize, files_under(node.folder))), options)
            metadata = level.metadata if level else Metadata(uncarried=_coordinates(root, name, names))
        # The number of a scale is no name for an output's array, unless the user gave it.
        is_unnamed = level is not None and name.strip("/") != member.strip("/")
        metadata = metadata._replace(
            axes=axes.frames,
            dimensions=axes.dimensions(names),
            member="" if is_unnamed else name,
            has_scales=metadata.has_scales and is_unnamed,
        )
        source = Input(self, values, axes.layout, ("layout", "max_pixels"), metadata=metadata)
        return with_attributes(source._replace(has_guessed_channels=axes.has_guessed_channels), attributes)

    def check_replacing(self, path: str, member: str) -> None:
        from imgpipe.formats.shared.arrays import refuse_sharing

        if not os.path.isdir(path):
            raise DataError(f"{path} is a file, and Zarr is a folder; move it, or choose another -o")
        for own in filter(None, member.split("/")):
            refuse_sharing(path, sorted(set(os.listdir(path)) - {own, *DESCRIPTIONS}))
            if not os.path.isdir(path := os.path.join(path, own)):
                return
        is_old_array = os.path.exists(os.path.join(path, ".zarray"))
        chunks = {name for name in os.listdir(path) if is_old_array and name.replace(".", "").isdigit()}
        is_group = any(os.path.exists(os.path.join(path, "c", name)) for name in DESCRIPTIONS)
        refuse_sharing(path, sorted(set(os.listdir(path)) - chunks - {*DESCRIPTIONS, "" if is_group else "c"}))

    def note_losses(self, output: Output) -> None:
        super().note_losses(output)
        _json_attributes(output)

    def grain(self, output: Output) -> tuple[int, int]:
        from imgpipe.formats.shared.arrays import chunk_grain

        return super().grain(output) if output.options.pyramid else chunk_grain(output)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats.shared import arrays

        axes = arrays.Axes.for_output(output)
        names = axes.names(output.metadata.dimensions)
        array = create_array(sink, output.metadata.member, output, axes, names)
        return arrays.SliceWriter(array, axes, is_chunked=True)


FORMAT = Zarr()


def _coordinates(root: "Node", member: str, names: Sequence[str]) -> tuple[str, ...]:
    """Says in words which axes have coordinates, which no output will have.

    xarray keeps the positions along an axis in an array of that axis's name.
    """
    group = member.rpartition("/")[0]
    found = [name for name in names if isinstance(name, str) and name.isidentifier() and root.at(f"{group}/{name}")]
    return (f"coordinates along {listed(found)}",) if found else ()


def _attributes(node: "Node", fill_value: Any, *, is_xarray: bool) -> dict[str, Any]:
    """Gives an array's attributes, with its nodata value as a number under the usual name.

    xarray keeps nodata as the array's own fill value in version 2, and in version 3 writes a float in base64.
    """
    import base64

    from imgpipe.formats.shared.attributes import FILL

    attributes = dict(node.attributes)
    has_dimensions = attributes.pop(_DIMENSIONS, None) is not None
    if is_xarray and has_dimensions and node.version == 2 and fill_value is not None:
        attributes.setdefault(FILL, fill_value)
    if isinstance(text := attributes.get(FILL), str):
        with contextlib.suppress(ValueError, struct.error):
            is_word = text in ("NaN", "Infinity", "-Infinity")
            attributes[FILL] = float(text) if is_word else struct.unpack("<d", base64.b64decode(text))[0]
    return attributes


def create_array(
    sink: Sink,
    member: str,
    output: Output,
    axes: "Axes",
    names: list[str] | None,
    of_root: dict[str, Any] | None = None,
) -> "NewArray":
    """Describes an array and the groups above it, of which the root has the attributes `of_root`. Gives the array.

    Each process that shares the folder does so, with the same bytes.
    """
    import json

    from imgpipe.formats.zarr.zarr_chunks import NewArray
    from imgpipe.formats.zarr.zarr_nodes import names_in

    assert isinstance(sink, Folder)
    if not all(map(system.is_plain_name, path := names_in(member))):
        raise UsageError(f"{member} cannot name an array in Zarr; give a name such as {sink.name}:/image")

    def describe(depth: int, kind: str, fields: dict[str, Any]) -> None:
        text = json.dumps(fields | {"zarr_format": 3, "node_type": kind}, indent=2)
        sink.put("/".join([*path[:depth], "zarr.json"]), np.frombuffer(text.encode(), np.uint8))

    level = 1 if output.options.compression is None else output.options.compression
    array = NewArray(sink, "/".join(path), axes.stored(axes.sizes), output.dtype, axes.stored(axes.chunks), level)
    for depth in range(len(path)):
        describe(depth, "group", {"attributes": of_root if of_root and not depth else {}})
    named = {"dimension_names": names} if names else {}
    describe(len(path), "array", array.description | {"attributes": _json_attributes(output)} | named)
    return array


def _json_attributes(output: Output) -> dict[str, Any]:
    """Gives an output's attributes in a form that JSON can hold, and notes any that have none."""
    import base64

    from imgpipe.formats.shared.attributes import FILL, to_write

    nodata = output.metadata.nodata
    attributes = to_write(output.metadata, nodata, output.dtype)
    if nodata is not None and output.dtype.kind == "f":
        attributes = {name: value for name, value in attributes.items() if name != "missing_value" or nodata == nodata}
        attributes[FILL] = base64.b64encode(struct.pack("<d", attributes[FILL])).decode()
    found = {}
    for name, value in attributes.items():
        try:
            found[_as_json(name)] = _as_json(value)
        except ValueError:
            note("lost attribute", f"left out the attribute {name!a}, which JSON cannot hold; write .h5 to keep it")
    return found


def _as_json(value: Any) -> Any:
    """Turns a value into plain Python for JSON.

    Raises ValueError for text that is not UTF-8, and for kinds of value that JSON lacks.
    """
    if isinstance(value, np.ndarray | np.generic) and not isinstance(plain := value.tolist(), np.generic):
        return _as_json(plain)
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, dict):
        return {_as_json(name): _as_json(each) for name, each in value.items()}
    if isinstance(value, str | bytes):
        return (value.encode() if isinstance(value, str) else value).decode()
    if isinstance(value, float) and not math.isfinite(value):  # as Zarr writes its own fill values
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, int | float | None):
        return value
    raise ValueError(value)
