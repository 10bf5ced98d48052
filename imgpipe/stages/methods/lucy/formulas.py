"""Builds the graphs for the pointwise work of an iteration. Light is counted as a share of the volume's peak."""

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import DType, Range

# No value of an iteration is larger. Filters that know so need no wider type.
MODERATE = Range(-1e20, 1e20)
# A pixel of the estimate stays as it is if no more than this share of its light falls on pixels that were seen.
LEAST_SEEN = 0.01


def op(name: str, *operands: Node | float) -> Node:
    """Applies a pointwise operation to nodes and numbers, in the type of the first node."""
    dtype = next(each.dtype for each in operands if isinstance(each, Node))
    nodes = (each if isinstance(each, Node) else build.scalar(float(each)) for each in operands)
    return build.apply(name, *nodes, dtype=dtype)


def _rounding_noise(dtype: DType) -> float:
    """Gives the level below which a blurred value cannot be told from a transform's rounding."""
    return float(np.finfo(dtype).eps) / 8


def least_light(dtype: DType) -> float:
    """Gives the floor of the estimate, from which it can recover, and which keeps out slow subnormal values."""
    return _rounding_noise(dtype) ** 2


def weights(seen: Node, least: float = LEAST_SEEN) -> Node:
    """Gives 1 / `seen`, or 0 where `seen` is not above `least`.

    `seen` is the share of each pixel's light that falls on pixels that were seen.
    """
    return op("div", op("above", seen, least), op("max", seen, least))


def ratios(blurred: Node, light: Node) -> Node:
    """Gives the image's light over the blurred estimate."""
    return op("div", light, op("max", blurred, _rounding_noise(light.dtype)))


def improved(spread: Node, estimate: Node, weights: Node) -> Node:
    """Gives the next estimate: this one times the `spread` ratios and the weights. Where a weight is 0, it stays."""
    factors = op("add", op("mul", spread, weights), op("equal", weights, 0))
    return op("max", op("mul", factors, estimate), least_light(estimate.dtype))


def pushed(estimate: Node, previous: Node, momentum: Node) -> Node:
    """Gives the estimate moved on by `momentum` times its change from the previous one."""
    further = op("add", estimate, op("mul", op("sub", estimate, previous), momentum))
    return op("max", further, least_light(estimate.dtype))
