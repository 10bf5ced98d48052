"""The commands that look at data: info and compare."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np

from imgpipe import formats, notes
from imgpipe.cli import options
from imgpipe.errors import ImgpipeError, UsageError, describe, naming
from imgpipe.formats.axes import matched
from imgpipe.formats.base import ALL_FRAMES, STDIN, Input, ReadOptions, UnknownFormat, display_name
from imgpipe.graph.types import Narrow, Shape
from imgpipe.jobs.listing import Item, list_inputs
from imgpipe.jobs.outputs import Outputs
from imgpipe.jobs.safety import ids_read
from imgpipe.pipeline.unpacked import pixels_of
from imgpipe.reports.comparison import Region, compare
from imgpipe.reports.inspection import describe_input
from imgpipe.stages import kinds
from imgpipe.storage.atomic import file_id
from imgpipe.storage.boxes import Named, Reader
from imgpipe.system import is_terminal

_JSON = ("--json", kinds.FLAG, "Print JSON.")


def _show_notes(found: list[notes.Note]) -> None:
    for each in found:
        click.echo(f"note: {each.text}", err=True)


def _show(
    facts: dict[str, Any], found: list[notes.Note], lines: Callable[[dict[str, Any]], Iterator[str]], as_json: bool
) -> None:
    if as_json:
        click.echo(json.dumps(facts | {"notes": [each.text for each in found]}))
    else:
        _show_notes(found)
        click.echo("\n".join(lines(facts)))


def info_command(summary: str) -> click.Command:
    def callback(**values: Any) -> int:
        read, status = options.read_options(values), 0
        if not values["inputs"] and is_terminal(0):
            raise UsageError("no input; name a file, as in: imgpipe info photo.png")
        with notes.gathered() as found:
            items = list_inputs(values["inputs"], read).items
        _show_notes(found)
        for item in items:
            try:
                with notes.gathered() as found:
                    facts = {"input": item.path, **_facts(item, read)}
            except (ImgpipeError, OSError) as error:
                click.echo(f"imgpipe: {describe(error)}", err=True)
                status = max(status, getattr(error, "status", 1))
                continue
            _show(facts, found, _info_lines, values["json"])
        return status

    text = f"{summary}\n\nFor a raw file with no --size, list the likely shapes."
    params = [
        options.path_argument("inputs", "[INPUT]...", -1),
        *options.section("Options", [_JSON]),
        *options.section("Input", options.INPUT),
    ]
    return options.Command("info", text, "info dump.bin", callback, params)


def _counted(source: Input) -> Input:
    values = source.values.counted()
    if values.trouble:
        raise values.trouble
    return pixels_of(
        source._replace(values=values, pixel_type=source.type if isinstance(source.type, Narrow) else None)
    )


def _facts(item: Item, read: ReadOptions) -> dict[str, Any]:
    try:
        with naming(display_name(item.path)), item.opened(read) as source:
            formats.note_unused(read, source)
            return describe_input(_counted(source))
    except UnknownFormat:
        if not os.path.isfile(item.path):
            raise
        return formats.likely_readings(item.path)


def _info_lines(facts: dict[str, Any]) -> Iterator[str]:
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
    for name in ("channel_names", "nodata", "metadata"):
        if facts[name] not in (None, []):
            yield f"  {name.replace('_', ' ')}: " + ", ".join(map(str, np.ravel(facts[name])))
    for index, each in enumerate(facts["stats"]):
        summary = (
            f"min {each['min']:.10g}, max {each['max']:.10g}, mean {float(each['mean']):.6g}"
            if each["min"] is not None
            else "no finite value"
        )
        if facts["dtype"].startswith("float"):
            summary += f", NaN {each['nan']}, infinite {each['inf']}"
        yield f"  channel {index}: {summary}"


def compare_command(summary: str) -> click.Command:
    def callback(**values: Any) -> int:
        paths, diff, tolerance = values["files"], values["diff"], values["tolerance"] or 0
        if tolerance < 0 or paths == (STDIN, STDIN):
            raise UsageError("--tolerance cannot be negative" if tolerance < 0 else "only one of A and B can be stdin")
        if diff and file_id(diff) in ids_read([*paths, *filter(None, [values["mask"]])]):
            raise UsageError(f"--diff {diff} is also an input; choose another name")
        read = options.read_options(values)
        with notes.gathered() as found, Outputs() as outputs:
            a, b = matched(*_open_pair(outputs, paths, read))
            formats.note_unused(read, a, b.used)
            picture = np.zeros((*a.values.shape[3:], 3), np.uint8) if diff else None
            region = Region(values["box"], values["mask"] and _open_mask(outputs, values["mask"], a))
            facts = compare(a.values, b.values, tolerance, picture, a.pixel_type or b.pixel_type or a.type, region)
            if picture is not None:
                outputs.add_picture(diff, picture)
                outputs.publish()
        if not values["quiet"]:
            _show(facts, found, _comparison_lines, values["json"])
        return 0 if facts["equal"] else 1

    text = (
        f"{summary}\n\n"
        "The status is 0 if they are equal, 1 if they differ and 2 for "
        "trouble. With no --size, a raw file is read with the shape and type of the other file."
    )
    own = [
        ("--tolerance", kinds.NUMBER, "Count only differences larger than this. Default: 0."),
        ("--box", kinds.BOX._replace(metavar="X,Y,W,H", words=1), "Compare only inside this box."),
        ("--mask", options.PATH, "Compare only where this image is not 0."),
        ("--diff", options.PICTURE, "Draw the differing pixels in red."),
        _JSON,
        ("-q --quiet", kinds.FLAG, "Print nothing; only give the status."),
    ]
    params = [
        options.path_argument("files", "A B", 2),
        *options.section("Options", own),
        *options.section("Input", options.INPUT),
    ]
    return options.Command("compare", text, "compare golden.npy dump.bin --diff diff.png", callback, params)


def _opened(stack: contextlib.ExitStack, path: str, read: ReadOptions) -> Input:
    with naming(display_name(path)):
        source = _counted(stack.enter_context(formats.open_input(path, read)))
    return source._replace(values=Named(source.values, display_name(path)))


def _open_mask(stack: contextlib.ExitStack, path: str, like: Input) -> Reader:
    """A raw mask has a byte for each pixel."""
    try:
        return _opened(stack, path, ReadOptions()).values
    except UnknownFormat:
        return _opened(stack, path, ReadOptions((like.shape.width, like.shape.height))).values


def _open_pair(stack: contextlib.ExitStack, paths: tuple[str, str], read: ReadOptions) -> tuple[Input, Input]:
    opened = functools.partial(_opened, stack)

    def like(other: Input) -> ReadOptions:
        shape, given = other.values.shape, read
        return given._replace(
            size=(shape.width, shape.height),
            dtype=given.dtype or other.type,
            channels=given.channels or shape.channels,
            layout=given.layout or ("chw" if "chw" in other.layout else None),
            frames=ALL_FRAMES if given.frames is None and shape.frames > 1 else given.frames,
        )

    # A pipe can be tried only once, so it goes second, when its shape is known.
    for first, second in sorted([(0, 1), (1, 0)], key=lambda order: not os.path.isfile(paths[order[0]])):
        try:
            known = opened(paths[first], read)
        except UnknownFormat:
            if second == 0 or not os.path.isfile(paths[second]):
                raise
            continue
        try:
            other = opened(paths[second], read if os.path.isfile(paths[second]) or read.size else like(known))
        except UnknownFormat:
            other = opened(paths[second], like(known))
        return (known, other) if first == 0 else (other, known)
    raise AssertionError("the second order returns or raises")


def _comparison_lines(facts: dict[str, Any]) -> Iterator[str]:
    beyond = f" by more than {facts['tolerance']}" if facts["tolerance"] else ""
    psnr = f"PSNR {float(facts['psnr']):.2f} dB"
    if facts["equal"]:
        yield f"equal: none of {facts['values']} values differs{beyond}" + (
            "" if facts["psnr"] == "inf" else f"; {psnr}"
        )
        return
    yield (
        f"{facts['differing']} of {facts['values']} values differ{beyond} "
        f"({facts['differing'] / facts['values']:.3%}); {psnr}"
    )
    for name in ("first", "worst"):
        yield f"{name}: " + "frame {frame}, x {x}, y {y}, channel {channel}: {a} against {b}".format_map(facts[name])
    if facts["hint"]:
        yield f"hint: {facts['hint']}"
