"""Stages that move pixels."""

import math
from fractions import Fraction
from typing import Annotated, Literal

from imgpipe import limits
from imgpipe.errors import UsageError
from imgpipe.graph import build
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.resampling import GAIN, Resample
from imgpipe.graph.types import X, Y
from imgpipe.stages import kinds, skipping
from imgpipe.stages.common import Nan
from imgpipe.stages.declare import Effective, Given, stage
from imgpipe.stages.filtering import extend, with_room
from imgpipe.stages.image import Image
from imgpipe.stages.kinds import Fills
from imgpipe.stages.smoothing import pool

FAMILY = "Geometry"

Widths = Annotated[tuple[int, int, int, int], kinds.WIDTHS, "Left, right, top, bottom."]
_FOR_CONSTANT = Effective(lambda given: given["mode"] == "constant", "without --mode constant")


@stage("--mode replicate 2 2 2 2", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def pad(
    image: Image,
    widths: Widths,
    *,
    mode: Annotated[str, kinds.PAD_MODE, "How the new pixels are filled."] = "replicate",
    value: Annotated[
        Fills, kinds.FILL, _FOR_CONSTANT, "The fill of mode constant: one number, or one for each channel."
    ] = 0,
) -> Image:
    """Add columns and rows on the left, right, top and bottom.

    The widths may be larger than the image.
    """
    return extend(image, widths, mode, value).placed(left=-widths[0], top=-widths[2])


@stage("8 8 0 0", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def crop(image: Image, widths: Widths) -> Image:
    """Remove columns and rows on the left, right, top and bottom."""
    left, right, top, bottom = widths
    if left + right >= image.shape.width or top + bottom >= image.shape.height:
        raise UsageError(f"nothing is left of {image.shape.width}x{image.shape.height}; remove less")
    return extend(image, (-left, -right, -top, -bottom), "replicate").placed(left=left, top=top)


@stage("10 5 16 12", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def extract(image: Image, box: Annotated[tuple[int, int, int, int], kinds.BOX, "Left, top, width, height."]) -> Image:
    """Cut out a box, given by its corner and size. Only that part is read."""
    (x, y, width, height), shape = box, image.shape
    if x + width > shape.width or y + height > shape.height:
        raise UsageError(
            f"the box ends at {x + width},{y + height}, outside {shape.width}x{shape.height}; give X Y W H, from 0"
        )
    return crop(image, (x, shape.width - x - width, y, shape.height - y - height))


@stage("--axis y", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def flip(
    image: Image, *, axis: Annotated[Literal["x", "y", "both"], "Swap left and right (x), or top and bottom."] = "x"
) -> Image:
    """Mirror the image."""
    height, width = image.shape[Y:]
    if axis != "y":
        image = image.moved(lambda node: build.pick(node, X, width - 1, -1, -1)).placed(across=-1, left=width)
    if axis != "x":
        image = image.moved(lambda node: build.pick(node, Y, height - 1, -1, -1)).placed(down=-1, top=height)
    return image


@stage(alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def transpose(image: Image) -> Image:
    """Swap rows and columns."""
    return image.moved(lambda node: build.swap(node, Y, X))._replace(placement=image.placement.then(0, 1, 0, 1, 0, 0))


@stage("90", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def rotate(image: Image, angle: Annotated[int, kinds.ANGLE, "Degrees, clockwise."]) -> Image:
    """Turn the image by quarters."""
    return flip(image, axis="both") if angle == 180 else flip(transpose(image), axis="x" if angle == 90 else "y")


_FOR_BOXES = Effective(lambda given: all(given["size"][:2]), "without both a width and a height")
_FOR_PADDING = Effective(lambda given: given["fit"] == "pad", "without --fit pad")


def _kept_by_resize(given: Given) -> Keeps:
    return Keeps.AS_AVERAGE | Keeps.VALUES if given["method"] == "nearest" else Keeps.AS_AVERAGE


@stage("50%", alpha="premultiply", averages=lambda given: given["method"] != "nearest" or None, keeps=_kept_by_resize)
def resize(
    image: Image,
    size: Annotated[kinds.NewSize, kinds.NEW_SIZE, "Width and height, one of them, or a percentage."],
    *,
    method: Annotated[Literal["nearest", "area", "linear", "cubic", "lanczos"], "How pixels are weighed."] = "cubic",
    fit: Annotated[
        Literal["inside", "cover", "pad"] | None,
        _FOR_BOXES,
        "Keep the proportions: within WxH; filling it, and cropped; or within it, and centred on --value.",
    ] = None,
    value: Annotated[Fills, kinds.FILL, _FOR_PADDING, "What lies round it: one number, or one for each channel."] = 0,
    shrink_only: Annotated[bool, "Never enlarge."] = False,
    nan: Nan = "spread",
) -> Image:
    """Change the size, with pixel centres aligned and no aliasing.

    It weighs as Pillow does on floats; area averages what each new pixel covers, and nearest copies. NaN reaches the
    pixels that weigh it.
    """
    width, height = _scaled_size(image, size, fit, shrink_only)
    if max(width, height, *image.shape[Y:]) > limits.RESIZED_SIDE:
        raise UsageError(f"{image.shape} to {width}x{height} is past the limit of 2^24 a side; check the size")
    colours = image._replace(alpha=None)
    if nan == "skip" and method != "nearest" and skipping.may_have_nan(image):
        resized = skipping.weighed(lambda pixels, fill: _resampled(pixels, width, height, method), colours)
    else:
        resized = _resampled(colours, width, height, method)
    resized = resized._replace(alpha=image.alpha and _resampled(image.alpha, width, height, method))
    if fit not in ("cover", "pad") or not all(size[:2]):
        return resized
    if fit == "pad":
        left, top = (size.width - width) // 2, (size.height - height) // 2
        return pad(
            resized, (left, size.width - width - left, top, size.height - height - top), mode="constant", value=value
        )
    kept = min(size.width, width), min(size.height, height)
    return extract(resized, ((width - kept[0]) // 2, (height - kept[1]) // 2, *kept))


def _scaled_size(image: Image, size: kinds.NewSize, fit: str | None, shrink_only: bool) -> tuple[int, int]:
    old = image.shape.width, image.shape.height
    factors = [Fraction(new, own) for new, own in zip(size[:2], old, strict=True) if new]
    if len(factors) == 2 and fit is None:
        return (min(size.width, old[0]), min(size.height, old[1])) if shrink_only else (size.width, size.height)
    factor = (max if fit == "cover" else min)(factors, default=Fraction(str(size.percent)) / 100)
    factor = min(factor, Fraction(1)) if shrink_only else factor
    width, height = (max(math.floor(own * factor + Fraction(1, 2)), 1) for own in old)
    return width, height


def _resampled(image: Image, width: int, height: int, method: str) -> Image:
    across, spare_columns = divmod(image.shape.width, width)
    down, spare_rows = divmod(image.shape.height, height)
    if (height, width) == image.shape[Y:]:
        return image
    if method == "area" and not spare_columns and not spare_rows:
        return pool(image, window=(across, down), stride=(across, down))
    image, factor = (image, 1) if method == "nearest" else with_room(image, GAIN**2)
    resized = image.following(Resample.of(image.node, method, height, width, image.precision, factor))
    return resized.placed(image.shape.width / width, image.shape.height / height)
