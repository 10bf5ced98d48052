"""Declares `select`, which chooses frames and channels."""

import functools
from typing import Annotated

from imgpipe.graph import build
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL
from imgpipe.messages.errors import UsageError, counted
from imgpipe.toolkit import alpha as alphas
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import stage
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.stacks import Along, across_frames

FAMILY = "Frames and channels"


def _ranges(indices: kinds.Indices, count: int, noun: str) -> list[range]:
    """Turns a user's numbers and slices into ranges within `count`. Evenly spaced numbers join into one range."""
    found: list[range] = []
    for index in indices:
        if isinstance(index, int) and not -count <= index < count:
            raise UsageError(f"there is no {noun} {index}; give 0 to {count - 1}")
        own = range(index % count, index % count + 1) if isinstance(index, int) else range(count)[slice(*index)]
        stride = own[0] - found[-1][-1] if found and len(own) == 1 else 0
        if stride and (len(found[-1]) == 1 or stride == found[-1].step):
            found[-1] = range(found[-1].start, own[0] + stride, stride)
        elif own:
            found.append(own)
    if not found:
        raise UsageError(f"that takes none of the {counted(count, noun)}; count from 0, as in 0:{count}")
    return found


def _picked(indices: kinds.Indices, noun: str, image: Image, axis: int) -> Image:
    """Keeps these indices along one of the five axes. `noun` names what they count, for an error."""
    picks = _ranges(indices, image.shape[axis], noun)
    if axis == CHANNEL and image.channels is not None:
        image = image._replace(channels=[image.channels[index] for run in picks for index in run])
    return image.moved(lambda node: build.join([build.pick(node, axis, r.start, r.stop, r.step) for r in picks], axis))


def _along(image: Image, along: str | None, indices: kinds.Indices, noun: str) -> Image:
    """Keeps these indices along a named axis of the frames."""
    return across_frames(
        image, along, functools.partial(_picked, indices, noun), lambda count: _ranges(indices, count, noun)
    )


def _channels(image: Image, indices: kinds.Indices) -> Image:
    """Keeps these channels, of the pixels or of a C axis. Alpha counts as the channel after the last."""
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
