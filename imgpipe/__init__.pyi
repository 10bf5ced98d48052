# Made by `make docs` from the declarations in the source.
from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

from numpy.typing import ArrayLike, DTypeLike

from imgpipe.api import Pipeline as Pipeline
from imgpipe.errors import DeviceError as DeviceError
from imgpipe.errors import ImgpipeError as ImgpipeError

__version__: str

def abs(
    image: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Take the absolute value."""

def add(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Add a number, a matrix or another image."""

def blur(
    image: Any,
    *,
    sigma: float = ...,
    radius: int | None = ...,
    border: str = ...,
    value: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Blur with a Gaussian."""

def clamp(
    image: Any,
    *,
    to: DTypeLike = ...,
    min: float | None = ...,
    max: float | None = ...,
    round: Literal["nearest", "half-up", "trunc", "floor"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Round, saturate and set the type."""

def conv(
    image: Any,
    kernel: ArrayLike | PathLike[str],
    *,
    border: str = ...,
    value: float = ...,
    anchor: int | tuple[int, int] | str | None = ...,
    flip: bool = ...,
    divisor: float = ...,
    normalize: bool = ...,
    bias: ArrayLike = ...,
    stride: int | tuple[int, int] | str = ...,
    dilation: int | tuple[int, int] | str = ...,
    kernel_layout: Literal["kcrs", "krsc"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Cross-correlate with any 2-D kernel, a bank of them, or a network layer."""

def conv1d(
    image: Any,
    kernel: ArrayLike | PathLike[str],
    *,
    axis: Literal["x", "y", "both"] = ...,
    border: str = ...,
    value: float = ...,
    anchor: int | None = ...,
    flip: bool = ...,
    divisor: float = ...,
    normalize: bool = ...,
    bias: ArrayLike = ...,
    stride: int = ...,
    dilation: int = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Cross-correlate with one row of taps, of any length."""

def crop(
    image: Any,
    widths: Sequence[int],
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Remove columns and rows on the left, right, top and bottom."""

def cumsum(
    image: Any,
    *,
    axis: Literal["x", "y", "both"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Take running sums; along both axes, the integral image."""

def div(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Divide by a number, a matrix or another image."""

def dot(
    image: Any,
    with_: Any,
    *,
    axis: Literal["x", "y", "both"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Multiply by an operand and add up, as sum does."""

def gray(
    image: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Turn RGB into grey by BT.601: 0.299 R + 0.587 G + 0.114 B."""

def laplacian(
    image: Any,
    *,
    border: str = ...,
    value: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Apply the four-neighbour Laplacian, 0,1,0;1,-4,1;0,1,0."""

def mul(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Multiply by a number, a matrix or another image."""

def normalize(
    image: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Stretch each frame's range to 0..255, and set the type to uint8."""

def pad(
    image: Any,
    widths: Sequence[int],
    *,
    mode: str = ...,
    value: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Add columns and rows on the left, right, top and bottom."""

def pool(
    image: Any,
    *,
    window: int | tuple[int, int] | str,
    op: Literal["mean", "sum"] = ...,
    stride: int | tuple[int, int] | str = ...,
    anchor: int | tuple[int, int] | str | None = ...,
    border: str = ...,
    value: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Take the mean or sum of a window: a box filter, a running sum, or binning."""

def sharpen(
    image: Any,
    *,
    sigma: float = ...,
    amount: float = ...,
    radius: int | None = ...,
    border: str = ...,
    value: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Sharpen with an unsharp mask: image + amount x (image - blur)."""

def sobel(
    image: Any,
    *,
    axis: Literal["x", "y", "both"] = ...,
    magnitude: bool = ...,
    norm: Literal["l2", "l1"] = ...,
    operator: Literal["sobel", "scharr", "prewitt"] = ...,
    flip: bool = ...,
    border: str = ...,
    value: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Find the X and Y gradients, or their magnitude."""

def sub(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Subtract a number, a matrix or another image."""

def sum(
    image: Any,
    *,
    axis: Literal["x", "y", "both"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Add up each channel of each frame, or its rows or columns."""

def threshold(
    image: Any,
    *,
    level: float | None = ...,
    high: float | None = ...,
    invert: bool = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
) -> Any:
    """Turn values above a level into white, and all others (NaN too) into 0."""
