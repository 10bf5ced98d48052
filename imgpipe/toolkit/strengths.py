"""Lets a filter take its strength from the image itself, which is only known once pixels have been read."""

from collections.abc import Callable

from imgpipe.graph import build, keys
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, FLOAT64, FRAME, DType, Range, Y, ceil_div, type_range
from imgpipe.toolkit import missing
from imgpipe.toolkit.axes import has_c_axis
from imgpipe.toolkit.holes import is_hidden
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.sharing import Axes, FrameSets, shared_axes
from imgpipe.toolkit.stacks import has_volumes

# Values that lie more strengths than this from 0 are held there, so that their squared differences stay finite.
_FARTHEST = 1e15


def judged_by(image: Image, most_frames: int | None = None) -> tuple[Image, Axes]:
    """Gives the values that decide a strength, and the axes along which they share one.

    Each volume has its own. Other frames all have one: that of the first if they come from a live pipe, and otherwise
    that of `most_frames` of them, evenly spread. Missing and hidden pixels, which the filter gets patched, are NaN.
    """
    holes = missing.marked(image, image.alpha and is_hidden(image.alpha))
    values = missing.with_nan(holes)._replace(alpha=None)
    axes, count = shared_axes(image, "volume" if has_volumes(image) else "stack"), image.shape.frames
    if any(isinstance(axis, FrameSets) for axis in axes) or has_c_axis(image):
        return values, axes
    if image.is_live and not has_volumes(image):
        return values.pick(FRAME, 0, 1), axes
    stride = ceil_div(count, most_frames or count)
    return values.pick(FRAME, stride // 2, count, stride), axes


def _in_units_of(image: Image, strength: Image, dtype: DType) -> Node:
    """Gives the strength in the units of the image's node. It is 0 for NaN, which a range of no values has."""
    factor, zero = build.scalar(image.denominator / 2.0**image.exponent), build.scalar(0.0)
    unit = build.apply("mul", strength.real(FLOAT64), factor, dtype=FLOAT64)
    unit = keys.where(build.apply("above", unit, zero, dtype=FLOAT64), unit, zero)
    return build.saturate(build.apply("min", unit, build.scalar(type_range(dtype).high), dtype=FLOAT64), dtype)


def with_strength(padded: Image, strength: Image, window: Callable[[Node], Node], layers: int = 1) -> Image:
    """Runs a window whose strength is 1 on values in units of `strength`. Where that is 0, nothing changes.

    `padded` has the window's border, and the channels of each of its `layers` in turn.
    """
    values = padded.node
    dtype = FLOAT64 if values.dtype == FLOAT64 else padded.precision
    unit = _in_units_of(padded, strength, dtype)
    for_layers = build.join([unit] * layers, CHANNEL) if unit.shape.channels > 1 else unit
    scaled = build.apply("div_or_zero", values, for_layers, dtype=dtype)
    if not values.exact:
        for op, bound in (("max", -_FARTHEST), ("min", _FARTHEST)):
            scaled = build.apply(op, scaled, build.scalar(bound), dtype=dtype)
    scaled = build.bounded(scaled, Range(-_FARTHEST, _FARTHEST, values.range.finite))
    means = window(scaled)

    def under_means(node: Node) -> Node:
        down, across = ((new - old) // 2 for new, old in zip(means.shape[Y:], node.shape[Y:], strict=True))
        first = layers // 2 * means.shape.channels
        return build.extend(
            build.pick(node, CHANNEL, first, first + means.shape.channels), (across, across, down, down)
        )

    # Only the change is scaled back, so values that the window leaves alone stay exactly as they were.
    change = build.apply("mul", build.apply("sub", means, under_means(scaled), dtype=dtype), unit, dtype=dtype)
    result = build.apply("add", under_means(values), change, dtype=dtype)
    return padded.following(build.bounded(result, build.fitted(values.range, dtype)))
