"""TIFF and BigTIFF, read and written by strip, tile or page."""

from collections.abc import Callable

from imgpipe import limits
from imgpipe.formats.base import Origin, Output
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import PictureFormat
from imgpipe.graph.types import PIXEL_TYPES
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.files import Sink


class Tiff(PictureFormat):
    name = "tiff"
    extensions = ("tiff", "tif")
    magic = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
    types = (*PIXEL_TYPES, "bool")
    most_dpi = 2**32 - 1
    encode_options = ("compression",)
    codec_seconds = 1e-9

    def read(self, origin: Origin, max_pixels: int | None) -> tuple[Reader, bool, Metadata]:
        from imgpipe.formats.tiff.read import read_tiff

        return read_tiff(origin.file(limits.FRAME_VALUES), max_pixels)

    def carried(self, output: Output) -> tuple[str, ...]:
        from imgpipe.formats.tiff.write import carried

        return carried(output)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats.tiff.write import tiff_writer

        return tiff_writer(sink, output._replace(metadata=self.applicable(output)))


FORMAT = Tiff()
