"""Turns the stored values of bands that have a scale and an offset into physical ones."""

from imgpipe.graph import build
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL, FLOAT64, stored
from imgpipe.toolkit.declare import Given, Stage
from imgpipe.toolkit.image import Image, precision_for
from imgpipe.toolkit.whites import alpha_as

# With less than this, a band's own scale no longer gives the physical value of the result.
_NEEDED = Keeps.SCALE | Keeps.CHANNELS


def takes_stored(stage: Stage, given: Given, image: Image) -> bool:
    """Tells whether a stage gives the same on stored values. Limits are physical, and a negative scale turns ranks."""
    is_reversed = any(scale < 0 for scale, _ in image.scaling)
    return (_NEEDED | Keeps.MIXTURES if is_reversed else _NEEDED) in stage.keeps(given) and not stage.has_limit(given)


def physical(image: Image) -> Image:
    """Gives the image as if its file had held the physical values, as floats."""
    if not image.scaling:
        return image
    values = image.real(FLOAT64)
    pairs = [image.scaling[band] for band in image.channels or ()] if len(image.scaling) > 1 else image.scaling
    bands = [values] if len(set(pairs)) == 1 else [build.pick(values, CHANNEL, n, n + 1) for n in range(len(pairs))]
    for index, (scale, offset) in enumerate(pairs[: len(bands)]):
        scaled = build.apply("mul", bands[index], build.scalar(scale), dtype=FLOAT64)
        bands[index] = build.apply("add", scaled, build.scalar(offset), dtype=FLOAT64) if offset else scaled
    result = image.holding(build.join(bands, CHANNEL)).typed(precision_for(stored(image.pixel_type)))
    kept = image.kept & ~(Keeps.SCALE | Keeps.VALUES)
    return result._replace(alpha=alpha_as(image, result.pixel_type), scaling=(), kept=kept)
