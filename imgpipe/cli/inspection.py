"""The commands that look at data: info and compare."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from imgpipe.cli import options
from imgpipe.errors import ImgpipeError, UsageError, describe, naming
from imgpipe.graph.types import Shape
from imgpipe.io import formats
from imgpipe.io.atomic import write_file
from imgpipe.io.inputs import STDIN, Input, ReadOptions, UnknownFormat, display_name, open_input
from imgpipe.io.outputs import file_id
from imgpipe.io.raw import ALL_FRAMES
from imgpipe.jobs.comparison import compare
from imgpipe.jobs.inspection import describe_input, likely_shapes
from imgpipe.jobs.listing import list_inputs
from imgpipe.stages import kinds

_JSON = ("--json", kinds.FLAG, "Print JSON.")


def info_command() -> click.Command:
    def callback(**values: Any) -> int:
        read, status = options.read_options(values), 0
        if not values["inputs"] and os.isatty(0):
            raise UsageError("no input; name a file, as in: imgpipe info photo.png")
        for item in list_inputs(values["inputs"], None, False, read.raw.size is not None, None).items:
            try:
                facts = {"input": item.path, **_facts(item.path, read)}
            except (ImgpipeError, OSError) as error:
                click.echo(f"imgpipe: {describe(error)}", err=True)
                status = max(status, getattr(error, "status", 1))
                continue
            click.echo(json.dumps(facts) if values["json"] else "\n".join(_info_lines(facts)))
        return status

    text = (
        "Show shape, type, and each channel's range, mean and NaN count.\n\n"
        "For a raw file with no --size, list the likely shapes."
    )
    params = [
        options.path_argument("inputs", "[INPUT]...", -1),
        *options.section("Options", [_JSON]),
        *options.section("Input", options.INPUT),
    ]
    return options.Command("info", text, "info dump.bin", callback, params)


def _facts(path: str, read: ReadOptions) -> dict[str, Any]:
    try:
        with naming(display_name(path)), open_input(path, read) as source:
            return describe_input(source)
    except UnknownFormat:
        if not os.path.isfile(path):
            raise
        return {"format": "raw", "bytes": os.path.getsize(path), "likely": likely_shapes(path)}


def _info_lines(facts: dict[str, Any]) -> Iterator[str]:
    name = display_name(facts["input"])
    if "likely" in facts:
        yield f"{name}: raw, {facts['bytes']} bytes; likely shapes, best first:"
        for each in facts["likely"]:
            yield "  --size {width}x{height} --dtype {dtype} --channels {channels}".format_map(each)
        yield f"  --size {facts['bytes']} (a signal); a header or several frames allow others"
        return
    shape = Shape(facts["frames"], 1, facts["channels"], facts["height"], facts["width"])
    yield f"{name}: {facts['format']}, {shape}, {facts['dtype']}" + ", with alpha" * facts["alpha"]
    for index, each in enumerate(facts["stats"]):
        summary = (
            f"min {each['min']:.10g}, max {each['max']:.10g}, mean {float(each['mean']):.6g}"
            if each["min"] is not None
            else "no finite value"
        )
        yield f"  channel {index}: {summary}" + f", NaN {each['nan']}, infinite {each['inf']}" * facts[
            "dtype"
        ].startswith("float")


def compare_command() -> click.Command:
    def callback(**values: Any) -> int:
        paths, diff, tolerance = values["files"], values["diff"], values["tolerance"] or 0
        if tolerance < 0 or paths == (STDIN, STDIN):
            raise UsageError("--tolerance cannot be negative" if tolerance < 0 else "only one of A and B can be stdin")
        if diff and os.path.exists(diff) and file_id(diff) in map(file_id, paths):
            raise UsageError(f"--diff {diff} is also an input; choose another name")
        with contextlib.ExitStack() as stack:
            a, b = _open_pair(stack, paths, options.read_options(values))
            picture = np.zeros((a.shape.height, a.shape.width, 3), np.uint8) if diff else None
            facts = compare(a, b, tolerance, picture)
        if picture is not None:
            from imgpipe.io.pictures import Picture
            from imgpipe.io.pictures.write import encode_picture

            write_file(diff, encode_picture(formats.extension(diff), Picture(picture[None], False, {}), None, None))
        if not values["quiet"]:
            click.echo(json.dumps(facts) if values["json"] else "\n".join(_comparison_lines(facts)))
        return int(not facts["equal"])

    text = (
        "Compare two images of any formats, value by value.\n\n"
        "The status is 0 if they are equal, 1 if they differ and 2 for "
        "trouble. With no --size, a raw file is read with the shape and type of the other file."
    )
    own = [
        ("--tolerance", kinds.NUMBER, "Count only differences larger than this. Default: 0."),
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


def _open_pair(stack: contextlib.ExitStack, paths: tuple[str, str], read: ReadOptions) -> tuple[Input, Input]:
    def opened(path: str, given: ReadOptions) -> Input:
        with naming(display_name(path)):
            return stack.enter_context(open_input(path, given))

    def like(other: Input) -> ReadOptions:
        shape, given = other.shape, read.raw
        implied = given._replace(
            size=(shape.width, shape.height),
            dtype=given.dtype or other.dtype,
            channels=given.channels or shape.channels,
            layout=given.layout or ("chw" if "chw" in other.layout else None),
            frames=ALL_FRAMES if given.frames is None and shape.frames > 1 else given.frames,
        )
        return read._replace(raw=implied)

    # A pipe can be tried only once, so it goes second, when its shape is known.
    for first, second in sorted([(0, 1), (1, 0)], key=lambda order: not os.path.isfile(paths[order[0]])):
        try:
            known = opened(paths[first], read)
        except UnknownFormat:
            if second == 0 or not os.path.isfile(paths[second]):
                raise
            continue
        try:
            other = opened(paths[second], read if os.path.isfile(paths[second]) or read.raw.size else like(known))
        except UnknownFormat:
            other = opened(paths[second], like(known))
        return (known, other) if first == 0 else (other, known)
    raise AssertionError("the second order returns or raises")


def _comparison_lines(facts: dict[str, Any]) -> Iterator[str]:
    beyond = f" by more than {facts['tolerance']}" * bool(facts["tolerance"])
    psnr = f"PSNR {float(facts['psnr']):.2f} dB"
    if facts["equal"]:
        yield f"equal: none of {facts['values']} values differs{beyond}" + f"; {psnr}" * (facts["psnr"] != "inf")
        return
    yield (
        f"{facts['differing']} of {facts['values']} values differ{beyond} "
        f"({facts['differing'] / facts['values']:.3%}); {psnr}"
    )
    for name in ("first", "worst"):
        yield f"{name}: " + "frame {frame}, x {x}, y {y}, channel {channel}: {a} against {b}".format_map(facts[name])
    if facts["hint"]:
        yield f"hint: {facts['hint']}"
