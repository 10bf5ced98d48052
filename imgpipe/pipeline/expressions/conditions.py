"""Reads a condition on the columns of a table, in the syntax of expressions, and tests rows with it."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph.types import FLOAT64, INT64, Array
from imgpipe.machine import cache
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.expressions import constants
from imgpipe.pipeline.expressions.instructions import Instruction, Result
from imgpipe.pipeline.expressions.syntax import parse
from imgpipe.pipeline.expressions.unrolling import CONSTANTS, Unroller

_OPERATIONS = constants.ON_FLOATS | constants.COMPARISONS | {"where": np.where}
_OPERATIONS |= {name: getattr(np, name) for name in ("isnan", "isinf", "isfinite")}


class ParsedCondition(NamedTuple):
    """Holds a `kinds.Condition`, as instructions that are carried out in float64."""

    instructions: tuple[Instruction, ...]

    @property
    def names(self) -> list[str]:
        return [arguments[0] for op, arguments, _ in self.instructions if op == "name"]

    def holds(self, columns: Mapping[str, Array]) -> Array:
        results: list[Array] = []
        with np.errstate(all="ignore"):
            for op, arguments, _ in self.instructions:
                if op == "name":
                    found = columns[arguments[0]]
                else:
                    values = (results[each.number] if isinstance(each, Result) else float(each) for each in arguments)
                    found = _computed(op, *map(np.asarray, values))
                results.append(np.asarray(found, FLOAT64))
        return np.asarray(abs(results[-1]) > 0)


def _computed(op: str, *values: Array) -> Any:
    if op == "result":
        return values[0]
    if op in constants.BIT_OPERATORS:
        return constants.BIT_OPERATORS[op](*(each.astype(INT64) for each in values))
    return _OPERATIONS[op](*values)


class _ColumnUnroller(Unroller):
    """Takes every unknown name for a column, and refuses all that needs an image."""

    def _named(self, name: str) -> Any:
        if name in self._names or name in CONSTANTS:
            return super()._named(name)
        return self._emit("name", name)

    def _term(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Compare) and _compares_bare_bits(node):
            raise UsageError("& and | come before comparisons; write and or or, as in count > 50 and not on_border")
        return super()._term(node)

    def _unary(self, op: ast.unaryop, value: Any) -> Any:
        """Reads ~ as not, as pandas does. To flip the bits of a flag would make both 0 and 1 true."""
        return super()._unary(ast.Not() if isinstance(op, ast.Invert) else op, value)

    def _emit(self, op: str, *arguments: Any) -> Result:
        if op != "name" and op not in _OPERATIONS and op not in constants.BIT_OPERATORS:
            raise _needs_image()
        return super()._emit(op, *arguments)

    def _option(self, *_: Any) -> Any:
        raise _needs_image()


def _compares_bare_bits(node: ast.Compare) -> bool:
    """Tells whether & or | stands in a comparison with no brackets round it, as in a > 1 & b > 2."""
    first, *inner, last = node.left, *node.comparators
    # A bracket lies between the end of a side and that of the whole comparison.
    bare = (
        inner + [first] * (first.col_offset == node.col_offset) + [last] * (last.end_col_offset == node.end_col_offset)
    )
    return any(isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr) for side in bare)


def _needs_image() -> UsageError:
    return UsageError("a condition has only one object's columns, and no stages, files, neighbours or summaries")


@cache.kept
def condition_of(text: str) -> ParsedCondition:
    """Reads the text of one condition, such as `count > 50 and not on_border`."""
    if not (script := parse(text)).statements:
        raise UsageError("the condition is empty; write one, like count > 50 and not on_border")
    instructions = _ColumnUnroller(script, settings={}, folder="", files=[]).formula().instructions
    if len(instructions[-1].arguments) > 1:
        raise UsageError("give one condition; join several with and")
    return ParsedCondition(instructions)
