"""Turns values into pixels: the one place where they are rounded and saturated."""

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import FLOAT32, FLOAT64, DType, is_integer
from imgpipe.stages.image import Image


def to_pixels(image: Image, dtype: DType, rounding: str = "nearest") -> Node:
    node = image.node
    if image.denominator > 1:
        if not is_integer(dtype):
            node = image.real(FLOAT32 if dtype == FLOAT32 else FLOAT64)
        elif max(node.range.peak, image.denominator) < 1 << 51:
            node = image.real(FLOAT32)
        else:
            node = _rounded_quotient(node, image.denominator, rounding)
    if is_integer(dtype) and not node.exact and rounding != "nearest":
        node = build.apply(rounding, node, dtype=max(node.dtype, FLOAT32))
    return build.saturate(node, dtype)


def _rounded_quotient(numerator: Node, denominator: int, rounding: str) -> Node:
    """Divides integers too large for a float64 quotient to be rounded correctly."""

    def op(name: str, a: Node | int, b: Node | int) -> Node:
        return build.apply(name, *(build.scalar(x) if isinstance(x, int) else x for x in (a, b)))

    quotient = op("floor_div", numerator, denominator)
    if rounding == "floor":
        return quotient
    remainder = op("sub", numerator, op("mul", quotient, denominator))
    if rounding == "trunc":
        return op("add", quotient, op("mul", op("above", 0, numerator), op("above", remainder, 0)))
    tie_goes_up = 1 if rounding == "half-up" else op("sub", quotient, op("mul", op("floor_div", quotient, 2), 2))
    return op("add", quotient, op("above", op("add", op("mul", remainder, 2), tie_goes_up), denominator))
