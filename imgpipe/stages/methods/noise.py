"""Measures an image's noise on a sample of its rows, and gives the strength of non-local means that suits it."""

import functools
import math

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT64, UINT8, UINT16, Array, DType, Range, X, Y, ceil_div
from imgpipe.toolkit import statistics
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.sharing import Axes, count_along
from imgpipe.toolkit.strengths import judged_by

# The sample has about this many values, from at most this many frames, and at least this many rows of each.
_SAMPLE_VALUES, _MOST_FRAMES, _LEAST_ROWS = 1 << 17, 8, 8
# Noise is measured in runs of this many pixels of a row.
_RUN = 32
# Contrast is measured between pixels that lie this far apart.
_CONTRAST_LAG = 4
# The best strength is near the noise. Fine texture lowers it, since that is lost, and strong edges raise it, since they
# are not. Each is a ratio to the noise, with its limit and its power. These were fitted to photographs.
_GAIN, _TEXTURE, _EDGES = 1.22, (2.2, -0.75), (24.0, 0.24)
# A run has noise if this share of its pixels is rough. Others are saturated, padded or drawn.
_ROUGH_SHARE = 0.75
# Unless one run in this many has noise, those are only the corners of a clean drawing.
_RAREST_NOISE = 16
# A float's bin is its exponent and this many more bits, as far as 16 bits allow.
_FRACTION_BITS = 6
_CURVATURE = np.array([1.0, -2.0, 1.0])
# The mean of the absolute values of a normal distribution, in standard deviations.
_MEAN_DEVIATION = math.sqrt(2 / math.pi)


def strength_for(image: Image) -> Image:
    """Gives a strength that broadcasts over the image. It is 0 if there is no noise.

    Texture only ever adds to what a run measures, so the noise is the lower quartile of the runs.
    """
    sample, axes = judged_by(image, _MOST_FRAMES)
    values = sample.node
    if values.shape.width < min(_RUN, values.shape.height):
        values = build.swap(values, X, Y)
    if values.shape.width < len(_CURVATURE):
        return image.holding(build.scalar(0.0))
    dtype = FLOAT64 if values.dtype == FLOAT64 else image.precision
    roughness, contrast, is_present = _of_each_run(values, count_along(values, axes), dtype)
    noise, texture = _percentiles(roughness, is_present, axes, 25, 90)
    (edges,) = _percentiles(contrast, is_present, axes, 90)
    op = functools.partial(_op, FLOAT64)
    strength = op("mul", noise, _GAIN)
    for measure, (limit, power) in ((texture, _TEXTURE), (edges, _EDGES)):
        ratio = op("min", op("max", op("div_or_zero", measure, noise), 1), limit)
        strength = op("mul", strength, op("pow", ratio, power))
    return sample.following(strength)


def _op(dtype: DType | None, name: str, *operands: Node | float) -> Node:
    """Applies a pointwise operation to nodes and numbers. With a `dtype`, the numbers count as floats."""
    nodes = (each if isinstance(each, Node) else build.scalar(float(each) if dtype else each) for each in operands)
    return build.apply(name, *nodes, dtype=dtype)


def _of_each_run(values: Node, rows: int, dtype: DType) -> tuple[Node, Node, Node]:
    """Gives each run's roughness and contrast, and whether it has any pixels. So many `rows` share one strength.

    On pure noise, both measures are its standard deviation. They are 0 for a run that has no noise.
    """
    op = functools.partial(_op, dtype)

    def along_rows(node: Node, taps: Array, stride: int = 1, dilation: int = 1) -> Node:
        return build.correlate(node, taps.reshape(1, 1, 1, -1), dtype, stride=(1, stride), dilation=(1, dilation))

    height, width = values.shape[Y:]
    row_stride = max(min(ceil_div(rows * width, _SAMPLE_VALUES), height // _LEAST_ROWS), 1)
    curved: Node
    if height >= len(_CURVATURE):
        curved = build.correlate(values, _CURVATURE.reshape(1, 1, -1, 1), dtype, stride=(row_stride, 1))
        plain, gain = build.pick(values, Y, 1, height - 1, row_stride), 6.0
    else:
        curved, plain, gain = values, values, math.sqrt(6)
    lag = min(_CONTRAST_LAG, width - 1)
    rough = op("abs", along_rows(build.trim(curved, X, 0, width - lag + 2), _CURVATURE))
    apart = op("abs", along_rows(plain, np.array([1.0, -1.0]), dilation=lag))
    run = min(_RUN, width - lag)

    def summed(node: Node) -> Node:
        return along_rows(node, np.ones(run), stride=run)

    def finite_and_count(node: Node) -> tuple[Node, Node]:
        if node.range.finite:
            return node, build.scalar(float(run))
        is_finite = op("equal", op("sub", node, node), 0)
        return op("where", is_finite, node, 0), summed(is_finite)

    (rough, count), (apart, pairs) = finite_and_count(rough), finite_and_count(apart)
    roughness = op("div_or_zero", summed(rough), op("mul", count, gain * _MEAN_DEVIATION))
    contrast = op("div_or_zero", summed(apart), op("mul", pairs, math.sqrt(2) * _MEAN_DEVIATION))
    has_noise = op("at_least", summed(op("above", rough, 0)), op("mul", count, _ROUGH_SHARE))
    roughness, contrast = (op("where", has_noise, each, 0) for each in (roughness, op("max", roughness, contrast)))
    return roughness, contrast, build.saturate(op("above", count, 0), UINT8)


def _percentiles(measures: Node, is_present: Node, axes: Axes, *percents: int) -> list[Node]:
    """Gives percentiles of the measures that are above 0, to within 2%, from one histogram.

    They are 0 if only a few measures are above 0.
    """
    op, kind, bits = functools.partial(_op, None), np.finfo(measures.dtype), keys.keys(measures)
    fraction = min(_FRACTION_BITS, 16 - kind.nexp)
    shift, last = kind.nmant - fraction, ((1 << kind.nexp) - 1) << fraction
    # The first bin is for runs with no noise, and the last, that of infinity, for those with no pixels.
    bins = keys.where(is_present, op("min", op("max", op("shift_right", bits, shift), 0), last), build.scalar(last))
    running = statistics.running_counts(build.bounded(build.saturate(bins, UINT16), Range(0, last)), axes)
    clean, present = (build.pick(running, X, at, at + 1) for at in (0, last - 1))
    noisy = op("sub", present, clean)
    has_noise = op("above", op("mul", noisy, _RAREST_NOISE), present)

    def one(percent: int) -> Node:
        rank = op("add", clean, op("floor_div", op("mul", noisy, percent), 100))
        found = op("min", build.sweep(op("at_least", rank, running), "sum", X), last - 1)
        middle = build.saturate(op("add", op("shift_left", found, shift), 1 << (shift - 1)), bits.dtype)
        return keys.where(has_noise, keys.values_like(middle, measures, Range(0.0, float(kind.max))), build.scalar(0.0))

    return [one(percent) for percent in percents]
