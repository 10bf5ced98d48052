"""Ordinary GPU work of every kind, described by a few numbers, with its peers and a check of any result."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch
from cupyx.scipy import ndimage, signal
from torch.nn import functional

from benchmarks.kernel_cases import Run, random
from benchmarks.scene import in_own_type

_to_type = cupy.ElementwiseKernel("float32 x, float32 top", "T y", "y = min(max(rintf(x), 0.f), top)", "to_type")


class Work(NamedTuple):
    """`stage` is conv, blur or pool, with a zero border. With `outputs`, it is a layer."""

    stage: str
    size: int
    dtype: str
    shape: tuple[int, int, int, int] = (1, 1, 8192, 8192)
    layout: str = "nchw"
    stride: int = 1
    dilation: int = 1
    outputs: int = 0

    def __str__(self) -> str:
        words = [f"{'layer' if self.outputs else self.stage} {self.size}x{self.size}"]
        words += [f"{name} {value}" for name in ("stride", "dilation") if (value := getattr(self, name)) > 1]
        words += [f"{self.shape[1]} to {self.outputs} channels"] * bool(self.outputs)
        sides = "x".join(str(self.shape["nchw".index(axis)]) for axis in self.layout)
        return ", ".join([*words, f"{sides} {self.layout.upper()} {self.dtype}"])

    @property
    def row(self) -> np.ndarray:
        """Of a separable kernel."""
        offsets = np.arange(self.size) - self.size // 2
        row = np.exp(-0.5 * (offsets / self.sigma) ** 2) if self.stage == "blur" else np.ones(self.size)
        return row / row.sum()

    @property
    def sigma(self) -> float:
        return max(self.size // 2, 1) / 3

    @property
    def taps(self) -> np.ndarray:
        """As (outputs, channels, rows, columns)."""
        if self.stage != "conv":
            return np.outer(self.row, self.row)[None, None]
        mixed = (self.outputs, self.shape[1]) if self.outputs else (1, 1)
        taps = np.random.default_rng(0).uniform(0.05, 1, (*mixed, self.size, self.size))
        taps /= taps.sum((1, 2, 3), keepdims=True)
        return taps.astype(np.float16).astype(float) if self.outputs and self.dtype == "float16" else taps

    def planar(self, array: Any) -> Any:
        return array.transpose(0, 3, 1, 2) if self.layout == "nhwc" else array

    def image(self) -> cupy.ndarray:
        return random(tuple(self.shape["nchw".index(axis)] for axis in self.layout), self.dtype)

    def ours(self, image: cupy.ndarray, folder: str) -> Run:
        path, size = f"{folder}/taps.npy", self.size
        np.save(path, self.taps if self.outputs else self.taps[0, 0])
        chain = {
            "conv": f"conv --kernel {path} --stride {self.stride} --dilation {self.dilation}",
            "blur": f"blur --sigma {self.sigma} --radius {size // 2}",
            "pool": f"pool --window {size}x{size} --stride {self.stride} --anchor {size // 2},{size // 2}",
        }[self.stage]
        pipeline = in_own_type(f"{chain} --border constant")
        return lambda: self.planar(pipeline(image, layout=self.layout))

    def peers(self, image: cupy.ndarray) -> dict[str, Run]:
        """Those ways that are not hopeless, with the conversions that they need to give the same type."""
        planar, extent = self.planar(image), (self.size - 1) * self.dilation + 1
        found = {"PyTorch": self._torch(planar)} if self.size <= (15 if self.stage == "conv" else 63) else {}
        if self.outputs:
            return found

        def typed(compute: Callable[[], cupy.ndarray]) -> cupy.ndarray:
            values = compute()[..., :: self.stride, :: self.stride]
            if image.dtype.kind == "f":
                return cupy.ascontiguousarray(values, image.dtype)
            return _to_type(values, np.iinfo(image.dtype).max, cupy.empty(values.shape, image.dtype))

        spread = cupy.zeros((1, 1, extent, extent), np.float32)
        spread[..., :: self.dilation, :: self.dilation] = cupy.asarray(self.taps)
        row, options = cupy.asarray(self.row, np.float32), {"output": np.float32, "mode": "constant"}
        readable = (lambda: planar.astype(np.float32)) if self.dtype == "float16" else (lambda: planar)
        ways = {}
        if self.stage != "conv":
            ways["CuPy ndimage"] = lambda: ndimage.correlate1d(
                ndimage.correlate1d(readable(), row, 2, **options), row, 3, **options
            )
        elif extent <= 15:
            ways["CuPy ndimage"] = lambda: ndimage.correlate(readable(), spread, **options)
        if extent >= 9:
            flipped = spread[..., ::-1, ::-1]
            crop = slice((extent - 1) // 2, None)
            ways["CuPy FFT"] = lambda: signal.fftconvolve(planar.astype(np.float32), flipped, axes=(2, 3))[
                ..., crop, crop
            ][..., : self.shape[2], : self.shape[3]]
        return found | {name: functools.partial(typed, way) for name, way in ways.items()}

    def _torch(self, planar: cupy.ndarray) -> Run:
        tensor, channels = torch.from_dlpack(planar), self.shape[1]
        real = tensor.dtype if tensor.is_floating_point() else torch.float32
        weights = torch.tensor(self.taps if self.stage == "conv" else self.row[None, None, None], dtype=real).cuda()
        weights = weights if self.outputs else weights.expand(channels, -1, -1, -1).contiguous()
        if self.layout == "nhwc":
            weights = weights.contiguous(memory_format=torch.channels_last)
        half, step, groups = self.size // 2, self.stride, 1 if self.outputs else channels

        def run() -> cupy.ndarray:
            values = tensor.to(real)
            if self.stage == "conv":
                values = functional.conv2d(values, weights, None, step, half * self.dilation, self.dilation, groups)
            elif self.stage == "pool" and self.size <= 3 * step:
                values = functional.avg_pool2d(values, self.size, step, half)
            else:
                values = functional.conv2d(values, weights, None, (1, step), (0, half), 1, groups)
                values = functional.conv2d(values, weights.mT, None, (step, 1), (half, 0), 1, groups)
            if not tensor.is_floating_point():
                values = values.round_().clamp_(0, np.iinfo(self.dtype).max).to(tensor.dtype)
            return values

        return run

    def check(self, image: cupy.ndarray, result: Any, share: float) -> None:
        """At the corners and 30 other places, to a `share` of the largest pixel, beyond the result's rounding."""
        planar, result, (frames, channels, height, width) = self.planar(image), cupy.from_dlpack(result), self.shape
        rows, columns = math.ceil(height / self.stride), math.ceil(width / self.stride)
        places = np.random.default_rng(0).integers(0, (frames, rows, columns), (32, 3))
        places[:2] = (0, 0, 0), (frames - 1, rows - 1, columns - 1)
        n, y, x = cupy.asarray(places.T)
        offsets = (cupy.arange(self.size) - self.size // 2) * self.dilation
        ys, xs = ((each[:, None] * self.stride + offsets)[:, None] for each in (y, x))
        ys, xs, c = ys[..., None], xs[:, :, None], cupy.arange(channels)[:, None, None]
        inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
        windows = (planar[n[:, None, None, None], c, ys % height, xs % width] * inside).get().astype(float)
        exact = np.einsum("pcrs,kcrs->pk" if self.outputs else "pcrs,kors->pc", windows, self.taps)
        rounding = 0.5 if image.dtype.kind != "f" else 255 * np.finfo(image.dtype).eps
        error = np.abs(result[n, :, y, x].get() - exact).max()
        assert error <= rounding + share * (65535 if self.dtype == "uint16" else 255), f"{self}: off by {error}"


def named() -> Iterator[Work]:
    yield from (Work("conv", size, "float32") for size in (63, 127))
    yield Work("conv", 127, "uint8")
    yield from (Work("conv", 3, dtype, (16, 64, 224, 224), outputs=64) for dtype in ("float32", "float16"))
    yield Work("conv", 7, "float32", (64, 3, 448, 448), stride=2, outputs=64)
    yield from (Work("pool", 2, dtype, stride=2) for dtype in ("uint8", "uint16"))
    yield Work("conv", 5, "uint8", stride=2)
    yield from (Work("pool", size, "uint8") for size in (101, 501))
    yield from (Work("blur", 301, "float32"), Work("blur", 601, "uint8"), Work("conv", 3, "float32", dilation=64))


def seeded(seed: int) -> Work:
    generator = np.random.default_rng(seed)

    def choose(*options: Any) -> Any:
        return options[generator.integers(len(options))]

    layout, stage = choose("nchw", "nhwc"), choose("conv", "conv", "conv", "blur", "pool", "layer")
    if stage == "layer":
        channels, side = choose(3, 16, 32, 64, 128, 256), choose(56, 112, 150, 224)
        shape = (max((choose(8, 32) << 20) // (max(channels, 16) * side * side), 1), channels, side, side)
        size, outputs = choose(1, 3, 3, 3, 5, 7 if channels == 3 else 3), choose(16, 32, 64, 128)
        stride, dilation = choose((1, 1), (1, 1), (2, 1), (1, 2))
        return Work("conv", size, choose("float32", "float16"), shape, layout, stride, dilation, outputs)
    height, width = choose((390, 390), (1080, 1920), (1023, 1025), (2160, 3840), (3000, 4001), (4096, 4096))
    channels = choose(1, 1, 3, 4)
    shape = (max((choose(1, 16, 64) << 20) // (channels * height * width), 1), channels, height, width)
    size = int(2 ** generator.uniform(0, 8)) | 1
    stride = choose(1, 1, 1, 2, 3, 4) if stage != "blur" else 1
    dilation = choose(1, 1, 2, 4, 16, 32) if stage == "conv" and size <= 9 else 1
    dtype = choose("uint8", "uint8", "uint16", "uint16", "float16", "float32", "float32")
    return Work(stage, size, dtype, shape, layout if channels > 1 else "nchw", stride, dilation)


def ladders() -> dict[str, list[Work]]:
    sizes = (*range(1, 27, 2), 31, 35, 39, 43, 47, 51, 63, 85, 87, 101, 127, 129, 169, 171, 201, 255)
    kinds = [("conv", dtype) for dtype in ("uint8", "uint16", "float32")]
    kinds += [("blur", "uint8"), ("blur", "float32"), ("pool", "uint8"), ("pool", "float32")]
    return {f"{stage}, {dtype}": [Work(stage, size, dtype) for size in sizes] for stage, dtype in kinds}
