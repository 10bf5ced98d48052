"""Runs a stage on an image that may have an alpha channel."""

from collections.abc import Callable

from imgpipe.errors import UsageError
from imgpipe.graph.types import CHANNEL
from imgpipe.stages.image import Image, join


def split(image: Image) -> Image:
    """Sets the last channel aside as alpha."""
    last = image.shape.channels - 1
    return image.pick(CHANNEL, 0, last)._replace(alpha=image.pick(CHANNEL, last, last + 1))


def with_alpha(stage: Callable[[Image], Image], image: Image, policy: str) -> Image:
    """`keep` leaves alpha to follow the geometry, `filter` treats it as a colour, `premultiply` weighs by it."""
    if image.alpha is None or policy == "keep":
        return stage(image)
    alpha, colour = image.alpha, image._replace(alpha=None)
    if policy == "drop":
        return stage(colour)
    if policy == "premultiply":
        weighted, alpha = stage(colour * alpha), stage(alpha)
        return weighted.apply("div_or_zero", alpha)._replace(alpha=alpha)
    joined = join([colour, alpha], CHANNEL)
    result = stage(joined)
    if result.shape.channels != joined.shape.channels:
        raise UsageError("--alpha filter needs a stage that keeps the number of channels; use keep or drop")
    return split(result)
