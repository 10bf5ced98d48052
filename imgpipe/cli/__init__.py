"""Runs the command line. Commands are built when they are asked for, since each call needs only one."""

import contextlib
import os
import re
import sys
import time
import warnings
from importlib import import_module

import click

import imgpipe
from imgpipe.cli.help_option import HELP
from imgpipe.cli.terminal import escaping_all_text
from imgpipe.machine.system import has_stray_quote, quoted
from imgpipe.messages.errors import describe, with_advice
from imgpipe.run.timings import BEGAN
from imgpipe.stages import all_stages, families, find_stage

# The module that builds each command that is no stage, and the first line of its help.
_OTHER_COMMANDS = {
    "run": ("filters", "Run a chain of stages in one pass."),
    "convert": ("filters", "Write the same pixels in another format."),
    "info": ("inspection", "Show shape, type, metadata, and each channel's range, mean and NaN count."),
    "compare": ("comparing", "Compare two images of any formats, or two folders of them, value by value."),
    "devices": ("machine", "Say which devices are usable, and why not."),
    "warm": ("machine", "Run a command whose imgpipe calls skip their start-up."),
}


class _Commands(click.Group):
    """Finds each command by its name, and lists them all in the help."""

    def get_help_option(self, ctx: click.Context) -> click.Option:
        return HELP

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            if not (name := next((word for word in args if word in self.list_commands(ctx)), None)):
                raise
            flag = error.option_name
            raise click.UsageError(f"put {flag} after the command, as in: imgpipe {name} {flag} ...") from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*sorted(all_stages()), *_OTHER_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.lower()
        if name in _OTHER_COMMANDS:
            module, summary = _OTHER_COMMANDS[name]
            command: click.Command = getattr(import_module(f"imgpipe.cli.{module}"), f"{name}_command")(summary)
            return command
        if stage := find_stage(name):
            from imgpipe.cli.filters import stage_command

            return stage_command(stage)
        if ctx.resilient_parsing:
            return None
        if re.search(r"[|\s]", cmd_name.strip()):
            raise click.UsageError(f"a chain goes after run, as in: imgpipe run {quoted(cmd_name)} INPUT -o OUT")
        from imgpipe.pipeline.synonyms import suggest_stage

        raise click.UsageError(f"unknown command {cmd_name!r}; {suggest_stage(cmd_name, self.list_commands(ctx))}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {family: {stage.name: stage.doc for stage in stages} for family, stages in families().items()}
        sections["Other commands"] = {name: summary for name, (_, summary) in _OTHER_COMMANDS.items()}
        for title, texts in sections.items():
            rows = [(name, click.Command(name, help=text).get_short_help_str(90)) for name, text in texts.items()]
            with formatter.section(title):
                formatter.write_dl(rows)


def _show_version(context: click.Context, parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(f"imgpipe {imgpipe.__version__}")
        context.exit()


def main_command() -> click.Group:
    """Builds the `imgpipe` command, of which all others are subcommands."""
    version = click.Option(
        ["--version"],
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_show_version,
        help="Show the version and exit.",
    )
    return _Commands(
        "imgpipe",
        help="Filter images exactly, on the GPU or the CPU.",
        epilog=(
            "\b\nExamples:\n  imgpipe sobel in.bin --size 390x390 -o out/\n"
            "  imgpipe run 'blur --sigma 1 | sobel --magnitude' photos/ -o edges/"
        ),
        params=[version],
        context_settings={"max_content_width": 110},
    )


def _check_quotes(arguments: list[str]) -> None:
    """Refuses an argument in single quotes that Windows' cmd has passed on as they are."""
    if stray := next(filter(has_stray_quote, arguments), None):
        raise click.UsageError(f'{stray} starts with a single quote, which cmd does not know; write "double quotes"')


def run(arguments: list[str], began: float | None = None) -> int:
    """Runs one command, and gives its exit status with all output flushed. --timings counts from `began`."""
    if completion := os.environ.get("_IMGPIPE_COMPLETE"):
        from click.shell_completion import shell_complete

        return shell_complete(main_command(), {}, "imgpipe", "_IMGPIPE_COMPLETE", completion)
    with escaping_all_text():
        return _run_command(arguments, began or time.perf_counter())


def _run_command(arguments: list[str], began: float) -> int:
    """Runs one command, and turns whatever it raises into a message and an exit status."""
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    trouble = 2 if arguments[:1] == ["compare"] else 1
    message = None
    warnings.filterwarnings("ignore", module="PIL")  # it remarks on metadata that is not used
    status: int
    try:
        _check_quotes(arguments)
        command = main_command()
        # Without `color`, Click would drop some escape codes from a name before they could be spelled out.
        with command.make_context("imgpipe", list(arguments), obj=run, color=True) as context:
            context.meta[BEGAN] = began
            status = command.invoke(context) or 0
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        status = done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        status = 2
    except click.UsageError as error:
        status = 2
        message = error.format_message() + (f" (see {error.ctx.command_path} --help)" if error.ctx else "")
    except KeyboardInterrupt as error:
        status, message = 130, with_advice("interrupted", error)
    except BrokenPipeError:  # the reader has what it wants, as with head
        status = trouble
    except Exception as error:
        status, message = max(getattr(error, "status", 1), trouble), describe(error)
    with contextlib.suppress(OSError):
        if message:
            click.echo(f"imgpipe: {message}", err=True, color=True)
        sys.stderr.flush()
        sys.stdout.flush()
    return status
