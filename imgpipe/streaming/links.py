"""Follows edges through frames that are too large for a strip."""

import numpy as np

from imgpipe.backends.cpu.wholes import link, link_band
from imgpipe.graph.neighbours import STRONG, WEAK
from imgpipe.graph.types import INT64, Array, Box, Shape, Y, replaced, spans, whole
from imgpipe.storage.boxes import InMemory
from imgpipe.storage.flat import FlatFile, scratch


def link_stored(ridges: InMemory | FlatFile, band_bytes: int, threads: int) -> None:
    """Turns `Ridges` into `Linked`, in place."""
    if isinstance(ridges, InMemory):
        return link(ridges.array, threads)
    for place in np.ndindex(ridges.shape[:Y]):
        _in_bands(ridges, (*(slice(at, at + 1) for at in place), *whole(ridges.shape)[Y:]), band_bytes)


def _in_bands(ridges: FlatFile, plane: Box, band_bytes: int) -> None:
    """Once down and once up, however edges wind. A band starts with the last row of the one before.

    On the way down, each band learns which weak ridges of that row are linked by earlier rows.
    """
    height, width = ridges.shape[Y:]
    bands = [replaced(plane, Y, (max(top - 1, 0), end)) for top, end in spans(height, max(band_bytes // width, 1))]
    groups = scratch(Shape(height=len(bands), width=width), INT64, "nkchw")

    def row_of(number: int) -> Box:
        return replaced(whole(groups.shape), Y, (number, number + 1))

    def follow(number: int, below: Array | None) -> None:
        band = ridges.read(bands[number])
        above = groups.read(row_of(number - 1)) if number else None
        link_band(band[0, 0, 0], above, below)
        ridges.write(bands[number], band if below is None else np.where(band == STRONG, band, np.minimum(band, WEAK)))
        if below is not None:
            groups.write(row_of(number), below)

    for number in range(len(bands) - 1):
        follow(number, np.zeros(Shape(width=width), INT64))
    for number in reversed(range(len(bands))):
        follow(number, None)
