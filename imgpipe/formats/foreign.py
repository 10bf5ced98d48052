"""Well-known kinds of file that imgpipe does not read, and a command that converts each."""

import re

from imgpipe.errors import DataError
from imgpipe.formats.base import Origin

# A name, how such a file starts, its extensions, and the remedy.
_KINDS = (
    ("HEIC", rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", "heic heif hif", "heif-convert FILE out.png"),
    (
        "camera raw",
        rb"....ftypcrx |FUJIFILMCCD|II(RO|RS|U\0)|MMOR",
        "cr2 cr3 nef arw raf orf rw2 pef",
        "dcraw_emu -T FILE",
    ),
    (
        "video",
        rb"....(ftyp|moov)|\x1aE\xdf\xa3|RIFF....AVI ",
        "mp4 m4v mov mkv webm avi",
        "ffmpeg -i FILE -f yuv4mpegpipe out.y4m",
    ),
    ("EXR", rb"v/1\x01", "exr", "oiiotool FILE -o out.tif"),
    ("DICOM", rb"(?!)", "dcm dicom", "dcm2pnm +on2 FILE out.png"),
    # Its values lie in the file as they are, so with --size and --offset it is read as raw pixels under any name.
    ("classic netCDF", rb"CDF[\x01\x02\x05]", "", "nccopy -k nc4 FILE out.nc"),
    ("PDF", rb"%PDF-", "pdf", "pdftoppm -png FILE out"),
    ("gzip", rb"\x1f\x8b\x08", "gz", "gunzip FILE"),
    ("zip", rb"PK\x03\x04", "zip", "unzip FILE"),
    ("xz", rb"\xfd7zXZ", "xz", "unxz FILE"),
    ("bzip2", rb"BZh\d1AY", "bz2", "bunzip2 FILE"),
    ("Zstandard", rb"\x28\xb5\x2f\xfd", "zst", "unzstd FILE"),
    ("Photoshop", rb"8BPS\0", "psd", "magick FILE[0] out.png"),
    ("SVG", rb"<svg", "svg", "rsvg-convert FILE -o out.png"),
)
_DICOM_MARK = 128


def refuse(origin: Origin, *, by_content: bool) -> None:
    """Raw pixels may start with anything, so where they are meant only a name and a start that agree count."""
    for name, start, extensions, remedy in _KINDS:
        starts = re.match(start, origin.head, re.S) or (name == "DICOM" and origin.bytes_at(_DICOM_MARK, 4) == b"DICM")
        named = origin.extension in extensions.split()
        if (starts or named) if by_content else (starts and named):
            kind = name
            if name == "video":
                kind = f"{origin.extension.upper()} video" if named else "MP4 or other video"
            raise DataError(f"is {kind}, which imgpipe does not read; convert it first, as with: {remedy}")
