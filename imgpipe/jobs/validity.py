"""Marks a result's missing pixels in its files, so that no pixel changes its validity."""

import math
import threading
from typing import NamedTuple

import numpy as np

from imgpipe.errors import DataError
from imgpipe.graph.types import (
    CHANNEL,
    INT16,
    INT32,
    INT64,
    RESULT,
    Array,
    Box,
    DType,
    as_stored,
    can_hold,
    is_integer,
    replaced,
    type_range,
)
from imgpipe.jobs.destination import Destination, Marking
from imgpipe.notes import note
from imgpipe.pipeline.compose import Composed
from imgpipe.storage.boxes import Forwarding, Writer

# So many values at one end of a type are tried for a new nodata value.
_CANDIDATES = 1 << 16
# By the bytes of a value: a type with room for one more.
_WIDER = {1: INT16, 2: INT32, 4: INT64}


class Collision(Exception):
    """The marking would change some pixel's validity. The output has to be written again, with another."""


class _Strip(NamedTuple):
    box: Box
    pixels: Array
    is_missing: Array

    @classmethod
    def of(cls, composed: Composed, nodata: float | None, box: Box, values: Array) -> "_Strip":
        if composed.has_flags:
            count = composed.shape.results
            return cls(replaced(box, RESULT, (0, count)), values[:, :count], values[:, count:] != 0)
        is_nan = composed.has_nan_for_nodata or nodata is None or math.isnan(nodata)
        return cls(box, values, np.isnan(values) if is_nan else values == as_stored(values.dtype, nodata or 0))

    def collides_with(self, nodata: float) -> bool:
        return bool(((self.pixels == as_stored(self.pixels.dtype, nodata)) & ~self.is_missing).any())

    def suits_one_mask(self, colours: int) -> bool:
        """Whether its channels are missing together."""
        return colours == 1 or bool((self.is_missing[:, :, :colours] == self.is_missing[:, :, :1]).all())


def _colours(composed: Composed) -> int:
    return composed.shape.channels - (1 if composed.has_alpha else 0)


def is_settled(composed: Composed, destination: Destination) -> bool:
    """Whether the marking that was planned, the input's own, is worth trying."""
    marking = destination.marking
    if not composed.has_nan_for_nodata or not destination.holds_nodata or marking.has_mask:
        return True
    return marking.nodata is not None and can_hold(marking.dtype, marking.nodata)


def may_be_lost(composed: Composed, destination: Destination) -> bool:
    """Whether the format cannot mark missing pixels. Only the values show if there are any."""
    return not destination.holds_nodata and (composed.has_nan_for_nodata or destination.marking.nodata is not None)


def marked(writer: Writer, composed: Composed, destination: Destination) -> Writer:
    """A writer for the values of `composed.root`."""
    marking = destination.marking
    if not (composed.has_nan_for_nodata or marking.nodata is not None):
        return writer
    if destination.each.packing:
        note("lost validity", f"{destination.each.packing.name} cannot mark missing pixels; write .tiff")
        return writer
    is_nan = (
        not is_integer(marking.dtype)
        and not marking.has_mask
        and (marking.nodata is None or math.isnan(marking.nodata))
    )
    only_moves_marks = not composed.has_nan_for_nodata and destination.holds_nodata
    return writer if is_nan or only_moves_marks else _Marked(writer, composed, destination)


class _Marked(Forwarding):
    def __init__(self, target: Writer, composed: Composed, destination: Destination) -> None:
        super().__init__(target)
        self._composed, self._destination = composed, destination
        self._marking = marking = destination.marking
        # With results outermost, the pixels are one run of memory, apart from their flags.
        self.layout = "k" + target.layout.replace("k", "")
        has_room = marking.nodata is not None and can_hold(marking.dtype, marking.nodata)
        blank = 0 if is_integer(marking.dtype) else math.nan
        self._fill = as_stored(marking.dtype, marking.nodata or 0) if has_room else blank

    def write(self, box: Box, values: Array) -> None:
        composed, marking = self._composed, self._marking
        strip = _Strip.of(composed, marking.nodata, box, values)
        pixels = strip.pixels if marking.dtype.kind == "b" else strip.pixels.astype(marking.dtype, copy=False)
        if marking.has_mask:
            if not strip.suits_one_mask(_colours(composed)):
                raise Collision
            self.target.write_mask(replaced(strip.box, CHANNEL, (0, 1)), ~strip.is_missing[:, :, :1])
        elif self._destination.holds_nodata and strip._replace(pixels=pixels).collides_with(self._fill):
            raise Collision
        if strip.is_missing.any():
            np.copyto(pixels, np.array(self._fill).astype(pixels.dtype), where=strip.is_missing)
            if not self._destination.holds_nodata and not math.isnan(self._fill):
                self._note_lost()
        self.target.write(strip.box, pixels)

    def _note_lost(self) -> None:
        title = self._destination.format.name.upper()
        note("lost validity", f"{title} cannot mark missing pixels, so they are a plain {self._fill:.10g}; write .tiff")


class Survey(Writer):
    """Looks at a whole result in place of writing it, to find a marking that suits it."""

    layout = "knchw"

    def __init__(self, composed: Composed, destination: Destination) -> None:
        self._composed, self._destination, self._old = composed, destination, destination.marking
        self._lock = threading.Lock()
        self._has_missing, self._collides, self._suits_one_mask = False, False, True
        dtype = self._old.dtype
        low, high = map(int, type_range(dtype).ends) if is_integer(dtype) else (0, 0)
        count = min(high - low + 1, _CANDIDATES)
        # Signed types usually give their lowest value, and unsigned ones their highest.
        self._candidates = range(low, low + count) if dtype.kind == "i" else range(high, high - count, -1)
        self._is_taken = np.zeros(count, bool)

    def write(self, box: Box, values: Array) -> None:
        nodata, first = self._old.nodata, self._candidates.start
        strip = _Strip.of(self._composed, nodata, box, values)
        collides = nodata is not None and can_hold(values.dtype, nodata) and strip.collides_with(nodata)
        with self._lock:
            self._has_missing |= bool(strip.is_missing.any())
            self._collides |= collides
            self._suits_one_mask &= strip.suits_one_mask(_colours(self._composed))
        if is_integer(values.dtype):
            valid = strip.pixels[~strip.is_missing]
            low, high = sorted((first, self._candidates[-1]))
            near = valid[(valid >= low) & (valid <= high)]
            self._is_taken[np.abs(near.astype(INT64) - np.array(first, near.dtype).astype(INT64))] = True

    def marking(self) -> Marking:
        """The marking that suits the result. It gets a note if it is not the input's."""
        old = self._old
        if old.has_mask and self._suits_one_mask:
            return old
        is_held = old.nodata is not None and can_hold(old.dtype, old.nodata)
        if is_held and not self._collides:
            return old._replace(has_mask=False)
        new, words = self._new_marking()
        if old.nodata is None:
            cause = "one mask cannot serve this output"
        else:
            cause = "valid results equal" if is_held else f"{old.dtype} cannot hold"
            cause += f" the nodata value {old.nodata:.10g}"
        note("new nodata", f"{cause}, so {words}; for NaN, add --out-dtype float32")
        return new

    def _new_marking(self) -> tuple[Marking, str]:
        dtype = self._old.dtype
        if not is_integer(dtype):
            return Marking(dtype, math.nan), "missing pixels are NaN"
        if dtype.kind != "b" and not self._is_taken.all():
            nodata = self._candidates[int(self._is_taken.argmin())]
            return Marking(dtype, nodata), f"the output's nodata value is {nodata}"
        if not self._has_missing:
            return Marking(dtype), "the output, in which no pixel is missing, has none"
        if self._suits_one_mask and self._destination.holds_mask:
            return Marking(dtype, has_mask=True), "the output has a mask instead"
        if dtype.itemsize not in _WIDER:
            raise DataError(f"no value of {dtype} is free to mark missing pixels; add --out-dtype float64")
        wider: DType = _WIDER[dtype.itemsize]
        nodata = int(type_range(wider).low)
        return Marking(wider, nodata), f"the output is {wider}, with the nodata value {nodata}"
