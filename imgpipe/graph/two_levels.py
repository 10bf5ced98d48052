"""Tells whether a graph keeps a picture of black and white as that, without computing it."""

from collections.abc import Iterable

from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.moves import Abutted, Extend, Join, Regroup, Remap, Sliced
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.resampling import Resample
from imgpipe.graph.values import Map, Scalar
from imgpipe.graph.warps import Warp

_LEVELS = (0, 255)


def keeps_two_levels(root: Node, given: Iterable[Node]) -> bool:
    """Tells whether each value of `root` is sure to be 0 or 255, if those of the `given` nodes are."""
    known = set(given)
    for node in ordered(root):
        if _has_two_levels(node, known):
            known.add(node)
    return root in known


def _has_two_levels(node: Node, known: set[Node]) -> bool:
    """Tells whether a node has only 0 and 255, given the nodes that are `known` to."""
    if isinstance(node, Scalar):
        return node.value in _LEVELS
    if isinstance(node, Extend | Warp):
        chooses = isinstance(node, Extend) or node.method == "nearest"
        return chooses and node.inputs[0] in known and (node.mode != "constant" or node.value in _LEVELS)
    if isinstance(node, Map):
        inverts = node.op == "sub" and isinstance(first := node.inputs[0], Scalar) and first.value == max(_LEVELS)
        chooses = inverts or node.op in ("min", "max", "minimum", "maximum", "saturate")
    elif isinstance(node, Resample):
        chooses = node.scalings[0].method == "nearest"
    else:
        chooses = isinstance(node, Remap | Join | Regroup | Sliced | Abutted | Rank | DeepRank)
    return chooses and all(inner in known for inner in node.inputs)
