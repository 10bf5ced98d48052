"""Writes ranks as row steps: extremes by comparing, small medians by sorting, and the rest by counting or sliding."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import value_bytes
from imgpipe.backends.cpu.rows import Rows
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.backends.networks import Network
from imgpipe.graph import build, keys
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.neighbours import Rank, runs
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, INT32, INT64, UINT8, UINT16, Array, DType, Range, narrowest_type, type_range
from imgpipe.machine import cache

_SORTED_SIDES = (3, 5, 7)
# As in kernels/cpu/ranks.h.
_NETWORK_BYTES = 128
# About how many cycles a pixel takes: for each byte that is compared, for a rectangle, and for each run of a shape.
_COUNTING, _RECTANGLE, _SLIDING = 1 / 26, 55, {UINT8: 8, UINT16: 18}
# The cycles of a pixel by sorted blocks: for each run of a rectangle, for each run of another shape, and for each
# layer and byte of a value.
_BLOCK_ROW, _BLOCK_RUN, _BLOCK_SORTING = 1, 11, 40
# What one cycle is worth in the units of `Node.cost`.
_COST_A_CYCLE = 4
# A block of results has this many rows and columns, the more the larger its window. block_ranks.h knows the widest.
_BLOCK_HEIGHTS, _BLOCK_WIDTHS = (32, 128), (64, 256)


def lower(rows: Rows, node: Rank, plane: Plane) -> Row:
    """Adds the row steps for one plane of a rank in 2-D, in the quickest way that suits it, and gives its rows."""
    whole = rows.shared((node, "keys"), lambda: _of_integers(node))
    if _is_small_median(whole):
        return _small_median(rows, whole, plane, narrowest_type(node.range) if node.exact else FLOAT32)
    if not node.exact:
        return rows.row(rows.shared(node, lambda: _by_keys(node)), plane)
    dtype = narrowest_type(node.range)
    if node.is_extreme:
        loop, values = "greatest" if node.rank else "least", rows.ring(node.inputs[0], plane, dtype)
        for footprint in (node.footprint[:, :1], node.footprint[:1]) if node.footprint.all() else (node.footprint,):
            values = rows.step(loop, dtype, _under(values, footprint)) if footprint.size > 1 else values
        return values
    if _goes_by_blocks(node):
        return _by_blocks(rows, node, plane)
    if slides(node):
        return _by_histogram(rows, node, rows.ring(node.inputs[0], plane, dtype))
    places = _under(rows.ring(node.inputs[0], plane, _counting_type(node)), node.footprint)
    return _by_counting(rows, node, places, "counted rank", option=node.rank)


def _small_median(rows: Rows, node: Rank | DeepRank, plane: Plane, dtype: DType) -> Row:
    """Adds the row steps for a small square's median of integers. If `dtype` is float32, those are its keys."""
    side, whole_type = node.extent[0], narrowest_type(node.range)
    column = _under(rows.ring(node.inputs[0], plane, whole_type), node.footprint[:, :1])
    ordered = rows.step(f"sorted column {side}", whole_type, column, planes=side)
    return rows.step(f"median {side}", dtype, [ordered], reach=(0, side - 1), can_store=True)


def deep(rows: Rows, node: DeepRank, plane: Plane) -> Row:
    """Adds the row steps for one plane of a rank in 3-D, and gives its rows.

    The arranger has given the node one input for each layer of its window.
    """
    if _goes_by_blocks(node):
        return _by_blocks(rows, node, plane)
    dtype = narrowest_type(node.range) if node.is_sorted else _counting_type(node)
    layers = [rows.ring(layer, plane, dtype) for layer in node.inputs]

    def under(footprint: Array) -> list[Row]:
        return [row for layer, own in zip(layers, footprint, strict=True) for row in _under(layer, own)]

    if node.skips:
        table = value_bytes(node.range.high, dtype) + node.ranks.tobytes()
        return _by_counting(rows, node, under(node.footprint), "rank of present", table)
    if not node.is_sorted:
        return _by_counting(rows, node, under(node.footprint), "counted rank", option=node.rank)
    if not node.footprint.all() or node.extent[1] == 1:
        return _by_network(rows, under(node.footprint), _sorting(node.count, node.rank))
    return _of_box(rows, under(node.footprint[..., :1]), node.extent[1], node.rank)


def _of_box(rows: Rows, column: list[Row], width: int, rank: int) -> Row:
    """Adds the sorting networks for a rank of a full box, whose first `column` is given.

    Each column of the box is sorted once for all windows that have it, and so is each pair of columns.
    """

    def planes(row: Row, count: int, left: int) -> list[Row]:
        return [row._replace(plane=plane).shifted(0, left) for plane in range(count)]

    count = len(column)
    single = _by_network(rows, column, _sorting(count, None))
    lists = [planes(single, count, left) for left in range(width)]
    if width >= 4:
        pair = _by_network(rows, [*lists[0], *lists[1]], _merging((count, count), None))
        lists = [planes(pair, 2 * count, left) for left in range(0, width - 1, 2)] + lists[width - width % 2 :]
    return _by_network(rows, [row for each in lists for row in each], _merging(tuple(map(len, lists)), rank))


class _Comparisons(NamedTuple):
    """Lists a sorting network for the library, which puts each of the `pairs` of inputs in order, in turn.

    `results` are the places at which the wanted values then stand.
    """

    pairs: list[tuple[int, int]]
    results: list[int]

    @classmethod
    def of(cls, network: Network, results: list[int], starts: Sequence[int]) -> "_Comparisons":
        """Gives the comparisons for these terms of a network. Item i of its line n is input starts[n] + i."""
        places, pairs = dict[int, int](), dict[tuple[int, int], tuple[int, int]]()
        for number, (op, a, b) in network.needed(results).items():
            if op == "load":
                places[number] = starts[a] + b
            else:
                pairs[a, b] = places[a], places[b]
                places[number] = places[a if op == "min" else b]
        return cls(list(pairs.values()), [places[number] for number in results])


@cache.kept
def _sorting(count: int, rank: int | None) -> _Comparisons:
    """Gives the comparisons that find one `rank` of `count` values, or that sort them all if it is None."""
    network = Network(1)
    in_order = network.in_order(frozenset((0, item) for item in range(count)))
    return _Comparisons.of(network, in_order if rank is None else [in_order[rank]], [0])


@cache.kept
def _merging(lengths: tuple[int, ...], rank: int | None) -> _Comparisons:
    """Gives the comparisons that find one `rank` of sorted lists of these lengths, or that merge two if it is None."""
    network = Network(1)
    lists = [network.loaded(line, length) for line, length in enumerate(lengths)]
    results = network.merged(*lists) if rank is None else [network.rank_among(lists, rank)]
    return _Comparisons.of(network, results, [0, *itertools.accumulate(lengths)])


def _by_network(rows: Rows, inputs: list[Row], comparisons: _Comparisons) -> Row:
    pairs, results = comparisons
    table = np.array([*itertools.chain(*pairs), *results], UINT16).tobytes()
    room = len(inputs) * _NETWORK_BYTES
    return rows.step(
        "network", inputs[0].dtype, inputs, table=table, option=len(pairs), planes=len(results), state_bytes=room
    )


def _by_counting(
    rows: Rows, node: Rank | DeepRank, places: list[Row], loop: str, more: bytes = b"", option: int = 0
) -> Row:
    """Adds a row step that finds a rank bit by bit, by counting the values at `places`. `more` ends its table."""
    dtype, highest_bit = _counting_type(node), max(node.bits - 1, 0)
    table = value_bytes(np.array([node.range.low, type_range(dtype).high, highest_bit], object), dtype)
    return rows.step(loop, dtype, places, table=table + more, option=option)


def slides(node: Rank | DeepRank) -> bool:
    """Tells whether a rank goes by a histogram or by sorted blocks, which take one channel at a time."""
    node = _of_integers(node)
    return min(_histogram_cycles(node), _block_cycles(node)) < _counting_cycles(node)


def work(node: Node) -> float:
    """Gives a node's cost on the CPU, which for sorted blocks is far less than it declares."""
    if isinstance(node, Rank | DeepRank) and _goes_by_blocks(ranked := _of_integers(node)):
        return min(node.cost, node.shape.size * _block_cycles(ranked) * _COST_A_CYCLE)
    return node.cost


def _of_integers(node: Rank | DeepRank) -> Rank | DeepRank:
    return _of_keys(node) if isinstance(node, Rank) and not node.exact else node


def _goes_by_blocks(node: Rank | DeepRank) -> bool:
    return _block_cycles(node) < min(_histogram_cycles(node), _counting_cycles(node))


def _counting_cycles(node: Rank | DeepRank) -> float:
    """Estimates the cycles for a pixel by counting. Gives 0 for a rank that has a way quicker than any counting."""
    if node.is_extreme if isinstance(node, Rank) else node.is_sorted:
        return 0
    return 0 if _is_small_median(node) else _COUNTING * node.count * node.bits * _counting_type(node).itemsize


def _histogram_cycles(node: Rank | DeepRank) -> float:
    dtype = narrowest_type(node.range)
    if not isinstance(node, Rank) or dtype not in _SLIDING or node.count > type_range(UINT16).high:
        return math.inf
    return _RECTANGLE + (0 if _is_rectangle_of_bytes(node) else _SLIDING[dtype] * len(runs(node.footprint)))


def _block_cycles(node: Rank | DeepRank) -> float:
    if _block_type(node).itemsize > INT64.itemsize:
        return math.inf
    lines = node.footprint.reshape(-1, node.extent[1])
    sliding = (_BLOCK_ROW if lines.all() else _BLOCK_RUN) * len(runs(lines))
    return sliding + _BLOCK_SORTING * len(lines) / node.extent[0] * max(node.bits / 8, 3)


def _is_small_median(node: Rank | DeepRank) -> bool:
    (height, width), dtype = node.extent, narrowest_type(node.range)
    is_median = isinstance(node, Rank) and node.footprint.all() and 2 * node.rank + 1 == node.count
    return bool(is_median) and height == width in _SORTED_SIDES and dtype.itemsize <= 4


def _block_type(node: Rank | DeepRank) -> DType:
    return narrowest_type(node.range.join(type_range(INT32)))


def _by_blocks(rows: Rows, node: Rank | DeepRank, plane: Plane) -> Row:
    """Adds a row step that sorts each block of the input once, and slides the window through the sorted values.

    kernels/cpu/block_ranks.h describes the table and the state.
    """
    dtype, skips = _block_type(node), isinstance(node, DeepRank) and node.skips
    height, width = int(np.clip(2 * node.extent[0], *_BLOCK_HEIGHTS)), int(np.clip(3 * node.extent[1], *_BLOCK_WIDTHS))
    read_rows, read_columns = height + node.extent[0] - 1, width + node.extent[1] - 1
    ends = [
        (layer * read_rows + y) * read_columns + x
        for layer, footprint in enumerate(node.footprint.reshape(-1, *node.extent))
        for y, start, stop in runs(footprint)
        for x in (start, stop - 1)
    ]
    ends, sets = ([], 1 + width) if node.footprint.all() else (ends, 1)
    table = value_bytes(np.array([height, width, len(ends) // 2, node.range.high], object), INT64)
    table += np.array(ends, INT32).tobytes() + (node.ranks.tobytes() if isinstance(node, DeepRank) else b"")
    places = len(node.inputs) * read_rows * read_columns
    return rows.step(
        "block rank of present" if skips else "block rank",
        dtype,
        [rows.ring(layer, plane, dtype) for layer in node.inputs],
        table=table,
        option=node.rank,
        reach=(read_rows - 1, node.extent[1] - 1),
        early_rows=height - 1,
        frame=(node.inputs[0].shape.height, 0),
        state_bytes=(places + 1) * (4 * dtype.itemsize + 4) + 8 * sets * (places // 64 + 1),
    )


def _counting_type(node: Rank | DeepRank) -> DType:
    return narrowest_type(node.range.join(Range(0, node.count)))


def _is_rectangle_of_bytes(node: Rank) -> bool:
    return bool(node.footprint.all()) and narrowest_type(node.range) == UINT8 and node.extent[0] <= 255


def _under(values: Row, footprint: Array) -> list[Row]:
    """Gives the rows shifted to each place of a footprint."""
    return [values.shifted(y, x) for y, x in np.argwhere(footprint).tolist()]


def _by_histogram(rows: Rows, node: Rank, values: Row) -> Row:
    """Adds a row step that finds a rank in a histogram, which slides with the window."""
    if _is_rectangle_of_bytes(node):
        table = bytes(256) + b"\1" * 256
        return rows.step(
            "rectangle rank", UINT8, [values], table=table, option=node.rank, reach=node.reach, column_state_bytes=256
        )
    ends = [values.shifted(y, x) for y, start, stop in runs(node.footprint) for x in (start, stop - 1)]
    counts = 256**values.dtype.itemsize
    return rows.step("sliding rank", values.dtype, ends, option=node.rank, state_bytes=2 * (counts + counts // 64))


def _of_keys(node: Rank) -> Rank:
    """Gives a rank of floats as the same rank of their keys, which are integers of the same order."""
    ordered = keys.keys(node.inputs[0], nan_first=not node.rank)
    return replace(node, inputs=(ordered,), dtype=ordered.dtype, range=ordered.range)


def _by_keys(node: Rank) -> Node:
    """Builds the nodes that compute a rank of floats by way of their keys. A window that has a NaN gives NaN."""
    chosen: Node = _of_keys(node)
    if not node.is_extreme and not node.range.finite:
        greatest = replace(chosen, rank=node.count - 1)  # type: ignore[call-arg]
        chosen = keys.where(keys.is_nan(greatest), build.scalar(greatest.range.high), chosen)
    return keys.values_like(chosen, node)
