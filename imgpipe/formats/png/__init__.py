"""Reads and writes PNG and APNG."""

from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.coding import in_fewest_bits
from imgpipe.formats.shared.picture import PHOTOGRAPHIC, Budget, Picture, WholePicture, lower_white
from imgpipe.formats.shared.timing import timed


class Png(WholePicture):
    """Handles PNG pictures and animations. Its reader and its writer are each imported only when needed."""

    name = "png"
    extensions = ("png", "apng")
    magic = (b"\x89PNG\r\n\x1a\n",)
    types = ("uint8", "uint16", "bool")
    channels = (1, 2, 3, 4)
    side = 2**31 - 1
    carries = ("icc", "colour_chunks", "texts", "durations", "palette", *PHOTOGRAPHIC)
    has_palette_alpha = True
    most_dpi = 50_000_000
    encode_options = ("compression",)
    codec_seconds = 5e-9
    copies = 2

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        from imgpipe.formats.png.read import read_png

        return read_png(data, budget)

    def encode(self, picture: Picture, output: Output) -> bytes:
        from imgpipe.formats.png.write import write_png

        significant_bits = 0 if output.metadata.has_classes else (lower_white(output) or 0).bit_length()
        picture = picture._replace(pixels=in_fewest_bits(picture.pixels, output.coding))
        return write_png(timed(picture, output), output.options.compression, output.threads, significant_bits)


FORMAT = Png()
