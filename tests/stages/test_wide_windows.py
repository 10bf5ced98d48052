"""Morphology with a rectangle that is far larger than the image."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import imgpipe

MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "symmetric": "symmetric", "wrap": "wrap"}


@pytest.mark.parametrize("border", MODES)
@pytest.mark.parametrize("window", [(41, 3), (2, 40), (16, 13), (8191, 1)])
def test_erosion_by_a_window_past_the_image(device, border, window):
    image = np.random.default_rng(0).integers(1, 256, (5, 7), "uint8")
    padded = np.pad(image, [(side // 2, (side - 1) // 2) for side in window[::-1]], MODES[border])
    expected = sliding_window_view(padded, window[::-1]).min((2, 3))
    np.testing.assert_array_equal(imgpipe.erode(image, window=window, border=border), expected)


def test_the_largest_window_needs_little_memory_on_a_small_image(command, device):
    image = np.random.default_rng(0).random((16, 16), "float32")
    np.save("in.npy", image)
    command("tophat --window 8191 in.npy --memory 2M -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), image - image.min())
