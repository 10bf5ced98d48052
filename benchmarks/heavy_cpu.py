"""The CPU's rows of benchmarks/heavy.py."""

import functools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from scipy import fft

import imgpipe
from benchmarks.cpu import machine
from benchmarks.heavy import Rows, Timed
from benchmarks.scene import measured_psf, photograph
from imgpipe.tasks import core_count
from tests import oracle

__all__ = ["ROWS", "machine"]
os.environ["IMGPIPE_DEVICE"] = "cpu"
cv2.setNumThreads(core_count())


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


ROWS: Rows = {
    "nlmeans, 2 megapixels grey": lambda: nlmeans((1250, 1600)),
    "nlmeans, 2 megapixels RGB": lambda: nlmeans((1250, 1600, 3)),
    "a step of deconvolve, 512x512x64, a PSF of 31x31x31": lambda: lucy_step(False),
    "the same with a separable PSF": lambda: lucy_step(True),
}
