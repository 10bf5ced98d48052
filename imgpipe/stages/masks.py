"""Numbers the objects of a mask that is given where labels are expected."""

from imgpipe.graph import build, keys
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import UINT32
from imgpipe.graph.validity import as_flags, either
from imgpipe.stages.connected import Rules, labelled
from imgpipe.stages.image import Image
from imgpipe.stages.neighbourhood import Neighbourhood
from imgpipe.stages.objects import is_background
from imgpipe.stages.rounding import to_whole


def may_be_mask(image: Image) -> bool:
    """Tells whether it is a mask, or an array or a file of a type in which masks are kept."""
    if image.content is not Content.PICTURE:
        return image.content is Content.MASK
    return image.pixel_type.kind == "f" or image.pixel_type.itemsize <= 2


def as_labels(image: Image, near: Neighbourhood) -> Node:
    """Gives labels for an image that `may_be_mask`, in the shape of that of `near`.

    An array or a file does not say that it is a mask. So a plane or volume that has only 0 and white is taken for
    one, and the values of any other are its labels.
    """
    background = is_background(image)
    flags = _spread(build.apply("equal", background, build.scalar(0)), near.image)
    if image.content is Content.MASK or (image.range.ends == (0, 1) and image.is_whole):
        return near.run(labelled, flags)
    is_plain = either(background, as_flags(image.combine("equal", image.white).node))
    is_grey = _spread(build.apply("equal", is_plain, build.scalar(0)), near.image)

    def anywhere(marks: Node, rules: Rules) -> Node:
        found = marks
        for axis in rules.axes:
            found = build.sweep(found, "max", axis)
        return as_flags(build.apply("max", marks, found))

    numbers = build.saturate(near.run(labelled, flags), UINT32)
    return keys.where(near.run(anywhere, is_grey), to_whole(image), numbers)


def _spread(flags: Node, model: Image) -> Node:
    """Gives the flags in the shape of the model."""
    for axis, size in enumerate(model.shape):
        flags = flags if flags.shape[axis] == size else build.repeated(flags, axis, size)
    return as_flags(flags)
