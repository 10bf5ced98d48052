"""Defines `info`, the command that describes inputs."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from imgpipe import formats
from imgpipe.cli import options
from imgpipe.formats.shared.base import STDIN, ReadOptions, UnknownFormat, display_name
from imgpipe.graph.types import Shape
from imgpipe.jobs.listing import Item, list_inputs
from imgpipe.machine.system import is_terminal
from imgpipe.machine.tasks import core_count
from imgpipe.messages import notes
from imgpipe.messages.errors import ImgpipeError, UsageError, describe, naming
from imgpipe.reports.inspection import counted_pixels, describe_input
from imgpipe.reports.spreading import in_order
from imgpipe.toolkit import kinds

_OWN = [
    ("--quick", kinds.FLAG, "Read only headers, and leave out the statistics."),
    ("-r --recursive", kinds.FLAG, "Search subfolders too."),
    *options.shared("-j --jobs"),
    ("--json", kinds.FLAG, "Print JSON."),
]
# Starting a worker takes about as long as reading this many headers.
_HEADERS_A_WORKER = 100


def info_command(summary: str) -> click.Command:
    text = f"{summary}\n\nFor a raw file with no --size, list the likely shapes."
    params = [
        options.path_argument("inputs", "[INPUT]...", -1),
        *options.section("Options", _OWN),
        *options.section("Input", options.INPUT),
    ]
    return options.Command("info", text, "info dump.bin", _run, params)


def _run(**values: Any) -> int:
    read, is_quick, status = options.read_options(values), values["quick"], 0
    if not values["inputs"] and is_terminal(0):
        raise UsageError("no input; name a file, as in: imgpipe info photo.png")
    with notes.gathered() as found:
        items = list_inputs(values["inputs"], read, recursive=values["recursive"]).items
    _show_notes(found)

    def described(item: Item, threads: int) -> tuple[dict[str, Any] | Exception, list[notes.Note]]:
        try:
            with notes.gathered() as found:
                return {"input": item.path, **_facts(item, read, is_quick=is_quick)}, found
        except (ImgpipeError, OSError) as error:
            return error, []

    worth_starting = len(items) // _HEADERS_A_WORKER if is_quick else len(items)
    cores = 1 if Item(STDIN) in items else min(values["jobs"] or core_count(), max(worth_starting, 1))
    with contextlib.closing(in_order(described, items, cores)) as reports:
        for facts, found in reports:
            if isinstance(facts, Exception):
                click.echo(f"imgpipe: {describe(facts)}", err=True)
                status = max(status, getattr(facts, "status", 1))
            elif values["json"]:
                click.echo(json.dumps(facts | {"notes": [each.text for each in found]}))
            else:
                _show_notes(found)
                click.echo("\n".join(_info_lines(facts)))
    return status


def _show_notes(found: list[notes.Note]) -> None:
    for each in found:
        click.echo(f"note: {each.text}", err=True)


def _facts(item: Item, read: ReadOptions, *, is_quick: bool) -> dict[str, Any]:
    """Gives the facts of one input, or the likely shapes of a raw file whose size nobody gave."""
    try:
        with naming(display_name(item.path)), item.opened(read._replace(headers_only=is_quick)) as source:
            formats.note_unused(read, source)
            return describe_input(counted_pixels(source), with_statistics=not is_quick)
    except UnknownFormat:
        if not os.path.isfile(item.path):
            raise
        return formats.likely_readings(item.path)


def _info_lines(facts: dict[str, Any]) -> Iterator[str]:
    """Puts the facts of one input into words."""
    name = display_name(facts["input"])
    if "likely" in facts:
        yield f"{name}: raw, {facts['bytes']} bytes; likely shapes, best first:"
        for each in facts["likely"]:
            yield "  --size {width}x{height} --dtype {dtype} --channels {channels}".format_map(each)
        yield f"  --size {facts['bytes']} (a signal); a header or several frames allow others"
        return
    shape = Shape(facts["frames"], 1, facts["channels"], facts["height"], facts["width"])
    marks = (", with alpha" if facts["alpha"] else "") + (", classes" if facts["classes"] else "")
    yield f"{name}: {facts['format']}, {shape}, {facts['dtype']}{marks}"
    if facts["axes"]:
        yield "  axes: " + ", ".join(f"{name.upper()} {size}" for name, size in facts["axes"].items())
    if facts["steps"]:
        yield "  pixel size: " + ", ".join(
            f"{axis} {each['size']:.6g} {each['unit']}" for axis, each in facts["steps"].items()
        )
    if facts["dpi"]:
        yield f"  resolution: {' x '.join(dict.fromkeys(f'{round(each, 1):g}' for each in facts['dpi']))} dpi"
    for name in ("channel_names", "nodata", "metadata"):
        if facts[name] not in (None, []):
            yield f"  {name.replace('_', ' ')}: " + ", ".join(map(str, np.ravel(facts[name])))
    for index, each in enumerate(facts.get("stats", ())):
        summary = (
            f"min {each['min']:.10g}, max {each['max']:.10g}, mean {float(each['mean']):.6g}"
            if each["min"] is not None
            else "no finite value"
        )
        if facts["dtype"].startswith("float"):
            summary += f", NaN {each['nan']}, infinite {each['inf']}"
        yield f"  channel {index}: {summary}"
