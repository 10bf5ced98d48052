"""Defines what a format is: how to recognise, open and create its files, and what they can hold."""

import contextlib
import functools
import math
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import BinaryIO, NamedTuple

import numpy as np

from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.scales import SMALLEST_SIDE, Pyramid, cell_size
from imgpipe.graph.packing import Packing
from imgpipe.graph.tables import Finding
from imgpipe.graph.types import (
    PIXEL_TYPES,
    UINT8,
    DType,
    Narrow,
    PixelType,
    Shape,
    Y,
    as_stored,
    can_hold,
    type_range,
)
from imgpipe.machine import memory, system
from imgpipe.messages.errors import DataError, ImgpipeError, UsageError, counted
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import GpuMemory, InMemory, Mapped, Reader, Writer
from imgpipe.storage.files import File, Sink
from imgpipe.storage.pipes import Pipe

STDIN = "-"
ALL_FRAMES = 0
HEAD_BYTES = 32
# With this layout, a file's array keeps its shape, and axes that it does not name get letters with no meaning.
AS_STORED = "pqryx"
_SHOWN_NAMES = 12
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def split_member(path: str) -> tuple[str, str]:
    """Splits `file.h5:/path` into the file and its member, which is the name of an array in it, or "" for none.

    The path of a file that exists is never split, since a file may have any name.
    """
    if ":" not in path or os.path.lexists(path):
        return path, ""
    for colon in re.finditer(":(?=.)", path):
        if holds_arrays(file := path[: colon.start()]):
            return file, path[colon.end() :]
    found = re.fullmatch(r"(?is)(.*?\.(?:h5|hdf5?|he5|nxs|nc|zarr|npz|fits?|fts|fz))[/\\]?:(.+)", path)
    return (found[1], found[2]) if found else (path, "")


def holds_arrays(path: str) -> bool:
    """Tells whether a file is of a kind with named arrays: Zarr, HDF5, FITS, .npz, or perhaps compressed FITS."""
    return is_zarr_folder(path) or head_of(path).startswith((b"\x89HDF", b"SIMPLE  =", b"PK\3\4", b"\x1f\x8b", b"BZh"))


def is_zarr_folder(path: str) -> bool:
    return os.path.isdir(path) and any(os.path.exists(os.path.join(path, name)) for name in _ZARR_MARKS)


def head_of(path: str) -> bytes:
    """Reads the first bytes of a file.

    It gives none of a pipe, which can be read only once, or of an unreadable file.
    """
    if os.path.isfile(path):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | system.BINARY)  # a file object would take twice as long
            try:
                return os.read(descriptor, HEAD_BYTES)
            finally:
                os.close(descriptor)
    return b""


def uncompressed_name(path: str) -> str:
    """Gives the name that a compressed FITS or MRC file would have unpacked: `sky.fits` for `sky.fits.gz`."""
    if not path.endswith(("z", "Z", "2")):
        return path
    return re.sub(r"(?i)(\.(?:fits?|fts|mrcs?|map|rec|st|ali))\.(?:gz|bz2)$", r"\1", path)


def extension(path: str) -> str:
    """Gives a file's extension in lower case, without the dot or any member: `h5` for `scan.H5:/data`."""
    return _extension(split_member(path)[0])


@functools.lru_cache(maxsize=64)
def _extension(file: str) -> str:
    return os.path.splitext(file.rstrip(system.SEPARATORS))[1][1:].lower()


def display_name(path: str) -> str:
    """Gives the name by which messages call an input."""
    return "stdin" if path == STDIN else path


@contextlib.contextmanager
def decoding(title: str) -> Iterator[None]:
    """Turns whatever a library raises as it reads a file into an error for users. `title` names the format."""
    try:
        yield
    except (ImgpipeError, MemoryError):
        raise
    except ImportError as error:
        raise DataError(f"needs the {error.name} package; pip install {error.name}") from None
    except Exception as error:  # decoders raise errors of every kind
        cause = " ".join(str(error).split())[:120] if " at 0x" not in str(error) else "bad header"
        raise DataError(f"is a damaged or unsupported {title} file ({cause}); get a whole copy") from None


class UnknownFormat(UsageError):
    """Says that no format recognises an input. It may be raw pixels, of a size that nobody gave."""


class NotRaw(UsageError):
    """Says that an input is a picture, though it was given with another --size than its own."""


class ReadOptions(NamedTuple):
    """Holds the options for reading an input, under their names on the command line. None means not given."""

    size: tuple[int, int] | None = None
    dtype: PixelType | None = None
    channels: int | None = None
    layout: str | None = None
    endian: str | None = None
    offset: int | None = None
    pitch: int | None = None
    frames: int | None = None
    raw: bool | None = None
    max_pixels: int | None = None
    pix_fmt: str | None = None
    yuv: str | None = None
    luma: bool | None = None
    range: str | None = None
    palette: str | None = None
    planes: bool | None = None
    stored: bool | None = None
    unknown_words: bool | None = None
    """Set by `compare`, and no option: hex words with x or z bits are then missing pixels, and no errors."""
    headers_only: bool | None = None
    """Set by `info --quick`, and no option: the values will not be read, so they may be left blank."""


class EncodeOptions(NamedTuple):
    """Holds the options for encoding an output, under their names on the command line. None means not given."""

    quality: int | None = None
    compression: int | None = None
    out_layout: str | None = None
    out_endian: str | None = None
    sidecar: bool | None = None
    out_pix_fmt: str | None = None
    pyramid: bool | None = None


class Origin:
    """Holds an input that is open, but whose format is not yet known.

    `held` is a `File` if it can be read at any place, and otherwise a `Pipe`. `head` has its first bytes, and `operand`
    tells whether it is a stage's further image rather than the job's input.
    """

    def __init__(self, stream: BinaryIO, path: str, *, wait_for: int, operand: bool) -> None:
        self.path, self.member = split_member(path)
        self.extension = extension(path)
        self.operand = operand
        self.resources = contextlib.ExitStack()
        """What a reader has to keep open."""
        self.held: File | Pipe
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and stream.tell() == 0:
            self.held = File(stream, display_name(path))
            self.head = self.held.bytes_at(0, HEAD_BYTES)
        else:
            self.held = Pipe(stream)
            self.held.head = self.head = self.held.read(HEAD_BYTES, wait_for)

    def bytes_at(self, offset: int, count: int) -> bytes:
        """Peeks at some bytes. From a pipe, it gives only what has come already."""
        if isinstance(self.held, File):
            return self.held.bytes_at(offset, count)
        self.held.head = self.held.read(max(offset + count, len(self.held.head)), 0)
        return self.held.head[offset : offset + count]

    def file(self, most: int) -> File:
        """Gives the whole input as a file. A pipe is copied into a temporary one, and refused past `most` bytes."""
        if isinstance(self.held, Pipe):
            self.held = self.held.spool(most + 1)[0]
            _check_length(self.held.length, most)
        return self.held

    def data(self, most: int) -> bytes:
        """Reads the whole input into memory, and refuses one of more than `most` bytes."""
        if isinstance(self.held, File):
            _check_length(self.held.length, most)
            memory.claim("file", self.held.length)
            return self.held.stream.read()
        data = bytearray()
        while chunk := self.held.read(1 << 20):
            data += chunk
            _check_length(len(data), most)
        return bytes(data)


def _check_length(length: int, most: int) -> None:
    if length > most:
        raise DataError(f"is past the limit of {most} bytes for its kind; use raw or .npy files")


class Input(NamedTuple):
    """Describes an input that a format has opened: a reader for its values, and all that is known about them."""

    format: "Format"
    values: Reader
    layout: str
    """The letters of the input's axes, in their order, such as hwc."""
    used: tuple[str, ...]
    """The fields of `ReadOptions` that its format heeded."""
    has_alpha: bool = False
    metadata: Metadata = Metadata()
    pixel_type: Narrow | None = None
    """The pixels' type, if that has fewer bits than the one that stores them."""
    packing: Packing | None = None
    """How pixels are packed, if the values are sheets of packed pixels."""
    mask: Reader | None = None
    """0 where pixels are missing, in one channel or in each. It takes the place of any nodata value."""
    has_guessed_channels: bool = False
    """Whether its channels are an axis that the file does not name, and so may be frames."""
    has_bands: bool = False
    """Whether the file says that its channels are separate measurements, so that three of them are not RGB."""
    findings: tuple[Finding, ...] = ()
    """What a job's stages have had computed of its values, such as the width of its margins."""
    extents: tuple[tuple[int, int, int, int], ...] = ()
    """If its frames are cells round files of unequal sizes: the top, bottom, left and right of each in its cell."""
    blank: int = 0
    """The value that stands for a fill of 0. Among a palette's numbers, it is that of black."""

    @property
    def shape(self) -> Shape:
        return self.packing.unpacked(self.values.shape.frames) if self.packing else self.values.shape

    @property
    def type(self) -> PixelType:
        return self.packing.pixel_type if self.packing else self.pixel_type or self.values.dtype

    @property
    def is_colour_photo(self) -> bool:
        """Tells whether it is an 8-bit RGB picture, and no map."""
        is_rgb = colour_count(self.shape.channels, self.has_alpha) == 3 and not self.has_bands
        return self.format.picture and is_rgb and self.type.name == "uint8" and not self.metadata.geo

    def validity(self) -> Reader | None:
        """Gives a reader that is 0 where pixels are missing: the mask, or one made from the nodata value, or None."""
        nodata = self.metadata.nodata
        if self.mask is not None or nodata is None or math.isnan(nodata):
            return self.mask
        return where_not(self.values, [nodata])


def where_not(values: Reader, markers: Sequence[float]) -> Reader:
    """Gives a mask that is 0 where the values are one of the `markers`."""
    held = [as_stored(values.dtype, marker) for marker in markers if can_hold(values.dtype, marker)]
    return Mapped(values, UINT8, lambda piece: np.isin(piece, np.array(held, piece.dtype), invert=True).view(UINT8))


def all_valid(shape: Shape, channels: int = 1) -> Reader:
    """Gives the mask of values of which none is missing."""
    return InMemory(np.broadcast_to(np.ones((), UINT8), shape._replace(channels=channels)))


def colour_count(channels: int, has_alpha: bool) -> int:
    return channels - 1 if has_alpha else channels


class Output(NamedTuple):
    """Describes one file to write. `layout` and `metadata` are the input's."""

    ext: str
    shape: Shape
    dtype: DType
    layout: str = "hwc"
    has_alpha: bool = False
    metadata: Metadata = Metadata()
    options: EncodeOptions = EncodeOptions()
    threads: int = 1
    pixel_type: Narrow | None = None
    packing: Packing | None = None
    """How pixels are packed, if sheets are written rather than values of `shape`."""
    coding: Coding = Coding()
    """What it takes over from its input, beyond the `options` that were filled in."""
    is_discrete: bool = False
    """Whether its values are classes or a mask, so that a smaller scale has to choose among them."""

    @property
    def colours(self) -> int:
        """Counts the channels that are not alpha."""
        return colour_count(self.shape.channels, self.has_alpha)

    @property
    def largest_possible(self) -> float:
        """Gives the largest value of the pixels' type, such as 1023 for uint10."""
        return type_range(self.pixel_type or self.dtype).high


class GpuCodec(ABC):
    """Decodes and encodes a format on a GPU, where the pixels stay.

    It works in batches, so call it from many threads.
    """

    batch = 32
    memory: GpuMemory

    @abstractmethod
    def decoded(self, values: Reader) -> Reader:
        """Gives a reader of an input's values on the GPU, or the same reader if the GPU cannot decode them."""

    @abstractmethod
    def create(self, sink: Sink, output: Output) -> Writer:
        """Gives a writer that encodes an output on the GPU."""


class Claim(IntEnum):
    """Says how sure a format is that an input is its own. The surest one opens it."""

    NONE = 0
    LOOKS = 1
    OPTIONS = 2
    EXTENSION = 3
    SIGNATURE = 4
    CERTAIN = 5


class Format(ABC):
    """A Format recognises, opens and creates the files of one kind. Its attributes declare what those can hold."""

    name: str
    extensions: tuple[str, ...]
    """The extensions of its files, without the dot. The first is the usual one."""
    magic: tuple[bytes, ...] = ()
    """How a file may start. Most inputs are told apart by this, without compiling `signature`."""
    signature = b""
    """A regular expression that the start of a file has to match as well."""

    is_weakly_marked = False
    """Whether raw pixels may well start as its files do, so that --size outweighs the signature."""

    # What it can hold. None is no restriction.
    types: tuple[str, ...] | None = PIXEL_TYPES
    channels: tuple[int, ...] | None = None
    has_frames = True
    side: int | None = None
    """The most pixels that a row or a column may have."""

    encode_options: tuple[str, ...] = ()
    """The fields of `EncodeOptions` that it heeds."""
    picture = False
    """Whether a file holds one result, with a colour model and metadata."""
    is_for_viewing = False
    """Whether its files are made to be shown, by programs that take the top of their type for white."""
    holds_numbers = True
    """Whether the results of arithmetic get a type that holds them. Otherwise they keep the input's, as in a
    picture."""
    printable = False
    """Whether its files are text, which may go to a terminal."""
    one_file_a_channel = False
    """Whether output to a folder goes as if --split were given."""
    stacks_results = False
    """Whether one file can hold several results, such as Sobel's X and Y."""
    keeps_shape = False
    """Whether a stack's axes are its array's shape, which --metadata none leaves alone."""
    endless = False
    """Whether a file can be written before its frames are counted."""
    takes_parts = False
    """Whether several processes can write one output at once, each its own boxes."""
    is_folder = False
    has_members = False
    """Whether a file may hold several arrays, each with a name."""
    carries: tuple[str, ...] | None = None
    """The fields of `Metadata` that it writes. None if it is only ever values, so that nobody expects any."""
    codec_seconds = 0.0
    """About what one core takes to decode or encode a value."""
    gpu_codec_seconds = math.inf
    gpu_codec_package = ""
    """The package that `open_gpu_codec` needs, if a GPU can decode and encode this format."""
    copies = 4.0
    """About how many times a picture's bytes it takes to decode or encode it whole."""

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        """Says how sure this format is that an input is its own."""
        if self.starts(origin.head) and not (self.is_weakly_marked and options.size):
            return Claim.SIGNATURE
        return Claim.EXTENSION if origin.extension in self.extensions else Claim.NONE

    def starts(self, head: bytes) -> bool:
        """Tells whether these first bytes are those of a file in this format."""
        return head.startswith(self.magic) and bool(re.match(self.signature, head, re.S))

    def impostor(self) -> DataError:
        """Gives the error for a file that has this format's extension, but not its content."""
        return DataError(f"is not a {self.name.upper()} file; if it holds raw pixels, give --raw and --size")

    @abstractmethod
    def open(self, origin: Origin, options: ReadOptions) -> Input:
        """Reads an input's header, and gives its description with a reader for its values."""

    def open_folder(self, path: str, member: str, options: ReadOptions, operand: bool) -> Input:
        """Takes the place of `open` for a format whose files are folders, as Zarr's are."""
        raise NotImplementedError

    @abstractmethod
    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        """Gives the writer of an output that goes into `sink`. `beside` opens one of the `companions` by its path."""

    def create_pyramid(self, sink: Sink, output: Output) -> Pyramid:
        """Takes the place of `create` for --pyramid, if that is among its `encode_options`."""
        raise NotImplementedError

    def linked_files(self, path: str, member: str) -> list[str]:
        """Lists the other files that an input's values come from."""
        return []

    def open_gpu_codec(self, memory: GpuMemory, threads: int) -> GpuCodec:
        raise NotImplementedError

    def inherited_extension(self, own: str, shape: Shape, dtype: DType) -> str:
        """Gives the extension of a result whose input was in this format and had the extension `own`."""
        return own if own in self.extensions else self.extensions[0]

    def types_for_numbers(self, is_ome: bool) -> tuple[str, ...]:
        """Gives the types among which the results of arithmetic may find theirs, in its plain or its OME form."""
        return tuple(name for name in PIXEL_TYPES if self.types is None or name in self.types)

    def grain(self, output: Output) -> tuple[int, int]:
        """Gives the rows and columns that its writer wants boxes to be made of, as those of a chunk."""
        if output.options.pyramid:
            return cell_size(output.shape, output.dtype)
        return (1, 1 << 40) if output.packing else (1, 1)

    def rows_a_part(self, output: Output) -> int:
        """Gives the number of rows that each part's height must be a multiple of, if the format `takes_parts`."""
        return output.shape.height if output.packing else self.grain(output)[0]

    def stored_type(self, output: Output) -> DType:
        """Gives the type that the file will have, with its byte order where users have to know that."""
        return output.dtype

    def companions(self, path: str, options: EncodeOptions) -> list[str]:
        """Lists the further files that are written with the one at `path`."""
        return []

    def pixel_format(self, source: Input, asked: str | None, shape: Shape, pixel_type: PixelType) -> str | None:
        """Names the pixel format in which a result is packed, or gives None if it is not packed."""
        return None

    def check_replacing(self, path: str, member: str) -> None:  # noqa: B027
        """Refuses to replace a file if more than the old result would be lost."""

    @property
    def has_nodata(self) -> bool:
        """Tells whether a file can state a value that marks missing pixels."""
        return "nodata" in (self.carries or ())

    def holds_mask(self, output: Output) -> bool:
        """Tells whether the writer of this output takes `write_mask`."""
        return False

    def carried(self, output: Output) -> tuple[str, ...]:
        """Names the fields of `Metadata` that go into this output."""
        return self.carries or ()

    def note_losses(self, output: Output) -> None:
        """Gives a note for whatever this output would lose, or would promise falsely."""
        # Missing pixels get a note of their own, if there are any.
        metadata, kept = output.metadata, (*self.carried(output), "nodata")
        lost = {words: getattr(metadata, name) for name, words in metadata.described().items() if name not in kept}
        for words, value in (lost | dict.fromkeys(metadata.uncarried)).items() if self.carries is not None else ():
            what = f"{words} of {value:.10g}" if isinstance(value, int | float) else words
            remedy = "keep the input, choose another format, or give --metadata none"
            title = self.name.upper()
            note(f"lost {words} in {title}", f"the input's {what} cannot go into this {title}; {remedy}")
        if self.carries is not None:
            note_outdated(metadata.outdated)
        could_have_scales = "pyramid" in self.encode_options and max(output.shape[Y:]) > SMALLEST_SIDE
        if metadata.has_scales and could_have_scales and not output.options.pyramid:
            note("lost scales", "left out the input's smaller scales; add --pyramid, or give --metadata none")

    def objection(self, ext: str, shape: Shape, dtype: DType, has_alpha: bool = False) -> str | None:
        """Says why one result of this shape and type cannot be written, with the remedy, or gives None if it can."""
        if found := objection(self.name, shape, dtype, has_alpha, self.types, self.channels):
            return found
        if shape.frames > 1 and not self.has_frames:
            return f"{self.name.upper()} cannot hold {shape.frames} frames; write .tiff or .npy"
        if self.side is not None and max(shape.height, shape.width) > self.side:
            return f"{self.name.upper()} cannot hold a side over {self.side} pixels; write .tiff or .npy"
        return None


def note_outdated(claims: Sequence[str]) -> None:
    """Gives one note for all the metadata that was left out because it may not be true of the result."""
    if claims:
        note(
            "outdated",
            f"left out the input's {listed(list(dict.fromkeys(claims)))}, which may not be true of the result; "
            "set that anew, or give --metadata none",
        )


def listed(names: Sequence[str]) -> str:
    """Joins names with commas for a message. Past the first twelve, it only says how many more there are."""
    shown, more = ", ".join(names[:_SHOWN_NAMES]), len(names) - _SHOWN_NAMES
    return f"{shown} and {more} more" if more > 0 else shown


def objection(
    name: str,
    shape: Shape,
    dtype: DType,
    has_alpha: bool,
    types: tuple[str, ...] | None,
    channels: tuple[int, ...] | None,
) -> str | None:
    """Says why a format that takes these `types` and `channels` cannot hold a result. None is no restriction."""
    title = name.upper()
    if dtype.kind == "b" and types is not None and ("bool" not in types or shape.channels > 1):
        return f"{title} cannot hold these booleans; add --out-dtype uint8 for 0 and 1, or write .npy"
    if types is not None and dtype.name not in types:
        return (
            f"{title} cannot hold {dtype.name}; {_way_to_a_type(dtype, types)}, or write .tiff or .npy (see --format)"
        )
    if channels is not None and shape.channels not in channels:
        remedies = [way_without_alpha(channels)] if has_alpha and shape.channels - 1 in channels else []
        remedies += ["add --split"] if 1 in channels else []
        count = counted(shape.channels, "channel")
        return f"{title} cannot hold {count}; {', or '.join([*remedies, 'write .tiff or .npy'])}"
    return None


def way_without_alpha(channels: tuple[int, ...]) -> str:
    """Advises on losing alpha for a format with this many `channels`."""
    flattening = "rgb" if 3 in channels else "rgb | gray"
    return f"end with {flattening} (lays it over white), or add --alpha drop (bares the hidden colours)"


def _way_to_a_type(dtype: DType, types: tuple[str, ...]) -> str:
    """Advises on turning values of `dtype` into one of a format's `types`."""
    if "float32" in types:
        return "add --out-dtype float32"
    if dtype.name == "uint32" and "uint16" in types:
        return "add --out-dtype uint16, or end with normalize (stretches) or clamp --to uint8 (saturates)"
    if dtype.kind == "f":
        return "end with depth (scales 0..1 to 0..255), normalize (stretches) or clamp --to uint8 (saturates)"
    if dtype.name == "uint16":
        return "end with depth (scales white to white), clamp --to uint8 (saturates) or normalize (stretches)"
    return "end with normalize (stretches) or clamp --to uint8 (saturates)"
