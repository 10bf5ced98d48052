"""Decides which nodes are computed together, with nothing stored between them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from imgpipe.graph.nodes import Node
from imgpipe.graph.values import Scalar

Users = Mapping[Node, set[Node]]


class Fused(NamedTuple):
    """Lists nodes that are computed together: `members`, each after its inputs, from scalars and stored `leaves`."""

    members: list[Node]
    leaves: list[Node]


def fuse(root: Node, users: Users, position: Mapping[Node, int], admits: Callable[[Node, Fused], bool]) -> Fused:
    """Gives the nodes that are computed together with `root`.

    It takes in each node that a back end `admits` and whose users are all inside, so nothing is computed twice.
    `admits` sees the nodes taken so far, whose leaves include those that are still undecided.
    """
    members: list[Node] = []
    leaves: list[Node] = []
    frontier = {root}
    while frontier:
        node = max(frontier, key=position.__getitem__)
        frontier.remove(node)
        is_private = node is root or users[node].issubset(members)
        if is_private and admits(node, Fused(members, [*leaves, *frontier])):
            members.insert(0, node)
            frontier.update(inner for inner in node.inputs if not isinstance(inner, Scalar))
        else:
            leaves.append(node)
    return Fused(members, leaves)
