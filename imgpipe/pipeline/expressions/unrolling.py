"""Turns statements into instructions: loops are unrolled, names resolved, constants computed, and kernels read."""

import ast
import functools
import math
import os
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from imgpipe.formats.shared.kernel_files import names_file
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError, counted, naming, suggest
from imgpipe.messages.notes import ignored
from imgpipe.pipeline.expressions import constants
from imgpipe.pipeline.expressions.constants import is_number
from imgpipe.pipeline.expressions.instructions import (
    IMAGE_NAMES,
    NUMPY_NAMES,
    POINTWISE,
    SUMMARIES,
    Instruction,
    Parsed,
    Result,
    channel_number,
)
from imgpipe.pipeline.expressions.syntax import OPERATORS, Place, Script, at
from imgpipe.pipeline.steps import Formula, OperandFile, parsed_operand, parsed_option
from imgpipe.pipeline.synonyms import suggest_stage
from imgpipe.stages import all_stages, find_stage
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import IN_PLACE, Option, Stage

# A network layer's kernel has four axes, and a loop may go over several.
_DEEPEST_TUPLE = 6
CONSTANTS = {"pi": math.pi, "nan": math.nan, "inf": math.inf}
_MAY_NAME_FILES = (kinds.KERNELS, kinds.TAP_ROWS, kinds.MATRIX, kinds.BIAS, kinds.PSF, kinds.TABLE)


def leaves(value: Any) -> Iterator[Any]:
    """Yields what a tuple holds, at any depth. An empty tuple counts as one None."""
    pending = [value]
    while pending:
        if type(each := pending.pop()) is tuple:
            pending += each or [None]
        else:
            yield each


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if type(value) is tuple else 0


def _checked_text(text: str) -> str:
    """Refuses text that no name of a file could hold, such as half of a surrogate pair."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise UsageError(f"{text[:40]!a} is not valid text; check its escapes") from None
    return text


def plain(value: Any) -> Any:
    """Gives a constant as the stages take it, with floats in the place of fractions."""
    if type(value) is tuple:
        return tuple(map(plain, value))
    return float(value) if isinstance(value, Fraction) else value


class Unroller:
    """Turns a script into a `Formula`.

    `settings` are the names that --set gave. Paths start from `folder`, and the files that are read are added to
    `files`.
    """

    def __init__(self, script: Script, settings: Mapping[str, Any], folder: str, files: list[str]) -> None:
        self._script, self._settings, self._folder, self._files = script, settings, folder, files
        self._instructions: list[Instruction] = []
        self._parsed: list[Any] = []
        self._known: dict[str, Result] = {}
        self._read_already: dict[str, Result] = {}
        self._names: dict[str, Any] = {}
        self._unused = set(settings)
        self._place, self._terms, self._stages = Place(1, 1), 0, 0

    def formula(self) -> Formula:
        if not self._script.statements:
            raise UsageError("the text is empty; write an expression, like sqrt(v * white)")
        *earlier, last = self._script.statements
        self._run(earlier)
        with at(place := self._script.place_of(last)):
            if not isinstance(last, ast.Expr):
                raise UsageError("the last line has to be the result; end with a value or a name")
            result = self._value(last.value)
            channels = tuple(map(self._operand, result if type(result) is tuple else [result]))
            if not channels:
                raise UsageError("the result has no channels")
        for name in sorted(self._unused):
            ignored(f"expr --set {name}", "on this text, which does not use it or sets it itself; check the name")
        return Formula((*self._instructions, Instruction("result", channels, place)), tuple(self._parsed))

    def _count(self, terms: int = 1) -> None:
        """Counts terms, and refuses a text that unrolls past their limit."""
        self._terms += terms
        if self._terms > limits.EXPRESSION_TERMS:
            raise UsageError(f"the text unrolls past the limit of {limits.EXPRESSION_TERMS} terms; use fewer rounds")

    def _emit(self, op: str, *arguments: Any) -> Result:
        """Adds an instruction, and gives what stands for its value.

        The same operation on the same values is added once.
        """
        key = repr((op, arguments))  # 1 and 1.0 are equal, but not the same
        if key not in self._known:
            if len(self._instructions) >= limits.EXPRESSION_OPERATIONS:
                raise UsageError(
                    f"the text unrolls past the limit of {limits.EXPRESSION_OPERATIONS} operations; "
                    "for a large window, use conv or pool"
                )
            self._known[key] = Result(len(self._instructions))
            self._instructions.append(Instruction(op, arguments, self._place))
        return self._known[key]

    def _kept(self, value: Any) -> Parsed:
        """Keeps a parsed operand or option for `Formula.parsed`, and gives what stands for it."""
        self._parsed.append(value)
        return Parsed(len(self._parsed) - 1)

    # Statements.

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._place = self._script.place_of(statement)
            with at(self._place):
                self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=targets, value=node):
                value = self._value(node)
                for target in targets:
                    self._assign(target, value)
            case ast.AugAssign(target=target, op=op, value=node):
                self._assign(target, self._applied(OPERATORS[type(op)], self._value(target), self._value(node)))
            case ast.For(target=target, iter=node, body=body, orelse=[]):
                if type(values := self._value(node)) is not tuple:
                    raise UsageError("for needs a constant range or a tuple")
                for value in values:
                    self._assign(target, value)
                    self._run(body)
            case ast.Expr(value=ast.Constant(value=str())):
                self._count()  # a comment in quotes
            case ast.For():
                raise UsageError("a loop has no else")
            case _:
                raise UsageError("this value is not used; give it a name, or make it the last line")

    def _assign(self, target: ast.expr, value: Any) -> None:
        self._count()
        if isinstance(target, ast.Name):
            self._names[target.id] = value
            return
        if not isinstance(target, ast.Tuple | ast.List):
            raise UsageError("only a name can be assigned to; to change some pixels, use where(C, A, v)")
        count = len(target.elts)
        if isinstance(value, Result):
            value = tuple(self._emit("unpack", value, index, count) for index in range(count))
        if type(value) is not tuple or len(value) != count:
            raise UsageError(f"this does not unpack into {counted(count, 'value')}")
        for inner, each in zip(target.elts, value, strict=True):
            self._assign(inner, each)

    # Values.

    def _value(self, node: ast.expr) -> Any:
        """Unrolls a piece of syntax. It gives a constant, a tuple, or a `Result` for what depends on the image."""
        self._count()
        outer, self._place = self._place, self._script.place_of(node)
        with at(self._place):
            value = self._literal(node) if isinstance(node, ast.Constant | ast.Tuple | ast.List) else self._term(node)
        self._place = outer
        return value

    def _literal(self, node: ast.Constant | ast.Tuple | ast.List) -> Any:
        if not isinstance(node, ast.Constant):
            values = tuple(map(self._value, node.elts))
            # A loop may put a tuple inside itself again and again.
            self._count(sum(1 for _ in leaves(values)) + len(values))
            if _depth(values) > _DEEPEST_TUPLE:
                raise UsageError(f"tuples nest past the limit of {_DEEPEST_TUPLE}")
            return values
        if isinstance(node.value, str):
            return _checked_text(node.value)
        if isinstance(node.value, bool | None):
            return node.value
        if not isinstance(node.value, int | float):
            raise UsageError(f"{node.value!r} is not a real number")
        return constants.checked(node.value)

    def _term(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return self._named(name)
            case ast.BinOp(left=left, op=op, right=right):
                return self._applied(OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.UnaryOp(op=op, operand=operand):
                return self._unary(op, self._value(operand))
            case ast.Compare(left=left, ops=ops, comparators=others):
                values = list(map(self._value, [left, *others]))
                flags = [self._applied(OPERATORS[type(op)], *values[at : at + 2]) for at, op in enumerate(ops)]
                return functools.reduce(functools.partial(self._applied, "&"), flags)
            case ast.BoolOp(op=op, values=nodes):
                return functools.reduce(functools.partial(self._either, op), map(self._value, nodes))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self._chosen(*map(self._value, (test, body, otherwise)))
            case ast.Subscript(value=inner, slice=index):
                return self._indexed(self._value(inner), self._value(index))
        assert isinstance(node, ast.Call)
        return self._call(node)

    def _named(self, name: str) -> Any:
        if name not in self._names and name in self._settings:
            self._unused.discard(name)
            with naming(name):
                value = parsed_operand(self._settings[name], self._files)
            self._names[name] = value if is_number(value) else self._emit("operand", self._kept(value))
        if name in self._names:
            return self._names[name]
        if name in IMAGE_NAMES or channel_number(name) is not None:
            return self._emit("name", name)
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name in POINTWISE or name in SUMMARIES or name in all_stages():
            raise UsageError(f"{name} is a function; call it, as in {name}(v)")
        known = [*self._names, *self._settings, *IMAGE_NAMES, "c0", "c1", *CONSTANTS]
        raise UsageError(f"unknown name {name!r} (--set gives one a number); {suggest(name, known)}")

    def _operand(self, value: Any) -> Any:
        """Gives a value that arithmetic can take, which is a number or a `Result`, and refuses any other."""
        if not isinstance(value, Result) and not is_number(value):
            kind = "a tuple" if type(value) is tuple else repr(value)
            raise UsageError(f'{kind} is not a number or an image; unpack a tuple, and give a file to read("FILE")')
        return int(value) if isinstance(value, bool) else value

    def _applied(self, op: str, *operands: Any) -> Any:
        """Computes an operation now if its operands are numbers, and otherwise adds an instruction."""
        operands = tuple(map(self._operand, operands))
        return constants.computed(op, *operands) if all(map(is_number, operands)) else self._emit(op, *operands)

    def _unary(self, op: ast.unaryop, value: Any) -> Any:
        match op:
            case ast.USub():
                return self._applied("negative", value)
            case ast.Invert():
                return self._applied("^", value, -1)
            case ast.Not():
                return self._applied("==", value, 0)
        return self._operand(value)

    def _either(self, op: ast.boolop, first: Any, second: Any) -> Any:
        """Unrolls `and` or `or`, which give one of their operands, as in Python."""
        return self._chosen(first, second, first) if isinstance(op, ast.And) else self._chosen(first, first, second)

    def _chosen(self, test: Any, first: Any, second: Any) -> Any:
        if is_number(test):
            return first if test else second
        return self._applied("where", test, first, second)

    def _indexed(self, value: Any, index: Any) -> Any:
        if type(value) is tuple:
            if not isinstance(index, int) or not -len(value) <= index < len(value):
                raise UsageError(f"a tuple of {len(value)} needs a constant index from 0 to {len(value) - 1}")
            return value[index]
        if type(index) is not tuple or len(index) not in (2, 3):
            raise UsageError("a neighbour is v[dx, dy] or v[dx, dy, dz]; a channel is c0, c1 and so on")
        return self._emit("neighbour", *map(self._operand, (value, *index, 0)[:4]))

    # Calls.

    def _call(self, node: ast.Call) -> Any:
        if not isinstance(node.func, ast.Name) or any(each.arg is None for each in node.keywords):
            raise UsageError("only a function's name can be called, and its options have to be written out")
        name, arguments = NUMPY_NAMES.get(node.func.id, node.func.id), list(map(self._value, node.args))
        options = {str(each.arg): self._value(each.value) for each in node.keywords}
        is_function = name in POINTWISE or name in SUMMARIES or name in ("clip", "range", "read")
        if (options or not is_function) and (stage := find_stage(name)):
            return self._stage(stage, arguments, options)
        if not is_function:
            known = [*POINTWISE.keys() - {"**"}, *SUMMARIES, "clip", "read", *all_stages()]
            raise UsageError(f"unknown function {name!r}; {suggest_stage(name, sorted(set(known)))}")
        if options:
            raise UsageError(f"{node.func.id} takes its arguments in order, with no names")
        if name in ("min", "max") and len(arguments) == 1 and type(arguments[0]) is tuple and arguments[0]:
            return functools.reduce(functools.partial(self._applied, name), arguments[0])
        if name in ("min", "max") and len(arguments) > 1:
            return functools.reduce(functools.partial(self._applied, name), arguments)
        return self._range(arguments) if name == "range" else self._function(node.func.id, name, arguments)

    def _function(self, typed: str, name: str, arguments: list[Any]) -> Any:
        if len(arguments) != (count := {**POINTWISE, **SUMMARIES, "clip": 3, "read": 1}[name]):
            raise UsageError(f"{typed} takes {counted(count, 'argument')}, not {len(arguments)}")
        if name == "clip":
            return self._applied("min", self._applied("max", *arguments[:2]), arguments[2])
        if name == "read":
            return self._read(*arguments)
        if name in SUMMARIES:
            return self._emit("summary", name, *map(self._operand, arguments))
        return self._applied(name, *arguments)

    def _range(self, ends: list[Any]) -> tuple[int, ...]:
        if not 1 <= len(ends) <= 3 or not all(isinstance(each, int) for each in ends) or ends[2:] == [0]:
            raise UsageError("range takes 1 to 3 constant whole numbers, and a step that is not 0")
        values = tuple(range(*ends)[: limits.EXPRESSION_TERMS + 1])
        self._count(len(values))
        return values

    def _read(self, path: Any) -> Result:
        if not isinstance(path, str) or not path or "\0" in path:
            raise UsageError('read takes the name of a file in quotes, as in read("dark.tif")')
        path = os.path.join(self._folder, path)
        if path not in self._read_already:
            self._files.append(path)
            self._read_already[path] = self._emit("operand", self._kept(OperandFile(path)))
        return self._read_already[path]

    def _stage(self, stage: Stage, arguments: list[Any], keywords: dict[str, Any]) -> Result:
        self._stages += 1
        if self._stages > limits.STAGES:
            raise UsageError(f"the text calls stages past the limit of {limits.STAGES} times")
        if stage.takes_formula or stage.table == IN_PLACE or keywords.keys() & {stage.table, stage.saves}:
            raise UsageError(f"{stage.name} cannot be called so inside an expression; put it in a chain")
        options = {option.python_name: option for option in stage.options.values()}
        in_order = [name for name, option in options.items() if option.positional]
        if not 1 <= len(arguments) <= 1 + len(in_order) or keywords.keys() & in_order[: len(arguments) - 1]:
            raise UsageError(f"{stage.name} takes {', '.join(['an image', *in_order])}, and then options by name")
        if unknown := next((name for name in keywords if name not in options), None):
            raise UsageError(f"{stage.name} has no option {unknown!r}; {suggest(unknown, list(options))}")
        given = dict(zip(in_order, arguments[1:], strict=False)) | keywords
        pairs = tuple(
            (options[name].name, self._option(stage, options[name], value))
            for name, value in given.items()
            if value is not None
        )
        return self._emit("stage", stage.name, self._operand(arguments[0]), pairs)

    def _option(self, stage: Stage, option: Option, value: Any) -> Any:
        """Parses a stage's option now, so that files are read once and known to the job.

        A value that depends on the image is given back as it is.
        """
        if any(isinstance(each, Result) for each in leaves(value)):
            if any(isinstance(each, str) for each in leaves(value)):
                raise UsageError(f"{option.python_name} mixes text with computed values")
            return value
        if (option.kind.is_operand or option.kind in _MAY_NAME_FILES) and value not in option.kind.choices:
            value = tuple(map(self._from_folder, value)) if type(value) is tuple else self._from_folder(value)
        return self._kept(parsed_option(stage, option, plain(value), self._files))

    def _from_folder(self, value: Any) -> Any:
        if isinstance(value, str) and ("\0" in value or value.lstrip().startswith("(")):
            raise UsageError(f"{value[:40]!r} is no file or matrix; in place of a branch, call its stages")
        return os.path.join(self._folder, value) if names_file(value) else value
