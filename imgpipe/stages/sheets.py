"""Declares the stages that cut a picture into frames, and that lay frames out as one picture."""

import functools
import math
from typing import Annotated

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FRAME, UINT8, Array, Range, Shape, X, Y, ceil_div, type_range
from imgpipe.messages.errors import UsageError
from imgpipe.messages.notes import note
from imgpipe.toolkit import fills, kinds
from imgpipe.toolkit.axes import c_as_channels
from imgpipe.toolkit.declare import stage
from imgpipe.toolkit.filtering import extend
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.options import FILLS, FOR_CONSTANT, UNKNOWN_OUTSIDE
from imgpipe.toolkit.relative import Length, in_pixels
from imgpipe.toolkit.stacks import Along, across_frames, check_has_frames

FAMILY = "Geometry"

# Unless columns are asked for, up to this many frames stand in one row.
_MOST_IN_ONE_ROW = 3


@stage("32x32 --overlap 4", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def tiles(
    image: Image,
    size: Annotated[
        tuple[Length, Length], kinds.RELATIVE_SIZE._replace(bare=True), "A tile's width and height: as 256 or 256x128."
    ],
    *,
    overlap: Annotated[
        tuple[Length, Length], kinds.MARGINS, "What neighbours share: in pixels, or as a percentage of a tile."
    ] = (0, 0),
    border: Annotated[str, kinds.PAD_MODE, "What fills the tiles that reach past the right or bottom."] = "constant",
    value: Annotated[
        Fills | None, kinds.FILL, FOR_CONSTANT, f"The fill of border constant: {FILLS} {UNKNOWN_OUTSIDE}"
    ] = None,
) -> Image:
    """Cut a picture into frames of one size, row by row.

    With {frame} in the output's name each is a file, and those of a map keep their place. The tiles of several frames
    follow each other.
    """
    sides = image.shape.width, image.shape.height
    width, height = (max(in_pixels(length, side), 1) for length, side in zip(size, sides, strict=True))
    across, down = width - in_pixels(overlap[0], width), height - in_pixels(overlap[1], height)
    if min(across, down) < 1:
        raise UsageError(f"--overlap has to be less than a tile of {width}x{height}")
    columns, rows = (
        ceil_div(max(rest, 0), stride) + 1 for rest, stride in ((sides[0] - width, across), (sides[1] - height, down))
    )
    right, bottom = (columns - 1) * across + width - sides[0], (rows - 1) * down + height - sides[1]
    whole = extend(image, (0, right, 0, bottom), border, value or 0)
    if columns * rows == 1:
        return whole
    whole = c_as_channels(whole)  # each tile has all channels
    cut = whole.moved(lambda node: build.sliced(build.sliced(node, Y, height, down), X, width, across))
    frames = whole.frame_axes or (("", whole.shape.frames),)
    return cut._replace(axes=(), placement=image.placement.tiled(frames, (columns, rows), (across, down)))


@stage("--columns 2 --gap 4", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY & ~Keeps.ORIGIN, takes_cells=True)
def montage(
    image: Image,
    *,
    columns: Annotated[
        int | None, kinds.STEP, "The most frames in a row. Default: up to three in one row, and more in a square."
    ] = None,
    gap: Annotated[int, "The pixels between two frames."] = 0,
    value: Annotated[Fills | None, kinds.FILL, f"What fills gaps and empty places: {FILLS} {UNKNOWN_OUTSIDE}"] = None,
    along: Along = None,
) -> Image:
    """Lay the frames out as one picture, row by row. With --stack, it puts files side by side.

    Files of unequal sizes are centred in cells as large as the largest, if no stage comes before it. Grey and RGB may
    then mix, with or without alpha, in 8 or 16 bits.
    """

    def work(fill: float, stack: Image, axis: int) -> Image:
        if stack.has_guessed_channels:
            check_has_frames(stack, axis)
        if stack.shape[axis] == 1 and not stack.placement.picks:
            note("one frame", "montage has only one frame to lay out; to put files side by side, add --stack")
        if axis == FRAME:
            return _laid_out(stack, columns, gap, fill)

        def swapped(node: Node) -> Node:
            return build.swap(node, axis, FRAME)

        return _laid_out(stack.moved(swapped), columns, gap, fill).moved(swapped)

    def sheet_of(own: Image, fill: float) -> Image:
        own = _with_cells_filled(own, image.extents, fill) if image.extents else own
        return across_frames(own, along, functools.partial(work, fill), lambda count: None)

    alpha = image.alpha and sheet_of(image.alpha._replace(axes=image.axes), fills.of_alpha(value or 0))
    return fills.each_with_its_own(image._replace(alpha=None), value or 0, sheet_of)._replace(alpha=alpha, extents=())


def _with_cells_filled(image: Image, extents: tuple[tuple[int, int, int, int], ...], fill: float) -> Image:
    """Gives the frames with a fill round their own pixels, whose top, bottom, left and right `extents` has."""
    top, bottom, left, right = np.array(extents).T[..., None]

    def is_between(first: Array, end: Array, axis: int) -> Node:
        places, shape = np.arange(image.shape[axis]), Shape(len(extents)).resized(axis, image.shape[axis])
        flags = ((first <= places) & (places < end)).astype(UINT8)
        return build.source(shape, UINT8, flags.reshape(shape), Range(0, 1))

    is_own = build.apply("min", is_between(top, bottom, Y), is_between(left, right, X))
    filled = image.where(image.holding(is_own), image.constant(fill))
    fits = image.node.exact and filled.node.exact and type_range(image.node.dtype).holds(filled.node.range)
    return filled.following(build.saturate(filled.node, image.node.dtype)) if fits else filled


def _laid_out(image: Image, columns: int | None, gap: int, fill: float) -> Image:
    """Gives all of an image's frames as one."""
    count = image.shape.frames
    if count == 1:
        return image
    columns = min(columns or (count if count <= _MOST_IN_ONE_ROW else math.isqrt(count - 1) + 1), count)
    cells, in_full_rows = extend(image, (0, gap, 0, gap), "constant", fill), count - count % columns

    def in_rows(start: int, stop: int, length: int) -> Image:
        def move(node: Node) -> Node:
            rows = build.abutted(build.pick(node, FRAME, start, stop), X, length)
            return build.abutted(rows, Y, rows.shape.frames)

        return cells.moved(move)

    sheet = in_rows(0, in_full_rows, columns)
    if in_full_rows < count:
        last = in_rows(in_full_rows, count, count - in_full_rows)
        last = extend(last, (0, sheet.shape.width - last.shape.width, 0, 0), "constant", fill)
        sheet = join([sheet, last], Y)
    return extend(sheet, (0, -gap, 0, -gap), "replicate")
