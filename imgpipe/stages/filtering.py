"""The step that all filters share: a border, then correlation, with alpha following any change of size."""

import math

import numpy as np

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.graph import build
from imgpipe.graph.taps import canonical, factors
from imgpipe.graph.types import FLOAT32, Array
from imgpipe.stages.image import Image

# Up to here one pass over a 2-D kernel costs no more than two over its factors.
_LARGEST_UNFACTORED = 49


def extend(image: Image, widths: tuple[int, int, int, int], mode: str, value: float = 0) -> Image:
    """Adds (or, where negative, removes) columns and rows: left, right, top, bottom."""
    if max(widths) > limits.PADDING:
        raise UsageError(f"a border of {max(widths)} pixels is past the limit of {limits.PADDING}; check the numbers")
    alpha = None if image.alpha is None else extend(image.alpha, widths, mode, value)
    if mode == "constant" and image.denominator > 1:
        if isinstance(value, int):
            value *= image.denominator
        else:
            image = image.holding(image.real(image.precision))
    return image.holding(build.extend(image.node, widths, mode, value), image.denominator)._replace(alpha=alpha)


def check_taps(count: float) -> None:
    if count > limits.TAPS:
        raise UsageError(f"a kernel of {count:.0f} taps is past the limit of {limits.TAPS}; make it smaller")


def correlate(
    image: Image,
    *passes: Array,
    border: str,
    value: float = 0,
    anchor: tuple[int, int] | None = None,
    stride: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
) -> Image:
    """Correlates with one kernel, or with a column and a row as their product. Pairs are (x, y).

    A kernel is (R, S), a bank (K, R, S) or a layer (K, C, R, S).
    """
    kernels = [canonical(taps) for taps in passes]
    size = tuple(max(taps.shape[axis] for taps in kernels) for axis in (-1, -2))
    anchor = anchor or (size[0] // 2, size[1] // 2)
    if anchor[0] >= size[0] or anchor[1] >= size[1]:
        raise UsageError(f"the anchor {anchor[0]},{anchor[1]} is outside the {size[0]}x{size[1]} kernel; count from 0")
    left, top = anchor[0] * dilation[0], anchor[1] * dilation[1]
    right, bottom = (size[0] - 1) * dilation[0] - left, (size[1] - 1) * dilation[1] - top

    if (left + right + 1) * (top + bottom + 1) > limits.WINDOW_PIXELS:
        raise UsageError(
            f"a window of {left + right + 1}x{top + bottom + 1} is past the limit of 2^28 pixels; make it smaller"
        )

    alpha, image = image.alpha, image._replace(alpha=None)
    if border != "valid":
        image = extend(image, (left, right, top, bottom), border, value)
    elif left + right >= image.shape.width or top + bottom >= image.shape.height:
        raise UsageError(
            f"a window of {left + right + 1}x{top + bottom + 1} does not fit in {image.shape.width}x"
            f"{image.shape.height}, so --border valid leaves nothing; use another border"
        )
    elif alpha is not None:
        alpha = extend(alpha, (-left, -right, -top, -bottom), "replicate")
    if alpha is not None and stride != (1, 1):
        alpha = correlate(alpha, np.ones((1, 1)), border="valid", stride=stride)

    if len(kernels) == 1 and kernels[0].ndim == 2 and min(size) > 1 and math.prod(size) > _LARGEST_UNFACTORED:
        pair = factors(kernels[0], 5e-7 if image.precision == FLOAT32 else 1e-15)
        kernels = [pair[0][:, None], pair[1][None, :]] if pair else kernels
    steps = [(stride[1], 1), (1, stride[0])] if len(kernels) == 2 else [(stride[1], stride[0])]
    for taps, step in zip(kernels, steps, strict=True):
        image = _valid_pass(image, taps, step, (dilation[1], dilation[0]))
    return image._replace(alpha=alpha)


def _valid_pass(image: Image, taps: Array, stride: tuple[int, int], dilation: tuple[int, int]) -> Image:
    mixes = taps.ndim == 4
    if mixes and taps.shape[1] != image.shape.channels:
        raise UsageError(
            f"the kernel mixes {taps.shape[1]} channels but the image has {image.shape.channels}; "
            "check --kernel-layout and --layout"
        )
    taps = taps if mixes else taps.reshape(-1, 1, *taps.shape[-2:])
    node = build.correlate(image.node, taps, image.precision, mixes=mixes, stride=stride, dilation=dilation)
    return image.holding(node, image.denominator)
