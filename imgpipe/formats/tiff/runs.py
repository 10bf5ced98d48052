"""Decodes a run of a TIFF's strips or tiles into one array.

Each read, decoding and copy is a turn at Python's lock, for which many threads queue. A run takes one read, and
leaves one copy to be made.
"""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, FILLORDER, PREDICTOR, TIFF

from imgpipe.graph.types import Array
from imgpipe.storage.files import File

# These give a segment's bytes as they would lie in a plain file.
_OF_BYTES = {COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.ZSTD}


def suits(page: Any) -> bool:
    """Tells whether a page is one plane of whole values, in this machine's byte order and in a plain compression."""
    is_plain = page.bitspersample == 8 * page.dtype.itemsize and page.fillorder == FILLORDER.MSB2LSB
    is_plain &= page.dtype.newbyteorder(page.parent.byteorder).isnative and not page.is_subsampled
    return bool(is_plain and page.compression in _OF_BYTES and page.shaped[:2] == (1, 1) and page.tiledepth == 1)


def decoded(file: File, page: Any, offsets: Array, lengths: Array, shape: tuple[int, ...], rows: int) -> Array | None:
    """Gives segments of this (H, W, C) shape along a first axis. The last needs only this many `rows`.

    Gives None if they lie far apart, or if any is not just as long as it should be. tifffile then knows what to do.
    """
    start, end = int(offsets.min()), int((offsets + lengths).max())
    if not start or not lengths.all() or end - start > 2 * lengths.sum():
        return None
    file.read_at(start, data := np.empty(end - start, np.uint8))
    values = np.empty((len(offsets), *shape), page.dtype)
    rooms = values.reshape(len(values), -1).view(np.uint8)
    needed = [values[0].nbytes] * (len(values) - 1) + [values[0, :rows].nbytes]
    try:
        decompress = TIFF.DECOMPRESSORS[page.compression]
        for at, length, room, size in zip((offsets - start).tolist(), lengths.tolist(), rooms, needed, strict=True):
            if len(decompress(data[at : at + length], out=room)) < size:
                return None
        if page.predictor != PREDICTOR.NONE:
            values = TIFF.UNPREDICTORS[page.predictor](values, axis=-2, out=values)
    except (RuntimeError, ValueError, LookupError):  # the codecs' errors are of the first kind
        return None
    return values
