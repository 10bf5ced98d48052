"""Declares the stages that choose among the values of a window, which may have a depth: medians and morphology."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.content import Content
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FRAME, Array
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import fills, skipping
from imgpipe.toolkit.declare import Effective, Given, stage
from imgpipe.toolkit.filtering import bordered, centre
from imgpipe.toolkit.footprints import Ball, Disk, Footprint, WindowSize, deep_extreme, footprint_of
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.options import Border, Fill, Nan
from imgpipe.toolkit.stacks import Along, with_depth

FAMILY = "Ranks and morphology"

# Takes an image with its border, and the axis of its depth.
_Choose = Callable[[Image, int], Image]


def _has_depth(given: Given) -> bool:
    return bool(given["ball"]) or len(given["window"] or ()) == 3 or np.ndim(given["footprint"]) == 3


DeepAlong = Annotated[Along, Effective(_has_depth, "on a window with no depth")]


class _Surroundings(NamedTuple):
    """Says what lies round the image, and along which axis of its frames a window's depth goes."""

    border: str
    fill: Fills
    along: str | None

    def slid(self, image: Image, sizes: tuple[int, ...], choose: _Choose, *, is_mirrored: bool = False) -> Image:
        """Adds the border that a window of this depth, height and width needs, and gives what `choose` makes of it.

        A window of even size reaches one further before its centre than after, or if it `is_mirrored` the reverse.
        """
        depth, rows, columns = ((size // 2, (size - 1) // 2)[:: -1 if is_mirrored else 1] for size in sizes)
        padded = bordered(image, (columns[0], columns[1], rows[0], rows[1]), self.border, self.fill)
        if sizes[0] == 1:
            return choose(padded, FRAME)
        return fills.each_with_its_own(
            padded, self.fill, lambda own, fill: with_depth(own, self.along, depth, self.border, fill, choose)
        )

    def centre(self, image: Image, sizes: tuple[int, ...]) -> Image:
        """Gives the pixels that get a result from a window of these sizes: all, unless the border is valid."""
        if self.border != "valid":
            return image

        def middle(padded: Image, axis: int) -> Image:
            front, (top, left) = sizes[0] // 2, (size // 2 for size in sizes[1:])
            inside = centre(padded._replace(alpha=None), (left, sizes[2] - 1 - left, top, sizes[1] - 1 - top), "valid")
            return padded._replace(node=build.pick(inside.node, axis, front, front + padded.shape[axis] - sizes[0] + 1))

        return self.slid(image, sizes, middle)


def _extreme(padded: Image, axis: int, footprint: Array, op: str, skips: bool = False) -> Image:
    """Gives the min or max under the footprint, whose depth goes along `axis`. If it `skips`, NaN is left out."""
    if skips and skipping.may_have_nan(padded):
        chosen = deep_extreme(keys.keys(padded.node, nan_first=op == "max"), footprint, axis, op)
        return padded.following(keys.values_like(chosen, padded.node))
    return padded.following(deep_extreme(padded.node, footprint, axis, op))


def _morphed(image: Image, ops: tuple[str, ...], footprint: Array, around: _Surroundings, nan: Nan) -> Image:
    """Erodes for each "min" of `ops` and dilates for each "max", in turn."""
    if around.border != "valid" and footprint.all():
        # With any border, a rectangle that reaches across the image from every pixel finds no new value further out.
        _, rows, columns = footprint.shape
        footprint = footprint[:, : min(rows, 2 * image.shape.height + 1), : min(columns, 2 * image.shape.width + 1)]
    for op in ops:
        # A dilation mirrors its window, so that it undoes an erosion.
        own = np.flip(footprint) if op == "max" else footprint
        choose = functools.partial(_extreme, footprint=own, op=op, skips=nan == "skip")
        image = around.slid(image, footprint.shape, choose, is_mirrored=op == "max")
    return image


def _ranked(padded: Image, axis: int, footprint: Array, percent: float, skips: bool) -> Image:
    """Gives a percentile of the values under the footprint. If it `skips`, NaN is left out."""
    count, node = int(footprint.sum()), padded.node
    rank = min(int(count * percent / 100), count - 1)
    if skips and skipping.may_have_nan(padded):
        counts = np.arange(count + 1)
        upper = skipping.ranked(padded, footprint, (counts * percent / 100).astype(int), axis)
        if percent != 50 or count % 2 == 0 or padded.content in (Content.MASK, Content.CLASSES):
            return upper
        return (skipping.ranked(padded, footprint, (counts - 1) // 2, axis) + upper) / 2
    if rank in (0, count - 1):
        return _extreme(padded, axis, footprint, "max" if rank else "min")
    if len(footprint) == 1:
        return padded.following(Rank.of(node, footprint[0], rank))
    ordered = keys.keys(node)
    chosen = DeepRank.of(ordered, footprint, axis, rank)
    if not node.range.finite:
        greatest = deep_extreme(ordered, footprint, axis, "max")
        chosen = keys.where(keys.is_nan(greatest), greatest, chosen)
    return padded.following(keys.values_like(chosen, node))


def _kept_by_median(given: Given) -> Keeps:
    return Keeps.AS_CHOICE & ~Keeps.VALUES if given["nan"] == "skip" else Keeps.AS_CHOICE


@stage("--window 5", keeps=_kept_by_median, gives=lambda image, given: image.content if image.has_classes else None)
def median(
    image: Image,
    *,
    window: WindowSize = None,
    disk: Disk = None,
    ball: Ball = None,
    footprint: Footprint = None,
    percentile: Annotated[float, "Take the value with this percentage of the window below it."] = 50,
    outliers: Annotated[float | None, "Replace only pixels that are further than this from that value."] = None,
    along: DeepAlong = None,
    border: Border = "replicate",
    value: Fill = 0,
    nan: Nan = None,
) -> Image:
    """Take the median of a window, or another percentile; or mend hot pixels.

    Of an even count it takes the upper middle value. A window with NaN gives NaN, but --outliers then keeps the pixel.
    With --nan skip, a median of an odd window is NumPy's nanmedian. --window 1x1x5 is a median over time.
    """
    if not 0 <= percentile <= 100:
        raise UsageError(f"--percentile must be from 0 to 100, not {percentile}")
    if outliers is not None and outliers < 0:
        raise UsageError(f"--outliers is a distance, so it must be 0 or more, not {outliers}")
    shape, around = footprint_of(window, disk, ball, footprint, extreme=False), _Surroundings(border, value, along)
    choose = functools.partial(_ranked, footprint=shape, percent=percentile, skips=nan == "skip")
    chosen = around.slid(image, shape.shape, choose)
    if outliers is None:
        return chosen
    own = around.centre(image, shape.shape)
    return chosen.where(abs(own - chosen).above(outliers), own)


def _declare(name: str, ops: tuple[str, ...], example: str, text: str) -> None:
    """Declares a stage that erodes and dilates as `ops` says, with `text` as its help."""

    def morph(
        image: Image,
        *,
        window: WindowSize = None,
        disk: Disk = None,
        ball: Ball = None,
        footprint: Footprint = None,
        along: DeepAlong = None,
        border: Border = "replicate",
        value: Fill = 0,
        nan: Nan = None,
    ) -> Image:
        shape = footprint_of(window, disk, ball, footprint, extreme=True)
        return _morphed(image, ops, shape, _Surroundings(border, value, along), nan)

    morph.__name__, morph.__doc__ = name, text
    stage(example, keeps=Keeps.AS_CHOICE)(morph)


_declare("erode", ("min",), "--disk 2", "Take the least value of a window, which shrinks what is bright.")
_declare("dilate", ("max",), "--window 7", "Take the greatest value of a mirrored window: bright parts grow.")
_declare("open", ("min", "max"), "--disk 3", "Erode and then dilate, which removes bright specks.")
_declare("close", ("max", "min"), "--disk 3", "Dilate and then erode, which fills dark gaps.")


@stage("--disk 15", keeps=Keeps.AS_FILTER | Keeps.UNIT)
def tophat(
    image: Image,
    *,
    window: WindowSize = None,
    disk: Disk = None,
    ball: Ball = None,
    footprint: Footprint = None,
    black: Annotated[bool, "Keep dark details instead: the closing less the image."] = False,
    along: DeepAlong = None,
    border: Border = "replicate",
    value: Fill = 0,
    nan: Nan = None,
) -> Image:
    """Keep bright details that are smaller than the window: the image less its opening."""
    shape, around = footprint_of(window, disk, ball, footprint, extreme=True), _Surroundings(border, value, along)
    ground = _morphed(image, ("max", "min") if black else ("min", "max"), shape, around, nan)
    own = around.centre(image, tuple(2 * size - 1 for size in shape.shape))
    return ground - own if black else own - ground
