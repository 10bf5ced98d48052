"""The stage that takes the drift out of a series of frames. `drift/` finds the shifts."""

import functools
from typing import Annotated, Literal

import numpy as np

from imgpipe.errors import UsageError, counted
from imgpipe.graph import build
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.tables import Columns, Table
from imgpipe.graph.types import CHANNEL, FRAME, Array, Y
from imgpipe.stages import axes, kinds, missing
from imgpipe.stages.alpha import premultiplied
from imgpipe.stages.colour import luma
from imgpipe.stages.declare import Given, Reads, stage
from imgpipe.stages.frames import select
from imgpipe.stages.holes import is_hidden
from imgpipe.stages.image import Image
from imgpipe.stages.kinds import Fills
from imgpipe.stages.projection import project
from imgpipe.stages.sampling import Method, Outside, OutsideFill, Places, Sampling, sampled
from imgpipe.stages.stacks import Along, frame_count, has_volumes

FAMILY = "Geometry"

_SHORTEST_SIDE = 16


def _kept(given: Given) -> Keeps:
    """Frames then lie where the first one did. With another reference, only the size of their pixels is known."""
    kept = Keeps.AS_CHOICE if given["method"] == "nearest" else Keeps.AS_CHOICE & ~Keeps.VALUES
    return kept if given["reference"] == "first" else kept & ~Keeps.ORIGIN


@stage(
    "--max-shift 20 --lost keep",
    keeps=_kept,
    table="shifts",
    alpha="premultiply",
    averages=lambda given: None,
    reads=Reads.OWN,
)
def align(
    image: Image,
    *,
    reference: Annotated[Image | str, kinds.REFERENCE, "What each frame is shifted onto."] = "first",
    channel: Annotated[int | None, "Find the shifts in this channel. Default: in the grey of all."] = None,
    max_shift: Annotated[float | None, "The most pixels along x or y. Default: a quarter of the frame."] = None,
    shifts: Annotated[str | None, kinds.PATH, "Save the shifts that were applied, and their scores, as CSV."] = None,
    method: Method = "cubic",
    along: Annotated[Literal["z", "t"] | None, "The axis of a stack to align along. Default: T, or else Z."] = None,
    lost: Annotated[Literal["keep"] | None, "Leave a frame that has no clear match where it is, and go on."] = None,
    border: Outside = "constant",
    value: OutsideFill = None,
) -> Image:
    """Shift each frame onto a reference, by phase correlation, to about a tenth of a pixel.

    A score is from 0 to 1. A frame with no clear match fails the input. In a series of volumes, each volume has one
    shift along x and y, which is found in the mean of its slices.
    """
    from imgpipe.stages.drift import found_shifts

    if min(image.shape[Y:]) < _SHORTEST_SIDE or image.shape.results > 1:
        raise UsageError(f"needs one result of at least {_SHORTEST_SIDE}x{_SHORTEST_SIDE} pixels, not {image.shape}")
    if max_shift is not None and max_shift <= 0:
        raise UsageError(f"--max-shift must be above 0, not {max_shift}")
    by_volumes = along != "z" and has_volumes(image) and dict(image.frame_axes).get("t", 1) > 1

    def aligned(pixels: Image) -> Image:
        grey = _flattened(_grey(pixels, channel), by_volumes)
        grey, model = axes.matched(grey, _flattened(_reference(grey, reference, channel, along), by_volumes))
        if model.shape[Y:] != grey.shape[Y:] or model.shape.frames not in (1, grey.shape.frames):
            raise UsageError(f"the reference is {model.shape}, and the image {grey.shape}; they need the same size")
        found = found_shifts(grey.node, model.node, max_shift, lost == "keep")
        of_frames = axes.matched(pixels, Image.of(found)._replace(axes=grey.axes))[1].node if by_volumes else found
        places = Places((pixels.shape.width, pixels.shape.height), shifts=of_frames)

        def shifted(own: Image, fill: Fills | None) -> Image:
            return sampled(own, places, Sampling(method, border, fill))

        # Alpha has to take the shifts of the colours, so it cannot go through this stage by itself.
        is_weighed = pixels.alpha is not None and method != "nearest"
        result = premultiplied(shifted, pixels, value) if is_weighed else shifted(pixels, value)
        rows = (
            {name: size for name, size in grey.frame_axes if size > 1} if by_volumes else {"frame": found.shape[FRAME]}
        )
        table = Table.of((*rows, "dx", "dy", "score"), found, functools.partial(_columns, tuple(rows.values())))
        return result._replace(table=table if shifts else None)

    return axes.with_channels(image, aligned)


def _columns(sizes: tuple[int, ...], found: Array) -> Columns:
    across, down, score = found.reshape(-1, 3).T
    return *np.unravel_index(np.arange(len(score)), sizes), 0 - across, 0 - down, score


def _flattened(grey: Image, by_volumes: bool) -> Image:
    """Gives what shifts are found in: the frames, or the mean of each volume's slices."""
    return project(grey, along="z", nan="skip") if by_volumes and has_volumes(grey) else grey


def _grey(image: Image, channel: int | None) -> Image:
    image = missing.with_nan(missing.marked(image, image.alpha and is_hidden(image.alpha)))
    image, count = axes.c_as_channels(image._replace(alpha=None)), axes.channel_count(image)
    if channel is not None and channel >= count:
        raise UsageError(f"there is no channel {channel} in {counted(count, 'channel')}; they count from 0")
    if channel is not None:
        return image.pick(CHANNEL, channel, channel + 1)
    return luma(image) if count in (1, 3) else image.following(build.sweep(image.node, "sum", CHANNEL))


def _reference(grey: Image, reference: Image | str, channel: int | None, along: Along) -> Image:
    if isinstance(reference, Image):
        return _grey(reference, channel if axes.channel_count(reference) > 1 else None)
    if not isinstance(reference, str):
        raise UsageError("--reference takes first, mean, a file or a branch")
    if frame_count(grey, along) == 1:
        raise UsageError("there is only one frame to align; add --stack, or give --reference FILE")
    if reference == "first":
        return select(grey, frame=(0,), along=along)
    return project(grey, along=along, nan="skip")
