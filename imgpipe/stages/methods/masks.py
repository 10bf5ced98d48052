"""Makes the masks that stages for objects need, and numbers the objects of one that is given as labels."""

import functools

from imgpipe.graph import build, keys
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import UINT8, UINT32
from imgpipe.graph.validity import as_flags
from imgpipe.stages.methods.connected import Rules, labelled
from imgpipe.stages.methods.neighbourhood import Neighbourhood
from imgpipe.stages.objects import is_background
from imgpipe.toolkit import missing
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.rounding import to_whole


def holes_of(image: Image) -> Node | None:
    """Gives the flags of the pixels that are missing or NaN, if any can be."""
    return missing.flags_of(image) or (None if image.node.range.finite else missing.is_nan(image.node))


def may_be_mask(image: Image) -> bool:
    """Tells whether an image is a mask, or may be one. Classes are not, nor is uint32, the type of labels."""
    return image.content is Content.MASK or not (image.has_classes or image.pixel_type == UINT32)


def as_labels(image: Image, near: Neighbourhood) -> Node:
    """Gives labels for an image that `may_be_mask`, in the shape of `near.image`. A mask's objects get numbers.

    An array or a file does not say that it is a mask. So a plane or volume is taken for one if its only value beside
    0 is 1, 255 or white. The values of any other are its labels.
    """
    background = is_background(image)
    numbers = near.run(labelled, spread(build.apply("equal", background, build.scalar(0)), near.image))
    if image.content is Content.MASK or (image.range.ends == (0, 1) and image.is_whole):
        return numbers
    # Each value that a mask may have gets a code from 1, and all others the next.
    usual = sorted({1, 255, image.white})
    other = build.scalar(len(usual) + 1)
    codes: Node = other
    for code, value in enumerate(usual, 1):
        codes = keys.where(as_flags(image.combine("equal", value).node), build.scalar(code), codes)

    def extreme(op: str, of_background: Node) -> Node:
        def all_over(node: Node, rules: Rules) -> Node:
            found = functools.reduce(lambda inner, axis: build.sweep(inner, op, axis), rules.axes, node)
            return build.apply(op, node, found)

        return near.run(
            all_over, _broadcast(build.saturate(keys.where(background, of_background, codes), UINT8), near.image)
        )

    least, greatest = extreme("min", other), extreme("max", build.scalar(0))
    least = build.apply("min", least, build.scalar(len(usual)))
    return keys.where(build.apply("above", greatest, least), to_whole(image), build.saturate(numbers, UINT32))


def spread(flags: Node, model: Image) -> Node:
    """Gives the flags in the shape of the model."""
    return as_flags(_broadcast(flags, model))


def _broadcast(node: Node, model: Image) -> Node:
    for axis, size in enumerate(model.shape):
        node = node if node.shape[axis] == size else build.repeated(node, axis, size)
    return node
