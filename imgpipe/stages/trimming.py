"""Declares `trim`, which crops an image's plain margins."""

import functools
from typing import Annotated

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.tables import Summary, Table, records_of
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Array, Box, X, Y
from imgpipe.graph.validity import either
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.stages.geometry import crop
from imgpipe.toolkit import kinds, missing
from imgpipe.toolkit.declare import Given, stage
from imgpipe.toolkit.holes import is_hidden
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.relative import Percent

FAMILY = "Geometry"

_EDGES = "left", "top", "right", "bottom"


def _extent(image: Image, given: Given) -> Table:
    """Gives the finding of `trim`: one row with the left, top, right and bottom of what is not margin.

    The last two lie just outside that rectangle. The image is read once for it.
    """
    return Table(_EDGES, _differs_from_corner(image.numeric(), given["tolerance"]), _Extent)


class _Extent(Summary):
    """Finds the smallest rectangle that holds all values that are not 0."""

    works_in_place = True

    def __init__(self) -> None:
        self._of_boxes: list[tuple[int, int, int, int]] = []

    def add(self, device: ArrayDevice, host: ArrayDevice, box: Box, values: Array) -> None:
        rows, columns = (
            box[axis].start + np.flatnonzero(device.on_host(values.max((FRAME, RESULT, CHANNEL, other))))
            for axis, other in ((Y, X), (X, Y))
        )
        if len(rows):
            self._of_boxes.append((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))

    def records(self, host: ArrayDevice, names: tuple[str, ...]) -> Array:
        if not self._of_boxes:
            raise DataError("trim would leave nothing: every pixel has the corner's colour, to within --tolerance")
        left, top, right, bottom = zip(*self._of_boxes, strict=True)
        return records_of(names, [np.array([edge]) for edge in (min(left), min(top), max(right), max(bottom))])


def _differs_from_corner(image: Image, tolerance: float | Percent) -> Node:
    """Gives 1 for each value that is further than the tolerance from that of its frame's top left corner.

    Missing and transparent pixels count as alike, whatever values they hide.
    """
    level = tolerance.of(image.white) if isinstance(tolerance, Percent) else tolerance
    if level < 0:
        raise UsageError(f"--tolerance must be 0 or more, not {tolerance}")
    colour = image._replace(alpha=None, validity=None)
    holes = [image.validity and image.validity.flags, None if image.node.range.finite else missing.is_nan(image.node)]
    plain = functools.reduce(missing.zeroed, [*holes, image.alpha and is_hidden(image.alpha)], colour)
    compared = [(plain, level), *((colour.holding(flags), 0) for flags in holes if flags)]
    compared += [(image.alpha, level)] if image.alpha else []
    return functools.reduce(either, (abs(each - _corner(each)).above(most).node for each, most in compared))


def _corner(image: Image) -> Image:
    return image.following(build.rectangle(image.node, (0, 1), (0, 1)))


@stage("--tolerance 2", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY, finds=_extent)
def trim(
    image: Image,
    *,
    tolerance: Annotated[
        float | Percent, kinds.number_or(), "How far a margin's values may be from the corner's, also as 5% of white."
    ] = 0,
) -> Image:
    """Crop the margins that have the colour of the top left corner.

    They may also be transparent, or missing. The frames of a stack all stay, and lose the margins that they share.
    """
    ((left, top, right, bottom),), (height, width) = image.finding, image.shape[Y:]
    return crop(image, (left, width - right, top, height - bottom))
