"""Tells numbers on the scale of their pixel type from those that span only a few of its levels, as a ratio does."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.ops import OPS
from imgpipe.graph.types import Range, is_integer, type_range
from imgpipe.graph.values import Map
from imgpipe.toolkit.image import Image

# A plain quotient by a constant has collapsed if it spans so few levels.
_FEW_LEVELS = 4
# An operand this bright is taken for an exposure like the input's, such as a flat field, rather than for gains.
BRIGHT = 32


def is_scaled_to_white(image: Image) -> bool:
    """Tells whether levels and strengths can go by an image's white: that is known, and arithmetic has kept to it."""
    return image.knows_white and not has_collapsed(image)


def has_collapsed(image: Image) -> bool:
    """Tells whether arithmetic has left an image with only a few levels of its integer type."""
    return image.content is Content.NUMBERS and is_integer(image.pixel_type) and collapses(image, image.white, {})


def collapses(image: Image, top: float, likely: Mapping[Node, Range]) -> bool:
    """Tells whether rounding leaves only a few of the `top` levels.

    `likely` has what is known of the sources' values.
    """
    scale, (least, _) = 2.0**image.exponent / image.denominator, type_range(image.pixel_type).ends
    low, high = (end * scale for end in _likely_range(image.node, likely).ends)
    # No logarithm spans more levels than its operand has bits. Its range reaches far below 0, but its values do not.
    few = _FEW_LEVELS if image.node.exact else max(int(top).bit_length(), _FEW_LEVELS)
    span = high - max(low, least, 0 if _has_logarithm(image.node) else low)
    return low < high and 0 < span <= few < top


def has_quotient(root: Node) -> bool:
    """Tells whether a graph has a division anywhere."""
    return any(isinstance(node, Map) and node.op == "div" for node in ordered(root))


def _has_logarithm(root: Node) -> bool:
    return any(isinstance(node, Map) and node.op.startswith("log") for node in ordered(root))


def _likely_range(root: Node, known: Mapping[Node, Range]) -> Range:
    """Guesses at the range of the values. Quotients and powers have no useful bounds, so typical values stand in."""
    nodes, likely = ordered(root), dict(known)
    if not any(isinstance(node, Map) and node.op in ("div", "pow") for node in nodes):
        return root.range
    for node in nodes:
        if isinstance(node, Map) and node.op == "div" and _grow_together(*(likely[inner] for inner in node.inputs)):
            ratio = likely[node.inputs[0]].peak / likely[node.inputs[1]].peak
            likely[node] = Range(-ratio, ratio)
        elif isinstance(node, Map) and node.op == "pow" and likely[node.inputs[1]].low >= 0:
            with np.errstate(over="ignore"):
                peak = float(np.power(float(likely[node.inputs[0]].peak), likely[node.inputs[1]].ends).max())
            likely[node] = Range(0.0, peak) if np.isfinite(peak) else node.range
        elif isinstance(node, Map) and node.op != "saturate" and not OPS[node.op].needs_integers:
            likely[node] = build.bounds(node.op, *(replace(inner, range=likely[inner]) for inner in node.inputs))
        elif node.inputs and likely[node.inputs[0]] != node.inputs[0].range:  # others pass on the narrowing
            share = likely[node.inputs[0]].peak / (node.inputs[0].range.peak or 1)
            likely[node] = Range(node.range.low * share, node.range.high * share)
        likely.setdefault(node, node.range)
    return likely[root]


def _grow_together(dividend: Range, divisor: Range) -> bool:
    """Tells whether a divisor is likely to grow with its dividend, as in (r - g) / (r + g) or r / (g + 1)."""
    least = 1 if dividend.low < dividend.high else 0
    return divisor.finite and divisor.low <= least and divisor.high >= 0 and divisor.peak >= BRIGHT
