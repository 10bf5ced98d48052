"""Declares the options that several stages share."""

from typing import Annotated, Literal

from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import Effective
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills

Axis = Annotated[Literal["x", "y", "both"], "Along rows (x), along columns (y), or both."]
OUTSIDE = "What lies outside: constant, replicate, reflect, symmetric, wrap or valid."
Border = Annotated[str, kinds.BORDER, OUTSIDE]
FOR_CONSTANT = Effective(
    lambda given: given["border"] == "constant", "without --border constant", ("border", "constant")
)
FILLS = "one number, one for each channel, a percentage of white, or a colour such as white or '#ff8800'."
UNKNOWN_OUTSIDE = "Default: missing on maps, sky images and data with missing pixels; otherwise 0."
Fill = Annotated[
    Fills,
    kinds.FILL,
    FOR_CONSTANT,
    f"The fill of border constant, which it implies: {FILLS}",
]
Nan = Annotated[
    Literal["spread", "skip"] | None,
    "skip leaves NaN and missing pixels out, and fills their holes. Default: skip those that are marked as missing, "
    "and keep the holes; spread other NaN.",
]
Stride = Annotated[tuple[int, int], kinds.STEPS, "Keep every n-th column and row, from the first."]
Operand = Annotated[
    Image, kinds.OPERAND, "A number, an inline matrix, a file or a (branch). Axes of length 1 broadcast."
]
