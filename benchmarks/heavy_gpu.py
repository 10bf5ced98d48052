"""The GPU's rows of benchmarks/heavy.py."""

import cupy
import numpy as np
from cupyx.scipy import fft, signal

import imgpipe
from benchmarks.heavy import Rows, Timed
from benchmarks.kernels import machine
from benchmarks.scene import measured_psf, photograph
from benchmarks.sweep import milliseconds

__all__ = ["ROWS", "machine"]


def checked_in_a_corner(chain: str, image: cupy.ndarray, tolerance: float = 0, **options: str) -> float:
    """Times a local filter, whose first rows and columns have to be the CPU's."""
    ours, rows = imgpipe.Pipeline(chain), image.ndim - 2 if options.get("layout") == "zyx" else 0
    given, kept = ((*(slice(None),) * rows, slice(side), slice(side)) for side in (160, 128))
    expected = ours(image[given].get(), device="cpu", **options)[kept]
    error = np.abs(ours(image, **options)[kept].get().astype(float) - expected).max()
    assert error <= tolerance, f"{chain}: off by {error}"
    return milliseconds(lambda: ours(image, **options))


def nlmeans(shape: tuple[int, ...], dtype: str = "uint8", options: str = "") -> Timed:
    return Timed(checked_in_a_corner(f"nlmeans {options}", cupy.asarray(photograph(shape, dtype)), 1), {})


def lucy_step() -> Timed:
    volume = cupy.random.randint(100, 4096, (128, 1024, 1024), np.int32).astype(np.uint16)
    psf = measured_psf(63)
    taps, light = cupy.asarray(psf / psf.sum()), volume.astype(np.float32)
    seen = signal.fftconvolve(cupy.ones_like(light), cupy.flip(taps), "full")
    weights = cupy.where(seen > 0.01, 1 / seen, 0)

    def peer_step(estimate: cupy.ndarray) -> cupy.ndarray:
        ratios = light / signal.fftconvolve(estimate, taps, "valid")
        return estimate * weights * signal.fftconvolve(ratios, cupy.flip(taps), "full")

    def steps(count: int) -> cupy.ndarray:
        return imgpipe.deconvolve(volume, psf, iterations=count, layout="zyx", out_dtype="float32")

    expected = peer_step(peer_step(cupy.ones_like(weights)))[31:-31, 31:-31, 31:-31]
    assert cupy.abs(steps(2) - expected).max() < 1e-3 * expected.max()
    # The peer is timed as scikit-image and cuCIM compute it, with no margin.
    peers = {
        "CuPy's fftconvolve": milliseconds(
            lambda: light * signal.fftconvolve(light / signal.fftconvolve(light, taps, "same"), taps, "same")
        )
    }
    padded = cupy.ones([fft.next_fast_len(size + 62) for size in volume.shape], np.float32)
    spectrum, (forward, back) = fft.rfftn(padded), _plans(padded)
    peers["cuFFT's four transforms"] = 2 * milliseconds(
        lambda: (forward.fft(padded, spectrum, 0), back.fft(spectrum, padded, 0))
    )
    return Timed((milliseconds(lambda: steps(25)) - milliseconds(lambda: steps(5))) / 20, peers)


def _plans(real: cupy.ndarray) -> list[cupy.cuda.cufft.PlanNd]:
    """Bare plans, which neither copy nor scale."""
    cufft, layout = cupy.cuda.cufft, (None, 1, 0, None, 1, 0)
    return [cufft.PlanNd(real.shape, *layout, kind, 1, "C", 2, None) for kind in (cufft.CUFFT_R2C, cufft.CUFFT_C2R)]


ROWS: Rows = {
    "nlmeans, 12 megapixels grey": lambda: nlmeans((3000, 4000)),
    "nlmeans, 12 megapixels RGB": lambda: nlmeans((3000, 4000, 3)),
    "nlmeans --patch 5 --search 11, 12 megapixels uint16": lambda: nlmeans(
        (3000, 4000), "uint16", "--patch 5 --search 11"
    ),
    "a step of deconvolve, 1024x1024x128, a PSF of 63x63x63": lucy_step,
}
