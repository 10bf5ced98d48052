"""Facts about arrays of taps."""

import numpy as np

from imgpipe.graph.types import FLOAT64, INT64, Array, is_integer


def canonical(taps: Array) -> Array:
    """A contiguous copy: int64 if every value is a whole number that fits, else float64."""
    wide = np.array(taps, dtype=FLOAT64, order="C")
    if taps.dtype.kind == "i" or (np.all(np.abs(wide) < 2.0**63) and np.array_equal(wide, np.rint(wide))):
        return np.array(taps, dtype=INT64, order="C")
    return wide


def factors(taps: Array, tolerance: float = 0) -> tuple[Array, Array] | None:
    """A column and a row whose product is the matrix `taps`, if there are any.

    Integers factor exactly; fractions within `tolerance` x sum|taps|.
    """
    y, x = np.unravel_index(np.abs(taps).argmax(), taps.shape)
    if taps[y, x] == 0:
        return None
    if is_integer(taps.dtype):
        row = taps[y] // np.gcd.reduce(taps[y])
        column = taps[:, x] // row[x]
        return (column, row) if np.array_equal(np.outer(column, row), taps) else None
    column, row = taps[:, x], taps[y] / taps[y, x]
    return (column, row) if np.abs(np.outer(column, row) - taps).sum() <= tolerance * np.abs(taps).sum() else None
