"""Decodes and encodes Zarr's chunks on the thread that asks, since zarr-python passes all through one event loop.

That covers the codecs of Zarr's specification. zarr-python reads an array that has any other.
"""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from imgpipe.formats.shared.arrays import library
from imgpipe.formats.shared.decompressing import DECODERS, decompressed
from imgpipe.formats.zarr.zarr_nodes import Node
from imgpipe.graph.types import Array, DType
from imgpipe.messages.errors import DataError
from imgpipe.storage.atomic import Folder
from imgpipe.storage.chunks import InChunks, Place
from imgpipe.storage.files import File

_ARRAY_FIELDS = {
    *("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"),
    *("attributes", "dimension_names"),
}
_FILL_WORDS = ("NaN", "Infinity", "-Infinity")
_CHECKSUM_BYTES = 4
# A shard's index has this as the offset of a chunk that was left out.
_LEFT_OUT = 2**64 - 1
_KEPT_INDEXES = 64


class _Unusual(Exception):
    """Says that an array's description has something that only zarr-python can judge."""


class _Codecs(NamedTuple):
    """Describes how a chunk is stored: its axes in `order`, as `dtype`, then compressed, and then with a checksum."""

    sizes: tuple[int, ...]
    dtype: DType
    order: tuple[int, ...]
    compressor: str | None = None
    has_checksum: bool = False

    @classmethod
    def of(cls, listed: Any, sizes: Sequence[int], dtype: DType) -> "_Codecs":
        """Reads a list of codecs of version 3."""
        order = tuple(range(len(sizes)))
        match listed:
            case [{"name": "transpose", "configuration": {"order": [*own]}}, *rest] if sorted(own) == list(order):
                order, listed = tuple(own), rest
        match listed:
            case [{"name": "bytes", "configuration": {"endian": "little" | "big" as endian}}, *rest]:
                dtype = dtype.newbyteorder("<" if endian == "little" else ">")
            case [{"name": "bytes"}, *rest] if dtype.itemsize == 1:
                pass
            case _:
                raise _Unusual
        names = [codec["name"] if isinstance(codec, dict) else codec for codec in rest]
        compressor = names[0].removeprefix("numcodecs.") if names else None
        compressor, others = (compressor, names[1:]) if compressor in DECODERS else (None, names)
        if others not in ([], ["crc32c"]):
            raise _Unusual
        return cls(tuple(sizes), dtype, order, compressor, bool(others))

    @property
    def plain_bytes(self) -> int:
        """Gives the length of a chunk before it is compressed."""
        return math.prod(self.sizes) * self.dtype.itemsize

    def decoded(self, data: Array) -> Array:
        """Turns a chunk's stored bytes into its values, and checks any checksum."""
        if self.has_checksum:
            data, stated = data[:-_CHECKSUM_BYTES], int.from_bytes(data[-_CHECKSUM_BYTES:].tobytes(), "little")
            if library("google_crc32c", "Zarr with checksums").value(data.tobytes()) != stated:
                raise ValueError("a checksum does not match")
        plain = decompressed(data, self.compressor, self.plain_bytes)
        stored = plain.view(self.dtype).reshape([self.sizes[axis] for axis in self.order])
        return stored.transpose([self.order.index(axis) for axis in range(len(self.order))])


class _Names(NamedTuple):
    """Describes how the files of an array's chunks are named."""

    folder: str
    prefix: tuple[str, ...] = ("c",)
    separator: str = "/"

    def of(self, place: Place) -> str:
        """Gives the path of the file at a place in the grid of chunks or shards."""
        return os.path.join(self.folder, self.separator.join([*self.prefix, *map(str, place)]))


class _Files(InChunks):
    """Reads an array with a file for each chunk. Where there is no file, the array has its `fill_value`."""

    def __init__(self, shape: Sequence[int], names: _Names, codecs: _Codecs, fill_value: Any) -> None:
        super().__init__(shape, codecs.dtype, codecs.sizes)
        self._names, self._codecs = names, codecs
        self.fill_value = None if fill_value is None else np.array(fill_value, self.dtype)[()]

    def chunk(self, place: Place) -> Array:
        if (data := self._stored(place)) is None:
            return np.broadcast_to(np.array(0 if self.fill_value is None else self.fill_value, self.dtype), self.chunks)
        return self._codecs.decoded(data)

    def _stored(self, place: Place) -> Array | None:
        return _bytes_in(self._names.of(place))


class _Shards(_Files):
    """Reads an array whose files each hold several chunks, and an `index` of their offsets and lengths."""

    def __init__(
        self, shape: Sequence[int], names: _Names, codecs: _Codecs, fill_value: Any, index: _Codecs, location: str
    ) -> None:
        super().__init__(shape, names, codecs, fill_value)
        length, self._counts = index.plain_bytes + _CHECKSUM_BYTES * index.has_checksum, index.sizes[:-1]

        @functools.lru_cache(_KEPT_INDEXES)
        def index_in(path: str) -> Array | None:
            data = _bytes_in(path, 0 if location == "start" else -length, length)
            return None if data is None else index.decoded(data)

        self._index_in = index_in

    def _stored(self, place: Place) -> Array | None:
        shard, inside = zip(*map(divmod, place, self._counts), strict=True)
        if (index := self._index_in(path := self._names.of(shard))) is None:
            return None
        offset, length = map(int, index[inside])
        return None if offset == length == _LEFT_OUT else _bytes_in(path, offset, length)


class NewArray(_Files):
    """Writes an array of version 3 at `member` in an output's folder.

    With a `level` above 0, its chunks are in zstd.
    """

    def __init__(
        self, folder: Folder, member: str, shape: Sequence[int], dtype: DType, chunks: Sequence[int], level: int
    ) -> None:
        codecs = _Codecs(tuple(chunks), dtype.newbyteorder("<"), tuple(range(len(shape))), "zstd" if level else None)
        super().__init__(shape, _Names(member), codecs, 0)
        self._folder, self._level = folder, level

    @property
    def description(self) -> dict[str, Any]:
        """Gives the fields of the array's zarr.json that say how it is stored."""
        order = {"configuration": {"endian": "little"}} if self.dtype.itemsize > 1 else {}
        zstd = {"name": "zstd", "configuration": {"level": self._level, "checksum": False}}
        return {
            "shape": self.shape,
            "data_type": self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": self._names.separator}},
            "fill_value": self.dtype.type(0).item(),
            "codecs": [{"name": "bytes"} | order, *([zstd] if self._level else [])],
        }

    def store(self, place: Place, values: Array) -> None:
        data = values.reshape(-1).view(np.uint8)
        if self._level:
            data = np.frombuffer(imagecodecs.zstd_encode(data, self._level), np.uint8)  # type: ignore[arg-type]
        self._folder.put(self._names.of(place), data)

    def _stored(self, place: Place) -> Array | None:
        return _bytes_in(os.path.join(self._folder.draft, self._names.of(place)))


def values_of(node: Node) -> Any:
    """Gives an array that takes slices, with its `shape`, `dtype`, `chunks` and `fill_value`."""
    try:
        if node.dtype.kind not in "biuf" or not _are_sizes(node.shape, len(node.shape)):
            raise _Unusual
        return _of_version_2(node) if node.version == 2 else _of_version_3(node)
    except _Unusual:
        return _through_library(node)


def _through_library(node: Node) -> Any:
    """Opens an array with zarr-python, and refuses chunks behind broken links as our own reader does."""
    zarr = library("zarr", "This kind of Zarr")

    class Store(zarr.storage.LocalStore):  # type: ignore[misc, name-defined]
        """Reads the array's files for zarr-python, and refuses one that is absent only since a link is broken."""

        async def get(self, key: str, *others: Any, **named: Any) -> Any:
            if (found := await super().get(key, *others, **named)) is None:
                _refuse_broken_link(os.path.join(node.folder, key))
            return found

    return zarr.open_array(Store(node.folder, read_only=True), zarr_format=node.version, mode="r")


def _of_version_2(node: Node) -> _Files:
    facts: dict[str, Any] = {"filters": None, "dimension_separator": ".", **node.description}
    axes = tuple(range(len(node.shape)))
    match facts:
        case {
            "zarr_format": 2,
            "chunks": sizes,
            "order": "C" | "F" as order,
            "compressor": compressor,
            "filters": None | [],
            "dimension_separator": "." | "/" as separator,
            "fill_value": fill,
        } if _are_sizes(sizes, len(axes)) and (compressor is None or compressor["id"] in DECODERS):
            stored_axes = axes if order == "C" else axes[::-1]
            codecs = _Codecs(tuple(sizes), node.dtype, stored_axes, compressor and compressor["id"])
            return _Files(node.shape, _Names(node.folder, (), separator), codecs, _fill_value(fill, node.dtype))
    raise _Unusual


def _of_version_3(node: Node) -> _Files:
    facts = node.description
    if any(value != [] for name, value in facts.items() if name not in _ARRAY_FIELDS):
        raise _Unusual
    match facts:
        case {
            "zarr_format": 3,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": sizes}},
            "chunk_key_encoding": {"name": "default" | "v2" as naming} as keys,
            "fill_value": fill,
            "codecs": listed,
        } if _are_sizes(sizes, len(node.shape)):
            prefix, usual = (("c",), "/") if naming == "default" else ((), ".")
            names = _Names(node.folder, prefix, keys.get("configuration", {}).get("separator", usual))
        case _:
            raise _Unusual
    if names.separator not in ("/", "."):
        raise _Unusual
    match listed:
        case [{"name": "sharding_indexed", "configuration": settings}]:
            return _in_shards(node, names, sizes, settings, _fill_value(fill, node.dtype))
    return _Files(node.shape, names, _Codecs.of(listed, sizes, node.dtype), _fill_value(fill, node.dtype))


def _in_shards(node: Node, names: _Names, sizes: Sequence[int], settings: dict[str, Any], fill: Any) -> _Shards:
    """Gives an array whose shards have these `sizes`, from the settings of its sharding codec."""
    inner, location = settings["chunk_shape"], settings.get("index_location", "end")
    if not _are_sizes(inner, len(sizes)) or location not in ("start", "end"):
        raise _Unusual
    counts, rests = zip(*map(divmod, sizes, inner), strict=True)
    index = _Codecs.of(settings.get("index_codecs"), (*counts, 2), np.dtype(np.uint64))
    if any(rests) or index.compressor:
        raise _Unusual
    return _Shards(node.shape, names, _Codecs.of(settings.get("codecs"), inner, node.dtype), fill, index, location)


def _are_sizes(found: Any, count: int) -> bool:
    """Tells whether a value from JSON is a list of `count` positive integers."""
    return isinstance(found, list | tuple) and len(found) == count and all(type(n) is int and n > 0 for n in found)


def _fill_value(stated: Any, dtype: DType) -> float | None:
    if dtype.kind == "f" and (isinstance(stated, float) or stated in _FILL_WORDS):
        return float(stated)
    if isinstance(stated, int | None):
        return stated
    raise _Unusual


def _bytes_in(path: str, offset: int = 0, length: int | None = None) -> Array | None:
    """Reads a file or a piece of it, whose offset counts from the end if it is negative. None if there is no file."""
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            start = size + offset if offset < 0 else offset
            if length is not None and not 0 <= start <= size - length:
                raise ValueError("a shard is cut short")
            data = np.empty(size if length is None else length, np.uint8)
            File(file, path).read_at(start, data)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        _refuse_broken_link(path)
        return None
    return data


def _refuse_broken_link(path: str) -> None:
    """Refuses a chunk that is absent since a link leads nowhere, as in a data set that git-annex has not fetched.

    Any other absent chunk was left out on purpose, and has the fill value.
    """
    while path and not os.path.lexists(path):
        path = os.path.dirname(path)
    if path and not os.path.exists(path):
        raise DataError(f"lacks data, since {path} is a link that leads nowhere; fetch or mount what it names")
