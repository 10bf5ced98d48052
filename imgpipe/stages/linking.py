"""Canny's last step: a weak ridge becomes strong if weak ones lead from it to a strong one, also across corners."""

import numpy as np

from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.neighbours import STRONG, WEAK
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import INT64, Array, Box, Shape, X, Y, replaced, spans, whole
from imgpipe.storage.boxes import InMemory
from imgpipe.storage.flat import FlatFile, scratch


def linked(ridges: Node) -> Node:
    schedule = Whole((Y, X), bytes_a_value=1, on_stored=_link_stored)
    function = ArrayFunction(
        "edges followed across the frame", _link, schedule, cost=40, in_place=True, reproducible=True
    )
    return ArrayWork.of(function, [ridges], ridges.dtype, ridges.range)


def _link(device: ArrayDevice, ridges: Array) -> None:
    device.routine("link", ridges)


def _link_stored(device: ArrayDevice, ridges: InMemory | FlatFile, band_bytes: int) -> None:
    if isinstance(ridges, InMemory):
        _link(device, ridges.array)
        return
    for place in np.ndindex(ridges.shape[:Y]):
        plane = (*(slice(at, at + 1) for at in place), *whole(ridges.shape)[Y:])
        _link_in_bands(device, ridges, plane, band_bytes)


def _link_in_bands(device: ArrayDevice, ridges: FlatFile, plane: Box, band_bytes: int) -> None:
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
        device.routine("link band", band[0, 0, 0], above, below)
        ridges.write(bands[number], band if below is None else np.where(band == STRONG, band, np.minimum(band, WEAK)))
        if below is not None:
            groups.write(row_of(number), below)

    for number in range(len(bands) - 1):
        follow(number, np.zeros(Shape(width=width), INT64))
    for number in reversed(range(len(bands))):
        follow(number, None)
