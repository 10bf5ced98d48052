"""Stages that choose or combine frames and channels."""

import functools
from typing import Annotated, Literal

import numpy as np

from imgpipe import limits
from imgpipe.errors import UsageError, counted
from imgpipe.graph import build, keys
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL
from imgpipe.stages import alpha as alphas
from imgpipe.stages import kinds
from imgpipe.stages.declare import stage
from imgpipe.stages.image import Image, join
from imgpipe.stages.stacks import Along, across_frames, as_rows, note_one_frame
from imgpipe.stages.sums import as_sum

FAMILY = "Frames and channels"

_KEPT_BY_OP = {
    "mean": Keeps.AS_AVERAGE,
    "sum": Keeps.AS_FILTER | Keeps.UNIT,
    "min": Keeps.AS_CHOICE,
    "max": Keeps.AS_CHOICE,
    "median": Keeps.AS_CHOICE & ~Keeps.VALUES,  # it may be the mean of two
}


def _ranges(indices: kinds.Indices, count: int, noun: str) -> list[range]:
    """Single numbers at even distances join into one range."""
    found: list[range] = []
    for index in indices:
        if isinstance(index, int) and not -count <= index < count:
            raise UsageError(f"there is no {noun} {index}; give 0 to {count - 1}")
        own = range(index % count, index % count + 1) if isinstance(index, int) else range(count)[slice(*index)]
        step = own[0] - found[-1][-1] if found and len(own) == 1 else 0
        if step and (len(found[-1]) == 1 or step == found[-1].step):
            found[-1] = range(found[-1].start, own[0] + step, step)
        elif own:
            found.append(own)
    if not found:
        raise UsageError(f"that takes none of the {counted(count, noun)}; count from 0, as in 0:{count}")
    return found


def _picked(indices: kinds.Indices, noun: str, image: Image, axis: int) -> Image:
    picks = _ranges(indices, image.shape[axis], noun)
    if axis == CHANNEL and image.channels is not None:
        image = image._replace(channels=[image.channels[index] for run in picks for index in run])
    return image.moved(lambda node: build.join([build.pick(node, axis, r.start, r.stop, r.step) for r in picks], axis))


def _along(image: Image, along: str | None, indices: kinds.Indices, noun: str) -> Image:
    return across_frames(
        image, along, functools.partial(_picked, indices, noun), lambda count: _ranges(indices, count, noun)
    )


def _channels(image: Image, indices: kinds.Indices) -> Image:
    alpha, colours = image.alpha, image._replace(alpha=None)
    if image.shape.channels == 1 and "c" in dict(image.frame_axes):
        return _along(image, "c", indices, "channel")
    count = image.shape.channels + 1 if alpha else image.shape.channels
    named = [n for each in _ranges(indices, count, "channel") for n in each]
    if alpha is None or image.shape.channels not in named:
        return _picked(tuple(named), "channel", colours, CHANNEL)._replace(alpha=alpha)
    picked = _picked(tuple(named), "channel", join([colours, alpha], CHANNEL), CHANNEL)
    return alphas.split(picked) if len(named) > 1 and named[-1] == image.shape.channels else picked


@stage("--channel 0", copies_bits=True, keeps=Keeps.AS_COPY)
def select(
    image: Image,
    *,
    channel: Annotated[kinds.Indices | None, kinds.INDICES, "Which channels, like 2,1,0."] = None,
    frame: Annotated[kinds.Indices | None, kinds.INDICES, "Which frames, like 5 or 2:10:2."] = None,
    along: Along = None,
) -> Image:
    """Keep some channels or frames, in any order.

    Numbers and slices are as in Python: from 0, and from the end if negative. Alpha stays, unless it is named by its
    number, which is the last.
    """
    if channel is None and frame is None:
        raise UsageError("say what to keep, with --channel or --frame")
    image = image if channel is None else _channels(image, channel)
    return image if frame is None else _along(image, along, frame, "frame")


@stage(
    "--op max",
    averages=lambda given: given["op"] == "mean" or None,
    keeps=lambda given: _KEPT_BY_OP[given["op"]] | Keeps.DETAIL,
)
def project(
    image: Image,
    *,
    op: Annotated[Literal["mean", "sum", "min", "max", "median"], "A sum gives int64 or float64."] = "mean",
    along: Along = None,
) -> Image:
    """Make one frame of all frames.

    The median of an even count is the mean of the middle two. NaN in any frame gives NaN. Alpha is projected too, and
    beside a sum averaged.
    """

    def work(stack: Image, axis: int) -> Image:
        note_one_frame(stack, axis)
        alpha = stack.alpha and _projected(stack.alpha, axis, "mean" if op == "sum" else op)
        return _projected(stack._replace(alpha=None), axis, op)._replace(alpha=alpha)

    return across_frames(image, along, work, lambda count: None)


def _projected(image: Image, axis: int, op: str) -> Image:
    count = image.shape[axis]
    if op in ("min", "max"):
        chosen = build.sweep(keys.keys(image.node, nan_first=op == "min"), op, axis)
        return image.following(keys.values_like(chosen, image.node))
    if op != "median":
        sums = image.following(build.sweep(image.node, "sum", axis))
        return as_sum(sums) if op == "sum" else sums / count
    if count > limits.RANKED_FRAMES:
        raise UsageError(f"a median of {count} frames is past the limit of {limits.RANKED_FRAMES}; select some first")

    def middle(rows: Image) -> Image:
        ranks = {(count - 1) // 2, count // 2}
        first, *second = (rows.following(Rank.of(rows.node, np.ones((count, 1), bool), rank)) for rank in sorted(ranks))
        return (first + second[0]) / 2 if second else first

    return as_rows(image, axis, middle)
