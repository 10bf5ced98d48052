"""Decodes and encodes HDF5's chunks on the thread that asks. The library would do so under one lock."""

import contextlib
import math
from typing import Any

import imagecodecs
import numpy as np

from imgpipe.formats.shared.decompressing import decompressed
from imgpipe.graph.types import Array
from imgpipe.storage.chunks import InChunks, Place

# The numbers under which filters are registered.
_SHUFFLE = 2
_COMPRESSORS = {1: "zlib", 32001: "blosc", 32015: "zstd"}


class _Compressed(InChunks):
    """Stands in for a data set whose chunks are perhaps shuffled, and then compressed. It writes only zlib."""

    def __init__(self, data: Any, compressor: str, *, is_shuffled: bool) -> None:
        super().__init__(data.shape, data.dtype, data.chunks)
        self._data, self._compressor, self._level = data, compressor, data.compression_opts
        self._is_shuffled = is_shuffled and self.dtype.itemsize > 1

    def chunk(self, place: Place) -> Array:
        starts = self._starts(place)
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            skipped_filters, stored = self._data.id.read_direct_chunk(starts)
            if not skipped_filters:
                return self._decoded(np.frombuffer(stored, np.uint8))
        # The chunk was never written, was stored without a filter, or is damaged. The library tells which.
        return np.asarray(self._data[tuple(slice(at, at + size) for at, size in zip(starts, self.chunks, strict=True))])

    def store(self, place: Place, values: Array) -> None:
        flat = values.reshape(-1)
        plain = imagecodecs.byteshuffle_encode(flat) if self._is_shuffled else flat
        stored = imagecodecs.deflate_encode(plain.view(np.uint8), self._level)  # type: ignore[arg-type]
        self._data.id.write_direct_chunk(self._starts(place), stored)

    def _decoded(self, stored: Array) -> Array:
        flat = decompressed(stored, self._compressor, math.prod(self.chunks) * self.dtype.itemsize).view(self.dtype)
        return (imagecodecs.byteshuffle_decode(flat) if self._is_shuffled else flat).reshape(self.chunks)

    def _starts(self, place: Place) -> tuple[int, ...]:
        return tuple(number * size for number, size in zip(place, self.chunks, strict=True))


def on_any_thread(data: Any) -> Any:
    """Gives a stand-in for a data set whose numbers are NumPy's, or the data set itself if it has other filters."""
    settings = data.id.get_create_plist()
    *before, last = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())] or [None]
    if last in _COMPRESSORS and before in ([], [_SHUFFLE]):
        return _Compressed(data, _COMPRESSORS[last], is_shuffled=bool(before))
    return data
