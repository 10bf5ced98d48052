"""Describes how a file stored its pixels, which an output follows unless something says otherwise."""

from typing import NamedTuple

import numpy as np

from imgpipe.graph.types import UINT8, Array

# The value of --quality that asks for no loss at all.
LOSSLESS = 101


class Coding(NamedTuple):
    """Describes how a file stored its pixels: with what loss, in how many bits, and whether compressed."""

    quality: int | None = None
    """The least quality, on the file's own scale, that loses no more than the file did. None if it is lossless."""
    chroma: str | None = None
    """The sampling that loses no more colour than the file did, if it is lossy: 420 or 444."""
    is_one_bit: bool = False
    """Whether it had one bit a pixel, which is read as 0 and 255."""
    is_compressed: bool = False
    """Whether it is a TIFF that is compressed."""
    is_predicted: bool = False
    """Whether that TIFF's compression drew on the likeness of neighbours."""
    has_sidecar: bool = False
    """Whether it is a raw file that a FILE.json describes."""


def finest(each: list[Coding]) -> Coding:
    """Gives the coding that loses nothing more of any of these files."""
    best = max(each, key=lambda coding: coding.quality or LOSSLESS)
    chroma = max(coding.chroma or "444" for coding in each)
    return best._replace(chroma=chroma, is_one_bit=all(coding.is_one_bit for coding in each))


def is_black_and_white(values: Array) -> bool:
    """Tells whether these are bytes that are all 0 or 255."""
    return values.dtype == UINT8 and bool((values + np.uint8(1)).max() <= 1)


def in_fewest_bits(pixels: Array, coding: Coding) -> Array:
    """Gives (N, H, W, C) as booleans, if they come from one bit a pixel and that still holds them."""
    return pixels != 0 if coding.is_one_bit and pixels.shape[3] == 1 and is_black_and_white(pixels) else pixels
