"""Reads and writes YUV4MPEG2: a line with the size and rate, and then frames that each have a line of their own."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from imgpipe.formats.shared import sheets
from imgpipe.formats.shared.base import ALL_FRAMES, Format, Input, Origin, Output, ReadOptions
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.timing import frame_rate
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.packing import PIXEL_FORMATS, Packing, Siting, usual_siting
from imgpipe.graph.types import UINT8, Array, Box, PixelType, Shape
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import Empty, Reader, Stacked, Writer
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry, flat_reader
from imgpipe.storage.pipes import Pipe

_MARKER = b"FRAME\n"
_LONGEST_LINE = 4096
_LARGEST_FRAME = 1 << 32
# A tag for each of our pixel formats that it can hold.
_COLOURS = {
    name: "p".join(filter(None, found.groups())) if found[1] else f"mono{found[2] or ''}"
    for name in PIXEL_FORMATS
    if (found := re.fullmatch(r"(?:gray|yuv(\d{3})p)(?:(\d+)le)?", name))
}
_SITINGS = {"420jpeg": Siting(), "420mpeg2": Siting(across=True), "420paldv": Siting(down=True, across=True)}
_NAMES = {tag: name for name, tag in _COLOURS.items()} | dict.fromkeys(_SITINGS, "yuv420p")


class Y4m(Format):
    """Handles Y4M video in files and pipes. Its frames are read and written as sheets of packed pixels."""

    name = "y4m"
    holds_numbers = False
    extensions = ("y4m",)
    magic = (b"YUV4MPEG2 ",)
    types = ("uint8", "uint16")
    channels = (1, 3)
    encode_options = ("out_pix_fmt",)
    endless = is_for_viewing = True

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        if not self.starts(origin.head):
            raise self.impostor()
        held = origin.held
        line = _line(held.stream.read if isinstance(held, File) else held.read)
        packing, tags = _header(line, options)
        size = sheets.frame_bytes(packing)
        frames = _in_file(held, len(line), size) if isinstance(held, File) else _Arriving(held, size)
        used = sheets.options_heeded(packing) + (("frames",) if options.frames == ALL_FRAMES else ())
        layout = layouts.picture_layout(frames.shape.frames, packing.channels)
        return Input(self, sheets.Sheets(frames, packing), layout, used, metadata=Metadata(video=tags), packing=packing)

    def pixel_format(self, source: Input, asked: str | None, shape: Shape, pixel_type: PixelType) -> str | None:
        if asked and asked not in _COLOURS:
            raise UsageError(f"Y4M cannot hold {asked}; give --out-pix-fmt yuv420p, yuv422p, yuv444p or gray")
        own = source.packing if source.packing and not source.packing.luma else None
        likely = [own.name] if own and own.name in _COLOURS else []
        family = "gray" if shape.channels == 1 and not (own and own.format.is_yuv) else "yuv420p"
        likely += [name for name in _COLOURS if name.startswith(family)]
        return asked or next(
            (n for n in likely if not sheets.objection(n, shape, pixel_type, has_alpha=False)), likely[0]
        )

    def note_losses(self, output: Output) -> None:
        if output.shape.frames > 1 and not frame_rate(output.metadata):
            note("rate", "the input has no single frame rate, so the Y4M says 25; give ffmpeg the true one with -r")

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        packing, old = output.packing, {tag[0]: tag for tag in output.metadata.video if tag[0] != "X"}
        assert packing is not None
        colour = old["C"] if _NAMES.get(old.get("C", "")[1:]) == packing.name else f"C{_COLOURS[packing.name]}"
        rate = frame_rate(output.metadata) or Fraction(25)
        tags = {"I": "Ip", "A": "A1:1"} | old | {"F": f"F{rate.numerator}:{rate.denominator}", "C": colour}
        others = _further_tags(output.metadata.video, packing, keeps_colour=old.get("C") == colour)
        words = ["YUV4MPEG2", f"W{packing.width}", f"H{packing.height}", *(tags[key] for key in "FIAC"), *others]
        sink.append(line := " ".join(words).encode("latin-1") + b"\n")
        return sheets.sheet_writer(sink, output, len(line), _MARKER)


FORMAT = Y4m()


def _further_tags(old: tuple[str, ...], packing: Packing, *, keeps_colour: bool) -> list[str]:
    """Gives the input's own X tags, with the range that is true of the output."""
    tags = [tag for tag in old if tag[0] == "X" and not tag.startswith(("XYSCSS", "XCOLORRANGE"))]
    if packing.format.is_yuv or packing.luma:
        return [*tags, f"XCOLORRANGE={'FULL' if packing.has_full_range else 'LIMITED'}"]
    return tags + [tag for tag in old if tag.startswith("XCOLORRANGE") and keeps_colour]


def _line(read: Callable[[int], bytes], start: bytes = b"") -> bytes:
    """Reads the rest of a line that begins with `start`.

    It reads by the byte, so that no pixel is taken from a pipe.
    """
    line = start
    while not line.endswith(b"\n"):
        if len(line) > _LONGEST_LINE or not (byte := read(1)):
            raise DataError("has a Y4M line that is cut short or damaged; get a whole copy")
        line += byte
    return line


def _header(line: bytes, options: ReadOptions) -> tuple[Packing, tuple[str, ...]]:
    """Parses the first line. Gives how the frames are packed, and all tags but the width and height."""
    tags = line.decode("latin-1").split()[1:]
    known = {tag[0]: tag[1:] for tag in tags}
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", known.get(key, "")) for key in "WH"):
        raise DataError("has a Y4M header with no width and height; get a whole copy")
    if (colour := known.get("C", "420")) not in _NAMES:
        raise DataError(f"has the Y4M colour space {colour[:20]!r}; give ffmpeg -pix_fmt yuv420p, yuv444p or gray")
    name = _NAMES[colour]
    is_full = options.range == "full" if options.range else "XCOLORRANGE=FULL" in tags or options.yuv == "jpeg"
    usual = sheets.matrix_for_players(int(known["W"]), int(known["H"]))
    matrix = options.yuv or ("jpeg" if is_full and usual == "bt601" else usual)
    # Grey of the limited range is a video's luma.
    is_luma = bool(options.luma) if PIXEL_FORMATS[name].is_yuv else "XCOLORRANGE=LIMITED" in tags
    packing = Packing(name, int(known["W"]), int(known["H"]), matrix, is_luma, "full" if is_full else "limited")
    if sheets.frame_bytes(packing) > _LARGEST_FRAME:
        raise DataError(f"claims frames of {packing.width}x{packing.height}, past the limit of 4 GiB; check the file")
    packing = packing._replace(is_interlaced=known.get("I") in ("t", "b", "m"))
    if packing.channels == 3:
        packing = packing._replace(siting=_SITINGS.get(colour, usual_siting(packing.format)))
    packing = sheets.with_planes_apart(packing) if options.planes else packing
    return packing, tuple(tag for tag in tags if tag[0] not in "WH")


def _marker_length(read: Callable[[int], bytes], number: int) -> int:
    """Reads the line before a frame and gives its length, which is 0 at the stream's end."""
    if (start := read(len(_MARKER))) not in (b"", _MARKER, b"FRAME "):
        raise DataError(f"is cut short or damaged where frame {number} should start; get a whole copy")
    return len(_line(read, start)) if start else 0


def _in_file(file: File, position: int, size: int) -> Reader:
    """Finds the frames of `size` bytes in a file, from `position` on, and gives a reader of them as rows of bytes."""
    starts, length = list[int](), file.length
    while marker := _marker_length(file.stream.read, len(starts)):
        starts.append(position + marker)
        position = file.stream.seek(starts[-1] + size)
    if position > length or not starts:
        raise DataError(f"is cut short in frame {max(len(starts) - 1, 0)}; get a whole copy")
    if len(set(np.diff(starts))) > 1:
        return Stacked([FlatFile(file, Geometry.of(Shape(width=size), UINT8, "nw", start)) for start in starts])
    stride = np.diff(starts).max(initial=size)
    geometry = Geometry.of(Shape(len(starts), width=size), UINT8, "nw", starts[0])
    return FlatFile(file, geometry._replace(strides=(int(stride), *geometry.strides[1:])))


class _Arriving(Reader):
    """Gives a pipe's frames one at a time as they come, each as a row of bytes."""

    arriving, dtype = True, UINT8

    def __init__(self, pipe: Pipe, size: int) -> None:
        self._pipe, self.shape = pipe, build.checked(Shape(limits.ENDLESS, width=size))

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        raise TypeError("frames that are still arriving are read in groups")

    def groups(self, most: int) -> Iterator[Reader]:
        count, size = 0, self.shape.width
        try:
            while _marker_length(self._pipe.read, count) or not count:
                data, length = self._pipe.hold(size)
                if length < size:
                    raise DataError(f"ended after {count} whole frames; check the command that writes it")
                count += 1
                yield flat_reader(data, Geometry.of(Shape(width=size), UINT8, "nw"))
        except DataError as error:  # the whole frames before it are still written
            if not count:
                raise
            self.trouble = error

    def counted(self) -> Reader:
        file, count = temporary_file(), 0
        for count, frame in enumerate(self.groups(1), 1):  # noqa: B007
            file.append(frame.read_all().reshape(-1))
        held = FlatFile(file, Geometry.of(self.shape._replace(frames=count), UINT8, "nw"))
        held.trouble = self.trouble
        return held
