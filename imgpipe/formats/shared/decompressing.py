"""Decompresses chunks whose size is known. Python's lock is free meanwhile, so threads do it side by side."""

import imagecodecs
import numpy as np

from imgpipe.graph.types import Array

# The names that imagecodecs has for each compressor's decoder.
DECODERS = {"zstd": "zstd_decode", "gzip": "gzip_decode", "zlib": "deflate_decode", "blosc": "blosc_decode"}
_BLOSC_HEADER_BYTES = 16


def decompressed(data: Array, compressor: str | None, size: int) -> Array:
    """Gives exactly `size` bytes, and takes no room for more. A damaged chunk raises ValueError or RuntimeError."""
    if compressor == "blosc":  # it trusts the length in its header
        stated = int.from_bytes(data[12:_BLOSC_HEADER_BYTES].tobytes(), "little")
        if not _BLOSC_HEADER_BYTES <= stated <= len(data):
            raise ValueError("a chunk is cut short")
    if compressor:
        data = getattr(imagecodecs, DECODERS[compressor])(data, out=np.empty(size, np.uint8))
    if len(data) != size:
        raise ValueError(f"a chunk has {len(data)} bytes, not {size}")
    return data
