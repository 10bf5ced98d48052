"""Medians and morphology."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests import oracle

TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"]


def shape_of(text):
    if isinstance(text, int):
        return oracle.disk(text), f"--disk {text}"
    if text.startswith("random"):
        footprint = np.random.default_rng(0).random(tuple(map(int, text[7:].split("x")))) < 0.7
        np.save("footprint.npy", footprint)
        return footprint, "--footprint footprint.npy"
    return np.ones(tuple(map(int, text.split("x")))[::-1], bool), f"--window {text}"


def cases(windows):
    """Each window on the usual types, and each of the others on a few."""
    usual = list(itertools.product(windows, ["uint8", "uint16", "float32"]))
    rare = [
        (window, dtype)
        for n, dtype in enumerate(TYPES)
        for window in windows[n % 3 :: 3]
        if (window, dtype) not in usual
    ]
    return [
        (window, dtype, oracle.BORDERS[n % 6], ("nchw", "nhwc")[n // 2 % 2])
        for n, (window, dtype) in enumerate(usual + rare)
    ]


@pytest.mark.parametrize(
    ("window", "dtype", "border", "layout"),
    cases(["3x3", "5x5", "7x7", "4x2", 2, "9x9", "1x90", "17x19", "random 13x36"]),
)
@pytest.mark.sweep(8)
def test_median(at_any_size, window, dtype, border, layout):
    (footprint, option), image = (
        shape_of(window),
        oracle.pixels((1, 3, 93, 75 if layout == "nhwc" else 144), dtype, wild=True),
    )
    result = at_any_size(f"median {option} --border {border} --value 7", oracle.in_layout(image, layout), layout=layout)
    expected = oracle.ranked(image, footprint, footprint.sum() // 2, border, 7)
    np.testing.assert_array_equal(result, oracle.in_layout(expected, layout))


@pytest.mark.parametrize(
    ("window", "dtype"), [("3x3", "uint8"), (3, "int16"), ("41x41", "uint8"), (20, "uint8"), (20, "uint16")]
)
@pytest.mark.parametrize("percentile", [0, 1, 33.3, 99.9, 100])
@pytest.mark.sweep(10)
def test_percentiles_are_scipys(device, window, dtype, percentile):
    (footprint, option), image = shape_of(window), oracle.pixels((45, 70), dtype, wild=True)
    expected = ndimage.percentile_filter(image, percentile, footprint=footprint, mode="nearest")
    np.testing.assert_array_equal(imgpipe.Pipeline(f"median {option} --percentile {percentile}")(image), expected)


@pytest.mark.parametrize(("dtype", "chain"), [("uint8", ""), ("uint8", "mul --with 2 |"), ("float32", "")])
def test_a_very_wide_median(device, dtype, chain):
    image = oracle.pixels((9, 70), dtype)
    expected = oracle.ranked(image, np.ones((45, 67), bool), 45 * 67 // 2, "reflect") * (2.0 if chain else 1)
    result = imgpipe.Pipeline(f"{chain} median --window 67x45 --border reflect")(image, out_dtype="float32")
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("window", ["15x17", "16x16", "255x255", 9])
@pytest.mark.parametrize(("dtype", "low", "high"), [("uint8", 0, 255), ("int8", -128, 127), ("uint8", 9, 9)])
def test_a_window_may_be_full_of_one_value(device, window, dtype, low, high):
    """A count of 255 is the most that a byte holds."""
    (footprint, option), image = shape_of(window), np.full((40, 70), high, dtype)
    image[25:, 50:] = low
    lows = (
        ndimage.correlate((image == low).astype(int), footprint.astype(int), mode="nearest")
        if footprint.size < 400
        else 0
    )
    expected = np.where(lows > footprint.sum() // 2, low, np.full(image.shape, high))
    np.testing.assert_array_equal(imgpipe.Pipeline(f"median {option}")(image), expected)


@pytest.mark.parametrize("side", [3, 5, 7, 9])
def test_sorting_networks_on_two_levels(device, side):
    """A network that is right for all inputs of 0 and 1 is right for any."""
    image = (np.random.default_rng(side).random((700, 700)) < 0.5).astype("uint8")
    expected = ndimage.correlate(image, np.ones((side, side)), mode="nearest") > side * side // 2
    np.testing.assert_array_equal(imgpipe.median(image, window=side), expected)


@pytest.mark.parametrize(
    ("window", "dtype", "border", "layout"),
    cases(["3x3", "6x2", "15x15", "22x45", 3, 10, "random 5x4", "random 20x31"]),
)
@pytest.mark.sweep(4)
def test_erosion_and_dilation(at_any_size, window, dtype, border, layout):
    (footprint, option), image = (
        shape_of(window),
        oracle.pixels((1, 3, 70, 75 if layout == "nhwc" else 144), dtype, wild=True),
    )
    stage = ("erode", "dilate")[len(option + dtype + border) % 2]
    result = at_any_size(
        f"{stage} {option} --border {border} --value 7", oracle.in_layout(image, layout), layout=layout
    )
    expected = oracle.ranked(image, footprint, -(stage == "dilate"), border, 7, mirrored=stage == "dilate")
    np.testing.assert_array_equal(result, oracle.in_layout(expected, layout))


@pytest.mark.parametrize(
    ("window", "border"), list(zip(["3x3", "4x6", "random 4x5", 12, "200x101"], oracle.SCIPY_MODES, strict=True))
)
@pytest.mark.parametrize(
    ("stage", "function"),
    [
        ("erode", ndimage.grey_erosion),
        ("dilate", ndimage.grey_dilation),
        ("open", ndimage.grey_opening),
        ("close", ndimage.grey_closing),
        ("tophat", ndimage.white_tophat),
        ("tophat --black", ndimage.black_tophat),
    ],
)
@pytest.mark.sweep(12)
def test_morphology_is_scipys(device, stage, function, window, border):
    (footprint, option), image = shape_of(window), np.cumsum(oracle.pixels((120, 300), "int8") // 32, 1).astype("int16")
    expected = function(image, footprint=footprint, mode=oracle.SCIPY_MODES[border])
    np.testing.assert_array_equal(imgpipe.Pipeline(f"{stage} {option} --border {border}")(image), expected)


def test_a_valid_tophat_keeps_its_place(device):
    image = oracle.pixels((30, 40), "uint8")
    np.testing.assert_array_equal(
        imgpipe.tophat(image, window=(4, 3), border="valid"), imgpipe.tophat(image, window=(4, 3))[2:-2, 3:-3]
    )


@pytest.mark.parametrize(
    "chain", ["median", "median --window 11", "erode --disk 6", "dilate", "max --with 0", "median --outliers 1"]
)
def test_the_tiniest_floats_are_kept(device, chain):
    whole = oracle.pixels((30, 40), "uint16").astype("uint32")
    expected = whole if "outliers" in chain else imgpipe.Pipeline(chain)(whole)
    np.testing.assert_array_equal(imgpipe.Pipeline(chain)(whole.view("float32")).view("uint32"), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int64", "float32"])
def test_hot_pixels(at_any_size, dtype):
    image = (oracle.pixels((40, 90), "uint8") // 4).astype(dtype)
    image[::7, ::9] = 250
    middle = ndimage.median_filter(image, 3, mode="nearest")
    expected = np.where(np.abs(image.astype(float) - middle) > 30, middle, image)
    np.testing.assert_array_equal(at_any_size("median --outliers 30", image), expected)


def test_ranks_keep_fractions_and_fuse_with_their_neighbours(at_any_size):
    image = oracle.pixels((50, 130), "uint8")
    sums = oracle.correlate(image, np.ones((3, 3)), "replicate") - 900
    expected = oracle.correlate(oracle.ranked(sums, np.ones((3, 3), bool), 4), oracle.SOBEL) / 9
    result = at_any_size("pool --window 3x3 | sub --with 100 | median | sobel --axis x", image, out_dtype="float64")
    np.testing.assert_array_equal(result, expected)


def test_ranks_of_128_bit_values(device):
    image = oracle.pixels((9, 20), "int64")
    for stage in ("median", "erode"):
        result = imgpipe.Pipeline(f"mul --with 1024 | {stage} | div --with 1024")(image)
        np.testing.assert_array_equal(result, imgpipe.Pipeline(stage)(image))
