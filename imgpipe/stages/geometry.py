"""Stages that copy bits and change the size."""

from typing import Annotated

from imgpipe.errors import UsageError
from imgpipe.stages import kinds
from imgpipe.stages.declare import Effective, stage
from imgpipe.stages.filtering import extend
from imgpipe.stages.image import Image

Widths = Annotated[tuple[int, int, int, int], kinds.WIDTHS, "Left, right, top, bottom."]
_FOR_CONSTANT = Effective(lambda given: given["mode"] == "constant", "without --mode constant")


@stage("--mode replicate 2 2 2 2", alpha="filter", copies_bits=True)
def pad(
    image: Image,
    widths: Widths,
    *,
    mode: Annotated[str, kinds.PAD_MODE, "How the new pixels are filled."] = "replicate",
    value: Annotated[float, kinds.FILL, _FOR_CONSTANT, "The fill of mode constant."] = 0,
) -> Image:
    """Add columns and rows on the left, right, top and bottom.

    The widths may be larger than the image.
    """
    return extend(image, widths, mode, value)


@stage("8 8 0 0", alpha="filter", copies_bits=True)
def crop(image: Image, widths: Widths) -> Image:
    """Remove columns and rows on the left, right, top and bottom."""
    left, right, top, bottom = widths
    if left + right >= image.shape.width or top + bottom >= image.shape.height:
        raise UsageError(f"nothing is left of {image.shape.width}x{image.shape.height}; remove less")
    return extend(image, (-left, -right, -top, -bottom), "replicate")
