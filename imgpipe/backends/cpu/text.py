"""Writes the rows of a table as text, with kernels/cpu/text.h."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from imgpipe.backends.cpu import native
from imgpipe.graph.types import INT64, UINT8, Array, ceil_div, spans
from imgpipe.machine.tasks import core_count

_BYTES_A_BAND, _BANDS_AT_ONCE = 1 << 19, 16
# No number has more characters, and the kernel may write this many past the end of one.
_LONGEST_NUMBER, _SPARE_BYTES = 24, 64
# The powers of ten by which doubles are multiplied to find their digits.
_POWERS = range(-292, 325)


def text_of(records: Array, between: Sequence[bytes], *, quotes_non_finite: bool = False) -> Iterator[bytes]:
    """Gives the rows of a record array in pieces, with each number as repr would give it.

    `between` has the text before each cell of a row, and then that after the last. A column of text has the same
    word in every row, which is quoted as non-finite numbers are.
    """
    names, between = list(records.dtype.names or ()), list(between)
    for at in reversed([at for at, name in enumerate(names) if records.dtype[name].kind == "U" and len(records)]):
        word = str(records[names.pop(at)][0])
        between[at] += (f'"{word}"' if quotes_non_finite else word).encode() + between.pop(at + 1)
    texts = [np.frombuffer(each, UINT8) for each in between]
    longest = sum(map(len, between)) + _LONGEST_NUMBER * (len(between) - 1)
    band = min(ceil_div(_BYTES_A_BAND, longest), max(len(records), 1))
    out = np.empty((_BANDS_AT_ONCE, band * longest + _SPARE_BYTES), UINT8)
    for start, stop in spans(len(records), band * _BANDS_AT_ONCE):
        rows = np.asarray(records)[start:stop]
        cells = [np.asarray(rows[name], f"{rows.dtype[name].kind}8") for name in names]
        described = [*((each.ctypes.data, each.strides[0], ord(each.dtype.kind)) for each in cells), (0, 0, 0)]
        columns = np.array([(a.ctypes.data, len(a), *b) for a, b in zip(texts, described, strict=True)], INT64)
        lengths = np.empty(ceil_div(len(rows), band), INT64)
        job = [each.ctypes.data for each in (out, lengths, columns, _powers_of_ten())]
        job += [_POWERS.start, len(columns), len(rows), band, out.shape[1], quotes_non_finite]
        native.run_tasks("write rows", UINT8, np.array(job, INT64), len(lengths), core_count())
        yield from (piece[:length].tobytes() for piece, length in zip(out, lengths, strict=False))


@functools.cache
def _powers_of_ten() -> Array:
    """Gives the leading 128 bits of each power of ten in `_POWERS`, rounded up."""

    def leading(power: int) -> bytes:
        whole: int = 10 ** abs(power)
        bits = whole.bit_length()
        found = ceil_div(whole << 128, 1 << bits) if power >= 0 else ceil_div(1 << (127 + bits), whole)
        return found.to_bytes(16, "little")

    return np.frombuffer(b"".join(map(leading, _POWERS)), np.uint64)
