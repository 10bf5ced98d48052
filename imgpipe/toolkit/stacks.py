"""Does work across frames, which follows one axis of a stack and keeps its other axes apart."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Literal

from imgpipe.graph import build
from imgpipe.graph.placement import Spaced, Taken
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Array, Y
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import fills
from imgpipe.toolkit.axes import AxisSizes, has_c_axis, sizes_around, with_channels
from imgpipe.toolkit.filtering import correlate, extend
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.kinds import Fills

Along = Annotated[Literal["z", "t"] | None, "Which axis of a stack the frames are on. Default: Z, or else T."]
# Work across frames. It takes an image, and the axis of the image on which the frames lie.
Work = Callable[[Image, int], Image]
# It takes the number of old frames, and says which of them the new ones stand for, or None if each combines several.
Picks = Callable[[int], Taken]
# Longer windows of floats are summed in blocks of frames, which is faster, but makes a live stream wait for a block.
_LONGEST_LIVE_WINDOW = 256


def across_frames(image: Image, along: str | None, work: Work, picks: Picks) -> Image:
    """Does `work` along one axis of a stack: the one that `along` names, or else the `usual_axis`.

    `picks` says which old frames the new ones stand for. An axis whose frames are all combined into one is removed.
    """
    sizes = dict(image.frame_axes)
    if list(sizes) == ["c"] and has_c_axis(image) and along != "c":  # it is one frame, with channels
        return with_channels(image, lambda frame: across_frames(frame, along, work, picks))
    if along and sizes and along not in sizes:
        raise UsageError(f"the stack has no {along.upper()} axis, only {', '.join(sizes).upper()}; leave out --along")
    if not sizes:
        return _placed(work(image, FRAME), image, "", image.shape.frames, picks)
    name = along or usual_axis(sizes)
    sizes = sizes if name in sizes else {name: 1} | sizes
    count = sizes[name]
    if count == image.shape.frames:
        result = work(image, FRAME)
    else:
        result = _along_one_axis(image, sizes_around(tuple(sizes.items()), name), work)
    sizes[name] = result.shape.frames * count // image.shape.frames
    if picks(count) is None:
        del sizes[name]
    return _placed(result, image, name, count, picks)._replace(axes=tuple(sizes.items()))


def depth_name(image: Image, along: str | None) -> str:
    """Gives the name of the axis that `across_frames` follows. It is "" for plain frames."""
    sizes = dict(image.frame_axes)
    return (along or usual_axis(sizes)) if sizes else ""


def frame_count(image: Image, along: str | None) -> int:
    """Gives the length of the axis that `across_frames` follows."""
    sizes = dict(image.frame_axes)
    return sizes.get(depth_name(image, along), 1) if sizes else image.shape.frames


def has_volumes(image: Image) -> bool:
    """Tells whether an image's frames are slices along a named Z axis."""
    return dict(image.frame_axes).get("z", 1) > 1


def usual_axis(sizes: dict[str, int]) -> str:
    """Chooses the axis to work along: Z, or else T, or else another that is not C.

    One of length 1 counts only if all have that length.
    """
    names = [name for name in ("z", "t", *sizes) if name in sizes and name != "c"]
    return next((name for name in names if sizes[name] > 1), names[0] if names else "z")


def _placed(result: Image, image: Image, name: str, count: int, picks: Picks) -> Image:
    """Records in the result's placement which of the image's `count` frames along the axis `name` it stands for."""
    runs = picks(count)
    placement = image.placement if runs == [range(count)] else image.placement.picking(name, count, runs)
    return result._replace(placement=result.placement._replace(picks=placement.picks))


def _along_one_axis(image: Image, sizes: AxisSizes, work: Work) -> Image:
    """Does work along one of several axes that share the frames.

    The `sizes` are those before it, its own, and after it.

    Meanwhile that axis takes the place of results, with the slower axes as frames and the faster as channels.
    """

    def one(result: int, channel: int) -> Image:
        plane = image.pick(RESULT, result, result + 1).pick(CHANNEL, channel, channel + 1)
        done = work(plane.moved(lambda node: build.regroup(node, *sizes)), RESULT)
        return done.moved(lambda node: build.regroup(node, math.prod(node.shape[:Y])))

    rows = [[one(result, channel) for channel in range(image.shape.channels)] for result in range(image.shape.results)]
    return join([join(row, CHANNEL) for row in rows], RESULT)


def as_rows(image: Image, axis: int, work: Callable[[Image], Image]) -> Image:
    """Does `work` with this axis in the place of the rows, since windows slide along rows and columns only."""
    done = work(image.moved(lambda node: build.swap(node, axis, Y))).moved(lambda node: build.swap(node, axis, Y))
    return done._replace(placement=image.placement)  # the true rows have not moved


def check_has_frames(image: Image, axis: int) -> None:
    """Refuses work across frames where there is only one, which means that a stack was not read as one.

    It also refuses frames of several stacks, until the user has chosen among them.
    """
    if image.has_mixed_frames and not image.placement.picks:
        raise UsageError(
            "the frames are the channels and slices of several unequal images, which this would mix; "
            "split the file, as with bfconvert FILE s%s.ome.tif, or first choose frames with select --frame"
        )
    if image.shape[axis] > 1:
        return
    remedy = "to take several files as frames, add --stack"
    if image.has_guessed_channels:
        remedy = "if its channels are frames, give --layout nhw"
    elif any(size > 1 and name != "c" for name, size in image.axes):
        remedy = "name another axis with --along"
    raise UsageError(f"there is only one frame to work across; {remedy}")


def _check_depth(stack: Image, axis: int, front: int, back: int, border: str) -> None:
    """Refuses a stack with too few frames for a window that reaches so far to the front and the back.

    A window of past frames alone may get a single one, since it has to serve a live stream's first frame.
    """
    depth = front + back + 1
    if back or stack.has_guessed_channels:
        check_has_frames(stack, axis)
    if border == "valid" and depth > stack.shape[axis]:
        raise UsageError(f"a window of {depth} frames does not fit in {stack.shape[axis]}; use another --border")


def with_depth(image: Image, along: str | None, reach: tuple[int, ...], border: str, value: float, work: Work) -> Image:
    """Does the work of a window that reaches so far to the front and the back, across a stack's frames.

    `work` gets the stack with its border in depth.
    """
    front, back = reach

    def bordered(stack: Image, axis: int) -> Image:
        _check_depth(stack, axis, front, back, border)
        colours, alpha = stack._replace(alpha=None), stack.alpha
        if border != "valid":
            colours = as_rows(colours, axis, lambda rows: extend(rows, (0, 0, front, back), border, value))
        elif alpha is not None:
            alpha = alpha.pick(axis, front, stack.shape[axis] - back)
        return work(colours, axis)._replace(alpha=alpha)

    return across_frames(
        image, along, bordered, lambda count: [range(front, count - back) if border == "valid" else range(count)]
    )


def in_depth(
    image: Image, along: str | None, depth: int, border: str, value: float, window: Callable[[list[Image]], Image]
) -> Image:
    """Applies a window that is `depth` frames deep.

    `window` takes the layers under it, from the front. Each is the stack, shifted by one more frame.
    """

    def work(stack: Image, axis: int) -> Image:
        return window([stack.pick(axis, at, at + stack.shape[axis] - depth + 1) for at in range(depth)])

    return with_depth(image, along, (depth // 2, (depth - 1) // 2), border, value, work)


def correlate_frames(
    image: Image,
    taps: Array,
    along: str | None,
    border: str,
    value: Fills,
    anchor: int | None = None,
    stride: int = 1,
    dilation: int = 1,
) -> Image:
    """Correlates a stack with one line of taps across its frames."""
    before = (len(taps) // 2 if anchor is None else anchor) * dilation
    reach = (len(taps) - 1) * dilation

    def work(fill: float, stack: Image, axis: int) -> Image:
        _check_depth(stack, axis, before, reach - before, border)
        return as_rows(stack, axis, functools.partial(down_columns, fill))

    def down_columns(fill: float, rows: Image) -> Image:
        return correlate(
            rows,
            taps[:, None],
            border=border,
            value=fill,
            anchor=None if anchor is None else (0, anchor),
            stride=(1, stride),
            dilation=(1, dilation),
            row_by_row=len(taps) <= _LONGEST_LIVE_WINDOW,
        )

    def picks(count: int) -> Taken:
        taken = range(before, count - reach + before, stride) if border == "valid" else range(0, count, stride)
        # With a stride, a new frame lies at the centre of its window.
        shift = reach / 2 - before if stride > 1 else 0
        return Spaced(taken.start + shift, stride) if shift else [taken]

    return fills.each_with_its_own(
        image, value, lambda own, fill: across_frames(own, along, functools.partial(work, fill), picks)
    )
