"""Makes the table with a row for each label. Each strip is measured on its device, and the host merges the tallies."""

import functools
import math
import threading
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node
from imgpipe.graph.tables import Summary, Table
from imgpipe.graph.tallies import LABEL, PLACE, WORD_TYPES, Gauge, Words
from imgpipe.graph.types import FLOAT64, FRAME, INT64, RESULT, Array, Box, Shape, Span, X, Y, spans, type_range
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods.tallies import moments, shapes
from imgpipe.stages.methods.tallies.moments import Coding
from imgpipe.stages.methods.tallies.places import Places, with_all_channels
from imgpipe.toolkit import axes
from imgpipe.toolkit.image import FLAT, Image
from imgpipe.toolkit.rounding import to_whole
from imgpipe.toolkit.stacks import usual_axis

# At first there is a slot and room for an object for this many pixels. A crowded hash table grows by this much.
_PIXELS_AN_OBJECT, _GROWTH = 256, 8
# Tallies wait until there are this many more of them than twice what the last merge left.
_MOST_WAITING = 1 << 19
_OBJECTS_A_BATCH = 1 << 18
# The symbol of a unit fills one word of a row.
_UNIT = np.dtype("U2")


def table(given: Image, labels: Image, per: str | None, spacing: tuple[float, ...] | None, *, has_shape: bool) -> Table:
    """Gives the table that measures the image `given` under each of the labels but 0."""
    depth_axis = depth_axis_of(given, labels, per)
    image, labels = with_all_channels(given), axes.c_as_channels(labels)
    if labels.shape[Y:] != image.shape[Y:] or labels.shape.results > 1:
        raise UsageError(f"the labels are {labels.shape}, and the image {image.shape}; they need the same size")
    if labels.shape.channels not in (1, image.shape.channels):
        raise UsageError(
            f"the labels have {labels.shape.channels} channels; select one, or read a palette with --palette index"
        )
    if labels.shape.frames > image.shape.frames:
        image = image.moved(lambda node: build.repeated(node, FRAME, labels.shape.frames))
    size = shapes.PixelSize.of(image, spacing, depth_axis) if has_shape else None
    words, measuring = prepared(image, labels, depth_axis, size)
    return Table(measuring.names, words, functools.partial(Objects, measuring))


class Measuring(NamedTuple):
    """Says what the words of an image's objects stand for, and which columns their table has."""

    places: Places
    kind: Words
    coding: Coding
    label_coding: Coding
    depth_axis: str | None
    gauge: Gauge | None
    """What the columns of shapes are worked out with, or None if those are not wanted."""
    unit: str
    """The unit of lengths in the columns of shapes."""

    @property
    def names(self) -> tuple[str, ...]:
        """Gives the names of all columns."""
        return *self.places.names, *self.own_names(has_shape=self.gauge is not None)

    def own_names(self, *, has_shape: bool) -> tuple[str, ...]:
        """Gives the columns after those that say where an object is found."""
        names = "label", *moments.NAMES, "x", "y", "left", "top", "width", "height"
        if self.depth_axis is None:
            return *names, *(shapes.NAMES[2] if has_shape else ())
        # Objects may reach through time in each plane of a stack.
        centre = self.depth_axis if "z" in self.places.names else "z"
        return *names, centre, "front", "depth", *(shapes.NAMES[3] if has_shape else ())

    def of_block(self, words: Shape) -> "Measuring":
        """Gives the measuring for a block with words of this shape. Where objects run through frames, it has all."""
        if self.depth_axis is not None:
            return self
        return self._replace(places=self.places._replace(frames=(("", words.frames),)))


def prepared(
    image: Image, labels: Image, depth_axis: str | None, size: shapes.PixelSize | None
) -> tuple[Node, Measuring]:
    """Gives the words of graph/tallies.py, and what they stand for. With a pixel's `size`, shapes are measured too."""
    (coding, values), (label_coding, numbers) = Coding.of(image), Coding.of(labels.holding(to_whole(labels)))
    results, background = [numbers, keys.keys(values)], -label_coding.offset
    low, high = map(int, results[1].range.ends)
    dtype = next((each for each in WORD_TYPES if type_range(each).holds(numbers.range.join(results[1].range))), INT64)
    framed = image if image.shape.frames >= labels.shape.frames else labels
    if size is not None:
        if not values.range.finite:
            numbers = keys.where(keys.is_nan(results[1]), build.scalar(background), numbers)
        if depth_axis is not None and numbers.shape.frames < framed.shape.frames:
            numbers = build.repeated(numbers, FRAME, framed.shape.frames)
        bits = shapes.entries(framed.holding(numbers)._replace(alpha=None), background, depth_axis)
        results += [bits] * (image.shape.results // bits.shape.results)
    words = build.join([build.saturate(each, dtype) for each in results], RESULT)
    real_bytes = 0 if coding.real is None else coding.real.itemsize
    kind = Words(
        background, low, real_bytes, is_narrow=high - low < 1 << 16, shape_axes=len(size.lengths) if size else 0
    )
    places = Places.of(framed, () if depth_axis is None else (depth_axis,))._replace(channels=words.shape.channels)
    if size is None:
        return words, Measuring(places, kind, coding, label_coding, depth_axis, gauge=None, unit="")
    extent = words.shape.width, words.shape.height, dict(places.frames).get(depth_axis or "", 1)
    has_whole_sum = values.exact and not coding.offset and values.range.peak * math.prod(extent) < 1 << 63
    gauge = size.gauge(extent, has_whole_sum=has_whole_sum)
    return words, Measuring(places, kind, coding, label_coding, depth_axis, gauge, size.unit)


def depth_axis_of(image: Image, labels: Image, per: str | None) -> str | None:
    """Names the axis of frames through which a label stays one object: "" for plain frames, or None for no axis."""
    sizes = {name: size for name, size in image.frame_axes if name != "c"}
    if per == "frame" or (per is None and labels.objects_span == FLAT):
        return None
    if labels.objects_span in sizes:
        return labels.objects_span
    has_volume = labels.objects_span is not None or (sizes.get("z", 1) > 1 and dict(labels.frame_axes).get("z", 1) > 1)
    if per is None and not has_volume:
        return None
    return usual_axis(sizes) if sizes else ""


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


class Objects(Summary):
    """Keeps a tally of what each strip has of each object, and merges them into rows.

    Tallies of whole numbers are exact, so cuts change nothing.
    """

    works_in_place = True

    def __init__(self, measuring: Measuring) -> None:
        self._places, self._kind, self._coding, self._label_coding, self._depth_axis, gauge, self._unit = measuring
        self._settings = self._kind, self._places.sizes, self._depth_axis is not None, bool(self._coding.offset), gauge
        self._width, self._has_whole_sum = self._kind.of_a_tally, gauge is not None and gauge.has_whole_sum
        self._lock = threading.Lock()
        self._tallies = np.empty((0, self._width), INT64)
        self._count, self._most, self._is_in_order = 0, _MOST_WAITING, True
        # Where the tallies of each box lie, by its corner. Floats are merged in that order, whichever came first.
        self._spans: dict[tuple[int, ...], Span] = {(): (0, 0)}

    def add(self, device: ArrayDevice, host: ArrayDevice, box: Box, values: Array) -> None:
        tallies, is_in_order = self._measured(device, box, values)
        if not len(tallies):
            return
        with self._lock:
            start, self._count = self._count, self._count + len(tallies)
            self._spans[tuple(span.start for span in box)] = start, self._count
            self._is_in_order = is_in_order and not start
            if not start:
                self._tallies = tallies
                return
            if self._count > len(self._tallies):
                self._resize(self._count + self._count // _GROWTH)
            self._tallies[start : self._count] = tallies
            if self._count > self._most:
                self._tallies = self._merged(host, "merge tallies", self._width)
                self._count, self._is_in_order = len(self._tallies), True
                self._spans, self._most = {(): (0, self._count)}, 2 * self._count + _MOST_WAITING

    def _resize(self, count: int) -> None:
        """Changes the room for tallies. The system does that without a copy, where they are many."""
        self._tallies = np.require(self._tallies, requirements="O")
        self._tallies.resize((count, self._width), refcheck=False)

    def _measured(self, device: ArrayDevice, box: Box, words: Array) -> tuple[Array, bool]:
        """Gives a strip's tallies, and whether they are in order. It starts anew if it has guessed too few."""
        xp, shape = device.xp, Shape(*words.shape)
        frames, places = self._frames_and_places(box)
        most = shape.size // shape.results * self._kind.value_results(shape.results) // _PIXELS_AN_OBJECT
        room, capacity = _power_of_two(most), _power_of_two(max(most // places.size, _GROWTH))
        given = words, xp.asarray(frames[None, None, None]), xp.asarray(places.reshape(1, 1, 1, 1, -1))
        while True:
            tallies, outcome = xp.empty((1, 1, 1, room, self._width), INT64), xp.empty((1, 1, 1, 1, 3), INT64)
            device.routine("tally objects", tallies, outcome, *given, settings=(self._kind, capacity))
            count, is_crowded, is_in_order = device.on_host(outcome).ravel().tolist()
            if count <= room and not is_crowded:
                return device.on_host(tallies[0, 0, 0, :count]), is_in_order
            del tallies
            room, capacity = max(room, _power_of_two(count)), capacity * (_GROWTH if is_crowded else 1)

    def _frames_and_places(self, box: Box) -> tuple[Array, Array]:
        """Gives the arrays `frames` and `places` of graph/tallies.py. Planes with one number share a hash table."""
        span = box[FRAME].start, box[FRAME].stop
        numbers = self._places.numbers(range(*span)).reshape(span[1] - span[0], -1)
        _, firsts, ranks = np.unique(numbers[:, 0], return_index=True, return_inverse=True)
        frames = np.zeros((len(numbers), 4), INT64)
        frames[:, 0], frames[:, 1:3] = ranks * numbers.shape[1], (box[X].start, box[Y].start)
        if self._depth_axis is not None:
            frames[:, 3] = self._places.along(self._depth_axis, np.arange(*span))
        return frames, numbers[firsts]

    def _merged(self, host: ArrayDevice, routine: str, width: int) -> Array:
        """Uses up the tallies, and gives the words that a routine makes of each object."""
        order, starts = self._by_object()
        out = np.empty((len(starts) - 1, width), INT64)
        for first, end in reversed(list(spans(len(out), _OBJECTS_A_BATCH))):
            host.routine(routine, out[first:end], self._tallies, order, starts[first:], settings=self._settings)
            if first:  # labels mostly rise with their place in the image, so tallies go as fast as rows come
                self._resize(order[: starts[first]].max() + 1)
        return out

    def _by_object(self) -> tuple[Array, Array]:
        """Gives the tallies' order by place and then by label, and the edges between objects in that order."""
        if self._is_in_order:
            return (numbers := np.arange(self._count + 1, dtype=INT64)), numbers
        order = np.concatenate([np.arange(*self._spans[corner], dtype=INT64) for corner in sorted(self._spans)])
        names = [self._tallies[:, word][order] for word in (LABEL, PLACE)]
        by_name, is_start = np.lexsort(names), np.zeros(len(order) + 1, bool)
        is_start[[0, -1]] = True
        while names:
            name = names.pop()[by_name]
            is_start[1:-1] |= name[1:] != name[:-1]
        return order[by_name], np.flatnonzero(is_start)

    def records(self, host: ArrayDevice, names: tuple[str, ...]) -> Array:
        words = self._merged(host, "rows of tallies", len(names))
        reals = {"mean", "std", "x", "y", "z", self._depth_axis, *(("min", "max") if self._kind.real_bytes else ())}
        reals |= {*shapes.NAMES[2], *shapes.NAMES[3]} - {"on_border", "sum" if self._has_whole_sum else ""}
        types = {name: FLOAT64 if name in reals and name not in self._places.names else INT64 for name in names}
        decoders = {"label": self._label_coding.true}
        decoders |= dict.fromkeys(("min", "max"), self._coding.true)
        decoders |= dict.fromkeys(("mean", "std"), self._coding.scaled)
        if self._kind.shape_axes:
            decoders["sum"], types["unit"] = self._coding.scaled, _UNIT
            words[:, names.index("unit")] = np.array(self._unit, _UNIT).view(INT64)
        for name, decode in decoders.items():
            column = words[:, names.index(name)].view(types[name])
            if (true := decode(column)) is not column:
                column[:], types[name] = true.view(column.dtype), true.dtype
        return words.view(list(types.items()))[:, 0].view(np.recarray)
