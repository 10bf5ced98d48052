"""Li's level and the triangle's, and the vesselness filter of samples/, against scikit-image."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import imgpipe

METHODS = ["li", "triangle"]


def spots(seed, shape=(90, 120)):
    random = np.random.default_rng(seed)
    values = ndimage.gaussian_filter((random.random(shape) < 0.004) * 2500.0, 2) + random.normal(30, 4, shape)
    return (255 - values if seed % 2 else values).clip(0, 255)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("uint8", 1, 0), ("uint16", 9, 500), ("int16", 3, -400), ("int32", 5, 10**6), ("float32", 0.01, -1)],
)
def test_levels_are_those_of_scikit_image(device, method, dtype, scale, offset):
    level_of = getattr(pytest.importorskip("skimage.filters"), f"threshold_{method}")
    frames = np.stack([spots(seed) * scale + offset for seed in range(4)]).astype(dtype)
    for frame, found in zip(frames, imgpipe.threshold(frames, level=method, layout="nhw"), strict=True):
        assert ((found > 0) != (frame > level_of(frame))).sum() <= (3 if dtype == "float32" else 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_missing_pixels_move_no_level(device, method, dtype):
    values = (spots(0) + 100).astype(dtype)
    padded = np.ma.masked_equal(np.pad(values, ((0, 200), (0, 0))), 0)
    np.testing.assert_array_equal(imgpipe.threshold(padded, level=method)[:90], imgpipe.threshold(values, level=method))


def test_nan_moves_no_level_of_otsus(device):
    values = spots(0).astype("float32")
    padded = np.pad(values, ((0, 900), (0, 0)), constant_values=np.nan)
    np.testing.assert_array_equal(imgpipe.threshold(padded, level="otsu")[:90], imgpipe.threshold(values, level="otsu"))


@pytest.mark.parametrize("method", METHODS)
def test_flat_and_odd_frames_have_a_level(device, method):
    for value in (0, 7, np.nan):
        assert not imgpipe.threshold(np.full((4, 5), value, "float32"), level=method).any()
    row = np.array([[1, 1, 1, 1, 9, np.inf, -np.inf, np.nan]])
    assert imgpipe.threshold(row, level=method).tolist() == [[0, 0, 0, 0, 1, 1, 0, 0]]


@pytest.mark.parametrize("method", METHODS)
def test_a_volume_has_one_level(device, shrink_strips, method):
    volume = np.stack([spots(0) / (1 + z) for z in range(3)]).astype("uint8")
    wanted = imgpipe.threshold(np.vstack(volume), level=method)
    shrink_strips(5000)
    np.testing.assert_array_equal(np.vstack(imgpipe.threshold(volume, level=method, layout="zyx")), wanted)


def test_the_vesselness_sample_is_frangis_filter(device):
    filters = pytest.importorskip("skimage.filters")
    y, x = np.indices((120, 140))
    vessels = np.exp(-((y - 60 - 20 * np.sin(x / 20)) ** 2) / 18) + np.exp(-((x - y / 2 - 40) ** 2) / 6)
    values = (200 - 80 * vessels + np.random.default_rng(0).normal(0, 2, x.shape)).astype("uint8")
    found = imgpipe.expr(values, file=Path(__file__).parents[2] / "samples" / "vesselness.txt")
    wanted = filters.frangi(values.astype(float), sigmas=(2, 3, 5), mode="nearest")
    np.testing.assert_allclose(found[20:-20, 20:-20], wanted[20:-20, 20:-20], atol=0.01)
    assert wanted.max() > 0.5
