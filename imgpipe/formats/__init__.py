"""The file formats. Each is one module with a `FORMAT`; nothing outside this folder names one."""

import contextlib
import os
from collections.abc import Container, Iterator
from importlib import import_module
from typing import Any

from imgpipe.errors import DataError
from imgpipe.formats import raw
from imgpipe.formats.base import STDIN, Format, Input, Origin, ReadOptions, extension
from imgpipe.formats.narrow import Checked
from imgpipe.formats.raw import sidecar
from imgpipe.graph.types import Narrow, stored
from imgpipe.notes import ignored

_MODULES = ("raw", "npy", "text", "csv", "png", "tiff", "jpeg", "bmp", "pnm", "webp", "gif")

FORMATS: tuple[Format, ...] = tuple(import_module(f"{__name__}.{name}").FORMAT for name in _MODULES)
BY_NAME = {name: each for each in FORMATS for name in (each.name, *each.extensions)}

_NOT_PIXELS = ("json", "jsonl", "md", "log", "xml", "yaml", "yml", "ini", "sh", "py")


@contextlib.contextmanager
def open_input(path: str, options: ReadOptions, *, operand: bool = False) -> Iterator[Input]:
    """An `operand` shares the input's options, and takes those that suit it."""
    with open(0 if path == STDIN else path, "rb", buffering=0, closefd=path != STDIN) as stream:
        options = raw.for_operand(path, options, extension(path) in BY_NAME) if operand else options
        origin = Origin(stream, path, wait_for=raw.shortest_input(options), operand=operand)
        if not origin.head:
            raise DataError("is empty; check the file, or the command that writes it")
        source = max(FORMATS, key=lambda each: each.claim(origin, options)).open(origin, options)
        if isinstance(options.dtype, Narrow) and stored(options.dtype) == source.values.dtype:
            source = source._replace(pixel_type=options.dtype, used=(*source.used, "dtype"))
        yield source._replace(values=Checked(source.values, source.pixel_type)) if source.pixel_type else source


def likely_readings(path: str) -> dict[str, Any]:
    """For a file of an `UnknownFormat`."""
    from imgpipe.formats.raw.guesses import likely_shapes

    return {"format": raw.FORMAT.name, "bytes": os.path.getsize(path), "likely": likely_shapes(path)}


def note_unused(options: ReadOptions, source: Input, used_elsewhere: Container[str] = ()) -> None:
    for name, value in options._asdict().items():
        if value is not None and name not in source.used and name not in used_elsewhere:
            ignored(f"--{name.replace('_', '-')}", f"on this {source.format.name.upper()} input; leave it out")


def files_read(path: str) -> list[str]:
    """The file itself, and any that may be read with it."""
    return [path, sidecar.path_of(path)]


def is_companion(path: str) -> bool:
    return path.endswith(sidecar.SUFFIX) and sidecar.exists(path.removesuffix(sidecar.SUFFIX))


def images_among(paths: list[str], options: ReadOptions) -> list[str]:
    """Those of a folder's files that are inputs. With a size, files of unknown kinds count as raw."""

    def is_image(path: str) -> bool:
        named = BY_NAME.get(extension(path))
        if options.size is not None:
            return named is raw.FORMAT or (named is None and extension(path) not in _NOT_PIXELS)
        return bool(named and named.magic) or sidecar.exists(path)

    def is_text(path: str) -> bool:
        return extension(path) in BY_NAME and BY_NAME[extension(path)].printable

    return list(filter(is_image, paths)) or list(filter(is_text, paths))
