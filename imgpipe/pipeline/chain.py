"""Reads stages written as on the command line: `blur --sigma 1 | sobel --magnitude`."""

import re
from collections.abc import Mapping
from typing import Any

import click

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.pipeline.steps import Step, make_step, stage_named
from imgpipe.stages import kinds
from imgpipe.stages.declare import REQUIRED, Option, Stage


class StageCommand(click.Command):
    """Click takes a negative width for an unknown option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name[1:].isdigit() and any(parameter.name == "widths" for parameter in self.params):
                raise UsageError(
                    f"{self.name}: widths cannot be negative; pad adds pixels, crop removes them"
                ) from None
            raise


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
        if kind is kinds.WIDTHS:
            parameters.append(click.Argument([name], nargs=4, metavar=kind.metavar))
        elif kind is kinds.FLAG:
            parameters.append(click.Option([option.flag, name], is_flag=True, help=text))
        else:
            several = kind in (kinds.KERNELS, kinds.TAP_ROWS)
            complete = completing(kind.choices)
            parameters.append(
                click.Option(
                    [option.flag, name], metavar=kind.metavar, multiple=several, help=text, shell_complete=complete
                )
            )
    return parameters


def step_from_click(stage: Stage, values: Mapping[str, Any]) -> Step:
    return make_step(stage, {name: values[name] or None for name in stage.options})


def parse_chain(text: str) -> list[Step]:
    """Stages stand between `|` or on lines of their own. Quotes and # comments work as in a shell."""
    import shlex

    groups: list[list[str]] = [[]]
    text = text.translate(str.maketrans("\u2018\u2019\u201c\u201d\u00a0\r", "''\"\" \n")).replace("\\\n", " ")
    for piece in re.findall(r"""(?:"[^"]*"|'[^']*'|\\.|[^|\n#]|(?<=\S)#)+|#[^\n]*|[|\n]""", text):
        if piece in "|\n":
            groups.append([piece])
        elif not piece.startswith("#"):
            try:
                groups[-1] += shlex.split(piece)
            except ValueError:
                raise UsageError(f"a quote is not closed in: {piece.strip()[:60]}") from None
    if re.search(r"^\s*\||\|\s*(\||$)", "".join(word if word in "|\n" else "x" for group in groups for word in group)):
        raise UsageError("a '|' in the chain has no stage on one side; write it like 'blur | sobel'")
    stages = [words for group in groups if (words := group[1:] if group[:1] in (["|"], ["\n"]) else group)]
    if not 0 < len(stages) <= limits.STAGES:
        raise UsageError(f"a chain needs 1 to {limits.STAGES} stages, like 'blur | sobel'; this has {len(stages)}")
    return [_parse_stage(words, f"stage {index}: ") for index, words in enumerate(stages, 1)]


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
