"""Unpacks files that archives serve compressed as a whole, such as .fits.gz, into a temporary file."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import BinaryIO

from imgpipe.formats.shared.base import (
    HEAD_BYTES,
    Claim,
    Format,
    Origin,
    ReadOptions,
    decoding,
    extension,
    uncompressed_name,
)
from imgpipe.machine.tasks import stop_if_interrupted
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError
from imgpipe.storage.files import temporary_file

# How each kind starts, and Python's module for it.
_KINDS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2"}
MAGIC = tuple(_KINDS)
_PIECE_BYTES = 1 << 20
# Enough to tell the kind of file inside.
_FIRST_BYTES = 1024


def unpack(origin: Origin, wanted: Sequence[Format], options: ReadOptions) -> None:
    """Makes `origin` the file inside, if that is in one of the `wanted` formats."""
    kind, packed = _KINDS[origin.head[:3]], origin.file(limits.FRAME_VALUES)
    packed.stream.seek(0)
    with import_module(kind).open(packed.stream, "rb") as stream:
        inner = Origin((file := temporary_file()).stream, origin.path, wait_for=0, operand=origin.operand)
        try:
            first = stream.read(_FIRST_BYTES)
        except Exception:  # each library has errors of its own, and the file is then refused by its kind
            first = b""
        file.append(first)
        inner.head, inner.extension = first[:HEAD_BYTES], extension(uncompressed_name(origin.path))
        if all(each.claim(inner, options) < Claim.EXTENSION for each in wanted):
            packed.stream.seek(0)
            return
        usual_limit = max(limits.DECODED_PIXELS, limits.PIXELS_A_BYTE * packed.length)
        most = options.max_pixels * limits.LARGEST_VALUE_BYTES if options.max_pixels else usual_limit
        while piece := _next_piece(stream, kind):
            file.append(piece)
            if file.length > most:
                raise DataError(
                    f"unpacks from {packed.length} to over {most} bytes; if that is real, give --max-pixels"
                )
    file.stream.seek(0, os.SEEK_SET)
    origin.held, origin.head, origin.extension = file, inner.head, inner.extension


def _next_piece(stream: BinaryIO, kind: str) -> bytes:
    stop_if_interrupted()
    with decoding(kind):
        return stream.read(_PIECE_BYTES)
