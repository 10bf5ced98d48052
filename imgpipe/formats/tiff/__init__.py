"""Reads and writes TIFF and BigTIFF, by strip, tile or page.

In this folder, a strip or a tile is TIFF's own: a piece of a page that is stored by itself. Either is a segment.
"""

import os
from collections.abc import Callable

from imgpipe.formats.shared.base import Origin, Output, ReadOptions
from imgpipe.formats.shared.picture import Contents, PictureFormat
from imgpipe.formats.shared.scales import Pyramid
from imgpipe.formats.tiff.ome_types import NOT_OME
from imgpipe.graph.types import PIXEL_TYPES, DType, Shape
from imgpipe.messages import limits
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import Sink


class Tiff(PictureFormat):
    """Handles plain TIFF, GeoTIFF, ImageJ's stacks and OME-TIFF. tifffile is imported only when it is needed."""

    name = "tiff"
    extensions = ("tiff", "tif", "ome.tif", "ome.tiff")
    magic = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
    types = (*PIXEL_TYPES, "bool")
    carries = ("icc", "xmp", "iptc", "geo", "band_items", "nodata", "palette")
    most_dpi = 2**32 - 1
    encode_options = ("compression", "pyramid")
    codec_seconds = 1e-9
    is_for_viewing = False
    holds_numbers = True

    def read(self, origin: Origin, options: ReadOptions) -> Contents:
        from imgpipe.formats.tiff.read import read_tiff

        return read_tiff(origin.file(limits.FRAME_VALUES), os.path.basename(origin.path), options)

    def holds_palette(self, output: Output) -> bool:
        from imgpipe.formats.tiff.pages import dialect_of

        is_plain = output.shape.channels == 1 and not dialect_of(output)
        return is_plain and output.dtype.name in ("uint8", "uint16")

    def holds_mask(self, output: Output) -> bool:
        from imgpipe.formats.tiff.pages import dialect_of

        return output.shape.frames == 1 and not dialect_of(output)

    def types_for_numbers(self, is_ome: bool) -> tuple[str, ...]:
        return tuple(name for name in PIXEL_TYPES if not (is_ome and name in NOT_OME))

    def inherited_extension(self, own: str, shape: Shape, dtype: DType) -> str:
        return own if own == "tif" else "tiff"

    def objection(self, ext: str, shape: Shape, dtype: DType, has_alpha: bool = False) -> str | None:
        if ext.startswith("ome.") and dtype.name in NOT_OME:
            return f"OME-TIFF cannot hold {dtype.name}; add --out-dtype float64, or write a plain .tif"
        return super().objection(ext, shape, dtype, has_alpha)

    def carried(self, output: Output) -> tuple[str, ...]:
        from imgpipe.formats.tiff.pages import carried

        return *self.carries, *carried(output)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        from imgpipe.formats.tiff.write import tiff_writer

        return tiff_writer(sink, output._replace(metadata=self.applicable(output)))

    def create_pyramid(self, sink: Sink, output: Output) -> Pyramid:
        from imgpipe.formats.tiff.tiled import tiled_pyramid

        return tiled_pyramid(sink, output._replace(metadata=self.applicable(output)))


FORMAT = Tiff()
