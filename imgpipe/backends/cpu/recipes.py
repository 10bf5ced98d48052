"""Packs the row steps of a pass for the library, as a recipe. One recipe serves images of many sizes."""

import copy
import ctypes
import itertools
import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.backends.cpu import chains, native, structs
from imgpipe.backends.cpu.steps import RowStep
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import UINT8, DType

_CONVERTING_LOOPS, _COPYING_LOOPS = ("copy", "fill", "border"), ("turn", "nearest")


class Looping(NamedTuple):
    """Describes how a pass goes through its output."""

    outer: tuple[bool, bool, bool]
    """Whether frames, results and channels are loops around the steps. Otherwise each has steps of its own."""
    lanes: int
    """How many interleaved channels a row has."""
    whole: tuple[bool, bool]
    """Whether a tile has to have all rows, and all columns."""
    block_rows: int
    """The number of rows of which a tile's height has to be a multiple."""


class _Ring(NamedTuple):
    """Holds the size of the ring in which a row step keeps its latest rows. `slots` is a power of two."""

    slots: int
    rows_in_use: int


class Recipe:
    """Holds the row steps of a pass, packed for the library but not yet bound to arrays.

    `size` is the height and width of the output for which the `steps` were written, from the nodes `members`.
    """

    def __init__(self, steps: list[RowStep], looping: Looping, size: tuple[int, ...], members: list[Node]) -> None:
        steps = _needed(steps)
        chains.chain(steps, looping.lanes)
        steps = _needed(steps)
        self.looping, self.size = looping, size
        self.in_memory = [(step.number, step.memory) for step in steps if step.memory]
        self._late = [(step.number, members.index(step.late[0]), step.late[1]) for step in steps if step.late]
        self.frames = [(step.number, step.frame) for step in steps if any(step.frame)]
        rings, widths = _rings(steps), _relative_widths(steps)
        self.context = _context(steps, widths)
        self.most_columns = max(widths.values())
        """The most columns of any step that go into one of the result."""
        self.ring_bytes = max(sum(_column_bytes(step, rings[step]) * widths[step] for step in steps), 1)
        """The bytes that all rings take for each item of a tile's row."""
        self._kept: list[array[int] | bytes] = []
        self.packed = (structs.Step * len(steps))(*(self._packed(step, rings[step]) for step in steps))
        """The steps for the library. Their `memory` and size are filled in when the recipe is bound to arrays."""

    def with_tables(self, members: Sequence[Node], size: tuple[int, ...]) -> "Recipe":
        """Gives the recipe with the tables of these nodes, which stand where its own did, for an output of `size`."""
        if not self._late:
            return self
        new = copy.copy(self)
        new.packed, new._kept, new.size = type(self.packed).from_buffer_copy(self.packed), [*self._kept], size
        for number, member, tables_of in self._late:
            step, (table, starts, option) = new.packed[number], tables_of(members[member])
            step.table, step.starts, step.option = new._address(table), new._address(starts) if starts else 0, option
        return new

    def _address(self, values: "array[int] | bytes") -> int:
        """Gives the address of these values, and keeps them alive as long as the recipe."""
        self._kept.append(values)
        if isinstance(values, array):
            return values.buffer_info()[0]
        return ctypes.cast(ctypes.c_char_p(values), ctypes.c_void_p).value or 0

    def _packed(self, step: RowStep, ring: _Ring) -> structs.Step:
        given = step.inputs[0].dtype if step.inputs else step.dtype
        # Each is a `structs.Input`. A large kernel has thousands, which an array packs much faster.
        inputs = ((row.step.number, row.plane, row.top, row.left, row.left + step.reach[1]) for row in step.inputs)
        return structs.Step(
            loop=native.loop(step.loop, _loop_type(step, given)) if step.loop else 0,
            convert=native.converter(step.dtype, given) if step.loop in _CONVERTING_LOOPS else 0,
            inputs=self._address(array("q", itertools.chain.from_iterable(inputs))),
            table=self._address(step.table),
            starts=self._address(step.starts) if step.starts else 0,
            count=len(step.inputs),
            stride_y=step.stride[0],
            stride_x=step.stride[1],
            item=step.dtype.itemsize,
            planes=step.planes,
            capacity=ring.slots if step.has_ring else 0,
            scratch_rows=step.scratch_rows,
            is_splat=step.is_splat,
            window_rows=step.reach[0] + 1,
            option=step.option,
            state_bytes=step.state_bytes,
            column_state_bytes=step.column_state_bytes,
            memory=structs.Memory(slot=-1),
        )


def _loop_type(step: RowStep, given: DType) -> DType:
    """Gives the type for which the library has compiled a row step's loop. `given` is that of its first input."""
    if step.loop == "look up":
        return given
    # A loop that only moves values has one form for all their types.
    return UINT8 if step.loop in (*_CONVERTING_LOOPS, *_COPYING_LOOPS) else step.dtype


def _column_bytes(step: RowStep, ring: _Ring) -> int:
    """Gives the bytes that a row step holds for each of its columns."""
    if not step.has_ring or step.is_splat:
        return 0
    return (ring.rows_in_use * step.planes + step.scratch_rows) * step.dtype.itemsize + step.column_state_bytes


def _needed(steps: list[RowStep]) -> list[RowStep]:
    """Gives the row steps that lead to a store, and numbers them anew."""
    needed = {step for step in steps if step.loop and not step.has_ring}
    for step in reversed(steps):
        if step in needed:
            needed.update(row.step for row in step.inputs)
    kept = [step for step in steps if step in needed]
    for number, step in enumerate(kept):
        step.number = number
    return kept


def _rings(steps: list[RowStep]) -> dict[RowStep, _Ring]:
    """Gives the size of each row step's ring, which holds from the oldest row that any user wants to the newest."""
    oldest, newest = dict.fromkeys(steps, math.inf), dict.fromkeys(steps, -math.inf)
    for step in reversed(steps):
        own_row = 0 if newest[step] == -math.inf else newest[step]
        more_rows = step.reach[0] if step.keeps_window else 0
        for row in step.inputs:
            first = (own_row + step.lead) * step.stride[0] + row.top
            oldest[row.step] = min(oldest[row.step], first)
            newest[row.step] = max(newest[row.step], first + more_rows)
    in_use = {step: int(max(newest[step] - oldest[step] + 1, 1)) + step.early_rows for step in steps}
    return {step: _Ring(1 << (rows - 1).bit_length(), rows) for step, rows in in_use.items()}


def _relative_widths(steps: list[RowStep]) -> dict[RowStep, int]:
    """Gives how many columns of each row step go into one column of the output."""
    widths = dict.fromkeys(steps, 1)
    for step in reversed(steps):
        for row in step.inputs:
            widths[row.step] = max(widths[row.step], widths[step] * step.stride[1])
    return widths


def _context(steps: list[RowStep], widths: dict[RowStep, int]) -> tuple[int, int]:
    """Estimates how many more rows and columns than its own a tile computes."""
    total: dict[RowStep, tuple[int, int]] = {}
    for step in steps:
        tops, lefts = [row.top for row in step.inputs] or [0], [row.left for row in step.inputs] or [0]
        inner = [total[row.step] for row in step.inputs] or [(0, 0)]
        rows = max(tops) - min(tops) + step.reach[0] + max(each[0] for each in inner)
        columns = max(lefts) - min(lefts) + step.reach[1] + max(each[1] for each in inner)
        total[step] = rows // max(step.stride[0], 1), columns // step.stride[1]
    return max(each[0] for each in total.values()), max(each[1] // widths[step] for step, each in total.items())
