"""Computes the CRC-32 of bytes and of files."""

import functools
import itertools
import sys
import zlib
from collections.abc import Callable
from typing import BinaryIO

_READ_BYTES = 1 << 22
# Up to this size and count, the quicker library does not make up for the time of its import.
_FEW_BYTES, _FEW_SUMS = 1 << 20, 16
_sums_made = itertools.count()


@functools.cache
def _quickest_crc32() -> Callable[[bytes | memoryview, int], int]:
    try:
        from zlib_ng.zlib_ng import crc32
    except ImportError:  # the same sums, only slower
        return zlib.crc32
    return crc32


def crc32(data: bytes | memoryview, start: int = 0) -> int:
    """Gives the CRC-32 of bytes, going on from `start`. It imports a quicker library once that pays."""
    is_slight = len(data) < _FEW_BYTES and "zlib_ng" not in sys.modules and next(_sums_made) < _FEW_SUMS
    return (zlib.crc32 if is_slight else _quickest_crc32())(data, start)


def checksum_of(stream: BinaryIO, length: int) -> int | None:
    """Reads `length` bytes and gives their CRC-32, or None if the stream has fewer."""
    checksum = 0
    while length and (data := stream.read(min(length, _READ_BYTES))):
        checksum, length = crc32(data, checksum), length - len(data)
    return None if length else checksum
