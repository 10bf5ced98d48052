"""Reads or writes one array of NumPy's .npz."""

import contextlib
import io
import os
import struct
from collections.abc import Callable
from typing import Any

from imgpipe.formats import npy
from imgpipe.formats.shared.base import Claim, Format, Input, Origin, Output, ReadOptions, decoding, listed
from imgpipe.graph.types import Array, Box
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.storage.boxes import Forwarding, Writer
from imgpipe.storage.checksums import checksum_of
from imgpipe.storage.files import File, Sink, named_errors, temporary_file

_PIECE_BYTES = 1 << 20
# NumPy reads no longer header.
_HEADER_BYTES = 1 << 14
# The header before each member ends with the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


class Npz(Format):
    """Handles .npz files, which are zip archives of .npy files."""

    name = "npz"
    extensions = ("npz",)
    types = None
    encode_options = ("out_layout", "compression")
    keeps_shape = stacks_results = has_members = True

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        length = int.from_bytes(origin.head[26:28], "little")
        is_own = origin.head.startswith(b"PK\3\4") and origin.bytes_at(30, length).endswith(b".npy")
        return Claim.SIGNATURE if is_own else super().claim(origin, options)

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        import zipfile

        from imgpipe.formats.shared import arrays

        file = origin.file(limits.FRAME_VALUES)
        with decoding(".npz"), zipfile.ZipFile(file.stream) as archive:
            headers = {name[:-4]: _header(archive, name) for name in archive.namelist() if name.endswith(".npy")}
            name = origin.member.lstrip("/") or arrays.only_image(headers, origin.path)
            if name not in headers:
                raise UsageError(f"has no array {name}; choose from {listed(list(headers))}")
            entry = archive.getinfo(f"{name}.npy")
            is_stored = entry.compress_type == zipfile.ZIP_STORED
            file, start = (file, _checked_start(file, entry)) if is_stored else (_unpacked(archive, entry), 0)
        file.stream.seek(0)
        inner = Origin(file.stream, origin.path, wait_for=0, operand=origin.operand)
        inner.held = file  # a temporary one is removed with its last reference
        file.stream.seek(start)
        source = npy.FORMAT.open_part(inner, options, start + entry.file_size if is_stored else None)
        return source._replace(format=self, metadata=source.metadata._replace(member=name))

    def check_replacing(self, path: str, member: str) -> None:
        import zipfile

        from imgpipe.formats.shared.arrays import refuse_sharing

        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                refuse_sharing(path, [name for name in archive.namelist() if name != _entry(member)])

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        return _Zipped(sink, output, beside)


FORMAT = Npz()


def _entry(member: str) -> str:
    """Gives the name in the archive of the array to write, which is image.npy if it has none."""
    return f"{os.path.basename(member) or 'image'}.npy"


def _header(archive: Any, name: str) -> tuple[Any, Any]:
    """Gives a member's sizes and type. Its start is read first, so that a bad checksum is not blamed on its header."""
    with archive.open(name) as member:
        sizes, _, dtype = npy.parsed_header(io.BytesIO(member.read(_HEADER_BYTES)))
    return sizes, dtype


def _checked_start(file: File, entry: Any) -> int:
    """Gives the offset of a member that is not compressed, once its bytes have been found to match their checksum."""
    lengths = _LOCAL_HEADER.unpack(file.bytes_at(entry.header_offset, _LOCAL_HEADER.size))
    start = file.stream.seek(entry.header_offset + _LOCAL_HEADER.size + sum(lengths))
    if checksum_of(file.stream, entry.file_size) != entry.CRC:
        raise ValueError(f"bad CRC-32 for {entry.filename!r}")
    return start


def _unpacked(archive: Any, entry: Any) -> File:
    """Decompresses a member into a temporary file."""
    copy = temporary_file()
    with archive.open(entry) as member:
        while piece := member.read(_PIECE_BYTES):
            copy.append(piece)
    return copy


class _Member(Sink):
    """Writes bytes into a member of an archive."""

    def append(self, data: Array | bytes) -> None:
        with named_errors(self.name):
            self.stream.write(memoryview(data))  # type: ignore[arg-type]


class _Zipped(Forwarding):
    """Writes an array as the one member of an archive."""

    def __init__(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> None:
        import zipfile

        level, self._name = output.options.compression, sink.name
        method = zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED
        with contextlib.ExitStack() as opened:
            stream = opened.enter_context(open(os.dup(sink.stream.fileno()), "wb"))
            archive = opened.enter_context(zipfile.ZipFile(stream, "w", method, compresslevel=level))
            member: Any = opened.enter_context(archive.open(_entry(output.metadata.member), "w", force_zip64=True))
            super().__init__(npy.FORMAT.create(_Member(member, sink.name), output, beside))
            self._opened = opened.pop_all()

    def write(self, box: Box, values: Array) -> None:
        self.target.write(box, values)

    def finish(self, frames: int) -> None:
        with named_errors(self._name):
            self._opened.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # an archive that is still open has failed already
            self._opened.close()
