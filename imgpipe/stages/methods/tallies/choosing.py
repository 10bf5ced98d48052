"""Numbers anew the objects whose rows meet a condition: all at once on a device, or strip by strip from a store."""

from typing import Any

import numpy as np

from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, UINT32, Array, Box, Shape, Y, replaced, spans, whole
from imgpipe.stages.methods.connected import Store
from imgpipe.stages.methods.tallies.objects import Measuring, Objects
from imgpipe.toolkit.kinds import Condition

# Labels are looked up by their number, unless that would take this many more entries than there are objects.
_SPARE_ENTRIES = 1 << 22


def on_arrays(device: ArrayDevice, out: Array, words: Array, measuring: Measuring, condition: Condition) -> None:
    """Writes the new number of each pixel's object, or 0, from `words` that are all on the device."""
    shape = Shape(*words.shape)
    if words.strides[-1] != words.itemsize:
        words = device.xp.ascontiguousarray(words)
    objects = Objects(measuring := measuring.of_block(shape))
    objects.add(device, device.host, whole(shape), words)
    _Numbers(device, objects, measuring, condition).paint(out, words, whole(shape))


def on_stored(
    measuring: Measuring, condition: Condition, device: ArrayDevice, out: Store, words: Store, strip_bytes: int
) -> None:
    """Writes the new number of each pixel's object, or 0. It reads a store twice: to measure, and to number."""
    shape = words.shape
    rows = max(strip_bytes // (words.dtype.itemsize * shape.results * shape.channels * shape.width), 1)
    frames = [replaced(whole(shape), FRAME, span) for span in spans(shape.frames, max(rows // shape.height, 1))]
    strips = [replaced(box, Y, span) for box in frames for span in spans(shape.height, rows)]
    objects = Objects(measuring := measuring.of_block(shape))
    for done, strip in enumerate(strips, 1):
        objects.add(device, device, strip, np.ascontiguousarray(words.read(strip)))
        device.progress(done, 2 * len(strips))
    numbers = _Numbers(device, objects, measuring, condition)
    for done, strip in enumerate(strips, len(strips) + 1):
        own = replaced(strip, RESULT, (0, 1))
        labels = words.read(own)
        numbers.paint(painted := np.empty(labels.shape, UINT32), labels, own)
        out.write(own, painted)
        device.progress(done, 2 * len(strips))


class _Numbers:
    """Holds the new number of each label that is kept, in each plane or volume."""

    def __init__(self, device: ArrayDevice, objects: Objects, measuring: Measuring, condition: Condition) -> None:
        rows, self._xp, self._places = objects.records(device.host, measuring.names), device.xp, measuring.places
        is_kept = np.broadcast_to(condition.holds({name: rows[name] for name in condition.names}), len(rows))
        self._place_of = np.ravel_multi_index([rows[name][is_kept] for name in self._places.names], self._places.sizes)
        # These are the labels as the words have them.
        self._labels = (rows["label"][is_kept] - measuring.label_coding.offset).view(np.int64)
        is_positive = not measuring.kind.background and rows["label"].min(initial=1) > 0
        self._is_dense = is_positive and self._labels.max(initial=0) < len(rows) + _SPARE_ENTRIES
        self._latest: tuple[int, Array] | None = None

    def paint(self, out: Array, words: Array, box: Box) -> None:
        """Writes to `out` the new number of each label in `words`, which are this box of the image."""
        places = self._places.numbers(range(box[FRAME].start, box[FRAME].stop))
        for frame, channel in np.ndindex(len(places), words.shape[CHANNEL]):
            plane = frame, 0, channel
            out[plane] = self._numbers_of(int(places[plane]), words[plane])

    def _numbers_of(self, place: int, labels: Array) -> Any:
        """Gives the new numbers of one plane's labels. `place` is the number that `Places` gives that plane."""
        xp, kept = self._xp, self._labels[slice(*np.searchsorted(self._place_of, [place, place + 1]))]
        if not len(kept):
            return xp.zeros(labels.shape, UINT32)
        if self._latest is None or self._latest[0] != place:
            self._latest = place, xp.asarray(_by_label(kept) if self._is_dense else kept)
        table = self._latest[1]
        if self._is_dense:
            return table.take(xp.minimum(labels, len(table) - 1))
        at = xp.minimum(xp.searchsorted(table, labels.astype(table.dtype)), len(table) - 1)
        return xp.where(table[at] == labels, at + 1, 0)


def _by_label(kept: Array) -> Array:
    """Gives the new number of each label up to one past the last that is kept."""
    table = np.zeros(kept[-1] + 2, UINT32)
    table[kept] = np.arange(1, len(kept) + 1)
    return table
