"""Declares the stages that add up whole rows, columns or frames."""

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FLOAT64, X, Y
from imgpipe.stages.methods.binning import as_sum
from imgpipe.toolkit.declare import Reads, stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.options import Axis, Operand

FAMILY = "Sums"

_AS_SUM = Keeps.AS_FILTER | Keeps.UNIT


def _swept(image: Image, axis: str, running: bool) -> Image:
    """Gives the totals or the running sums along x, y or both, in the type that sums have."""
    node = image.node
    for along in {"x": (X,), "y": (Y,), "both": (X, Y)}[axis]:
        node = build.sweep(node, "sum", along, running=running)
    across, down = image.shape.width // node.shape.width, image.shape.height // node.shape.height
    return as_sum(image).following(node).placed(across, down)


@stage("--axis x", alpha="drop", prints=True, keeps=_AS_SUM, gives=Content.NUMBERS, reads=Reads.NONZERO)
def sum_(image: Image, *, axis: Axis = "both") -> Image:
    """Add up each channel of each frame, or its rows or columns.

    The result is int64 or float64, and summed axes keep a length of 1. With no -o, the numbers are printed.
    """
    return _swept(image, axis, running=False)._replace(alpha=None)


@stage(
    "--with weights.npy", alpha="drop", prints=True, keeps=Keeps.AS_FILTER, gives=Content.NUMBERS, reads=Reads.NONZERO
)
def dot(image: Image, with_: Operand, *, axis: Axis = "both") -> Image:
    """Multiply by an operand and add up, as sum does."""
    return sum_(image._replace(precision=FLOAT64) * with_, axis=axis)


@stage("--format npy", keeps=_AS_SUM, gives=Content.NUMBERS, reads=Reads.NONZERO)
def cumsum(image: Image, *, axis: Axis = "both") -> Image:
    """Take running sums; along both axes, the integral image.

    The result is int64 or float64, and each value includes its own pixel.
    """
    return _swept(image, axis, running=True)
