"""Compresses a frame's rows in bands, side by side, into one zlib stream."""

import struct

import numpy as np

from imgpipe.graph.types import Array, spans
from imgpipe.machine.tasks import each_result

try:
    from zlib_ng import zlib_ng as zlib
except ImportError:  # a checkout is also tested where nothing can be installed
    import zlib  # type: ignore[no-redef]

_BAND_BYTES = 1 << 20
_UP_FILTER = 2
_HEADER = b"\x78\x01"
_BARE_WINDOW = -15
_ADLER_MODULUS = 65521


def deflated(frame: Array, level: int | None, threads: int) -> list[bytes]:
    """Gives a frame's zlib stream in pieces, which do not depend on `threads`."""

    def band(span: tuple[int, int]) -> tuple[bytes, int, int]:
        rows, compressor = _filtered(frame, *span), _compressor(level)
        data = compressor.compress(rows) + compressor.flush(
            zlib.Z_SYNC_FLUSH if span[1] < len(frame) else zlib.Z_FINISH
        )
        return data, zlib.adler32(rows), len(rows)

    bands = each_result(band, list(spans(len(frame), max(_BAND_BYTES // frame[0].nbytes, 1))), threads)
    low, high = 1, 0
    for _, checksum, length in bands:
        high = (high + (checksum >> 16) + length * (low - 1)) % _ADLER_MODULUS
        low = (low + (checksum & 0xFFFF) - 1) % _ADLER_MODULUS
    pieces = [data for data, _, _ in bands]
    pieces[0] = _HEADER + pieces[0]
    pieces[-1] += struct.pack(">HH", high, low)
    return pieces


def _compressor(level: int | None) -> "zlib._Compress":
    if level is None:  # on photos, run lengths alone come near a full search, several times as fast
        return zlib.compressobj(1, wbits=_BARE_WINDOW, memLevel=9, strategy=zlib.Z_RLE)
    # zlib-ng's level 1 has fixed codes, which hardly shrink a photo.
    return zlib.compressobj(2 if level == 1 else level, wbits=_BARE_WINDOW)


def _filtered(frame: Array, start: int, stop: int) -> memoryview:
    """Gives the rows from `start` to `stop`, each less the one above it, behind a byte that says so."""
    with_above = np.ascontiguousarray(frame[max(start - 1, 0) : stop], frame.dtype.newbyteorder(">"))
    rows = with_above.reshape(len(with_above), -1).view(np.uint8)
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    return filtered[start - stop :].reshape(-1).data
