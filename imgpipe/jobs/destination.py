"""Decides which files a result goes to, in which format, before anything is computed."""

import itertools
import math
import os
import stat
from typing import NamedTuple

import numpy as np

from imgpipe import formats
from imgpipe.formats import defaults, raw
from imgpipe.formats.shared import inheriting, sheets
from imgpipe.formats.shared.base import EncodeOptions, Format, Input, Output, extension, split_member, uncompressed_name
from imgpipe.formats.shared.claims import may_differ_by_frame, still_true
from imgpipe.formats.shared.coding import LOSSLESS
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.scales import scale_shapes
from imgpipe.graph.content import Content
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.packing import Packing
from imgpipe.graph.types import CHANNEL, FRAME, Narrow, PixelType, Shape, spans, stored
from imgpipe.jobs import names, showing
from imgpipe.jobs.listing import Item
from imgpipe.machine import system
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError, naming
from imgpipe.messages.notes import ignored
from imgpipe.pipeline.compose import Composed
from imgpipe.pipeline.result_type import Room
from imgpipe.storage.files import is_device_or_pipe

# Before an extension, it asks for that format as OME describes it.
_OME = "ome."


class WriteOptions(NamedTuple):
    """Holds what the user's options say about the outputs."""

    target: str | None = None
    """The output's path, or None for stdout. It is a folder if there is a `template`."""
    template: str | None = None
    """The pattern for the names of files in that folder, such as {stem}.{ext}."""
    ext: str | None = None
    """The extension of the format that was asked for, if any."""
    split: bool = False
    no_clobber: bool = False
    prints: bool = False
    """Whether values that go to stdout are printed as text, unless a format is asked for."""
    encode: EncodeOptions = EncodeOptions()
    metadata: str | None = None
    yuv: str | None = None
    range: str | None = None
    member: str = ""
    """The name of the array within the file, as in out.h5:NAME."""
    has_usual_names: bool = False
    """Whether the user gave no file names. `template` is then that of raw output; `Destination` has the real one."""

    def resolved(self, batch: bool) -> "WriteOptions":
        """Settles whether the target is a folder, and what its extension says."""
        target = None if self.target == "-" else self.target
        if target is None:
            if self.template or self.encode.sidecar:
                raise UsageError(f"{'--name' if self.template else '--sidecar'} needs files to write; add -o DIR/")
            return self._replace(target=None)
        folder, in_target = names.split_target(target)
        if in_target:
            is_usual = in_target.endswith(tuple(system.SEPARATORS)) and not self.template
            template = self._template_from(in_target, batch)
            return self._replace(target=folder, template=template, has_usual_names=is_usual)._in_folder(batch)
        ext = extension(target)
        if (named := formats.BY_NAME.get(ext)) and (named.is_folder or split_member(target)[1]):
            return self._as_array_file(target, batch)
        if _is_folder(target, may_be_file=not batch and bool(ext or self.ext)):
            return self._in_folder(batch)
        if batch or self.template:
            cause = "several inputs would share" if batch else "--name is for folders, not for"
            raise UsageError(f"{cause} the file {target}; give a folder, as in -o out/")
        return self._replace(ext=self.extension_of(target))

    def _in_folder(self, batch: bool) -> "WriteOptions":
        """Gives the options for a target that is a folder, with the usual template if the user gave none."""
        if self.template is None:
            return self._replace(template=names.usual(batch), has_usual_names=True)
        return self._replace(ext=self.extension_of(self.template))

    def _template_from(self, end: str, batch: bool) -> str:
        """Makes a template of the end of a target that has fields, such as {frame}.png or {stem}/."""
        if member := split_member(end)[1]:
            raise UsageError(f"a name with fields cannot name an array too; leave out :{member}")
        if end.endswith(tuple(system.SEPARATORS)):
            end += self.template or names.usual(batch)
        elif self.template:
            raise UsageError(f"-o {self.target} and --name both name the files; give only one of them")
        with naming("-o"):
            return names.check_template(end)

    def _as_array_file(self, target: str, batch: bool) -> "WriteOptions":
        """Gives the options for a Zarr, which is a folder but one output, or for an array that is named in a file."""
        (path, member), ext = split_member(target), extension(target)
        if batch or self.template:
            raise UsageError(f"several inputs would share {target}; give a folder, as in -o out/ --format {ext}")
        if member and not (named := formats.BY_NAME[self.extension_of(path) or ext]).has_members:
            raise UsageError(f"{named.name.upper()} output has one image; leave out :{member}")
        return self._replace(target=path.rstrip(system.SEPARATORS), member=member, ext=self.extension_of(path))

    def extension_of(self, name: str) -> str | None:
        """Gives the extension of the format that this name, or else --format, asks for. They must not disagree."""
        ext = extension(name)
        if ext not in formats.BY_NAME:
            return self.ext
        if self.ext and formats.BY_NAME[self.ext.removeprefix(_OME)] is not formats.BY_NAME[ext]:
            raise UsageError(f"--format {self.ext} contradicts the extension .{ext}; give only one of them")
        return self.ext if self.ext and self.ext.startswith(_OME) else ext

    def path_in_folder(self, item: Item, index: int | str, ext: str, frame: int | str = 0, frames: int = 1) -> str:
        """Fills in the template for an input's output number `index`, and gives that file's path."""
        assert self.target is not None and self.template is not None
        name = names.render(self.template, item.file, index, ext, frame, frames)
        return os.path.join(self.target, item.subfolder, name)

    @property
    def streamed(self) -> bool:
        """Tells whether all output goes to one stream: stdout, a pipe or a device."""
        return self.template is None and is_stream(self.target)


class Piece(NamedTuple):
    """Says which results and channels one file holds. A `path` of None is stdout."""

    path: str | None
    results: slice
    channels: slice
    metadata: Metadata


class Destination(NamedTuple):
    """Describes all files that one input's result goes to."""

    pieces: list[Piece]
    """One piece for each file."""
    each: Output
    """What all the files have in common."""
    of_frames: tuple[list[Piece], ...] = ()
    """The pieces of each frame, if each frame has files of its own. `pieces` are then the first frame's."""
    needs_srgb: bool = False
    """Whether the result's colours have to become sRGB, since its files cannot state their space."""
    template: str | None = None
    """The template that the names were made from, if the files lie in a folder that was given."""

    def output_for(self, piece: Piece) -> Output:
        """Describes one piece's file: with the piece's metadata, and the marks for missing pixels that all share."""
        marks = self.each.metadata
        if piece.metadata is marks:
            return self.each
        return self.each._replace(metadata=piece.metadata._replace(nodata=marks.nodata, has_mask=marks.has_mask))

    @property
    def format(self) -> Format:
        return formats.BY_NAME[self.each.ext]

    @property
    def plain_bytes(self) -> int:
        """Gives the bytes that the pieces' values take without compression, with any smaller scales."""
        shapes = scale_shapes(self.each.shape) if self.each.options.pyramid else [self.each.shape]
        return len(self.pieces) * sum(shape.size for shape in shapes) * self.each.dtype.itemsize

    @property
    def paths(self) -> list[str]:
        """Lists the paths of all files, for all frames. Stdout has none."""
        return [piece.path for each in self.of_frames or [self.pieces] for piece in each if piece.path is not None]


def _is_folder(target: str, *, may_be_file: bool) -> bool:
    """Tells whether a target names a folder.

    A new name with no closing slash is a file if it has a known extension, or else if it `may_be_file`.
    """
    if target.endswith(tuple(system.SEPARATORS)) or os.path.isdir(target):
        return True
    return not (os.path.exists(target) or extension(target) in formats.BY_NAME or may_be_file)


def is_stream(path: str | None) -> bool:
    """Tells whether a path is a device or a pipe, which is written in place. None is stdout."""
    if path is None or path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/")):
        return True
    return is_device_or_pipe(path)


def room_for_numbers(options: WriteOptions, source: Input) -> Room:
    """Tells which types the output can take for the results of arithmetic, before the result is known."""
    is_printed = options.prints and options.target is None
    asked = options.ext or (defaults.PRINTED if is_printed else None)
    chosen = formats.BY_NAME[asked] if asked else source.format
    if not chosen.holds_numbers:
        return Room((), is_picture=True)
    is_ome = (asked or "").startswith(_OME) or f".{_OME}" in (options.template or options.target or "").lower()
    is_ome |= options.has_usual_names and not asked and source.metadata.dialect == "ome"
    return Room(chosen.types_for_numbers(is_ome), chosen.picture and source.is_colour_photo, chosen.picture)


def choose_destination(
    options: WriteOptions, item: Item, source: Input, composed: Composed, frames: int
) -> Destination:
    """Chooses the files, the format and the metadata for a result of this many `frames`.

    `source` has the metadata of the input, with the nodata value or mask that the result starts from.
    """
    if not names.names_frames(options.template):
        return _destination(options, item, source, composed, frames)
    if frames > limits.FRAME_FILES:
        raise UsageError(f"a file for each of {frames} frames is past the limit of {limits.FRAME_FILES}; select some")
    plain = source._replace(
        layout=source.layout.removeprefix("n"), metadata=source.metadata._replace(has_given_axes=True)
    )

    def of_frame(frame: int) -> Destination:
        return _destination(options, item, plain, _one_frame(composed, frame, frames), 1, (frame, frames))

    first = of_frame(0)
    carried = first.format.carried(first.each)
    are_alike = first.format.carries is not None and not any(
        may_differ_by_frame(piece.metadata, carried) for piece in first.pieces
    )
    each = (named_for(options, item, first, (n, frames)) if are_alike else of_frame(n) for n in range(frames))
    return first._replace(of_frames=tuple(one.pieces for one in each))


def _one_frame(composed: Composed, frame: int, frames: int) -> Composed:
    """Describes one of a result's frames, with its own placement, as if it were the whole result."""
    provenance, axes = composed.provenance, composed.axes or (("", frames),)
    placement = provenance.placement
    for (name, size), place in zip(axes, np.unravel_index(frame, [size for _, size in axes]), strict=True):
        placement = placement.picking(name, size, [range(int(place), int(place) + 1)])
    after = provenance.after._replace(frames=1)
    return composed._replace(axes=(), provenance=provenance._replace(placement=placement, after=after))


def _destination(
    options: WriteOptions, item: Item, source: Input, composed: Composed, frames: int, number: tuple[int, int] = (0, 1)
) -> Destination:
    """Chooses the files of a whole result, or of one frame. `number` is then that frame, and the count of frames."""
    shape, pixel_type, has_alpha = composed.shape.resized(FRAME, frames), composed.pixel_type, composed.has_alpha
    dtype, narrow = stored(pixel_type), pixel_type if isinstance(pixel_type, Narrow) else None
    result = _result(source, composed, shape.resized(CHANNEL, 1) if options.split else shape, split=options.split)
    is_lossy = inheriting.may_lose(result, options.encode, is_pipe=options.streamed and not _is_file(options.target))
    ext = _as_named(options, item, _extension(options, item, source, result, is_lossy=is_lossy))
    chosen = formats.BY_NAME[ext]
    if options.streamed:
        defaults.check_results_in_stream(chosen, shape.results)
    packing = _packing(options, chosen, source, shape, pixel_type, has_alpha)
    each, split = _shape_of_one(options, chosen, shape, is_packed=packing is not None)
    if pixel_type == Narrow("u", 1) and chosen.picture and not chosen.objection(ext, each, np.dtype(bool)):
        dtype = np.dtype(bool)
    layout = source.layout.replace("c", "") if split else source.layout
    axes = _axes_to_write(source.metadata, composed, ext)
    composed = composed._replace(axes=axes)
    if source.metadata.axes and not axes and frames == 1:  # its last axis was projected away
        layout = layout.removeprefix("n")
    described = {
        channels: _metadata(options, chosen, source.metadata, composed, slice(*channels))
        for channels in spans(shape.channels, each.channels)
    }
    encode, coding = inheriting.coding_for(chosen, source, result, options.encode, is_lossy=is_lossy)
    output = Output(ext, each, dtype, layout, has_alpha and not split, described[0, each.channels], encode)
    is_discrete = result.content in (Content.MASK, Content.CLASSES) or dtype.kind == "b"
    output = output._replace(pixel_type=narrow, packing=packing, coding=coding, is_discrete=is_discrete)
    # A PBM's writer packs the bits itself.
    _check(
        options, chosen, output._replace(dtype=np.dtype(bool)) if ext == "pbm" and result.is_black_and_white else output
    )
    if needs_srgb := showing.needs_srgb(chosen, output, composed, source.metadata, options.yuv):
        described = {channels: showing.as_srgb(own, source.metadata) for channels, own in described.items()}
        output = output._replace(metadata=described[0, each.channels])
    for metadata in described.values():
        chosen.note_losses(output._replace(metadata=metadata))
    cells = [
        (slice(*results), slice(*channels), metadata)
        for results in spans(shape.results, each.results)
        for channels, metadata in described.items()
    ]
    unnamed = Destination([Piece(None, *cell) for cell in cells], output, needs_srgb=needs_srgb)
    return named_for(options, item, unnamed, number)


def named_for(options: WriteOptions, item: Item, model: Destination, number: tuple[int, int] = (0, 1)) -> Destination:
    """Gives the files of `model` under the names that they have for this input."""
    template: str | None
    ext, count = model.each.ext, len(model.pieces)
    if options.has_usual_names and model.format is not raw.FORMAT:
        template, paths = _named_after_input(options, item, ext, count, number)
    else:
        template, paths = options.template, _paths(options, item, ext, count, number)
    pieces = [Piece(path, *piece[1:]) for path, piece in zip(paths, model.pieces, strict=True)]
    return model._replace(pieces=pieces, template=template)


def kind_of_name(options: WriteOptions, item: Item) -> tuple[str, ...]:
    """Gives all of an input's name that can decide more about its files than what `named_for` does."""
    own = names.ending(item.file)
    if options.has_usual_names:
        return (own,)
    given = options.path_in_folder(item, 0, "")
    is_plain = (ext := extension(given)) in formats.BY_NAME or not ext  # otherwise a note may name the file
    return own, names.ending(given) if is_plain else given


def _result(source: Input, composed: Composed, shape: Shape, *, split: bool) -> inheriting.FileContent:
    """Sums up the result as the choice of a format and its coding needs it."""
    content, dtype = composed.images[-1].content, stored(composed.pixel_type)
    is_black_and_white = False
    if source.metadata.coding.is_one_bit and str(composed.pixel_type) == "uint8" and shape.channels == 1:
        from imgpipe.graph.two_levels import keeps_two_levels

        pairs = itertools.pairwise(composed.images)
        new_masks = [after.node for before, after in pairs if after.content is Content.MASK is not before.content]
        is_black_and_white = content is not Content.CLASSES and keeps_two_levels(
            composed.pixels, [composed.source, *new_masks]
        )
    return inheriting.FileContent(shape, dtype, composed.has_alpha and not split, content, is_black_and_white)


def _is_file(stream: str | None) -> bool:
    """Tells whether the shell has sent a stream, which is stdout if it is None, into a file."""
    try:
        return stat.S_ISREG(os.stat(stream or 1).st_mode)
    except OSError:  # it is reported when the stream is opened
        return False


def _named_after_input(
    options: WriteOptions, item: Item, ext: str, count: int, number: tuple[int, int]
) -> tuple[str | None, list[str | None]]:
    """Gives the template and the usual names of `count` files that are not raw, in the input's own spelling."""
    assert options.template is not None
    (stem, own), is_numbered = names.split_extension(os.path.basename(item.file)), count > 1 or options.split
    if not options.ext:
        ext = own if own.lower().removeprefix(_OME) == ext.removeprefix(_OME) else ext.removeprefix(_OME)

    def path(index: int) -> str:
        folder = os.path.join(options.target or "", item.subfolder)
        if options.template not in (names.SINGLE, names.BATCH):
            folder = os.path.dirname(options.path_in_folder(item, index, ext, *number))
        return os.path.join(folder, names.after_input(stem, index if is_numbered else None, ext))

    return names.not_raw(options.template, is_numbered=is_numbered), list(map(path, range(count)))


def _axes_to_write(metadata: Metadata, composed: Composed, ext: str) -> FrameAxes:
    """Gives the frame axes to state in the output.

    An axis that a file named stays in HDF5 and Zarr, with a length of 1, when `project` has removed it.
    """
    sizes = dict(composed.axes)
    describes_frames = math.prod(sizes.values()) == composed.shape.frames
    if (
        metadata.has_given_axes
        or ext.startswith(_OME)
        or not describes_frames
        or composed.provenance.channels_were_frames
    ):
        return composed.axes
    own_order = [name for name, _ in metadata.axes]
    if list(sizes) != [name for name in own_order if name in sizes]:
        return composed.axes
    return tuple((name, sizes.get(name, 1)) for name in own_order)


def _as_named(options: WriteOptions, item: Item, ext: str) -> str:
    """Puts `ome.` before an extension if the output is NAME.ome.zarr or NAME.ome.tif, however that name came about."""
    if _OME + ext not in formats.BY_NAME or options.member:
        return ext
    if options.has_usual_names:
        name = "" if options.ext else item.file
    else:
        name = options.path_in_folder(item, 0, ext) if options.template else options.target or ""
    return _OME + ext if name.lower().endswith(f".{_OME}{ext}") else ext


def _extension(
    options: WriteOptions, item: Item, source: Input, result: inheriting.FileContent, *, is_lossy: bool
) -> str:
    """Chooses the output's format, as an extension: the one asked for, or else one that follows from the input."""
    name = ""
    if not options.has_usual_names:
        name = options.path_in_folder(item, 0, "") if options.template else options.target or ""
        defaults.check_name(name, options.ext)
    if asked := options.extension_of(name):
        return asked
    if options.prints and options.target is None:
        return defaults.PRINTED
    if options.template is None and not options.streamed:
        defaults.refuse_unknown(name, source)
    own = extension(uncompressed_name(item.file))
    if not options.streamed:
        return inheriting.extension_for(source, own, result, is_lossy=is_lossy, is_stream=False)
    one = result._replace(shape=defaults.sent_together(result.shape, source.metadata))
    ext = inheriting.extension_for(source, own, one, is_lossy=is_lossy, is_stream=True)
    return defaults.for_stream(ext, source, result.shape, result.dtype)


def _metadata(options: WriteOptions, chosen: Format, known: Metadata, composed: Composed, channels: slice) -> Metadata:
    """Gives the metadata of a file that holds these channels of the result."""
    metadata = still_true(known, composed.provenance.of_channels(channels), composed.axes)
    metadata = metadata._replace(member=options.member or known.member)
    if options.metadata == "none":
        plain = metadata.without_descriptions()
        return plain._replace(axes=metadata.axes, provenance=metadata.provenance) if chosen.keeps_shape else plain
    if chosen.picture and any(
        getattr(metadata, name) for name in ("exif", "xmp", "iptc", "texts", "icc", "band_items")
    ):
        from imgpipe.formats.shared import photo

        return photo.for_output(metadata, options.metadata)
    return metadata


def _packing(
    options: WriteOptions, chosen: Format, source: Input, shape: Shape, pixel_type: PixelType, has_alpha: bool
) -> Packing | None:
    """Gives the pixel format, such as yuv420p, in which the output is packed, or None for plain values."""
    asked = options.encode.out_pix_fmt
    is_plain = not asked and (options.split or options.encode.out_layout or options.encode.out_endian)
    may_be_plain = "out_layout" in chosen.encode_options
    if (is_plain and may_be_plain) or not (name := chosen.pixel_format(source, asked, shape, pixel_type)):
        return None
    if objection := sheets.objection(name, shape, pixel_type, has_alpha):
        raise UsageError(objection)
    for flag, value in (
        ("split", options.split),
        ("out-layout", options.encode.out_layout),
        ("out-endian", options.encode.out_endian),
    ):
        if value and may_be_plain:
            ignored(f"--{flag}", f"on {name}; leave it out")
    packing = sheets.packing_like(source, name, shape, options.yuv, options.range)
    return sheets.for_players(packing, source, has_given_matrix=bool(options.yuv)) if chosen.is_for_viewing else packing


def _shape_of_one(options: WriteOptions, chosen: Format, shape: Shape, *, is_packed: bool) -> tuple[Shape, bool]:
    """Gives the shape that one file holds, and whether each channel gets its own file."""
    if options.streamed and chosen.is_folder:
        raise UsageError(f"{chosen.name.upper()} is a folder, which a stream cannot take; give -o")
    if options.streamed and not chosen.picture:
        if options.split:
            ignored("--split", "on a stream; add -o DIR/")
        return shape, False
    in_folder = options.template is not None
    splits_unasked = in_folder and chosen.one_file_a_channel and options.encode.out_layout != "hwc"
    split = not is_packed and (options.split or splits_unasked)
    stacked = chosen.stacks_results and not in_folder and not split
    return shape._replace(results=shape.results if stacked else 1, channels=1 if split else shape.channels), split


def _check(options: WriteOptions, chosen: Format, output: Output) -> None:
    """Refuses an output that its format cannot hold, and notes the options that have no effect on it."""
    shape = defaults.sent_together(output.shape, output.metadata) if options.streamed else output.shape
    objection = chosen.objection(output.ext, shape, output.dtype, output.has_alpha)
    if objection and not (options.streamed and chosen.printable):
        raise UsageError(objection)
    if options.encode.sidecar and ("sidecar" not in chosen.encode_options or options.streamed):
        raise UsageError("--sidecar describes raw files; add --format raw, or leave it out")
    if options.encode.pyramid and "pyramid" not in chosen.encode_options:
        raise UsageError(
            f"{chosen.name.upper()} has no place for the scales of --pyramid; write .ome.zarr, .ome.tif or .tif"
        )
    for name, value in options.encode._asdict().items():
        if value not in (None, LOSSLESS) and name not in chosen.encode_options:
            ignored(f"--{name.replace('_', '-')}", f"on {chosen.name.upper()} output; leave it out, or see --format")
    if options.no_clobber and options.streamed:
        ignored("--no-clobber", "on a stream; leave it out")


def _paths(options: WriteOptions, item: Item, ext: str, count: int, number: tuple[int, int]) -> list[str | None]:
    """Gives the paths of `count` files: from the template, or else the target, with numbers if there are several."""
    if options.template is not None:
        # The name of the input may have brought the start of the extension.
        own = ext if ext == options.ext else ext.removeprefix(_OME)
        paths: list[str | None] = [options.path_in_folder(item, index, own, *number) for index in range(count)]
        if len(set(paths)) < count:
            raise UsageError(f"{count} outputs would share the name {paths[0]}; put {{index}} in --name")
        return paths
    if count == 1 or options.target is None or options.streamed:
        return [options.target] * count
    stem, dot_ext = os.path.splitext(options.target)
    return [f"{stem}.{index:02}{dot_ext}" for index in range(count)]
