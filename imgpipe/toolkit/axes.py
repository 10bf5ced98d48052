"""Finds, matches and rearranges a stack's named axes.

T, Z and C run along the frames in the file's order, so 2-D stages need not know them.
"""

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
AxisSizes = tuple[int, int, int]


def sizes_around(axes: FrameAxes, name: str) -> AxisSizes:
    """Gives the sizes before, of and after one named axis. With T=2, Z=5 and C=3, "z" gives (2, 5, 3)."""
    sizes, index = [size for _, size in axes], [each for each, _ in axes].index(name)
    return math.prod(sizes[:index]), sizes[index], math.prod(sizes[index + 1 :])


def channel_count(image: Image) -> int:
    """Gives the number of channels of an image's pixels, or if that is 1 the length of any C axis."""
    return image.shape.channels if image.shape.channels > 1 else dict(image.frame_axes).get("c", 1)


def has_c_axis(image: Image) -> bool:
    """Tells whether an image's channels lie along its frames, as a C axis, rather than in its pixels."""
    return channel_count(image) > image.shape.channels


def c_as_channels(image: Image) -> Image:
    """Gives the image with its C axis, if it has one, as the channels of its pixels."""
    if not has_c_axis(image):
        return image
    axes = image.frame_axes
    moved = image.moved(_on_each(RESULT, lambda node: _frames_as_channels(node, sizes_around(axes, "c"))))
    return moved._replace(axes=tuple(each for each in axes if each[0] != "c"), channels=None, has_bands=True)


def making_channels(image: Image, work: Callable[[Image], Image]) -> Image:
    """Does work that makes new channels from a pixel's channels. A C axis stands in for them, and keeps its place."""
    if not has_c_axis(image):
        return work(image)
    result = with_channels(image, work)
    return result._replace(placement=result.placement.picking("c", channel_count(image), None), channels=None)


def with_channels(image: Image, work: Callable[[Image], Image]) -> Image:
    """Does work that needs a C axis as the channels of pixels, and then puts the axis back.

    Each channel has to be still what it was afterwards. For work that makes new ones, see `making_channels`.
    """
    if not has_c_axis(image):
        return work(image)
    result = work(c_as_channels(image))
    if result.shape.frames > 1 and not result.frame_axes:  # it has made new frames, which have no C axis
        return result
    sizes = dict(result.frame_axes) | {"c": result.shape.channels}
    axes = tuple((name, sizes[name]) for name, _ in image.frame_axes if name in sizes)
    return _channels_as_c(result, axes)._replace(channels=image.channels)


def matched(image: Image, operand: Image) -> tuple[Image, Image]:
    """Gives an image and its operand with the same axes in the same order, so that their frames pair up.

    Whichever lacks an axis is repeated along it.
    """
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
    """Makes one frame of each run of `depth` frames, which become its results. The node has to have one result."""
    return _on_each(CHANNEL, lambda plane: build.regroup(plane, plane.shape.frames // depth, depth))(node)


def as_slices(node: Node) -> Node:
    """Undoes `as_volumes`."""
    return _on_each(CHANNEL, _merged)(node)


def _with_same_channels(image: Image, operand: Image) -> tuple[Image, Image]:
    """Moves the operand's channels to where the image has its own: on a C axis, or in the pixels."""
    count = channel_count(image)
    if count == 1 or count != channel_count(operand) or has_c_axis(image) == has_c_axis(operand):
        return image, operand
    if has_c_axis(operand):
        return image, c_as_channels(operand)
    frames = _named_like(operand, image) or (("q", operand.shape.frames),)
    return image, _channels_as_c(operand, (*(each for each in frames if each[0] != "c"), ("c", count)))


def _named_like(image: Image, other: Image) -> FrameAxes:
    """Gives an image's named axes. If it has none, it may borrow one from the `other` image.

    Plain frames are the other's Z, or else its T, if that has their length and is not all of the other's frames.
    """
    if image.frame_axes or image.shape.frames == other.shape.frames:
        return image.frame_axes
    sizes = dict(other.frame_axes)
    return tuple((name, sizes[name]) for name in "ztqc" if sizes.get(name) == image.shape.frames)[:1]


def _long(axes: FrameAxes) -> FrameAxes:
    """Leaves out the axes of length 1."""
    return tuple((name, size) for name, size in axes if size > 1)


def _pair_up_as_they_are(ours: FrameAxes, theirs: FrameAxes) -> bool:
    """Tells whether frames go one by one. Programs often call the one axis of a plain stack Z or T at random."""
    ours, theirs = _long(ours), _long(theirs)
    if len(ours) != 1 or len(theirs) != 1 or ours == theirs:
        return ours == theirs
    ((our_name, our_size),), ((their_name, their_size),) = ours, theirs
    return our_size == their_size and "c" not in (our_name, their_name)


def _joint_axes(ours: FrameAxes, theirs: FrameAxes) -> FrameAxes:
    """Gives the axes that the image (`ours`) and its operand (`theirs`) have between them, in the image's order.

    An axis that only the operand has comes first, or last if it is C. Sizes that do not broadcast are refused.
    """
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
    """Moves an image's frames from the `old` axes to the `new`, and repeats them along any that it lacks."""
    moved = image.moved(_on_each(RESULT, _on_each(CHANNEL, lambda node: _arranged_plane(node, _long(old), _long(new)))))
    placement = image.placement
    for name, _ in set(_long(new)) - set(old):
        placement = placement.picking(name, 1, None)
    return moved._replace(axes=new, placement=placement)


def _arranged_plane(node: Node, old: FrameAxes, new: FrameAxes) -> Node:
    """Arranges one result and channel: it puts the node's axes in the new order, and repeats it along the others."""
    wanted = tuple(each for each in new if each in old)
    for axis in wanted:
        if old == wanted:
            break
        if sizes_around(old, axis[0])[2] > 1:
            node = _merged(build.swap(build.regroup(node, *sizes_around(old, axis[0])), RESULT, CHANNEL))
            old = (*(each for each in old if each != axis), axis)
    outer = 1
    for is_own, run in itertools.groupby(new, wanted.__contains__):
        count = math.prod(size for _, size in run)
        if not is_own:
            node = _repeated(node, (outer, count, node.shape.frames // outer))
        outer *= count
    return node


def _repeated(node: Node, sizes: AxisSizes) -> Node:
    """Repeats frames along a new axis. The `sizes` are those before it, its own, and those after it."""
    outer, count, inner = sizes
    if outer == 1:  # strips cut frames best, so the repeats go there
        return _merged(build.repeated(build.regroup(node, 1, inner), FRAME, count))
    return _merged(build.repeated(build.regroup(node, outer, 1, inner), RESULT, count))


def _merged(node: Node) -> Node:
    """Gives all of a node's results and channels as frames."""
    return build.regroup(node, math.prod(node.shape[:Y]))


def _on_each(axis: int, move: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """Makes a function that applies `move` to each place along an axis by itself, and joins what it gives.

    Frames can be regrouped only for one result and channel at a time.
    """

    def on_all(node: Node) -> Node:
        return build.join([move(build.pick(node, axis, at, at + 1)) for at in range(node.shape[axis])], axis)

    return on_all


def _frames_as_channels(node: Node, sizes: AxisSizes) -> Node:
    """Turns one axis of the frames into channels. The `sizes` are those before it, its own, and those after it."""
    outer, count, inner = sizes
    if inner == 1:
        return build.regroup(node, outer, 1, count)
    if outer == 1:
        return build.join([build.pick(node, FRAME, at * inner, (at + 1) * inner) for at in range(count)], CHANNEL)
    grouped = build.regroup(node, *sizes)
    return build.join([_merged(build.pick(grouped, RESULT, at, at + 1)) for at in range(count)], CHANNEL)


def _channels_as_c(image: Image, axes: FrameAxes) -> Image:
    """Undoes `c_as_channels`, for an image that is to have these `axes`."""
    outer, count, inner = sizes_around(axes, "c")

    def move(node: Node) -> Node:
        if inner == 1:
            return _merged(node)
        channels = [build.pick(node, CHANNEL, at, at + 1) for at in range(count)]
        if outer == 1:
            return build.join(channels, FRAME)
        return _merged(build.join([build.regroup(each, outer, 1, inner) for each in channels], RESULT))

    return image.moved(_on_each(RESULT, move))._replace(axes=axes, channels=None)
