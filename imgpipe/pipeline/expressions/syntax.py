"""Parses an expression with Python's parser, and refuses all of the language that is not arithmetic."""

import ast
import contextlib
import textwrap
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError

# The symbols are the names of the operations from here on.
OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_ALLOWED = {
    *OPERATORS,
    *(ast.Module, ast.Expr, ast.Assign, ast.AugAssign, ast.For, ast.Load, ast.Store),
    *(ast.BinOp, ast.Compare, ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.Invert, ast.UAdd, ast.USub),
    *(ast.IfExp, ast.Call, ast.keyword, ast.Subscript, ast.Name, ast.Constant, ast.Tuple, ast.List),
}
_REMEDIES: dict[type, str] = {
    ast.Attribute: "attributes are not allowed; write log(v) rather than np.log(v), and mean(v) rather than v.mean()",
    ast.Import: "nothing can be imported; the functions need no module",
    ast.ImportFrom: "nothing can be imported; the functions need no module",
    ast.If: "there is no if statement; write A if C else B",
    ast.While: "there is no while; write for i in range(N)",
    ast.Slice: "there are no slices; v[dx, dy] is a neighbour, c0 a channel, and extract(v, (x, y, w, h)) a box",
    ast.Return: "there is no return; the last line is the result",
    ast.GeneratorExp: "there are no comprehensions; add up in a for loop",
    ast.ListComp: "there are no comprehensions; add up in a for loop",
}
# What word processors make of quotes, spaces, minus and times.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\u2212\u00d7", "''\"\" -*")


class Place(NamedTuple):
    """Holds a line and a column of an expression's text. Both count from 1."""

    line: int
    column: int

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}"


class _Placed(UsageError):
    """Marks an error whose message has the place already."""


@contextlib.contextmanager
def at(place: Place) -> Iterator[None]:
    """Puts the place before the message of an error, unless one further inside has done so."""
    try:
        yield
    except _Placed:
        raise
    except UsageError as error:
        raise _Placed(f"{place}: {error}") from None
    except DataError as error:
        raise error if str(error).startswith("line ") else DataError(f"{place}: {error}") from None


class Script(NamedTuple):
    """Holds the parsed statements of an expression, and its lines for finding their places."""

    statements: list[ast.stmt]
    lines: list[str]
    margin: int
    """How far all lines were indented."""

    def place_of(self, node: ast.stmt | ast.expr) -> Place:
        before = self.lines[node.lineno - 1][: node.col_offset]
        if not before.isascii():  # Python counts bytes
            before = self.lines[node.lineno - 1].encode()[: node.col_offset].decode()
        return Place(node.lineno, self.margin + len(before) + 1)


def parse(given: str) -> Script:
    """Parses the text of an expression, and refuses what is too long or is not arithmetic."""
    if len(given) > limits.EXPRESSION_LENGTH:
        raise UsageError(f"the text is past the limit of {limits.EXPRESSION_LENGTH} characters")
    if "\0" in given:
        raise UsageError("the text is binary or UTF-16; save it as UTF-8")
    indented = given.translate(_PLAIN).replace("\r\n", "\n").replace("\r", "\n")
    text = textwrap.dedent(indented)
    lines = text.split("\n")
    margin = next((len(old) - len(new) for old, new in zip(indented.split("\n"), lines, strict=True) if new), 0)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except SyntaxError as error:
        place = Place(error.lineno or 1, margin + (error.offset or 1))
        raise UsageError(f"{place}: {error.msg}; the syntax is Python's") from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except ValueError:
        raise UsageError("the text is not valid Unicode; save it as UTF-8") from None
    script = Script(tree.body, lines, margin)
    _check(script)
    return script


def _check(script: Script) -> None:
    """Refuses syntax that is not allowed or nests too deep, even in a loop that never runs."""
    pending: list[tuple[ast.AST, ast.stmt | ast.expr, int]] = [(each, each, 0) for each in reversed(script.statements)]
    while pending:
        node, around, depth = pending.pop()
        around = node if isinstance(node, ast.stmt | ast.expr) else around
        if type(node) not in _ALLOWED:
            remedy = _REMEDIES.get(type(node), f"Python's {type(node).__name__} is not part of expressions")
            raise UsageError(f"{script.place_of(around)}: {remedy}")
        if depth > limits.EXPRESSION_DEPTH:
            raise _too_deep()
        pending += [(inner, around, depth + 1) for inner in reversed(list(ast.iter_child_nodes(node)))]


def _too_deep() -> UsageError:
    return UsageError(f"the text nests past the limit of {limits.EXPRESSION_DEPTH}; give some parts a name")
