"""Rounds before a median rather than after it. Rounding keeps the order of values, so the result is the same.

A median takes longer the more bits its values have: on fractions, up to ten times as long as on bytes.
"""

from dataclasses import replace

from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.moves import Extend
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.nodes import Node
from imgpipe.graph.values import Map, Scalar

# These never fall as their first operand rises, whatever constant the second one is.
_RISING = {"cast", "saturate", "unkey", "floor", "trunc", "rint", "half-up", "add", "sub", "min", "max", "above"}
# These need that constant to be positive.
_RISING_IF_POSITIVE = {"mul", "scale", "div_whole"}


def rounded_before_ranks(pixels: Node) -> Node:
    """Gives the same values, but a rising function of a rank becomes that rank of the function's values."""
    maps, rank = [], pixels
    while _keeps_order(rank):
        maps.append(rank)
        rank = rank.inputs[0]
    if not (maps and pixels.exact and _is_quicker_in(rank, int(pixels.range.high - pixels.range.low).bit_length())):
        return pixels

    def mapped(node: Node) -> Node:
        # A border stays next to its window, which then reads it in place.
        if isinstance(node, Extend) and node.mode != "constant":
            return replace(node, inputs=(mapped(node.inputs[0]),), dtype=pixels.dtype, range=pixels.range)
        for each_map in reversed(maps):
            node = replace(each_map, inputs=(node, *each_map.inputs[1:]), shape=node.shape)
        return rounded_before_ranks(node)

    return replace(rank, inputs=(mapped(rank.inputs[0]),), dtype=pixels.dtype, range=pixels.range)


def _keeps_order(node: Node) -> bool:
    """Tells whether a node is a map of finite values that never falls as they rise."""
    if not isinstance(node, Map):
        return False
    values, *constants = node.inputs
    if not values.range.finite or not all(isinstance(each, Scalar) and each.range.finite for each in constants):
        return False
    return node.op in _RISING or (node.op in _RISING_IF_POSITIVE and constants[0].range.low > 0)


def _is_quicker_in(node: Node, bits: int) -> bool:
    """Tells whether a node is a rank that would gain from values of this many `bits`."""
    if isinstance(node, Rank):
        return not node.is_extreme and 0 < bits < node.bits
    return isinstance(node, DeepRank) and not node.skips and 0 < bits < node.bits
