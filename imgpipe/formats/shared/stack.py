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
    """2 comes before 10."""

    def key(path: str) -> list[int | str]:
        return [int(part) if index % 2 else part.lower() for index, part in enumerate(re.split("([0-9]+)", path))]

    return sorted(paths, key=key)


def open_folder(folder: str, options: ReadOptions) -> contextlib.AbstractContextManager[Input]:
    """Opens a folder that is an operand, as the stack of its images."""
    files = [path for path in formats.files_in(folder) if os.path.isfile(path) or formats.is_folder_input(path)]
    paths = formats.images_among(files, options) or formats.images_among(files, ReadOptions())
    if not paths:
        raise DataError("has no images; name a file, or a folder of pictures or arrays")
    if others := [path for path in files if path not in paths and not formats.is_companion(path)]:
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
        for box, part in scanned(values):
            copy.write(box, part)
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
        parts = [opened[index] for index in range(len(paths))]
        if in_cells:
            yield _in_cells(paths, parts)
            return
        grids = {path: part.metadata.grid for path, part in zip(paths, parts, strict=True)}
        check_grids(grids, parts[0].shape, "convert them to .npy")
        parts = _on_one_scale(parts, along)
        yield _as_channels(parts) if along == "c" else _as_frames(in_one_space(parts), along)


def _check_match(source: Input, first: Input, along: str) -> None:
    """Refuses a file that cannot be in one stack with the first."""
    own, usual = _described(source, along), _described(first, along)
    if own != usual:
        has_own_size = source.shape[Y:] != first.shape[Y:]
        remedy = "; first bring them to one size, as with resize WxH --fit pad" if has_own_size else ""
        raise DataError(f"is {own}, not {usual}; --stack needs files that match{remedy}")


def _in_cells(paths: list[str], parts: list[Input]) -> Input:
    """Gives the files as frames of one size and kind. They may lie anywhere on a map, since a sheet lies nowhere."""
    parts, extents = cells.centred(cells.of_one_kind(in_one_space(parts)))
    for path, part in zip(paths[1:], parts[1:], strict=True):
        with naming(path):
            _check_match(part, parts[0], "")
    return _as_frames(_on_one_scale(parts, ""), "")._replace(extents=extents)


def check_grids(grids: dict[str, Grid | None], shape: Shape, way_round: str) -> None:
    """Refuses files whose frames of this shape lie in different places on the map. The keys are their paths."""
    placed = [(path, grid) for path, grid in grids.items() if grid is not None]
    for path, grid in placed[1:]:
        if not grid.matches(placed[0][1], shape.width, shape.height):
            raise DataError(
                f"{path} lies on another map grid than {placed[0][0]}, so their pixels show other places; warp them "
                f"onto one first, as with gdalwarp, or {way_round} to go pixel by pixel"
            )


def _on_one_scale(parts: list[Input], along: str) -> list[Input]:
    """Gives physical values where the files' scales differ, unless each becomes a band that can keep its own."""
    can_differ = along == "c" and not any(part.metadata.attributes for part in parts)
    if can_differ or len({part.metadata.scaling for part in parts}) == 1:
        return parts
    return [as_physical(part) for part in parts]


def _as_frames(parts: list[Input], along: str) -> Input:
    first = parts[0]
    if along:
        parts = _with_slowest_axis(parts, along)
        axes = ((along, sum(part.metadata.axes[0][1] for part in parts)), *parts[0].metadata.axes[1:])
    else:
        inner = first.metadata.axes if all(part.metadata.axes == first.metadata.axes for part in parts) else ()
        axes = (("q" if "t" in dict(inner) else "t", len(parts)), *inner) if inner else ()
    layout = "n" + ("h" if "h" not in first.layout else "") + first.layout.removeprefix("n")
    metadata = shared_metadata([part.metadata for part in parts])
    metadata = metadata._replace(axes=axes, has_given_axes=bool(along) or metadata.has_given_axes)
    masks = _masks(parts)
    values, mask = Stacked([part.values for part in parts]), Stacked(masks) if masks else None
    return first._replace(values=values, layout=layout, metadata=metadata, mask=mask)


def _with_slowest_axis(parts: list[Input], name: str) -> list[Input]:
    """A file's plain frames are taken for the other one of T and Z."""
    found, others = [], None
    for part in parts:
        count = part.values.shape.frames
        own = part.metadata.axes or ((("z" if name == "t" else "t", count),) if count > 1 else ())
        rest = tuple(each for each in own if each[0] != name)
        others = rest if others is None else others
        if dict(rest) != dict(others):
            raise DataError(f"the files differ in other axes than {name.upper()}; --stack-along needs files that match")
        named = part._replace(metadata=part.metadata._replace(axes=own))
        found.append(arranged(named, ((name, dict(own).get(name, 1)), *others)))
    return found


def _as_channels(parts: list[Input]) -> Input:
    if any(part.has_alpha or part.packing for part in parts):
        raise DataError("--stack-along c merges plain bands; convert the files first, with --alpha drop")
    parts = [c_as_channels(part) for part in parts]
    first, axes = parts[0], parts[0].metadata.axes
    if any(dict(part.metadata.axes) != dict(axes) or part.shape.frames != first.shape.frames for part in parts):
        raise DataError("the files differ in their frames; --stack-along c needs files that match")
    parts = [arranged(part, axes) for part in parts]
    masks = _masks(parts)
    if masks and any(mask.shape != part.shape for mask, part in zip(masks, parts, strict=True)):
        raise DataError("--stack-along c takes a mask only from files of one band; convert the others with --split")
    values, mask = Merged([part.values for part in parts]), Merged(masks) if masks else None
    layout = first.layout if "c" in first.layout else f"{first.layout}c"
    return first._replace(values=values, layout=layout, metadata=_of_bands(parts), mask=mask)


def _of_bands(parts: list[Input]) -> Metadata:
    """Each band keeps what its own file says of it."""
    items: list[BandItem] = []
    start = 0
    for part in parts:
        items += [item._replace(band=start + item.band) for item in part.metadata.band_items if item.band is not None]
        start += part.shape.channels
    each = [part.metadata for part in parts]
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
        scaling=_scaling_of_bands(parts),
        rgb_channels=0,
        palette=b"",
    )


def _scaling_of_bands(parts: list[Input]) -> Scaling:
    if len({part.metadata.scaling for part in parts}) == 1 and len(parts[0].metadata.scaling) < 2:
        return parts[0].metadata.scaling
    each = ((part.metadata.scaling or (PLAIN,), part.shape.channels) for part in parts)
    return tuple(pair for pairs, count in each for pair in pairs * (count // len(pairs)))


def shared_metadata(each: list[Metadata]) -> Metadata:
    """The first file's, less the claims about places and values that the others do not make too."""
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
    for name in ("steps", "palette", "icc"):
        if any(getattr(other, name) != getattr(first, name) for other in each):
            outdated += filter(None, [first.described().get(name)])
            first = first._replace(**{name: Metadata._field_defaults[name]})
    nodata = next((other.nodata for other in each if other.nodata is not None), None)
    return first._replace(attributes=attributes, band_items=items, outdated=tuple(outdated), nodata=nodata)


def _masks(parts: list[Input]) -> list[Reader]:
    """One for each file, or none if the same nodata value serves them all."""
    if not any(part.mask for part in parts) and len({repr(part.metadata.nodata) for part in parts}) == 1:
        return []
    masks = [part.validity() for part in parts]
    channels = max((mask.shape.channels for mask in masks if mask), default=1)
    if any(mask and mask.shape.channels != channels for mask in masks):
        raise DataError("some of the files have a mask and others a nodata value; --stack needs files that match")
    return [mask or all_valid(part.shape, channels) for mask, part in zip(masks, parts, strict=True)]


def _described(source: Input, along: str) -> str:
    """What the files of a stack have to share."""
    shape = source.shape.resized(FRAME, 1)
    shape = shape.resized(CHANNEL, 1) if along == "c" else shape
    kind = f"{shape}, {source.packing.name if source.packing else source.type}"
    return f"{kind} with alpha" if source.has_alpha else kind
