"""Declares `pick`, which keeps some of an image's objects, by their rows in the table of `stats --shape`."""

import functools
from typing import Annotated

from imgpipe.graph.arrays import ArrayFunction, ArrayWork
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, UINT32, Range, X, Y
from imgpipe.messages.errors import UsageError, suggest
from imgpipe.toolkit import kinds, missing
from imgpipe.toolkit.declare import Reads, stage
from imgpipe.toolkit.image import FLAT, Image

FAMILY = "Objects and measurements"

_OF_BRIGHTNESS = {"min", "max", "mean", "std", "sum", "weighted_x", "weighted_y", "weighted_z"}


@stage("--where 'count > 2'", keeps=Keeps.AS_FILTER, gives=Content.CLASSES, alpha="drop", reads=Reads.OWN)
def pick(
    image: Image,
    *,
    where: Annotated[kinds.Condition, kinds.CONDITION, "An expression of the columns of stats --shape."],
    in_: Annotated[Image | None, kinds.OPERAND, "The image for mean, sum and the like, as in '(input)'."] = None,
    spacing: kinds.Microns = None,
) -> Image:
    """Keep the labels for which a condition is true, and number them anew from 1, in their order, as uint32.

    An example is 'count > 50 and roundness > 0.8 and not on_border'. The text is parsed, and never run as code.
    A mask is labelled first: in any type but uint32, that has only 0 and either 1, 255 or white.
    """
    from imgpipe.stages.methods import masks
    from imgpipe.stages.methods.neighbourhood import Neighbourhood
    from imgpipe.stages.methods.tallies import choosing, objects, shapes

    flags = missing.flags_of(image)
    labels = missing.zeroed(image, flags)._replace(alpha=None, validity=None)
    if masks.may_be_mask(image):
        near = Neighbourhood(labels, connectivity=None, along=None)
        found = masks.as_labels(labels, near)
        labels = labels.holding(found).typed(found.dtype)._replace(objects_span=near.span)
    values = _values(labels, in_, where)
    depth_axis = objects.depth_axis_of(labels, labels, per=None)
    has_shape = not set(where.names).isdisjoint(shapes.NAMES[2] + shapes.NAMES[3])
    size = shapes.PixelSize.of(labels, spacing, depth_axis) if has_shape else None
    words, measuring = objects.prepared(values, labels, depth_axis, size)
    known = [name for name in measuring.own_names(has_shape=True) if name != "unit"]
    if unknown := next((name for name in where.names if name not in known), None):
        raise UsageError(f"these objects have no column {unknown!r}; {suggest(unknown, known)}")
    axes = (RESULT, CHANNEL, Y, X) if depth_axis is None else (FRAME, RESULT, CHANNEL, Y, X)
    settings = measuring, where
    schedule = Whole(
        axes, bytes_a_value=2 * words.dtype.itemsize + 4, on_stored=functools.partial(choosing.on_stored, *settings)
    )
    function = ArrayFunction(
        "objects picked", choosing.on_arrays, schedule, cost=15, settings=settings, reproducible=True
    )
    low, high = labels.range.ends
    most = Range(0, int(min(high - low + 2, labels.shape.size, (1 << 32) - 1)))
    numbers = labels.holding(ArrayWork.of(function, [words], UINT32, most, labels.shape)).typed(UINT32)
    return missing.marked(numbers._replace(objects_span=FLAT if depth_axis is None else depth_axis), flags)


def _values(labels: Image, given: Image | None, where: kinds.Condition) -> Image:
    """Gives the image whose brightness is measured. Where none is asked for, the labels stand in for it."""
    if labels.shape.results > 1:
        raise UsageError("the labels have several results; select one")
    if given is None:
        if needed := sorted(_OF_BRIGHTNESS.intersection(where.names)):
            raise UsageError(f"{needed[0]} is a brightness, so name its image, as in --in '(input)' or --in FILE")
        return labels
    if not isinstance(given, Image):
        raise UsageError("--in takes a file or a branch, as in --in '(input)'")
    if given.shape[Y:] != labels.shape[Y:] or any(
        given.shape[axis] not in (1, labels.shape[axis]) for axis in range(Y)
    ):
        raise UsageError(
            f"the labels are {labels.shape}, and --in is {given.shape}; it needs their size, and for colours "
            "one channel, as in --in '(input | gray)'"
        )
    return given._replace(alpha=None)
