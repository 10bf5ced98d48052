"""Ranks as steps: extremes by comparing, small medians by sorting, and the rest by counting."""

from dataclasses import replace

import numpy as np

from imgpipe.backends.cpu.rows import Rows
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.backends.schedule import value_bytes
from imgpipe.graph import keys
from imgpipe.graph.neighbours import Rank, RankOfPresent, runs
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import UINT8, UINT16, Array, DType, Range, narrowest_type, type_range

_SORTED_SIDES = (3, 5, 7)
# About how many cycles a pixel takes: for each byte that is compared, for a rectangle, and for each run of a shape.
_COUNTING, _RECTANGLE, _SLIDING = 1 / 26, 55, {UINT8: 8, UINT16: 18}


def lower(rows: Rows, node: Rank, plane: Plane) -> Row:
    if not node.exact:
        return rows.row(rows.shared(node, lambda: _by_keys(node)), plane)
    (height, width), dtype = node.extent, narrowest_type(node.range)
    if node.is_extreme:
        loop, values = "greatest" if node.rank else "least", rows.ring(node.inputs[0], plane, dtype)
        for part in (node.footprint[:, :1], node.footprint[:1]) if node.footprint.all() else (node.footprint,):
            values = rows.step(loop, dtype, _under(values, part)) if part.size > 1 else values
        return values
    is_median = node.footprint.all() and 2 * node.rank + 1 == node.count
    if is_median and height == width in _SORTED_SIDES and dtype.itemsize <= 4:
        column = _under(rows.ring(node.inputs[0], plane, dtype), node.footprint[:, :1])
        ordered = rows.step(f"sorted column {height}", dtype, column, planes=height)
        return rows.step(f"median {height}", dtype, [ordered], reach=(0, width - 1), can_store=True)
    if slides(node):
        return _by_histogram(rows, node, rows.ring(node.inputs[0], plane, dtype))
    return _by_counting(rows, node, plane, "counted rank", option=node.rank)


def of_present(rows: Rows, node: RankOfPresent, plane: Plane) -> Row:
    table = value_bytes(node.range.high, _counting_type(node)) + node.ranks.tobytes()
    return _by_counting(rows, node, plane, "rank of present", table)


def _by_counting(
    rows: Rows, node: Rank | RankOfPresent, plane: Plane, loop: str, more: bytes = b"", option: int = 0
) -> Row:
    dtype, highest_bit = _counting_type(node), max(node.bits - 1, 0)
    table = value_bytes(np.array([node.range.low, type_range(dtype).high, highest_bit], object), dtype)
    places = _under(rows.ring(node.inputs[0], plane, dtype), node.footprint)
    return rows.step(loop, dtype, places, table=table + more, option=option)


def slides(node: Rank) -> bool:
    """Whether it goes by a histogram, which takes one channel at a time."""
    dtype = narrowest_type(node.range) if node.exact else None
    if node.is_extreme or dtype not in _SLIDING or node.count > type_range(UINT16).high:
        return False
    sliding = _RECTANGLE + (0 if _is_rectangle_of_bytes(node) else _SLIDING[dtype] * len(runs(node.footprint)))
    return sliding < _COUNTING * node.count * node.bits * _counting_type(node).itemsize


def _counting_type(node: Rank | RankOfPresent) -> DType:
    return narrowest_type(node.range.join(Range(0, node.count)))


def _is_rectangle_of_bytes(node: Rank) -> bool:
    return bool(node.footprint.all()) and narrowest_type(node.range) == UINT8 and node.extent[0] <= 255


def _under(values: Row, footprint: Array) -> list[Row]:
    return [values.shifted(y, x) for y, x in np.argwhere(footprint).tolist()]


def _by_histogram(rows: Rows, node: Rank, values: Row) -> Row:
    if _is_rectangle_of_bytes(node):
        table = bytes(256) + b"\1" * 256
        return rows.step(
            "rectangle rank", UINT8, [values], table=table, option=node.rank, reach=node.reach, column_state_bytes=256
        )
    ends = [values.shifted(y, x) for y, start, stop in runs(node.footprint) for x in (start, stop - 1)]
    counts = 256**values.dtype.itemsize
    return rows.step("sliding rank", values.dtype, ends, option=node.rank, state_bytes=2 * (counts + counts // 64))


def _by_keys(node: Rank) -> Node:
    ordered = keys.keys(node.inputs[0], nan_first=not node.rank)
    chosen: Node = replace(node, inputs=(ordered,), dtype=ordered.dtype, range=ordered.range)
    if not node.is_extreme and not node.range.finite:
        greatest = replace(chosen, rank=node.count - 1)  # type: ignore[call-arg]
        chosen = keys.where(keys.is_nan(greatest), greatest, chosen)
    return keys.values_like(chosen, node)
