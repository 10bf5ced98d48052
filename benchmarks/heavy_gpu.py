"""The GPU's rows of benchmarks/heavy.py."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupyx.scipy import fft, ndimage, signal

import imgpipe
from benchmarks import cvcuda_rows
from benchmarks.heavy import SOBEL_X, Rows, Timed
from benchmarks.kernels import machine
from benchmarks.scene import blobs, hills, measured_psf, photograph, turned_series
from benchmarks.sweep import milliseconds

__all__ = ["ROWS", "machine"]


def checked_in_a_corner(chain: str, image: cupy.ndarray, tolerance: float = 0, **options: str) -> float:
    """Times a local filter, whose first rows and columns have to be the CPU's."""
    ours, rows = imgpipe.Pipeline(chain), image.ndim - 2 if options.get("layout") == "zyx" else 0
    given, kept = ((*(slice(None),) * rows, slice(side), slice(side)) for side in (192, 128))
    expected = ours(image[given].get(), device="cpu", **options)[kept]
    error = np.abs(ours(image, **options)[kept].get().astype(float) - expected).max()
    assert error <= tolerance, f"{chain}: off by {error}"
    return milliseconds(lambda: ours(image, **options))


def nlmeans(shape: tuple[int, ...], dtype: str = "uint8", options: str = "") -> Timed:
    chain = f"nlmeans --strength {10 * np.iinfo(dtype).max // 255} {options}"
    return Timed(checked_in_a_corner(chain, cupy.asarray(photograph(shape, dtype)), 1), {})


def lucy_step() -> Timed:
    volume = cupy.random.randint(100, 4096, (128, 1024, 1024), np.int32).astype(np.uint16)
    psf = measured_psf(63)
    taps, light = cupy.asarray(psf / psf.sum()), volume.astype(np.float32)
    seen = signal.fftconvolve(cupy.ones_like(light), cupy.flip(taps), "full")

    def peer_step(estimate: cupy.ndarray) -> cupy.ndarray:
        ratios = light / signal.fftconvolve(estimate, taps, "valid")
        return estimate * cupy.where(seen > 0.01, signal.fftconvolve(ratios, cupy.flip(taps), "full") / seen, 1)

    def steps(count: int) -> cupy.ndarray:
        return imgpipe.deconvolve(volume, psf, iterations=count, layout="zyx", out_dtype="float32")

    expected = peer_step(peer_step(cupy.full_like(seen, float(light.mean()))))[31:-31, 31:-31, 31:-31]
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


def beside(chain: str, image: cupy.ndarray, peer: Callable[[], cupy.ndarray], tolerance: float = 0) -> Timed:
    """The peer is CuPy's ndimage, whose result has to be ours."""
    ours, layout = imgpipe.Pipeline(chain), "zyx"[-image.ndim :]
    error = cupy.abs(ours(image, layout=layout).astype(np.float32) - peer()).max()
    assert error <= tolerance, f"{chain}: off by {error}"
    return Timed(milliseconds(lambda: ours(image, layout=layout)), {"CuPy": milliseconds(peer)})


def random_pixels(shape: tuple[int, ...], dtype: str) -> cupy.ndarray:
    return cupy.random.randint(1, 256 if dtype == "uint8" else 1 << 16, shape, np.int32).astype(dtype)


def stack() -> cupy.ndarray:
    return random_pixels((256, 512, 512), "uint16")


def formula(text: str) -> Timed:
    image = random_pixels((8192, 8192), "float32")
    copy = cupy.empty_like(image)
    moving = milliseconds(lambda: cupy.copyto(copy, image))
    return Timed(checked_in_a_corner(f"expr '{text}'", image, 1e-5), {"moving its bytes": moving})


def own_filter() -> Timed:
    image = random_pixels((8192, 8192), "uint8")
    built_in = checked_in_a_corner("sobel --axis x --border replicate", image, out_dtype="same")
    return Timed(checked_in_a_corner(f"expr '{SOBEL_X}'", image, out_dtype="same"), {"our own sobel": built_in})


def deep_median(side: int) -> Timed:
    volume = stack()
    return beside(
        f"median --window {side}x{side}x{side}", volume, lambda: ndimage.median_filter(volume, side, mode="nearest")
    )


def dilation() -> Timed:
    volume, ball = stack(), cupy.square(cupy.indices((11,) * 3) - 5).sum(0) <= 25
    return beside("dilate --ball 5", volume, lambda: ndimage.grey_dilation(volume, footprint=ball, mode="nearest"))


def rotation(method: str) -> Timed:
    import torch

    image, ours = cupy.asarray(photograph((3000, 4000, 3))), imgpipe.Pipeline(f"rotate 7 --keep-size --method {method}")
    cosine, sine = np.cos(np.radians(7)), np.sin(np.radians(7))
    matrix = torch.tensor([[[cosine, sine * 3 / 4, 0], [-sine * 4 / 3, cosine, 0]]], dtype=torch.float32).cuda()
    # PyTorch is given its floats and its grid ready made.
    planes = torch.from_dlpack(image).permute(2, 0, 1)[None].float().contiguous()
    grid = torch.nn.functional.affine_grid(matrix, list(planes.shape), align_corners=False)

    def peer() -> torch.Tensor:
        return torch.nn.functional.grid_sample(planes, grid, f"bi{method}", align_corners=False)

    assert cupy.abs(ours(image) - cupy.from_dlpack(peer())[0].transpose(1, 2, 0)).mean() < 1
    return Timed(milliseconds(lambda: ours(image)), {"PyTorch": milliseconds(peer)})


def shear(method: str, order: int) -> Timed:
    volume, matrix = stack(), np.array([[1, 0.1, 0.7, -99.3], [-0.1, 1, 0, 20.2], [0.02, 0.05, 0.9, 0.4]])
    chain = f"warp --matrix {','.join(map(str, matrix.ravel()))} --inverse --method {method}"
    turned = cupy.asarray(matrix[::-1][:, [2, 1, 0, 3]])

    def peer() -> cupy.ndarray:
        return ndimage.affine_transform(volume, turned, order=order, mode="grid-constant", prefilter=False)

    if order == 1:
        return beside(chain, volume, peer, 8)  # CuPy's coordinates are float32
    ours, part = imgpipe.Pipeline(chain), volume[:40, :64, :200]
    assert np.abs(ours(part, layout="zyx").get().astype(int) - ours(part.get(), layout="zyx", device="cpu")).max() <= 1
    return Timed(milliseconds(lambda: ours(volume, layout="zyx")), {"CuPy": milliseconds(peer)})


def labels() -> Timed:
    mask = cupy.asarray(blobs(8192))
    return beside("label", mask, lambda: ndimage.label(mask, np.ones((3, 3)))[0])


def distances() -> Timed:
    mask = cupy.asarray(blobs(8192))
    return beside("distance", mask, lambda: ndimage.distance_transform_edt(mask, float64_distances=False), 1e-4)


def measuring(has_shape: bool) -> Timed:
    numbers, image = imgpipe.label(cupy.asarray(blobs(8192))), random_pixels((8192, 8192), "uint16")
    expected = imgpipe.stats(image.get(), by=numbers.get(), shape=has_shape, device="cpu")
    assert imgpipe.stats(image, by=numbers, shape=has_shape).tobytes() == expected.tobytes()
    return Timed(milliseconds(lambda: imgpipe.stats(image, by=numbers, shape=has_shape)), {})


def filling(dtype: str) -> Timed:
    mask = cupy.asarray(blobs(4096).astype(dtype))
    return beside("fill", mask, lambda: ndimage.binary_fill_holes(mask))


def flooding(stage: Callable[..., Any], image: np.ndarray, **operands: np.ndarray) -> Timed:
    """Times a stage whose whole result has to be the CPU's."""
    layout, there = "zyx"[-image.ndim :], {name: cupy.asarray(each) for name, each in operands.items()}
    ours = functools.partial(stage, cupy.asarray(image), layout=layout, **there)
    assert np.array_equal(ours().get(), stage(image, layout=layout, device="cpu", **operands))
    return Timed(milliseconds(ours), {})


def reconstruction() -> Timed:
    image = photograph((4096, 4096))
    return flooding(imgpipe.reconstruct, image, seed=image - np.minimum(image, 30))


def watershed(shape: tuple[int, ...]) -> Timed:
    """Floods the lower half of the hills from their lowest places."""
    image = hills(shape)
    seeds = imgpipe.Pipeline("mul --with -1 | maxima | label")(image, layout="zyx"[-len(shape) :])
    return flooding(imgpipe.watershed, image, seeds=seeds, mask=image < 0.5)


def watershed_of_all(shape: tuple[int, ...]) -> Timed:
    """Floods all of the hills from seeds at random places, so that most basins fill up as plateaus."""
    seeds = np.zeros(shape, np.uint32)
    seeds.flat[np.random.default_rng(0).choice(seeds.size, 30_000, replace=False)] = np.arange(1, 30_001)
    return flooding(imgpipe.watershed, hills(shape), seeds=seeds)


def clahe() -> Timed:
    image, ours = cupy.asarray(photograph((8192, 8192))), imgpipe.Pipeline("clahe")
    assert np.abs(ours(image).get().astype(np.int16) - ours(image.get(), device="cpu")).max() <= 1
    return Timed(milliseconds(lambda: ours(image)), {})


def rigid_alignment(frames: int) -> Timed:
    series, ours = cupy.asarray(turned_series(frames)), imgpipe.Pipeline("align --model rigid")
    assert cupy.abs(ours(series, layout="tyx")[-1].astype(int) - series[0])[64:-64, 64:-64].mean() < 2
    return Timed(milliseconds(lambda: ours(series, layout="tyx")), {})


def alone(chain: str, dtype: str, tolerance: float = 0) -> Timed:
    return Timed(checked_in_a_corner(chain, random_pixels((8192, 8192), dtype), tolerance), {})


CAMERA = (
    "demosaic --pattern rggb | mix --matrix '1.6,-0.4,-0.2;-0.3,1.5,-0.2;0,-0.5,1.5' | "
    "gamma --power 0.45 | depth --to uint8"
)

ROWS: Rows = {
    "nlmeans, 12 megapixels grey": lambda: nlmeans((3000, 4000)),
    "nlmeans, 12 megapixels RGB": lambda: nlmeans((3000, 4000, 3)),
    "nlmeans --patch 5 --search 11, 12 megapixels uint16": lambda: nlmeans(
        (3000, 4000), "uint16", "--patch 5 --search 11"
    ),
    "a step of deconvolve, 1024x1024x128, a PSF of 63x63x63": lucy_step,
    "expr 'log(v)', 8192x8192 float32": lambda: formula("log(v)"),
    "expr 'atan2(v, 9000)', the same": lambda: formula("atan2(v, 9000)"),
    "a Sobel filter written with v[dx, dy], 8192x8192": own_filter,
    "median 3x3x3, 512x512x256 uint16": lambda: deep_median(3),
    "median 5x5x5, the same": lambda: deep_median(5),
    "dilate --ball 5, the same": dilation,
    "warp 3x4, linear, the same": lambda: shear("linear", 1),
    "warp 3x4, cubic, the same": lambda: shear("cubic", 3),
    "rotate 7, linear, 12 megapixels RGB": lambda: rotation("linear"),
    "rotate 7, cubic": lambda: rotation("cubic"),
    "align --model rigid, 32 frames of 1024x1024 turned by 2 degrees": lambda: rigid_alignment(32),
    "align --model rigid, 2 such frames": lambda: rigid_alignment(2),
    "label, 8192x8192 blobs": labels,
    "distance, the same": distances,
    "fill, 4096x4096 blobs as bool": lambda: filling("bool"),
    "fill, the same as uint8": lambda: filling("uint8"),
    "reconstruct, 4096x4096 photograph": reconstruction,
    "watershed, 4096x4096 float32": lambda: watershed((4096, 4096)),
    "watershed, 256x256x128": lambda: watershed((128, 256, 256)),
    "watershed with no mask, 4096x4096, 30,000 seeds": lambda: watershed_of_all((4096, 4096)),
    "watershed with no mask, 256x256x128": lambda: watershed_of_all((128, 256, 256)),
    "stats --by, the same": lambda: measuring(False),
    "stats --by --shape, the same": lambda: measuring(True),
    "clahe, 8192x8192": clahe,
    "demosaic, mix, gamma and depth, 8192x8192 uint16": lambda: alone(CAMERA, "uint16", 1),
    "median --window 9, 8192x8192": lambda: alone("median --window 9", "uint8"),
    "median --window 101, the same": lambda: alone("median --window 101", "uint8"),
    **cvcuda_rows.ROWS,
}
