"""Defines the options that commands share, in the sections in which help shows them."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import click

from imgpipe import formats
from imgpipe.backends.choice import DEVICES
from imgpipe.cli.help_option import HELP
from imgpipe.formats.index import ENTRIES
from imgpipe.formats.shared.base import ALL_FRAMES, EncodeOptions, ReadOptions, extension
from imgpipe.formats.shared.coding import LOSSLESS
from imgpipe.graph.layout import LAYOUTS, checked_layout
from imgpipe.graph.packing import MATRICES, PIXEL_FORMATS, RANGES, pixel_format_named
from imgpipe.graph.types import UINT8, Shape
from imgpipe.jobs import names
from imgpipe.jobs.destination import WriteOptions
from imgpipe.machine import system
from imgpipe.messages.errors import UsageError, naming
from imgpipe.pipeline.chain import StageCommand, completing, refuse_empty
from imgpipe.toolkit import kinds
from imgpipe.toolkit.kinds import Kind

# The section of a command's own options, and the key in the meta of Click's context that shows the others too.
_OWN, _SHOWS_ALL = "Options", "imgpipe.shows_all"
# The shared options that nearly everyone needs, each with the one line that it gets in the short help.
_EVERYDAY = {
    "size": "Raw input's width and height.",
    "output": "A folder (DIR/), a file, or - for stdout.",
    "name": "File names in a folder, like {stem}_small.{ext}.",
    "quality": "Of JPEG, WebP, AVIF, JPEG XL and JPEG 2000.",
    "recursive": "Search subfolders too, and keep their tree.",
}


class Option(click.Option):
    """An Option is a Click option in a `section` of the help.

    A `Kind` reads its value, as for the options of stages.
    """

    def __init__(self, section: str, flags: str, kind: Kind, text: str) -> None:
        self.section = section
        if not kind.words:
            super().__init__(flags.split(), is_flag=True, help=text)
            return

        def parse(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> Any:
            with naming(self.opts[-1]):
                refuse_empty(values)
                # A later setting overrides an earlier one, but a file that is named would go unread or unwritten.
                if kind.python == kinds.PATH.python and len(set(values)) > 1:
                    raise UsageError(f"is given more than once, as {' and '.join(values)}; give one")
                return kind.parse(values[-1]) if values else None

        complete = completing(kind)
        super().__init__(
            flags.split(), metavar=kind.metavar, multiple=True, help=text, callback=parse, shell_complete=complete
        )


class Command(StageCommand):
    """A Command is a Click command whose help has an example and sections. --help-all shows all the shared options."""

    def __init__(
        self, name: str, text: str, example: str, callback: Callable[..., int], params: list[click.Parameter]
    ) -> None:
        if any(getattr(each, "section", _OWN) != _OWN for each in params):
            shared = "Also show the options that commands share."
            params = [
                *params,
                click.Option(
                    ["--help-all"],
                    is_flag=True,
                    is_eager=True,
                    expose_value=False,
                    callback=_show_all_help,
                    help=shared,
                ),
            ]
        super().__init__(name, callback=callback, params=params, help=text)
        self.example = example

    def get_help_option(self, ctx: click.Context) -> click.Option:
        return HELP

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parses the words as Click does, but spares it the work that would be a good part of a small job's."""
        known, args = {name for each in self.params for name in each.opts}, list(args)
        named = {word.partition("=")[0] for word in args if word.startswith("-") and word != "-"}
        if named <= known - {"--help-all"} and not ctx.resilient_parsing:  # no help, hint or completion needs the rest
            self._leave_out_all_but(named, ctx)
        # For -o and -q, Click would first look among the long options, and import difflib for a hint.
        for short, long in (("-q", "--quiet"), ("-o", "--output")):
            if short in args[1:] and short in known and "--" not in args:
                at = args.index(short, 1)
                if not args[at - 1].startswith("-") or args[at - 1] == "--quiet":  # so it is no option's value
                    args[at] = long
        return super().parse_args(ctx, args)

    def _leave_out_all_but(self, flags: set[str], ctx: click.Context) -> None:
        """Takes away each `Option` that has none of these flags, and gives it the value of one that was not given."""
        unnamed = {each for each in self.params if isinstance(each, Option) and flags.isdisjoint(each.opts)}
        self.params = [each for each in self.params if each not in unnamed]
        ctx.params.update({each.name or "": False if each.is_flag else None for each in unnamed})

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"{' ' * formatter.current_indent}imgpipe {self.example}\n")
        shows_all = ctx.meta.get(_SHOWS_ALL, False)
        sections: dict[str, list[tuple[str, str]]] = {_OWN: []}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "section", _OWN)
            if not (isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx))):
                continue
            if shows_all or title == _OWN:
                sections.setdefault(title, []).append(record)
            elif brief := _EVERYDAY.get(parameter.name or ""):
                sections.setdefault("Shared options (--help-all shows the rest)", []).append((record[0], brief))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _show_all_help(context: click.Context, parameter: click.Parameter, is_wanted: bool) -> None:
    if is_wanted and not context.resilient_parsing:
        context.meta[_SHOWS_ALL] = True
        click.echo(context.get_help())
        context.exit()


def _between(low: int, high: int) -> Kind:
    """Gives the kind of option whose value is a whole number from `low` to `high`."""

    def parse(value: str) -> int:
        number = kinds.number(value)
        if not isinstance(number, int) or not low <= number <= high:
            raise UsageError(f"{value} is not a whole number from {low} to {high}")
        return number

    return Kind(f"{low}..{high}" if high <= 100 else "N", "int", parse)


def _quality(value: str) -> int:
    return LOSSLESS if value == "lossless" else int(_between(1, 100).parse(value))


def _bytes(value: str) -> int:
    """Reads a count of bytes, in decimal or as 0x and hexadecimal digits."""
    return int(kinds.COUNT.parse(int(value, 16) if re.fullmatch(r"0[xX][0-9a-fA-F]+", value) else value))


def _shard(value: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", value)
    if not found or int(found[1]) >= int(found[2]):
        raise UsageError(f"{value!r} is not I/N with I from 0 to N-1, like 0/4")
    return int(found[1]), int(found[2])


def _picture_path(value: str) -> str:
    named = formats.BY_NAME.get(ext := extension(value))
    if not named or not named.picture or named.objection(ext, Shape(channels=3), UINT8):
        raise UsageError(f"{value!r} does not name a colour picture; end it in .png")
    return value


def _format(value: str) -> str:
    """Reads the value of --format, a format's name or extension, and gives the extension."""
    name = kinds.choice(*formats.BY_NAME).parse(value.lstrip("."))
    return formats.BY_NAME[name].extensions[0] if name == formats.BY_NAME[name].name else name


PATH = kinds.PATH._replace(metavar="PATH")
PICTURE = kinds.PATH._replace(metavar="FILE.png", parse=_picture_path)
_BYTES = Kind("BYTES", "int", _bytes)
_FRAMES = Kind("N|all", "int", lambda value: ALL_FRAMES if value.lower() == "all" else kinds.STEP.parse(value))
_PIXEL_FORMAT = Kind("NAME", "str", pixel_format_named, tuple(PIXEL_FORMATS))
_ENDIAN = kinds.choice("little", "big")

_Rows = list[tuple[str, Kind, str]]

INPUT: _Rows = [
    ("--size", kinds.SIZE, "Raw input's width and height, or N for a signal."),
    (
        "--dtype",
        kinds.TYPE,
        "The type of raw or text input: uint8, int16, uint10, float32 and so on. Default for raw: uint8.",
    ),
    ("--channels", kinds.STEP, "Raw input's channels. Default: 1."),
    (
        "--layout",
        Kind("LAYOUT", "str", checked_layout, (*LAYOUTS, "zyx", "tzcyx")),
        "Axes: hwc (default) or chw for raw; for arrays also nhw, nhwc, nchw, or t, z and c in any order before yx; "
        "for a TIFF's plain pages zyx or tyx.",
    ),
    ("--endian", _ENDIAN, "Raw input's byte order. Default: little."),
    ("--offset", _BYTES, "The length of a header to skip."),
    ("--pitch", _BYTES, "The length of a row with its padding."),
    ("--frames", _FRAMES, "Raw input's frames. Default: 1."),
    (
        "--pix-fmt",
        _PIXEL_FORMAT,
        f"The packing of raw or hex input: {', '.join(list(PIXEL_FORMATS)[:19])}, yuv420p, yuv444p and their kin.",
    ),
    (
        "--yuv",
        kinds.choice(*MATRICES),
        "The matrix, in and out; jpeg is full-range bt601. Default: bt601, or HD Y4M's bt709.",
    ),
    ("--range", kinds.choice(*RANGES), "That of YUV, in and out. Default: a Y4M's own, or else limited."),
    ("--planes", kinds.FLAG, "Filter Y, U and V as they are, as ffmpeg does. Sizes and positions are those of Y."),
    ("--luma", kinds.FLAG, "Read only the Y of YUV, as grey."),
    (
        "--palette",
        kinds.choice("colours", "index"),
        "Read a palette picture as its colours or its class numbers. Default: colours, but index for a map or labels.",
    ),
    ("--stored", kinds.FLAG, "Compute with the stored values of bands that have a scale or an offset."),
    ("--raw", kinds.FLAG, "Read raw pixels even if the file looks like a picture."),
    ("--max-pixels", kinds.STEP, "The most pixels to decode from one picture. Default: 2^30."),
]
OUTPUT: _Rows = [
    ("-o --output", PATH, "A folder (DIR/), a file, or - for stdout, which is the default."),
    (
        "--format",
        Kind("FORMAT", "str", _format, tuple(each.name for each in ENTRIES)),
        f"One of {', '.join(each.name for each in ENTRIES)}. Default: the input's.",
    ),
    ("--out-dtype", kinds.OUT_TYPE, "The output's type; same is the input's. Default: that, or wider for arithmetic."),
    (
        "--name",
        Kind("TEMPLATE", "str", names.check_template),
        "File names in a folder, from {stem}, {name}, {parent}, {index}, {frame} and {ext}.",
    ),
    ("--split", kinds.FLAG, "Write one file for each channel."),
    ("--out-layout", kinds.choice("hwc", "chw"), "Interleaved or planar raw or .npy output. Default: the input's."),
    ("--out-pix-fmt", _PIXEL_FORMAT, "The packing of raw, hex or Y4M output. Default: the input's."),
    ("--out-endian", _ENDIAN, "Raw output's byte order. Default: the input's."),
    (
        "--quality",
        Kind("1..100|lossless", "int", _quality),
        "Of JPEG, WebP, AVIF, JPEG XL and JPEG 2000. Default: a lossy input's; else 95 for JPEG, or lossless.",
    ),
    (
        "--compression",
        _between(0, 9),
        "Effort for PNG, TIFF, WebP, HDF5, Zarr and .npz. Default: fast; a TIFF follows its input.",
    ),
    (
        "--metadata",
        kinds.choice("safe", "all", "none"),
        "What to carry over. Default: safe, which keeps of a photo only its exposure, time, camera and lens model, "
        "creator, copyright, caption and keywords. all adds places, serial numbers and the rest, but no preview.",
    ),
    ("--pyramid", kinds.FLAG, "Add halved scales down to 512 pixels, to OME-Zarr or TIFF. A map becomes a COG."),
    ("--sidecar", kinds.FLAG, "Describe each raw output in FILE.json, so that it needs no --size."),
    ("--no-clobber", kinds.FLAG, "Refuse to replace a file."),
    ("--overwrite", kinds.FLAG, "In a folder, also replace files that are not earlier results of the same input."),
    ("--preview", PICTURE, "Also draw a contact sheet of the (first) input and its outputs."),
]
BATCH: _Rows = [
    ("-r --recursive", kinds.FLAG, "Search subfolders too, and keep their tree."),
    ("--stack", kinds.FLAG, "Read all inputs as the frames of one, in natural order: 2 before 10."),
    ("--stack-along", kinds.choice("t", "z", "c"), "Stack the inputs along this axis; c merges their bands."),
    ("--collect", kinds.FLAG, "Run the chain on each input, and write the results as the frames of one output."),
    ("--list", PATH._replace(metavar="FILE.csv"), "With --collect, write which input is which frame."),
    ("--files-from", PATH, "Read the inputs' names from this list, or - for stdin."),
    ("-j --jobs", _between(1, 1024), "How many cores to use. Default: all."),
    ("--fail-fast", kinds.FLAG, "Stop at the first bad file."),
    ("--resume", kinds.FLAG, "Skip inputs whose outputs are up to date, and keep the finished parts of a large one."),
    ("--shard", Kind("I/N", "str", _shard), "Take share I of N, counted from 0."),
    ("--scheduler", Kind("ADDRESS", "str", str), "Run on this Dask cluster, whose workers also share a large input."),
]
RUNNING: _Rows = [
    ("--device", kinds.choice(*DEVICES), "Default: IMGPIPE_DEVICE, or else auto, which takes the faster."),
    (
        "--codecs",
        kinds.choice(*DEVICES),
        "Where JPEG is decoded and encoded. Default: auto, which takes the GPU for long batches from JPEG to JPEG.",
    ),
    (
        "--memory",
        Kind("SIZE", "str", str),
        "The most that the job holds on the host, like 500M or 8G. Default: IMGPIPE_MEMORY, or else a quarter of what "
        "is available.",
    ),
    ("--explain", kinds.FLAG, "Print the plan, and run nothing."),
    ("--timings", kinds.FLAG, "Say where the time went."),
    ("--json", kinds.FLAG, "Report each input as a line of JSON."),
    ("--strict", kinds.FLAG, "Fail an input that would get a note, before anything is written."),
    ("-q --quiet", kinds.FLAG, "Report only errors, and no notes."),
]
SECTIONS = {"Input": INPUT, "Output": OUTPUT, "Batches": BATCH, "Running": RUNNING}


def shared(*flags: str) -> _Rows:
    """Gives the rows of these shared options, for a command that takes only some."""
    return [row for rows in SECTIONS.values() for row in rows if row[0] in flags]


def section(title: str, rows: _Rows) -> list[click.Parameter]:
    """Builds the options of one section of the help, from rows of their flags, kind and text."""
    return [Option(title, *row) for row in rows]


def path_argument(name: str, metavar: str, count: int) -> click.Argument:
    """Builds an argument of `count` paths. -1 takes any number, and expands wildcards where the shell does not."""

    def expanded(context: click.Context, parameter: click.Parameter, paths: Any) -> Any:
        return tuple(path for each in paths for path in system.expanded(each)) if count < 0 else paths

    return click.Argument([name], nargs=count, metavar=metavar, callback=expanded, shell_complete=completing(PATH))


@functools.cache
def job_parameters() -> list[click.Parameter]:
    """Builds the inputs' argument and all the shared options, which every filtering command has."""
    return [
        path_argument("inputs", "[INPUT]...", -1),
        *(each for title, rows in SECTIONS.items() for each in section(title, rows)),
    ]


def given(values: Mapping[str, Any], fields: tuple[str, ...]) -> dict[str, Any]:
    """Gives those of the options named in `fields` that are on the command line."""
    return {name: values[name] for name in fields if values.get(name) is not None and values[name] is not False}


def read_options(values: Mapping[str, Any]) -> ReadOptions:
    if values["raw"] and values["size"] is None:
        raise UsageError("--raw needs --size WxH")
    return ReadOptions(**given(values, ReadOptions._fields))


def write_options(values: Mapping[str, Any], prints: bool) -> WriteOptions:
    """Gathers the options about output. `prints` says that the last stage writes numbers as text if there is no -o."""
    encode = EncodeOptions(**given(values, EncodeOptions._fields))
    return WriteOptions(
        target=values["output"],
        template=values["name"],
        ext=values["format"],
        split=values["split"],
        no_clobber=values["no_clobber"],
        prints=prints,
        encode=encode,
        metadata=values["metadata"],
        yuv=values["yuv"],
        range=values["range"],
    )
