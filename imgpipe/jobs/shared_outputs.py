"""Opens, for each worker, the staged files of an output that is written in parts."""

import contextlib
import io
import os

from imgpipe.graph.types import Box
from imgpipe.jobs.destination import Destination, WriteOptions
from imgpipe.jobs.outputs import Outputs
from imgpipe.jobs.pyramid import PyramidWriter
from imgpipe.storage.atomic import open_private
from imgpipe.storage.files import File, Sink
from imgpipe.storage.receipts import Receipts


def staged_names(destination: Destination) -> dict[str, str]:
    """Gives, for the path of each output, its name among the staged files."""
    return {path: f"output-{number}" for number, path in enumerate(destination.paths)}


class SharedOutputs(Outputs):
    """Writes some boxes into staged files, as other processes do too. It is never finished or published."""

    def __init__(self, destination: Destination, receipts: Receipts, last_scale: int | None = None) -> None:
        super().__init__(staged=staged_names(destination))
        self._destination, self._receipts, self._last_scale = destination, receipts, last_scale
        self._flat_files: list[File] = []

    def new_file(self, path: str, is_folder: bool = False) -> Sink:
        if path not in self._staged:  # a sidecar is written at the end
            return Sink(io.BytesIO(), path)
        if is_folder:
            return self.enter_context(contextlib.closing(self._receipts.subfolder(self._staged[path], path)))
        self._flat_files.append(file := self._receipts.file(self._staged[path], path))
        self.enter_context(file.stream)
        return file

    def join(self, options: WriteOptions, threads: int) -> None:
        """Opens the files for one part. Their headers get no receipts, since everyone who opens them writes those."""
        self.open(self._destination, options, threads, encoder=None)
        self._receipts.taken()

    def go_on_from(self, scale: int, box: Box) -> None:
        """Makes the smaller scales of each pyramid from a box of this one, which earlier parts have written."""
        for writer in self._writers:
            assert isinstance(writer, PyramidWriter)
            writer.go_on_from(scale, box)

    def complete(self, options: WriteOptions) -> None:
        """Makes the staged files that are missing.

        Flat files get their whole length, since on NFS two workers that extend a file may clash.
        """
        each = self._destination.each
        for name in self._staged.values():
            path = os.path.join(self._receipts.folder, name)
            if self._destination.format.is_folder:
                os.makedirs(path, exist_ok=True)
            else:
                open(path, "ab", opener=open_private).close()
        self.join(options, threads=1)
        for file in () if each.packing else self._flat_files:
            header_bytes = file.stream.tell()
            file.stream.truncate(header_bytes + each.shape.size * each.dtype.itemsize)
