"""Tells whether two runs had the same input, without keeping its path."""

import functools
import os
import stat
import zlib
from typing import NamedTuple

from imgpipe.formats.shared.base import STDIN, split_member
from imgpipe.machine.system import SEPARATORS, birth_of, comparable


class Origin(NamedTuple):
    """Holds digests that identify an input. Two are the same input if their `place`, `way` or `file` is the same."""

    place: str
    """A digest of the real path. It holds if the input is edited, or the output folder is moved."""
    way: str = ""
    """A digest of the path from the output folder to the input. It holds if both are moved or copied together."""
    file: str = ""
    """A digest of the inode, birth, size and time. It holds if the input is renamed, or named by a hard link."""
    likeness: str = ""
    """A digest of the name, size and time: all that is known of an input that an old record has lost track of."""

    @classmethod
    def of_lost(cls, path: str, stamp: str) -> "Origin":
        """Makes the origin of an input that is gone, from its path and stamp in a record of version 1."""
        return cls("", likeness=_digest(":".join([os.path.basename(path), *stamp.split(":")[:2]])))

    def is_same(self, other: "Origin") -> bool:
        if not (self.place and other.place):
            return self.likeness == other.likeness
        return any(own and own == theirs for own, theirs in zip(self[:3], other[:3], strict=True))


def _digest(text: str) -> str:
    """Gives a digest of 64 bits, from two CRCs. Importing hashlib would add milliseconds to every run."""
    data = text.encode(errors="surrogatepass")
    return f"{zlib.crc32(data) << 32 | zlib.crc32(data[::-1]):016x}"


class Origins:
    """Finds the origins of the results in one folder. Each folder of inputs is looked up once."""

    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)
        self._places = functools.lru_cache(maxsize=1024)(self._find_places)

    def _find_places(self, inputs_folder: str) -> tuple[str, str]:
        """Gives the real path of a folder of inputs, and its path from the output folder."""
        real = os.path.realpath(inputs_folder)
        is_on_same_drive = os.path.splitdrive(real)[0] == os.path.splitdrive(self._folder)[0]
        return comparable(real), comparable(os.path.relpath(real, self._folder) if is_on_same_drive else real)

    def of(self, input_path: str) -> Origin:
        """Gives an input's origin. Stdin counts as the file behind it, and all pipes without a name as one input."""
        path, member = split_member("/dev/stdin" if input_path == STDIN else input_path)
        try:
            if stat.S_ISLNK((status := os.lstat(path := path.rstrip(SEPARATORS))).st_mode):
                status = os.stat(path := os.path.realpath(path))
        except OSError:
            return Origin(_digest("pipe"))
        (folder, name), member = os.path.split(path), member.strip("/")
        (place, way), own = self._places(folder), f"\0{comparable(name)}\0{member}"
        stamp = f"{status.st_size}:{status.st_mtime_ns}"
        # A removed file's inode goes to the next one, and files from one archive may share their size and time.
        file = status.st_ino and _digest(f"{status.st_dev}:{status.st_ino}:{birth_of(path, status)}:{stamp}:{member}")
        return Origin(_digest(place + own), _digest(way + own), file or "", _digest(f"{name}:{stamp}"))
