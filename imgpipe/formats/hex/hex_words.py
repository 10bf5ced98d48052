"""Parses and writes the words of Verilog's $readmemh text."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.graph.packing import Packing
from imgpipe.graph.types import UINT8, Array, Narrow, PixelType, ceil_div, spans
from imgpipe.messages.errors import DataError
from imgpipe.storage.boxes import Mapped, Reader
from imgpipe.storage.files import File, Sink, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.pipes import Pipe

_PIECE_BYTES = 1 << 20
_COMMENT = rb"(?s)//[^\n]*|/\*.*?(\*/|\Z)"
_WORD = rb"@?(?:0[xX](?=[0-9a-fA-F]))?[0-9a-fA-F][0-9a-fA-F_]*"
_UNKNOWN_WORD = rb"[0-9a-fA-F_]*[xXzZ?][0-9a-fA-FxXzZ?_]*"
_DIGITS = np.frombuffer(b"0123456789abcdef", UINT8)
# What each character is worth. Three further values stand for a digit of unknown bits, for no digit, and for a gap.
_UNKNOWN_DIGIT, _NO_DIGIT, _GAP = 16, 17, 18
_VALUES = np.full(256, _NO_DIGIT, UINT8)
_VALUES[_DIGITS] = _VALUES[np.frombuffer(b"0123456789ABCDEF", UINT8)] = range(16)
_VALUES[np.frombuffer(b"xXzZ?", UINT8)] = _UNKNOWN_DIGIT
_VALUES[np.frombuffer(b" \t\n\r\v\f", UINT8)] = _GAP
_MOST_DIGITS = 16
# A shorter run, as where each word has its address, is parsed sooner word by word.
_SHORT_RUN_BYTES = 48
# The states of a word. One such as 0x5 is doubtful: it has a prefix, unless a simulator wrote x for its second digit.
_UNKNOWN, _PLAIN, _PREFIXED, _DOUBTFUL = range(4)


class Word(NamedTuple):
    """Describes a file's words, and the bytes that stand for each in memory."""

    name: str
    bits: int
    size: int
    """The bytes that stand for one word in memory."""
    is_signed: bool = False
    is_big_endian: bool = False

    @classmethod
    def of_value(cls, pixel_type: PixelType) -> "Word":
        """Describes words that are each one value of this type."""
        bits = 1 if pixel_type.kind == "b" else 8 * pixel_type.itemsize
        bits = pixel_type.bits if isinstance(pixel_type, Narrow) else bits
        return cls(str(pixel_type), bits, pixel_type.itemsize, is_signed=pixel_type.kind == "i")

    @classmethod
    def of_pixel(cls, packing: Packing) -> "Word":
        """Describes words that are each one packed pixel."""
        size = len(packing.format.group)
        return cls(packing.name, 8 * size, size, is_big_endian=not packing.format.fields)

    @property
    def digits(self) -> int:
        return ceil_div(self.bits, 4)

    def as_bytes(self, words: Array) -> Array:
        """Turns words, as uint64, into their bytes."""
        if self.is_signed:
            words = (words << 64 - self.bits).view(np.int64) >> 64 - self.bits
        if self.is_big_endian:
            return words.astype(">u8").view(UINT8).reshape(-1, 8)[:, -self.size :].ravel()
        return words.astype(f"<u{self.size}").view(UINT8)

    def as_lines(self, data: Array) -> Array:
        """Turns the bytes of whole words into a line of text for each."""
        low_first = data.reshape(-1, self.size)[:, :: -1 if self.is_big_endian else 1]
        lines = np.full((len(low_first), self.digits + 1), ord("\n"), UINT8)
        for digit in range(self.digits):
            kept = (1 << min(self.bits - 4 * digit, 4)) - 1
            lines[:, self.digits - 1 - digit] = _DIGITS[low_first[:, digit // 2] >> 4 * (digit % 2) & kept]
        return lines.reshape(-1)


class Lines(Sink):
    """Takes the bytes of whole words, and writes a line for each."""

    def __init__(self, sink: Sink, word: Word) -> None:
        self._sink, self._word = sink, word

    def append(self, data: Array | bytes) -> None:
        flat = np.frombuffer(data, UINT8)
        for start, stop in spans(len(flat), _PIECE_BYTES * self._word.size):
            self._sink.append(self._word.as_lines(flat[start:stop]))


def _pieces(read: Callable[[int], bytes]) -> Iterator[tuple[bytes, int]]:
    """Yields the text without its comments, in pieces cut between words, each with the number of its first line."""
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
    """Gives the blank that replaces a comment, with the same line breaks. It refuses a /* that is never closed."""
    if comment[1] == b"":
        raise DataError(f"line {first_line + comment.string.count(10, 0, comment.start())}: /* is never closed; add */")
    return b" " + b"\n" * comment[0].count(b"\n")


class Run(NamedTuple):
    """Holds words that follow each other, from an address, or else from where the last run ended."""

    address: int | None
    words: Array
    states: Array
    """For each word, whether it is unknown, plain, prefixed or doubtful."""
    line_of: Callable[[int], int]
    """Gives the line of a word by its index, and that of the address for -1."""


def runs(held: File | Pipe, simulated_digits: int | None) -> Iterator[Run]:
    """Yields a file's words in runs. `simulated_digits` is a word's length, if x and z bits are to be no error."""
    for text, first_line in _pieces(held.stream.read if isinstance(held, File) else held.read):
        for stretch in re.finditer(rb"@?[^@]*", text):

            def line_of(index: int, stretch: re.Match[bytes] = stretch, first_line: int = first_line) -> int:
                word = list(re.finditer(rb"\S+", stretch[0]))[index + 1 if stretch[0].startswith(b"@") else index]
                return first_line + stretch.string.count(b"\n", 0, stretch.start() + word.start())

            words, address = stretch[0], None
            if found := re.match(rb"@\S*", words):
                address, _ = _number(found[0], functools.partial(line_of, -1), None)
                words = words[found.end() :]
            if words or address is not None:
                yield Run(address, *_numbers(words, line_of, simulated_digits), line_of)


def _numbers(text: bytes, line_of: Callable[[int], int], simulated_digits: int | None) -> tuple[Array, Array]:
    """Gives the values and the states of a text's words, as `_number` does. Those of plain digits go all at once."""
    if len(text) < _SHORT_RUN_BYTES:
        words = enumerate(text.split())
        pairs = [_number(word, functools.partial(line_of, index), simulated_digits) for index, word in words]
        return np.array([number for number, _ in pairs], np.uint64), np.array([state for _, state in pairs], UINT8)
    values = np.frombuffer((b" %b " % text).translate(_VALUES.data), UINT8)
    is_gap = values == _GAP
    starts, ends = (is_gap[1:] != is_gap[:-1]).nonzero()[0].reshape(-1, 2).T
    lengths = ends - starts
    numbers, states = np.zeros(len(ends), np.uint64), np.full(len(ends), _PLAIN, UINT8)
    is_odd, unknown_digits = lengths > _MOST_DIGITS, np.zeros(len(ends), UINT8)
    for place in reversed(range(min(lengths.max(initial=0), _MOST_DIGITS))):
        digits = values.take(ends - place, mode="clip") * (lengths > place)
        numbers <<= 4
        numbers |= digits
        is_odd |= digits >= _UNKNOWN_DIGIT
        unknown_digits += digits == _UNKNOWN_DIGIT
    if simulated_digits:
        is_unknown = unknown_digits == lengths
        numbers[is_unknown], states[is_unknown], is_odd[is_unknown] = 0, _UNKNOWN, False
    for index in is_odd.nonzero()[0].tolist():
        word = text[starts[index] : ends[index]]
        numbers[index], states[index] = _number(word, functools.partial(line_of, index), simulated_digits)
    return numbers, states


def _number(word: bytes, line: Callable[[], int], simulated_digits: int | None) -> tuple[int, int]:
    """Gives a word's value and state. With the digits that a simulator would write, x and z bits are no error."""
    if re.fullmatch(_WORD, word) and not (number := int(word.lstrip(b"@").replace(b"_", b""), 16)) >> 64:
        if word[1:2] not in (b"x", b"X"):
            return number, _PLAIN
        return number, _DOUBTFUL if len(word) == simulated_digits else _PREFIXED
    is_unknown = re.fullmatch(_UNKNOWN_WORD, word) and not re.fullmatch(_WORD, word)
    if is_unknown and simulated_digits:
        return 0, _UNKNOWN
    cause = "has x or z bits; see why the design left them so" if is_unknown else "is no hex word of up to 64 bits"
    raise DataError(f"line {line()}: {word[:24].decode(errors='replace')!r} {cause}")


class Memory:
    """Keeps words at their addresses in a temporary file, as $readmemh would in a memory."""

    def __init__(self, word: Word, *, keeps_states: bool) -> None:
        self.file, self._word, self._position = temporary_file(), word, 0
        self._states = temporary_file() if keeps_states else None
        self._seen = np.zeros(_DOUBTFUL + 1, bool)
        self._covered: list[tuple[int, int]] = []

    def put(self, run: Run, most: int) -> None:
        """Writes a run's words at their addresses. It refuses a word that is too wide, and an address past `most`."""
        word, words = self._word, run.words
        if word.bits < 64 and (words >> word.bits).any():
            index = int((words >> word.bits != 0).argmax())
            remedy = "give a wider --dtype, or for whole pixels --pix-fmt"
            raise DataError(f"line {run.line_of(index)}: {words[index]:x} is wider than {word.name}; {remedy}")
        if run.address is not None and run.address > most:
            raise DataError(f"line {run.line_of(-1)}: @{run.address:x} is past the image's {most} words; check --size")
        start = self._position if run.address is None else run.address
        self._position = start + len(words)
        if not len(words):
            return
        self.file.write_at(start * word.size, word.as_bytes(words))
        self._covered.append((start, self._position))
        if self._states:
            self._states.write_at(start, run.states)
            self._seen[run.states] = True

    def count(self) -> int:
        """Gives the number of words, which have to leave no gap."""
        end = 0
        for start, stop in sorted(self._covered):
            if start > end:
                raise DataError(f"has no words from @{end:x} to @{start - 1:x}; dump the whole memory, from address 0")
            end = max(end, stop)
        return end

    def mask(self, geometry: Geometry) -> Reader | None:
        """Gives a mask that is 0 at each unknown word, or None if all are known.

        Among words with no prefix, one such as 0x5 has an unknown digit.
        """
        is_known = np.ones(len(self._seen), UINT8)
        is_known[_UNKNOWN], is_known[_DOUBTFUL] = False, self._seen[_PREFIXED] or not self._seen[_PLAIN]
        if self._states is None or is_known[self._seen].all():
            return None
        return Mapped(FlatFile(self._states, geometry), UINT8, is_known.take)
