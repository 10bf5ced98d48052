"""Defines the primitive for work on whole arrays, which is written once for NumPy and CuPy."""

import contextlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import Array, DType, Range, Shape, Span, ceil_div, type_range
from imgpipe.graph.values import sources
from imgpipe.machine import cache

_Kept = TypeVar("_Kept")


class ArrayDevice(Protocol):
    """Describes what an array function may use of the device that it runs on."""

    @property
    def xp(self) -> Any:
        """Gives the array library: NumPy or CuPy."""

    @property
    def host(self) -> "ArrayDevice":
        """Gives the CPU, for arrays that `on_host` gave."""

    @property
    def threads(self) -> int:
        """Gives how many cores the function may keep busy."""

    @property
    def slab_values(self) -> int:
        """Gives how many values to take at a time, for work that goes over them often to be fastest."""

    @property
    def fft_primes(self) -> tuple[int, ...]:
        """Gives the odd factors that the length of a quick transform may have."""

    def side_by_side(self, work: "Callable[[ArrayDevice, int], None]", count: int) -> None:
        """Calls work(its share of this device, number) for each number below `count`, in any order."""

    def run(self, root: Node, inputs: Sequence[Array], out: Array) -> None:
        """Runs a graph on one array for each of its sources, with the back end's own fused kernels. See `computed`."""

    def to_spectra(self, planes: Array, out: Array) -> None:
        """Transforms the last two axes of real values. Both arrays are contiguous, and the width is even."""

    def to_planes(self, spectra: Array) -> Array:
        """Reverses `to_spectra`, but times the number of values in a plane. It may overwrite the spectra."""

    def kept(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        """Gives what `make` gives, made once for a batch as far as memory allows. Only for an `exclusive` function."""

    def progress(self, done: int, total: int) -> None:
        """Shows how far long work has come, and raises at Ctrl-C. Call it after each round of that work."""

    def on_host(self, array: Array) -> Array:
        """Gives a copy of an array's values as NumPy's. It waits for the work before it."""

    def routine(self, name: str, *arrays: Array, settings: tuple[Hashable, ...] = ()) -> None:
        """Runs one of the back end's compiled routines, for work that array operations cannot do quickly."""


class ArrayFunction(NamedTuple):
    """Describes work on whole arrays, in which `run(device, out, *inputs, *settings)` fills `out`.

    All arrays have the five axes of a `Shape`.
    """

    name: str
    """What the function does, for --explain and for its progress."""
    run: Callable[..., None]
    schedule: Whole
    cost: float
    """About how many vector operations it takes for each value. --device auto weighs that."""
    settings: tuple[Hashable, ...] = ()
    in_place: bool = False
    """Whether `out` starts as a copy of its only input, which is then not passed."""
    reproducible: bool = False
    """Whether every device gives the same bytes."""
    exclusive: bool = False
    """Whether calls take turns on a GPU. One then computes while others read and write, and they may share plans."""


@node_class
class ArrayWork(Node):
    """Applies an array function to its inputs. Along the axes that are not whole, inputs of length one broadcast."""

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
        """Makes the node. It has the shape of the first input, unless `shape` gives another along the whole axes."""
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
        return max(node.shape.size for node in (self, *self.inputs)) * self.function.cost

    @property
    def working_bytes(self) -> int:
        return max(self.schedule.claim(node.shape) for node in (self, *self.inputs))

    @property
    def reproducible(self) -> bool:
        return self.function.reproducible

    def details(self) -> Iterator[str]:
        yield self.function.name

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis in self.schedule.axes:
            return [Need.along(inner, axis, (0, inner.shape[axis])) for inner in self.inputs]
        return self._aligned(axis, span)


def computed(
    device: ArrayDevice,
    formula: Callable[..., Node],
    *arrays: Array,
    settings: tuple[Hashable, ...] = (),
    values: Range | None = None,
    out: Array | None = None,
) -> Array:
    """Runs the graph that `formula(a source for each array, *settings)` builds. It is built and compiled once.

    `values` is the range of all the arrays, if that is known. `out` must not overlap them.
    """
    root, order = _graph(formula, tuple((Shape(*each.shape), each.dtype) for each in arrays), settings, values)
    result: Array = device.xp.empty(root.shape, root.dtype) if out is None else out
    device.run(root, [arrays[index] for index in order], result)
    return result


@cache.kept
def _graph(
    formula: Callable[..., Node],
    arrays: tuple[tuple[Shape, DType], ...],
    settings: tuple[Hashable, ...],
    values: Range | None,
) -> tuple[Node, list[int]]:
    """Builds the graph of a formula. It also gives which of the arrays each of the graph's sources is."""
    given = [build.source(shape, dtype, values=values) for shape, dtype in arrays]
    root = formula(*given, *settings)
    return root, [given.index(source) for source in sources(root)]


@contextlib.contextmanager
def contiguous(device: ArrayDevice, out: Array, *inputs: Array) -> Iterator[list[Array]]:
    """Gives `out` and the inputs as contiguous arrays, for routines that need that.

    At the end, what was written to the first of them is in `out`.
    """
    held = out if out.flags.c_contiguous else device.xp.empty(out.shape, out.dtype)
    yield [held, *map(device.xp.ascontiguousarray, inputs)]
    if held is not out:
        out[...] = held


def quick_length(least: int, primes: tuple[int, ...]) -> int:
    """Gives the least multiple of 4, from `least` on, whose odd factors are among these primes."""
    powers = [[prime**count for count in range(5) if prime**count < 100] for prime in primes]
    odd_factors = map(math.prod, itertools.product(*powers))
    return min(odd * max(1 << (ceil_div(least, odd) - 1).bit_length(), 4) for odd in odd_factors)
