"""Gives each frame or volume a move of its own: one that `align` has found, or one from its table."""

import math
from typing import NamedTuple, cast

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT64, RESULT, Array, Range, Shape, X
from imgpipe.graph.warps import FARTHEST
from imgpipe.messages.errors import DataError, counted
from imgpipe.stages.frames import select
from imgpipe.toolkit import axes
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.sampling import Places, Sampling, sampled
from imgpipe.toolkit.stacks import Along, has_volumes, usual_axis

VALUES = Range(-FARTHEST, FARTHEST)
# No matrix of align's stretches or shrinks by more than this.
_MOST_SCALED = 4


class Form(NamedTuple):
    """Describes one kind of move by the columns of its table, such as dx and dy for a shift.

    Each name has a row and a column in the 4x4 matrix that takes a frame's x, y and z to the result's.
    """

    names: tuple[str, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    @property
    def has_depth(self) -> bool:
        return "dz" in self.names

    @property
    def width(self) -> int:
        """Gives the length of a row that `rows_of` makes."""
        return 2 * len(self.names) + 2

    def numbers_of(self, matrices: Array) -> Array:
        """Gives a table's numbers for 4x4 matrices. They are rounded before use, so the table gives the same pixels."""
        numbers = matrices[:, self.rows, self.columns]
        return np.where(np.equal(self.columns, 3), numbers.round(3), numbers.round(8)) + 0.0

    def matrices_of(self, numbers: Array) -> Array:
        """Gives a 4x4 matrix for each row of a table's numbers."""
        matrices = np.tile(np.eye(4), (len(numbers), 1, 1))
        matrices[:, self.rows, self.columns] = numbers
        return matrices


SHIFT = Form(("dx", "dy"), (0, 1), (3, 3))
DEEP_SHIFT = Form(("dx", "dy", "dz"), (0, 1, 2), (3, 3, 3))
MATRIX = Form(("m00", "m01", "m02", "m10", "m11", "m12"), (0, 0, 0, 1, 1, 1), (0, 1, 3, 0, 1, 3))
# The columns that say which frame a row is for, and all that a table may have.
_PLACES = ("frame", "t", "z", "q")
NAMES = (*_PLACES, *DEEP_SHIFT.names, *MATRIX.names, "score")


def rows_of(form: Form, numbers: Array, scores: Array, is_kept: Array) -> Array:
    """Gives a row for each frame: the entries of its inverse matrix, its numbers, its score, and whether it is kept."""
    inverses = np.linalg.inv(form.matrices_of(numbers))[:, form.rows, form.columns]
    return np.column_stack([inverses, numbers, scores, is_kept])


def as_node(rows: Array) -> Node:
    """Gives the rows of `rows_of` as a node, with one row in each frame."""
    return build.source(Shape(frames=len(rows), width=rows.shape[1]), FLOAT64, rows[:, None, None, None], VALUES)


def table_columns(form: Form, sizes: tuple[int, ...], found: Array) -> list[Array]:
    """Turns rows of `rows_of` into the columns of the table that `align` saves.

    These are each frame's place along axes of these `sizes`, its numbers, which are NaN if it is dropped, and its
    score.
    """
    *numbers, scores, is_kept = found.reshape(-1, form.width).T[len(form.names) :]
    places = np.unravel_index(np.arange(len(scores)), sizes)
    return [*places, *(np.where(is_kept, each, np.nan) for each in numbers), scores]


def is_series_of_volumes(image: Image, along: str | None) -> bool:
    """Tells whether whole volumes move along T, rather than single frames."""
    return along != "z" and has_volumes(image) and dict(image.frame_axes).get("t", 1) > 1


def moved(image: Image, rows: Image, form: Form, sampling: Sampling) -> Image:
    """Moves each frame or volume by its row of `rows_of`. The rows lie along the image's axes, or some of them.

    The image's channels have to be those of its pixels, not a C axis.
    """

    def places(numbers: Node, *depth: int) -> Places:
        entries = enumerate(zip(form.rows, form.columns, strict=True))
        own = tuple((row, column, build.pick(numbers, X, at, at + 1)) for at, (row, column) in entries)
        return Places((image.shape.width, image.shape.height, *depth), of_frames=own)

    if not form.has_depth:
        numbers = axes.matched(image, rows)[1].node if rows.shape.frames != image.shape.frames else rows.node
        return sampled(image, places(numbers), sampling)
    depth = dict(image.frame_axes)["z"]
    volumes = with_z_last(image).moved(lambda node: axes.as_volumes(node, depth))
    slices = sampled(volumes, places(rows.node, depth), sampling, RESULT).moved(axes.as_slices)
    return axes.reordered(slices, image.frame_axes)


def with_z_last(image: Image) -> Image:
    """Reorders the frames so that the slices of each volume follow each other."""
    return axes.reordered(image, tuple(sorted(image.frame_axes, key=lambda axis: axis[0] == "z")))


def by_table(image: Image, table: Array, sampling: Sampling, along: str | None) -> Image:
    """Applies a table that `align` has saved, and drops the frames that it dropped."""
    form = _form_of(table.dtype.names or ())

    def warped(pixels: Image) -> Image:
        row_axes = _row_axes(pixels, table, form)
        ordered = _in_order(table, row_axes)
        numbers = np.column_stack([ordered[name] for name in form.names])
        scores = ordered["score"] if "score" in (table.dtype.names or ()) else 0
        is_kept = ~(np.isnan(numbers).all(1) & (scores == 0))
        numbers[~is_kept] = form.numbers_of(np.eye(4)[None])
        _check_moves(form.matrices_of(numbers), pixels)
        if "m00" in form.names and "score" in (table.dtype.names or ()):
            _check_decimals(form.matrices_of(numbers), max(pixels.shape.width, pixels.shape.height))
        rows = Image.of(as_node(rows_of(form, numbers, np.zeros(len(table)), is_kept)))._replace(axes=row_axes)
        return without_dropped(moved(pixels, rows, form, sampling), row_axes, is_kept, along)

    return axes.with_channels(image, warped)


def without_dropped(image: Image, row_axes: FrameAxes, is_kept: Array, along: str | None) -> Image:
    """Keeps the frames whose rows are kept. Of several series side by side, a lost frame is dropped from all."""
    if is_kept.all():
        return image
    sizes = dict(row_axes) if image.frame_axes else {"": len(is_kept)}
    name = along if along in sizes else usual_axis(sizes)
    is_kept = np.moveaxis(is_kept.reshape(*sizes.values()), list(sizes).index(name), 0)
    kept = np.flatnonzero(is_kept.reshape(len(is_kept), -1).all(1))
    if not len(kept):
        raise DataError("no frame could be aligned, so none is left; try another --reference or --model")
    return select(image, frame=tuple(kept.tolist()), along=cast(Along, name or None))


def _form_of(names: tuple[str, ...]) -> Form:
    """Gives the form of a table with these columns, and refuses one that has none."""
    given = set(names) & {*DEEP_SHIFT.names, *MATRIX.names}
    for form in (SHIFT, DEEP_SHIFT, MATRIX):
        if given == set(form.names):
            return form
    raise DataError(f"the table has the columns {', '.join(names)}; it needs dx, dy and perhaps dz, or m00 to m12")


def _row_axes(image: Image, table: Array, form: Form) -> FrameAxes:
    """Gives the axes that the rows run along: all of the image's, or all but Z if each is for a volume."""
    own = image.frame_axes or (("frame", image.shape.frames),)
    of_volumes = tuple(axis for axis in own if axis[0] != "z")
    volumes = math.prod(size for _, size in of_volumes)
    if form.has_depth and not has_volumes(image):
        raise DataError(
            "the table has dz, but the input has no Z axis; name its axes with --layout, or remove that column"
        )
    if len(table) == volumes and (form.has_depth or volumes > 1 or len(own) == 1):
        return of_volumes or (("t", 1),)
    is_for_volumes = form.has_depth or ("t" in (table.dtype.names or ()) and is_series_of_volumes(image, None))
    if len(table) == image.shape.frames and not is_for_volumes:
        return own
    wanted = counted(volumes, "volume") if is_for_volumes else counted(image.shape.frames, "frame")
    raise DataError(f"the table has {counted(len(table), 'row')}, but the input has {wanted}; it needs one for each")


def _in_order(table: Array, row_axes: FrameAxes) -> Array:
    """Sorts the rows by the columns that number them, since a spreadsheet may have sorted them by another."""
    names = [name for name in table.dtype.names or () if name in _PLACES]
    if not names:
        return table
    sizes = {name: size for name, size in row_axes if size > 1}
    sizes = sizes if set(sizes) == set(names) else {names[0]: len(table)}
    places = np.array([table[name] for name in sizes])
    order = np.lexsort(places[::-1])
    if not np.array_equal(places[:, order], np.unravel_index(np.arange(len(table)), tuple(sizes.values()))):
        raise DataError(f"the table's {' and '.join(sizes)} must count from 0, with no number missing or repeated")
    return table[order]


def _check_moves(matrices: Array, image: Image) -> None:
    """Refuses what align cannot have found. A spreadsheet gives that if it takes decimals for thousands."""
    sizes = np.array([image.shape.width, image.shape.height, dict(image.frame_axes).get("z", 1)])
    middle = np.r_[(sizes - 1) / 2, 1]
    is_finite: Array = np.asarray(np.isfinite(matrices).all((1, 2)))
    matrices = np.where(is_finite[:, None, None], np.clip(matrices, *VALUES.ends), 0)
    scales = np.linalg.svd(matrices[:, :2, :2], compute_uv=False)
    is_plain = (scales[:, 0] <= _MOST_SCALED) & (scales[:, 1] >= 1 / _MOST_SCALED)
    is_near = (np.abs(matrices @ middle - middle)[:, :3] <= _MOST_SCALED * sizes).all(1)
    for is_right, fault in (
        (is_finite, "lacks a number"),
        (is_plain, f"scales it by more than {_MOST_SCALED}"),
        (is_near, "moves it far out of sight"),
    ):
        if not is_right.all():
            raise DataError(
                f"the table's row for frame {is_right.argmin()} {fault}; check that no cell or decimal point was lost"
            )


def _check_decimals(matrices: Array, side: int) -> None:
    """Refuses matrices from align that a spreadsheet has rounded so far that a corner may be half a pixel off."""
    factors = matrices[(matrices != np.eye(4)).any((1, 2)), :2, :2]
    decimals = int(math.log10(side))
    if len(factors) and np.abs(factors - factors.round(decimals)).max() < 1e-12:
        raise DataError(
            f"the table's matrices have been rounded, and an image of this size needs over {decimals} decimals; "
            "save it with all digits, or if those numbers are meant remove the column score"
        )
