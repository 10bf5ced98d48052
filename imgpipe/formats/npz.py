"""Reads or writes one array of NumPy's .npz, through a temporary file."""

import os
from collections.abc import Callable
from typing import Any

from imgpipe.formats import npy
from imgpipe.formats.shared.base import Claim, Format, Input, Origin, Output, ReadOptions, decoding, listed
from imgpipe.graph.types import Array, Box
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink, temporary_file

_PIECE_BYTES = 1 << 20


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

        copy = temporary_file()
        with decoding(".npz"), zipfile.ZipFile(origin.file(limits.FRAME_VALUES).stream) as archive:
            headers = {name[:-4]: _header(archive, name) for name in archive.namelist() if name.endswith(".npy")}
            name = origin.member.lstrip("/") or arrays.only_image(headers, origin.path)
            if name not in headers:
                raise UsageError(f"has no array {name}; choose from {listed(list(headers))}")
            with archive.open(f"{name}.npy") as member:
                while piece := member.read(_PIECE_BYTES):
                    copy.append(piece)
        copy.stream.seek(0)
        inner = Origin(copy.stream, origin.path, wait_for=0, operand=origin.operand)
        inner.held = copy  # which is removed with its last reference
        source = npy.FORMAT.open(inner, options)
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
    with archive.open(name) as member:
        sizes, _, dtype = npy.parsed_header(member)
    return sizes, dtype


class _Zipped(Writer):
    """Writes an array to a temporary .npy file, and zips that at the end."""

    def __init__(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> None:
        self._sink, self._output, self._file = sink, output, temporary_file()
        self._writer = npy.FORMAT.create(self._file, output, beside)
        self.layout = self._writer.layout

    def write(self, box: Box, values: Array) -> None:
        self._writer.write(box, values)

    def finish(self, frames: int) -> None:
        import shutil
        import zipfile

        level, name = self._output.options.compression, _entry(self._output.metadata.member)
        self._file.stream.seek(0)
        with (
            open(os.dup(self._sink.stream.fileno()), "wb") as stream,
            zipfile.ZipFile(
                stream, "w", zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED, compresslevel=level
            ) as archive,
            archive.open(name, "w", force_zip64=True) as member,
        ):
            shutil.copyfileobj(self._file.stream, member, _PIECE_BYTES)
