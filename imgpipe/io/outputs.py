"""Opens a destination for writing, and publishes its files together once all are whole."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from imgpipe import limits
from imgpipe.errors import DataError, UsageError
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Shape
from imgpipe.io import formats, raw
from imgpipe.io.atomic import NewFile
from imgpipe.io.destination import Destination, WriteOptions, is_stream
from imgpipe.io.pipes import write_all
from imgpipe.io.stored import Geometry
from imgpipe.io.targets import InFiles, InMemory, InStream, Target

FileId = tuple[int, int]


def file_id(path: str | int) -> FileId | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def existing_outputs(paths: list[str], options: WriteOptions, is_input: Callable[[FileId], bool]) -> list[str]:
    """Those of `paths` that will be replaced. Refuses any that may not be."""
    existing = []
    for path in paths:
        if (found := file_id(path)) is None or is_stream(path):
            continue
        if is_input(found):
            raise DataError(
                f"the output {path} is also an input, which is never overwritten; choose another -o or --name"
            )
        if os.path.isdir(path):
            raise DataError(f"the output {path} is a folder; move it, or choose another -o or --name")
        if options.no_clobber:
            raise DataError(f"{path} exists and --no-clobber is set; remove it, or choose another -o or --name")
        existing.append(path)
    return existing


def sidecars(destination: Destination, options: WriteOptions) -> list[str]:
    """Those that were asked for, and old ones, which would otherwise describe other bytes."""
    if destination.format is not formats.RAW:
        return []
    return [raw.sidecar_path(path) for path in destination.paths if options.sidecar or raw.has_sidecar(path)]


class Writer:
    """Use as a context manager: write every strip to `target`, then call `finish`."""

    target: Target

    def __init__(self, destination: Destination, options: WriteOptions, shape: Shape, metadata: dict[str, Any]) -> None:
        self._destination, self._options, self._shape, self._metadata = destination, options, shape, metadata
        self._open = contextlib.ExitStack()
        self._files: list[NewFile] = []
        self._stream: BinaryIO | None = None
        self._name = destination.pieces[0].path or "stdout"

    def __enter__(self) -> "Writer":
        with self._open:
            self._start()
            self._open = self._open.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._open.close()

    def _new_file(self, path: str) -> NewFile:
        self._files.append(self._open.enter_context(contextlib.closing(NewFile(path))))
        return self._files[-1]

    def _start(self) -> None:
        destination = self._destination
        path = destination.pieces[0].path
        if self._options.template is None and is_stream(path):
            self._stream = self._open.enter_context(open(path or 1, "ab", buffering=0, closefd=path is not None))  # noqa: SIM115
            if self._stream.isatty() and destination.format not in (formats.TEXT, formats.CSV):
                raise UsageError("binary data is not written to a terminal; give -o FILE or -o DIR/, or redirect it")
        else:
            if destination.format in (formats.RAW, formats.NPY) and self._shape.frames < limits.SIDE:
                _check_room(destination.paths[0], self._shape.size * destination.dtype.itemsize)
            _allow_open_files(2 * len(destination.pieces))
            for each in destination.paths:
                self._new_file(each)
        if destination.format not in (formats.RAW, formats.NPY):
            if 2 * self._shape.size * destination.dtype.itemsize > os.sysconf("SC_PHYS_PAGES") * os.sysconf(
                "SC_PAGE_SIZE"
            ):
                raise DataError(
                    f"{self._shape} is too large to encode in memory; check the sizes, or write raw or .npy"
                )
            self._whole = layouts.empty(self._shape, destination.dtype, "knhwc")
            self.target = InMemory(self._whole)
            return
        header = b""
        if destination.format is formats.NPY:
            from imgpipe.io.npy import header_bytes

            header = header_bytes(layouts.from_shape(destination.shape, destination.layout), destination.dtype)
        geometry = Geometry.of(destination.shape, destination.dtype, destination.layout, len(header))
        if self._stream is not None:
            write_all(self._stream, self._name, header)
            self.target = InStream(self._stream, self._name, geometry._replace(offset=0))
        else:
            for file in self._files:
                file.write_at(0, header)
            self.target = InFiles(list(zip(self._files, destination.pieces, strict=True)), geometry)

    def finish(self, frames: int) -> None:
        destination = self._destination
        if isinstance(self.target, InMemory):
            for index, data in enumerate(self._encoded()):
                if self._stream is not None:
                    write_all(self._stream, self._name, data)
                else:
                    self._files[index].write_at(0, data)
        for path in sidecars(destination, self._options) if self._stream is None else ():
            geometry = Geometry.of(destination.shape.resized(FRAME, frames), destination.dtype, destination.layout)
            self._new_file(path).write_at(0, raw.sidecar_text(geometry))
        for file in self._files:
            file.publish(replace=not self._options.no_clobber)

    def _encoded(self) -> Iterator[bytes]:
        destination, options = self._destination, self._options
        for piece in destination.pieces:
            values = self._whole[:, piece.results, piece.channels]
            if destination.format.picture:
                from imgpipe.io.pictures import Picture
                from imgpipe.io.pictures.write import encode_picture

                picture = Picture(layouts.in_layout(values, "nhwc"), destination.has_alpha, self._metadata)
                yield encode_picture(destination.ext, picture, options.quality, options.compression)
            else:
                yield _text(values, {"csv": ",", "tsv": "\t"}.get(destination.ext, " "))


def _text(values: Array, separator: str) -> bytes:
    """A line for each row, plane after plane. Where rows are one pixel long, a line holds that pixel's channels."""
    rows = values.swapaxes(2, 4) if values.shape[4] == 1 else values
    return "".join(separator.join(map(str, row)) + "\n" for row in rows.reshape(-1, rows.shape[4])).encode()


def _check_room(path: str, size: int) -> None:
    """A mistyped size should not fill the disk before it fails."""
    if size > 1 << 30:
        folder = os.path.abspath(path)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        disk = os.statvfs(folder)
        if disk.f_blocks and size > disk.f_bavail * disk.f_frsize:
            raise DataError(
                f"the result needs {size / 1e9:.1f} GB, more than is free in {folder}; check the sizes, or make room"
            )


def _allow_open_files(count: int) -> None:
    if count > 32:
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most if most > 0 else 10240, most))
