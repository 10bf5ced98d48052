"""The primitive for work on whole arrays, which is written once for NumPy and CuPy."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import Array, DType, Range, Shape, Span, type_range


class ArrayDevice(Protocol):
    """What an array function may use of the device that it runs on."""

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""

    @property
    def threads(self) -> int:
        """How many cores it may keep busy."""

    def progress(self, done: int, total: int) -> None:
        """Call it after each step of long work. It shows how far that has come, and raises at Ctrl-C."""

    def routine(self, name: str, *arrays: Array | None) -> None:
        """Runs one of the back end's compiled routines, for work that array operations cannot do quickly."""


class ArrayFunction(NamedTuple):
    """`run(device, out, *inputs, *settings)` fills `out`. All arrays have the five axes of a `Shape`."""

    name: str
    """What it does, for --explain and for its progress."""
    run: Callable[..., None]
    schedule: Whole
    cost: float
    """About how many vector operations it takes for each value. --device auto weighs that."""
    settings: tuple[Hashable, ...] = ()
    in_place: bool = False
    """Whether `out` starts as a copy of its only input, which is then not passed."""
    reproducible: bool = False
    """Whether every device gives the same bytes."""


@dataclass(frozen=True, eq=False, repr=False)
class ArrayWork(Node):
    """An array function of its inputs. Along the axes that are not whole, inputs of length one broadcast."""

    function: ArrayFunction

    @classmethod
    def of(
        cls,
        function: ArrayFunction,
        inputs: Sequence[Node],
        dtype: DType,
        values: Range | None = None,
        shape: Shape | None = None,
    ) -> Node:
        """The result has the `shape` of the first input, unless it is given another along the whole axes."""
        shape = build.checked(shape or inputs[0].shape)
        return cls(tuple(inputs), shape, dtype, values or type_range(dtype), function)

    @property
    def schedule(self) -> Whole:
        return self.function.schedule

    @property
    def key(self) -> Hashable:
        return self.function

    @property
    def cost(self) -> float:
        return self._values * self.function.cost

    @property
    def working_bytes(self) -> int:
        return self._values * self.schedule.bytes_a_value

    @property
    def _values(self) -> int:
        return max(node.shape.size for node in (self, *self.inputs))

    @property
    def reproducible(self) -> bool:
        return self.function.reproducible

    def details(self) -> Iterator[str]:
        yield self.function.name

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis in self.schedule.axes:
            return [Need.along(inner, axis, (0, inner.shape[axis])) for inner in self.inputs]
        return self._aligned(axis, span)
