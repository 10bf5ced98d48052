"""Every stage gives about the same result for one scene as uint8, as 12 bits in uint16 and as floats up to 255."""

import re

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE, REQUIRED

# Each with the factor on the scene's values.
ENCODINGS = {"uint16": 16, "float32": 1}
# The options of stages that cannot take those of their example. A number in braces is in the units of the values.
OPTIONS = {
    "add": "--with {10}",
    "sub": "--with {10}",
    "min": "--with {100}",
    "max": "--with {100}",
    "div": "--with 3",
    "dot": "--with '(threshold --high 1)'",
    "canny": "--low {200} --high {400}",
    "deconvolve": "--sigma 1",
    "expr": "'v[1, 0] - v'",
    "overlay": "--with '(flip | crop 9 9 9 9)' --opacity 0.5",
    "extract": "--centre 40",
    "pad": "--multiple 48",
    "select": "--channel 0",
    "warp": "--matrix '1,0.3,-6;0,1,0'",
    "watershed": "--seeds '(mul --with -1 | maxima --height {10})'",
}
MASKS = {"threshold", "canny"}
# Their results count objects or pixels, and so do not scale with the values.
UNITLESS = {"label", "pick", "separate", "watershed", "distance"}
# A table lists the values themselves, so it has no meaning for another scale of them.
STAGES = [name for name in all_stages() if name != "lut"]
# These are defined by the white of the type, which 12 bits do not fill, so only the pattern is the same.
BY_TYPE = {"invert", "gamma", "depth"}


def scene(channels):
    """Two frames of noisy shapes from 0 to 255, in two classes of brightness whose middle is that of the range."""
    generator = np.random.default_rng(4)
    shapes = ndimage.gaussian_filter(generator.normal(size=(64, 80)), 5) > 0
    tints = generator.uniform(-8, 8, channels)
    values = (55 + 145 * shapes)[..., None] + tints + generator.normal(0, 10, (64, 80, channels))
    values[0, :2] = [[0], [255]]
    return np.stack([values, np.roll(values, 2, 1)]).round().clip(0, 255)


def chain_for(name, factor):
    stage = all_stages()[name]
    needs_options = any(option.default is REQUIRED for option in stage.options.values())
    options = OPTIONS.get(name, stage.example if needs_options else "")
    return f"{name} " + re.sub(r"\{(\d+)\}", lambda number: str(int(number[1]) * factor), options)


def in_scene_units(name, values, dtype, factor):
    """Gives the stage's result, scaled as if its input had been uint8."""
    found = imgpipe.Pipeline(chain_for(name, factor))((values * factor).astype(dtype), layout="nhwc")
    if all_stages()[name].table == IN_PLACE:
        return np.stack([found[column] for column in ("min", "max", "mean", "std")]) / factor
    found = np.nan_to_num(np.ma.filled(found, 0))  # what align leaves missing
    if name in MASKS:
        return 255.0 * (found > 0)
    if found.dtype == "uint8":  # it set the type, or else the factor is 1
        return found.astype(float)
    return found.astype(float) / (1 if name in UNITLESS else factor)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ENCODINGS)
@pytest.mark.parametrize("name", STAGES)
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.sweep(2 * len(STAGES))
def test_the_encoding_does_not_matter(device, name, dtype, channels):
    values, arguments = scene(channels), (dtype, ENCODINGS[dtype])
    try:
        expected = in_scene_units(name, values, "uint8", 1)
    except UsageError as error:  # it takes other channels, whatever the type
        with pytest.raises(UsageError, match=re.escape(str(error)[:30])):
            in_scene_units(name, values, *arguments)
        assert "channel" in str(error)
        return
    if name in BY_TYPE and dtype == "float32":
        with pytest.raises(DataError, match="normalize"):
            in_scene_units(name, values, *arguments)
        return
    found = in_scene_units(name, values, *arguments)
    assert found.shape == expected.shape
    if name in BY_TYPE:
        assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99
    else:  # uint8 rounds, and saturates where a filter overshoots
        is_saturated = expected.max() <= 255 and expected.min() >= 0
        assert np.abs((found.clip(0, 255) if is_saturated else found) - expected).mean() < 1
