"""Convolution, against the oracle, over borders, types, sizes and layouts."""

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests import oracle


def fractions(*shape):
    taps = np.random.default_rng(shape).uniform(-0.5, 1, shape)
    return taps / np.abs(taps).sum(axis=(-1, -2), keepdims=True)


@pytest.mark.parametrize("border", oracle.BORDERS)
@pytest.mark.parametrize("size", [(3, 3), (2, 5), (9, 8)])
def test_every_border(device, border, size):
    image, taps = oracle.pixels((71, 299), "uint8"), fractions(*size)
    result = imgpipe.conv(image, taps, border=border, value=40)
    oracle.assert_within(result, oracle.correlate(image, taps, border, 40), oracle.bound(image, taps))


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("size", [(5, 5), (17, 19)])
def test_every_type(device, dtype, size):
    image, taps = oracle.pixels((40, 272), dtype), fractions(*size)
    result = imgpipe.conv(image, taps, border="reflect", out_dtype="same")
    assert result.dtype == dtype
    oracle.assert_within(result, oracle.correlate(image, taps, "reflect"), oracle.bound(image, taps))


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1), (7, 7), (15, 15), (31, 31), (63, 63)])
@pytest.mark.parametrize("channels", [1, 3])
def test_sizes_on_interleaved_channels(device, size, channels):
    image, taps = oracle.pixels((70, 141, channels), "uint8"), fractions(*size)
    result = imgpipe.conv(image, taps, border="symmetric", out_dtype="float32")
    expected = oracle.correlate(np.moveaxis(image, 2, 0), taps, "symmetric")
    oracle.assert_within(result, np.moveaxis(expected, 0, 2), oracle.bound(image, taps))


@pytest.mark.parametrize("width", [302, 370, 390, 391, 446])
@pytest.mark.parametrize("border", ["replicate", "wrap"])
def test_stacks_of_frames_with_misaligned_rows(device, width, border):
    image, taps = oracle.pixels((3, 85, width), "uint8"), fractions(5, 5)
    result = imgpipe.conv(image, taps, border=border, layout="nhw")
    oracle.assert_within(result, oracle.correlate(image, taps, border), oracle.bound(image, taps))
    gradients = [oracle.correlate(image, each, border) for each in (oracle.SOBEL, oracle.SOBEL.T)]
    np.testing.assert_array_equal(imgpipe.sobel(image, border=border, layout="nhw"), gradients)


@pytest.mark.parametrize("border", oracle.NUMPY_MODES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (5, 1), (3, 2)])
def test_a_kernel_larger_than_the_image(device, border, shape):
    image, taps = oracle.pixels(shape, "uint8"), np.arange(81).reshape(9, 9) % 7 - 3
    result = imgpipe.conv(image, taps, border=border, out_dtype="int32")
    np.testing.assert_array_equal(result, oracle.correlate(image, taps, border))


def test_one_bright_pixel_matches_scipy(device):
    image, taps = np.zeros((7, 8), "int16"), np.array([[1, 2, 3], [4, 5, 6]])
    image[3, 4] = 100
    np.testing.assert_array_equal(imgpipe.conv(image, taps), ndimage.correlate(image, taps, mode="constant"))
    flipped = ndimage.correlate(image, taps[::-1, ::-1], mode="constant")
    np.testing.assert_array_equal(imgpipe.conv(image, taps, flip=True), flipped)


def test_taps_stay_fractional_on_integer_pixels(device):
    assert imgpipe.conv(np.array([[0, 100, 0]], "uint8"), "0.25,0.5,0.25").tolist() == [[25, 50, 25]]


@pytest.mark.parametrize("rounding", ["nearest", "half-up", "trunc", "floor"])
@pytest.mark.parametrize(
    ("dtype", "size", "largest", "divisor"),
    [
        ("int8", 3, 3, 4),
        ("uint8", 15, 100, 250),
        ("uint8", 7, 10**6, 10**5),
        ("uint16", 5, 20_000, 65_536),
        ("int32", 3, 2**50, 2**51),
    ],
)
def test_integer_work_is_exact(device, rounding, dtype, size, largest, divisor):
    image = oracle.pixels((19, 37), dtype)
    taps = np.random.default_rng(size).integers(-largest, largest, (size, size), endpoint=True)
    np.save("taps.npy", taps)
    chain = imgpipe.Pipeline(f"conv --kernel taps.npy --divisor {divisor} | clamp --to int32 --round {rounding}")
    sums = oracle.correlate(image.astype(object), taps)
    np.testing.assert_array_equal(chain(image), oracle.divide_exactly(sums, divisor, rounding, "int32"))


@pytest.mark.parametrize(
    "options",
    [
        {"anchor": (0, 2)},
        {"stride": (2, 3)},
        {"dilation": (3, 2)},
        {"stride": (2, 2), "dilation": (20, 1), "anchor": (3, 0)},
    ],
)
@pytest.mark.parametrize("size", [(3, 4), (7, 6)])
def test_anchor_stride_and_dilation(device, options, size):
    image, taps = oracle.pixels((45, 83), "uint8"), oracle.pixels(size, "int8")
    result = imgpipe.conv(image, taps, border="wrap", bias=-7, out_dtype="int32", **options)
    np.testing.assert_array_equal(result, oracle.correlate(image, taps, "wrap", **options) - 7)


@pytest.mark.parametrize(("count", "size"), [(2, 3), (5, 3), (32, 7)])
def test_a_bank_stacks_its_results(device, count, size):
    image, taps = oracle.pixels((2, 35, 70), "uint8"), fractions(count, size, size)
    result = imgpipe.conv(image, taps, layout="nhw", bias=np.arange(count))
    expected = np.stack([oracle.correlate(image, each) + index for index, each in enumerate(taps)])
    oracle.assert_within(result, expected, oracle.bound(image, taps[0]))


def test_a_bank_of_different_sizes(device):
    image = oracle.pixels((9, 11), "uint8")
    result = imgpipe.conv(image, ["1,2,1", "1,0;0,-1"], out_dtype="int16")
    np.testing.assert_array_equal(result, [oracle.correlate(image, taps) for taps in ([1, 2, 1], [[1, 0], [0, -1]])])


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    ("dtype", "channels", "kernels", "tap_type"),
    [
        ("uint8", 3, 5, "int8"),
        ("uint8", 16, 20, "int8"),
        ("float16", 32, 32, "float16"),
        ("float16", 4, 3, "float64"),
        ("float32", 5, 2, "float64"),
    ],
)
def test_a_layer_mixes_channels(device, layout, dtype, channels, kernels, tap_type):
    image, taps = oracle.pixels((2, channels, 21, 35), dtype), oracle.pixels((kernels, channels, 3, 3), tap_type)
    expected = np.stack([sum(oracle.correlate(image[:, c], each[c]) for c in range(channels)) for each in taps], 1)
    error = 0 if dtype == "uint8" else oracle.bound(image, taps[0].astype(float))
    order = "kcrs"
    if layout == "nhwc":
        image, expected, taps = (np.ascontiguousarray(np.moveaxis(each, 1, 3)) for each in (image, expected, taps))
        order = "krsc"
    oracle.assert_within(
        imgpipe.conv(image, taps, layout=layout, kernel_layout=order, out_dtype="float32"), expected, error
    )


@pytest.mark.parametrize("count", [1, 9, 101, 1025, 5000])
def test_valid_1d_correlation(device, count):
    samples, taps = oracle.pixels(20_011, "float32"), fractions(1, count)[0]
    result = imgpipe.conv1d(samples, taps, border="valid")
    assert result.shape == (len(samples) - count + 1,)
    oracle.assert_within(result, np.correlate(samples.astype(float), taps), oracle.bound(samples, taps))


@pytest.mark.parametrize("axis", ["x", "y", "both"])
@pytest.mark.parametrize("count", [4, 301])
def test_conv1d_axes(device, axis, count):
    image, row = oracle.pixels((23, 31), "uint8"), fractions(1, count)
    expected = image
    for taps in {"x": [row], "y": [row.T], "both": [row, row.T]}[axis]:
        expected = oracle.correlate(expected, taps, "reflect")
    oracle.assert_within(imgpipe.conv1d(image, row[0], axis=axis, border="reflect"), expected, oracle.bound(image, row))


def test_a_zero_tail(device):
    assert imgpipe.conv1d(np.arange(6), [0, 1, 2], anchor=0).tolist() == [5, 8, 11, 14, 5, 0]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("size", "dtype"), [((5, 5), "float32"), ((1, 300), "float32"), ((40, 40), "float32"), ((3, 3), "float16")]
)
def test_a_value_that_is_not_finite_stays_in_its_window(device, poison, size, dtype):
    image, taps = oracle.pixels((90, 700), dtype), np.abs(fractions(*size))
    clean = oracle.correlate(image, taps)
    image[45, 350] = poison
    result = imgpipe.conv(image, taps)
    assert (~np.isfinite(result)).sum() == taps.size
    oracle.assert_within(result[np.isfinite(result)], clean[np.isfinite(result)], 1e-3)


@pytest.mark.parametrize("shape", [(3, 70_000), (70_000, 3), (70_000, 2, 2)])
def test_long_sides_and_many_frames(device, shape):
    image = oracle.pixels(shape, "uint8")
    expected = ndimage.correlate(
        image.astype(int), oracle.SOBEL.reshape((1,) * (image.ndim - 2) + (3, 3)), mode="constant"
    )
    np.testing.assert_array_equal(imgpipe.sobel(image, axis="x", layout="nhw", out_dtype="int16"), expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kernel": "1,-1", "normalize": True}, "sum to zero"),
        ({"kernel": "1,1", "divisor": 0}, "divide by zero"),
        ({"kernel": np.ones((9, 9)), "border": "valid"}, "does not fit"),
        ({"kernel": "1,2;3"}, "row 2 has 1"),
        ({"kernel": [[1, 2], [3]]}, "different lengths"),
        ({"kernel": [1, np.nan]}, "finite"),
        ({"kernel": "1,1", "anchor": (2, 0)}, "outside"),
        ({"kernel": np.ones((2, 3, 1, 1))}, "mixes 3 channels"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ValueError, match=words):
        imgpipe.conv(np.zeros((4, 4), "uint8"), **options)
