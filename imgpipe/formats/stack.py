"""Reads several files as the frames of one."""

import contextlib
import threading
from collections.abc import Iterator

from imgpipe import formats, memory
from imgpipe.errors import DataError, naming
from imgpipe.formats.base import Input, ReadOptions, all_valid
from imgpipe.formats.metadata import Metadata
from imgpipe.graph.types import FRAME
from imgpipe.notes import note
from imgpipe.storage.boxes import Reader, Stacked
from imgpipe.storage.files import temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.storage.scans import scanned
from imgpipe.tasks import core_count, for_each

_MOST_OPEN = 256


@contextlib.contextmanager
def open_stack(paths: list[str], options: ReadOptions) -> Iterator[Input]:
    """Files that have to be decoded go to a temporary file, since strips would each decode them again."""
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
        with contextlib.ExitStack() as own, naming(paths[index]) if index else contextlib.nullcontext():
            source = own.enter_context(formats.open_input(paths[index], options))
            values = source.values.counted()
            if values.trouble:
                raise values.trouble
            if index and _described(source) != _described(opened[0]):
                raise DataError(f"is {_described(source)}, not {_described(opened[0])}; --stack needs files that match")
            if isinstance(values, FlatFile) and index < _MOST_OPEN:
                kept.enter_context(own.pop_all())
            else:
                values = copied(values)
            opened[index] = source._replace(values=values, mask=source.mask and copied(source.mask))

    with contextlib.ExitStack() as kept:
        add(0)
        for_each(add, range(1, len(paths)), core_count())
        parts, first = [opened[index] for index in range(len(paths))], opened[0]
        inner = first.metadata.axes if all(part.metadata.axes == first.metadata.axes for part in parts) else ()
        axes = (("q" if "t" in dict(inner) else "t", len(parts)), *inner) if inner else ()
        layout = "n" + ("h" if "h" not in first.layout else "") + first.layout.removeprefix("n")
        metadata = _shared([part.metadata for part in parts])._replace(axes=axes)
        values = Stacked([part.values for part in parts])
        yield first._replace(values=values, layout=layout, metadata=metadata, mask=_mask_of(parts))


def _shared(each: list[Metadata]) -> Metadata:
    """The first file's, less the claims about places and values that the others do not make too."""
    first = each[0]._replace(concatenated=False, is_stack_of_files=True)
    if any(other.grid != first.grid for other in each):
        note("grids", "the files lie on different map grids, and the first one's is kept; warp them onto one first")
    attributes = tuple(
        (name, value)
        for name, value in first.attributes
        if all(repr(dict(other.attributes).get(name)) == repr(value) for other in each)
    )
    items = tuple(item for item in first.band_items if all(item in other.band_items for other in each))
    outdated = [f"attribute {name}" for name, _ in first.attributes if name not in dict(attributes)]
    outdated += [f"GDAL item {dict(item.marks).get('name')}" for item in first.band_items if item not in items]
    for name in ("steps", "palette"):
        if any(getattr(other, name) != getattr(first, name) for other in each):
            outdated += filter(None, [first.described().get(name)])
            first = first._replace(**{name: Metadata._field_defaults[name]})
    nodata = next((other.nodata for other in each if other.nodata is not None), None)
    return first._replace(attributes=attributes, band_items=items, outdated=tuple(outdated), nodata=nodata)


def _mask_of(parts: list[Input]) -> Reader | None:
    """One nodata value serves only if every file has it."""
    if not any(part.mask for part in parts) and len({repr(part.metadata.nodata) for part in parts}) == 1:
        return None
    masks = [part.validity() for part in parts]
    channels = max((mask.shape.channels for mask in masks if mask), default=1)
    if any(mask and mask.shape.channels != channels for mask in masks):
        raise DataError("some of the files have a mask and others a nodata value; --stack needs files that match")
    return Stacked([mask or all_valid(part.shape, channels) for mask, part in zip(masks, parts, strict=True)])


def _described(source: Input) -> str:
    kind = f"{source.shape.resized(FRAME, 1)}, {source.packing.name if source.packing else source.type}"
    return kind + " with alpha" * source.has_alpha
