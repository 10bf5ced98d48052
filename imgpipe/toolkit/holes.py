"""Runs a stage on an image with holes, which are missing or wholly transparent pixels.

What lies in a hole never reaches another pixel, and holes stay where they were. How that is done follows from what
the stage declares that it `reads`:

    PIXEL, NONZERO            `_with_flags_aside` runs the stage, and marks the same holes again
    SAMPLES                   `_sampled` moves the holes with the pixels
    WINDOW, LIKENESS, WHOLE   `_filtered` leaves the holes out of each result
    OWN                       the stage sees to them itself

*Flags* are 1 at holes, and elsewhere 0. A *hidden* pixel is a wholly transparent one.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, UINT8, Range, Shape, Y, exact_type
from imgpipe.graph.validity import Validity, either
from imgpipe.graph.windows import Window
from imgpipe.toolkit import fills, missing
from imgpipe.toolkit.axes import has_c_axis
from imgpipe.toolkit.declare import Given, Reads, Stage
from imgpipe.toolkit.image import Image

_NO_FLAG = np.zeros(Shape(), UINT8)


def built(stage: Stage, image: Image, given: Given) -> Image:
    """Applies a stage, and gives its result the validity that follows from those of the image and its operands."""
    operands = {name: value for name, value in given.items() if isinstance(value, Image) and value.validity}
    if (image.validity or image.is_placed) and stage.reads(image, given) is Reads.SAMPLES:
        plain, given = given, fills.with_unknown_outside(stage, given)
        if given is not plain and not image.validity:
            return _sampled(stage, image, given)
    if not image.validity and not operands:
        return stage.build(image, **given)
    reads = stage.reads(image, given)
    if reads is Reads.PIXEL and Keeps.CHANNELS not in stage.keeps(given) and has_c_axis(image):
        reads = Reads.WINDOW  # it mixes channels, and those of a C axis lie in other frames
    if reads in (Reads.PIXEL, Reads.NONZERO):
        return _with_flags_aside(stage, image, given, operands, zeroes=reads is Reads.NONZERO)
    given = {**given, **{name: missing.with_nan(operand) for name, operand in operands.items()}}
    if reads is Reads.OWN or not image.validity:
        return stage.build(image, **given)
    if given.get("nan") is not None:  # the user has said what is to become of the holes
        return _from_nan(stage.build(missing.with_nan(image), **given))
    if reads is Reads.SAMPLES:
        return _sampled(stage, image, given)
    return _filtered(stage, image, given, reads)


def built_without_hidden(stage: Stage, image: Image, given: Given) -> Image:
    """Applies a stage as `built` does, but keeps the colours of wholly transparent pixels out of all others."""
    reads = stage.reads(image, given)
    if image.alpha is None or reads in (Reads.PIXEL, Reads.SAMPLES, Reads.OWN):
        return built(stage, image, given)
    hidden = is_hidden(image.alpha)
    if reads in (Reads.WINDOW, Reads.LIKENESS):
        own = missing.flags_of(image)
        return built(stage, _patched(stage, image, given, hidden if own is None else either(own, hidden)), given)
    result = built(stage, missing.marked(image, hidden), given)
    return result if image.validity else missing.zeroed(result, missing.flags_of(result))._replace(validity=None)


def is_hidden(alpha: Image) -> Node:
    """Gives 1 where a pixel is wholly transparent, and elsewhere 0."""
    return build.apply("sub", build.scalar(1), alpha.above(0).node)


def _with_flags_aside(stage: Stage, image: Image, given: Given, operands: dict[str, Image], *, zeroes: bool) -> Image:
    """Applies a stage to the values as they are, or with 0 in the holes, and then marks the same pixels again."""
    flags = functools.reduce(either, filter(None, map(missing.flags_of, [image, *operands.values()])))

    def plain(own: Image) -> Image:
        return (missing.zeroed(own, flags) if zeroes else own)._replace(validity=None)

    result = stage.build(plain(image), **{**given, **{name: plain(each) for name, each in operands.items()}})
    if any(result.shape[axis] < flags.shape[axis] for axis in (Y, Y + 1)):  # rows or columns were summed away
        return result
    return missing.marked(result, _fitted(flags, result.shape, stage.keeps(given)))


def _sampled(stage: Stage, image: Image, given: Given) -> Image:
    """Applies a stage that moves or resizes. A result is missing where its nearest pixel is, or its fill is NaN."""
    of_fills = {name: fill or 0 for name, fill in fills.among(stage, given).items()}

    def with_fills(change: Callable[[float], float]) -> Given:
        return {**given, **{name: fills.changed(fill, change) for name, fill in of_fills.items()}}

    if image.validity and stage.averages and stage.averages(given):
        result = _from_nan(_weighed(stage, image, given))
    else:
        result = stage.build(image._replace(validity=None), **with_fills(lambda fill: 0 if math.isnan(fill) else fill))
    nearest = {"method": "nearest"} if "method" in given else {}
    validity = image.validity or Validity.of(build.source(Shape(), UINT8, _NO_FLAG, Range(0, 0)), image.shape)
    flags = image.holding(validity.missing)._replace(validity=None)
    moved = stage.build(flags, **{**with_fills(lambda fill: int(math.isnan(fill))), **nearest}).node
    if not image.validity and moved.range.high == 0:  # nothing was filled in
        return result
    are_shared = validity.is_shared and not any(isinstance(fill, tuple) for fill in of_fills.values())
    return missing.marked(result, build.pick(moved, CHANNEL, 0, 1) if are_shared else moved)


def _filtered(stage: Stage, image: Image, given: Given, reads: Reads) -> Image:
    """Applies a stage whose values each come from many pixels.

    The holes are left out if the stage can do that. Otherwise the results that they reach are missing too.
    """
    flags, is_window = missing.flags_of(image), reads is not Reads.WHOLE
    assert flags is not None
    if reads is Reads.LIKENESS:
        result = stage.build(_patched(stage, image, given, flags), **given)._replace(validity=None)
    elif is_window and stage.averages and stage.averages(given):
        result = _weighed(stage, image, given)
    elif "nan" in given:
        given = {**given, "nan": "skip"}
        result = stage.build(missing.with_nan(image), **given)
    else:
        result, is_window = stage.build(missing.with_nan(image), **given), False
    if stage.table is not None:
        return result
    result = _from_nan(result)
    # Integers became floats in order to hold NaN. If the stage only chose among them, they become integers again.
    only_chooses = Keeps.VALUES in stage.keeps(given) or image.content is Content.CLASSES
    if only_chooses and image.is_whole and not result.node.exact and not isinstance(given.get("value"), float):
        values = Range(int(result.range.low), int(result.range.high))
        result = result.holding(
            build.bounded(build.saturate(result.plain(result.precision), exact_type(values)), values)
        )
    if result.shape[Y:] != flags.shape[Y:] or result.shape[FRAME] != flags.shape[FRAME]:
        # Where many pixels become one, as in binning, that one is missing only if all of them are.
        if not is_window or np.max(given.get("stride", 1)) > 1:
            return result
        flags = _cropped_flags(stage, image.holding(flags), given)
    return missing.marked(result, _fitted(flags, result.shape, stage.keeps(given)))


def _weighed(stage: Stage, image: Image, given: Given) -> Image:
    """Applies a weighted mean to the pixels that are there, with their weights scaled to a sum of 1."""
    from imgpipe.toolkit import skipping

    names = list(fills.among(stage, given))
    return skipping.weighed(
        lambda pixels, fill: stage.build(pixels, **{**given, **dict.fromkeys(names, fill)}),
        missing.with_nan(image),
        (given[names[0]] if names else None) or 0,
        is_careful=True,
    )


def _from_nan(result: Image) -> Image:
    """Marks the results that are NaN as missing."""
    return missing.marked(*missing.taken_apart(result))


def _patched(stage: Stage, image: Image, given: Given, flags: Node) -> Image:
    """Fills flagged pixels with the mean of the nearest others, as far in as the stage's windows reach together."""
    trial = stage.build(image._replace(validity=None), **given).node
    windows = [node for node in ordered(trial, is_leaf=lambda node: node is image.node) if isinstance(node, Window)]
    reach = max(sum(node.reach[axis] for node in windows if node is not image.node) for axis in (0, 1))
    return missing.patched(image, flags, reach)


def _cropped_flags(stage: Stage, flags: Image, given: Given) -> Node:
    """Gives the flags of the pixels that --border valid leaves. They go through the stage as an alpha would."""
    flags = flags._replace(node=build.sweep(flags.node, "max", RESULT), validity=None, alpha=None, channels=None)
    planes = [flags.pick(CHANNEL, at, at + 1) for at in range(flags.shape.channels)]
    given = {**given, **dict.fromkeys(fills.among(stage, given), 0)}
    alphas = (stage.build(plane._replace(alpha=plane), **given).alpha for plane in planes)
    return build.join([alpha.node for alpha in alphas if alpha], CHANNEL)


def _fitted(flags: Node, shape: Shape, kept: Keeps) -> Node:
    """Fits flags to a result with other results or channels. Each is missing if any that it came from was."""
    if flags.shape.results != shape.results:
        flags = build.sweep(flags, "max", RESULT)
    if flags.shape.channels != shape.channels or Keeps.CHANNELS not in kept:
        flags = build.sweep(flags, "max", CHANNEL)
    return flags
