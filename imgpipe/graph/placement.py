"""Where a result's pixels and frames came from, which is what keeps positions, scales and times true."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.graph.types import Array

_MOST_LISTED = 1 << 16
IN_PLACE = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


class Placement(NamedTuple):
    """Positions count from the top left corner of the first pixel.

    `affine` gives the input's x and then y, each from the result's x, y and 1. `picks` has, for each axis of frames
    that changed, the input's frames that stand there; None if they were combined. "" is the axis of plain frames.
    """

    affine: tuple[float, ...] = IN_PLACE
    picks: tuple[tuple[str, Sequence[int] | None], ...] = ()

    @property
    def matrix(self) -> Array:
        return np.array([*self.affine, 0, 0, 1]).reshape(3, 3)

    @property
    def is_turned(self) -> bool:
        return self.affine[0] == 0

    def then(self, *affine: float) -> "Placement":
        return self._replace(affine=tuple((self.matrix @ Placement(affine).matrix)[:2].ravel().tolist()))

    def scaled(self, across: float = 1, down: float = 1, left: float = 0, top: float = 0) -> "Placement":
        """A new pixel spans so many old ones, and the new corner lies at `left`, `top`."""
        return self if (across, 0, left, 0, down, top) == IN_PLACE else self.then(across, 0, left, 0, down, top)

    def picking(self, axis: str, count: int, runs: list[range] | None) -> "Placement":
        """The placement after taking these `runs` of the `count` frames that are there now. None combines them."""
        old, new = dict(self.picks).get(axis, range(count)), None
        if old is not None and runs is not None:
            parts = [old[run.start : run.stop if run.stop >= 0 else None : run.step] for run in runs]
            is_short = sum(map(len, parts)) <= _MOST_LISTED
            new = parts[0] if len(parts) == 1 else tuple(n for part in parts for n in part) if is_short else None
        return self._replace(picks=tuple((dict(self.picks) | {axis: new}).items()))


class Grid(NamedTuple):
    """Where a map's pixels lie: `affine` gives east and north from x, y and 1, in the EPSG `system`."""

    system: int
    affine: tuple[float, ...]

    def corners(self, placement: Placement, width: int, height: int) -> Array:
        """East and north of three corners of a frame with this placement."""
        points = np.array([[0, width, 0], [0, 0, height], [1, 1, 1]])
        return np.asarray(np.reshape(self.affine, (2, 3)) @ placement.matrix @ points)
