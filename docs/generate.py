"""Writes what follows from declarations and benchmark results: python -m docs.generate"""

import re
from collections.abc import Iterator
from pathlib import Path

import click

import imgpipe
from benchmarks import tables
from imgpipe.cli import main_command, options
from imgpipe.cli.filters import stage_example
from imgpipe.pipeline.chain import shown_default
from imgpipe.stages import all_stages, families
from imgpipe.toolkit.declare import REQUIRED, Stage

ROOT = Path(__file__).parent.parent
NOTICE = "Made by `make docs` from the declarations in the source."

STUB_HEAD = f"""# {NOTICE}
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from numpy.typing import ArrayLike, DTypeLike

from imgpipe.api import Pipeline as Pipeline
from imgpipe.messages.errors import DeviceError as DeviceError
from imgpipe.messages.errors import ImgpipeError as ImgpipeError

__version__: str
"""
BRANCHES = """An operand in round brackets that starts with a stage is a **branch**: a chain on this stage's input.
It may instead start with `input`, the whole chain's own input, or with a file. `(1,2,3)` is a matrix.
Only `overlay` uses a branch's alpha.

    imgpipe sub --with '(blur --sigma 20)' cells.tif -o flat.tif
    imgpipe run 'blur --sigma 1 | sub --with (input | blur --sigma 2)' photo.png --out-dtype float32 -o dog.npy
"""
CALL_PARAMETERS = (
    "layout: str | None = ...",
    "out: Any = ...",
    "device: str | None = ...",
    "out_dtype: DTypeLike | None = ...",
    "memory: str | int | None = ...",
)


def table(rows: list[tuple[str, str]]) -> str:
    return tables.markdown(["Option", "Meaning"], [(f"`{flag.strip()}`", text) for flag, text in rows])


def stage_entry(stage: Stage) -> Iterator[str]:
    yield f"### {stage.name}\n\n{stage.doc}\n\n    imgpipe {stage_example(stage)}\n"
    rows = [
        (
            each.kind.metavar if each.kind.bare else f"{each.flag} {each.kind.metavar}",
            f"{each.help} {shown_default(each)}".strip(),
        )
        for each in stage.options.values()
        if each.name != "alpha" or stage.alpha != "keep"
    ]
    yield table(rows) if rows else ""


def command_entry(command: click.Command) -> Iterator[str]:
    yield f"### {command.name}\n\n{command.help}\n\n    imgpipe {command.example}\n"
    own = [each for each in command.params if getattr(each, "section", "") == "Options"]
    yield table([each.get_help_record(click.Context(command)) for each in own]) if own else ""


def reference() -> Iterator[str]:
    yield f"# Reference\n\n{NOTICE}\n"
    yield "    imgpipe STAGE [its options] [INPUT...] [-o OUT]\n"
    yield "An input is a file, a folder, or `-`; with none, it is stdin. Data goes to stdout, and messages to stderr."
    yield "The exit status is 0 when done, 1 if an input or output failed, 2 for wrong usage and 130 if interrupted.\n"
    yield "## Stages\n\nEach is a command, a word in `run`, and a [Python function](python.md)."
    yield "All take [`--alpha`](values.md#alpha), which defaults to `keep` unless listed.\n"
    yield "![Each stage on the sample scene](gallery.png)\n"
    links = {
        family: ", ".join(f"[{each.name}](#{each.name})" for each in stages) for family, stages in families().items()
    }
    yield tables.markdown(["Family", "Stages"], links.items())
    yield BRANCHES
    for family, stages in families().items():
        yield f"## {family}\n"
        yield from (line for stage in stages for line in stage_entry(stage))
    yield "## Other commands\n"
    commands = main_command()
    context = click.Context(commands)
    for name in commands.list_commands(context)[len(all_stages()) :]:
        yield from command_entry(commands.get_command(context, name))
    yield (
        "## Shared options\n\n"
        "Stages, `run` and `convert` take all of these; `info` and `compare` take those for input. "
        "`--help-all` shows them.\n"
    )
    for title, rows in options.SECTIONS.items():
        yield f"### {title}\n\n" + table(
            [(f"{flags.replace(' ', ', ')} {kind.metavar}", text) for flags, kind, text in rows]
        )
    environment = [
        ("IMGPIPE_DEVICE", "The default for `--device`, and for `device=` with arrays on the host."),
        ("IMGPIPE_CPU", "`baseline` or `avx2` uses an older instruction set than the processor's best."),
        ("IMGPIPE_TENSOR_CORES", "`0` runs the kernels of cards that have no tensor cores."),
        ("CUPY_CACHE_DIR", "Where compiled kernels are kept. Default: `~/.cupy/kernel_cache`."),
        (
            "TMPDIR",
            "Where values wait that do not fit `--memory`, and past 64 MiB a pipe's frames.",
        ),
    ]
    yield "## Environment\n\n" + table(environment).replace("| Option |", "| Variable |")


def stub() -> Iterator[str]:
    yield STUB_HEAD
    for name, stage in sorted(all_stages().items()):
        typed = {
            each.python_name: each.kind.python.replace("'", '"')
            + " | None" * (each.default is None)
            + " = ..." * (each.default is not REQUIRED)
            for each in stage.options.values()
        }
        first = [each.python_name for each in stage.options.values() if each.positional]
        parameters = [
            "image: Any",
            *(f"{key}: {typed.pop(key)}" for key in first),
            "*",
            *(f"{key}: {text}" for key, text in typed.items()),
        ]
        yield "\n".join([f"def {name}(", *(f"    {each}," for each in (*parameters, *CALL_PARAMETERS)), ") -> Any:"])
        yield f'    """{getattr(imgpipe, name).__doc__.splitlines()[0]}"""\n'


def with_tables(page: Path) -> str:
    marked = r"(?s)(<!-- (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(marked, lambda found: found[1] + getattr(tables, found[2])() + found[3], page.read_text("utf-8"))


def generated() -> dict[Path, str]:
    return {
        ROOT / "docs" / "reference.md": re.sub(r"\n{3,}", "\n\n", "\n".join(reference())),
        ROOT / "imgpipe" / "__init__.pyi": "\n".join(stub()),
        **{ROOT / page: with_tables(ROOT / page) for page in ("README.md", "benchmarks/README.md")},
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
