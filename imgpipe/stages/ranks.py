"""Stages that choose among the values of a window."""

from fractions import Fraction
from typing import Annotated

import numpy as np

from imgpipe.errors import UsageError
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import Array
from imgpipe.stages import skipping
from imgpipe.stages.common import Border, Fill, Nan
from imgpipe.stages.declare import stage
from imgpipe.stages.filtering import bordered, centre
from imgpipe.stages.footprints import Disk, Footprint, WindowSize, extreme, footprint_of
from imgpipe.stages.image import Image
from imgpipe.stages.kinds import Fills

FAMILY = "Ranks and morphology"


def _widths(footprint: Array) -> tuple[int, int, int, int]:
    rows, columns = footprint.shape
    return columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2


def _morphed(image: Image, ops: tuple[str, ...], footprint: Array, border: str, value: Fills) -> Image:
    for op in ops:
        left, right, top, bottom = _widths(footprint)
        # A dilation mirrors its window, so that it undoes an erosion.
        shape, widths = (
            (footprint, (left, right, top, bottom))
            if op == "min"
            else (footprint[::-1, ::-1], (right, left, bottom, top))
        )
        padded = bordered(image, widths, border, value)
        image = padded.following(extreme(padded.node, shape, op))
    return image


@stage("--window 5", keeps=lambda given: Keeps.AS_CHOICE & ~Keeps.VALUES if given["nan"] == "skip" else Keeps.AS_CHOICE)
def median(
    image: Image,
    *,
    window: WindowSize = None,
    disk: Disk = None,
    footprint: Footprint = None,
    percentile: Annotated[float, "Take the value with this percentage of the window below it."] = 50,
    outliers: Annotated[float | None, "Replace only pixels that are further than this from that value."] = None,
    border: Border = "replicate",
    value: Fill = 0,
    nan: Nan = "spread",
) -> Image:
    """Take the median of a window, or another percentile; or mend hot pixels.

    Of an even count it takes the upper middle value. A window with NaN gives NaN, but --outliers then keeps the pixel.
    With --nan skip, a median of an odd window is NumPy's nanmedian.
    """
    if not 0 <= percentile <= 100:
        raise UsageError(f"--percentile must be from 0 to 100, not {percentile}")
    if outliers is not None and outliers < 0:
        raise UsageError(f"--outliers is a distance, so it must be 0 or more, not {outliers}")
    shape = footprint_of(window, disk, footprint, extreme=False)
    count, padded = int(shape.sum()), bordered(image, _widths(shape), border, value)
    rank = min(int(count * percentile / 100), count - 1)
    if nan == "skip" and skipping.may_have_nan(padded):
        chosen = _of_present(padded, shape, percentile)
    elif rank in (0, count - 1):
        chosen = padded.following(extreme(padded.node, shape, "max" if rank else "min"))
    else:
        chosen = padded.following(Rank.of(padded.node, shape, rank))
    if outliers is None:
        return chosen
    own = centre(image, _widths(shape), border)
    return chosen.where(abs(own - chosen).above(outliers), own)


def _of_present(padded: Image, footprint: Array, percent: float) -> Image:
    counts = np.arange(footprint.sum() + 1)
    if percent == 50 and counts[-1] % 2:
        return skipping.percentile(padded, footprint, Fraction(1, 2), skips=True)
    return skipping.ranked(padded, footprint, (counts * percent / 100).astype(int))


def _declare(name: str, ops: tuple[str, ...], example: str, text: str) -> None:
    def build(
        image: Image,
        *,
        window: WindowSize = None,
        disk: Disk = None,
        footprint: Footprint = None,
        border: Border = "replicate",
        value: Fill = 0,
    ) -> Image:
        return _morphed(image, ops, footprint_of(window, disk, footprint, extreme=True), border, value)

    build.__name__, build.__doc__ = name, text
    stage(example, keeps=Keeps.AS_CHOICE)(build)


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
    footprint: Footprint = None,
    black: Annotated[bool, "Keep dark details instead: the closing less the image."] = False,
    border: Border = "replicate",
    value: Fill = 0,
) -> Image:
    """Keep bright details that are smaller than the window: the image less its opening."""
    shape = footprint_of(window, disk, footprint, extreme=True)
    ground = _morphed(image, ("max", "min") if black else ("min", "max"), shape, border, value)
    rows, columns = shape.shape
    own = centre(image, (columns - 1, columns - 1, rows - 1, rows - 1), border)
    return ground - own if black else own - ground
