"""Defines the command that compares two files, or two folders."""

import collections
import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import click

from imgpipe import formats
from imgpipe.cli import options
from imgpipe.cli.report import Report
from imgpipe.formats.shared.base import STDIN
from imgpipe.jobs.destination import WriteOptions
from imgpipe.jobs.safety import ids_read
from imgpipe.machine import memory
from imgpipe.machine.tasks import core_count
from imgpipe.messages import notes
from imgpipe.messages.errors import UsageError, counted, naming
from imgpipe.reports.comparing.files import Settings, compare_files
from imgpipe.reports.comparing.tolerance import Tolerance
from imgpipe.storage.atomic import file_id
from imgpipe.toolkit import kinds

_TEXT = """The status is 0 if they are equal, 1 if they differ and 2 for trouble. With no --size, a raw file is read \
with the shape and type of the other file.

The files of two folders are paired by their names less the extension. It lists those that differ or lack a partner."""


def _not_negative(value: str) -> float:
    number: float = kinds.NUMBER.parse(value)
    if number < 0:
        raise UsageError("cannot be negative")
    return number


# The value that --ssim gets if it stands with no number.
_ALONE = "alone"


def _least_ssim(value: str) -> float | str:
    """Reads the value of --ssim: a number from 0 to 1, or `_ALONE`."""
    if value == _ALONE:
        return value
    if not 0 <= kinds.number(value) <= 1:
        raise UsageError(f"{value} is not from 0 to 1; give the least SSIM that passes, like 0.99")
    return kinds.number(value)


_AMOUNT = kinds.NUMBER._replace(parse=_not_negative)
_OPTIONS = [
    ("--tolerance", _AMOUNT, "Count only differences larger than this. Default: 0."),
    ("--rtol", _AMOUNT, "Add this much of the size of A's value to the tolerance."),
    ("--ulps", kinds.COUNT, "Also pass values that are at most so many steps apart, in the narrower float type."),
    (
        "--ssim",
        kinds.Kind("[LEAST]", "float", _least_ssim),
        "Also give the structural similarity. With a number, pass images that have at least that much.",
    ),
    ("--box", kinds.BOX._replace(metavar="X,Y,W,H", words=1), "Compare only inside this box."),
    ("--mask", options.PATH, "Compare only where this image is not 0."),
    ("--diff", options.PATH, "Draw the differing pixels in red: in FILE.png, or for folders in DIR/NAME.diff.png."),
    ("-r --recursive", kinds.FLAG, "Compare subfolders too."),
    *options.shared("-j --jobs", "--memory"),
    ("--json", kinds.FLAG, "Print JSON, with a line for each pair."),
    ("-q --quiet", kinds.FLAG, "Print only errors, and give the status."),
]


class _Compare(options.Command):
    """Parses the arguments of `compare`, whose --ssim may come with or without a number."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Lets --ssim stand alone. Click would take a file that follows it for its number."""
        followed = zip(args, [*args[1:], ""], strict=False)
        args = [f"{word}={_ALONE}" if word == "--ssim" and not _is_number(after) else word for word, after in followed]
        return super().parse_args(ctx, args)


def _is_number(word: str) -> bool:
    """Tells whether an argument is a number, and not the name of a file."""
    return bool(re.fullmatch(r"[-+]?[\d.]*\d\.?(e[-+]?\d+)?", word)) and not os.path.lexists(word)


def compare_command(summary: str) -> click.Command:
    params = [
        options.path_argument("files", "A B", 2),
        *options.section("Options", _OPTIONS),
        *options.section("Input", options.INPUT),
    ]
    return _Compare("compare", f"{summary}\n\n{_TEXT}", "compare golden.npy dump.bin --diff diff.png", _run, params)


def _run(**values: Any) -> int:
    paths, ssim = values["files"], values["ssim"]
    settings = Settings(
        options.read_options(values),
        Tolerance(values["tolerance"] or 0, values["rtol"] or 0, values["ulps"]),
        values["box"],
        values["mask"],
        gives_ssim=ssim is not None,
        least_ssim=None if ssim == _ALONE else ssim,
    )
    folders = [path for path in paths if os.path.isdir(path) and not formats.is_folder_input(path)]
    if len(folders) == 1:
        other = paths[1] if paths[0] == folders[0] else paths[0]
        cause = "is no folder" if other == STDIN or os.path.lexists(other) else "does not exist"
        raise UsageError(f"{other} {cause}, and {folders[0]} is a folder; give two files, or two folders")
    with memory.limited(memory.size_named(values["memory"])):
        return (_compare_folders if folders else _compare_files)(
            paths, settings, values["jobs"] or core_count(), values
        )


def _report(general_notes: list[notes.Note], values: Mapping[str, Any]) -> Report:
    return Report(WriteOptions(), general_notes, quiet=values["quiet"], as_json=values["json"], timings=False)


def _compare_files(paths: tuple[str, str], settings: Settings, cores: int, values: Mapping[str, Any]) -> int:
    """Compares two files, prints what was found, and gives the exit status."""
    if paths == (STDIN, STDIN):
        raise UsageError("only one of A and B can be stdin")
    if diff := values["diff"]:
        with naming("--diff"):
            options.PICTURE.parse(diff)
        if file_id(diff) in ids_read([*paths, *filter(None, [settings.mask])]):
            raise UsageError(f"--diff {diff} is also an input; choose another name")
    with notes.gathered() as pair_notes:
        if values["recursive"]:
            notes.ignored("--recursive", "without folders to search; leave it out")
        facts = compare_files(paths, settings, cores, diff)
    _report(pair_notes, values).show_notes(batch=False)
    if not values["quiet"]:
        as_json = json.dumps(facts | {"notes": [each.text for each in pair_notes]})
        click.echo(as_json if values["json"] else "\n".join(_lines(facts, settings)))
    return 0 if facts["equal"] else 1


def _compare_folders(paths: tuple[str, str], settings: Settings, cores: int, values: Mapping[str, Any]) -> int:
    """Compares two folders pair by pair, prints what was found, and gives the exit status."""
    from imgpipe.reports.comparing import folders

    _check_options_for_folders(paths, settings.mask, values["diff"])
    with notes.gathered() as general_notes:
        pairs = folders.partners_in(paths, settings.read, recursive=values["recursive"])
    report, counts = _report(general_notes, values), collections.Counter[str]()
    with contextlib.closing(folders.compare_all(pairs, settings, cores, values["diff"])) as compared:
        for facts, pair_notes in compared:
            counts[facts["result"]] += 1
            report.take_notes(facts["name"], pair_notes)
            if "error" in facts:
                click.echo(f"imgpipe: {facts['error']}", err=True)
            if values["quiet"]:
                continue
            if values["json"]:
                click.echo(json.dumps(facts | {"notes": [each.text for each in (*general_notes, *pair_notes)]}))
            elif facts["result"] == folders.ALONE:
                lacking = paths[1] if facts["b"] is None else paths[0]
                click.echo(f"{facts['a'] or facts['b']}: has no partner in {lacking}")
            elif facts["result"] == folders.DIFFERENT:
                click.echo(f"{facts['name']}: " + "\n  ".join(_lines(facts, settings)))
    report.show_notes(batch=True, inputs=counts[folders.EQUAL] + counts[folders.DIFFERENT])
    words = {folders.DIFFERENT: "different", folders.ALONE: "without a partner", folders.TROUBLE: "failed"}
    others = (f"{counts[verdict]} {text}" for verdict, text in words.items() if counts[verdict])
    report.say(", ".join([f"{counted(counts[folders.EQUAL], 'pair')} equal", *others]))
    return 2 if counts[folders.TROUBLE] else int(counts[folders.EQUAL] < len(pairs))


def _check_options_for_folders(folders: tuple[str, str], mask: str | None, diffs: str | None) -> None:
    if mask and not (os.path.isfile(formats.files_read(mask)[0]) or formats.is_folder_input(mask)):
        raise UsageError(f"--mask {mask} is no file; name one, which then serves all pairs")
    if not diffs:
        return
    if not os.path.isdir(diffs) and (os.path.exists(diffs) or os.path.splitext(diffs)[1]):
        raise UsageError(f"each pair gets a picture, so --diff needs a folder, not {diffs}; give one, as in diffs/")
    real = os.path.join(os.path.realpath(diffs), "")
    if any(real.startswith(os.path.join(os.path.realpath(each), "")) for each in folders):
        raise UsageError(f"--diff {diffs} lies in a folder that is compared; choose another")


def _lines(facts: dict[str, Any], settings: Settings) -> Iterator[str]:
    """Puts one comparison into words. Files are "alike" if values differ but the pair passes by --ssim."""
    beyond = f" by more than {words}" if (words := str(settings.tolerance)) else ""
    measures = f"PSNR {float(facts['psnr']):.2f} dB"
    measures += f", SSIM {float(facts['ssim']):.6f}" if "ssim" in facts else ""
    measures += f", at most {counted(facts['ulps'], 'ULP')}" if "ulps" in facts else ""
    if not facts["differing"]:
        yield f"equal: none of {facts['values']} values differs{beyond}; {measures}"
        return
    count = f"{facts['differing']} of {facts['values']} values differ{beyond}"
    count += f" ({facts['differing'] / facts['values']:.3%}); {measures}"
    if facts["equal"]:
        yield f"alike: {count}"
        return
    yield count
    for name in ("first", "worst"):
        yield f"{name}: " + "frame {frame}, x {x}, y {y}, channel {channel}: {a} against {b}".format_map(facts[name])
    if facts["hint"]:
        yield f"hint: {facts['hint']}"
