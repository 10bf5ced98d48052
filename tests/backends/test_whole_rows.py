"""Moves that a GPU makes in aligned pieces, or by whole warps, where the rows allow that."""

import numpy as np
import pytest

import imgpipe
from tests import oracle


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("width", [32, 528, 1104])
def test_flips_of_aligned_rows(device, dtype, width):
    frames = oracle.pixels((2, 37, width), dtype)
    np.testing.assert_array_equal(imgpipe.flip(frames, layout="nhw"), frames[..., ::-1])
    np.testing.assert_array_equal(imgpipe.flip(frames, axis="y", layout="nhw"), frames[:, ::-1])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("width", [511, 640, 1301])
def test_grey_of_wide_pictures(device, dtype, width):
    picture = oracle.pixels((41, width, 3), dtype)
    oracle.assert_within(imgpipe.gray(picture)[..., 0], picture @ np.array([0.299, 0.587, 0.114]), 1e-6)


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_a_warp_of_three_floats_is_that_of_each(device, method):
    picture = oracle.pixels((90, 150, 3), "float32")
    picture[40, 50, 1] = np.nan
    turned = imgpipe.Pipeline(f"warp --matrix 0.99,0.12,-4,-0.12,0.99,9 --method {method}")
    expected = np.stack([turned(picture[..., channel].copy()) for channel in range(3)], -1)
    found = turned(picture)
    np.testing.assert_allclose(found[..., 1], expected[..., 1], rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(*(each[~np.isnan(found)] for each in (found, expected)), rtol=1e-5, atol=1e-3)
