"""Writes what a thread of kernels/cuda/stencil.cu does for a window that is not one weighted sum."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.backends.cuda.launch import c_type
from imgpipe.backends.cuda.pointwise import held_type, whole_type
from imgpipe.backends.networks import Network, Place
from imgpipe.graph.neighbours import Mosaic, Rank, Ridges
from imgpipe.graph.types import FLOAT32, Array, DType
from imgpipe.graph.windows import Window
from imgpipe.machine import cache

_MOST_SORTED, _MOST_COMPARED = 81, 512
# More operations in a patch would keep the user waiting for the compiler.
_MOST_TERMS = 1500
# A patch smaller than 4x2 shares so little of its sorting that a longer wait pays.
_MOST_TERMS_OF_4X2 = 2400
# Rows, and columns of words, in the order of preference.
_SHAPES = ((8, 4), (4, 4), (2, 4), (4, 2), (2, 2), (1, 4), (1, 2))
_HEAD = (
    "template <class Pass> static DEVICE void fill(Sums<Pass>& sums, Rows in, const double* numbers, i64 top, i64 left)"
)


class Patch(NamedTuple):
    """Describes the shape of the sums that one thread holds: `height` rows, each of `run` values."""

    height: int
    run: int


class Written(NamedTuple):
    """Holds the lines of C++ that fill one thread's patch, and what the design has to know of them."""

    patch: Patch
    effort: float
    """Instructions for each value."""
    lines: list[str]
    resident: int = 5
    """How many blocks should fit on a multiprocessor together, given the registers that the code needs."""
    numbers: Array = np.zeros(1)
    """The values that the code gets as its argument `numbers`."""

    @property
    def function(self) -> str:
        """Gives the lines as the C++ function `fill`, which the template calls."""
        return "\n        ".join([_HEAD + " {", *self.lines]) + "\n    }"


def written_for(node: Window, dtype: DType, lanes: int) -> Written | None:
    """Writes a window's code for an input that is held in `dtype`. None if the window is too large for that."""
    if isinstance(node, Ridges):
        return _ridges(node)
    if isinstance(node, Mosaic):
        return _mosaic(node)
    if not isinstance(node, Rank) or node.count > (_MOST_COMPARED if node.is_extreme else _MOST_SORTED):
        return None
    places = tuple((y, x * lanes) for y, x in np.argwhere(node.footprint).tolist())
    return _rank(places, node.rank, dtype, lanes, node.range.finite, node.shape.height == 1)


def _ridges(node: Ridges) -> Written:
    inside = 0, node.shape.width - 1, 0, node.shape.height - 1
    left, right, top, bottom = (
        limit if is_end else side * math.inf for limit, is_end, side in zip(inside, node.ends, (-1, 1) * 2, strict=True)
    )
    call = f"find_ridges<Pass, {c_type(node.real)}, {int(node.squares)}>(sums, in, numbers, top, left);"
    patch = Patch(8 if node.real == FLOAT32 else 4, 4)
    return Written(
        patch, effort=45, lines=[call], resident=4, numbers=np.array([*node.levels, top, bottom, left, right], float)
    )


def _mosaic(node: Mosaic) -> Written:
    patch, (rows, columns) = Patch(2, 24 if node.dtype.itemsize <= 4 else 12), node.extent
    total = c_type(whole_type(node.peak) if node.exact else held_type(node))
    lines = [f"Items<Pass, {patch.run // 3 + columns - 1}> line{y}(in, {y});" for y in range(patch.height + rows - 1)]
    for y, x, channel in np.ndindex(patch.height, patch.run // 3, 3):
        taps, value = node.taps[y % 2, x % 2, channel], ""
        for row, column in np.argwhere(taps).tolist():
            factors = f"{total}({taps[row, column].item()!r}), line{y + row}.template get<{total}>({x + column})"
            value = f"multiply_add({factors}, {value or f'{total}(0)'})"
        lines.append(f"sums[0][{y}][{3 * x + channel}] = {value};")
    return Written(patch, effort=np.count_nonzero(node.taps) / 12, lines=lines)


class _Ranking(NamedTuple):
    """Holds the comparisons that give one rank for each window of a patch."""

    height: int
    columns: int
    terms: dict[int, tuple[str, int, int]]
    results: dict[Place, int]
    ends: dict[Place, int]
    """The greatest value of each window, if that is needed to show NaN."""


@cache.kept
def _rank(places: tuple[Place, ...], rank: int, dtype: DType, lanes: int, finite: bool, is_line: bool) -> Written:
    """Writes the sorting network for a rank of the values at `places`, in the largest patch that compiles quickly.

    Narrow integers go two to a word: one from each half of the run.
    """
    paired = 2 if dtype.kind != "f" and dtype.itemsize <= 2 else 1
    is_extreme = rank in (0, len(places) - 1)
    least = 1 if is_extreme else len(places) * lanes**0.5  # few terms for each window are hoped for
    shapes = [(y, x) for y, x in _SHAPES if x * paired >= 4 and (y == 1 or not is_line)]
    for shape in [each for each in shapes[:-1] if math.prod(each) * least < _MOST_TERMS] + shapes[-1:]:
        ranking = _ranking(places, rank, lanes, finite, *shape)
        is_last_good_shape = paired == 2 and shape == (4, 2) and len(ranking.terms) <= _MOST_TERMS_OF_4X2
        if len(ranking.terms) <= _MOST_TERMS or is_last_good_shape:
            break
    span = ranking.columns * paired + max(x for _, x in places)
    lines = [*_term_lines(ranking, dtype, paired, span, nan_first=rank == 0), *_result_lines(ranking, paired)]
    patch, resident = Patch(ranking.height, ranking.columns * paired), 5 if is_extreme or len(places) < 25 else 3
    return Written(patch, effort=len(ranking.terms) / math.prod(patch), lines=lines, resident=resident)


def _ranking(places: tuple[Place, ...], rank: int, lanes: int, finite: bool, height: int, columns: int) -> _Ranking:
    network = Network(lanes)
    windows = {(y, x): frozenset((y + dy, x + dx) for dy, dx in places) for y, x in np.ndindex(height, columns)}

    def extremes() -> dict[Place, int]:
        return {at: network.extreme(window, "max" if rank else "min") for at, window in windows.items()}

    if rank in (0, len(places) - 1):
        ends, results = {}, extremes()
    else:
        ends = {} if finite else extremes()
        results = network.ranks(windows, rank)
    return _Ranking(height, columns, network.needed([*results.values(), *ends.values()]), results, ends)


def _term_lines(ranking: _Ranking, dtype: DType, paired: int, span: int, *, nan_first: bool) -> Iterator[str]:
    loaded_rows = set()
    for number, (name, a, b) in ranking.terms.items():
        if name != "load":
            function = f"__v{name}{'s' if dtype.kind == 'i' else 'u'}2" if paired == 2 else name
            yield f"const auto t{number} = {function}(t{a}, t{b});"
            continue
        if a not in loaded_rows:
            loaded_rows.add(a)
            yield f"Items<Pass, {span}> line{a}(in, {a});"
        if paired == 2:
            yield f"const auto t{number} = line{a}.pair({b}, {b + ranking.columns});"
        else:
            yield f"const auto t{number} = key_of<{1 if nan_first else 0}>(line{a}.template get<In>({b}));"


def _result_lines(ranking: _Ranking, paired: int) -> Iterator[str]:
    for (y, x), number in ranking.results.items():
        key = f"t{number}"
        if ranking.ends:
            end = f"t{ranking.ends[y, x]}"
            key = f"{end} == highest<decltype(t{number} + 0)>() ? {end} : {key}"
        for half in range(paired):
            yield f"sums[0][{y}][{x + half * ranking.columns}] = chosen<Sum, In>({key}{' >> 16' if half else ''});"
