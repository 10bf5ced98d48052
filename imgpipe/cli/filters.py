"""Defines the commands that filter: one for each stage, `run` and `convert`."""

import os
import re
from typing import Any

import click

from imgpipe.cli import options
from imgpipe.cli.running import run_job
from imgpipe.messages.errors import UsageError, naming
from imgpipe.pipeline.chain import click_parameters, parse_chain, refuse_bare_number, step_from_click
from imgpipe.stages import find_stage
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import Stage

_CHAIN_BYTES = 1 << 24
_QUOTING = "put the whole chain in quotes, as in: imgpipe run 'blur --sigma 2 | sobel' photo.png -o out/"
# A stage's own --alpha has more choices, so this one goes by another name inside.
_ALPHA = (
    "--alpha input_alpha",
    kinds.choice("keep", "drop"),
    "Whether the input keeps its alpha channel. Default: keep.",
)


def stage_example(stage: Stage) -> str:
    """Gives the example in a stage's help, without the leading `imgpipe`."""
    output = "" if stage.prints else "-o out/"
    return " ".join(filter(None, (stage.name, stage.example, stage.example_input, output)))


def stage_command(stage: Stage) -> click.Command:
    def callback(**values: Any) -> int:
        refuse_bare_number(stage, [path for path in values["inputs"] if not os.path.lexists(path)])
        return run_job([step_from_click(stage, values)], values["inputs"], values)

    return options.Command(
        stage.name, stage.doc, stage_example(stage), callback, click_parameters(stage) + options.job_parameters()
    )


class _RunCommand(options.Command):
    """Parses the words of `run`, and knows a stage's option that stands outside the chain's quotes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            stages = filter(None, (find_stage(word.lower()) for each in args for word in re.findall(r"\w+", each)))
            if any(option.flag == error.option_name for stage in stages for option in stage.options.values()):
                raise UsageError(f"{error.option_name} is a stage's option; {_QUOTING}") from None
            raise


def run_command(summary: str) -> click.Command:
    def callback(**values: Any) -> int:
        inputs = values["inputs"]
        if values["file"] is None:
            if not inputs:
                raise UsageError("run needs a chain, as in: imgpipe run 'blur | sobel' photo.png -o out/")
            if len(inputs) > 1 and re.fullmatch(r"[\d.x%]+", inputs[1]) and not os.path.lexists(inputs[1]):
                raise UsageError(f"{inputs[1]} is no file; if it is for {inputs[0]}, {_QUOTING}")
            return run_job(parse_chain(inputs[0]), inputs[1:], values)
        with naming(values["file"]), open(values["file"], encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_CHAIN_BYTES + 1)
            if "\0" in text or len(text) > _CHAIN_BYTES:
                raise UsageError("is binary, UTF-16 or over 16 MB; save one stage a line as UTF-8 text")
            steps = parse_chain(text)
        return run_job(steps, inputs, values)

    text = (
        f"{summary}\n\nWrite each stage as its command, with | between them. "
        "Values keep their sign and fraction from stage to stage."
    )
    _, *shared = options.job_parameters()
    own = options.section(
        "Options", [("--file", options.PATH, "Read the chain from this file, one stage a line."), _ALPHA]
    )
    params = [options.path_argument("inputs", "CHAIN [INPUT]...", -1), *own, *shared]
    return _RunCommand("run", text, "run 'blur --sigma 1 | sobel --magnitude' photos/ -o edges/", callback, params)


def convert_command(summary: str) -> click.Command:
    def callback(**values: Any) -> int:
        return run_job([], values["inputs"], values)

    return options.Command(
        "convert",
        summary,
        "convert dump.bin --size 640x480 --dtype uint16 -o dump.png",
        callback,
        [*options.section("Options", [_ALPHA]), *options.job_parameters()],
    )
