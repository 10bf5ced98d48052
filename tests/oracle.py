"""What the stages should give, from SciPy and NumPy alone. Arrays are (..., H, W), and steps are (x, y)."""

from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

NUMPY_MODES = {
    "constant": "constant",
    "replicate": "edge",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "wrap": "wrap",
}
SCIPY_MODES = {
    "constant": "constant",
    "replicate": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "wrap",
}
BORDERS = [*NUMPY_MODES, "valid"]
ROUNDINGS = {"nearest": round, "half-up": lambda q: (q + Fraction(1, 2)) // 1, "trunc": int, "floor": lambda q: q // 1}
SOBEL = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])


def pixels(shape, dtype, seed=0, wild=False):
    """`wild` ones include the ends of an integer type, or NaN and infinities."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        values, specials = random.uniform(-100, 100, shape).astype(dtype), [np.nan, np.inf, -np.inf]
    else:
        specials = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        values = random.integers(*specials, shape, dtype, endpoint=True)
    for special in specials if wild else ():
        start = random.integers(values.size)
        values.flat[start : start + (1 if dtype.kind == "f" else 1 + values.size // 4)] = special
    return values


def pad(image, widths, mode, value=0):
    left, right, top, bottom = widths
    fill = {"constant_values": value} if mode == "constant" else {}
    return np.pad(image, [(0, 0)] * (image.ndim - 2) + [(top, bottom), (left, right)], NUMPY_MODES[mode], **fill)


def correlate(image, taps, border="constant", value=0, anchor=None, stride=(1, 1), dilation=(1, 1)):
    """In float64, or with Python's integers if the image holds those."""
    taps = np.atleast_2d(taps)
    rows, columns = taps.shape
    x, y = anchor or (columns // 2, rows // 2)
    image = image if image.dtype == object else image.astype(np.float64)
    spread = np.zeros(((rows - 1) * dilation[1] + 1, (columns - 1) * dilation[0] + 1), image.dtype)
    spread[:: dilation[1], :: dilation[0]] = taps.astype(image.dtype)
    if border != "valid":
        widths = x * dilation[0], (columns - 1 - x) * dilation[0], y * dilation[1], (rows - 1 - y) * dilation[1]
        image = pad(image, widths, border, value)
    if image.dtype == object:
        sums = (sliding_window_view(np.frompyfunc(int, 1, 1)(image), spread.shape, (-2, -1)) * spread).sum((-2, -1))
        return sums[..., :: stride[1], :: stride[0]]
    planes = [signal.correlate2d(plane, spread, "valid") for plane in image.reshape(-1, *image.shape[-2:])]
    return np.reshape(planes, (*image.shape[:-2], *planes[0].shape))[..., :: stride[1], :: stride[0]]


def gaussian(sigma):
    offsets = np.arange(-int(3 * sigma + 0.5), int(3 * sigma + 0.5) + 1)
    row = np.exp(-(offsets**2) / (2 * sigma**2))
    return np.outer(row, row) / row.sum() ** 2


def saturate(values, dtype):
    if np.dtype(dtype).kind == "f":
        return np.where(np.isinf(values), values, values.clip(np.finfo(dtype).min, np.finfo(dtype).max)).astype(dtype)
    return np.nan_to_num(np.rint(values)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def divide_exactly(sums, divisor, rounding, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rounded = [min(max(ROUNDINGS[rounding](Fraction(int(each), divisor)), low), high) for each in sums.ravel()]
    return np.array(rounded, dtype).reshape(sums.shape)


def assert_within(result, exact, error):
    """`result` is `exact`, give or take `error`, rounded and saturated to its type."""
    assert result.shape == exact.shape
    low, high = (saturate(exact + sign * error, result.dtype) for sign in (-1, 1))
    wrong = np.argwhere(~((low <= result) & (result <= high) | np.isnan(result) & np.isnan(exact)))
    assert not len(wrong), f"{len(wrong)} wrong, first at {wrong[0]}: {result[*wrong[0]]} for {exact[*wrong[0]]}"


def bound(image, taps):
    """The documented error of a filter."""
    return (1e-12 if image.dtype == np.float64 else 1e-5) * np.abs(taps).sum() * np.abs(image.astype(np.float64)).max()


def disk(radius):
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    return x * x + y * y <= radius * radius


def ranked(image, footprint, rank, border="replicate", value=0, mirrored=False):
    """By sorting each window, in the image's own type."""
    (rows, columns), footprint = footprint.shape, footprint[::-1, ::-1] if mirrored else footprint
    sides = [(size // 2, (size - 1) // 2)[:: -1 if mirrored else 1] for size in (columns, rows)]
    padded = image if border == "valid" else pad(image, (*sides[0], *sides[1]), border, value)
    ordered = np.sort(sliding_window_view(padded, footprint.shape, (-2, -1))[..., footprint])
    return np.where(ordered[..., -1] != ordered[..., -1], ordered[..., -1], ordered[..., rank])


def resized(image, width, height, method):
    """By Pillow on floats, or for area by OpenCV."""
    import cv2
    from PIL import Image

    def one(plane):
        if method == "area":
            return cv2.resize(plane.astype(float), (width, height), interpolation=cv2.INTER_AREA)
        way = {"linear": "bilinear", "cubic": "bicubic"}.get(method, method).upper()
        return np.asarray(Image.fromarray(plane.astype("float32")).resize((width, height), Image.Resampling[way]))

    planes = [one(plane) for plane in image.reshape(-1, *image.shape[-2:])]
    return np.reshape(planes, (*image.shape[:-2], height, width)).astype(float)


def in_layout(planar, layout):
    return np.ascontiguousarray(np.moveaxis(planar, -3, -1)) if layout.endswith("c") else planar


def deconvolved(image, psf, iterations=20, method="lucy", background=0):
    """Richardson-Lucy, as docs/arithmetic.md defines it."""
    psf, image = psf / psf.sum(dtype=float), image.astype(float)
    seen = np.isfinite(image)
    light = np.where(seen, np.maximum(image - background, 0), 0)

    def spread(values):
        return signal.fftconvolve(values, np.flip(psf), "full")

    share = spread(seen.astype(float))
    estimate = previous = np.full(share.shape, light[seen].mean())
    for step in range(iterations):
        momentum = max(0, (step - 1) / (step + 2)) if method == "fast" else 0
        start = np.maximum(estimate + momentum * (estimate - previous), 1e-14 * light.max())
        blurred = np.maximum(signal.fftconvolve(start, psf, "valid"), 1e-14 * light.max())
        factors = np.where(share > 0.01, spread(light / blurred) / np.maximum(share, 0.01), 1)
        previous, estimate = estimate, start * factors
    over = tuple(
        slice((size - 1) // 2, (size - 1) // 2 + length) for size, length in zip(psf.shape, image.shape, strict=True)
    )
    return np.where(seen, estimate[over], image)
