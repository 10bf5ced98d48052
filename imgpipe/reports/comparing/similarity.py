"""Computes the structural similarity (SSIM) of Wang et al., with the default settings of scikit-image."""

import functools
import math

import numpy as np

from imgpipe.backends.cpu import Cpu
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT64, Array, DType, Shape, Y, box_shape
from imgpipe.reports.comparing.pairs import Pair

_SIDE = 7
# As fractions of white, these keep the ratios of the means and of the variances steady where both are near 0.
_K1, _K2 = 0.01, 0.03


def similarity(pair: Pair, white: float, threads: int) -> float:
    """Gives the mean SSIM of all windows of each channel and frame that have only wanted, known and finite values.

    It is NaN if there is no such window. Those of a signal are one row high.
    """
    sides = box_shape(pair.box)[Y:]
    rows, columns = (_SIDE if size > 1 else 1 for size in pair.shape[Y:])
    if sides[0] < rows or sides[1] < columns or rows == columns == 1:
        return math.nan
    total, count = 0.0, 0
    for patch in pair.patches((rows - 1, columns - 1)):
        a, b, is_measurable = patch.a, patch.b, patch.is_measurable
        if is_measurable is not None:
            a = np.where(is_measurable, a, np.nan)
        each = _local_similarity(
            layouts.five_axes(a, "nhwc"), layouts.five_axes(b, "nhwc"), (rows, columns), white, threads
        )
        if math.isnan(subtotal := float(each.sum())):
            each = each[~np.isnan(each)]
            subtotal = float(each.sum())
        total, count = total + subtotal, count + each.size
    return total / count if count else math.nan


def _local_similarity(a: Array, b: Array, window: tuple[int, int], white: float, threads: int) -> Array:
    """Computes the SSIM of each window that lies wholly inside two arrays, on the CPU."""
    first, second, root = _graph(Shape(*a.shape), a.dtype, b.dtype, window, white)
    out = layouts.empty(root.shape, FLOAT64, "nkhwc")
    cutout = Cutout.of(root)
    Cpu().run(cutout.root, [{first: a, second: b}[node][box] for node, box in cutout.reads], out, threads)
    return out


def _real(op: str, *operands: Node | float) -> Node:
    """Builds a pointwise operation in float64, of nodes and plain numbers."""
    nodes = (each if isinstance(each, Node) else build.scalar(float(each)) for each in operands)
    return build.apply(op, *nodes, dtype=FLOAT64)


@functools.lru_cache(maxsize=8)
def _graph(shape: Shape, a: DType, b: DType, window: tuple[int, int], white: float) -> tuple[Node, Node, Node]:
    """Gives two sources, and the SSIM of each of their windows."""
    sources = build.source(shape, a), build.source(shape, b)
    x, y = (_real("mul", each, 1 / white) for each in sources)
    count = math.prod(window)

    def mean(values: Node) -> Node:
        for size in (window[0], 1), (1, window[1]):
            values = build.correlate(values, np.full((1, 1, *size), 1 / math.prod(size)), FLOAT64)
        return values

    def squares(one: Node, other: Node) -> Node:
        return _real("add", _real("mul", one, one), _real("mul", other, other))

    def ratio(product: Node, sum_of_squares: Node, constant: float) -> Node:
        return _real(
            "div", _real("add", _real("add", product, product), constant), _real("add", sum_of_squares, constant)
        )

    mean_x, mean_y = mean(x), mean(y)
    product, power = _real("mul", mean_x, mean_y), squares(mean_x, mean_y)
    covariance, variances = _real("sub", mean(_real("mul", x, y)), product), _real("sub", mean(squares(x, y)), power)
    # Scaling the constant down is the same as scaling the variances up to those of a sample.
    structure = ratio(covariance, variances, _K2**2 * (count - 1) / count)
    return *sources, _real("mul", ratio(product, power, _K1**2), structure)
