"""Lists the formats with what is needed to find one, so that a command imports only those that it uses.

tests/cli/test_start.py holds this list against the modules in this folder.
"""

import functools
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import NamedTuple

from imgpipe.formats.shared.base import Format, Origin


class Entry(NamedTuple):
    """Describes a format well enough to find it, without importing its module."""

    module: str
    name: str
    extensions: tuple[str, ...]
    marks: tuple[bytes, ...] = ()
    """A file that the format claims by its signature has one of these at the offset `at`."""
    at: int = 0
    """The offset in a file at which its mark lies."""
    has_gpu_codec: bool = False

    @property
    def format(self) -> Format:
        """Gives the format itself, and imports its module the first time."""
        return _imported(self.module)

    def is_marked_in(self, head: bytes) -> bool:
        return head.startswith(self.marks, self.at)

    def is_suggested_by(self, origin: Origin) -> bool:
        """Tells whether an input has one of the format's extensions or marks."""
        if origin.extension in self.extensions:
            return True
        if self.at < len(origin.head):
            return self.is_marked_in(origin.head)
        return any(origin.bytes_at(self.at, len(mark)) == mark for mark in self.marks)


@functools.cache
def _imported(module: str) -> Format:
    found: Format = import_module(f"imgpipe.formats.{module}").FORMAT
    return found


_RAW_EXTENSIONS = ("bin", "raw", "dat", "gray", "grey", "rgb", "rgba", "yuv", "y", "nv12", "nv21", "u8", "u16", "f32")

# Of two formats that are equally sure of an input, the earlier one opens it.
ENTRIES = (
    Entry("raw", "raw", _RAW_EXTENSIONS),
    Entry("npy", "npy", ("npy",), (b"\x93NUMPY",)),
    Entry("text", "txt", ("txt", "tsv")),
    Entry("csv", "csv", ("csv",)),
    Entry("png", "png", ("png", "apng"), (b"\x89PNG",)),
    Entry("tiff", "tiff", ("tiff", "tif", "ome.tif", "ome.tiff"), (b"II", b"MM")),
    Entry("jpeg", "jpeg", ("jpg", "jpeg", "jpe", "jfif"), (b"\xff\xd8",), has_gpu_codec=True),
    Entry("bmp", "bmp", ("bmp", "dib"), (b"BM",)),
    Entry("pnm", "pnm", ("pnm", "pbm", "pgm", "ppm", "pam", "pfm"), (b"P",)),
    Entry("webp", "webp", ("webp",), (b"RIFF",)),
    Entry("gif", "gif", ("gif",), (b"GIF8",)),
    Entry("avif", "avif", ("avif",), (b"ftyp",), at=4),
    Entry("jxl", "jxl", ("jxl",), (b"\xff\x0a", b"\0\0\0\x0cJXL")),
    Entry("jp2", "jp2", ("jp2", "j2k", "j2c"), (b"\xff\x4f", b"\0\0\0\x0cjP")),
    Entry("npz", "npz", ("npz",), (b"PK",)),
    Entry("y4m", "y4m", ("y4m",), (b"YUV4",)),
    Entry("hex", "hex", ("hex", "mem")),
    Entry("fits", "fits", ("fits", "fit", "fts"), (b"SIMPLE",)),
    Entry("mrc", "mrc", ("mrc", "mrcs", "map", "rec", "st", "ali"), (b"MAP ",), at=208),
    Entry("hdf5", "hdf5", ("h5", "hdf5", "hdf", "he5", "nxs"), (b"\x89HDF",)),
    Entry("zarr", "zarr", ("zarr",)),
    Entry("ome_zarr", "ome-zarr", ("ome.zarr",)),
)


@functools.lru_cache(maxsize=1024)
def likely_entries(first_byte: bytes, extension: str = "") -> list[Entry]:
    """Lists, in their order, the formats that may be suggested by a file with this start and extension."""
    return [
        each
        for each in ENTRIES
        if extension in each.extensions or each.at or any(mark[:1] == first_byte for mark in each.marks)
    ]


ENTRY_BY_NAME = {name: each for each in ENTRIES for name in (each.name, *each.extensions)}


class _ByName(Mapping[str, Format]):
    """Maps names and extensions to their formats. Each format is imported when it is first taken out."""

    def __getitem__(self, name: str) -> Format:
        return ENTRY_BY_NAME[name].format

    def __contains__(self, name: object) -> bool:
        return name in ENTRY_BY_NAME

    def __iter__(self) -> Iterator[str]:
        return iter(ENTRY_BY_NAME)

    def __len__(self) -> int:
        return len(ENTRY_BY_NAME)


BY_NAME = _ByName()
