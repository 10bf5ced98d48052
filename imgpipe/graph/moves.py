"""Defines the primitives that move values and change none."""

import math
from collections.abc import Hashable, Iterator

from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, Shape, Span, X, Y, round_up

IN_PLACE = (0, 1, 2, 3, 4)
# Rows that were columns are read a few bytes at a time, unless a strip has about this many.
_TURNED_ROWS = 1024
# A cut may take this many separate spans of one input's frames. With more, its graph would grow too large.
_MOST_PIECES = 64


@node_class
class _Move(Node):
    """Holds what all moves share: they run by strips, and give the same bytes on every device."""

    schedule = BY_STRIPS
    reproducible = True

    @property
    def cost(self) -> float:
        return self.shape.size


@node_class
class Extend(_Move):
    """Places its input at (`left`, `top`) of a frame of its own size. Negative positions crop.

    The border `mode` fills the rest, with `value` if that is constant.
    """

    top: int
    left: int
    mode: str
    value: float

    follows_size = True

    @property
    def widths(self) -> tuple[int, int, int, int]:
        """Gives how much it adds on the left, right, top and bottom. A crop is negative."""
        inner = self.inputs[0].shape
        return (
            self.left,
            self.shape.width - inner.width - self.left,
            self.top,
            self.shape.height - inner.height - self.top,
        )

    @property
    def only_crops(self) -> bool:
        return max(self.widths) <= 0

    @property
    def may_skip_values(self) -> bool:
        return min(self.widths) < 0

    def reads_rows_in_order(self, inner: Node) -> bool:
        return self.only_crops or self.mode in ("constant", "replicate")

    @property
    def key(self) -> Hashable:
        return self.top, self.left, self.mode, repr(self.value)

    def details(self) -> Iterator[str]:
        border = f"border constant {self.value}" if self.mode == "constant" else f"border {self.mode}"
        yield "{}: left {}, right {}, top {}, bottom {}".format(
            "crop" if self.only_crops else border, *map(abs, self.widths)
        )

    def needs(self, axis: int, span: Span) -> list[Need]:
        """Gives needs that keep each edge which the span crosses, so that the border is unchanged."""
        if axis < Y:
            return self._aligned(axis, span)
        (inner,), offset = self.inputs, self.top if axis == Y else self.left
        size, start, stop = inner.shape[axis], span[0] - offset, span[1] - offset
        if self.mode == "wrap":
            first, end = start % size, start % size + stop - start
            runs = [(0, size)] if stop - start >= size else [(first, min(end, size)), (0, end - size)]
            return [Need.along(inner, axis, run) for run in runs if run[0] < run[1]]
        low, high = min(start, size - 1), max(stop, 1)
        if self.mode in ("reflect", "symmetric") and start < 0:
            high = max(high, 1 - start)
        if self.mode in ("reflect", "symmetric") and stop > size:
            low = min(low, 2 * size - 1 - stop)
        return [Need.along(inner, axis, (max(low, 0), min(high, size)))]

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        if axis < Y:
            return self._resized(axis, span, pieces)
        offset = (self.top if axis == Y else self.left) + self.needs(axis, span)[0].span[0] - span[0]
        if self.mode == "wrap" and span[1] - span[0] < self.inputs[0].shape[axis]:  # the pieces are the span itself
            first, shape = pieces[0], pieces[0].shape.resized(axis, span[1] - span[0])
            pieces, offset = (Join(pieces, shape, first.dtype, first.range, axis) if pieces[1:] else first,), 0
        return self._resized(axis, span, pieces, **{"top" if axis == Y else "left": offset})


@node_class
class Remap(_Move):
    """Picks, flips and transposes: position n on axis a is `starts[a] + n * steps[a]` on the input's `axes[a]`.

    A step of 0 repeats one position.
    """

    axes: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[int, ...]

    may_skip_values = True

    @property
    def least_strip(self) -> tuple[int, int]:
        return _TURNED_ROWS if self.axes[Y] == X else 1, 1

    @property
    def stored(self) -> tuple[Node, ...]:
        return () if self.axes == IN_PLACE else self.inputs

    @property
    def reorders_frames(self) -> bool:
        return self.changes(FRAME)

    def repeats_frame_of(self, inner: Node) -> bool:
        return self.steps[FRAME] == 0

    @property
    def follows_size(self) -> bool:
        return self.picks_planes

    def treats_alike(self, axis: int) -> bool:
        return not self.changes(axis)

    @property
    def key(self) -> Hashable:
        return self.axes, self.starts, self.steps

    def changes(self, axis: int) -> bool:
        """Tells whether it picks, flips, repeats or exchanges along this axis."""
        same_order = (self.axes[axis], self.steps[axis]) == (axis, 1)
        return not same_order or self.shape[axis] != self.inputs[0].shape[axis]

    @property
    def picks_planes(self) -> bool:
        """Tells whether it only chooses among results and channels."""
        return self.axes == IN_PLACE and not any(self.changes(a) for a in IN_PLACE if a not in (RESULT, CHANNEL))

    def needs(self, axis: int, span: Span) -> list[Need]:
        ends = [self.starts[axis] + position * self.steps[axis] for position in (span[0], span[1] - 1)]
        return [Need.along(self.inputs[0], self.axes[axis], (min(ends), max(ends) + 1))]

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        start = 0 if self.steps[axis] > 0 else pieces[0].shape[self.axes[axis]] - 1
        return self._resized(axis, span, pieces, starts=(*self.starts[:axis], start, *self.starts[axis + 1 :]))


@node_class
class Join(_Move):
    """Puts its inputs end to end along `axis`. Other axes of length one broadcast."""

    axis: int

    @property
    def key(self) -> Hashable:
        return self.axis

    @property
    def reorders_frames(self) -> bool:
        return self.axis == FRAME

    def reads_rows_in_order(self, inner: Node) -> bool:
        return not self._broadcasts(inner)

    def treats_alike(self, axis: int) -> bool:
        return axis != self.axis

    @property
    def follows_size(self) -> bool:
        return self.axis < Y

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis != self.axis:
            return self._aligned(axis, span)
        pieces, (start, stop) = [], span
        for inner in self.inputs:
            if start < inner.shape[axis] and stop > 0:
                pieces.append(Need.along(inner, axis, (max(start, 0), min(stop, inner.shape[axis]))))
            start, stop = start - inner.shape[axis], stop - inner.shape[axis]
        return pieces


@node_class
class Regroup(_Move):
    """Makes frames of one plane the results and channels of fewer frames, if it `splits`, or else does the reverse."""

    splits: bool

    @property
    def key(self) -> Hashable:
        return self.splits

    @property
    def _grouped(self) -> Shape:
        """Gives the shape that has the results and channels: its own, or its input's."""
        return self.shape if self.splits else self.inputs[0].shape

    @property
    def _slowest(self) -> int:
        """Gives the first axis of `_grouped` that is longer than 1. A span of it is one span of the plain frames."""
        return next((axis for axis in (FRAME, RESULT) if self._grouped[axis] > 1), CHANNEL)

    @property
    def _planes_a_place(self) -> int:
        """Gives how many plain frames one place on the slowest axis stands for."""
        return math.prod(self._grouped[self._slowest + 1 : Y])

    @property
    def least_frames(self) -> int:
        return 1 if self.splits else self._planes_a_place

    def covering(self, axis: int, span: Span) -> Span:
        if axis == FRAME:
            return span[0] - span[0] % self.least_frames, round_up(span[1], self.least_frames)
        is_one_short_frame = self.shape.frames == 1 and self.shape.results <= _MOST_PIECES
        return span if axis >= Y or axis == self._slowest or is_one_short_frame else (0, self.shape[axis])

    def needs(self, axis: int, span: Span) -> list[Need]:
        (inner,), (start, stop), planes = self.inputs, span, self._planes_a_place
        if axis >= Y:
            return self._aligned(axis, span)
        if not self.splits and axis == FRAME:
            return [Need.along(inner, self._slowest, (start // planes, stop // planes))]
        if self.splits and axis == self._slowest:
            return [Need.along(inner, FRAME, (start * planes, stop * planes))]
        if stop - start == self.shape[axis]:
            return [Need.along(inner, axis, (0, inner.shape[axis]))]
        # Some channels of the only frame: a span of frames for each result.
        firsts = range(0, inner.shape.frames, planes)
        return [Need.along(inner, FRAME, (first + start, first + stop)) for first in firsts]

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        if len(pieces) > 1:
            shape = pieces[0].shape.resized(FRAME, sum(piece.shape.frames for piece in pieces))
            pieces = (Join(pieces, shape, self.dtype, self.range, FRAME),)
        return self._resized(axis, span, pieces)


def _in_rectangles(span: Span, length: int) -> list[tuple[Span, Span]]:
    """Splits a span of places, counted through lines of this length, into rectangles: (lines, places in them).

    With lines of 4, the span (3, 9) has the last place of line 0, all of line 1, and the first place of line 2.
    """
    (first, start), (last, stop) = divmod(span[0], length), divmod(span[1], length)
    if first == last:
        return [((first, first + 1), (start, stop))]
    head = [((first, first + 1), (start, length))] if start else []
    body = [((first + len(head), last), (0, length))] if first + len(head) < last else []
    return [*head, *body, *([((last, last + 1), (0, stop))] if stop else [])]


@node_class
class _Cells(_Move):
    """Moves values between frames and the cells that lie along an `axis` of fewer frames."""

    axis: int

    reorders_frames = True

    @property
    def stored(self) -> tuple[Node, ...]:
        return self.inputs

    def _need(self, frames: Span, span: Span) -> Need:
        """Gives the need for these frames of its input, and for this span of each along `axis`."""
        (inner,) = self.inputs
        narrower = [(self.axis, span)] if span != (0, inner.shape[self.axis]) else []
        return Need(inner, ((FRAME, frames), *narrower))

    def _joined(self, axis: int, span: Span, pieces: list[Node]) -> Node:
        shape = self.shape.resized(axis, span[1] - span[0])
        return Join(tuple(pieces), shape, self.dtype, self.range, axis) if pieces[1:] else pieces[0]


@node_class
class Sliced(_Cells):
    """Cuts each frame into several, `step` apart along its rows or columns. The last ends where the frame does."""

    step: int

    @property
    def key(self) -> Hashable:
        return self.axis, self.step

    def frames_from(self, inner: Node) -> int:
        """Counts the frames that it would make of such an input."""
        return inner.shape.frames * ((inner.shape[self.axis] - self.shape[self.axis]) // self.step + 1)

    def needs(self, axis: int, span: Span) -> list[Need]:
        (inner,), size = self.inputs, self.shape[self.axis]
        if axis == self.axis:
            return [Need.along(inner, axis, (span[0], inner.shape[axis] - size + span[1]))]
        if axis != FRAME:
            return self._aligned(axis, span)
        rectangles = _in_rectangles(span, self.shape.frames // inner.shape.frames)
        return [
            self._need(frames, (start * self.step, (stop - 1) * self.step + size))
            for frames, (start, stop) in rectangles
        ]

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        if axis != FRAME:
            return self._resized(axis, span, pieces)
        return self._joined(axis, span, [self._resized(axis, (0, self.frames_from(each)), (each,)) for each in pieces])


@node_class
class Abutted(_Cells):
    """Makes one frame of each run of frames, by laying them end to end along the rows or the columns."""

    @property
    def key(self) -> Hashable:
        return self.axis

    def covering(self, axis: int, span: Span) -> Span:
        """Takes all of `axis` if there are several runs, since some cells of each would be no box of its input."""
        return (0, self.shape[axis]) if axis == self.axis and self.shape.frames > 1 else span

    def needs(self, axis: int, span: Span) -> list[Need]:
        (inner,) = self.inputs
        run, size = inner.shape.frames // self.shape.frames, inner.shape[self.axis]
        if axis == FRAME:
            return [Need.along(inner, FRAME, (span[0] * run, span[1] * run))]
        if axis != self.axis:
            return self._aligned(axis, span)
        if self.shape.frames > 1:
            return [Need.along(inner, axis, (0, size))]
        return [self._need(*rectangle) for rectangle in _in_rectangles(span, size)]

    def restricted(self, axis: int, span: Span, pieces: tuple[Node, ...]) -> Node:
        if axis != self.axis or self.shape.frames > 1:
            return self._resized(axis, span, pieces)
        abutted = [self._resized(axis, (0, each.shape.frames * each.shape[axis]), (each,)) for each in pieces]
        return self._joined(axis, span, [*abutted])
