"""The basic filters, such as Sobel, the Laplacian and the blur, against SciPy."""

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests import oracle


@pytest.mark.parametrize("shape", [(390, 390), (64, 512), (33, 257)])
def test_sobel_with_no_options(device, shape):
    image = oracle.pixels(shape, "uint8")
    expected = [oracle.correlate(image, taps) for taps in (oracle.SOBEL, oracle.SOBEL.T)]
    np.testing.assert_array_equal(imgpipe.sobel(image), expected)


def test_sobel_keeps_its_sign_and_never_wraps(device):
    image = np.array([[0, 0, 255, 255]] * 3, "uint8")
    assert imgpipe.sobel(image, axis="x")[1].tolist() == [0, -1020, -1020, 1020]
    assert imgpipe.sobel(image, axis="x", out_dtype="same")[1].tolist() == [0, 0, 0, 255]


def test_flipped_sobel_and_the_laplacian_match_scipy(device):
    image = oracle.pixels((20, 30), "int16") // 16
    expected = [ndimage.sobel(image, axis, mode="nearest") for axis in (1, 0)]
    np.testing.assert_array_equal(imgpipe.sobel(image, flip=True, border="edge"), expected)
    np.testing.assert_array_equal(imgpipe.laplacian(image), ndimage.laplace(image, mode="nearest"))


@pytest.mark.parametrize(
    ("operator", "smoothing"), [("sobel", (1, 2, 1)), ("scharr", (3, 10, 3)), ("prewitt", (1, 1, 1))]
)
@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_magnitude(device, operator, smoothing, norm):
    image, taps = oracle.pixels((31, 45), "uint8"), np.outer(smoothing, (1, 0, -1))
    x, y = oracle.correlate(image, taps, "replicate"), oracle.correlate(image, taps.T, "replicate")
    result = imgpipe.sobel(image, magnitude=True, norm=norm, operator=operator, out_dtype="uint16")
    np.testing.assert_array_equal(result, np.rint(np.hypot(x, y)) if norm == "l2" else abs(x) + abs(y))


@pytest.mark.parametrize("sigma", [0.6, 2, 10])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_blur_matches_scipy(device, sigma, dtype):
    image = oracle.pixels((100, 301), dtype)
    expected = ndimage.gaussian_filter(image.astype(float), sigma, mode="nearest", truncate=3)
    oracle.assert_within(imgpipe.blur(image, sigma=sigma), expected, oracle.bound(image, 1))
    assert (imgpipe.blur(np.full((100, 301), 255, "uint8"), sigma=sigma) == 255).all()


def test_one_nan_under_a_5x5_blur_gives_25(device):
    image = np.ones((40, 40), "float32")
    image[20, 20] = np.nan
    assert np.isnan(imgpipe.blur(image, radius=2)).sum() == 25


def test_sharpen(device):
    image = oracle.pixels((30, 40), "uint8")
    expected = image + 0.8 * (image - oracle.correlate(image, oracle.gaussian(1.5), "replicate"))
    oracle.assert_within(imgpipe.sharpen(image, sigma=1.5, amount=0.8), expected, oracle.bound(image, 2.6))


def test_pool(device):
    assert imgpipe.pool(np.arange(8), window=3, op="sum", anchor=2, border="zero").tolist() == [
        0,
        1,
        3,
        6,
        9,
        12,
        15,
        18,
    ]
    image = oracle.pixels((12, 18), "uint8")
    np.testing.assert_array_equal(
        imgpipe.pool(image, window="2x2", stride=2), np.rint(image.reshape(6, 2, 9, 2).mean((1, 3)))
    )
    np.testing.assert_array_equal(
        imgpipe.pool(image, window=(6, 6), stride=6, op="sum"), image.reshape(2, 6, 3, 6).sum((1, 3))
    )
    np.testing.assert_array_equal(
        imgpipe.pool(image, window=(7, 5)), np.rint(oracle.correlate(image, np.ones((5, 7)), "replicate") / 35)
    )
