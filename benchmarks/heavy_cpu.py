"""The CPU's rows of benchmarks/heavy.py."""

import functools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import cv2
import numexpr
import numpy as np
from scipy import fft, ndimage
from skimage import morphology, segmentation
from skimage.measure import regionprops_table
from skimage.registration import phase_cross_correlation

import imgpipe
from benchmarks.cpu import machine
from benchmarks.heavy import SOBEL_X, Rows, Timed
from benchmarks.scene import blobs, hills, in_own_type, measured_psf, photograph, turned_series
from imgpipe.machine.tasks import core_count
from tests import oracle

__all__ = ["ROWS", "machine"]
os.environ["IMGPIPE_DEVICE"] = "cpu"
cv2.setNumThreads(core_count())
numexpr.set_num_threads(core_count())


def milliseconds(run: Callable[[], Any]) -> float:
    """The median of up to 9 calls, or of as many as start in 3 seconds. The check has made a first one."""
    laps: list[float] = []
    while len(laps) < 9 and sum(laps) < 3:
        start = time.perf_counter()
        run()
        laps.append(time.perf_counter() - start)
    return 1e3 * statistics.median(laps)


def beside(ours: Callable[[], Any], name: str, peer: Callable[[], Any], difference: float = 0) -> Timed:
    """The two results may be so far apart on average."""
    found = np.abs(np.subtract(np.squeeze(ours()), peer(), dtype=float)).mean()
    assert found <= difference, f"{name} is off by {found} on average"
    return Timed(milliseconds(ours), {name: milliseconds(peer)})


def nlmeans(shape: tuple[int, ...]) -> Timed:
    image = photograph(shape)
    peer = functools.partial(cv2.fastNlMeansDenoising, image, None, 10, 7, 21)
    return beside(lambda: imgpipe.nlmeans(image, strength=10), "OpenCV", peer, 0.5)


def lucy_step(is_separable: bool) -> Timed:
    volume = np.random.default_rng(0).integers(100, 4096, (64, 512, 512), np.uint16)
    psf = measured_psf(31)
    psf = psf.sum((1, 2))[:, None, None] * psf.sum((0, 2))[:, None] * psf.sum((0, 1)) if is_separable else psf

    def steps(count: int) -> np.ndarray:
        return imgpipe.deconvolve(volume, psf, iterations=count, layout="zyx", out_dtype="float32")

    assert np.abs(steps(1) - oracle.deconvolved(volume, psf, 1)).max() < 1e-3 * volume.max()
    padded = np.ones([fft.next_fast_len(size + 30, real=True) for size in volume.shape], np.float32)

    def transforms() -> None:
        for _ in range(2):
            fft.irfftn(fft.rfftn(padded, workers=core_count()), padded.shape, workers=core_count())

    step = (milliseconds(lambda: steps(6)) - milliseconds(lambda: steps(1))) / 5
    return Timed(step, {"SciPy's four FFTs": milliseconds(transforms)})


def formula(text: str, peer: str) -> Timed:
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 4096, 4096)).astype(np.float32)
    peers = {"numexpr": lambda: numexpr.evaluate(text, {"a": a, "b": b}), "NumPy": lambda: -np.log(a / b)}
    return beside(lambda: imgpipe.expr(a, text, set={"a": a, "b": b}), peer, peers[peer], 1e-6)


def own_filter() -> Timed:
    image = np.random.default_rng(0).integers(0, 256, (4096, 4096), np.uint8)
    ours, built_in = in_own_type(f"expr '{SOBEL_X}'"), in_own_type("sobel --axis x --border replicate")
    return beside(lambda: ours(image), "our own sobel", lambda: built_in(image))


def deep_median(side: int) -> Timed:
    volume = np.random.default_rng(0).integers(0, 1 << 16, (32, 256, 256), np.uint16)
    ours = functools.partial(imgpipe.median, volume, window=(side,) * 3, layout="zyx")
    return beside(ours, "SciPy", lambda: ndimage.median_filter(volume, side, mode="nearest"))


def rotation(method: str, flag: int, shape: tuple[int, ...] = (3000, 4000, 3), dtype: str = "uint8") -> Timed:
    image, matrix = photograph(shape, dtype), cv2.getRotationMatrix2D((1999.5, 1499.5), -7, 1)
    ours = functools.partial(imgpipe.rotate, image, 7, keep_size=True, method=method)
    # OpenCV's cubic and Lanczos kernels differ from ours.
    return beside(ours, "OpenCV", lambda: cv2.warpAffine(image, matrix, (4000, 3000), flags=flag), image.max() / 200)


def alignment() -> Timed:
    scene = cv2.GaussianBlur(np.random.default_rng(0).normal(2e4, 4e3, (1100, 1100)), (0, 0), 2).astype(np.uint16)
    frames = np.stack([scene[at : at + 1024, 2 * at : 2 * at + 1024] for at in range(8)])
    ours = functools.partial(imgpipe.align, frames, layout="tyx")
    assert np.abs(ours()[7, 20:, 20:].astype(int) - frames[0, 20:, 20:]).mean() < 10
    peer = milliseconds(lambda: phase_cross_correlation(frames[0], frames[1], upsample_factor=10))
    return Timed(milliseconds(ours) / len(frames), {"scikit-image's estimate alone": peer})


def rigid_alignment() -> Timed:
    """OpenCV starts from no move, so the scene is smooth enough for that. It is given floats around 0."""
    reference, frame = turned_series(2)
    ours = functools.partial(imgpipe.align, frame, reference=reference, model="rigid")
    floats = [(each - each.mean()).astype("f4") for each in (reference, frame)]
    limits = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4

    def peer() -> np.ndarray:
        _, matrix = cv2.findTransformECC(*floats, np.eye(2, 3, dtype="f4"), cv2.MOTION_EUCLIDEAN, limits)
        return cv2.warpAffine(frame, matrix, (1024, 1024), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)

    for each in (ours, peer):
        assert np.abs(each().astype(int) - reference)[40:-40, 40:-40].mean() < 2
    return Timed(milliseconds(ours), {"OpenCV's ECC": milliseconds(peer)})


def clahe() -> Timed:
    image = photograph((3000, 4000))
    return beside(lambda: imgpipe.clahe(image), "OpenCV", lambda: cv2.createCLAHE(2, (8, 8)).apply(image), 0.5)


def labels() -> Timed:
    mask = blobs(4096)
    assert (imgpipe.label(mask) == ndimage.label(mask, np.ones((3, 3)))[0]).all()
    return Timed(
        milliseconds(lambda: imgpipe.label(mask)), {"OpenCV": milliseconds(lambda: cv2.connectedComponents(mask))}
    )


def distances() -> Timed:
    mask = blobs(4096)
    peer = functools.partial(cv2.distanceTransform, mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return beside(lambda: imgpipe.distance(mask), "OpenCV", peer, 1e-4)


def shapes(grain: int) -> Timed:
    numbers, image = imgpipe.label(blobs(4096, grain)), photograph((4096, 4096), "uint16")
    columns = "area", "centroid_weighted", "intensity_mean", "axis_major_length", "orientation", "perimeter_crofton"
    start = time.perf_counter()
    theirs = regionprops_table(numbers, image, columns)
    peer = 1e3 * (time.perf_counter() - start)  # one call is long enough
    ours = functools.partial(imgpipe.stats, image, by=numbers, shape=True)
    assert np.allclose(ours()["perimeter"], theirs["perimeter_crofton"])
    return Timed(milliseconds(ours), {"scikit-image": peer})


def filling() -> Timed:
    mask = blobs(4096)
    return beside(lambda: imgpipe.fill(mask), "SciPy", lambda: ndimage.binary_fill_holes(mask))


def reconstruction() -> Timed:
    image = imgpipe.distance(blobs(4096))
    seed = image - 1
    ours = functools.partial(imgpipe.reconstruct, image, seed=seed)
    return beside(ours, "scikit-image", lambda: morphology.reconstruction(seed, image))


def watershed(shape: tuple[int, ...]) -> Timed:
    """Floods the lower half of the hills from their lowest places."""
    image, layout = hills(shape), "zyx"[-len(shape) :]
    seeds, mask = imgpipe.Pipeline("mul --with -1 | maxima | label")(image, layout=layout), image < 0.5
    ours = functools.partial(imgpipe.watershed, image, seeds=seeds, mask=mask, layout=layout)
    peer = functools.partial(segmentation.watershed, image, seeds, len(shape), mask=mask)
    assert (ours() == peer()).mean() > 0.994
    return Timed(milliseconds(ours), {"scikit-image": milliseconds(peer)})


ROWS: Rows = {
    "nlmeans, 2 megapixels grey": lambda: nlmeans((1250, 1600)),
    "nlmeans, 2 megapixels RGB": lambda: nlmeans((1250, 1600, 3)),
    "a step of deconvolve, 512x512x64, a PSF of 31x31x31": lambda: lucy_step(False),
    "the same with a separable PSF": lambda: lucy_step(True),
    "expr '(a - b) / (a + b)', 4096x4096 float32": lambda: formula("(a - b) / (a + b)", "numexpr"),
    "expr '-log(a / b)', the same": lambda: formula("-log(a / b)", "NumPy"),
    "a Sobel filter written with v[dx, dy], 4096x4096": own_filter,
    "median 3x3x3, 256x256x32 uint16": lambda: deep_median(3),
    "median 5x5x5, the same": lambda: deep_median(5),
    "rotate 7, linear, 12 megapixels RGB": lambda: rotation("linear", cv2.INTER_LINEAR),
    "rotate 7, cubic": lambda: rotation("cubic", cv2.INTER_CUBIC),
    "rotate 7, lanczos": lambda: rotation("lanczos", cv2.INTER_LANCZOS4),
    "rotate 7, linear, grey uint16": lambda: rotation("linear", cv2.INTER_LINEAR, (3000, 4000), "uint16"),
    "align, a frame of 1024x1024": alignment,
    "align --model rigid, the same turned by 2 degrees": rigid_alignment,
    "clahe, 12 megapixels": clahe,
    "label, 4096x4096 blobs": labels,
    "distance, the same": distances,
    "fill, the same": filling,
    "reconstruct, their distances": reconstruction,
    "watershed, 4096x4096 float32": lambda: watershed((4096, 4096)),
    "watershed, 256x256x128": lambda: watershed((128, 256, 256)),
    "stats --shape, the same 4,700 objects": lambda: shapes(16),
    "stats --shape, 33,000 smaller ones": lambda: shapes(6),
}
