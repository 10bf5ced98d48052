"""Writes rows of numbers as text, each number as NumPy's `str` gives it."""

from collections.abc import Iterator

import numpy as np

from imgpipe.backends.cpu.text import text_of
from imgpipe.graph.types import FLOAT32, FLOAT64, UINT8, Array, ceil_div, spans

_VALUES_AT_ONCE = 1 << 18
# So few are spelled sooner than the kernel's tables are made.
_FEW_VALUES = 1 << 12
# For each exponent of a float32: its last place, and the power of ten that makes that place at least 1 and under 10.
_LAST_PLACES = np.ldexp(1.0, np.arange(256) - 150)
_POWERS = -np.floor(np.log10(_LAST_PLACES)).astype(int)
# Only those powers that a double holds exactly are used. The others are NaN.
_SCALES = np.array([float(10**power) if 0 <= power <= 22 else np.nan for power in _POWERS.tolist()])
# This is far more than the error of a scaled value, which is under 2**28.
_DOUBT = 1e-6


def lines_of(rows: Array, separator: str) -> Iterator[Array | bytes]:
    """Yields the text of a 2-D array in pieces, with a line for each row."""
    height, width = rows.shape
    for start, stop in spans(height, ceil_div(_VALUES_AT_ONCE, width)):
        values = rows[start:stop].ravel()
        if rows.size > _FEW_VALUES and _suits_kernel(values):
            values = _shortest_decimals(values) if values.dtype == FLOAT32 else values
            cells = text_of(values.view([("value", values.dtype)]), [b"", separator.encode()])
            text = np.frombuffer(bytearray().join(cells), UINT8)
            text[np.flatnonzero(text == ord(separator))[width - 1 :: width]] = ord("\n")
            yield text
        else:
            yield "".join(separator.join(map(str, row)) + "\n" for row in rows[start:stop]).encode()


def _suits_kernel(values: Array) -> bool:
    """Tells whether the kernel, which spells as Python does, gives these numbers as NumPy would, and sooner.

    NumPy gives an exponent to more float32s than Python would, and the tiniest have no exact scale.
    """
    if values.dtype != FLOAT32:
        return values.dtype.kind in "iu" or values.dtype == FLOAT64
    sizes = np.abs(values)
    is_spelled_otherwise = (sizes >= 1e6) & (sizes < 1e16) | (sizes == 1e-4)
    is_tiny = (sizes > 0) & (sizes < 1e-15)
    return not is_spelled_otherwise.any() and bool(2 * np.count_nonzero(is_tiny) < values.size)


def _shortest_decimals(values: Array) -> Array:
    """Gives, as a double, the shortest decimal that reads back as each float32: 0.1 for 0.100000001.

    Once a value is scaled, that is the nearest multiple of ten if one lies within half a last place, and otherwise the
    nearest integer. NumPy spells the few values for which that is in doubt.
    """
    bits = values.view(np.uint32)
    exponents = (bits >> 23 & 255).astype(np.intp)
    scales, reach = _SCALES.take(exponents), (_SCALES * _LAST_PLACES / 2).take(exponents)
    with np.errstate(invalid="ignore"):
        scaled = values * scales
        ones, tens = np.rint(scaled), np.rint(scaled / 10) * 10
        excess = np.abs(tens - scaled) - reach
        decimals = np.where(excess < 0, tens, ones) / scales
        # A power of two has a nearer neighbour below it than above it.
        is_sure = (np.abs(excess) > _DOUBT) & (np.abs(ones - scaled) < 0.5 - _DOUBT) & (bits << 9 != 0)
    doubtful = np.flatnonzero(~is_sure)
    kinds, places = np.unique(bits[doubtful], return_inverse=True)
    decimals[doubtful] = np.array([float(str(each)) for each in kinds.view(FLOAT32)]).take(places)
    return np.asarray(decimals)
