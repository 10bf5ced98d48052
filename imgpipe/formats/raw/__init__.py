"""Reads and writes pixels that have no header."""

from collections.abc import Callable

from imgpipe.formats.raw import described, sidecar
from imgpipe.formats.shared import sheets
from imgpipe.formats.shared.base import (
    ALL_FRAMES,
    HEAD_BYTES,
    STDIN,
    Claim,
    EncodeOptions,
    Format,
    Input,
    Origin,
    Output,
    ReadOptions,
    UnknownFormat,
    extension,
)
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph.layout import is_named, picture_layout
from imgpipe.graph.types import FRAME, Array, Box, DType, Narrow, PixelType, Shape
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.files import File, Sink
from imgpipe.storage.flat import FlatFile, Geometry, flat_reader
from imgpipe.storage.pipes import Pipe, flat_writer

# What an extension promises: a number of channels, and a type.
_PROMISES = {
    "gray": (1, None),
    "grey": (1, None),
    "rgb": (3, None),
    "rgba": (4, None),
    "yuv": (1, None),
    "y": (1, None),
    "nv12": (0, None),
    "nv21": (0, None),
    "u8": (None, "uint8"),
    "u16": (None, "uint16"),
    "f32": (None, "float32"),
}
_PACKED_USED = ("size", "offset", "pitch", "frames", "raw", "pix_fmt")
_USED = (*_PACKED_USED, "dtype", "channels", "layout", "endian")


class Raw(Format):
    """Handles raw pixels, whose shape and type come from the options or from a sidecar."""

    name = "raw"
    extensions = ("bin", "raw", "dat", *_PROMISES)
    encode_options = ("out_layout", "out_endian", "sidecar", "out_pix_fmt")
    holds_numbers = False
    one_file_a_channel = endless = takes_parts = True

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        if options.raw or (options.size is None and origin.path != STDIN and sidecar.exists(origin.path)):
            return Claim.CERTAIN
        return super().claim(origin, options) or (Claim.OPTIONS if options.size else Claim.NONE)

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        has_classes = False
        known = Metadata(coding=Coding(has_sidecar=origin.path != STDIN and sidecar.exists(origin.path)))
        if options.size is None:
            if not known.coding.has_sidecar:
                hint = "" if origin.path == STDIN else "; imgpipe info lists likely sizes"
                raise UnknownFormat(f"is not a picture or an array; for raw pixels give --size WxH{hint}")
            options, has_classes = sidecar.read(origin.path, options)
        values = _reader(origin.held, options)
        if packing := described.packing(options):
            layout = picture_layout(values.shape.frames, packing.channels)
            used = _PACKED_USED + sheets.options_heeded(packing)
            packed = sheets.Sheets(values, packing, options.pitch)
            return Input(self, packed, layout, used, packing.has_alpha, known, packing=packing)
        layout = described.layout_of(described.geometry(options, values.shape.frames))
        metadata, narrow = known._replace(big_endian=options.endian == "big", has_classes=has_classes), options.dtype
        return Input(
            self,
            values,
            layout,
            _USED,
            has_alpha=False,
            metadata=metadata,
            pixel_type=narrow if isinstance(narrow, Narrow) else None,
        )

    def pixel_format(self, source: Input, asked: str | None, shape: Shape, pixel_type: PixelType) -> str | None:
        own = source.packing
        if asked or not own or (own.luma and own.format.is_yuv):
            return asked
        if not sheets.objection(own.name, shape, pixel_type, own.has_alpha and shape.channels in (2, 4)):
            return own.name
        if str(pixel_type) == str(own.pixel_type):  # another type is plainly meant
            cause = own._replace(width=shape.width).objection_to_width
            cause = f"{cause}, so the pixels" if cause else f"{own.name} cannot hold {shape.channels} channels, so they"
            note("unpacked", f"{cause} go unpacked; see --out-pix-fmt")
        return None

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        planar = "chw" in (output.options.out_layout or output.layout)
        geometry = Geometry.of(output.shape, self.stored_type(output), "nkchw" if planar else "nkhwc")
        writer = sheets.sheet_writer(sink, output) if output.packing else flat_writer(sink, geometry)
        if isinstance(sink, File) and (paths := self.companions(sink.name, output.options)):
            return _WithSidecar(writer, geometry, output, beside(paths[0]))
        return writer

    def inherited_extension(self, own: str, shape: Shape, dtype: DType) -> str:
        return self.extensions[0]

    def stored_type(self, output: Output) -> DType:
        big = output.options.out_endian == "big" if output.options.out_endian else output.metadata.big_endian
        return output.dtype.newbyteorder(">" if big else "<")

    def companions(self, path: str, options: EncodeOptions) -> list[str]:
        """Lists the sidecar if one is asked for, or if there is an old one, which would describe other bytes."""
        return [sidecar.path_of(path)] if options.sidecar or sidecar.exists(path) else []

    def note_losses(self, output: Output) -> None:
        channels, dtype = _PROMISES.get(output.ext, (None, None))
        if output.packing and output.ext in ("yuv", output.packing.name, output.packing.name.rstrip("24")):
            return
        if channels not in (None, output.shape.channels) or dtype not in (None, output.dtype.name):
            holds = f"{output.shape.channels}-channel {output.dtype.name}"
            remedy = f"add --out-dtype {dtype}" if dtype else "give --out-pix-fmt"
            note("extension", f".{output.ext} promises other bytes than this {holds}; {remedy}, or write .bin")


FORMAT = Raw()


class _WithSidecar(Writer):
    """Passes values on to a writer, and writes their sidecar once the frames are counted."""

    def __init__(self, writer: Writer, geometry: Geometry, output: Output, beside: Sink) -> None:
        self._writer, self._geometry, self._output, self._beside = writer, geometry, output, beside
        self.layout, self.grain = writer.layout, writer.grain

    def write(self, box: Box, values: Array) -> None:
        self._writer.write(box, values)

    def finish(self, frames: int) -> None:
        counted = self._geometry._replace(shape=self._geometry.shape.resized(FRAME, frames))
        self._beside.append(sidecar.text(counted, self._output))


def _reader(held: File | Pipe, options: ReadOptions) -> Reader:
    """Gives a reader of a file's or a pipe's values, and refuses a length that does not fit the options."""
    if isinstance(held, File):
        return FlatFile(held, described.fitted(options, held.length))
    if options.frames not in (None, 1):
        from imgpipe.formats.raw.frames import ArrivingFrames

        return ArrivingFrames(held, options)
    expected = described.geometry(options).end
    data, length = held.hold(expected)
    worth_counting = 16 * expected + (1 << 28)
    if (extra := held.skip(worth_counting)) == worth_counting:
        raise DataError(
            f"goes on far past the {expected} bytes that the options describe; for a stream give --frames all"
        )
    return flat_reader(data, described.fitted(options, length + extra))


def shortest_input(options: ReadOptions) -> int:
    """Gives how many bytes of a pipe to wait for. A stream of tiny frames must not wait for a whole signature."""
    return max(described.frame_bytes(options), 2) if options.size and options.frames is not None else HEAD_BYTES


def for_operand(path: str, options: ReadOptions, has_known_extension: bool) -> ReadOptions:
    """Gives the options with which to read an operand, from those of the input.

    A raw operand with no sidecar is read as the input is, with as many frames as it has.
    """
    if sidecar.exists(path):
        return ReadOptions()
    if has_known_extension and extension(path) not in FORMAT.extensions:
        return ReadOptions(
            layout=options.layout, max_pixels=options.max_pixels, palette=options.palette, stored=options.stored
        )
    if is_named(options.layout) and options.size is not None and options.layout != "cyx":
        options = options._replace(layout=None)
    return options._replace(frames=None if options.frames is None else ALL_FRAMES, raw=None)
