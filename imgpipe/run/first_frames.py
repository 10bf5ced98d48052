"""Keeps what all frames of a live pipe need of its first ones, such as a strength, so that those can be let go."""

from collections.abc import Sequence
from dataclasses import replace

from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.phases import Barrier, stand_in
from imgpipe.graph.values import Source, sources
from imgpipe.machine import cache
from imgpipe.run.graphs import Graph
from imgpipe.storage.boxes import Reader


def shared_by_all(graph: Graph) -> list[Graph]:
    """Gives a graph for each single frame that is made from the input, and is then used for every frame."""
    return [graph._replace(root=barrier.root) for barrier in _split(graph.root, graph.source)[0]]


def frames_needed(graph: Graph) -> int:
    """Gives how many of the input's frames must have come before all that frames share can be computed."""
    return max((each.frames_read((0, 1))[1] for each in shared_by_all(graph)), default=0)


def without_shared(graph: Graph) -> Graph:
    """Gives what is left to do for each frame. It has no values for what they share, and so is only for planning."""
    return graph._replace(root=_split(graph.root, graph.source)[1])


def with_shared(graph: Graph, values: Sequence[Reader]) -> Graph:
    """Gives the same graph, with the `values` of what its frames share as operands."""
    shared, rest = _split(graph.root, graph.source)
    if len(shared) != len(values):  # a result of one frame shares nothing
        return graph
    known = {barrier.result: each for barrier, each in zip(shared, values, strict=True)}
    return Graph(rest, graph.source, {**graph.operands, **known})


@cache.kept
def _split(root: Node, source: Source) -> tuple[list[Barrier], Node]:
    """Splits off each single frame that all frames share, and also gives what is left.

    Unlike other barriers, each of these starts from the input, and needs none of the others.
    """
    order = ordered(root)
    users, varying = users_in(order), set[Node]([source])
    shared: list[Barrier] = []
    new: dict[Node, Node] = {}
    for node in order:
        inputs = tuple(new[inner] for inner in node.inputs)
        new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
        if varying.intersection(node.inputs):
            varying.add(node)
            if node.shape.frames == 1 and any(user.repeats_frame_of(node) for user in users[node]):
                shared.append(Barrier(node, stand_in(node)))
                new[node] = shared[-1].result
    needed = sources(new[root])
    return [barrier for barrier in shared if barrier.result in needed], new[root]
