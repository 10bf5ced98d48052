"""Opens a destination for writing, and publishes its files together once all are whole."""

import contextlib
import os
from collections.abc import Mapping

from imgpipe import formats
from imgpipe.formats.shared.base import EncodeOptions, GpuCodec, Output, extension
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Array, Box, Shape, whole
from imgpipe.jobs.destination import Destination, WriteOptions
from imgpipe.machine import system
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.storage.atomic import NewFile, NewFolder, SharedLock
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink, named_errors

# For fewer bytes than these, a disk is not asked for its free space.
_LARGE_BYTES = 1 << 30
# An output takes up to three descriptors, and any limit on open files allows for this many outputs.
_FEW_FILES = 10


class Outputs(contextlib.ExitStack, Writer):
    """Writes a result to all files of a destination.

    Call `open`, write every box, `finish`, and `publish`. On leaving the context, what was not published is removed.
    """

    _last_scale: int | None = None
    """The number of the smallest scale to write of a pyramid, if later parts write the rest."""

    def __init__(
        self, umask: int | None = None, staged: Mapping[str, str] | None = None, shared_lock: SharedLock | None = None
    ) -> None:
        """Opens nothing yet. `staged` gives, for each output that is written in parts, the path of its staged file."""
        super().__init__()
        self._umask, self._staged, self._shared_lock = umask, staged or {}, shared_lock
        self._writers: list[Writer] = []
        self._open_writers = contextlib.ExitStack()
        self.files: list[NewFile | NewFolder] = []

    def open(self, destination: Destination, options: WriteOptions, threads: int, encoder: GpuCodec | None) -> None:
        """Starts a file and a writer for each piece. With an `encoder`, the GPU encodes them."""
        self._destination = destination
        chosen = destination.format
        each = destination.each
        if options.streamed:
            sinks = [self._stream(options.target, chosen.printable)] * len(destination.pieces)
        else:
            if not (chosen.picture or chosen.printable or self._staged) and each.shape.frames < limits.ENDLESS:
                check_room(destination.paths[0], destination.plain_bytes)
            if len(destination.pieces) > _FEW_FILES:
                system.allow_most_open_files()
            sinks = [self.new_file(path, chosen.is_folder) for path in destination.paths]
        self.enter_context(self._open_writers)
        self._names = [sink.name for sink in sinks]
        for sink, piece in zip(sinks, destination.pieces, strict=True):
            output = destination.output_for(piece)._replace(threads=threads)
            with named_errors(sink.name, unless_named=True):
                writer = encoder.create(sink, output) if encoder else self._writer(sink, output)
            self._writers.append(self._open_writers.enter_context(contextlib.closing(writer)))
        apart = "".join(layouts.AXES[axis] for axis in (RESULT, CHANNEL) if each.shape[axis] == 1 and not each.packing)
        self.layout = apart + "".join(axis for axis in self._writers[0].layout if axis not in apart)
        self.grain, self.empty = self._writers[0].grain, self._writers[0].empty

    def _writer(self, sink: Sink, output: Output) -> Writer:
        chosen = self._destination.format
        if not output.options.pyramid:
            return chosen.create(sink, output, self.new_file)
        from imgpipe.jobs.pyramid import PyramidWriter

        return PyramidWriter(chosen.create_pyramid(sink, output), output, self._last_scale)

    def _stream(self, path: str | None, printable: bool) -> Sink:
        """Opens stdout, a pipe or a device. It refuses a terminal, unless the format is `printable`."""
        stream = self.enter_context(open(path or 1, "ab" if path else "wb", buffering=0, closefd=path is not None))  # noqa: SIM115
        if system.is_terminal(stream.fileno()) and not printable:
            raise UsageError("binary data is not written to a terminal; give -o FILE or -o DIR/, or redirect it")
        system.widen_pipe(stream)
        return Sink(stream, path or "stdout")

    def new_file(self, path: str, is_folder: bool = False) -> Sink:
        """Starts a file or a folder that is published, or removed, with the others."""
        made = (NewFolder if is_folder else NewFile)(path, self._umask, self._staged.get(path), self._shared_lock)
        self.files.append(made)
        self.callback(made.close)
        return made

    def add_picture(self, path: str, pixels: Array) -> None:
        """Writes a further file, from pixels of (H, W, 3) uint8."""
        values = layouts.five_axes(pixels, "hwc")
        output = Output(extension(path), Shape(*values.shape), pixels.dtype, options=EncodeOptions(compression=6))
        self.add_array(path, output, values)

    def add_array(self, path: str, output: Output, values: Array) -> None:
        """Writes a further file, all at once."""
        writer = formats.BY_NAME[output.ext].create(self.new_file(path), output, self.new_file)
        self._open_writers.enter_context(contextlib.closing(writer)).write(whole(output.shape), values)
        writer.finish(output.shape.frames)

    def write(self, box: Box, values: Array) -> None:
        for writer, piece, name in zip(self._writers, self._destination.pieces, self._names, strict=True):
            own = values[:, piece.results, slice(None) if self._destination.each.packing else piece.channels]
            with named_errors(name, unless_named=True):
                writer.write(_within_piece(box, own), own)

    def write_mask(self, box: Box, is_valid: Array) -> None:
        for writer, piece in zip(self._writers, self._destination.pieces, strict=True):
            own = is_valid[:, piece.results]
            writer.write_mask(_within_piece(box, own), own)

    def room(self, box: Box) -> Array | None:
        return self._writers[0].room(box) if len(self._writers) == 1 else None

    def abandon(self) -> None:
        for writer in self._writers:
            writer.abandon()

    def finish(self, frames: int) -> None:
        for writer, name in zip(self._writers, self._names, strict=True):
            with named_errors(name, unless_named=True):
                writer.finish(frames)

    def seal(self, *, closes: bool = True) -> None:
        """Lets go of the finished writers, and if it `closes`, of their open files, long before `publish`."""
        for file in self.files:
            (file.seal if closes else file.finish)()
        self._open_writers.close()
        self._writers = []

    def publish(self) -> None:
        """Gives the files their names, replacing whatever has them.

        A job's results go through publishing.py instead.
        """
        self.seal()
        for file in self.files:
            file.publish(replace=True)


def _within_piece(box: Box, values: Array) -> Box:
    """Gives the box of `values` in one piece's file, whose results and channels count from 0."""
    return box[FRAME], *whole(Shape(*values.shape))[1:3], *box[3:]


def check_room(path: str, size: int) -> None:
    """Refuses a large output that the disk has no room for, so that a mistyped size does not fill the disk first."""
    if size > _LARGE_BYTES:
        import shutil

        folder = os.path.abspath(path)
        while not os.path.isdir(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        disk = shutil.disk_usage(folder)
        if disk.total and size > disk.free:
            raise DataError(
                f"the result needs {size / 1e9:.1f} GB, more than is free in {folder}; check the sizes, or make room"
            )
