"""Tracks where a result's pixels and frames came from, which keeps positions, scales and times true."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.graph.types import Array
from imgpipe.graph.value_classes import value_class

_MOST_LISTED = 1 << 16
# Grids whose corners lie nearer than this share of a pixel are the same.
_SAME_PLACE = 0.01
IN_PLACE = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


@value_class
class Spaced:
    """Describes frames at even distances that may lie between the input's, as after binning."""

    start: float
    step: float


# The frames that new ones stand for: runs of them, places between them, or None if they were combined.
Taken = list[range] | Spaced | None


class Reslicing(NamedTuple):
    """Describes a move that mixed the axis of frames called `axis` with rows or columns."""

    before: "Placement"
    axis: str
    linear: tuple[float, ...]
    """Row by row, the matrix that turns a distance along x, y and `axis` into the one before the move."""


class Tiles(NamedTuple):
    """Describes a cut of each frame into tiles, which are then counted row by row along the plain axis of frames."""

    frames: tuple[tuple[str, int], ...]
    """The names and sizes of the axes of the frames that were cut."""
    picks: "Picks"
    """The `picks` of the placement before the cut."""
    counts: tuple[int, int]
    """The columns and rows of tiles."""
    linear: tuple[float, ...]
    """Row by row, the matrix that takes a tile's column and row to its distance from the first, in the input."""


Picks = tuple[tuple[str, Sequence[int] | Spaced | None], ...]


class Placement(NamedTuple):
    """Says where a result's pixels and frames lie in the input.

    Positions count from the top left corner of the first pixel.

    `affine` gives the input's x and then y, each from the result's x, y and 1. `picks` has, for each axis of frames
    that changed, the input's frames that stand there; None if they were combined. "" is the axis of plain frames.
    """

    affine: tuple[float, ...] = IN_PLACE
    picks: Picks = ()
    resliced: Reslicing | None = None
    """The last reslicing, if any. The other fields then refer to the volume that it made, and not to the input."""
    tiles: Tiles | None = None
    """The cut into tiles, if any. `affine` is then that of the first tile, and `picks` are among the tiles."""

    @property
    def matrix(self) -> Array:
        """Gives `affine` as a 3x3 matrix."""
        return np.array([*self.affine, 0, 0, 1]).reshape(3, 3)

    @property
    def is_turned(self) -> bool:
        """Tells whether its rows run along the input's columns."""
        return self.affine[0] == 0

    @property
    def is_aligned(self) -> bool:
        """Tells whether its rows and columns run along the input's, in either order."""
        return self.affine[1] == self.affine[3] == 0 or self.affine[0] == self.affine[4] == 0

    @property
    def first_row(self) -> int | None:
        """Gives the input's row that is its first, if its rows are the input's in their order or in reverse."""
        _, _, _, slant, down, top = self.affine
        return None if slant or abs(down) != 1 or top % 1 else int(top + min(down, 0))

    def reslicing(self, axis: str, linear: Array) -> "Placement":
        """Gives the placement after a move that mixes an axis of frames with rows or columns.

        That axis is marked as changed, while picks along the others still refer to the input.
        """
        others = tuple(each for each in self.picks if each[0] != axis)
        own = self._replace(picks=tuple(each for each in self.picks if each[0] == axis))
        return Placement(
            IN_PLACE, (*others, (axis, Spaced(0, 1))), Reslicing(own, axis, tuple(linear.ravel().tolist()))
        )

    def tiled(
        self, frames: tuple[tuple[str, int], ...], counts: tuple[int, int], steps: tuple[int, int]
    ) -> "Placement":
        """Gives the placement after frames with these axes are cut into `counts` tiles, which lie `steps` apart."""
        own, is_known = self.of_frames()
        (a, b, _, c, d, _), (across, down) = own.affine, steps
        tiles = Tiles(frames, own.picks, counts, (a * across, b * down, c * across, d * down))
        return own._replace(picks=() if is_known else (("", None),), tiles=tiles)

    def of_frames(self) -> tuple["Placement", bool]:
        """Gives the placement with no `tiles`, and whether its `affine` holds for all frames, as for a single tile."""
        if (tiles := self.tiles) is None:
            return self, True
        numbers, own = dict(self.picks).get(""), self._replace(picks=tiles.picks, tiles=None)
        if numbers is None or isinstance(numbers, Spaced) or len(numbers) > 1:
            return own._replace(picks=tuple(dict.fromkeys([*dict(tiles.frames), ""]).items())), False
        rest, column = divmod(numbers[0], tiles.counts[0])
        frame, row = divmod(rest, tiles.counts[1])
        for name, size in reversed(tiles.frames):
            frame, place = divmod(frame, size)
            own = own.picking(name, size, [range(place, place + 1)])
        (a, b, x, c, d, y), (right, sideways, lower, down) = own.affine, tiles.linear
        return own._replace(
            affine=(a, b, x + right * column + sideways * row, c, d, y + lower * column + down * row)
        ), True

    def then(self, *affine: float) -> "Placement":
        """Gives the placement after a further move, whose `affine` gives this one's x and y."""
        a, b, c, d, e, f = affine
        rows = self.affine[:3], self.affine[3:]
        # Sums that start from 0.0 are floats, and never -0.0.
        product = [(0.0 + x * a + y * d, 0.0 + x * b + y * e, 0.0 + x * c + y * f + one) for x, y, one in rows]
        return self._replace(affine=(*product[0], *product[1]))

    def scaled(self, across: float = 1, down: float = 1, left: float = 0, top: float = 0) -> "Placement":
        """Gives the placement whose pixels span `across` x `down` old ones, with its corner at `left`, `top`."""
        return self if (across, 0, left, 0, down, top) == IN_PLACE else self.then(across, 0, left, 0, down, top)

    def picking(self, axis: str, count: int, runs: Taken) -> "Placement":
        """Gives the placement after taking these `runs` of the `count` frames there are now. None combines them."""
        old = dict(self.picks).get(axis, range(count))
        new: Sequence[int] | Spaced | None = None
        if isinstance(old, Spaced) or isinstance(runs, Spaced):
            run = runs[0] if isinstance(runs, list) and len(runs) == 1 else runs
            if isinstance(old, range | Spaced) and isinstance(run, range | Spaced):
                new = Spaced(old.start + run.start * old.step, old.step * run.step)
        elif old is not None and runs is not None:
            pieces = [old[run.start : run.stop if run.stop >= 0 else None : run.step] for run in runs]
            is_short = sum(map(len, pieces)) <= _MOST_LISTED
            new = pieces[0] if len(pieces) == 1 else tuple(n for piece in pieces for n in piece) if is_short else None
        return self._replace(picks=tuple((dict(self.picks) | {axis: new}).items()))


class Grid(NamedTuple):
    """Says where a map's pixels lie: `affine` gives east and north from x, y and 1, in the EPSG `system`."""

    system: int
    affine: tuple[float, ...]

    def matches(self, other: "Grid", width: int, height: int) -> bool:
        """Tells whether frames of this size lie in the same place on both. A system of 0 is not known."""
        points = np.array([[0, width, 0], [0, 0, height], [1, 1, 1]])
        ours, theirs = (np.reshape(each.affine, (2, 3)) @ points for each in (self, other))
        pixel = np.abs(ours[:, 1] - ours[:, 0]).max() / width
        has_same_system = len({self.system, other.system} - {0}) < 2
        return has_same_system and bool(np.abs(ours - theirs).max() <= _SAME_PLACE * pixel)

    def after(self, placement: Placement) -> "Grid":
        """Gives the grid of pixels that have this placement on it."""
        return self._replace(affine=tuple((np.reshape(self.affine, (2, 3)) @ placement.matrix).ravel().tolist()))
