"""Zarr, whose file is a folder. Versions 2 and 3 are read, and 3 is written."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe.errors import DataError, UsageError
from imgpipe.formats.base import Format, Input, Origin, Output, ReadOptions, decoding
from imgpipe.formats.metadata import Metadata, Step
from imgpipe.storage.atomic import NewFolder
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink

_DESCRIPTIONS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")


class Zarr(Format):
    name = "zarr"
    extensions = ("zarr",)
    types = (*(Format.types or ()), "bool")
    encode_options = ("out_layout", "compression")
    is_folder = has_members = True
    carries = ("axes", "attributes", "nodata")
    codec_seconds = 1e-9

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        raise DataError("is a file, but Zarr is a folder; if it is zipped, unzip it")

    def open_folder(self, path: str, member: str, options: ReadOptions, operand: bool) -> Input:
        from imgpipe.formats import arrays

        zarr = arrays.library("zarr", "Zarr")
        with decoding("Zarr"):
            data = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
            metadata = Metadata()
            names: list[str] = []
            if isinstance(root := data, zarr.Group):
                found = {
                    f"/{name}": each for name, each in root.members(max_depth=None) if isinstance(each, zarr.Array)
                }
                scales = dict(root.attrs.get("ome", root.attrs)).get("multiscales")
                if scales and not member:
                    member, names, metadata = _largest_scale(scales[0])
                member = member or arrays.only_image(
                    {n: (each.shape, each.dtype) for n, each in sorted(found.items())}, path
                )
                if (data := found.get("/" + member.strip("/"))) is None:
                    raise UsageError(f"has no array {member}; choose from {arrays.listed(sorted(found))}")
            elif member.strip("/"):
                raise UsageError(f"is one array, with no name; leave out :{member}")
            attributes = dict(data.attrs)
            own_names = attributes.pop("_ARRAY_DIMENSIONS", None) or getattr(data.metadata, "dimension_names", None)
            axes = arrays.Axes.of(data.shape, data.dtype, names or own_names or (), options, operand)
            arrays.check_size(axes.shape, data.nbytes_stored, options)
        metadata = metadata._replace(axes=axes.frames, member="" if names else member).with_attributes(attributes)
        values = arrays.Chunked(data, data.dtype, axes, data.chunks, "Zarr")
        return Input(self, values, axes.layout, ("layout", "max_pixels"), metadata=metadata)

    def check_replacing(self, path: str, member: str) -> None:
        from imgpipe.formats.arrays import refuse_sharing

        if not os.path.isdir(path):
            raise DataError(f"{path} is a file, and Zarr is a folder; move it, or choose another -o")
        for part in filter(None, member.split("/")):
            refuse_sharing(path, sorted(set(os.listdir(path)) - {part, *_DESCRIPTIONS}))
            if not os.path.isdir(path := os.path.join(path, part)):
                return
        is_old_array = os.path.exists(os.path.join(path, ".zarray"))
        chunks = {name for name in os.listdir(path) if is_old_array and name.replace(".", "").isdigit()}
        is_group = any(os.path.exists(os.path.join(path, "c", name)) for name in _DESCRIPTIONS)
        refuse_sharing(path, sorted(set(os.listdir(path)) - chunks - {*_DESCRIPTIONS, "" if is_group else "c"}))

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats import arrays

        assert isinstance(sink, NewFolder)
        zarr = arrays.library("zarr", "Zarr")
        axes = arrays.Axes.for_output(output)
        level = output.options.compression
        data = zarr.create_array(
            zarr.storage.LocalStore(sink.part),
            name=output.metadata.member.strip("/") or None,
            shape=axes.sizes,
            dtype=output.dtype,
            chunks=axes.chunks,
            compressors=None if level == 0 else zarr.codecs.ZstdCodec(level=level or 1),
            dimension_names=axes.names,
            attributes={name: _as_json(value) for name, value in output.metadata.all_attributes(output.dtype).items()},
            config={"write_empty_chunks": True},
        )
        return arrays.SliceWriter(data, axes, is_chunked=True)


FORMAT = Zarr()


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _as_json(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | dict | None) else str(value)


def _largest_scale(scales: Any) -> tuple[str, list[str], Metadata]:
    """Of an OME-Zarr pyramid: its name, those of its axes, and its pixel size."""
    level = scales["datasets"][0]
    axes = [each if isinstance(each, dict) else {"name": each} for each in scales.get("axes", "tczyx")]
    sizes = next((each["scale"] for each in level.get("coordinateTransformations", ()) if "scale" in each), ())
    steps = tuple(
        (axis["name"], Step(size, axis["unit"])) for axis, size in zip(axes, sizes, strict=False) if "unit" in axis
    )
    return level["path"], [axis["name"] for axis in axes], Metadata(steps=steps)
