"""What a format is: how to recognise, open and create it, and what it can hold."""

import contextlib
import math
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from imgpipe import memory
from imgpipe.errors import DataError, ImgpipeError, UsageError
from imgpipe.formats.metadata import Metadata
from imgpipe.graph.packing import Packing
from imgpipe.graph.types import PIXEL_TYPES, Array, DType, Narrow, PixelType, Shape, type_range
from imgpipe.notes import note
from imgpipe.storage.boxes import GpuMemory, Reader, Writer
from imgpipe.storage.files import File, Sink
from imgpipe.storage.pipes import Pipe

STDIN = "-"
ALL_FRAMES = 0
HEAD_BYTES = 32


def split_member(path: str) -> tuple[str, str]:
    """A file, and the name of an array in it: `file.h5:/path`."""
    found = (
        re.fullmatch(r"(?is)(.*?\.(?:h5|hdf5?|he5|nxs|nc|zarr|npz|fits?|fts|fz))/?:(.+)", path) if ":" in path else None
    )
    return (found[1], found[2]) if found and not os.path.lexists(path) else (path, "")


def extension(path: str) -> str:
    return os.path.splitext(split_member(path)[0].rstrip("/"))[1][1:].lower()


def display_name(path: str) -> str:
    return "stdin" if path == STDIN else path


@contextlib.contextmanager
def decoding(title: str) -> Iterator[None]:
    """Around a library that reads a file of this kind."""
    try:
        yield
    except (ImgpipeError, MemoryError):
        raise
    except ImportError as error:
        raise DataError(f"needs the {error.name} package; pip install {error.name}") from None
    except Exception as error:  # decoders raise every kind
        cause = " ".join(str(error).split())[:120] if " at 0x" not in str(error) else "bad header"
        raise DataError(f"is a damaged or unsupported {title} file ({cause}); get a whole copy") from None


class UnknownFormat(UsageError):
    """Perhaps raw pixels, of a size that nobody gave."""


class ReadOptions(NamedTuple):
    """Named as on the command line. None is an option that was not given."""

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


class EncodeOptions(NamedTuple):
    """Named as on the command line. None is an option that was not given."""

    quality: int | None = None
    compression: int | None = None
    out_layout: str | None = None
    out_endian: str | None = None
    sidecar: bool | None = None
    out_pix_fmt: str | None = None


class Origin:
    """An input that is open but not yet understood. `held` is a file if it can be read at any place."""

    def __init__(self, stream: BinaryIO, path: str, *, wait_for: int, operand: bool) -> None:
        self.path, self.member = split_member(path)
        self.extension = extension(path)
        self.operand = operand
        self.resources = contextlib.ExitStack()
        """What a reader has to keep open."""
        self.held: File | Pipe
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and stream.tell() == 0:
            self.held = File(stream, display_name(path))
            self.head = os.pread(stream.fileno(), HEAD_BYTES, 0)
        else:
            self.held = Pipe(stream)
            self.held.head = self.head = self.held.read(HEAD_BYTES, wait_for)

    def bytes_at(self, offset: int, count: int) -> bytes:
        """Of a pipe, only what has come already."""
        if isinstance(self.held, File):
            return os.pread(self.held.stream.fileno(), count, offset)
        self.held.head = self.held.read(max(offset + count, len(self.held.head)), 0)
        return self.held.head[offset : offset + count]

    def file(self, most: int) -> File:
        """All of it, as a file. A pipe is copied."""
        if isinstance(self.held, Pipe):
            self.held = self.held.spool(most + 1)[0]
            _check_length(self.held.length, most)
        return self.held

    def data(self, most: int) -> bytes:
        """All of it, in memory."""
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
    format: "Format"
    values: Reader
    layout: str
    """The axes that it has, in their order."""
    used: tuple[str, ...]
    """The fields of `ReadOptions` that it heeds."""
    has_alpha: bool = False
    metadata: Metadata = Metadata()
    pixel_type: Narrow | None = None
    """If it has fewer bits than the values' type."""
    packing: Packing | None = None
    """If the values are sheets of packed pixels."""

    @property
    def shape(self) -> Shape:
        return self.packing.unpacked(self.values.shape.frames) if self.packing else self.values.shape

    @property
    def type(self) -> PixelType:
        return self.packing.pixel_type if self.packing else self.pixel_type or self.values.dtype


class Output(NamedTuple):
    """One file to write. `layout` and `metadata` are the input's."""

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
    """If sheets are written, rather than values of `shape`."""

    def largest_value(self, values: Array) -> int:
        """What a file of these unsigned values should state as its white."""
        largest = int(type_range(self.pixel_type or self.dtype).high)
        stated = self.metadata.maximum
        if stated and self.pixel_type is None and values.max() > stated:
            note(
                "maximum", f"values pass the input's maximum of {stated}, so the file states {largest}; end with clamp"
            )
        return stated if stated and self.pixel_type is None and values.max() <= stated else largest


class GpuCodec(ABC):
    """Keeps a format's pixels on a GPU. It works in batches, so call it from many threads."""

    batch = 32
    memory: GpuMemory

    @abstractmethod
    def decoded(self, values: Reader) -> Reader:
        """An input's values on the GPU, or else as they are."""

    @abstractmethod
    def create(self, sink: Sink, output: Output) -> Writer: ...


class Claim(IntEnum):
    """How sure a format is that an input is its own. The surest one opens it."""

    NONE = 0
    LOOKS = 1
    OPTIONS = 2
    EXTENSION = 3
    SIGNATURE = 4
    CERTAIN = 5


class Format(ABC):
    name: str
    extensions: tuple[str, ...]
    """The first is the usual one."""
    magic: tuple[bytes, ...] = ()
    """How a file may start. Most inputs are told apart by this, without compiling `signature`."""
    signature = b""

    is_weakly_marked = False
    """Raw pixels may well start as it does."""

    # What it can hold. None is no restriction.
    types: tuple[str, ...] | None = PIXEL_TYPES
    channels: tuple[int, ...] | None = None
    has_frames = True
    side: int | None = None

    encode_options: tuple[str, ...] = ()
    """The fields of `EncodeOptions` that it heeds."""
    picture = False
    """It holds one result, with a colour model and metadata."""
    printable = False
    one_file_a_channel = False
    """In a folder, as if --split were given."""
    stacks_results = False
    endless = False
    """It can be written before the frames are counted."""
    is_folder = False
    has_members = False
    """A file may hold several arrays, each with a name."""
    carries: tuple[str, ...] | None = None
    """The fields of `Metadata` that it writes. None if it is only ever values, so that nobody expects any."""
    codec_seconds = 0.0
    """About what one core takes to decode or encode a value."""
    gpu_codec_seconds = math.inf
    gpu_codec_package = ""
    """What `open_gpu_codec` needs, if a GPU can decode and encode it."""
    copies = 4.0
    """About how many times a picture's bytes it takes to decode or encode it whole."""

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        if self.starts(origin.head) and not (self.is_weakly_marked and options.size):
            return Claim.SIGNATURE
        return Claim.EXTENSION if origin.extension in self.extensions else Claim.NONE

    def starts(self, head: bytes) -> bool:
        return head.startswith(self.magic) and bool(re.match(self.signature, head, re.S))

    def impostor(self) -> DataError:
        return DataError(f"is not a {self.name.upper()} file; if it holds raw pixels, give --raw and --size")

    @abstractmethod
    def open(self, origin: Origin, options: ReadOptions) -> Input: ...

    def open_folder(self, path: str, member: str, options: ReadOptions, operand: bool) -> Input:
        raise NotImplementedError

    @abstractmethod
    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        """`beside` opens one of `companions`."""

    def open_gpu_codec(self, memory: GpuMemory, threads: int) -> GpuCodec:
        raise NotImplementedError

    def inherited_extension(self, own: str, shape: Shape, dtype: DType) -> str:
        """What a result is written as, if its input was in this format and had the extension `own`."""
        return own if own in self.extensions else self.extensions[0]

    def stored_type(self, output: Output) -> DType:
        """With its byte order, where users have to know that."""
        return output.dtype

    def companions(self, path: str, options: EncodeOptions) -> list[str]:
        """Further files that are written with this one."""
        return []

    def pixel_format(self, source: Input, asked: str | None, shape: Shape, pixel_type: PixelType) -> str | None:
        """How a result is packed, if at all."""
        return None

    def check_replacing(self, path: str, member: str) -> None:  # noqa: B027
        """Refuses if more than the old result would be lost."""

    def carried(self, output: Output) -> tuple[str, ...]:
        return self.carries or ()

    def note_losses(self, output: Output) -> None:
        """Gives a note for whatever this output would lose, or would promise falsely."""
        metadata, kept = output.metadata, self.carried(output)
        lost = {words: getattr(metadata, name) for name, words in metadata.described().items() if name not in kept}
        for words, value in (lost | dict.fromkeys(metadata.uncarried)).items() if self.carries is not None else ():
            what = f"{words} of {value:.10g}" if isinstance(value, int | float) else words
            remedy = "keep the input, choose another format, or give --metadata none"
            note(f"lost {words}", f"the input's {what} cannot go into this {self.name.upper()}; {remedy}")

    def objection(self, ext: str, shape: Shape, dtype: DType) -> str | None:
        """Why one result of this shape and type cannot be written, with the remedy."""
        return objection(self.name, shape, dtype, self.types, self.channels, self.has_frames, self.side)


def objection(
    name: str,
    shape: Shape,
    dtype: DType,
    types: tuple[str, ...] | None,
    channels: tuple[int, ...] | None,
    has_frames: bool = True,
    side: int | None = None,
) -> str | None:
    title = name.upper()
    if dtype.kind == "b" and types is not None and ("bool" not in types or shape.channels > 1):
        return f"{title} cannot hold these booleans; add --out-dtype uint8 for 0 and 1, or write .npy"
    if types is not None and dtype.name not in types:
        return (
            f"{title} cannot hold {dtype.name}; end with clamp (saturates) or normalize (stretches) for uint8, "
            "or write .tiff or .npy (see --format)"
        )
    if channels is not None and shape.channels not in channels:
        remedies = ["use --alpha drop"] if shape.channels in (2, 4) and shape.channels - 1 in channels else []
        remedies += ["use --split", "write .tiff or .npy"] if 1 in channels else ["write .tiff or .npy"]
        return f"{title} cannot hold {shape.channels} channel{'s' * (shape.channels > 1)}; {', or '.join(remedies)}"
    if shape.frames > 1 and not has_frames:
        return f"{title} cannot hold {shape.frames} frames; write .png, .tiff or .npy"
    if side is not None and max(shape.height, shape.width) > side:
        return f"{title} cannot hold a side over {side} pixels; write .tiff or .npy"
    return None
