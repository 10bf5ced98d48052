"""The stage that smooths within areas, and not across their edges."""

import math
from typing import Annotated

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.graph.neighbours import Bilateral
from imgpipe.graph.provenance import Keeps
from imgpipe.stages.common import Border, Fill
from imgpipe.stages.declare import Reads, stage
from imgpipe.stages.filtering import bordered, in_own_precision
from imgpipe.stages.image import Image
from imgpipe.stages.smoothing import Sigma

FAMILY = "Smoothing and sharpening"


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

    On colour, the difference is the sum of the channels' absolute ones. A window with NaN gives NaN, as does an
    infinity in its own channel.
    """
    spread = image.white / 10 if range_sigma is None else range_sigma
    if min(sigma, spread) <= 0:
        raise UsageError(f"--sigma and --range-sigma must be above 0, not {min(sigma, spread)}")
    radius = math.floor(2 * sigma + 0.5) if radius is None else radius
    if 2 * radius + 1 > limits.BILATERAL_SIDE:
        raise UsageError(
            f"a radius of {radius} is past the limit of {limits.BILATERAL_SIDE // 2}; shrink the image first"
        )
    if image.shape.channels > limits.BILATERAL_CHANNELS:
        raise UsageError(
            f"{image.shape.channels} channels are past the limit of {limits.BILATERAL_CHANNELS}; select some"
        )
    padded = bordered(in_own_precision(image), (radius,) * 4, border, value)
    spread *= padded.denominator / 2.0**padded.exponent
    return padded.following(Bilateral.of(padded.node, radius, sigma, spread, padded.precision)) if radius else image
