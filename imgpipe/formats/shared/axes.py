"""Puts an input's named axes into another order, for code that reads it without a graph."""

from imgpipe.formats.shared.base import Input
from imgpipe.graph.layout import FrameAxes
from imgpipe.storage.arranged import Arranged


def arranged(source: Input, axes: FrameAxes) -> Input:
    """Gives an input whose frames run along these `axes`, in this order."""
    old = source.metadata.axes
    if [each for each in old if each[1] > 1] == [each for each in axes if each[1] > 1]:
        return source._replace(metadata=source.metadata._replace(axes=axes))
    return source._replace(
        values=Arranged(source.values, old, axes),
        mask=source.mask and Arranged(source.mask, old, axes),
        metadata=source.metadata._replace(axes=axes),
    )


def has_c_axis(source: Input) -> bool:
    """Tells whether an input's channels lie among its frames, as a C axis, and not in its pixels."""
    return source.values.shape.channels == 1 and dict(source.metadata.axes).get("c", 1) > 1


def c_as_channels(source: Input) -> Input:
    """Gives the input with its C axis, if it has one, as the channels of its pixels."""
    if not has_c_axis(source):
        return source
    return arranged(source, tuple(each for each in source.metadata.axes if each[0] != "c"))


def matched(first: Input, second: Input) -> tuple[Input, Input]:
    """Gives two inputs the same axes in the same order, as far as their names and lengths allow.

    An input that lacks an axis of the other is repeated along it.
    """
    if not (first.metadata.axes and second.metadata.axes) and first.values.shape == second.values.shape:
        return first, second
    first, second = c_as_channels(first), c_as_channels(second)
    ours, theirs = ({name: size for name, size in each.metadata.axes if size > 1} for each in (first, second))
    are_plain_stacks = len(ours) == len(theirs) == 1 and first.values.shape == second.values.shape
    if not (first.metadata.axes or second.metadata.axes) or are_plain_stacks:
        return first, second
    is_named = all(axes or each.values.shape.frames == 1 for axes, each in ((ours, first), (theirs, second)))
    if not is_named or any(theirs.get(name, size) != size for name, size in ours.items()):
        return first, second
    joint = tuple((ours | theirs).items())
    return arranged(first, joint), arranged(second, joint)
