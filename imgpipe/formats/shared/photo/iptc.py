"""Reads and writes the data sets of IPTC's Information Interchange Model."""

from collections.abc import Callable, Iterator

# A data set's record, and its number in that.
Key = tuple[int, int]
# The versions of the two records, and the character set. Alone they say nothing of the picture.
FRAMING = {(1, 0), (1, 90), (2, 0)}
_MARKER, _LONG = 0x1C, 0x8000


def keeping(block: bytes | None, is_kept: Callable[[Key, bytes], bool]) -> bytes | None:
    """Builds a block of the chosen data sets. Whatever follows the last whole one is left out."""
    kept = [(key, whole) for key, value, whole in _data_sets(block or b"") if is_kept(key, value)]
    return b"".join(whole for _, whole in kept) if any(key not in FRAMING for key, _ in kept) else None


def _data_sets(block: bytes) -> Iterator[tuple[Key, bytes, bytes]]:
    """Yields the key, the value and all the bytes of each data set."""
    at = 0
    while at + 5 <= len(block) and block[at] == _MARKER:
        start, length = at + 5, int.from_bytes(block[at + 3 : at + 5])
        if length & _LONG:  # the rest of it says how many bytes the true length has
            start += length - _LONG
            length = int.from_bytes(block[at + 5 : start])
        if (end := start + length) > len(block):
            return
        yield (block[at + 1], block[at + 2]), block[start:end], block[at:end]
        at = end
