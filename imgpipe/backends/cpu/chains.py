"""Joins light row steps that follow each other into one, a chain, which keeps the values between them in registers."""

import functools
import struct
from collections import Counter
from typing import NamedTuple

from imgpipe.backends.cpu.steps import Row, RowStep
from imgpipe.graph.types import FLOAT32, FLOAT64, INT16, INT32, INT64, UINT8, UINT16, UINT32, DType

# In the order of `Code` in kernels/cpu/chains.h. Most have the names of the loops that they stand for.
_LOADS = ("load", "from uint8", "from uint16", "from int16", "from int32", "from float32")
_WINDOWS = ("weigh1", "weigh0", "least", "greatest")
_MAPS = (
    *("add", "sub", "mul", "min", "max", "above", "abs", "round_shift", "key", "low_key", "unkey", "whole_mul", "div"),
    *("div_whole", "div_or_zero", "finite_or_nan", "scale", "sqrt", "length"),
    *("saturated_add", "saturated_sub", "saturated_mul", "saturated_div", "round_div"),
)
_SATURATIONS = {(FLOAT32, INT32): "to int32", (INT32, UINT32): "to uint32"}
_THIRDS = {(UINT16, INT32): "third uint16", (UINT16, FLOAT32): "third uint16", (FLOAT32, FLOAT32): "third float32"}
_CODES = (
    *_LOADS,
    *_WINDOWS,
    *dict.fromkeys(_THIRDS.values()),
    "keep",
    *_SATURATIONS.values(),
    "where",
    "times",
    *_MAPS,
)
_UNARY = ("abs", "key", "low_key", "unkey", "finite_or_nan", "sqrt")
# A chain works in two types of one size.
_FIRST_TYPES, _SECOND_TYPES = (UINT8, INT16, INT32, INT64), (UINT16, FLOAT32, FLOAT64)
# For each type that a chain works in, the narrower types that it can load and convert.
_NARROWER = {
    INT16: (UINT8,),
    UINT16: (UINT8,),
    INT32: (UINT8, UINT16, INT16),
    FLOAT32: (UINT8, UINT16, INT16, INT32),
    INT64: (INT32,),
    FLOAT64: (INT32, FLOAT32),
}
_MOST_INPUTS, _MOST_KEPT = 64, 4
# Larger windows gain nothing.
_MOST_TAPS = 16


class _Instruction(NamedTuple):
    """Describes one operation of a chain on the values in its registers. `name` is one of `_CODES`."""

    name: str
    dtype: DType
    operand: Row | int = 0
    """A row that the instruction reads, or the number of the place where values are put aside."""
    taps: int = 1
    weight: bytes = b""


class _Chain(NamedTuple):
    """Holds the instructions of a chain, or of its beginning."""

    instructions: list[_Instruction]
    steps: list[RowStep]
    """The row steps whose work the instructions do."""
    stride: tuple[int, int] = (1, 1)

    @property
    def rows(self) -> list[Row]:
        """Gives the rows that the instructions read."""
        return [each.operand for each in self.instructions if isinstance(each.operand, Row)]

    def then(self, *more: _Instruction) -> "_Chain":
        """Gives the chain with more instructions at its end."""
        return self._replace(instructions=[*self.instructions, *more])


def chain(steps: list[RowStep], lanes: int) -> None:
    """Finds runs of light row steps, and turns the last of each run into a chain. No step needs the others then."""
    users = Counter(used for step in steps for used in {row.step for row in step.inputs})
    writer, done = _Writer(users, lanes), set[RowStep]()
    for step in reversed(steps):
        written = None if step in done else writer.chain_for(step, 0)
        if written and len(written.steps) > 1:
            done.update(written.steps)
            _become(step, written)


class _Writer:
    """Writes row steps as the instructions of chains. `users` counts the steps that read each step.

    Its methods give None for a step that cannot be in a chain. Their `kept` is the first place that is free for putting
    values aside.
    """

    def __init__(self, users: Counter[RowStep], lanes: int) -> None:
        self._users, self._lanes = users, lanes
        self.chain_for = functools.cache(self._chain_for)

    def _chain_for(self, step: RowStep, kept: int) -> _Chain | None:
        """Gives a chain that leaves a row step's values in the registers."""
        if step.memory and step.memory.column_bytes != self._lanes * step.dtype.itemsize:
            return None
        if step.loop == "copy":
            return self._copy(step, kept)
        if step.dtype not in (*_FIRST_TYPES, *_SECOND_TYPES):
            return None
        if step.loop in _WINDOWS and len(step.inputs) <= _MOST_TAPS:
            size, count = step.dtype.itemsize, len(step.inputs)
            weights = (step.table[at * size : (at + 1) * size] for at in range(count))
            taps = [
                _Instruction(step.loop, step.dtype, row, count, each)
                for row, each in zip(step.inputs, weights, strict=True)
            ]
            return _Chain(taps, [step], step.stride)
        if step.loop in ("combine2", "combine3", "combine4"):
            return self._combination(step, kept)
        if step.loop == "where":
            return self._where(step, kept)
        return self._map(step, kept) if step.loop in _MAPS else None

    def _copy(self, step: RowStep, kept: int) -> _Chain | None:
        """Writes a step that loads or converts its input."""
        (row,) = step.inputs
        memory = row.step.memory
        is_dense = not row.step.is_splat and (not memory or memory.column_bytes == self._lanes * row.dtype.itemsize)
        if step.stride != (1, 1):
            return None
        if not is_dense:
            is_third = memory and self._lanes == 1 and memory.column_bytes == 3 * row.dtype.itemsize
            name = _THIRDS.get((row.dtype, step.dtype)) if is_third else None
            return _Chain([_Instruction(name, step.dtype, row)], [step]) if name else None
        if row.dtype in _NARROWER.get(step.dtype, ()):
            return _Chain([_Instruction(f"from {row.dtype}", step.dtype, row)], [step])
        saturation = _SATURATIONS.get((row.dtype, step.dtype))
        if not saturation and (row.dtype != step.dtype or step.dtype not in (*_FIRST_TYPES, *_SECOND_TYPES)):
            return None
        values = self._values(row, kept)
        values = values.then(_Instruction(saturation, row.dtype)) if saturation else values
        return values._replace(steps=[*values.steps, step])

    def _map(self, step: RowStep, kept: int) -> _Chain:
        """Writes a step of one or two operands, with as much of the work before it as fits in a chain."""
        assert step.loop
        left, right = reversed(step.inputs) if step.option else step.inputs
        if step.loop in _UNARY:
            written = self._values(left, kept).then(_Instruction(step.loop, step.dtype))
        else:
            last = _Instruction(step.loop, step.dtype, right)
            # A step that is read twice has to stay.
            is_shared = left.step is right.step
            options = [] if is_shared else [self._both(left, right, last, kept), self._values(left, kept).then(last)]
            plain = _loaded(left).then(last)
            written = next((each for each in options if each and _is_possible(each)), plain)
        return written._replace(steps=[*written.steps, step])

    def _where(self, step: RowStep, kept: int) -> _Chain | None:
        flags, *choices = (step.inputs[step.table.index(operand)] for operand in range(3))
        if any(each.step is flags.step for each in choices):
            return None
        written = self._values(flags, kept)
        written = written.then(*(_Instruction("where", step.dtype, each) for each in choices))
        return written._replace(steps=[*written.steps, step]) if _is_possible(written) else None

    def _combination(self, step: RowStep, kept: int) -> _Chain | None:
        """Multiplies each term by its weight, and adds those before it, which were put aside."""
        count, size = len(step.inputs), step.dtype.itemsize
        if kept >= _MOST_KEPT or len({row.step for row in step.inputs}) < count:
            return None
        written = _Chain([], [step])
        for term in range(count):
            values = self._values(step.inputs[step.table[count * size :].index(term)], kept + 1)
            if values.stride != (1, 1):
                return None
            times = _Instruction("times", step.dtype, weight=step.table[term * size : (term + 1) * size])
            own = [*values.instructions, times]
            own = [_Instruction("keep", step.dtype, kept), *own, _Instruction("add", step.dtype, kept)] if term else own
            written = written.then(*own)._replace(steps=written.steps + values.steps)
        return written if _is_possible(written) else None

    def _both(self, left: Row, right: Row, last: _Instruction, kept: int) -> _Chain | None:
        """Computes the right operand, puts it aside, and then computes the left one."""
        first = self._values(right, kept) if kept < _MOST_KEPT else None
        if not first or not first.steps:
            return None
        first, second = first.then(_Instruction("keep", right.dtype, kept)), self._values(left, kept + 1)
        if first.stride != (1, 1) or second.stride != (1, 1):
            return None
        return _Chain(
            [*first.instructions, *second.instructions, last._replace(operand=kept)], first.steps + second.steps
        )

    def _values(self, row: Row, kept: int) -> _Chain:
        """Writes the computing of a row if no other step wants it, and else a load of it."""
        is_own = row == Row(row.step) and self._users[row.step] == 1 and row.step.has_ring
        return (self.chain_for(row.step, kept) if is_own else None) or _loaded(row)


def _loaded(row: Row) -> _Chain:
    return _Chain([_Instruction("load", row.dtype, row)], [])


def _is_possible(written: _Chain) -> bool:
    """Tells whether the library's loop can run a chain.

    It takes a limited number of rows, and all at one stride, which only a constant ignores.
    """
    others = [each.operand for each in written.instructions if each.name not in _WINDOWS]
    are_constant = all(not isinstance(each, Row) or (not each.step.inputs and each.step.is_splat) for each in others)
    return len(written.rows) <= _MOST_INPUTS and (written.stride == (1, 1) or are_constant)


def _become(step: RowStep, written: _Chain) -> None:
    """Makes a row step run this chain in place of its own loop."""
    # A loop has to ask for its latest input first.
    inputs = sorted(dict.fromkeys(written.rows), key=lambda row: -row.step.number)

    def packed(each: _Instruction) -> bytes:
        code, row = 2 * _CODES.index(each.name) + (each.dtype in _SECOND_TYPES), each.operand
        if isinstance(row, Row):
            item_bytes = 0 if row.step.is_splat else row.dtype.itemsize * (3 if each.name in _THIRDS.values() else 1)
            operand = inputs.index(row), item_bytes, row.step.is_splat
        else:
            operand = len(inputs) + row, 0, False
        return struct.pack("=3B?I8s", code, *operand, each.taps, each.weight)

    step.loop, step.inputs, step.stride = "chain", inputs, written.stride
    step.table, step.option = b"".join(map(packed, written.instructions)), len(written.instructions)
