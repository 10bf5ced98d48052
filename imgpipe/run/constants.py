"""Computes what does not depend on a job's input, such as the median of dark frames, once for all inputs and frames."""

import threading

from imgpipe.backends import alike
from imgpipe.graph import phases
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.values import Source, sources
from imgpipe.machine import cache
from imgpipe.run.executor import Executor
from imgpipe.run.graphs import Graph
from imgpipe.storage.boxes import Reader
from imgpipe.storage.flat import scratch

_MOST_KEPT = 16


class Constants:
    """Computes and keeps the values that do not depend on a job's input. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[object, Reader] = {}

    def settled(self, graph: Graph, executor: Executor) -> Graph:
        """Gives the same graph, with its laborious constant work done and the values of that as operands."""
        earlier, rest = _split(graph.root, graph.source) if graph.operands else ([], graph.root)
        operands = dict(graph.operands)
        for node, result in earlier:
            # Graphs are alike whatever their sources hold, as are two warps by different matrices.
            key = alike(node), *(operands[each] if each in operands else each.data.tobytes() for each in sources(node))
            with self._lock:
                if key not in self._kept:
                    values = scratch(node.shape, node.dtype, "nkhwc")
                    executor.run(node, {each: operands[each] for each in sources(node) if each in operands}, values)
                    self._kept = {**dict(list(self._kept.items())[-_MOST_KEPT:]), key: values}
                operands[result] = self._kept[key]
        return Graph(rest, graph.source, operands)


@cache.kept
def _split(root: Node, source: Source) -> tuple[list[phases.Barrier], Node]:
    """Splits off the laborious work that does not depend on `source`. It also gives what is left."""
    order = ordered(root)
    users, varying, laborious = users_in(order), set[Node]([source]), set[Node]()
    for node in order:
        if varying.intersection(node.inputs):
            varying.add(node)
        elif laborious.intersection(node.inputs) or node.is_laborious:
            laborious.add(node)
    return phases.split(root, lambda node: node in laborious and bool(users[node] & varying))
