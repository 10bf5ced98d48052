"""The fill of a constant border, which may be another for each channel."""

from collections.abc import Callable

from imgpipe.errors import UsageError, counted
from imgpipe.graph.types import CHANNEL, white
from imgpipe.stages import kinds
from imgpipe.stages.axes import channel_count
from imgpipe.stages.declare import Given, Stage
from imgpipe.stages.image import Image, join
from imgpipe.stages.kinds import Fills


def among(stage: Stage, given: Given) -> dict[str, Fills]:
    return {name: value for name, value in given.items() if stage.options[name].kind is kinds.FILL}


def for_image(value: Fills, image: Image) -> Fills:
    """Alpha is opaque, unless it was given a fill of its own."""
    if not isinstance(value, tuple):
        return value
    count = channel_count(image)
    if image.alpha is not None and len(value) == count:
        value = (*value, white(image.alpha.pixel_type))
    if len(set(value)) == 1:
        return value[0]
    if len(value) != (count if image.alpha is None else count + 1):
        raise UsageError(
            f"--value has {len(value)} numbers for {counted(count, 'channel')}; give one, or one for each. "
            "The stage rgb makes three channels of any picture"
        )
    return value


def of_alpha(value: Fills) -> float:
    return value[-1] if isinstance(value, tuple) else value


def changed(value: Fills, change: Callable[[float], float]) -> Fills:
    return tuple(map(change, value)) if isinstance(value, tuple) else change(value)


def each_with_its_own(image: Image, value: Fills, work: Callable[[Image, float], Image]) -> Image:
    """For work that keeps the channels apart."""
    if not isinstance(value, tuple):
        return work(image, value)
    return join([work(image.pick(CHANNEL, at, at + 1), value[at]) for at in range(image.shape.channels)], CHANNEL)
