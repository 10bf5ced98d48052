"""Reads and writes Verilog's $readmemh text.

Words run through channels, columns, rows and frames, unless the layout is planar.

A pixel that is packed as rgb24 or the like is one word, with its first component in the high bits.
"""

from collections.abc import Callable

from imgpipe.formats import raw
from imgpipe.formats.hex.hex_words import Lines, Memory, Word, runs
from imgpipe.formats.raw import described
from imgpipe.formats.shared import sheets
from imgpipe.formats.shared.base import Format, Input, Origin, Output, ReadOptions, UnknownFormat
from imgpipe.graph.layout import picture_layout
from imgpipe.graph.packing import PIXEL_FORMATS, Packing
from imgpipe.graph.types import UINT8, Narrow, PixelType, Shape, stored
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.messages.notes import ignored
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.files import File, Sink
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.pipes import InOrder


class Hex(Format):
    """Handles text of hexadecimal words. It states no shape, so the options give one, as for raw pixels."""

    name = "hex"
    holds_numbers = False
    extensions = ("hex", "mem")
    types = (*(Format.types or ()), "bool")
    encode_options = ("out_layout", "out_pix_fmt")
    endless = printable = True

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        if options.size is None:
            raise UnknownFormat("has words but no shape; give --size WxH, and --dtype unless they are bytes")
        packing = Packing(options.pix_fmt or "gray", *options.size)
        if packing.format.is_rgb and not (options.dtype or options.channels):
            return self._packed_pixels(origin, options, packing)
        pixel_type = options.dtype or packing.pixel_type
        plain = ReadOptions(options.size, stored(pixel_type), options.channels, options.layout, frames=options.frames)
        file, geometry, mask = _loaded(origin, plain, Word.of_value(pixel_type), options.unknown_words)
        used = ("size", "dtype", "channels", "layout", "frames", "unknown_words")
        is_typed_by_packing = not (options.dtype or packing.format.is_yuv or packing.format.is_rgb)
        return Input(
            self,
            FlatFile(file, geometry),
            described.layout_of(geometry),
            (*used, "pix_fmt") if is_typed_by_packing else used,
            pixel_type=pixel_type if isinstance(pixel_type, Narrow) else None,
            mask=mask,
        )

    def _packed_pixels(self, origin: Origin, options: ReadOptions, packing: Packing) -> Input:
        """Opens a file in which each word is a whole pixel, packed as rgb24 or the like."""
        one_a_pixel = ReadOptions(options.size, frames=options.frames)
        file, words, mask = _loaded(origin, one_a_pixel, Word.of_pixel(packing), options.unknown_words)
        frames = words.shape.frames
        lines = FlatFile(file, described.geometry(one_a_pixel._replace(pix_fmt=packing.name), frames))
        layout, used = picture_layout(frames, packing.channels), ("size", "frames", "pix_fmt", "unknown_words")
        return Input(self, sheets.Sheets(lines, packing), layout, used, packing.has_alpha, packing=packing, mask=mask)

    def pixel_format(self, source: Input, asked: str | None, shape: Shape, pixel_type: PixelType) -> str | None:
        """Packs only colours: a grey pixel is one word anyway. An input's packing stays if its pixels were words."""
        own = source.packing
        if asked and PIXEL_FORMATS[asked].is_yuv:
            ignored("--out-pix-fmt", f"on HEX output, which has no word for a pixel of {asked}; write .yuv")
        elif asked and PIXEL_FORMATS[asked].is_rgb:
            return asked
        elif asked:
            one_group = shape._replace(width=PIXEL_FORMATS[asked].pixels)  # words suit any width
            if objection := sheets.objection(asked, one_group, pixel_type, has_alpha=False):
                raise UsageError(objection)
        elif own and own.format.is_rgb and (source.format is self or own.format.fields):
            return raw.FORMAT.pixel_format(source, None, shape, pixel_type)
        return None

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        if output.packing:
            word = Word.of_pixel(output.packing)
            return InOrder(Lines(sink, word), Geometry.of(output.shape._replace(channels=word.size), UINT8, "nkhwc"))
        planar = "chw" in (output.options.out_layout or output.layout)
        geometry = Geometry.of(output.shape, output.dtype, "nkchw" if planar else "nkhwc")
        return InOrder(Lines(sink, Word.of_value(output.pixel_type or output.dtype)), geometry)


FORMAT = Hex()


def _loaded(
    origin: Origin, plain: ReadOptions, word: Word, takes_unknown: bool | None
) -> tuple[File, Geometry, Reader | None]:
    """Parses all words into a file of their bytes. It also gives their places, and a mask if any is unknown."""
    memory, each = Memory(word, keeps_states=bool(takes_unknown)), described.geometry(plain).shape.size
    most = each * (1 if plain.frames is None else plain.frames or 1 << 40)
    for run in runs(origin.held, word.digits if takes_unknown else None):
        memory.put(run, most)
    count = memory.count()
    frames = 1 if plain.frames is None else plain.frames or max(count // each, 1)
    geometry = described.geometry(plain, frames)
    if count != frames * each:
        shape = geometry.shape
        raise DataError(f"has {count} words, but {shape} needs {shape.size}; check --size, --channels and --frames")
    return memory.file, geometry, memory.mask(described.geometry(plain._replace(dtype=UINT8), frames))
