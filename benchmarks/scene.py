"""Stand-ins for a large photograph, a mask and a measured PSF."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import imgpipe

SAMPLE = Path(__file__).parent.parent / "samples" / "buildings.bin"


def photograph(shape: tuple[int, ...], dtype: str = "uint8") -> np.ndarray:
    """The sample scene, mirrored over and over, with a sensor's noise. `shape` is (H, W) or (H, W, C)."""
    scene = np.fromfile(SAMPLE, np.uint8).reshape(390, 390)
    tiled = np.pad(scene, [(0, max(size - 390, 0)) for size in shape[:2]], "symmetric")[: shape[0], : shape[1]]
    noise = 4 * np.random.default_rng(0).standard_normal(shape, np.float32)
    values = (tiled.reshape(*shape[:2], *[1] * len(shape[2:])) + noise).clip(0, 255)
    return (values * (257 if dtype == "uint16" else 1)).astype(dtype)


def measured_psf(side: int) -> np.ndarray:
    """A microscope's double cone of light, which is no product of three lines."""
    z, y, x = np.indices((side,) * 3) - side // 2
    spread = 1.5**2 + (0.35 * z) ** 2
    return (np.exp(-(x * x + y * y) / (2 * spread) - (4 * z / side) ** 2) / spread).astype(np.float32)


def blobs(side: int, grain: int = 16) -> np.ndarray:
    """A mask of which a third is set, in smooth objects about two grains across."""
    coarse = np.random.default_rng(0).normal(size=(side // grain, side // grain)).astype(np.float32)
    return (np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)) > 0.35).astype(np.uint8)


def hills(shape: tuple[int, ...]) -> np.ndarray:
    """Smooth noise as float32, with a basin every 20 pixels or so."""
    from scipy import ndimage

    return np.asarray(ndimage.gaussian_filter(np.random.default_rng(0).random(shape, np.float32), 4))


def in_own_type(chain: str) -> Callable[..., Any]:
    """Gives a pipeline whose result has its input's type, as the peers' results do. Arithmetic would widen it."""
    return functools.partial(imgpipe.Pipeline(chain), out_dtype="same")


def turned_series(frames: int) -> np.ndarray:
    """Gives uint16 frames of 1024x1024. All but the first are turned by 2 degrees, and each has drifted a little."""
    import cv2

    scene = cv2.GaussianBlur(np.random.default_rng(0).normal(2e4, 4e3, (1200, 1200)), (0, 0), 6)
    moves = (
        cv2.getRotationMatrix2D((600, 600), 2 * (at > 0), 1) + np.c_[np.zeros((2, 2)), [0.7 * at - 88, -88]]
        for at in range(frames)
    )
    return np.stack([cv2.warpAffine(scene, each, (1024, 1024), flags=cv2.INTER_LANCZOS4) for each in moves]).astype(
        np.uint16
    )
