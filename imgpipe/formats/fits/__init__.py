"""Reads and writes FITS, the format of astronomy."""

from collections.abc import Callable

from imgpipe.formats.shared.base import Format, Input, Origin, Output, ReadOptions
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink


class Fits(Format):
    """Handles FITS images. The modules beside this one do the work, and are imported only when it is asked for."""

    name = "fits"
    extensions = ("fits", "fit", "fts")
    magic = (b"SIMPLE  =",)
    types = tuple(name for name in Format.types or () if name != "float16")
    carries = ("fits", "nodata")

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        from imgpipe.formats.fits.data import read_fits

        if not self.starts(origin.head):
            raise self.impostor()
        values, layout, metadata = read_fits(origin, options)
        return Input(self, values, layout, ("layout", "max_pixels", "stored"), metadata=metadata)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats.fits.data import FitsWriter

        return FitsWriter(sink, output)

    def note_losses(self, output: Output) -> None:
        from imgpipe.formats.fits.header import carried

        super().note_losses(output)
        carried(output)


FORMAT = Fits()
