"""Notices results of which their integer type leaves little: fractions that round away, or values past its ends."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.ops import OPS
from imgpipe.graph.types import FRAME, Array, PixelType, Range, X, Y, is_integer, replaced, type_range, white, whole
from imgpipe.graph.values import Map, Source
from imgpipe.notes import note
from imgpipe.stages import nodata
from imgpipe.stages.checks import looked_at
from imgpipe.stages.image import Image
from imgpipe.storage.boxes import Reader

_FEW_LEVELS = 4
# An operand this bright is taken for an exposure like the input's, such as a flat field, rather than for gains.
_BRIGHT = 32
_SAMPLE_SIDE = 64


def note_collapse(image: Image, source: Source, operands: Mapping[Source, Reader]) -> None:
    if not is_integer(image.pixel_type) or (nodata.taken_apart(image)[0] if image.has_nodata else image).is_whole:
        return
    if image.is_sum:
        note("rounded sum", f"a sum is {image.pixel_type}, so what follows it is rounded; add --out-dtype float64")
        return
    if not source.exact:
        return
    low, high, _ = _likely_range(image.node, source, operands)
    levels = (high - low) / image.denominator * 2.0**image.exponent
    if low < high and levels <= _FEW_LEVELS < min(source.range.high, white(image.pixel_type)):
        note(
            "collapse",
            f"the result is fractions that round to a few levels of {image.pixel_type}; "
            "add --out-dtype float32, or scale it up with mul",
        )


def saturating_range(pixel_type: PixelType) -> Range:
    """The values that come out as themselves, rounded."""
    low, high = type_range(pixel_type).ends
    return Range(low - 0.5, high + 0.5)


def note_saturation(pixel_type: PixelType) -> None:
    low, high = type_range(pixel_type).ends
    note(
        "saturated",
        f"every value lies outside {pixel_type}'s {low}..{high}, and saturates; "
        "give a wider --out-dtype, or scale with depth or normalize first",
    )


def noting_any_saturation(image: Image, pixel_type: PixelType) -> Image:
    """The same values, which give a note as they pass if any is too large for the type."""
    if not is_integer(pixel_type) or image.node.exact or image.range.high <= saturating_range(pixel_type).high:
        return image
    return image.holding(looked_at(image.plain(image.precision), "a look for peaks", _note_peaks, pixel_type))


def _note_peaks(device: ArrayDevice, values: Array, pixel_type: PixelType) -> None:
    if (values > saturating_range(pixel_type).high).any():
        note(
            "saturated",
            f"some values rise past {pixel_type}'s {type_range(pixel_type).high}, and saturate; "
            "add --out-dtype float32, or scale them down with div",
        )


def _likely_range(root: Node, source: Source, operands: Mapping[Source, Reader]) -> Range:
    """A quotient by an array has no useful bounds, so each operand stands in with its typical value."""
    nodes = ordered(root)
    if not any(isinstance(node, Map) and node.op == "div" for node in nodes):
        return root.range
    typical = {node: level for node, values in operands.items() if (level := _typical(values)) is not None}
    likely: dict[Node, Range] = {node: Range(level, level) for node, level in typical.items()}
    if (brightest := max(typical.values(), default=0)) >= _BRIGHT:
        likely[source] = Range(0.0, min(2 * brightest, source.range.high))
    for node in nodes:
        if isinstance(node, Map) and node.op == "div" and _is_like_the_input(likely[node.inputs[1]]):
            ratio = likely[node.inputs[0]].peak / likely[node.inputs[1]].peak
            likely[node] = Range(-ratio, ratio)
        elif isinstance(node, Map) and node.op != "saturate" and not OPS[node.op].needs_integers:
            likely[node] = build.bounds(node.op, *(replace(inner, range=likely[inner]) for inner in node.inputs))
        elif node.inputs and likely[node.inputs[0]] != node.inputs[0].range:  # others pass on the narrowing
            share = likely[node.inputs[0]].peak / (node.inputs[0].range.peak or 1)
            likely[node] = Range(node.range.low * share, node.range.high * share)
        likely.setdefault(node, node.range)
    return likely[root]


def _is_like_the_input(divisor: Range) -> bool:
    """Such a divisor may be 0, but is more likely to grow with what it divides, as in (r - g) / (r + g)."""
    return divisor.finite and divisor.low <= 0 <= divisor.high and divisor.peak >= _BRIGHT


def _typical(values: Reader) -> float | None:
    """The median of the first frame's middle. None for an array on a GPU, which would have to be waited for."""
    if not values.is_on_host:
        return None
    box = replaced(whole(values.shape), FRAME, (0, 1))
    for axis in (Y, X):
        start = max(values.shape[axis] - _SAMPLE_SIDE, 0) // 2
        box = replaced(box, axis, (start, min(start + _SAMPLE_SIDE, values.shape[axis])))
    sample = np.sort(values.read(box), None)
    middle = float(sample[sample.size // 2])
    return middle if np.isfinite(middle) else None
