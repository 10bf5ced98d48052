"""Runs a stage on an image that may have an alpha channel."""

import functools
import math
import operator
from collections.abc import Callable

from imgpipe.graph import build
from imgpipe.graph.types import CHANNEL, FLOAT32, Range, Y, white
from imgpipe.messages.errors import UsageError
from imgpipe.messages.notes import ignored
from imgpipe.toolkit import fills, holes, missing
from imgpipe.toolkit.declare import Given, Stage
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.kinds import Fills


def split(image: Image) -> Image:
    """Sets the last channel aside as alpha."""
    last = image.shape.channels - 1
    return image.pick(CHANNEL, 0, last)._replace(alpha=image.pick(CHANNEL, last, last + 1))


def note_none() -> None:
    """Tells the user that --alpha has no effect, since the image has no alpha channel."""
    ignored("--alpha", "on an image with no alpha channel; leave it out")


def with_alpha(stage: Stage, image: Image, given: Given, asked: str | None) -> Image:
    """Applies a stage under the alpha policy that was `asked` for, or else under the stage's own.

    `keep` leaves alpha to follow the geometry, `filter` treats it as a colour, `premultiply` weighs by it, and `drop`
    removes it. Unless a policy is asked for, the colours of wholly transparent pixels reach no others.
    """
    policy, alpha, colour = asked or stage.alpha, image.alpha, image._replace(alpha=None)
    if alpha is None and asked:
        note_none()
    if alpha is not None and policy == "drop" and not asked:
        colour = missing.zeroed(colour, holes.is_hidden(alpha))
    if alpha is None or policy == "drop":
        return holes.built(stage, colour, given)
    if policy == "filter" and not stage.copies_bits(given):
        joined = join([colour, alpha], CHANNEL)
        result = holes.built(stage, joined, given)
        if result.shape.channels != joined.shape.channels:
            raise UsageError("--alpha filter needs a stage that keeps the number of channels; use keep or drop")
        return split(result)
    if policy != "premultiply":
        return (holes.built if asked else holes.built_without_hidden)(stage, image, given)
    if stage.averages is None:
        ignored("--alpha premultiply", f"on {stage.name}, which does not weigh neighbours; leave it out")
        return holes.built(stage, image, given)
    if (averages := stage.averages(given)) is None:
        return holes.built(stage, image, given)
    if not averages:  # a gradient or a sum of alpha would be no opacity
        return holes.built(stage, image * alpha / white(alpha.pixel_type), given)
    names = list(fills.among(stage, given))
    fill = given[names[0]] if names else 0
    return premultiplied(
        lambda own, value: holes.built(stage, own, {**given, **dict.fromkeys(names, value)}), image, fill
    )


def premultiplied(average: Callable[[Image, Fills], Image], image: Image, fill: Fills | None) -> Image:
    """Averages an image with its colours weighed by its alpha. `average` takes an image, and the fill of its border."""
    alpha, colour, fill = image.alpha, image._replace(alpha=None), fill or 0
    assert alpha is not None
    # One fill is the border's colour and also its alpha.
    opacity = fills.of_alpha(fill)
    weighted = average(colour * alpha, fills.changed(fill, functools.partial(operator.mul, opacity)))
    coverage = average(alpha._replace(axes=image.axes), opacity)
    weights = coverage
    if colour.validity:  # each colour is weighed only by the alpha of the pixels that it has
        alphas = join([alpha._replace(axes=image.axes)] * colour.shape.channels, CHANNEL)
        weights = average(alphas._replace(validity=colour.validity), opacity)
    colours = weighted.apply("div_or_zero", weights)
    if overshoot := _overshoot(average, colour):
        numbers = list(fill) if isinstance(fill, tuple) else [fill]
        colours = _bounded(colours, colour, numbers, coverage / white(alpha.pixel_type), overshoot)
    return colours._replace(alpha=coverage)


def _overshoot(average: Callable[[Image, Fills], Image], image: Image) -> float:
    """Gives how far an average with negative weights can leave the range of its input, as a share of that range."""
    probe = Image.of(build.source(image.shape, FLOAT32, values=Range(0.0, 1.0)))._replace(axes=image.axes)
    return max(-average(probe, 0).range.low, 0)


def _bounded(colours: Image, before: Image, fill_values: list[float], opacity: Image, overshoot: float) -> Image:
    """Limits the averaged `colours`, so that each overshoots the range of `before` only as far as its pixel is opaque.

    Negative weights can bring alpha near 0 while the weighted colour is not, and the quotient is then huge. Opaque
    pictures stay as they are. The `fill_values` of the border count as part of the range.
    """
    low: Image | float
    high: Image | float
    if before.node.range.finite:
        low, high = min([before.range.low, *fill_values]), max([before.range.high, *fill_values])
        span: Image | float = high - low
    else:  # floats have no range but that of their frame
        from imgpipe.toolkit import statistics

        low, high = (before.following(end) for end in statistics.extremes(before.node, (Y,)))
        for fill in filter(math.isfinite, fill_values):
            low, high = low.combine("min", fill), high.combine("max", fill)
        span = high - low
    slack = opacity.combine("max", 0).combine("min", 1) * overshoot * span
    return colours.combine("max", slack * -1 + low).combine("min", slack + high)
