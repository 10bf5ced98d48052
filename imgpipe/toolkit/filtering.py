"""Does the work that all filters share: a border, then correlation, with alpha following any change of size."""

import functools
import math
import operator

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.neighbours import Mosaic
from imgpipe.graph.nodes import Node
from imgpipe.graph.taps import canonical, factors, gain
from imgpipe.graph.types import FLOAT32, FLOAT64, Array, X, Y, is_integer, type_range
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import fills
from imgpipe.toolkit.folding import folded
from imgpipe.toolkit.image import LARGEST_EXPONENT, Image
from imgpipe.toolkit.kinds import Fills

# Up to here one pass over a 2-D kernel costs no more than two over its factors.
_LARGEST_UNFACTORED = 49
# The share of a float type's range that sums may fill. The rest is for rounding, and for a gradient's length.
_ROOM = 0.7
# Up to here, values and the squares of their differences are far from the end of float32.
_LARGEST_ORDINARY = 2.0**32
# One pass over a border for the other that is wider than this would be much of the work, and of the memory.
_WIDEST_SHARED_BORDER = 512
# With more taps for each pixel of the input, it is faster to transform all windows and then pick some.
_MOST_STRIDED_TAPS = 100


def extend(image: Image, widths: tuple[int, int, int, int], mode: str, value: Fills = 0) -> Image:
    """Adds (or, where negative, removes) columns and rows: left, right, top, bottom."""
    if max(widths) > limits.PADDING:
        raise UsageError(f"a border of {max(widths)} pixels is past the limit of {limits.PADDING}; check the numbers")
    alpha = None if image.alpha is None else extend(image.alpha, widths, mode, fills.of_alpha(value))
    colours = fills.each_with_its_own(
        image._replace(alpha=None),
        value if mode == "constant" else 0,
        lambda own, fill: _extended(own, widths, mode, fill),
    )
    return colours._replace(alpha=alpha)


def _extended(image: Image, widths: tuple[int, int, int, int], mode: str, value: float) -> Image:
    """Adds a border whose fill is one number, which is first brought to the units of the image's node."""
    if mode == "constant" and image.denominator > 1:
        if isinstance(value, int):
            value *= image.denominator
        else:
            image = image.holding(image.real(image.precision))
    if image.exponent:
        value /= 2.0**image.exponent
    return image.following(build.extend(image.node, widths, mode, value))


def centre(image: Image, widths: tuple[int, ...], border: str) -> Image:
    """Gives the pixels that get a result from a window that reaches by `widths`: left, right, top, bottom."""
    left, right, top, bottom = widths
    if border != "valid":
        return image
    if left + right >= image.shape.width or top + bottom >= image.shape.height:
        raise UsageError(
            f"a window of {left + right + 1}x{top + bottom + 1} does not fit in {image.shape.width}x"
            f"{image.shape.height}, so --border valid leaves nothing; use another border"
        )
    return extend(image, (-left, -right, -top, -bottom), "replicate").placed(left=left, top=top)


def bordered(image: Image, widths: tuple[int, int, int, int], border: str, value: Fills) -> Image:
    """Adds the border that a window needs to reach by `widths`: left, right, top, bottom.

    The alpha and the placement are already those of the window's results.
    """
    padded = image if border == "valid" else extend(image._replace(alpha=None), widths, border, value)
    kept = centre(image, widths, border)
    return padded._replace(alpha=kept.alpha, placement=kept.placement)


def with_room(image: Image, growth: float) -> tuple[Image, float]:
    """Makes room for floats to grow by a factor of `growth` without overflow.

    It gives the image with a higher exponent, and the power of two by which the taps have to be multiplied to make up
    for that. The factor is 1 if there is room already.
    """
    image = _narrowed(image)
    count = _halvings(image, growth)
    return image._replace(exponent=image.exponent + count), 2.0**-count


def in_own_precision(image: Image) -> Image:
    """Casts float64 values of ordinary size to the image's own precision.

    That is for heavy filters, which take five times as long in float64. Small pixel types come in float64 after a stage
    that has to round exactly, such as Sobel's magnitude.
    """
    is_of_ordinary_size = 1 <= image.node.range.peak <= _LARGEST_ORDINARY
    if image.node.dtype == FLOAT64 and is_of_ordinary_size:
        return image.following(build.cast(image.node, image.precision))
    return image


def check_taps(count: float) -> None:
    """Refuses a kernel with more taps than the limit."""
    if count > limits.TAPS:
        raise UsageError(f"a kernel of {count:.0f} taps is past the limit of {limits.TAPS}; make it smaller")


def correlate(
    image: Image,
    *tap_arrays: Array,
    border: str,
    value: Fills = 0,
    anchor: tuple[int, int] | None = None,
    stride: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
    row_by_row: bool = False,
) -> Image:
    """Correlates with one kernel, or with a column and a row as their product. Pairs are (x, y).

    A kernel is (R, S), a bank (K, R, S) or a layer (K, C, R, S).
    """
    kernels = [canonical(taps) for taps in tap_arrays]
    size = tuple(max(taps.shape[axis] for taps in kernels) for axis in (-1, -2))
    left, right, top, bottom = _reach(size, anchor, dilation)
    kept = centre(image, (left, right, top, bottom), border)
    image = _narrowed(image._replace(alpha=None))
    # With a stride, a new pixel lies at the centre of its window.
    shifts = (
        (far - near + 1 - spacing) / 2 if spacing > 1 else 0
        for near, far, spacing in ((left, right, stride[0]), (top, bottom, stride[1]))
    )
    alpha, placement = kept.alpha, kept.placement.scaled(*stride, *shifts)
    if alpha is not None and stride != (1, 1):
        alpha = correlate(alpha, np.ones((1, 1)), border="valid", stride=stride)

    kernels = _factored(image, kernels[0]) if len(kernels) == 1 else kernels
    if border != "valid" and dilation == (1, 1):
        kernels, (left, right) = folded(kernels, -1, (left, right), image.shape.width, border)
        kernels, (top, bottom) = folded(kernels, -2, (top, bottom), image.shape.height, border)
    strides = [(stride[1], 1), (1, stride[0])] if len(kernels) == 2 else [(stride[1], stride[0])]
    apart = len(kernels) == 2 and max(left + right, top + bottom) > _WIDEST_SHARED_BORDER
    borders = [(left, right, top, bottom), (0, 0, 0, 0)]
    if apart:  # the rows go first, while they and their border are still narrow pixels
        kernels, strides, borders = kernels[::-1], strides[::-1], [(left, right, 0, 0), (0, 0, top, bottom)]
    for taps, spacing, widths in zip(kernels, strides, borders, strict=False):
        image = image if border == "valid" or not any(widths) else extend(image, widths, border, value)
        image = _where_it_fits(image, taps, spacing, (dilation[1], dilation[0]), row_by_row)
        value = fills.changed(value, functools.partial(operator.mul, sum(taps.ravel().tolist()))) if apart else value
    return image._replace(alpha=alpha, placement=placement)


def _reach(
    size: tuple[int, ...], anchor: tuple[int, int] | None, dilation: tuple[int, int]
) -> tuple[int, int, int, int]:
    """Gives how far a kernel of this width and height reaches to the left, right, top and bottom."""
    anchor = anchor or (size[0] // 2, size[1] // 2)
    if anchor[0] >= size[0] or anchor[1] >= size[1]:
        raise UsageError(f"the anchor {anchor[0]},{anchor[1]} is outside the {size[0]}x{size[1]} kernel; count from 0")
    width, height = (size[0] - 1) * dilation[0] + 1, (size[1] - 1) * dilation[1] + 1
    if width * height > limits.WINDOW_PIXELS:
        raise UsageError(f"a window of {width}x{height} is past the limit of 2^28 pixels; make it smaller")
    left, top = anchor[0] * dilation[0], anchor[1] * dilation[1]
    return left, width - 1 - left, top, height - 1 - top


def _factored(image: Image, taps: Array) -> list[Array]:
    """Gives a column and a row whose product is the kernel, if they exist and save time, and otherwise the kernel."""
    if taps.ndim != 2 or min(taps.shape) == 1 or not (taps.size > _LARGEST_UNFACTORED or _has_wide_sums(image, taps)):
        return [taps]
    pair = factors(taps, 5e-7 if image.precision == FLOAT32 else 1e-15)
    return [pair[0][:, None], pair[1][None, :]] if pair else [taps]


def _has_wide_sums(image: Image, taps: Array) -> bool:
    """Tells whether a kernel's sums need more than 64 bits, where products are so slow that any saving counts."""
    return image.node.exact and is_integer(taps.dtype) and image.node.range.peak * gain(taps[None, None]) >= 1 << 63


def _halvings(image: Image, growth: float) -> int:
    """Counts how often floats have to be halved so that they can grow this much in the image's precision.

    It gives 0 if that would be too often; they are then filtered in float64.
    """
    excess = image.node.range.peak / type_range(image.precision).high * growth / _ROOM
    count = math.ceil(math.log2(excess)) if 1 < excess < math.inf and not image.node.exact else 0
    return count if image.exponent + count <= (LARGEST_EXPONENT if image.precision == FLOAT32 else 512) else 0


def _narrowed(image: Image) -> Image:
    """Brings float64 values that have just outgrown float32 back within its range."""
    if image.node.range.peak <= type_range(image.precision).high or not (count := _halvings(image, 1)):
        return image
    node = build.apply("mul", image.node, build.scalar(2.0**-count), dtype=FLOAT64)
    return image._replace(node=build.cast(node, FLOAT32), exponent=image.exponent + count)


def _where_it_fits(
    image: Image, taps: Array, stride: tuple[int, int], dilation: tuple[int, int], row_by_row: bool
) -> Image:
    """Correlates with one kernel wherever it fits, with no border. Unlike in `correlate`, pairs are (y, x)."""
    mixes = taps.ndim == 4
    if mixes and taps.shape[1] != image.shape.channels:
        raise UsageError(
            f"the kernel mixes {taps.shape[1]} channels but the image has {image.shape.channels}; "
            "check --kernel-layout and --layout"
        )
    taps = taps if mixes else taps.reshape(-1, 1, *taps.shape[-2:])
    if count := _halvings(image, gain(taps)):
        image, taps = image._replace(exponent=image.exponent + count), taps * 2.0**-count
    is_colour_matrix = mixes and taps.shape[2:] == stride == (1, 1)
    if (
        is_colour_matrix
        and isinstance(image.node, Mosaic)
        and (fused := image.node.mixed(taps[..., 0, 0], image.precision))
    ):
        return image.following(fused)
    is_plain = not mixes and dilation == (1, 1) and min(taps.shape[2:]) > 1
    picked = stride if is_plain and taps[0].size > _MOST_STRIDED_TAPS * math.prod(stride) else (1, 1)
    stride = stride if picked == (1, 1) else (1, 1)
    node: Node = build.correlate(
        image.node, taps, image.precision, mixes=mixes, stride=stride, dilation=dilation, row_by_row=row_by_row
    )
    for axis, spacing in zip((Y, X), picked, strict=True):
        node = build.pick(node, axis, 0, node.shape[axis], spacing) if spacing > 1 else node
    return image.following(node)
