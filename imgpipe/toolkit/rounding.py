"""Turns values into pixels: the one place where they are rounded and saturated."""

import math
from dataclasses import replace

from imgpipe.graph import build
from imgpipe.graph.monotone import rounded_before_ranks
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.types import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Narrow,
    PixelType,
    Range,
    exact_type,
    is_integer,
    stored,
    type_range,
)
from imgpipe.graph.values import Map, Scalar
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.operations import whole_op

# From here on, a float64 quotient of integers can lie on the wrong side of a half.
_FLOAT_LIMIT = 1 << 51
_WIDEST_RATIO = 1 << 125


def to_pixels(image: Image, pixel_type: PixelType, rounding: str = "nearest") -> Node:
    """Gives an image's values as pixels of this type: rounded if it is an integer type, and held to its range."""
    if pixel_type.kind == "b":
        return build.cast(to_pixels(image, Narrow("u", 1), rounding), stored(pixel_type))
    node = rounded_before_ranks(_to_stored(image, stored(pixel_type), rounding))
    if not isinstance(pixel_type, Narrow):
        return node
    low, high = map(int, type_range(pixel_type).ends)
    node = whole_op("max", node, low) if node.range.low < low else node
    return build.saturate(whole_op("min", node, high) if node.range.high > high else node, stored(pixel_type))


def to_whole(image: Image, rounding: str = "nearest") -> Node:
    """Gives an image's values rounded, in an integer type that holds them. Floats saturate at 64 bits."""
    if not image.node.exact:
        values = Range(image.range.low - 1, image.range.high + 1, image.node.range.finite)
        return to_pixels(image, exact_type(values) if values.finite and values.peak < 2**62 else INT64, rounding)
    if image.denominator == 1:
        return image.node
    if image.node.range.peak >= _FLOAT_LIMIT:
        return _rounded_quotient(image.node, build.scalar(image.denominator), rounding)
    pixels = to_pixels(image, exact_type(Range(image.range.low - 1, image.range.high + 1)), rounding)
    return build.bounded(pixels, Range(math.floor(image.range.low), math.ceil(image.range.high)))


def _to_stored(image: Image, dtype: DType, rounding: str) -> Node:
    """Rounds and saturates an image's values to one of NumPy's types."""
    node = image.node
    if image.exponent:
        node = image.unscaled(FLOAT64 if dtype == FLOAT64 else node.dtype)
    elif image.denominator > 1:
        if not is_integer(dtype):
            node = image.real(FLOAT32 if dtype == FLOAT32 else FLOAT64)
        elif max(node.range.peak, image.denominator) < _FLOAT_LIMIT:
            node = image.real(FLOAT32)
        else:
            node = _rounded_quotient(node, build.scalar(image.denominator), rounding)
    if not is_integer(dtype) or node.exact:
        return build.saturate(node, dtype)
    if (
        isinstance(node, Map)
        and node.op == "mul"
        and all(each.exact for each in node.inputs)
        and node.range.peak >= _WIDEST_RATIO
    ):
        return build.saturate(_saturating_product(*node.inputs), dtype)
    node = _narrowed_quotient(node, dtype)
    rounded = node if rounding == "nearest" else build.apply(rounding, node, dtype=max(node.dtype, FLOAT32))
    pixels = build.saturate(rounded, dtype)
    if (ratio := _large_ratio(node)) is None:
        return pixels
    # Only the float knows what a division by zero gives.
    numerator, denominator = ratio
    sign = _sign(denominator)
    by_zero = whole_op("sub", 1, whole_op("abs", sign))
    exact = _rounded_quotient(
        whole_op("mul", numerator, sign), whole_op("max", whole_op("abs", denominator), 1), rounding
    )
    return build.saturate(whole_op("add", exact, whole_op("mul", pixels, by_zero)), dtype)


def _saturating_product(a: Node, b: Node) -> Node:
    """Multiplies integers whose product may pass 127 bits.

    It is exact if a pixel can hold it, and otherwise saturates too.
    """
    sizes = [whole_op("min", whole_op("abs", factor), 1 << 65) for factor in (a, b)]
    # If even the smaller factor is past 2^33, the product is past 2^66 with or without this limit.
    size = whole_op("mul", whole_op("min", whole_op("min", *sizes), 1 << 33), whole_op("max", *sizes))
    return whole_op("mul", size, whole_op("mul", _sign(a), _sign(b)))


def _sign(node: Node) -> Node:
    return whole_op("sub", whole_op("above", node, 0), whole_op("above", 0, node))


def _narrowed_quotient(node: Node, dtype: DType) -> Node:
    """Has a quotient of small integers computed in float32, and gives any other node as it is.

    In float32, such a quotient still lies on the right side of every half that a small `dtype` can hold.
    """
    if (
        not isinstance(node, Map)
        or node.op not in ("div", "div_or_zero")
        or not all(each.exact for each in node.inputs)
    ):
        return node
    top, bottom = (each.range.peak for each in node.inputs)
    fits = top < 1 << 24 and bottom * 256**dtype.itemsize < 1 << 24
    return replace(node, dtype=FLOAT32) if fits else node


def _rounded_quotient(numerator: Node, denominator: Node, rounding: str) -> Node:
    """Divides integers by a positive denominator, and rounds exactly."""
    quotient = whole_op("floor_div", numerator, denominator)
    if rounding == "floor":
        return quotient
    remainder = whole_op("floor_mod", numerator, denominator)
    if rounding == "trunc":
        return whole_op(
            "add", quotient, whole_op("mul", whole_op("above", 0, numerator), whole_op("above", remainder, 0))
        )
    tie_goes_up = 1 if rounding == "half-up" else whole_op("floor_mod", quotient, 2)
    return whole_op(
        "add", quotient, whole_op("above", whole_op("add", whole_op("mul", remainder, 2), tie_goes_up), denominator)
    )


def _large_ratio(root: Node) -> tuple[Node, Node] | None:
    """Gives `root` as an exact numerator and denominator, if it is arithmetic on integers too large for float64."""
    nodes = ordered(root, is_leaf=lambda node: node.exact or not isinstance(node, Map))
    if not any(node.exact and node.range.peak >= _FLOAT_LIMIT for node in nodes):
        return None
    ratios: dict[Node, tuple[Node, Node]] = {}
    for node in nodes:
        ratio: tuple[Node, Node] | None = None
        if node.exact:
            ratio = node, build.scalar(1)
        elif isinstance(node, Scalar) and node.range.finite:
            top, bottom = node.value.as_integer_ratio()
            ratio = (build.scalar(top), build.scalar(bottom)) if max(abs(top), bottom) < _WIDEST_RATIO else None
        elif isinstance(node, Map) and all(inner in ratios for inner in node.inputs):
            ratio = _combined(node.op, *(term for inner in node.inputs for term in ratios[inner]))
        if ratio and all(term.exact and term.range.peak < _WIDEST_RATIO for term in ratio):
            ratios[node] = ratio
    return ratios.get(root)


def _combined(op: str, *terms: Node) -> tuple[Node, Node] | None:
    """Applies an operation to fractions, or gives None if its result is no fraction that is known here.

    `terms` are the numerator and denominator of each operand, and it gives those of the result.
    """
    if op == "cast":
        return terms[0], terms[1]
    if op == "abs":
        return whole_op("abs", terms[0]), whole_op("abs", terms[1])
    if op not in ("add", "sub", "mul", "div", "div_whole", "min", "max"):
        return None
    a, b, c, d = terms
    if op in ("add", "sub"):
        return whole_op(op, whole_op("mul", a, d), whole_op("mul", c, b)), whole_op("mul", b, d)
    if op in ("min", "max"):
        bottom = whole_op("mul", b, d)
        sign = whole_op("sub", whole_op("mul", whole_op("above", bottom, 0), 2), 1)
        return whole_op(op, *(whole_op("mul", whole_op("mul", *pair), sign) for pair in ((a, d), (c, b)))), whole_op(
            "abs", bottom
        )
    return (
        (whole_op("mul", a, c), whole_op("mul", b, d))
        if op == "mul"
        else (whole_op("mul", a, d), whole_op("mul", b, c))
    )


def span_in_words(values: Range) -> str:
    """Describes a range for a message, as in "values 0..255"."""
    return f"values {values.low:.10g}..{values.high:.10g}" if values.finite else "any value"


def clamping(image: Image, dtype: PixelType, low: float | None = None, high: float | None = None) -> str:
    """Says in words what becomes of the values as pixels of this type, between any further limits."""
    least, most = type_range(dtype).ends
    low = least if low is None else max(low, least)
    high = most if high is None else min(high, most)
    if not is_integer(dtype) and (low, high) == (least, most):
        return "nothing is clamped to an integer range"
    whole = image.is_whole
    rounding = "rounded; " if is_integer(dtype) and not whole else ""
    slack = 0.01 if rounding else 0
    if Range(low - slack, high + slack).holds(image.node.range if whole else image.range):
        return rounding + "nothing is clamped"
    return f"{rounding}{span_in_words(image.range)} clamped to {low}..{high}"
