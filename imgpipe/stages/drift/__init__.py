"""Finds how far each frame lies from a reference.

A first look at the whole frames, binned, finds the peak. The parts that then overlap are compared in full, under a
window that moves with the content, since one that stays would pull the result towards no shift.
"""

import itertools

import numpy as np

from imgpipe.errors import DataError
from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import FLOAT64, INT128, Array, Range, X, Y
from imgpipe.stages.drift.correlation import Peak, correlated

# The first look has frames of at least so many pixels a side, and bins at most so many.
_FIRST_SIDE, _MOST_BINNED = 256, 4
# A peak is clear if it is so many times as high as those of frames that have nothing in common.
_CLEAR = 6
# The window follows the estimate up to so many times, until that moves by less than this.
_MOST_ROUNDS, _SETTLED = 6, 0.2
# Frames have to overlap by this share of each side.
_LEAST_OVERLAP = 0.125


def found_shifts(frames: Node, reference: Node, most: float | None, keeps_lost: bool) -> Node:
    """For each frame three columns: how far right and down of the reference's its content lies, and a score.

    A frame with no clear peak is an error, or if it `keeps_lost` has three zeros.
    """
    schedule = Whole((Y, X), bytes_a_value=40)
    settings = most, keeps_lost
    function = ArrayFunction("finding shifts", _find_all, schedule, cost=600, settings=settings, exclusive=True)
    farthest = float(max(frames.shape[Y:]))
    shape = frames.shape._replace(height=1, width=3)
    return ArrayWork.of(function, [_readable(frames), _readable(reference)], FLOAT64, Range(-farthest, farthest), shape)


def _readable(node: Node) -> Node:
    return build.cast(node, FLOAT64) if node.dtype == INT128 else node


def _find_all(
    device: ArrayDevice, out: Array, frames: Array, references: Array, most: float | None, keeps_lost: bool
) -> None:
    sizes = np.array(frames.shape[Y:])
    limits = np.minimum(most, sizes * (1 - _LEAST_OVERLAP)) if most else sizes / 4
    only = _plain(device, references[0, 0, 0]) if len(references) == 1 else None
    for number, frame in enumerate(frames):
        reference = _plain(device, references[number, 0, 0]) if only is None else only
        found = _shift(device, _plain(device, frame[0, 0]), reference, limits)
        if found is None and not keeps_lost:
            raise DataError(
                "align: a frame has no clear match with the reference; try a larger --max-shift or another "
                "--reference, or give --lost keep to leave it where it is, with a score of 0 in --shifts"
            )
        out[number, 0, 0, 0] = device.xp.asarray(
            [0.0] * 3 if found is None else [*found.place[::-1].round(3), round(found.score, 4)]
        )
        device.progress(number + 1, len(frames))


def _plain(device: ArrayDevice, plane: Array) -> Array:
    """As float32 around 0, of a moderate size. What is not finite becomes the mean."""
    values: Array
    if plane.dtype.kind != "f" and plane.itemsize <= 2:
        values = plane.astype(np.float32)
        values -= values.mean()
        return values
    is_known = device.xp.isfinite(plane)
    values = device.xp.where(is_known, plane, 0).astype(
        FLOAT64 if plane.itemsize > 4 or plane.dtype.kind != "f" else np.float32
    )
    values /= max(float(values.max()), -float(values.min())) or 1
    values -= values.sum() / max(int(is_known.sum()), 1)
    values *= is_known
    plain: Array = values.astype(np.float32, copy=False)
    return plain


def _binned(plane: Array, factor: int) -> Array:
    height, width = (size - size % factor for size in plane.shape)
    rows: Array = sum((plane[start:height:factor] for start in range(1, factor)), plane[:height:factor])
    return sum((rows[:, start:width:factor] for start in range(1, factor)), rows[:, :width:factor])


def _shift(device: ArrayDevice, frame: Array, reference: Array, limits: Array) -> Peak | None:
    """Finds the shift within the `limits`. One of over a quarter of the frame may need a look from nearer by.

    A transform cannot tell it from that of a whole frame less, and the windows fade the little that overlaps.
    """
    factor = max(min(min(frame.shape) // _FIRST_SIDE, _MOST_BINNED), 1)
    binned, sizes = (_binned(frame, factor), _binned(reference, factor)), np.array(frame.shape)

    def first_look(guess: Array, reach: Array) -> Peak | None:
        return correlated(device, *binned, guess / factor, reach / factor + 1, is_first=True)

    def refined(peak: Peak | None) -> Peak | None:
        return peak and _refined(device, frame, reference, peak.place * factor, factor + 2.0, limits)

    found = refined(first_look(np.zeros(2), np.minimum(limits, sizes / 2 - 1)))
    if found is not None or (limits <= sizes / 4).all():
        return found
    steps = (range(-count, count + 1) for count in np.rint(limits / (sizes / 4) - 0.01).astype(int).tolist())
    peaks = (first_look(np.array(step) * sizes / 4, sizes / 8) for step in itertools.product(*steps))
    within = [peak for peak in peaks if peak and (np.abs(peak.place) <= limits / factor + 1).all()]
    return refined(max(within, key=lambda peak: peak.height, default=None))


def _refined(
    device: ArrayDevice, frame: Array, reference: Array, estimate: Array, reach: float, limits: Array
) -> Peak | None:
    """Follows an estimate to its peak in the full frames. Gives None if that is not clear, or is past the `limits`."""
    for _ in range(_MOST_ROUNDS):
        if (np.abs(estimate) > np.array(frame.shape) - 2).any():
            return None
        peak = correlated(device, frame, reference, estimate, np.full(2, reach), is_first=False)
        if peak is None:
            return None
        change, estimate = np.abs(peak.place - estimate).max(), peak.place
        if change < _SETTLED:
            break
    return peak if peak and peak.height > _CLEAR and (np.abs(estimate) <= limits + 0.5).all() else None
