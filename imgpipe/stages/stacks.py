"""Work across frames, which follows one axis of a stack and keeps its other axes apart."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

from imgpipe.errors import UsageError
from imgpipe.graph import build
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Array, Y
from imgpipe.notes import note
from imgpipe.stages.filtering import correlate
from imgpipe.stages.image import Image, join

Along = Annotated[Literal["z", "t"] | None, "Which axis of a stack the frames are on. Default: Z, or else T."]
# It takes an image, and the axis of that on which the frames lie.
Work = Callable[[Image, int], Image]
# For so many frames, those that the new ones stand for. None if they stand for several.
Picks = Callable[[int], list[range] | None]
# Longer windows of floats are summed in blocks of frames, which is faster, but makes a live stream wait for a block.
_LONGEST_LIVE_WINDOW = 256


def across_frames(image: Image, along: str | None, work: Work, picks: Picks) -> Image:
    sizes = dict(image.frame_axes)
    if along and sizes and along not in sizes:
        raise UsageError(f"the stack has no {along.upper()} axis, only {', '.join(sizes).upper()}; leave out --along")

    def placed(result: Image, name: str, count: int) -> Image:
        runs = picks(count)
        return result._replace(
            placement=image.placement if runs == [range(count)] else image.placement.picking(name, count, runs)
        )

    if not sizes:
        return placed(work(image, FRAME), "", image.shape.frames)
    name = along or next((each for each in ("z", "t", *sizes) if each in sizes and each != "c"), "z")
    sizes = {name: 1} | sizes if name not in sizes else sizes
    if sizes[name] == image.shape.frames:
        result = work(image, FRAME)
    else:
        inner = math.prod(list(sizes.values())[list(sizes).index(name) + 1 :])
        result = _in_groups(image, (image.shape.frames // sizes[name] // inner, sizes[name], inner), work)
    result = placed(result, name, sizes[name])
    sizes[name] = result.shape.frames * sizes[name] // image.shape.frames
    return result._replace(axes=tuple(sizes.items()))


def _in_groups(image: Image, groups: tuple[int, int, int], work: Work) -> Image:
    def one(result: int, channel: int) -> Image:
        plane = image.pick(RESULT, result, result + 1).pick(CHANNEL, channel, channel + 1)
        done = work(plane.moved(lambda node: build.regroup(node, *groups)), RESULT)
        return done.moved(lambda node: build.regroup(node, math.prod(node.shape[:Y])))

    rows = [[one(result, channel) for channel in range(image.shape.channels)] for result in range(image.shape.results)]
    return join([join(row, CHANNEL) for row in rows], RESULT)


def as_rows(image: Image, axis: int, work: Callable[[Image], Image]) -> Image:
    """For windows, which slide along rows and columns only."""
    return work(image.moved(lambda node: build.swap(node, axis, Y))).moved(lambda node: build.swap(node, axis, Y))


def note_one_frame(image: Image, axis: int) -> None:
    if image.shape[axis] > 1:
        return
    remedy = "to take several files as frames, add --stack"
    if image.has_guessed_channels:
        remedy = "if its channels are frames, give --layout nhw"
    note("one frame", f"there is only one frame to work across; {remedy}")


def correlate_frames(
    image: Image,
    taps: Array,
    along: str | None,
    border: str,
    value: float,
    anchor: int | None = None,
    stride: int = 1,
    dilation: int = 1,
) -> Image:
    def work(stack: Image, axis: int) -> Image:
        note_one_frame(stack, axis)
        if border == "valid" and (needed := (len(taps) - 1) * dilation + 1) > stack.shape[axis]:
            raise UsageError(f"a window of {needed} frames does not fit in {stack.shape[axis]}; use another --border")
        return as_rows(stack, axis, down_columns)

    def down_columns(rows: Image) -> Image:
        return correlate(
            rows,
            taps[:, None],
            border=border,
            value=value,
            anchor=None if anchor is None else (0, anchor),
            stride=(1, stride),
            dilation=(1, dilation),
            row_by_row=len(taps) <= _LONGEST_LIVE_WINDOW,
        )

    def picks(count: int) -> list[range]:
        before = (len(taps) // 2 if anchor is None else anchor) * dilation
        reach = (len(taps) - 1) * dilation
        return [range(before, count - reach + before, stride) if border == "valid" else range(0, count, stride)]

    return across_frames(image, along, work, picks)
