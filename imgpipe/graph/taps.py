"""Works out facts about arrays of taps."""

import numpy as np

from imgpipe.graph.types import FLOAT64, INT64, Array, Range, is_integer

# A longer chain of float32 additions could drift past the error bound.
MOST_FLOAT32_TAPS = 128


def canonical(taps: Array) -> Array:
    """Gives a contiguous copy of taps: int64 if every value is a whole number that fits, else float64."""
    wide = np.array(taps, dtype=FLOAT64, order="C")
    if taps.dtype.kind == "i" or (np.all(np.abs(wide) < 2.0**63) and np.array_equal(wide, np.rint(wide))):
        return np.array(taps, dtype=INT64, order="C")
    return wide


def factors(taps: Array, tolerance: float = 0) -> tuple[Array, Array] | None:
    """Gives a column and a row whose product is the matrix `taps`, if there are any.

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


def signed_sums(taps: Array) -> list[tuple[float, float]]:
    """Gives, for each kernel of a bank, the sums of its positive and of its negative taps. Exact for integers."""
    flat = taps.reshape(len(taps), -1)
    if is_integer(flat.dtype) and max(-int(flat.min()), int(flat.max())) * flat.shape[1] >= 1 << 63:
        flat = flat.astype(object)
    with np.errstate(over="ignore"):
        return list(zip(np.maximum(flat, 0).sum(1).tolist(), np.minimum(flat, 0).sum(1).tolist(), strict=True))


def gain(taps: Array) -> float:
    """Gives the largest sum of |taps| in a bank."""
    return max(up - down for up, down in signed_sums(taps))


def range_of_sums(values: Range, gains: list[tuple[float, float]]) -> Range:
    """Gives the range that kernels with these `signed_sums` make of such values."""
    low, high, finite = values
    first, *others = (Range(up * low + down * high, up * high + down * low, finite) for up, down in gains)
    return first.join(*others)
