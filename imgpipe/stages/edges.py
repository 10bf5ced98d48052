"""Declares the stages that find edges by their gradients or their curvature."""

from typing import Annotated, Literal

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FLOAT64, RESULT
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import Effective, stage
from imgpipe.toolkit.filtering import correlate
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.options import OUTSIDE, Border, Fill

FAMILY = "Edges"

_SMOOTHING = {"sobel": (1, 2, 1), "scharr": (3, 10, 3), "prewitt": (1, 1, 1)}
_FOR_LENGTHS = Effective(
    lambda given: given["magnitude"] and given["axis"] == "both", "without --magnitude of both axes"
)
_FOR_SIGNS = Effective(lambda given: not given["magnitude"], "on a magnitude; leave it out")


@stage("--magnitude", averages=lambda given: False, keeps=Keeps.AS_FILTER, gives=Content.NUMBERS)
def sobel(
    image: Image,
    *,
    axis: Annotated[Literal["x", "y", "both"], "Which gradients: both gives two results, X first."] = "both",
    magnitude: Annotated[bool, "Give one result, the length of the gradient."] = False,
    norm: Annotated[Literal["l2", "l1"], _FOR_LENGTHS, "The magnitude is sqrt(X^2 + Y^2) or |X| + |Y|."] = "l2",
    operator: Annotated[Literal["sobel", "scharr", "prewitt"], "Smooth with 1,2,1 or 3,10,3 or 1,1,1."] = "sobel",
    flip: Annotated[bool, _FOR_SIGNS, "Give the sign that OpenCV and SciPy give."] = False,
    border: Annotated[str | None, kinds.BORDER, f"{OUTSIDE} Default: constant, or with --magnitude replicate."] = None,
    value: Fill = 0,
) -> Image:
    """Find the X and Y gradients, or their magnitude.

    X correlates with 1,0,-1;2,0,-2;1,0,-1 and Y with its transpose. Raw files and pictures keep the input's type, in
    which negative gradients may become 0; --out-dtype int16 keeps them.
    """
    across = np.outer(_SMOOTHING[operator], (-1, 0, 1) if flip else (1, 0, -1))
    taps = {"x": across, "y": across.T, "both": np.stack([across, across.T])}[axis]
    gradients = correlate(image, taps, border=border or ("replicate" if magnitude else "constant"), value=value)
    if not magnitude:
        return gradients
    if axis != "both":
        return abs(gradients)
    x, y = (gradients.pick(RESULT, first, gradients.shape.results, 2) for first in (0, 1))
    return abs(x) + abs(y) if norm == "l1" else _length(x, y)


def _length(x: Image, y: Image) -> Image:
    """Gives sqrt(x^2 + y^2), the length of a gradient."""
    if x.node.range.peak > 1e18 or not x.node.range.finite:
        # Slower, but it has no squares to overflow, and an infinity outweighs NaN.
        return x.following(x.holding(x.node).apply("hypot", y.holding(y.node)).node)
    squares = x * x + y * y
    # A float32 root of a larger integer could fall on the wrong side of a half.
    wide = squares.node.exact and (squares.node.range.peak >= 1 << 22 or squares.denominator > 1)
    node = squares.real(FLOAT64 if wide else x.precision)
    return x.holding(build.apply("sqrt" if squares.node.exact else "rough_sqrt", node, dtype=node.dtype))


@stage(averages=lambda given: False, keeps=Keeps.AS_FILTER, gives=Content.NUMBERS)
def laplacian(image: Image, *, border: Border = "replicate", value: Fill = 0) -> Image:
    """Apply the four-neighbour Laplacian, 0,1,0;1,-4,1;0,1,0."""
    return correlate(image, np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]]), border=border, value=value)
