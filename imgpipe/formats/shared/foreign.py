"""Recognises well-known kinds of file that imgpipe does not read, and names a command that converts each."""

import re

from imgpipe.formats.shared.base import Origin
from imgpipe.messages.errors import DataError

_BIO_FORMATS = "bfconvert FILE out.ome.tif"
_HYPERSPY = "python -c \"import hyperspy.api as hs; hs.load('FILE').save('out.tif')\""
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
    # Microscopes. A DigitalMicrograph file has its version, its length in 4 or 8 bytes, and its byte order.
    ("DigitalMicrograph", rb"\0\0\0(\x03.{4}|\x04.{8})\0\0\0\x01", "dm3 dm4", _BIO_FORMATS),
    ("Zeiss CZI", rb"ZISRAWFILE", "czi", _BIO_FORMATS),
    ("Nikon ND2", rb"\xda\xce\xbe\x0a", "nd2", _BIO_FORMATS),
    ("Leica LIF", rb"p\0\0\0.{4}\*.{4}<\0L\0M\0S\0", "lif", _BIO_FORMATS),
    ("Olympus OIR", rb"OLYMPUSRAWFORMAT", "oir", _BIO_FORMATS),
    ("Olympus FluoView", rb"(?!)", "oib oif", _BIO_FORMATS),
    ("Zeiss ZVI", rb"(?!)", "zvi", _BIO_FORMATS),
    ("DeltaVision", rb"(?!)", "dv r3d", _BIO_FORMATS),
    ("Andor SIF", rb"Andor Technology", "sif", _BIO_FORMATS),
    ("Hamamatsu DCIMG", rb"DCIMG\0", "dcimg", _BIO_FORMATS),
    ("ICS", rb"..ics_version", "ics", _BIO_FORMATS),
    ("NRRD", rb"NRRD000", "nrrd nhdr", _BIO_FORMATS),
    ("NIfTI", rb"(?!)", "nii", _BIO_FORMATS),
    # Two programs call their files .ser.
    ("TIA series", rb"II\x97\x01[\x10\x20]\x02", "emi ser", _HYPERSPY),
    ("SER video", rb"LUCAM-RECORDER", "ser", "ffmpeg -i FILE out%05d.tif"),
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
    """Refuses an input of a well-known kind that imgpipe does not read, and says how to convert it.

    With `by_content`, its extension or its first bytes are enough. Otherwise both have to agree, since raw pixels may
    start with anything.
    """
    sure, likely = [], []
    for name, start, extensions, remedy in _KINDS:
        starts = re.match(start, origin.head, re.S) or (name == "DICOM" and origin.bytes_at(_DICOM_MARK, 4) == b"DICM")
        named = origin.extension in extensions.split()
        kind = name
        if name == "video":
            kind = f"{origin.extension.upper()} video" if named else "MP4 or other video"
        if starts and named:
            sure.append((kind, remedy))
        elif by_content and (starts or named):
            likely.append((kind, remedy))
    if sure or likely:
        kind, remedy = (sure or likely)[0]
        raise DataError(f"is {kind}, which imgpipe does not read; convert it first, as with: {remedy}")
