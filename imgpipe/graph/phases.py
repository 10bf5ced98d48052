"""Splits a graph at the nodes that have to be finished before anything after them can start."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from imgpipe.graph import build
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.values import Source

# Each phase computes its input afresh. Work this deep is stored instead, or a chain's time would grow as its square.
_DEEPEST_REPEAT = 12


class Barrier(NamedTuple):
    """Names a node that is finished first. What comes after it reads the values of `root` as the source `result`."""

    root: Node
    result: Source


def stand_in(node: Node) -> Source:
    """Gives a new source that stands for a node's values once they are stored."""
    return build.source(node.shape, node.dtype, values=node.range)


def split(
    root: Node, is_barrier: Callable[[Node], bool], is_worth_storing: Callable[[Node], bool] = lambda node: False
) -> tuple[list[Barrier], Node]:
    """Gives the barriers, one for each phase and in order, and what is left to do after them.

    Work that several phases would each do becomes a phase too, if it is deep or `is_worth_storing`.
    """
    order = ordered(root)
    barriers = set(filter(is_barrier, order))
    if not barriers:
        return [], root
    forks = _forks(order, barriers)

    phases: list[Barrier] = []
    new: dict[Node, Node] = {}
    # For what follows a barrier: how many nodes lie between it and stored values.
    depth: dict[Node, int] = {}
    for node in order:
        inputs = tuple(new[inner] for inner in node.inputs)
        new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
        if depths := [depth[inner] for inner in node.inputs if inner in depth]:
            depth[node] = max(depths) + 1
        is_deep = depth.get(node, 0) >= _DEEPEST_REPEAT
        if node in barriers or (node in forks and (is_deep or is_worth_storing(new[node]))):
            phases.append(Barrier(new[node], stand_in(node)))
            new[node], depth[node] = phases[-1].result, 0
    return phases, new[root]


def _forks(order: list[Node], barriers: set[Node]) -> set[Node]:
    """Gives the nodes at which phases branch: no single user of such a node serves all the phases that need it."""
    users, forks = users_in(order), set[Node]()
    # A phase goes by the node that it ends in.
    needed_by: dict[Node, set[Node]] = {}
    for node in reversed(order):
        if node in barriers or node is order[-1]:
            needed_by[node] = {node}
            continue
        of_users = [needed_by[user] for user in users[node]]
        needed_by[node] = set().union(*of_users)
        if len(needed_by[node]) > max(map(len, of_users)):
            forks.add(node)
    return forks
