"""Finds how each frame of a series has moved, as a node with a row of numbers for each. See `transforms.rows_of`."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import FLOAT64, FRAME, INT128, RESULT, Array, Shape, X, Y, replaced, spans, whole
from imgpipe.messages.errors import DataError
from imgpipe.stages.methods import frame_moves
from imgpipe.stages.methods.drift.moves import Finder, Moves, Search, Views
from imgpipe.stages.methods.frame_moves import Form
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.toolkit.axes import AxisSizes
from imgpipe.toolkit.stacks import Along

_BYTES_A_VALUE = {"shift": 40, "rigid": 64, "affine": 64}
# A first look for a matrix takes as much memory as this many pixels, however small the frame.
_FEWEST_PIXELS = 1 << 14
# The frames that lie at these fractions of the way through a series are tried in turn as the reference for its mean.
_ANCHORS = 0.5, 0.25, 0.75, 0
_OUT_OF_SIGHT = 1 << 24


class Request(NamedTuple):
    """Says which moves are to be found, and what becomes of a frame that has none."""

    search: Search
    form: Form
    lost: str | None
    """What becomes of a frame that cannot be aligned: keep, drop, or with None an error."""
    by_volumes: bool
    """Whether each move is that of a volume."""
    along: Along
    """The axis of the frames along which a series runs."""


# Takes a device, a reader of frames, the numbers of one series, and how many of them to take at once. Yields the
# number, matrix, score and fault of each frame.
_Follow = Callable[
    [ArrayDevice, Callable[[slice], Views], range, int, Request], Iterator[tuple[int, Array, float, str]]
]


def from_references(frames: Sequence[Node], references: Sequence[Node], numbers: Node | None, request: Request) -> Node:
    """Gives the rows that move each frame onto its reference, of which there is one for all or one for each.

    `frames` and `references` each have a node of planes, and then one of volumes if the moves include Z. `numbers`
    counts the frames, for an error.
    """
    schedule = Whole((RESULT, Y, X), _BYTES_A_VALUE[request.search.model])
    return _work(_find_all, schedule, [*frames, *references, *filter(None, [numbers])], request)


def from_previous(frames: Sequence[Node], counts: AxisSizes, request: Request) -> Node:
    """Gives the rows that move each frame onto the first of its series, by adding up the moves between neighbours.

    `counts` has the sizes of the frames' axes: those before the series' axis, that axis, and those after it.
    """
    return _by_series(_chained, frames, counts, request)


def to_mean_place(frames: Sequence[Node], counts: AxisSizes, request: Request) -> Node:
    """Gives the rows that move frames to the mean place of their series, or out of sight if they match no others."""
    return _by_series(_centred, frames, counts, request)


def _by_series(follow: _Follow, frames: Sequence[Node], counts: AxisSizes, request: Request) -> Node:
    """Gives the node of rows that `follow` finds for each series, whether that is in memory or in a store."""
    on_stored = functools.partial(_follow_stored, request, counts, follow)
    schedule = Whole((FRAME, RESULT, Y, X), _BYTES_A_VALUE[request.search.model], on_stored=on_stored)
    return _work(_follow_held, schedule, frames, request, counts, follow)


def _work(
    run: Callable[..., None], schedule: Whole, inputs: Sequence[Node], request: Request, *more: AxisSizes | _Follow
) -> Node:
    """Gives the node that calls the array function `run`, and has a row for each frame of the first input."""
    name = "finding shifts" if request.search.model == "shift" else f"finding {request.search.model} matrices"
    function = ArrayFunction(name, run, schedule, cost=600, settings=(request, *more), exclusive=True)
    readable = [build.cast(node, FLOAT64) if node.dtype == INT128 else node for node in inputs]
    shape = Shape(frames=inputs[0].shape.frames, width=request.form.width)
    return ArrayWork.of(function, readable, FLOAT64, frame_moves.VALUES, shape)


def _together(device: ArrayDevice, shape: Sequence[int]) -> int:
    """Gives how many frames the device should take at once, so that it is waited for only a few times for all."""
    return 1 << max((device.slab_values // max(shape[Y] * shape[X], _FEWEST_PIXELS)).bit_length() - 1, 0)


def _find_all(device: ArrayDevice, out: Array, *arguments: Array) -> None:
    """Writes the row of each frame. `arguments` has the inputs of `from_references`, and then the request."""
    *arrays, request = arguments
    assert isinstance(request, Request)
    each = 2 if request.form.has_depth else 1
    frames, references, numbers = Views(*arrays[:each]), Views(*arrays[each : 2 * each]), arrays[2 * each :]
    only = Finder(device, references, request.search) if len(references.planes) == 1 else None
    for start, stop in spans(len(out), _together(device, frames.planes.shape)):
        some = slice(start, stop)
        moves = (only or Finder(device, references.only(some), request.search)).moves(frames.only(some))
        for at, fault in enumerate(moves.faults, start):
            if fault:
                _lose(request, fault, int(device.on_host(numbers[0][at]).item()) if numbers else None)
        out[some, 0, 0, 0] = device.xp.asarray(_rows(moves, request))
        device.progress(stop, len(out))


def _lose(request: Request, fault: str, number: int | None) -> None:
    """Raises the error for a frame that cannot be aligned, unless --lost allows such frames."""
    if request.lost is None:
        noun = "volume" if request.by_volumes else "frame"
        frame = f"a {noun}" if number is None else f"{noun} {number}"
        raise DataError(
            f"align: {frame} {fault}, or go on with --lost keep, which leaves it where it is, or --lost drop"
        )


def _rows(moves: Moves, request: Request) -> Array:
    """Gives the rows of `transforms.rows_of` for these moves. A lost frame stays where it is, with a score of 0."""
    is_lost = np.array(moves.faults) != ""
    matrices = np.where(is_lost[:, None, None], np.eye(4), moves.matrices)
    numbers = request.form.numbers_of(np.linalg.inv(matrices))
    is_kept = ~is_lost | (request.lost != "drop")
    return frame_moves.rows_of(request.form, numbers, np.where(is_lost, 0, moves.scores.round(4)), is_kept)


def _follow_held(device: ArrayDevice, out: Array, *arguments: Array) -> None:
    """Writes the rows of series that are in memory. `arguments` has the views, the request, counts and `follow`."""
    *arrays, request, counts, follow = arguments
    assert isinstance(request, Request) and isinstance(counts, tuple) and callable(follow)
    rows = _followed(device, Views(*arrays).only, _together(device, arrays[0].shape), request, counts, follow)
    out[:, 0, 0, 0] = device.xp.asarray(rows)


def _follow_stored(
    request: Request, counts: AxisSizes, follow: _Follow, device: ArrayDevice, out: Writer, *stores: Reader
) -> None:
    """Writes the rows of series that are in stores, of which it reads a few frames at a time."""
    *readers, _ = stores  # the last is the size of a piece, and this takes a few frames at a time

    def read(some: slice) -> Views:
        frames = range(some.start, some.stop, some.step)
        boxes = ([replaced(whole(each.shape), FRAME, (at, at + 1)) for at in frames] for each in readers)
        return Views(*(np.concatenate([*map(each.read, own)]) for each, own in zip(readers, boxes, strict=True)))

    rows = _followed(device, read, _together(device, readers[0].shape), request, counts, follow)[:, None, None, None]
    out.write(whole(Shape(*rows.shape)), rows)


def _followed(
    device: ArrayDevice,
    read: Callable[[slice], Views],
    together: int,
    request: Request,
    counts: AxisSizes,
    follow: _Follow,
) -> Array:
    """Gives the rows of all frames, series by series."""
    outer, count, inner = counts
    total, done = outer * count * inner, itertools.count(1)
    moves = Moves(np.tile(np.eye(4), (total, 1, 1)), np.ones(total), [""] * total)
    for first in (slow * count * inner + fast for slow in range(outer) for fast in range(inner)):
        series = range(first, first + count * inner, inner)
        for at, matrix, score, fault in follow(device, read, series, together, request):
            moves.matrices[at], moves.scores[at], moves.faults[at] = matrix, score, fault
            device.progress(next(done), total)
    return _rows(moves, request)


def _chained(
    device: ArrayDevice, read: Callable[[slice], Views], series: range, together: int, request: Request
) -> Iterator[tuple[int, Array, float, str]]:
    """Yields each frame's number, move from the first, score and fault. A lost frame is no one's reference."""

    def moves_between(references: range, frames: range) -> Iterator[tuple[Array, float, str]]:
        theirs, ours = (read(slice(each.start, each.stop, each.step)) for each in (references, frames))
        return zip(*Finder(device, theirs, request.search).moves(ours), strict=True)

    last, reached = 0, np.eye(4)
    yield series[0], reached, 1, ""
    for start, stop in spans(len(series) - 1, together):
        for at, move in enumerate(moves_between(series[start:stop], series[start + 1 : stop + 1]), start + 1):
            matrix, score, fault = (
                move if last == at - 1 else next(moves_between(series[last : last + 1], series[at : at + 1]))
            )
            if fault:
                _lose(request, fault, series[at])
            else:
                last, reached = at, matrix @ reached
            yield series[at], reached, score, fault


def _centred(
    device: ArrayDevice, read: Callable[[slice], Views], series: range, together: int, request: Request
) -> Iterator[tuple[int, Array, float, str]]:
    """Yields each frame's move from the mean place, found by way of a frame that most others match."""
    batches = [series[start:stop] for start, stop in spans(len(series), together)]
    matrices, is_found = np.tile(np.eye(4), (len(series), 1, 1)), np.zeros(len(series), bool)
    for anchor in dict.fromkeys(series[int(share * len(series))] for share in _ANCHORS):
        finder = Finder(device, read(slice(anchor, anchor + 1, 1)), request.search)
        found = [finder.moves(read(slice(batch.start, batch.stop, batch.step))) for batch in batches]
        matches = np.concatenate([each.faults for each in found]) == ""
        if matches.sum() > is_found.sum():
            matrices, is_found = np.concatenate([each.matrices for each in found]), matches
        if 2 * is_found.sum() > len(series):
            break
    mean = matrices[is_found].mean(0) if is_found.any() else np.eye(4)
    if request.search.model == "rigid":  # a mean of turns also shrinks
        mean[:2, :2] /= np.hypot(*mean[0, :2])
    back, away = np.linalg.inv(mean), np.eye(4)
    away[0, 3] = _OUT_OF_SIGHT
    for at, matrix, is_own in zip(series, matrices, is_found, strict=True):
        yield at, matrix @ back if is_own else away, 0, ""
