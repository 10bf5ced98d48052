"""Writes changes of scale as row steps."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import value_bytes
from imgpipe.backends.cpu.rows import Rows, holds
from imgpipe.backends.cpu.steps import Plane, Row, Tables
from imgpipe.graph.resampling import Resample, Scaling
from imgpipe.graph.types import FLOAT32, DType, ceil_div
from imgpipe.machine import cache

# Taller windows are read again for each result, rather than kept.
_MOST_KEPT_ROWS = 64
_SPARE_ITEMS = 16
_FEW_WEIGHTS = 1024


class Form(NamedTuple):
    """Holds all that a `Resample` decides about its row steps, other than their tables. Pairs are (y, x)."""

    copies: bool
    """Whether it only picks the nearest pixels."""
    as_floats: bool
    """Whether picked integers go through the loops for float32."""
    taps: tuple[int, int]
    stride: tuple[int, int]
    adds_rows: bool
    """Whether the result has more rows than the input."""

    @classmethod
    def of(cls, node: Resample) -> "Form":
        down, across = node.scalings
        # Floats are picked a vector at a time, which repays converting them unless many are left out.
        as_floats = node.exact and holds(FLOAT32, node.range.peak) and 2 * across.before <= 3 * across.after
        stride = 1, ceil_div(across.before, across.after * across.unit)
        return cls(node.copies, as_floats, (down.taps, across.taps), stride, down.after > down.before)


def lower(rows: Rows, node: Resample, plane: Plane) -> Row:
    """Adds the row steps for one plane of a change of scale, and gives its rows. Their tables are made later."""
    form, lanes = Form.of(node), rows.lanes
    if form.copies and not form.as_floats:
        values = rows.row(node.inputs[0], plane)
        return rows.step("nearest", values.dtype, [values], stride=form.stride, late=(node, _places))
    dtype = FLOAT32 if form.copies else node.dtype

    def late(tables_of: Callable[[Resample], Tables]) -> tuple[Resample, Callable[[Resample], Tables]]:
        return node, tables_of

    def along_columns(values: Row) -> Row:
        reach = form.taps[0] - 1 if form.taps[0] <= _MOST_KEPT_ROWS else 0
        tables = late(lambda own: _kept(_down, own.scalings[0], own.shape.height, own.factors[0], dtype))
        return rows.step("resample down", dtype, [values], frame=(form.taps[0], 0), reach=(reach, 0), late=tables)

    def along_rows(values: Row) -> Row:
        tables = late(lambda own: _kept(_across, own.scalings[1], own.shape.width, own.factors[1], lanes, dtype))
        reach = 0, form.taps[1] - 1
        return rows.step("resample across", dtype, [values], reach=reach, stride=form.stride, late=tables)

    # A ring of its own, since no other step asks for the same rows at the same time.
    values = rows.step("copy", dtype, [rows.row(node.inputs[0], plane)])
    # Work along rows costs more, so it goes where there are fewer of them.
    return along_columns(along_rows(values)) if form.adds_rows else along_rows(along_columns(values))


def _places(node: Resample) -> Tables:
    """Gives the tables for picking the nearest pixels: the input's row for each row, and its column for each column."""
    return Tables(_starts(node.scalings[0], node.shape.height), _starts(node.scalings[1], node.shape.width))


# All strips of a frame share these starts, and so do pictures that have one side in common.
@cache.kept
def _starts(scaling: Scaling, count: int) -> bytes:
    return scaling.starts(0, count).tobytes()


def _kept(make: Callable[..., Tables], scaling: Scaling, count: int, *others: Hashable) -> Tables:
    """Gives the tables that `make` makes, from the cache if they are there."""
    arguments = scaling, count, *others
    return cache.small(make, *arguments) if count * scaling.taps <= _FEW_WEIGHTS else cache.kept(make)(*arguments)


def _down(scaling: Scaling, height: int, factor: float, dtype: DType) -> Tables:
    """Gives the table for weighing down the columns: the first input row of each row, and then the weights."""
    weights = value_bytes(scaling.weights(height) * factor, dtype)
    return Tables(scaling.starts(0, height).tobytes() + weights, option=height)


def _across(scaling: Scaling, width: int, factor: float, lanes: int, dtype: DType) -> Tables:
    """Gives the tables for weighing along the rows: the first input item of each item, and then the weights."""
    starts, items = scaling.starts(0, width), width * lanes
    places = np.empty(items + _SPARE_ITEMS, f"i{dtype.itemsize}")
    places[:items] = (starts[:, None] * lanes + np.arange(lanes)).ravel()
    places[items:] = places[items - 1]
    weights = np.zeros((scaling.taps, len(places)))
    weights[:, :items] = (scaling.weights(width) * factor).repeat(lanes, 0).T
    return Tables(places.tobytes() + value_bytes(weights, dtype), starts.tobytes(), len(places))
