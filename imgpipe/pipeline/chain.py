"""Reads stages written as on the command line: `blur --sigma 1 | sobel --magnitude`."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from imgpipe.formats.shared.kernel_files import names_file
from imgpipe.machine import system
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError, naming
from imgpipe.pipeline.make_step import make_step
from imgpipe.pipeline.steps import INPUT, Branch, OperandFile, Step, stage_named
from imgpipe.stages import find_stage
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import REQUIRED, Option, Stage

_SEPARATORS = "|\n"
# What word processors make of quotes and spaces.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\r", "''\"\" \n")
_OPTION_LIKE = r"(?s)--[a-z][\w-]+(=.*)?|-j\d+"
_LONE_BAR = "a '|' in the chain has no stage on one side; write it like 'blur | sobel'"


class StageCommand(click.Command):
    """Parses a stage's words as Click does, but also takes the numbers or the formula that stand with no flag.

    It has its own messages about such numbers, since Click's would not help.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(isinstance(each, _Formula) for each in self.params):
            args = self._with_named_formula(ctx, args)
        if not ctx.resilient_parsing:
            self._refuse_slips(ctx, args)
        for each in self.params:
            if isinstance(each, _Numbers) and each.are_left_out(args):
                args = [*[""] * each.nargs, *args]
        if any(isinstance(each, _Numbers) and each.may_be_negative for each in self.params):
            # Click would take -7 for an option. Numbers may have either minus sign.
            args = [re.sub(r"^-(?=[\d.]+(e[-+]?\d+)?$)", "\N{MINUS SIGN}", word) for word in args]
        try:
            return super().parse_args(ctx, args)
        except (click.NoSuchOption, click.BadArgumentUsage, click.MissingParameter) as error:
            numbers = next((each for each in self.params if isinstance(each, _Numbers)), None)
            if numbers and not isinstance(error, click.NoSuchOption):
                raise UsageError(
                    f"{self.name} needs {numbers.metavar} ({numbers.meaning}), and then the inputs"
                ) from None
            if numbers and isinstance(error, click.NoSuchOption) and error.option_name[1:].isdigit():
                remedy = "pad adds pixels, crop removes them" if numbers.noun == "widths" else f"give {numbers.metavar}"
                raise UsageError(f"{self.name}: the {numbers.noun} cannot be negative; {remedy}") from None
            raise

    def _flags(self, ctx: click.Context) -> dict[str, bool]:
        """Gives each name of an option, and whether it stands with no value."""
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        return {flag: each.is_flag for each in options for flag in each.opts}

    def _refuse_slips(self, ctx: click.Context, args: list[str]) -> None:
        """Refuses mistyped options that Click would take for values, as in `-o --resume`, `-output` and `-o=x.png`."""
        is_flag, words = self._flags(ctx), iter(args)
        for word in itertools.takewhile("--".__ne__, words):
            if not is_flag.get(word, True):
                if (value := next(words, "")) in is_flag or re.fullmatch(_OPTION_LIKE, value):
                    raise UsageError(f"{word} needs a value, but {value} follows it; for a file, write ./{value}")
            elif "-o" in is_flag and re.fullmatch(r"(?s)-o([a-z-]+|[a-z-]*=.*)", word):
                raise UsageError(f"{word} is no option; long ones start with two dashes, and -o takes a space")

    def _with_named_formula(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Puts --text= before the first word that is no option, so that a formula may start with a minus sign."""
        is_flag = self._flags(ctx)
        if any(word.partition("=")[0] == "--file" for word in args):
            return args
        index = 0
        while index < len(args) and (args[index] in is_flag or re.fullmatch(_OPTION_LIKE, args[index])):
            index += 1 if is_flag.get(args[index], True) else 2
        before, rest = args[:index], args[index:]
        marks = ["--"] if rest[:1] == ["--"] else []
        rest = rest[len(marks) :]
        return [*before, f"--text={rest[0]}", *marks, *rest[1:]] if rest else args


class _Formula(click.Option):
    """Takes the text of an expression, which stands by itself on the command line. `StageCommand` gives it its flag."""

    def __init__(self, option: Option) -> None:
        super().__init__(["--text", _click_name(option)], hidden=True)

    def get_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["TEXT"]


class _Numbers(click.Argument):
    """Takes the numbers that stand with no flag, such as the widths of `pad`."""

    def __init__(self, option: Option) -> None:
        super().__init__([_click_name(option)], nargs=option.kind.words, metavar=option.kind.metavar)
        self.may_be_negative = option.kind is kinds.ANGLE
        self.noun, self.meaning = option.name, option.help.partition(":")[0].rstrip(".").lower()
        self._left_out_with = option.kind.left_out_with
        if self._left_out_with:  # `StageCommand` puts empty words in their place
            self.callback = lambda context, parameter, words: words if any(words or ()) else None

    def are_left_out(self, args: list[str]) -> bool:
        """Tells whether `args` lack the numbers, and have the option that may take their place."""
        if not self._left_out_with or not any(word.partition("=")[0] == self._left_out_with for word in args):
            return False
        are_numbers = [
            bool(re.fullmatch(r"[\d.]+%?", word)) and not before.startswith("--")
            for before, word in itertools.pairwise(["", *args])
        ]
        return sum(are_numbers) < self.nargs


def _click_name(option: Option) -> str:
    """Gives Click's name for an option. A bare one gets a prefix, since a stage's size is not the input's --size."""
    return f"own_{option.name}" if option.kind.bare else option.name


def completing(kind: kinds.Kind) -> Any:
    """Gives the function by which a shell completes a value of this kind: its choices, and paths if it takes a file."""
    takes_file = kind.is_operand or "PathLike" in kind.python

    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        # Click's script for bash forgets the words that come before a path.
        paths = [CompletionItem(start, type="file")] if takes_file else []
        return paths + [CompletionItem(each) for each in kind.choices if each.startswith(start)]

    return complete


def shown_default(option: Option) -> str:
    """Gives the sentence that ends an option's help: its default, "Required.", or nothing."""
    default = option.default
    if default is REQUIRED:
        return "Required."
    if default is None or default is False:
        return ""
    return f"Default: {default[0] if isinstance(default, tuple) and len(set(default)) == 1 else default}."


def click_parameters(stage: Stage) -> list[click.Parameter]:
    """Gives a stage's options as Click's parameters. Their values stay text, for `make_step` to read."""
    parameters: list[click.Parameter] = []
    for name, option in stage.options.items():
        kind, text = option.kind, f"{option.help} {shown_default(option)}".strip()
        if kind is kinds.FORMULA:
            parameters.append(_Formula(option))
        elif kind.bare:
            parameters.append(_Numbers(option))
        elif not kind.words:
            parameters.append(click.Option([option.flag, name], is_flag=True, help=text))
        else:
            complete = completing(kind)
            parameters.append(
                click.Option(
                    [option.flag, name], metavar=kind.metavar, multiple=kind.repeats, help=text, shell_complete=complete
                )
            )
    return parameters


def step_from_click(stage: Stage, values: Mapping[str, Any], depth: int = 0) -> Step:
    """Makes a step from the values that Click has parsed. `depth` counts the branches that it lies in."""
    given = {name: values[_click_name(each)] for name, each in stage.options.items()}
    for name, option in stage.options.items():
        if not option.kind.bare:
            with naming(f"{stage.name} {option.flag}"):
                refuse_empty(given[name])
    return step_with_branches(stage, {name: value or None for name, value in given.items()}, depth)


def refuse_empty(value: Any) -> None:
    """Refuses an option's value, or one of its repeats, that is empty text, as an unset variable of the shell gives."""
    if "" in (value if isinstance(value, tuple) else (value,)):
        raise UsageError("is empty; check the variable that it comes from")


def step_with_branches(stage: Stage, given: Mapping[str, Any], depth: int = 0) -> Step:
    """Makes a step as `make_step` does, where an operand may be the text of a branch."""
    operands = {name: given.get(name) for name, option in stage.options.items() if option.kind.is_operand}
    branches = {name: _branch(text, depth + 1) for name, text in operands.items() if _is_branch(text)}
    return _counted([make_step(stage, {**given, **branches})])[0]


def refuse_bare_number(stage: Stage, words: Sequence[str]) -> None:
    """Refuses a number that has no flag, as in `blur 2`, and names the option that it was meant for."""
    number = next((word for word in words if re.fullmatch(r"[-+]?[\d.]*\d(x\d+)?", word)), None)
    flag = stage.size_flag or next((word for word in stage.example.split() if word.startswith("--")), None)
    if number and any(option.flag == flag and option.kind.words for option in stage.options.values()):
        raise UsageError(f"{stage.name} takes {number} after an option's name, as in: {stage.name} {flag} {number}")


def _is_branch(value: Any) -> bool:
    """Tells whether an operand is a chain in brackets.

    Numbers in brackets are a matrix, and a file's name may have brackets too.
    """
    found = re.match(r"\s*\(\s*(['\"]|[^\s|()]+)", value) if isinstance(value, str) else None
    if not found or os.path.lexists(value) or found[1].lower().lstrip("+-") in ("nan", "inf"):
        return False
    return (found[1] in "'\"" or names_file(found[1])) and (not names_file(value) or value.rstrip().endswith(")"))


def _branch(text: Any, depth: int) -> Branch:
    """Reads the text of a branch, with its brackets. It may start with `input` or with a file."""
    if depth > limits.NESTED_BRANCHES:
        raise UsageError(f"branches nest past the limit of {limits.NESTED_BRANCHES}; save a result, and name its file")
    characters = iter(_plain(text.strip())[1:])
    inside = _bracketed(characters)[1:-1]
    if rest := "".join(characters):
        raise UsageError(f"{rest.strip()[:60]!r} follows the ')' that ends a branch; check the brackets")
    first, *later = stages = _stage_words(inside)
    is_start = len(first) == 1 and not find_stage(first[0].lower())
    if is_start and first[0].lower() == INPUT:
        return Branch(INPUT, tuple(_steps(later, depth)))
    if is_start and (os.path.lexists(first[0]) or re.search(r"[./\\]", first[0])):
        return Branch(OperandFile(first[0]), tuple(_steps(later, depth)))
    return Branch(None, tuple(_steps(stages, depth)))


def parse_chain(text: str) -> list[Step]:
    """Reads a chain's text as steps.

    Stages stand between `|` or on lines of their own. Quotes and # comments work as in a shell.
    """
    return _steps(_stage_words(text), depth=0)


def _steps(stages: list[list[str]], depth: int) -> list[Step]:
    place = "branch, stage" if depth else "stage"
    return _counted([_parse_stage(words, f"{place} {index}: ", depth) for index, words in enumerate(stages, 1)])


def _counted(steps: list[Step]) -> list[Step]:
    """Gives the same steps, unless they and their branches have more stages than the limit."""
    if (count := sum(step.length for step in steps)) > limits.STAGES:
        raise UsageError(f"a chain may have {limits.STAGES} stages, with those of its branches; this has {count}")
    return steps


def _stage_words(text: str) -> list[list[str]]:
    """Splits a chain's text into the words of each stage."""
    stages: list[list[str]] = [[]]
    needs_stage = False
    for token, is_word in _tokens(text):
        if is_word:
            stages[-1].append(token)
        elif token == "|" and (needs_stage or not stages[0]):
            raise UsageError(_LONE_BAR)
        elif stages[-1]:
            stages.append([])
        needs_stage = not is_word and (needs_stage or token == "|")
    if needs_stage:
        raise UsageError(_LONE_BAR)
    stages = [words for words in stages if words]
    if not 0 < len(stages) <= limits.STAGES:
        raise UsageError(f"a chain needs 1 to {limits.STAGES} stages, like 'blur | sobel'; this has {len(stages)}")
    return stages


def _plain(text: str) -> str:
    """Gives a chain with plain quotes and spaces, and with no colour such as #ff8800 that would start a comment."""
    return re.sub(r"--value +(?=#[0-9a-fA-F]{3,8}\b)", "--value=", text.translate(_PLAIN))


def _tokens(text: str) -> Iterator[tuple[str, bool]]:
    """Yields words with their quotes undone, and separators. Each comes with a flag that is true for a word."""
    text = _plain(text.replace("\r\n", "\n")).replace("\\\n", " ")
    word: str | None = None
    characters = iter(text + "\n")
    for character in characters:
        if character == "#" and word is None:
            character = next(each for each in characters if each == "\n")
        if character in " \t" + _SEPARATORS:
            yield from _ended(word, character)
            word = None
        elif character in "'\"":
            word = (word or "") + _quoted(characters, character)
        elif character == "(" and (word is None or word.endswith("=")):
            word = (word or "") + _bracketed(characters)
        else:
            word = (word or "") + (next(characters) if character == system.ESCAPE else character)
    if word is not None:
        raise UsageError("the chain ends in a backslash; remove it")


def _ended(word: str | None, after: str) -> Iterator[tuple[str, bool]]:
    """Yields the tokens for a word, if there is one, and for the space or separator `after` it."""
    if word is not None:
        if word.endswith(")") and word.count(")") > word.count("(") and not os.path.lexists(word):
            raise UsageError(f"the ')' of {word[-60:]!r} closes no '('; check the brackets")
        yield word, True
    if after in _SEPARATORS:
        yield after, False


def _bracketed(characters: Iterator[str]) -> str:
    """Takes the text as it was typed, from a '(' that has been taken to its ')'."""
    text, depth, quote = ["("], 1, ""
    for character in characters:
        if character == "#" and not quote and text[-1].isspace():
            character = next((each for each in characters if each == "\n"), "\n")
        text.append(character + next(characters, "") if character == system.ESCAPE and quote != "'" else character)
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        depth += 0 if quote else {"(": 1, ")": -1}.get(character, 0)
        if not depth:
            return "".join(text)
    raise UsageError(f"a '(' is not closed in: {''.join(text).strip()[:60]}; end the branch with ')'")


def _quoted(characters: Iterator[str], quote: str) -> str:
    """Takes the text after an opening quote, up to the one that closes it."""
    text = ""
    for character in characters:
        if character == quote:
            return text
        if character == system.ESCAPE and quote == '"':
            character = next(characters)
            text += "" if character in '"\\' else "\\"
        text += character
    raise UsageError(f"a quote is not closed in: {quote}{text.strip()[:60]}")


def _parse_stage(words: list[str], place: str, depth: int) -> Step:
    try:
        stage = stage_named(words[0])
        command = StageCommand(stage.name, params=click_parameters(stage), add_help_option=False)
        try:
            values = command.make_context(stage.name, words[1:]).params
        except click.UsageError as error:
            cause = error.format_message()
            if isinstance(error, click.NoSuchOption) and error.option_name == "--size" and stage.size_flag:
                raise UsageError(f"{stage.name} has no --size; give {stage.size_flag}") from None
            if type(error) is click.UsageError and stage.takes_formula:
                raise UsageError(f"{stage.name} takes its text as one word; put it in quotes") from None
            if type(error) is click.UsageError:  # words were left over
                refuse_bare_number(stage, cause.rpartition("(")[2].rstrip(")").split())
            remedy = "" if "Did you mean" in cause else " Inputs and their options go outside the chain."
            raise UsageError(f"{stage.name}: {cause}{remedy}") from None
        return step_from_click(stage, values, depth)
    except UsageError as error:
        raise UsageError(f"{place}{error}") from None
