"""The stage that crops an image's plain margins."""

import functools
from typing import Annotated

import numpy as np

from imgpipe.errors import DataError, UsageError
from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.tables import Columns, Table
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Array, X, Y
from imgpipe.graph.validity import either
from imgpipe.stages import kinds, missing
from imgpipe.stages.coordinates import counted_up
from imgpipe.stages.declare import Given, stage
from imgpipe.stages.geometry import crop
from imgpipe.stages.holes import is_hidden
from imgpipe.stages.image import Image
from imgpipe.stages.shares import Percent

FAMILY = "Geometry"


def _extent(image: Image, given: Given) -> Table:
    """Gives a table with one row, of how far the content reaches from each side. It takes one pass."""
    is_content = _differs_from_corner(image.numeric(), given["tolerance"])
    for axis in (CHANNEL, RESULT):
        is_content = build.sweep(is_content, "max", axis)
    from_left = counted_up(image, X) + 1
    from_right = from_left * -1 + (image.shape.width + 1)
    ends = [build.sweep(build.apply("mul", is_content, each.node), "max", X) for each in (from_left, from_right)]
    of_rows = build.sweep(build.join(ends, CHANNEL), "max", FRAME)
    return Table.of(("from_left", "from_right", "top", "bottom"), of_rows, _extent_of_rows)


def _extent_of_rows(ends: Array) -> Columns:
    from_left, from_right = ends.reshape(2, -1)
    if not len(rows := np.flatnonzero(from_left)):
        raise DataError("trim would leave nothing: every pixel has the corner's colour, to within --tolerance")
    return [np.array([each]) for each in (from_left.max(), from_right.max(), rows[0], rows[-1] + 1)]


def _differs_from_corner(image: Image, tolerance: float | Percent) -> Node:
    """Gives 1 for each value that is not that of its frame's corner. Under a hole, all values are alike."""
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
    return image.following(build.pick(build.pick(image.node, Y, 0, 1), X, 0, 1))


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
    ((from_left, from_right, top, bottom),), (height, width) = image.finding, image.shape[Y:]
    return crop(image, (width - from_right, width - from_left, top, height - bottom))
