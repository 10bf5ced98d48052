# Made by `make docs` from the declarations in the source.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from numpy.typing import ArrayLike, DTypeLike

from imgpipe.api import Pipeline as Pipeline
from imgpipe.messages.errors import DeviceError as DeviceError
from imgpipe.messages.errors import ImgpipeError as ImgpipeError

__version__: str

def abs(
    image: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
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
    memory: str | int | None = ...,
) -> Any:
    """Add a number, a matrix or another image."""

def align(
    image: Any,
    *,
    model: Literal["shift", "rigid", "affine"] = ...,
    reference: Any = ...,
    channel: int | None = ...,
    max_shift: float | None = ...,
    shifts: str | PathLike[str] | None = ...,
    method: Literal["nearest", "linear", "cubic", "lanczos"] = ...,
    along: Literal["z", "t"] | None = ...,
    lost: Literal["keep", "drop"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Move each frame onto a reference, to about a tenth of a pixel."""

def bayer(
    image: Any,
    *,
    pattern: Literal["rggb", "bggr", "grbg", "gbrg"],
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Split a Bayer mosaic into four channels of half the size. They are R, G beside R, G beside B, and B."""

def bilateral(
    image: Any,
    *,
    sigma: float = ...,
    range_sigma: float | None = ...,
    radius: int | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Smooth, but keep edges: neighbours count less the more they differ."""

def blur(
    image: Any,
    *,
    sigma: float = ...,
    radius: int | None = ...,
    sigma_z: float = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Blur with a Gaussian."""

def canny(
    image: Any,
    *,
    low: float,
    high: float,
    norm: Literal["l2", "l1"] = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Find thin, connected edges by Canny's method, as 255 on 0 in uint8."""

def clahe(
    image: Any,
    *,
    tiles: int | tuple[int, int] | str = ...,
    clip: float = ...,
    bins: int = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Even out local contrast, by contrast-limited adaptive histogram equalisation."""

def clamp(
    image: Any,
    *,
    to: DTypeLike | None = ...,
    min: float | None = ...,
    max: float | None = ...,
    round: Literal["nearest", "half-up", "trunc", "floor"] = ...,
    wrap: bool = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Round, saturate and set the type."""

def close(
    image: Any,
    *,
    window: int | Sequence[int] | str | None = ...,
    disk: int | None = ...,
    ball: int | None = ...,
    footprint: ArrayLike | PathLike[str] | None = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Dilate and then erode, which fills dark gaps."""

def conv(
    image: Any,
    kernel: ArrayLike | PathLike[str],
    *,
    border: str | None = ...,
    value: float | Sequence[float | str] | str = ...,
    anchor: int | tuple[int, int] | str | None = ...,
    flip: bool = ...,
    divisor: float = ...,
    normalize: bool = ...,
    bias: ArrayLike | PathLike[str] = ...,
    stride: int | tuple[int, int] | str = ...,
    dilation: int | tuple[int, int] | str = ...,
    kernel_layout: Literal["kcrs", "krsc", "zyx", "bank"] = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Cross-correlate with any 2-D kernel, a bank of them, or a network layer."""

def conv1d(
    image: Any,
    kernel: ArrayLike | PathLike[str],
    *,
    axis: Literal["x", "y", "both", "z"] = ...,
    along: Literal["z", "t"] | None = ...,
    border: str | None = ...,
    value: float | Sequence[float | str] | str = ...,
    anchor: int | None = ...,
    flip: bool = ...,
    divisor: float = ...,
    normalize: bool = ...,
    bias: ArrayLike | PathLike[str] = ...,
    stride: int = ...,
    dilation: int = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Cross-correlate with one row of taps, of any length."""

def crop(
    image: Any,
    widths: Sequence[int | str],
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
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
    memory: str | int | None = ...,
) -> Any:
    """Take running sums; along both axes, the integral image."""

def deconvolve(
    image: Any,
    psf: ArrayLike | PathLike[str] | None = ...,
    *,
    sigma: float | None = ...,
    sigma_z: float | None = ...,
    na: float | None = ...,
    wavelength: ArrayLike | None = ...,
    index: float | None = ...,
    spacing: ArrayLike | None = ...,
    save_psf: str | PathLike[str] | None = ...,
    iterations: int = ...,
    method: Literal["lucy", "fast"] = ...,
    background: float = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Undo a known blur, by Richardson and Lucy's method."""

def demosaic(
    image: Any,
    *,
    pattern: Literal["rggb", "bggr", "grbg", "gbrg"],
    method: Literal["malvar", "bilinear"] = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Turn a Bayer mosaic into RGB."""

def depth(
    image: Any,
    *,
    to: DTypeLike = ...,
    from_: DTypeLike | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Scale white to white: 16 bits to 8, say, or to floats from 0 to 1."""

def dilate(
    image: Any,
    *,
    window: int | Sequence[int] | str | None = ...,
    disk: int | None = ...,
    ball: int | None = ...,
    footprint: ArrayLike | PathLike[str] | None = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Take the greatest value of a mirrored window: bright parts grow."""

def distance(
    image: Any,
    *,
    spacing: ArrayLike | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Give each pixel its exact distance to the nearest zero, as float32. With no zero, that is infinite."""

def div(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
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
    memory: str | int | None = ...,
) -> Any:
    """Multiply by an operand and add up, as sum does."""

def erode(
    image: Any,
    *,
    window: int | Sequence[int] | str | None = ...,
    disk: int | None = ...,
    ball: int | None = ...,
    footprint: ArrayLike | PathLike[str] | None = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Take the least value of a window, which shrinks what is bright."""

def expr(
    image: Any,
    text: str | None = ...,
    *,
    file: str | PathLike[str] | None = ...,
    set: Mapping[str, Any] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Compute with Python's syntax, as in (r - g) / (r + g) or log(v - blur(v, sigma=9))."""

def extract(
    image: Any,
    box: Sequence[int | str] | None = ...,
    *,
    centre: int | Sequence[int | str] | str | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Cut out a box, given by its corner and size, or in the middle. Only that part is read."""

def fill(
    image: Any,
    *,
    max_area: int | None = ...,
    connectivity: Literal[4, 8, 6, 26] | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Fill holes, which are the basins that do not reach the border, to the level at which they would spill."""

def flip(
    image: Any,
    *,
    axis: Literal["x", "y", "both"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Mirror the image."""

def gamma(
    image: Any,
    *,
    power: float,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Apply a power curve: white x (value / white)^power."""

def gray(
    image: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Turn RGB into grey by BT.601: 0.299 R + 0.587 G + 0.114 B."""

def grow(
    image: Any,
    *,
    by: float,
    spacing: ArrayLike | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Give each pixel of the background the nearest label within a distance. The lower label wins a tie."""

def invert(
    image: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Make a negative: white - value."""

def label(
    image: Any,
    *,
    connectivity: Literal[4, 8, 6, 26] | None = ...,
    min_area: int | None = ...,
    max_area: int | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Number the connected nonzero pixels from 1, in the order of their first pixels, as uint32."""

def laplacian(
    image: Any,
    *,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Apply the four-neighbour Laplacian, 0,1,0;1,-4,1;0,1,0."""

def lut(
    image: Any,
    table: ArrayLike | PathLike[str],
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Replace each value with that entry of a table, counted from 0."""

def max(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Take the greater of each value and an operand. NaN in either gives NaN."""

def maxima(
    image: Any,
    *,
    height: float = ...,
    connectivity: Literal[4, 8, 6, 26] | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Mark the plateaus that have no higher neighbour with 255, as uint8."""

def median(
    image: Any,
    *,
    window: int | Sequence[int] | str | None = ...,
    disk: int | None = ...,
    ball: int | None = ...,
    footprint: ArrayLike | PathLike[str] | None = ...,
    percentile: float = ...,
    outliers: float | None = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Take the median of a window, or another percentile; or mend hot pixels."""

def min(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Take the lesser of each value and an operand. NaN in either gives NaN."""

def mix(
    image: Any,
    matrix: ArrayLike | PathLike[str],
    *,
    bias: ArrayLike = ...,
    divisor: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Mix channels by a matrix. That is a colour correction, or with '1;1;1' grey to RGB."""

def montage(
    image: Any,
    *,
    columns: int | None = ...,
    gap: int = ...,
    value: float | Sequence[float | str] | str | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Lay the frames out as one picture, row by row. With --stack, it puts files side by side."""

def mul(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Multiply by a number, a matrix or another image."""

def nlmeans(
    image: Any,
    *,
    strength: float | None = ...,
    patch: int = ...,
    search: int | Sequence[int] | str = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Remove noise by non-local means: average the pixels whose surroundings look alike."""

def normalize(
    image: Any,
    *,
    clip: float = ...,
    to: DTypeLike = ...,
    per: Literal["frame", "volume", "stack"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Stretch the range of values to 0..white of a type, which for floats is 1."""

def open(
    image: Any,
    *,
    window: int | Sequence[int] | str | None = ...,
    disk: int | None = ...,
    ball: int | None = ...,
    footprint: ArrayLike | PathLike[str] | None = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Erode and then dilate, which removes bright specks."""

def overlay(
    image: Any,
    with_: Any,
    *,
    at: Sequence[int | str] | str = ...,
    margin: int | Sequence[int | str] | str = ...,
    opacity: float = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Lay another picture over this one, by its alpha, as a watermark."""

def pad(
    image: Any,
    widths: Sequence[int | str] | None = ...,
    *,
    multiple: int | tuple[int, int] | str | None = ...,
    mode: str | None = ...,
    border: str | None = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Add columns and rows on the left, right, top and bottom."""

def pick(
    image: Any,
    *,
    where: str,
    in_: Any | None = ...,
    spacing: ArrayLike | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Keep the labels for which a condition is true, and number them anew from 1, in their order, as uint32."""

def pool(
    image: Any,
    *,
    window: int | Sequence[int] | str,
    op: Literal["mean", "sum", "max", "min"] = ...,
    stride: int | Sequence[int] | str = ...,
    along: Literal["z", "t"] | None = ...,
    anchor: int | tuple[int, int] | str | None = ...,
    border: str | None = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Take the mean, sum, max or min of a window: a box filter, binning, or a network's pooling."""

def project(
    image: Any,
    *,
    op: Literal["mean", "sum", "min", "max", "median", "std", "percentile", "clipped"] = ...,
    percentile: float | None = ...,
    sigma: float = ...,
    along: Literal["z", "t"] | None = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Make one frame of all frames."""

def reconstruct(
    image: Any,
    *,
    seed: Any,
    erode: bool = ...,
    connectivity: Literal[4, 8, 6, 26] | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Grow a seed under the image until it is stable, as scikit-image's reconstruction does."""

def resize(
    image: Any,
    size: int | Sequence[int | None] | str,
    *,
    method: Literal["nearest", "area", "linear", "cubic", "lanczos"] = ...,
    fit: Literal["inside", "cover", "pad", "short", "long"] | None = ...,
    value: float | Sequence[float | str] | str | None = ...,
    shrink_only: bool = ...,
    along: Literal["z", "t"] | None = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Change the size, with pixel centres aligned and no aliasing."""

def rgb(
    image: Any,
    *,
    background: ArrayLike | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Make three channels of any picture: grey is repeated, and alpha is flattened onto a background."""

def rotate(
    image: Any,
    angle: float,
    *,
    keep_size: bool = ...,
    method: Literal["nearest", "linear", "cubic", "lanczos"] = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Turn the image about its centre. Quarter turns copy its pixels."""

def select(
    image: Any,
    *,
    channel: int | slice | Sequence[int | slice] | str | None = ...,
    frame: int | slice | Sequence[int | slice] | str | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Keep some channels or frames, in any order."""

def separate(
    image: Any,
    *,
    height: float = ...,
    min_area: int | None = ...,
    max_area: int | None = ...,
    spacing: ArrayLike | None = ...,
    connectivity: Literal[4, 8, 6, 26] | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Label a mask's objects as uint32, and part those that touch."""

def sharpen(
    image: Any,
    *,
    sigma: float = ...,
    amount: float = ...,
    radius: int | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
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
    border: str | None = ...,
    value: float | Sequence[float | str] | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Find the X and Y gradients, or their magnitude."""

def stats(
    image: Any,
    *,
    percentile: ArrayLike | None = ...,
    histogram: int | None = ...,
    by: Any | None = ...,
    shape: bool = ...,
    spacing: ArrayLike | None = ...,
    per: Literal["frame", "stack"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Print the count, least, greatest, mean and standard deviation of each frame and channel, as CSV."""

def sub(
    image: Any,
    with_: Any,
    *,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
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
    memory: str | int | None = ...,
) -> Any:
    """Add up each channel of each frame, or its rows or columns."""

def threshold(
    image: Any,
    *,
    level: float | str | None = ...,
    high: float | None = ...,
    invert: bool = ...,
    window: int | tuple[int, int] | str | None = ...,
    margin: float = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    per: Literal["frame", "volume", "stack"] = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Turn values above a level into white, and all others (NaN too) into 0."""

def tiles(
    image: Any,
    size: int | Sequence[int | str] | str,
    *,
    overlap: int | Sequence[int | str] | str = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Cut a picture into frames of one size, row by row."""

def tophat(
    image: Any,
    *,
    window: int | Sequence[int] | str | None = ...,
    disk: int | None = ...,
    ball: int | None = ...,
    footprint: ArrayLike | PathLike[str] | None = ...,
    black: bool = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str = ...,
    nan: Literal["spread", "skip"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Keep bright details that are smaller than the window: the image less its opening."""

def transpose(
    image: Any,
    *,
    axes: Literal["xy", "xz", "yz"] = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Swap rows and columns, or reslice a volume."""

def trim(
    image: Any,
    *,
    tolerance: float | str = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Crop the margins that have the colour of the top left corner."""

def undistort(
    image: Any,
    *,
    camera: ArrayLike,
    distortion: ArrayLike,
    method: Literal["nearest", "linear", "cubic", "lanczos"] = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Undo a lens's distortion, by OpenCV's model. The camera stays the same."""

def warp(
    image: Any,
    matrix: ArrayLike | PathLike[str] | None = ...,
    *,
    inverse: bool = ...,
    map: Any | None = ...,
    table: str | PathLike[str] | None = ...,
    out_size: int | Sequence[int] | str | None = ...,
    method: Literal["nearest", "linear", "cubic", "lanczos"] = ...,
    along: Literal["z", "t"] | None = ...,
    border: str = ...,
    value: float | Sequence[float | str] | str | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Move pixels by a matrix, a map or align's table, in a plane or a volume."""

def watershed(
    image: Any,
    *,
    seeds: Any,
    mask: Any | None = ...,
    connectivity: Literal[4, 8, 6, 26] | None = ...,
    along: Literal["z", "t"] | None = ...,
    alpha: Literal["keep", "premultiply", "filter", "drop"] | None = ...,
    layout: str | None = ...,
    out: Any = ...,
    device: str | None = ...,
    out_dtype: DTypeLike | None = ...,
    memory: str | int | None = ...,
) -> Any:
    """Flood the image from the seeds, lowest first, and give each pixel the label that reaches it."""
