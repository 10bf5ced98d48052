"""Decides which files a result goes to, in which format, before anything is computed."""

import os
from typing import NamedTuple

import numpy as np

from imgpipe import formats
from imgpipe.errors import UsageError
from imgpipe.formats import defaults, sheets
from imgpipe.formats.base import STDIN, EncodeOptions, Format, Input, Output, extension, split_member
from imgpipe.formats.metadata import Metadata
from imgpipe.graph.packing import Packing
from imgpipe.graph.types import CHANNEL, DType, Narrow, PixelType, Shape, spans, stored
from imgpipe.jobs import names
from imgpipe.jobs.listing import Item
from imgpipe.notes import ignored, note


class WriteOptions(NamedTuple):
    """`target` is None for stdout. It is a folder if there is a `template`."""

    target: str | None = None
    template: str | None = None
    ext: str | None = None
    split: bool = False
    no_clobber: bool = False
    prints: bool = False
    encode: EncodeOptions = EncodeOptions()
    metadata: str | None = None
    yuv: str | None = None
    member: str = ""

    def resolved(self, batch: bool) -> "WriteOptions":
        """Settles whether the target is a folder, and what its extension says."""
        target = None if self.target == "-" else self.target
        if target is None:
            if self.template or self.encode.sidecar:
                raise UsageError(f"{'--name' if self.template else '--sidecar'} needs files to write; add -o DIR/")
            return self._replace(target=None)
        ext = extension(target)
        if (named := formats.BY_NAME.get(ext)) and (named.is_folder or split_member(target)[1]):
            path, member = split_member(target)
            if batch or self.template:
                raise UsageError(f"several inputs would share {target}; give a folder, as in -o out/ --format {ext}")
            if member and not named.has_members:
                raise UsageError(f"{named.name.upper()} output has one image; leave out :{member}")
            return self._replace(target=path.rstrip("/"), member=member, ext=self.extension_of(path))
        surely_file = os.path.exists(target) or ext in formats.BY_NAME or (not batch and (ext or self.ext))
        if target.endswith("/") or os.path.isdir(target) or not surely_file:
            template = self.template or (names.BATCH if batch else names.SINGLE)
            return self._replace(template=template, ext=self.extension_of(template))
        if batch or self.template:
            cause = "several inputs would share" if batch else "--name is for folders, not for"
            raise UsageError(f"{cause} the file {target}; give a folder, as in -o out/")
        return self._replace(ext=self.extension_of(target))

    def extension_of(self, name: str) -> str | None:
        """That of the format which this name, or else --format, asks for."""
        ext = extension(name)
        if ext not in formats.BY_NAME:
            return self.ext
        if self.ext and formats.BY_NAME[self.ext] is not formats.BY_NAME[ext]:
            raise UsageError(f"--format {self.ext} contradicts the extension .{ext}; give only one of them")
        return ext

    def path_in_folder(self, item: Item, index: int | str, ext: str) -> str:
        assert self.target is not None and self.template is not None
        name = names.render(
            self.template, "stdin" if item.path == STDIN else split_member(item.path)[0].rstrip("/"), index, ext
        )
        return os.path.join(self.target, item.subfolder, name)

    @property
    def streamed(self) -> bool:
        return self.template is None and is_stream(self.target)


class Piece(NamedTuple):
    """The results and channels that one file holds. A `path` of None is stdout."""

    path: str | None
    results: slice
    channels: slice


class Destination(NamedTuple):
    pieces: list[Piece]
    each: Output

    @property
    def format(self) -> Format:
        return formats.BY_NAME[self.each.ext]

    @property
    def paths(self) -> list[str]:
        return [piece.path for piece in self.pieces if piece.path is not None]


def is_stream(path: str | None) -> bool:
    """Devices and named pipes are written in place."""
    if path is None or path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def plan_destination(
    options: WriteOptions, item: Item, source: Input, shape: Shape, pixel_type: PixelType, has_alpha: bool
) -> Destination:
    dtype, narrow = stored(pixel_type), pixel_type if isinstance(pixel_type, Narrow) else None
    ext = _extension(options, item, source, shape, dtype)
    chosen = formats.BY_NAME[ext]
    packing = _packing(options, chosen, source, shape, pixel_type, has_alpha)
    each, split = _shape_of_one(options, chosen, shape, is_packed=packing is not None)
    if pixel_type == Narrow("u", 1) and chosen.picture and not chosen.objection(ext, each, np.dtype(bool)):
        dtype = np.dtype(bool)
    layout = source.layout.replace("c", "") if split else source.layout
    metadata = _metadata(options, chosen, source)
    output = Output(ext, each, dtype, layout, has_alpha and not split, metadata, options.encode)
    output = output._replace(pixel_type=narrow, packing=packing)
    _check(options, chosen, output)
    cells = [
        (slice(*results), slice(*channels))
        for results in spans(shape.results, each.results)
        for channels in spans(shape.channels, each.channels)
    ]
    paths = _paths(options, item, ext, len(cells))
    return Destination([Piece(path, *cell) for path, cell in zip(paths, cells, strict=True)], output)


def _extension(options: WriteOptions, item: Item, source: Input, shape: Shape, dtype: DType) -> str:
    name = options.path_in_folder(item, 0, "") if options.template else options.target or ""
    defaults.check_name(name, options.ext)
    if asked := options.extension_of(name):
        return asked
    if options.prints and options.target is None:
        return defaults.PRINTED
    if options.template is None and not options.streamed:
        defaults.refuse_unknown(name, source)
    ext = defaults.inherited(source, extension(item.path), shape.resized(CHANNEL, 1) if options.split else shape, dtype)
    return defaults.for_stream(ext, source, shape, dtype) if options.streamed else ext


def _metadata(options: WriteOptions, chosen: Format, source: Input) -> Metadata:
    metadata = source.metadata._replace(member=options.member or source.metadata.member)
    if options.metadata == "none":
        return metadata.without_descriptions()
    if chosen.picture and (metadata.exif or metadata.xmp):
        from imgpipe.formats.photo import in_place, without_position

        metadata = in_place(metadata)
        safe = metadata if options.metadata == "all" else without_position(metadata)
        if (safe.exif, safe.xmp) != (metadata.exif, metadata.xmp) and options.metadata is None:
            note(
                "gps", "left out the photo's GPS position; --metadata all keeps it, and --metadata safe hides this note"
            )
        return safe
    return metadata


def _packing(
    options: WriteOptions, chosen: Format, source: Input, shape: Shape, pixel_type: PixelType, has_alpha: bool
) -> Packing | None:
    asked = options.encode.out_pix_fmt
    is_plain = not asked and (options.split or options.encode.out_layout or options.encode.out_endian)
    if (is_plain and chosen.one_file_a_channel) or not (name := chosen.pixel_format(source, asked, shape, pixel_type)):
        return None
    if objection := sheets.objection(name, shape, pixel_type, has_alpha):
        raise UsageError(objection)
    for flag, value in (
        ("split", options.split),
        ("out-layout", options.encode.out_layout),
        ("out-endian", options.encode.out_endian),
    ):
        if value and chosen.one_file_a_channel:
            ignored(f"--{flag}", f"on {name}; leave it out")
    return sheets.packing_like(source, name, shape, options.yuv)


def _shape_of_one(options: WriteOptions, chosen: Format, shape: Shape, *, is_packed: bool) -> tuple[Shape, bool]:
    """What one file holds, and whether channels are split."""
    if options.streamed and chosen.is_folder:
        raise UsageError(f"{chosen.name.upper()} is a folder, which a stream cannot take; give -o")
    if options.streamed and not chosen.picture:
        if options.split:
            ignored("--split", "on a stream; add -o DIR/")
        return shape, False
    in_folder = options.template is not None
    split = not is_packed and (options.split or (in_folder and chosen.one_file_a_channel))
    stacked = chosen.stacks_results and not in_folder and not split
    return shape._replace(results=shape.results if stacked else 1, channels=1 if split else shape.channels), split


def _check(options: WriteOptions, chosen: Format, output: Output) -> None:
    shape = defaults.sent_together(output.shape, output.metadata) if options.streamed else output.shape
    if not (options.streamed and chosen.printable) and (objection := chosen.objection(output.ext, shape, output.dtype)):
        raise UsageError(objection)
    if options.encode.sidecar and ("sidecar" not in chosen.encode_options or options.streamed):
        raise UsageError("--sidecar describes raw files; add --format raw, or leave it out")
    for name, value in options.encode._asdict().items():
        if value is not None and name not in chosen.encode_options:
            ignored(f"--{name.replace('_', '-')}", f"on {chosen.name.upper()} output; leave it out, or see --format")
    if options.no_clobber and options.streamed:
        ignored("--no-clobber", "on a stream; leave it out")
    chosen.note_losses(output)


def _paths(options: WriteOptions, item: Item, ext: str, count: int) -> list[str | None]:
    if options.template is not None:
        paths: list[str | None] = [options.path_in_folder(item, index, ext) for index in range(count)]
        if len(set(paths)) < count:
            raise UsageError(f"{count} outputs would share the name {paths[0]}; put {{index}} in --name")
        return paths
    if count == 1 or options.target is None or options.streamed:
        return [options.target] * count
    stem, dot_ext = os.path.splitext(options.target)
    return [f"{stem}.{index:02}{dot_ext}" for index in range(count)]
