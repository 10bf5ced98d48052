"""Shortens kernels that are far longer than the image, by adding up the taps that always meet the same pixel."""

import numpy as np

from imgpipe.graph.taps import gain
from imgpipe.graph.types import Array, is_integer

# Shorter kernels cost little as they are.
_SHORTEST_FOLDED = 1024


def folded(
    kernels: list[Array], axis: int, reach: tuple[int, int], length: int, border: str
) -> tuple[list[Array], tuple[int, int]]:
    """Gives kernels with the same result on lines of this `length`, and how far they reach back and ahead.

    Only one of the `kernels` may have more than one tap along the `axis`.
    """
    count = sum(reach) + 1
    at = max(range(len(kernels)), key=lambda at: kernels[at].shape[axis])
    taps = np.moveaxis(kernels[at], axis, 0)
    if count < max(_SHORTEST_FOLDED, 4 * length) or not _gains_by_folding(taps, length):
        return kernels, reach
    offsets = _nearest_alike(np.arange(count) - reach[0], length, border)
    first, last = int(offsets.min()), int(offsets.max())
    sums = np.zeros((last - first + 1, *taps.shape[1:]), taps.dtype)
    np.add.at(sums, offsets - first, taps)
    return [*kernels[:at], np.ascontiguousarray(np.moveaxis(sums, 0, axis)), *kernels[at + 1 :]], (-first, last)


def _gains_by_folding(taps: Array, length: int) -> bool:
    """Tells whether folding keeps every result and saves time."""
    if taps.min() < 0:  # taps that cancel would hide an infinity
        return False
    if not is_integer(taps.dtype):
        return True
    # Equal taps go by running sums, and long kernels of unequal whole ones tap by tap.
    return gain(taps[None]) < 1 << 62 and (len(taps) > length**2 or taps.min() < taps.max())


def _nearest_alike(offsets: Array, length: int, border: str) -> Array:
    """Gives for each offset the least one that leads to the same value, from every pixel of a line."""
    if border in ("constant", "replicate"):
        return np.asarray(np.clip(offsets, -length, length))
    period = {"wrap": length, "symmetric": 2 * length, "reflect": max(2 * length - 2, 1)}[border]
    return np.asarray((offsets + period // 2) % period - period // 2)
