"""Reads stages written as on the command line: `blur --sigma 1 | sobel --magnitude`."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.pipeline.steps import Step, make_step, stage_named
from imgpipe.stages.declare import REQUIRED, Option, Stage

_SEPARATORS = "|\n"
# What word processors make of quotes and spaces.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\r", "''\"\" \n")
_LONE_BAR = "a '|' in the chain has no stage on one side; write it like 'blur | sobel'"


class StageCommand(click.Command):
    """Click's messages about numbers that stand by themselves would not help."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except (click.NoSuchOption, click.BadArgumentUsage, click.MissingParameter) as error:
            numbers = next((each for each in self.params if isinstance(each, _Numbers)), None)
            if numbers and not isinstance(error, click.NoSuchOption):
                raise UsageError(
                    f"{self.name} needs {numbers.metavar} ({numbers.meaning}), and then the inputs"
                ) from None
            if numbers and isinstance(error, click.NoSuchOption) and error.option_name[1:].isdigit():
                raise UsageError(
                    f"{self.name}: widths cannot be negative; pad adds pixels, crop removes them"
                ) from None
            raise


class _Numbers(click.Argument):
    def __init__(self, option: Option) -> None:
        super().__init__([option.name], nargs=option.kind.words, metavar=option.kind.metavar)
        self.meaning = option.help.rstrip(".").lower()


def completing(choices: tuple[str, ...]) -> Any:
    return (lambda context, parameter, start: [each for each in choices if each.startswith(start)]) if choices else None


def shown_default(option: Option) -> str:
    default = option.default
    if default is REQUIRED:
        return "Required."
    if default is None or default is False:
        return ""
    return f"Default: {default[0] if isinstance(default, tuple) and len(set(default)) == 1 else default}."


def click_parameters(stage: Stage) -> list[click.Parameter]:
    """Values stay text, for `make_step` to read."""
    parameters: list[click.Parameter] = []
    for name, option in stage.options.items():
        kind, text = option.kind, f"{option.help} {shown_default(option)}".strip()
        if kind.words > 1:
            parameters.append(_Numbers(option))
        elif not kind.words:
            parameters.append(click.Option([option.flag, name], is_flag=True, help=text))
        else:
            complete = completing(kind.choices)
            parameters.append(
                click.Option(
                    [option.flag, name], metavar=kind.metavar, multiple=kind.repeats, help=text, shell_complete=complete
                )
            )
    return parameters


def step_from_click(stage: Stage, values: Mapping[str, Any]) -> Step:
    return make_step(stage, {name: values[name] or None for name in stage.options})


def parse_chain(text: str) -> list[Step]:
    """Stages stand between `|` or on lines of their own. Quotes and # comments work as in a shell."""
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
    return [_parse_stage(words, f"stage {index}: ") for index, words in enumerate(stages, 1)]


def _tokens(text: str) -> Iterator[tuple[str, bool]]:
    """Words with their quotes undone, and separators. The flag is true for a word."""
    text = text.replace("\r\n", "\n").translate(_PLAIN).replace("\\\n", " ")
    word: str | None = None
    characters = iter(text + "\n")
    for character in characters:
        if character == "#" and word is None:
            character = next(each for each in characters if each == "\n")
        if character in " \t" + _SEPARATORS:
            yield from [] if word is None else [(word, True)]
            yield from [(character, False)] if character in _SEPARATORS else []
            word = None
        elif character in "'\"":
            word = (word or "") + _quoted(characters, character)
        else:
            word = (word or "") + (next(characters) if character == "\\" else character)
    if word is not None:
        raise UsageError("the chain ends in a backslash; remove it")


def _quoted(characters: Iterator[str], quote: str) -> str:
    text = ""
    for character in characters:
        if character == quote:
            return text
        if character == "\\" and quote == '"':
            character = next(characters)
            text += "" if character in '"\\' else "\\"
        text += character
    raise UsageError(f"a quote is not closed in: {quote}{text.strip()[:60]}")


def _parse_stage(words: list[str], place: str) -> Step:
    try:
        stage = stage_named(words[0])
        command = StageCommand(stage.name, params=click_parameters(stage), add_help_option=False)
        try:
            values = command.make_context(stage.name, words[1:]).params
        except click.UsageError as error:
            cause = error.format_message()
            remedy = "" if "Did you mean" in cause else " Inputs and their options go outside the chain."
            raise UsageError(f"{stage.name}: {cause}{remedy}") from None
        return step_from_click(stage, values)
    except UsageError as error:
        raise UsageError(f"{place}{error}") from None
