"""A stack's named axes. T, Z and C run along its frames in the file's order, so 2-D stages need not know them."""

import itertools
import math
from collections.abc import Callable

from imgpipe.graph import build
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Y
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit.image import Image

# The sizes of all slower axes together, of one axis, and of all faster ones together.
Groups = tuple[int, int, int]


def groups_of(axes: FrameAxes, name: str) -> Groups:
    sizes, index = [size for _, size in axes], [each for each, _ in axes].index(name)
    return math.prod(sizes[:index]), sizes[index], math.prod(sizes[index + 1 :])


def channel_count(image: Image) -> int:
    """The length of its C axis, if its pixels have no channels of their own."""
    return image.shape.channels if image.shape.channels > 1 else dict(image.frame_axes).get("c", 1)


def has_c_axis(image: Image) -> bool:
    return channel_count(image) > image.shape.channels


def c_as_channels(image: Image) -> Image:
    """The image with its C axis, if it has one, as the channels of its pixels."""
    if not has_c_axis(image):
        return image
    axes = image.frame_axes
    moved = image.moved(_on_each(RESULT, lambda node: _frames_as_channels(node, groups_of(axes, "c"))))
    return moved._replace(axes=tuple(each for each in axes if each[0] != "c"), channels=None, has_bands=True)


def on_channels(image: Image, work: Callable[[Image], Image]) -> Image:
    """For work that makes new channels of a pixel's channels. A C axis stands in for those, and keeps its place."""
    if not has_c_axis(image):
        return work(image)
    result = with_channels(image, work)
    return result._replace(placement=result.placement.picking("c", channel_count(image), None), channels=None)


def with_channels(image: Image, work: Callable[[Image], Image]) -> Image:
    """The same for work after which each channel is still what it was."""
    if not has_c_axis(image):
        return work(image)
    result = work(c_as_channels(image))
    if result.shape.frames > 1 and not result.frame_axes:  # it has made new frames, which have no C axis
        return result
    sizes = dict(result.frame_axes) | {"c": result.shape.channels}
    axes = tuple((name, sizes[name]) for name, _ in image.frame_axes if name in sizes)
    return _channels_as_c(result, axes)._replace(channels=image.channels)


def matched(image: Image, operand: Image) -> tuple[Image, Image]:
    """The two with the same axes in the same order, so that their frames pair up. A missing axis is repeated."""
    image, operand = _with_same_channels(image, operand)
    if operand.shape.frames == 1:
        return image, operand
    if image.shape.frames == 1:
        return image._replace(axes=operand.frame_axes or image.axes), operand
    ours, theirs = _named_like(image, operand), _named_like(operand, image)
    if not ours or not theirs or _pair_up_as_they_are(ours, theirs):
        return image, operand
    joint = _joint_axes(ours, theirs)
    return _arranged(image, ours, joint), _arranged(operand, theirs, joint)


def reordered(image: Image, new: FrameAxes) -> Image:
    """Gives the image with its named axes in another order."""
    return image if new == image.frame_axes else _arranged(image, image.frame_axes, new)


def as_volumes(node: Node, depth: int) -> Node:
    """Makes a frame of each run of so many frames, which become its results. The node has to have one result."""
    return _on_each(CHANNEL, lambda plane: build.regroup(plane, plane.shape.frames // depth, depth))(node)


def as_slices(node: Node) -> Node:
    """Undoes `as_volumes`."""
    return _on_each(CHANNEL, _merged)(node)


def _with_same_channels(image: Image, operand: Image) -> tuple[Image, Image]:
    """If one has its channels on a C axis and the other in its pixels, the operand follows the image."""
    count = channel_count(image)
    if count == 1 or count != channel_count(operand) or has_c_axis(image) == has_c_axis(operand):
        return image, operand
    if has_c_axis(operand):
        return image, c_as_channels(operand)
    frames = _named_like(operand, image) or (("q", operand.shape.frames),)
    return image, _channels_as_c(operand, (*(each for each in frames if each[0] != "c"), ("c", count)))


def _named_like(image: Image, other: Image) -> FrameAxes:
    """Plain frames are the other's Z, or else its T, if that has their length and is not all of its frames."""
    if image.frame_axes or image.shape.frames == other.shape.frames:
        return image.frame_axes
    sizes = dict(other.frame_axes)
    return tuple((name, sizes[name]) for name in "ztqc" if sizes.get(name) == image.shape.frames)[:1]


def _long(axes: FrameAxes) -> FrameAxes:
    return tuple((name, size) for name, size in axes if size > 1)


def _pair_up_as_they_are(ours: FrameAxes, theirs: FrameAxes) -> bool:
    """Tells whether frames go one by one. Programs often call the one axis of a plain stack Z or T at random."""
    ours, theirs = _long(ours), _long(theirs)
    if len(ours) != 1 or len(theirs) != 1 or ours == theirs:
        return ours == theirs
    ((our_name, our_size),), ((their_name, their_size),) = ours, theirs
    return our_size == their_size and "c" not in (our_name, their_name)


def _joint_axes(ours: FrameAxes, theirs: FrameAxes) -> FrameAxes:
    """In the image's order. An axis that only the operand has comes first, or if it is C last."""
    sizes = dict(ours)
    for name, size in _long(theirs):
        if sizes.get(name, 1) not in (1, size):
            raise UsageError(
                f"the operand's {name.upper()} axis has {size} places, and the input's {sizes[name]}; "
                "each axis must be equal, or 1, or missing"
            )
        sizes = sizes | {name: size} if name in sizes or name == "c" else {name: size} | sizes
    return tuple(sizes.items())


def _arranged(image: Image, old: FrameAxes, new: FrameAxes) -> Image:
    moved = image.moved(_on_each(RESULT, _on_each(CHANNEL, lambda node: _arranged_plane(node, _long(old), _long(new)))))
    placement = image.placement
    for name, _ in set(_long(new)) - set(old):
        placement = placement.picking(name, 1, None)
    return moved._replace(axes=new, placement=placement)


def _arranged_plane(node: Node, old: FrameAxes, new: FrameAxes) -> Node:
    """First puts its own axes in the new order, and then repeats it along the others."""
    wanted = tuple(each for each in new if each in old)
    for axis in wanted:
        if old == wanted:
            break
        if groups_of(old, axis[0])[2] > 1:
            node = _merged(build.swap(build.regroup(node, *groups_of(old, axis[0])), RESULT, CHANNEL))
            old = (*(each for each in old if each != axis), axis)
    outer = 1
    for is_own, run in itertools.groupby(new, wanted.__contains__):
        count = math.prod(size for _, size in run)
        if not is_own:
            node = _repeated(node, (outer, count, node.shape.frames // outer))
        outer *= count
    return node


def _repeated(node: Node, groups: Groups) -> Node:
    outer, count, inner = groups
    if outer == 1:  # strips cut frames best, so the repeats go there
        return _merged(build.repeated(build.regroup(node, 1, inner), FRAME, count))
    return _merged(build.repeated(build.regroup(node, outer, 1, inner), RESULT, count))


def _merged(node: Node) -> Node:
    """All of its planes as frames."""
    return build.regroup(node, math.prod(node.shape[:Y]))


def _on_each(axis: int, move: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """Frames can be regrouped only for one result and channel at a time."""

    def on_all(node: Node) -> Node:
        return build.join([move(build.pick(node, axis, at, at + 1)) for at in range(node.shape[axis])], axis)

    return on_all


def _frames_as_channels(node: Node, groups: Groups) -> Node:
    outer, count, inner = groups
    if inner == 1:
        return build.regroup(node, outer, 1, count)
    if outer == 1:
        return build.join([build.pick(node, FRAME, at * inner, (at + 1) * inner) for at in range(count)], CHANNEL)
    grouped = build.regroup(node, *groups)
    return build.join([_merged(build.pick(grouped, RESULT, at, at + 1)) for at in range(count)], CHANNEL)


def _channels_as_c(image: Image, axes: FrameAxes) -> Image:
    """The reverse of `c_as_channels`, for an image that is to have these `axes`."""
    outer, count, inner = groups_of(axes, "c")

    def move(node: Node) -> Node:
        if inner == 1:
            return _merged(node)
        channels = [build.pick(node, CHANNEL, at, at + 1) for at in range(count)]
        if outer == 1:
            return build.join(channels, FRAME)
        return _merged(build.join([build.regroup(each, outer, 1, inner) for each in channels], RESULT))

    return image.moved(_on_each(RESULT, move))._replace(axes=axes, channels=None)
