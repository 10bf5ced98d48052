"""Finds the format of an input and opens it, and tells which files are inputs.

Each format is one module or folder with a `FORMAT`; nothing outside this folder names one.
"""

import contextlib
import itertools
import os
from collections.abc import Container, Iterable, Iterator
from typing import Any

from imgpipe.formats import raw
from imgpipe.formats.index import BY_NAME as BY_NAME
from imgpipe.formats.index import ENTRIES, ENTRY_BY_NAME, Entry, likely_entries
from imgpipe.formats.raw import sidecar
from imgpipe.formats.shared import beside, compressed, foreign
from imgpipe.formats.shared.base import (
    STDIN,
    Claim,
    Format,
    Input,
    Origin,
    ReadOptions,
    extension,
    head_of,
    is_zarr_folder,
    split_member,
    uncompressed_name,
)
from imgpipe.formats.shared.scaling import with_scaling
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import Array, Narrow, can_hold, stored, type_range
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.messages.notes import ignored
from imgpipe.storage.boxes import Mapped
from imgpipe.storage.files import files_under

_RAW = ENTRY_BY_NAME["raw"]
_NOT_PIXELS = ("json", "jsonl", "md", "log", "xml", "yaml", "yml", "ini", "sh", "py")


@contextlib.contextmanager
def open_input(path: str, options: ReadOptions, *, operand: bool = False) -> Iterator[Input]:
    """Opens a file, a Zarr folder or stdin in whichever format it has, for the length of a `with` block.

    An `operand` shares the main input's options, and takes those that suit it.
    """
    file, member = split_member(path)
    options = (
        raw.for_operand(path, options, extension(path) in BY_NAME and not is_shapeless(path)) if operand else options
    )
    if is_folder_input(path):
        yield _as_given(BY_NAME["zarr"].open_folder(file, member, options, operand), options)
        return
    with open(0 if path == STDIN else file, "rb", buffering=0, closefd=path != STDIN) as stream:
        origin = Origin(stream, path, wait_for=raw.shortest_input(options), operand=operand)
        if not origin.head:
            raise DataError("is empty; check the file, or the command that writes it")
        if origin.head.startswith(compressed.MAGIC) and options.size is None and not sidecar.exists(path):
            compressed.unpack(origin, (BY_NAME["fits"], BY_NAME["mrc"]), options)
        chosen, claim = _surest(origin, options)
        skips_a_header = bool(options.size and options.offset)
        if (claim <= Claim.OPTIONS and not skips_a_header) or (chosen is raw.FORMAT and options.size is None):
            foreign.refuse(origin, by_content=options.size is None and not sidecar.exists(path))
        with origin.resources:
            source = chosen.open(origin, options)
            if chosen.picture and path != STDIN:
                source = _with_files_beside(source, origin, options)
            yield _as_given(source, options)


def _with_files_beside(source: Input, origin: Origin, options: ReadOptions) -> Input:
    """Adds what the files beside a picture say, if it has any."""
    if not any(files := beside.Beside.of(origin.path)):
        return source
    from imgpipe.formats.shared.auxiliary import with_files

    return with_files(source, files, origin, options)


def _surest(origin: Origin, options: ReadOptions) -> tuple[Format, Claim]:
    """Finds the format of an input. Formats that neither its name nor its marks suggest are asked last, if at all."""
    likely = likely_entries(origin.head[:1], origin.extension)
    suggested = (each for each in likely if each is not _RAW and each.is_suggested_by(origin))
    chosen, claim = _surest_among(itertools.chain([_RAW], suggested), origin, options)
    return (chosen, claim) if claim > Claim.LOOKS else _surest_among(ENTRIES, origin, options)


def _surest_among(entries: Iterable[Entry], origin: Origin, options: ReadOptions) -> tuple[Format, Claim]:
    """Gives the format with the surest claim. A signature ends the search: only raw, asked first, can be surer."""
    surest: tuple[Format, Claim] = raw.FORMAT, Claim.NONE
    for each in entries:
        if (claim := each.format.claim(origin, options)) > surest[1]:
            surest = each.format, claim
        if claim >= Claim.SIGNATURE:
            break
    return surest


def is_shapeless(path: str) -> bool:
    """Tells whether a file is hex text by its extension, so that it has values but does not state their shape."""
    return extension(path) in ENTRY_BY_NAME["hex"].extensions


def is_folder_input(path: str) -> bool:
    """Tells whether a path names a folder that is one input, as a Zarr is, or an array inside such a folder."""
    return is_zarr_folder(split_member(path)[0])


def _axes_of_pages(source: Input, layout: str | None) -> str:
    """Gives the axes that a layout names for the pages of a TIFF that has several: tz for tzyx."""
    has_pages = source.format.name == "tiff" and source.shape.frames > 1
    return layout.partition("y")[0] if has_pages and layout and layouts.is_named(layout) else ""


def _with_pages_named(source: Input, layout: str | None) -> Input:
    """Gives the plain pages of a TIFF the one axis that `--layout` names, as in zyx, and records if it is heeded."""
    names, axes = _axes_of_pages(source, layout), source.metadata.axes
    if not axes and (names in ("z", "t") or (names == "c" and source.shape.channels == 1)):
        axes = ((names, source.shape.frames),)
    if not names or names != "".join(name for name, _ in axes):
        return source
    return source._replace(metadata=source.metadata._replace(axes=axes), used=(*source.used, "layout"))


def _unfit_layout(source: Input, layout: str) -> UsageError:
    """Gives the error for a layout that cannot name the pages of a TIFF."""
    if source.metadata.is_stack_of_files:
        cause = "cannot name the files of a stack; give --stack-along"
    elif own := "".join(name for name, _ in source.metadata.axes):
        cause = f"differs from the TIFF's own axes, {own.upper()}YX; leave it out, or convert to .npy and name its axes"
    else:
        cause = f"does not fit a TIFF that only states its {source.shape.frames} pages; give zyx or tyx"
    return UsageError(f"--layout {layout} {cause}")


def _as_given(source: Input, options: ReadOptions) -> Input:
    """Applies the options that hold for every format, such as --layout and --dtype, to an input that is open."""
    is_array = "layout" in source.used
    source = _with_pages_named(source, options.layout)
    if source.format.picture and source.metadata.axes and source.shape.channels == 1:
        # Plain frames have an axis of one channel, which tells an array of them from one picture.
        source = source._replace(layout="nhw")
    if layouts.is_named(options.layout) and "layout" in source.used:
        metadata = source.metadata._replace(has_given_axes=True)
        source = source._replace(metadata=metadata, has_bands=is_array or source.has_bands)
    elif channel_name := dict(source.metadata.dimensions).get("C"):
        from imgpipe.formats.shared.dimensions import names_bands

        source = source._replace(has_bands=source.has_bands or names_bands(channel_name))
    return _narrowed(_without_idle_nodata(with_scaling(source, options)), options)


def _without_idle_nodata(source: Input) -> Input:
    """Drops a nodata value that no pixel can have, such as -10000 in uint8, since it marks nothing."""
    nodata = source.metadata.nodata
    if nodata is None or can_hold(source.values.dtype, nodata):
        return source
    return source._replace(metadata=source.metadata._replace(nodata=None))


def _narrowed(source: Input, options: ReadOptions) -> Input:
    """Gives an input the narrow type that --dtype names, such as uint12 for a file of uint16.

    The values of any input with a narrow type are checked against its range as they are read.
    """
    if isinstance(options.dtype, Narrow) and stored(options.dtype) == source.values.dtype and not source.packing:
        source = source._replace(pixel_type=options.dtype, used=(*source.used, "dtype"))
    if (narrow := source.pixel_type) is None:
        return source

    def checked(values: Array) -> Array:
        low, high = type_range(narrow).ends
        if values.max() > high or (low and values.min() < low):
            remedy = f"if they fill the high bits, read them as {stored(narrow)} and use depth --to {narrow}"
            raise DataError(f"some values lie outside {narrow}'s {low}..{high}; check --endian, or {remedy}")
        return values

    return source._replace(values=Mapped(source.values, source.values.dtype, checked))


def with_gpu_codecs() -> list[Format]:
    """Lists the formats that a GPU can decode and encode."""
    return [each.format for each in ENTRIES if each.has_gpu_codec]


def has_gpu_codecs() -> bool:
    """Tells whether the packages of all GPU codecs are installed."""
    from importlib.util import find_spec

    try:
        return all(find_spec(each.gpu_codec_package) for each in with_gpu_codecs())
    except ModuleNotFoundError:  # not even its parent is there
        return False


def likely_readings(path: str) -> dict[str, Any]:
    """Guesses at the shape of a file of an `UnknownFormat`, for `info`."""
    from imgpipe.formats.raw.guesses import likely_shapes

    return {"format": raw.FORMAT.name, "bytes": os.path.getsize(path), "likely": likely_shapes(path)}


def note_unused(
    options: ReadOptions, source: Input, used_elsewhere: Container[str] = (), size_advice: str = ""
) -> None:
    """Notes each option for reading that was given, but that neither the input nor anything else heeded.

    It refuses a layout that cannot name a TIFF's pages, since stages would then go along other axes than were meant.
    """
    for name, value in options._asdict().items():
        if value is not None and name not in source.used and name not in used_elsewhere:
            if name == "layout" and _axes_of_pages(source, value):
                raise _unfit_layout(source, value)
            remedy = "leave it out" + (size_advice if name == "size" else "")
            ignored(f"--{name.replace('_', '-')}", f"on this {source.format.name.upper()} input; {remedy}")


def files_read(path: str) -> list[str]:
    """Lists the file at a path, and any that may be read with it, such as a sidecar or the targets of its links."""
    file, member = split_member(path)
    head = head_of(file)  # a folder has none
    if not head and is_folder_input(path):
        return [file, *files_under(file)]
    if not head and os.path.isdir(path):  # as an operand
        return [path, *(each for name in files_in(path) if os.path.isfile(name) for each in files_read(name))]
    marked = (each.format for each in likely_entries(head[:1]) if each.is_marked_in(head))
    starting = [each for each in marked if each.starts(head)]
    linked = [path for each in starting for path in each.linked_files(file, member)]
    is_picture = any(each.picture for each in starting)
    return [file, sidecar.path_of(file), *linked, *(beside.files_beside(file) if is_picture else [])]


def files_in(folder: str) -> list[str]:
    """Lists a folder in order, without hidden files."""
    return sorted(os.path.join(folder, name) for name in os.listdir(folder) if not name.startswith("."))


def is_companion(path: str) -> bool:
    """Tells whether a file is the sidecar of a raw file, and so no input itself."""
    return path.endswith(sidecar.SUFFIX) and sidecar.exists(path.removesuffix(sidecar.SUFFIX))


def images_among(paths: list[str], options: ReadOptions) -> list[str]:
    """Picks those of a folder's files that are inputs.

    With a size, files of unknown kinds count as raw. Text files count only if there is no other input.
    """

    def is_image(path: str) -> bool:
        named = BY_NAME.get(extension(uncompressed_name(path) if options.size is None else path))
        if options.size is not None:
            return named is raw.FORMAT or is_shapeless(path) or (named is None and extension(path) not in _NOT_PIXELS)
        return bool(named and not named.printable and named is not raw.FORMAT) or sidecar.exists(path)

    def is_text(path: str) -> bool:
        return extension(path) in BY_NAME and BY_NAME[extension(path)].printable and not is_shapeless(path)

    return list(filter(is_image, paths)) or list(filter(is_text, paths))
