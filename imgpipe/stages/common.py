"""Options that several stages share."""

from typing import Annotated, Literal

from imgpipe.stages import kinds
from imgpipe.stages.image import Image

Axis = Annotated[Literal["x", "y", "both"], "Along rows (x), along columns (y), or both."]
Border = Annotated[str, kinds.BORDER, "What lies outside: constant, replicate, reflect, symmetric, wrap or valid."]
Fill = Annotated[float, kinds.FILL, "The fill of border constant."]
Stride = Annotated[tuple[int, int], kinds.STEPS, "Keep every n-th column and row, from the first."]
Operand = Annotated[Image, kinds.OPERAND, "A number, an inline matrix or a file. Axes of length 1 broadcast."]
