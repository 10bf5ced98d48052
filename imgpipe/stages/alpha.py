"""Runs a stage on an image that may have an alpha channel."""

from imgpipe.errors import UsageError
from imgpipe.graph.types import CHANNEL, white
from imgpipe.notes import ignored
from imgpipe.stages import kinds
from imgpipe.stages.declare import Given, Stage
from imgpipe.stages.image import Image, join


def split(image: Image) -> Image:
    """Sets the last channel aside as alpha."""
    last = image.shape.channels - 1
    return image.pick(CHANNEL, 0, last)._replace(alpha=image.pick(CHANNEL, last, last + 1))


def with_alpha(stage: Stage, image: Image, given: Given, asked: str | None) -> Image:
    """`keep` leaves alpha to follow the geometry, `filter` treats it as a colour, `premultiply` weighs by it."""
    policy, alpha, colour = asked or stage.alpha, image.alpha, image._replace(alpha=None)
    if alpha is None and asked:
        ignored("--alpha", "on an image with no alpha channel; leave it out")
    if alpha is None or policy == "drop":
        return stage.build(colour, **given)
    if policy == "filter" and not stage.copies_bits:
        joined = join([colour, alpha], CHANNEL)
        result = stage.build(joined, **given)
        if result.shape.channels != joined.shape.channels:
            raise UsageError("--alpha filter needs a stage that keeps the number of channels; use keep or drop")
        return split(result)
    if policy != "premultiply":
        return stage.build(image, **given)
    if stage.averages is None:
        ignored("--alpha premultiply", f"on {stage.name}, which does not weigh neighbours; leave it out")
        return stage.build(image, **given)
    if (averages := stage.averages(given)) is None:
        return stage.build(image, **given)
    if not averages:  # a gradient or a sum of alpha would be no opacity
        return stage.build(image * alpha / white(alpha.pixel_type), **given)
    # The fill is the border's colour and also its alpha.
    squared = {name: value * value for name, value in given.items() if stage.options[name].kind is kinds.FILL}
    weighted = stage.build(colour * alpha, **{**given, **squared})
    coverage = stage.build(alpha, **given)
    return weighted.apply("div_or_zero", coverage)._replace(alpha=coverage)
