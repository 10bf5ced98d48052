"""Works out the fill of a constant border, which may differ from channel to channel."""

import math
from collections.abc import Callable

from imgpipe.graph.types import CHANNEL, is_integer, white
from imgpipe.messages.errors import UsageError, counted
from imgpipe.toolkit import kinds
from imgpipe.toolkit.axes import channel_count
from imgpipe.toolkit.declare import Given, Stage
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.kinds import Fills, GivenFills
from imgpipe.toolkit.relative import Colour, Percent


def among(stage: Stage, given: Given) -> dict[str, Fills]:
    """Picks out those of a stage's options that are fills, by name."""
    return {name: value for name, value in given.items() if stage.options[name].kind is kinds.FILL}


def with_unknown_outside(stage: Stage, given: Given) -> Given:
    """Gives the options with NaN, which stands for missing pixels, for a fill that is in use and has no default."""
    unset = [stage.options[name] for name, fill in among(stage, given).items() if fill is None]
    in_use = [option.name for option in unset if not option.effective or option.effective.when(given)]
    return {**given, **dict.fromkeys(in_use, math.nan)} if in_use else given


def as_numbers(value: GivenFills, image: Image) -> Fills:
    """Turns percentages and colours into the nearest pixels of an image. They are opaque, unless they say otherwise."""
    if isinstance(value, Colour):
        return _of_colour(value, image)
    if isinstance(value, Percent) and image.alpha is not None:
        value = (value,) * channel_count(image)
    if isinstance(value, tuple):
        return tuple(_pixel(each.of(image.white), image) if isinstance(each, Percent) else each for each in value)
    return _pixel(value.of(image.white), image) if isinstance(value, Percent) else value


def _pixel(level: float, image: Image) -> float:
    """Gives the pixel that lies nearest to a level."""
    if level == float(image.white):  # the white of 64 bits is no float
        return image.white
    return kinds.number(round(level) if is_integer(image.pixel_type) and math.isfinite(level) else level)


def _of_colour(colour: Colour, image: Image) -> Fills:
    """Gives a fill for each channel, and for any alpha. A grey picture takes the colour's brightness."""
    count, rgb = channel_count(image), [colour.red, colour.green, colour.blue]
    if image.alpha is None and colour.alpha < 255:
        raise UsageError("--value is transparent, and the image has no alpha channel; give an opaque colour")
    if count not in (1, 3) and len(set(rgb)) > 1:
        raise UsageError(f"--value is a colour, and the image has {count} channels; give a number for each")
    shares = rgb if count == 3 else [(299 * colour.red + 587 * colour.green + 114 * colour.blue) / 1000] * count
    levels = [_pixel(share * image.white / 255, image) for share in shares]
    if image.alpha is not None:
        levels.append(_pixel(colour.alpha * image.alpha.white / 255, image.alpha))
    return levels[0] if len(levels) == 1 else tuple(levels)


def for_image(value: Fills, image: Image) -> Fills:
    """Checks a fill against an image's channels. Alpha is opaque, unless it was given a fill of its own."""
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
    """Gives the fill of the alpha channel, which is the last if there are several."""
    return value[-1] if isinstance(value, tuple) else value


def changed(value: Fills, change: Callable[[float], float]) -> Fills:
    """Applies a function to each number of a fill."""
    return tuple(map(change, value)) if isinstance(value, tuple) else change(value)


def each_with_its_own(image: Image, value: Fills, work: Callable[[Image, float], Image]) -> Image:
    """Does work on each channel with that channel's fill, or on all at once if they share one.

    The work has to keep the channels apart.
    """
    if not isinstance(value, tuple):
        return work(image, value)
    return join([work(image.pick(CHANNEL, at, at + 1), value[at]) for at in range(image.shape.channels)], CHANNEL)
