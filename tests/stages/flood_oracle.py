"""The flooding stages, written from their definitions with no thought of speed."""

import itertools

import numpy as np
from scipy import ndimage


def structure(ndim, diagonal):
    return ndimage.generate_binary_structure(ndim, ndim if diagonal else 1)


def neighbours(array, diagonal, outside):
    """For each direction in raster order, the array of each pixel's neighbour."""
    padded, near = np.pad(array, 1, constant_values=outside), structure(array.ndim, diagonal)
    return np.stack(
        [
            padded[tuple(slice(at, at + size) for at, size in zip(way, array.shape, strict=True))]
            for way in itertools.product(range(3), repeat=array.ndim)
            if near[way] and set(way) != {1}
        ]
    )


def settled(state, step):
    while not np.array_equal(state, after := step(state)):
        state = after
    return state


def levels(values, starts, diagonal):
    """Values and starts are floats, with infinity for a wall and for no start."""
    return settled(starts, lambda now: np.minimum(now, np.maximum(values, neighbours(now, diagonal, np.inf).min(0))))


def reconstructed(image, seed, diagonal):
    values = np.where(np.isnan(image), np.inf, -image.astype(float))
    return np.where(np.isnan(image), np.nan, -levels(values, np.fmax(values, -seed.astype(float)), diagonal))


def filled(image, diagonal):
    values = np.where(np.isnan(image), -np.inf, image.astype(float))
    is_open = (neighbours(np.zeros(image.shape), False, 1).max(0) > 0) | np.isnan(image)
    return np.where(np.isnan(image), np.nan, levels(values, np.where(is_open, values, np.inf), not diagonal))


def maxima(image, height, diagonal):
    cut = reconstructed(image, image - np.asarray(height, image.dtype if image.dtype.kind == "f" else float), diagonal)
    around = neighbours(cut, diagonal, np.nan)
    is_lower = settled(
        (around > cut).any(0), lambda now: now | (neighbours(now, diagonal, False) & (around == cut)).any(0)
    )
    return ~is_lower & ~np.isnan(image)


def watershed(image, seeds, mask, diagonal):
    values = np.where((mask != 0) & ~np.isnan(image), image.astype(float), np.inf)
    seeds = np.where(values < np.inf, seeds, 0)
    level = levels(values, np.where(seeds != 0, values, np.inf), diagonal)
    around = neighbours(level, diagonal, np.inf)
    steps = settled(
        np.where((seeds != 0) | (around < level).any(0), 0, np.inf),
        lambda now: np.minimum(now, np.where(around == level, neighbours(now, diagonal, np.inf) + 1, np.inf).min(0)),
    )
    best = np.where(around == around.min(0), neighbours(steps, diagonal, np.inf), np.inf).argmin(0)[None]
    takes = (seeds == 0) & (level < np.inf)
    return settled(
        seeds, lambda now: np.where(takes, np.take_along_axis(neighbours(now, diagonal, 0), best, 0)[0], now)
    )


def separated(mask, height, diagonal, least=0):
    depths = np.where(mask, ndimage.distance_transform_edt(mask), np.nan).astype(np.float32)
    seeds = ndimage.label(maxima(depths, height, diagonal), structure(mask.ndim, diagonal))[0]
    labels, numbered = watershed(-depths, seeds, mask, diagonal), np.zeros(mask.shape, np.uint32)
    for label in dict.fromkeys(labels[labels > 0].tolist()):
        if (labels == label).sum() >= least:
            numbered[labels == label] = numbered.max() + 1
    return numbered


def spiral(side: int) -> np.ndarray:
    """A mask of one path, a pixel wide, that winds from the top left corner to the middle."""
    mask = np.zeros((side, side), np.uint8)
    for near in range(0, side // 2 - 1, 2):
        far = side - 1 - near
        mask[near, max(near - 2, 0) : far + 1] = mask[near : far + 1, far] = 255
        mask[far, near : far + 1] = mask[near + 2 : far + 1, near] = 255
    return mask
