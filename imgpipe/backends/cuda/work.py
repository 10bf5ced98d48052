"""Defines what the arranger offers the templates, and what they propose.

A `Kernel` is work that the GPU runs. A filter's "kernels" are its arrays of taps. A `Ref` says where an array lies.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Elementwise, Launch
from imgpipe.backends.cuda.pointwise import Expression, held_type, whole_type
from imgpipe.graph.arrays import ArrayFunction, ArrayWork
from imgpipe.graph.moves import Extend
from imgpipe.graph.nodes import Node
from imgpipe.graph.taps import MOST_FLOAT32_TAPS
from imgpipe.graph.types import FLOAT64, INT32, INT64, Array, DType, Shape
from imgpipe.graph.windows import Correlate, Window


class OnArrays(NamedTuple):
    """Describes a kernel that calls an array function, with `refs` for its output and then its inputs."""

    function: ArrayFunction
    refs: tuple[Ref, ...]

    @classmethod
    def of(cls, node: ArrayWork, *refs: Ref) -> "OnArrays":
        return cls(node.function, refs)

    @property
    def slots(self) -> list[int]:
        return [ref.slot for ref in self.refs]


Kernel = Launch | Elementwise | OnArrays

_Filter = TypeVar("_Filter", bound=Window, covariant=True)


class Filtering(NamedTuple, Generic[_Filter]):
    """Describes one pass of a GPU's kernel: a window, with its border and the pointwise work after it.

    `source`, bordered by `extend`, goes through `filter` and then through `epilogue`.
    """

    source: Node
    extend: Extend | None
    filter: _Filter
    epilogue: Expression

    @property
    def taps(self) -> Array:
        assert isinstance(self.filter, Correlate)
        return self.filter.taps

    @property
    def kernels(self) -> int:
        """Gives how many kernels of taps the filter has. Any window but a correlation counts as one."""
        return len(self.filter.taps) if isinstance(self.filter, Correlate) else 1

    @property
    def takes_channels_as_columns(self) -> bool:
        """Tells whether the filter sees interleaved pixels as a row of single values. Kernel k then picks channel k."""
        return self.source.shape.channels != self.filter.inputs[0].shape.channels

    @property
    def index_type(self) -> DType:
        """Gives the type of positions in border.cuh.

        It is int64 if they are large, or if the border is so wide that one reflection or wrap may not reach the frame.
        """
        frame, widths = self.source.shape, self.extend.widths if self.extend else (0, 0, 0, 0)
        folds = self.extend and self.extend.mode not in ("constant", "replicate")
        is_far = folds and (max(widths[:2]) >= frame.width or max(widths[2:]) >= frame.height)
        return INT64 if is_far or max(frame.height, frame.width) + max(widths) >= 1 << 29 else INT32

    @property
    def sum_type(self) -> DType:
        """Gives the type in which the filter hands its values to the epilogue."""
        node = self.filter
        return whole_type(node.peak) if node.exact and isinstance(node, Correlate) else held_type(node)

    @property
    def chain_type(self) -> DType:
        """Gives the type for adding all products one after another: float64 if so long a float32 sum could drift."""
        return FLOAT64 if not self.filter.exact and self.taps[0].size > MOST_FLOAT32_TAPS else self.sum_type


# A pass whose window is a weighted sum.
Weighing = Filtering[Correlate]


class Memory(Protocol):
    """Describes what templates may ask of the `Arranger`: where a node lies, and new buffers."""

    interleaved: bool

    def ref(self, node: Node) -> Ref: ...

    def temporary(self, shape: Shape, dtype: DType, interleaved: bool) -> Ref: ...

    def constant(self, data: bytes) -> int: ...


class Offer(NamedTuple, Generic[_Filter]):
    """Describes a window that the arranger offers to each template in turn."""

    last: Filtering[_Filter]
    """The pass that makes the output."""
    lanes: int
    """How many interleaved channels a row of the output should have."""
    tensor_cores: bool
    memory: Memory
    earlier: Callable[[list[Filtering[Window]]], Filtering[Window] | None]
    """Gives the pass before these passes, if it could run in the same kernel and no better template wants it."""


class Proposal(NamedTuple):
    """Holds a template's answer when it takes an offer.

    `launch` makes the launches, from `Ref`s of `source` and output.
    """

    source: Node
    launch: Callable[[Ref, Ref], list[Launch]]
    lanes: tuple[int, int] | None = None
    """How many channels the rows of the input and of the output interleave, or None if they may have any strides."""
