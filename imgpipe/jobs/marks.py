"""Gives a result and its files the same marks for missing pixels."""

import functools
import math

import numpy as np

from imgpipe.formats.shared.base import Input
from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, Array, Box
from imgpipe.graph.validity import Validity, as_flags
from imgpipe.jobs.destination import Destination
from imgpipe.messages.notes import note
from imgpipe.pipeline import marking as markings
from imgpipe.pipeline.compose import Composed
from imgpipe.pipeline.marking import Marking
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.storage.scans import scanned


def agreed(
    composed: Composed, destination: Destination, *, may_widen: bool, source: Input | None = None
) -> tuple[Composed, Destination]:
    """Chooses how missing pixels are marked, and gives the graph and the destination with those marks.

    The destination comes with the input's marks, which stay wherever they will do.
    """
    chosen, each, validity = destination.format, destination.each, composed.missing
    nodata = each.metadata.nodata
    # NaN equals only the very same object, and this one is a key.
    old = Marking(math.nan if nodata is not None and math.isnan(nodata) else nodata, each.metadata.has_mask)
    if validity is None and old == Marking():
        return composed, destination
    if validity is None:
        if each.packing:
            note("lost validity", f"{each.packing.name} cannot mark missing pixels, so any are black; write .tiff")
        return composed, _with_marking(destination, Marking())
    last, colours = composed.images[-1], validity.missing.shape.channels
    values = build.pick(composed.pixels, CHANNEL, 0, colours).range
    result = markings.Unmarked(each.dtype, values, last.content, composed.provenance.kept, last.is_placed, may_widen)
    if not chosen.has_nodata:
        marking = markings.for_plain_format(result, old, chosen.name.upper())
        return composed.marked(marking), _with_marking(destination, Marking())
    holds_mask = chosen.holds_mask(each) and (validity.is_shared or colours == 1)
    if source and not (source.values.arriving or source.packing):
        result = result._replace(reaches=functools.partial(_reaches, source.values))
    marking = markings.for_marking_format(result, old, holds_mask=holds_mask)
    return composed.marked(marking), _with_marking(destination, marking)


def _reaches(values: Reader, end: float) -> bool:
    """Tells whether any value is at or beyond an end of a type, which is the highest if it is above 0."""
    return any(piece.max().item() >= end if end > 0 else piece.min().item() <= end for _, piece in scanned(values))


def _with_marking(destination: Destination, marking: Marking) -> Destination:
    """Gives the destination with a marking's nodata value or mask, and with any wider type that it needs."""
    each = (
        destination.each._replace(dtype=marking.wider_type, pixel_type=None) if marking.wider_type else destination.each
    )
    metadata = each.metadata._replace(nodata=marking.nodata, has_mask=marking.has_mask)
    return destination._replace(each=each._replace(metadata=metadata))


def mask_of(validity: Validity) -> Node:
    """Gives what a file's mask holds: 1 where a pixel is valid, and elsewhere 0."""
    return as_flags(build.apply("sub", build.scalar(1), validity.flags))


class MaskWriter(Writer):
    """Takes the values of `mask_of`, and writes them as the mask of another writer's files."""

    layout = "nkhwc"

    def __init__(self, target: Writer) -> None:
        self._target = target

    def write(self, box: Box, values: Array) -> None:
        self._target.write_mask(box, values.view(np.bool_))
