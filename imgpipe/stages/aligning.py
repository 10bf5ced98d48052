"""Declares `align`, which takes the drift out of a series.

`methods/drift/` finds each frame's move, and `methods/transforms.py` applies it.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.tables import Table
from imgpipe.graph.types import CHANNEL, FRAME, Y
from imgpipe.messages.errors import UsageError, counted
from imgpipe.stages.colour import luma
from imgpipe.stages.frames import select
from imgpipe.stages.methods import frame_moves
from imgpipe.stages.projection import project
from imgpipe.stages.smoothing import pool
from imgpipe.toolkit import axes, kinds, missing
from imgpipe.toolkit.alpha import premultiplied
from imgpipe.toolkit.coordinates import counted_up
from imgpipe.toolkit.declare import Given, Reads, stage
from imgpipe.toolkit.holes import is_hidden
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.sampling import Method, Outside, OutsideFill, Sampling
from imgpipe.toolkit.stacks import Along, depth_name, frame_count, has_volumes

if TYPE_CHECKING:
    from imgpipe.stages.methods.drift import Request

FAMILY = "Geometry"

_SHORTEST_SIDE, _SHORTEST_TO_TURN = 16, 32
# A shift along Z is found in slices that are binned to about this many pixels.
_SLICE_PIXELS = 256 * 256


def _kept(given: Given) -> Keeps:
    """Gives what `align` keeps of its input.

    The origin stays only if frames end up where the first one was. Otherwise only the size of their pixels is known.
    """
    kept = Keeps.AS_CHOICE if given["method"] == "nearest" else Keeps.AS_CHOICE & ~Keeps.VALUES
    return kept if given["reference"] in ("first", "previous") else kept & ~Keeps.ORIGIN


def _moves_beforehand(image: Image, given: Given) -> Table | None:
    """Gives the moves as a finding under --lost drop, where they decide the number of frames, and otherwise None."""
    if given["lost"] != "drop":
        return None
    image, reference = image.numeric(), given["reference"]
    if isinstance(reference, Image):
        image, reference = axes.matched(image, reference)
    request = _request(image, given["model"], reference, given["max_shift"], given["along"], "drop")
    rows = _move_rows(axes.c_as_channels(image), reference, given["channel"], request).node
    names = tuple(map(str, range(request.form.width)))
    return Table.of(names, rows, lambda found: list(found.reshape(-1, len(names)).T))


@stage(
    "--max-shift 20 --lost keep",
    example_input="stack.tif",
    keeps=_kept,
    table="shifts",
    alpha="premultiply",
    averages=lambda given: None,
    reads=Reads.OWN,
    finds=_moves_beforehand,
)
def align(
    image: Image,
    *,
    model: Annotated[
        Literal["shift", "rigid", "affine"], "rigid also turns, by up to 30 degrees. affine also scales and shears."
    ] = "shift",
    reference: Annotated[
        Image | str, kinds.REFERENCE, "What each frame is moved onto. With previous, the steps add up to the first."
    ] = "first",
    channel: Annotated[int | None, "Find the moves in this channel. Default: in the grey of all."] = None,
    max_shift: Annotated[float | None, "The most pixels along x or y. Default: a quarter of the frame."] = None,
    shifts: Annotated[
        str | None, kinds.PATH, "Save the shifts or matrices that were applied, and their scores, as CSV."
    ] = None,
    method: Method = "cubic",
    along: Annotated[Literal["z", "t"] | None, "The axis of a stack to align along. Default: T, or else Z."] = None,
    lost: Annotated[
        Literal["keep", "drop"] | None, "Go on past a frame that cannot be aligned: leave it where it is, or out."
    ] = None,
    border: Outside = "constant",
    value: OutsideFill = None,
) -> Image:
    """Move each frame onto a reference, to about a tenth of a pixel.

    A score is from 0 to 1. A frame with no clear match, or one that the model does not fit, fails the input. In a
    series of volumes, each volume has one move, and a shift includes Z. warp --table applies the moves to another file.
    """
    request = _request(image, model, reference, max_shift, along, lost)
    form = request.form

    def aligned(pixels: Image) -> Image:
        rows = _move_rows(pixels, reference, channel, request)
        if image.finding:
            rows = rows.holding(frame_moves.as_node(np.array(image.finding, float)))

        def moved(own: Image, fill: Fills | None) -> Image:
            return frame_moves.moved(own, rows, form, Sampling(method, border, fill))

        # Alpha has to take the moves of the colours, so it cannot go through this stage by itself.
        is_weighed = pixels.alpha is not None and method != "nearest"
        result = premultiplied(moved, pixels, value) if is_weighed else moved(pixels, value)
        sizes = (
            {name: size for name, size in rows.frame_axes if size > 1}
            if request.by_volumes
            else {"frame": rows.shape.frames}
        )
        if image.finding:
            is_kept = np.array([row[-1] for row in image.finding], bool)
            result = frame_moves.without_dropped(result, rows.frame_axes, is_kept, request.along)
        columns = functools.partial(frame_moves.table_columns, form, tuple(sizes.values()))
        return result._replace(table=Table.of((*sizes, *form.names, "score"), rows.node, columns) if shifts else None)

    return axes.with_channels(image, aligned)


def _request(
    image: Image, model: str, reference: Image | str, max_shift: float | None, along: Along, lost: str | None
) -> "Request":
    """Checks the options, and gives the `Request` that says which moves are to be found."""
    from imgpipe.stages.methods.drift import Request
    from imgpipe.stages.methods.drift.moves import Search

    shortest = _SHORTEST_SIDE if model == "shift" else _SHORTEST_TO_TURN
    if min(image.shape[Y:]) < shortest or image.shape.results > 1:
        raise UsageError(f"needs one result of at least {shortest}x{shortest} pixels, not {image.shape}")
    if max_shift is not None and max_shift <= 0:
        raise UsageError(f"--max-shift must be above 0, not {max_shift}")
    by_volumes = frame_moves.is_series_of_volumes(image, along)
    has_depth = by_volumes and (not isinstance(reference, Image) or has_volumes(reference))
    form = frame_moves.MATRIX if model != "shift" else frame_moves.DEEP_SHIFT if has_depth else frame_moves.SHIFT
    search = Search(model, max_shift, _slice_binning(image) if form.has_depth else 1)
    return Request(search, form, lost, by_volumes, "t" if by_volumes else along)


def _move_rows(image: Image, reference: Image | str, channel: int | None, request: "Request") -> Image:
    """Finds the move of each frame or volume, and gives an image with a row of `transforms.rows_of` for each.

    That image has the named axes of the frames or volumes.
    """
    from imgpipe.stages.methods import drift

    grey, along = _grey(image, channel), request.along
    if not isinstance(reference, Image | str):
        raise UsageError("--reference takes first, previous, mean, a file or a branch")
    if isinstance(reference, str) and frame_count(grey, along) == 1:
        raise UsageError("there is only one frame to align; add --stack, or give --reference FILE")
    views = _views(grey, request)
    if isinstance(reference, Image):
        theirs = _views(_grey(reference, channel if axes.channel_count(reference) > 1 else None), request)
    elif reference == "previous":
        return _within_series(drift.from_previous, views, request)
    elif reference == "first":
        theirs = [select(each, frame=(0,), along=along) for each in views]
    else:
        # The plain mean of a drifting series is a smear, in which each frame matches best where it already is.
        rows = _within_series(drift.to_mean_place, views, request)
        steadied = missing.with_nan(frame_moves.moved(grey, rows, request.form, Sampling("linear", "constant", None)))
        theirs = [project(each, along=along, nan="skip") for each in _views(steadied, request)]
    planes, model = axes.matched(views[0], theirs[0])
    if model.shape[Y:] != planes.shape[Y:] or model.shape.frames not in (1, planes.shape.frames):
        raise UsageError(f"the reference is {model.shape}, and the image {planes.shape}; they need the same size")
    volumes = [own if model.shape.frames == 1 else axes.matched(views[1], own)[1] for own in theirs[1:]]
    numbers = None if grey.is_live else counted_up(planes, FRAME).node
    found = drift.from_references(
        _nodes_of_views([planes, *views[1:]]), _nodes_of_views([model, *volumes]), numbers, request
    )
    return Image.of(found)._replace(axes=planes.axes)


def _within_series(
    find: Callable[[list[Node], axes.AxisSizes, "Request"], Node], views: list[Image], request: "Request"
) -> Image:
    """Gives the rows of moves that `find` gets by comparing the frames of each series with one another."""
    name, own = depth_name(views[0], request.along), views[0].frame_axes
    counts = axes.sizes_around(own, name) if own else (1, views[0].shape.frames, 1)
    return Image.of(find(_nodes_of_views(views), counts, request))._replace(axes=own)


def _slice_binning(image: Image) -> int:
    """Gives the factor by which slices shrink along x and y before a shift along Z is looked for."""
    height, width = image.shape[Y:]
    return max(min(round(math.sqrt(height * width / _SLICE_PIXELS)), min(height, width) // _SHORTEST_TO_TURN), 1)


def _views(grey: Image, request: "Request") -> list[Image]:
    """Gives the images in which moves are found: the planes, and if the moves include Z also the binned volumes.

    A plane is a frame, or the mean of a volume's slices.
    """
    planes = project(grey, along="z", nan="skip") if request.by_volumes and has_volumes(grey) else grey
    if not request.form.has_depth:
        return [planes]
    bin_size = (request.search.binning,) * 2
    return [
        planes,
        frame_moves.with_z_last(pool(grey, window=bin_size, stride=bin_size, nan="skip") if bin_size[0] > 1 else grey),
    ]


def _nodes_of_views(views: list[Image]) -> list[Node]:
    """Gives the nodes of what `_views` gave, with each volume's slices along the axis of results."""
    planes, *volumes = views
    return [planes.node, *(axes.as_volumes(each.node, dict(each.frame_axes)["z"]) for each in volumes)]


def _grey(image: Image, channel: int | None) -> Image:
    """Gives the one channel in which moves are found, with NaN for missing and transparent pixels.

    It is the chosen `channel`, or else the grey of RGB, or the sum of any other channels.
    """
    image = missing.with_nan(missing.marked(image, image.alpha and is_hidden(image.alpha)))
    image, count = axes.c_as_channels(image._replace(alpha=None)), axes.channel_count(image)
    if channel is not None and channel >= count:
        raise UsageError(f"there is no channel {channel} in {counted(count, 'channel')}; they count from 0")
    if channel is not None:
        return image.pick(CHANNEL, channel, channel + 1)
    return luma(image) if count in (1, 3) else image.following(build.sweep(image.node, "sum", CHANNEL))
