"""Reads several files as the frames of one."""

import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator

from imgpipe import formats
from imgpipe.formats.shared import cells
from imgpipe.formats.shared.axes import arranged, c_as_channels
from imgpipe.formats.shared.base import Input, ReadOptions, all_valid, listed
from imgpipe.formats.shared.coding import finest
from imgpipe.formats.shared.colours import in_one_space
from imgpipe.formats.shared.metadata import BandItem, Metadata
from imgpipe.formats.shared.scaling import PLAIN, as_physical
from imgpipe.graph.placement import Grid
from imgpipe.graph.types import CHANNEL, FRAME, Scaling, Shape, Y
from imgpipe.machine import memory
from imgpipe.machine.tasks import core_count, for_each
from imgpipe.messages.errors import DataError, naming
from imgpipe.messages.notes import note
from imgpipe.storage.arranged import Merged
from imgpipe.storage.boxes import Reader, Stacked
from imgpipe.storage.files import temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.scans import scanned

_MOST_OPEN = 256


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """Sorts paths with the numbers in them taken as numbers, so that 2 comes before 10."""

    def key(path: str) -> list[int | str]:
        return [int(piece) if index % 2 else piece.lower() for index, piece in enumerate(re.split("([0-9]+)", path))]

    return sorted(paths, key=key)


def open_folder(folder: str, options: ReadOptions) -> contextlib.AbstractContextManager[Input]:
    """Opens a folder that is an operand, as the stack of its images."""
    entries = [path for path in formats.files_in(folder) if os.path.isfile(path) or formats.is_folder_input(path)]
    paths = formats.images_among(entries, options) or formats.images_among(entries, ReadOptions())
    if not paths:
        raise DataError("has no images; name a file, or a folder of pictures or arrays")
    if others := [path for path in entries if path not in paths and not formats.is_companion(path)]:
        note("passed over", f"passed over {listed(others)}, which are no images like the rest; move them out")
    return open_stack(in_natural_order(paths), options, is_operand=True)


@contextlib.contextmanager
def open_stack(
    paths: list[str], options: ReadOptions, along: str = "", *, is_operand: bool = False, in_cells: bool = False
) -> Iterator[Input]:
    """Opens files as one input. `in_cells` lets their sizes and kinds differ, for a stage that lays them out.

    Files that have to be decoded go to a temporary file, since strips would each decode them again.
    """
    held, used, lock, allowance = temporary_file(), 0, threading.Lock(), memory.Allowance()
    opened: dict[int, Input] = {}

    def copied(values: Reader) -> Reader:
        nonlocal used
        with lock:
            copy = FlatFile(held, Geometry.of(values.shape, values.dtype, "nhwc", used))
            used = copy.geometry.end
        for box, piece in scanned(values):
            copy.write(box, piece)
        return copy

    @allowance.share()
    def add(index: int) -> None:
        # Errors in the first file get its name further out.
        with contextlib.ExitStack() as resources, naming(paths[index]) if index else contextlib.nullcontext():
            source = resources.enter_context(formats.open_input(paths[index], options, operand=is_operand))
            values = source.values.counted()
            if values.trouble:
                raise values.trouble
            if not in_cells:
                _check_match(source, opened.get(0, source), along)
            if isinstance(values, FlatFile) and index < _MOST_OPEN:
                kept.enter_context(resources.pop_all())
            else:
                values = copied(values)
            opened[index] = source._replace(values=values, mask=source.mask and copied(source.mask))

    with contextlib.ExitStack() as kept:
        add(0)
        for_each(add, range(1, len(paths)), core_count())
        files = [opened[index] for index in range(len(paths))]
        if in_cells:
            yield _in_cells(paths, files)
            return
        grids = {path: file.metadata.grid for path, file in zip(paths, files, strict=True)}
        check_grids(grids, files[0].shape, "convert them to .npy")
        files = _on_one_scale(files, along)
        yield _as_channels(files) if along == "c" else _as_frames(in_one_space(files), along)


def _check_match(source: Input, first: Input, along: str) -> None:
    """Refuses a file that cannot be in one stack with the first."""
    own, usual = _described(source, along), _described(first, along)
    if own != usual:
        has_own_size = source.shape[Y:] != first.shape[Y:]
        remedy = "; first bring them to one size, as with resize WxH --fit pad" if has_own_size else ""
        raise DataError(f"is {own}, not {usual}; --stack needs files that match{remedy}")


def _in_cells(paths: list[str], files: list[Input]) -> Input:
    """Gives the files as frames of one size and kind. They may lie anywhere on a map, since a sheet lies nowhere."""
    files, extents = cells.centred(cells.of_one_kind(in_one_space(files)))
    for path, file in zip(paths[1:], files[1:], strict=True):
        with naming(path):
            _check_match(file, files[0], "")
    return _as_frames(_on_one_scale(files, ""), "")._replace(extents=extents)


def check_grids(grids: dict[str, Grid | None], shape: Shape, way_round: str) -> None:
    """Refuses files whose frames of this shape lie in different places on the map. The keys are their paths."""
    placed = [(path, grid) for path, grid in grids.items() if grid is not None]
    for path, grid in placed[1:]:
        if not grid.matches(placed[0][1], shape.width, shape.height):
            raise DataError(
                f"{path} lies on another map grid than {placed[0][0]}, so their pixels show other places; warp them "
                f"onto one first, as with gdalwarp, or {way_round} to go pixel by pixel"
            )


def _on_one_scale(files: list[Input], along: str) -> list[Input]:
    """Gives physical values where the files' scales differ, unless each becomes a band that can keep its own."""
    can_differ = along == "c" and not any(file.metadata.attributes for file in files)
    if can_differ or len({file.metadata.scaling for file in files}) == 1:
        return files
    return [as_physical(file) for file in files]


def _as_frames(files: list[Input], along: str) -> Input:
    """Joins files as frames, one after another, or along the axis that `along` names."""
    first = files[0]
    if along:
        files = _with_slowest_axis(files, along)
        axes = ((along, sum(file.metadata.axes[0][1] for file in files)), *files[0].metadata.axes[1:])
    else:
        inner = first.metadata.axes if all(file.metadata.axes == first.metadata.axes for file in files) else ()
        axes = (("q" if "t" in dict(inner) else "t", len(files)), *inner) if inner else ()
    layout = "n" + ("h" if "h" not in first.layout else "") + first.layout.removeprefix("n")
    metadata = shared_metadata([file.metadata for file in files])
    metadata = metadata._replace(axes=axes, has_given_axes=bool(along) or metadata.has_given_axes)
    masks = _masks(files)
    values, mask = Stacked([file.values for file in files]), Stacked(masks) if masks else None
    return first._replace(values=values, layout=layout, metadata=metadata, mask=mask)


def _with_slowest_axis(files: list[Input], name: str) -> list[Input]:
    """Arranges each file so that the axis `name`, t or z, is its slowest.

    Plain frames count as the other of the two.
    """
    found, others = [], None
    for file in files:
        count = file.values.shape.frames
        own = file.metadata.axes or ((("z" if name == "t" else "t", count),) if count > 1 else ())
        rest = tuple(each for each in own if each[0] != name)
        others = rest if others is None else others
        if dict(rest) != dict(others):
            raise DataError(f"the files differ in other axes than {name.upper()}; --stack-along needs files that match")
        named = file._replace(metadata=file.metadata._replace(axes=own))
        found.append(arranged(named, ((name, dict(own).get(name, 1)), *others)))
    return found


def _as_channels(files: list[Input]) -> Input:
    """Joins files as the channels of one input, for --stack-along c."""
    if any(file.has_alpha or file.packing for file in files):
        raise DataError("--stack-along c merges plain bands; convert the files first, with --alpha drop")
    files = [c_as_channels(file) for file in files]
    first, axes = files[0], files[0].metadata.axes
    if any(dict(file.metadata.axes) != dict(axes) or file.shape.frames != first.shape.frames for file in files):
        raise DataError("the files differ in their frames; --stack-along c needs files that match")
    files = [arranged(file, axes) for file in files]
    masks = _masks(files)
    if masks and any(mask.shape != file.shape for mask, file in zip(masks, files, strict=True)):
        raise DataError("--stack-along c takes a mask only from files of one band; convert the others with --split")
    values, mask = Merged([file.values for file in files]), Merged(masks) if masks else None
    layout = first.layout if "c" in first.layout else f"{first.layout}c"
    return first._replace(values=values, layout=layout, metadata=_of_bands(files), mask=mask)


def _of_bands(files: list[Input]) -> Metadata:
    """Gives the metadata of files that are joined as channels. Each band keeps what its own file says of it."""
    items: list[BandItem] = []
    start = 0
    for file in files:
        items += [item._replace(band=start + item.band) for item in file.metadata.band_items if item.band is not None]
        start += file.shape.channels
    each = [file.metadata for file in files]
    of_files = [
        known._replace(band_items=tuple(item for item in known.band_items if item.band is None)) for known in each
    ]
    shared = shared_metadata(of_files)
    names = tuple(name for known in each for name in known.channel_names)
    colours = tuple(table for known in each for table in known.channel_colours)
    windows = tuple(window for known in each for window in known.channel_windows)
    return shared._replace(
        band_items=(*shared.band_items, *items),
        channel_names=names if len(names) == start else (),
        channel_colours=colours if len(colours) == start else (),
        channel_windows=windows if len(windows) == start else (),
        scaling=_scaling_of_bands(files),
        rgb_channels=0,
        palette=b"",
    )


def _scaling_of_bands(files: list[Input]) -> Scaling:
    if len({file.metadata.scaling for file in files}) == 1 and len(files[0].metadata.scaling) < 2:
        return files[0].metadata.scaling
    each = ((file.metadata.scaling or (PLAIN,), file.shape.channels) for file in files)
    return tuple(pair for pairs, count in each for pair in pairs * (count // len(pairs)))


def shared_metadata(each: list[Metadata]) -> Metadata:
    """Gives the first file's metadata, less the claims about places and values that the others do not make too."""
    first = each[0]._replace(concatenated=False, is_stack_of_files=True)
    first = first._replace(has_classes=all(other.has_classes for other in each))
    first = first._replace(coding=finest([other.coding for other in each]))
    attributes = tuple(
        (name, value)
        for name, value in first.attributes
        if all(repr(dict(other.attributes).get(name)) == repr(value) for other in each)
    )
    items = tuple(item for item in first.band_items if all(item in other.band_items for other in each))
    outdated = [f"attribute {name}" for name, _ in first.attributes if name not in dict(attributes)]
    outdated += [f"GDAL item {dict(item.marks).get('name')}" for item in first.band_items if item not in items]
    for name in ("spacings", "palette", "icc"):
        if any(getattr(other, name) != getattr(first, name) for other in each):
            outdated += filter(None, [first.described().get(name)])
            first = first._replace(**{name: Metadata._field_defaults[name]})
    nodata = next((other.nodata for other in each if other.nodata is not None), None)
    return first._replace(attributes=attributes, band_items=items, outdated=tuple(outdated), nodata=nodata)


def _masks(files: list[Input]) -> list[Reader]:
    """Gives a mask for each file, or none if the same nodata value serves them all."""
    if not any(file.mask for file in files) and len({repr(file.metadata.nodata) for file in files}) == 1:
        return []
    masks = [file.validity() for file in files]
    channels = max((mask.shape.channels for mask in masks if mask), default=1)
    if any(mask and mask.shape.channels != channels for mask in masks):
        raise DataError("some of the files have a mask and others a nodata value; --stack needs files that match")
    return [mask or all_valid(file.shape, channels) for mask, file in zip(masks, files, strict=True)]


def _described(source: Input, along: str) -> str:
    """Puts into words what the files of a stack have to share: their shape, type and alpha."""
    shape = source.shape.resized(FRAME, 1)
    shape = shape.resized(CHANNEL, 1) if along == "c" else shape
    kind = f"{shape}, {source.packing.name if source.packing else source.type}"
    kind += ", interlaced" if source.packing and source.packing.is_interlaced else ""
    return f"{kind} with alpha" if source.has_alpha else kind
