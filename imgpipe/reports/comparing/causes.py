"""Guesses at why two inputs differ."""

import numpy as np

from imgpipe.graph.types import FRAME, Array, Shape, Y
from imgpipe.reports.comparing.pairs import Patch
from imgpipe.reports.comparing.tolerance import Tolerance, distance
from imgpipe.reports.comparing.values import Tally

_WIDEST_BORDER = 32
_SHIFTS = {(0, 1): "right", (0, -1): "left", (1, 0): "down", (-1, 0): "up"}
_SHIFTS |= {(y, x): f"{_SHIFTS[y, 0]} and {_SHIFTS[0, x]}" for y in (1, -1) for x in (1, -1)}
# Each guess is first tried on these rows, where nearly all wrong ones fail.
_SAMPLE = np.s_[:, ::32]
# Errors of up to this many epsilons of the peak are put down to the rounding of floats.
_ROUNDING_EPSILONS = 64


class Clues:
    """Keeps what the patches so far say about the cause of their differences."""

    def __init__(self, shape: Shape, tolerance: Tolerance) -> None:
        self._shape, self._tolerance = shape, tolerance
        shortest_side = min((size for size in shape[Y:] if size > 1), default=0)
        self._border = min(_WIDEST_BORDER, shortest_side // 4)
        self._depth = 0
        """How far from the nearest edge the differences reach, until that is past any border."""
        self._frames: set[int] = set()
        """The frames that differ. This set and `_channels` grow only until they have more than one."""
        self._channels: set[int] = set()
        self._end_rows: dict[int, tuple[Array, Array]] = {}
        """The top and the bottom row of both inputs, by their y."""
        self._most_telling: tuple[int, Patch] | None = None
        """The patch with the most differences, after their count."""

    def add(self, patch: Patch, differs: Array) -> None:
        """Takes a patch in which some values differ. `differs` tells which."""
        count, frames, rows = int(np.count_nonzero(differs)), patch.box[FRAME], patch.box[Y]
        if self._most_telling is None or count > self._most_telling[0]:
            self._most_telling = count, patch
        if self._depth <= self._border:
            self._depth = max(self._depth, self._depth_of(patch, differs))
        if len(self._frames) <= 1:
            self._frames.update(frames.start + index for index, frame in enumerate(differs) if frame.any())
        if len(self._channels) <= 1:
            self._channels.update(index for index in range(self._shape.channels) if differs[..., index].any())
        for y in {0, self._shape.height - 1} & {rows.start, rows.stop - 1} - self._end_rows.keys():
            self._end_rows[y] = patch.a[:1, y - rows.start, None].copy(), patch.b[:1, y - rows.start, None].copy()

    def _depth_of(self, patch: Patch, differs: Array) -> int:
        """Gives how far from the nearest edge a patch's differences reach, or one more than the widest border."""
        axes = list(zip(patch.box[Y:], self._shape[Y:], strict=True))
        rows, columns = (
            slice(max(self._border - span.start, 0), max(size - self._border - span.start, 0))
            if size > 1
            else slice(None)
            for span, size in axes
        )
        if differs[:, rows, columns].any():
            return self._border + 1
        places = zip(np.nonzero(differs)[1:3], axes, strict=True)
        inward = [np.minimum(at + span.start, size - 1 - at - span.start) for at, (span, size) in places if size > 1]
        return int(np.min(inward, 0).max()) + 1

    def guess(self, found: Tally) -> str | None:
        """Gives the likeliest cause of the differences, in words and with advice, or None if nothing fits."""
        if self._most_telling is None or found.worst is None:
            return None
        border = f"only the border differs, to a depth of {self._depth}" if self._depth <= self._border else ""
        if found.unknown:
            remedy = f"{border}, which --box can leave out" if border else "see why the design left them so"
            return f"x or z bits in {found.unknown} of the values; {remedy}"
        a, b = self._most_telling[1].a, self._most_telling[1].b
        worst = float(found.worst["difference"])
        if cause := self._changed_values(a, b) or self._moved_pixels(a, b):
            return cause
        if border:
            return f"{border}; check the border mode"
        return _rounding(a, b, worst, found.peak) or _levels(a, b, worst) or self._one_frame_or_channel()

    def _match(self, a: Array, b: Array) -> bool:
        """Tells whether two arrays agree within the tolerance."""
        trials = (a[_SAMPLE], b[_SAMPLE]), (a, b)
        return a.size > 0 and not any(self._tolerance.is_exceeded(x, y, distance(x, y)).any() for x, y in trials)

    def _changed_values(self, a: Array, b: Array) -> str | None:
        """Says so if `b` is `a` with its bytes or its channels swapped, or with the opposite sign."""
        if b.itemsize > 1 and self._match(a, b.view(b.dtype.newbyteorder())):
            return "the bytes of each value are swapped; check --endian"
        if b.shape[3] >= 3 and self._match(a[..., :3], b[..., 2::-1]) and not self._match(a[..., :3], b[..., :3]):
            return "the first and third channels are swapped, as between RGB and BGR"
        if b.dtype.kind in "if" and self._match(a, -b):
            return "the signs are opposite; check --flip"
        return None

    def _moved_pixels(self, a: Array, b: Array) -> str | None:
        """Says so if `b` is `a` mirrored, upside down, or shifted by one pixel."""
        if self._match(a, b[:, :, ::-1]):
            return "the second is the first mirrored left to right"
        ends = list(self._end_rows.values())
        # Two rows are little to go by, so they must not be flat.
        if len(ends) == 2 and ends[0][0].shape == ends[1][0].shape and (ends[0][0] != ends[0][0][:, :, :1]).any():
            (top_a, top_b), (bottom_a, bottom_b) = ends
            if self._match(top_a, bottom_b) and self._match(bottom_a, top_b) and not self._match(top_a, top_b):
                return "the second is the first upside down; check the order of rows"
        # A filter's border does not move with the picture, so the rim is left out.
        rim_y, rim_x = (min(max(size // 4, 1), 3) if size > 2 else 0 for size in a.shape[1:3])
        height, width = a.shape[1] - 2 * rim_y, a.shape[2] - 2 * rim_x

        def inner(values: Array, y: int = 0, x: int = 0) -> Array:
            return values[:, rim_y + y : rim_y + y + height, rim_x + x : rim_x + x + width]

        for (y, x), direction in _SHIFTS.items():
            if abs(y) <= rim_y and abs(x) <= rim_x and self._match(inner(a), inner(b, y, x)):
                shifted = f"the second is the first shifted one pixel {direction}; check the anchor and --offset"
                return None if self._match(inner(a), inner(b)) else shifted
        return None

    def _one_frame_or_channel(self) -> str | None:
        """Says so if many values differ, and all lie in one frame or one channel."""
        axes = ("frame", self._frames, self._shape.frames), ("channel", self._channels, self._shape.channels)
        # A few stray values lie in one frame or channel by chance.
        names = [f"{name} {min(found)}" for name, found, count in axes if len(found) == 1 < count]
        is_many = self._most_telling is not None and self._most_telling[0] >= max(self._shape[Y:])
        return f"only {' of '.join(reversed(names))} differs" if names and is_many else None


def _rounding(a: Array, b: Array, worst: float, peak: float) -> str | None:
    """Says so if the `worst` difference is as small as rounding would make it, for values up to `peak`."""
    epsilon = max((float(np.finfo(each.dtype).eps) for each in (a, b) if each.dtype.kind == "f"), default=0)
    if worst <= _ROUNDING_EPSILONS * epsilon * peak:
        return "the errors are as small as the rounding of floats; check the order of sums, or see --ulps and --rtol"
    return "no value is off by more than 1; check the rounding mode" if worst == 1 else None


def _levels(a: Array, b: Array, worst: float) -> str | None:
    """Says so if `b` is a constant, or `a` with an offset or a gain. It tries a sample of the rows first."""
    return _level_change(a[_SAMPLE], b[_SAMPLE], worst) and _level_change(a, b, worst)


@np.errstate(all="ignore")
def _level_change(a: Array, b: Array, worst: float) -> str | None:
    """Does the work of `_levels` on these values. Saturated ones are left out, unless they are the majority."""
    if (least := b.min()) == b.max():
        return f"the second is {least} throughout; check that it was computed" if a.min() != a.max() else None
    is_whole = b.dtype.kind in "iu"
    is_unsaturated = (b > np.iinfo(b.dtype).min) & (b < np.iinfo(b.dtype).max) if is_whole else np.isfinite(b)
    if np.count_nonzero(is_unsaturated) < b.size / 2:
        is_unsaturated = np.ones(b.shape, bool)
    first, second = a[is_unsaturated].astype(np.float64), b[is_unsaturated].astype(np.float64)
    slack = min(1 if is_whole else np.inf, worst / (4 if is_whole else 100))
    offset, gain = (second - first).mean(), first @ second / (first @ first)
    if abs(offset) > worst / 2 and np.abs(second - first - offset).max() < slack:
        return f"the second is the first {'plus' if offset > 0 else 'minus'} {abs(offset):.4g}; check the bias"
    if np.abs(second - gain * first).max() <= slack < np.abs(second - first).max():
        return f"the second is the first times {gain:.4g}; check the divisor, and the depth"
    return None
