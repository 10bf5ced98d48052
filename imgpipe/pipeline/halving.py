"""Builds the graph that halves some pixels, for the next scale of a pyramid."""

import dataclasses
import functools
from typing import NamedTuple

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.resampling import Resample, Scaling
from imgpipe.graph.types import CHANNEL, FLOAT32, FLOAT64, UINT8, DType, Range, Shape, X, Y, as_stored, is_integer
from imgpipe.machine import cache
from imgpipe.pipeline.marking import Marking, with_marks

_FLAGS = Range(0, 1)


class Stretch(NamedTuple):
    """Describes new rows and columns that are not quite twice as large as the old: how many, and where the old lie."""

    height: int
    width: int
    scalings: tuple[Scaling, Scaling]


class Halving(NamedTuple):
    """Holds what has to be known of some pixels to halve them.

    After their colours come any alpha, and then any mask.
    """

    dtype: DType
    chooses: bool = False
    """Whether each new pixel is the commonest of its four, rather than their mean."""
    stretch: Stretch | None = None
    """How the new pixels lie over the old. With None, each covers just two by two."""
    nodata: float | None = None
    skips_nan: bool = False
    has_alpha: bool = False
    has_mask: bool = False


@cache.kept
def halving_graph(shape: Shape, how: Halving) -> Node:
    """Gives the graph for a source of this shape. A new pixel is missing only if all that it covers are."""
    source = build.source(shape, how.dtype)
    count = shape.channels - how.has_alpha - how.has_mask
    colours = build.pick(source, CHANNEL, 0, count)
    mask = build.pick(source, CHANNEL, shape.channels - 1, shape.channels) if how.has_mask else None
    is_shown = None if mask is None else _flag("above", mask, build.scalar(0))
    is_valid = _product(is_shown, *_unmarked(colours, how))
    reduced = _commonest if how.chooses else _mean
    alpha = build.pick(source, CHANNEL, count, count + 1) if how.has_alpha else None
    opacity = _flag("above", alpha, build.scalar(0)) if alpha is not None and how.chooses else alpha
    pieces = [reduced(colours, _product(is_valid, opacity), how)]
    if is_valid is not None:
        is_missing = _flag("equal", _shrunk(is_valid, FLOAT32, how), build.scalar(0))
        pieces = [with_marks(pieces[0], is_missing, count, Marking(how.nodata), Keeps.NOTHING)]
    if alpha is not None:
        pieces.append(reduced(alpha, is_shown, how))
    if is_shown is not None:
        pieces.append(build.saturate(_flag("above", _shrunk(is_shown, FLOAT32, how), build.scalar(0)), how.dtype))
    return build.join(pieces, CHANNEL)


def _flag(comparison: str, a: Node, b: Node) -> Node:
    """Gives 1 where a comparison holds, and 0 elsewhere."""
    if a.exact:
        return build.apply(comparison, a, b)
    flags = build.apply(comparison, a, b, dtype=max(a.dtype, FLOAT32))
    return build.bounded(build.saturate(flags, UINT8), _FLAGS)


def _unmarked(colours: Node, how: Halving) -> list[Node]:
    """Gives, for each mark that a missing value may have, flags of those that do not have it."""
    found = [_flag("equal", colours, colours)] if how.skips_nan else []
    if how.nodata is not None:
        is_nodata = _flag("equal", colours, build.scalar(as_stored(colours.dtype, how.nodata)))
        found.append(build.apply("sub", build.scalar(1), is_nodata))
    return found


def _product(*factors: Node | None) -> Node | None:
    """Multiplies the factors that are not None. All but the last are flags."""
    given = [each for each in factors if each is not None]
    return functools.reduce(lambda flag, b: keys.where(flag, b, build.scalar(0)), given) if given else None


@cache.kept  # so that the weights of a mean, which also tell what is missing, are summed once
def _shrunk(node: Node, precision: DType, how: Halving) -> Node:
    """Gives the plain mean of all that each new pixel covers, as floats."""
    if how.stretch is None:
        return Resample.of(node, "area", node.shape.height // 2, node.shape.width // 2, precision)
    means = Resample.of(node, "area", how.stretch.height, how.stretch.width, precision)
    assert isinstance(means, Resample)
    return dataclasses.replace(means, scalings=how.stretch.scalings)


def _mean(values: Node, weights: Node | None, how: Halving) -> Node:
    """Gives the weighted mean, in the values' type. What has no weight takes no part, even if it is not finite."""
    if weights is None:
        return build.saturate(_shrunk(values, _precision(values, None, how), how), values.dtype)
    precision = _precision(values, weights, how)
    if weights.range == _FLAGS:
        weighted = keys.where(weights, values, build.scalar(0))
    else:
        seen = keys.where(_flag("above", weights, build.scalar(0)), values, build.scalar(0))
        weighted = build.apply("mul", seen, weights, dtype=precision)
    sums = (_shrunk(each, precision, how) for each in (weighted, weights))
    return build.saturate(build.apply("div_or_zero", *sums, dtype=precision), values.dtype)


def _precision(values: Node, weights: Node | None, how: Halving) -> DType:
    """Chooses the float type in which a mean still rounds to the right value, so that a flat area stays as it is."""
    if not is_integer(values.dtype):
        return FLOAT64 if how.stretch else max(values.dtype, FLOAT32)
    return FLOAT32 if values.range.peak * (1 if weights is None else weights.range.peak) < 1 << 16 else FLOAT64


def _commonest(values: Node, counts: Node | None, how: Halving) -> Node:
    """Gives the commonest value of each two by two, among those whose `counts` is 1. Of a tie it takes the first."""
    four = _corners(values)
    votes = [build.scalar(1)] * 4 if counts is None else _corners(counts)
    # Only the first of equal values gets all their votes, which is enough for it to win.
    totals = []
    for index, (value, total) in enumerate(zip(four, votes, strict=True)):
        for other, vote in zip(four[index + 1 :], votes[index + 1 :], strict=True):
            is_same = _flag("equal", value, other)
            total = build.apply("add", total, is_same if counts is None else build.apply("mul", is_same, vote))
        totals.append(total if counts is None else build.apply("mul", total, votes[index]))
    best, most = four[0], totals[0]
    for value, total in zip(four[1:], totals[1:], strict=True):
        best, most = keys.where(build.apply("above", total, most), value, best), build.apply("max", total, most)
    return build.saturate(best, values.dtype)


def _corners(node: Node) -> list[Node]:
    """Gives each of the four pixels of all squares of two by two, row by row."""
    rows = [build.pick(node, Y, top, node.shape.height, 2) for top in range(2)]
    return [build.pick(each, X, left, node.shape.width, 2) for each in rows for left in range(2)]
