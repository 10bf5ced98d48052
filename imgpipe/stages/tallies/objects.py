"""The table with a row for each label. The host measures the runs of equal labels in each row of pixels."""

import functools

import numpy as np

from imgpipe.errors import UsageError
from imgpipe.graph import build, keys
from imgpipe.graph.tables import Columns, Table
from imgpipe.graph.types import (
    FRAME,
    INT64,
    RESULT,
    Array,
    Box,
    Shape,
    X,
    Y,
    ceil_div,
    narrowed,
    narrowest_type,
    replaced,
    spans,
    whole,
)
from imgpipe.stages import axes
from imgpipe.stages.image import FLAT, Image
from imgpipe.stages.rounding import to_whole
from imgpipe.stages.stacks import usual_axis
from imgpipe.stages.tallies import moments
from imgpipe.stages.tallies.moments import Coding, Moments, Tally, differences
from imgpipe.stages.tallies.places import Places, with_all_channels

# A strip is measured in pieces of up to so many values, since each run in them takes some hundred bytes.
_MOST_VALUES = 1 << 19


def table(given: Image, labels: Image, per: str | None) -> Table:
    depth_axis = _depth_axis(given, labels, per)
    image, labels = with_all_channels(given), axes.c_as_channels(labels)
    if labels.shape[Y:] != image.shape[Y:] or labels.shape.results > 1:
        raise UsageError(f"the labels are {labels.shape}, and the image {image.shape}; they need the same size")
    if labels.shape.channels not in (1, image.shape.channels):
        raise UsageError(
            f"the labels have {labels.shape.channels} channels; select one, or read a palette with --palette index"
        )
    if labels.shape.frames > image.shape.frames:
        image = image.moved(lambda node: build.repeated(node, FRAME, labels.shape.frames))
    (coding, values), (label_coding, numbers) = Coding.of(image), Coding.of(labels.holding(to_whole(labels)))
    words = numbers, keys.keys(values)
    dtype = narrowest_type(words[0].range.join(words[1].range))
    both = build.join(
        [build.saturate(each, min(dtype, INT64, key=lambda each: each.itemsize)) for each in words], RESULT
    )
    places = Places.of(image, () if depth_axis is None else (depth_axis,))
    geometry = ("x", "y", "left", "top", "width", "height", *(() if depth_axis is None else ("z", "front", "depth")))
    names = *places.names, "label", *moments.NAMES, *geometry
    return Table(names, both, functools.partial(_ObjectTally, places, coding, label_coding, depth_axis))


def _depth_axis(image: Image, labels: Image, per: str | None) -> str | None:
    """The axis of frames through which a label stays one object."""
    sizes = {name: size for name, size in image.frame_axes if name != "c"}
    if per == "frame" or (per is None and labels.objects_span == FLAT):
        return None
    if labels.objects_span in sizes:
        return labels.objects_span
    has_volume = labels.objects_span is not None or (sizes.get("z", 1) > 1 and dict(labels.frame_axes).get("z", 1) > 1)
    if per is None and not has_volume:
        return None
    return usual_axis(sizes) if sizes else ""


class _ObjectTally(Tally):
    def __init__(self, places: Places, coding: Coding, label_coding: Coding, depth_axis: str | None) -> None:
        super().__init__()
        self._places, self._coding, self._label_coding, self._depth_axis = places, coding, label_coding, depth_axis

    def add(self, box: Box, values: Array) -> None:
        axis = FRAME if values.shape[FRAME] > 1 else Y
        length = values.shape[axis]
        if values.size <= _MOST_VALUES or length == 1:
            super().add(box, values)
            return
        for span in spans(length, ceil_div(length, 2)):
            self.add(narrowed(box, axis, span), values[replaced(whole(Shape(*values.shape)), axis, span)])

    def moments_of(self, box: Box, values: Array) -> Moments:
        numbers = self._places.numbers(range(box[FRAME].start, box[FRAME].stop))
        return Moments.joined(
            [
                self._of_runs(box, values[:, 0, channel], values[:, 1 + result, channel], numbers[:, result, channel])
                for result, channel in np.ndindex(numbers.shape[1:])
            ]
        )

    def _of_runs(self, box: Box, labels: Array, words: Array, numbers: Array) -> Moments:
        is_inside = labels != -self._label_coding.offset
        is_first = is_inside.copy()
        is_first[..., 1:] &= labels[..., 1:] != labels[..., :-1]
        frame, y, x = np.unravel_index(np.flatnonzero(is_first), labels.shape)
        values, starts = self._coding.decoded(words[is_inside]), np.flatnonzero(is_first[is_inside])
        lengths = np.diff(starts, append=len(values))
        low, high = (op.reduceat(values, starts) for op in (np.fmin, np.fmax))
        apart, count = differences(values, low.repeat(lengths)), lengths
        if self._coding.real is not None:
            count = lengths - np.add.reduceat(np.isnan(values), starts, dtype=INT64)
            apart[np.isnan(apart)] = 0
        with np.errstate(all="ignore"):
            powers = np.add.reduceat([apart, apart * apart], starts, -1)
        groups = np.stack([numbers[frame], labels[frame, y, x]], dtype=INT64)
        left, top = x + box[X].start, y + box[Y].start
        # Twice a centre is a whole number. An end is negated, so that the least is the furthest.
        sums = [count, lengths - count, (2 * left + lengths - 1) * lengths, 2 * top * lengths]
        least = [left, top, -(left + lengths), -(top + 1)]
        if self._depth_axis is not None:
            front = self._places.along(self._depth_axis, frame + box[FRAME].start)
            sums, least = [*sums, 2 * front * lengths], [*least, front, -(front + 1)]
        return Moments(groups, low, high, powers, np.stack(sums), np.stack(least))

    def columns_of(self, total: Moments) -> Columns:
        x, y, *z = total.sums[2:] / (2 * (total.sums[0] + total.sums[1]))
        left, top, right, bottom, *in_depth = total.least
        geometry = [x, y, left, top, -right - left, -bottom - top]
        if in_depth:
            geometry += [*z, in_depth[0], -in_depth[1] - in_depth[0]]
        label = self._label_coding.true(total.groups[1].copy())
        return [*self._places.columns(total.groups[0]), label, *total.columns(self._coding), *geometry]
