"""What the planner offers the templates, and what they propose."""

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
    """An array function, with its output and then its inputs."""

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
    """`source`, bordered by `extend`, goes through `filter` and then through `epilogue`."""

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
        return len(self.filter.taps) if isinstance(self.filter, Correlate) else 1

    @property
    def takes_channels_as_columns(self) -> bool:
        """Whether its filter sees a row of interleaved pixels as one of single values, and kernel k picks channel k."""
        return self.source.shape.channels != self.filter.inputs[0].shape.channels

    @property
    def index_type(self) -> DType:
        """Gives the type of positions in border.cuh. It is wide if they are large, or may fold more than once."""
        frame, widths = self.source.shape, self.extend.widths if self.extend else (0, 0, 0, 0)
        folds = self.extend and self.extend.mode not in ("constant", "replicate")
        is_far = folds and (max(widths[:2]) >= frame.width or max(widths[2:]) >= frame.height)
        return INT64 if is_far or max(frame.height, frame.width) + max(widths) >= 1 << 29 else INT32

    @property
    def sum_type(self) -> DType:
        node = self.filter
        return whole_type(node.peak) if node.exact and isinstance(node, Correlate) else held_type(node)

    @property
    def chain_type(self) -> DType:
        """The type in which all products can be added one by one within the bound on the error."""
        return FLOAT64 if not self.filter.exact and self.taps[0].size > MOST_FLOAT32_TAPS else self.sum_type


Weighing = Filtering[Correlate]


class Memory(Protocol):
    interleaved: bool

    def ref(self, node: Node) -> Ref: ...

    def temporary(self, shape: Shape, dtype: DType, interleaved: bool) -> Ref: ...

    def constant(self, data: bytes) -> int: ...


class Offer(NamedTuple, Generic[_Filter]):
    last: Filtering[_Filter]
    lanes: int
    """How many interleaved channels a row of the output should have."""
    tensor_cores: bool
    memory: Memory
    earlier: Callable[[list[Filtering[Window]]], Filtering[Window] | None]
    """The pass that makes the input of these, if it could run in the same kernel and no better template wants it."""


class Proposal(NamedTuple):
    """`launch` takes the values of `source`, and the output."""

    source: Node
    launch: Callable[[Ref, Ref], list[Launch]]
    lanes: tuple[int, int] | None = None
    """If it needs rows that are runs of memory: how many channels those of the input and the output interleave."""
