"""What the planner hands to the templates: filters with their borders and epilogues, and memory to ask for."""

from typing import NamedTuple, Protocol

import numpy as np

from imgpipe.backends.cuda.launch import Elementwise, Launch, Ref
from imgpipe.backends.cuda.pointwise import Expression, held_type, whole_type
from imgpipe.graph.nodes import Correlate, Extend, Node
from imgpipe.graph.types import FLOAT64, Array, DType, Shape

Kernel = Launch | Elementwise


class Memory(Protocol):
    def ref(self, node: Node) -> Ref:
        """Where a node's values will be."""

    def temporary(self, shape: Shape, dtype: DType, interleaved: bool) -> Ref: ...

    def constant(self, data: bytes) -> int:
        """The slot of a buffer that holds `data`."""


class Pass(NamedTuple):
    """`source`, bordered by `extend`, goes through `filter` and then through `epilogue`."""

    source: Node
    extend: Extend | None
    filter: Correlate
    epilogue: Expression

    @property
    def taps(self) -> Array:
        return self.filter.taps

    @property
    def sum_type(self) -> DType:
        """Holds every partial sum."""
        if not self.filter.exact:
            return held_type(self.filter)
        gain = float(np.abs(self.taps.astype(FLOAT64)).sum(axis=(1, 2, 3)).max())
        return whole_type(max(self.filter.inputs[0].range.peak, 1) * max(gain, 1) * (1 + 1e-12))
