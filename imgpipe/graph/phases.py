"""Splits a graph at the nodes that have to be finished before anything after them can start."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from imgpipe.graph import build
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.values import Source

# Each phase computes its input afresh. Work this deep is stored instead, or a chain's time would grow as its square.
_DEEPEST_REPEAT = 12


class Phase(NamedTuple):
    """Later phases read the values of `root` as the source `result`."""

    root: Node
    result: Source


def split(root: Node, is_barrier: Callable[[Node], bool]) -> tuple[list[Phase], Node]:
    """The phases in order, and what is left to do after them."""
    order = ordered(root)
    barriers = set(filter(is_barrier, order))
    if not barriers:
        return [], root
    users, leads_to_barrier = users_in(order), set(barriers)
    for node in reversed(order):
        leads_to_barrier.update(node.inputs if node in leads_to_barrier else ())

    phases: list[Phase] = []
    new: dict[Node, Node] = {}
    # For what follows a barrier: how many nodes lie between it and stored values.
    depth: dict[Node, int] = {}
    for node in order:
        inputs = tuple(new[inner] for inner in node.inputs)
        new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
        if depths := [depth[inner] for inner in node.inputs if inner in depth]:
            depth[node] = max(depths) + 1
        is_repeated = node in leads_to_barrier and len(users[node]) > 1
        if node in barriers or (is_repeated and depth.get(node, 0) >= _DEEPEST_REPEAT):
            phases.append(Phase(new[node], build.source(node.shape, node.dtype, values=node.range)))
            new[node], depth[node] = phases[-1].result, 0
    return phases, new[root]
