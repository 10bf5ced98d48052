"""Stages built on averages over a window."""

import functools
import math
import operator
from typing import Annotated, Literal

import numpy as np

from imgpipe.errors import UsageError
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import Array
from imgpipe.notes import note
from imgpipe.stages import fills, kinds, skipping
from imgpipe.stages.common import Border, Fill, Nan
from imgpipe.stages.declare import Effective, Given, stage
from imgpipe.stages.filtering import centre, check_taps, correlate
from imgpipe.stages.image import Image
from imgpipe.stages.kinds import Fills
from imgpipe.stages.stacks import Along, correlate_frames
from imgpipe.stages.sums import as_sum

FAMILY = "Smoothing and sharpening"

_FOR_FRAMES = Effective(lambda given: bool(given["sigma_z"]), "without --sigma-z")
_FOR_DEPTH = Effective(lambda given: 3 in (len(given["window"]), len(given["stride"])), "on a window with no depth")
Sigma = Annotated[float, "The Gaussian's standard deviation, in pixels."]
Radius = Annotated[int | None, "Taps on each side of the centre. Default: 3 sigma, rounded."]


def _radius(sigma: float, radius: int | None) -> int:
    if sigma <= 0:
        raise UsageError(f"--sigma must be above 0, not {sigma}")
    check_taps(6.0 * sigma if radius is None else 2 * radius)
    return math.floor(3 * sigma + 0.5) if radius is None else radius


def gaussian(sigma: float, radius: int | None) -> Array:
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

    def plain(pixels: Image, fill: Fills) -> Image:
        return blur(pixels, sigma=sigma, radius=radius, sigma_z=sigma_z, along=along, border=border, value=fill)

    if nan == "skip" and skipping.may_have_nan(image, value):
        return skipping.weighed(plain, image, value)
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
    return Keeps.AS_AVERAGE if given["op"] == "mean" else Keeps.AS_FILTER | Keeps.UNIT


@stage(
    "--window 2x2 --stride 2",
    averages=lambda given: given["op"] == "mean",
    keeps=_kept_by_pool,
    gives=lambda image, given: Content.NUMBERS if given["op"] == "sum" else None,
)
def pool(
    image: Image,
    *,
    window: Annotated[tuple[int, ...], kinds.WINDOW, "Width, height and any depth; one number is a window in one row."],
    op: Annotated[Literal["mean", "sum"], "A sum gives int64 or float64."] = "mean",
    stride: Annotated[tuple[int, ...], kinds.DEEP_STEPS, "Keep every n-th column, row and frame, from the first."] = (
        1,
        1,
    ),
    along: Annotated[Along, _FOR_DEPTH] = None,
    anchor: Annotated[
        tuple[int, int] | None,
        kinds.POINT,
        "The window's pixel over the output. Default: its centre, or its first pixel where windows do not overlap.",
    ] = None,
    border: Border = "replicate",
    value: Fill = 0,
    nan: Nan = None,
) -> Image:
    """Take the mean or sum of a window: a box filter, a running sum, or binning."""

    def plain(pixels: Image, fill: Fills) -> Image:
        return pool(pixels, window=window, op=op, stride=stride, along=along, anchor=anchor, border=border, value=fill)

    if nan == "skip" and skipping.may_have_nan(image, value):
        return skipping.weighed(plain, image, value, averages=op == "mean")
    width, height = (*window, 1)[:2]
    if len(window) == 1 and width > 1 and image.shape.height > 1:
        note("row window", f"--window {width} is {width} pixels of one row; write {width}x{width} or {width}x1")
    check_taps(width + height)
    anchor = anchor or (0 if stride[0] >= width else width // 2, 0 if stride[1] >= height else height // 2)
    separable = min(window) > 1 and width * height > 25
    passes = [np.ones((height, 1)), np.ones((1, width))] if separable else [np.ones((height, width))]
    image = as_sum(image) if op == "sum" else image
    sums = correlate(image, *passes, border=border, value=value, anchor=anchor, stride=(stride[0], stride[1]))
    depth, step = (*window, 1, 1)[2], (*stride, 1)[2]
    if depth * step > 1:
        check_taps(depth)
        fill = fills.changed(value, functools.partial(operator.mul, width * height))
        sums = correlate_frames(sums, np.ones(depth), along, border, fill, 0 if step >= depth else None, step)
    return sums if op == "sum" else sums / (width * height * depth)
