"""Verilog's $readmemh text. Words run through channels, columns, rows and frames, unless the layout is planar."""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np

from imgpipe.errors import DataError
from imgpipe.formats.base import Format, Input, Origin, Output, ReadOptions, UnknownFormat
from imgpipe.formats.raw import described
from imgpipe.graph.packing import Packing
from imgpipe.graph.types import UINT8, Array, Narrow, PixelType, ceil_div, spans, stored
from imgpipe.storage.boxes import Writer
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.pipes import InOrder, Pipe

_PIECE_BYTES = 1 << 20
_COMMENT = rb"(?s)//[^\n]*|/\*.*?(\*/|\Z)"
_WORD = rb"@?(?:0[xX](?=[0-9a-fA-F]))?[0-9a-fA-F][0-9a-fA-F_]*"
_DIGITS = np.frombuffer(b"0123456789abcdef", UINT8)
_VALUES = np.full(256, 16, UINT8)
_VALUES[_DIGITS] = _VALUES[np.frombuffer(b"0123456789ABCDEF", UINT8)] = range(16)


def _bits(pixel_type: PixelType) -> int:
    if isinstance(pixel_type, Narrow):
        return pixel_type.bits
    return 1 if pixel_type.kind == "b" else 8 * pixel_type.itemsize


class Hex(Format):
    name = "hex"
    holds_numbers = False
    extensions = ("hex", "mem")
    types = (*(Format.types or ()), "bool")
    encode_options = ("out_layout",)
    endless = printable = True

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        if options.size is None:
            raise UnknownFormat("has words but no shape; give --size WxH, and --dtype unless they are bytes")
        packed_type = Packing(options.pix_fmt, 0, 0).pixel_type if options.pix_fmt else UINT8
        pixel_type, file = options.dtype or packed_type, temporary_file()
        plain = ReadOptions(options.size, stored(pixel_type), options.channels, options.layout, frames=options.frames)
        each = described.geometry(plain).shape.size
        count = _store(
            _runs(origin.held), file, pixel_type, each * (1 if plain.frames is None else plain.frames or 1 << 40)
        )
        frames = 1 if plain.frames is None else plain.frames or max(count // each, 1)
        if count != frames * each:
            shape = described.geometry(plain, frames).shape
            raise DataError(f"has {count} words, but {shape} needs {shape.size}; check --size, --channels and --frames")
        geometry = described.geometry(plain, frames)
        used = ("size", "dtype", "channels", "layout", "frames")
        narrow = pixel_type if isinstance(pixel_type, Narrow) else None
        return Input(self, FlatFile(file, geometry), described.layout_of(geometry), used, pixel_type=narrow)

    def create(self, sink: Sink, output: Output, beside: Callable[[str], Sink]) -> Writer:
        planar = "chw" in (output.options.out_layout or output.layout)
        geometry = Geometry.of(output.shape, output.dtype, "nkchw" if planar else "nkhwc")
        return InOrder(_Words(sink, output.pixel_type or output.dtype), geometry)


FORMAT = Hex()


class _Words(Sink):
    """Takes the bytes of whole values, and writes a line for each."""

    def __init__(self, sink: Sink, pixel_type: PixelType) -> None:
        self._sink = sink
        self._bits = _bits(pixel_type)
        self._carrier = np.dtype(f"u{pixel_type.itemsize}")

    def append(self, data: Array | bytes) -> None:
        words, digits = np.frombuffer(data, self._carrier), ceil_div(self._bits, 4)
        for start, stop in spans(len(words), _PIECE_BYTES):
            kept = words[start:stop] & (1 << self._bits) - 1
            lines = np.full((stop - start, digits + 1), ord("\n"), UINT8)
            for digit in range(digits):
                lines[:, digit] = _DIGITS[kept >> 4 * (digits - 1 - digit) & 15]
            self._sink.append(lines.reshape(-1))


def _pieces(read: Callable[[int], bytes]) -> Iterator[tuple[bytes, int]]:
    """Text without its comments, cut between words, and the number of each piece's first line."""
    rest, line = read(3).removeprefix(b"\xef\xbb\xbf"), 1
    while (more := read(_PIECE_BYTES)) or rest:
        text, rest = rest + more, b""
        if more:  # a word or comment may go on in the next piece
            last = max(re.finditer(_COMMENT, text), key=lambda found: found.end(), default=None)
            cut = (
                last.start()
                if last and last.end() == len(text)
                else max(*map(text.rfind, b" \t\n"), last.end() if last else 0)
            )
            text, rest = text[:cut], text[cut:]
            if len(rest) > 16 * _PIECE_BYTES:
                raise DataError(f"line {line + text.count(10)} starts a word or comment of over 16 MB; check the file")
        yield re.sub(_COMMENT, functools.partial(_blank, line), text), line
        line += text.count(b"\n")


def _blank(first_line: int, comment: re.Match[bytes]) -> bytes:
    if comment[1] == b"":
        raise DataError(f"line {first_line + comment.string.count(10, 0, comment.start())}: /* is never closed; add */")
    return b" " + b"\n" * comment[0].count(b"\n")


# An address, or None to go on; the words from there; and a function that gives the line of one of those.
_Run = tuple[int | None, Array, Callable[[int], int]]


def _runs(held: File | Pipe) -> Iterator[_Run]:
    for text, first_line in _pieces(held.stream.read if isinstance(held, File) else held.read):
        for part in re.finditer(rb"@?[^@]*", text):

            def line_of(index: int, part: re.Match[bytes] = part, first_line: int = first_line) -> int:
                word = list(re.finditer(rb"\S+", part[0]))[index + 1 if part[0].startswith(b"@") else index]
                return first_line + part.string.count(b"\n", 0, part.start() + word.start())

            has_address = part[0].startswith(b"@")
            words = _numbers(part[0].split(), lambda index, shift=has_address, line_of=line_of: line_of(index - shift))  # type: ignore[misc]
            if len(words):
                yield int(words[0]) if has_address else None, words[has_address:], line_of


def _numbers(words: list[bytes], line_of: Callable[[int], int]) -> Array:
    if words and len(words[0]) <= 16 and len(set(map(len, words))) == 1:  # as simulators write them
        digits = _VALUES[np.frombuffer(b"".join(words), UINT8).reshape(len(words), -1)]
        if digits.max() < 16:
            return np.asarray(digits @ (np.uint64(16) ** np.arange(digits.shape[1], dtype=np.uint64))[::-1])
    numbers = []
    for index, word in enumerate(words):
        number = int(word.lstrip(b"@").replace(b"_", b""), 16) if re.fullmatch(_WORD, word) else None
        if number is None or number >> 64:
            is_unknown = re.fullmatch(rb"[0-9a-fA-F_]*[xXzZ?][0-9a-fA-FxXzZ?_]*", word)
            cause = (
                "has x or z bits; see why the design left them so" if is_unknown else "is no hex word of up to 64 bits"
            )
            raise DataError(f"line {line_of(index)}: {word[:24].decode(errors='replace')!r} {cause}")
        numbers.append(number)
    return np.array(numbers, np.uint64)


def _store(runs: Iterator[_Run], file: File, pixel_type: PixelType, most: int) -> int:
    """Gives the number of words, which have to leave no gap."""
    bits, position, covered = _bits(pixel_type), 0, []
    for address, words, line_of in runs:
        position = position if address is None else address
        if bits < 64 and (words >> bits).any():
            index = int((words >> bits != 0).argmax())
            raise DataError(f"line {line_of(index)}: {words[index]:x} is wider than {pixel_type}; give a wider --dtype")
        if address is not None and address > most:
            raise DataError(f"line {line_of(-1)}: @{address:x} is past the image's {most} words; check --size")
        if pixel_type.kind == "i":
            words = (words << 64 - bits).view(np.int64) >> 64 - bits
        file.write_at(position * pixel_type.itemsize, words.astype(f"<u{pixel_type.itemsize}").view(UINT8))
        covered += [(position, position + len(words))] if len(words) else []
        position += len(words)
    end = 0
    for start, stop in sorted(covered):
        if start > end:
            raise DataError(f"has no words from @{end:x} to @{start - 1:x}; dump the whole memory, from address 0")
        end = max(end, stop)
    return end
