"""Ranks of large windows, which the CPU finds in sorted blocks."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import imgpipe


def values(shape, dtype):
    rng = np.random.default_rng(5)
    if np.dtype(dtype).kind == "f":
        found = (rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, shape)).astype(dtype)
    else:
        found = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    found[20:40, 30:60] = found[0, 0]
    return found


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint16", "int16", "int32", "uint32"])
@pytest.mark.parametrize(("width", "height", "percent"), [(15, 15, 50), (9, 35, 20), (41, 3, 95)])
@pytest.mark.sweep(8)
def test_rectangles_across_several_blocks(device, dtype, width, height, percent):
    image = values((75, 170), dtype)
    expected = ndimage.percentile_filter(image, percent, (height, width), mode="nearest")
    np.testing.assert_array_equal(imgpipe.median(image, window=(width, height), percentile=percent), expected)


def test_disk_on_interleaved_channels(device):
    image = values((70, 90, 3), "float32")
    disk = np.hypot(*np.mgrid[-8:9, -8:9]) <= 8
    expected = ndimage.median_filter(image, footprint=disk[..., None], mode="mirror")
    np.testing.assert_array_equal(imgpipe.median(image, footprint=disk, border="reflect"), expected)


@pytest.mark.parametrize("shape", [(1, 1), (1, 80), (80, 1), (33, 65), (300, 70), (331, 97)])
def test_fractions_in_a_chain_whose_input_is_used_again(device, shape):
    image = np.random.default_rng(6).integers(0, 65536, shape).astype(np.uint16)
    blurred = imgpipe.Pipeline("blur --sigma 1")(image, out_dtype="float32")
    expected = ndimage.maximum_filter(blurred - ndimage.median_filter(blurred, 15, mode="nearest"), 3, mode="nearest")
    chain = "blur --sigma 1 | sub --with (median --window 15) | dilate"
    np.testing.assert_array_equal(imgpipe.Pipeline(chain)(image, out_dtype="float32"), expected)


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize(("nan", "median"), [("spread", np.median), ("skip", np.nanmedian)])
def test_nan(device, nan, median):
    image = np.random.default_rng(7).normal(size=(70, 100)).astype(np.float32)
    image[5:25, 60:80] = image[50, ::37] = np.nan
    expected = median(sliding_window_view(np.pad(image, 7, "edge"), (15, 15)), (2, 3))
    np.testing.assert_array_equal(imgpipe.median(image, window=15, nan=nan), expected)


def test_volume(device):
    volume = np.random.default_rng(8).normal(size=(6, 40, 70)).astype(np.float32)
    expected = ndimage.median_filter(volume, (5, 9, 9), mode="nearest")
    np.testing.assert_array_equal(imgpipe.median(volume, window=(9, 9, 5), layout="nhw"), expected)


def test_window_of_the_largest_blocks(device):
    image = values((140, 270), "float32")
    windows = sliding_window_view(np.pad(image, ((32, 32), (43, 43)), "edge"), (65, 87))[::13, ::7]
    np.testing.assert_array_equal(imgpipe.median(image, window=(87, 65))[::13, ::7], np.median(windows, (2, 3)))


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_nan_is_skipped_under_any_shape(device):
    image = np.random.default_rng(9).normal(size=(50, 80)).astype(np.float32)
    image[5:25, 50:70] = image[40, ::17] = np.nan
    disk = np.hypot(*np.mgrid[-7:8, -7:8]) <= 7
    expected = np.nanmedian(sliding_window_view(np.pad(image, 7, "edge"), (15, 15))[..., disk], 2)
    np.testing.assert_array_equal(imgpipe.median(image, footprint=disk, nan="skip"), expected)


PAD_MODES = {
    "constant": "constant",
    "replicate": "edge",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "wrap": "wrap",
}


@pytest.mark.parametrize("border", PAD_MODES)
@pytest.mark.parametrize("window", [(41, 3), (2, 40), (16, 13), (8191, 1)])
def test_erosion_by_a_window_past_the_image(device, border, window):
    image = np.random.default_rng(0).integers(1, 256, (5, 7), "uint8")
    padded = np.pad(image, [(side // 2, (side - 1) // 2) for side in window[::-1]], PAD_MODES[border])
    expected = sliding_window_view(padded, window[::-1]).min((2, 3))
    np.testing.assert_array_equal(imgpipe.erode(image, window=window, border=border), expected)


def test_the_largest_window_needs_little_memory_on_a_small_image(command, device):
    image = np.random.default_rng(0).random((16, 16), "float32")
    np.save("in.npy", image)
    command("tophat --window 8191 in.npy --memory 2M -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), image - image.min())
