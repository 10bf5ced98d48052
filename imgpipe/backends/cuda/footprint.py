"""Measures what a graph would hold on a GPU, without one."""

from imgpipe.backends.cuda import arranger
from imgpipe.graph.nodes import Node
from imgpipe.graph.values import sources
from imgpipe.storage.flat import Geometry


def held_bytes(root: Node, tensor_cores: bool) -> int:
    """Gives the most bytes that are held between the kernels of a graph that runs whole."""
    dense = (Geometry.of(node.shape, node.dtype, "nkhwc").strides for node in (*sources(root), root))
    return arranger.arrange(root, tuple((strides, 0) for strides in dense), tensor_cores).held_bytes()
