"""Describes what became of one input, as the report needs it."""

import functools
import operator
from typing import NamedTuple

from imgpipe.graph.types import FRAME, Array, DType, PixelType, Shape
from imgpipe.jobs.listing import Item
from imgpipe.jobs.preparing import Prepared
from imgpipe.jobs.publishing import Changes
from imgpipe.jobs.safety import Files
from imgpipe.messages.notes import Note
from imgpipe.toolkit.image import UsedPsf

_NO_CHANGES = Changes()
# NumPy works out a type's name anew each time.
_name_of = functools.cache(operator.attrgetter("name"))


class Member(NamedTuple):
    """Says what became of one input of --collect: it gave a number of `frames`, or an error."""

    path: str
    frames: int
    error: str


class Outcome(NamedTuple):
    """Says what became of one input. `status` is the exit status that this input alone would give."""

    item: Item
    status: int = 0
    error: str = ""
    notes: tuple[Note, ...] = ()
    outputs: tuple[str, ...] = ()
    changes: Changes = _NO_CHANGES
    shape: Shape = Shape()
    dtype: DType | None = None
    type_name: str = ""
    packing: str = ""
    format: str = ""
    device: str = ""
    seconds: tuple[tuple[str, float], ...] = ()
    """The time spent on each kind of work, such as "read" and "write"."""
    members: tuple[Member, ...] = ()
    """With --collect, the inputs of the one output, in the order of their frames."""
    table: Array | None = None
    """The table that the chain gave, if any, as a record array."""
    used_psf: UsedPsf | None = None


def written_type(prepared: Prepared) -> PixelType:
    """Gives the pixel type of the output: the result's own, unless the file stores a wider one."""
    stored, own = prepared.destination.each.dtype, prepared.composed.pixel_type
    return stored if stored.itemsize > own.itemsize else own


def outcome_of(prepared: Prepared, files: Files, frames: int, device: str, changes: Changes = _NO_CHANGES) -> Outcome:
    """Describes an input that has been written, for the report."""
    destination = prepared.destination
    return Outcome(
        prepared.item,
        outputs=tuple(files.written),
        changes=changes,
        shape=prepared.composed.shape.resized(FRAME, frames),
        dtype=destination.format.stored_type(destination.each),
        type_name=_name_of(written_type(prepared)),
        packing=destination.each.packing.name if destination.each.packing else "",
        format=destination.format.name,
        device=device,
    )
