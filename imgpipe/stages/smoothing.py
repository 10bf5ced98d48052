"""Stages built on averages over a window."""

import math
from typing import Annotated, Literal

import numpy as np

from imgpipe.errors import UsageError
from imgpipe.notes import note
from imgpipe.stages import kinds
from imgpipe.stages.common import Border, Fill, Stride
from imgpipe.stages.declare import stage
from imgpipe.stages.filtering import check_taps, correlate, extend
from imgpipe.stages.image import Image
from imgpipe.stages.sums import as_sum

Sigma = Annotated[float, "The Gaussian's standard deviation, in pixels."]
Radius = Annotated[int | None, "Taps on each side of the centre. Default: 3 sigma, rounded."]


def _radius(sigma: float, radius: int | None) -> int:
    if sigma <= 0:
        raise UsageError(f"--sigma must be above 0, not {sigma}")
    check_taps(6.0 * sigma if radius is None else 2 * radius)
    return math.floor(3 * sigma + 0.5) if radius is None else radius


@stage("--sigma 2", alpha="premultiply", averages=lambda given: True)
def blur(
    image: Image, *, sigma: Sigma = 1, radius: Radius = None, border: Border = "replicate", value: Fill = 0
) -> Image:
    """Blur with a Gaussian."""
    radius = _radius(sigma, radius)
    row = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-3)) ** 2)[None, :]
    row /= row.sum()
    return correlate(image, row.T, row, border=border, value=value)


@stage("--sigma 1.5 --amount 0.8", averages=lambda given: True)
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
    if border == "valid":
        rim = -_radius(sigma, radius)
        image = extend(image, (rim, rim, rim, rim), "replicate")
    detail = image - blurred
    return image + (detail if amount == 1 else detail * amount)


@stage("--window 2x2 --stride 2", averages=lambda given: given["op"] == "mean")
def pool(
    image: Image,
    *,
    window: Annotated[tuple[int, ...], kinds.WINDOW, "Width and height; one number is a window in one row."],
    op: Annotated[Literal["mean", "sum"], "A sum gives int64 or float64."] = "mean",
    stride: Stride = (1, 1),
    anchor: Annotated[
        tuple[int, int] | None,
        kinds.POINT,
        "The window's pixel over the output. Default: its centre, or its first pixel where windows do not overlap.",
    ] = None,
    border: Border = "replicate",
    value: Fill = 0,
) -> Image:
    """Take the mean or sum of a window: a box filter, a running sum, or binning."""
    width, height = (*window, 1)[:2]
    if len(window) == 1 and width > 1 and image.shape.height > 1:
        note("row window", f"--window {width} is {width} pixels of one row; write {width}x{width} or {width}x1")
    check_taps(width + height)
    anchor = anchor or (0 if stride[0] >= width else width // 2, 0 if stride[1] >= height else height // 2)
    separable = min(window) > 1 and width * height > 25
    passes = [np.ones((height, 1)), np.ones((1, width))] if separable else [np.ones((height, width))]
    image = as_sum(image) if op == "sum" else image
    sums = correlate(image, *passes, border=border, value=value, anchor=anchor, stride=stride)
    return sums if op == "sum" else sums / (width * height)
