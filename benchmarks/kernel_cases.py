"""The work that the kernel benchmark times, each case with its peers and a reference on the host."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch
from cupyx.scipy import ndimage, signal
from torch.nn import functional

import imgpipe
from benchmarks import npp
from benchmarks.scene import in_own_type
from tests import oracle

SIDE = 16384
Run = Callable[[], Any]


class Case(NamedTuple):
    """`reference` maps a corner of the image to that of the result, both as (..., H, W) unless `interleaved`."""

    image: cupy.ndarray
    ours: Run
    reference: Callable[[np.ndarray], np.ndarray]
    error: float
    multiply_adds: float
    peers: dict[str, Run] | None = None
    interleaved: bool = False


def random(shape: tuple[int, ...] = (SIDE, SIDE), dtype: str = "uint8") -> cupy.ndarray:
    generator = cupy.random.default_rng(0)
    if dtype.startswith("float"):
        return (generator.random(shape, np.float32) * 255).astype(dtype)
    return generator.integers(0, np.iinfo(dtype).max + 1, shape, np.int32).astype(dtype)


def fractions(*shape: int) -> np.ndarray:
    taps = np.random.default_rng(0).uniform(0.05, 1, shape)
    return taps / taps.sum(axis=(-1, -2), keepdims=True)


_to_bytes = cupy.ElementwiseKernel("float32 x", "uint8 y", "y = min(max(rintf(x), 0.f), 255.f)", "to_bytes")
_length_to_bytes = cupy.ElementwiseKernel(
    "float32 a, float32 b", "uint8 y", "y = min(rintf(sqrtf(a * a + b * b)), 255.f)", "length"
)


def _torch_bytes(values: torch.Tensor) -> torch.Tensor:
    return values.round_().clamp_(0, 255).to(torch.uint8)


def _peak(image: cupy.ndarray) -> int:
    return 65535 if image.dtype == np.uint16 else 255


def sobel(shape: tuple[int, ...] = (SIDE, SIDE), layout: str | None = None, peers: bool = True) -> Case:
    image = random(shape)
    return Case(
        image,
        lambda: imgpipe.sobel(image, border="replicate", layout=layout, out_dtype="same"),
        lambda part: np.stack([oracle.correlate(part, taps, "replicate") for taps in (oracle.SOBEL, oracle.SOBEL.T)]),
        0,
        12 * image.size,
        {"NPP": npp.sobel(image)} if peers else None,
        layout == "hwc",
    )


def pad(shape: tuple[int, ...], dtype: str) -> Case:
    image = random(shape, dtype)
    tensor = torch.from_dlpack(image).reshape(-1, *shape[-2:])
    peers = {
        "PyTorch": lambda: functional.pad(tensor, (2, 2, 2, 2), "replicate").reshape(*shape[:-2], shape[-2] + 4, -1)
    }
    return Case(
        image,
        lambda: imgpipe.pad(image, (2, 2, 2, 2)),
        lambda part: oracle.pad(part, (2, 2, 2, 2), "replicate"),
        0,
        0,
        peers,
    )


def conv(
    size: int,
    shape: tuple[int, ...] = (SIDE, SIDE),
    dtype: str = "uint8",
    layout: str | None = None,
    border: str = "replicate",
    peers: bool = False,
) -> Case:
    image, taps = random(shape, dtype), fractions(size, size)
    others = {"NPP": npp.conv(image, taps)} if peers else None
    if others and size >= 15:
        flipped = cupy.asarray(taps[::-1, ::-1].astype(np.float32))
        others["CuPy FFT"] = lambda: _to_bytes(signal.fftconvolve(image.astype(np.float32), flipped, "same"))
    return Case(
        image,
        lambda: imgpipe.conv(image, taps, border=border, layout=layout, out_dtype="same"),
        lambda part: oracle.correlate(part, taps, border),
        1e-5 * _peak(image),
        taps.size * image.size,
        others,
        layout == "hwc",
    )


def _cupy_blur(image: cupy.ndarray, sigma: float) -> cupy.ndarray:
    return ndimage.gaussian_filter(image, sigma, output=np.float32, mode="nearest", truncate=3)


def blur(sigma: float) -> Case:
    image, taps = random(), oracle.gaussian(sigma)
    peers = {"CuPy ndimage": lambda: _to_bytes(_cupy_blur(image, sigma))}
    return Case(
        image,
        lambda: imgpipe.blur(image, sigma=sigma),
        lambda part: oracle.correlate(part, taps, "replicate"),
        255e-5,
        2 * len(taps) * image.size,
        peers,
    )


def conv1d(count: int) -> Case:
    samples, taps = random((1, 1 << 27), "float32"), fractions(1, count)
    row = cupy.asarray(taps[0].astype(np.float32))
    peers = {
        "CuPy ndimage": lambda: ndimage.correlate1d(samples[0], row, mode="constant")[None],
        "CuPy oaconvolve": lambda: signal.oaconvolve(samples[0], row[::-1], "same")[None],
    }
    return Case(
        samples,
        lambda: imgpipe.conv1d(samples, taps),
        lambda part: oracle.correlate(part, taps),
        255e-5,
        count * samples.size,
        peers,
    )


def bank() -> Case:
    image, taps = random((4096, 4096)), fractions(32, 7, 7)
    tensor, weights = (
        torch.from_dlpack(image)[None, None],
        torch.tensor(taps[:, None], dtype=torch.float16, device="cuda"),
    )
    peers = {"PyTorch fp16": lambda: _torch_bytes(functional.conv2d(tensor.half(), weights, padding=3))[0]}
    return Case(
        image,
        lambda: imgpipe.conv(image, taps, out_dtype="same"),
        lambda part: np.stack([oracle.correlate(part, each) for each in taps]),
        255e-5,
        taps.size * image.size,
        peers,
    )


def layer() -> Case:
    image, taps = random((64, 390, 390, 32), "float16"), (fractions(32, 32, 3, 3) / 32).astype(np.float16)
    tensor = torch.from_dlpack(image).permute(0, 3, 1, 2)
    weights = torch.tensor(taps, device="cuda").contiguous(memory_format=torch.channels_last)

    def reference(part: np.ndarray) -> np.ndarray:
        return np.stack([sum(oracle.correlate(part[:, c], each[c]) for c in range(32)) for each in taps], 1)

    peers = {"cuDNN and clamp": lambda: _torch_bytes(functional.conv2d(tensor, weights, padding=1)).permute(0, 2, 3, 1)}
    return Case(
        image, lambda: imgpipe.conv(image, taps, layout="nhwc", out_dtype="uint8"), reference, 255e-5, 0, peers, True
    )


def _blurred_edges(part: np.ndarray) -> np.ndarray:
    blurred = oracle.correlate(part, oracle.gaussian(1), "replicate")
    return np.hypot(*(oracle.correlate(blurred, taps, "replicate") for taps in (oracle.SOBEL, oracle.SOBEL.T)))


def edges() -> Case:
    image, chain = random(), in_own_type("blur --sigma 1 | sobel --magnitude")
    pair = [cupy.asarray(taps, np.float32) for taps in (oracle.SOBEL, oracle.SOBEL.T)]

    def peer() -> cupy.ndarray:
        blurred = _cupy_blur(image, 1)
        return _length_to_bytes(*(ndimage.correlate(blurred, taps, mode="nearest") for taps in pair))

    return Case(image, lambda: chain(image), _blurred_edges, 8 * 255e-5, 26 * image.size, {"CuPy ndimage": peer})


def from_colour(chain: str) -> Case:
    image, pipeline = random((8, 2160, 3840, 3)), in_own_type(chain)

    def reference(part: np.ndarray) -> np.ndarray:
        grey = np.einsum("nchw,c->nhw", part, [0.299, 0.587, 0.114])[:, None]
        return grey if chain == "gray" else _blurred_edges(grey)

    return Case(image, lambda: pipeline(image, layout="nhwc"), reference, 8 * 255e-5, 0, interleaved=True)


def normalize() -> Case:
    image = random((8192, 8192), "uint16")
    return Case(image, lambda: imgpipe.normalize(image), lambda part: part * (255 / 65535), 1e-9, 0)


def without_peers() -> Iterator[tuple[str, Callable[[], Case]]]:
    yield "sobel, 16381x16379", lambda: sobel((16379, 16381), peers=False)
    for chain in ("gray", "gray | blur | sobel --magnitude"):
        yield f"{chain}, 8 RGB frames of 4K", functools.partial(from_colour, chain)
    yield "normalize, 8192x8192 uint16", normalize


def against_peers() -> Iterator[tuple[str, Callable[[], Case]]]:
    yield "sobel, two planes", sobel
    yield "pad 2 2 2 2", lambda: pad((SIDE, SIDE), "uint8")
    yield "pad 2 2 2 2, 64x3x1024x1024 float32", lambda: pad((64, 3, 1024, 1024), "float32")
    yield from ((f"conv {size}x{size}", functools.partial(conv, size, peers=True)) for size in (3, 5, 7, 15, 31))
    yield from ((f"blur --sigma {sigma}", functools.partial(blur, sigma)) for sigma in (2, 10))
    yield from ((f"conv1d, 2^27 float32, {count} taps", functools.partial(conv1d, count)) for count in (9, 101, 1025))
    yield "bank of 32 7x7, 4096x4096", bank
    yield "32 to 32 channels 3x3, 64x390x390 float16", layer
    yield "blur --sigma 1, then sobel --magnitude", edges


SHAPES: dict[str, dict[str, Any]] = {
    "16384x16384 grey": {},
    "16381x16379": {"shape": (16379, 16381)},
    "interleaved RGB": {"shape": (8192, 10912, 3), "layout": "hwc"},
    "4,096 frames of 390x390": {"shape": (4096, 390, 390), "layout": "nhw"},
    "16,384 frames of 150x150": {"shape": (16384, 150, 150), "layout": "nhw"},
    "uint16": {"dtype": "uint16"},
    "float32": {"dtype": "float32"},
    **{f"border {border}": {"border": border} for border in ("constant", "reflect", "symmetric", "wrap", "valid")},
}
