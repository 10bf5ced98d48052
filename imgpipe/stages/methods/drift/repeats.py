"""Finds a scene's *periods*: the shifts that leave it like itself. Such a scene matches in several places."""

import numpy as np

from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.types import Array, X, Y
from imgpipe.stages.methods.drift.correlation import likeness_to_itself

# A period counts if the scene keeps this share of its correlation, under a window that stays.
_ALIKE = 0.4
# Each period comes with its opposite, so this gives three directions.
_KEPT = 6


def repeats(device: ArrayDevice, planes: Array, reach: Array) -> Array:
    """Gives the best few periods of each plane, with the axes rank, plane, and x and y. NaN stands for none.

    They go no further than the `reach` along y and x.
    """
    xp, surfaces = device.xp, likeness_to_itself(device, planes)
    sizes = np.array(surfaces.shape[Y:])
    sides = np.minimum(np.ceil(reach).astype(int), sizes // 2 - 1)
    rows, columns = (xp.asarray(np.arange(-side - 1, side + 2) % size) for side, size in zip(sides, sizes, strict=True))
    around = surfaces.take(rows, Y).take(columns, X)[:, 0, 0]
    values = around[:, 1:-1, 1:-1]
    to_beat = xp.maximum(around[:, :-2, 1:-1], around[:, 2:, 1:-1])
    for other in (around[:, 1:-1, :-2], around[:, 1:-1, 2:], _ALIKE * surfaces[:, 0, 0, :1, :1]):
        xp.maximum(to_beat, other, out=to_beat)
    peaks = xp.flatnonzero(values > to_beat)
    best_first = device.on_host(peaks)[np.argsort(-device.on_host(values.take(peaks)), kind="stable")]
    numbers, down, across = np.unravel_index(best_first, values.shape)
    periods = np.column_stack([across - sides[1], down - sides[0]])
    found = np.full((_KEPT, len(planes), 2), np.nan)
    for number in range(len(planes)):
        own = periods[(numbers == number) & periods.any(1)][:_KEPT]
        found[: len(own), number] = own
    return found
