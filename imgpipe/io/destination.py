"""Decides which files a result goes to, in which format, before anything is computed."""

import os
from typing import NamedTuple

from imgpipe.errors import UsageError, suggest
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import DType, Shape
from imgpipe.io import formats, names
from imgpipe.io.formats import Format
from imgpipe.io.inputs import STDIN, Input


class Item(NamedTuple):
    """An input, and the folder that it lies in below the one that was named."""

    path: str
    subfolder: str = ""


class WriteOptions(NamedTuple):
    """`target` is None for stdout. It is a folder if there is a `template`."""

    target: str | None = None
    template: str | None = None
    ext: str | None = None
    split: bool = False
    quality: int | None = None
    compression: int | None = None
    sidecar: bool = False
    no_clobber: bool = False
    layout: str | None = None
    endian: str | None = None
    prints: bool = False

    def resolved(self, batch: bool) -> "WriteOptions":
        """Settles whether the target is a folder, and what its extension says."""
        target = None if self.target == "-" else self.target
        if target is None:
            if self.template or self.sidecar:
                raise UsageError(f"{'--name' if self.template else '--sidecar'} needs files to write; add -o DIR/")
            return self._replace(target=None)
        ext = formats.extension(target)
        surely_file = os.path.exists(target) or ext in formats.BY_NAME or (not batch and (ext or self.ext))
        if target.endswith("/") or os.path.isdir(target) or not surely_file:
            template = self.template or (names.BATCH if batch else names.SINGLE)
            return self._with_extension(formats.extension(template))._replace(template=template)
        if batch or self.template:
            cause = "several inputs would share" if batch else "--name is for folders, not for"
            raise UsageError(f"{cause} the file {target}; give a folder, as in -o out/")
        return self._with_extension(ext)

    def _with_extension(self, ext: str) -> "WriteOptions":
        if ext not in formats.BY_NAME:
            return self
        if self.ext and formats.BY_NAME[self.ext] is not formats.BY_NAME[ext]:
            raise UsageError(f"--format {self.ext} contradicts the extension .{ext}; give only one of them")
        return self._replace(ext=ext)

    def path_in_folder(self, item: Item, index: int | str, ext: str) -> str:
        assert self.target is not None and self.template is not None
        name = names.render(self.template, "stdin" if item.path == STDIN else item.path, index, ext)
        return os.path.join(self.target, item.subfolder, name)


class Piece(NamedTuple):
    """The results and channels that one file holds. A `path` of None is stdout."""

    path: str | None
    results: slice
    channels: slice


class Destination(NamedTuple):
    ext: str
    pieces: list[Piece]
    shape: Shape
    """Of one piece."""
    dtype: DType
    layout: str
    """Of one piece."""
    has_alpha: bool

    @property
    def format(self) -> Format:
        return formats.BY_NAME[self.ext]

    @property
    def paths(self) -> list[str]:
        return [piece.path for piece in self.pieces if piece.path is not None]


def is_stream(path: str | None) -> bool:
    """Devices and named pipes are written in place."""
    if path is None or path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def plan_destination(
    options: WriteOptions, item: Item, source: Input, shape: Shape, dtype: DType, has_alpha: bool
) -> Destination:
    streamed = options.template is None and is_stream(options.target)
    ext = options.ext or _inherited_extension(options, item, source, shape, dtype)
    if streamed and not options.ext and formats.BY_NAME[ext].picture:
        ext = "npy" if shape.results > 1 or formats.objection(ext, shape, dtype) else ext
    chosen = formats.BY_NAME[ext]
    in_folder = options.template is not None
    split = (options.split or (in_folder and chosen is formats.RAW)) and not (streamed and not chosen.picture)
    stacked = not split and ((chosen is formats.NPY and not in_folder) or (streamed and not chosen.picture))
    each = shape._replace(results=shape.results if stacked else 1, channels=1 if split else shape.channels)
    printed = streamed and chosen in (formats.TEXT, formats.CSV)
    if not printed and (objection := formats.objection(ext, each, dtype)):
        raise UsageError(objection)
    if options.sidecar and (chosen is not formats.RAW or streamed):
        raise UsageError("--sidecar describes raw files; add --format raw, or leave it out")

    cells = [
        (slice(result, result + each.results), slice(channel, channel + each.channels))
        for result in range(0, shape.results, each.results)
        for channel in range(0, shape.channels, each.channels)
    ]
    if in_folder:
        paths: list[str | None] = [options.path_in_folder(item, index, ext) for index in range(len(cells))]
        if len(set(paths)) < len(paths):
            raise UsageError(f"{len(paths)} outputs would share the name {paths[0]}; put {{index}} in --name")
    elif len(cells) == 1 or options.target is None or streamed:
        paths = [options.target] * len(cells)
    else:
        stem, dot_ext = os.path.splitext(options.target)
        paths = [f"{stem}.{index:02}{dot_ext}" for index in range(len(cells))]

    layout = layouts.result_layout(source.layout.replace("c", "") if split else source.layout, each)
    if chosen is formats.RAW or options.layout:
        planar = options.layout == "chw" if options.layout else "chw" in source.layout
        full = "nkchw" if planar else "nkhwc"
        layout = (
            full
            if chosen is formats.RAW
            else "k" * ("k" in layout) + "".join(a for a in full if a in layout and a != "k")
        )
    if chosen is formats.RAW:
        dtype = dtype.newbyteorder(">" if (options.endian or ("big" if source.big_endian else "")) == "big" else "<")
    pieces = [Piece(path, *cell) for path, cell in zip(paths, cells, strict=True)]
    return Destination(ext, pieces, each, dtype, layout, has_alpha and not split)


def _inherited_extension(options: WriteOptions, item: Item, source: Input, shape: Shape, dtype: DType) -> str:
    if options.prints and options.target is None:
        return "txt"
    if options.template is None and not is_stream(options.target) and source.format is not formats.RAW:
        unknown = formats.extension(options.target or "")
        raise UsageError(
            f"unknown extension .{unknown}; give --format, "
            f"or {suggest(unknown, [f.extensions[0] for f in formats.FORMATS])}"
        )
    if source.lossy:
        return "png"
    own = formats.extension(item.path)
    if source.format is formats.PNM:  # the family's extensions name what they hold
        return "pfm" if dtype.kind == "f" else {1: "pgm", 3: "ppm"}.get(1 if options.split else shape.channels, "pam")
    return own if source.format is not formats.RAW and own in source.format.extensions else source.format.extensions[0]
