"""Declares `bilateral`, which smooths within areas, and not across their edges."""

import math
from typing import Annotated

from imgpipe.graph import build
from imgpipe.graph.neighbours import Bilateral
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FLOAT64, Y
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.stages.smoothing import Sigma
from imgpipe.toolkit import statistics
from imgpipe.toolkit.collapsing import is_scaled_to_white
from imgpipe.toolkit.declare import Reads, stage
from imgpipe.toolkit.filtering import bordered, in_own_precision
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.options import Border, Fill
from imgpipe.toolkit.strengths import judged_by, with_strength

FAMILY = "Smoothing and sharpening"

_RANGE_SIGMAS_IN_WHITE = 10


@stage("--sigma 2 --range-sigma 20", keeps=Keeps.AS_AVERAGE & ~Keeps.MIXTURES, reads=Reads.LIKENESS)
def bilateral(
    image: Image,
    *,
    sigma: Sigma = 2,
    range_sigma: Annotated[float | None, "The same for differences of value. Default: a tenth of white."] = None,
    radius: Annotated[int | None, "That of the round window. Default: 2 sigma, rounded."] = None,
    border: Border = "replicate",
    value: Fill = 0,
) -> Image:
    """Smooth, but keep edges: neighbours count less the more they differ.

    If white is not known, the range of the input or of each volume stands for it. On colour, the difference is the sum
    of the channels' absolute ones; bands and a stack's channels go by themselves. A window with NaN gives NaN, as does
    an infinity in its own channel.
    """
    spread = image.white / _RANGE_SIGMAS_IN_WHITE if range_sigma is None else range_sigma
    if min(sigma, spread) <= 0:
        raise UsageError(f"--sigma and --range-sigma must be above 0, not {min(sigma, spread)}")
    radius = math.floor(2 * sigma + 0.5) if radius is None else radius
    if 2 * radius + 1 > limits.BILATERAL_SIDE:
        raise UsageError(
            f"a radius of {radius} is past the limit of {limits.BILATERAL_SIDE // 2}; shrink the image first"
        )
    if not image.has_bands and image.shape.channels > limits.BILATERAL_CHANNELS:
        raise UsageError(
            f"{image.shape.channels} channels are past the limit of {limits.BILATERAL_CHANNELS}; select some"
        )
    if not radius:
        return image

    has_bands = image.has_bands and image.shape.channels > 1

    def means(node: Node, strength: float = 1) -> Node:
        planes = build.regroup(node, math.prod(node.shape[:Y])) if has_bands else node
        found = Bilateral.of(planes, radius, sigma, strength, image.precision)
        return build.regroup(found, *node.shape[:Y]) if has_bands else found

    padded = bordered(in_own_precision(image), (radius,) * 4, border, value)
    if range_sigma is None and not is_scaled_to_white(image):
        return with_strength(padded, _share_of_range(image), means)
    return padded.following(means(padded.node, spread * (padded.denominator / 2.0**padded.exponent)))


def _share_of_range(image: Image) -> Image:
    """Gives the default for --range-sigma where white is not known."""
    values, axes = judged_by(image)
    ends = statistics.extremes(values.node, axes)
    low, high = (values.holding(values.following(end).real(FLOAT64)) / _RANGE_SIGMAS_IN_WHITE for end in ends)
    return high - low
