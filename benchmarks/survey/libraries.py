"""Says how each peer does each stage. peers.py has the rules. A library that is not installed raises ImportError."""

from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.survey.peers import needs, takes
from imgpipe.machine.tasks import core_count
from tests import oracle

LUMA = (0.299, 0.587, 0.114)


def _footprint(window: tuple[int, ...] | None, disk: int | None) -> np.ndarray:
    return (oracle.disk(disk) if disk else np.ones((window or (3, 3))[::-1])).astype(np.uint8)


def _taps(sigma: float) -> int:
    return 2 * round(3 * sigma) + 1


def _white(dtype: np.dtype) -> float:
    return 1.0 if dtype.kind == "f" else np.iinfo(dtype).max


def _morphology(operation: str) -> Any:
    """Makes the method for one operation of a library that has `morphology`."""

    def method(self: Any, a: Any, window: Any, disk: Any) -> Any:
        return self.morphology(a, operation, _footprint(window, disk))

    return method


class OpenCV:
    name, xp = "OpenCV", np

    def __init__(self):
        self.cv = import_module("cv2")
        self.cv.setNumThreads(core_count())
        self.methods = {"nearest": self.cv.INTER_NEAREST, "linear": self.cv.INTER_LINEAR}
        self.methods |= {None: self.cv.INTER_CUBIC, "cubic": self.cv.INTER_CUBIC, "lanczos": self.cv.INTER_LANCZOS4}

    def depth_of(self, dtype):
        names = {"uint8": "8U", "uint16": "16U", "int16": "16S", "int32": "32S", "float32": "32F"}
        return getattr(self.cv, f"CV_{names.get(dtype.name, '64F')}")

    def filtered(self, a, taps, dtype):
        return self.cv.filter2D(a, self.depth_of(np.dtype("f") if dtype == np.int32 else dtype), np.float32(taps))

    def conv(self, a, kernel, divisor, dtype):
        return self.filtered(a, kernel[0] / divisor, dtype)

    def conv1d(self, a, kernel, normalize, axis, dtype):
        row = kernel[0][None] / (kernel[0].sum() if normalize else 1)
        return self.filtered(a, {"x": row, "y": row.T, "both": row.T * row}[axis], dtype)

    def laplacian(self, a, dtype):
        return self.filtered(a, [[0, 1, 0], [1, -4, 1], [0, 1, 0]], dtype)

    def gray(self, a):
        return self.cv.cvtColor(a, self.cv.COLOR_RGB2GRAY)

    def rgb(self, a, background):
        return self.cv.cvtColor(a, self.cv.COLOR_GRAY2RGB)

    def mix(self, a, matrix, divisor, dtype):
        return self.cv.transform(a if dtype == a.dtype else np.float32(a), matrix / divisor)

    def demosaic(self, a, pattern, method):
        needs(method == "bilinear")
        return self.cv.cvtColor(a, getattr(self.cv, f"COLOR_Bayer{pattern.upper()}2RGB"))

    def blur(self, a, sigma):
        row = self.cv.getGaussianKernel(_taps(sigma), sigma, self.cv.CV_32F)
        return self.cv.GaussianBlur(a, (len(row),) * 2, sigma) if sigma < 2 else self.cv.sepFilter2D(a, -1, row, row)

    def sharpen(self, a, sigma, amount):
        return self.cv.addWeighted(a, 1 + amount, self.blur(a, sigma), -amount, 0)

    def pool(self, a, window, stride, op):
        needs(op == "mean")
        if window == stride * 2:
            return self.cv.resize(a, None, None, 1 / window[0], 1 / window[1], self.cv.INTER_AREA)
        return np.ascontiguousarray(self.cv.blur(a, window)[:: stride[0], :: stride[0]])

    def bilateral(self, a, sigma, range_sigma):
        return self.cv.bilateralFilter(a, 2 * round(2 * sigma) + 1, range_sigma, sigma)

    def canny(self, a, low, high, norm):
        return self.cv.Canny(self.gray(a) if a.ndim == 3 else a, low, high, L2gradient=norm == "l2")

    def clahe(self, a, clip):
        needs(a.dtype == np.uint8)
        return self.cv.createCLAHE(clip).apply(a)

    def sobel(self, a, magnitude, operator):
        derivative = {"sobel": self.cv.Sobel, "scharr": self.cv.Scharr}[operator]
        return self.cv.magnitude(*(derivative(a, self.cv.CV_32F, *order) for order in ((1, 0), (0, 1))))

    def pad(self, a, widths, mode):
        return self.cv.copyMakeBorder(a, *widths[2:], *widths[:2], self.cv.BORDER_REPLICATE)

    def flip(self, a, axis):
        return self.cv.flip(a, {"x": 1, "y": 0, "both": -1}[axis])

    def transpose(self, a):
        return self.cv.transpose(a)

    def resize(self, a, size, method):
        flag = {"area": self.cv.INTER_AREA, "nearest": self.cv.INTER_NEAREST_EXACT}[method]  # its others alias
        return self.cv.resize(a, None, None, size.percent / 100, size.percent / 100, flag)

    @takes("picture", tolerance=0.04)  # its cubic and its Lanczos have other weights
    def warp(self, a, matrix, method):
        return self.cv.warpAffine(a, matrix, a.shape[1::-1], flags=self.methods[method])

    @takes("picture", tolerance=0.04)
    def rotate(self, a, angle, method):
        side, turn = len(a), np.radians(angle)
        grown = int(np.ceil(side * (abs(np.cos(turn)) + abs(np.sin(turn)))))
        matrix = self.cv.getRotationMatrix2D(((side - 1) / 2,) * 2, -angle, 1)
        matrix[:, 2] += (grown - side) / 2
        return self.cv.warpAffine(a, matrix, (grown, grown), flags=self.methods[method])

    @takes("picture", tolerance=0.04)
    def undistort(self, a, camera, distortion, method):
        matrix = np.array([[camera[0], 0, camera[2]], [0, camera[1], camera[3]], [0, 0, 1]], float)
        lens = matrix, np.array(distortion, float), None, matrix
        return self.cv.remap(a, *self.cv.initUndistortRectifyMap(*lens, a.shape[1::-1], 5), self.methods[method])

    def threshold(self, a, level):
        return self.cv.threshold(a, level, _white(a.dtype), self.cv.THRESH_BINARY)[1]

    def normalize(self, a):
        return self.cv.normalize(a, None, 0, 255, self.cv.NORM_MINMAX, self.cv.CV_8U)

    @takes("plane")
    def distance(self, a, spacing):
        return self.cv.distanceTransform(a.astype(np.uint8, copy=False), self.cv.DIST_L2, self.cv.DIST_MASK_PRECISE)

    @takes("plane")
    def label(self, a, min_area, connectivity):
        how = int(connectivity or 8), self.cv.CV_32S, self.cv.CCL_SAUF
        _, labels, facts, _ = self.cv.connectedComponentsWithStatsWithAlgorithm(a.astype(np.uint8, copy=False), *how)
        kept = facts[:, self.cv.CC_STAT_AREA] >= min_area
        kept[0] = False
        return (kept.cumsum(dtype=np.uint32) * kept)[labels]

    def median(self, a, window):
        return self.cv.medianBlur(a, window[0])

    def morphology(self, a, operation, footprint):
        return self.cv.morphologyEx(a, getattr(self.cv, f"MORPH_{operation.upper()}"), footprint)

    erode, dilate, open, close, tophat = map(_morphology, ("erode", "dilate", "open", "close", "tophat"))

    @takes("picture", tolerance=0.04)  # it looks its weights up
    def nlmeans(self, a, strength):
        return self.cv.fastNlMeansDenoising(a, None, strength, 7, 21)

    def sum(self, a, axis):
        if axis == "both":
            return self.cv.sumElems(a)[: a[0, 0].size]
        return self.cv.reduce(a, int(axis == "x"), self.cv.REDUCE_SUM, dtype=self.cv.CV_64F)

    def cumsum(self, a, axis):
        needs(axis == "both")
        return self.cv.integral(a, sdepth=self.cv.CV_64F)[1:, 1:]

    def add(self, a, with_, dtype):
        return self.cv.add(a, (with_,) * 4 if np.isscalar(with_) else with_, dtype=self.depth_of(dtype))

    def sub(self, a, with_, dtype):
        return self.cv.subtract(a, with_, dtype=self.depth_of(dtype))

    def gamma(self, a, power):
        needs(a.dtype == np.uint8)
        return self.cv.LUT(a, np.rint(255 * np.linspace(0, 1, 256) ** power).astype(np.uint8))

    def lut(self, a, table):
        return self.cv.LUT(a, table[0].take(range(256), mode="clip").astype(np.uint8))


def _arithmetic(name: str) -> Any:
    @takes("stack")
    def method(self: Any, a: Any, with_: Any, dtype: np.dtype) -> Any:
        return getattr(self.xp, name)(a, with_, dtype=dtype)

    return method


class SciPy:
    """NumPy, SciPy and scikit-image, whose calls CuPy and cuCIM have too."""

    name, modules = "SciPy", ("numpy", "scipy.ndimage")

    def __init__(self):
        self.xp, self.ndimage = map(import_module, self.modules)

    add, sub, mul, div = map(_arithmetic, ("add", "subtract", "multiply", "true_divide"))
    min, max = map(_arithmetic, ("minimum", "maximum"))

    @takes("stack")
    def abs(self, a):
        return self.xp.abs(a)

    @takes("stack")
    def invert(self, a):
        return _white(a.dtype) - a

    @takes("stack")
    def gamma(self, a, power):
        if a.dtype.kind == "f":
            return a**power
        white = _white(a.dtype)
        return (white * self.xp.linspace(0, 1, white + 1) ** power).round().astype(a.dtype)[a]

    @takes("stack")
    def lut(self, a, table, dtype):
        needs(a.dtype.kind == "u")
        return self.xp.asarray(table[0], dtype)[self.xp.minimum(a, table.size - 1)]

    @takes("stack")
    def depth(self, a, to):
        scale = _white(to) / _white(a.dtype)
        return a * to.type(scale) if a.dtype.kind == "u" else (a * scale + 0.5).astype(to)

    @takes("stack")
    def clamp(self, a, to, round_):
        return (a + 0.5 if a.dtype.kind == "f" else a).clip(0, _white(to)).astype(to, copy=False)

    @takes("stack")
    def threshold(self, a, level, dtype):
        return (a > level) * dtype.type(_white(dtype))

    def normalize(self, a):
        low, high = a.min(), a.max()
        return ((a - low) * (255 / (high - low)).astype("f") + 0.5).astype(np.uint8)

    def gray(self, a):
        needs(a.ndim == 3)
        return (a @ self.xp.asarray(LUMA, "f")).astype(a.dtype, copy=False)

    def select(self, a, channel):
        needs(a.ndim == 3)
        return a[..., channel[0]].copy()

    def bayer(self, a, pattern):
        needs(pattern == "rggb")
        return self.xp.stack([a[::2, ::2], a[::2, 1::2], a[1::2, ::2], a[1::2, 1::2]], -1)

    def crop(self, a, widths):
        return a[widths[2] : len(a) - widths[3], widths[0] : a.shape[1] - widths[1]].copy()

    def flip(self, a, axis):
        return self.xp.flip(a, {"x": 1, "y": 0, "both": (0, 1)}[axis]).copy()

    def transpose(self, a):
        return a.swapaxes(0, 1).copy()

    def pad(self, a, widths, mode):
        return self.xp.pad(a, [widths[2:], widths[:2], (0, 0)][: a.ndim], "edge")

    def sum(self, a, axis, dtype):
        return a.sum({"x": 1, "y": 0, "both": (0, 1)}[axis], dtype)

    def dot(self, a, with_, axis, dtype):
        return self.sum(self.xp.multiply(a, with_, dtype=dtype), axis, dtype)

    def cumsum(self, a, axis, dtype):
        for each in {"x": [1], "y": [0], "both": [0, 1]}[axis]:
            a = a.cumsum(each, dtype)
        return a

    @takes("stack")
    def project(self, a, op, percentile):
        return self.xp.percentile(a, percentile, 0) if op == "percentile" else getattr(self.xp, op)(a, 0)

    @takes("plane")
    def stats(self, a, percentile):
        moments = self.xp.stack([each.astype("d") for each in (a.min(), a.max(), a.mean(), a.std())])
        return self.xp.concatenate([moments, self.xp.percentile(a, percentile)])

    @takes("plane")
    def conv(self, a, kernel, divisor, dtype):
        return self.ndimage.correlate(a, self.xp.asarray(kernel[0] / divisor, "f"), dtype)

    def conv1d(self, a, kernel, normalize, axis, dtype):
        taps = self.xp.asarray(kernel[0] / (kernel[0].sum() if normalize else 1), "f")
        return self.ndimage.correlate1d(a, taps, {"x": 1, "y": 0}[axis], dtype)

    @takes("plane")
    def blur(self, a, sigma):
        return self.ndimage.gaussian_filter(a, sigma, output="f", truncate=3)

    @takes("plane")
    def laplacian(self, a, dtype):
        return self.ndimage.laplace(a, dtype)

    @takes("plane")
    def sobel(self, a, magnitude):
        return self.xp.hypot(*(self.ndimage.sobel(a, axis, "f") for axis in (0, 1)))

    @takes("plane")
    def median(self, a, window):
        return self.ndimage.median_filter(a, window)

    def morphology(self, a, operation, footprint):
        names = {"erode": "grey_erosion", "dilate": "grey_dilation", "open": "grey_opening", "close": "grey_closing"}
        footprint = footprint.reshape(footprint.shape + (1,) * (a.ndim - 2))
        window = {"size": footprint.shape} if footprint.all() else {"footprint": self.xp.asarray(footprint)}
        return getattr(self.ndimage, names.get(operation, "white_tophat"))(a, **window)

    erode, dilate, open, close, tophat = map(_morphology, ("erode", "dilate", "open", "close", "tophat"))

    @takes("plane")
    def label(self, a, min_area, connectivity):
        needs(str(connectivity) not in ("6", "26"))  # those link frames
        labels, _ = self.ndimage.label(a, None if str(connectivity) == "4" else np.ones((3, 3)))
        kept = self.xp.bincount(labels.ravel()) >= min_area
        kept[0] = False
        return (kept.cumsum(dtype=np.uint32) * kept)[labels]

    @takes("plane")
    def distance(self, a, spacing):
        return self.ndimage.distance_transform_edt(a)


class CuPy(SciPy):
    name, modules = "CuPy", ("cupy", "cupyx.scipy.ndimage")


class ScikitImage:
    name, modules = "scikit-image", ("numpy", "skimage.restoration", "skimage.transform")

    def __init__(self):
        self.xp, self.restoration, self.transform = map(import_module, self.modules)

    @takes("plane", tolerance=0.04)  # it takes what lies outside to be dark
    def deconvolve(self, a, sigma, iterations):
        psf = self.xp.asarray(oracle.gaussian(sigma), "f")
        restored = self.restoration.richardson_lucy(a.astype("f"), psf, iterations, clip=False)
        return restored if a.dtype.kind == "f" else restored.clip(0, _white(a.dtype))

    @takes("plane")
    def pool(self, a, window, stride):
        needs(window == stride * 2)
        return self.transform.downscale_local_mean(a, window)

    @takes("plane", tolerance=0.04)  # its cubic has other weights
    def warp(self, a, matrix, method):
        inverse = self.xp.asarray(np.linalg.inv(np.vstack([matrix, [0, 0, 1]])))
        order = {"nearest": 0, "linear": 1, "cubic": 3, None: 3}[method]
        return self.transform.warp(a, inverse, order=order, preserve_range=True, clip=False)


class CuCim(ScikitImage):
    name, modules = "cuCIM", ("cupy", "cucim.skimage.restoration", "cucim.skimage.transform")

    @takes("plane")
    def distance(self, a, spacing):
        return import_module("cucim.core.operations.morphology").distance_transform_edt(a)


class CvCuda:
    name = "CV-CUDA"

    def __init__(self):
        self.xp, self.cv = import_module("cupy"), import_module("cvcuda")
        self.edge = {"border": self.cv.Border.REPLICATE}

    def run(self, operator, a, *arguments, **options):
        tensor = self.cv.as_tensor(self.xp.atleast_3d(a), "HWC")
        return self.xp.asarray(getattr(self.cv, operator)(tensor, *arguments, **options).cuda())

    def gray(self, a):
        needs(a.ndim == 3)
        return self.run("cvtcolor", a, self.cv.ColorConversion.RGB2GRAY)

    def blur(self, a, sigma):
        return self.run("gaussian", a, (_taps(sigma),) * 2, (sigma, sigma), **self.edge)

    def bilateral(self, a, sigma, range_sigma):
        return self.run("bilateral_filter", a, 2 * round(2 * sigma) + 1, range_sigma, sigma, **self.edge)

    def median(self, a, window):
        return self.run("median_blur", a, window)

    def laplacian(self, a):
        needs(a.dtype.kind == "f")  # it keeps the type, and so loses the sign of others
        return self.run("laplacian", a, 1, **self.edge)

    def morphology(self, a, operation, footprint):
        needs(footprint.all())
        kind = getattr(self.cv.MorphologyType, operation.upper())
        room = self.cv.as_tensor(self.xp.atleast_3d(self.xp.empty_like(a)), "HWC")
        return self.run("morphology", a, kind, footprint.shape[::-1], (-1, -1), workspace=room, **self.edge)

    erode, dilate, open, close = map(_morphology, ("erode", "dilate", "open", "close"))

    def clahe(self, a, clip):
        needs(a.dtype == np.uint8 and a.ndim == 2)
        return self.run("clahe", a, clip)

    def flip(self, a, axis):
        return self.run("flip", a, {"x": 1, "y": 0, "both": -1}[axis])

    def pad(self, a, widths, mode):
        sides = dict(zip(("left", "right", "top", "bottom"), widths, strict=True))
        return self.run("copymakeborder", a, self.cv.Border.REPLICATE, **sides)

    def resize(self, a, size, method):
        needs(method == "area")  # its others alias
        side = round(len(a) * size.percent / 100)
        return self.run("resize", a, (side, side, a[0, 0].size), self.cv.Interp.AREA)

    @takes("picture", tolerance=0.04)
    def warp(self, a, matrix, method):
        return self.run("warp_affine", a, np.float32(matrix), getattr(self.cv.Interp, (method or "cubic").upper()))


ON_CPU, ON_GPU = (OpenCV, SciPy, ScikitImage), (CuPy, CuCim, CvCuda)
