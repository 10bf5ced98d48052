"""Defines the row steps that a pass is made of. They are the library's loops, and not the steps of a user's chain.

Each makes rows from the rows of earlier ones, and none depends on the image's size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from imgpipe.graph.nodes import Node
from imgpipe.graph.types import DType

# A result and a channel.
Plane = tuple[int, int]


class Memory(NamedTuple):
    """Names one plane of an array that the pass reads or writes, from (`left`, `top`) on."""

    array: int
    """The number of the array: 0 is the pass's output, and the arrays that it reads follow."""
    plane: Plane
    column_bytes: int
    top: int = 0
    left: int = 0


class Row(NamedTuple):
    """Names one plane of a row step's rows, seen from (`left`, `top`) on."""

    step: "RowStep"
    plane: int = 0
    top: int = 0
    left: int = 0

    @property
    def dtype(self) -> DType:
        return self.step.dtype

    def shifted(self, top: int, left: int) -> "Row":
        return Row(self.step, self.plane, self.top + top, self.left + left)


class Tables(NamedTuple):
    """Holds the fields of a `RowStep` that may depend on the image's size."""

    table: bytes
    starts: bytes = b""
    option: int = 0


@dataclass(eq=False)
class RowStep:
    """Describes one loop of a pass, which makes a row at a time from the rows of its `inputs`.

    It becomes a `Step` of kernels/cpu/tile.h. Pairs are (y, x).
    """

    number: int
    loop: str | None
    """The name of its loop in kernels/cpu/engine.cpp. None if its rows just lie in `memory`."""
    dtype: DType
    inputs: list[Row]
    table: bytes = b""
    """The loop's weights or other constants."""
    starts: bytes = b""
    """For each column, the first column of the input that it reads, if a stride cannot say that."""
    option: int = 0
    """A number whose meaning depends on the loop, such as the rank to find."""
    stride: tuple[int, int] = (1, 1)
    reach: tuple[int, int] = (0, 0)
    """How many rows and columns beyond the first it reads of each input: (2, 2) for a 3x3 window."""
    keeps_window: bool = True
    """Whether it reads all rows of its window at once."""
    lead: int = 0
    """How much further on than its window it may read."""
    early_rows: int = 0
    """How many rows it puts in its ring before they are asked for."""
    planes: int = 1
    scratch_rows: int = 0
    state_bytes: int = 0
    column_state_bytes: int = 0
    is_splat: bool = False
    """Whether each of its rows has one value, for every column."""
    can_store: bool = False
    """Whether its loop writes no byte beyond a row."""
    frame: tuple[int, int] = (0, 0)
    """The size of the image that it reads, if its loop needs that. It follows the size that the pass is bound to."""
    late: tuple[Node, Callable[[Any], Tables]] | None = None
    """The node that it computes, and what gives its tables for that node or its like at another size."""
    memory: Memory | None = None
    """Where its rows lie, unless it keeps the latest ones in a ring."""

    @property
    def has_ring(self) -> bool:
        """Tells whether the step keeps its latest rows in a ring, rather than has all of them in memory."""
        return self.memory is None
