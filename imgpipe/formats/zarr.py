"""Zarr, whose file is a folder. Versions 2 and 3 are read, and 3 is written."""

import contextlib
import math
import os
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpipe.errors import DataError, UsageError
from imgpipe.formats.base import Format, Input, Origin, Output, ReadOptions, decoding, listed
from imgpipe.formats.metadata import Metadata
from imgpipe.notes import note
from imgpipe.storage.atomic import Folder
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink

if TYPE_CHECKING:
    from imgpipe.formats.arrays import Axes

DESCRIPTIONS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
# Where xarray keeps the names of axes in version 2.
_DIMENSIONS = "_ARRAY_DIMENSIONS"


class Zarr(Format):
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
        from imgpipe.formats import arrays
        from imgpipe.formats.attributes import with_attributes
        from imgpipe.formats.zarr_groups import chosen

        zarr = arrays.library("zarr", "Zarr")
        with decoding("Zarr"):
            root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
            is_group = isinstance(root, zarr.Group)
            if not is_group and member.strip("/"):
                raise UsageError(f"is one array, with no name; leave out :{member}")
            name, data, level = chosen(root, member, path) if is_group else ("", root, None)
            attributes = _attributes(data, is_xarray=level is None)
            names = level.axes if level else _dimension_names(data)
            axes = arrays.Axes.of(data.shape, data.dtype, names, options, operand)
            values = arrays.Chunked(data, data.dtype, axes, data.chunks, "Zarr")
            arrays.check_size(axes.shape, data.nbytes_stored, options)
            metadata = (
                level.metadata if level else Metadata(uncarried=_coordinates(root, name, names) if is_group else ())
            )
        # The number of a scale is no name for an output's array, unless the user gave it.
        is_unnamed = level is not None and name.strip("/") != member.strip("/")
        metadata = metadata._replace(
            axes=axes.frames, dimensions=axes.dimensions(names), member="" if is_unnamed else name
        )
        source = Input(self, values, axes.layout, ("layout", "max_pixels"), metadata=metadata)
        return with_attributes(source._replace(has_guessed_channels=axes.has_guessed_channels), attributes)

    def check_replacing(self, path: str, member: str) -> None:
        from imgpipe.formats.arrays import refuse_sharing

        if not os.path.isdir(path):
            raise DataError(f"{path} is a file, and Zarr is a folder; move it, or choose another -o")
        for part in filter(None, member.split("/")):
            refuse_sharing(path, sorted(set(os.listdir(path)) - {part, *DESCRIPTIONS}))
            if not os.path.isdir(path := os.path.join(path, part)):
                return
        is_old_array = os.path.exists(os.path.join(path, ".zarray"))
        chunks = {name for name in os.listdir(path) if is_old_array and name.replace(".", "").isdigit()}
        is_group = any(os.path.exists(os.path.join(path, "c", name)) for name in DESCRIPTIONS)
        refuse_sharing(path, sorted(set(os.listdir(path)) - chunks - {*DESCRIPTIONS, "" if is_group else "c"}))

    def note_losses(self, output: Output) -> None:
        super().note_losses(output)
        _json_attributes(output)

    def grain(self, output: Output) -> tuple[int, int]:
        from imgpipe.formats.arrays import chunk_grain

        return chunk_grain(output)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats import arrays

        axes = arrays.Axes.for_output(output)
        names = axes.names(output.metadata.dimensions)
        data = create_array(store_in(sink), output.metadata.member, output, axes, names)
        return arrays.SliceWriter(data, axes, is_chunked=True)


FORMAT = Zarr()


def _dimension_names(data: Any) -> Sequence[str]:
    return data.attrs.get(_DIMENSIONS) or getattr(data.metadata, "dimension_names", None) or ()


def _coordinates(group: Any, member: str, names: Sequence[str]) -> tuple[str, ...]:
    """xarray keeps the positions along an axis in an array of that axis's name."""
    from imgpipe.formats.zarr_groups import node_at

    beside = node_at(group, member.rpartition("/")[0])
    found = [name for name in names if isinstance(name, str) and name.isidentifier() and name in beside]
    return (f"coordinates along {listed(found)}",) if found else ()


def _attributes(data: Any, *, is_xarray: bool) -> dict[str, Any]:
    """xarray keeps nodata as the array's own fill value in version 2, and in version 3 writes a float in base64."""
    import base64

    from imgpipe.formats.attributes import FILL

    attributes = dict(data.attrs)
    has_dimensions = attributes.pop(_DIMENSIONS, None) is not None
    if is_xarray and has_dimensions and data.metadata.zarr_format == 2 and data.metadata.fill_value is not None:
        attributes.setdefault(FILL, data.metadata.fill_value)
    if isinstance(text := attributes.get(FILL), str):
        with contextlib.suppress(ValueError, struct.error):
            is_word = text in ("NaN", "Infinity", "-Infinity")
            attributes[FILL] = float(text) if is_word else struct.unpack("<d", base64.b64decode(text))[0]
    return attributes


def store_in(sink: Sink) -> Any:
    """Zarr's own threads go on after a failure, so they write through the folder, which can turn them away.

    Each process that shares the folder creates the array anew, so it sees only the descriptions that it wrote itself.
    """
    import asyncio

    from imgpipe.formats.arrays import library

    assert isinstance(sink, Folder)
    put, described = sink.put, set()
    storage = library("zarr.storage", "Zarr")

    class Store(storage.WrapperStore):  # type: ignore[name-defined,misc]
        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            is_hidden = key.endswith(DESCRIPTIONS) and key not in described
            return None if is_hidden else await super().get(key, prototype, byte_range)

        async def set(self, key: str, value: Any) -> None:
            if key.endswith(DESCRIPTIONS):
                described.add(key)
            await asyncio.to_thread(put, key, value.as_numpy_array())

        async def set_if_not_exists(self, key: str, value: Any) -> None:
            if key not in described:
                await self.set(key, value)

    return Store(storage.LocalStore(sink.part))


def create_array(store: Any, member: str, output: Output, axes: "Axes", names: list[str] | None) -> Any:
    from imgpipe.formats.arrays import library

    zarr, level = library("zarr", "Zarr"), output.options.compression
    return zarr.create_array(
        store,
        name=member.strip("/") or None,
        shape=axes.stored(axes.sizes),
        dtype=output.dtype,
        chunks=axes.stored(axes.chunks),
        compressors=None if level == 0 else zarr.codecs.ZstdCodec(level=level or 1),
        dimension_names=names,
        attributes=_json_attributes(output),
        config={"write_empty_chunks": True},
    )


def _json_attributes(output: Output) -> dict[str, Any]:
    import base64

    from imgpipe.formats.attributes import FILL, to_write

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
    """Raises ValueError for text that is not UTF-8, and for kinds of value that JSON lacks."""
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
