"""Declares the stages that are built on averages over a window."""

import math
from typing import Annotated, Literal

import numpy as np

from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import Array
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods.binning import Windows, as_sum, depth_sums, extremes, plane_sums
from imgpipe.toolkit import kinds, skipping
from imgpipe.toolkit.declare import Effective, Given, stage
from imgpipe.toolkit.filtering import centre, check_taps, correlate
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.options import OUTSIDE, Border, Fill, Nan
from imgpipe.toolkit.stacks import Along, correlate_frames, frame_count

FAMILY = "Smoothing and sharpening"

_FOR_FRAMES = Effective(lambda given: bool(given["sigma_z"]), "without --sigma-z")
_FOR_DEPTH = Effective(lambda given: 3 in (len(given["window"]), len(given["stride"])), "on a window with no depth")
_STRIDES = kinds.WINDOW._replace(metavar=kinds.DEEP_STRIDES.metavar)
_Op = Literal["mean", "sum", "max", "min"]
Sigma = Annotated[float, "The Gaussian's standard deviation, in pixels."]
Radius = Annotated[int | None, "Taps on each side of the centre. Default: 3 sigma, rounded."]


def _radius(sigma: float, radius: int | None) -> int:
    """Checks a Gaussian's options, and gives its radius, which by default is 3 sigma, rounded."""
    if sigma <= 0:
        raise UsageError(f"--sigma must be above 0, not {sigma}")
    check_taps(6.0 * sigma if radius is None else 2 * radius)
    return math.floor(3 * sigma + 0.5) if radius is None else radius


def gaussian(sigma: float, radius: int | None) -> Array:
    """Gives the 2 x radius + 1 taps of a Gaussian, with a sum of 1. The default radius is 3 sigma, rounded."""
    radius = _radius(sigma, radius)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-3)) ** 2)
    return np.asarray(taps / taps.sum())


@stage(
    "--sigma 2",
    alpha="premultiply",
    averages=lambda given: True,
    keeps=lambda given: Keeps.AS_AVERAGE if given["sigma"] else Keeps.AS_AVERAGE | Keeps.DETAIL,
)
def blur(
    image: Image,
    *,
    sigma: Sigma = 1,
    radius: Radius = None,
    sigma_z: Annotated[float, "The same across frames. With it, --sigma may be 0."] = 0,
    along: Annotated[Along, _FOR_FRAMES] = None,
    border: Border = "replicate",
    value: Fill = 0,
    nan: Nan = None,
) -> Image:
    """Blur with a Gaussian."""

    def without_skipping(pixels: Image, fill: Fills) -> Image:
        return blur(pixels, sigma=sigma, radius=radius, sigma_z=sigma_z, along=along, border=border, value=fill)

    if nan == "skip" and skipping.may_have_nan(image, value):
        return skipping.weighed(without_skipping, image, value)
    if sigma_z < 0:
        raise UsageError(f"--sigma-z must be 0 or more, not {sigma_z}")
    if sigma_z:
        image = correlate_frames(image, gaussian(sigma_z, None), along, border, value)
    if sigma_z and not sigma:
        return image
    row = gaussian(sigma, radius)[None, :]
    return correlate(image, row.T, row, border=border, value=value)


@stage("--sigma 1.5 --amount 0.8", averages=lambda given: True, keeps=Keeps.AS_AVERAGE)
def sharpen(
    image: Image,
    *,
    sigma: Sigma = 1,
    amount: Annotated[float, "How much of the detail to add."] = 1,
    radius: Radius = None,
    border: Border = "replicate",
    value: Fill = 0,
) -> Image:
    """Sharpen with an unsharp mask: image + amount x (image - blur)."""
    blurred = blur(image, sigma=sigma, radius=radius, border=border, value=value)
    image = centre(image, (_radius(sigma, radius),) * 4, border)
    detail = image - blurred
    return image + (detail if amount == 1 else detail * amount)


def _kept_by_pool(given: Given) -> Keeps:
    return {"mean": Keeps.AS_AVERAGE, "sum": Keeps.AS_FILTER | Keeps.UNIT}.get(given["op"], Keeps.AS_CHOICE)


@stage(
    "--window 2x2 --stride 2",
    averages=lambda given: {"mean": True, "sum": False}.get(given["op"]),
    keeps=_kept_by_pool,
    gives=lambda image, given: Content.NUMBERS if given["op"] == "sum" else None,
)
def pool(
    image: Image,
    *,
    window: Annotated[tuple[int, ...], kinds.WINDOW, "Width, height and any depth; one number is a square."],
    op: Annotated[_Op, "A sum gives int64 or float64."] = "mean",
    stride: Annotated[
        tuple[int, ...], _STRIDES, "Keep every n-th column, row and frame. One number serves each axis of the window."
    ] = (1, 1),
    along: Annotated[Along, _FOR_DEPTH] = None,
    anchor: Annotated[
        tuple[int, int] | None,
        kinds.POINT,
        "The window's pixel over the output. Default: its centre, or its first pixel where windows do not overlap.",
    ] = None,
    border: Annotated[
        str | None, kinds.BORDER, f"{OUTSIDE} Default: nothing where windows do not overlap, and else replicate."
    ] = None,
    value: Fill = 0,
    nan: Nan = None,
) -> Image:
    """Take the mean, sum, max or min of a window: a box filter, binning, or a network's pooling.

    A bin at the edge holds only what is there. On a single row or column, a square window is that row or column.
    """

    def without_skipping(pixels: Image, fill: Fills) -> Image:
        return pool(pixels, window=window, op=op, stride=stride, along=along, anchor=anchor, border=border, value=fill)

    is_extreme = op in ("max", "min")
    if nan == "skip" and not is_extreme and skipping.may_have_nan(image, value):
        return skipping.weighed(without_skipping, image, value, averages=op == "mean")
    if len(window) == 1:
        window = tuple(window[0] if length > 1 else 1 for length in (image.shape.width, image.shape.height))
    width, height, depth = (*window, 1)[:3]
    if len(stride) == 1:
        stride *= 3 if depth > 1 else 2
    (stride_x, stride_y, stride_z), (left, top) = (*stride, 1)[:3], anchor or (None, None)
    across = Windows.of(image.shape.width, width, stride_x, left)
    down = Windows.of(image.shape.height, height, stride_y, top)
    is_mean = op == "mean"
    sums = plane_sums(image if is_mean else as_sum(image), across, down, border, value, means=is_mean)
    if depth * stride_z > 1:
        sums = depth_sums(sums, depth, stride_z, along, border, value, area=width * height, means=is_mean)
    if is_extreme:
        deep = Windows.of(frame_count(image, along), depth, stride_z)
        chosen = extremes(image, op, (across, down, deep), along, border or "replicate", value, skips=nan == "skip")
        # The sums are built only for their alpha, axes and placement, which a max or min shares.
        return chosen._replace(alpha=sums.alpha, axes=sums.axes, placement=sums.placement)
    return sums / (width * height * depth) if is_mean else sums
