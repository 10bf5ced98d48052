"""Reads and writes the directories of EXIF. Values stay bytes, so that no text loses its accents on the way."""

import contextlib
import struct
from collections.abc import Callable, Container
from typing import NamedTuple

START = b"Exif\0\0"
ORIENTATION, DETAILS, GPS, INTEROPERABILITY, MAKER_NOTE = 274, 0x8769, 0x8825, 0xA005, 0x927C
BYTE, TEXT, SHORT, LONG, UTF8 = 1, 2, 3, 4, 129
# The bytes of one value of each type. A fraction is two numbers.
_SIZES = {BYTE: 1, TEXT: 1, SHORT: 2, LONG: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, UTF8: 1}
_FRACTIONS, _WIDE_POINTERS = (5, 10), (16, 18)
# The directories that each may point to. The first has no tag of its own.
_INNER = {None: (DETAILS, GPS), DETAILS: (INTEROPERABILITY,)}
_HEADERS = {"<": b"II*\0\x08\0\0\0", ">": b"MM\0*\0\0\0\x08"}
_MOST_BYTES, _MOST_ENTRIES = 1 << 24, 4096


class Entry(NamedTuple):
    """Holds the values of a tag, in little-endian order. `kind` is the number of their type."""

    kind: int
    data: bytes

    @property
    def length(self) -> int:
        """Gives the number of values."""
        return len(self.data) // _SIZES[self.kind]

    def swapped(self) -> "Entry":
        """Gives the entry with its values in the other byte order."""
        size = 4 if self.kind in _FRACTIONS else _SIZES[self.kind]
        data = bytearray(self.data)
        for place in range(size):
            data[place::size] = self.data[size - 1 - place :: size]
        return Entry(self.kind, bytes(data))


Directory = dict[int, "Entry | Directory"]


class Exif(NamedTuple):
    """Holds the first directory, with the others inside it. `order` is the byte order, as `struct` names it."""

    tags: Directory
    order: str = "<"

    def packed(self) -> bytes | None:
        """Builds a block that holds these tags and nothing else, if they say more than which way is up."""
        if not self.tags.keys() - {ORIENTATION}:
            return None
        return _HEADERS[self.order] + packed_directory(self.tags, 8, self.order)

    def keeping(self, choose: Callable[[int | None, int, Entry], Entry | None]) -> "Exif":
        """Replaces each entry by `choose(its directory's tag, its own tag, entry)`, and leaves it out for None."""

        def kept(tags: Directory, owner: int | None) -> Directory:
            found = {
                tag: kept(each, tag) if isinstance(each, dict) else choose(owner, tag, each)
                for tag, each in tags.items()
            }
            return {tag: each for tag, each in found.items() if each}

        return self._replace(tags=kept(self.tags, None))


class Directories:
    """Reads directories from a block or a TIFF file. It leaves out an entry that points outside that."""

    def __init__(self, read: Callable[[int, int], bytes], length: int, order: str, *, is_big: bool = False) -> None:
        self._read, self._length, self._order = read, length, order
        self._count, self._place, self._entry = (
            struct.Struct(order + each) for each in (("Q", "Q", "HHQ8s") if is_big else ("H", "I", "HHI4s"))
        )
        self._bytes_left = _MOST_BYTES  # many entries may point to the same bytes

    def first(self, offset: int, wanted: Container[int] | None = None) -> Exif:
        """Reads the `wanted` tags of the first directory, which lies at `offset`, and the directories inside it."""
        return Exif(self._directory(offset, None, wanted), self._order)

    def _directory(self, offset: int, owner: int | None, wanted: Container[int] | None = None) -> Directory:
        """Reads the directory at `offset`. `owner` is the tag that points to it, or None for the first."""
        (count,) = self._count.unpack(self._bytes_at(offset, self._count.size))
        start, size = offset + self._count.size, self._entry.size
        table = self._bytes_at(start, size * min(count, _MOST_ENTRIES, (self._length - start) // size))
        found: Directory = {}
        for tag, kind, length, field in self._entry.iter_unpack(table):
            if wanted is not None and tag not in wanted:
                continue
            with contextlib.suppress(EOFError):
                if tag in _INNER.get(owner, ()):
                    pointer = self._place.format if kind in _WIDE_POINTERS else self._order + "I"
                    found[tag] = self._directory(struct.unpack_from(pointer, field)[0], tag)
                elif kind in _SIZES and length and tag not in (DETAILS, GPS, INTEROPERABILITY):
                    found[tag] = self._values(kind, length * _SIZES[kind], field)
        return found

    def _values(self, kind: int, size: int, field: bytes) -> Entry:
        """Reads an entry's values, which lie in its `field` if they fit, and otherwise where that points."""
        entry = Entry(kind, field[:size] if size <= len(field) else self._bytes_at(self._place.unpack(field)[0], size))
        return entry if self._order == "<" else entry.swapped()

    def _bytes_at(self, offset: int, size: int) -> bytes:
        if offset + size > self._length or size > self._bytes_left:
            raise EOFError
        self._bytes_left -= size
        return self._read(offset, size)


def parsed(block: bytes | None, wanted: Container[int] | None = None) -> Exif:
    """Reads a block, and of its first directory the `wanted` tags. Raises EOFError if that directory is not there."""
    data = (block or b"").removeprefix(START).removeprefix(START)
    if not data:
        return Exif({})
    order = "<" if data.startswith(b"II") else ">"
    offset = int.from_bytes(data[4:8], "little" if order == "<" else "big")
    return Directories(lambda at, size: data[at : at + size], len(data), order).first(offset, wanted)


def packed_directory(tags: Directory, offset: int, order: str = "<") -> bytes:
    """Gives a directory and all that it points to, for the given place in a block or file."""
    table, values = [struct.pack(order + "H", len(tags))], bytearray()
    start = offset + 2 + 12 * len(tags) + 4
    for tag, each in sorted(tags.items()):
        place = start + len(values)
        field = struct.pack(order + "I", place)
        if isinstance(each, dict):
            kind, length = LONG, 1
            values += packed_directory(each, place, order)
        else:
            (kind, data), length = each if order == "<" else each.swapped(), each.length
            if len(data) <= len(field):
                field = data
            else:
                values += data + bytes(len(data) % 2)
        table.append(struct.pack(order + "HHI4s", tag, kind, length, field))
    return b"".join([*table, bytes(4), values])
